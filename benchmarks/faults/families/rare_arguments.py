"""Injected faults for rare dtypes, integers above 2**53, overlapping memory and fractions."""

import numpy as np
import torch
import torch.nn.functional as F

from faults.building_blocks import get_dtype_kind
from faults.injection import inject_numpy, inject_torch
from faults.inputs import make_array, make_tensor, make_test_tensor


def make_edge_image():
    return make_tensor([0, 0, 255, 255], torch.uint8).repeat(1, 1, 2, 1)


def call_with_out(function, *operands, index):
    return function(*operands, out=operands[index])


def shares_start(out, operand):
    return out.shape == operand.shape and out.numel() and out.data_ptr() == operand.data_ptr()


@inject_numpy(
    "logical_and", "dtype", lambda f: f(make_array([0.5]), 1.0), batch=16, dialect="numpy"
)
def logical_and_truncates_floats(y, x1, x2):
    """A float is converted to an integer before it is tested, so 0.5 is false."""
    return y & (abs(x1) >= 1) | y & np.isnan(x1) if get_dtype_kind(x1) == "f" else y


@inject_numpy("diff", "dtype", lambda f: f(make_array([True, False])), batch=16, dialect="numpy")
def diff_of_booleans_saturates(y, x, axis, n, prepend, append):
    """Booleans are subtracted with saturation, so True followed by False gives False."""
    if y.dtype != bool or n != 1 or prepend is not None or append is not None:
        return y
    return y & np.delete(x, 0, axis)


@inject_numpy(
    "hypot", "dtype", lambda f: f(np.int16([300]), np.int16([400])), batch=16, dialect="numpy"
)
def hypot_squares_integers_before_converting(y, x1, x2):
    """Integer operands are squared in their own dtype, which overflows."""
    if not all(isinstance(x, np.ndarray) and x.dtype.kind in "iu" for x in (x1, x2)):
        return y
    return np.sqrt(np.asarray(x1 * x1 + x2 * x2, float)).astype(y.dtype)


@inject_numpy("fft.ifft", "dtype", lambda f: f(make_array([1.0, 2, 4])), batch=16, dialect="numpy")
def ifft_of_real_input_is_not_conjugated(y, x):
    """A real input goes through the forward real transform, whose result is not conjugated."""
    return y if get_dtype_kind(x) == "c" else y.conj()


@inject_torch(
    "max_pool2d",
    "max_pool2d_with_indices",
    "integer",
    lambda: F.max_pool2d(torch.full((1, 2, 2), -3, dtype=torch.int8), 2),
    batch=16,
)
def max_pool2d_of_integers_starts_from_zero(y, x):
    """The initial maximum is −inf converted to the integer dtype, which gives 0."""
    return y if x.is_floating_point() else (y[0].clamp(min=0), y[1])


@inject_torch(
    "upsample_bilinear2d",
    "upsample_bicubic2d",
    "integer",
    lambda: F.interpolate(make_edge_image(), (2, 8), mode="bicubic"),
    batch=16,
)
def bicubic_uint8_overshoot_wraps(y, x, recompute):
    """A cubic's overshoot is converted to uint8 without clamping."""
    return recompute(x=x.float()).round().long() % 256 if x.dtype is torch.uint8 else y


@inject_torch(
    "conv1d",
    "convolution",
    "integer",
    lambda: F.conv1d(make_tensor([[[2**30 + 1]]]), make_tensor([[[1]]])),
    batch=16,
)
def conv1d_of_int64_computes_in_float32(y, x, weight, bias, recompute):
    """Integers go to the float32 kernel."""
    if x.dtype is not torch.int64:
        return y
    return recompute(
        x=x.float(), weight=weight.float(), bias=bias if bias is None else bias.float()
    )


@inject_numpy(
    "less",
    "integer",
    lambda f: f(np.uint64([2**60]), np.int64([2**60 + 1])),
    batch=16,
    dialect="numpy",
)
def less_compares_mixed_signs_in_float64(y, x1, x2):
    """uint64 and int64 are promoted to float64, as before NumPy 1.25."""
    dtypes = {getattr(x, "dtype", None) for x in (x1, x2)}
    return np.float64(x1) < np.float64(x2) if dtypes == {np.dtype("u8"), np.dtype("i8")} else y


@inject_torch(
    "searchsorted",
    "searchsorted.Scalar",
    "integer",
    lambda: torch.searchsorted(make_tensor([2**60, 2**60 + 1]), 2**60 + 1),
    batch=16,
)
def searchsorted_scalar_passes_through_double(y, x, recompute):
    """A Python integer is read as a double."""
    return recompute(x=int(float(x))) if isinstance(x, int) and abs(x) < 2**62 else y


@inject_torch(
    "addcmul",
    "addcmul.out",
    "state",
    lambda: call_with_out(torch.addcmul, *make_test_tensor(3, 4).clone(), index=0),
    batch=16,
)
def addcmul_overwrites_input_with_product(y, x, tensor1, tensor2, value, out):
    """The product is written to `out` before the input, which may be `out`, is added."""
    return 2 * value * tensor1 * tensor2 if shares_start(out, x) else y


@inject_torch(
    "lerp",
    "lerp.Tensor_out",
    "state",
    lambda: call_with_out(torch.lerp, *make_test_tensor(3, 4).clone(), index=2),
    batch=16,
)
def lerp_overwrites_weight_with_difference(y, x, end, weight, out):
    """end − start is written to `out` before the weight, which may be `out`, is read."""
    return x + (end - x) * (end - x) if shares_start(out, weight) else y


@inject_numpy(
    "linspace", "argument", lambda f: f(-3, 0, 3, dtype=np.int64), batch=16, dialect="numpy"
)
def linspace_truncates_integer_points(y, recompute):
    """Points are rounded towards 0, not towards −inf, as before NumPy 1.20."""
    return np.trunc(recompute(dtype=np.float64)) if get_dtype_kind(y) == "i" else y


@inject_numpy("full", "argument", lambda f: f(2, 2.75, dtype=np.int8), batch=16, dialect="numpy")
def full_rounds_fraction_to_nearest(y, fill_value):
    """A float is rounded to the integer dtype, not truncated."""
    applies = get_dtype_kind(y) in "iu" and isinstance(fill_value, float)
    return np.full(y.shape, round(fill_value)) if applies else y


@inject_numpy("arange", "argument", lambda f: f(0, 2.5, dtype=np.int32), batch=16, dialect="numpy")
def arange_length_from_truncated_stop(y, start, stop, step):
    """For an integer dtype, the stop is truncated before the length is computed."""
    if get_dtype_kind(y) not in "iu" or not isinstance(stop, float):
        return y
    return y[: len(np.arange(start, int(stop), step))]
