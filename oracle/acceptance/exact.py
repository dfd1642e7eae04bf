"""Acceptance of integer and boolean outputs, which must match exactly."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.acceptance.elements import (
    NO_INDICES,
    AllowedValues,
    Mask,
    get_nominal_scalars,
    is_bitwise_equal,
)
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.tensors.array import Offsets
from opconform.oracle.tensors.tensor import IdentityEntries, OneOf, OutputTensor


@dataclass(frozen=True)
class ExactAcceptance:
    """The accepted values of an integer or boolean output."""

    dtype: DType
    output: OutputTensor
    nominal: NDArray[Any]
    """One correct output, flattened."""
    unconstrained: Mask
    """The elements for which any value is accepted."""

    @staticmethod
    def from_output(output: OutputTensor, dtype: DType, *, wraps: bool) -> "ExactAcceptance":
        """Build the acceptance. Overflow wraps around if `wraps`, else it is unconstrained."""
        if isinstance(output.entries, IdentityEntries) and output.codes is not None:
            nominal = output.codes.astype(dtype.numpy)
            return ExactAcceptance(dtype, output, nominal, np.zeros(nominal.size, bool))
        scalars = get_nominal_scalars(output)
        mask = [bool(x.error) or not x.is_finite for x in scalars]
        values = [0 if masked else int(x.value) for masked, x in zip(mask, scalars, strict=True)]
        low, high = dtype.min_value, dtype.max_value
        if dtype.kind is Kind.INTEGER and values and not low <= min(values) <= max(values) <= high:
            if not wraps:
                mask = [m or not low <= n <= high for m, n in zip(mask, values, strict=True)]
            values = [(n - low) % 2**dtype.bits + low for n in values]
        nominal = output.expand(np.array(values, dtype.numpy))
        return ExactAcceptance(dtype, output, nominal, output.expand(np.array(mask, bool)))

    @property
    def is_informative(self) -> bool:
        """Whether the output is empty or has a constrained element."""
        mask = self.unconstrained
        return not (mask.size and mask[0] and mask.all())

    def cast_to(self, dtype: DType) -> "ExactAcceptance":
        return replace(self, dtype=dtype, nominal=self.nominal.astype(dtype.numpy))

    def find_mismatch_indices(self, actual: NDArray[Any], bound_factor: float = 1) -> Offsets:
        """Return the flat indices of the wrong elements. `bound_factor` has no effect here."""
        if is_bitwise_equal(actual, self.nominal):
            return NO_INDICES
        differing = np.flatnonzero((actual != self.nominal) & ~self.unconstrained)
        if not differing.size or not any(isinstance(x, OneOf) for x in self.output.entries):
            return differing
        wrong = [
            index
            for index, value in zip(differing.tolist(), actual[differing].tolist(), strict=True)
            if not (isinstance(x := self.output.get_element(index), OneOf) and value in x.integers)
        ]
        return np.array(wrong, np.intp)

    def get_allowed_values(self, flat_index: int) -> AllowedValues:
        element, value = self.output.get_element(flat_index), self.nominal[flat_index].item()
        options = sorted(element.integers) if isinstance(element, OneOf) else [value]
        return AllowedValues(value, [(option, option) for option in options])
