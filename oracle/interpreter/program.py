"""A program: a sequence of calls of registry ops, with the inputs that it is called on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opconform.oracle.evaluation.call import Arguments, iter_leaves
from opconform.oracle.tensors.array import Array


@dataclass(frozen=True, order=True, slots=True)
class Variable:
    """An input of a program, or a result of one of its statements."""

    index: int


Inputs = Mapping[Variable, Array]


def map_variables(function: Callable[[Variable], Any], value: Any) -> Any:
    """Apply `function` to each variable in the argument `value`, which may be a nested tuple."""
    if isinstance(value, tuple):
        return tuple(map_variables(function, item) for item in value)
    return function(value) if isinstance(value, Variable) else value


@dataclass(frozen=True)
class Statement:
    """One call of an op. `args` has the oracle's argument names, and a variable for each array."""

    op: str
    args: Arguments
    results: tuple[Variable, ...] = ()
    target: Variable | None = None
    """The first operand, if the call overwrites it. There are then no `results`."""
    returns_tuple: bool = False
    in_setup: bool = False
    """It creates a view before the program is called, and the program receives that view."""

    @property
    def operands(self) -> list[Variable]:
        return [leaf for leaf in iter_leaves(self.args.values()) if isinstance(leaf, Variable)]

    def rename_variables(self, rename: Callable[[Variable], Variable]) -> "Statement":
        return replace(
            self,
            args={name: map_variables(rename, value) for name, value in self.args.items()},
            results=tuple(map(rename, self.results)),
            target=self.target and rename(self.target),
        )


@dataclass(frozen=True)
class Program:
    statements: tuple[Statement, ...]
    outputs: tuple[Variable, ...]
    calls: tuple[Inputs, ...]
    """The inputs of each call. They have the same variables and dtypes, but any shapes."""
    differentiable: tuple[Variable, ...] = ()
    """If not empty, a call returns the gradients of these inputs instead of the outputs."""

    @property
    def inputs(self) -> list[Variable]:
        return list(self.calls[0])

    @property
    def ops(self) -> list[str]:
        return [statement.op for statement in self.statements]

    @property
    def variables(self) -> list[Variable]:
        return [*self.inputs, *(v for statement in self.statements for v in statement.results)]

    @property
    def changes_shapes(self) -> bool:
        """Whether some input has different shapes in two calls."""
        return len({tuple(array.shape for array in call.values()) for call in self.calls}) > 1

    def rename_variables(self, rename: Callable[[Variable], Variable]) -> "Program":
        return Program(
            tuple(statement.rename_variables(rename) for statement in self.statements),
            tuple(map(rename, self.outputs)),
            tuple({rename(v): array for v, array in call.items()} for call in self.calls),
            tuple(map(rename, self.differentiable)),
        )

    def renumber_variables(self, start: int = 0) -> "Program":
        """Return the program with consecutive variable indices from `start`, the inputs first."""
        renamed = {old: Variable(index) for index, old in enumerate(self.variables, start)}
        return self.rename_variables(renamed.__getitem__)

    def remove_unused_inputs(self) -> "Program":
        used = {*self.outputs, *(v for statement in self.statements for v in statement.operands)}
        return replace(
            self,
            calls=tuple({v: call[v] for v in call if v in used} for call in self.calls),
            differentiable=tuple(v for v in self.differentiable if v in used),
        )


def find_dependents(statements: Iterable[Statement], sources: Iterable[Variable]) -> set[Variable]:
    """Return `sources` and the results that are computed from them, ignoring writes."""
    dependents = set(sources)
    for statement in statements:
        if not dependents.isdisjoint(statement.operands):
            dependents.update(statement.results)
    return dependents


def merge_programs(programs: Sequence[Program]) -> Program:
    """Return one program that runs all `programs`. One with fewer calls repeats its last."""
    parts, start = [], 0
    for program in programs:
        parts.append(program.renumber_variables(start))
        start += len(program.variables)
    calls = tuple(
        {v: array for part in parts for v, array in part.calls[: index + 1][-1].items()}
        for index in range(max(len(part.calls) for part in parts))
    )
    return Program(
        tuple(statement for part in parts for statement in part.statements),
        tuple(v for part in parts for v in part.outputs),
        calls,
        tuple(v for part in parts for v in part.differentiable),
    )
