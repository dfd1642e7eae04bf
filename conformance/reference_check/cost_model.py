"""Predicts the time of a case from those of smaller ones, which have already run."""

from collections.abc import Sequence
from math import prod

_MAX_EXTRAPOLATION = 20
"""Beyond this growth, the measured time above the fixed overhead is mostly noise."""


class CostModel:
    def __init__(self) -> None:
        self._seconds: dict[tuple[int, ...], float] = {}

    def record(self, sizes: Sequence[int], seconds: float) -> None:
        """Keep the first time at these sizes. A later case may reuse its expected result."""
        if 0 not in sizes:
            self._seconds.setdefault(tuple(sizes), seconds)

    @property
    def overhead_seconds(self) -> float:
        return min(self._seconds.values(), default=0.0)

    def predict_seconds(self, sizes: Sequence[int], exponent: float = 2) -> float:
        """Return the time above the overhead, if it grows with this power of each size.

        The default is that of attention in its sequence length.
        """
        predictions = []
        for measured_sizes, seconds in self._seconds.items():
            ratios = [new / old for new, old in zip(sizes, measured_sizes, strict=True)]
            growth = prod(max(ratio, 1) for ratio in ratios) * max(*ratios, 1, 1) ** (exponent - 1)
            is_near = growth <= _MAX_EXTRAPOLATION
            predictions.append((seconds - self.overhead_seconds * is_near) * growth)
        return min(predictions, default=0.0)

    def predict_from_largest(self, sizes: Sequence[int]) -> float:
        """Return an optimistic time: linear in the product of sizes, at the best measured rate."""
        rates = (seconds / prod(measured) for measured, seconds in self._seconds.items())
        return min(rates, default=0.0) * prod(sizes)
