"""Calls of `scaled_dot_product_attention`."""

from dataclasses import replace
from math import inf

import numpy as np

from opconform.oracle.dtypes import bool_
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.named_dimensions import SMALL_EXTENTS, draw_dimensions, draw_rows
from opconform.strategies.inputs.shapes import draw_broadcastable_shape
from opconform.strategies.invalid.mutators import make_extent_mutator
from opconform.strategies.scenarios import Scenario


def _draw_mask(context: DrawContext, shape: Shape) -> Array:
    """Return a boolean mask in which, half of the time, some query attends to no key."""
    source = context.source
    mask = context.draw_array(shape, bool_, along=[len(shape) - 1]).numpy().copy()
    if mask.size:
        mask[..., source.draw_index(shape[-1])] = True
        mask[..., source.draw_index(shape[-2]), :] &= source.draw_one_in(2)
    return Array.from_numpy(mask)


def _draw_bias(context: DrawContext, shape: Shape) -> Array:
    """Return an additive mask of ordinary values, half of the time with some of them -inf."""
    bias = draw_rows(replace(context, scenario=Scenario.BASIC), *shape)
    is_masked = ~_draw_mask(context, shape).flat & context.source.draw_one_in(2)
    return replace(bias, flat=np.where(is_masked, -inf, bias.flat).astype(bias.flat.dtype))


@register_strategy(
    "scaled_dot_product_attention", mutators=[make_extent_mutator("query", "key", axes=(-1,))]
)
def _draw_attention(context: DrawContext) -> Args:
    source, args = context.source, context.draw_options()
    choices = {
        "batch": (1, 2),
        "heads": (1, 2),
        "queries": SMALL_EXTENTS,
        "keys": SMALL_EXTENTS,
        "head_size": (2, 3, 4, 8),
    }
    batch, heads, query_count, key_count, head_size = draw_dimensions(
        context,
        choices,
        may_be_empty=("batch", "queries", "keys"),
        prefer_long=("keys", "keys", "queries"),
        max_extent=1025,
        max_size=9000,
        max_gradient_size=100,
    ).values()
    query_batch = key_batch = source.choose([(batch, heads)] * 4 + [(batch * heads,), ()])
    if args.get("enable_gqa"):
        key_batch, query_batch = (batch, heads), (batch, heads * source.choose((2, 2, 1)))
    elif query_batch and source.draw_one_in(8):
        key_batch = (*query_batch[:-1], 1)
    value_size = source.choose(SMALL_EXTENTS) if source.draw_one_in(4) else head_size

    mask_batch = draw_broadcastable_shape(source, query_batch)
    mask_shape = (*mask_batch, source.choose((query_count, query_count, 1)), key_count)
    mask_name = (
        None if args.get("is_causal") else source.choose((None, None, "mask", "mask", "bias"))
    )
    if mask_name:
        mask = (_draw_mask if mask_name == "mask" else _draw_bias)(context, mask_shape)
        if mask_shape == (1, key_count):  # One mask for all queries may also be a vector.
            mask = replace(mask, shape=source.choose((mask_shape, (key_count,))))
        args[mask_name] = mask
    return {
        "query": draw_rows(context, *query_batch, query_count, head_size),
        "key": draw_rows(context, *key_batch, key_count, head_size),
        "values": draw_rows(context, *key_batch, key_count, value_size),
        **args,
    }
