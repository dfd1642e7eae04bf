"""Running the suite with `pytest` in a checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SMALL_SELECTION = ("--ops", "sum", "--profile", "quick")


def run_pytest(*args):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *map(str, args)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_pytest_runs_the_suite_in_a_checkout(tmp_path):
    results = tmp_path / "r.json"
    for _ in range(2):  # the second time, the results file exists
        process = run_pytest(
            "--backend", "numpy", "-n", 2, "-k", "empty", *SMALL_SELECTION, "--results", results
        )
        assert process.returncode == 0, process.stdout + process.stderr
    (cell,) = json.loads(results.read_text())["cells"]
    assert (cell["op"], cell["scenario"], cell["status"]) == ("sum", "empty", "pass")


@pytest.mark.slow_except_every(2)
@pytest.mark.parametrize(
    ("args", "status", "expected_text"),
    [
        (["--ops", "var", "-k", "basic", "--strict"], 1, "KNOWN var"),
        (["--profile", "default"], 4, "choose one of quick, standard, thorough"),
        (["--ops", "smu"], 4, "the nearest is 'sum'"),
        (["-k", "nothing_at_all"], 5, "matches no cell"),
    ],
)
def test_pytest_reports_findings_and_option_errors(args, status, expected_text):
    process = run_pytest(*args)
    assert process.returncode == status
    assert expected_text in process.stdout + process.stderr
