"""Generators of shapes and of axis arguments."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from opconform.oracle.dialects.rule import Axis
from opconform.oracle.tensors.array import Shape
from opconform.strategies.generation.choice_source import ChoiceSource

MAX_SMALL_SIZE = 72
MAX_LARGE_SIZE = 140_000

LONG_AXIS_LENGTH = 70_001
"""More than a 16-bit index reaches, float16 can count, or one chunk of a fused launch holds."""

_BLOCK_SIZES = (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536)
_NEAR_BLOCK_SIZES = {size + offset for size in _BLOCK_SIZES for offset in (-1, 0, 1)}
BOUNDARY_LENGTHS = tuple(sorted({*_NEAR_BLOCK_SIZES, 100, 1000, 5000, LONG_AXIS_LENGTH, 100_003}))
"""Lengths at and next to the sizes of vectors, tiles and blocks."""

GRADIENT_SIZES = (260, 260, 260, 100, 100, 100, 1100)
"""Maximum element counts for gradients, where the oracle records each element separately."""
_GRADIENT_ROW_SIZES = (4200, 1100)
"""Further counts for ops whose kernels process a whole row, and switch algorithm by its width."""

LARGE_BATCH_SIZE = 65_537
"""More than the 65,535 blocks that a CUDA grid has along the axes that kernels use for a batch."""

MAX_QUANTILE_SLICES = 1025
"""Libraries loop over the slices of a quantile in Python, which takes seconds for 8,000 of them."""

HIGH_RANKS = (8, 32, 33, 64, 65, 70)

OMITTED: Any = object()
"""Stands for an argument that is not passed."""


class ShapeLimits(NamedTuple):
    """Upper bounds for the long and the high-rank shapes. Small shapes ignore them."""

    max_extent: int = BOUNDARY_LENGTHS[-1]
    max_rank: int = HIGH_RANKS[-1]
    max_size: int = MAX_LARGE_SIZE


ShapeGenerator = Callable[[ChoiceSource, ShapeLimits], Sequence[int]]


def _draw_small_shape(source: ChoiceSource, extents: Shape, ranks: Shape) -> list[int]:
    """Return a shape from the weighted `extents` and `ranks`, trimmed to `MAX_SMALL_SIZE`."""
    shape = [source.choose(extents) for _ in range(source.choose(ranks))]
    while prod(max(extent, 1) for extent in shape) > MAX_SMALL_SIZE:
        shape[shape.index(max(shape))] -= 1
    return shape


def _draw_long_shape(source: ChoiceSource, max_extent: int, max_size: int) -> list[int]:
    """Return one of `BOUNDARY_LENGTHS`, among extents that are short or just past a block size."""
    lengths = [length for length in BOUNDARY_LENGTHS if length <= max_extent]
    if max_extent < BOUNDARY_LENGTHS[-1] and source.draw_one_in(4):
        lengths = lengths[-4:]
    shape = [source.choose(lengths)]
    if max_size >= 5000 and source.draw_one_in(4):  # Full tiles and a remainder on both axes.
        return [min(max_extent, source.choose((65, 67, 97, 129, 257))) for _ in range(2)]
    for _ in range(source.choose((0, 0, 1, 1, 1, 1, 2, 3))):
        candidates = (1, 2, 2, 3, 3, 5, 9, 17, 33, 65, 129, 257)
        extents = [extent for extent in candidates if extent * prod(shape) <= max_size]
        shape.insert(source.draw_index(len(shape) + 1), source.choose(extents or [1]))
    return shape


def draw_ordinary_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return a small shape whose extents are all 2 or more."""
    extents = (2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 9, 12)
    return _draw_small_shape(source, extents, ranks=(1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5))


def draw_empty_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return a shape with an extent of 0."""
    shape = _draw_small_shape(source, (2, 1, 3, 2, 3, 4, 5, 0), ranks=(1, 2, 2, 2, 3, 3, 3, 4, 5))
    if source.draw_one_in(8):  # A long axis selects another path of a kernel, even if it is empty.
        shape[source.draw_index(len(shape))] = source.choose((17, 33, 129))
    shape[source.draw_index(len(shape))] = 0
    return shape


def draw_size1_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return a 0-d shape or one with an extent of 1, sometimes of a very high rank."""
    kind = source.choose((*["0-d"] * 2, *["all ones"] * 2, *["some ones"] * 7, "high rank"))
    if kind == "0-d":
        return []
    if kind == "all ones":
        return [1] * source.choose((1, 1, 2, 3, 4, 5))
    if kind == "high rank":
        ranks = [rank for rank in HIGH_RANKS if rank <= limits.max_rank]
        shape = [1] * source.choose(ranks or [limits.max_rank])
        for _ in range(source.choose((0, 1, 2))):
            shape[source.random.randrange(len(shape))] = source.choose((2, 3))
        return shape
    shape = _draw_small_shape(source, (2, 1, 3, 4, 5, 1, 17), ranks=(2, 2, 2, 3, 3, 4, 5))
    shape[source.draw_index(len(shape))] = 1
    return shape


def draw_large_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return a shape with an extent at or next to a block size."""
    max_size = min(limits.max_size, source.choose((5000, 20_000, MAX_LARGE_SIZE)))
    return _draw_long_shape(source, limits.max_extent, max_size)


def draw_special_values_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return a shape that sends special values through scalar, vectorized or blocked code."""
    kind = source.choose((*["small"] * 20, *["one element"] * 4, *["vectors"] * 7, *["long"] * 2))
    if kind == "small":
        return draw_ordinary_shape(source, limits)
    if kind == "one element":
        return [1] * source.choose((1, 1, 0))
    return _draw_long_shape(source, 129 if kind == "vectors" else limits.max_extent, max_size=400)


def draw_noncontiguous_shape(source: ChoiceSource, limits: ShapeLimits) -> list[int]:
    """Return an ordinary shape, or sometimes one that is long enough for vectorized code."""
    if source.draw_one_in(8):
        return _draw_long_shape(source, max_extent=65, max_size=200)
    return draw_ordinary_shape(source, limits)


def _get_max_boundary_length(max_extent: int) -> int:
    return max(length for length in BOUNDARY_LENGTHS if length <= max_extent)


def draw_gradient_size(source: ChoiceSource, *, is_rowwise: bool) -> int:
    """Return the maximum element count for an operand of a call that requests gradients."""
    return source.choose(GRADIENT_SIZES + _GRADIENT_ROW_SIZES if is_rowwise else GRADIENT_SIZES)


def draw_wide_row_shape(source: ChoiceSource, max_extent: int) -> Shape:
    """Return a shape with about `max_extent` elements in one row or two columns."""
    width = _get_max_boundary_length(max_extent)
    return source.choose([(width,), (width,), (1, width), (width // 2 + 1, 2)])


def draw_half_saturating_shape(source: ChoiceSource, max_extent: int) -> Shape:
    """Return a shape so long that a half-precision sum stops growing, or its count overflows."""
    length = source.choose((4097, *[LONG_AXIS_LENGTH] * 3))
    length = min(length, _get_max_boundary_length(max_extent))
    return source.choose([(length,), (length,), (length,), (length, 2)])


def draw_broadcastable_shape(source: ChoiceSource, shape: Shape) -> Shape:
    """Return a shape that broadcasts to `shape`."""
    if 0 in shape and source.draw_one_in(2):  # It has elements, and the result has none.
        return tuple(extent or 1 for extent in shape)
    trailing_extents = shape[source.choose((0, *range(len(shape) + 1))) :]
    return tuple(1 if source.random.random() < 0.35 else extent for extent in trailing_extents)


def draw_axis(
    source: ChoiceSource, rank: int, forms: Axis = Axis.ANY, *, scalar_has_axis: bool = False
) -> Any:
    """Return a valid axis argument in one of `forms`, or OMITTED.

    With `scalar_has_axis`, a 0-d array has the axes 0 and -1.
    """
    integer_weight, tuple_weight = (5, 5) if rank else (2, 1) if scalar_has_axis else (0, 0)
    kinds = ["integer"] * integer_weight
    if Axis.OMITTED in forms:
        kinds += ["omitted"] * 3
    if Axis.NONE in forms:
        kinds += ["none"]
    if Axis.TUPLE in forms:
        kinds += ["tuple"] * tuple_weight + ["empty tuple"]
    kind = source.choose(kinds or ["integer"])
    rank = max(rank, 1)
    if kind == "integer":
        return source.choose((*range(rank), *range(-1, -rank - 1, -1)))
    if kind == "tuple":
        axis_count = min(rank, source.choose((1, 2, 2, 2, 3, 4, 5)))
        axes = source.random.sample(range(rank), axis_count)
        return tuple(axis - rank if source.random.random() < 0.3 else axis for axis in axes)
    return {"omitted": OMITTED, "none": None, "empty tuple": ()}[kind]
