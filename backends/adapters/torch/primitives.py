"""A call of a primitive ATen op: its error rule, and its function in 64-bit floats."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opconform.backends.adapters.torch.error_rules import RULES
from opconform.backends.adapters.torch.library import is_floating_tensor, widen_dtype
from opconform.oracle.programs import rules
from opconform.oracle.programs.graph import Rule
from opconform.oracle.programs.trees import flatten_tree, map_tree

aten = torch.ops.aten

_RESHAPES = ("view", "_unsafe_view", "_reshape_alias")
_CONTRACTIONS = ["mm", "bmm", "mv", "addmm", "baddbmm", "convolution", "convolution_backward"]
_OPERAND = object()


def run_natively(func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if name in _CONTRACTIONS and args[0].is_cpu and args[0].dtype in (torch.half, torch.bfloat16):
        # The same arithmetic, but many CPUs have no fast 16-bit kernels.
        dtype = args[0].dtype
        if all(argument.dtype is dtype for argument in args if isinstance(argument, Tensor)):
            wide = func(*(a.float() if isinstance(a, Tensor) else a for a in args), **kwargs)
            return map_tree(lambda result: None if result is None else result.to(dtype), wide)
    return func(*args, **kwargs)


def has_data_dependent_shape(func: Any, name: str, args: Any) -> bool:
    if name == "masked_scatter" or (name == "index_put" and args[2].numel() > 1):
        return True
    return torch.Tag.dynamic_output_shape in func.tags


def has_inexact_scalar(args: Any, tensors: Sequence[Tensor]) -> bool:
    """Whether a Python number among `args` would be rounded in the dtype of the tensors."""
    dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)
    return dtype is not None and any(
        type(argument) is float and not _is_representable(argument, dtype) for argument in args
    )


def _is_representable(number: float, dtype: torch.dtype) -> bool:
    return (
        math.isnan(number) or torch.tensor(number, dtype=torch.float64).to(dtype).item() == number
    )


def get_rule(
    func: Any,
    name: str,
    args: Any,
    kwargs: dict[str, Any],
    tensors: Sequence[Tensor],
    results: Sequence[Tensor],
) -> Rule | None:
    if not any(map(is_floating_tensor, (*tensors, *results))):
        return rules.EXACT if func.namespace == "aten" else None
    if func is aten.view.dtype:
        return rules.DECISION
    if name == "_to_copy":
        if not is_floating_tensor(results[0]):
            return rules.DECISION
        return rules.CAST if results[0].device == args[0].device else rules.EXACT
    rule = RULES.get(name)
    if rule is None or isinstance(rule, Rule):
        return rule
    names = (argument.name for argument in func._schema.arguments)
    return rule(dict(zip(names, args, strict=False)) | kwargs, results[0])


def build_function(
    func: Any,
    name: str,
    args: Any,
    kwargs: dict[str, Any],
    tensors: Sequence[Tensor],
    results: Sequence[Tensor],
) -> Callable[..., Any]:
    """Return the op as a function of its tensor operands, in 64-bit floats and any layout."""
    if func is aten.view.dtype:
        source, target = args[0].dtype, args[1]
        return lambda x: x.to(source).contiguous().view(target).to(widen_dtype(target))
    if name in _RESHAPES:
        return partial(torch.reshape, shape=results[0].shape)
    if name == "view_as_complex":
        return lambda x: torch.complex(x[..., 0], x[..., 1])
    if name in ("_conj", "_conj_physical", "conj_physical"):
        return torch.conj_physical
    if name == "view_as_real":
        return lambda x: torch.view_as_real(x.resolve_conj())
    if name in ("clone", "detach", "alias"):
        return lambda x: x

    def make_template_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return _OPERAND
        return widen_dtype(leaf) if isinstance(leaf, torch.dtype) else leaf

    # `flatten_tree` orders the keyword arguments by name.
    template, keyword_template = map_tree(make_template_leaf, (args, dict(sorted(kwargs.items()))))
    operand_count = len(tensors)
    if (
        len(results) == 1
        and name != "convolution_backward"
        and all(leaf is _OPERAND for leaf in template[:operand_count])
        and len(template) >= operand_count
    ):
        options = template[operand_count:]
        return lambda *operands: func(*operands, *options, **keyword_template)

    def evaluate_op(*operands: Tensor) -> list[Tensor]:
        remaining = iter(operands)
        filled, keywords = map_tree(
            lambda leaf: next(remaining) if leaf is _OPERAND else leaf, (template, keyword_template)
        )
        return [result for result in flatten_tree(func(*filled, **keywords)) if result is not None]

    return evaluate_op
