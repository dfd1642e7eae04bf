"""Comparing two results files."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from opconform.reports.diff import compare_results
from opconform.reports.results import BackendInfo, Cell, Extent, Finding, Results, Symptom

CASE_COUNT = 40
KEYS = [(op, dtype) for op in ("sum", "max") for dtype in ("int8", "float32")]


def make_results(failing, *, known=False, draw="a", **fields):
    """Build results from `failing`, which maps each checked (op, dtype) to failing case indices."""
    findings = [
        Finding(op, "basic", "value", dtype, known, "wrong", "", failures=len(cases))
        for (op, dtype), cases in failing.items()
        if cases
    ]
    masks = (sum(2**case for case in cases) for cases in failing.values() if cases)
    findings = [
        replace(finding, extent=Extent(draw, f"{mask:x}"))
        for finding, mask in zip(findings, masks, strict=True)
    ]
    cells = []
    for op, count in Counter(op for op, _ in failing).items():
        status = (
            ("known" if known else "fail")
            if any(finding.op == op for finding in findings)
            else "pass"
        )
        dtypes = {dtype: CASE_COUNT for checked_op, dtype in failing if checked_op == op}
        cells.append(Cell(op, "basic", status, count * CASE_COUNT, dtypes=dtypes))
    return Results(1, BackendInfo("b", "1", "cpu"), 0, cells, findings, **fields)


def count_changes(old, new, **options):
    changes = compare_results(old, new, **options)
    return changes.regressed, {
        name: len(section) for name, section in changes.sections.items() if section
    }


FAILING_CASES = st.dictionaries(st.sampled_from(KEYS), st.sets(st.integers(0, 3)), min_size=1)
SUM, MAX = KEYS[0], KEYS[2]


@given(FAILING_CASES, FAILING_CASES, st.booleans())
def test_regression_is_a_case_that_newly_fails_or_is_no_longer_checked(old, new, known):
    worse = any(cases - old.get(key, set()) for key, cases in new.items())
    changes = compare_results(make_results(old, known=known), make_results(new, known=known))
    assert changes.regressed == (worse or not old.keys() <= new.keys())
    fixed = {key for key, cases in old.items() if cases and new.get(key) == set()}
    assert {(change.op, change.dtype) for change in changes.fixed} == fixed


@given(FAILING_CASES)
def test_marking_findings_as_known_is_no_change_but_unmarking_is_a_regression(state):
    assert count_changes(make_results(state), make_results(state, known=True)) == (False, {})
    assert compare_results(make_results(state, known=True), make_results(state)).regressed == any(
        state.values()
    )


def test_new_failing_case_is_a_regression_even_if_fewer_cases_fail():
    old, new = make_results({SUM: {1, 2, 3}}, known=True), make_results({SUM: {4}}, known=True)
    assert count_changes(old, new) == (True, {"worse": 1})


def test_only_flaky_known_failures_may_appear_and_disappear():
    def make_flaky_results(state):
        results = make_results(state, known=True)
        return replace(
            results,
            findings=[replace(finding, flaky=finding.op == "sum") for finding in results.findings],
        )

    clean = make_flaky_results({SUM: set(), MAX: set()})
    assert count_changes(clean, make_flaky_results({SUM: {1}, MAX: set()})) == (False, {})
    assert count_changes(make_flaky_results({SUM: {1}, MAX: set()}), clean) == (False, {})
    assert count_changes(clean, make_flaky_results({SUM: {1}, MAX: {1}})) == (True, {"new": 1})


def test_with_different_cases_only_a_significantly_higher_failure_rate_is_worse():
    old = make_results({SUM: {1, 2, 3}})
    assert count_changes(old, make_results({SUM: {4, 5, 6, 7}}, draw="b")) == (False, {})
    assert count_changes(old, make_results({SUM: set(range(30))}, draw="b")) == (True, {"worse": 1})


@pytest.mark.parametrize("status", ["unsupported", "untested", "inapplicable"])
def test_fault_that_is_no_longer_checked_is_not_fixed(status):
    old, new = make_results({SUM: {1}, MAX: set()}), make_results({MAX: set()})
    new.cells.append(Cell("sum", "basic", status, 0))
    assert count_changes(old, new) == (True, {"no longer checked": 1})


def test_far_fewer_checks_are_a_regression():
    old = make_results({SUM: set()})
    new = replace(old, cells=[Cell("sum", "basic", "pass", 5, dtypes={"int8": 5})])
    assert count_changes(old, new) == (True, {"no longer checked": 1})
    assert count_changes(new, old) == (False, {})


def test_partial_or_empty_run_is_a_regression():
    partial, empty = make_results({SUM: set()}, partial=True), make_results({})
    assert compare_results(partial, partial).regressed
    assert compare_results(empty, empty).regressed


def test_failing_cell_counts_even_without_its_finding():
    old = make_results({SUM: set()})
    assert count_changes(old, replace(make_results({SUM: {1}}), findings=[])) == (True, {"new": 1})


def test_newly_inexact_cell_is_a_regression_under_strict():
    old = make_results({SUM: set()})
    new = replace(old, cells=[replace(old.cells[0], status="inexact")])
    assert count_changes(old, new) == (False, {"newly inexact": 1})
    assert compare_results(old, new, strict=True).regressed
    assert compare_results(old, replace(new, strict=True)).regressed
    assert count_changes(new, old) == (False, {"fixed": 1})


def replace_findings(results, **fields):
    return replace(results, findings=[replace(finding, **fields) for finding in results.findings])


@pytest.mark.parametrize("draw", ["a", "b"])
def test_fault_that_a_flaky_known_crash_replaces_is_not_fixed(draw):
    old = make_results({SUM: {1, 2}}, known=True)
    crashes = make_results({SUM: set(range(CASE_COUNT))}, known=True, draw=draw)
    new = replace_findings(crashes, kind="crash", flaky=True)
    assert count_changes(old, new) == (True, {"worse": 1, "replaced": 1})


def test_fault_is_fixed_only_if_its_cases_fail_in_no_other_way():
    old = make_results({SUM: {1}})
    same_case, other_case = (
        replace_findings(make_results({SUM: {n}}), kind="raised") for n in (1, 2)
    )
    assert count_changes(old, same_case) == (True, {"new": 1, "replaced": 1})
    assert count_changes(old, other_case) == (True, {"new": 1, "fixed": 1})


@pytest.mark.parametrize(
    ("symptom", "draw", "is_worse"),
    [
        (Symptom("wrong", 150), "a", False),
        (Symptom("wrong", 1), "a", False),
        (Symptom("wrong", 300), "a", True),
        (Symptom("wrong", 300), "b", False),
        (Symptom("wrong", 3000), "b", True),
        (Symptom("other", 1), "a", True),
    ],
)
def test_larger_error_or_a_new_symptom_is_worse(symptom, draw, is_worse):
    old = replace_findings(
        make_results({SUM: {0}}), extent=Extent("a", "1", symptoms=[Symptom("wrong", 100)])
    )
    new = replace_findings(old, extent=Extent(draw, "1", symptoms=[symptom]))
    assert compare_results(old, new).regressed == is_worse
    assert not compare_results(
        make_results({SUM: {0}}), new
    ).regressed  # an older file has no symptoms
