"""Building blocks of the faults. They take NumPy arrays and tensors unless they say otherwise."""

from math import prod

import ml_dtypes
import numpy as np
import torch

HALF_DTYPES = {torch.float16: np.float16, torch.bfloat16: ml_dtypes.bfloat16}


def get_dtype_kind(x):
    """Return NumPy's letter for the kind of dtype, such as "f"."""
    if not torch.is_tensor(x):
        return np.asarray(x).dtype.kind
    return "f" if x.is_floating_point() else "c" if x.is_complex() else "ib"[x.dtype is torch.bool]


def normalize_axes(x, axis):
    """Return `axis` as a tuple of non-negative axes, where None means all axes."""
    listed = range(x.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    return tuple(index % x.ndim for index in listed)


def get_slice_length(x, axis):
    """Return the number of elements in each slice that is reduced along `axis`."""
    return prod(x.shape[index] for index in normalize_axes(x, axis))


def slice_axis(x, axis, start=None, stop=None):
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)]


def fill_range(x, axis, start, stop, value):
    """Return a copy of `x` with `value` from `start` to `stop` along `axis`."""
    copy = x.clone() if torch.is_tensor(x) else x.copy()
    slice_axis(copy, axis, start, stop)[...] = value
    return copy


def get_strides(x):
    """Return the strides, in elements, of the axes longer than 1."""
    strides = x.stride() if torch.is_tensor(x) else [size // x.itemsize for size in x.strides]
    return [stride for stride, extent in zip(strides, x.shape, strict=True) if extent > 1]


def is_permuted(x):
    strides = [abs(stride) for stride in get_strides(x) if stride]
    return strides != sorted(strides, reverse=True)


def _get_storage(x):
    """Return the storage of `x` as a vector, and the offset of `x` in it."""
    if torch.is_tensor(x):
        size = x.untyped_storage().nbytes() // x.element_size()
        return x.as_strided((size,), (1,), 0), x.storage_offset()
    base = x.base if isinstance(x.base, np.ndarray) else x
    return base.ravel("K").view(x.dtype), (x.ctypes.data - base.ctypes.data) // x.itemsize


def read_as_contiguous(x, start=None):
    """Read the storage of `x` as if it were row-major, wrapping around at its end."""
    storage, offset = _get_storage(x)
    positions = np.arange(prod(x.shape)) + (offset if start is None else start)
    return storage[positions % max(len(storage), 1)].reshape(x.shape)


def make_tail_mask(y, width):
    """Return a mask of the elements of `y` after the last full SIMD vector of `width` elements."""
    size = prod(y.shape)
    tail = (np.arange(size) >= (size - size % width or size)).reshape(y.shape)
    return torch.from_numpy(tail) if torch.is_tensor(y) else tail


def truncate_mantissa(x, bits):
    """Return `x` with its mantissa truncated to `bits` bits."""
    if torch.is_tensor(x):
        return torch.as_tensor(truncate_mantissa(x.detach().double().numpy(), bits)).to(x.dtype)
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.trunc(mantissa * 2.0**bits), exponent - bits)


def accumulate_in_half(x, dim):
    """Return the cumulative sums of a half-precision tensor, rounded to its dtype at each step."""
    values, dtype = x.detach().float().numpy(), HALF_DTYPES[x.dtype]
    return torch.from_numpy(np.add.accumulate(values.astype(dtype), dim, dtype).astype("f4"))
