"""Recognizes the programs that would repeat a failure, so that they are not compiled."""

from collections import defaultdict
from typing import Any, NamedTuple

from opconform.oracle.interpreter.execution import Target
from opconform.oracle.interpreter.expectation import run_program
from opconform.oracle.interpreter.program import Program, Statement

Features = frozenset[tuple[Any, ...]]


class _Pattern(NamedTuple):
    untyped: Features
    """Each statement's op and argument names, and the kind of the program."""
    typed: Features
    """The same with the operands' dtypes, and with an op's label in place of its name."""


def get_op_label(target: Target, statement: Statement) -> str:
    """Return the name under which findings are grouped. See `ProgramVariables.ops`."""
    op = target.signatures[statement.op].op
    return "view" if op.name in target.view_rules.view_ops else op.alias_of or op.name


def _compute_pattern(target: Target, program: Program) -> _Pattern:
    kinds = {"gradient": bool(program.differentiable), "resized": program.changes_shapes}
    untyped: set[tuple[Any, ...]] = {(name,) for name, is_present in kinds.items() if is_present}
    typed = set(untyped)
    for statement, operands, _ in run_program(target, program, program.calls[0]).history:
        label = get_op_label(target, statement)
        arguments = () if label == "view" else tuple(sorted(statement.args))
        types = frozenset((array.dtype, not array.flat.size) for array in operands.values())
        form = bool(statement.target), statement.in_setup, arguments
        untyped.add((statement.op, *form))
        typed.add((label, *form, types))
    return _Pattern(frozenset(untyped), frozenset(typed))


class FailingPatterns:
    """The shrunk programs that have failed. One that failed with two sets of dtypes matches any."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._typed_by_untyped: dict[Features, set[Features]] = defaultdict(set)

    def add(self, program: Program) -> None:
        untyped, typed = _compute_pattern(self._target, program)
        self._typed_by_untyped[untyped].add(typed)

    def occur_in(self, program: Program) -> bool:
        if not self._typed_by_untyped:
            return False
        pattern = _compute_pattern(self._target, program)
        return any(
            (len(variants) > 1 and untyped <= pattern.untyped)
            or any(typed <= pattern.typed for typed in variants)
            for untyped, variants in self._typed_by_untyped.items()
        )
