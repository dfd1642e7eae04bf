"""Elementwise ops that return booleans."""

import operator
from collections.abc import Callable

from gmpy2 import is_infinite, is_signed

from opconform.oracle.dtypes import ALL, BOOL, NUMERIC, REAL, REAL_FLOATING, DTypes
from opconform.oracle.families.declaration import elementwise
from opconform.oracle.registry import Result
from opconform.oracle.scalar.bounded import ANY_VALUE, Scalar
from opconform.oracle.scalar.precision import INFINITY, Number
from opconform.oracle.tensors.tensor import OutputElement


def _register_comparison(
    name: str, compare: Callable[[Number, Number], bool], dtypes: DTypes, symbol: str
) -> None:
    """Register the comparison op `name`."""

    def formula(x1: Scalar, x2: Scalar) -> OutputElement:
        # Either result is allowed if the operands are within their optional rounding error.
        error = x1.error + x2.error
        if error and (error == INFINITY or abs(x1.value - x2.value) <= error):
            return ANY_VALUE
        return compare(x1.value, x2.value)

    formula.__doc__ = f"Return whether x1 {symbol} x2."
    elementwise(dtypes, Result.BOOL, name=name, domain="ties")(formula)


def _are_equal(a: Number, b: Number) -> bool:
    return bool(a.real == b.real and a.imag == b.imag)


_register_comparison("equal", _are_equal, ALL, "=")
_register_comparison("not_equal", lambda a, b: not _are_equal(a, b), ALL, "≠")
_register_comparison("less", operator.lt, REAL, "<")
_register_comparison("less_equal", operator.le, REAL, "≤")
_register_comparison("greater", operator.gt, REAL, ">")
_register_comparison("greater_equal", operator.ge, REAL, "≥")


@elementwise(NUMERIC, Result.BOOL, domain="with nan", call_count_factor=0.5)
def isnan(x: Scalar) -> bool:
    """Return whether a component is NaN."""
    return x.is_nan


@elementwise(NUMERIC, Result.BOOL, domain="with inf", call_count_factor=0.5)
def isinf(x: Scalar) -> bool:
    """Return whether a component is infinite."""
    return bool(is_infinite(x.value.real) or is_infinite(x.value.imag))


@elementwise(NUMERIC, Result.BOOL, domain="with inf", call_count_factor=0.5)
def isfinite(x: Scalar) -> bool:
    """Return whether no component is infinite or NaN."""
    return x.is_finite


@elementwise(REAL_FLOATING, Result.BOOL, since="2023.12", nan_signs=True, call_count_factor=0.5)
def signbit(x: Scalar) -> bool:
    """Return whether the sign bit is set, which includes −0 and may include NaN."""
    return bool(is_signed(x.value))


@elementwise(BOOL, Result.BOOL, call_count_factor=0.5)
def logical_and(x1: Scalar, x2: Scalar) -> bool:
    """Return whether both are true."""
    return bool(x1) and bool(x2)


@elementwise(BOOL, Result.BOOL, call_count_factor=0.5)
def logical_or(x1: Scalar, x2: Scalar) -> bool:
    """Return whether either is true."""
    return bool(x1) or bool(x2)


@elementwise(BOOL, Result.BOOL, call_count_factor=0.5)
def logical_xor(x1: Scalar, x2: Scalar) -> bool:
    """Return whether exactly one operand is true."""
    return bool(x1) != bool(x2)


@elementwise(BOOL, Result.BOOL, call_count_factor=0.5)
def logical_not(x: Scalar) -> bool:
    """Return whether x is false."""
    return not x
