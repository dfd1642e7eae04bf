"""Reduction kernels. Each operates on a matrix with one row per slice."""

from collections.abc import Callable
from math import inf, prod
from typing import Any

from opconform.backends.builtin.pointwise import Array, KernelResult


def _normalize_axes(axis: int | tuple[int, ...] | None, rank: int) -> list[int]:
    """Return `axis` as a list of distinct nonnegative axes."""
    passed = range(rank) if axis is None else [axis] if isinstance(axis, int) else axis
    axes = [range(rank)[index] for index in passed]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis={axis} contains a duplicate")
    return axes


def _make_kernel(
    forward: Callable[..., Array],
    derivative: Callable[..., Array] | None = None,
    *,
    one_axis: bool = False,
) -> Any:
    """Return a kernel. `forward` reduces each row, and `derivative` differentiates it."""

    def kernel(
        xp: Any,
        x: Array,
        axis: Any = None,
        keepdims: bool = False,
        dtype: Any = None,
        **options: Any,
    ) -> KernelResult:
        if one_axis and isinstance(axis, tuple):
            raise TypeError(f"axis must be a single integer, got {axis}")
        axes = _normalize_axes(axis, x.ndim)
        kept_axes = [index for index in range(x.ndim) if index not in axes]
        permuted = x.transpose(kept_axes + axes)
        rows = permuted.reshape(
            prod(permuted.shape[: len(kept_axes)]), prod(permuted.shape[len(kept_axes) :])
        )
        dtype_option = {} if dtype is None else {"dtype": dtype}
        y = forward(xp, rows, **dtype_option, **options)

        def pullback(g: Array) -> list[Array]:
            assert derivative
            gradient = g.reshape(-1, 1) * derivative(
                xp, y[:, None], rows.astype(y.dtype), **options
            )
            inverse_permutation = sorted(range(x.ndim), key=(kept_axes + axes).__getitem__)
            return [
                xp.broadcast_to(gradient, rows.shape)
                .reshape(permuted.shape)
                .transpose(inverse_permutation)
            ]

        keepdims_shape = [1 if index in axes else extent for index, extent in enumerate(x.shape)]
        return y.reshape(keepdims_shape if keepdims else permuted.shape[: len(kept_axes)]), pullback

    return kernel


def _prod_derivative(xp: Any, y: Array, rows: Array) -> Array:
    """Return the product of the other elements of each row, without dividing by a possible 0."""
    one = xp.ones_like(y)
    prefixes = xp.cumprod(xp.concatenate([one, rows], axis=1), axis=1)[:, :-1]
    suffixes = xp.cumprod(xp.concatenate([one, rows[:, ::-1]], axis=1), axis=1)[:, :-1]
    return prefixes * suffixes[:, ::-1]


def _compute_mean(xp: Any, rows: Array, dtype: Any = None) -> Array:
    return rows.sum(axis=1, dtype=dtype) / rows.shape[1]


def _subtract_mean(xp: Any, rows: Array) -> Array:
    return rows - _compute_mean(xp, rows)[:, None]


def _compute_var(xp: Any, rows: Array, correction: float = 0, dtype: Any = None) -> Array:
    squares = _subtract_mean(xp, rows.astype(dtype or rows.dtype)) ** 2
    return squares.sum(axis=1) / max(rows.shape[1] - correction, 0)


def _var_derivative(xp: Any, y: Array, rows: Array, correction: float = 0) -> Array:
    return 2 * _subtract_mean(xp, rows) / (rows.shape[1] - correction)


def _std_derivative(xp: Any, y: Array, rows: Array, correction: float = 0) -> Array:
    return xp.where(y == 0, 0, _var_derivative(xp, y, rows, correction) / (2 * y))


def _extreme_derivative(xp: Any, y: Array, rows: Array) -> Array:
    """Return the derivative of `max` or `min`, split evenly among tied elements."""
    return (rows == y) / (rows == y).sum(axis=1, keepdims=True)


def _compute_norm(xp: Any, rows: Array, ord: float = 2) -> Array:
    magnitudes = abs(rows)
    if ord in (inf, -inf):
        padded = xp.concatenate(
            [magnitudes, xp.full((len(rows), 1), max(-ord, 0), rows.dtype)], axis=1
        )
        return padded.max(axis=1) if ord > 0 else padded.min(axis=1)
    return (
        (magnitudes**ord).sum(axis=1) ** (1 / ord)
        if ord
        else (rows != 0).sum(axis=1, dtype=rows.dtype)
    )


def _norm_derivative(xp: Any, y: Array, rows: Array, ord: float = 2) -> Array:
    if ord in (inf, -inf):
        return xp.sign(rows) * _extreme_derivative(xp, y, abs(rows))
    return xp.where((rows == 0) | (ord == 0), 0, xp.sign(rows) * (abs(rows) / y) ** (ord - 1))


KERNELS = {
    "sum": _make_kernel(
        lambda xp, rows, **options: rows.sum(axis=1, **options), lambda xp, y, rows: 1
    ),
    "prod": _make_kernel(
        lambda xp, rows, **options: rows.prod(axis=1, **options), _prod_derivative
    ),
    "mean": _make_kernel(_compute_mean, lambda xp, y, rows: 1 / max(rows.shape[1], 1)),
    "var": _make_kernel(_compute_var, _var_derivative),
    "std": _make_kernel(
        lambda xp, rows, **options: xp.sqrt(_compute_var(xp, rows, **options)), _std_derivative
    ),
    "max": _make_kernel(lambda xp, rows: rows.max(axis=1), _extreme_derivative),
    "min": _make_kernel(lambda xp, rows: rows.min(axis=1), _extreme_derivative),
    "argmax": _make_kernel(lambda xp, rows: rows.argmax(axis=1), one_axis=True),
    "argmin": _make_kernel(lambda xp, rows: rows.argmin(axis=1), one_axis=True),
    "any": _make_kernel(lambda xp, rows: rows.any(axis=1)),
    "all": _make_kernel(lambda xp, rows: rows.all(axis=1)),
    "count_nonzero": _make_kernel(lambda xp, rows: rows.astype(bool, copy=False).sum(axis=1)),
    "linalg.vector_norm": _make_kernel(_compute_norm, _norm_derivative),
}
