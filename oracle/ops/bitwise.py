"""Ops on the bits of integers, in two's complement."""

from opconform.oracle.dtypes import BOOL, INTEGER, DType, bool_
from opconform.oracle.families.declaration import elementwise
from opconform.oracle.scalar.bounded import ANY_VALUE_OR_ERROR, Scalar
from opconform.oracle.tensors.tensor import OutputElement

_MAX_SHIFT = 64
"""Larger shift counts give the same result as this one."""


@elementwise(INTEGER + BOOL, call_count_factor=0.6)
def bitwise_and(x1: Scalar, x2: Scalar) -> int:
    """Return the bitwise AND of x1 and x2."""
    return int(x1.value & x2.value)


@elementwise(INTEGER + BOOL, call_count_factor=0.6)
def bitwise_or(x1: Scalar, x2: Scalar) -> int:
    """Return the bitwise OR of x1 and x2."""
    return int(x1.value | x2.value)


@elementwise(INTEGER + BOOL, call_count_factor=0.6)
def bitwise_xor(x1: Scalar, x2: Scalar) -> int:
    """Return the bitwise XOR of x1 and x2."""
    return int(x1.value ^ x2.value)


@elementwise(INTEGER + BOOL, call_count_factor=0.6)
def bitwise_invert(x: Scalar, *, working: DType = bool_) -> int:
    """Return the bitwise NOT of x."""
    return int(~x.value if working.signed else working.max_value - x.value)


@elementwise(INTEGER, domain="shifts", may_raise_per_element=True, call_count_factor=0.6)
def bitwise_left_shift(x1: Scalar, x2: Scalar) -> OutputElement:
    """Return x1 · 2 ** x2, for nonnegative x2."""
    return ANY_VALUE_OR_ERROR if x2.value < 0 else int(x1.value << min(x2.value, _MAX_SHIFT))


@elementwise(INTEGER, domain="shifts", may_raise_per_element=True, call_count_factor=0.6)
def bitwise_right_shift(x1: Scalar, x2: Scalar) -> OutputElement:
    """Return floor(x1 / 2 ** x2), for nonnegative x2."""
    return ANY_VALUE_OR_ERROR if x2.value < 0 else int(x1.value >> min(x2.value, _MAX_SHIFT))
