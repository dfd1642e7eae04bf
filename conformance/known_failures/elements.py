"""The operands at each wrong element of an elementwise op, for the variable `element`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform.conformance.execution.prepared_case import PreparedCase
from opconform.conformance.known_failures.violation_variables import ViolationVariables
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.tensors.array import Array, Offsets
from opconform.oracle.tensors.indexing import broadcast_shapes, compute_broadcast_offsets

Operands = dict[str, Any]
"""The value of each operand at one index of the broadcast shape."""


def iterate_wrong_elements(
    variables: ViolationVariables, indices: Offsets
) -> Iterator[tuple[Offsets, list[Operands]]]:
    """Yield each distinct wrong element as an array of one index, with the operands behind it.

    A value has one set of operands, and the gradient of a broadcast operand one for each term.
    Nothing is yielded for an op that is not elementwise, or for a call without wrong elements.
    """
    op, mismatch = variables.signature.op, variables.violation.mismatch
    if not (op.family is ELEMENTWISE and mismatch and isinstance(variables.prepared, PreparedCase)):
        return
    arrays = {
        name: value if isinstance(value, Array) else Array.from_numpy(value)
        for name in op.operands
        if (value := variables.call.args.get(name)) is not None
    }
    output_shape = mismatch.actual.shape
    shape = broadcast_shapes(output_shape, *(array.shape for array in arrays.values()))
    output_indices = compute_broadcast_offsets(output_shape, shape)
    is_wrong = np.isin(output_indices, indices)
    columns = [
        array.flat[compute_broadcast_offsets(array.shape, shape)[is_wrong]].tolist()
        for array in arrays.values()
    ]
    terms: dict[int, list[tuple[Any, ...]]] = {index: [] for index in indices.tolist()}
    for index, *values in zip(output_indices[is_wrong].tolist(), *columns, strict=True):
        terms[index].append(tuple(values))
    seen = set()
    for index, rows in terms.items():
        key = repr((rows, mismatch.actual.flat[index], mismatch.acceptance.nominal[index]))
        if key not in seen:
            seen.add(key)
            yield np.array([index]), [dict(zip(arrays, row, strict=True)) for row in rows]


def get_first_operands(variables: ViolationVariables) -> Operands:
    """Return the operands at the first selected element, or no operands if there is none."""
    elements = iterate_wrong_elements(variables, variables.indices[:1])
    return next((operands for _, candidates in elements for operands in candidates), {})
