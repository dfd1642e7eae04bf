"""The tolerance of each element of one output, estimated from the error model and its samples."""

from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

from opconform.oracle.programs.evaluate import convert_to_float
from opconform.oracle.programs.graph import Array, ArrayLibrary, Value
from opconform.oracle.programs.noise import (
    Noise,
    compute_square,
    draw_unit_noise,
    replace_nonfinite,
)
from opconform.oracle.programs.sampling import Pair, is_drawn_by_value

ELEMENT_LIMIT = 10.0
"""An element passes within this many σ, plus its jump."""
NATIVE_LIMIT = 4.0
"""Where the reference in its own dtype errs by more σ than this, its error is a jump."""
JUMP_MARGIN = 1.25
MAX_STORED_ELEMENTS = 2**24
UNBOUNDED = 1e300
TINY = 1e-300
MIN_MODELED_MAGNITUDE = 1e-140
"""The variance of a smaller value underflows in float64, so such a value may be zero."""


@dataclass(frozen=True)
class Tolerance:
    xp: Any
    sigma: Array
    jump: Array | None
    """The error that a flipped decision explains. It is subtracted before dividing by `sigma`."""

    def compute_ratios(self, error: Array) -> Array:
        excess = error if self.jump is None else self.xp.clip(error - self.jump, 0, None)
        return excess / self.sigma

    @cached_property
    def bound(self) -> Array:
        """The largest absolute error that passes."""
        bound = self.sigma * ELEMENT_LIMIT
        return bound if self.jump is None else bound + self.jump


class ToleranceEstimator:
    """Accumulates the deviations of one output over pairs of perturbed evaluations."""

    def __init__(
        self, library: ArrayLibrary, value: Value, expected: Array, noise: Noise, native: Array
    ) -> None:
        self.library, self.xp, self.value = library, library.xp, value
        self.expected = convert_to_float(self.xp, expected)
        self.exact_expected, self.native = expected, native
        self.local_variance = noise.compute_variance(self.xp, self.expected)
        self.pair_count = 0
        self.square_sum: Array = 0.0
        self.max_even_part: Array | None = None
        self.tie_jump: Array | None = None
        self.linear_samples: list[Array] = []

    def add_pair(self, pair: Pair, amplification: float) -> None:
        plus, minus = (convert_to_float(self.xp, array) for array in pair)
        even_part = plus + minus
        even_part *= 0.5
        linear = plus - even_part
        linear *= 1 / amplification
        even_part -= self.expected
        self.max_even_part = self._take_maximum(self.max_even_part, abs(even_part))
        self.square_sum += compute_square(self.xp, linear)
        if self.pair_count < max(4, MAX_STORED_ELEMENTS // max(self.value.size, 1)):
            self.linear_samples.append(linear)
        self.pair_count += 1

    def add_tie_break(self, output: Array) -> None:
        deviation = abs(convert_to_float(self.xp, output) - self.expected)
        self.tie_jump = self._take_maximum(self.tie_jump, deviation * JUMP_MARGIN)

    def estimate_tolerance(self, *, trusts_native: bool) -> Tolerance:
        xp, jump = self.xp, self.tie_jump
        variance = self.local_variance
        if self.max_even_part is not None:
            sampled = self.square_sum / self.pair_count
            variance = sampled if variance is None else variance + sampled
        if variance is None or not self.value.floating:
            sigma = xp.full_like(abs(self.expected), TINY)
        else:
            sigma = replace_nonfinite(xp, xp.sqrt(variance), UNBOUNDED)
            sigma += MIN_MODELED_MAGNITUDE
        if self.max_even_part is not None:
            # One evaluation of a pair flips a decision, so the even part is half of the jump.
            is_smooth = self.max_even_part <= sigma * 2
            if not is_smooth.all():
                flips = xp.where(is_smooth, 0.0, self.max_even_part * (2 * JUMP_MARGIN))
                jump = self._take_maximum(jump, flips)
        if trusts_native:
            # An intermediate overflow or a tie after rounding, which the samples do not model.
            native = self.library.import_array(self.native, self.expected)
            error = abs(convert_to_float(xp, native) - self.expected)
            is_outlier = error > sigma * NATIVE_LIMIT
            if is_outlier.any():
                jump = self._take_maximum(jump, xp.where(is_outlier, error * JUMP_MARGIN, 0.0))
        return Tolerance(
            xp, sigma, None if jump is None else replace_nonfinite(xp, jump, UNBOUNDED)
        )

    def draw_errors(self, count: int) -> list[Array]:
        """Return up to `count` samples of the error of a correct implementation."""
        if self.local_variance is None:
            return self.linear_samples
        random, bound = Random(0), self.xp.sqrt(3 * self.local_variance)
        count = min(count, max(4, MAX_STORED_ELEMENTS // max(self.value.size, 1)))
        return [
            draw_unit_noise(self.library, self.expected, random, is_drawn_by_value(index)) * bound
            + linear
            for index, linear in enumerate(self.linear_samples or [0.0] * count)
        ]

    def _take_maximum(self, first: Array | None, second: Array) -> Array:
        return second if first is None else self.xp.maximum(first, second)
