"""Conversion of operands to tensors of scalars in the working dtype."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import get_context, is_finite, mpc, set_sign

from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.errors import Unspecified
from opconform.oracle.scalar.bounded import FlushableScalar, Scalar
from opconform.oracle.scalar.precision import (
    INFINITY,
    ONE,
    ZERO,
    Number,
    get_current_arithmetic,
    get_rounding_function,
)
from opconform.oracle.scalar.tape import get_recording_tape
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.deduplication import deduplicate_rows
from opconform.oracle.tensors.inexact_array import InexactArray
from opconform.oracle.tensors.tensor import Tensor
from opconform.oracle.traits import Traits


def _can_represent(target: DType, source: DType) -> bool:
    """Return whether `target` can represent every value of `source` exactly."""
    if source.is_floating:
        is_wider = source.kind is target.kind and source.bits < target.bits
        return source in (target, target.real) or is_wider
    max_exact = 2**target.precision if target.is_floating else target.max_value
    return bool(target.min_value <= source.min_value and source.max_value <= max_exact)


def _allow_flush_to_zero(x: Scalar, smallest_normal: float) -> Scalar:
    """Return `x` with its subnormal components added to its error bound."""
    components = (x.value.real, x.value.imag)
    flushed = sum((abs(n) for n in components if abs(n) < smallest_normal), ZERO)
    return FlushableScalar(x.value, x.error + flushed, x.may_be_nonfinite) if flushed else x


@dataclass(frozen=True)
class OperandConverter:
    """Converts operands to tensors, as a backend converts them before it computes."""

    traits: Traits
    may_skip_rounding: bool
    """A backend may skip a conversion that rounds, and compute with the original number."""
    componentwise: bool
    """The dialect specifies each component of a complex infinity or NaN."""
    nan_signs: bool = False
    """The sign bit of each NaN is preserved."""

    def convert(self, operand: Array | complex, target: DType) -> Tensor:
        """Return an array or a Python scalar as a tensor of values of dtype `target`."""
        if not isinstance(operand, Array):
            return Tensor((), [self._convert_python_scalar(operand, target)], np.zeros(1, np.intp))
        values, codes = operand.flat.reshape(-1, 1), np.arange(operand.flat.size)
        if not get_recording_tape():  # on a tape, equal elements have separate gradients
            values, codes = deduplicate_rows(values)
        numbers = values[:, 0].tolist()
        if not _can_represent(target, operand.dtype):
            scalars = [self._convert_number(number, target) for number in numbers]
        elif target.kind is Kind.COMPLEX:
            to_mpc = get_context().plus  # ten times as fast as `mpc`
            scalars = [self._make_complex(to_mpc(complex(number))) for number in numbers]
        elif get_current_arithmetic().is_integer and not target.is_floating:
            scalars = [Scalar(int(number)) for number in numbers]
        else:
            scalars = [Scalar(ONE * number) for number in numbers]
        if self.nan_signs:
            if operand.dtype is not target and any(x.is_nan for x in scalars):
                raise Unspecified(
                    f"conversion from {operand.dtype} to {target} need not keep the sign of a NaN"
                )
            for x, is_negative in zip(scalars, np.signbit(values[:, 0]).tolist(), strict=True):
                x.value = set_sign(x.value, is_negative)
        if target.is_floating and (
            flushed_dtypes := [*filter(self.traits.may_flush, (target, operand.dtype))]
        ):
            smallest_normal = max(dtype.smallest_normal for dtype in flushed_dtypes)
            scalars = [_allow_flush_to_zero(x, smallest_normal) for x in scalars]
        if isinstance(operand, InexactArray):
            scalars = operand.add_errors(scalars, codes)
        return Tensor(operand.shape, scalars, codes)

    def _convert_python_scalar(self, number: complex, target: DType) -> Scalar:
        converted = self._convert_number(number, target)
        # Libraries differ in whether a Python number saturates.
        overflows_float8 = target.is_float8 and abs(number) > target.max_value
        if converted.error == INFINITY or (overflows_float8 and converted.value != number):
            raise Unspecified(f"{number} does not fit {target}")
        if self.nan_signs:
            converted.value = set_sign(converted.value, bool(np.signbit(float(number.real))))
        if self.traits.may_flush(target):
            return _allow_flush_to_zero(converted, target.smallest_normal)
        return converted

    def _convert_number(self, number: Any, target: DType) -> Scalar:
        if target.kind is Kind.BOOL:
            return Scalar(int(bool(number)))
        if isinstance(number, complex) and target.kind is not Kind.COMPLEX:
            raise Unspecified(f"the complex number {number} is converted to real dtype {target}")
        if target.kind is Kind.INTEGER:
            if not (is_finite(number) and target.min_value <= int(number) <= target.max_value):
                raise Unspecified(f"{number} does not fit {target}")
            return Scalar(int(number))
        value, error = self._round_component(number.real, target)
        if target.kind is Kind.REAL:
            return Scalar(value, error)
        imaginary, imaginary_error = self._round_component(number.imag, target)
        return self._make_complex(mpc(value, imaginary), error + imaginary_error)

    def _make_complex(self, value: Number, error: Number = ZERO) -> Scalar:
        return Scalar(value, error, not (self.componentwise or is_finite(value)))

    def _round_component(self, number: float, target: DType) -> tuple[Number, Number]:
        """Return `number` rounded to `target`, and the error if a backend skips that rounding."""
        exact = ONE * number
        value = get_rounding_function(target)(exact)
        if not self.may_skip_rounding or not is_finite(exact):
            return value, ZERO
        return value, abs(value - exact) if is_finite(value) else INFINITY
