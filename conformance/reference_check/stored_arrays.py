"""The operands and cotangents of one call, each in its layout within poisoned storage."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from msgspec.structs import asdict

from opconform.conformance.reference_check.libraries import ArrayLibrary, find_library_name
from opconform.conformance.reference_check.messages import ArrayRecord
from opconform.conformance.reference_check.problem import Problem
from opconform.oracle.tensors.array import Shape
from opconform.strategies.inputs.memory_layouts import Placement, compute_placement
from opconform.strategies.kernels.case import KernelCall
from opconform.strategies.kernels.layouts import EXAMPLE_LAYOUT, build_layout
from opconform.strategies.kernels.values import EXAMPLE

FloatingSpec = tuple[Shape, str] | None
"""The shape and dtype of a floating array, or None for any other value."""

OTHER_SEED_OFFSET = 500
"""Added to an operand's seed for the other call of a sequence."""
_SEEDS_PER_CALL, _COTANGENT_SEED_OFFSET = 1000, 250
_SHOWN_ELEMENT_COUNT = 24
_MAX_LITERAL_SIZE, _MAX_EXAMPLE_LITERAL_SIZE = 48, 1 << 16


def get_floating_spec(library: ArrayLibrary, value: Any) -> FloatingSpec:
    dtype = library.get_dtype_name(value) if find_library_name(value) else ""
    return (tuple(value.shape), dtype) if "float" in dtype or "complex" in dtype else None


class StoredArray:
    """The kernel gets `view`. It never sees `values`, which has size 1 where a stride is 0."""

    def __init__(
        self, library: ArrayLibrary, name: str, seed: int, values: Any, placement: Placement
    ) -> None:
        self._library, self._placement, self.name, self._seed = library, placement, name, seed
        self.shape: Shape = tuple(values.shape)
        pairs = list(zip(placement.strides, self.shape, strict=True))
        if any(not stride and extent > 1 for stride, extent in pairs):
            values = values[tuple(slice(None if stride else 1) for stride, _ in pairs)]
        self.values = values
        self.storage = self._fill_storage()
        self.view = self._view_storage(self.storage, self.shape)

    def _fill_storage(self) -> Any:
        size, offset, strides, _ = self._placement
        return self._library.fill_storage(self.values, size, offset, strides)

    def _view_storage(self, storage: Any, shape: Shape) -> Any:
        _, offset, strides, _ = self._placement
        return self._library.view_storage(storage, shape, offset, strides)

    def copy_original(self) -> Any:
        """Return a contiguous array with the values that `view` had before any call."""
        return self._library.copy_array(self.values, self.shape)

    def is_changed(self) -> bool:
        return not self._library.have_same_bits(self.storage, self._fill_storage())

    def has_changed_gaps(self) -> bool:
        if self._library.NAME == "jax":
            return False
        # With the current elements in a new storage, only the gaps can differ.
        storage, shape = self._fill_storage(), tuple(self.values.shape)
        elements = self._view_storage(self.storage, shape)
        self._library.overwrite_array(self._view_storage(storage, shape), elements)
        return not self._library.have_same_bits(self.storage, storage)

    def restore_storage(self) -> None:
        # An unconditional write would make autograd reject a saved tensor.
        if self.is_changed():
            self._library.overwrite_array(self.storage, self._fill_storage())

    def build_record(self, *, is_example: bool = False) -> ArrayRecord:
        library, values = self._library, self.values
        limit = _MAX_EXAMPLE_LITERAL_SIZE if is_example else _MAX_LITERAL_SIZE
        corner = library.to_numpy(values[tuple(slice(_SHOWN_ELEMENT_COUNT) for _ in self.shape)])
        corner_shape = [min(extent, _SHOWN_ELEMENT_COUNT) for extent in self.shape]
        size, offset, strides, _ = self._placement
        return ArrayRecord(
            self.name,
            library.get_dtype_name(values),
            library.get_device(values),
            self.shape,
            self._seed,
            size,
            offset,
            strides,
            np.broadcast_to(corner, corner_shape).flat[:_SHOWN_ELEMENT_COUNT].tolist(),
            library.to_numpy(values).reshape(-1).tolist() if prod(values.shape) <= limit else None,
        )


def _compute_placement_from_strides(shape: Shape, strides: Shape) -> Placement:
    spans = [stride * (extent - 1) for stride, extent in zip(strides, shape, strict=True)]
    offset = -sum(span for span in spans if span < 0)
    return Placement(sum(abs(span) for span in spans) + 1, offset, strides, ())


def _derive_seed(call: KernelCall, offset: int) -> int:
    return (call.seed * _SEEDS_PER_CALL + offset) % (1 << 63)


def build_operands(problem: Problem, call: KernelCall, seed_offset: int = 0) -> list[StoredArray]:
    library, operands = problem.library, []
    for index, spec in enumerate(problem.operands):
        shape, layout, recipe = call.shapes[index], call.layouts[index], call.recipes[index]
        seed = _derive_seed(call, index + seed_offset)
        if recipe == EXAMPLE:
            values = problem.load_example(index)
        else:
            device = problem.devices[index]
            values = library.make_array(shape, spec.dtype, device, seed, **asdict(recipe))
        if (layout == EXAMPLE_LAYOUT or spec.is_state) and 0 not in shape:
            strides = library.get_strides(problem.examples[index])
            placement = _compute_placement_from_strides(shape, strides)
        else:
            placement = compute_placement(build_layout(layout, shape), shape)
        operands.append(StoredArray(library, spec.name, seed, values, placement))
    return operands


def build_cotangents(
    problem: Problem, call: KernelCall, specs: Sequence[FloatingSpec]
) -> list[StoredArray | None]:
    cotangents: list[StoredArray | None] = [None] * len(specs)
    for index, spec in enumerate(specs):
        if spec and call.differentiated:
            shape, dtype = spec
            seed = _derive_seed(call, _COTANGENT_SEED_OFFSET + index)
            values = problem.library.make_array(
                shape, dtype, problem.device, seed, **asdict(call.cotangent_recipe)
            )
            name = f"cotangent[{index}]" if len(specs) > 1 else "cotangent"
            placement = compute_placement(build_layout(call.layouts[-1], shape), shape)
            cotangents[index] = StoredArray(problem.library, name, seed, values, placement)
    return cotangents
