"""Confirming a failure: shrink it, repeat it in a new process, and note what it depends on."""

from collections.abc import Sequence
from dataclasses import dataclass

from opconform.conformance.diagnosis.ablation import run_ablations
from opconform.conformance.diagnosis.reproduction import (
    has_same_validity,
    reproduce_in_new_process,
    reproduce_with_case,
    reproduce_with_sequence,
)
from opconform.conformance.diagnosis.shrink_passes import convert_dtype
from opconform.conformance.diagnosis.shrinker import shrink_failure
from opconform.conformance.execution.case_checker import CaseChecker, CaseFailure
from opconform.conformance.execution.prepared_case import PreparedCase
from opconform.oracle.dtypes import DType, as_dtype
from opconform.reports.results import FindingKind
from opconform.strategies.case import Case

_SLOW_COMPILE_SECONDS = 1
"""From this compile time on, a failure is shrunk and explained in only one of its dtypes."""
_MAX_HISTORY_SHRINK_ATTEMPTS = 40
_MAX_UNREPRODUCED_HISTORY = 20
"""The number of preceding calls that are stored with a failure that did not repeat."""


@dataclass
class FailureGroup:
    """The failures of a cell that have one kind, one dtype and one known failure or none."""

    dtype_name: str
    failure: CaseFailure
    """The one with the simplest case."""
    history: Sequence[Case]
    """The cases that its process had run before it."""
    count: int = 0
    is_intermittent: bool = False
    """The call hung, and returned when it was repeated at once."""


@dataclass(frozen=True)
class ConfirmedFailure:
    """The failure that a finding shows for its group."""

    failure: CaseFailure
    preceding_calls: Sequence[PreparedCase] = ()
    """The calls that must run before it in the same process."""
    notes: Sequence[str] = ()
    is_reproduced: bool = True


def confirm_failure(
    checker: CaseChecker, group: FailureGroup, similar: ConfirmedFailure | None
) -> ConfirmedFailure:
    """Find a small case that reproduces the failure of `group`.

    `similar` is the same failure in another dtype. Its shrunk case often fails in this dtype too,
    which saves shrinking again.
    """
    failure = group.failure
    if group.is_intermittent:
        return _confirm_with_history(checker, group)
    if failure.known_failure and checker.compile_seconds:
        return ConfirmedFailure(failure)  # the cause is known, and each smaller case would compile
    if similar and similar.is_reproduced and not similar.preceding_calls:
        if checker.compile_seconds >= _SLOW_COMPILE_SECONDS and (
            repeated := reproduce_in_new_process(checker, failure, [failure.prepared])
        ):
            return ConfirmedFailure(repeated)
        converted = _prepare_in_dtype(checker, similar.failure, as_dtype(group.dtype_name))
        if converted:
            checker.runner.renew_process_if_cheap()
            if repeated := reproduce_with_sequence(checker, failure, [converted]):
                return ConfirmedFailure(repeated, notes=list(run_ablations(checker, repeated)))
    for candidate in (shrink_failure(checker, failure), failure):
        if repeated := reproduce_in_new_process(checker, failure, [candidate.prepared]):
            return ConfirmedFailure(repeated, notes=list(run_ablations(checker, repeated)))
    return _confirm_with_history(checker, group)


def _confirm_with_history(checker: CaseChecker, group: FailureGroup) -> ConfirmedFailure:
    """Find a short sequence of earlier calls after which a failure occurs, by delta debugging."""
    failure = group.failure
    history = [checker.prepare_case(case) for case in group.history]

    def fails_after(calls: list[PreparedCase]) -> bool:
        return bool(reproduce_in_new_process(checker, failure, [*calls, failure.prepared]))

    if not (history and fails_after(history)):
        notes = ["did not happen again when repeated"]
        recent_calls = history[-_MAX_UNREPRODUCED_HISTORY:]
        return ConfirmedFailure(failure, recent_calls, notes, is_reproduced=False)
    chunk_size, start = (len(history) + 1) // 2, 0
    for _ in range(_MAX_HISTORY_SHRINK_ATTEMPTS):
        if start >= len(history):
            chunk_size, start = min(chunk_size // 2, len(history)), 0
        if not chunk_size:
            break
        shorter = history[:start] + history[start + chunk_size :]
        if shorter and fails_after(shorter):
            history = shorter
        else:
            start += chunk_size
    calls_text = "call" if len(history) == 1 else f"{len(history)} calls"
    notes = [f"passes alone, and fails after the {calls_text} before it"]
    return ConfirmedFailure(failure, history, notes)


def find_other_dtypes(
    checker: CaseChecker, confirmed: ConfirmedFailure, failing_names: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the other dtypes that have the same failure, and a note on them if there is one.

    `failing_names` are those that failed in the cell. If there are none, and calls are cheap, the
    shrunk case is tried in each dtype.
    """
    failure = confirmed.failure
    is_hang = failure.violation.kind == FindingKind.HANG
    # Dense values are drawn for one dtype, so a conversion says nothing about another.
    is_convertible = not (is_hang or failure.prepared.case.call.statistical)
    if is_convertible and not (
        failing_names or confirmed.preceding_calls or checker.compile_seconds
    ):
        dtype_name = checker.get_dtype_name(failure.prepared.case.call)
        signature = checker.signature
        converted_cases = {
            dtype.name: converted.case
            for dtype in (
                signature.float8_dtypes if as_dtype(dtype_name).is_float8 else signature.accepts
            )
            if dtype.name != dtype_name
            and (converted := _prepare_in_dtype(checker, failure, dtype))
        }
        failing_names = [
            name
            for name, case in converted_cases.items()
            if reproduce_with_case(checker, failure, case)
        ]
        if converted_cases and not failing_names:
            return [], [f"{dtype_name} only"]
    notes = [f"also fails in {', '.join(failing_names)}"] if failing_names else []
    return list(failing_names), notes


def _prepare_in_dtype(
    checker: CaseChecker, failure: CaseFailure, dtype: DType
) -> PreparedCase | None:
    """Return the failing case in `dtype`, or None if it is unsupported or its validity changes."""
    original = failure.prepared
    case = convert_dtype(original.case, as_dtype(checker.get_dtype_name(original.case.call)), dtype)
    prepared = checker.prepare_case(case)
    is_usable = (
        has_same_validity(prepared, original)
        and checker.support.admits_case(case)
        and checker.support.supports_call(case.call)
    )
    return prepared if is_usable else None
