"""Resuming a run from its partial results file."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from opconform.conformance import cli
from opconform.conformance.cli import parser
from opconform.conformance.session.collector import ResultCollector
from opconform.reports.results import encode_results, read_results

ROOT = Path(__file__).parents[3]
SMALL_SELECTION = ("--ops", "sum", "--scenarios", "basic", "--profile", "quick")
SELECTION = (
    "--ops",
    "exp,sum,max,flip",
    "--scenarios",
    "basic,noncontiguous",
    "--profile",
    "quick",
)
BACKEND = """
import builtins, os, time
import numpy as np
from numpy import *

def wait_for_signal(name):
    with open(os.environ["CALL_LOG"], "a") as file:
        print(name, file=file)
    if name == "max" and "SIGNAL_FILE" in os.environ:
        open(os.environ["SIGNAL_FILE"], "a").close()
        time.sleep(1000)

def exp(x): return wait_for_signal("exp") or np.exp(x) + (x.dtype == np.float32)
def sum(x, **k): return wait_for_signal("sum") or np.sum(x, **k) + (x.dtype == np.int8)
def max(x, **k): return wait_for_signal("max") or np.max(x, **k)
def flip(x, axis=None): return x
"""
KNOWN = "[[failure]]\nop = 'exp'\nkind = 'value'\nscenario = 'basic'\nreason = 'r'\n"
COMMANDS = {
    "opconform": (sys.executable, "-m", "opconform.conformance", "run"),
    "pytest": (sys.executable, "-m", "pytest", "-pno:cacheprovider", f"--rootdir={ROOT}", str(ROOT / "conformance")),
}  # fmt: skip


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("resume")
    (directory / "faulty.py").write_text(BACKEND)
    (directory / "k.toml").write_text(KNOWN)
    return directory


def start_run(directory, results_path, *options, runner="opconform", **environment):
    arguments = ["--backend=faulty", "--known=k.toml", "--timeout=900", f"--results={results_path}"]
    return subprocess.Popen(
        [*COMMANDS[runner], *arguments, *SELECTION, "--dtypes=int8,float32", *options],
        cwd=directory,
        env={**os.environ, "CALL_LOG": str(results_path.with_name("calls")), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )


def finish_run(*arguments, **keywords):
    process = start_run(*arguments, **keywords)
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


@pytest.fixture(scope="module")
def complete_results(directory):
    assert finish_run(directory, directory / "complete.json")[0] == 1
    return replace(read_results(directory / "complete.json"), seconds=0)


@pytest.mark.slow
@pytest.mark.exhaustive_except_every(3)
@pytest.mark.parametrize(
    ("runner", "signal_number", "resume_options"),
    [
        ("opconform", signal.SIGKILL, ("-n", "2")),
        ("opconform", signal.SIGHUP, ()),
        ("pytest", signal.SIGHUP, ()),
    ],
)
def test_killed_run_keeps_its_cells_and_resumes_to_the_complete_results(
    runner, signal_number, resume_options, directory, complete_results, tmp_path
):
    path, signal_file = tmp_path / "r.json", tmp_path / "ready"
    path.write_bytes(encode_results(complete_results))
    with start_run(directory, path, runner=runner, SIGNAL_FILE=str(signal_file)) as process:
        try:
            while not signal_file.exists():
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.05)
        finally:
            os.killpg(process.pid, signal_number)
        process.communicate(timeout=120)
    assert process.returncode not in (0, 1)

    keys = [cell.key for cell in complete_results.cells]
    finished_keys = keys[: keys.index(("max", "basic"))]
    stored = json.loads(path.read_text())
    assert stored["partial"]
    assert {(cell["op"], cell["scenario"]) for cell in stored["cells"]} >= {*finished_keys}
    assert ("sum", "basic") in finished_keys
    assert read_results(tmp_path / "r.json.opconform-backup") == complete_results
    assert cli.main(["report", str(path), "-o", str(tmp_path / "r.html")]) == 0
    assert cli.main(["diff", str(directory / "complete.json"), str(path)]) == 1

    (tmp_path / "calls").unlink()
    status, output = finish_run(directory, path, "--resume", *resume_options, runner=runner)
    assert status == 1, output
    assert replace(read_results(path), seconds=0) == complete_results
    assert set((tmp_path / "calls").read_text().split()) == {"max"}
    assert not (tmp_path / "r.json.opconform-backup").exists()


def test_resuming_a_complete_run_calls_nothing(directory, complete_results, tmp_path):
    path, junit_path = tmp_path / "r.json", tmp_path / "junit.xml"
    path.write_bytes(encode_results(complete_results))
    status, output = finish_run(directory, path, "--resume", f"--junitxml={junit_path}")
    assert status == 1
    assert "resumed with 8 of 8 cells" in output
    assert replace(read_results(path), seconds=0) == complete_results
    assert "FAIL sum" in junit_path.read_text()
    assert not (tmp_path / "calls").exists()


@pytest.mark.slow
def test_shard_starts_with_resume_and_resumes(directory, tmp_path):
    path = tmp_path / "r.json"
    assert finish_run(directory, path, "--shard=2/4", "--resume")[0] in (0, 1)
    expected = replace(read_results(path), seconds=0)
    findings = [
        finding
        for finding in expected.findings
        if (finding.met_in or (finding.op, finding.scenario)) == expected.cells[0].key
    ]
    path.write_bytes(
        encode_results(replace(expected, cells=expected.cells[:1], findings=findings, partial=True))
    )
    assert "resumed with 1 of 2 cells" in finish_run(directory, path, "--shard=2/4", "--resume")[1]
    assert replace(read_results(path), seconds=0) == expected


@pytest.fixture(scope="module")
def saved_results(run_suite):
    return run_suite("strict", ops=("sum",), scenarios=("basic",), profile="quick", seed=7)


def create_collector(*arguments):
    options = parser.build_parser().parse_args(
        ["run", *SMALL_SELECTION, "--resume", *map(str, arguments)]
    )
    return ResultCollector.from_options(options, strict=options.strict)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seed", "8"], "the seed differs: .*r.json has 7, and this run has 8"),
        (["--backend", "numpy"], "the backend differs"),
        (["--ops", "max"], "--ops: only one has 'max'"),
        (["--shard", "1/1"], "--shard differs: .*r.json has none, and this run has 1/1"),
        (["--strict"], "--strict differs"),
    ],
)
def test_resume_rejects_different_settings_and_keeps_the_file(
    options, message, saved_results, tmp_path
):
    path = tmp_path / "r.json"
    path.write_bytes(encode_results(saved_results))
    with pytest.raises(ValueError, match=f"cannot resume: .*{message}.*leave out --resume"):
        create_collector("--results", path, "--seed", 7, *options)
    assert path.read_bytes() == encode_results(saved_results)


def test_random_seed_resumes_with_the_saved_one(saved_results, tmp_path):
    (tmp_path / "r.json").write_bytes(encode_results(saved_results))
    with create_collector("--results", tmp_path / "r.json", "--seed", "random").run as run:
        assert (run.settings.seed, list(run.saved_reports)) == (7, [("sum", "basic")])


def test_resume_needs_a_results_file(tmp_path):
    (tmp_path / "r.json").write_text("notes")
    with pytest.raises(ValueError, match="--resume needs --results"):
        create_collector()
    with pytest.raises(ValueError, match="is not a regular file"):
        create_collector("--results", os.devnull)
    with pytest.raises(ValueError, match=r"cannot resume: .*not a valid results file"):
        create_collector("--results", tmp_path / "r.json")
