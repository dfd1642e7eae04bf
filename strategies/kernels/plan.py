"""The cases of a kernel check. Every class of input is listed, so coverage needs no luck."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, permutations, product, zip_longest
from math import inf, prod

from opconform.strategies.inputs.shapes import BOUNDARY_LENGTHS, LONG_AXIS_LENGTH
from opconform.strategies.kernels import case as sequences
from opconform.strategies.kernels.case import InputSpace, KernelCase
from opconform.strategies.kernels.layouts import (
    DENSE,
    EXAMPLE_LAYOUT,
    GUARDED,
    STRIDED_LAYOUTS,
    is_expanded,
)
from opconform.strategies.kernels.variations import (
    BELOW_MASK_CONSTANT,
    COTANGENT_VARIATIONS,
    EXAMPLE_VALUES,
    HEAVY_TAIL,
    HIGHEST,
    HUGE,
    INFINITE_VARIATIONS,
    LOWEST,
    NONFINITE_VARIATIONS,
    ORDINARY,
    REAL_VARIATIONS,
    TINY,
    UNDEFINED_VARIATIONS,
    list_discrete_variations,
)

SCENARIOS = (
    "basic",
    "example",
    "large",
    "size1",
    "empty",
    "noncontiguous",
    "special",
    "effects",
    "nonfinite",
    "huge",
)

_ORDINARY_SIZES = (37, 19, 5, 3)
"""From the innermost dimension outwards. They are distinct, and leave a tail in any tile."""
_SMALL_SIZES = (11, 3, 2, 2)
_ORDINARY_SIZES_BY_LIMIT = (
    (_ORDINARY_SIZES, 20_000),
    (_SMALL_SIZES, 200_000),
    ((2, 2, 2, 2), 2_000_000),
    ((1, 1, 1, 1), inf),
)
"""The first entry within its element limit serves, as fixed axes can make a call expensive."""
_TILE_EDGES = (2, 16, 17, 32, 33, 63, 64, 65, 100, 128, 129, 255, 256, 257, 701, 1024, 1025)
_FEW_TILE_EDGES = (17, 65, 129, 257, 1025)
_TILED_DIMENSION_COUNT = 3
"""Dimensions further out, such as batch and heads, get fewer sizes."""
_LONG_SIZES = (1501, 3001, 4097, 4096, 10_001, 20_001, 40_001, LONG_AXIS_LENGTH)
"""Most have a long tail, since half precision hides the loss of one element in thousands."""
_MULTI_TILE_SIZE = 261
_SINGLE_OPERAND_VARIATIONS = tuple(REAL_VARIATIONS)[1:7]
_MULTI_TILE_VARIATIONS = ("scale 30", "mean 1000", "only negative values", "increasing rows")
_BALANCED_SIZE, _BALANCED_VARIATIONS = 5, ("scale 1000", "mean 1000", "scale 0.001")
_MAX_VARIED_OPERANDS = 6
_SMALL_EXAMPLE_ELEMENTS = 100_000
HUGE_ELEMENTS = 1 << 31


class CasePlanner:
    def __init__(self, space: InputSpace, seed: int, profile: str) -> None:
        self._space, self._seed, self._profile = space, seed, profile
        self._dimensions = space.shape_model.dimensions
        # JAX takes about a second to compile the ops of a kernel for a new shape.
        self._compiles_each_shape = space.library == "jax" and profile != "thorough"
        operands = space.operands
        self._inputs = [i for i, operand in enumerate(operands) if not operand.is_state]
        self._reals = [
            index
            for index, operand in enumerate(operands)
            if operand.domain.kind == "real" and not operand.is_constant and prod(operand.shape) > 1
        ][:_MAX_VARIED_OPERANDS]
        variable = [
            index for index, dimension in enumerate(self._dimensions) if not dimension.is_fixed
        ]
        self._innermost_first = sorted(variable, key=self._measure_depth)
        self._ordinary_sizes = next(
            sizes
            for sizes, max_count in _ORDINARY_SIZES_BY_LIMIT
            if self._count_elements(sizes) <= max_count
        )
        self.base = KernelCase(
            "basic",
            self._choose_sizes(self._ordinary_sizes),
            (ORDINARY,) * len(operands),
            (*(DENSE if operand.is_state else GUARDED for operand in operands), GUARDED),
            tuple(i for i, operand in enumerate(operands) if operand.is_differentiable),
            seed=seed,
        )

    def _count_elements(self, defaults: Sequence[int]) -> int:
        """Count the elements of the inputs, and a bounded share of those of the parameters."""
        state_count = self._space.state_element_count
        input_count = self._space.count_elements(self._choose_sizes(defaults)) - state_count
        return input_count + min(state_count, 100_000)

    def _measure_depth(self, index: int) -> tuple[int, int]:
        shapes = self._space.shape_model.example_shapes
        return min((len(shapes[i]) - axis, i) for i, axis in self._dimensions[index].axes)

    def _choose_sizes(
        self, defaults: Sequence[int], overrides: Mapping[int, int] | None = None
    ) -> tuple[int, ...]:
        sizes = []
        for index, dimension in enumerate(self._dimensions):
            depth = 0 if dimension.is_fixed else self._innermost_first.index(index)
            size = defaults[depth] if depth < len(defaults) else 2
            if dimension.min_nonempty_size > dimension.allowed.multiple_of:
                size += dimension.min_nonempty_size
            sizes.append(dimension.round_size((overrides or {}).get(index, size)))
        return tuple(sizes)

    def _resize_case(self, scenario: str, sizes: Mapping[int, int], *, small: bool) -> KernelCase:
        defaults = _SMALL_SIZES if small else self._ordinary_sizes
        return replace(self.base, scenario=scenario, sizes=self._choose_sizes(defaults, sizes))

    def _vary_values(self, case: KernelCase, indices: Sequence[int], variation: str) -> KernelCase:
        variations = [variation if i in indices else old for i, old in enumerate(case.variations)]
        if variation in INFINITE_VARIATIONS:
            # A label must not point at a masked logit, where the loss is infinite.
            for index, operand in enumerate(self._space.operands):
                if operand.domain.kind == "integer" and not operand.domain.structure:
                    variations[index] = HIGHEST if "leading" in variation else LOWEST
        scenario = "nonfinite" if variation in NONFINITE_VARIATIONS else "special"
        return replace(case, scenario=scenario, variations=tuple(variations))

    def list_cases(self) -> list[KernelCase]:
        """Return the cases with their scenarios interleaved, and the expensive ones last."""
        scenarios = (
            [*self._list_basic_cases(), *self._list_effect_cases()],
            self._list_tile_cases(),
            self._list_degenerate_cases(),
            self._list_layout_cases(),
            self._list_value_cases(),
        )
        cases = [*filter(None, chain(*zip_longest(*scenarios))), *self._list_long_cases()]
        for example in self._list_example_cases():
            is_small = self._space.count_elements(example.sizes) <= _SMALL_EXAMPLE_ELEMENTS
            cases.insert(1 if is_small else len(cases), example)
        if self._profile == "thorough":
            cases += [replace(case, seed=self._seed + 1) for case in cases]
            cases += self._list_huge_cases()
        unique: dict[KernelCase, KernelCase] = {}
        for case in cases:
            unique.setdefault(replace(case, scenario=""), case)
        return list(unique.values())

    def _list_basic_cases(self) -> Iterator[KernelCase]:
        yield self.base
        yield replace(self.base, layouts=(DENSE,) * len(self.base.layouts), differentiated=())
        # With equal sizes, a kernel that takes one axis for another does not raise.
        yield self._resize_case("basic", dict.fromkeys(self._innermost_first[:3], 8), small=True)
        if len(self.base.differentiated) > 1:
            for index in self.base.differentiated[:_MAX_VARIED_OPERANDS]:
                yield replace(self.base, differentiated=(index,))

    def _list_effect_cases(self) -> Iterator[KernelCase]:
        overwriting = (sequences.REWRITTEN, sequences.REPEATED) * (self._space.library != "jax")
        for sequence in (sequences.INTERLEAVED, *overwriting):
            yield replace(self.base, scenario="effects", sequence=sequence)
            yield replace(self.base, scenario="effects", sequence=sequence, differentiated=())
        if self.base.differentiated:
            yield replace(self.base, scenario="effects", sequence=sequences.SECOND_BACKWARD)

    def _list_example_cases(self) -> Iterator[KernelCase]:
        sizes = self._space.shape_model.example_sizes
        if all(
            size in dimension.allowed
            for size, dimension in zip(sizes, self._dimensions, strict=True)
        ):
            count = len(self._space.operands)
            layouts = (*[EXAMPLE_LAYOUT] * count, DENSE)
            variations = (EXAMPLE_VALUES,) * count
            yield replace(
                self.base, scenario="example", sizes=sizes, variations=variations, layouts=layouts
            )

    def _list_degenerate_cases(self) -> Iterator[KernelCase]:
        for index in reversed(self._innermost_first):
            for scenario, size in (("empty", 0), ("size1", 1)):
                case = self._resize_case(scenario, {index: size}, small=False)
                if case.sizes[index] or not size:
                    yield case if case.sizes[index] == size else replace(case, scenario="basic")
        if not self._compiles_each_shape:
            ones = dict.fromkeys(self._innermost_first, 1)
            yield self._resize_case("size1", ones, small=True)
            for index in self._innermost_first:
                yield self._resize_case("size1", {**ones, index: 5}, small=True)

    def _list_tile_cases(self) -> Iterator[KernelCase]:
        inner = self._innermost_first[:_TILED_DIMENSION_COUNT]
        if self._compiles_each_shape:
            yield from (
                self._resize_case("large", {i: _MULTI_TILE_SIZE}, small=True) for i in inner
            )
            # Several tiles in two dimensions at once, with tails and without.
            for pair in ((131, 67), (128, 64)):
                yield self._resize_case("large", dict(zip(inner, pair, strict=False)), small=True)
            return
        sizes = {
            "quick": _FEW_TILE_EDGES,
            "standard": _TILE_EDGES,
            "thorough": BOUNDARY_LENGTHS[:25],
        }
        # The first sizes already leave a tail after several tiles, for a run with little time.
        for size in (65, 129, *sizes[self._profile]):
            is_for_all = size in _FEW_TILE_EDGES or self._profile == "thorough"
            for index in self._innermost_first if is_for_all else inner:
                yield self._resize_case("large", {index: size}, small=True)
        for size, index in product((129, 1025), inner):
            case = self._resize_case("large", {index: size}, small=True)
            yield self._vary_values(case, self._reals[:1], HEAVY_TAIL)
        for first, second in combinations(inner, 2):
            yield self._resize_case("large", {first: 131, second: 67}, small=True)
            yield self._resize_case("large", {first: 64, second: 64}, small=True)
        yield self._resize_case("large", dict(zip(inner, (67, 35, 17), strict=False)), small=True)

    def _build_long_case(self, index: int, size: int) -> KernelCase:
        """Return a case that is long in one dimension, and about as short as can be elsewhere."""
        others = [other for other in self._innermost_first if other != index]
        sizes = dict.fromkeys(others, 1) | dict(
            zip(others, (3, 2)[: 1 + (size < 5000)], strict=False)
        )
        return self._resize_case("large", {**sizes, index: size}, small=True)

    def _list_long_cases(self) -> Iterator[KernelCase]:
        inner = self._innermost_first[:_TILED_DIMENSION_COUNT]
        sizes = _LONG_SIZES[: 3 if self._profile == "quick" else None]
        for size, index in product(
            (4097,) if self._compiles_each_shape else sizes, self._innermost_first
        ):
            yield (case := self._build_long_case(index, size))
            # Terms of one sign stall a narrow accumulator. A masked run covers whole tiles.
            if size == 4097 and index in inner:
                yield self._vary_values(case, self._reals, "only positive values")
                if index == inner[0]:
                    yield self._vary_values(case, self._reals[:1], "leading runs of -inf")
                    yield self._vary_values(case, self._reals[:1], "increasing rows")
        for first, second in permutations(inner, 2) if not self._compiles_each_shape else ():
            case = self._build_long_case(first, 291)
            sizes_by_index = dict(enumerate(case.sizes)) | {second: 135}
            yield self._resize_case("large", sizes_by_index, small=True)
        for index, dimension in enumerate(self._dimensions):
            if dimension.allowed.max is not None and not dimension.is_fixed:
                yield self._build_long_case(index, dimension.allowed.max)
            for step in () if self._compiles_each_shape else (0, dimension.allowed.multiple_of):
                yield self._build_long_case(index, dimension.example_size + step)

    def _list_layout_cases(self) -> Iterator[KernelCase]:
        space = self._space
        if space.contiguous_only or space.library == "jax":
            return
        cotangent = [len(space.operands)] * bool(self.base.differentiated)
        slots = [*self._inputs[:_MAX_VARIED_OPERANDS], *cotangent]
        for group in (
            *([slot] for slot in slots if slot in cotangent),
            slots,
            *([s] for s in slots),
        ):
            for name in STRIDED_LAYOUTS:
                layouts = tuple(
                    name if slot in group and self._supports_layout(slot, name) else old
                    for slot, old in enumerate(self.base.layouts)
                )
                if layouts == self.base.layouts:
                    continue
                yield (case := replace(self.base, scenario="noncontiguous", layouts=layouts))
                if group is slots and name in ("transposed", "padded between rows"):
                    # A fast path for whole tiles may assume strides that the general one reads.
                    tiles = dict(zip(self._innermost_first, (128, 32), strict=False))
                    yield replace(case, sizes=self._choose_sizes(_SMALL_SIZES, tiles))
                    yield replace(case, differentiated=())
                    # An axis of size 1 may have any stride in a tensor that counts as contiguous.
                    for index in self._innermost_first[:2]:
                        yield replace(case, sizes=self._choose_sizes(_SMALL_SIZES, {index: 1}))

    def _supports_layout(self, slot: int, name: str) -> bool:
        if name == "reversed" and self._space.library != "numpy":
            return False
        if slot == len(self._space.operands):
            return True
        operand = self._space.operands[slot]
        if is_expanded(name) and (operand.is_mutable or operand.domain.structure):
            return False
        return len(operand.shape) >= STRIDED_LAYOUTS[name]

    def _list_value_cases(self) -> Iterator[KernelCase]:
        operands, reals = self._space.operands, self._reals
        inputs = [index for index in reals if not operands[index].is_state]
        # An operand that is positive among signed ones, such as a variance, may need to be.
        signed = [index for index in inputs if operands[index].domain.minimum < 0] or inputs
        groups = [
            [self._vary_values(self.base, signed, name) for name in REAL_VARIATIONS],
            [self._vary_values(self.base, reals[:1], name) for name in REAL_VARIATIONS],
            [
                self._vary_values(self.base, [i], n)
                for n in _SINGLE_OPERAND_VARIATIONS
                for i in reals[1:]
            ],
        ]
        wide = self._resize_case(
            "special", dict.fromkeys(self._innermost_first[:1], _MULTI_TILE_SIZE), small=True
        )
        groups.append(
            [
                self._vary_values(case, [index], name)
                for index, operand in enumerate(operands)
                if operand.domain.kind != "real" and not operand.is_constant
                for name in list_discrete_variations(operand.domain)
                for case in (self.base, *self._list_multi_tile_cases(index) * ("run" in name))
            ]
            + [
                self._vary_values(wide, [i], name)
                for i in inputs[:1]
                for name in INFINITE_VARIATIONS
            ]
            + [
                self._vary_values(case, [index], "leading runs of -inf")
                for index in inputs[1:]
                for case in self._list_multi_tile_cases(index)
            ]
        )
        groups.append(
            [
                self._vary_values(case, signed, name)
                for name in _MULTI_TILE_VARIATIONS
                for case in self._list_multi_tile_cases()
            ]
            + [
                self._vary_values(wide, reals[:1], name)
                for name in ("ties and zeros", "constant rows")
            ]
        )
        if len(self._innermost_first) > len(_ORDINARY_SIZES) and not self._compiles_each_shape:
            # The outer dimensions have size 2 elsewhere, so a table there has few distinct rows.
            sizes = dict.fromkeys(self._innermost_first[1:6], _BALANCED_SIZE)
            balanced = self._resize_case("special", sizes, small=True)
            groups.append([self._vary_values(balanced, signed, n) for n in _BALANCED_VARIATIONS])
        if all(operands[index].dtype != "float16" for index in reals):
            groups.append(list(self._list_wide_range_cases(signed)))
        if self._profile == "thorough":
            groups.append(
                [
                    self._vary_values(replace(self.base, differentiated=()), [index], name)
                    for index in inputs
                    for name in UNDEFINED_VARIATIONS
                ]
            )
        cases = [
            case
            for case in chain(*zip_longest(*groups))
            if case and {*case.variations, case.cotangent_variation} != {ORDINARY}
        ]
        yield from cases[: len(cases) // 2] if self._profile == "quick" else cases

    def _list_wide_range_cases(self, signed: Sequence[int]) -> Iterator[KernelCase]:
        """Yield the cases whose values are outside the range of float16."""
        # Tiny weights give tiny outputs, which an absolute threshold or a narrow buffer loses.
        yield self._vary_values(self.base, self._reals[1:], TINY)
        # An epsilon in the wrong place may show only if all factors of a product are tiny.
        yield self._vary_values(self.base, signed, TINY)
        yield self._vary_values(self.base, signed[:1], TINY)
        forward = replace(self.base, differentiated=())
        if self._profile == "thorough":
            yield self._vary_values(forward, signed, HUGE)
        yield self._vary_values(forward, signed[:1], BELOW_MASK_CONSTANT)
        for name in COTANGENT_VARIATIONS if self.base.differentiated else ():
            yield replace(self.base, scenario="special", cotangent_variation=name)

    def _list_multi_tile_cases(self, operand: int | None = None) -> list[KernelCase]:
        """Return a case that is long in the last axis of `operand`, or in each inner dimension."""
        indices = self._innermost_first[:_TILED_DIMENSION_COUNT]
        if operand is not None:
            last_axis = operand, len(self._space.operands[operand].shape) - 1
            indices = [
                i for i, dimension in enumerate(self._dimensions) if last_axis in dimension.axes
            ]
        return [self._resize_case("special", {i: _MULTI_TILE_SIZE}, small=True) for i in indices]

    def _list_huge_cases(self) -> Iterator[KernelCase]:
        batch_index, count = self._space.batch_index, len(self._space.operands)
        if batch_index is None or self._dimensions[batch_index].allowed.max is not None:
            return
        if all(axis == 0 and i < count for i, axis in self._dimensions[batch_index].axes):
            sizes = self._choose_sizes((1024, *_SMALL_SIZES[1:]), {batch_index: 3})
            size = prod(self._space.shape_model.compute_shapes(sizes)[0])
            layouts, repeat_count = (DENSE,) * (count + 1), HUGE_ELEMENTS // size + 2
            yield KernelCase(
                "huge", sizes, self.base.variations, layouts, (), repeat_count=repeat_count
            )
