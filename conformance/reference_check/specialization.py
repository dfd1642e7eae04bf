"""Finds the small dimensions that a kernel is written for, such as the 3 × 3 taps of a filter.

A reference often accepts any such size, although no caller would vary it.
"""

from collections.abc import Mapping
from dataclasses import replace

from opconform.conformance.reference_check.client import KernelWorker
from opconform.conformance.reference_check.messages import NUMERIC_KINDS
from opconform.strategies.kernels.case import InputSpace, KernelCase
from opconform.strategies.kernels.dimensions import Dim

_MAX_SIZE = 16
_SIZE_DEPENDENT_KINDS = {"raised", "shape", "value"}


def _list_candidates(space: InputSpace) -> list[int]:
    """Return the small dimensions on which the shape of the first operand does not depend."""
    dimensions = space.shape_model.dimensions
    multipliers = {dimension.multiplier_index for dimension in dimensions}
    return [
        index
        for index, dimension in enumerate(dimensions)
        if dimension.example_size <= _MAX_SIZE and not dimension.is_fixed
        if index not in multipliers and all(operand for operand, _ in dimension.axes)
    ]


def fix_specialized_dimensions(
    worker: KernelWorker, space: InputSpace, base: KernelCase
) -> tuple[InputSpace, list[str]]:
    """Fix each candidate at which the kernel fails for one less, one more and twice its size.

    Return the new space, and a note for each such dimension.
    """
    dimensions = list(space.shape_model.dimensions)
    example_sizes = {index: dimensions[index].example_size for index in _list_candidates(space)}
    failure_count = 0

    def find_failure_kinds(sizes: Mapping[int, int]) -> set[str]:
        nonlocal failure_count
        all_sizes = tuple((dict(enumerate(base.sizes)) | dict(sizes)).values())
        call = space.build_call(replace(base, sizes=all_sizes, differentiated=()))
        result = call and worker.run_call(call, provisional_kinds=NUMERIC_KINDS)
        kinds = {violation.kind for violation in result.violations} if result else set()
        failure_count += bool(kinds)
        return kinds

    def is_specialized(index: int, kinds: set[str]) -> bool:
        dimension, size = dimensions[index], example_sizes[index]
        step = dimension.allowed.multiple_of
        others = {dimension.round_size(n) for n in (max(size - step, 1), size + step, 2 * size)}
        return all(
            find_failure_kinds(example_sizes | {index: other}) & kinds for other in others - {size}
        )

    notes = []
    larger_sizes = {i: dimensions[i].round_size(size + 1) for i, size in example_sizes.items()}
    if example_sizes and find_failure_kinds(larger_sizes) & _SIZE_DEPENDENT_KINDS:
        # A failure at the example's sizes too is a fault, and says nothing about other sizes.
        kinds = _SIZE_DEPENDENT_KINDS - find_failure_kinds(example_sizes)
        for index in [index for index in example_sizes if is_specialized(index, kinds)]:
            name, size = dimensions[index].name, example_sizes[index]
            dimensions[index] = replace(dimensions[index], allowed=Dim(min=size, max=size))
            notes.append(
                f"the kernel fails unless {name} = {size}, so no other size is checked; "
                "if it must support others, name that axis in `shapes`"
            )
    if failure_count:  # the search must see a failure that only the first call has
        worker.restart()
    shape_model = replace(space.shape_model, dimensions=tuple(dimensions))
    return replace(space, shape_model=shape_model), notes
