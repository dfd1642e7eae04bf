"""Resizes the cases that are drawn for an op to the `shapes` and `dims` that a kernel declares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, product
from math import prod

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import repeat_first_slice
from opconform.strategies.case import Case
from opconform.strategies.inputs.dense_values import resize_dense_array
from opconform.strategies.kernels.dimensions import Dim, parse_dims, parse_shapes
from opconform.strategies.scenarios import Scenario

_LARGE_SIZES = (4097, 1025, 129, 257, 65, 2049, 513, 8193, 1024, 4096)
_MAX_CALL_COST, _MAX_CELL_COST = 1 << 22, 1 << 17
"""In products of all sizes. The exact oracle takes about 10 µs for each."""
_MAX_OPTIONAL_COST = 1 << 15
"""For a call whose sizes `dims` does not require."""
_MIN_CALL_COUNT = 3
_MAX_DENSE_SIZE = 1 << 21
"""The elements of one operand of a dense call, which the exact oracle does not evaluate."""


@dataclass(frozen=True)
class DeclaredShapes:
    axes: Mapping[str, Sequence[tuple[int, str]]]
    """By operand, the factor and the dimension name of each axis. A fixed extent has no name."""
    dims: Mapping[str, Dim]
    """For every name."""

    def _read_sizes(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """Return the size of each dimension in the first operand that has it."""
        sizes: dict[str, int] = {}
        for operand, axes in self.axes.items():
            extents = reversed(shapes.get(operand, ()))
            for (factor, name), extent in zip(reversed(axes), extents, strict=False):
                if name:
                    sizes.setdefault(name, -(-extent // factor))
        return sizes

    def _compute_shape(self, operand: str, sizes: Mapping[str, int]) -> Shape:
        return tuple(factor * sizes.get(name, 1) for factor, name in self.axes[operand])

    def admits_case(self, case: Case) -> bool:
        shapes = {name: array.shape for name, array in case.call.iter_arrays()}
        sizes = self._read_sizes(shapes)
        return all(size in self.dims[name] for name, size in sizes.items()) and all(
            name in self.axes and shape == self._compute_shape(name, sizes)
            for name, shape in shapes.items()
        )

    def compute_cost(self, sizes: Mapping[str, int]) -> int:
        largest = max(prod(self._compute_shape(operand, sizes)) for operand in self.axes)
        return max(largest, prod(sizes.values()))

    def _list_large_sizes(self) -> list[tuple[str, int]]:
        maxima = [(name, dim.max) for name, dim in self.dims.items() if dim.max is not None]
        pairs = [*maxima, *((name, size) for size, name in product(_LARGE_SIZES, self.dims))]
        return list(dict.fromkeys((name, self.dims[name].round_size(n)) for name, n in pairs))

    def resize_calls(
        self, calls: Sequence[Sequence[Case]], scenario: Scenario, seed: int
    ) -> Iterator[list[Case]]:
        """Yield the cases of as many calls as the oracle can evaluate in a few seconds."""
        generator, total_cost, count = np.random.default_rng(seed), 0, 0
        large_sizes = cycle(self._list_large_sizes() or [("", 1)])
        for index in generator.permutation(len(calls)):
            cases = calls[index]
            sizes = self._read_sizes({name: x.shape for name, x in cases[0].call.iter_arrays()})
            sizes = {name: dim.round_size(sizes.get(name, 2)) for name, dim in self.dims.items()}
            small_sizes = {name: self.dims[name].round_size(min(n, 2)) for name, n in sizes.items()}
            max_cost = _MAX_OPTIONAL_COST
            if scenario is Scenario.LARGE and index % 4:
                name, size = next(large_sizes)
                sizes = small_sizes | ({name: size} if name else {})
                max_cost = _MAX_CALL_COST if name and size == self.dims[name].max else max_cost
            if scenario is Scenario.DENSE:
                yield from self._resize_dense_cases(cases, sizes, generator)
                continue
            if self.compute_cost(sizes) > max_cost:
                sizes = small_sizes
            cost = self.compute_cost(sizes)
            is_over_budget = total_cost + cost > _MAX_CELL_COST and count >= _MIN_CALL_COUNT
            if cost > _MAX_CALL_COST or is_over_budget:
                continue
            if resized := self._resize_cases(cases, sizes, scenario, generator):
                total_cost, count = total_cost + cost, count + 1
                yield resized

    def _resize_dense_cases(
        self, cases: Sequence[Case], sizes: Mapping[str, int], generator: np.random.Generator
    ) -> Iterator[list[Case]]:
        """Yield the resized `cases`, unless their operands are too large."""
        if max(prod(self._compute_shape(name, sizes)) for name in self.axes) <= _MAX_DENSE_SIZE:
            yield from filter(None, [self._resize_cases(cases, sizes, Scenario.DENSE, generator)])

    def _resize_cases(
        self,
        cases: Sequence[Case],
        sizes: Mapping[str, int],
        scenario: Scenario,
        generator: np.random.Generator,
    ) -> list[Case]:
        call = cases[0].call
        arguments = dict(call.args)
        for name, array in call.iter_arrays():
            if name not in self.axes:
                return []
            if (shape := self._compute_shape(name, sizes)) == array.shape:
                continue
            if prod(shape) and not array.flat.size:
                return []
            if scenario is Scenario.DENSE and array.dtype.is_floating:
                arguments[name] = resize_dense_array(generator, array, shape)
                continue
            flat = array.flat[generator.integers(max(array.flat.size, 1), size=prod(shape))]
            if array.dtype.is_floating and scenario is not Scenario.SPECIAL:
                flat = (flat * generator.uniform(0.5, 1, flat.size)).astype(flat.dtype)
            expanded_axes = {
                axis
                for case in cases
                for axis, run in enumerate(case.get_layout(name).get_axis_layouts(len(shape)))
                if not run.step
            }
            arguments[name] = repeat_first_slice(Array(array.dtype, shape, flat), expanded_axes)
        if isinstance(trailing := arguments.get("normalized_shape"), tuple):
            arguments["normalized_shape"] = arguments["x"].shape[-len(trailing) :]
        return [replace(case, call=replace(call, args=arguments)) for case in cases]


def declare_op_shapes(signature: Signature, shapes: object, dims: object) -> DeclaredShapes:
    """`shapes` has a string for each array operand that the kernel takes, in the op's order."""
    op, limits = signature.op, signature.limits
    excluded = {*limits.omitted, *limits.fixed, *limits.scalar_only} if limits else set()
    names = [name for name in op.operands if name not in excluded]
    specs = parse_shapes(shapes, names) if shapes is not None else []
    dimension_names = [name for spec in specs for _, name in spec if name]
    declared = parse_dims(dims, dimension_names)
    all_dims = {name: declared.get(name, Dim()) for name in dimension_names}
    result = DeclaredShapes(dict(zip(names, specs, strict=True)), all_dims)
    smallest = {name: dim.round_size(1) for name, dim in all_dims.items()}
    if result.compute_cost(smallest) > _MAX_CALL_COST:
        raise ValueError(
            f"dims requires {smallest}, whose product exceeds the exact oracle's limit of "
            f"{_MAX_CALL_COST:,}; pass reference= and example_inputs= instead of op="
        )
    return result
