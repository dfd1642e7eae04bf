"""The class in the error model of each ATen op that is not decomposed further."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import torch

from opconform.oracle.programs import rules
from opconform.oracle.programs.graph import Kind, Rule

Arguments = Mapping[str, Any]
"""An op's arguments, by their names in its schema."""
RuleFactory = Callable[[Arguments, torch.Tensor], Rule]
"""Returns the rule of a call, from its arguments and its first result."""

RULES: dict[str, Rule | RuleFactory] = {}


def _register_rule(names: str, rule: Rule | RuleFactory) -> None:
    RULES.update(dict.fromkeys(names.split(), rule))


def _get_tensor_product_rule(*exponents: tuple[Any, float]) -> Rule:
    """Return the product rule for the (operand, exponent) pairs whose operand is a tensor."""
    return rules.get_product_rule(
        *(exponent for operand, exponent in exponents if isinstance(operand, torch.Tensor))
    )


def _get_division_rule(arguments: Arguments, result: torch.Tensor) -> Rule:
    if arguments.get("rounding_mode"):
        return rules.DECISION
    return _get_tensor_product_rule((arguments["self"], 1), (arguments["other"], -1))


def _get_power_rule(arguments: Arguments, result: torch.Tensor) -> Rule:
    if isinstance(exponent := arguments["exponent"], int | float):
        return rules.get_product_rule(exponent)
    return rules.FUNCTIONS["pow"]


def _count_reduced_elements(arguments: Arguments, result: torch.Tensor) -> int:
    """Return the number of input elements for each element of `result`."""
    return int(arguments["self"].numel()) // max(result.numel(), 1)


def _count_scanned_elements(arguments: Arguments) -> int:
    return int(arguments["self"].shape[arguments["dim"]]) if arguments["self"].ndim else 1


def _get_matmul_rule(arguments: Arguments, result: torch.Tensor) -> Rule:
    tf32 = result.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return rules.get_contraction_rule(arguments["self"].shape[-1], tf32=tf32)


def _get_convolution_rule(arguments: Arguments, result: torch.Tensor) -> Rule:
    weight, mask = arguments["weight"], arguments.get("output_mask")
    if mask and mask[1]:
        positions = arguments["input" if arguments["transposed"] else "grad_output"]
        term_count = positions.numel() // max(positions.shape[1], 1)
    elif arguments["transposed"] == bool(mask):
        term_count = prod(weight.shape[1:])
    else:
        term_count = weight.shape[0] // arguments["groups"] * prod(weight.shape[2:])
    tf32 = result.is_cuda and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined,unused-ignore]
    return rules.get_contraction_rule(term_count, tf32=tf32)


def _get_average_pool_rule(arguments: Arguments, result: torch.Tensor, rank: int) -> Rule:
    if kernel_size := arguments.get("kernel_size"):
        term_count = prod(kernel_size) if len(kernel_size) > 1 else kernel_size[0] ** rank
    else:
        pooled = arguments.get("grad_output", result)
        term_count = -(-arguments["self"].numel() // max(pooled.numel(), 1))
    term_count = max(term_count, 1)
    return rules.get_sum_rule(term_count + 2, 1 / (arguments.get("divisor_override") or term_count))


def _get_interpolation_rule(arguments: Arguments, result: torch.Tensor) -> Rule:
    # A weight is the fraction of a coordinate, so its error grows with the size of the axis.
    size = max(*result.shape[2:], *arguments.get("self", result).shape[2:], 4)
    return rules.get_sum_rule(4 * size**2)


def _get_scatter_rule(arguments: Arguments, result: torch.Tensor) -> Rule:
    reduction = arguments.get("reduce") or ("sum" if arguments.get("accumulate") else None)
    if reduction in ("sum", "add"):
        return rules.STORED_SUM
    if reduction in ("mean", "prod", "multiply"):
        return replace(rules.STORED_SUM, term_count=arguments["index"].numel())
    return rules.EXACT


def _get_sort_rule(arguments: Arguments, result: torch.Tensor) -> Rule:
    return rules.INDEX_SELECTION if arguments.get("stable") else rules.UNSTABLE_SELECTION


def _get_extremum_rule(arguments: Arguments, result: torch.Tensor) -> Rule:
    return rules.INDEX_SELECTION if "dim" in arguments else rules.EXACT


RULES.update(rules.FUNCTIONS)
RULES.update({f"special_{name}": rules.FUNCTIONS[name] for name in ("i0e", "i1", "i1e")})
_register_rule(
    "view _unsafe_view _reshape_alias alias detach clone t transpose permute squeeze unsqueeze neg "
    "_conj _conj_physical conj_physical _neg_view flip roll pixel_shuffle pixel_unshuffle "
    "channel_shuffle",
    rules.VIEW,
)
_register_rule(
    "expand slice select split split_with_sizes unsafe_split unbind diagonal unfold cat stack "
    "repeat tril triu diag_embed constant_pad_nd where masked_fill masked_scatter masked_select "
    "index _unsafe_index index_select index_copy index_fill gather take embedding im2col "
    "slice_scatter select_scatter diagonal_scatter slice_backward select_backward "
    "diagonal_backward reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
    "replication_pad2d replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d "
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d max_unpool2d "
    "max_unpool3d view_as_real view_as_complex complex relu clamp clamp_min clamp_max hardtanh "
    "maximum minimum fmax fmin amax amin aminmax nan_to_num isnan isinf isposinf isneginf "
    "bitwise_and bitwise_or bitwise_xor bitwise_not",
    rules.EXACT,
)
_register_rule(
    "abs", lambda a, _: rules.FUNCTIONS["hypot"] if a["self"].is_complex() else rules.EXACT
)
_register_rule("index_put _unsafe_index_put _index_put_impl put scatter", _get_scatter_rule)
_register_rule("scatter_reduce index_reduce", _get_scatter_rule)
_register_rule(
    "scatter_add index_add col2im unfold_backward max_pool2d_with_indices_backward "
    "max_pool3d_with_indices_backward adaptive_max_pool2d_backward adaptive_max_pool3d_backward "
    "reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward "
    "replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward "
    "upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward",
    rules.STORED_SUM,
)
_register_rule(
    "eq ne lt le gt ge floor ceil round trunc sign signbit copysign heaviside logical_and "
    "logical_or logical_xor logical_not any all count_nonzero searchsorted bucketize isin histc "
    "floor_divide",
    rules.DECISION,
)
_register_rule(
    "argmax argmin cummax cummin max_pool2d_with_indices max_pool3d_with_indices "
    "adaptive_max_pool2d adaptive_max_pool3d",
    rules.INDEX_SELECTION,
)
_register_rule("max min", _get_extremum_rule)
_register_rule("sort topk kthvalue median nanmedian mode", _get_sort_rule)
_register_rule("add sub rsub", rules.ADDITION)
_register_rule("mul", lambda a, _: _get_tensor_product_rule((a["self"], 1), (a["other"], 1)))
_register_rule("div", _get_division_rule)
_register_rule("pow", _get_power_rule)
_register_rule("reciprocal", rules.get_product_rule(-1))
_register_rule("sqrt", rules.get_product_rule(0.5))
_register_rule("rsqrt", rules.get_product_rule(-0.5))
_register_rule("polar", Rule(Kind.POINTWISE, ulps=5))
_register_rule(
    "sum",
    lambda a, _: rules.get_reduction_rule(a["self"].shape, a.get("dim") or range(a["self"].ndim)),
)
_register_rule(
    "cumsum", lambda a, _: Rule(Kind.SUM, term_count=_count_scanned_elements(a), is_scan=True)
)
_register_rule("prod", lambda a, result: rules.get_chain_rule(_count_reduced_elements(a, result)))
_register_rule("cumprod", lambda a, _: rules.get_chain_rule(_count_scanned_elements(a)))
_register_rule(
    "logcumsumexp", lambda a, _: rules.get_chain_rule(_count_scanned_elements(a), logarithmic=True)
)
_register_rule("mm bmm mv dot vdot", _get_matmul_rule)
_register_rule("convolution convolution_backward", _get_convolution_rule)
_register_rule(
    "avg_pool2d avg_pool2d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward",
    lambda a, result: _get_average_pool_rule(a, result, 2),
)
_register_rule(
    "avg_pool3d avg_pool3d_backward _adaptive_avg_pool3d _adaptive_avg_pool3d_backward",
    lambda a, result: _get_average_pool_rule(a, result, 3),
)
for _mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d"):
    _register_rule(f"upsample_{_mode} upsample_{_mode}_backward", _get_interpolation_rule)
_register_rule(
    "_fft_r2c _fft_c2r _fft_c2c", lambda a, _: rules.get_transform_rule(a["self"].numel())
)
