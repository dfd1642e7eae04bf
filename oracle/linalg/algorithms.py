"""Textbook algorithms on one matrix of gmpy2 numbers, stored in a NumPy array of objects.

Only `eig` uses mpmath. On an 8 × 8 matrix, mpmath 1.3 takes 6 times as long for an inverse or a
Cholesky factor, 4 times for QR, 2 times for an SVD and 1.4 times for `eigh`, and a gradient runs
the algorithm once per element. `svdvals` is no faster than mpmath's, and reuses `eigh`.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpc, mpfr
from numpy.typing import NDArray

from opconform.oracle.scalar.precision import ONE, ZERO, Number

Matrix = NDArray[Any]

PRECISION = 256
"""In bits. Singular values are computed from their squares, which loses half of these."""


def make_matrix(elements: Sequence[Any], *shape: int) -> Matrix:
    """Return an object array of `shape` from its elements in row-major order."""
    return np.fromiter(elements, object).reshape(shape)


def make_identity(n: int) -> Matrix:
    return make_matrix([ONE * (i == j) for i in range(n) for j in range(n)], n, n)


def adjoint(a: Matrix) -> Matrix:
    """Return the conjugate transpose."""
    return a.conj().T


def frobenius_norm(a: Matrix) -> Number:
    return gmpy2.sqrt(sum((x.real * x.real + x.imag * x.imag for x in a.flat), ZERO))


def _get_phase(x: Number) -> Number:
    return ONE if x == 0 else x / abs(x)


def eliminate(a: Matrix, b: Matrix) -> tuple[list[Number], Matrix | None]:
    """Solve a · x = b by Gauss-Jordan elimination with partial pivoting.

    Return factors whose product is det a, and x, which is None if `a` is singular.
    """
    n, rows = len(a), np.hstack([a, b])
    factors: list[Number] = []
    for k in range(n):
        pivot = max(range(k, n), key=lambda i: abs(rows[i, k]))
        if rows[pivot, k] == 0:
            return [*factors, rows[pivot, k]], None
        factors.append(rows[pivot, k] if pivot == k else -rows[pivot, k])
        rows[[k, pivot]] = rows[[pivot, k]]
        rows[k, k:] = rows[k, k:] / rows[k, k]
        for i in range(n):
            if i != k and rows[i, k] != 0:
                rows[i, k:] -= rows[k, k:] * rows[i, k]
    return factors, rows[:, n:]


def cholesky(a: Matrix) -> Matrix | None:
    """Return the lower Cholesky factor, or None if `a` is not positive definite."""
    lower: Matrix = a * ZERO
    for j in range(len(a)):
        column = a[j:, j] - lower[j:, :j] @ lower[j, :j].conj()
        if not column[0].real > 0:
            return None
        lower[j:, j] = column / gmpy2.sqrt(column[0].real)
    return lower


def qr(a: Matrix) -> tuple[Matrix, Matrix]:
    """Return Q and R, by Householder reflections. Q is square, and R's diagonal is not negative."""
    q, r = make_identity(len(a)), a.copy()
    for k in range(min(a.shape)):
        if (magnitude := frobenius_norm(r[k:, k])) != 0:
            v = r[k:, k].copy()
            phase = -_get_phase(v[0])
            v[0] -= phase * magnitude
            v = v * (gmpy2.sqrt(2) / frobenius_norm(v))
            r[k:, k:] -= np.outer(v, v.conj() @ r[k:, k:])
            q[:, k:] -= np.outer(q[:, k:] @ v, v.conj())
            r[k], q[:, k], r[k + 1 :, k] = r[k] / phase, q[:, k] * phase, ZERO
            r[k, k] = magnitude
    return q, r


def eigh(a: Matrix, *, vectors: bool = True) -> tuple[Matrix, Matrix]:
    """Return the ascending eigenvalues and the eigenvectors of a Hermitian matrix.

    This is Jacobi's method, in which each rotation zeroes one off-diagonal element.
    """
    n, a, negligible = len(a), a.copy(), frobenius_norm(a) * ONE * 2.0 ** (16 - PRECISION)
    v = make_identity(n)[: n if vectors else 0]
    pairs = list(combinations(range(n), 2))
    while remaining_pairs := [(p, q) for p, q in pairs if abs(a[p, q]) > negligible]:
        for p, q in remaining_pairs:
            if (magnitude := abs(a[p, q])) > negligible:
                cotangent = (a[q, q].real - a[p, p].real) / (2 * magnitude)
                tangent = gmpy2.copy_sign(ONE, cotangent) / (
                    abs(cotangent) + gmpy2.hypot(cotangent, ONE)
                )
                cosine = 1 / gmpy2.hypot(tangent, ONE)
                sine = tangent * cosine * a[p, q] / magnitude
                for target, s in ((a.T, sine), (a, sine.conjugate()), (v.T, sine)):
                    first, second = target[p], target[q]
                    target[p], target[q] = (
                        first * cosine - second * s.conjugate(),
                        first * s + second * cosine,
                    )
    order = sorted(range(n), key=lambda k: a[k, k].real)
    return make_matrix([a[k, k].real for k in order], n), v[:, order]


def svdvals(a: Matrix) -> Matrix:
    """Return the singular values in descending order: the roots of the eigenvalues of aᴴ · a."""
    tall = a if len(a) >= len(a.T) else adjoint(a)
    squares, _ = eigh(adjoint(tall) @ tall, vectors=False)
    return make_matrix([gmpy2.sqrt(abs(square)) for square in squares[::-1]], len(squares))


def svd(a: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Return U, S and Vᴴ, with square U and V. The columns of a · V are those of U, times S."""
    if len(a) < len(a.T):
        v, s, uh = svd(adjoint(a))
        return adjoint(uh), s, adjoint(v)
    v = eigh(adjoint(a) @ a)[1][:, ::-1]
    u, r = qr(a @ v)
    return u, make_matrix([x.real for x in r.diagonal()], len(v)), adjoint(v)


def _to_mpmath(x: Number) -> Any:
    import mpmath

    real, imaginary = (
        mpmath.mpf(tuple(map(int, part.as_mantissa_exp()))) for part in (x.real, x.imag)
    )
    return mpmath.mpc(real, imaginary)


def _from_mpmath(x: Any) -> Number:
    real, imaginary = (
        mpfr(int(part.man)) * mpfr(2) ** int(part.exp) * (-1 if part < 0 else 1)
        for part in (x.real, x.imag)
    )
    return mpc(real, imaginary)


def eig(a: Matrix) -> tuple[Matrix, Matrix]:
    """Return the eigenvalues and a unit eigenvector for each, by mpmath's QR iteration."""
    import mpmath  # slow to import, and few runs need it

    n = len(a)
    if n < 2 or frobenius_norm(a) == 0:
        return a.diagonal() + mpc(0), make_identity(n) + mpc(0)
    # The iteration stalls on repeated eigenvalues. A perturbation far below 1 ULP separates them.
    a = a + make_matrix([gmpy2.sin(k * k + 1) for k in range(n * n)], n, n) * (
        frobenius_norm(a) * 2.0**-100
    )
    with mpmath.workprec(PRECISION * 3 // 4):
        values, vectors = mpmath.eig(mpmath.matrix([list(map(_to_mpmath, row)) for row in a]))
    v = make_matrix([_from_mpmath(vectors[i, j]) for i in range(n) for j in range(n)], n, n)
    return make_matrix(list(map(_from_mpmath, values)), n), v / make_matrix(
        list(map(frobenius_norm, v.T)), n
    )
