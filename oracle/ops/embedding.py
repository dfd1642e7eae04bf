"""Embedding lookups, of single rows or of bags of rows."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Annotated

from opconform.oracle.dtypes import REAL_FLOATING, int32, int64
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.declaration import layer
from opconform.oracle.folds import reduce_max, total
from opconform.oracle.ops.scatter import Indices, check_index_range
from opconform.oracle.ops.sums import mean
from opconform.oracle.registry import (
    COUPLED,
    OPERAND,
    TORCH,
    Choices,
    Flag,
    FormulaResult,
    NonPromoted,
)
from opconform.oracle.scalar.bounded import Scalar, record_step, to_scalar
from opconform.oracle.scalar.tape import get_recording_tape
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.data_movement import gather_along_axis, make_result, reshape_tensor
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

Row = Annotated[int | None, COUPLED]

_MODES = {"mean": mean, "sum": total, "max": reduce_max}


def _validate_rows(
    weight: Tensor, indices: Array, padding: int | None
) -> tuple[list[int], int | None]:
    """Return the row indices to look up, and the nonnegative padding index or None."""
    if len(weight.shape) != 2:
        raise Invalid(f"weight must be 2-d, got shape {weight.shape}")
    row_count = weight.shape[0]
    if padding is not None and not -row_count <= padding < row_count:
        raise Invalid(f"padding_idx={padding} is out of range for {row_count} rows")
    if not weight.shape[1]:
        raise Unspecified(f"weight must have at least 1 column, got shape {weight.shape}")
    return check_index_range(
        indices, row_count
    ).tolist(), None if padding is None else padding % row_count


def _scale_row_gradients(
    weight: Tensor, rows: list[int], padding: int | None, by_frequency: bool
) -> Tensor:
    """Return `weight` with a zero gradient for the padding row.

    Where `by_frequency`, the gradient of each row is divided by its number of lookups.
    """
    width, use_counts = weight.shape[1], Counter(rows)

    def scale_gradient(offset: int, x: Scalar) -> Scalar:
        row = offset // width
        divisor = use_counts[row] if by_frequency else 1
        return record_step(
            x, lambda g, y, x: [to_scalar(0) if row == padding else g / divisor], [x]
        )

    tape = get_recording_tape()
    if not tape or tape.mode.is_inner_forward:  # both options apply only to the backward pass
        return weight
    return Tensor(weight.shape, [*map(scale_gradient, weight.codes, weight.scalars)], weight.codes)


@layer(REAL_FLOATING, dialects=TORCH, call_count_factor=0.4)
def embedding(
    weight: Tensor, indices: Indices, *, padding_idx: Row = None, scale_grad_by_freq: Flag = False
) -> FormulaResult:
    """Return the rows of weight at the indices. The padding row has a zero gradient."""
    rows, padding = _validate_rows(weight, indices, padding_idx)
    weight, width = _scale_row_gradients(weight, rows, padding, scale_grad_by_freq), weight.shape[1]
    selected = gather_along_axis(weight, 0, len(rows), indices.flat.__getitem__)
    return make_result(reshape_tensor(selected, (*indices.shape, width)))


def _get_bag_bounds(
    indices: Array, offsets: Array | None, include_last_offset: bool
) -> Sequence[int]:
    """Return the start of each bag, and the end of the last one."""
    index_count = indices.flat.size
    if len(indices.shape) != (1 if offsets else 2) or (offsets and len(offsets.shape) != 1):
        raise Invalid(
            "indices must be 2-d without offsets, or 1-d with 1-d offsets: got indices "
            f"{indices.shape} and offsets {offsets and offsets.shape}"
        )
    if not offsets:
        if not indices.shape[1]:
            raise Unspecified(f"2-d indices must have at least 1 column, got shape {indices.shape}")
        return range(0, index_count + 1, indices.shape[1])
    bounds = offsets.flat.tolist() + ([] if include_last_offset else [index_count])
    if bounds[:1] != [0] or bounds[-1] != index_count or bounds != sorted(bounds):
        raise Unspecified(
            f"offsets must be nondecreasing from 0 to {index_count}, got bounds {bounds}"
        )
    return bounds  # type: ignore[no-any-return]


@layer(REAL_FLOATING, dialects=TORCH, call_count_factor=0.5)
def embedding_bag(
    weight: Tensor,
    indices: Indices,
    *,
    offsets: Annotated[Array | None, NonPromoted((int64, int32), raw=True)] = None,
    mode: Annotated[str, Choices(tuple(_MODES), invalid=("min",))] = "mean",
    per_sample_weights: Annotated[Tensor | None, OPERAND] = None,
    include_last_offset: Flag = False,
    padding_idx: Row = None,
    scale_grad_by_freq: Annotated[bool, Choices((False, False, True))] = False,
) -> FormulaResult:
    """Return the sum, mean or maximum of each bag's non-padding rows. An empty bag gives 0."""
    rows, padding = _validate_rows(weight, indices, padding_idx)
    if per_sample_weights and (mode != "sum" or per_sample_weights.shape != indices.shape):
        raise Invalid(
            f"per_sample_weights {per_sample_weights.shape} needs mode='sum' and the shape of "
            f"indices {indices.shape}, got mode={mode!r}"
        )
    if scale_grad_by_freq:
        if mode == "max":
            raise Unspecified("scale_grad_by_freq=True is not supported for mode='max'")
        weight = _scale_row_gradients(weight, rows, padding, True)
    factors = per_sample_weights.to_list() if per_sample_weights else [None] * len(rows)
    bounds, width, elements = (
        _get_bag_bounds(indices, offsets, include_last_offset),
        weight.shape[1],
        weight.to_list(),
    )
    reduce_bag = cache(lambda xs: _MODES[mode](xs) if xs else to_scalar(0))
    entries = []
    for start, end in pairwise(bounds):
        bag = [(rows[i] * width, factors[i]) for i in range(start, end) if rows[i] != padding]
        entries += [
            reduce_bag(
                tuple(
                    elements[row + i] if factor is None else elements[row + i] * factor
                    for row, factor in bag
                )
            )
            for i in range(width)
        ]
    return FormulaResult([OutputTensor((len(bounds) - 1, width), entries)])
