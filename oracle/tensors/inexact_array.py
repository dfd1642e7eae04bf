"""`InexactArray`: an operand that an earlier op computed, with a bound on each element's error."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.tensors.array import Array, Offsets


@dataclass(frozen=True, slots=True, eq=False)
class InexactArray(Array):
    """`flat` is float64 whatever the `dtype`, since a backend may keep more precision."""

    errors: NDArray[np.float64]

    def add_errors(self, scalars: list[Scalar], codes: Offsets) -> list[Scalar]:
        """Return `scalars`, each with the largest error of the elements that have its code."""
        max_errors = np.zeros(len(scalars))
        np.maximum.at(max_errors, codes, self.errors)
        return [
            Scalar(x.value, x.error + error, x.may_be_nonfinite) if error else x
            for x, error in zip(scalars, max_errors.tolist(), strict=True)
        ]
