"""Properties of every correct matrix decomposition and of every correct random sample.

Reproduction scripts quote the source of these functions, so they may depend only on NumPy.

A residual takes the operand and the outputs, and returns the largest relative violation of a
property in a batch. Its docstring is the message of the finding.

A loss makes the call and maps its outputs to numbers that do not depend on the phase or the order
of the vectors. It uses only operations that every array library has.
"""

from typing import Any

import numpy as np


def to_long_double(array: "Any") -> "Any":
    return np.asarray(array, np.clongdouble if np.iscomplexobj(array) else np.longdouble)


def max_relative_error(difference: "Any", scale: "Any") -> float:
    """Return the largest ‖difference‖ / ‖scale‖ in a batch, in the Frobenius norm."""
    error, norm = (
        np.sqrt((abs(to_long_double(matrix)) ** 2).sum(axis=(-2, -1)))
        for matrix in (difference, scale)
    )
    return float(np.where(error == 0, 0, error / np.where(error == 0, 1, norm)).max(initial=0))


def orthonormality_error(columns: "Any") -> float:
    """Return the largest ‖Qᴴ · Q − I‖ in a batch."""
    q, identity = to_long_double(columns), np.eye(columns.shape[-1])
    return max_relative_error(q.conj().swapaxes(-1, -2) @ q - identity, np.ones((1, 1)))


def qr_product_residual(x: "Any", q: "Any", r: "Any") -> float:
    """Q · R differs from x"""
    return max_relative_error(to_long_double(q) @ to_long_double(r) - x, x)


def qr_orthonormality_residual(x: "Any", q: "Any", r: "Any") -> float:
    """the columns of Q are not orthonormal"""
    return orthonormality_error(q)


def qr_diagonal_residual(x: "Any", q: "Any", r: "Any") -> float:
    """the diagonal of R is not real"""
    return max_relative_error(r.imag * np.eye(*r.shape[-2:]), x)


def svd_product_residual(x: "Any", u: "Any", s: "Any", vh: "Any") -> float:
    """U · S · Vh differs from x"""
    k = s.shape[-1]
    return max_relative_error(
        (to_long_double(u[..., :k]) * s[..., None, :]) @ to_long_double(vh[..., :k, :]) - x, x
    )


def svd_orthonormality_residual(x: "Any", u: "Any", s: "Any", vh: "Any") -> float:
    """the singular vectors are not orthonormal"""
    return orthonormality_error(u) + orthonormality_error(vh.swapaxes(-1, -2))


def svd_order_residual(x: "Any", u: "Any", s: "Any", vh: "Any") -> float:
    """the singular values are not their magnitudes in descending order"""
    return max_relative_error((s + np.sort(-abs(s)))[..., None], x)


def eigenpair_residual(x: "Any", w: "Any", v: "Any") -> float:
    """x · v differs from λ · v"""
    unit = to_long_double(v) / np.sqrt((abs(to_long_double(v)) ** 2).sum(axis=-2, keepdims=True))
    return max_relative_error(to_long_double(x) @ unit - unit * w[..., None, :], x)


def hermitian_eigenpair_residual(x: "Any", w: "Any", v: "Any") -> float:
    """x · v differs from λ · v"""
    return eigenpair_residual(np.tril(x) + np.tril(x, -1).conj().swapaxes(-1, -2), w, v)


def eigh_orthonormality_residual(x: "Any", w: "Any", v: "Any") -> float:
    """the eigenvectors are not orthonormal"""
    return orthonormality_error(v)


def eigh_order_residual(x: "Any", w: "Any", v: "Any") -> float:
    """the eigenvalues do not ascend"""
    return max_relative_error((w - np.sort(w))[..., None], x)


def eig_norm_residual(x: "Any", w: "Any", v: "Any") -> float:
    """the eigenvectors are not of length 1"""
    return max_relative_error(
        (abs(to_long_double(v)) ** 2).sum(axis=-2, keepdims=True) - 1, np.ones((1, 1))
    )


def eigenvalue_trace_residual(x: "Any", w: "Any", *_: "Any") -> float:
    """the sums of the eigenvalues and of their squares differ from the traces of x and x · x"""
    a, norm = (
        to_long_double(x),
        np.sqrt((abs(to_long_double(x)) ** 2).sum(axis=(-2, -1)))[..., None, None],
    )
    first = (to_long_double(w).sum(-1) - np.trace(a, 0, -2, -1))[..., None, None]
    second = ((to_long_double(w) ** 2).sum(-1) - np.trace(a @ a, 0, -2, -1))[..., None, None]
    return max_relative_error(first, norm) + max_relative_error(second, 2 * norm**2)


def kolmogorov_smirnov_distance(quantiles: "Any") -> float:
    """Return the largest distance between the empirical CDF and the uniform CDF on [0, 1]."""
    ordered = np.sort(np.ravel(quantiles))
    steps = np.arange(ordered.size + 1) / max(ordered.size, 1)
    return float(np.maximum(ordered - steps[:-1], steps[1:] - ordered).max(initial=0))


def uniformity_residual(_: "Any", y: "Any") -> float:
    """the draws are not spread evenly"""
    return kolmogorov_smirnov_distance(y.astype(float))


def count_outside_unit_interval(_: "Any", y: "Any") -> float:
    """there are draws outside [0, 1)"""
    return float((~((y >= 0) & (y < 1))).sum())


def normality_residual(_: "Any", y: "Any") -> float:
    """the draws are not normally distributed"""
    from statistics import NormalDist

    return kolmogorov_smirnov_distance(
        list(map(NormalDist().cdf, y.astype(float).ravel().tolist()))
    )


def count_nonfinite(_: "Any", y: "Any") -> float:
    """there are draws that are not finite"""
    return float((~np.isfinite(y)).sum())


def count_permutation_errors(_: "Any", y: "Any") -> float:
    """the elements are not each integer below their count"""
    return float((np.sort(y) != np.arange(y.size)).sum())


def ascent_fraction_residual(_: "Any", y: "Any") -> float:
    """the fraction of ascending steps is not a half"""
    return float(abs((y[1:] > y[:-1]).mean() - 0.5)) if y.size > 1 else 0


def dropout_fraction_residual(p: "Any", y: "Any", mask: "Any") -> float:
    """the fraction of elements that are dropped is not p"""
    return float(abs(1 - mask.mean() - p))


def square_magnitudes(y: "Any") -> "Any":
    """Return |y|² in a form whose second derivative exists where y is 0."""
    return abs(y) ** 2 if str(y.dtype) == "object" else (y * y.conj()).real


def cholesky_loss(xp: "Any", cholesky: "Any", x: "Any", **options: "Any") -> "Any":
    return (square_magnitudes(cholesky(x, **options)),)


def qr_loss(xp: "Any", qr: "Any", x: "Any", **options: "Any") -> "Any":
    q, r = qr(x, **options)
    return square_magnitudes(q), square_magnitudes(r)


def svd_loss(xp: "Any", svd: "Any", x: "Any", **options: "Any") -> "Any":
    u, s, vh = svd(x, **options)
    rank = s.shape[-1]
    return square_magnitudes(u[..., :rank]), s, square_magnitudes(vh[..., :rank, :])


def eigh_loss(xp: "Any", eigh: "Any", x: "Any") -> "Any":
    w, v = eigh(x)
    return w, square_magnitudes(v)


def eig_loss(xp: "Any", eig: "Any", x: "Any") -> "Any":
    w, v = eig(x)
    return ((square_magnitudes(v) * w[..., None, :]).sum(-1),)


def eigvals_loss(xp: "Any", eigvals: "Any", x: "Any") -> "Any":
    w = eigvals(x)
    return ((w * w + w * w * w).sum(-1),)
