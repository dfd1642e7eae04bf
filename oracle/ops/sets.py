"""Set functions. Every NaN is a distinct value, and −0 equals 0."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opconform.oracle.dtypes import ALL, INTEGER
from opconform.oracle.errors import Unspecified
from opconform.oracle.families.declaration import searching
from opconform.oracle.registry import STANDARD_AND_NUMPY, Flag, FormulaResult, Result
from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.tensor import OutputTensor, Tensor


class _Group(NamedTuple):
    """A value, and the row-major offsets of the elements that equal it."""

    value: Scalar
    offsets: list[int]


def _make_key(number: Any) -> tuple[Any, ...]:
    """Return a hashable key for `number`, with None for a NaN component."""
    return tuple(None if part != part else part for part in (number.real, number.imag))


def _group_equal_elements(x: Tensor) -> list[_Group]:
    """Return the groups of equal elements, sorted by real then imaginary part, with NaNs last."""
    keys = [None if element.is_nan else _make_key(element.value) for element in x.scalars]
    groups: dict[Any, _Group] = {}
    for offset, code in enumerate(x.codes.tolist()):
        if (key := keys[code] or offset) not in groups:
            groups[key] = _Group(x.scalars[code], [])
        groups[key].offsets.append(offset)
    number_keys = sorted(key for key in groups if isinstance(key, tuple))
    return [groups[key] for key in (*number_keys, *(key for key in groups if isinstance(key, int)))]


def _match_group_order(groups: list[_Group], actual: dict[str, Array]) -> list[_Group]:
    """Return `groups` in the order of the `actual` values. Unmatched groups fill the gaps."""
    offset_hints = {}  # identifies each NaN, if the inverse indices do
    if "inverse_indices" in actual:
        offset_hints = {
            index: offset for offset, index in enumerate(actual["inverse_indices"].flat.tolist())
        }
    unmatched: defaultdict[Any, dict[int, _Group]] = defaultdict(dict)
    for group in groups:
        unmatched[_make_key(group.value.value)][group.offsets[0]] = group
    matched = []
    for index, value in enumerate(actual["values"].flat.tolist()):
        candidates = unmatched[_make_key(value)]
        matched.append(
            candidates.pop(
                offset_hints[index]
                if offset_hints.get(index) in candidates
                else next(iter(candidates), 0),
                None,
            )
        )
    remaining = (group for candidates in unmatched.values() for group in candidates.values())
    return [group or next(remaining) for group in matched]


def _compute_unique(x: Tensor, fields: Sequence[str]) -> FormulaResult:
    """Return the outputs named in `fields`, which accept any order of the distinct values."""
    groups = _group_equal_elements(x)

    def build_outputs(ordered: list[_Group]) -> list[OutputTensor]:
        inverse, shape = np.empty(len(x.codes), np.intp), (len(ordered),)
        for index, group in enumerate(ordered):
            inverse[group.offsets] = index
        by_field = {
            "values": OutputTensor(shape, [group.value for group in ordered]),
            "indices": OutputTensor.from_integers(shape, np.array([g.offsets[0] for g in ordered])),
            "inverse_indices": OutputTensor.from_integers(x.shape, inverse),
            "counts": OutputTensor.from_integers(
                shape, np.array([len(g.offsets) for g in ordered])
            ),
        }
        return [by_field[field] for field in fields]

    def reorder_outputs(outputs: Sequence[Array]) -> dict[int, OutputTensor]:
        return dict(
            enumerate(
                build_outputs(_match_group_order(groups, dict(zip(fields, outputs, strict=True))))
            )
        )

    return FormulaResult(build_outputs(groups), reorder_outputs)


def _register_unique(name: str, summary: str, *extra_fields: str, **options: Any) -> None:
    """Register an op that returns the distinct values, and the outputs in `extra_fields`."""

    def formula(x: Tensor) -> FormulaResult:
        return _compute_unique(x, ("values", *extra_fields))

    formula.__doc__ = summary
    searching(
        ALL,
        Result.SAME,
        *[Result.INDEX] * len(extra_fields),
        name=name,
        fields=("values", *extra_fields) if extra_fields else None,
        required_trait="data_dependent_shapes",
        domain="ties",
        differentiable=False,
        call_count_factor=0.5,
        **options,
    )(formula)


_register_unique("unique_values", "Return the distinct values, in any order.")
_register_unique("unique_counts", "Return the distinct values and their counts.", "counts")
_register_unique(
    "unique_inverse", "Return the distinct values and inverse indices.", "inverse_indices"
)
_register_unique(
    "unique_all",
    "Return the distinct values, their first indices, inverse indices and counts.",
    *("indices", "inverse_indices", "counts"),
    dialects=STANDARD_AND_NUMPY,
)


@searching(INTEGER, Result.BOOL, since="2025.12", domain="ties", call_count_factor=0.6)
def isin(x1: Tensor, x2: Tensor, *, invert: Flag = False) -> FormulaResult:
    """Return whether each element of x1 is among those of x2."""
    if any(element.error for element in x1.scalars + x2.scalars):
        raise Unspecified("x1 or x2 has an element that promotion may or may not round")
    members = {element.value for element in x2.scalars if not element.is_nan}
    results = [(element.value in members) != invert for element in x1.scalars]
    return FormulaResult([OutputTensor(x1.shape, results, x1.codes)])
