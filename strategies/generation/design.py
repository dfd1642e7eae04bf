"""The covering design of a cell: calls that have every required combination of levels.

1. The op's strategy draws outlines: calls without elements or layouts, which are cheap. The
   reference outlines do not depend on the seed, and define which combinations are feasible.
2. `CoveringArray` selects an outline for each row, and the levels that an outline leaves open: the
   dtype within its class, the class of values, and the layouts.
3. The strategy draws the call again from the same choices, now with elements from the seed.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf
from random import Random
from typing import NamedTuple

from hypothesis import strategies as st

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType
from opconform.strategies.case import Case
from opconform.strategies.generation.case_generation import draw_cases
from opconform.strategies.generation.choice_source import MAX_SEED
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.generation.covering_array import (
    Candidate,
    Combination,
    CoveringArray,
    Row,
)
from opconform.strategies.generation.design_sources import (
    OutlineSource,
    RefillSource,
    RowSource,
    Structure,
)
from opconform.strategies.generation.factors import (
    SENSITIVE_LEVEL,
    depends_on_exact_dtype,
    get_dtype_class,
    measure_levels,
)
from opconform.strategies.generation.follow_up_calls import add_follow_up_call
from opconform.strategies.generation.levels import Factor, Level, Requirements
from opconform.strategies.generation.requirements import get_requirements
from opconform.strategies.inputs.memory_layouts import BROADCAST
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

_MAX_OUTLINE_FACTOR = 4
"""There are at most this many times `Requirements.outline_count` reference outlines."""
_INSENSITIVE_COST = 1.5
_CONSTANT_OPERAND_COST = 3
"""An operand that can be broadcast is constant along an axis, in each of the call's layouts."""
_DTYPE_CLASS_COSTS = {"bool": 2, "integer": 1.2, "half": 1.2, "complex": 1.3}
"""Relative to float32 and float64, which have the tightest bounds and the most tuned kernels."""


class DesignSize(NamedTuple):
    """What a design must cover, and the limits on its size."""

    strength: int
    """1 requires each level, 2 also each pair of levels, and 3 also each triple."""
    min_call_count: int = 0
    """Rows with many new pairs are added to reach this. Repetitions of a row do not count."""
    max_row_count: float = inf
    fill_count: int = 0
    """If not 0, each row has one layout, and is repeated with this many sets of elements."""


class Design(NamedTuple):
    """The calls of a covering design, and what they are meant to cover."""

    calls: list[list[Case]]
    strength: int
    levels: Sequence[Level]
    """A `Combination` holds indices into this."""
    feasible: Sequence[Combination]
    """The required combinations, and all pairs."""
    required: Sequence[Combination]


class _Outline(NamedTuple):
    structure: Structure
    dtype: DType
    candidate: Candidate


def _estimate_cost(calls: Sequence[Sequence[Case]], levels: Sequence[Level], dtype: DType) -> float:
    """Return the time to check `calls`, divided by their chance to expose a fault."""
    size = sum(array.flat.size for _, array in calls[0][0].call.iter_arrays())
    relative_time = 1 + (len(calls) - 1) / 2 + size / 40_000
    degeneracy = 1 if SENSITIVE_LEVEL in levels else _INSENSITIVE_COST
    for kind, name, value in levels:
        if (kind, value) == (Factor.LAYOUT, BROADCAST) and name != "cotangent":
            degeneracy *= _CONSTANT_OPERAND_COST
    return relative_time * degeneracy * _DTYPE_CLASS_COSTS.get(get_dtype_class(dtype), 1)


class _DesignBuilder:
    def __init__(
        self, signature: Signature, scenario: Scenario, dtypes: Sequence[DType], fill_count: int
    ) -> None:
        self._signature, self._scenario, self._fill_count = signature, scenario, fill_count
        self._dtypes_by_class: dict[str, list[DType]] = {}
        for dtype in dict.fromkeys(dtypes):
            self._dtypes_by_class.setdefault(get_dtype_class(dtype), []).append(dtype)
        self._dtype_counts: Counter[DType] = Counter()
        self.outlines: list[_Outline] = []

    def _draw_calls(self, source: OutlineSource, dtype: DType) -> list[list[Case]]:
        source.is_refilled = bool(self._fill_count)
        context = DrawContext.create(source, self._signature, self._scenario, dtype)
        cases = draw_cases(context)
        source.is_follow_up = True
        return [cases] if self._fill_count else add_follow_up_call(context, cases)

    def _add_outline(self, structure: Structure, dtype: DType) -> None:
        source = OutlineSource(structure)
        calls = self._draw_calls(source, dtype)
        levels = measure_levels(self._signature, calls[0][0].call) + source.levels
        open_levels = source.open_levels
        dtype_level = (Factor.DTYPE, "", dtype.name)
        if dtype_level in levels and not any(map(depends_on_exact_dtype, levels)):
            levels.remove(dtype_level)
            similar_dtypes = self._dtypes_by_class[get_dtype_class(dtype)]
            open_levels += [(Factor.DTYPE, "", other.name) for other in similar_dtypes]
        cost = _estimate_cost(calls, [*levels, *open_levels], dtype)
        self.outlines.append(_Outline(structure, dtype, Candidate(levels, open_levels, cost)))

    def add_random_outline(self, random: Random, *, is_stratified: bool = False) -> None:
        classes = [*self._dtypes_by_class.values()]
        classes += [self._dtypes_by_class["real"]] if "real" in self._dtypes_by_class else []
        stratum, parity = divmod(len(self.outlines), 2)
        structure = Structure(
            random.getrandbits(63), not parity, stratum if is_stratified else None
        )
        dtypes = classes[(stratum + parity * len(classes) // 2) % len(classes)]
        self._add_outline(structure, random.choice(dtypes))

    def add_reference_outlines(self, requirements: Requirements) -> None:
        """Add outlines until enough successive ones have no new level that is required."""
        random, count = Random(str(self._scenario)), requirements.outline_count
        known_levels: set[Level] = set()
        stop = 2 * count
        while len(self.outlines) < stop:
            self.add_random_outline(random, is_stratified=True)
            new_levels = {*self.outlines[-1].candidate.levels} - known_levels
            known_levels |= new_levels
            if any(kind not in requirements.optional for kind, _, _ in new_levels):
                stop = min(max(stop, len(self.outlines) + count), count * _MAX_OUTLINE_FACTOR)

    def add_outlines_in_other_classes(self) -> None:
        """Redraw an outline of each level in each dtype class that does not have the level yet."""
        outlines = sorted(self.outlines, key=lambda outline: outline.candidate.cost)
        for dtypes in self._dtypes_by_class.values():
            known_levels = {
                level
                for outline in outlines
                if outline.dtype in dtypes
                for level in outline.candidate.levels
            }
            for outline in outlines:
                if not known_levels.issuperset(outline.candidate.levels):
                    known_levels.update(outline.candidate.levels)
                    self._add_outline(outline.structure, dtypes[0])

    def _select_dtype(self, array: CoveringArray, outline: _Outline, row: Row) -> DType:
        candidate = outline.candidate
        dtypes = sorted(
            self._dtypes_by_class[get_dtype_class(outline.dtype)],
            key=self._dtype_counts.__getitem__,
        )
        options = {(Factor.DTYPE, "", dtype.name): dtype for dtype in dtypes}
        if next(iter(options)) not in candidate.open_levels:
            return outline.dtype
        level = next((level for level in row.levels if level in options), None)
        mask = array.get_mask([*candidate.levels, *row.levels])
        open_mask = array.get_mask(candidate.open_levels)
        return options[level or array.select_level([*options], mask, open_mask)]

    def draw_row(self, array: CoveringArray, row: Row, random: Random) -> list[list[Case]]:
        """Return the calls of `row`, and add the levels that they have to `array`."""
        outline = self.outlines[row.candidate_index]
        dtype = self._select_dtype(array, outline, row)
        self._dtype_counts[dtype] += 1
        source = RowSource(
            array,
            outline.structure,
            outline.candidate,
            [*row.levels, (Factor.DTYPE, "", dtype.name)],
            random,
        )
        calls = self._draw_calls(source, dtype)
        if self._fill_count:
            index = (
                -1 if len(calls[0]) == 1 else SCENARIO_SPECS[self._scenario].has_contiguous_layout
            )
            has_elements = any(array.flat.size for _, array in calls[0][0].call.iter_arrays())
            for _ in range(self._fill_count - 1 if has_elements else 0):
                refill_source = RefillSource(outline.structure, source, random.getrandbits(63))
                calls += self._draw_calls(refill_source, dtype)
            calls = [[cases[index]] for cases in calls]
        calls[0] = [
            Case(case.call, case.layouts, (*case.levels, *source.levels)) for case in calls[0]
        ]
        call_levels = measure_levels(self._signature, calls[0][0].call)
        for case in calls[0]:
            array.add_row([*call_levels, *case.levels])
        return calls


@st.composite
def designs(
    draw: st.DrawFn,
    signature: Signature,
    scenario: Scenario,
    dtypes: Sequence[DType],
    size: DesignSize,
    randoms: st.SearchStrategy[Random],
) -> Design:
    """Generate covering designs. All those of one cell require the same combinations."""
    random, strength = Random(draw(randoms).randint(0, MAX_SEED)), size.strength
    builder = _DesignBuilder(signature, scenario, dtypes, size.fill_count)
    requirements = get_requirements(signature.op, scenario, strength)
    builder.add_reference_outlines(requirements)
    if strength > 1:
        builder.add_outlines_in_other_classes()
    reference_count = len(builder.outlines)
    # Rows with one outline share all that no factor measures, so few rows should.
    for _ in range(max(requirements.outline_count // 2, size.min_call_count // 2)):
        builder.add_random_outline(random)

    candidates = [outline.candidate for outline in builder.outlines]
    array = CoveringArray(candidates, reference_count, requirements, random)
    calls: list[list[Case]] = []
    row_count = 0
    while row_count < size.max_row_count:
        row = array.plan_required_row()
        if not row and len(calls) >= size.min_call_count * (size.fill_count or 1):
            break
        calls += builder.draw_row(array, row or array.plan_extra_row(), random)
        row_count += 1
    infeasible = {target for target in array.infeasible if not array.is_covered(target)}
    feasible, required = (
        [combination for combination in listed if combination not in infeasible]
        for listed in (array.feasible, array.required)
    )
    return Design(calls, strength, array.levels, feasible, required)
