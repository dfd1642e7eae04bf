"""The context in which one call is drawn, with the generators that every strategy uses."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np

from opconform.oracle.dialects.rule import Axis
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DTYPES, DType, Kind
from opconform.oracle.errors import Unspecified
from opconform.oracle.families.declaration import ELEMENTWISE, NORMALIZATION, SLICEWISE
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.generation.derivative_design import DerivativeDesign
from opconform.strategies.inputs.shapes import (
    BOUNDARY_LENGTHS,
    GRADIENT_SIZES,
    HIGH_RANKS,
    OMITTED,
    ShapeLimits,
    draw_axis,
    draw_gradient_size,
    draw_half_saturating_shape,
    draw_wide_row_shape,
)
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario, ScenarioSpec

Args = dict[str, Any]
"""The arguments of a call, by name."""

_FAST_PATH_SCALARS = (2, 0.5, -1, 0, 1, -0.5, 3, -2, 0.5)
"""Scalars for which libraries have separate code."""
_FAST_PATH_INTEGERS = [scalar for scalar in _FAST_PATH_SCALARS if scalar == int(scalar)]
_PYTHON_SCALAR_DTYPES = {
    Kind.BOOL: "bool",
    Kind.INTEGER: "int8",
    Kind.REAL: "float64",
    Kind.COMPLEX: "complex128",
}


def _coerce_to_rank(shape: Shape, rank: int) -> Shape:
    """Return `shape` with leading axes of size 1 added, or with its first axes merged."""
    if not rank:
        return ()
    shape = (1,) * (rank - len(shape)) + shape
    merged_count = len(shape) - rank + 1
    return (prod(shape[:merged_count]), *shape[merged_count:])


@dataclass(frozen=True)
class DrawContext:
    """The op, scenario and dtype that one call is drawn for, and the source of its choices."""

    source: ChoiceSource
    signature: Signature
    scenario: Scenario
    dtype: DType
    """The dtype of the first data operand."""
    shape_scenario: Scenario
    """The scenario whose shapes the call gets: `scenario`, or one of its `shape_scenarios`."""
    derivative: DerivativeDesign | None = None
    """Set for `jvp` and `second-order`. `scenario` is then `gradient`, whose operands they take."""

    @staticmethod
    def create(
        source: ChoiceSource, signature: Signature, scenario: Scenario, dtype: DType
    ) -> "DrawContext":
        """Return the context of a new call, with its shape scenario drawn."""
        shape_scenario = SCENARIO_SPECS[scenario].draw_shape_scenario(source) or scenario
        if SCENARIO_SPECS[scenario].modes:
            design = DerivativeDesign.draw(source, scenario)
            return DrawContext(source, signature, Scenario.GRADIENT, dtype, shape_scenario, design)
        return DrawContext(source, signature, scenario, dtype, shape_scenario)

    @property
    def spec(self) -> ScenarioSpec:
        return self.derivative.spec if self.derivative else SCENARIO_SPECS[self.scenario]

    def draw_shape(
        self, max_extent: int = BOUNDARY_LENGTHS[-1], max_rank: int = HIGH_RANKS[-1]
    ) -> Shape:
        """Return a shape of the scenario, within the ranks that the dialect or kernel accepts."""
        max_rank = min(max_rank, self.signature.dialect.max_rank or max_rank)
        if self.shape_scenario is not self.scenario:
            max_rank = min(max_rank, HIGH_RANKS[0])
        if self.scenario is Scenario.GRADIENT:
            shape = self._draw_gradient_shape(max_extent, max_rank)
        elif (
            self.scenario is Scenario.LARGE
            and self.dtype.is_half
            and not self.source.draw_one_in(3)
        ):
            shape = draw_half_saturating_shape(self.source, max_extent)
        else:
            shape_limits = ShapeLimits(max_extent, max_rank)
            shape = SCENARIO_SPECS[self.shape_scenario].draw_shape(self.source, shape_limits)
        limits = self.signature.limits
        if limits and limits.ranks:
            return _coerce_to_rank(shape, self.source.choose(limits.ranks))
        return shape

    def _draw_gradient_shape(self, max_extent: int, max_rank: int) -> Shape:
        """Return a shape that is small enough for the oracle to record every element."""
        op = self.signature.op
        is_rowwise = op.family in (SLICEWISE, NORMALIZATION)
        max_size = draw_gradient_size(self.source, is_rowwise=is_rowwise)
        if (op.foreach.op if op.foreach else op).family is ELEMENTWISE:
            # This reaches the body and the tail of a vectorized loop, and there is no other path.
            max_size = min(max_size, GRADIENT_SIZES[0])
        max_size = min(max_size, self.spec.max_derivative_size)
        limits = ShapeLimits(min(max_extent, max_size), max_rank, max_size)
        if self.shape_scenario is Scenario.LARGE and max_size > GRADIENT_SIZES[0]:
            # Few calls get this budget, so each uses all of it.
            return draw_wide_row_shape(self.source, limits.max_extent)
        shape = list(SCENARIO_SPECS[self.shape_scenario].draw_shape(self.source, limits))
        while prod(shape) > self.spec.max_derivative_size:
            axis = shape.index(max(shape))
            shape[axis] = max(shape[axis] // 2, min(shape[axis] - 1, 3))
        return tuple(shape)

    def draw_shape_with_min_rank(
        self, min_rank: int, max_extent: int = BOUNDARY_LENGTHS[-1]
    ) -> Shape:
        """Return a shape as `draw_shape` does, with short axes inserted to reach `min_rank`."""
        shape = list(self.draw_shape(max_extent, HIGH_RANKS[0]))
        while len(shape) < min_rank:
            extent = 1 if self.shape_scenario is Scenario.SIZE1 else self.source.choose((2, 3))
            shape.insert(self.source.draw_index(len(shape) + 1), extent)
        return tuple(shape)

    def draw_use_large_batch(self) -> bool:
        """Return whether the call should have a batch of `LARGE_BATCH_SIZE` tiny items."""
        return self.scenario is Scenario.LARGE and self.source.draw_one_in(12)

    def draw_array(
        self, shape: Shape, dtype: DType | None = None, *, along: Sequence[int] | None = None
    ) -> Array:
        """Return an array with the scenario's values. `along` names the axes of the op's slices."""
        source, domain = self.source.element_source, self.signature.op.domain
        return self.spec.array_generator(
            source, dtype or self.dtype, shape, along=along, domain=domain
        )

    def draw_axis(self, rank: int, *, scalar_has_axis: bool = False) -> Args:
        """Return an `axis` argument in a form that the dialect accepts, or {} to omit it."""
        signature = self.signature
        if (limits := signature.limits) and (limits.last_axis or limits.no_axis):
            return {"axis": -1} if limits.last_axis else {}
        forms = Axis.ANY & signature.rule.axis
        axis = draw_axis(self.source, rank, forms, scalar_has_axis=scalar_has_axis)
        return {} if axis is OMITTED else {"axis": axis}

    def draw_second_dtype(self) -> DType:
        """Return a dtype for another operand: most often that of the first."""
        if self.signature.rule.mixes_dtypes and self.source.draw_one_in(3):
            return self.source.choose(get_promotable_types(self.signature, self.dtype)[0])
        return self.dtype

    def draw_options(self) -> Args:
        """Return values for most parameters that declare `Choices`, and sometimes for `dtype=`."""
        source, signature = self.source, self.signature
        args = {}
        for name, choices in signature.op.choices.items():
            is_drawable = choices.valid and name in signature.parameters
            if is_drawable and (name in signature.required or not source.draw_one_in(4)):
                args[name] = source.choose(choices.valid)
        has_free_dtype = "dtype" in signature.parameters and "dtype" not in signature.op.choices
        if has_free_dtype and source.draw_one_in(4):
            floating_only = self.scenario is Scenario.GRADIENT
            args["dtype"] = source.choose(_get_dtype_choices(signature, self.dtype, floating_only))
        return args


@cache
def _get_dtype_choices(
    signature: Signature, input_dtype: DType, floating_only: bool
) -> list[DType | None]:
    """Return the values for `dtype=`, weighted towards the kind of `input_dtype`."""
    keeps_kind = floating_only or input_dtype.kind is Kind.COMPLEX
    min_kind = input_dtype.kind if keeps_kind else Kind.INTEGER
    dtypes = [dtype for dtype in signature.accepts if dtype.kind >= min_kind]
    return [None, *dtypes, *(dtype for dtype in dtypes * 3 if dtype.kind is input_dtype.kind)]


@cache
def get_promotable_types(signature: Signature, dtype: DType) -> tuple[list[DType], list[Kind]]:
    """Return the dtypes of arrays, and the kinds of Python scalars, that promote with `dtype`."""

    def make_vector(vector_dtype: DType) -> Array:
        return Array(vector_dtype, (0,), np.empty(0))

    def can_promote(other: Any) -> bool:
        with suppress(Unspecified):
            return signature.dialect.promote([make_vector(dtype), other]) in signature.accepts
        return False

    scalars = zip(Kind, (True, 1, 1.0, 1j), strict=True)
    kinds = [kind for kind, scalar in scalars if can_promote(scalar)]
    return [other for other in signature.accepts if can_promote(make_vector(other))], kinds


def draw_python_scalar(context: DrawContext, kind: Kind, other_operand: Array | None = None) -> Any:
    """Return a Python scalar of `kind`, which is sometimes an element of `other_operand`.

    Only such a tie shows that a comparison or a selection converted the scalar to a narrower type.
    """
    source = context.source
    # A call that is filled several times keeps its scalar, since a new one would be compiled again.
    if other_operand and other_operand.dtype.kind is kind and not source.is_refilled:
        elements = other_operand.flat
        if elements.size and source.draw_one_in(2 if context.scenario is Scenario.SPECIAL else 5):
            return elements.item(source.random.randrange(elements.size))
    is_wide_integer = kind is context.dtype.kind is Kind.INTEGER and context.dtype.bits == 64
    if is_wide_integer and context.scenario is Scenario.SPECIAL and not source.draw_one_in(3):
        return source.random.randrange(2**53, 2**62) | 1  # No float64 has this value.
    if kind is Kind.REAL and source.draw_one_in(2):
        return float(source.choose(_FAST_PATH_SCALARS))
    if kind is Kind.INTEGER and source.draw_one_in(2):
        return int(source.choose(_FAST_PATH_INTEGERS))
    if kind is context.dtype.kind and (kind is Kind.INTEGER or source.draw_one_in(2)):
        dtype = context.dtype
    else:
        dtype = DTYPES[_PYTHON_SCALAR_DTYPES[kind]]
    array = context.spec.array_generator(source, dtype, (), domain=context.signature.op.domain)
    return array.flat.tolist()[0]
