"""torch's ops that view, copy, slice and pad one array."""

from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod
from typing import Annotated, Any

import numpy as np

from opconform.oracle.dtypes import ALL, FLOATING, INTEGER, DType, Kind, float32, int64
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.families.declaration import creation, manipulation
from opconform.oracle.ops.creation import Diagonal, Dtype, astype, check_scalars_fit, empty, zeros
from opconform.oracle.ops.indexing import infer_assignment_dtypes
from opconform.oracle.ops.manipulation import (
    Axes,
    Extents,
    OutputShape,
    broadcasts_to,
    extract_diagonals,
)
from opconform.oracle.registry import (
    COUPLED,
    NUMPY_AND_TORCH,
    OPERAND,
    TORCH,
    Choices,
    DTypeAssignment,
    FormulaResult,
    Result,
)
from opconform.oracle.scalar.bounded import ANY_VALUE, to_scalar
from opconform.oracle.scalar.float8 import DEFAULT_CAST_RULE, CastRule
from opconform.oracle.tensors.data_movement import (
    broadcast_tensor,
    concatenate_tensors,
    gather_along_axis,
    make_filled_tensor,
    make_result,
    overwrite_elements,
    permute_tensor,
    reshape_tensor,
)
from opconform.oracle.tensors.indexing import (
    compute_offsets,
    normalize_axes,
    normalize_axis,
    replace_axis,
)
from opconform.oracle.tensors.tensor import OutputTensor, Tensor
from opconform.oracle.traits import Traits

Bound = Annotated[int | None, COUPLED]
Step = Annotated[int, Choices((1, 2, 3, 7), invalid=(0, -1))]
MEMORY_FORMATS = {"channels_last": 4, "channels_last_3d": 5}
"""The rank that each memory format requires."""

_OP_OPTIONS: dict[str, Any] = {"dialects": TORCH, "call_count_factor": 0.25}


@manipulation(ALL, **_OP_OPTIONS)
def alias(x: Tensor) -> FormulaResult:
    """Return a view of all of x."""
    return make_result(x)


@manipulation(ALL, **_OP_OPTIONS)
def clone(
    x: Tensor, *, memory_format: Annotated[str, COUPLED] = "preserve_format"
) -> FormulaResult:
    """Return a copy in the memory format."""
    if MEMORY_FORMATS.get(memory_format, len(x.shape)) != len(x.shape):
        raise Invalid(
            f"memory_format={memory_format!r} needs {MEMORY_FORMATS[memory_format]} dimensions, "
            f"got x of shape {x.shape}"
        )
    return make_result(x)


def _infer_copy_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    source, target = args["values"].dtype, args["x"].dtype
    if source.kind is Kind.COMPLEX and target.kind in (Kind.INTEGER, Kind.REAL):
        raise Unspecified(
            f"casting values of {source} to {target} would discard the imaginary part"
        )
    return source, (target,)


@creation(
    ALL, typing=_infer_copy_dtypes, differentiable=False, dialects=TORCH, call_count_factor=0.5
)
def copy(
    x: Tensor,
    values: Tensor,
    *,
    working: DType = float32,
    result: Any = None,
    cast_rule: CastRule = DEFAULT_CAST_RULE,
) -> FormulaResult:
    """Return the values, broadcast to the shape of x and cast to its dtype."""
    if not broadcasts_to(values.shape, x.shape):
        error_type = Invalid if len(values.shape) <= len(x.shape) and len(x.codes) else Unspecified
        raise error_type(f"values {values.shape} does not broadcast to x {x.shape}")
    return astype(broadcast_tensor(values, x.shape), result, working=working, cast_rule=cast_rule)


@creation(ALL, typing=infer_assignment_dtypes, differentiable=False, **_OP_OPTIONS)
def fill(x: Tensor, values: Tensor, *, truncates_fractions: bool = False) -> FormulaResult:
    """Return an array with the shape and dtype of x, filled with one value."""
    return make_result(make_filled_tensor(x.shape, values.scalars[0]))


def _infer_scalar_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    return check_scalars_fit(
        args["dtype"] or traits.default_floating,
        [args["fill_value"]],
        truncates_fractions=args["truncates_fractions"],
    )


@creation(ALL, typing=_infer_scalar_dtypes, differentiable=False, **_OP_OPTIONS)
def scalar_tensor(
    fill_value: Tensor, *, dtype: Dtype = None, truncates_fractions: bool = False
) -> FormulaResult:
    """Return a 0-d array, of the default floating dtype unless `dtype` is passed."""
    return make_result(fill_value)


def _infer_strided_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    dtype = args["dtype"] or traits.default_floating
    return dtype, (dtype, int64)


@creation(ALL, Result.SAME, Result.INDEX, typing=_infer_strided_dtypes, **_OP_OPTIONS)
def empty_strided(shape: OutputShape, strides: Extents, *, dtype: Dtype = None) -> FormulaResult:
    """Return an uninitialized array, and its strides."""
    if len(shape) != len(strides):
        raise Invalid(f"shape={shape} and strides={strides} must have equal lengths")
    strides_output = OutputTensor((len(strides),), strides)
    return FormulaResult(
        [*empty(shape).outputs, strides_output],
        get_example=lambda: [*zeros(shape).outputs, strides_output],
    )


@manipulation(ALL, **_OP_OPTIONS)
def as_strided(
    x: Tensor, shape: OutputShape, strides: Extents, *, storage_offset: Annotated[int, COUPLED] = 0
) -> FormulaResult:
    """Return a view of a row-major copy of x, with element i at storage_offset + Σ i · strides."""
    if len(shape) != len(strides) or min((*shape, *strides, storage_offset)) < 0:
        raise Invalid(
            f"shape={shape} and strides={strides} must have equal lengths, and they and "
            f"storage_offset={storage_offset} must be nonnegative"
        )
    storage_offsets = storage_offset + compute_offsets(shape, strides)
    if (storage_offsets >= len(x.codes)).any():
        raise Invalid(
            f"shape={shape}, strides={strides} and storage_offset={storage_offset} exceed the "
            f"storage of {len(x.codes)} elements"
        )
    return make_result(Tensor(shape, x.scalars, x.codes[storage_offsets]))


@manipulation(ALL, differentiable=False, **_OP_OPTIONS)
def resize(x: Tensor, shape: OutputShape) -> FormulaResult:
    """Resize a row-major copy of x in place. New elements are uninitialized."""
    if min(shape, default=0) < 0:
        raise Invalid(f"shape must have nonnegative extents, got {shape}")
    kept = Tensor((min(prod(shape), len(x.codes)),), x.scalars, x.codes[: prod(shape)])
    expected, zero_filled = (
        overwrite_elements(make_filled_tensor(shape, fill_value), np.arange(len(kept.codes)), kept)
        for fill_value in (ANY_VALUE, to_scalar(0))
    )
    return replace(make_result(expected), get_example=lambda: [zero_filled.to_output()])


@manipulation(ALL, dialects=NUMPY_AND_TORCH, call_count_factor=0.3)
def diagonal(x: Tensor, *, offset: Diagonal = 0, axis1: Axes = 0, axis2: Axes = 1) -> FormulaResult:
    """Return the diagonal of any two axes, as a new last axis."""
    pair = normalize_axes((axis1, axis2), len(x.shape))
    other_axes = [axis for axis in range(len(x.shape)) if axis not in pair]
    return make_result(extract_diagonals(permute_tensor(x, [*other_axes, *pair]), offset))


def _make_offset_tensor(x: Tensor) -> Tensor:
    """Return `x` with each element's code replaced by its row-major offset."""
    return replace(x, codes=np.arange(len(x.codes)))


def _select_index(x: Tensor, axis: int, index: int) -> Tensor:
    if not x.shape:
        raise Invalid(f"axis={axis} is out of range for a 0-d array")
    axis = normalize_axis(axis, len(x.shape))
    if not -x.shape[axis] <= index < x.shape[axis]:
        raise Invalid(f"index={index} is out of range for axis {axis} of x {x.shape}")
    return reshape_tensor(
        gather_along_axis(x, axis, 1, lambda i: index % x.shape[axis]), replace_axis(x.shape, axis)
    )


def _slice_axis(x: Tensor, axis: int, start: int | None, end: int | None, step: int) -> Tensor:
    if not x.shape:
        raise Invalid(f"axis={axis} is out of range for a 0-d array")
    axis = normalize_axis(axis, len(x.shape))
    indices = range(x.shape[axis])[start:end:step]
    return gather_along_axis(x, axis, len(indices), lambda i: indices.start + i * step)


def _write_part(x: Tensor, part: Tensor, values: Tensor) -> FormulaResult:
    """Return `x` with `values` written at the offsets that are the codes of `part`."""
    if values.shape != part.shape:
        raise Invalid(f"values must have the shape of the slice {part.shape}, got {values.shape}")
    return make_result(overwrite_elements(x, part.codes, values))


@manipulation(ALL, **_OP_OPTIONS)
def select(x: Tensor, *, axis: Axes, index: Axes) -> FormulaResult:
    """Return the slice at one index of an axis."""
    return make_result(_select_index(x, axis, index))


@manipulation(ALL, **_OP_OPTIONS)
def select_scatter(x: Tensor, values: Tensor, *, axis: Axes, index: Axes) -> FormulaResult:
    """Return x with the values written at the elements that `select` reads."""
    return _write_part(x, _select_index(_make_offset_tensor(x), axis, index), values)


@manipulation(ALL, **_OP_OPTIONS)
def slice_(
    x: Tensor, *, axis: Axes = 0, start: Bound = None, end: Bound = None, step: Step = 1
) -> FormulaResult:
    """Return x[start:end:step] along an axis. The bounds are clipped as in Python."""
    return make_result(_slice_axis(x, axis, start, end, step))


@manipulation(ALL, **_OP_OPTIONS)
def slice_scatter(
    x: Tensor,
    values: Tensor,
    *,
    axis: Axes = 0,
    start: Bound = None,
    end: Bound = None,
    step: Step = 1,
) -> FormulaResult:
    """Return x with the values written at the elements that `slice` reads."""
    return _write_part(x, _slice_axis(_make_offset_tensor(x), axis, start, end, step), values)


@manipulation(ALL, fields=(), **_OP_OPTIONS)
def split_with_sizes(x: Tensor, sizes: Extents, *, axis: Axes = 0) -> FormulaResult:
    """Split x along an axis into consecutive parts of these sizes."""
    if not x.shape or min(sizes) < 0 or sum(sizes) != x.shape[normalize_axis(axis, len(x.shape))]:
        raise Invalid(
            f"sizes={sizes} must be nonnegative and sum to the extent of axis={axis} of x {x.shape}"
        )
    bounds = pairwise(accumulate(sizes, initial=0))
    return make_result(*(_slice_axis(x, axis, start, end, 1) for start, end in bounds))


_SOURCE_INDEX = {
    "reflect": lambda i, n: n - 1 - abs(n - 1 - abs(i)),
    "replicate": lambda i, n: i.clip(0, n - 1),
    "circular": lambda i, n: i % n,
}
"""By mode, the input index that padded index i reads, on an axis of n elements."""
_MAX_WIDTH = {"reflect": lambda n: n - 1, "circular": lambda n: n}


def _infer_pad_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    return check_scalars_fit(
        args["x"].dtype,
        [] if args["fill_value"] is None else [args["fill_value"]],
        truncates_fractions=args["truncates_fractions"],
    )


@manipulation(FLOATING + INTEGER, typing=_infer_pad_dtypes, dialects=TORCH, call_count_factor=0.8)
def pad(
    x: Tensor,
    widths: Extents,
    *,
    mode: Annotated[str, COUPLED] = "constant",
    fill_value: Annotated[Tensor | None, OPERAND] = None,
    truncates_fractions: bool = False,
) -> FormulaResult:
    """Pad each axis by (before, after) elements, starting from the last axis."""
    rank, odd = divmod(len(widths), 2)
    if odd or rank > len(x.shape) or mode not in ("constant", *_SOURCE_INDEX):
        raise Invalid(
            f"mode={mode!r} is unknown, or widths={widths} is not one pair for each of at most "
            f"{len(x.shape)} axes"
        )
    if mode != "constant":
        if len(x.shape) - rank not in (1, 2) or rank not in (1, 2, 3) or min(widths) < 0:
            raise Unspecified(
                f"mode={mode!r} needs nonnegative widths for 1 to 3 axes after 1 or 2 leading "
                f"axes, got widths={widths} for x {x.shape}"
            )
        if 0 in x.shape[-rank - 1 :] or fill_value:
            raise Unspecified(
                f"mode={mode!r} takes no fill_value, and only the batch axis of x {x.shape} may "
                "be empty"
            )
    for pair_index in range(rank):
        axis, (before, after) = (
            len(x.shape) - 1 - pair_index,
            widths[2 * pair_index : 2 * pair_index + 2],
        )
        n = x.shape[axis]
        if min(before, after, before + after) < -n or (
            min(before, after) < 0 == n + before + after
        ):
            raise Unspecified(f"widths=({before}, {after}) remove all {n} elements of axis {axis}")
        if mode in _MAX_WIDTH and max(before, after) > _MAX_WIDTH[mode](n):
            raise Invalid(
                f"widths=({before}, {after}) are too large for mode={mode!r} on an axis of {n} "
                "elements"
            )
        i = np.arange(-before, n + after)
        if mode == "constant":
            constant = make_filled_tensor(
                replace_axis(x.shape, axis, 1),
                fill_value.scalars[0] if fill_value else to_scalar(0),
            )
            x, sources = (
                concatenate_tensors([x, constant], axis),
                np.where((i < 0) | (i >= n), n, i),
            )
        else:
            sources = _SOURCE_INDEX[mode](i, n)
        x = gather_along_axis(x, axis, len(sources), sources.__getitem__)
    return make_result(x)
