"""Explaining a failure by removing one feature of its case at a time."""

from collections.abc import Iterator
from dataclasses import replace

from opconform.conformance.comparison.comparator import CheckClass, classify_check
from opconform.conformance.diagnosis import shrink_passes
from opconform.conformance.diagnosis.exact_confirmation import confirm_expected_values
from opconform.conformance.execution.case_checker import CaseChecker, CaseFailure
from opconform.reports.results import FindingKind
from opconform.strategies.case import ALIAS_OF_X1, Case
from opconform.strategies.inputs.memory_layouts import Layout

_MIN_REPORTED_LENGTH = 4


def run_ablations(checker: CaseChecker, failure: CaseFailure) -> Iterator[str]:
    """Yield a note for each change to the failing case that makes it pass."""
    if failure.prepared.expectation.call_error or failure.violation.kind == FindingKind.HANG:
        return
    case, op = failure.prepared.case, checker.signature.op
    call = case.call
    if call.statistical and failure.violation.kind == FindingKind.VALUE:
        if failure.known_failure:
            yield "the bound is statistical"
            return
        count = confirm_expected_values(checker, case)
        confirmation = f"; the exact oracle confirms {count} of the expected values" * bool(count)
        yield f"the bound is statistical{confirmation}"
    for name, layout in case.layouts.items():
        if _case_passes(checker, shrink_passes.remove_layout(case, name)):
            yield f"passes when {name} is {_describe_default_layout(layout)}"
    for axes, extent in shrink_passes.find_axis_groups(case)[:1]:
        if extent >= _MIN_REPORTED_LENGTH and all(
            _case_passes(checker, shrink_passes.slice_axes(op, case, axes, start, stop))
            for start, stop in ((0, extent - 1), (1, extent))
        ):
            yield f"fails from length {extent} on"
    for name in call.args:
        if name not in op.operands and _case_passes(
            checker, replace(case, call=call.without_argument(name))
        ):
            yield f"passes without {name}="
    if (call.out or call.inplace) and _case_passes(checker, shrink_passes.remove_destination(case)):
        yield "passes without out=" if call.out else "passes when not in place"
    if failure.violation.kind == FindingKind.VALUE:
        variables = checker.get_variables(failure)
        is_finite = not (variables.get_value("has_nan") or variables.get_value("has_inf"))
        if is_finite and variables.get_value("half_arithmetic"):
            yield "within the bound of arithmetic that rounds each step to 16 bits"


def _case_passes(checker: CaseChecker, case: Case) -> bool:
    """Return whether `case` is valid, has no failure, and is not vacuous."""
    if not checker.support.admits_case(case):
        return False
    prepared, response, failures = checker.check_case(case)
    if prepared.expectation.call_error or failures:
        return False
    return classify_check(prepared.expectation, response) is CheckClass.CHECKED


def _describe_default_layout(replaced_layout: Layout) -> str:
    """Return the word that contrasts the default layout with `replaced_layout`."""
    if replaced_layout == ALIAS_OF_X1:
        return "a copy"
    return "new" if replaced_layout.rewritten else "contiguous"
