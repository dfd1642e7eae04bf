"""Candidates that are simpler than a program: first fewer statements, then simpler inputs."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from opconform.conformance.fuzz.comparison import ProgramFailure, get_result_variables
from opconform.oracle.interpreter.execution import Interpreter, Target
from opconform.oracle.interpreter.expectation import run_program
from opconform.oracle.interpreter.program import (
    Inputs,
    Program,
    Statement,
    find_dependents,
)
from opconform.oracle.tensors.array import Array
from opconform.strategies.program_generation.inputs import replace_extent

ShrinkPass = Callable[[Target, ProgramFailure], Iterator[Program]]

SIMPLE_ELEMENTS = np.arange(1, 8)


def _remove_statements(
    program: Program, interpreters: list[Interpreter], removed: Collection[int]
) -> Program:
    """Return `program` without the statements at the indices `removed`.

    A result that is still read becomes an input, and one that is no longer read becomes an output.
    """
    kept = [s for index, s in enumerate(program.statements) if index not in removed]
    read = {variable for statement in kept for variable in statement.operands}
    calls = [dict(inputs) for inputs in program.calls]
    for inputs, interpreter in zip(calls, interpreters, strict=True):
        for statement, _, results in (interpreter.history[index] for index in sorted(removed)):
            pairs = zip(statement.results, results, strict=False)
            inputs |= {
                variable: result.to_array() for variable, result in pairs if variable in read
            }
    formerly_read = {v for index in removed for v in program.statements[index].operands}
    outputs = [
        variable
        for statement in kept
        for variable in statement.results
        if variable in program.outputs or variable in formerly_read - read
    ]
    differentiable = program.differentiable
    if differentiable:
        differentiable = tuple(v for v, array in calls[0].items() if array.dtype.is_floating)
        tracked, views = find_dependents(kept, differentiable), interpreters[0].views
        outputs = [v for v in outputs if v in tracked and views[v].read().dtype.is_floating]
    return Program(tuple(kept), tuple(outputs), tuple(calls), differentiable)


def _run_calls(target: Target, program: Program) -> list[Interpreter]:
    return [run_program(target, program, inputs) for inputs in program.calls]


def remove_calls(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    program, index = failure.case.program, failure.call_index
    if len(program.calls) > 1:
        yield replace(program, calls=(program.calls[index],))
    if len(program.calls) > 2 and index:
        yield replace(program, calls=(program.calls[0], program.calls[index]))
    if program.differentiable and not failure.result_indices:
        yield replace(program, differentiable=())


def keep_prefixes(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    """End the program at each statement in turn, and return that statement's results."""
    program = failure.case.program
    statements = tuple(replace(statement, in_setup=False) for statement in program.statements)
    for count, statement in enumerate(statements[:-1], 1):
        yield Program(statements[:count], statement.results, program.calls)


def keep_ancestors(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    """Keep only what the wrong results depend on, with all writes to the storages that it reads."""
    program = failure.case.program
    if failure.statement_index is not None:
        others = {*range(len(program.statements))} - {failure.statement_index}
        yield _remove_statements(program, _run_calls(target, program), others)
    if not failure.result_indices or program.differentiable:
        return
    wrong = [get_result_variables(program)[index] for index in failure.result_indices]
    views = run_program(target, program, program.calls[0]).views
    needed, kept = set(wrong), list[Statement]()
    for statement in reversed(program.statements):
        storages = {views[variable].storage for variable in needed}
        writes_needed = statement.target and views[statement.target].storage in storages
        if writes_needed or not needed.isdisjoint(statement.results):
            needed.update(statement.operands)
            kept.insert(0, statement)
    outputs = tuple(variable for variable in program.outputs if variable in wrong)
    # Many faults are in one op: the one that computes the wrong result.
    others = {index for index, s in enumerate(program.statements) if s not in kept[-1:]}
    yield _remove_statements(program, _run_calls(target, program), others)
    yield replace(program, statements=tuple(kept), outputs=outputs)


def remove_statement_ranges(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    """Remove halves, then quarters, and so on down to single statements."""
    program = failure.case.program
    count, interpreters = len(program.statements), _run_calls(target, program)
    length = count // 2
    while length:
        for start in range(0, count, length):
            yield _remove_statements(program, interpreters, range(count)[start : start + length])
        length //= 2


def bypass_statements(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    """Replace a result with an operand of the same type, which keeps views and fusions intact."""
    program = failure.case.program
    history = run_program(target, program, program.calls[0]).history
    for index, (statement, operands, results) in enumerate(history):
        others = program.statements[:index] + program.statements[index + 1 :]
        if len(statement.results) != 1 or all(
            statement.results[0] not in s.operands for s in others
        ):
            continue
        for variable, operand in zip(statement.operands, operands.values(), strict=True):
            if (operand.dtype, operand.shape) == (results[0].dtype, results[0].shape):
                renamed = {v: v for v in program.variables} | {statement.results[0]: variable}
                candidate = replace(program, statements=others).rename_variables(
                    renamed.__getitem__
                )
                yield replace(candidate, outputs=tuple(dict.fromkeys(candidate.outputs)))
                break


def remove_outputs(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    program = failure.case.program
    read = {variable for statement in program.statements for variable in statement.operands}
    yield replace(program, outputs=tuple(v for v in program.outputs if v not in read))


def simplify_statements(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    """Create all views inside the program, and leave each statement's options at their defaults."""
    program = failure.case.program
    yield replace(program, statements=tuple(replace(s, in_setup=False) for s in program.statements))
    for index, statement in enumerate(program.statements):
        signature = target.signatures[statement.op]
        kept = {*signature.op.operands, *signature.required}
        optional = [name for name in statement.args if name not in kept]
        for removed in dict.fromkeys([tuple(optional), *((name,) for name in optional)]):
            args = {name: value for name, value in statement.args.items() if name not in removed}
            statements = list(program.statements)
            statements[index] = replace(statement, args=args)
            yield replace(program, statements=tuple(statements))


def _remove_axes(inputs: Inputs, extent: int) -> Inputs:
    """Return the first slice of each input along its axes of `extent`."""
    return {
        variable: replace(array, shape=tuple(n for n in array.shape if n != 1))
        for variable, array in replace_extent(inputs, extent, 1).items()
    }


def shrink_shapes(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    program = failure.case.program
    extents = {extent for array in program.calls[0].values() for extent in array.shape if extent}
    for extent in sorted(extents, reverse=True):
        yield replace(program, calls=tuple(_remove_axes(call, extent) for call in program.calls))
        # Vectorized code starts at 8 or 16 elements.
        for smaller in (n for n in (2, 16) if n < extent):
            calls = tuple(replace_extent(inputs, extent, smaller) for inputs in program.calls)
            yield replace(program, calls=calls)


def _iter_simple_arrays(array: Array, wrong_index: int) -> Iterator[Array]:
    size = array.flat.size
    patterns = (SIMPLE_ELEMENTS, array.flat[wrong_index % max(size, 1) :][:1])
    for pattern in (*patterns, array.flat[: len(SIMPLE_ELEMENTS)]):
        yield replace(array, flat=np.resize(pattern.astype(array.dtype.numpy), size))


def simplify_elements(target: Target, failure: ProgramFailure) -> Iterator[Program]:
    """Replace an input's elements with 1 to 7, with one of them, or with the first few."""
    program = failure.case.program
    wrong_index = 0 if failure.wrong_indices is None else int(failure.wrong_indices[0])
    for variable in program.inputs:
        options = [_iter_simple_arrays(inputs[variable], wrong_index) for inputs in program.calls]
        for arrays in zip(*options, strict=True):
            pairs = zip(program.calls, arrays, strict=True)
            yield replace(program, calls=tuple({**call, variable: array} for call, array in pairs))


STRUCTURE_PASSES: tuple[ShrinkPass, ...] = (
    keep_ancestors,
    remove_statement_ranges,
    bypass_statements,
    remove_outputs,
)
DETAIL_PASSES: tuple[ShrinkPass, ...] = (simplify_statements, shrink_shapes)
