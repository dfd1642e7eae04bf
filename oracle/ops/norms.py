"""Vector and matrix norms."""

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Annotated

from opconform.oracle.dtypes import FLOATING
from opconform.oracle.elementary import sqrt
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.application import reduce_along
from opconform.oracle.families.declaration import linalg, reduction
from opconform.oracle.folds import reduce_max, reduce_min, total
from opconform.oracle.functions import p_norm, square
from opconform.oracle.linalg.singular_values import compute_singular_values
from opconform.oracle.registry import NUMPY_AND_TORCH, Choices, Flag, FormulaResult, Result
from opconform.oracle.scalar.bounded import ANY_VALUE, ANY_VALUE_OR_ERROR, Scalar, to_scalar
from opconform.oracle.scalar.subgradients import record_norm_subgradient
from opconform.oracle.scalar.tape import get_recording_tape
from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.indexing import split_matrix_shape
from opconform.oracle.tensors.tensor import Tensor

_ORDERS = (2, 1, inf, -inf, 0, -1, -2, 3, 0.5, 2.0, 1.5, 4, -0.5, -3)
VectorOrder = Annotated[float, Choices(_ORDERS, invalid=("fro",))]
MatrixOrder = Annotated[float | str, Choices(("fro", 1, inf, 2, "nuc", -1, -inf, -2))]
Order = Annotated[float | str | None, Choices((*_ORDERS, None, "fro", "nuc"), invalid=("max",))]


@reduction(FLOATING, Result.REAL, name="linalg.vector_norm")
def vector_norm(xs: Sequence[Scalar], *, ord: VectorOrder = 2) -> Scalar:
    """Return (Σ |x| ** ord) ** (1 / ord), or its limit for an order of 0 or ±inf."""
    if ord == 0:
        nonzero_count = total([to_scalar(1) for x in xs if x])
        return ANY_VALUE if any(x.may_be_zero for x in set(xs)) else nonzero_count
    if ord == 2:
        return record_norm_subgradient(sqrt(total([square(x) for x in xs])), xs)
    if ord not in (1, inf, -inf):
        return p_norm(xs, ord)
    magnitudes = [abs(x) for x in xs]
    if ord == 1:
        return total(magnitudes)
    if ord == inf:
        return reduce_max([*magnitudes, to_scalar(0)])
    return reduce_min([*magnitudes, to_scalar(inf)])


def _compute_matrix_norm(rows: Sequence[Sequence[Scalar]], ord: float | str) -> Scalar:
    """Return the norm of order ±1, ±2, ±inf or "nuc" of the matrix with these `rows`."""
    if ord in (1, -1):
        return _compute_matrix_norm(list(zip(*rows, strict=True)), inf * ord)
    if ord in (inf, -inf):
        magnitudes = [vector_norm(row, ord=1) for row in rows]
    elif all(x.is_finite for row in rows for x in row):
        magnitudes = compute_singular_values(rows, summed=ord == "nuc")
    elif get_recording_tape():
        raise Unspecified(f"ord={ord!r} has no gradient for a matrix with non-finite elements")
    else:
        return ANY_VALUE_OR_ERROR
    if ord == "nuc":
        return magnitudes[0]
    return reduce_max(magnitudes) if ord in (2, inf) else reduce_min(magnitudes)


@reduction(FLOATING, Result.REAL, dialects=NUMPY_AND_TORCH, may_raise_per_element=True)
def norm(xs: Sequence[Scalar], *, ord: Order = None, extents: Shape = ()) -> Scalar:
    """Return a vector norm along one axis, or a matrix norm along two."""
    if ord is None or ord == "fro":
        return vector_norm(xs)
    if len(extents) == 1 and not isinstance(ord, str):
        return vector_norm(xs, ord=ord)
    if len(extents) != 2 or ord not in (1, -1, 2, -2, inf, -inf, "nuc"):
        raise Invalid(f"ord={ord!r} is invalid for a norm along {len(extents)} axes")
    if not xs:
        return to_scalar(0) if ord in (1, 2, inf, "nuc") else ANY_VALUE
    width = extents[1]
    return _compute_matrix_norm(
        [xs[start : start + width] for start in range(0, len(xs), width)], ord
    )


@linalg(FLOATING, Result.REAL, name="linalg.matrix_norm", call_count_factor=0.6)
def matrix_norm(x: Tensor, *, keepdims: Flag = False, ord: MatrixOrder = "fro") -> FormulaResult:
    """Return the Frobenius, nuclear, extreme column sum, spectral or extreme row sum norm."""
    batch, rows, columns = split_matrix_shape(x.shape)
    if not rows * columns and ord != "fro":
        raise Unspecified(f"ord={ord!r} is undefined for the empty matrices of x {x.shape}")
    formula, axes = partial(norm, ord=ord, extents=(rows, columns)), [len(batch), len(batch) + 1]
    return FormulaResult([reduce_along(x, axes, formula, (*batch, 1, 1) if keepdims else batch)])
