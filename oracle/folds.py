"""Sums, products and extrema of many scalars, with error bounds that hold for any order."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from gmpy2 import is_finite, is_integer

from opconform.oracle.scalar.bounded import (
    COMPLEX_MULTIPLY_ULPS,
    CORRECTLY_ROUNDED,
    NAN,
    Scalar,
    add_rounding_error,
    conjugate_unrecorded,
    get_finite_magnitude,
    record_step,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number, get_current_arithmetic
from opconform.oracle.scalar.subgradients import record_tie
from opconform.oracle.scalar.tape import Pullback, get_recording_tape

_get_value = attrgetter("value")


def _is_exact_integer(x: Scalar) -> bool:
    return not x.error and is_integer(x.value.real) and is_integer(x.value.imag)


class SumAccumulator:
    """A running sum and its error bound.

    In any order, the error of n terms is at most (n − 1) · u · Σ|x|: Jeannerod and Rump (2013).
    """

    def __init__(self) -> None:
        self.arithmetic = get_current_arithmetic()
        self.value: Number = to_scalar(0).value
        self.term_count = 0
        self.absolute_sum = self.propagated_error = ZERO
        self.all_integers = True
        self.may_be_nonfinite = False

    def accumulate(self, x: Scalar, count: int = 1) -> None:
        """Add `count` terms that equal `x`."""
        value, error = x.value, x.error
        if self.arithmetic.is_integer:
            self.value += value * count
            return
        if error or not value == ZERO:  # noqa: SIM201 (as in `Scalar.__bool__`)
            self.term_count += count
        magnitude = get_finite_magnitude(value)
        if count > 1:
            value, magnitude, error = value * count, magnitude * count, error * count
        self.value += value
        self.absolute_sum += magnitude
        self.propagated_error += error
        self.all_integers = self.all_integers and not error and _is_exact_integer(x)
        self.may_be_nonfinite = self.may_be_nonfinite or x.may_overflow

    def get_result(self) -> Scalar:
        arithmetic, error = self.arithmetic.accumulator or self.arithmetic, self.propagated_error
        # Integers whose magnitudes fit the significand are added without rounding.
        is_exact = self.all_integers and self.absolute_sum <= arithmetic.max_exact_integer
        if self.term_count > 1 and not is_exact:
            error += (self.term_count - 1) * (arithmetic.epsilon / 2 * (self.absolute_sum + error))
            error += (self.term_count - 1) * arithmetic.underflow_error
        may_overflow = self.absolute_sum + error > arithmetic.max_value
        may_be_nonfinite = self.may_be_nonfinite or (may_overflow and self.term_count > 2)
        if self.arithmetic.accumulator:
            return add_rounding_error(self.value, error, CORRECTLY_ROUNDED, may_be_nonfinite)
        return Scalar(self.value, error, may_be_nonfinite, may_overflow)


class ProductAccumulator:
    """A running product and its error bound.

    Each factor adds a relative error. The order only determines what overflows or underflows.
    """

    def __init__(self) -> None:
        self.arithmetic = get_current_arithmetic()
        self.value: Number = to_scalar(1).value
        self.factor_count = 0
        # The magnitude of the finite factors' product, without and with their errors.
        self.magnitude = self.max_magnitude = ONE
        # The largest and the smallest magnitude of a partial product, in any order.
        self.max_partial = self.min_partial = ONE
        self.all_integers = True
        self.is_complex = self.may_be_nonfinite = False

    def accumulate(self, x: Scalar, count: int = 1) -> None:
        """Multiply by `count` factors that equal `x`."""
        self.value *= x.value if count == 1 else x.value**count
        if self.arithmetic.is_integer:
            if abs(self.value) >= 2**65:
                # Reduce modulo 2**64 to bound the size, then add 2**64 so that the value still
                # overflows every integer dtype.
                self.value = self.value % 2**64 + 2**64
            return
        self.is_complex = self.is_complex or x.is_complex
        if x.may_overflow or (x.is_complex and not x.is_finite):
            self.may_be_nonfinite = True
        self.all_integers = self.all_integers and _is_exact_integer(x)
        magnitude = abs(x.value)
        self.factor_count += count if magnitude != 1 or not _is_exact_integer(x) else 0
        if not x.is_finite:
            self.max_magnitude *= INFINITY if x.error == INFINITY else ONE
            return
        self.magnitude *= magnitude**count
        self.max_magnitude *= (magnitude + x.error) ** count
        self.max_partial *= max(ONE, magnitude + x.error) ** count
        self.min_partial *= min(ONE, magnitude or ONE) ** count

    def get_result(self) -> Scalar:
        arithmetic = self.arithmetic
        if not is_finite(self.max_magnitude):
            return Scalar(self.value, INFINITY)
        error = self.max_magnitude - self.magnitude
        is_exact = self.all_integers and self.max_partial <= arithmetic.max_exact_integer
        if self.factor_count > 1 and not is_exact:
            ulps = COMPLEX_MULTIPLY_ULPS if self.is_complex else CORRECTLY_ROUNDED
            growth = (1 + arithmetic.epsilon * ulps) ** (self.factor_count - 1)
            error += self.max_magnitude * (growth - 1)
        underflows = self.min_partial < arithmetic.smallest_normal and self.factor_count > 1
        if underflows and self.max_magnitude:
            error += self.factor_count * arithmetic.underflow_error * self.max_partial
        overflows = self.max_partial > arithmetic.max_value
        nonfinite = self.may_be_nonfinite or (
            overflows and (self.factor_count > 2 or self.is_complex)
        )
        if not is_finite(self.value):
            has_inexact_zero = self.magnitude == 0 and self.max_magnitude > 0
            return Scalar(self.value, ZERO, nonfinite or underflows or has_inexact_zero)
        may_overflow = self.max_magnitude + error > arithmetic.max_value
        return Scalar(self.value, error, nonfinite, may_overflow)


def _fold(accumulator: SumAccumulator | ProductAccumulator, xs: Sequence[Scalar]) -> Scalar:
    counts = dict.fromkeys(xs, 1)  # a `Counter` takes longer to create than a few terms to add
    for x, count in (counts if len(counts) == len(xs) else Counter(xs)).items():
        accumulator.accumulate(x, count)
    return accumulator.get_result()


def _scan(accumulator: SumAccumulator | ProductAccumulator, xs: Sequence[Scalar]) -> list[Scalar]:
    results = []
    for x in xs:
        accumulator.accumulate(x)
        results.append(accumulator.get_result())
    return results


def record_prefix_steps(
    results: list[Scalar], pullback: Pullback, xs: Sequence[Scalar]
) -> list[Scalar]:
    """Record each result of a scan as one step from its prefix, so that no order is assumed."""
    if not get_recording_tape():
        return results
    return [record_step(y, pullback, xs[:count]) for count, y in enumerate(results, 1)]


def _sum_pullback(g: Scalar, y: Scalar, *xs: Scalar) -> list[Scalar]:
    return [g] * len(xs)


def _product_pullback(g: Scalar, y: Scalar, *xs: Scalar) -> list[Scalar]:
    """Each derivative is the product of the other factors. Libraries use y / x unless x is 0."""
    derivatives = (y / x if x else product(xs[:i] + xs[i + 1 :]) for i, x in enumerate(xs))
    return [g * conjugate_unrecorded(derivative) for derivative in derivatives]


def total(xs: Sequence[Scalar]) -> Scalar:
    """Return the sum of `xs`."""
    return record_step(_fold(SumAccumulator(), xs), _sum_pullback, xs)


def product(xs: Sequence[Scalar]) -> Scalar:
    """Return the product of `xs`."""
    return record_step(_fold(ProductAccumulator(), xs), _product_pullback, xs)


def cumulative_sums(xs: Sequence[Scalar]) -> list[Scalar]:
    return record_prefix_steps(_scan(SumAccumulator(), xs), _sum_pullback, xs)


def cumulative_products(xs: Sequence[Scalar]) -> list[Scalar]:
    return record_prefix_steps(_scan(ProductAccumulator(), xs), _product_pullback, xs)


def welford_mean(xs: Sequence[Scalar]) -> Scalar:
    """Return the mean with the bound of Welford's update, which rounds at every element, even 0."""
    if not xs:
        return NAN
    accumulator = SumAccumulator()
    arithmetic = accumulator.arithmetic.accumulator or accumulator.arithmetic
    mean = _fold(accumulator, xs) / len(xs)
    update_error = arithmetic.epsilon * (accumulator.absolute_sum + mean.error)
    update_error += len(xs) * arithmetic.underflow_error
    error = mean.error + (update_error if accumulator.absolute_sum else ZERO)
    result = add_rounding_error(mean.value, error, 0, mean.may_be_nonfinite)
    return record_step(result, lambda g, y, *xs: [g / len(xs)] * len(xs), xs)


def _reduce_extreme(xs: Sequence[Scalar], sign: int) -> Scalar:
    """Return the maximum if `sign` is 1, and the minimum if it is -1."""
    distinct = list(dict.fromkeys(xs))
    candidates = [x for x in distinct if x.is_nan]
    if candidates:
        best = candidates[0]
    else:
        best = (max if sign > 0 else min)(distinct, key=_get_value)
        # After rounding, any element whose interval overlaps that of `best` may be the extremum.
        near = [x for x in distinct if abs(best.value - x.value) <= best.error + x.error]
        candidates = list(dict.fromkeys([best, *near]))
    result = Scalar(
        best.value,
        max(map(attrgetter("error"), candidates)),
        any(map(attrgetter("may_be_nonfinite"), distinct)),
        any(map(attrgetter("may_overflow"), distinct)),
    )
    return record_step(result, _sum_pullback, [record_tie(candidates)])


def reduce_max(xs: Sequence[Scalar]) -> Scalar:
    """Return the maximum, or NaN if any element is NaN."""
    return _reduce_extreme(xs, 1)


def reduce_min(xs: Sequence[Scalar]) -> Scalar:
    """Return the minimum, or NaN if any element is NaN."""
    return _reduce_extreme(xs, -1)


def sort_ascending(xs: Iterable[Scalar]) -> list[Scalar]:
    """Return `xs` sorted by value, with equal values recorded as ties. `xs` must have no NaN."""
    counts = Counter(xs)
    ordered: list[Scalar] = []
    for _, group in groupby(sorted(counts, key=_get_value), key=_get_value):
        equal = list(group)
        ordered += [record_tie(equal)] * sum(map(counts.__getitem__, equal))
    return ordered
