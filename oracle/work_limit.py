"""The limit on the work of `reference` and `reference_gradients`."""

from collections.abc import Iterator
from typing import Any

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.evaluation.call import Call
from opconform.oracle.families.declaration import QUERY
from opconform.oracle.workload import count_elements, estimate_workload

MAX_OPERATIONS = 5_000_000
"""One to a few minutes, and about a gigabyte of memory."""
MAX_ELEMENTS = 2**24


class WorkLimitError(ValueError):
    """The call is too large for the oracle, which computes in software at 128 bits or more."""


def _check_element_count(subject: str, element_count: int) -> None:
    if element_count > MAX_ELEMENTS:
        raise WorkLimitError(
            f"{subject} needs an array of {element_count:,} elements, and the oracle's limit is "
            f"{MAX_ELEMENTS:,}; use smaller shapes"
        )


def _find_shapes(value: Any) -> Iterator[tuple[int, ...]]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _find_shapes(item)
    elif isinstance(shape := getattr(value, "shape", None), tuple):
        yield tuple(shape)


def _describe_call(signature: Signature, shapes: list[tuple[int, ...]]) -> str:
    if not shapes:
        return signature.op.name
    listed = ", ".join(map(str, shapes[:4])) + (", …" if len(shapes) > 4 else "")
    return f"{signature.op.name} on {'shapes' if len(shapes) > 1 else 'shape'} {listed}"


def check_operand_sizes(signature: Signature, values: Any) -> None:
    """Raise `WorkLimitError` for oversized arrays before copying; a broadcast view can be huge."""
    shapes = list(_find_shapes(values))
    _check_element_count(_describe_call(signature, shapes), sum(map(count_elements, shapes)))


def check_workload(signature: Signature, call: Call) -> None:
    """Raise `WorkLimitError` if the estimated cost of `call` exceeds either limit."""
    if signature.op.family is QUERY:  # it reads no elements
        return
    subject = _describe_call(signature, [array.shape for _, array in call.iter_arrays()])
    subject = f"the gradient of {subject}" if call.gradient else subject
    workload = estimate_workload(signature, call)
    _check_element_count(subject, workload.element_count)
    if workload.operation_count > MAX_OPERATIONS:
        raise WorkLimitError(
            f"{subject} needs about {round(workload.operation_count):,} scalar operations, and the "
            f"oracle's limit is {MAX_OPERATIONS:,}; use smaller shapes, or a slice of the operands"
        )
