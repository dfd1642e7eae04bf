"""Element-level definitions that exact and interval acceptance have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.tensors.array import has_same_bits
from opconform.oracle.tensors.tensor import OneOf, OutputElement, OutputTensor

Mask = NDArray[np.bool_]

NO_INDICES = np.empty(0, np.intp)


@dataclass(frozen=True)
class AllowedValues:
    """The accepted values of one element, as Python numbers, for messages and scripts."""

    value: Any
    ranges: list[tuple[Any, Any]]
    """The element must lie in one of these closed ranges, component by component."""
    non_finite: bool = False
    """Any infinity or NaN is also accepted."""
    signed: bool = False
    """A zero must have the sign of `value`."""
    nan_signed: bool = False
    """A NaN must have the sign of `value`."""


def is_bitwise_equal(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Return whether dtypes and bytes match. Most outputs pass this fast check."""
    return a.dtype == b.dtype and has_same_bits(a, b)


def get_nominal_scalar(element: OutputElement) -> Scalar:
    """Return the first correct value of `element` as a scalar."""
    first = element.options[0] if isinstance(element, OneOf) else element
    return first if isinstance(first, Scalar) else Scalar(int(first))


def get_nominal_scalars(output: OutputTensor) -> list[Scalar]:
    """Return the first correct value of each entry of `output`."""
    return [x if type(x) is Scalar else get_nominal_scalar(x) for x in output.entries]
