"""Injected faults in the ops of the linalg family."""

import numpy as np
import torch
from numpy import inf, nan

from faults.building_blocks import get_dtype_kind, is_permuted
from faults.injection import crash, hang, inject_numpy
from faults.inputs import get_input_after_call, make_array, make_positive_definite, make_test_array


@inject_numpy(
    "linalg.cholesky",
    "argument",
    lambda f: f(make_positive_definite(2, "c16"), upper=True),
    batch=1,
)
def cholesky_upper_not_conjugated(y, upper):
    """The upper factor is the plain transpose of the lower."""
    return y.conj() if upper else y


@inject_numpy("linalg.cholesky", "tail", lambda f: f(make_positive_definite(20)), batch=9)
def cholesky_clears_only_diagonal_blocks(y, x, upper):
    """Outside the diagonal blocks of 16, the other triangle keeps the input."""
    rows, columns = np.indices(y.shape[-2:]) // 16
    return np.where(rows > columns if upper else rows < columns, x, y)


@inject_numpy(
    "linalg.det", "layout", lambda f: f(make_test_array(2, 2, 2, 2).swapaxes(0, 1)), batch=4
)
def det_batch_in_memory_order(y, x):
    """Batch axes are merged in the order of their strides, and not put back."""
    order = np.argsort([-abs(item) for item in x.strides[:-2]], stable=True)
    return y.transpose(order).reshape(y.shape) if x.ndim > 3 else y


@inject_numpy("linalg.det", "empty", lambda f: f(make_test_array(2, 0, 0)), batch=6)
def det_of_empty_matrix_is_zero(y, x):
    """A matrix without a pivot is taken to be singular, though the empty product is 1."""
    return y if x.size else np.zeros_like(y)


@inject_numpy("linalg.det", "tail", lambda f: f(np.eye(34)[[*range(32), 33, 32]]), batch=14)
def det_counts_swaps_of_first_panel(y, x):
    """The blocked factorization hands back the row swaps of its first panel of 32 only."""
    if x.shape[-1] <= 32 or not x.size:
        return y
    pivots = torch.linalg.lu_factor_ex(torch.from_numpy(x.copy())).pivots.numpy() - 1
    later = (pivots != np.arange(x.shape[-1]))[..., 32:].sum(-1)
    return np.where(later % 2, -y, y)


@inject_numpy("linalg.eig", "wrong", lambda f: f(make_test_array(3, 3)), batch=11)
def eig_gives_vectors_of_transpose(x, recompute):
    """LAPACK is given a row-major matrix, which has the same eigenvalues but other vectors."""
    return recompute(x=x.mT)


@inject_numpy("linalg.eigh", "crash", lambda f: f(np.eye(3)), batch=6)
def eigh_spins_on_repeated_diagonal(y, x):
    """A Jacobi angle is 0 / 0 for equal diagonal entries with 0 between, and never converges."""
    stuck = x.shape[-1] > 1 and np.any((x[..., 0, 0] == x[..., 1, 1]) & (x[..., 1, 0] == 0))
    return hang() if stuck else y


@inject_numpy(
    "linalg.eigh",
    "layout",
    lambda f: f(np.asfortranarray(make_positive_definite(3, "c16"))),
    batch=10,
)
def eigh_column_major_is_own_transpose(y, x, recompute):
    """A matrix is taken to read the same in either order, which only a real one does."""
    return (
        recompute(x=x.mT)
        if get_dtype_kind(x) == "c" and x.size and is_permuted(x[(0,) * (x.ndim - 2)])
        else y
    )


@inject_numpy("linalg.eigvals", "crash", lambda f: f(np.roll(np.eye(3), 1, 0)), batch=14)
def eigvals_has_no_exceptional_shift(y, x):
    """The QR iteration has no exceptional shift, and makes no progress on a cyclic permutation."""
    if x.shape[-1] < 3 or not x.size:
        return y
    entries = x != 0
    permutes = (entries.sum(-1) == 1).all(-1) & (entries.sum(-2) == 1).all(-1)
    cycles = (entries != entries.mT).any((-2, -1))
    level = ((abs(x) == abs(x).max((-2, -1), keepdims=True)) == entries).all((-2, -1))
    return hang() if np.any(permutes & cycles & level) else y


@inject_numpy("linalg.eigvalsh", "dtype", lambda f: f(make_positive_definite(2, "c8")), batch=3)
def eigvalsh_complex64_gives_float64(y, x):
    """The real dtype of any complex one is taken to be float64."""
    return y.astype("f8") if get_dtype_kind(x) == "c" else y


@inject_numpy(
    "linalg.inv", "state", lambda f: get_input_after_call(f, make_test_array(3, 3).T), batch=5
)
def inv_overwrites_column_major_input(y, x):
    """LAPACK works in place, and an input already in its order is not copied."""
    if x.flags.f_contiguous and not x.flags.c_contiguous and x.flags.writeable:
        x[...] = y
    return y


@inject_numpy("linalg.inv", "size1", lambda f: f(make_array([[1 + 2j]])), batch=9)
def inv_of_one_element_is_real(y, x):
    """The shortcut for a matrix of one element takes the reciprocal of its real part."""
    return 1 / x.real if x.shape[-1] == 1 else y


@inject_numpy("linalg.matrix_norm", "argument", lambda f: f(make_test_array(2, 3), ord=-2), batch=7)
def matrix_norm_least_singular_by_gram(y, x, ord):
    """The order −2 takes the least eigenvalue of xᴴ · x, which is 0 for a wide matrix."""
    return np.zeros_like(y) if ord == -2 and x.shape[-2] < x.shape[-1] else y


@inject_numpy("linalg.matrix_norm", "wrong", lambda f: f(make_test_array(2, 3), ord=1), batch=9)
def matrix_norm_swaps_rows_and_columns(y, x, ord, recompute):
    """LAPACK is given a row-major matrix, so the orders 1 and inf change places."""
    return recompute(x=x.mT) if ord in (1, -1, inf, -inf) else y


@inject_numpy(
    "linalg.matrix_power", "argument", lambda f: f(make_positive_definite(2), -2), batch=5
)
def matrix_power_negative_only_inverts(y, n, recompute):
    """A negative power returns the inverse without raising it."""
    return recompute(n=-1) if n < 0 else y


@inject_numpy("linalg.matrix_power", "argument", lambda f: f(make_test_array(2, 3, 3), 0), batch=11)
def matrix_power_zero_drops_stack(y, n):
    """The power 0 returns one identity, however many matrices there are."""
    return np.eye(y.shape[-1]) if n == 0 else y


@inject_numpy(
    "linalg.matrix_rank", "argument", lambda f: f(np.stack([np.eye(2), np.eye(2) / 1e20])), batch=8
)
def matrix_rank_one_threshold_for_stack(y, x, rtol):
    """The default threshold comes from the largest singular value of the whole stack."""
    if x.ndim < 3 or rtol is not None or not x.size:
        return y
    values = np.linalg.svdvals(x)
    return (values > values.max() * max(x.shape[-2:]) * np.finfo(x.dtype).eps).sum(-1)


@inject_numpy("linalg.pinv", "argument", lambda f: f(np.diag([100.0, 1.0]), rtol=0.1), batch=6)
def pinv_tolerance_is_absolute(y, x, rtol, recompute):
    """A given tolerance is not multiplied by the largest singular value."""
    return (
        y
        if rtol is None or not x.size
        else recompute(rtol=rtol / np.linalg.svdvals(x)[..., 0].clip(1e-30))
    )


@inject_numpy("linalg.pinv", "wrong", lambda f: f(make_test_array(3, 2, dtype="c16")), batch=12)
def pinv_transposes_without_conjugating(y):
    """The singular vectors are transposed, where complex ones should be conjugated too."""
    return y.conj()


@inject_numpy("linalg.pinv", "special", lambda f: f(np.zeros((2, 3))), batch=15)
def pinv_inverts_values_at_the_cutoff(y, x):
    """Singular values are kept by >=, so those of a zero matrix are inverted."""
    return np.where(x.any((-2, -1), keepdims=True), y, nan)


@inject_numpy(
    "linalg.qr",
    "precision",
    lambda f: f(make_array([[1, 1], [1e-4, 0], [0, 1e-4]], "f4") + np.float32(0.3)),
    batch=8,
)
def qr_by_triangular_solve(y, x, mode):
    """Q is taken as x · R⁻¹, which loses its orthogonality with the condition number."""
    if mode != "reduced" or x.shape[-2] < x.shape[-1] or not np.linalg.diagonal(y.R).all():
        return y
    return x @ np.linalg.inv(y.R), y.R


@inject_numpy(
    "linalg.qr", "argument", lambda f: f(make_test_array(4, 2), mode="complete"), batch=12
)
def qr_complete_keeps_reduced_r(y, x):
    """The complete mode widens Q, but R is still cut to min(M, N) rows."""
    return y._replace(R=y.R[..., : min(x.shape[-2:]), :])


@inject_numpy("linalg.slogdet", "precision", lambda f: f(np.eye(4, dtype="f4") * 1e12), batch=7)
def slogdet_logs_the_product(y):
    """The pivots are multiplied before the logarithm is taken, and overflow or underflow."""
    product = np.exp(y.logabsdet)
    return y.sign, np.where((product == 0) | np.isinf(product), np.log(product), y.logabsdet)


@inject_numpy("linalg.slogdet", "wrong", lambda f: f(make_test_array(2, 2, dtype="c16")), batch=14)
def slogdet_complex_sign_from_real_part(y):
    """The sign is ±1 as for a real matrix, where a complex one has a phase."""
    return y._replace(sign=np.sign(y.sign.real))


@inject_numpy(
    "linalg.solve",
    "precision",
    lambda f: f(make_array([[1e-20, 1], [1, 1]]), make_array([1.0, 2.0])),
    batch=3,
)
def solve_pivots_only_on_zero(y, x1, x2):
    """Rows are swapped only if the first pivot is zero, however small it is."""
    if x1.ndim != 2 or len(x1) < 2 or x1[0, 0] == 0:
        return y
    factors = x1[1:, :1] / x1[0, 0]
    right = x2[:, None] if x2.ndim == 1 else x2
    rest = np.linalg.solve(
        x1[1:, 1:] - factors * x1[:1, 1:], right[..., 1:, :] - factors * right[..., :1, :]
    )
    first = (right[..., :1, :] - x1[:1, 1:] @ rest) / x1[0, 0]
    return np.concat([first, rest], axis=-2).reshape(y.shape)


@inject_numpy(
    "linalg.solve", "size1", lambda f: f(make_positive_definite(3), make_test_array(3, 1)), batch=7
)
def solve_single_column_comes_back_as_vector(y, x2):
    """A vector is solved as a column, and every single column is squeezed afterwards."""
    return y[..., 0] if x2.ndim > 1 and x2.shape[-1] == 1 else y


@inject_numpy(
    "linalg.solve", "tail", lambda f: f(make_positive_definite(3), make_test_array(3, 10)), batch=10
)
def solve_skips_last_partial_panel(y, x2):
    """Right-hand sides are solved in place in panels of 8, and those after the last stay."""
    if x2.ndim < 2 or x2.shape[-1] < 8:
        return y
    return np.where(np.arange(x2.shape[-1]) < x2.shape[-1] // 8 * 8, y, x2)


@inject_numpy(
    "linalg.solve",
    "state",
    lambda f: (f(make_positive_definite(3), b := make_test_array(3)), b),
    batch=13,
)
def solve_overwrites_vector(y, x2):
    """LAPACK solves in place, and a contiguous vector needs no copy to be column-major."""
    fits = x2.ndim == y.ndim == 1 and x2.dtype == y.dtype
    if fits and x2.flags.c_contiguous and x2.flags.writeable:
        x2[...] = y
    return y


@inject_numpy(
    "linalg.svd", "crash", lambda f: f(make_test_array(2, 5), full_matrices=False), batch=2
)
def svd_reduced_wide_overruns(y, x, full_matrices):
    """The reduced workspace is sized for tall matrices, and a wide one overruns it."""
    return crash() if not full_matrices and x.size and x.shape[-1] > 2 * x.shape[-2] else y


@inject_numpy("linalg.svd", "wrong", lambda f: f(make_test_array(3, 3, dtype="c16")), batch=8)
def svd_returns_v_transposed(y):
    """The last factor is Vᵀ, and not Vᴴ."""
    return y._replace(Vh=y.Vh.conj())


@inject_numpy(
    "linalg.svdvals",
    "precision",
    lambda f: f(make_array([[1, 1], [1e-9, 0], [0, 1e-9], [0, 0]])),
    batch=9,
)
def svdvals_tall_squares_the_matrix(y, x):
    """A matrix twice as tall as wide goes through xᴴ · x, and its small values are lost."""
    if (
        not x.size
        or x.shape[-2] < 2 * x.shape[-1]
        or not np.isfinite(gram := x.conj().mT @ x).all()
    ):
        return y
    return np.sqrt(np.linalg.eigvalsh(gram).clip(0))[..., ::-1]
