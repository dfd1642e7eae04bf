"""The commands that read results files."""

from msgspec.structs import replace

from opconform.reports.results import encode_results

FAULTY_EXP = "def exp(x): return np.exp(x) + np.asarray(0 in x.strides and x.size > 1, x.dtype)"
SELECTION = {
    "ops": ("exp",),
    "scenarios": ("basic", "noncontiguous"),
    "dtypes": ("float32", "float64"),
}


def test_results_commands_return_the_documented_status_and_output(
    write_backend, run_suite, call_cli, tmp_path
):
    faulty = run_suite(write_backend(FAULTY_EXP), **SELECTION)
    files = {
        "correct": run_suite(write_backend(), **SELECTION),
        "faulty": faulty,
        "partial": replace(faulty, partial=True),
    }
    for name, results in files.items():
        (tmp_path / name).write_bytes(encode_results(results))
    (tmp_path / "truncated").write_bytes(encode_results(faulty)[:500])
    for args, status, expected_text in [
        ("diff correct faulty", 1, "New:\n  exp · noncontiguous · float32, float64 · value"),
        ("diff faulty correct", 0, "No regression: 2 fixed"),
        ("diff faulty partial", 1, "was cut short"),
        ("diff correct faulty --markdown", 1, "### opconform: Regression: 2 new"),
        ("diff correct truncated", 2, "truncated is not a valid results file"),
        ("summary faulty", 0, "exp gives wrong values only on stride-0 input"),
        ("baseline partial -o k.toml", 2, "was cut short"),
        ("badge faulty -o faulty", 2, "same file"),
        ("badge faulty -o b.svg", 0, "wrote b.svg"),
        ("report correct faulty -o r.html", 0, "wrote r.html"),
        ("merge correct faulty -o m.json", 2, "correct is not a shard"),
        ("replay faulty --backend strict", 0, "0 of 2 findings still fail"),
    ]:
        process = call_cli(*args.split())
        assert process.returncode == status, (args, process)
        assert expected_text in process.stdout + process.stderr, (args, process)
