"""The repro of each shipped known failure shows its fault without opconform."""

import json
import runpy
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"
FAULTS = runpy.run_path(str(DOCS / "faults.py"))
LIBRARIES, read_entries = FAULTS["LIBRARIES"], FAULTS["read_entries"]
FATAL = ("crash", "hang")
RUN_EACH_REPRO = """
import json, pytest
absent = []
for repro in {repros!r}:
    try:
        exec(repro, dict(globals()))
    except (AssertionError, pytest.fail.Exception):
        absent.append(repro)
print("\\n" + json.dumps(absent))
"""


def run_program(backend, code):
    package, confirmed, prelude = LIBRARIES[backend]
    if not version(package).startswith(confirmed):
        pytest.skip(f"a release other than {confirmed} may have fixed it")
    program = "\n".join([FAULTS["COMMON"], prelude, code])
    return subprocess.run([sys.executable, "-"], input=program, capture_output=True, text=True)


def find_absent_faults(backend):
    """Return the entries whose repro does not show its wrong result on this machine."""
    by_repro = {
        entry["repro"]: entry for entry in read_entries(backend) if entry["kind"] not in FATAL
    }
    assert by_repro
    process = run_program(backend, RUN_EACH_REPRO.format(repros=list(by_repro)))
    assert process.returncode == 0, process.stderr
    return [by_repro[repro] for repro in json.loads(process.stdout.splitlines()[-1])]


def skip_absent_faults(absent_entries):
    """Fail if a fault that should occur everywhere is absent, and skip if any other is."""
    assert [entry["repro"] for entry in absent_entries if "depends_on" not in entry] == []
    if absent_entries:
        reasons = (
            f"{entry['ops'][0]} ({entry['kind']}) depends on {entry['depends_on']}"
            for entry in absent_entries
        )
        pytest.skip(f"absent on this machine: {'; '.join(reasons)}")


@pytest.mark.parametrize(
    "backend",
    [
        pytest.param(name, marks=() if name in ("numpy", "strict") else pytest.mark.slow)
        for name in LIBRARIES
    ],
)
def test_each_repro_shows_its_wrong_result(backend):
    skip_absent_faults(find_absent_faults(backend))


@pytest.mark.slow
@pytest.mark.slow_except_every(10)
@pytest.mark.parametrize(
    ("backend", "entry"),
    [
        pytest.param(backend, entry, id=f"{backend}-{entry['ops'][0]}")
        for backend in LIBRARIES
        for entry in read_entries(backend)
        if entry["kind"] in FATAL
    ],
)
def test_fatal_repro_kills_the_process_or_never_returns(backend, entry):
    is_hang = entry["kind"] == "hang"
    alarm = "import signal; signal.alarm(5)\n" if is_hang else ""
    process = run_program(backend, alarm + entry["repro"])
    if process.returncode == 0:
        skip_absent_faults([entry])
    assert process.returncode < 0, process.stderr
    assert (process.returncode == -signal.SIGALRM) == is_hang
