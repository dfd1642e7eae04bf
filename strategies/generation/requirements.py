"""The combinations of levels that a covering design must have, by strength and scenario."""

from collections.abc import Collection
from typing import NamedTuple

from opconform.oracle.families.declaration import LINALG
from opconform.oracle.registry import Op
from opconform.strategies.generation.levels import ANY_FACTOR, Factor, Kinds, Requirements
from opconform.strategies.scenarios import Scenario

_DETAIL_FACTORS = (
    Factor.DTYPE,
    Factor.LENGTH_RANGE,
    Factor.SECOND_VALUES,
    Factor.VARIANT,
    Factor.SENSITIVE,
)
"""Factors that refine others, and are paired only in key combinations."""
_LENGTH_FACTORS = (Factor.LENGTH, Factor.LONG_AXIS, Factor.LONG_VALUES)
_AXIS_SPELLING_FACTORS = (Factor.AXIS_SIGN, Factor.AXIS_ORDER)

_SENSITIVE_LEVELS = (Factor.SENSITIVE, ANY_FACTOR)
"""Each level in a call where no degenerate operand hides a fault."""
_SENSITIVE_VALUES = (Factor.SENSITIVE, Factor.DTYPE, Factor.VALUES)
_DEGENERATE_SLICES = (Factor.SLICE_LENGTH, Factor.AXIS, Factor.OPTION)
"""An empty or one-element slice with each form of `axis`, with and without `keepdims`."""


class _Focus(NamedTuple):
    """The factors that matter most in a scenario. The defaults serve any new scenario."""

    minor_factors: Collection[str] = _LENGTH_FACTORS
    """These are the subject of another scenario. Strength 1 need not cover them, and strength 2
    covers their levels but not their pairs."""
    quick_combinations: Collection[Kinds] = (_SENSITIVE_LEVELS,)
    """Kinds of factor whose combinations every strength covers."""
    key_combinations: Collection[Kinds] = ()
    """Kinds of factor whose levels meet in reported bugs. Strength 3 covers them, and so does
    strength 2 for an op whose `call_count_factor` is not below 1."""
    quick_outline_count: int = 4
    """`Requirements.outline_count` at strength 1. Five outlines take as long as one check."""


_FOCUS = {
    Scenario.BASIC: _Focus(
        quick_combinations=[_SENSITIVE_LEVELS, (Factor.DTYPE,), (Factor.SENSITIVE, Factor.DTYPE)],
        key_combinations=[(Factor.DTYPE, ANY_FACTOR)],
        quick_outline_count=8,
    ),
    Scenario.EMPTY: _Focus(
        minor_factors=(*_LENGTH_FACTORS, Factor.VALUES, Factor.UNIT_AXIS, Factor.ASPECT),
        quick_combinations=[],
        key_combinations=[_DEGENERATE_SLICES],
    ),
    Scenario.SIZE1: _Focus(
        minor_factors=(*_LENGTH_FACTORS, Factor.VALUES),
        quick_combinations=[(Factor.VARIANT, Factor.DTYPE)],
        key_combinations=[_DEGENERATE_SLICES],
    ),
    Scenario.NONCONTIGUOUS: _Focus(
        minor_factors=(*_LENGTH_FACTORS, *_AXIS_SPELLING_FACTORS, Factor.VALUES, Factor.UNIT_AXIS),
        quick_combinations=[(Factor.SENSITIVE, Factor.LAYOUT)],
        key_combinations=[
            _SENSITIVE_LEVELS,
            *((Factor.LAYOUT, kind) for kind in (Factor.DTYPE, Factor.VALUES, Factor.LONG_AXIS)),
        ],
    ),
    Scenario.SPECIAL: _Focus(
        minor_factors=(*_LENGTH_FACTORS, *_AXIS_SPELLING_FACTORS, Factor.RANK, Factor.UNIT_AXIS),
        quick_outline_count=6,
        key_combinations=[
            (Factor.DTYPE, Factor.VALUES),
            (Factor.SECOND_VALUES, Factor.VALUES),
            # A special value takes other code in a vectorized loop than in its tail, or alone.
            (Factor.DTYPE_CLASS, Factor.VALUES, Factor.SIZE),
            (Factor.SENSITIVE, Factor.DTYPE, Factor.SLICE_LENGTH),
        ],
    ),
    Scenario.LARGE: _Focus(
        minor_factors=(
            *_AXIS_SPELLING_FACTORS,
            *(Factor.RANK, Factor.SIZE, Factor.UNIT_AXIS, Factor.SLICE_LENGTH, Factor.VALUES),
            *(Factor.OPERAND, Factor.OPERAND_DTYPE, Factor.OPTION, Factor.ASPECT),
            *(Factor.LAYOUT, Factor.LONG_VALUES),
        ),
        quick_combinations=[(Factor.SENSITIVE, Factor.LENGTH), (Factor.LAYOUT,)],
        key_combinations=[
            _SENSITIVE_LEVELS,
            # Counts, indices and accumulators overflow a narrow dtype.
            (Factor.DTYPE, Factor.LENGTH),
            (Factor.SENSITIVE, Factor.LENGTH_RANGE),
            (Factor.OPERAND, Factor.LENGTH),
            (Factor.OPTION, Factor.LENGTH),
            (Factor.LAYOUT, Factor.LENGTH),
            (Factor.LONG_VALUES, Factor.DTYPE_CLASS),
            (Factor.LONG_VALUES, Factor.LENGTH),
        ],
    ),
    Scenario.ERRORS: _Focus(minor_factors=(), quick_combinations=[(Factor.VARIANT,)]),
    Scenario.OUT: _Focus(
        minor_factors=(
            *_LENGTH_FACTORS,
            *_AXIS_SPELLING_FACTORS,
            *(Factor.VALUES, Factor.EMPTY_AXIS, Factor.UNIT_AXIS),
        ),
        quick_combinations=[(Factor.SENSITIVE, Factor.DESTINATION)],
        key_combinations=[_SENSITIVE_LEVELS],
    ),
    Scenario.GRADIENT: _Focus(
        minor_factors=(Factor.LONG_AXIS, *_AXIS_SPELLING_FACTORS),
        quick_combinations=[
            _SENSITIVE_LEVELS,
            (Factor.DTYPE,),
            # Among these is the gradient of an operand that is broadcast from extent 1 to 0.
            (Factor.OPERAND, Factor.GRADIENT),
            # The gradient of a weight is a sum over the rows, which is tiled if they are many.
            (Factor.SENSITIVE, Factor.GRADIENT, Factor.LONG_AXIS),
        ],
        key_combinations=[(Factor.DTYPE, Factor.VALUES)],
        quick_outline_count=16,
    ),
}


def get_requirements(op: Op, scenario: Scenario, strength: int) -> Requirements:
    """Return what a design of `strength` must cover for `op` under `scenario`."""
    minor_factors, quick_combinations, key_combinations, quick_outline_count = _FOCUS.get(
        scenario, _Focus()
    )
    unpaired = {*_DETAIL_FACTORS, *minor_factors}
    if strength == 1:
        return Requirements(1, unpaired, unpaired, quick_combinations, quick_outline_count)
    combinations = [*quick_combinations, *key_combinations]
    if strength == 2:
        if op.family is LINALG and scenario is Scenario.GRADIENT:
            # A derivative that is computed through the inverse fails at a singular matrix.
            combinations = quick_combinations = [*combinations, _SENSITIVE_VALUES]
        is_reduced = op.call_count_factor < 1  # The op is costly, or has little code to get wrong.
        return Requirements(2, (), unpaired, quick_combinations if is_reduced else combinations, 22)
    return Requirements(3, (), _DETAIL_FACTORS, [*combinations, (Factor.DTYPE, ANY_FACTOR)], 400)
