"""How much a passing comparison shows: the smallest error that it would have detected."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

from opconform.oracle.programs.evaluate import convert_to_float
from opconform.oracle.programs.graph import Array
from opconform.oracle.programs.noise import replace_nonfinite
from opconform.oracle.programs.tolerance import UNBOUNDED, Tolerance, ToleranceEstimator

SUBSAMPLE_SIZE = 2**12
MAX_SIGNAL = 1e30
"""An element whose value is more than this many σ is exact."""


@dataclass(frozen=True)
class Tightness:
    vacuity: str | None
    detectable_error: float | None


def measure_tightness(
    estimator: ToleranceEstimator,
    tolerance: Tolerance,
    is_unconstrained: Array | None,
    inputs: Sequence[Array],
    rms_limit: float,
) -> Tightness:
    """Return the smallest detectable error of one output, and any trivial result that passes.

    `inputs` are the inputs that have the shape of the output.
    """
    xp = estimator.xp

    def measure_subsample(step: int) -> Tightness:
        def take_subsample(array: Array) -> Array:
            return array.reshape(-1)[::step]

        jump = None if tolerance.jump is None else take_subsample(tolerance.jump)
        sigma, expected = take_subsample(tolerance.sigma), take_subsample(estimator.expected)
        bound = Tolerance(xp, sigma, jump).bound
        if is_unconstrained is not None:
            is_free = take_subsample(is_unconstrained)
            bound = xp.where(xp.isfinite(expected), bound, 1.0)
            bound, sigma = (xp.where(is_free, UNBOUNDED, array) for array in (bound, sigma))
            expected = xp.where(is_free, 0.0, replace_nonfinite(xp, expected, UNBOUNDED))
        magnitude = abs(expected)
        if (magnitude <= bound).all():
            return Tightness("zeros", None)
        vacuity = None
        is_ordered = len(expected) > 1 and expected.dtype != xp.complex128
        if is_ordered and (expected - bound).max() <= (expected + bound).min():
            vacuity = "a constant"
        for operand in inputs:
            array = convert_to_float(
                xp, estimator.library.import_array(take_subsample(operand), expected)
            )
            if (abs(array - expected) <= bound).all():
                vacuity = "an input"
        signal = xp.clip(magnitude / sigma, None, MAX_SIGNAL)
        if jump is not None:
            signal = xp.where(jump > 0, 0.0, signal)
        strongest = max(
            float((magnitude / bound).max()), sqrt(float((signal * signal).mean())) / rms_limit
        )
        return Tightness(vacuity, 1 / strongest if strongest < sqrt(MAX_SIGNAL) * 1e3 else 0.0)

    step = (estimator.value.size // SUBSAMPLE_SIZE) | 1
    tightness = measure_subsample(step)
    return measure_subsample(1) if tightness.vacuity and step > 1 else tightness
