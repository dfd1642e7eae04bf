"""The scenarios: classes of input that every op is tested with.

To add one, add a member to `Scenario` and its record to `SCENARIO_SPECS`. A new shape generator
goes in `inputs/shapes.py`, and a new value generator in `inputs/elements.py`.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from opconform.oracle.dense.bound import has_dense_formula
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import FLOAT8, DTypes
from opconform.oracle.errors import lookup_name
from opconform.oracle.modes import SECOND_ORDER_MODES, Mode
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.inputs.dense_values import draw_dense_array, draw_dense_shape
from opconform.strategies.inputs.elements import draw_array
from opconform.strategies.inputs.shapes import (
    ShapeGenerator,
    ShapeLimits,
    draw_empty_shape,
    draw_large_shape,
    draw_noncontiguous_shape,
    draw_ordinary_shape,
    draw_size1_shape,
    draw_special_values_shape,
)


class Scenario(StrEnum):
    """A class of input. One op under one scenario is a cell of the suite."""

    BASIC = "basic"
    EMPTY = "empty"
    SIZE1 = "size1"
    NONCONTIGUOUS = "noncontiguous"
    SPECIAL = "special"
    LARGE = "large"
    DENSE = "dense"
    ERRORS = "errors"
    OUT = "out"
    GRADIENT = "gradient"
    JVP = "jvp"
    SECOND_ORDER = "second-order"
    FLOAT8 = "float8"
    HUGE = "huge"


@dataclass(frozen=True, kw_only=True)
class ScenarioSpec:
    """How the cases of one scenario are generated.

    A field named `..._odds` is the n of "one call in n", and 0 means never.
    """

    call_count: int
    """Calls per op in the standard profile, unless its covering design needs more."""
    min_call_count: int = 0
    """Calls that a small profile keeps for an op with axes or options, since such an op fails in
    combinations of those."""
    min_call_count_factor: float = 0
    """A lower limit for an op's `call_count_factor`."""
    simple_op_factor: float = 1
    """An upper limit for that factor, for an elementwise op with no options and few operands."""
    applies_to: Callable[[Signature], bool] = lambda signature: True
    """Whether a signature has the features that the scenario tests."""
    is_generated: bool = True
    """False if the inputs are fixed and built on the backend, so that no strategy draws them."""
    has_invalid_calls: bool = False
    """Each call is made invalid by a mutator, so an op without mutators has no cases."""
    shape_generator: ShapeGenerator = draw_ordinary_shape
    shape_scenarios: Sequence[Scenario] = ()
    """If not empty, each call uses the shape generator of one of these. Repeats add weight."""
    array_generator: Callable[..., Array] = draw_array
    """Fills an array. It takes the arguments of `draw_array`."""
    strided_layout_count: int = 0
    """Strided layouts in which each call is run."""
    unit_stride_layout_count: int = 0
    """Further layouts, which differ only in the strides of the axes of size 1."""
    has_contiguous_layout: bool = True
    """Each call is also run with contiguous operands."""
    broadcast_odds: int = 0
    """For making one operand constant along some axes, which then get a stride of 0."""
    aliasing_odds: int = 0
    """For passing one array as both operands, for which libraries have fast paths."""
    follow_up_odds: int = 0
    """For adding a similar call that exposes a stale cache."""
    needs_every_dtype: bool = True
    """False if the faults are in code that most dtypes share, so a small profile may skip some."""
    modes: Sequence[Mode] = ()
    """The modes of differentiation, for a scenario that takes the operands of `gradient` in another
    mode. `generation/derivative_sampling.py` chooses its calls."""
    max_derivative_size: int = sys.maxsize
    """Limits the element count of an operand that is differentiated."""
    max_strength: int = 3
    """Limits the strength of the covering design. With 0, `sample_calls` gives all the calls."""

    def draw_shape_scenario(self, source: ChoiceSource) -> Scenario | None:
        """Return one of `shape_scenarios`, or None if the scenario has a generator itself."""
        return source.choose(self.shape_scenarios) if self.shape_scenarios else None

    def draw_shape(self, source: ChoiceSource, limits: ShapeLimits) -> Shape:
        scenario = self.draw_shape_scenario(source)
        spec = SCENARIO_SPECS[scenario] if scenario else self
        return tuple(spec.shape_generator(source, limits))


def _has_destination(signature: Signature) -> bool:
    return bool(signature.rule.out or signature.rule.inplace)


def _has_dense_calls(signature: Signature) -> bool:
    return has_dense_formula(signature.op) and any(dtype.is_floating for dtype in signature.accepts)


def _has_floating_gradient(signature: Signature) -> bool:
    return signature.has_gradient and any(dtype.is_floating for dtype in signature.accepts)


def _has_float8_variant(signature: Signature) -> bool:
    return bool(signature.float8_dtypes) and signature.op.dtypes != FLOAT8


def get_scenario_dtypes(signature: Signature, scenario: Scenario) -> DTypes:
    """Return the dtypes that the op's data operands have under `scenario`."""
    if scenario is not Scenario.FLOAT8:
        return signature.accepts
    has_cases = _has_float8_variant(signature)
    return signature.float8_dtypes + signature.cast_partners if has_cases else ()


SCENARIO_SPECS = {
    Scenario.BASIC: ScenarioSpec(
        call_count=440,
        simple_op_factor=0.4,
        min_call_count=56,
        aliasing_odds=8,
        follow_up_odds=4,
    ),
    Scenario.EMPTY: ScenarioSpec(
        call_count=50,
        min_call_count=10,
        shape_generator=draw_empty_shape,
        strided_layout_count=2,
        broadcast_odds=4,
        needs_every_dtype=False,
    ),
    Scenario.SIZE1: ScenarioSpec(
        call_count=50,
        min_call_count=10,
        shape_generator=draw_size1_shape,
        strided_layout_count=1,
        unit_stride_layout_count=2,
        needs_every_dtype=False,
    ),
    Scenario.NONCONTIGUOUS: ScenarioSpec(
        call_count=45,
        min_call_count=10,
        shape_generator=draw_noncontiguous_shape,
        strided_layout_count=6,
        has_contiguous_layout=False,
        broadcast_odds=2,
        needs_every_dtype=False,
    ),
    Scenario.SPECIAL: ScenarioSpec(
        call_count=400,
        simple_op_factor=0.5,
        min_call_count=56,
        shape_generator=draw_special_values_shape,
        array_generator=partial(draw_array, special=True),
        strided_layout_count=1,
        aliasing_odds=8,
    ),
    Scenario.LARGE: ScenarioSpec(
        call_count=50,
        min_call_count=16,
        shape_generator=draw_large_shape,
        strided_layout_count=2,
        broadcast_odds=6,
        # Only past some size does a backend cache a workspace or a packed operand.
        follow_up_odds=7,
    ),
    # `strategies/dense/` chooses its calls. The generators here serve the public strategies.
    Scenario.DENSE: ScenarioSpec(
        call_count=36,
        min_call_count=14,
        applies_to=_has_dense_calls,
        shape_generator=draw_dense_shape,
        array_generator=draw_dense_array,
        max_strength=0,
    ),
    Scenario.ERRORS: ScenarioSpec(
        call_count=30,
        has_invalid_calls=True,
        max_strength=1,
        needs_every_dtype=False,
    ),
    Scenario.OUT: ScenarioSpec(
        call_count=50,
        min_call_count=14,
        applies_to=_has_destination,
        shape_scenarios=(
            *([Scenario.BASIC] * 4 + [Scenario.EMPTY, Scenario.SIZE1]) * 3,
            Scenario.LARGE,
        ),
        strided_layout_count=2,
        aliasing_odds=8,
        needs_every_dtype=False,
    ),
    Scenario.GRADIENT: ScenarioSpec(
        call_count=140,
        simple_op_factor=0.5,
        min_call_count=60,
        applies_to=_has_floating_gradient,
        shape_scenarios=(
            *[Scenario.BASIC] * 7,
            *[Scenario.EMPTY, Scenario.SIZE1] * 3,
            Scenario.SIZE1,
            *[Scenario.LARGE] * 2,
        ),
        # The tape records each element separately, so repeated values save the oracle nothing.
        array_generator=partial(draw_array, repeat_values=False),
        strided_layout_count=3,
        broadcast_odds=6,
    ),
    Scenario.JVP: ScenarioSpec(
        call_count=33,
        # There is only one mode, and a single call may lie outside the op's domain.
        min_call_count_factor=0.2,
        min_call_count=6,
        applies_to=_has_floating_gradient,
        shape_scenarios=(*[Scenario.BASIC] * 6, Scenario.EMPTY, Scenario.SIZE1),
        strided_layout_count=2,
        broadcast_odds=6,
        modes=(Mode.FORWARD,),
        max_derivative_size=36,
        max_strength=0,
    ),
    Scenario.SECOND_ORDER: ScenarioSpec(
        call_count=51,
        min_call_count=10,
        applies_to=_has_floating_gradient,
        shape_scenarios=(*[Scenario.BASIC] * 6, Scenario.EMPTY, Scenario.SIZE1),
        strided_layout_count=2,
        broadcast_odds=6,
        modes=SECOND_ORDER_MODES,
        max_derivative_size=16,
        max_strength=0,
    ),
    # The calls come from `strategies/float8/`, with the shapes and layouts of other scenarios.
    Scenario.FLOAT8: ScenarioSpec(call_count=56, applies_to=_has_float8_variant, max_strength=0),
    # More than 2**31 elements.
    Scenario.HUGE: ScenarioSpec(call_count=0, is_generated=False),
}


def find_scenario(name: str) -> Scenario:
    """Return the scenario called `name`, or raise ValueError with the closest names."""
    return lookup_name("scenario", name, {scenario.value: scenario for scenario in Scenario})
