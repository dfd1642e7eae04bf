"""Matrix decompositions.

Singular values and eigenvalues are computed with error bounds. Vectors are not unique, so they are
checked by the residuals of their defining properties.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Annotated, Any

import numpy as np

from opconform.oracle.acceptance import invariants
from opconform.oracle.acceptance.constraints import ResidualConstraint
from opconform.oracle.dtypes import SINGLE_AND_DOUBLE, DType, float64
from opconform.oracle.errors import Unspecified
from opconform.oracle.families.declaration import F, linalg
from opconform.oracle.linalg import algorithms
from opconform.oracle.linalg.algorithms import Matrix, eliminate, frobenius_norm, make_identity
from opconform.oracle.linalg.batching import BlockResult, get_backward_error, map_blocks
from opconform.oracle.linalg.singular_values import get_spectral_gap
from opconform.oracle.ops.systems import (
    get_hermitian_order,
    get_hermitian_part,
    mirror_lower_triangle,
)
from opconform.oracle.registry import VARIANT, Choices, FormulaResult, Result
from opconform.oracle.scalar.bounded import ANY_VALUE_OR_ERROR, Scalar
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.deduplication import deduplicate_rows
from opconform.oracle.tensors.indexing import split_matrix_shape
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

Mode = Annotated[str, Choices(("reduced", "complete"))]
FullMatrices = Annotated[bool, Choices((True, False))]
Algorithm = Callable[[Matrix], Sequence[Matrix]]

RESIDUAL_ULPS = 30
"""The residual limit, in units of n · ε. LAPACK's tests allow a similar multiple."""
MAX_COMPUTED_ORDER = 8
"""Above this order, values that are returned with vectors are checked by residuals only."""

SAME, REAL, COMPLEX = Result.SAME, Result.REAL, Result.COMPLEX


def _declare_op(
    name: str, *results: Result, call_count_factor: float = 0.4, **options: Any
) -> Callable[[F], F]:
    return linalg(
        SINGLE_AND_DOUBLE,
        *results,
        name=f"linalg.{name}",
        call_count_factor=call_count_factor,
        **options,
    )


def _make_placeholder(shape: Shape) -> Matrix:
    """Return zeros of `shape`, for an output whose error bound is infinite."""
    return np.full(shape, ZERO, object)


def _check_by_residuals(
    x: Tensor,
    working: DType,
    shapes: list[Shape],
    compute_bounds: Callable[[Matrix], BlockResult],
    algorithm: Algorithm,
    *residual_functions: Callable[..., float],
) -> FormulaResult:
    """Return a result that is constrained by `residual_functions`.

    `compute_bounds` returns the elementwise bounds that are known for one matrix, and `algorithm`
    computes one valid decomposition as an example.
    """
    values = [(complex if element.is_complex else float)(element.value) for element in x.scalars]
    operand = Array(working, x.shape, np.array(values, working.numpy)[x.codes])
    limit = RESIDUAL_ULPS * max(*x.shape[-2:], 1) * working.epsilon

    def compute_example(a: Matrix) -> BlockResult:
        get_backward_error(a)
        return BlockResult(algorithm(a), [ZERO] * len(shapes))

    outputs, batch_mask = map_blocks(compute_bounds, shapes, (x, 2)), None
    if ANY_VALUE_OR_ERROR in outputs[0].entries:
        is_specified = outputs[0].expand(
            np.array([y is not ANY_VALUE_OR_ERROR for y in outputs[0].entries])
        )
        batch_mask = np.asarray(is_specified.reshape(*x.shape[:-2], -1).all(axis=-1))
    return FormulaResult(
        outputs,
        residuals=[
            ResidualConstraint(function, operand, limit, batch_mask)
            for function in residual_functions
        ],
        get_example=lambda: map_blocks(compute_example, shapes, (x, 2)),
    )


def _register_loss(
    name: str,
    loss: Callable[..., Any],
    results: Sequence[Result],
    shapes: Callable[[int, int], list[Shape]],
    solve: Callable[[Matrix], tuple[Any, Number]],
) -> str:
    """Register the phase-invariant loss that is differentiated instead of a decomposition.

    `solve` returns the decomposition, and the distance to the nearest matrix where it has no
    derivative. Return the name of the loss.
    """

    def evaluate_matrix(a: Matrix) -> BlockResult:
        perturbation, (parts, distance) = get_backward_error(a), solve(a)
        outputs = loss(None, lambda _: parts, a)
        condition = 1 + frobenius_norm(a) / distance if distance else INFINITY
        relative_error = perturbation / (frobenius_norm(a) or ONE)
        norms = [frobenius_norm(np.array(output, object)) for output in outputs]
        return BlockResult(outputs, [relative_error * norm for norm in norms], condition**2)

    def formula(x: Tensor, *, mode: str = "reduced") -> FormulaResult:
        _, rows, columns = split_matrix_shape(x.shape, square=name.startswith("eig"))
        if name == "eigh":
            get_hermitian_order(x)
        if mode == "complete" and rows > columns:
            raise Unspecified(
                f"mode='complete' has no unique gradient for a {rows} by {columns} matrix"
            )
        return FormulaResult(map_blocks(evaluate_matrix, shapes(rows, columns), (x, 2)))

    linalg(SINGLE_AND_DOUBLE, *results, name=loss.__name__, dialects=VARIANT)(formula)
    return loss.__name__


def _get_min_gap(values: Sequence[Number]) -> Number:
    return min((get_spectral_gap(values, k) for k in range(len(values))), default=INFINITY)


def _compute_reduced_qr(a: Matrix) -> tuple[Any, Number]:
    """Return the reduced Q and R, and the distance of the leading columns from rank deficiency."""
    (q, r), k = algorithms.qr(a), min(a.shape)
    return (q[:, :k], r[:k]), min(algorithms.svdvals(a[:, :k]), default=ONE)


def _attach_min_gap(parts: Sequence[Matrix], values: Sequence[Number]) -> tuple[Any, Number]:
    """Return the factors `parts`, and the minimum distance between two of `values`."""
    return parts, _get_min_gap(values)


def _compute_eig_with_gap(a: Matrix) -> tuple[Any, Number]:
    """Return the eigenpairs, and the minimum eigenvalue gap over the largest condition number."""
    w, v = algorithms.eig(a)
    return (w, v), _get_min_gap(list(w)) / max(_compute_eigenvalue_conditions(v), default=ONE)


def _drop_eigenvectors(decomposition: tuple[Any, Number]) -> tuple[Any, Number]:
    return decomposition[0][0], decomposition[1]


_QR_LOSS = _register_loss(
    "qr",
    invariants.qr_loss,
    (REAL, REAL),
    lambda m, n: [(m, min(m, n)), (min(m, n), n)],
    _compute_reduced_qr,
)
_SVD_LOSS = _register_loss(
    "svd",
    invariants.svd_loss,
    (REAL, REAL, REAL),
    lambda m, n: [(m, min(m, n)), (min(m, n),), (min(m, n), n)],
    lambda a: _attach_min_gap(parts := algorithms.svd(a), [*parts[1], ZERO]),
)
_EIGH_LOSS = _register_loss(
    "eigh",
    invariants.eigh_loss,
    (REAL, REAL),
    lambda _, n: [(n,), (n, n)],
    lambda a: _attach_min_gap(parts := algorithms.eigh(get_hermitian_part(a)), list(parts[0])),
)
_EIG_LOSS = _register_loss(
    "eig", invariants.eig_loss, (COMPLEX,), lambda _, n: [(n,)], _compute_eig_with_gap
)
_EIGVALS_LOSS = _register_loss(
    "eigvals",
    invariants.eigvals_loss,
    (COMPLEX,),
    lambda m, n: [()],
    lambda a: _drop_eigenvectors(_compute_eig_with_gap(a)),
)


@_declare_op("qr", SAME, SAME, fields=("Q", "R"), gradient_variant=_QR_LOSS)
def qr(
    x: Tensor,
    *,
    mode: Mode = "reduced",
    allows_rank_deficient: bool = False,
    working: DType = float64,
) -> FormulaResult:
    """Return Q with orthonormal columns and upper triangular R, where x = Q · R."""
    _, m, n = split_matrix_shape(x.shape)
    k = m if mode == "complete" else min(m, n)

    def compute_bounds(a: Matrix) -> BlockResult:
        perturbation = get_backward_error(a)
        if (
            not allows_rank_deficient
            and min(m, n) <= MAX_COMPUTED_ORDER
            and _compute_reduced_qr(a)[1] <= perturbation
        ):
            raise Unspecified(
                f"the first {min(m, n)} columns of a matrix in x are linearly dependent"
            )
        upper = np.where(np.tri(k, n, -1, bool), ZERO, INFINITY)
        return BlockResult(
            [_make_placeholder((m, k)), _make_placeholder((k, n))], [INFINITY, upper]
        )

    def decompose(a: Matrix) -> Sequence[Matrix]:
        q, r = algorithms.qr(a)
        return q[:, :k], r[:k]

    residual_functions = (
        invariants.qr_product_residual,
        invariants.qr_orthonormality_residual,
        invariants.qr_diagonal_residual,
    )
    return _check_by_residuals(
        x, working, [(m, k), (k, n)], compute_bounds, decompose, *residual_functions
    )


def _bound_singular_values(a: Matrix) -> BlockResult:
    """Return the singular values with error bounds.

    Weyl: a perturbation moves a singular value, or a real eigenvalue, by at most its norm.
    """
    perturbation, values = get_backward_error(a), algorithms.svdvals(a)
    return BlockResult(
        [values], [2 * perturbation], 1 + frobenius_norm(a) / _get_min_gap([*values, ZERO])
    )


@_declare_op("svdvals", REAL)
def svdvals(x: Tensor) -> FormulaResult:
    """Return the singular values of each matrix, in descending order."""
    _, m, n = split_matrix_shape(x.shape)
    return FormulaResult(map_blocks(_bound_singular_values, [(min(m, n),)], (x, 2)))


def _bound_values_if_small(
    a: Matrix, compute_values: Callable[[Matrix], BlockResult]
) -> tuple[Matrix, Any]:
    """Return the values and their error bounds, which are infinite above `MAX_COMPUTED_ORDER`."""
    get_backward_error(a)
    if min(a.shape) > MAX_COMPUTED_ORDER:
        return _make_placeholder((min(a.shape),)), INFINITY
    solved = compute_values(a)
    return solved.outputs[0], solved.errors[0]


@_declare_op(
    "svd",
    SAME,
    REAL,
    SAME,
    fields=("U", "S", "Vh"),
    gradient_variant=_SVD_LOSS,
    call_count_factor=0.3,
)
def svd(
    x: Tensor, *, full_matrices: FullMatrices = True, working: DType = float64
) -> FormulaResult:
    """Return U, S and Vᴴ, where x = U · diag(S) · Vᴴ and U and V have orthonormal columns."""
    _, m, n = split_matrix_shape(x.shape)
    left, right = (m, n) if full_matrices else (min(m, n), min(m, n))
    shapes: list[Shape] = [(m, left), (min(m, n),), (right, n)]

    def compute_bounds(a: Matrix) -> BlockResult:
        s, error = _bound_values_if_small(a, _bound_singular_values)
        return BlockResult(
            [_make_placeholder(shapes[0]), s, _make_placeholder(shapes[2])],
            [INFINITY, error, INFINITY],
        )

    def decompose(a: Matrix) -> Sequence[Matrix]:
        u, s, vh = algorithms.svd(a)
        return u[:, :left], s, vh[:right]

    residual_functions = (
        invariants.svd_product_residual,
        invariants.svd_orthonormality_residual,
        invariants.svd_order_residual,
    )
    return _check_by_residuals(x, working, shapes, compute_bounds, decompose, *residual_functions)


def _match_eigenvalues(output: OutputTensor, outputs: Sequence[Array]) -> dict[int, OutputTensor]:
    """Reorder the expected eigenvalues to match those in `outputs`, closest pairs first."""
    assert output.codes is not None
    batch_size, n = prod(output.shape[:-1]), output.shape[-1]
    values = np.array([complex(y.value) for y in output.entries if isinstance(y, Scalar)])
    expected, actual = output.codes.reshape(batch_size, n), outputs[0].flat.reshape(batch_size, n)
    rows, index = deduplicate_rows(np.hstack([expected, actual.astype(complex)]))
    orders = np.zeros((len(rows), n), np.intp)
    for row, order in zip(rows, orders, strict=True):
        codes = row[:n].real.astype(np.intp)
        distances = np.nan_to_num(abs(row[n:, None] - values[codes]), nan=float64.max_value)
        for _ in range(n):
            actual_index, expected_index = divmod(int(distances.argmin()), n)
            order[actual_index] = codes[expected_index]
            distances[actual_index] = distances[:, expected_index] = np.inf
    return {0: OutputTensor(output.shape, output.entries, orders[index].reshape(-1))}


def _allow_any_order(result: FormulaResult) -> FormulaResult:
    """Return `result` with its eigenvalues accepted in any order."""
    return replace(result, get_dependent_outputs=partial(_match_eigenvalues, result.outputs[0]))


def _bound_hermitian_eigenvalues(a: Matrix) -> BlockResult:
    """Return the eigenvalues of a Hermitian matrix, with Weyl's error bound."""
    perturbation, (values, _) = (
        get_backward_error(a),
        algorithms.eigh(get_hermitian_part(a), vectors=False),
    )
    return BlockResult(
        [values], [2 * perturbation], 1 + frobenius_norm(a) / _get_min_gap(list(values))
    )


@_declare_op("eigvalsh", REAL)
def eigvalsh(
    x: Tensor, *, ascending: bool = False, reads_lower_triangle: bool = False
) -> FormulaResult:
    """Return the eigenvalues of each Hermitian matrix."""
    x = mirror_lower_triangle(x) if reads_lower_triangle else x
    result = FormulaResult(
        map_blocks(_bound_hermitian_eigenvalues, [(get_hermitian_order(x),)], (x, 2))
    )
    return result if ascending else _allow_any_order(result)


_EIGENPAIR_FIELDS = ("eigenvalues", "eigenvectors")


@_declare_op(
    "eigh", REAL, SAME, fields=_EIGENPAIR_FIELDS, gradient_variant=_EIGH_LOSS, call_count_factor=0.3
)
def eigh(
    x: Tensor,
    *,
    ascending: bool = False,
    reads_lower_triangle: bool = False,
    working: DType = float64,
) -> FormulaResult:
    """Return the eigenvalues of each Hermitian matrix, and orthonormal eigenvector columns."""
    x = mirror_lower_triangle(x) if reads_lower_triangle else x
    n = get_hermitian_order(x)

    def compute_bounds(a: Matrix) -> BlockResult:
        w, error = _bound_values_if_small(a, _bound_hermitian_eigenvalues)
        return BlockResult([w, _make_placeholder((n, n))], [error, INFINITY])

    residual_functions = [
        invariants.hermitian_eigenpair_residual,
        invariants.eigh_orthonormality_residual,
    ]
    if ascending:
        residual_functions.append(invariants.eigh_order_residual)
    result = _check_by_residuals(
        x, working, [(n,), (n, n)], compute_bounds, algorithms.eigh, *residual_functions
    )
    return result if ascending else _allow_any_order(result)


def _compute_eigenvalue_conditions(v: Matrix) -> list[Number]:
    """Return the row norms of v⁻¹: the condition numbers, for unit right eigenvectors `v`."""
    _, left = eliminate(v, make_identity(len(v)))
    return [INFINITY] * len(v) if left is None else list(map(frobenius_norm, left))


def _bound_eigenvalues(a: Matrix) -> BlockResult:
    """Return the eigenvalues of a general matrix, with error bounds.

    An isolated eigenvalue moves by the backward error times its condition number. None moves by
    more than the n-th root of that error, relative to the matrix norm.
    """
    n, perturbation, (w, v) = len(a), 2 * get_backward_error(a), algorithms.eig(a)
    limit = (
        2
        * n
        * (2 * frobenius_norm(a) + perturbation) ** (1 - ONE / max(n, 1))
        * perturbation ** (ONE / max(n, 1))
    )
    radii = [
        min(n * perturbation * condition, limit) for condition in _compute_eigenvalue_conditions(v)
    ]
    errors = [
        max(r for other, r in zip(w, radii, strict=True) if abs(x - other) <= radius + r)
        for x, radius in zip(w, radii, strict=True)
    ]
    return BlockResult([w], [errors])


_NON_HERMITIAN_OPTIONS: dict[str, Any] = {"since": "2025.12", "call_count_factor": 0.2}


@_declare_op("eigvals", COMPLEX, gradient_variant=_EIGVALS_LOSS, **_NON_HERMITIAN_OPTIONS)
def eigvals(x: Tensor, *, working: DType = float64) -> FormulaResult:
    """Return the eigenvalues of each matrix, in any order."""
    _, n, _ = split_matrix_shape(x.shape, square=True)

    def compute_bounds(a: Matrix) -> BlockResult:
        w, error = _bound_values_if_small(a, _bound_eigenvalues)
        return BlockResult([w], [error])

    def decompose(a: Matrix) -> Sequence[Matrix]:
        return algorithms.eig(a)[:1]

    return _allow_any_order(
        _check_by_residuals(
            x, working, [(n,)], compute_bounds, decompose, invariants.eigenvalue_trace_residual
        )
    )


@_declare_op(
    "eig",
    COMPLEX,
    COMPLEX,
    fields=_EIGENPAIR_FIELDS,
    gradient_variant=_EIG_LOSS,
    **_NON_HERMITIAN_OPTIONS,
)
def eig(x: Tensor, *, normalized: bool = False, working: DType = float64) -> FormulaResult:
    """Return the eigenvalues of each matrix in any order, and the eigenvectors as columns."""
    _, n, _ = split_matrix_shape(x.shape, square=True)

    def compute_bounds(a: Matrix) -> BlockResult:
        w, error = _bound_values_if_small(a, _bound_eigenvalues)
        return BlockResult([w, _make_placeholder((n, n))], [error, INFINITY])

    residual_functions: list[Any] = [
        invariants.eigenpair_residual,
        invariants.eigenvalue_trace_residual,
    ]
    if normalized:
        residual_functions.append(invariants.eig_norm_residual)
    return _allow_any_order(
        _check_by_residuals(
            x, working, [(n,), (n, n)], compute_bounds, algorithms.eig, *residual_functions
        )
    )
