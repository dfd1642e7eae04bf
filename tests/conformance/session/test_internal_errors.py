"""Exit statuses and outputs after an error inside opconform."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from opconform.conformance import cli

ROOT = Path(__file__).parents[3]
SMALL_SELECTION = ("--ops", "sum", "--scenarios", "basic", "--profile", "quick")
COMMANDS = {
    "opconform": (sys.executable, "-m", "opconform.conformance", "run"),
    "pytest": (sys.executable, "-m", "pytest", "-pno:cacheprovider", f"--rootdir={ROOT}", str(ROOT / "conformance")),
}  # fmt: skip


def run_with_patch(patch, runner, directory, *options):
    """Run the command with the source `patch` executed at the start of every Python process."""
    (directory / "site").mkdir()
    prelude = "import sys\ndef fail(*args, **keywords): raise TypeError('injected')\n"
    (directory / "site/injected.py").write_text(prelude + textwrap.dedent(patch))
    _, _, module, *arguments = COMMANDS[runner]
    program = f"import injected, runpy; runpy.run_module({module!r}, run_name='__main__')"
    search_path = os.pathsep.join([str(directory / "site"), *sys.path])
    return subprocess.run(
        [sys.executable, "-c", program, *arguments, *SMALL_SELECTION, *options],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("runner", COMMANDS)
@pytest.mark.parametrize(
    "patch",
    [
        "sys.modules['gmpy2'] = None",
        "from opconform.conformance.session.run import Run; Run._select_cells = fail",
        "from opconform.conformance.session.run import Run; Run.check_cell = fail",
        "from opconform.reports import results; results.is_failing_status = fail",
        "from opconform.reports import text; text.format_summary = fail",
    ],
    ids=["import", "start", "cell", "verdict", "summary"],
)
def test_internal_error_never_exits_with_1(patch, runner, tmp_path):
    process = run_with_patch(patch, runner, tmp_path)
    output = process.stdout + process.stderr
    assert process.returncode >= 2, output
    assert "injected" in output or "gmpy2" in output


def test_internal_error_in_another_command_exits_with_3(monkeypatch, capsys):
    monkeypatch.setattr("opconform.conformance.cli.ops.list_ops", None)
    assert cli.main(["ops"]) == 3
    assert "internal error" in capsys.readouterr().err


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("failing_name", ["r.json", "r.html", "r.xml"])
def test_failed_write_does_not_skip_the_other_outputs(failing_name, tmp_path):
    patch = f"""
    from opconform.reports import atomic_write
    def write(path, content, write=atomic_write.write_file):
        if path.name == {failing_name!r}:
            raise OSError(28, "No space left on device")
        write(path, content)
    atomic_write.write_file = write
    """
    options = ("--results=r.json", "--report=r.html", "--junitxml=r.xml")
    process = run_with_patch(patch, "opconform", tmp_path, *options)
    assert process.returncode == 2
    assert f"{failing_name} could not be written: No space left on device" in process.stdout
    assert "conforms" in process.stdout
    written_names = {path.name for path in tmp_path.glob("r.*")}
    assert written_names == {"r.json", "r.html", "r.xml"} - {failing_name}
