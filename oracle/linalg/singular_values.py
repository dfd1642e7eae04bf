"""Singular values, with the normwise error bound of a backward-stable algorithm."""

from collections.abc import Sequence
from functools import partial

import gmpy2

from opconform.oracle.folds import total
from opconform.oracle.linalg import algorithms
from opconform.oracle.linalg.differences import DifferentiableBlocks, OutputGroup
from opconform.oracle.modes import Mode
from opconform.oracle.scalar.bounded import Scalar, add_rounding_error, record_step
from opconform.oracle.scalar.precision import INFINITY, ZERO, Number, get_current_arithmetic
from opconform.oracle.scalar.tape import get_recording_tape

SVD_ULPS = 4


def get_spectral_gap(values: Sequence[Number], k: int) -> Number:
    """Return the distance from `values[k]` to the nearest other value."""
    return min((abs(values[k] - x) for i, x in enumerate(values) if i != k), default=INFINITY)


def compute_singular_values(
    rows: Sequence[Sequence[Scalar]], *, summed: bool = False
) -> list[Scalar]:
    """Return the singular values of a matrix in descending order or, if `summed`, only their sum.

    Each has an error of p(m, n) · ε · σ₁, for a modest p. The error of its gradient, u · vᴴ, is
    that divided by the spectral gap: LAPACK Users' Guide, "Error Bounds for the SVD".
    """
    elements, arithmetic = [x for row in rows for x in row], get_current_arithmetic()
    a = algorithms.make_matrix([x.value for x in elements], len(rows), len(rows[0]))
    tape = get_recording_tape()
    with gmpy2.context(precision=algorithms.PRECISION):
        # Only the pullback needs the singular vectors.
        u, values, vh = algorithms.svd(a) if tape else (a, algorithms.svdvals(a), a)
    # Weyl's inequality: a perturbation changes a singular value by at most its norm.
    error = sum((x.error for x in elements), ZERO)
    error += SVD_ULPS * max(a.shape) * arithmetic.epsilon * max(values)

    def pullback(k: int, g: Scalar, *_: Scalar) -> list[Scalar]:
        gap = get_spectral_gap([*values, ZERO], k)
        vector_error = 2 * error / gap if gap > 2 * error else INFINITY
        return [g * Scalar(left * right, vector_error) for left in u[:, k] for right in vh[k]]

    overflows = max(values) > arithmetic.max_value
    ys = [add_rounding_error(value, error, 1, overflows) for value in values]
    if not tape or tape.mode is Mode.REVERSE:
        ys = [record_step(y, partial(pullback, k), elements) for k, y in enumerate(ys)]
        return [total(ys)] if summed else ys

    def evaluate(blocks: list[algorithms.Matrix]) -> algorithms.Matrix:
        perturbed = algorithms.svdvals(blocks[0])
        return perturbed.sum(keepdims=True) if summed else perturbed

    # The sum is smooth at repeated singular values, as long as none is 0.
    gaps = (
        [min(values)] if summed else [get_spectral_gap([*values, ZERO], k) for k in range(len(ys))]
    )
    if summed:
        with gmpy2.context(precision=algorithms.PRECISION):
            exact_sum = values.sum()
        ys = [Scalar(exact_sum, total(ys).error, total(ys).may_overflow)]
    groups = [OutputGroup(1, max(values) / gap if gap else INFINITY) for gap in gaps]
    return DifferentiableBlocks(evaluate, [a], elements, ys, groups).record_outputs()
