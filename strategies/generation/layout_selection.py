"""Choosing the memory layouts in which a call is run."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import prod
from random import Random
from typing import Any

from numpy.typing import NDArray

from opconform.oracle.dialects.array_api.rules import ARRAY_API
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.evaluation.call import Call
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import repeat_first_slice
from opconform.strategies.case import Case, Layouts
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.generation.levels import Factor
from opconform.strategies.generation.registry import OpStrategy
from opconform.strategies.inputs.memory_layouts import (
    BROADCAST,
    CHANNELS_LAST,
    CONTIGUOUS,
    LAYOUT_KINDS,
    POISON_NAMES,
    UNIT_STRIDES,
    Layout,
    get_possible_kinds,
    make_layout,
)
from opconform.strategies.inputs.shapes import HIGH_RANKS
from opconform.strategies.scenarios import Scenario, ScenarioSpec

_IMAGE_RANKS = (4, 5)
_NON_BROADCAST_KINDS = [kind for kind in LAYOUT_KINDS if kind != BROADCAST]
_CONTIGUOUS_KIND = "contiguous"
_MAX_FACTOR_COUNT = 4
"""The layouts of further arrays are drawn at random."""
_COARSE_LEVELS = {
    CHANNELS_LAST: "permuted",
    **dict.fromkeys(("stepped", "reversed", "offset", "padded", "mixed"), "sliced"),
}
"""The levels that stand for several kinds, in scenarios whose subject is not the layout."""


def _draw_constant_axes(random: Random, array: Array, core_rank: int = 0) -> set[int]:
    """Return one or two axes of `array` to give a stride of 0, never of the last `core_rank`."""
    outer_shape = array.shape[: -core_rank or None]
    candidates = [axis for axis, extent in enumerate(outer_shape) if extent != 1]
    return {random.choice(candidates), random.choice(candidates)} if candidates else set()


def _draw_use_broadcast(source: ChoiceSource, spec: ScenarioSpec) -> bool:
    """Return whether to make an operand constant along some axes, for a stride of 0."""
    return bool(spec.broadcast_odds and source.draw_one_in(spec.broadcast_odds))


def _draw_layout_kinds(random: Random, spec: ScenarioSpec, has_broadcast: bool) -> list[str]:
    """Return the kinds of layout to try besides the contiguous one."""
    broadcast_kinds = [BROADCAST] if has_broadcast else []
    kinds = random.sample(_NON_BROADCAST_KINDS, spec.strided_layout_count - len(broadcast_kinds))
    return kinds + broadcast_kinds + [UNIT_STRIDES] * spec.unit_stride_layout_count


def draw_strided_array(source: ChoiceSource, array: Array, spec: ScenarioSpec) -> NDArray[Any]:
    """Return `array` as a NumPy view in one of the layouts of a scenario."""
    random, constant_axes = source.random, set[int]()
    if _draw_use_broadcast(source, spec):
        constant_axes = _draw_constant_axes(random, array)
        array = repeat_first_slice(array, constant_axes)
    kinds = [BROADCAST] if constant_axes else _draw_layout_kinds(random, spec, False)
    layouts = [CONTIGUOUS] if spec.has_contiguous_layout else []
    layouts += [
        make_layout(random, kind, array.shape, constant_axes=constant_axes) for kind in kinds
    ]
    return source.choose(layouts).view(array)


def _draw_constant_operand(
    context: DrawContext, call: Call, strategy: OpStrategy
) -> tuple[Call, dict[str, set[int]]]:
    """Sometimes make one array constant along some axes. Return the call, and the axes by name."""
    if not _draw_use_broadcast(context.source, context.spec):
        return call, {}
    excluded = {*strategy.ordered_arguments, *strategy.contiguous_arguments}
    arrays = list(call.iter_arrays(call.args.keys() - excluded))
    if context.signature.op.mutates_operand:  # A destination must not have overlapping elements.
        arrays = arrays[1:]
    candidates = [
        (name, array)
        for name, array in arrays
        if max(array.shape, default=0) <= strategy.max_constant_extent
    ]
    if not candidates:
        return call, {}
    random = context.source.random
    chosen_name, array = random.choice(candidates)
    axes = _draw_constant_axes(random, array, strategy.core_rank)
    if not context.source.is_outline:
        constant = repeat_first_slice(array, axes)
        call = call.map_arrays(lambda name, array: constant if name == chosen_name else array)
    return call, {chosen_name: axes}


def _guess_result_shape(signature: Signature, call: Call, rank: int) -> Shape:
    """Return a shape of about the result's rank, to draw a destination's or cotangent's layout.

    The rank need not be exact, because a layout applies to any rank.
    """
    drops_axis = "keepdims" in signature.parameters and not call.args.get("keepdims")
    return (2,) * max(rank - drops_axis, 1)


def _draw_array_kinds(
    random: Random, kind: str, target_name: str, names: Iterable[str]
) -> dict[str, str]:
    """Return the layout `kind` for the array `target_name`, and kinds for some of the others."""
    is_uniform = kind in (UNIT_STRIDES, CHANNELS_LAST)
    strided_probability = 0.6 if is_uniform else 0.4
    return {
        name: kind
        if is_uniform or name == target_name or random.random() < 0.5
        else random.choice(LAYOUT_KINDS)
        for name in names
        if name == target_name or random.random() < strided_probability
    }


@lru_cache(maxsize=1024)
def _get_kinds_by_level(
    shape: Shape, is_constant: bool, negative_strides: bool, is_detailed: bool
) -> dict[str, list[str]]:
    """Return the kinds of layout that `shape` has, grouped by their level in a covering design."""
    kinds = get_possible_kinds(shape, is_constant=is_constant, negative_strides=negative_strides)
    kinds_by_level: dict[str, list[str]] = {}
    for kind in (_CONTIGUOUS_KIND, *kinds, *[UNIT_STRIDES] * (1 in shape)):
        level = kind if is_detailed else _COARSE_LEVELS.get(kind, kind)
        kinds_by_level.setdefault(level, []).append(kind)
    return kinds_by_level


class _LayoutSelector:
    """Turns the kinds of layout that were drawn for the arrays of a call into cases."""

    def __init__(
        self,
        context: DrawContext,
        call: Call,
        shapes: Mapping[str, Shape],
        constant_axes: Mapping[str, set[int]],
    ) -> None:
        self._source, self._call = context.source, call
        self._shapes, self._constant_axes = shapes, constant_axes
        self._negative_strides = context.signature.dialect.negative_strides
        is_detailed = not context.spec.has_contiguous_layout
        self._kinds_by_level = {
            name: _get_kinds_by_level(
                shape, bool(constant_axes.get(name)), self._negative_strides, is_detailed
            )
            for name, shape in shapes.items()
        }
        names = [*shapes]
        # The last names are those of the destination and the cotangent.
        del names[_MAX_FACTOR_COUNT - 1 : -1]
        self.options = {name: [*self._kinds_by_level[name]] for name in names}
        """The levels of each array that is a factor."""

    def _get_level(self, name: str, kind: str) -> str:
        """Return the level of the layout that `make_layout` returns for `kind`."""
        kinds_by_level = self._kinds_by_level[name]
        return next(
            level
            for actual_kind in (kind, "stepped", "offset")
            for level, kinds in kinds_by_level.items()
            if actual_kind in kinds
        )

    def make_contiguous_case(self, layouts: Layouts) -> Case:
        levels = tuple((Factor.LAYOUT, name, _CONTIGUOUS_KIND) for name in self.options)
        return Case(self._call, layouts, levels)

    def draw_strided_case(self, drawn_kinds: Mapping[str, str]) -> Case:
        """Return a case with `drawn_kinds`, except where a covering design selects other levels."""
        random, kinds = self._source.layout_random, dict(drawn_kinds)
        drawn = {
            name: self._get_level(name, kinds.get(name, _CONTIGUOUS_KIND)) for name in self.options
        }
        selected = self._source.select_layouts(self.options, drawn)
        for name, level in selected.items():
            if level != drawn[name]:
                kinds[name] = random.choice(self._kinds_by_level[name][level])
        layouts = {
            name: make_layout(
                random,
                kind,
                self._shapes[name],
                constant_axes=self._constant_axes.get(name, ()),
                negative_strides=self._negative_strides,
                # A kernel that uses wrong strides then writes into poison, and not into the heap.
                extra_margin=4 * max(map(prod, self._shapes.values())) if name == "out" else 0,
            )
            for name, kind in kinds.items()
            if kind != _CONTIGUOUS_KIND
        }
        levels = tuple((Factor.LAYOUT, name, level) for name, level in selected.items())
        # If every array is contiguous, a margin of poison still shows an out-of-bounds read.
        return Case(self._call, layouts or dict.fromkeys(self._shapes, Layout(margin=8)), levels)


def draw_layout_cases(context: DrawContext, call: Call, strategy: OpStrategy) -> list[Case]:
    """Return one case of `call` for each layout that the scenario tries, the contiguous one first.

    Each strided case has a kind of layout, and a target: the array that is drawn with that kind.
    """
    signature, spec = context.signature, context.spec
    call, constant_axes = _draw_constant_operand(context, call, strategy)
    shapes: dict[str, Shape] = {
        name: array.shape
        for name, array in call.iter_arrays()
        if name not in strategy.contiguous_arguments
    }
    rank = max(map(len, shapes.values()), default=0)
    has_layouts = call.out.fit != "empty" if call.out else bool(shapes)
    if rank > HIGH_RANKS[0] or not has_layouts:
        return [Case(call)]

    operand_names, broadcast_name = [*shapes], next(iter(constant_axes), None)
    destination = operand_names[0] if call.inplace else None
    if call.out:
        destination, shapes["out"] = "out", _guess_result_shape(signature, call, rank)
    if call.gradient:
        shapes["cotangent"] = _guess_result_shape(signature, call, rank)
        cotangent_rank = len(shapes["cotangent"])
        constant_axes["cotangent"] = {
            cotangent_rank + axis for axis in call.gradient.repeated if -axis <= cotangent_rank
        }
    # Neural-network layers have separate kernels for channels-last images.
    is_layer = not spec.has_invalid_calls and ARRAY_API.name not in signature.op.dialects
    images = [name for name, shape in shapes.items() if is_layer and len(shape) in _IMAGE_RANKS]
    has_strided_layouts = spec.strided_layout_count + spec.unit_stride_layout_count > 0
    if not (has_strided_layouts or images):
        return [Case(call)]
    selector = _LayoutSelector(context, call, shapes, constant_axes)
    if context.source.is_outline:
        context.source.select_layouts(selector.options, {})
        return [Case(call)]

    random = context.source.layout_random
    kinds = _draw_layout_kinds(random, spec, bool(broadcast_name))
    targets = [
        destination or (kind == BROADCAST and broadcast_name) or random.choice(operand_names)
        for kind in kinds
    ]
    if call.gradient:
        targets[0] = "cotangent"
        if constant_axes["cotangent"]:
            kinds[0] = BROADCAST
        if context.shape_scenario is Scenario.SIZE1:
            kinds[1] = UNIT_STRIDES
    if call.out and context.shape_scenario is Scenario.SIZE1:
        kinds[0] = UNIT_STRIDES
    if images:
        kinds.append(CHANNELS_LAST)
        targets.append(destination or random.choice(images))

    strided_cases = [
        selector.draw_strided_case(_draw_array_kinds(random, kind, target_name, shapes))
        for kind, target_name in zip(kinds, targets, strict=True)
    ]
    if not spec.has_contiguous_layout:
        return strided_cases
    # A margin of poison around the destination shows an out-of-bounds write.
    layouts = (
        {destination: Layout(margin=8, poison=random.choice(POISON_NAMES))} if destination else {}
    )
    return [selector.make_contiguous_case(layouts), *strided_cases]
