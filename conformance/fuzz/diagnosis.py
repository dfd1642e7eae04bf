"""Turns a failing program into a finding: locates its stage, shrinks it and confirms it."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from opconform.conformance.comparison.formatting import format_array, format_index, format_number
from opconform.conformance.fuzz.comparison import (
    ProgramFailure,
    format_expected_element,
    get_result_names,
)
from opconform.conformance.fuzz.known_failures import describe_program, find_known_failure
from opconform.conformance.fuzz.lowering import lower_program
from opconform.conformance.fuzz.repro_script import build_program_script
from opconform.conformance.fuzz.runner import ProgramRunner
from opconform.conformance.fuzz.serialization import encode_program
from opconform.conformance.fuzz.shrink_passes import (
    DETAIL_PASSES,
    STRUCTURE_PASSES,
    keep_prefixes,
    remove_calls,
    simplify_elements,
)
from opconform.conformance.fuzz.shrinker import Shrinker
from opconform.conformance.known_failures.file import KnownFailure
from opconform.conformance.known_failures.program_variables import ProgramVariables
from opconform.oracle.tensors.array import Array
from opconform.reports.results import (
    PROGRAM_SCENARIO,
    Comparison,
    Element,
    Extent,
    Finding,
    FindingKind,
)
from opconform.strategies.program_generation.generation import MAX_STATEMENTS, ProgramCase


class _Budget(NamedTuple):
    structure_searches: int
    detail_searches: int
    statements: int
    """The total size of the candidates that share a compilation."""


_FAST_BUDGETS = (_Budget(200, 60, 0),)
_SLOW_BUDGETS = (_Budget(12, 3, 16), _Budget(25, 4, 0))
"""The second is for a candidate that fails only when it is compiled with others."""
_HANG_BUDGETS = (_Budget(6, 0, 0),)
_MAX_CACHED_SEARCHES = 20
_MAX_COMPARED_ELEMENTS = 12


def _find_first_stage(
    runner: ProgramRunner, failure: ProgramFailure, stage: str | None
) -> tuple[ProgramFailure, str | None]:
    """Return the failure at the cheapest stage that has it, given that it occurs at `stage`."""
    for cheaper in runner.stages[: runner.stages.index(stage)]:
        found = runner.check(failure.case, cheaper)
        if found and (found.symptom == failure.symptom or found.kind == failure.kind == "raised"):
            return found, cheaper
    return failure, stage


def _find_wrong_operand(
    runner: ProgramRunner, failure: ProgramFailure, stage: str | None
) -> ProgramFailure:
    """Return the failure of an earlier result whose wrong dtype or shape explains an exception."""

    def search(cases: Sequence[ProgramCase], symptom: str) -> ProgramFailure | None:
        found = runner.check(cases[0], stage)
        return found if found and found.kind in (FindingKind.DTYPE, FindingKind.SHAPE) else None

    shrinker = Shrinker(runner.target, failure, search)
    shrinker.shrink([keep_prefixes], MAX_STATEMENTS, 0)
    return shrinker.failure


def _build_comparison(failure: ProgramFailure) -> Comparison | None:
    if failure.wrong_indices is None or not isinstance(actual := failure.actual, Array):
        return None
    wrong_indices = failure.wrong_indices.tolist()
    is_small = actual.flat.size <= _MAX_COMPARED_ELEMENTS
    elements = [
        Element(
            format_index(index, actual.shape),
            format_expected_element(failure.expected, index),
            format_number(actual.flat[index].item(), actual.dtype),
            index in wrong_indices,
        )
        for index in (
            range(actual.flat.size) if is_small else wrong_indices[:_MAX_COMPARED_ELEMENTS]
        )
    ]
    name = get_result_names(failure.case.program)[failure.result_indices[0]]
    return Comparison(name, list(actual.shape), len(wrong_indices), elements)


def _describe_stages(runner: ProgramRunner, stage: str | None) -> list[str]:
    if not runner.compiler:
        return []
    if not stage:
        return ["fails eagerly too"]
    passing = runner.stages[1 : runner.stages.index(stage)]
    notes = ["passes eagerly", *(f"passes with the {name} backend" for name in passing)]
    return notes + [f"already fails with the {stage} backend"] * (stage != runner.stage)


def _get_reported_op(failure: ProgramFailure, variables: ProgramVariables) -> str:
    """Return the last op that is not a view, in whose cell the finding is listed."""
    ops = failure.case.program.ops
    return ([op for op, label in zip(ops, variables.ops, strict=True) if label != "view"] or ops)[
        -1
    ]


def _get_finding_id(
    failure: ProgramFailure, variables: ProgramVariables, entry: KnownFailure | None
) -> str:
    """Findings are grouped by their known failure, or else by their kind and their set of ops."""
    is_raised = failure.kind == FindingKind.RAISED
    key = sorted(set(variables.ops) - {"view"} or {"view"}), is_raised and failure.symptom
    text = repr((str(failure.kind), (entry.when, entry.reason) if entry else key))
    return f"program-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _build_finding(
    runner: ProgramRunner,
    failure: ProgramFailure,
    stage: str | None,
    entry: KnownFailure | None,
    notes: list[str],
) -> Finding:
    program, request = failure.case.program, lower_program(runner.target, failure.case)
    variables = describe_program(runner, failure, stage)
    arrays = request.calls[failure.call_index].arrays
    inputs = [
        f"{n} = {format_array(x)}" for n, x in zip(request.setup.parameters, arrays, strict=True)
    ]
    compile_expression = (
        runner.compiler.format_expression(stage) if runner.compiler and stage else ""
    )
    timeout = runner.get_timeout(request, stage)
    conditions = [f"ops == {variables.ops!r}", f"stage == {variables.stage!r}"]
    if failure.kind == FindingKind.RAISED:
        conditions.append(f"{failure.message.partition(':')[0]!r} in message")
    return Finding(
        op=_get_reported_op(failure, variables),
        scenario=PROGRAM_SCENARIO,
        kind=str(failure.kind),
        dtype=arrays[0].dtype.name if arrays else variables.dtypes[0],
        known=entry is not None,
        message=failure.message.encode(errors="replace").decode(),
        repro=build_program_script(runner.templates, request, failure, compile_expression, timeout),
        id=_get_finding_id(failure, variables, entry),
        call="; ".join([*inputs, variables.source]),
        notes=[
            *_describe_stages(runner, stage),
            *["needs an earlier call at another shape"] * variables.resized,
            *["its arguments are views of one array"] * variables.aliased_inputs,
            *notes,
        ],
        reason=entry.reason if entry else "",
        cases=[encode_program(program)],
        comparison=_build_comparison(failure),
        extent=Extent(conditions=conditions),
        flaky=bool(entry and entry.flaky),
        cause=f"in the program {' → '.join(variables.ops)}",
    )


def _shrink_and_confirm(
    runner: ProgramRunner,
    failure: ProgramFailure,
    stage: str | None,
    findings: Mapping[str, Finding],
    budget: _Budget,
) -> tuple[Finding, KnownFailure | None] | None:
    """Return the finding, or None if the shrunk program passes by itself in a new process."""
    shrinker = Shrinker(runner.target, failure, partial(runner.find_symptom, stage=stage))
    # Fewer calls and simpler elements leave the compiled code as it is, so a cache serves them.
    shrinker.shrink([remove_calls], _MAX_CACHED_SEARCHES, 0)
    shrinker.shrink(STRUCTURE_PASSES, budget.structure_searches, budget.statements)
    variables = describe_program(runner, shrinker.failure, stage)
    entry = find_known_failure(runner, shrinker.failure, variables)
    if entry or _get_finding_id(shrinker.failure, variables, None) in findings:
        return _build_finding(runner, shrinker.failure, stage, entry, []), entry

    shrinker.shrink(DETAIL_PASSES, budget.detail_searches, budget.statements)
    runner.run.backend.restart()
    if not (repeated := runner.check(shrinker.failure.case, stage)):
        return None
    shrinker.failure = repeated
    shrinker.shrink([simplify_elements], min(_MAX_CACHED_SEARCHES, 3 * budget.detail_searches), 0)
    failure = shrinker.failure
    entry = find_known_failure(runner, failure, describe_program(runner, failure, stage))
    return _build_finding(runner, failure, stage, entry, []), entry


def diagnose_failure(
    runner: ProgramRunner,
    failure: ProgramFailure,
    stage: str | None,
    findings: Mapping[str, Finding],
) -> tuple[Finding, KnownFailure | None]:
    """Return the finding for a failure at `stage`. One with an id in `findings` is a duplicate."""
    failure, stage = _find_first_stage(runner, failure, stage)
    if failure.kind == FindingKind.RAISED and not runner.is_slow(stage):
        failure = _find_wrong_operand(runner, failure, stage)
    budgets = _SLOW_BUDGETS if runner.is_slow(stage) else _FAST_BUDGETS
    for budget in _HANG_BUDGETS if failure.kind == FindingKind.HANG else budgets:
        if result := _shrink_and_confirm(runner, failure, stage, findings, budget):
            return result
    notes = ["not shrunk, because the shrunk program passed in a new process"]
    return _build_finding(runner, failure, stage, None, notes), None
