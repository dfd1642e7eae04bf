"""The calls of one cell: a covering design, then random calls, then the enumerated ones."""

from collections.abc import Collection
from math import sqrt
from random import Random
from typing import NamedTuple

from hypothesis import strategies as st

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.ops.special import SPECIAL_FUNCTIONS
from opconform.strategies.generation.design import Design, DesignSize, designs
from opconform.strategies.generation.registry import get_op_strategy
from opconform.strategies.generation.sampling import (
    Calls,
    get_fill_count,
    get_weighted_dtypes,
    run_strategy,
    sample_calls,
)
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

PROFILE_STRENGTHS = {"quick": 1, "standard": 2, "thorough": 3}

MAX_NARROW_FRACTION = 0.5
"""A selection of at most this part of the dtypes keeps too few rows of a design, so each of its
dtypes gets a further design."""

_MIN_RANDOM_FRACTION = 0.15
"""The part of a cell's call count that is drawn at random, however large a pairwise design is.
These calls have the weights of the strategies, and differ the most between seeds."""
_FORMS_PER_ROOT_CALL = 8
"""A compiling backend gets at most this many forms of call, times the root of the call count."""
_FORM_COST_PER_SECOND = 4.5
"""Keeps an op near two minutes of compilation in the standard profile, however slow each is."""
_FILLS_PER_STRENGTH = 3


class CellSample(NamedTuple):
    """All calls of a cell, and the covering design among them if the cell has one."""

    calls: Calls
    design: Design | None = None


def get_cell_strength(signature: Signature, scenario: Scenario, strength: int) -> int:
    """Return the strength of a cell's design in a profile of `strength`, or 0 for no design."""
    op, op_strategy = signature.op, get_op_strategy(signature.op)
    if op_strategy and op_strategy.enumerate_all:
        return 0
    is_elementwise_foreach = op.foreach and op.foreach.op.family is ELEMENTWISE
    if op.alias_of or op.name in SPECIAL_FUNCTIONS or (is_elementwise_foreach and strength > 1):
        # Another op has the same formula or elementwise loop, and is covered at full strength.
        strength = max(strength - 1, 0)
    return min(strength, SCENARIO_SPECS[scenario].max_strength)


def get_form_count(call_count: int, compile_seconds: float) -> int:
    """Return how many distinct forms of call a cell gets, if each takes `compile_seconds`."""
    max_count = _FORMS_PER_ROOT_CALL * sqrt(call_count)
    return max(round(max_count / (1 + _FORM_COST_PER_SECOND * compile_seconds)), 1)


def sample_cell(
    signature: Signature,
    scenario: Scenario,
    seed: int,
    count: int,
    strength: int,
    enumerated_fraction: float = 0,
    compile_seconds: float = 0,
    required_dtypes: Collection[str] = (),
) -> CellSample:
    """Return a design of `strength`, further calls up to `count`, and the enumerated calls.

    A backend that takes `compile_seconds` for each new form of call gets a design's first rows,
    each in one layout and with several sets of elements. `sample_calls` has the other parameters.
    """
    # A compiling backend gets too few calls for those of an alias to be left to chance.
    is_compiled_alias = compile_seconds and signature.op.alias_of and strength == 1
    strength = get_cell_strength(signature, scenario, 2 if is_compiled_alias else strength)
    design, random_count, selected_calls = None, count, Calls()
    if strength:
        if compile_seconds:
            form_count = get_form_count(count, compile_seconds)
            if signature.op.name in SPECIAL_FUNCTIONS:
                form_count = 1  # Each kernel is large, and the sweeps have every dtype.
            fill_count = get_fill_count(
                scenario, max(count // form_count, _FILLS_PER_STRENGTH * strength)
            )
            min_count = form_count if strength > 1 else min(count, form_count)
            size = DesignSize(1, min_count, form_count, fill_count)
        else:
            size = DesignSize(strength, count if strength == 1 else 0)
        dtypes = get_weighted_dtypes(signature, scenario)
        key = f"{seed} {signature.op.name} {scenario} design"
        design = run_strategy(designs(signature, scenario, dtypes, size, st.just(Random(key))))
        selected_dtypes = [
            dtype for dtype in dict.fromkeys(dtypes) if dtype.name in required_dtypes
        ]
        if not compile_seconds and len(selected_dtypes) <= MAX_NARROW_FRACTION * len(set(dtypes)):
            for dtype in selected_dtypes:
                randoms = st.just(Random(f"{key} {dtype.name}"))
                strategy = designs(signature, scenario, [dtype], DesignSize(strength), randoms)
                selected_calls += run_strategy(strategy).calls
        random_count = 0
        if size.strength > 1:
            random_count = max(count - len(design.calls), round(count * _MIN_RANDOM_FRACTION))
    calls = sample_calls(
        signature,
        scenario,
        seed,
        random_count,
        enumerated_fraction,
        compile_seconds,
        required_dtypes,
        design_calls=[*design.calls, *selected_calls] if design else (),
    )
    return CellSample(calls, design)
