"""The size of a rounding error, and random samples of it."""

from dataclasses import dataclass
from math import hypot, sqrt
from random import Random
from typing import Any

from opconform.oracle.programs.graph import Array, ArrayLibrary

UNIFORM_DEVIATION = 1 / sqrt(3)
"""The standard deviation of a uniform distribution on [-1, 1]."""


@dataclass(frozen=True, slots=True)
class Noise:
    """An error of an array y, independent in each element: variance (relative · y)² + variance."""

    relative: float = 0.0
    variance: Array | None = None
    term_count: int = 1
    """The array is a sum of this many terms, so an addend may be its accumulator's first value."""
    shift_variance: Array | None = None
    """The part of `variance` that the working precision of the last addition contributes."""
    is_weighted_sum: bool = False
    """The array is a sum times non-negative weights, such as attention probabilities."""

    def __bool__(self) -> bool:
        return bool(self.relative) or self.variance is not None

    def add_relative(self, deviation: float) -> "Noise":
        if not deviation:
            return self
        relative = hypot(self.relative, deviation)
        return Noise(
            relative, self.variance, self.term_count, self.shift_variance, self.is_weighted_sum
        )

    def add_variance(self, variance: Array | None) -> "Noise":
        if variance is None:
            return self
        total = variance if self.variance is None else self.variance + variance
        return Noise(
            self.relative, total, self.term_count, self.shift_variance, self.is_weighted_sum
        )

    def compute_variance(self, xp: Any, array: Array) -> Array | None:
        if not self.relative:
            return self.variance
        variance = compute_square(xp, array, self.relative)
        if self.variance is not None:
            variance += self.variance
        return variance


NO_NOISE = Noise()


def compute_square(xp: Any, array: Array, factor: float = 1.0) -> Array:
    """Return |factor · array|² in a new array."""
    scaled = (abs(array) if array.dtype == xp.complex128 else array) * factor
    scaled *= scaled
    return scaled


def replace_nonfinite(xp: Any, array: Array, replacement: float = 0.0) -> Array:
    return xp.nan_to_num(array, nan=replacement, posinf=replacement, neginf=replacement)


def hash_values(xp: Any, array: Array, random: Random) -> Array:
    """Return pseudo-random float64 numbers in [-1, 1]: equal for equal elements, 0 for 0."""
    if array.dtype == xp.complex128:
        array = array.real + 0.7 * array.imag
    bits = xp.asarray(array).view(xp.int64) * (random.getrandbits(63) | 1)
    bits ^= bits >> 32
    bits *= random.getrandbits(63) | 1
    numbers = xp.asarray(bits, dtype=xp.float64)
    numbers *= 2.0**-63
    return numbers


def draw_unit_noise(library: ArrayLibrary, array: Array, random: Random, by_value: bool) -> Array:
    """Return noise that is uniform on [-1, 1], in both components if `array` is complex.

    With `by_value`, equal elements get equal noise, as they get equal rounding errors in a kernel
    that computes them by the same instructions.
    """

    def draw_component() -> Array:
        if by_value:
            return hash_values(library.xp, array, random)
        return library.draw_uniform(array, random.getrandbits(63))

    noise = draw_component()
    return noise + 1j * draw_component() if array.dtype == library.xp.complex128 else noise
