"""Operands that cover the whole range of a special function.

An implementation switches between formulas, and its faults lie in narrow bands at those switches.
Lattices with a random offset meet every band that is wider than their step, whatever the seed.
"""

from itertools import product
from math import inf, log, nan, sqrt

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import DType

Floats = NDArray[np.float64]

LINEAR_STEP = 1 / 16
LINEAR_LIMIT = 40
"""The normal distribution's tails underflow before this magnitude, in every dtype."""
RELATIVE_STEP = 0.02
_EXPONENT_SAMPLE_COUNT = 128
_DIGAMMA_ROOT = 1.4616321449683623


def _with_both_signs(magnitudes: Floats) -> Floats:
    return np.concatenate([magnitudes, -magnitudes])


def _make_lattice(random: np.random.Generator, start: float, stop: float, step: float) -> Floats:
    return np.arange(start + step * random.random(), stop, step)


def _make_neighborhoods(centers: list[float], distances: Floats) -> Floats:
    """Return the points at each relative distance on both sides of each center."""
    return np.outer(centers, 1 + _with_both_signs(distances)).reshape(-1)


def make_critical_points(dtype: DType) -> Floats:
    """Return the points at and near poles, roots, ends of domains, and limits of the dtype."""
    high, low, epsilon = dtype.max_value, dtype.smallest_normal, dtype.epsilon
    # Where exp(x), exp(x²) or exp(x²/2) overflows, becomes subnormal or underflows.
    exponents = [log(high), -log(low), -log(low) - log(epsilon)]
    thresholds = [*exponents, *(sqrt(scale * x) for x in exponents for scale in (1, 2))]
    tiny_to_huge = [low * epsilon, low / 4, low, 4 * low, sqrt(low) / 4, low**0.25, epsilon]
    tiny_to_huge += [sqrt(epsilon), epsilon**0.25, 1 / sqrt(epsilon), 0.25 / epsilon, 4 / epsilon]
    tiny_to_huge += [high**0.25, sqrt(high) / 2, 2 * sqrt(high), high / 1024, high / 3, high]
    magnitudes = [
        np.array(tiny_to_huge),
        np.arange(0, 12, 0.5),
        np.arange(12, 22),
        np.array([nan, inf, 25, 30, 34, 35, 50, 100, 100.5, 170, 171, 171.5, 172, 1000]),
        _make_neighborhoods(thresholds, 2.0 ** -np.array([5, 8, 10])),
    ]
    # The poles of Γ, the roots of lgamma, digamma and logit, and the ends of [−1, 1].
    centers = [-20, -6, -1, 0.5, 1, _DIGAMMA_ROOT, 2]
    distances = epsilon ** np.array([1, 0.75, 0.5, 0.25])
    return np.concatenate(
        [_with_both_signs(np.concatenate(magnitudes)), _make_neighborhoods(centers, distances)]
    )


def make_dense_points(dtype: DType, random: np.random.Generator, coarseness: float = 1) -> Floats:
    """Return lattices: linear, logarithmic, over all exponents, and towards the ends of [−1, 1].

    `coarseness` multiplies every step.
    """

    def make_geometric_lattice(start: float, stop: float, step: float) -> Floats:
        return np.exp(_make_lattice(random, log(start), log(stop), step * coarseness))

    low, high = dtype.smallest_normal, dtype.max_value
    linear_start = LINEAR_STEP / RELATIVE_STEP
    magnitudes = [
        make_geometric_lattice(2**-10, 2**-4, 5 * RELATIVE_STEP),
        make_geometric_lattice(2**-4, linear_start, RELATIVE_STEP),
        _make_lattice(random, linear_start, LINEAR_LIMIT, LINEAR_STEP * coarseness),
        make_geometric_lattice(LINEAR_LIMIT, 2**10, RELATIVE_STEP),
        make_geometric_lattice(low, high, (log(high) - log(low)) / _EXPONENT_SAMPLE_COUNT),
        make_geometric_lattice(dtype.epsilon, 1 / dtype.epsilon, 0.5),
        1 - make_geometric_lattice(dtype.epsilon, 0.5, 0.5),
    ]
    return _with_both_signs(np.concatenate(magnitudes))


def make_critical_pairs(dtype: DType, random: np.random.Generator) -> Floats:
    """Return, as rows, every pair of integers, non-finite values and magnitudes of each order."""
    high, low, epsilon = dtype.max_value, dtype.smallest_normal, dtype.epsilon
    exact = [nan, inf, -inf, 0, -0.0, 1, 2, 3, 10, -1, -2, -5, 0.5, -2.5, -20.5, 1 + 2 * epsilon]
    magnitudes = np.array([2 * low, sqrt(low), epsilon, 0.01, 100, 1e5, 2 * sqrt(high), high])
    # Each operand has separate factors, so that two large operands are never nearly equal.
    first = [*exact, *magnitudes * random.uniform(0.5, 0.7, magnitudes.size)]
    second = [*exact, *magnitudes * random.uniform(0.8, 1, magnitudes.size)]
    return np.array(list(product(first, second)))


def make_dense_pairs(dtype: DType, random: np.random.Generator, coarseness: float = 1) -> Floats:
    """Return, as rows, a logarithmic grid, pairs near the diagonal, and pairs with an integer."""

    def make_axis(start: float, stop: float, step: float) -> Floats:
        return np.exp(_make_lattice(random, log(start), log(stop), step * sqrt(coarseness)))

    grid = np.array(list(product(make_axis(0.01, 1000, 0.5), make_axis(0.01, 1000, 0.5))))
    wide_grid = np.array(list(product(make_axis(1e-12, 1e12, 4), make_axis(1e-12, 1e12, 4))))
    wide_grid = wide_grid[abs(np.log(wide_grid[:, 0] / wide_grid[:, 1])) > 0.01]
    # The incomplete gamma functions change from 0 to 1 within a few √x of the diagonal.
    centers = np.repeat(make_axis(0.5, 1e6, 0.25), 4)
    diagonal = np.stack(
        [centers, centers + 3 * np.sqrt(centers) * random.normal(size=centers.size)]
    )
    signed = random.uniform(-30, 30, (round(128 / coarseness), 2))
    with_integer = np.stack([np.rint(abs(signed[:, 0])), signed[:, 1]])
    near_one = 1 + make_axis(dtype.epsilon, 1, 1)
    beside_one = np.stack([near_one, random.uniform(0, 4, near_one.size)])
    return np.concatenate(
        [grid, wide_grid, diagonal.T, signed, with_integer.T, beside_one.T, beside_one[::-1].T]
    )
