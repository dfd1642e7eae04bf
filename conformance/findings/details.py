"""The data for a report's diagrams: operands in their storage, and expected beside actual."""

import numpy as np

from opconform.conformance.comparison.formatting import (
    format_allowed_values,
    format_index,
    format_number,
)
from opconform.conformance.comparison.violation import Violation
from opconform.conformance.execution.prepared_case import PreparedCase, PreparedRequest
from opconform.oracle.tensors.indexing import compute_offsets
from opconform.reports.results import Comparison, Element, Operand
from opconform.strategies.inputs.memory_layouts import compute_placement

_MAX_OPERANDS = 8
_MAX_OPERAND_VALUES = 24
_MAX_COMPARED_ELEMENTS = 12


def build_operand_records(prepared: PreparedCase) -> list[Operand]:
    """Return the first values and the memory layout of each of the first operands."""
    records = []
    pairs = zip(prepared.operand_layouts[:_MAX_OPERANDS], prepared.request.operands, strict=False)
    for (name, shape, layout), operand in pairs:
        dtype, storage = operand.storage.dtype, operand.storage.flat
        placement = compute_placement(layout, shape)
        indices = placement.start + compute_offsets(shape, placement.strides)
        # Before the call, a destination holds only poison.
        is_destination = prepared.case.call.out and operand.written
        values = [] if is_destination else storage[indices[:_MAX_OPERAND_VALUES]].tolist()
        gap_values = np.delete(storage, indices)[:1].tolist()
        records.append(
            Operand(
                name,
                dtype.name,
                list(shape),
                [format_number(value, dtype) for value in values],
                placement.size,
                placement.start,
                list(placement.strides),
                format_number(gap_values[0], dtype) if gap_values else "",
            )
        )
    return records


def build_comparison(prepared: PreparedRequest, violation: Violation) -> Comparison | None:
    """Return the first wrong elements and their neighbours, or None if no element is wrong."""
    if not (mismatch := violation.mismatch):
        return None
    actual = mismatch.actual
    wrong_indices = mismatch.indices[:_MAX_COMPARED_ELEMENTS].tolist()
    if actual.flat.size <= _MAX_COMPARED_ELEMENTS:
        shown_indices = list(range(actual.flat.size))
    else:
        neighbours = {index + step for index in wrong_indices for step in (-1, 0, 1)}
        shown_indices = sorted(neighbours - {-1, actual.flat.size})[:_MAX_COMPARED_ELEMENTS]
    elements = [
        Element(
            format_index(index, actual.shape),
            format_allowed_values(mismatch.acceptance.get_allowed_values(index), actual.dtype),
            format_number(actual.flat[index].item(), actual.dtype),
            index in wrong_indices,
        )
        for index in shown_indices
    ]
    name = prepared.output_names[violation.output_index or 0]
    return Comparison(name, list(actual.shape), mismatch.indices.size, elements)
