"""The ULP errors that a run records."""

import pytest

NEGATIVE_FLOAT32 = {"ops": ("negative",), "dtypes": ("float32",)}


@pytest.mark.parametrize("ulps", [0, 3])
@pytest.mark.parametrize("scenario", ["basic", "large"])
def test_recorded_ulp_error_matches_the_injected_error(ulps, scenario, write_backend, run_suite):
    source = f"def negative(x): return (np.asarray(-x).view(np.int32) + {ulps}).view(np.float32)"
    (cell,) = run_suite(write_backend(source), scenarios=(scenario,), **NEGATIVE_FLOAT32).cells
    (accuracy,) = cell.accuracy.values()
    # Just below a power of two, a step into the next binade is two ULP.
    assert ulps <= accuracy.error <= 2 * ulps
    assert accuracy.bound == accuracy.band == 0.5


def test_cell_that_passes_is_within_its_bound(run_suite):
    ops = ("exp", "sum", "var", "max")
    cells = run_suite(
        "builtin", ops=ops, scenarios=("basic", "special", "gradient"), profile="quick"
    ).cells
    accuracies = [
        accuracy for cell in cells if cell.status == "pass" for accuracy in cell.accuracy.values()
    ]
    assert len(accuracies) > 20
    assert 0.1 < max(accuracy.error / accuracy.bound for accuracy in accuracies) <= 1
