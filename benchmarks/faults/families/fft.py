"""Injected faults in the ops of the fft family."""

import numpy as np

from faults.building_blocks import (
    fill_range,
    get_dtype_kind,
    normalize_axes,
    read_as_contiguous,
    slice_axis,
)
from faults.injection import InjectedError, inject_numpy
from faults.inputs import get_input_after_call, make_test_array


@inject_numpy("fft.fft", "tail", lambda f: f(make_test_array(37, dtype="c16")), batch=2)
def fft_chirp_in_single_precision(y, axis):
    """Lengths with a prime factor above 13 use a chirp that is stored in float32."""
    n = y.shape[axis]
    return y.astype("c8") if 30030**20 % n and abs(y).max(initial=0) < 1e38 else y


@inject_numpy("fft.fft", "layout", lambda f: f(make_test_array(8, dtype="c16")[::2], n=6), batch=8)
def fft_pads_by_copying_memory(y, x, n, axis, recompute):
    """The transform follows strides, but the copy into a longer buffer does not."""
    return recompute(x=read_as_contiguous(x)) if n and n > x.shape[axis] else y


@inject_numpy(
    "fft.fft",
    "state",
    lambda f: [f(make_test_array(size, dtype="c16"), n=8) for size in (6, 3)],
    batch=11,
)
def fft_padding_keeps_earlier_input(y, x, n, axis, state, recompute):
    """The buffer for padding is cleared only when it is made, so a longer input shows through."""
    if n is None or n <= x.shape[axis]:
        return y
    if state.get("key") != (key := (y.shape, y.dtype)):
        state.update(key=key, buffer=np.zeros_like(y))
    slice_axis(state["buffer"], axis, 0, x.shape[axis])[...] = x
    return recompute(x=state["buffer"])


@inject_numpy("fft.fft", "size1", lambda f: f(make_test_array(2, 1, dtype="c16"), n=4), batch=15)
def fft_of_one_point_skips_padding(y, x, axis):
    """One point is its own transform, and is returned before it is padded to n."""
    return x.copy() if x.shape[axis] == 1 else y


@inject_numpy(
    "fft.fftn",
    "axis",
    lambda f: f(make_test_array(3, 3, dtype="c16"), s=(2, 4), axes=(1, 0)),
    batch=6,
)
def fftn_sorts_axes_but_not_sizes(y, x, s, axes, recompute):
    """The axes are sorted, and the sizes stay in the order given."""
    return (
        y
        if s is None or axes is None or -1 in s
        else recompute(axes=sorted(normalize_axes(x, axes)))
    )


@inject_numpy("fft.hfft", "wrong", lambda f: f(make_test_array(4, dtype="c16")), batch=5)
def hfft_omits_conjugate(x, recompute):
    """It is a scaled irfft of x, and not of its conjugate."""
    return recompute(x=x.conj())


@inject_numpy(
    "fft.ifft",
    "state",
    lambda f: (
        f(make_test_array(4, dtype="c16")),
        f(make_test_array(4, dtype="c16"), norm="ortho"),
    ),
    batch=4,
)
def ifft_plan_keeps_first_norm(y, axis, norm, state, recompute):
    """Plans are cached by length and dtype, and hold the scale of the call that made them."""
    return recompute(norm=state.setdefault((y.shape[axis], y.dtype), norm))


@inject_numpy("fft.ifft", "empty", lambda f: f(make_test_array(0, 4, dtype="c16")), batch=14)
def ifft_plans_a_batch_of_none(y):
    """The number of signals goes to the planner unchecked, and it refuses 0."""
    if not y.size:
        raise InjectedError("inconsistent configuration parameters")
    return y


@inject_numpy("fft.ifft", "tail", lambda f: f(make_test_array(4096, dtype="c16")), batch=15)
def ifft_four_step_lacks_last_transpose(y, axis):
    """Above 2,048 points a length of 64 · m takes two passes, and is not transposed after them."""
    if (n := y.shape[axis]) <= 2048 or n % 64:
        return y
    return y.take(np.arange(n).reshape(-1, 64).T.ravel(), axis)


@inject_numpy(
    "fft.ifftn",
    "argument",
    lambda f: f(make_test_array(2, 4, dtype="c16"), s=(2, -1), axes=(0, 1)),
    batch=14,
)
def ifftn_size_minus_one_is_a_slice_bound(y, x, s, axes, recompute):
    """The input is cut by x[:n] before a size of −1 is replaced, and loses its last element."""
    if s is None or axes is None or -1 not in s:
        return y
    return recompute(
        s=[max(x.shape[i] - 1, 1) if n == -1 else n for n, i in zip(s, axes, strict=True)]
    )


@inject_numpy("fft.irfft", "argument", lambda f: f(make_test_array(3, dtype="c16"), n=5), batch=1)
def irfft_odd_length_has_nyquist(y, x, n, axis, recompute):
    """The last bin is taken to be real, as it is only for an even length."""
    if n is None or n % 2 == 0:
        return y
    return recompute(x=fill_range(x, axis, n // 2, None, slice_axis(x, axis, n // 2).real))


@inject_numpy(
    "fft.irfft",
    "state",
    lambda f: get_input_after_call(f, make_test_array(5, dtype="c16"), n=8),
    batch=10,
)
def irfft_uses_input_as_scratch(y, x, n, axis):
    """The transform destroys its input, which is copied only to pad, cut or pack it."""
    fits = n is not None and n // 2 + 1 == x.shape[axis]
    if fits and get_dtype_kind(x) == "c" and x.flags.c_contiguous and x.flags.writeable:
        x += np.flip(x, axis).conj()
    return y


@inject_numpy("fft.rfft", "argument", lambda f: f(make_test_array(3), n=6, norm="ortho"), batch=3)
def rfft_scales_by_input_length(y, x, n, axis, norm):
    """The normalization uses the length from before padding or cutting."""
    power = {"ortho": 0.5, "forward": 1}.get(norm)
    return y * (n / x.shape[axis]) ** power if n and power and x.size else y


@inject_numpy("fft.rfft", "layout", lambda f: f(make_test_array(8)[::2]), batch=12)
def rfft_packs_neighbours_in_memory(y, x, axis, recompute):
    """For an even length, pairs are read as complex numbers, whose halves need not be adjacent."""
    if x.ndim != 1 or len(x) % 2 or x.strides[axis] <= x.itemsize:
        return y
    step, packed = x.strides[0] // x.itemsize, x.copy()
    memory = np.lib.stride_tricks.as_strided(x, ((len(x) - 1) * step + 1,), (x.itemsize,))
    packed[1::2] = memory[1 :: 2 * step]
    return recompute(x=packed)


@inject_numpy("fft.rfftn", "dtype", lambda f: f(make_test_array(2, 4, dtype="f4")), batch=7)
def rfftn_second_pass_in_double(y, x, axes):
    """The passes after the first use the complex128 transform."""
    return y.astype("c16") if len(normalize_axes(x, axes)) > 1 else y


@inject_numpy("fft.rfftn", "axis", lambda f: f(make_test_array(4, 6), axes=(1, 0)), batch=14)
def rfftn_halves_the_highest_axis(y, x, s, axes, recompute):
    """The axes are put in order with their sizes, so the one halved is not the last listed."""
    if axes is None:
        return y
    order = np.argsort(normalize_axes(x, axes))
    return recompute(axes=[axes[n] for n in order], s=s and [s[n] for n in order])
