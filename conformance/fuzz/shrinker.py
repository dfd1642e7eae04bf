"""Shrinks a failing program, as long as it fails with the same symptom."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from opconform.conformance.fuzz.comparison import ProgramFailure
from opconform.conformance.fuzz.shrink_passes import SIMPLE_ELEMENTS, ShrinkPass
from opconform.oracle.interpreter.execution import REJECTIONS, Target
from opconform.oracle.interpreter.expectation import compute_expectations
from opconform.oracle.interpreter.program import Program
from opconform.oracle.tensors.array import Array
from opconform.strategies.program_generation.generation import ProgramCase

FailureSearch = Callable[[Sequence[ProgramCase], str], ProgramFailure | None]
"""Returns the failure of the first of some cases that has the given symptom."""


def _get_complexity(array: Array) -> int:
    """Return 0 for `SIMPLE_ELEMENTS`, and otherwise the number of distinct elements."""
    values = array.flat.astype(float)
    is_simple = np.array_equal(values, np.resize(SIMPLE_ELEMENTS, values.size))
    return 0 if is_simple else len(np.unique(values))


def _measure_program(program: Program) -> tuple[int, ...]:
    arrays = [array for inputs in program.calls for array in inputs.values()]
    return (
        len(program.statements),
        len(program.calls) + bool(program.differentiable),
        len(program.outputs),
        sum(len(statement.args) + statement.in_setup for statement in program.statements),
        sum(array.flat.size + len(array.shape) for array in arrays),
        sum(map(_get_complexity, arrays)),
    )


def _get_program_key(program: Program) -> tuple[Any, ...]:
    program = program.renumber_variables()
    arrays = tuple((x.shape, x.flat.tobytes()) for inputs in program.calls for x in inputs.values())
    return repr((program.statements, program.outputs, program.differentiable)), arrays


def _is_well_formed(program: Program) -> bool:
    setup = [statement for statement in program.statements if statement.in_setup]
    available = {*program.inputs, *(v for statement in setup for v in statement.results)}
    return (
        len(setup) < len(program.statements)
        and all(available.issuperset(statement.operands) for statement in setup)
        and bool(program.outputs or not program.differentiable)
    )


class Shrinker:
    def __init__(self, target: Target, failure: ProgramFailure, search: FailureSearch) -> None:
        self.failure = failure
        """The smallest failure so far."""
        self._target, self._search = target, search
        self._passing_keys: set[tuple[Any, ...]] = set()

    def _iter_candidates(self, passes: Iterable[ShrinkPass]) -> Iterator[ProgramCase]:
        """Yield each smaller program that the oracle accepts and that has not passed before."""
        failure, seen_keys = self.failure, set(self._passing_keys)
        size = _measure_program(failure.case.program)
        for shrink_pass in passes:
            for program in map(Program.remove_unused_inputs, shrink_pass(self._target, failure)):
                if not (_is_well_formed(program) and _measure_program(program) < size):
                    continue
                try:
                    if (key := _get_program_key(program)) not in seen_keys:
                        seen_keys.add(key)
                        yield ProgramCase(program, compute_expectations(self._target, program))
                # A formula assumes arguments that fit each other, as a shrunk shape may not.
                except (*REJECTIONS, ArithmeticError, LookupError, ValueError):
                    continue

    def _iter_groups(
        self, passes: Iterable[ShrinkPass], max_statements: int
    ) -> Iterator[list[ProgramCase]]:
        """Yield consecutive candidates that can share a compilation, at least one at a time."""
        group: list[ProgramCase] = []
        for case in self._iter_candidates(passes):
            programs = [member.program for member in (*group, case)]
            is_mixed = len({bool(program.differentiable) for program in programs}) > 1
            if group and (is_mixed or sum(len(p.statements) for p in programs) > max_statements):
                yield group
                group = []
            group.append(case)
        if group:
            yield group

    def shrink(self, passes: Sequence[ShrinkPass], max_searches: int, max_statements: int) -> None:
        """Search at most `max_searches` groups of candidates, of `max_statements` in total each."""
        groups = self._iter_groups(passes, max_statements)
        with np.errstate(all="ignore"):
            for _ in range(max_searches):
                if not (group := next(groups, None)):
                    return
                if found := self._search(group, self.failure.symptom):
                    self.failure, groups = found, self._iter_groups(passes, max_statements)
                else:
                    self._passing_keys.update(_get_program_key(case.program) for case in group)
