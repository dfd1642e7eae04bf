"""`Scalar`, the number that formulas compute with: an exact value and a running error bound.

Each primitive propagates its operands' errors and adds its own ULP budget, so one formula yields
both the exact result and how far a correct implementation may be from it.

Each primitive also defines its pullback, for the tape. In a pullback, `g` is the cotangent of the
result and `y` is the result. Complex pullbacks conjugate, as torch's do.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from gmpy2 import is_finite, is_nan, mpc

from opconform.oracle.scalar.precision import (
    INFINITY,
    ONE,
    ZERO,
    Number,
    get_current_arithmetic,
    memoize,
)
from opconform.oracle.scalar.tape import (
    Pullback,
    Pushforward,
    Step,
    SubgradientMode,
    get_current_tape,
    get_recording_tape,
)

F = TypeVar("F", bound=Callable[..., Any])

CORRECTLY_ROUNDED = 0.5
DIVIDE_ULPS = 2.5  # OpenCL C, "Relative error as ULPs"; it admits x * (1 / y)
COMPLEX_MULTIPLY_ULPS = 1.5  # √5 / 2 by modulus: Brent, Percival and Zimmermann (2007)
COMPLEX_DIVIDE_ULPS = 4  # √2 · γ₄ is 2.9 for the textbook formula; Smith's takes more steps
MODULUS_ULPS = 4  # OpenCL's budget for hypot


class Scalar:
    """A real, complex or integer number, with a bound on the error of a backend that computes it.

    - `error` bounds the modulus of the difference. It is infinite if any result is accepted.
    - `may_be_nonfinite`: an earlier step may have overflowed, so an infinity or NaN is accepted.
    - `may_overflow`: this step may overflow, so anything computed from it may be non-finite.

    Scalars are hashed and compared by identity.
    """

    __slots__ = ("error", "may_be_nonfinite", "may_overflow", "value")

    def __init__(
        self,
        value: Number,
        error: Number = ZERO,
        may_be_nonfinite: bool = False,
        may_overflow: bool = False,
    ) -> None:
        self.value = value
        self.error = error
        self.may_be_nonfinite = may_be_nonfinite
        self.may_overflow = may_overflow or may_be_nonfinite

    def __repr__(self) -> str:
        return f"Scalar({self.value}, error={self.error})"

    def __add__(self, other: "ScalarLike") -> "Scalar":
        return add(self, other if isinstance(other, Scalar) else _make_constant(other))

    def __sub__(self, other: "ScalarLike") -> "Scalar":
        return subtract(self, other)

    def __rsub__(self, other: "ScalarLike") -> "Scalar":
        return to_scalar(other) - self

    def __mul__(self, other: "ScalarLike") -> "Scalar":
        return multiply(self, other if isinstance(other, Scalar) else _make_constant(other))

    def __truediv__(self, other: "ScalarLike") -> "Scalar":
        return divide(self, to_scalar(other))

    def __rtruediv__(self, other: "ScalarLike") -> "Scalar":
        return divide(to_scalar(other), self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Scalar":
        return negative(self)

    def __abs__(self) -> "Scalar":
        return modulus(self)

    def __bool__(self) -> bool:
        """Return whether the value is nonzero. NaN is nonzero."""
        # In gmpy2, `bool` of a complex zero is unreliable, but `==` is reliable.
        return not self.value == ZERO  # noqa: SIM201

    @property
    def is_nan(self) -> bool:
        value = self.value
        return not is_finite(value) and bool(is_nan(value.real) or is_nan(value.imag))

    @property
    def is_finite(self) -> bool:
        return bool(is_finite(self.value))

    @property
    def is_complex(self) -> bool:
        return type(self.value) is mpc

    @property
    def may_be_zero(self) -> bool:
        """The error interval contains 0, so rounding determines the sign."""
        return bool(self.error and self.error >= abs(self.value))


class ExactZeroScalar(Scalar):
    """A number whose zero components must be exactly zero, with the same sign."""

    __slots__ = ()


class FlushableScalar(Scalar):
    """An input with a subnormal component, which the backend may flush to zero."""

    __slots__ = ()


ScalarLike = Scalar | int | float

NAN = Scalar(INFINITY - INFINITY)
INF = Scalar(INFINITY)
ANY_NONFINITE = Scalar(NAN.value, may_be_nonfinite=True)
"""Any infinity or NaN is accepted."""
ANY_VALUE = Scalar(NAN.value, INFINITY)
"""Any result is accepted."""
ANY_VALUE_OR_ERROR = Scalar(NAN.value, INFINITY)
"""Any result is accepted, and the call may raise because of this element."""


def record_step(
    result: Scalar,
    pullback: Pullback,
    operands: Sequence[Scalar],
    pushforward: Pushforward | None = None,
) -> Scalar:
    """Return `result`, recorded on the tape as a single step from `operands`.

    `pullback` replaces the pullbacks of any intermediate steps that computed `result`.
    """
    tape = get_recording_tape()
    if not (tape and any(map(tape.is_tracked, operands))):
        return result
    node = Scalar(result.value, result.error, result.may_be_nonfinite, result.may_overflow)
    tape.steps[node] = Step(node, pullback, operands, pushforward)
    return node


def mark_gradient_unconstrained(operands: Sequence[Scalar], result: Scalar) -> Scalar:
    """Return `result`, recorded so that any gradient with respect to `operands` is accepted."""
    return record_step(result, lambda g, y, *xs: [ANY_VALUE] * len(xs), operands)


def primitive(pullback: Pullback, pushforward: Pushforward | None = None) -> Callable[[F], F]:
    """Return a decorator that memoizes a function of scalars and records it with `pullback`."""

    def decorate(forward: F) -> F:
        @wraps(forward)
        def run_step(*operands: Scalar) -> Scalar:
            result: Scalar = forward(*operands)
            return (
                record_step(result, pullback, operands, pushforward)
                if get_current_tape()
                else result
            )

        return cast(F, memoize(run_step))

    return decorate


def make_subgradient_interval(
    low: float, default: ScalarLike, high: float, mode: SubgradientMode = SubgradientMode.KINKS
) -> Scalar:
    """Return the derivative at a kink, where every slope from `low` to `high` is correct.

    A backward pass in `mode` or a higher mode gets the interval, and any other gets `default`.
    A second derivative does not exist there, so any is accepted.
    """
    tape = get_current_tape()
    assert tape
    if tape.mode.is_second_order:
        return ANY_VALUE
    tape.modes_seen.add(mode)
    if (tape.subgradient_mode or SubgradientMode.NONE) < mode:
        return to_scalar(default)
    return Scalar(ONE * (low + high) / 2, ONE * (high - low) / 2)


def conjugate_unrecorded(x: Scalar) -> Scalar:
    """Return the complex conjugate, or a real `x` itself. For use in pullbacks."""
    return conjugate(x) if x.is_complex else x


def to_scalar(number: ScalarLike) -> Scalar:
    """Return a scalar unchanged, or a Python number as a constant in the working precision."""
    return number if isinstance(number, Scalar) else _make_constant(number)


@memoize
def _make_constant(number: int | float) -> Scalar:
    if get_current_arithmetic().is_integer:
        return Scalar(number)
    return add_storage_error(Scalar(ONE * number))


def add_storage_error(x: Scalar) -> Scalar:
    """Return `x` with the error of rounding it to the working precision."""
    return add_rounding_error(x.value, x.error, CORRECTLY_ROUNDED, x.may_be_nonfinite)


def get_finite_magnitude(value: Number) -> Number:
    """Return the modulus of the finite components of `value`."""
    if is_finite(value):
        return abs(value)
    return sum((abs(part) for part in (value.real, value.imag) if is_finite(part)), ZERO)


def add_rounding_error(
    value: Number, propagated_error: Number, ulps: float, may_be_nonfinite: bool = False
) -> Scalar:
    """Return the result of a step, with a bound of its operands' `propagated_error` plus `ulps`."""
    arithmetic = get_current_arithmetic()
    if arithmetic.is_integer:
        return Scalar(value)
    if not propagated_error < INFINITY:
        return Scalar(value, INFINITY, may_be_nonfinite)
    magnitude = abs(value) if is_finite(value) else get_finite_magnitude(value)
    if propagated_error:
        magnitude += propagated_error
    if ulps > arithmetic.max_ulps:
        ulps = arithmetic.max_ulps
    relative_error = (
        arithmetic.unit_roundoff if ulps == CORRECTLY_ROUNDED else ulps * arithmetic.epsilon
    )
    rounding_error = relative_error * magnitude
    if magnitude < arithmetic.smallest_normal:
        if magnitude:
            rounding_error += max(ulps, 1) * arithmetic.underflow_error
    elif ulps == CORRECTLY_ROUNDED and not propagated_error and arithmetic.round(value) == value:
        return Scalar(value, ZERO, may_be_nonfinite)
    may_overflow = magnitude + rounding_error > arithmetic.max_value
    return Scalar(value, propagated_error + rounding_error, may_be_nonfinite, may_overflow)


def _get_nonfinite_error(*operands: Scalar) -> Number:
    """Return the bound of a non-finite result: 0, unless an operand is unconstrained."""
    return INFINITY if any(x.error == INFINITY for x in operands) else ZERO


# The operators are in this module because `Scalar`'s methods call them.


@primitive(lambda g, y, x: [-g])
def negative(x: Scalar) -> Scalar:
    return Scalar(-x.value, x.error, x.may_be_nonfinite, x.may_overflow)


@primitive(lambda g, y, a, b: [g, g])
def add(a: Scalar, b: Scalar) -> Scalar:
    nonfinite = a.may_overflow or b.may_overflow
    return add_rounding_error(a.value + b.value, a.error + b.error, CORRECTLY_ROUNDED, nonfinite)


@memoize
def subtract(a: Scalar, b: ScalarLike) -> Scalar:
    return add(a, negative(to_scalar(b)))


@primitive(lambda g, y, a, b: [g * conjugate_unrecorded(b), g * conjugate_unrecorded(a)])
def multiply(a: Scalar, b: Scalar) -> Scalar:
    value = a.value * b.value
    is_complex = type(value) is mpc
    nonfinite = a.may_overflow or b.may_overflow
    if not is_finite(value):
        nonfinite = nonfinite or is_complex or a.may_be_zero or b.may_be_zero
        return Scalar(value, _get_nonfinite_error(a, b), nonfinite)
    error = abs(b.value) * a.error if a.error else ZERO
    if b.error:
        error += (abs(a.value) + a.error) * b.error
    if is_complex:
        arithmetic = get_current_arithmetic()
        error += arithmetic.underflow_error if a and b else ZERO  # one component may underflow
        nonfinite = nonfinite or abs(value) > arithmetic.max_value
        return add_rounding_error(value, error, COMPLEX_MULTIPLY_ULPS, nonfinite)
    return add_rounding_error(value, error, CORRECTLY_ROUNDED, nonfinite)


def _divide_pullback(g: Scalar, y: Scalar, a: Scalar, b: Scalar) -> list[Scalar]:
    return [
        g / conjugate_unrecorded(b),
        -g * conjugate_unrecorded(merge_error_bounds(y / b, a / (b * b))),
    ]


@primitive(_divide_pullback)
def divide(a: Scalar, b: Scalar) -> Scalar:
    value = a.value / b.value
    nonfinite = a.may_overflow or b.may_overflow
    if b.may_be_zero:
        return Scalar(value, INFINITY)
    if not (is_finite(value) and b.is_finite):
        nonfinite = nonfinite or a.is_complex or b.is_complex or a.may_be_zero
        return Scalar(value, _get_nonfinite_error(a, b), nonfinite)
    magnitude = abs(b.value)
    error = (a.error + abs(value) * b.error) / (magnitude - b.error)
    if b.may_overflow:
        error += abs(value)
    if not (a.is_complex or b.is_complex):
        return add_rounding_error(value, error, DIVIDE_ULPS, nonfinite)
    if b.is_complex:
        # The Array API admits the textbook formula, which computes a·conj(b) and |b|².
        arithmetic, squared = get_current_arithmetic(), magnitude * magnitude
        if squared < arithmetic.smallest_normal:
            return Scalar(value, INFINITY)
        error += abs(value) if squared > arithmetic.max_value else ZERO
        error += 2 * arithmetic.underflow_error / squared if a else ZERO
        nonfinite = nonfinite or max(magnitude, abs(a.value)) * magnitude > arithmetic.max_value
    return add_rounding_error(value, error, COMPLEX_DIVIDE_ULPS, nonfinite)


def modulus_pullback(g: Scalar, y: Scalar, x: Scalar) -> list[Scalar]:
    if not x or x.may_be_zero:
        return [g * make_subgradient_interval(-1, 0, 1)]
    return [g * (x / y) if x.is_complex else g if x.value > 0 else -g]


@primitive(modulus_pullback)
def modulus(x: Scalar) -> Scalar:
    if x.is_complex:
        return add_rounding_error(abs(x.value), x.error, MODULUS_ULPS, x.may_overflow)
    return Scalar(abs(x.value), x.error, x.may_be_nonfinite, x.may_overflow)


@primitive(lambda g, y, x: [g])
def real_part(x: Scalar) -> Scalar:
    return Scalar(x.value.real, x.error, x.may_be_nonfinite, x.may_overflow)


def _multiply_by_i_pullback(g: Scalar, y: Scalar, x: Scalar) -> list[Scalar]:
    return [imaginary_part(g)]


def _multiply_by_i_pushforward(tangents: Sequence[Any]) -> Scalar:
    return multiply_by_i(tangents[0])


def _conjugate_pushforward(tangents: Sequence[Any]) -> Scalar:
    return conjugate(tangents[0])


@primitive(_multiply_by_i_pullback, _multiply_by_i_pushforward)
def multiply_by_i(x: Scalar) -> Scalar:
    """Return i · x for a real `x`, exactly."""
    return Scalar(mpc(0, x.value), x.error, x.may_be_nonfinite, x.may_overflow)


@primitive(lambda g, y, x: [multiply_by_i(g)])
def imaginary_part(x: Scalar) -> Scalar:
    return Scalar(x.value.imag, x.error, x.may_be_nonfinite, x.may_overflow)


@primitive(lambda g, y, x: [conjugate_unrecorded(g)], _conjugate_pushforward)
def conjugate(x: Scalar) -> Scalar:
    value = x.value.conjugate() if x.is_complex else x.value
    return Scalar(value, x.error, x.may_be_nonfinite, x.may_overflow)


def merge_error_bounds(a: Scalar, b: Scalar) -> Scalar:
    """Return `a` with the wider bound of `a` and `b`, two correct ways to compute one number."""
    merged = Scalar(
        a.value,
        max(a.error, b.error),
        a.may_be_nonfinite or b.may_be_nonfinite,
        a.may_overflow or b.may_overflow,
    )
    return record_step(merged, lambda g, y, x: [g], [a])
