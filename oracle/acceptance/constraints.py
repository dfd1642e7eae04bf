"""Constraints on several output elements together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opconform.oracle.acceptance.elements import Mask
from opconform.oracle.tensors.array import Array


@dataclass(frozen=True)
class SumConstraint:
    """A signed sum of elements must be `value` ± `error`, as for the gradients of tied maxima."""

    terms: Sequence[tuple[int, int, int]]
    """For each term: the index of an output, a flat index in that output, and a sign."""
    value: float
    error: float

    def evaluate(self, outputs: Sequence[Array]) -> float:
        """Return the sum for a backend's `outputs`."""
        return sum(sign * float(outputs[output].flat[index]) for output, index, sign in self.terms)


@dataclass(frozen=True)
class ResidualConstraint:
    """The residual of a defining property, such as Q · R = x, must not exceed `limit`."""

    measure: Callable[..., float]
    """A function of `invariants`, which takes the operand and then the outputs."""
    operand: Array
    limit: float
    batch_mask: Mask | None = None
    """The matrices of a batch to check, if the result is unspecified for the others."""

    def evaluate(self, outputs: Sequence[Array]) -> float:
        """Return the residual for a backend's `outputs`."""
        arrays = [array.numpy() for array in (self.operand, *outputs)]
        if self.batch_mask is not None:
            arrays = [array[self.batch_mask] for array in arrays]
        return self.measure(*arrays)
