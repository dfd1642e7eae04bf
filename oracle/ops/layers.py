"""PReLU and the sparse linear layer."""

from dataclasses import replace
from typing import Annotated

from opconform.oracle.dtypes import REAL_FLOATING, int64
from opconform.oracle.errors import Invalid
from opconform.oracle.families.application import map_elements
from opconform.oracle.families.declaration import layer
from opconform.oracle.folds import total
from opconform.oracle.registry import COUPLED, TORCH, ArgumentKind, FormulaResult, NonPromoted
from opconform.oracle.scalar.bounded import ANY_NONFINITE, Scalar
from opconform.oracle.scalar.subgradients import record_tie
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

Indices = Annotated[Tensor, NonPromoted((int64,)), ArgumentKind.INDEX]


def apply_leaky_slope(x: Scalar, slope: Scalar) -> Scalar:
    """Return x if it is positive, else slope · x. At 0, either derivative is accepted."""
    if x.value >= 0 and not slope.is_finite:
        # The documented max(0, x) + slope · min(0, x) is NaN here.
        return Scalar(x.value, may_be_nonfinite=True) if x else ANY_NONFINITE
    return x if x.value > 0 else slope * x if x else record_tie([x, slope * x])


@layer(REAL_FLOATING, dialects=TORCH)
def prelu(x: Tensor, weight: Tensor) -> FormulaResult:
    """Return x if positive, else weight · x, with a single weight or one per channel."""
    channels = x.shape[1] if len(x.shape) > 1 else 1
    if weight.shape not in ((), (1,), (channels,)):
        raise Invalid(
            f"weight must have 1 element, or {channels} for the channels of x, got shape "
            f"{weight.shape}"
        )
    weight_shape = (len(weight.codes), *[1] * (len(x.shape) - 2)) if len(x.shape) > 1 else ()
    return FormulaResult([map_elements(apply_leaky_slope, x, replace(weight, shape=weight_shape))])


@layer(REAL_FLOATING, dialects=TORCH)
def sparse_linear(
    indices: Indices,
    values: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    batch: Annotated[int, COUPLED, ArgumentKind.SIZE],
) -> FormulaResult:
    """Return input · weightᵀ + bias, for a sparse input in COO format.

    Entry k is `values[k]`, at row `indices[0, k]` and column `indices[1, k]`. Duplicate entries are
    summed, and absent ones are zero.
    """
    if len(values.shape) != 1 or indices.shape != (2, *values.shape):
        raise Invalid(
            f"values must have shape (n,) and indices (2, n), got {values.shape} and "
            f"{indices.shape}"
        )
    if len(weight.shape) != 2 or bias.shape != weight.shape[:1]:
        raise Invalid(
            f"weight must have shape (m, n) and bias (m,), got {weight.shape} and {bias.shape}"
        )
    (out_features, in_features), entry_count = weight.shape, values.shape[0]
    coordinates = [int(index.value) for index in indices.to_list()]
    rows: list[list[tuple[int, Scalar]]] = [[] for _ in range(batch)]
    for row, column, value in zip(
        coordinates[:entry_count], coordinates[entry_count:], values.to_list(), strict=True
    ):
        if not (0 <= row < batch and 0 <= column < in_features):
            raise Invalid(
                f"the entry ({row}, {column}) of indices is out of range for an input of shape "
                f"({batch}, {in_features})"
            )
        rows[row].append((column, value))
    w = weight.to_list()
    results = [
        total([b, *(value * w[output * in_features + column] for column, value in row)])
        for row in rows
        for output, b in enumerate(bias.to_list())
    ]
    return FormulaResult([OutputTensor((batch, out_features), results)])
