"""Ops that rearrange the elements of one array."""

from math import prod
from typing import Annotated, Any

import numpy as np

from opconform.oracle.dtypes import ALL, FLOATING, INTEGER
from opconform.oracle.errors import Invalid, Malformed, Unspecified
from opconform.oracle.families.declaration import manipulation, register_alias
from opconform.oracle.ops.creation import Copy, Diagonal
from opconform.oracle.registry import (
    COUPLED,
    STANDARD_AND_NUMPY,
    ArgumentKind,
    FormulaResult,
    NonPromoted,
)
from opconform.oracle.scalar.bounded import to_scalar
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.data_movement import (
    broadcast_tensor,
    gather_along_axis,
    gather_elements,
    get_coordinates,
    get_copy_aliasing,
    make_filled_tensor,
    make_result,
    overwrite_elements,
    permute_tensor,
    reshape_tensor,
)
from opconform.oracle.tensors.indexing import (
    normalize_axes,
    normalize_axis,
    normalize_distinct_axes,
    split_matrix_shape,
)
from opconform.oracle.tensors.tensor import Tensor
from opconform.oracle.traits import DEFAULT_TRAITS, Traits

Axes = Annotated[Any, COUPLED]
Extents = Annotated[Shape, COUPLED]
OutputShape = Annotated[Extents, ArgumentKind.SHAPE]

_CALL_COUNT_FACTOR = 0.6


@manipulation(ALL, call_count_factor=_CALL_COUNT_FACTOR)
def reshape(
    x: Tensor,
    shape: Annotated[Extents, ArgumentKind.SHAPE | ArgumentKind.UNALIGNED],
    *,
    copy: Copy = None,
) -> FormulaResult:
    """Return x in a new shape, in row-major order. One extent may be −1, to be inferred."""
    size, known_size = len(x.codes), prod(extent for extent in shape if extent != -1)
    if min(shape, default=0) < -1:
        raise Unspecified(f"shape={shape} has an extent below -1")
    if shape.count(-1) == 1 and known_size:
        shape = tuple(size // known_size if extent == -1 else extent for extent in shape)
    if -1 in shape or prod(shape) != size:
        raise Malformed(f"shape={shape} is incompatible with the {size} elements of x")
    return make_result(reshape_tensor(x, shape), aliasing=get_copy_aliasing(copy))


@manipulation(ALL, call_count_factor=_CALL_COUNT_FACTOR)
def expand_dims(x: Tensor, axis: Axes = 0) -> FormulaResult:
    """Insert axes of size 1 at these axes of the result."""
    rank = len(x.shape) + (len(axis) if isinstance(axis, tuple) else 1)
    new_axes, extents = normalize_axes(axis, rank), iter(x.shape)
    return make_result(
        reshape_tensor(x, tuple(1 if index in new_axes else next(extents) for index in range(rank)))
    )


@manipulation(ALL, call_count_factor=_CALL_COUNT_FACTOR)
def squeeze(x: Tensor, axis: Axes, *, skips_non_unit_axes: bool = False) -> FormulaResult:
    """Remove these axes of size 1."""
    removed_axes = [
        index
        for index in normalize_axes(axis, len(x.shape))
        if x.shape[index] == 1 or not skips_non_unit_axes
    ]
    if any(x.shape[index] != 1 for index in removed_axes):
        raise Invalid(f"axis={axis} must have size 1 in x, got shape {x.shape}")
    return make_result(
        reshape_tensor(x, tuple(n for index, n in enumerate(x.shape) if index not in removed_axes))
    )


@manipulation(ALL, call_count_factor=_CALL_COUNT_FACTOR)
def permute_dims(x: Tensor, axes: Extents) -> FormulaResult:
    """Permute the axes: axis k of the result is axis `axes[k]` of x."""
    if len(axes) != len(x.shape):
        raise Malformed(f"axes={axes} is not a permutation of the {len(x.shape)} axes of x")
    return make_result(permute_tensor(x, normalize_axes(axes, len(x.shape))))


@manipulation(ALL, since="2023.12", call_count_factor=_CALL_COUNT_FACTOR)
def moveaxis(x: Tensor, source: Axes, destination: Axes) -> FormulaResult:
    """Move axes from `source` to `destination`, keeping the order of the others."""
    sources, destinations = (normalize_axes(axes, len(x.shape)) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise Malformed(f"source={source} and destination={destination} must have equal lengths")
    source_by_destination = dict(zip(destinations, sources, strict=True))
    remaining = (axis for axis in range(len(x.shape)) if axis not in sources)
    return make_result(
        permute_tensor(
            x,
            [
                source_by_destination[target]
                if target in source_by_destination
                else next(remaining)
                for target in range(len(x.shape))
            ],
        )
    )


@manipulation(ALL, dialects=STANDARD_AND_NUMPY, call_count_factor=0.4)
def matrix_transpose(x: Tensor) -> FormulaResult:
    """Swap the last two axes."""
    batch, _, _ = split_matrix_shape(x.shape)
    return make_result(permute_tensor(x, [*range(len(batch)), len(batch) + 1, len(batch)]))


register_alias("linalg.matrix_transpose", "matrix_transpose")


@manipulation(ALL, call_count_factor=_CALL_COUNT_FACTOR)
def flip(x: Tensor, *, axis: Axes = None) -> FormulaResult:
    """Reverse the order of elements along these axes."""
    for flipped_axis in normalize_axes(axis, len(x.shape)):
        x = _reverse_axis(x, flipped_axis)
    return make_result(x)


def _reverse_axis(x: Tensor, axis: int) -> Tensor:
    n = x.shape[axis]
    return gather_along_axis(x, axis, n, lambda i: n - 1 - i)


def _roll_axis(x: Tensor, axis: int, shift: int) -> Tensor:
    n = x.shape[axis]
    return gather_along_axis(x, axis, n, lambda i: (i - shift) % n)


@manipulation(ALL)
def roll(x: Tensor, shift: Axes, *, axis: Axes = None) -> FormulaResult:
    """Shift elements circularly towards higher indices. Without an axis, x is flattened first."""
    shape, is_flattened = x.shape, axis is None
    x = reshape_tensor(x, (len(x.codes),)) if is_flattened else x
    if axis == () and not x.shape:
        raise Unspecified("axis=() is unspecified for a 0-d x")
    axes = normalize_distinct_axes(axis, len(x.shape))
    if isinstance(shift, tuple) and not (isinstance(axis, tuple) and len(shift) == len(axis)):
        raise Unspecified(f"shift={shift} needs a tuple of as many axes, got axis={axis}")
    for index, rolled_axis in enumerate(axes):
        x = _roll_axis(x, rolled_axis, shift[index] if isinstance(shift, tuple) else shift)
    return make_result(reshape_tensor(x, shape))


def _roll_by_half(x: Tensor, axes: Any, sign: int) -> FormulaResult:
    """Roll each of `axes` by half its extent, in the direction of `sign`."""
    if not x.shape or axes == ():
        raise Unspecified(f"axes={axes} selects no axis of x with shape {x.shape}")
    for axis in normalize_distinct_axes(axes, len(x.shape)):
        x = _roll_axis(x, axis, sign * (x.shape[axis] // 2))
    return make_result(x)


@manipulation(FLOATING, name="fft.fftshift", call_count_factor=0.4)
def fftshift(x: Tensor, *, axes: Axes = None) -> FormulaResult:
    """Roll the zero frequency to the center."""
    return _roll_by_half(x, axes, 1)


@manipulation(FLOATING, name="fft.ifftshift", call_count_factor=0.4)
def ifftshift(x: Tensor, *, axes: Axes = None) -> FormulaResult:
    """Return the inverse of `fftshift`."""
    return _roll_by_half(x, axes, -1)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Return whether `shape` broadcasts to exactly `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(n in (1, m) for n, m in pairs)


@manipulation(ALL, call_count_factor=_CALL_COUNT_FACTOR)
def broadcast_to(x: Tensor, shape: OutputShape, *, infers_extents: bool = False) -> FormulaResult:
    """Repeat x along new leading axes and along axes of size 1, to reach the shape."""
    if infers_extents:
        aligned = (-1,) * len(shape) + x.shape
        shape = tuple(aligned[axis - len(shape)] if n == -1 else n for axis, n in enumerate(shape))
    if min(shape, default=0) < 0:
        raise Malformed(f"shape must have nonnegative extents, got {shape}")
    if not broadcasts_to(x.shape, shape):
        raise Invalid(f"x {x.shape} does not broadcast to shape={shape}")
    return make_result(broadcast_tensor(x, shape))


@manipulation(ALL, since="2023.12", call_count_factor=_CALL_COUNT_FACTOR)
def tile(x: Tensor, repetitions: Extents) -> FormulaResult:
    """Repeat all of x along each axis. The shorter of the two shapes is padded with leading 1s."""
    if min(repetitions, default=0) < 0:
        raise (Malformed if len(x.codes) else Unspecified)(
            f"repetitions must be nonnegative, got {repetitions}"
        )
    rank = max(len(x.shape), len(repetitions))
    tile_shape, counts = (
        (1,) * (rank - len(extents)) + extents for extents in (x.shape, repetitions)
    )
    shape = tuple(n * count for n, count in zip(tile_shape, counts, strict=True))
    return make_result(
        gather_elements(
            reshape_tensor(x, tile_shape),
            shape,
            lambda i: [k % n for k, n in zip(i, tile_shape, strict=True)],
        )
    )


@manipulation(ALL, since="2023.12", call_count_factor=_CALL_COUNT_FACTOR)
def repeat(
    x: Tensor,
    repeats: Annotated[Array | int, NonPromoted(INTEGER, raw=True)],
    *,
    axis: Axes = None,
    traits: Traits = DEFAULT_TRAITS,
    scalar_repeats: bool = False,
) -> FormulaResult:
    """Repeat each element along an axis, or of the flattened array, `repeats` times."""
    x, axis = (reshape_tensor(x, (len(x.codes),)), 0) if axis is None else (x, axis)
    axis = normalize_axis(axis, len(x.shape))
    n = x.shape[axis]
    counts: list[Any] = [repeats]
    if isinstance(repeats, Array):
        rank = len(repeats.shape) or int(scalar_repeats)
        if not traits.data_dependent_shapes or rank != 1:
            raise Unspecified(
                "an array of repeats must be 1-d and needs data-dependent shapes, got shape "
                f"{repeats.shape} and data_dependent_shapes={traits.data_dependent_shapes}"
            )
        counts = repeats.flat.tolist()
    if len(counts) not in (1, n) or min(counts, default=0) < 0:
        error_type = Malformed if len(x.codes) else Unspecified
        raise error_type(f"repeats must be 1 or {n} nonnegative counts, got {counts}")
    sources = np.array([i for i in range(n) for _ in range(counts[i % len(counts)])], np.intp)
    return make_result(gather_along_axis(x, axis, len(sources), sources.__getitem__))


def _zero_diagonals(x: Tensor, is_zeroed: Any) -> FormulaResult:
    """Return `x` with zeros on the diagonals whose offset satisfies `is_zeroed`."""
    split_matrix_shape(x.shape)
    *_, row, column = get_coordinates(x.shape)
    offsets = np.flatnonzero(is_zeroed(column - row))
    return make_result(
        overwrite_elements(x, offsets, make_filled_tensor(offsets.shape, to_scalar(0)))
    )


@manipulation(ALL, call_count_factor=_CALL_COUNT_FACTOR)
def tril(x: Tensor, *, k: Diagonal = 0) -> FormulaResult:
    """Return x with zeros above the k-th diagonal."""
    return _zero_diagonals(x, lambda diagonal: diagonal > k)


@manipulation(ALL, call_count_factor=_CALL_COUNT_FACTOR)
def triu(x: Tensor, *, k: Diagonal = 0) -> FormulaResult:
    """Return x with zeros below the k-th diagonal."""
    return _zero_diagonals(x, lambda diagonal: diagonal < k)


def extract_diagonals(x: Tensor, offset: int) -> Tensor:
    """Return the diagonal at `offset` of each matrix in the last two axes."""
    batch, rows, columns = split_matrix_shape(x.shape)
    top, left = max(-offset, 0), max(offset, 0)
    length = max(min(rows - top, columns - left), 0)
    return gather_elements(x, (*batch, length), lambda i: [*i[:-1], i[-1] + top, i[-1] + left])


@manipulation(ALL, name="linalg.diagonal", call_count_factor=_CALL_COUNT_FACTOR)
def diagonal(x: Tensor, *, offset: Diagonal = 0) -> FormulaResult:
    """Return the diagonal of each matrix that is `offset` above the main one."""
    return make_result(extract_diagonals(x, offset))
