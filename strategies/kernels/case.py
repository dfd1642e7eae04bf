"""A test case of a kernel, and the self-contained call that it resolves to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

from msgspec import Struct

from opconform.oracle.tensors.array import Shape
from opconform.strategies.kernels.dimensions import ShapeModel
from opconform.strategies.kernels.operands import OperandSpec
from opconform.strategies.kernels.values import Recipe
from opconform.strategies.kernels.variations import COTANGENT_VARIATIONS, ORDINARY, build_recipe

SINGLE_CALL = "as a single call"
REPEATED = "on a second call with the same inputs"
REWRITTEN = "on a second call, after new values are written to the same storage"
INTERLEAVED = "when another call is made before the result is used"
SECOND_BACKWARD = "on a second backward pass through the same graph"

_MAX_REQUIRED_SIZE = 1 << 15
"""A kernel that holds a row in one block may refuse a longer one."""


class KernelCall(Struct, frozen=True):
    """Everything that determines the inputs of a kernel. A results file stores it for replay."""

    shapes: tuple[Shape, ...]
    """One for each operand, followed by (value,) for each integer argument."""
    recipes: tuple[Recipe, ...]
    layouts: tuple[str, ...]
    """One for each operand, followed by that of the cotangents."""
    differentiated: tuple[int, ...]
    sequence: str
    seed: int
    repeat_count: int = 1
    """The kernel gets each operand in `repeated` this many times along its first axis."""
    repeated: tuple[int, ...] = ()
    cotangent_recipe: Recipe = Recipe()


@dataclass(frozen=True)
class KernelCase:
    scenario: str
    sizes: tuple[int, ...]
    variations: tuple[str, ...]
    layouts: tuple[str, ...]
    """One for each operand, followed by that of the cotangents."""
    differentiated: tuple[int, ...] = ()
    sequence: str = SINGLE_CALL
    seed: int = 0
    repeat_count: int = 1
    cotangent_variation: str = ORDINARY


@dataclass(frozen=True)
class InputSpace:
    """The inputs that a kernel must support."""

    operands: Sequence[OperandSpec]
    shape_model: ShapeModel
    library: str
    contiguous_only: bool = False

    @cached_property
    def batch_index(self) -> int | None:
        """The index of the dimension that has the first axis of the first operand."""
        dimensions = self.shape_model.dimensions
        return next((i for i, dimension in enumerate(dimensions) if (0, 0) in dimension.axes), None)

    @cached_property
    def state_element_count(self) -> int:
        return sum(prod(operand.shape) for operand in self.operands if operand.is_state)

    def count_elements(self, sizes: Sequence[int]) -> int:
        return sum(map(prod, self.shape_model.compute_shapes(sizes)[: len(self.operands)]))

    def build_call(self, case: KernelCase) -> KernelCall | None:
        """Return None if an integer operand has no valid values near the sizes of `case`."""
        return self._build_call_at(case, case.sizes) or self._build_call_at(
            case, self._fit_unique_indices(case.sizes)
        )

    def _build_call_at(self, case: KernelCase, sizes: Sequence[int]) -> KernelCall | None:
        shapes = self.shape_model.compute_shapes(sizes)
        recipes = []
        for index, operand in enumerate(self.operands):
            bounds = self._list_bounds(index, shapes) if operand.domain.kind == "integer" else ()
            recipes.append(recipe := build_recipe(operand, case.variations[index], bounds))
            if recipe.structure == "unique" and recipe.scale < shapes[index][-1]:
                return None
        repeated: tuple[int, ...] = ()
        if case.repeat_count > 1 and self.batch_index is not None:
            repeated = tuple(i for i, _ in self.shape_model.dimensions[self.batch_index].axes)
        return KernelCall(
            shapes,
            tuple(recipes),
            case.layouts,
            case.differentiated,
            case.sequence,
            case.seed,
            case.repeat_count,
            repeated,
            COTANGENT_VARIATIONS[case.cotangent_variation],
        )

    def _fit_unique_indices(self, sizes: Sequence[int]) -> list[int]:
        """Return `sizes` with each indexed dimension long enough for a row of unique indices."""
        shapes, fitted_sizes = self.shape_model.compute_shapes(sizes), list(sizes)
        for operand_index, operand in enumerate(self.operands):
            if operand.domain.structure != "unique":
                continue
            row_length, last_axis = shapes[operand_index][-1], len(operand.shape) - 1
            for index, dimension in enumerate(self.shape_model.dimensions):
                is_indexed = dimension.example_size > operand.domain.maximum
                is_row_axis = (operand_index, last_axis) in dimension.axes
                if is_indexed and not is_row_axis and 0 < sizes[index] < row_length:
                    fitted_sizes[index] = dimension.round_size(sizes[index] + row_length)
        return fitted_sizes

    def _list_bounds(self, index: int, shapes: Sequence[Shape]) -> list[tuple[int, int, bool]]:
        own_axes = {
            axis
            for dimension in self.shape_model.dimensions
            if any(operand == index for operand, _ in dimension.axes)
            for axis in dimension.axes
        }
        return [
            (extent, shapes[operand][axis], operand == index or (operand, axis) in own_axes)
            for operand, spec in enumerate(self.operands)
            for axis, extent in enumerate(spec.shape)
        ]

    def find_optional_size(self, sizes: Sequence[int]) -> str | None:
        """Describe a size in `sizes` that a kernel may refuse by raising an exception."""
        for index, (dimension, size) in enumerate(
            zip(self.shape_model.dimensions, sizes, strict=True)
        ):
            if index == self.batch_index or size == dimension.example_size:
                continue
            has_maximum = dimension.allowed.max is not None
            is_extreme = size > max(_MAX_REQUIRED_SIZE, dimension.example_size) and not has_maximum
            if size == 0 or is_extreme:
                return f"{dimension.name} = {size}"
        return None
