"""Array expressions that record themselves as the nodes of a program."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import DType, float32
from opconform.oracle.programs import rules
from opconform.oracle.programs.error_model import BIAS_PER_STEP
from opconform.oracle.programs.graph import Kind, Program, Rule, Value
from opconform.oracle.programs.noise import UNIFORM_DEVIATION
from opconform.oracle.programs.numpy_library import LIBRARY
from opconform.oracle.programs.precision import get_precision
from opconform.oracle.traits import Traits

Axes = tuple[int, ...]

_SCAN_VARIANCE_FACTOR = 4
"""The results of a scan share their partial sums, so their errors do not average out in an RMS."""
_ABSORBED_FRACTION = 0.5
"""The standard deviation of the loss, as a fraction of the terms that a sum can absorb."""


class ProgramBuilder:
    """Records a computation on `dtype`, in the arithmetic that `traits` declares."""

    def __init__(self, dtype: DType, traits: Traits, *, uses_matmul: bool) -> None:
        # A backend need not declare tensor cores. They affect only 16-bit and TF32 products.
        self.program = Program(LIBRARY, tensor_cores=True)
        self.dtype, self.traits = dtype, traits
        self.uses_tf32 = traits.tf32 and uses_matmul
        self.has_half_accumulator = dtype.is_half and traits.accumulates_in_half
        rounds_steps = traits.accumulates_in_half or traits.rounds_steps_to_half
        self.step_dtype = float32 if dtype.is_half and not rounds_steps else dtype
        """The dtype to which each intermediate result is rounded."""
        self.is_in_range = True
        """False once a 16-bit intermediate may overflow, be flushed or stagnate."""

    def add_constant(self, array: Any) -> "Term":
        array = np.asarray(array)
        return Term(self, self.program.add_constant(array), LIBRARY.import_array(array))

    def add_node(
        self,
        rule: Rule,
        function: Callable[..., Any],
        *operands: "Term",
        dtype: DType | None = None,
    ) -> "Term":
        """Return `function` of `operands`, stored in `dtype` (default: `step_dtype`)."""
        array = np.asarray(function(*(operand.array for operand in operands)))
        dtype = dtype or (self.step_dtype if array.dtype.kind == "c" else self.step_dtype.real)
        (index,) = self.program.add_node(
            rule.kind.name.lower(),
            rule,
            function,
            [operand.index for operand in operands],
            [Value(array.shape, dtype.name)],
        )
        if rule.kind not in (Kind.VIEW, Kind.EXACT, Kind.CAST):
            self.check_range(array)
        return Term(self, index, array)

    def check_range(self, array: NDArray[Any]) -> None:
        """Update `is_in_range` for an intermediate result with the values of `array`."""
        dtype = self.step_dtype
        if not dtype.is_half:
            return
        magnitudes = abs(array)
        may_be_flushed = self.traits.may_flush(dtype) and np.mean(
            (magnitudes > 0) & (magnitudes < dtype.smallest_normal)
        )
        if may_be_flushed or magnitudes.max() > dtype.max_value / 2:
            self.is_in_range = False

    def count_steps(self, term_count: int) -> int:
        """Return the number of independent roundings that has the error of a sum of these terms.

        A 16-bit accumulator is too coarse for its terms to randomize the rounding errors.
        """
        return _count_biased_steps(term_count) if self.has_half_accumulator else term_count


def _count_biased_steps(term_count: int) -> int:
    return max(term_count, round((BIAS_PER_STEP * term_count) ** 2))


@dataclass(frozen=True)
class Term:
    """A value of a program, with its elements in 64-bit floats."""

    builder: ProgramBuilder
    index: int
    array: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def apply(self, rule: Rule, function: Callable[..., Any], *others: "Term") -> "Term":
        return self.builder.add_node(rule, function, self, *others)

    def rearrange(self, function: Callable[[Any], Any], rule: Rule = rules.VIEW) -> "Term":
        """Return `function` of this term, which only moves elements. It keeps the dtype."""
        program = self.builder.program
        array = function(self.array)
        value = Value(array.shape, program.values[self.index].dtype)
        (index,) = program.add_node("rearrange", rule, function, [self.index], [value])
        return Term(self.builder, index, array)

    def reshape(self, *shape: int) -> "Term":
        return self.rearrange(lambda array: array.reshape(shape))

    def select(self, function: Callable[[Any], Any]) -> "Term":
        """As `rearrange`, for a `function` that may drop, repeat or zero elements."""
        return self.rearrange(function, rules.EXACT)

    def store(self, dtype: DType) -> "Term":
        """Return this term, rounded to `dtype`."""
        return self.builder.add_node(rules.CAST, np.asarray, self, dtype=dtype)

    def add_error(self, deviation: float) -> "Term":
        """Return this term with an absolute error of standard deviation `deviation`."""
        ulp = 2 * get_precision(self.builder.step_dtype.name).working.unit_roundoff
        rule = Rule(Kind.POINTWISE, absolute_ulps=deviation / (ulp * UNIFORM_DEVIATION))
        return self.apply(rule, np.asarray)

    def _to_term(self, other: "Term | float") -> "Term":
        return other if isinstance(other, Term) else self.builder.add_constant(float(other))

    def __add__(self, other: "Term | float") -> "Term":
        return self.apply(rules.ADDITION, np.add, self._to_term(other))

    def __sub__(self, other: "Term | float") -> "Term":
        return self.apply(rules.ADDITION, np.subtract, self._to_term(other))

    def __mul__(self, other: "Term | float") -> "Term":
        return self.apply(rules.get_product_rule(1, 1), np.multiply, self._to_term(other))

    def __truediv__(self, other: "Term | float") -> "Term":
        return self.apply(rules.get_product_rule(1, -1), np.divide, self._to_term(other))

    def __pow__(self, exponent: float) -> "Term":
        if exponent == 1:
            return self
        return self.apply(rules.get_product_rule(exponent), lambda array: array**exponent)

    def __abs__(self) -> "Term":
        if self.array.dtype.kind == "c":
            return self.apply(rules.FUNCTIONS["hypot"], np.abs)
        return self.select(np.abs)

    def square_magnitude(self) -> "Term":
        return (abs(self) if self.array.dtype.kind == "c" else self) ** 2

    def exp(self) -> "Term":
        return self.apply(rules.FUNCTIONS["exp"], np.exp)

    def log(self) -> "Term":
        return self.apply(rules.FUNCTIONS["log"], np.log)

    def count_elements(self, axes: Axes) -> int:
        return prod(self.shape[axis] for axis in axes)

    def sum(self, axes: Axes) -> "Term":
        """Return the sum along `axes`, which keep an extent of 1."""
        rule = self._get_sum_rule(self._count_sum_steps(axes))
        return self.apply(rule, partial(np.sum, axis=axes, keepdims=True))

    def mean(self, axes: Axes, divisor: float | None = None) -> "Term":
        """Return the sum along `axes`, divided by `divisor` (default: the number of terms)."""
        divisor = divisor or self.count_elements(axes)
        if not self.builder.step_dtype.is_half:
            return self.sum(axes) / divisor
        # A 16-bit mean may round each term over the divisor, or else the sum and the quotient.
        self.builder.check_range(self.array.sum(axes))
        return (self / divisor).sum(axes) * 1

    def cumulative_sum(self, axis: int) -> "Term":
        rule = self._get_sum_rule(_SCAN_VARIANCE_FACTOR * self._count_sum_steps((axis,)))
        return self.apply(rule, partial(np.cumsum, axis=axis))

    def chain(
        self, function: Callable[[Any], Any], step_count: int, *, logarithmic: bool = False
    ) -> "Term":
        """Return `function`, which is a product or a logarithmic sum of `step_count` elements."""
        rule = rules.get_chain_rule(step_count, logarithmic=logarithmic)
        precision = get_precision(self.builder.step_dtype.name)
        factor = precision.unit_roundoff / precision.working.unit_roundoff
        return self.apply(
            replace(rule, ulps=rule.ulps * factor, absolute_ulps=rule.absolute_ulps * factor),
            function,
        )

    def contract(
        self, other: "Term", function: Callable[[Any, Any], Any], term_count: int
    ) -> "Term":
        """Return the bilinear `function`, each of whose results sums `term_count` products."""
        builder = self.builder
        rule = replace(
            rules.get_contraction_rule(builder.count_steps(term_count), tf32=builder.uses_tf32),
            accumulates_in_storage=builder.has_half_accumulator,
        )
        return self.apply(rule, function, other)

    def __matmul__(self, other: "Term") -> "Term":
        return self.contract(other, np.matmul, self.shape[-1])

    def _get_sum_rule(self, step_count: int) -> Rule:
        accumulates_in_storage = self.builder.has_half_accumulator
        return Rule(Kind.SUM, term_count=step_count, accumulates_in_storage=accumulates_in_storage)

    def _count_sum_steps(self, axes: Axes) -> int:
        """Return `count_steps` for a sum along `axes`, increased where its rounding is biased.

        A sequential sum absorbs the terms below half an ULP of its accumulator. It rounds all
        terms in one direction if they differ by less than an ULP.
        """
        builder, term_count = self.builder, self.count_elements(axes)
        if builder.has_half_accumulator:
            if term_count * builder.dtype.epsilon > 2 and (self.array >= 0).all():
                builder.is_in_range = False  # the sum may stop growing at a fraction of its value
            return builder.count_steps(term_count)
        roundoff = get_precision(builder.step_dtype.name).working.unit_roundoff
        half_ulp = roundoff * abs(self.array.sum(axes, keepdims=True))
        if (self.array.std(axes, keepdims=True) < 2 * half_ulp).any():
            return _count_biased_steps(term_count)
        magnitudes = abs(self.array)
        absorbed = magnitudes.sum(axes, keepdims=True, where=magnitudes < half_ulp)
        loss = _ABSORBED_FRACTION * float(np.nan_to_num(absorbed / half_ulp).max())
        return term_count + round((loss / UNIFORM_DEVIATION) ** 2)
