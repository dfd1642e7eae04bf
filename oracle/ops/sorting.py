"""Sorting and searching.

The standard leaves the order of NaN, and of −0 relative to 0, to the library. Where a dialect sets
`sorts_nan_last`, NaN follows every number and the two zeros are equal.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from gmpy2 import is_signed

from opconform.oracle.dtypes import ALL, INTEGER, REAL
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.application import map_slices
from opconform.oracle.families.declaration import searching
from opconform.oracle.folds import sort_ascending
from opconform.oracle.ops.manipulation import Axes
from opconform.oracle.registry import (
    COUPLED,
    TORCH,
    VARIANT,
    Choices,
    Flag,
    FormulaResult,
    NonPromoted,
    Result,
)
from opconform.oracle.scalar.bounded import ANY_VALUE, Scalar, mark_gradient_unconstrained
from opconform.oracle.scalar.subgradients import record_tie
from opconform.oracle.scalar.tape import get_recording_tape
from opconform.oracle.tensors.array import Array, Offsets
from opconform.oracle.tensors.data_movement import gather_along_axis, get_coordinates, make_result
from opconform.oracle.tensors.deduplication import deduplicate_rows
from opconform.oracle.tensors.indexing import compute_slice_offsets, normalize_axis
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor, Tensor, one_of

Stable = Annotated[bool, Choices((True, False))]


def _get_sort_key(x: Scalar) -> tuple[bool, Any]:
    """Return a sort key that orders NaN after every number."""
    return (True, 0) if x.is_nan else (False, x.value)


def _compute_ranks(x: Tensor, descending: bool) -> Offsets:
    """Return, for each element, the number of distinct values that precede it."""
    keys = list(map(_get_sort_key, x.scalars))
    rank_by_key = {key: rank for rank, key in enumerate(sorted(set(keys), reverse=descending))}
    return np.array([rank_by_key[key] for key in keys], np.intp)[x.codes]


def _assemble_slices(x: Tensor, axis: int, rows: Any, index: Offsets) -> Offsets:
    """Return a row-major array whose slice k along `axis` is `rows[index[k]]`."""
    flat = np.empty(len(x.codes), np.intp)
    flat[compute_slice_offsets(x.shape, [axis])] = np.array(rows, np.intp).reshape(
        len(rows), x.shape[axis]
    )[index]
    return flat


def _sort_slice(xs: list[Scalar], descending: bool, sorts_nan_last: bool) -> list[Scalar]:
    """Return `xs` in order, with NaN as the largest value."""
    nans = {x for x in set(xs) if x.is_nan}
    if nans and not sorts_nan_last and get_recording_tape():
        return [mark_gradient_unconstrained(xs, ANY_VALUE)] * len(xs)
    ordered = [*sort_ascending(x for x in xs if x not in nans), *(x for x in xs if x in nans)]
    if get_recording_tape():  # each output index has a separate cotangent
        ordered = [
            record_tie([other for other in xs if _get_sort_key(other) == _get_sort_key(x)])
            for x in ordered
        ]
    return ordered[::-1] if descending else ordered


@searching(REAL, domain="ties")
def sort(
    x: Tensor,
    *,
    axis: Axes = -1,
    descending: Flag = False,
    stable: Stable = True,
    sorts_nan_last: bool = False,
) -> FormulaResult:
    """Sort each slice along an axis."""
    axis = normalize_axis(axis, len(x.shape))
    result = map_slices(x, [axis], lambda xs: _sort_slice(xs, descending, sorts_nan_last))
    if sorts_nan_last or get_recording_tape() or not any(element.is_nan for element in x.scalars):
        return make_result(result)
    return FormulaResult([result.to_output()], partial(_align_nans, result, axis))


def _move_nans_last(rows: Any, is_nan: Any) -> Any:
    """Return each row with the entries where `is_nan` moved last, preserving the order."""
    return np.take_along_axis(rows, np.argsort(is_nan, axis=1, kind="stable"), axis=1)


def _align_nans(expected: Tensor, axis: int, outputs: Sequence[Array]) -> dict[int, OutputTensor]:
    """Return `expected` with the NaNs of each slice at the indices where the backend has NaNs."""
    offsets = compute_slice_offsets(expected.shape, [axis])
    expected_nan = np.array([element.is_nan for element in expected.scalars], bool)[expected.codes]
    sources = _move_nans_last(offsets, expected_nan[offsets])
    targets = _move_nans_last(offsets, np.isnan(outputs[0].flat)[offsets])
    codes = expected.codes.copy()
    codes[targets] = expected.codes[sources]
    return {0: OutputTensor(expected.shape, expected.scalars, codes)}


def _accept_valid_orders(
    x: Tensor,
    axis: int,
    stable_order: Offsets,
    ranks: Offsets,
    may_swap: Any,
    is_unordered: Any,
    outputs: Sequence[Array],
) -> dict[int, OutputTensor]:
    """Return the backend's indices for each slice that they validly sort, else `stable_order`.

    Elements where `may_swap` can swap with their equals. Those where `is_unordered` can be at any
    index.
    """
    offsets, n = compute_slice_offsets(x.shape, [axis]), x.shape[axis]
    actual, expected = outputs[-1].flat.astype(np.intp)[offsets], stable_order[offsets]
    rows, clipped = np.arange(len(offsets))[:, None], actual.clip(0, max(n - 1, 0))
    seen = np.zeros(offsets.shape, bool)
    seen[rows, clipped] = actual == clipped
    clipped, expected = (
        _move_nans_last(i, is_unordered[offsets][rows, i]) for i in (clipped, expected)
    )
    is_allowed_swap = (may_swap | is_unordered)[offsets][rows, expected] | (clipped == expected)
    has_equal_rank = ranks[offsets][rows, clipped] == ranks[offsets][rows, expected]
    is_valid = (seen & is_allowed_swap & has_equal_rank).all(axis=1)
    accepted = stable_order.copy()
    accepted[offsets[is_valid]] = actual[is_valid]
    return {len(outputs) - 1: OutputTensor.from_integers(x.shape, accepted)}


@searching(REAL, Result.INDEX, domain="ties")
def argsort(
    x: Tensor,
    *,
    axis: Axes = -1,
    descending: Flag = False,
    stable: Stable = True,
    sorts_nan_last: bool = False,
) -> FormulaResult:
    """Return the indices that sort each slice. If `stable`, equal elements keep their order."""
    axis = normalize_axis(axis, len(x.shape))
    ranks = _compute_ranks(x, descending)
    rows, index = deduplicate_rows(ranks[compute_slice_offsets(x.shape, [axis])])
    orders = [sorted(range(len(row)), key=row.__getitem__) for row in rows.tolist()]
    stable_order = _assemble_slices(x, axis, orders, index)
    mixed_zeros = any(not element and is_signed(element.value) for element in x.scalars)
    swappable = [
        not stable or (mixed_zeros and not sorts_nan_last and not element) for element in x.scalars
    ]
    may_swap = np.array(swappable, bool)[x.codes]
    is_unordered = np.array([element.is_nan and not sorts_nan_last for element in x.scalars], bool)[
        x.codes
    ]
    output = OutputTensor.from_integers(x.shape, stable_order)
    if not (may_swap | is_unordered).any():
        return FormulaResult([output])
    return FormulaResult(
        [output],
        partial(_accept_valid_orders, x, axis, stable_order, ranks, may_swap, is_unordered),
    )


@searching(REAL, Result.SAME, Result.INDEX, dialects=VARIANT, fields=("values", "indices"))
def sort_with_indices(
    x: Tensor, *, axis: Axes = -1, descending: Flag = False, stable: Stable = True
) -> FormulaResult:
    """Return the results of both `sort` and `argsort`."""
    options: dict[str, Any] = {"axis": axis, "descending": descending, "stable": stable}
    values, indices = (
        sort(x, sorts_nan_last=True, **options),
        argsort(x, sorts_nan_last=True, **options),
    )
    return FormulaResult([*values.outputs, *indices.outputs], indices.get_dependent_outputs)


@searching(REAL, Result.SAME, Result.INDEX, dialects=TORCH, domain="ties", call_count_factor=0.6)
def topk(
    x: Tensor,
    k: Annotated[int, COUPLED],
    *,
    axis: Axes = -1,
    largest: Annotated[bool, Choices((True, False))] = True,
    sorted: Annotated[bool, Choices((True, False))] = True,
) -> FormulaResult:
    """Return the top k elements of each slice and their indices. Ties may be in any order."""
    axis = normalize_axis(axis, len(x.shape))
    if not 0 <= k <= x.shape[axis]:
        raise Invalid(f"k must be in [0, {x.shape[axis]}], got {k}")
    if get_recording_tape() and not sorted and k > 1:
        raise Unspecified(
            f"the gradient for sorted=False and k={k} depends on the order of the result"
        )
    values = gather_along_axis(
        map_slices(x, [axis], lambda xs: _sort_slice(xs, largest, True)), axis, k, lambda i: i
    )
    (order,) = argsort(x, axis=axis, descending=largest, sorts_nan_last=True).outputs
    assert order.codes is not None
    stable_order = gather_along_axis(replace(x, codes=order.codes), axis, k, lambda i: i).codes
    input_offsets, output_offsets = (
        compute_slice_offsets(x.shape, [axis]),
        compute_slice_offsets(values.shape, [axis]),
    )

    def accept_valid_indices(outputs: Sequence[Array]) -> dict[int, OutputTensor]:
        actual, ranks = (
            outputs[1].flat.astype(np.intp)[output_offsets],
            _compute_ranks(x, largest)[input_offsets],
        )
        rows, clipped = np.arange(len(output_offsets))[:, None], actual.clip(0, x.shape[axis] - 1)
        actual_ranks = ranks[rows, clipped] if sorted else np.sort(ranks[rows, clipped])
        is_distinct = np.diff(np.sort(actual), prepend=-1) > 0
        is_valid = (
            is_distinct
            & (actual == clipped)
            & (actual_ranks == ranks[rows, stable_order[output_offsets]])
        ).all(axis=1)
        indices, codes = stable_order.copy(), values.codes.copy()
        indices[output_offsets[is_valid]] = actual[is_valid]
        codes[output_offsets] = x.codes[input_offsets[rows, indices[output_offsets]]]
        return {
            0: OutputTensor(values.shape, x.scalars, codes),
            1: OutputTensor.from_integers(values.shape, indices),
        }

    return FormulaResult(
        [values.to_output(), OutputTensor.from_integers(values.shape, stable_order)],
        accept_valid_indices,
    )


@searching(REAL, Result.INDEX, since="2023.12", domain="ties", call_count_factor=0.7)
def searchsorted(
    x1: Tensor,
    x2: Tensor,
    *,
    side: Annotated[str, Choices(("left", "right"))] = "left",
    sorter: Annotated[Array | None, NonPromoted(INTEGER, raw=True)] = None,
    sorts_nan_last: bool = False,
) -> FormulaResult:
    """Return the index at which each element of x2 would be inserted into the sorted x1."""
    order = sorter.flat.tolist() if sorter else range(len(x1.codes))
    if (
        len(x1.shape) != 1
        or (sorter and sorter.shape != x1.shape)
        or {*order} != {*range(len(order))}
    ):
        raise Unspecified(
            f"x1 {x1.shape} must be 1-d, and sorter {sorter and sorter.flat.tolist()} a "
            "permutation of its indices"
        )
    distinct_keys = list(map(_get_sort_key, x1.scalars))
    keys = [distinct_keys[code] for code in x1.codes[order].tolist()]
    if keys != sorted(keys):
        raise Unspecified(
            f"x1 must be ascending in the order of sorter={sorter and sorter.flat.tolist()}"
        )
    error = max((element.error for element in x1.scalars), default=0)
    zero_signs = {is_signed(element.value) for element in x1.scalars + x2.scalars if not element}
    any_index = one_of(range(len(keys) + 1))

    def find_insertion_index(x: Scalar) -> OutputElement:
        if not sorts_nan_last and (x.is_nan or (keys and keys[-1][0])):
            return any_index  # the library's order of NaN decides
        if error + x.error or (not x and len(zero_signs) > 1 and not sorts_nan_last):
            low, high = (
                (x.is_nan, 0 if x.is_nan else x.value + s * (error + x.error)) for s in (-1, 1)
            )
            return one_of(range(bisect_left(keys, low), bisect_right(keys, high) + 1))
        return (bisect_left if side == "left" else bisect_right)(keys, _get_sort_key(x))

    return FormulaResult(
        [OutputTensor(x2.shape, list(map(find_insertion_index, x2.scalars)), x2.codes)]
    )


@searching(
    ALL,
    Result.INDEX,
    required_trait="data_dependent_shapes",
    fields=(),
    domain="ties",
    call_count_factor=0.6,
)
def nonzero(x: Tensor, *, scalar_as_vector: bool = False) -> FormulaResult:
    """Return, for each axis, the coordinates of the nonzero elements in row-major order."""
    if not (x.shape or scalar_as_vector):
        raise Invalid("x must have at least 1 dimension, got shape ()")
    is_nonzero = np.array(list(map(bool, x.scalars)), bool)[x.codes]
    shape = (int(is_nonzero.sum()),)
    return FormulaResult(
        [
            OutputTensor.from_integers(shape, axis_coordinates[is_nonzero])
            for axis_coordinates in get_coordinates(x.shape or (1,))
        ]
    )
