"""Grouping findings by cause."""

from hypothesis import given
from hypothesis import strategies as st

from opconform.reports.grouping import FEATURE_DESCRIPTIONS, group_by_cause
from opconform.reports.results import BackendInfo, Cell, Extent, Finding, Results

DTYPES = ("float16", "bfloat16", "float32", "int8")


def make_finding(op, features=(), dtype="float32", kind="value", known=False):
    extent = Extent(features=list(features))
    return Finding(op, "basic", kind, dtype, known, "wrong", "", extent=extent)


def group_all(*findings):
    cells = [
        Cell(finding.op, "basic", "fail", 4, dtypes=dict.fromkeys(DTYPES, 1))
        for finding in findings
    ]
    return group_by_cause(Results(1, BackendInfo("b", "1", "cpu"), 0, cells, list(findings)))


def get_titles(*findings):
    return [group.title for group in group_all(*findings)]


def test_findings_are_grouped_by_injected_fault(sample_results):
    assert [(group.title, list(group.ops)) for group in group_by_cause(sample_results[0])] == [
        ("2 ops give wrong values only on stride-0 input", ["exp", "sin"]),
        ("tan raises TypeError only in float64", ["tan"]),
    ]


def test_wrong_values_and_crashes_come_first_and_known_failures_last():
    kinds = ("dtype", "crash", "value")
    result_groups = group_all(
        make_finding("a", known=True), *(make_finding("b", kind=kind) for kind in kinds)
    )
    assert [group.kind for group in result_groups] == ["value", "crash", "dtype", "value"]


def test_two_causes_in_one_op_form_separate_groups():
    assert get_titles(make_finding("a", ["empty"]), make_finding("a", ["nan"])) == [
        "a gives wrong values only on empty input",
        "a gives wrong values only on input with a NaN",
    ]


def test_title_omits_a_condition_if_other_inputs_also_fail():
    unconditional = [make_finding("a", dtype=dtype) for dtype in DTYPES]
    assert get_titles(make_finding("a", ["empty"]), *unconditional) == ["a gives wrong values"]
    assert get_titles(*unconditional[:2]) == ["a gives wrong values only in half precision"]


@given(
    st.lists(
        st.builds(
            make_finding,
            st.sampled_from("ab"),
            st.sets(st.sampled_from([*FEATURE_DESCRIPTIONS, "axis="]), max_size=3),
            st.sampled_from(DTYPES),
            st.sampled_from(["value", "gradient"]),
            st.booleans(),
        )
    )
)
def test_each_finding_is_in_one_group_whose_cause_it_has(findings):
    result_groups = group_all(*findings)
    assert sorted(id(finding) for group in result_groups for finding in group.findings) == sorted(
        map(id, findings)
    )
    for feature, cause in FEATURE_DESCRIPTIONS.items():
        members = (
            finding for group in result_groups if group.cause == cause for finding in group.findings
        )
        assert all(feature in finding.extent.features for finding in members)
