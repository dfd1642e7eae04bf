"""Finding the gradients of elementwise ops that are within their bound but have no correct digit.

A bound admits every common form of a derivative. One that is computed from the output, such as
1 − tanh² x, cancels completely in the tails.
"""

import numpy as np

from opconform.oracle.acceptance.interval import IntervalAcceptance
from opconform.oracle.dtypes import Kind
from opconform.oracle.tensors.array import Array, Offsets
from opconform.oracle.tensors.tensor import OneOf

_MAX_CANCELLATION = 2.0**-60
"""Below this fraction of its bound, the oracle's own value may have cancelled."""


def find_lost_digit_indices(acceptance: IntervalAcceptance, actual: Array) -> Offsets:
    """Return the flat indices at which `actual` is off by half of a normal number, or more."""
    dtype = acceptance.dtype
    if dtype.kind is not Kind.REAL:
        return np.empty(0, np.intp)
    value, error = acceptance.value[:, 0], acceptance.error[:, 0]
    is_normal = (dtype.smallest_normal / dtype.epsilon < abs(value)) & (
        abs(value) < dtype.max_value
    )
    is_lost = ~(abs(actual.flat - value) < abs(value) / 2)
    indices = np.flatnonzero(is_normal & is_lost & (abs(value) > _MAX_CANCELLATION * error))
    is_kink = [
        isinstance(acceptance.output.get_element(index), OneOf) for index in indices.tolist()
    ]
    return np.compress(~np.array(is_kink, bool), indices)
