"""The source code of a program. The compiler gets the same text as the reproduction script."""

from collections.abc import Sequence
from typing import Any

from opconform.backends.programs.protocol import Function, Instruction, ProgramRequest
from opconform.backends.repro_templates import ReproTemplates
from opconform.oracle.dtypes import DType

_BINARY_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "matmul": "@"},
}
_OPERATOR_FORMATS = {
    **{f"operator.__{name}__": f"{{}} {sign} {{}}" for name, sign in _BINARY_OPERATORS.items()},
    **{f"operator.__i{name}__": f"{{}} {sign}= {{}}" for name, sign in _BINARY_OPERATORS.items()},
    "operator.__neg__": "-{}",
    "operator.__pos__": "+{}",
    "operator.__invert__": "~{}",
    "operator.__abs__": "abs({})",
    "builtins.tuple": "tuple({})",
}
_SUBSCRIPT_FORMATS = {"operator.getitem": "{}[{}]", "operator.setitem": "{}[{}] = {}"}


def format_value(templates: ReproTemplates, value: Any) -> str:
    if isinstance(value, tuple):
        items = ", ".join(format_value(templates, item) for item in value)
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, DType):
        namespace = templates.namespace
        return f'np.dtype("{value}")' if namespace == "np" else f"{namespace}.{value}"
    return repr(value)


def _format_key(key: Any) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(_format_key, key)) + {0: "()", 1: ","}.get(len(key), "")
    if isinstance(key, slice):
        parts = ["" if part is None else repr(part) for part in (key.start, key.stop, key.step)]
        return ":".join(parts if parts[2] else parts[:2])
    return "..." if key is ... else repr(key)


def _format_call(templates: ReproTemplates, instruction: Instruction) -> str:
    function = instruction.function
    args = [format_value(templates, value) for value in instruction.args]
    keywords = [f"{key}={format_value(templates, v)}" for key, v in instruction.kwargs.items()]
    if templates.call:
        return templates.call.format(
            function=function, positional=", ".join(args), keywords=", ".join(keywords)
        )
    if function in _SUBSCRIPT_FORMATS:
        key = _format_key(instruction.args[1])
        return _SUBSCRIPT_FORMATS[function].format(args[0], key, *args[2:])
    if function in _OPERATOR_FORMATS:
        left = f"({args[0]})" if args[0].startswith("-") else args[0]
        return _OPERATOR_FORMATS[function].format(left, *args[1:])
    if function == "attribute:":
        return f"{args[0]}.{instruction.kwargs['name']}"
    if function.startswith((".", "Tensor.")):
        function = args.pop(0) + function.removeprefix("Tensor")
    elif function not in templates.definitions and not function.startswith(("jax.", "operator.")):
        function = f"{templates.namespace}.{function}"
    return f"{function}({', '.join(args + keywords)})"


def format_names(names: Sequence[str]) -> str:
    """Return a tuple of `names`, with parentheses only where they are needed or customary."""
    return ", ".join(names) if len(names) > 1 else f"({names[0]},)" if names else "()"


def format_instruction(templates: ReproTemplates, instruction: Instruction) -> str:
    call, results = _format_call(templates, instruction), instruction.results
    if not results:
        return call
    return f"{format_names(results) if instruction.returns_tuple else results[0]} = {call}"


def format_function(templates: ReproTemplates, name: str, function: Function) -> str:
    """Return the definition of a function that returns the tuple of its outputs."""
    lines = [format_instruction(templates, instruction) for instruction in function.instructions]
    lines.append(f"return {format_names(function.outputs)}")
    return "\n    ".join([f"def {name}({', '.join(function.parameters)}):", *lines]) + "\n"


def format_program_call(templates: ReproTemplates, request: ProgramRequest, callee: str) -> str:
    """Return the call of the body, or its gradients for the cotangents `g0`, `g1` and so on."""
    call = f"{callee}({', '.join(request.body.parameters)})"
    if not request.differentiable:
        return call
    cotangents = ", ".join(f"g{index}" for index in range(len(request.body.outputs)))
    inputs = ", ".join(request.differentiable)
    return templates.gradients.format(call=call, inputs=inputs, cotangents=cotangents)
