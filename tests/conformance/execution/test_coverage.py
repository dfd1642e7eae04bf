"""The coverage in the results is that of the cases which ran."""

import msgspec

from opconform.reports.results import Results, encode_results
from opconform.reports.text import format_summary

SELECTION = {"ops": ("cumulative_sum",), "scenarios": ("empty",)}


def test_a_default_run_covers_every_pair_and_says_so(run_suite):
    results = run_suite("numpy", **SELECTION)
    coverage = msgspec.json.decode(encode_results(results), type=Results).cells[0].coverage
    assert (coverage.strength, coverage.missing) == (2, [])
    assert coverage.pairs.feasible == coverage.pairs.run >= coverage.pairs.checked > 100
    assert f"100% of {coverage.pairs.feasible:,} pairs" in "\n".join(format_summary(results))


def test_cases_that_did_not_run_are_not_covered(run_suite):
    (cell,) = run_suite("numpy", dtypes=("float32",), profile="quick", **SELECTION).cells
    assert 0 < cell.coverage.levels.run < cell.coverage.levels.feasible
    assert "dtype class=integer" in cell.coverage.missing


def test_the_coverage_of_a_run_is_the_sum_over_its_cells(run_suite):
    results = run_suite("numpy", ops=("exp",), scenarios=("basic", "empty"), profile="quick")
    first, second = (cell.coverage.pairs for cell in results.cells)
    assert results.coverage.pairs.run == first.run + second.run
    assert results.coverage.pairs.feasible == first.feasible + second.feasible
