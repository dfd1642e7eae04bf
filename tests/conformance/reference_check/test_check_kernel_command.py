import json
import subprocess
import sys
from pathlib import Path

import pytest

from opconform.conformance.cli import main
from opconform.conformance.reference_check import client

EXAMPLES = Path(__file__).parents[3] / "examples"
PROBLEM, SOLUTION, OVERFLOWING = (
    str(EXAMPLES / "kernelbench" / f"{name}.py")
    for name in ("problem", "solution", "overflowing_solution")
)


@pytest.fixture(autouse=True)
def _fork_the_worker(monkeypatch):
    """A fork has torch imported already, which saves seconds for each solution."""
    pytest.importorskip("torch")
    backend_class = client.Backend
    monkeypatch.setattr(client, "Backend", lambda name, **options: backend_class(name, fork=True))


def write_problem(directory, old, new):
    path = directory / "problem.py"
    path.write_text(Path(PROBLEM).read_text().replace(old, new))
    return str(path)


@pytest.mark.slow
def test_each_solution_gets_a_verdict_and_its_findings_replay(tmp_path, capsys):
    results = str(tmp_path / "results.json")
    arguments = ["--profile", "quick", "--device", "cpu", "--results", results]
    assert main(["check-kernel", PROBLEM, SOLUTION, OVERFLOWING, *arguments]) == 1
    output = capsys.readouterr().out
    assert f"{SOLUTION} passes\n" in output
    assert f"{OVERFLOWING} fails\n" in output
    finding = json.loads(Path(results).read_text())["findings"][0]
    assert (finding["op"], finding["scenario"]) == ("overflowing_solution", "special")
    assert main(["replay", results, finding["id"]]) == 1
    assert main(["replay", results, finding["id"], "--backend", SOLUTION]) == 0
    script = subprocess.run(
        [sys.executable, "-c", finding["repro"]], capture_output=True, text=True
    )
    assert "AssertionError" in script.stderr


def test_an_example_of_gigabytes_is_not_built_within_a_short_time_limit(tmp_path, capsys):
    problem = write_problem(tmp_path, "torch.rand(128, 32)", "torch.rand(1 << 23, 32)")
    assert main(["check-kernel", problem, SOLUTION, "--time-limit", "0.1", "--device", "cpu"]) == 0
    assert "example (1 of 1 cases)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def get_inputs", "def make_inputs", "problem.py must define get_inputs"),
        ("torch.rand(128, 32)", "torch.rand(1 << 40, 32)", "too large for memory"),
        ("torch.rand(128, 32)", "torch.rand(128, 31)", "the reference fails on the example"),
        ("self.linear(x)", "self.linear(nn.functional.dropout(x))", "the reference is random"),
        ("import torch\n", "import torch\nimport missing_module\n", "raised ModuleNotFoundError"),
    ],
)
def test_a_bad_problem_exits_with_status_2(tmp_path, capsys, old, new, message):
    assert main(["check-kernel", write_problem(tmp_path, old, new), SOLUTION]) == 2
    assert message in capsys.readouterr().err


def test_a_solution_without_modelnew_does_not_stop_the_others(capsys):
    assert main(["check-kernel", PROBLEM, PROBLEM, SOLUTION, "--time-limit", "0.1"]) == 2
    captured = capsys.readouterr()
    assert "must define ModelNew" in captured.err
    assert "1 pass, 0 fail, 1 could not be checked" in captured.out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test_fused_kernel.py", "test_module.py"])
def test_the_examples_pass(name):
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", EXAMPLES / name], capture_output=True, text=True
    )
    assert "2 passed" in process.stdout, process.stdout
