"""Drawing a whole program, with its outputs and the inputs of each of its calls."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from opconform.oracle.interpreter.execution import REJECTIONS, Target
from opconform.oracle.interpreter.expectation import (
    CallExpectation,
    build_expectation,
    run_program,
)
from opconform.oracle.interpreter.program import Inputs, Program, Variable, find_dependents
from opconform.strategies.generation.choice_source import MAX_SEED, ChoiceSource, SeededChoiceSource
from opconform.strategies.program_generation.builder import ProgramBuilder
from opconform.strategies.program_generation.inputs import replace_extent, shuffle_inputs
from opconform.strategies.program_generation.op_selection import (
    WRITE_ROLES,
    Role,
    draw_role_mix,
    group_ops,
)

MIN_STATEMENTS, MAX_STATEMENTS = 2, 12
_STATEMENT_COUNTS = (2, 3, 3, 4, 4, 4, 5, 5, 6, 6, 7, 8, 10, 12)
_ATTEMPTS_PER_STATEMENT = 4


class ProgramKind(StrEnum):
    """Only programs of one kind can share a compilation."""

    FORWARD = "forward"
    RESIZED = "resized"
    """The last call has another shape."""
    GRADIENT = "gradient"


@dataclass(frozen=True)
class ProgramCase:
    """A program, with the expected results of each of its calls."""

    program: Program
    expectations: Sequence[CallExpectation]


def _add_statements(source: ChoiceSource, builder: ProgramBuilder) -> None:
    excluded = WRITE_ROLES if builder.has_gradient else ()
    roles = draw_role_mix(source, builder.target, excluded)
    count = source.choose(_STATEMENT_COUNTS)
    for _ in range(_ATTEMPTS_PER_STATEMENT * count if roles else 0):
        role = source.choose(roles)
        # Layers such as `conv2d` fix their operands' shapes, so they seldom fit a later position.
        if not builder.statements and source.draw_one_in(8):
            role = Role.OTHER if Role.OTHER in group_ops(builder.target) else role
        builder.try_statement(SeededChoiceSource(source.draw_index(MAX_SEED)), role)
        if len(builder.statements) >= count:
            return


def _draw_outputs(source: ChoiceSource, builder: ProgramBuilder) -> list[Variable]:
    """Return each value that nothing reads after its last change, and a few of the others."""
    views, unread = builder.interpreter.views, dict[Variable, None]()
    for statement in builder.statements:
        for operand in statement.operands:
            unread.pop(operand, None)
        unread |= dict.fromkeys(statement.results)
        if statement.target and not (storage := views[statement.target].storage).is_input:
            unread[next(v for v, view in views.items() if view.storage is storage)] = None
    return [
        variable
        for statement in builder.statements
        for variable in statement.results
        if variable in views and (variable in unread or source.random.random() < 0.12)
    ]


def _add_gradient(builder: ProgramBuilder, program: Program) -> Program:
    """Differentiate the floating outputs by all floating inputs that they depend on."""
    views = builder.interpreter.views
    inputs = [v for v, array in program.calls[0].items() if array.dtype.is_floating]
    tracked = set(inputs)
    for statement in program.statements:
        dependents = find_dependents([statement], tracked)
        tracked = {v for v in dependents if v in views and views[v].read().dtype.is_floating}
    outputs = tuple(variable for variable in program.outputs if variable in tracked)
    return replace(program, outputs=outputs, differentiable=tuple(inputs) if outputs else ())


def _add_call(target: Target, case: ProgramCase, inputs: Inputs) -> ProgramCase:
    """Return `case` with a call on `inputs`, or unchanged if the oracle rejects that call."""
    program = case.program
    with suppress(*REJECTIONS):
        expectation = build_expectation(run_program(target, program, inputs), program)
        program = replace(program, calls=(*program.calls, inputs))
        return ProgramCase(program, [*case.expectations, expectation])
    return case


def _add_resized_call(source: ChoiceSource, target: Target, case: ProgramCase) -> ProgramCase:
    inputs = case.program.calls[0]
    extents = sorted({extent for array in inputs.values() for extent in array.shape if extent > 1})
    for extent in source.random.sample(extents, len(extents)):
        resized = replace_extent(inputs, extent, extent + source.random.choice((1, 1, 2, 5, 16)))
        if (extended := _add_call(target, case, shuffle_inputs(source, resized))) is not case:
            return extended
    return case


def draw_program(
    source: ChoiceSource, target: Target, kind: ProgramKind, call_count: int = 1
) -> ProgramCase | None:
    """Return a program with up to `call_count` calls at its first shape, or None if it is vacuous.

    Every result of the program is specified, up to rounding.
    """
    builder = ProgramBuilder(target, has_gradient=kind is ProgramKind.GRADIENT)
    with np.errstate(all="ignore"), suppress(*REJECTIONS):
        _add_statements(source, builder)
        if not MIN_STATEMENTS <= len(builder.statements) <= MAX_STATEMENTS:
            return None
        outputs = tuple(_draw_outputs(source, builder))
        if kind is ProgramKind.FORWARD and source.draw_one_in(3):
            builder.move_views_to_setup(source)
        program = Program(tuple(builder.statements), outputs, (builder.inputs,))
        program = program.remove_unused_inputs()
        if kind is ProgramKind.GRADIENT:
            program = _add_gradient(builder, program)
        case = ProgramCase(program, [build_expectation(builder.interpreter, program)])
        if case.expectations[0].is_vacuous or all(s.in_setup for s in program.statements):
            return None
        for _ in range(call_count - 1):
            case = _add_call(target, case, shuffle_inputs(source, program.calls[0]))
        if kind is ProgramKind.RESIZED:
            case = _add_resized_call(source, target, case)
            return case if case.program.changes_shapes else None
        return case
    return None
