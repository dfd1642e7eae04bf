"""Finding the parameters of a user's kernel, whatever kind of callable it is."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import Parameter
from typing import Any

_PYBIND_SIGNATURE = re.compile(r"\w+\((\w+: .*)\) -> ")
_PYBIND_PARAMETER = re.compile(r"(\w+): ((?:[^,=\[]|\[[^\]]*\])+)(=[^,]*)?")


@dataclass(frozen=True)
class Interface:
    function: Callable[..., Any]
    parameters: Sequence[Parameter] | None
    """None for a builtin that declares none."""
    bound: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments of a `functools.partial`. They are not among `parameters`."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """The settings and tensors of a `torch.nn.Module`."""
    tensor_attributes: tuple[str, ...] = ()
    """The names of the module's parameters and buffers."""


def _read_schema(schema: Any) -> list[Parameter]:
    """Return the parameters of an operator that is registered with torch's dispatcher."""
    return [
        Parameter(
            argument.name,
            Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_ONLY,
            default=argument.default_value if argument.has_default_value() else Parameter.empty,
            annotation=str(argument.type),
        )
        for argument in schema.arguments
    ]


def _read_signature(function: Callable[..., Any]) -> list[Parameter] | None:
    try:
        return [*inspect.signature(function).parameters.values()]
    except ValueError:
        # pybind11 puts the signature in the first line of the docstring.
        line = _PYBIND_SIGNATURE.match(function.__doc__ or "")
    if not line:
        return None
    return [
        Parameter(name, Parameter.POSITIONAL_ONLY, annotation=annotation.strip())
        if not default
        else Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation.strip(), default=...)
        for name, annotation, default in _PYBIND_PARAMETER.findall(line[1])
    ]


def _inspect_autograd_function(function_class: Any, torch: Any) -> Interface:
    """`apply` passes its arguments to `forward` by position."""
    parameters = _read_signature(function_class.forward) or []
    takes_context = function_class.setup_context is torch.autograd.Function.setup_context
    takes_context = takes_context and parameters[0].kind is not Parameter.VAR_POSITIONAL
    return Interface(
        function_class.apply,
        [
            parameter
            if parameter.kind is parameter.VAR_POSITIONAL
            else parameter.replace(kind=parameter.POSITIONAL_ONLY)
            for parameter in parameters[takes_context:]
            if parameter.kind <= parameter.VAR_POSITIONAL
        ],
    )


def _inspect_module(module: Any) -> Interface:
    original = getattr(module, "_orig_mod", module)  # `torch.compile` wraps a module
    tensors = dict(original.named_parameters()) | dict(original.named_buffers())
    settings = {
        name: value
        for name, value in vars(original).items()
        if isinstance(value, int | float | str | tuple) and not name.startswith("_")
    }
    parameters = _read_signature(original.forward)
    return Interface(module, parameters, {}, settings | tensors, tuple(tensors))


def _inspect_torch_object(kernel: Any) -> Interface | None:
    if not (torch := sys.modules.get("torch")):
        return None
    if isinstance(kernel, torch.nn.Module):
        return _inspect_module(kernel)
    owner = kernel.__self__ if inspect.ismethod(kernel) and kernel.__name__ == "apply" else kernel
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return _inspect_autograd_function(owner, torch)
    overload = getattr(kernel, "_opoverload", kernel)  # of a `torch.library.custom_op`
    if isinstance(kernel, torch._ops.OpOverloadPacket) and len(kernel.overloads()) == 1:
        overload = getattr(kernel, kernel.overloads()[0])
    if isinstance(overload, torch._ops.OpOverload):
        return Interface(kernel, _read_schema(overload._schema))
    return Interface(kernel, None) if isinstance(kernel, torch._ops.OpOverloadPacket) else None


def inspect_kernel(kernel: Callable[..., Any]) -> Interface:
    """Return the callable to invoke for `kernel`, and its parameters."""
    if not isinstance(kernel, partial):
        return _inspect_torch_object(kernel) or Interface(kernel, _read_signature(kernel))
    inner = inspect_kernel(kernel.func)
    remaining: list[Parameter] = []
    follows_bound_keyword = False
    for index, parameter in enumerate(inner.parameters or ()):
        if parameter.name in kernel.keywords:
            follows_bound_keyword = True
        elif index >= len(kernel.args) or parameter.kind >= parameter.VAR_POSITIONAL:
            by_keyword = follows_bound_keyword and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            remaining.append(
                parameter.replace(kind=parameter.KEYWORD_ONLY) if by_keyword else parameter
            )
    return replace(
        inner,
        function=kernel,
        parameters=inner.parameters and remaining,
        bound={**inner.bound, **kernel.keywords},
    )
