"""Converts a program to and from the JSON that a results file stores for `opconform replay`."""

from typing import Any

from opconform.conformance.findings.case_serialization import decode_value, encode_value
from opconform.oracle.interpreter.program import Program, Statement, Variable
from opconform.oracle.ops import OPS


def _encode_argument(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_encode_argument, value))
    return {"variable": value.index} if isinstance(value, Variable) else encode_value(value)


def _decode_argument(value: Any) -> Any:
    match value:
        case {"variable": int(index)}:
            return Variable(index)
        case list():
            return tuple(map(_decode_argument, value))
    return decode_value(value)


def encode_program(program: Program) -> dict[str, Any]:
    """Return `program` as JSON values. The keys are a stored format."""
    program = program.renumber_variables()
    return {
        "statements": [
            {
                "op": statement.op,
                "args": {name: _encode_argument(value) for name, value in statement.args.items()},
                "results": [variable.index for variable in statement.results],
                "target": statement.target and statement.target.index,
                "returns_tuple": statement.returns_tuple,
                "in_setup": statement.in_setup,
            }
            for statement in program.statements
        ],
        "outputs": [variable.index for variable in program.outputs],
        "calls": [[encode_value(call[v]) for v in program.inputs] for call in program.calls],
        "differentiable": [variable.index for variable in program.differentiable],
    }


def _decode_statement(stored: dict[str, Any]) -> Statement:
    op, target = OPS[stored["op"]], stored["target"]
    # The names become keywords in source code that the worker executes.
    if unknown := stored["args"].keys() - {
        *op.operands,
        *op.options,
        *op.family.parameters,
        "dtype",
    }:
        raise ValueError(f"{op.name} has no argument {min(unknown)!r}")
    return Statement(
        op.name,
        {name: _decode_argument(value) for name, value in stored["args"].items()},
        tuple(map(Variable, stored["results"])),
        None if target is None else Variable(target),
        stored["returns_tuple"],
        stored["in_setup"],
    )


def decode_program(stored: dict[str, Any]) -> Program:
    """Invert `encode_program`."""
    return Program(
        tuple(map(_decode_statement, stored["statements"])),
        tuple(map(Variable, stored["outputs"])),
        tuple(
            {Variable(index): decode_value(array) for index, array in enumerate(call)}
            for call in stored["calls"]
        ),
        tuple(map(Variable, stored["differentiable"])),
    )
