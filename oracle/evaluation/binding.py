"""Conversion of a user's Python arguments to a `Call`, driven by the op's argument kinds."""

import operator
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import as_dtype
from opconform.oracle.evaluation.call import Call
from opconform.oracle.families.declaration import LAYER
from opconform.oracle.registry import ArgumentKind, Choices, Op
from opconform.oracle.tensors.array import Array


def bind_arguments(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Return the call for `args` and `kwargs`, whose keys are the oracle's or a library's."""
    op = signature.op
    positional = tuple(dict.fromkeys((*op.positional, *signature.rule.positional)))
    required = [n for n in op.positional if n in op.operands and n not in op.optional_operands]
    if not len(required) <= len(args) <= len(positional):
        raise TypeError(
            f"{op.name} takes {', '.join(positional)} by position and the rest by keyword, "
            f"but got {len(args)} positional arguments"
        )
    names = {name: name for name in (*signature.parameters, *op.optional_operands)}
    for dialect in op.dialects:
        names |= {
            DIALECTS[dialect][op.name].get_library_keyword(name): name
            for name in signature.parameters
        }
    for key in kwargs.keys() - names.keys():
        raise TypeError(f"{op.name} has no argument {key!r}; it takes: {', '.join(names)}")
    passed = [*zip(positional, args, strict=False), *((names[k], v) for k, v in kwargs.items())]
    bound: dict[str, Any] = {}
    for name, value in passed:
        if name in bound:
            raise TypeError(f"{op.name} got {name} twice")
        kind = op.argument_kinds.get(name, ArgumentKind.NONE)
        if name in op.operands:
            bound[name] = _bind_operand(op, name, kind, value)
        else:
            bound[name] = _bind_option(kind, value)
            _check_choice(name, bound[name], op.choices.get(name))
    return Call(op.name, bound)


def _check_choice(name: str, value: Any, choices: Choices | None) -> None:
    """Raise `ValueError` for a value that the formula does not implement, such as a mode."""
    if not (choices and choices.valid) or isinstance(value, Array | tuple):
        return
    is_numeric = any(isinstance(choice, int | float) for choice in choices.valid)
    is_listed = value in choices.valid + choices.invalid
    if not is_listed and not (is_numeric and isinstance(value, Number)):
        raise ValueError(
            f"the oracle has no {name}={value!r}; for example, it takes {choices.valid[:5]}"
        )


def _bind_operand(op: Op, name: str, kind: ArgumentKind, value: Any) -> Any:
    if isinstance(value, list | tuple):
        if ArgumentKind.NESTED in kind:
            return tuple(_bind_operand(op, name, kind, item) for item in value)
        if op.foreach or ArgumentKind.LIST in kind:
            return tuple(_bind_operand_item(op, kind, item) for item in value)
    if op.foreach and name == op.operands[0] and isinstance(value, np.ndarray):
        raise TypeError(f"{op.name} takes a list of arrays as {name}, got a single array")
    return _bind_operand_item(op, kind, value)


def _bind_operand_item(op: Op, kind: ArgumentKind, value: Any) -> Any:
    """Return an `Array`, or the Python scalar itself if the parameter accepts one."""
    accepts_scalar = ArgumentKind.ARRAY not in kind and op.family is not LAYER
    is_scalar = value is None or type(value) in (bool, int, float, complex)
    return value if is_scalar and accepts_scalar else Array.from_numpy(value)


def _bind_option(kind: ArgumentKind, value: Any) -> Any:
    if value is None:
        return None
    if ArgumentKind.AXIS in kind:
        is_sequence = isinstance(value, list | tuple)
        return tuple(map(operator.index, value)) if is_sequence else operator.index(value)
    if ArgumentKind.DTYPE in kind:
        return as_dtype(value)
    if ArgumentKind.ARRAY in kind:
        return Array.from_numpy(value)
    if isinstance(value, list | tuple):
        if ArgumentKind.BIN_EDGES in kind and ArgumentKind.LIST not in kind:
            return Array.from_numpy(np.array(value, float))
        return tuple(_bind_option(kind & ~ArgumentKind.LIST, item) for item in value)
    if isinstance(value, np.ndarray):
        is_bounds = ArgumentKind.BOUNDS in kind
        return _bind_option(kind, value.tolist()) if is_bounds else Array.from_numpy(value)
    if isinstance(value, np.dtype | type):
        return as_dtype(value)
    return value.item() if isinstance(value, np.generic) else value
