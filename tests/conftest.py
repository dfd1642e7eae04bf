"""Fixtures that run the suite, the command line and repro scripts."""

import json
import re
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from opconform.conformance.cli import main
from opconform.conformance.known_failures import file
from opconform.conformance.session.results import build_results
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

NUMPY_PRELUDE = """
import builtins, os, time
import numpy as np
from numpy import *
from numpy.lib.stride_tricks import as_strided
"""
FORK_EACH_SCRIPT = """
import json, multiprocessing, os, {library}

def run_script(source, stderr_path):
    os.dup2(os.open(stderr_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    exec(compile(source, "<stdin>", "exec"), {{}})

exit_statuses = []
for job in {jobs!r}:
    child = multiprocessing.get_context("fork").Process(target=run_script, args=job)
    child.start()
    child.join()
    exit_statuses.append(child.exitcode)
print("\\n" + json.dumps(exit_statuses))
"""


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    """Apply `slow_except_every(n)`: mark all but every n-th parameter set of a test as slow.

    Two of every three slow sets are also marked as exhaustive. `exhaustive_except_every(n)` marks
    all but every n-th set of a slow test so.
    """
    counts, slow_counts = Counter(), Counter()
    for item in items:
        if marker := item.get_closest_marker("exhaustive_except_every"):
            if slow_counts[item.function] % marker.args[0]:
                item.add_marker(pytest.mark.exhaustive)
            slow_counts[item.function] += 1
        if marker := item.get_closest_marker("slow_except_every"):
            if counts[item.function] % marker.args[0]:
                item.add_marker(pytest.mark.slow)
                if slow_counts[item.function] % 3:
                    item.add_marker(pytest.mark.exhaustive)
                slow_counts[item.function] += 1
            counts[item.function] += 1


@pytest.fixture(scope="session")
def run_suite():
    """Return a function that runs the selected cells in this process and returns the results."""

    def run(backend, **options):
        options.setdefault("entries", tuple(file.read_shipped_failures(backend)))
        with Run(Settings(backend, **options)) as suite_run:
            return build_results(
                suite_run, [suite_run.check_cell(*cell) for cell in suite_run.cells]
            )

    return run


@pytest.fixture
def write_backend(tmp_path, monkeypatch):
    """Return a function that writes the module `patched_numpy` and returns its name.

    The module re-exports NumPy, and `source` redefines the functions that are to be faulty.
    Without `source` it is a correct backend.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write_module(source=""):
        (tmp_path / "patched_numpy.py").write_text(NUMPY_PRELUDE + textwrap.dedent(source))
        return "patched_numpy"

    return write_module


def run_script(source):
    return subprocess.run([sys.executable, "-"], input=source, capture_output=True, text=True)


@pytest.fixture
def assert_script_passes():
    """Return a function that runs Python source in a new process and asserts exit status 0."""

    def assert_passes(source):
        process = run_script(source)
        assert process.returncode == 0, f"{source}\n{process.stderr}"

    return assert_passes


def get_expected_failure(finding):
    """Return the exit status of the repro script of `finding`, and a pattern for its stderr."""
    if finding.kind == "crash":
        if signal_name := re.search(r"\bSIG[A-Z]+", finding.message):
            return -signal.Signals[signal_name[0]], ""
        return int(re.search(r"status (\d+)", finding.message)[1]), ""
    if finding.kind == "hang":
        return 1, r"^Timeout \("  # printed by faulthandler
    if finding.kind == "did-not-raise":
        return 1, "^did not raise"
    if finding.kind == "raised":
        exception_name = re.search(r"\w+(?=: )", finding.message)[0]
        return 1, rf"^[\w.]*{exception_name}: "
    # The innermost frame must be the script's top level, so that an assertion inside the backend
    # does not count.
    error = "AssertionError"
    if finding.kind in ("dtype", "shape"):  # a result of the wrong type lacks the attribute
        error += "|AttributeError: '.*' object has no attribute"
    return 1, rf'^  File "<stdin>", line \d+, in <module>\n(    .*\n)*({error})'


def assert_expected_failure(finding, exit_status, stderr):
    expected_status, pattern = get_expected_failure(finding)
    context = f"{finding.message}\n{finding.repro}\n{stderr}"
    assert exit_status == expected_status, context
    assert re.search(pattern, stderr, re.MULTILINE), context


@pytest.fixture
def assert_repro_fails():
    """Return a function that asserts that a finding's script fails in the way that it reports."""

    def assert_fails(finding):
        process = run_script(finding.repro)
        assert_expected_failure(finding, process.returncode, process.stderr)

    return assert_fails


@pytest.fixture
def assert_all_repros_fail(tmp_path):
    """Like `assert_repro_fails`, for many findings. `library` is imported once for all of them."""

    def assert_all_fail(findings, library):
        jobs = [(finding.repro, f"{tmp_path}/{index}") for index, finding in enumerate(findings)]
        process = run_script(FORK_EACH_SCRIPT.format(library=library, jobs=jobs))
        assert process.returncode == 0, process.stderr
        exit_statuses = json.loads(process.stdout.splitlines()[-1])
        for finding, exit_status, (_, path) in zip(findings, exit_statuses, jobs, strict=True):
            assert_expected_failure(finding, exit_status, Path(path).read_text())

    return assert_all_fail


@pytest.fixture
def run_cli(tmp_path):
    """Return a function that runs `opconform` in a new process, in `tmp_path`."""

    def run_command(*args):
        command = [sys.executable, "-m", "opconform.conformance", *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run_command


@pytest.fixture
def call_cli(capsys, tmp_path, monkeypatch):
    """Like `run_cli`, but in this process. Use it for commands that start no pytest session."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *args: None)

    def call_main(*args):
        try:
            exit_status = main([*map(str, args)])
        except SystemExit as error:  # from argparse
            exit_status = error.code
        return subprocess.CompletedProcess(args, exit_status, *capsys.readouterr())

    return call_main
