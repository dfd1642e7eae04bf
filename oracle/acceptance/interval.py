"""Acceptance of floating-point outputs: each element must lie in an interval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import nan, tau
from typing import Any

import numpy as np
from gmpy2 import is_signed
from numpy.typing import NDArray

from opconform.oracle.acceptance.elements import (
    NO_INDICES,
    AllowedValues,
    Mask,
    get_nominal_scalar,
    get_nominal_scalars,
    is_bitwise_equal,
)
from opconform.oracle.dtypes import DType, Kind, float32, float64
from opconform.oracle.scalar.bounded import NAN, ExactZeroScalar
from opconform.oracle.tensors.array import Array, Offsets
from opconform.oracle.tensors.tensor import OneOf, OutputElement, OutputTensor

Floats = NDArray[np.float64]

INEXACT_FACTOR = 16
"""An error within this multiple of the bound is reported as inexact, not as a wrong value."""


@dataclass(frozen=True)
class IntervalAcceptance:
    """The accepted values of a floating-point output: `value` ± `error`, rounded to `dtype`.

    The arrays have one row per element. `value` has one column per component.
    """

    dtype: DType
    output: OutputTensor
    value: Floats
    error: Floats
    may_be_nonfinite: Mask
    rounding_dtypes: tuple[DType, ...]
    """The real dtypes that the result is rounded to, in order."""
    signed: bool | Mask
    """An exact zero must have the correct sign: in all elements, or in those of the mask."""
    faithful: bool
    """The first rounding may go to either neighbour, not only to the nearest."""
    nan_signs: bool = False

    @staticmethod
    def from_output(
        output: OutputTensor, dtype: DType, *, signed: bool = False, faithful: bool = False
    ) -> "IntervalAcceptance":
        """Build the acceptance from the high-precision values and bounds of a formula."""
        scalars = get_nominal_scalars(output)
        if dtype.kind is Kind.COMPLEX:
            numbers = [complex(nan, nan) if x is NAN else complex(x.value) for x in scalars]
            value = np.array(numbers, complex).view(float).reshape(-1, 2)
        else:
            value = np.array([float(x.value) for x in scalars], float).reshape(-1, 1)
        error = np.array([float(x.error) if x.error else 0.0 for x in scalars]).reshape(-1, 1)
        signed_elements: bool | Mask = signed
        if ExactZeroScalar in map(type, scalars):
            has_exact_zeros = np.array([type(x) is ExactZeroScalar for x in scalars])[:, None]
            error = np.where(has_exact_zeros & (value == 0), 0, error)
            signed_elements = signed or output.expand(has_exact_zeros)
        # A value or bound beyond float64's range must not become infinite in the conversion.
        for row, x in enumerate(scalars):
            if x.may_overflow and x.is_finite:
                if abs(x.value) - x.error <= float64.max_value < abs(x.value):
                    value[row] = np.clip(value[row], float64.min_value, float64.max_value)
                elif x.error < abs(x.value):
                    error[row] = min(error[row, 0], float64.max_value)
        may_be_nonfinite = np.array([x.may_be_nonfinite for x in scalars], bool)
        return IntervalAcceptance(
            dtype,
            output,
            output.expand(value),
            output.expand(error),
            output.expand(may_be_nonfinite),
            (dtype.real,),
            signed_elements,
            faithful,
        )

    def allow_flush_to_zero(self) -> "IntervalAcceptance":
        """Also accept 0 for a component that is subnormal, or would be after two halvings."""
        magnitude = abs(self.value)
        flushed = np.where(magnitude < 4 * self.dtype.smallest_normal, magnitude, 0)
        return replace(self, error=np.maximum(self.error, flushed.max(axis=1, keepdims=True)))

    def with_nan_signs(self) -> "IntervalAcceptance":
        """Also require the correct sign bit of each NaN."""
        signs = [-1 if is_signed(get_nominal_scalar(x).value) else 1 for x in self.output.entries]
        value = np.copysign(self.value, self.output.expand(np.array(signs, float))[:, None])
        return replace(self, value=value, nan_signs=True)

    @cached_property
    def nominal(self) -> NDArray[Any]:
        """The exact output rounded to `dtype`, flattened."""
        components: NDArray[Any] = self.value
        for dtype in self.rounding_dtypes:
            components = components.astype(float, copy=False).astype(dtype.numpy)
        return components.reshape(-1).view(self.dtype.numpy)

    @property
    def is_informative(self) -> bool:
        """Whether an output of zeros would be rejected, or is the correct output."""
        if not self.value.size or abs(self.value.item(0)) > max(self.error[0].tolist()):
            return True
        magnitude, error = np.abs(self.value).max(axis=1), self.error.max(axis=1)
        informative = (error < np.inf) & (~(magnitude <= error) | (self.nominal == 0))
        return bool(informative.any())

    def cast_to(self, dtype: DType) -> "IntervalAcceptance":
        """Return the acceptance after a further rounding to `dtype`."""
        value = self.value
        if dtype.kind is not self.dtype.kind:
            value = np.hstack([value, np.zeros_like(value)])
        rounding_dtypes = (*self.rounding_dtypes, dtype.real)
        return replace(self, dtype=dtype, value=value, rounding_dtypes=rounding_dtypes)

    def align_phase(self, actual: Array) -> "IntervalAcceptance":
        """Shift each imaginary part by the multiple of 2π that brings it closest to `actual`."""
        periods = np.round((actual.flat.imag - self.value[:, 1]) / tau)
        value = self.value + np.outer(np.nan_to_num(periods, posinf=0, neginf=0), [0, tau])
        return replace(self, value=value, error=self.error + self.dtype.epsilon * abs(value[:, 1:]))

    def _round(self, values: Floats, towards: float | None = None) -> Floats:
        """Round to each of `rounding_dtypes`; the first time towards ±inf if `towards` is given."""
        for dtype in self.rounding_dtypes:
            nearest = values.astype(dtype.numpy)
            if towards is not None:
                is_wrong_side = (nearest.astype(float) - values) * towards < 0
                neighbour = np.nextafter(nearest, np.array(towards, dtype.numpy))
                use_neighbour = is_wrong_side & np.isfinite(nearest) & np.isfinite(neighbour)
                nearest, towards = np.where(use_neighbour, neighbour, nearest), None
            values = nearest.astype(float)
        return values

    def _compute_limits(self, bound_factor: float) -> tuple[Floats, Floats]:
        """Return the rounded endpoints of `value` ± `bound_factor` · `error`."""
        # Rounding is monotonic, so the rounded endpoints enclose every rounded result.
        radius = np.minimum(bound_factor * self.error, float64.max_value)
        low = self._round(self.value - radius, -np.inf if self.faithful else None)
        high = self._round(self.value + radius, np.inf if self.faithful else None)
        if len(self.rounding_dtypes) > 1:
            # The result may be rounded to the destination's dtype directly, or through float32.
            rounds_twice = self.dtype.is_half and self.rounding_dtypes[0] is not float32
            direct = replace(self, rounding_dtypes=self.rounding_dtypes[-1:], faithful=rounds_twice)
            direct_low, direct_high = direct._compute_limits(bound_factor)
            return np.minimum(low, direct_low), np.maximum(high, direct_high)
        return low, high

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        return self._compute_limits(1)

    def _split_components(self, actual: NDArray[Any]) -> Floats:
        return actual.view(self.dtype.real.numpy).astype(float).reshape(self.value.shape)

    def find_mismatch_indices(self, actual: NDArray[Any], bound_factor: float = 1) -> Offsets:
        """Return the flat indices of the elements whose error exceeds `bound_factor` · bound."""
        if is_bitwise_equal(actual, self.nominal):
            return NO_INDICES
        low, high = self._limits if bound_factor == 1 else self._compute_limits(bound_factor)
        components = self._split_components(actual)
        accepted = (low <= components) & (components <= high)
        if self.signed is not False:
            is_exact_zero = (high == 0) & (self.error == 0) & self.signed
            accepted &= ~is_exact_zero | (np.signbit(components) == np.signbit(self.value))
        if accepted.all():
            return NO_INDICES
        matching_nans = np.isnan(components) & np.isnan(self.value)
        if self.nan_signs:
            matching_nans &= np.signbit(components) == np.signbit(self.value)
        accepted |= matching_nans | (self.error == np.inf)
        has_overflowed = self.may_be_nonfinite & ~np.isfinite(actual)
        wrong = np.flatnonzero(~accepted.all(axis=1) & ~has_overflowed)
        if not any(isinstance(entry, OneOf) for entry in self.output.entries):
            return wrong
        pairs = [(self.output.get_element(index), actual[index]) for index in wrong.tolist()]
        choices = [(element, value) for element, value in set(pairs) if isinstance(element, OneOf)]
        matched = self._select_matched([pair for pair in choices if pair[0].rigid], 1)
        matched |= self._select_matched(
            [pair for pair in choices if not pair[0].rigid], bound_factor
        )
        still_wrong: Offsets = wrong[np.array([pair not in matched for pair in pairs], bool)]
        return still_wrong

    def _select_matched(
        self, pairs: Sequence[tuple[OneOf, Any]], bound_factor: float
    ) -> set[tuple[OneOf, Any]]:
        """Return the pairs of an element and an actual value in which some option accepts it."""
        if not pairs:
            return set()
        options = self._get_option_acceptance([x for element, _ in pairs for x in element.options])
        pair_indices = np.repeat(range(len(pairs)), [len(element.options) for element, _ in pairs])
        actual = np.array([value for _, value in pairs])[pair_indices]
        mismatches = options.find_mismatch_indices(actual, bound_factor)
        return {pairs[index] for index in np.delete(pair_indices, mismatches).tolist()}

    def _get_option_acceptance(self, options: Sequence[OutputElement]) -> "IntervalAcceptance":
        """Return an acceptance with one row for each of `options`."""
        output = OutputTensor((len(options),), options)
        acceptance = IntervalAcceptance.from_output(output, self.dtype, faithful=self.faithful)
        return replace(acceptance, rounding_dtypes=self.rounding_dtypes)

    def get_error_ratio(self, actual: NDArray[Any], flat_index: int) -> float:
        """Return the error of an inexact element as a multiple of its bound.

        The ratio is capped at `INEXACT_FACTOR`, because an inexact element may have overflowed.
        """
        distance = np.abs(self._split_components(actual)[flat_index] - self.value[flat_index]).max()
        low, high = self._limits
        bound = max(self.error[flat_index].max(), (high - low)[flat_index].max() / 2)
        return float(np.fmin(distance / bound, INEXACT_FACTOR))

    def get_allowed_values(self, flat_index: int) -> AllowedValues:
        element = self.output.get_element(flat_index)
        options = (
            self._get_option_acceptance(element.options) if isinstance(element, OneOf) else None
        )
        source, rows = (options, range(len(options.value))) if options else (self, [flat_index])
        to_number = complex if self.dtype.kind is Kind.COMPLEX else float
        low, high = source._limits
        is_signed_zero = bool(np.broadcast_to(self.signed, self.value.shape)[flat_index].any())
        return AllowedValues(
            value=to_number(self.nominal[flat_index]),
            ranges=[(to_number(*low[row]), to_number(*high[row])) for row in rows],
            non_finite=any(source.may_be_nonfinite[row] for row in rows),
            signed=is_signed_zero and not (options or self.error[flat_index].all()),
            nan_signed=self.nan_signs,
        )
