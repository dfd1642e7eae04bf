"""Replaying the findings of a results file."""

from pathlib import Path

from opconform.conformance.session.replay import replay_findings
from opconform.reports.results import read_results

OLD_FILES_DIRECTORY = Path(__file__).parents[2] / "reports/old"
FAULTS = """
def exp(x): return np.exp(x) + np.asarray(x.ndim == 2, x.dtype)
def flip(x, axis=None): return x
"""


def test_replay_reproduces_findings_and_does_not_count_a_missing_op_as_fixed(
    run_suite, write_backend
):
    selection = {
        "ops": ("exp",),
        "scenarios": ("basic", "noncontiguous"),
        "dtypes": ("float32", "float64"),
    }
    results = run_suite(write_backend(FAULTS), **selection)

    def replay_all():
        return list(replay_findings(results, results.findings, "patched_numpy"))

    assert {finding.op for finding in results.findings} == {"exp", "flip"}
    assert [outcome.failure for outcome in replay_all()] == [
        finding.message for finding in results.findings
    ]
    write_backend()
    assert not any(outcome.failure or outcome.skip_reason for outcome in replay_all())
    write_backend("del exp")
    assert all(outcome.skip_reason for outcome in replay_all())


def test_older_file_is_replayed(write_backend):
    results = read_results(OLD_FILES_DIRECTORY / "results.json")
    write_backend("def sum(x, **k): return np.sum(x, **k) + (x.dtype == np.float32)")
    messages = [
        outcome.failure for outcome in replay_findings(results, results.findings, "patched_numpy")
    ]
    assert messages == [finding.message for finding in results.findings]
