"""Converts a program to a request in the library's function names and arguments."""

from collections.abc import Mapping

from opconform.backends.programs.protocol import (
    CallInputs,
    Function,
    Instruction,
    Name,
    ProgramRequest,
)
from opconform.oracle.interpreter.execution import Target
from opconform.oracle.interpreter.program import Program, Statement, Variable, map_variables
from opconform.strategies.program_generation.generation import ProgramCase


def name_variables(program: Program) -> dict[Variable, Name]:
    """Return x0, x1 and so on for the inputs, and y0, y1 and so on for the results."""
    results = [variable for statement in program.statements for variable in statement.results]
    return {
        variable: Name(f"{prefix}{index}")
        for prefix, variables in (("x", program.inputs), ("y", results))
        for index, variable in enumerate(variables)
    }


def _lower_statement(
    target: Target, statement: Statement, names: Mapping[Variable, Name]
) -> Instruction:
    signature = target.signatures[statement.op]
    args, kwargs = signature.to_library_arguments(
        {key: map_variables(names.__getitem__, value) for key, value in statement.args.items()}
    )
    function = signature.function
    if statement.target and signature.inplace == "out":
        kwargs["out"] = names[statement.target]
    elif statement.target and not signature.op.mutates_operand:
        function = signature.inplace
    results = [names[variable] for variable in statement.results]
    return Instruction(function, args, kwargs, results, statement.returns_tuple)


def lower_program(target: Target, case: ProgramCase) -> ProgramRequest:
    program = case.program
    names = name_variables(program)
    setup = [statement for statement in program.statements if statement.in_setup]
    body = [statement for statement in program.statements if not statement.in_setup]
    used = {*program.outputs, *(variable for statement in body for variable in statement.operands)}
    available = [*program.inputs, *(v for statement in setup for v in statement.results)]
    parameters = [names[variable] for variable in available if variable in used]
    return ProgramRequest(
        Function(
            [names[variable] for variable in program.inputs],
            [_lower_statement(target, statement, names) for statement in setup],
            parameters,
        ),
        Function(
            parameters,
            [_lower_statement(target, statement, names) for statement in body],
            [names[variable] for variable in program.outputs],
        ),
        [
            CallInputs([inputs[variable] for variable in program.inputs], expectation.cotangents)
            for inputs, expectation in zip(program.calls, case.expectations, strict=True)
        ],
        [names[variable] for variable in program.differentiable],
    )
