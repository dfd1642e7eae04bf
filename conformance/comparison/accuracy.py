"""Measuring how close a cell's errors come to their bounds, in ULP.

The overhead of a NumPy call exceeds the work on a small output, so outputs are measured in batches.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.violation import Mismatch
from opconform.oracle.acceptance.interval import INEXACT_FACTOR, IntervalAcceptance
from opconform.oracle.dtypes import DType
from opconform.oracle.evaluation.expectation import Expectation
from opconform.oracle.tensors.array import Array, Offsets
from opconform.oracle.tensors.tensor import OneOf
from opconform.reports.results import Accuracy

_MAX_SAMPLED_ELEMENTS = 256
"""Of a larger output, evenly spaced elements are measured."""
_BATCH_SIZE = 64
_MAX_BOUND_ULPS = 2.0**16
"""A wider bound results from cancellation, where an ULP of the result means little."""


class _Sample(NamedTuple):
    expected: NDArray[Any]
    """One column for real elements, and two for complex ones."""
    error_bounds: NDArray[Any]
    """Absolute, and without the final rounding."""
    actual: NDArray[Any]


class UlpErrorTracker:
    """Tracks, for each output dtype, the element whose error is closest to its bound."""

    def __init__(self) -> None:
        self._batches: dict[tuple[DType, float], list[_Sample]] = defaultdict(list)
        """By the dtype, and the error in ULP that the final rounding may add."""
        self._worst_by_dtype: dict[str, Accuracy] = {}
        self._last_expectation: Expectation | None = None
        self._measurable_outputs: list[tuple[int, IntervalAcceptance]] = []

    def record(self, expectation: Expectation, response: Response) -> None:
        if expectation.statistical_bound:
            return
        if expectation.get_dependent_outputs or len(expectation.outputs) != len(response.outputs):
            return
        if expectation is not self._last_expectation:
            self._last_expectation = expectation
            self._measurable_outputs = [
                (index, acceptance)
                for index, acceptance in enumerate(expectation.outputs)
                if isinstance(acceptance, IntervalAcceptance) and _has_unique_value(acceptance)
            ]
        for index, expected in self._measurable_outputs:
            actual = response.outputs[index]
            if not isinstance(actual, Array) or actual.dtype is not expected.dtype:
                continue
            if actual.shape != expected.output.shape:
                continue
            # Start from the end, because a kernel often handles its last elements separately.
            sampled = slice(None, None, -1 - actual.flat.size // _MAX_SAMPLED_ELEMENTS)
            key = actual.dtype, _get_rounding_ulps(expected)
            batch = self._batches[key]
            batch.append(_take_sample(expected, actual, sampled))
            if len(batch) == _BATCH_SIZE:
                self._measure_samples(*key, self._batches.pop(key))

    def record_mismatch(self, mismatch: Mismatch) -> Accuracy | None:
        """Measure all the elements of `mismatch`, and return the worst if one can be measured."""
        expected, actual = mismatch.acceptance, mismatch.actual
        if not (isinstance(expected, IntervalAcceptance) and _has_unique_value(expected)):
            return None
        sample = _take_sample(expected, actual, mismatch.indices)
        return self._measure_samples(actual.dtype, _get_rounding_ulps(expected), [sample])

    def get_accuracy(self) -> dict[str, Accuracy]:
        """Return the worst element for each output dtype."""
        for key in list(self._batches):
            self._measure_samples(*key, self._batches.pop(key))
        return dict(sorted(self._worst_by_dtype.items()))

    def _measure_samples(
        self, dtype: DType, rounding_ulps: float, samples: list[_Sample]
    ) -> Accuracy | None:
        new = _find_worst_element(dtype, rounding_ulps, samples)
        old = self._worst_by_dtype.get(dtype.name)
        if new and (not old or new.error / new.bound > old.error / old.bound):
            self._worst_by_dtype[dtype.name] = new
        return new


def _get_rounding_ulps(expected: IntervalAcceptance) -> float:
    return 1.0 if expected.faithful else 0.5


def _take_sample(expected: IntervalAcceptance, actual: Array, indices: slice | Offsets) -> _Sample:
    bounds = expected.error[indices]
    bounds = bounds[:, 0] if bounds.shape[1] == 1 else bounds.max(axis=1)
    return _Sample(expected.value[indices], bounds, actual.flat[indices])


def _has_unique_value(acceptance: IntervalAcceptance) -> bool:
    return len(acceptance.rounding_dtypes) == 1 and OneOf not in map(
        type, acceptance.output.entries
    )


@np.errstate(all="ignore")
def _find_worst_element(
    dtype: DType, rounding_ulps: float, samples: list[_Sample]
) -> Accuracy | None:
    """Return the accuracy of the element whose error is the largest fraction of its bound."""
    expected, absolute_bounds, actual = map(np.concatenate, zip(*samples, strict=True))
    real_dtype = dtype.real
    magnitudes = np.abs(expected).max(axis=1)
    exponents = np.frexp(np.maximum(magnitudes, real_dtype.smallest_normal))[1] - 1
    ulps = np.ldexp(real_dtype.epsilon, exponents)
    actual_components = actual.view(real_dtype.numpy).astype(float).reshape(expected.shape)
    errors = np.abs(actual_components - expected).max(axis=1) / ulps
    bounds = absolute_bounds / ulps + rounding_ulps
    (meaningful,) = np.nonzero(
        np.isfinite(errors) & (bounds < _MAX_BOUND_ULPS) & (magnitudes <= real_dtype.max_value)
    )
    if not meaningful.size:
        return None
    index = meaningful[np.argmax(errors[meaningful] / bounds[meaningful])]
    inexact_limit = INEXACT_FACTOR * (bounds[index] - rounding_ulps) + rounding_ulps
    figures = errors[index], bounds[index], inexact_limit
    return Accuracy(*(float(f"{min(figure, 1e300):.3g}") for figure in figures))
