"""The `run` command: option errors, exit statuses and output files."""

import json

import pytest
import torch

SMALL_SELECTION = ("--ops", "sum", "--profile", "quick")
OFF_BY_ONE = "def sum(x, **k): return np.sum(x, **k) + (x.dtype == np.float32)"


@pytest.mark.parametrize(
    ("args", "expected_text"),
    [
        (["--backend", "nunpy"], ["unknown backend 'nunpy'", "'numpy'"]),
        (["--backend", "absent.py"], ["no adapter file absent.py"]),
        (["--ops", "exp", "--scenarios", "huge"], ["matches nothing", "argmax"]),
        (["--backend", "json"], ["not an Array API module"]),
        (["--backend", "../x y"], ["unknown backend"]),
        (["--backend", "numpy.nothing"], ["numpy.nothing"]),
        (["--ops", "sum,argmx"], ["unknown op 'argmx'", "'argmax'"]),
        (["--ops", ","], ["--ops needs at least one name"]),
        (["--ops", "median"], ["array-api dialect has no op 'median'", "numpy"]),
        (["--dtypes", "flaot32"], ["unknown dtype", "'float32'"]),
        (["--scenarios", "emtpy"], ["unknown scenario", "'empty'"]),
        (["--profile", "quik"], ["unknown profile", "one of quick, standard"]),
        (["--dialect", "pytorch"], ["unknown dialect", "the nearest is 'torch'"]),
        (["--ops", "var", "--dtypes", "int8"], ["matches nothing", "float32"]),
        (["--seed", "x"], ["--seed"]),
        (["--timeout", "0"], ["--timeout"]),
        (["--shard", "0/2"], ["--shard takes I/N", "from 1"]),
        (["--shard", "1/2", "--seed", "random"], ["the same seed"]),
        (["--shard", "1/99", "--ops", "sum"], ["too few for 99 shards"]),
        (["--tx", "host"], ["--tx takes"]),
        (["-n", "many"], ["-n takes"]),
        (["--results", "nowhere/r.json"], ["cannot write", "no directory nowhere"]),
        (["--report", "."], ["cannot write", "it is a directory"]),
        (["--results", "a", "--report", "./a"], ["same file"]),
        (["--known", "absent.toml"], ["cannot read absent.toml"]),
    ],
)
def test_invalid_option_exits_with_2_and_a_short_message(args, expected_text, call_cli, tmp_path):
    process = call_cli("run", *args)
    output = process.stdout + process.stderr
    assert process.returncode == 2
    assert all(word in output for word in expected_text), output
    assert "Traceback" not in output
    assert len(output.splitlines()) <= 4
    assert not list(tmp_path.iterdir())


def test_selection_without_any_check_exits_with_2(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")  # selects another Hypothesis profile, which must write nothing
    process = run_cli("run", "--ops", "sum", "--scenarios", "out")
    assert process.returncode == 2
    assert "Nothing was checked" in process.stdout + process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [("import absent_library", "absent_library"), ("os.abort()", "SIGABRT")],
)
def test_backend_import_failure_reports_its_cause(source, expected_text, write_backend, call_cli):
    process = call_cli("run", "--backend", write_backend(source))
    assert process.returncode == 2
    assert expected_text in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(
    ("backend", "expected_text"), [("builtin:gpu", "cupy"), ("torch:cuda", "CUDA")]
)
def test_missing_library_or_device_exits_with_2(backend, expected_text, call_cli):
    process = call_cli("run", "--backend", backend)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert expected_text in process.stderr


def test_option_values_are_case_insensitive_and_accept_aliases(run_cli, tmp_path):
    args = [
        "--backend",
        "NumPy",
        "--ops",
        "CumSum, Sum,",
        "--scenarios",
        "Basic",
        "--dtypes",
        "INT8",
    ]
    assert run_cli("run", *args, "--results", "r.json").returncode == 0
    cells = json.loads((tmp_path / "r.json").read_text())["cells"]
    assert [(cell["op"], list(cell["dtypes"])) for cell in cells] == [
        ("sum", ["int8"]),
        ("cumulative_sum", ["int8"]),
    ]


def test_run_writes_the_required_fields_and_no_other_file(write_backend, run_cli, tmp_path):
    process = run_cli(
        "run", "--backend", write_backend(OFF_BY_ONE), *SMALL_SELECTION, "--results", "r.json"
    )
    assert process.returncode == 1
    assert "FAIL sum · basic · float32 · value" in process.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"patched_numpy.py", "r.json"}
    stored = json.loads((tmp_path / "r.json").read_text())
    assert (stored["schema"], stored["seed"], stored["partial"]) == (1, 0, False)
    assert {"name", "version", "device"} <= stored["backend"].keys()
    assert all({"op", "scenario", "status", "checks"} <= cell.keys() for cell in stored["cells"])
    fixed = {"op", "scenario", "kind", "dtype", "known", "message", "repro"}
    assert all(fixed <= finding.keys() for finding in stored["findings"])


def test_replay_exits_with_1_until_the_fault_is_fixed(write_backend, run_cli, call_cli):
    process = run_cli(
        "run", "--backend", write_backend(OFF_BY_ONE), *SMALL_SELECTION, "--results", "r.json"
    )
    command = next(
        line for line in process.stdout.splitlines() if "opconform replay" in line
    ).split()
    assert call_cli(*command[1:]).returncode == 1
    assert call_cli("replay", "r.json", "sum-nothing").returncode == 2
    write_backend()
    assert call_cli(*command[1:]).returncode == 0


def test_report_command_renders_a_results_file_and_rejects_a_truncated_one(
    run_cli, call_cli, tmp_path
):
    assert run_cli("run", *SMALL_SELECTION, "--results", "r.json").returncode == 0
    assert call_cli("report", "r.json", "-o", "r.html").returncode == 0
    assert "<table" in (tmp_path / "r.html").read_text()
    assert call_cli("report", "r.json", "-o", "r.json").returncode == 2
    (tmp_path / "truncated.json").write_bytes((tmp_path / "r.json").read_bytes()[:300])
    process = call_cli("report", "truncated.json", "-o", "r.html")
    assert process.returncode == 2
    assert "truncated.json is not a valid results file" in process.stderr


@pytest.mark.slow
def test_cell_results_depend_on_the_seed_but_not_on_workers_or_selection(
    write_backend, run_cli, tmp_path
):
    def get_sum_records(*args):
        run_cli(
            "run", "--backend", "patched_numpy", "--profile", "quick", "--results", "r.json", *args
        )
        stored = json.loads((tmp_path / "r.json").read_text())
        return [
            [record for record in stored[key] if record["op"] == "sum"]
            for key in ("cells", "findings")
        ]

    write_backend(OFF_BY_ONE)
    expected = get_sum_records("--ops", "sum", "--seed", "5")
    assert expected == get_sum_records("--ops", "max,sum,exp", "--seed", "5", "-n", "2")
    assert expected != get_sum_records("--ops", "sum", "--seed", "6")


@pytest.mark.slow
def test_strict_fails_on_a_known_failure(run_cli):
    args = ("run", "--ops", "var", "--scenarios", "basic")
    assert run_cli(*args).returncode == 0
    process = run_cli(*args, "--strict")
    assert process.returncode == 1
    assert "KNOWN var" in process.stdout
