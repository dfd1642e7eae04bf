"""`BoundedArray`: the value of a variable, with a tolerance for each element."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.acceptance import Acceptance
from opconform.oracle.acceptance.elements import get_nominal_scalar
from opconform.oracle.acceptance.exact import ExactAcceptance
from opconform.oracle.acceptance.interval import INEXACT_FACTOR
from opconform.oracle.dtypes import DType
from opconform.oracle.tensors.array import Array, Offsets, Shape
from opconform.oracle.tensors.inexact_array import InexactArray
from opconform.oracle.tensors.tensor import IdentityEntries, OneOf, OutputElement

Floats = NDArray[np.float64]

_MAX_RELATIVE_TOLERANCE = 2**-8
_MAX_NARROW_RELATIVE_TOLERANCE = 2**-3
"""Of the largest element: in general, and for dtypes of at most 16 bits."""


def compute_distances(a: NDArray[Any], b: NDArray[Any]) -> Floats:
    """Return |a − b|: 0 for equal infinities or two NaNs, and infinite for one NaN."""
    a, b = a.astype(float, copy=False), b.astype(float, copy=False)
    distances: Floats = np.abs(a - b)
    distances[np.isnan(distances)] = np.inf
    distances[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return distances


def _get_option_spread(element: OutputElement) -> float:
    """Return how far any accepted value of a `OneOf` is from its first option, or else 0."""
    if not isinstance(element, OneOf):
        return 0
    first, *others = scalars = [get_nominal_scalar(option) for option in element.options]
    if any(x.is_nan for x in scalars):
        return 0 if all(x.is_nan and not x.error for x in scalars) else np.inf
    spreads = (x.error + (x.value != first.value and abs(x.value - first.value)) for x in others)
    return float(max(spreads, default=0))


@dataclass(frozen=True, eq=False)
class BoundedArray:
    dtype: DType
    shape: Shape
    flat: NDArray[Any]
    """One correct value of each element. It is float64 if `dtype` is floating."""
    tolerances: Floats
    """The largest correct distance from `flat`. It is infinite for an unspecified element."""

    @staticmethod
    def from_array(array: Array) -> "BoundedArray":
        flat = array.flat.astype(float) if array.dtype.is_floating else array.flat
        return BoundedArray(array.dtype, array.shape, flat, np.zeros(flat.size))

    @staticmethod
    def from_acceptance(acceptance: Acceptance) -> "BoundedArray":
        """Return the values that the oracle accepts, whether or not a backend rounds them."""
        dtype, output = acceptance.dtype, acceptance.output
        spreads: Any = 0
        if not isinstance(output.entries, IdentityEntries) and OneOf in map(type, output.entries):
            spreads = output.expand(np.array([*map(_get_option_spread, output.entries)], float))
        if isinstance(acceptance, ExactAcceptance):
            tolerances = np.where(acceptance.unconstrained | (spreads > 0), np.inf, 0)
            return BoundedArray(dtype, output.shape, acceptance.nominal, tolerances)
        values = acceptance.value[:, 0]
        tolerances = INEXACT_FACTOR * acceptance.error[:, 0] + spreads
        tolerances[acceptance.may_be_nonfinite] = np.inf
        return BoundedArray(dtype, output.shape, values, tolerances).allow_rounding()

    def allow_rounding(self, *, everywhere: bool = False) -> "BoundedArray":
        """Add one ULP to the elements that are inexact, or that `dtype` cannot represent."""
        dtype, magnitudes = self.dtype, np.abs(self.flat)
        is_finite = np.isfinite(self.flat)
        is_subnormal = (magnitudes < dtype.smallest_normal) & (magnitudes > 0)
        is_rounded = self.flat.astype(dtype.numpy).astype(float) != self.flat
        is_inexact = is_finite & (everywhere | is_rounded | is_subnormal | (self.tolerances > 0))
        if not is_inexact.any():
            return self
        # A subnormal number may be flushed to zero.
        ulps = np.maximum(dtype.epsilon * magnitudes, dtype.smallest_normal)
        tolerances = self.tolerances + np.where(is_inexact, ulps, 0)
        tolerances[is_inexact & (magnitudes + tolerances > dtype.max_value)] = np.inf
        return replace(self, tolerances=tolerances)

    @cached_property
    def is_exact(self) -> bool:
        return not self.tolerances.any()

    @cached_property
    def is_determined(self) -> bool:
        """Whether every element is specified, and narrowly enough for a comparison to matter."""
        if self.is_exact or not self.dtype.is_floating:
            return self.is_exact
        limit = _MAX_RELATIVE_TOLERANCE if self.dtype.bits > 16 else _MAX_NARROW_RELATIVE_TOLERANCE
        max_magnitude = np.abs(self.flat[np.isfinite(self.flat)]).max(initial=0)
        return bool(self.tolerances.max() <= limit * max_magnitude)

    def select_elements(self, shape: Shape, offsets: Offsets) -> "BoundedArray":
        return BoundedArray(self.dtype, shape, self.flat[offsets], self.tolerances[offsets])

    def to_array(self) -> Array:
        """Return the values, rounded to `dtype`."""
        return Array(self.dtype, self.shape, self.flat.astype(self.dtype.numpy))

    def to_operand(self) -> Array:
        """Return an operand whose errors the oracle propagates through a formula."""
        if self.is_exact:
            return self.to_array()
        return InexactArray(self.dtype, self.shape, self.flat, self.tolerances / INEXACT_FACTOR)

    def find_mismatch_indices(self, actual: NDArray[Any]) -> Offsets:
        """Return the flat indices at which `actual` is wrong. The sign of a zero is ignored."""
        if not self.dtype.is_floating:
            return np.flatnonzero(actual != self.flat)
        return np.flatnonzero(compute_distances(actual, self.flat) > self.tolerances)
