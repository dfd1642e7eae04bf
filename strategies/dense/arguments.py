"""The arguments of dense calls, for each op that has a dense formula."""

from collections.abc import Callable
from functools import partial
from math import isqrt, prod
from typing import Any

from opconform.oracle.dialects.rule import Axis
from opconform.oracle.families.declaration import REDUCTION
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.dense.context import DenseContext

Args = dict[str, Any]
DenseGenerator = Callable[[DenseContext], Args]

DENSE_GENERATORS: dict[str, DenseGenerator] = {}
"""By op name. An alias uses the generator of its op."""

_REDUCED_ELEMENTS = 2**16
"""The approximate size of an operand that is reduced to a few results."""
_MAPPED_ELEMENTS = 2**13
"""The same, for an op with a result for each element."""
_LOGIT_DEVIATION = 1.5
_MAX_LOGIT_OFFSET = 100
"""exp overflows float32 from 89 on, so a kernel must subtract the maximum."""


def _register_generator(*op_names: str) -> Callable[[DenseGenerator], DenseGenerator]:
    def register(generator: DenseGenerator) -> DenseGenerator:
        DENSE_GENERATORS.update(dict.fromkeys(op_names, generator))
        return generator

    return register


def _split_extent(total: int, axis_count: int) -> Shape:
    """Return `axis_count` extents of similar size, whose product is `total` or slightly more."""
    if axis_count <= 1:
        return (total,) * axis_count
    extent = max(round(total ** (1 / axis_count)), 1)
    return *_split_extent(-(-total // extent), axis_count - 1), extent


def _draw_options(context: DenseContext, **choices: tuple[Any, ...]) -> Args:
    """Return a value for some of the parameters in `choices` that the dialect has."""
    source, parameters = context.source, context.signature.parameters
    return {
        name: source.choose(values)
        for name, values in choices.items()
        if name in parameters and (name in context.limits.non_null or source.draw_one_in(2))
    }


def _draw_optional_operands(context: DenseContext, shape: Shape, *names: str) -> Args:
    return {
        name: context.draw_normal(shape)
        for name in names
        if name in context.signature.op.operands and context.draw_presence(name)
    }


def _draw_logits(context: DenseContext, shape: Shape) -> Array:
    mean = min(context.offset, _MAX_LOGIT_OFFSET, 2 ** (context.dtype.precision - 4))
    return context.draw_normal(shape, mean, _LOGIT_DEVIATION)


def _draw_axis(context: DenseContext, rank: int) -> Args:
    signature, limits = context.signature, context.limits
    if "axis" in limits.fixed:
        return {"axis": limits.fixed["axis"]}
    if limits.last_axis:
        return {"axis": -1}
    if limits.no_axis or "axis" in limits.omitted:
        return {}
    reduces_all = signature.op.family is REDUCTION and Axis.OMITTED in signature.rule.axis
    # Libraries have separate kernels for the contiguous axis, an outer axis, and all axes.
    axis = context.source.choose((-1, rank - 1, -1, 0, 0, *[None] * reduces_all))
    return {} if axis is None else {"axis": axis}


def _draw_sliced_shape(context: DenseContext) -> tuple[Shape, Args]:
    """Return a shape, and the `axis` argument with which its slices have the context's length."""
    rank = max(context.draw_rank(2, 2, 3), 1)
    args = _draw_axis(context, rank)
    along = context.signature.resolve_axes(args, rank)
    if context.signature.op.family is REDUCTION:
        slice_count = context.draw_count(_REDUCED_ELEMENTS, 3, 16)
    else:
        slice_count = context.draw_count(_MAPPED_ELEMENTS, 1, 16)
    reduced = iter(_split_extent(context.length, len(along)))
    kept = iter(_split_extent(slice_count, rank - len(along)))
    return tuple(next(reduced if axis in along else kept) for axis in range(rank)), args


@_register_generator("sum", "nansum", "mean", "nanmean", "prod", "linalg.vector_norm", "norm")
@_register_generator("var", "std", "var_mean", "std_mean", "cumulative_sum", "cumulative_prod")
def _draw_reduction(context: DenseContext) -> Args:
    shape, args = _draw_sliced_shape(context)
    options = _draw_options(context, correction=(0, 1), keepdims=(True,), ord=(2, 1))
    return {"x": context.draw_terms(shape), **args, **(options if args else {})}


@_register_generator("softmax", "log_softmax", "logsumexp", "logcumsumexp")
def _draw_softmax(context: DenseContext) -> Args:
    shape, args = _draw_sliced_shape(context)
    return {"x": _draw_logits(context, shape), **args}


@_register_generator("linalg.matrix_norm")
def _draw_matrix_norm(context: DenseContext) -> Args:
    batch = _split_extent(4, context.draw_rank(3, 2) - 2)
    return {"x": context.draw_terms((*batch, *_split_extent(context.length, 2)))}


def _draw_global_pooling(rank: int, context: DenseContext) -> Args:
    shape = (1, context.draw_count(_REDUCED_ELEMENTS, 3, 16), *_split_extent(context.length, rank))
    return {"x": context.draw_terms(shape), "output_size": 1}


@_register_generator("mse_loss")
def _draw_mse_loss(context: DenseContext) -> Args:
    shape = _split_extent(context.length, max(context.draw_rank(2, 1), 1))
    options = _draw_options(context, reduction=("sum", "mean"))
    return {"x": context.draw_terms(shape), "target": context.draw_terms(shape), **options}


@_register_generator("cross_entropy")
def _draw_cross_entropy(context: DenseContext) -> Args:
    row_count = context.draw_count(_MAPPED_ELEMENTS, 2, 16)
    labels = context.source.numpy_random.integers(context.length, size=row_count)
    return {
        "x": _draw_logits(context, (row_count, context.length)),
        "indices": Array.from_numpy(labels),
        **_draw_options(context, reduction=("none", "none", "sum")),
    }


_EPSILONS = (1e-5, 1e-3)


@_register_generator("layer_norm", "native_layer_norm", "rms_norm")
def _draw_layer_norm(context: DenseContext) -> Args:
    row_count = context.draw_count(_MAPPED_ELEMENTS, 1, 16)
    batch = _split_extent(row_count, context.draw_rank(2, 2, 3) - 1)
    return {
        "x": context.draw_terms((*batch, context.length)),
        **_draw_optional_operands(context, (context.length,), "weight", "bias"),
        "normalized_shape": (context.length,),
        **_draw_options(context, eps=_EPSILONS),
    }


@_register_generator("group_norm", "native_group_norm")
def _draw_group_norm(context: DenseContext) -> Args:
    group_count = context.limits.fixed.get("num_groups") or context.draw_count(
        _MAPPED_ELEMENTS, 1, 8
    )
    spatial_rank = max(context.draw_rank(4, 3) - 2, 0)
    group_size = context.source.choose((1, 4)) if spatial_rank else context.length
    channel_count = group_count * group_size
    shape = (1, channel_count, *_split_extent(context.length // group_size, spatial_rank))
    return {
        "x": context.draw_terms(shape),
        **_draw_optional_operands(context, (channel_count,), "weight", "bias"),
        "num_groups": group_count,
        **_draw_options(context, eps=_EPSILONS),
    }


@_register_generator("batch_norm", "native_batch_norm")
def _draw_batch_norm(context: DenseContext) -> Args:
    channels = (context.draw_count(_MAPPED_ELEMENTS, 1, 16),)
    batch_size, *spatial = _split_extent(context.length, max(context.draw_rank(4, 3, 2) - 1, 1))
    args = {
        "x": context.draw_terms((batch_size, *channels, *spatial)),
        **_draw_optional_operands(context, channels, "weight", "bias"),
        "training": True,
        **_draw_options(context, eps=_EPSILONS),
    }
    if context.draw_presence("running_mean"):
        args["running_mean"] = context.draw_normal(channels)
        args["running_var"] = context.draw_normal(channels, 1, 0.1)
    return args


def _draw_product_extents(context: DenseContext) -> tuple[int, int]:
    """Return the numbers of rows and columns of a product: enough results for a tight RMS limit."""
    return (
        context.draw_count(_REDUCED_ELEMENTS // 2, 5, 32),
        context.draw_count(_REDUCED_ELEMENTS // 2, 5, 32),
    )


def _draw_matrices(ranks: tuple[int, ...], context: DenseContext) -> Args:
    (row_count, column_count), length = _draw_product_extents(context), context.length
    rank = context.draw_rank(*ranks)
    if rank < 2:
        return {"x1": context.draw_factors((length,)), "x2": context.draw_factors((length,))}
    batch = _split_extent(1 if length > _MAPPED_ELEMENTS else 2, rank - 2)
    return {
        "x1": context.draw_factors((*batch, row_count, length)),
        "x2": context.draw_factors((*batch, length, column_count)),
    }


@_register_generator("tensordot")
def _draw_tensordot(context: DenseContext) -> Args:
    row_count, column_count = _draw_product_extents(context)
    contracted = _split_extent(context.length, max(context.draw_rank(2, 3) - 1, 1))
    return {
        "x1": context.draw_factors((row_count, *contracted)),
        "x2": context.draw_factors((*contracted, column_count)),
        "axes": len(contracted),
    }


@_register_generator("vecdot")
def _draw_vecdot(context: DenseContext) -> Args:
    row_count = context.draw_count(_REDUCED_ELEMENTS, 12, 32)
    shape = (*_split_extent(row_count, context.draw_rank(2) - 1), context.length)
    broadcasts = context.length > _MAPPED_ELEMENTS and not context.signature.limits
    return {
        "x1": context.draw_factors(shape),
        "x2": context.draw_factors(shape[-1:] if broadcasts else shape),
    }


@_register_generator("addmm")
def _draw_addmm(context: DenseContext) -> Args:
    args = _draw_matrices((2,), context)
    shape = (*args["x1"].shape[:-1], *args["x2"].shape[-1:])
    options = _draw_options(context, alpha=(0.5, 1), beta=(2, 1))
    return {"x": context.draw_normal(shape), **args, **options}


@_register_generator("linear")
def _draw_linear(context: DenseContext) -> Args:
    row_count, column_count = _draw_product_extents(context)
    batch = _split_extent(row_count, context.draw_rank(2, 2, 3) - 1)
    return {
        "x": context.draw_factors((*batch, context.length)),
        "weight": context.draw_factors((column_count, context.length)),
        **_draw_optional_operands(context, (column_count,), "bias"),
    }


@_register_generator("cdist")
def _draw_cdist(context: DenseContext) -> Args:
    options = _draw_options(context, p=(2.0, 1.0))
    if not context.offset:  # this mode cancels by design
        options |= _draw_options(context, compute_mode=("use_mm_for_euclid_dist",))
    x1, x2 = (context.draw_terms((row_count, context.length)) for row_count in (2, 2))
    return {"x1": x1, "x2": x2, **options}


@_register_generator("pdist")
def _draw_pdist(context: DenseContext) -> Args:
    return {"x": context.draw_terms((3, context.length)), **_draw_options(context, p=(2.0, 1.0))}


def _draw_convolution(rank: int, is_transposed: bool, context: DenseContext) -> Args:
    source = context.source
    options = _draw_options(context, padding=(1,), stride=(1, 2), groups=(1, 2))
    groups = context.limits.fixed.get("groups", options.get("groups", 1))
    kernel = (source.choose((3, 3, 3, 1)),) * rank
    group_channels = max(context.length // prod(kernel), 1)
    output_channels = context.draw_count(_REDUCED_ELEMENTS // 4, 4 // groups, 16)
    position_count = max(_REDUCED_ELEMENTS // context.length // groups, 4)
    # Some result of a transposed convolution, too, must have a term for each kernel element.
    spatial = [
        max(extent, k) if is_transposed else extent + k - 1
        for extent, k in zip(_split_extent(position_count, rank), kernel, strict=True)
    ]
    if kernel[0] == 1:
        options.pop("padding", None)
    weight_shape = (
        (groups * group_channels, output_channels)
        if is_transposed
        else (groups * output_channels, group_channels)
    )
    return {
        "x": context.draw_factors((1, groups * group_channels, *spatial)),
        "weight": context.draw_factors((*weight_shape, *kernel)),
        **_draw_optional_operands(context, (groups * output_channels,), "bias"),
        **options,
    }


@_register_generator("scaled_dot_product_attention")
def _draw_attention(context: DenseContext) -> Args:
    source, key_count = context.source, context.length
    batch = (1,) * (context.draw_rank(4) - 2)
    is_short = key_count <= isqrt(_REDUCED_ELEMENTS) + 1
    depth = 8 if key_count > _MAPPED_ELEMENTS // 2 else source.choose((16, 32, 64))
    is_causal = context.limits.fixed.get("is_causal", is_short and source.draw_one_in(2))
    query_count = key_count // 2 if is_causal and is_short else context.draw_count(2**14, 2, 16)
    args: Args = {
        "query": context.draw_normal((*batch, query_count, depth)),
        "key": context.draw_normal((*batch, key_count, depth)),
        "values": context.draw_factors((*batch, key_count, depth)),
    }
    scores_shape = (*batch, query_count, key_count)
    if is_causal:
        args["is_causal"] = True
    elif "mask" in context.limits.non_null or source.draw_one_in(4):
        args["mask"] = Array.from_numpy(source.numpy_random.random(scores_shape) < 0.9)
    elif "bias" in context.limits.non_null or source.draw_one_in(4):
        args["bias"] = context.draw_normal(scores_shape)
    return args | _draw_options(context, scale=(0.3,))


DENSE_GENERATORS.update(
    matmul=partial(_draw_matrices, (2, 2, 3)),
    mm=partial(_draw_matrices, (2,)),
    bmm=partial(_draw_matrices, (3,)),
)
for _rank in (1, 2, 3):
    DENSE_GENERATORS[f"adaptive_avg_pool{_rank}d"] = partial(_draw_global_pooling, _rank)
    DENSE_GENERATORS[f"conv{_rank}d"] = partial(_draw_convolution, _rank, False)
    DENSE_GENERATORS[f"conv_transpose{_rank}d"] = partial(_draw_convolution, _rank, True)
