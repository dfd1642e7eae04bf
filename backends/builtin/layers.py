"""PReLU, SparseLinear, and max pooling and unpooling for any number of spatial axes."""

from functools import partial
from itertools import product
from math import inf, prod
from typing import Any

from opconform.backends.builtin.pointwise import Array, KernelResult


def prelu(xp: Any, x: Array, weight: Array) -> KernelResult:
    """Return x where it is positive and weight · x elsewhere, and the pullback."""
    if weight.ndim > 1 or weight.size not in (1, x.shape[1] if x.ndim > 1 else 1):
        raise ValueError(
            f"weight {weight.shape} must have 1 element, or 1 per channel of x {x.shape}"
        )
    slope = weight.reshape([weight.size if axis == 1 else 1 for axis in range(x.ndim)])

    def pullback(g: Array) -> list[Array]:
        contributions = xp.where(x > 0, 0, g * x)
        for axis in range(x.ndim):
            if slope.shape[axis] == 1:
                contributions = contributions.sum(axis=axis, keepdims=True)
        return [xp.where(x > 0, g, g * slope), contributions.reshape(weight.shape)]

    return xp.where(x > 0, x, slope * x), pullback


def _check_indices(indices: Array, limit: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < limit:
        raise IndexError(f"indices must be in [0, {limit}), got {indices.min()} to {indices.max()}")


def sparse_linear(
    xp: Any, indices: Array, values: Array, weight: Array, bias: Array, batch: int
) -> KernelResult:
    """Return input · weightᵀ + bias for an input in COO format, and the pullback."""
    if indices.shape != (2, values.size) or bias.shape != weight.shape[:1]:
        raise ValueError(
            f"indices {indices.shape} must have shape (2, {values.size}), and bias {bias.shape} "
            f"one element per row of weight {weight.shape}"
        )
    rows, columns = indices
    _check_indices(rows, batch)
    _check_indices(columns, weight.shape[1])
    y = xp.zeros((batch, 1), bias.dtype) + bias
    xp.add.at(y, rows, values[:, None] * weight.T[columns])

    def pullback(g: Array) -> list[Array]:
        weight_gradient = xp.zeros(weight.T.shape, g.dtype)
        xp.add.at(weight_gradient, columns, values[:, None] * g[rows])
        bias_gradient = g.sum(axis=0, keepdims=True)
        return [
            None,
            (g[rows] * weight.T[columns]).sum(axis=1),
            weight_gradient.T,
            bias_gradient[0],
        ]

    return y, pullback


def _expand_sizes(rank: int, sizes: Any, min_size: int) -> tuple[int, ...]:
    """Return one size for each of `rank` axes. Raise if any is below `min_size`."""
    per_axis = (sizes,) * rank if isinstance(sizes, int) else sizes
    if min(per_axis) < min_size:
        raise ValueError(f"sizes must be at least {min_size}, got {sizes}")
    return per_axis


def _flatten_channels(rank: int, x: Array) -> Array:
    """Return `x` with the optional batch axis and the channel axis merged."""
    if x.ndim - rank not in (1, 2):
        raise ValueError(f"x must have {rank + 1} or {rank + 2} dimensions, got shape {x.shape}")
    return x.reshape(prod(x.shape[:-rank]), *x.shape[-rank:])


def _scatter_planes(
    xp: Any, planes: Array, indices: Array, size: int, *, accumulate: bool
) -> Array:
    """Return flat planes of `size` zeros, with `planes` written or added at `indices`."""
    result = xp.zeros((len(planes), size), planes.dtype)
    targets = xp.arange(len(planes)).reshape(-1, *[1] * (planes.ndim - 1)), indices
    if accumulate:
        xp.add.at(result, targets, planes)
    else:
        result[targets] = planes
    return result


def max_pool(
    rank: int,
    xp: Any,
    x: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> KernelResult:
    """Return the maximum of each window, optionally with its flat index, and the pullback."""
    planes, kernel = _flatten_channels(rank, x), _expand_sizes(rank, kernel_size, 1)
    strides = _expand_sizes(rank, kernel_size if stride is None else stride, 1)
    axis_parameters = zip(
        x.shape[-rank:],
        kernel,
        strides,
        _expand_sizes(rank, padding, 0),
        _expand_sizes(rank, dilation, 1),
        strict=True,
    )
    taps = []
    for axis, (size, k, s, p, d) in enumerate(axis_parameters):
        last_start = size + p - d * (k - 1) - 1
        starts = xp.arange(-p, min(last_start + s, size) if ceil_mode else last_start + 1, s)
        if not starts.size or 2 * p > k:
            raise ValueError(
                f"kernel_size={k} with dilation={d} and padding={p} must fit the extent {size}, "
                "and be at least twice the padding"
            )
        taps.append([(starts + tap * d).reshape(-1, *[1] * (rank - 1 - axis)) for tap in range(k)])

    size = prod(x.shape[-rank:])
    best, best_index = xp.asarray(-inf, x.dtype), xp.asarray(-1)
    for coordinates in product(*taps):
        in_bounds, flat_index = xp.asarray(True), 0
        for coordinate, extent in zip(coordinates, x.shape[-rank:], strict=True):
            in_bounds, flat_index = (
                in_bounds & (coordinate >= 0) & (coordinate < extent),
                flat_index * extent + coordinate,
            )
        element = planes.reshape(-1, size)[:, xp.where(in_bounds, flat_index, 0)]
        is_better = in_bounds & ((element > best) | xp.isnan(element) | (best_index < 0))
        best, best_index = (
            xp.where(is_better, element, best),
            xp.where(is_better, flat_index, best_index),
        )
    if (best_index < 0).any():
        raise ValueError(f"a window covers only padding for padding={padding}, dilation={dilation}")

    def pullback(g: Array) -> list[Array]:
        return [
            _scatter_planes(
                xp, g.reshape(best_index.shape), best_index, size, accumulate=True
            ).reshape(x.shape)
        ]

    y, indices = (
        array.reshape(*x.shape[:-rank], *best_index.shape[1:]) for array in (best, best_index)
    )
    return (y, indices) if return_indices else y, pullback


def max_unpool(
    rank: int,
    xp: Any,
    x: Array,
    indices: Array,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> KernelResult:
    """Return zeros with each element of `x` written at its flat index, and the pullback."""
    if indices.shape != x.shape:
        raise ValueError(f"indices must have the shape of x {x.shape}, got {indices.shape}")
    spatial = x.shape[-rank:]
    strides = _expand_sizes(rank, kernel_size if stride is None else stride, 1)
    axis_parameters = zip(
        spatial,
        _expand_sizes(rank, kernel_size, 1),
        strides,
        _expand_sizes(rank, padding, 0),
        strict=True,
    )
    default_extents = [(n - 1) * s + k - 2 * p for n, k, s, p in axis_parameters]
    extents = output_size[-rank:] if output_size else default_extents
    if any(abs(n - m) >= s for n, m, s in zip(extents, default_extents, strides, strict=True)):
        raise ValueError(f"output_size={extents} does not pool to the spatial shape {spatial} of x")
    size, plane_indices = prod(extents), _flatten_channels(rank, indices)
    _check_indices(indices, size)
    y = _scatter_planes(xp, _flatten_channels(rank, x), plane_indices, size, accumulate=False)

    def pullback(g: Array) -> list[Array]:
        flat = plane_indices.reshape(len(plane_indices), prod(spatial))
        return [xp.take_along_axis(g.reshape(y.shape), flat, axis=1).reshape(x.shape), None]

    return y.reshape(*x.shape[:-rank], *extents), pullback


KERNELS = {
    "prelu": prelu,
    "sparse_linear": sparse_linear,
    **{f"max_pool{rank}d": partial(max_pool, rank) for rank in (1, 2, 3)},
    **{f"max_unpool{rank}d": partial(max_unpool, rank) for rank in (1, 2, 3)},
}
