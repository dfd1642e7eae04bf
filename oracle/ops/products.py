"""Products of vectors, matrices and tensors. Error bounds hold for any summation order."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Annotated, Any, Literal

import numpy as np

from opconform.oracle.dtypes import FLOATING, NUMERIC, DType, float64
from opconform.oracle.errors import Invalid, Malformed, Unspecified
from opconform.oracle.families.application import map_elements, reduce_along
from opconform.oracle.families.declaration import contraction, register_alias
from opconform.oracle.folds import total
from opconform.oracle.ops.creation import Diagonal
from opconform.oracle.ops.manipulation import Axes, extract_diagonals
from opconform.oracle.registry import COUPLED, STANDARD_AND_NUMPY, FormulaResult, Result
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    Scalar,
    conjugate,
    mark_gradient_unconstrained,
    merge_error_bounds,
    multiply,
)
from opconform.oracle.scalar.precision import ZERO, get_current_arithmetic
from opconform.oracle.tensors.array import Offsets, Shape
from opconform.oracle.tensors.data_movement import (
    broadcast_tensor,
    gather_along_axis,
    reshape_tensor,
)
from opconform.oracle.tensors.deduplication import deduplicate_rows, deduplicate_slices
from opconform.oracle.tensors.indexing import (
    broadcast_shapes,
    compute_broadcast_offsets,
    normalize_axes,
    replace_axis,
    split_matrix_shape,
)
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor, Tensor

Vector = Sequence[Scalar]
Slices = tuple[list[list[Scalar]], Offsets]

FACTORED_ULPS = 2
"""The error of storing the partial sums of both operands along broadcast axes."""


def dot(xs: Vector, ys: Vector) -> Scalar:
    """Return Σ xs[i] · ys[i], without conjugation."""
    y = total(list(map(multiply, xs, ys)))
    # BLAS multiplies the sum by 1, and a complex product with an infinity has a NaN.
    return (
        merge_error_bounds(y, Scalar(y.value, may_be_nonfinite=True))
        if y.is_complex and y.may_overflow
        else y
    )


def map_slice_pairs(
    formula: Callable[[Vector, Vector], OutputElement],
    a: Slices,
    a_shape: Shape,
    b: Slices,
    b_shape: Shape,
) -> OutputTensor:
    """Apply `formula` to two broadcast arrays of slices, once for each distinct pair."""
    shape = broadcast_shapes(a_shape, b_shape)
    columns = [
        a[1][compute_broadcast_offsets(a_shape, shape)],
        b[1][compute_broadcast_offsets(b_shape, shape)],
    ]
    pairs, index = deduplicate_rows(np.stack(columns, axis=1).astype(np.uint32))
    return OutputTensor(shape, [formula(a[0][i], b[0][j]) for i, j in pairs.tolist()], index)


@contraction(NUMERIC, call_count_factor=0.7, uses_matmul=True)
def matmul(x1: Tensor, x2: Tensor) -> FormulaResult:
    """Return the matrix product. A vector is a row on the left, and a column on the right."""
    if not (x1.shape and x2.shape):
        raise Invalid(f"x1 and x2 must be at least 1-d, got shapes {x1.shape} and {x2.shape}")
    inner = max(len(x2.shape) - 2, 0)
    if x1.shape[-1] != x2.shape[inner]:
        raise Invalid(f"x1 {x1.shape} and x2 {x2.shape} must have equal inner dimensions")
    rows, columns = x1.shape[-2:-1], x2.shape[inner + 1 :]
    output = map_slice_pairs(
        dot,
        deduplicate_slices(x1, [len(x1.shape) - 1]),
        (*x1.shape[:-2], prod(rows), 1),
        deduplicate_slices(x2, [inner]),
        (*x2.shape[:-2], 1, prod(columns)),
    )
    return FormulaResult(
        [OutputTensor((*output.shape[:-2], *rows, *columns), output.entries, output.codes)]
    )


UnitContraction = Literal["unspecified", "raises", "broadcasts", "may_broadcast"]
"""The behavior where a contracted axis has size 1 and its counterpart does not."""


def _broadcast_contracted_axes(
    x1: Tensor, x1_axes: Shape, x2: Tensor, x2_axes: Shape, policy: UnitContraction
) -> tuple[Tensor, Tensor]:
    """Return the operands with equal extents along each pair of contracted axes."""
    for x1_axis, x2_axis in zip(x1_axes, x2_axes, strict=True):
        extents = x1.shape[x1_axis], x2.shape[x2_axis]
        if extents[0] == extents[1]:
            continue
        message = (
            f"axis {x1_axis} of x1 and axis {x2_axis} of x2 must have equal extents, got {extents}"
        )
        if 1 not in extents:
            raise Malformed(message)
        if policy in ("unspecified", "raises"):
            raise (Invalid if policy == "raises" else Unspecified)(message)
        x1 = broadcast_tensor(x1, replace_axis(x1.shape, x1_axis, prod(extents)))
        x2 = broadcast_tensor(x2, replace_axis(x2.shape, x2_axis, prod(extents)))
    return x1, x2


def _compute_factored_dot(working: DType, xs: Vector, ys: Vector) -> Scalar:
    """Return `dot`, where either operand may first be summed along a broadcast axis and stored."""
    y = dot(xs, ys)
    if get_current_arithmetic().is_integer:
        return y
    if not y.is_finite or any(
        total([abs(element) for element in vector]).may_overflow for vector in (xs, ys)
    ):
        return mark_gradient_unconstrained(
            [*xs, *ys], ANY_VALUE
        )  # ∞ · (2 − 1) is not ∞ · 2 − ∞ · 1
    magnitude = sum((abs(a.value * b.value) for a, b in zip(xs, ys, strict=True)), ZERO)
    return merge_error_bounds(
        y, Scalar(y.value, y.error + FACTORED_ULPS * working.epsilon * magnitude)
    )


@contraction(NUMERIC, call_count_factor=0.6, uses_matmul=True)
def tensordot(
    x1: Tensor,
    x2: Tensor,
    *,
    axes: Annotated[Any, COUPLED] = 2,
    unit_contraction: UnitContraction = "unspecified",
    working: DType = float64,
) -> FormulaResult:
    """Contract pairs of axes, or the last N axes of x1 with the first N of x2."""
    if isinstance(axes, int):
        if not 0 <= axes <= min(len(x1.shape), len(x2.shape)):
            raise (Unspecified if axes < 0 else Malformed)(
                f"axes={axes} must be between 0 and the ranks of x1 {x1.shape} and x2 {x2.shape}"
            )
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    x1_axes, x2_axes = (
        normalize_axes(axes[0], len(x1.shape)),
        normalize_axes(axes[1], len(x2.shape)),
    )
    if len(x1_axes) != len(x2_axes):
        raise Malformed(f"the two sequences of axes={axes} must have equal lengths")
    shapes = x1.shape, x2.shape
    x1, x2 = _broadcast_contracted_axes(x1, x1_axes, x2, x2_axes, unit_contraction)
    formula = dot if shapes == (x1.shape, x2.shape) else partial(_compute_factored_dot, working)
    x1_free = tuple(n for axis, n in enumerate(x1.shape) if axis not in x1_axes)
    x2_free = tuple(n for axis, n in enumerate(x2.shape) if axis not in x2_axes)
    a, b = deduplicate_slices(x1, x1_axes), deduplicate_slices(x2, x2_axes)
    return FormulaResult([map_slice_pairs(formula, a, x1_free + (1,) * len(x2_free), b, x2_free)])


def _find_vector_axes(axis: int, x1: Tensor, x2: Tensor, nonnegative_axis: bool) -> tuple[int, int]:
    """Return the vector axis of each operand.

    Libraries align a nonnegative axis differently where the operands differ in rank.
    """
    if nonnegative_axis and 0 <= axis < len(x1.shape) == len(x2.shape):
        return axis, axis
    if not -min(len(x1.shape), len(x2.shape)) <= axis < 0:
        raise Unspecified(
            f"axis={axis} must be negative, and in range for x1 {x1.shape} and x2 {x2.shape}"
        )
    return len(x1.shape) + axis, len(x2.shape) + axis


@contraction(FLOATING, call_count_factor=0.6, uses_matmul=True)
def vecdot(
    x1: Tensor,
    x2: Tensor,
    *,
    axis: Axes = -1,
    nonnegative_axis: bool = False,
    unit_contraction: UnitContraction = "unspecified",
) -> FormulaResult:
    """Return Σ conj(x1) · x2 along an axis. The other axes broadcast."""
    x1_axis, x2_axis = _find_vector_axes(axis, x1, x2, nonnegative_axis)
    if (n := x1.shape[x1_axis]) != (m := x2.shape[x2_axis]) and 1 not in (n, m):
        raise Invalid(f"x1 and x2 must have equal extents along axis={axis}, got {n} and {m}")
    x1, x2 = _broadcast_contracted_axes(x1, (x1_axis,), x2, (x2_axis,), unit_contraction)
    output = map_slice_pairs(
        lambda xs, ys: dot(list(map(conjugate, xs)), ys),
        deduplicate_slices(x1, [x1_axis]),
        replace_axis(x1.shape, x1_axis),
        deduplicate_slices(x2, [x2_axis]),
        replace_axis(x2.shape, x2_axis),
    )
    return FormulaResult([output], may_raise=n != m and unit_contraction == "may_broadcast")


register_alias("linalg.matmul", "matmul", call_count_factor=0.3)
register_alias("linalg.tensordot", "tensordot", call_count_factor=0.3, dialects=STANDARD_AND_NUMPY)
register_alias("linalg.vecdot", "vecdot", call_count_factor=0.3, dialects=STANDARD_AND_NUMPY)


@contraction(NUMERIC, name="linalg.outer", call_count_factor=0.5)
def outer(x1: Tensor, x2: Tensor) -> FormulaResult:
    """Return x1[i] · x2[j]."""
    if len(x1.shape) != 1 or len(x2.shape) != 1:
        raise Malformed(f"x1 and x2 must be 1-d, got shapes {x1.shape} and {x2.shape}")
    return FormulaResult([map_elements(multiply, reshape_tensor(x1, (*x1.shape, 1)), x2)])


@contraction(NUMERIC, name="linalg.cross", call_count_factor=0.5)
def cross(
    x1: Tensor, x2: Tensor, *, axis: Axes = -1, nonnegative_axis: bool = False
) -> FormulaResult:
    """Return x1[i + 1] · x2[i + 2] − x1[i + 2] · x2[i + 1], with indices modulo 3."""
    x1_axis, x2_axis = _find_vector_axes(axis, x1, x2, nonnegative_axis)
    if x1.shape[x1_axis] != 3 or x2.shape[x2_axis] != 3:
        raise Invalid(f"x1 {x1.shape} and x2 {x2.shape} must have 3 elements along axis={axis}")

    def rotate(x: Tensor, axis: int, steps: int) -> Tensor:
        return gather_along_axis(x, axis, 3, lambda i: (i + steps) % 3)

    parts = (
        rotate(x1, x1_axis, 1),
        rotate(x2, x2_axis, 2),
        rotate(x1, x1_axis, 2),
        rotate(x2, x2_axis, 1),
    )
    return FormulaResult([map_elements(lambda a, b, c, d: total([a * b, -(c * d)]), *parts)])


@contraction(NUMERIC, Result.WIDENED, name="linalg.trace", call_count_factor=0.5)
def trace(x: Tensor, *, offset: Diagonal = 0) -> FormulaResult:
    """Return the sum of a diagonal of each matrix."""
    batch, _, _ = split_matrix_shape(x.shape)
    return FormulaResult([reduce_along(extract_diagonals(x, offset), [len(batch)], total, batch)])
