"""Ops that join several arrays, or split one."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from opconform.oracle.dtypes import ALL, NUMERIC, DType, Kind, float64
from opconform.oracle.errors import Malformed, Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.families.application import map_elements
from opconform.oracle.families.declaration import layer, manipulation
from opconform.oracle.ops.manipulation import Axes
from opconform.oracle.registry import OPERAND, ArgumentKind, Choices, DTypeAssignment, FormulaResult
from opconform.oracle.scalar.bounded import Scalar, merge_error_bounds, subtract
from opconform.oracle.tensors.data_movement import (
    broadcast_tensor,
    concatenate_tensors,
    gather_along_axis,
    make_result,
    reshape_tensor,
)
from opconform.oracle.tensors.indexing import broadcast_shapes, normalize_axis, replace_axis
from opconform.oracle.tensors.tensor import OutputTensor, Tensor
from opconform.oracle.traits import Traits

Arrays = Annotated[Sequence[Tensor], ArgumentKind.ARRAY | ArgumentKind.LIST]
Margin = Annotated[Tensor | None, OPERAND]


def _concatenate_checked(arrays: Sequence[Tensor], axis: int) -> Tensor:
    """Validate the shapes of `arrays`, and concatenate them along `axis`."""
    rank = len(arrays[0].shape)
    if any(len(x.shape) != rank for x in arrays) or not rank:
        raise Malformed(f"arrays must have equal nonzero ranks, got {[x.shape for x in arrays]}")
    axis = normalize_axis(axis, rank)
    if len({replace_axis(x.shape, axis) for x in arrays}) > 1:
        raise Malformed(
            f"arrays must have equal shapes except along axis {axis}, got "
            f"{[x.shape for x in arrays]}"
        )
    return concatenate_tensors(arrays, axis)


@manipulation(ALL)
def concat(arrays: Arrays, *, axis: Axes = 0, skips_empty_vectors: bool = False) -> FormulaResult:
    """Concatenate the arrays along an axis, or flattened if the axis is None."""
    if axis is None:
        return make_result(
            concatenate_tensors([reshape_tensor(x, (len(x.codes),)) for x in arrays], 0)
        )
    if skips_empty_vectors:
        remaining = [x for x in arrays if x.shape != (0,)]
        if not remaining and axis not in (0, -1):
            raise Unspecified(f"axis={axis} is unspecified where all arrays have shape (0,)")
        arrays = remaining or arrays
    return make_result(_concatenate_checked(arrays, axis))


@manipulation(ALL, call_count_factor=0.7)
def stack(arrays: Arrays, *, axis: Axes = 0) -> FormulaResult:
    """Join the arrays along a new axis."""
    shape = arrays[0].shape
    if any(x.shape != shape for x in arrays):
        raise Malformed(f"arrays must have equal shapes, got {[x.shape for x in arrays]}")
    axis = normalize_axis(axis, len(shape) + 1)
    return make_result(
        concatenate_tensors(
            [reshape_tensor(x, (*shape[:axis], 1, *shape[axis:])) for x in arrays], axis
        )
    )


@manipulation(ALL, since="2023.12", fields=(), call_count_factor=0.4)
def unstack(x: Tensor, *, axis: Axes = 0) -> FormulaResult:
    """Return the slices at each index of an axis."""
    axis = normalize_axis(axis, len(x.shape))
    slices = (gather_along_axis(x, axis, 1, lambda i: i + index) for index in range(x.shape[axis]))  # noqa: B023
    return make_result(*(reshape_tensor(part, replace_axis(x.shape, axis)) for part in slices))


def _infer_unpromoted_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    """Return the dtypes for an op in which each output has the dtype of its input."""
    dtypes = tuple(x.dtype for x in args["arrays"])
    return max(dtypes, key=lambda dtype: dtype.kind), dtypes


@manipulation(ALL, typing=_infer_unpromoted_dtypes, fields=(), call_count_factor=0.5)
def broadcast_arrays(arrays: Arrays) -> FormulaResult:
    """Return each array broadcast to their common shape."""
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return make_result(*(broadcast_tensor(x, shape) for x in arrays))


@manipulation(NUMERIC, fields=(), call_count_factor=0.5)
def meshgrid(
    arrays: Arrays,
    *,
    indexing: Annotated[str, Choices(("xy", "ij"))] = "xy",
    scalar_coordinates: bool = False,
) -> FormulaResult:
    """Return coordinate grids for the vectors. indexing="xy" swaps the first two axes."""
    if scalar_coordinates:
        arrays = [reshape_tensor(x, x.shape or (1,)) for x in arrays]
    if any(len(x.shape) != 1 for x in arrays):
        raise Unspecified(f"arrays must be 1-d, got shapes {[x.shape for x in arrays]}")
    rank = len(arrays)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else range(rank)
    aligned = [
        reshape_tensor(x, replace_axis((1,) * rank, axis, *x.shape))
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return broadcast_arrays(aligned)


def _add_half_storage_error(dtype: DType, x: Scalar) -> Scalar:
    """Return `x` with the error of storing an intermediate difference in half precision."""
    if not dtype.is_half or not x.is_finite:
        return x
    error = x.error + dtype.epsilon * (abs(x.value) + x.error + dtype.smallest_normal)
    return merge_error_bounds(x, Scalar(x.value, error, abs(x.value) + error > dtype.max_value))


def _apply_to_neighbors(
    x: Tensor, axis: int, formula: Callable[[Scalar, Scalar], Scalar]
) -> Tensor:
    """Return formula(x[i + 1], x[i]) along `axis`."""
    count = max(x.shape[axis] - 1, 0)
    later, earlier = (
        gather_along_axis(x, axis, count, lambda i: i + 1),
        gather_along_axis(x, axis, count, lambda i: i),
    )
    output: OutputTensor = map_elements(formula, later, earlier)
    return Tensor(output.shape, output.entries, output.codes)  # type: ignore[arg-type]


@layer(NUMERIC, since="2024.12", call_count_factor=0.7)
def diff(
    x: Tensor,
    *,
    axis: Axes = -1,
    n: Annotated[int, Choices((1, 1, 2, 3, 0))] = 1,
    prepend: Margin = None,
    append: Margin = None,
    working: DType = float64,
    scalar_margins: bool = False,
    zeroth_difference: Literal["unspecified", "input", "concatenated"] = "unspecified",
) -> FormulaResult:
    """Apply x[i + 1] − x[i] n times along an axis, after attaching `prepend` and `append`."""
    parts = [part for part in (prepend, x, append) if part is not None]
    if not n and len(parts) > 1 and zeroth_difference != "concatenated":
        if zeroth_difference == "unspecified":
            raise Unspecified("prepend and append are unspecified for n=0")
        parts = [x]
    axis = normalize_axis(axis, len(x.shape))
    if any(not part.shape for part in parts):
        if not scalar_margins:
            raise Unspecified(
                f"prepend and append must not be 0-d, got shapes {[part.shape for part in parts]}"
            )
        parts = [
            p if p.shape else broadcast_tensor(p, replace_axis(x.shape, axis, 1)) for p in parts
        ]
    x = _concatenate_checked(parts, axis)
    if n > x.shape[axis]:
        raise Unspecified(f"n={n} exceeds the extent {x.shape[axis]} of axis {axis}")
    if working.kind is Kind.BOOL:  # the difference of booleans is whether they differ
        for _ in range(n):
            x = _apply_to_neighbors(x, axis, lambda a, b: abs(a - b))
        return make_result(x)
    for _ in range(n - 1):
        x = _apply_to_neighbors(x, axis, lambda a, b: _add_half_storage_error(working, a - b))
    return make_result(_apply_to_neighbors(x, axis, subtract) if n else x)
