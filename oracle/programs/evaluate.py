"""Evaluation of a program's nodes in float64."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opconform.oracle.programs.graph import Array, Kind, Node, Program

Environment = dict[int, Any]
Step = Callable[[Node, list[Any]], Sequence[Any]]

_KEEPS_INTEGER_OPERANDS = (Kind.VIEW, Kind.EXACT, Kind.DECISION, Kind.SUM)


def convert_to_float(xp: Any, array: Array) -> Array:
    """Return `array` in float64, or unchanged if it is complex."""
    return array if array.dtype == xp.complex128 else xp.asarray(array, dtype=xp.float64)


def evaluate_node(program: Program, node: Node, operands: Sequence[Array]) -> Sequence[Array]:
    if node.rule.kind not in _KEEPS_INTEGER_OPERANDS:
        operands = [convert_to_float(program.library.xp, operand) for operand in operands]
    results = node.function(*operands)
    return results if isinstance(results, list | tuple) else (results,)


def run_nodes(
    program: Program,
    nodes: Sequence[Node],
    load: Callable[[int], Any],
    step: Step,
) -> Environment:
    """Call `step` for each node, and return the results that are outputs of `program`.

    `load` supplies the values that no node in `nodes` computes. A value is freed after its last
    use, so the peak memory is that of an eager execution.
    """
    outputs = {output.value for output in program.outputs}
    last_use = {value: node for node in nodes for value in node.operands}
    environment: Environment = {}
    for node in nodes:
        for value in node.operands:
            if value not in environment:
                environment[value] = load(value)
        operands = [environment[value] for value in node.operands]
        environment.update(zip(node.results, step(node, operands), strict=True))
        del operands
        for value in (*node.operands, *node.results):
            if value not in outputs and last_use.get(value, node) is node:
                environment.pop(value, None)
    return environment


def evaluate_program(program: Program, step: Step | None = None) -> dict[int, Array]:
    """Return the float64 array of each value that `program` outputs, in the order of its outputs.

    `step` replaces `evaluate_node`.
    """

    def load_constant(value: int) -> Array:
        return program.library.import_array(program.constants[value])

    nodes = program.find_ancestors(program.outputs)
    environment = run_nodes(program, nodes, load_constant, step or partial(evaluate_node, program))
    values = [output.value for output in program.outputs if output.value is not None]
    return {
        value: environment[value] if value in environment else load_constant(value)
        for value in values
    }
