"""Calls of `embedding` and `embedding_bag`."""

import numpy as np

from opconform.oracle.dtypes import int32, int64
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.named_dimensions import SMALL_EXTENTS, draw_dimensions, draw_rows
from opconform.strategies.invalid.mutators import (
    make_argument_mutator,
    make_out_of_range_index_mutator,
)
from opconform.strategies.ops.indexing import draw_indices
from opconform.strategies.scenarios import Scenario


def _get_row_count(args: Args) -> int:
    return int(args["weight"].shape[0])


_MUTATORS = [
    make_out_of_range_index_mutator("indices", _get_row_count),
    make_argument_mutator("padding_idx", 5000, -5000),
]


def _draw_table(context: DrawContext) -> tuple[Args, int, int]:
    """Return the table with its options, and the number and the length of the bags."""
    source = context.source
    choices = {"rows": (2, 3, 5, 9), **dict.fromkeys(("width", "bags", "length"), SMALL_EXTENTS)}
    row_count, width, bag_count, bag_length = draw_dimensions(
        context, choices, may_be_empty=("bags", "length"), max_size=12_000
    ).values()
    args: Args = {"weight": draw_rows(context, row_count, width), **context.draw_options()}
    if source.draw_one_in(3):
        args["padding_idx"] = source.choose((0, -1, source.random.randrange(-row_count, row_count)))
    return args, bag_count, bag_length


@register_strategy("embedding", mutators=_MUTATORS)
def _draw_embedding(context: DrawContext) -> Args:
    source, (args, count, length) = context.source, _draw_table(context)
    shape = source.choose([(count, length), (count, length), (count * length,), (count, 1, length)])
    if context.shape_scenario is Scenario.SIZE1 and source.draw_one_in(4):
        shape = ()
    dtype = source.choose((int64, int64, int32))
    indices = draw_indices(source, shape, _get_row_count(args), dtype, allow_negative=False)
    return {**args, "indices": indices}


@register_strategy("embedding_bag", mutators=_MUTATORS, ordered_arguments=["offsets"])
def _draw_embedding_bag(context: DrawContext) -> Args:
    source, (args, bag_count, bag_length) = context.source, _draw_table(context)
    dtype = source.choose((int64, int64, int32))
    has_offsets = bag_count and (not bag_length or not source.draw_one_in(3))
    shape = (bag_count * bag_length,) if has_offsets else (bag_count, bag_length)
    args["indices"] = draw_indices(source, shape, _get_row_count(args), dtype, allow_negative=False)
    if has_offsets:
        offsets = [0, *sorted(source.random.randint(0, shape[0]) for _ in range(bag_count - 1))]
        if args.get("include_last_offset"):
            offsets.append(shape[0])
        args["offsets"] = Array.from_numpy(np.array(offsets, dtype.numpy))
    elif context.shape_scenario is Scenario.EMPTY and source.draw_one_in(3):
        shape = (bag_length,)  # Indices, but no bag for them.
        args["indices"] = Array.from_numpy(np.zeros(shape, dtype.numpy))
        args["offsets"] = Array.from_numpy(np.zeros(0, dtype.numpy))
    if args.get("mode") == "sum" and source.draw_one_in(2):
        args["per_sample_weights"] = context.draw_array(shape)
    return args
