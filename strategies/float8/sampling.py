"""The calls of one op on float8 arrays: exhaustive tables, and draws from the op's strategy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import cycle, islice, product
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dialects.float8 import (
    CAST_OPS,
    COMPARISON_OPS,
    PREDICATE_OPS,
    list_argument_dtypes,
)
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind, float32
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.traits import DEFAULT_TRAITS
from opconform.strategies.case import Case, make_call
from opconform.strategies.float8.values import draw_from_values, get_all_values, get_cast_inputs
from opconform.strategies.generation.case_generation import draw_cases, is_scenario_applicable
from opconform.strategies.generation.choice_source import ChoiceSource, PackedChoiceSource
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.inputs.memory_layouts import AxisLayout, Layout
from opconform.strategies.scenarios import Scenario

_SHAPE_SCENARIOS = tuple(
    map(Scenario, ["basic", "large", "noncontiguous", "basic", "size1", "noncontiguous", "empty"])
)
"""The scenarios whose shapes and layouts the calls take in turn."""
_MAX_REDRAW_COUNT = 20
_COMPILE_COST = 10
"""A backend that compiles gets one call in this many."""
_ELEMENTWISE_POOL_SIZE = 12
"""The oracle evaluates each distinct combination of elements, so a large operand has few."""
_STEPPED = Layout((AxisLayout(step=2),))
"""It makes a library take its scalar loop, which converts by other code than the vectorized one."""


class _Float8Context(DrawContext):
    """Fills float8 arrays with any bit patterns, and a cast's source with rounding boundaries."""

    def draw_array(self, shape: Shape, dtype: DType | None = None, **options: Any) -> Array:
        dtype, target = dtype or self.dtype, self.signature.accepts[0]
        if not (dtype.is_float8 or (dtype.kind is Kind.REAL and dtype in self.signature.accepts)):
            return super().draw_array(shape, dtype, **options)
        generator, values = self.source.element_source.numpy_random, get_cast_inputs(dtype, target)
        if self.signature.op.family is ELEMENTWISE or not dtype.is_float8:
            values = generator.choice(values, _ELEMENTWISE_POOL_SIZE)
        return draw_from_values(generator, dtype, shape, values)


@cache
def _restrict_to(signature: Signature, *dtypes: DType) -> Signature:
    rule = signature.rule.but(accepts=dtypes)
    return replace(signature, rule=rule, dtypes=dtypes, float8_dtypes=())


def _make_vector(dtype: DType, values: NDArray[Any]) -> Array:
    return Array(dtype, values.shape, values)


def _make_cast(signature: Signature, values: Array, target: DType) -> list[Case]:
    args: Args = {"x": values, "dtype": target}
    if signature.op.name == "copy":
        args = {"x": _make_vector(target, np.ones(values.shape, target.numpy)), "values": values}
    call = make_call(signature.op, args)
    return [Case(call), Case(call, {signature.op.operands[-1]: _STEPPED})]


def _enumerate_casts(signature: Signature, fraction: float, random: Random) -> Iterator[list[Case]]:
    """Yield each cast between real floating dtypes, and `fraction` of the others."""
    partners = signature.cast_partners + signature.float8_dtypes
    for dtype, partner in product(signature.float8_dtypes, partners):
        is_required = partner.kind is Kind.REAL and signature.op.name == "astype"
        if not (is_required or partner is float32 or random.random() < fraction):
            continue
        yield _make_cast(signature, _make_vector(dtype, get_all_values(dtype)), partner)
        if partner.kind is not Kind.COMPLEX and not partner.is_float8:
            is_exhaustive = partner.bits == 16 and fraction > 1
            values = get_all_values(partner) if is_exhaustive else get_cast_inputs(partner, dtype)
            yield _make_cast(signature, _make_vector(partner, values), dtype)


def _make_comparison_table(dtype: DType, *, is_exhaustive: bool) -> Args:
    """Return all pairs, or each value with itself, its neighbours, its negation and specials."""
    first = np.arange(256)
    seconds = [first, first + 1, first - 1, first ^ 0x80]
    seconds += [np.full(256, bits) for bits in (range(256) if is_exhaustive else (0, 0x7F, 0x80))]
    values = get_all_values(dtype)
    columns = np.tile(values, len(seconds)), values[np.concatenate(seconds) % 256]
    return {"x1": _make_vector(dtype, columns[0]), "x2": _make_vector(dtype, columns[1])}


def _enumerate_tables(signature: Signature, fraction: float, random: Random) -> list[list[Case]]:
    op = signature.op
    if op.name in CAST_OPS:
        return list(_enumerate_casts(signature, fraction, random))
    tables: list[Args] = []
    for dtype in signature.float8_dtypes:
        if op.name in COMPARISON_OPS:
            tables.append(_make_comparison_table(dtype, is_exhaustive=fraction > 1))
        elif op.name in PREDICATE_OPS:
            tables.append({"x": _make_vector(dtype, get_all_values(dtype))})
    return [[Case(make_call(op, args))] for args in tables]


def draw_float8_cases(
    source: ChoiceSource, signature: Signature, dtype: DType, index: int | None = None
) -> list[Case]:
    """Return one call in the format `dtype`, in several layouts. `index` selects its scenario."""
    scenarios = [s for s in _SHAPE_SCENARIOS if is_scenario_applicable(signature, s)]
    scenario = source.choose(scenarios) if index is None else scenarios[index % len(scenarios)]
    partners = [other for other in signature.cast_partners if other.kind is not Kind.COMPLEX]
    dtypes = (dtype, source.choose(partners)) if partners else (dtype,)
    restricted = _restrict_to(signature, *dtypes)
    # A strategy may omit `dtype=`, or cast between two wider dtypes.
    for first_dtype in (source.choose(dtypes), *[dtype] * _MAX_REDRAW_COUNT):
        cases = draw_cases(_Float8Context(source, restricted, scenario, first_dtype, scenario))
        if dtype in list_argument_dtypes(cases[0].call.args):
            break
    return cases


def sample_float8_calls(
    signature: Signature, random: Random, count: int, enumerated_fraction: float, *, compiles: bool
) -> list[list[Case]]:
    """Return the op's tables, and about `count` random calls (fewer if `compiles`)."""
    formats = random.sample(signature.float8_dtypes, len(signature.float8_dtypes))
    calls = (
        draw_float8_cases(PackedChoiceSource(random), signature, dtype, index)
        for index, dtype in zip(range(max(count, len(_SHAPE_SCENARIOS))), cycle(formats))
    )
    if not compiles:
        return [*_enumerate_tables(signature, enumerated_fraction, random), *calls]
    valid_calls = (
        cases
        for cases in calls
        if not compute_expectation(signature, cases[0].call, DEFAULT_TRAITS).call_error
    )
    tables = _enumerate_tables(signature, enumerated_fraction / _COMPILE_COST, random)
    return [*tables, *islice(valid_calls, count // _COMPILE_COST + 1)]
