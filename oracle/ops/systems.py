"""Linear systems, determinants and inverses.

Each error bound is a backward error times a condition number.
"""

from functools import partial, reduce
from operator import matmul
from typing import Annotated, Any, Literal

import gmpy2
import numpy as np

from opconform.oracle.acceptance import invariants
from opconform.oracle.dtypes import REAL_FLOATING, SINGLE_AND_DOUBLE
from opconform.oracle.errors import Invalid, Malformed, Unspecified
from opconform.oracle.families.application import map_elements
from opconform.oracle.families.declaration import linalg
from opconform.oracle.folds import product
from opconform.oracle.linalg import algorithms
from opconform.oracle.linalg.algorithms import (
    Matrix,
    adjoint,
    eliminate,
    frobenius_norm,
    make_identity,
)
from opconform.oracle.linalg.batching import BlockResult, get_backward_error, map_blocks
from opconform.oracle.ops.manipulation import broadcasts_to
from opconform.oracle.registry import VARIANT, Choices, Flag, FormulaResult, NonPromoted, Result
from opconform.oracle.scalar.bounded import ANY_VALUE_OR_ERROR, NAN, Scalar, conjugate
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number, get_current_arithmetic
from opconform.oracle.scalar.tape import get_recording_tape
from opconform.oracle.tensors.data_movement import (
    get_coordinates,
    make_filled_tensor,
    permute_tensor,
)
from opconform.oracle.tensors.indexing import split_matrix_shape
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor, Tensor, one_of

Tolerance = Annotated[Tensor | None, NonPromoted(REAL_FLOATING)]

_CALL_COUNT_FACTOR = 0.5


def _has_zero_line(a: Matrix) -> bool:
    """Return whether a row or a column is zero, so that elimination finds an exact zero pivot."""
    return any(frobenius_norm(line) == 0 for line in (*a, *a.T))


def _solve_matrix(a: Matrix, b: Matrix, checks_factorization: bool = False) -> BlockResult:
    """Return the solution x of a · x = b, with error bounds.

    A perturbation E of a moves x by at most ‖a⁻¹‖ · ‖E‖ · ‖x‖ / (1 − ‖a⁻¹‖ · ‖E‖).
    """
    n, perturbation = len(a), get_backward_error(a)
    get_backward_error(b)
    if checks_factorization and _has_zero_line(a):
        raise Invalid(f"a {n} by {n} matrix has a zero row or column, and so is singular")
    _, inverse_and_solution = eliminate(a, np.hstack([make_identity(n), b]))
    if (
        inverse_and_solution is None
        or not (relative_error := perturbation * frobenius_norm(inverse_and_solution[:, :n])) < 0.25
    ):
        raise Unspecified(f"a {n} by {n} matrix is singular or nearly singular")
    x = inverse_and_solution[:, n:] if b.size else inverse_and_solution[:, :n]
    errors = [
        relative_error / (1 - relative_error) * frobenius_norm(column)
        + get_current_arithmetic().underflow_error
        for column in x.T
    ]
    return BlockResult(
        [x], [errors], frobenius_norm(a) * frobenius_norm(inverse_and_solution[:, :n])
    )


def _invert_matrix(a: Matrix, checks_factorization: bool = False) -> BlockResult:
    (x,), (errors,), condition, *_ = _solve_matrix(a, a[:, :0], checks_factorization)
    # A library may solve by rows instead of columns, so the bound is uniform.
    return BlockResult([x], [max(errors, default=ZERO) * len(a) ** 0.5], condition)


@linalg(SINGLE_AND_DOUBLE, name="linalg.inv", call_count_factor=_CALL_COUNT_FACTOR)
def inv(x: Tensor, *, checks_factorization: bool = False) -> FormulaResult:
    """Return the inverse of each matrix."""
    _, n, _ = split_matrix_shape(x.shape, square=True)
    formula = partial(_invert_matrix, checks_factorization=checks_factorization)
    return FormulaResult(map_blocks(formula, [(n, n)], (x, 2)))


@linalg(SINGLE_AND_DOUBLE, name="linalg.solve", call_count_factor=_CALL_COUNT_FACTOR)
def solve(
    x1: Tensor,
    x2: Tensor,
    *,
    checks_factorization: bool = False,
    ambiguous_rhs: Literal["unspecified", "matrices", "vectors"] = "unspecified",
) -> FormulaResult:
    """Return the solution of x1 · x = x2, where x2 is a vector or a batch of matrices."""
    _, n, _ = split_matrix_shape(x1.shape, square=True)
    rhs_shape = x2.shape[-2:]
    if not rhs_shape:
        raise Malformed("x2 must have at least 1 dimension, got shape ()")
    if len(rhs_shape) > 1 and x2.shape == x1.shape[:-1]:
        if ambiguous_rhs == "unspecified":
            raise Unspecified(
                f"x2 {x2.shape} is ambiguous for x1 {x1.shape}: a batch of vectors or of matrices"
            )
        rhs_shape = rhs_shape[1:] if ambiguous_rhs == "vectors" else rhs_shape
    if rhs_shape[0] != n:
        raise Malformed(
            f"x2 {x2.shape} must have {n} rows to match x1 {x1.shape}, got {rhs_shape[0]}"
        )

    def formula(a: Matrix, b: Matrix) -> BlockResult:
        return (
            _solve_matrix(a, b.reshape(n, -1), checks_factorization)
            if b.size
            else BlockResult([b], [ZERO], _invert_matrix(a).condition)
        )

    return FormulaResult(map_blocks(formula, [rhs_shape], (x1, 2), (x2, len(rhs_shape))))


def _compute_pivots(a: Matrix) -> tuple[list[Number], Number]:
    """Return the pivots of `a`, and a first-order bound on the error of log det a."""
    perturbation = get_backward_error(a)
    pivots, inverse = eliminate(a, make_identity(len(a)))
    return pivots, INFINITY if inverse is None else perturbation * frobenius_norm(inverse) * len(
        a
    ) ** 0.5


def _bound_log_sum_error(pivots: list[Number]) -> Number:
    """Return the rounding error of the sum of the logarithms of `pivots`."""
    magnitudes = [abs(gmpy2.log(abs(pivot))) + 1 for pivot in pivots if pivot != 0]
    return (3 + len(pivots) / 2) * get_current_arithmetic().epsilon * sum(magnitudes, ZERO)


def _compute_determinant(a: Matrix) -> BlockResult:
    """Return the determinant of `a`, with an error bound that also holds for a singular `a`."""
    pivots, relative_error = _compute_pivots(a)
    determinant, norm, n = product([Scalar(pivot) for pivot in pivots]), frobenius_norm(a), len(a)
    error = (norm + get_backward_error(a)) ** n - norm**n
    if relative_error < INFINITY:
        error = min(error, abs(determinant.value) * gmpy2.expm1(relative_error))
    # A library may compute it as sign · exp(logabsdet).
    error += (
        determinant.error
        + abs(determinant.value) * _bound_log_sum_error(pivots)
        + get_current_arithmetic().underflow_error
    )
    return BlockResult(
        [determinant.value],
        [error],
        may_be_nonfinite=determinant.may_overflow or error > get_current_arithmetic().max_value,
    )


@linalg(SINGLE_AND_DOUBLE, name="linalg.det", call_count_factor=_CALL_COUNT_FACTOR)
def det(x: Tensor) -> FormulaResult:
    """Return the determinant of each matrix."""
    split_matrix_shape(x.shape, square=True)
    return FormulaResult(map_blocks(_compute_determinant, [()], (x, 2)))


def _compute_log_determinant(a: Matrix) -> BlockResult:
    """Return the sign and the log magnitude of the determinant of `a`, with error bounds."""
    pivots, relative_error = _compute_pivots(a)
    value = product([Scalar(pivot) for pivot in pivots]).value
    if _has_zero_line(a):
        return BlockResult(
            [value * 0, -INFINITY], [get_current_arithmetic().underflow_error, ZERO], INFINITY
        )
    if not relative_error < 0.25:
        return BlockResult([ONE, ZERO], [INFINITY, INFINITY], INFINITY)
    error = 2 * relative_error + _bound_log_sum_error(pivots)
    sign_error = error if isinstance(value, gmpy2.mpc) else ZERO
    condition = relative_error / (get_current_arithmetic().epsilon * max(len(a), 1))
    return BlockResult([value / abs(value), gmpy2.log(abs(value))], [sign_error, error], condition)


@linalg(
    SINGLE_AND_DOUBLE,
    Result.SAME,
    Result.REAL,
    name="linalg.slogdet",
    fields=("sign", "logabsdet"),
    call_count_factor=_CALL_COUNT_FACTOR,
)
def slogdet(x: Tensor) -> FormulaResult:
    """Return the sign of each determinant, and the logarithm of its modulus."""
    split_matrix_shape(x.shape, square=True)
    return FormulaResult(map_blocks(_compute_log_determinant, [(), ()], (x, 2)))


def _compute_power(n: int, a: Matrix) -> BlockResult:
    """Return the n-th power of `a`, with componentwise error bounds."""
    get_backward_error(a)
    (base,), (error,), condition, *_ = _invert_matrix(a) if n < 0 else BlockResult([a], [ZERO])
    working, magnitudes = get_current_arithmetic(), abs(base)

    def raise_to_power(factor: Matrix) -> Any:
        return reduce(matmul, [factor] * abs(n), make_identity(len(a)))

    steps = max(abs(n) - 1, 0) * (len(a) + 2)
    upper_bound, growth = (
        raise_to_power(magnitudes + error),
        max(frobenius_norm(base), ONE) ** abs(n),
    )
    errors = (
        upper_bound
        - raise_to_power(magnitudes)
        + (upper_bound * working.epsilon + growth * working.underflow_error) * steps
    )
    return BlockResult(
        [raise_to_power(base)], [errors], condition * abs(n), growth > working.max_value
    )


@linalg(SINGLE_AND_DOUBLE, name="linalg.matrix_power", uses_matmul=True, call_count_factor=0.4)
def matrix_power(
    x: Tensor, n: Annotated[int, Choices((2, 0, 1, 3, 4, 5, 7, -1, -2, -3))]
) -> FormulaResult:
    """Return the n-th power of each matrix, or for negative n that of its inverse."""
    _, size, _ = split_matrix_shape(x.shape, square=True)
    return FormulaResult(map_blocks(partial(_compute_power, n), [(size, size)], (x, 2)))


def get_hermitian_order(x: Tensor) -> int:
    """Return the order of the matrices in `x`. Raise `Unspecified` unless all are Hermitian."""
    batch, n, _ = split_matrix_shape(x.shape, square=True)
    mirrored = permute_tensor(x, [*range(len(batch)), len(batch) + 1, len(batch)])
    if not all(map_elements(lambda a, b: a.value == b.value.conjugate(), x, mirrored).entries):
        raise Unspecified(f"a matrix in x of shape {x.shape} is not Hermitian")
    if tape := get_recording_tape():
        tape.has_hermitian_input = True
    return n


def mirror_lower_triangle(x: Tensor) -> Tensor:
    """Return the matrices with the conjugate of the lower triangle above the diagonal."""
    batch, _, _ = split_matrix_shape(x.shape, square=True)
    if get_recording_tape():
        # Libraries return a Hermitian gradient, as if they had read both triangles.
        return x
    mirrored = permute_tensor(x, [*range(len(batch)), len(batch) + 1, len(batch)])
    *_, row, column = get_coordinates(x.shape)
    codes = np.where(column > row, mirrored.codes + len(x.scalars), x.codes)
    return Tensor(x.shape, [*x.scalars, *map(conjugate, x.scalars)], codes)


def get_hermitian_part(a: Matrix) -> Matrix:
    """Return (a + aᴴ) / 2: `a` itself, but with the Hermitian gradient that libraries return."""
    symmetrized: Matrix = a + adjoint(a)
    return symmetrized / 2


def _compute_cholesky(upper: bool, a: Matrix, checks_factorization: bool = False) -> BlockResult:
    """Return the Cholesky factor of `a`, with error bounds."""
    perturbation, lower = get_backward_error(a), algorithms.cholesky(get_hermitian_part(a))
    # No perturbation within the backward error makes such a matrix positive definite.
    if (
        checks_factorization
        and lower is None
        and algorithms.cholesky(a + 4 * perturbation * make_identity(len(a))) is None
    ):
        raise Invalid(f"a {len(a)} by {len(a)} matrix in x is not positive definite")
    inverse = None if lower is None else eliminate(lower, make_identity(len(a)))[1]
    if (
        lower is None
        or inverse is None
        or not (relative_error := perturbation * frobenius_norm(inverse) ** 2) < 0.25
    ):
        raise Unspecified(f"a {len(a)} by {len(a)} matrix in x is not safely positive definite")
    errors = np.tri(len(a), dtype=int) * (relative_error * frobenius_norm(lower))
    condition = frobenius_norm(a) * frobenius_norm(inverse) ** 2
    return BlockResult(
        [adjoint(lower) if upper else lower], [errors.T if upper else errors], condition
    )


@linalg(SINGLE_AND_DOUBLE, Result.REAL, dialects=VARIANT)
def cholesky_loss(x: Tensor, *, upper: Flag = False) -> FormulaResult:
    """Return the squared magnitudes of the Cholesky factor, which are differentiated instead.

    The diagonal is real, so an imaginary cotangent on it would have no unique gradient.
    """

    def formula(a: Matrix) -> BlockResult:
        (factor,), (errors,), condition, *_ = _compute_cholesky(upper, a)
        squares = invariants.cholesky_loss(None, lambda _: factor, a)
        return BlockResult(squares, [2 * errors * abs(factor)], condition)

    n = get_hermitian_order(x)
    return FormulaResult(map_blocks(formula, [(n, n)], (x, 2)))


@linalg(
    SINGLE_AND_DOUBLE,
    name="linalg.cholesky",
    gradient_variant="cholesky_loss",
    call_count_factor=_CALL_COUNT_FACTOR,
)
def cholesky(
    x: Tensor, *, upper: Flag = False, checks_factorization: bool = False
) -> FormulaResult:
    """Return the lower triangular L with a positive diagonal where x = L · Lᴴ, or Lᴴ if `upper`."""
    n = get_hermitian_order(x)
    formula = partial(_compute_cholesky, upper, checks_factorization=checks_factorization)
    return FormulaResult(map_blocks(formula, [(n, n)], (x, 2)))


def _get_possible_ranks(a: Matrix, values: Matrix, rtol: Number) -> range:
    """Return the possible numbers of singular `values` above the tolerance.

    The default tolerance exists to drop exact zeros, so it must drop them, as must any larger one.
    """
    perturbation, default_rtol = (
        get_backward_error(a),
        max(a.shape) * get_current_arithmetic().epsilon,
    )
    rtol, largest = default_rtol if gmpy2.is_nan(rtol) else rtol, max(values, default=ZERO)
    if not 0 <= rtol < 1:
        raise Unspecified(f"rtol must be in [0, 1), got {rtol}")
    values = values[values > largest * default_rtol**2] if rtol >= default_rtol else values
    min_rank, max_rank = (
        sum(values > rtol * largest + sign * 2 * perturbation) for sign in (1, -1)
    )
    return range(min_rank, max_rank + 1)


def _get_tolerance_operand(
    x: Tensor, rtol: Tensor | None, default: float | None
) -> tuple[Tensor, int]:
    """Return `rtol` as an operand of block rank 0. NaN selects the standard default."""
    batch, _, _ = split_matrix_shape(x.shape)
    rtol = rtol or make_filled_tensor((), NAN if default is None else Scalar(ONE * default))
    if not broadcasts_to(rtol.shape, batch):
        raise Unspecified(f"rtol {rtol.shape} must broadcast to the batch shape {batch}")
    return rtol, 0


def _compute_rank(a: Matrix, rtol: Matrix) -> BlockResult:
    """Return the minimum possible rank of `a`. The error is the maximum minus the minimum."""
    get_backward_error(a)
    ranks = _get_possible_ranks(a, algorithms.svdvals(a), rtol[()])
    return BlockResult([ranks[0]], [len(ranks) - 1])


@linalg(SINGLE_AND_DOUBLE, Result.INTEGER, name="linalg.matrix_rank", call_count_factor=0.4)
def matrix_rank(x: Tensor, *, rtol: Tolerance = None) -> FormulaResult:
    """Count the singular values above rtol times the largest. rtol defaults to max(M, N) · ε."""
    (min_ranks,) = map_blocks(_compute_rank, [()], (x, 2), _get_tolerance_operand(x, rtol, None))
    scalars = [entry for entry in min_ranks.entries if isinstance(entry, Scalar)]
    entries: list[OutputElement] = [
        r if r is ANY_VALUE_OR_ERROR else one_of(range(r.value, r.value + int(r.error) + 1))
        for r in scalars
    ]
    return FormulaResult([OutputTensor(min_ranks.shape, entries, min_ranks.codes)])


def _compute_pseudo_inverse(a: Matrix, rtol: Matrix) -> BlockResult:
    """Return the pseudo-inverse of `a`, with an infinite bound if its rank is ambiguous."""
    perturbation = get_backward_error(a)
    u, s, vh = algorithms.svd(a)
    rank, *other_ranks = _get_possible_ranks(a, s, rtol[()])
    x = adjoint(vh[:rank]) / s[:rank] @ adjoint(u[:, :rank]) + ZERO
    if other_ranks or not rank:
        return BlockResult([x], [INFINITY if other_ranks else ZERO], INFINITY)
    # The retained vectors rotate by the backward error over the gap to the first dropped value.
    gap = s[rank - 1] - (s[rank] if rank < len(s) else 0)
    error = 3 * perturbation / (s[rank - 1] * gap) if gap > 4 * perturbation else INFINITY
    return BlockResult([x], [error], (s[0] / s[-1]) ** 2 if rank == len(s) else INFINITY)


@linalg(SINGLE_AND_DOUBLE, name="linalg.pinv", uses_matmul=True, call_count_factor=0.3)
def pinv(x: Tensor, *, rtol: Tolerance = None, default_rtol: float | None = None) -> FormulaResult:
    """Return V · S⁺ · Uᴴ, where S⁺ inverts the singular values that `matrix_rank` counts."""
    tolerances = _get_tolerance_operand(x, rtol, default_rtol)
    return FormulaResult(map_blocks(_compute_pseudo_inverse, [x.shape[:-3:-1]], (x, 2), tolerances))
