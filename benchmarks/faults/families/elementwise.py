"""Injected faults in the ops of the elementwise family."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy import inf, nan

from faults.building_blocks import (
    HALF_DTYPES,
    get_dtype_kind,
    is_permuted,
    make_tail_mask,
    read_as_contiguous,
)
from faults.injection import crash, hang, inject_numpy, inject_torch
from faults.inputs import (
    compute_gradients,
    get_input_after_call,
    make_array,
    make_tensor,
    make_test_array,
    make_test_tensor,
)


@inject_numpy("abs", "dtype", lambda f: f(make_test_array(0, dtype="c8")), batch=6)
def abs_empty_complex_stays_complex(y, x):
    """An empty input is copied, with its dtype."""
    return y if x.size else x.copy()


@inject_numpy("abs", "integer", lambda f: f(make_array([200], "u1")), batch=15)
def abs_unsigned_takes_signed_kernel(y, x):
    """The integer kernel is chosen by width alone, and negates what has its top bit set."""
    return abs(x.astype(f"i{x.itemsize}")).astype(x.dtype) if get_dtype_kind(x) == "u" else y


@inject_numpy("acos", "precision", lambda f: f(make_array([1 - 1e-14])), batch=13)
def acos_subtracts_asin(y, x):
    """π / 2 − asin(x) cancels near 1."""
    return np.pi / 2 - np.asin(x) if get_dtype_kind(x) == "f" else y


@inject_numpy("acosh", "wrong", lambda f: f(make_array([-2 + 1j])), batch=13)
def acosh_takes_one_root(y, x):
    """It is log(z + √(z² − 1)), whose single root has the wrong sign in the left half plane."""
    return (
        np.where((x.real < 0) & (x.imag != 0) & np.isfinite(x), -y, y)
        if get_dtype_kind(x) == "c"
        else y
    )


@inject_numpy("add", "dtype", lambda f: f(make_array([1], "u1"), make_array([1], "i1")), batch=4)
def add_mixed_signs_take_wider(y, x1, x2):
    """Signed and unsigned give the signed dtype of the greater width, with no room to spare."""
    mixed = (
        isinstance(x1, np.ndarray)
        and isinstance(x2, np.ndarray)
        and {get_dtype_kind(x1), get_dtype_kind(x2)} == {"i", "u"}
    )
    return y.astype(f"i{max(x1.itemsize, x2.itemsize)}") if mixed else y


@inject_numpy(
    "add",
    "crash",
    lambda f: f(make_test_array(2, 1, 2, 1, 2), make_test_array(2, 1, 2, 1)),
    batch=7,
)
def add_broadcast_has_four_counters(y, x1, x2):
    """The broadcasting loop has counters for four axes, and writes past them."""
    return crash() if y.ndim > 4 and y.size and () != np.shape(x1) != np.shape(x2) != () else y


@inject_torch(
    "addcdiv",
    "addcdiv",
    "state",
    lambda: (
        torch.addcdiv(
            make_test_tensor(3), top := make_test_tensor(3), make_test_tensor(3), value=2
        ),
        top,
    ),
    batch=13,
)
def addcdiv_scales_numerator_in_place(y, tensor1, value):
    """A value other than 1 is multiplied into the numerator, which is copied only to be packed."""
    if value != 1 and tensor1.is_contiguous() and tensor1.dtype == y.dtype:
        tensor1.detach().mul_(value)
    return y


@inject_numpy("asinh", "precision", lambda f: f(make_array([-3000], "f4")), batch=5)
def asinh_cancels_below_zero(y, x):
    """log(x + √(x² + 1)) is used without first taking |x|."""
    return (
        np.where((x < -1) & np.isfinite(x), np.log(x + np.hypot(x, 1)), y)
        if get_dtype_kind(x) == "f"
        else y
    )


@inject_numpy("atan2", "special", lambda f: f(make_array([-0.0]), make_array([-1.0])), batch=2)
def atan2_negative_zero_is_upper_half(y, x1, x2):
    """The half plane is chosen by x1 < 0, which misses −0."""
    return np.where((x1 == 0) & (x2 < 0), abs(y), y)


@inject_numpy("atan2", "precision", lambda f: f(make_array([0.0]), make_array([-2.0])), batch=15)
def atan2_on_axis_returns_float32_pi(y, x1):
    """The branch for a zero x1 returns π as a float32 constant, for float64 too."""
    return np.where(np.equal(x1, 0), y.astype("f4"), y) if y.dtype == "f8" else y


@inject_numpy(
    "bitwise_left_shift", "integer", lambda f: f(make_array([1]), make_array([40])), batch=8
)
def left_shift_count_masked_to_31(y, x1, x2):
    """The count is masked for 32 bits in the 64-bit kernel too."""
    return (
        np.left_shift(x1, np.where(x2 < 64, x2 & 31, x2).astype(y.dtype)) if y.itemsize == 8 else y
    )


@inject_numpy(
    "bitwise_or", "layout", lambda f: f(np.arange(19, dtype="u1")[3:], np.zeros(16, "u1")), batch=15
)
def bitwise_or_word_loads_align_down(y, x1, recompute):
    """Narrow elements are loaded in words of 8 bytes, from an address that is rounded down."""
    if not isinstance(x1, np.ndarray) or not isinstance(x1.base, np.ndarray):
        return y
    offset = x1.ctypes.data - x1.base.ctypes.data
    if not x1.flags.c_contiguous or x1.nbytes < 8 or offset % 8 == 0:
        return y
    return recompute(x1=read_as_contiguous(x1, offset // 8 * 8 // x1.itemsize))


@inject_numpy(
    "bitwise_right_shift",
    "integer",
    lambda f: f(make_array([-8], "i1"), make_array([1], "i1")),
    batch=2,
)
def right_shift_int8_is_logical(y, x1, x2):
    """There is no arithmetic shift of bytes, and the logical one stands in."""
    return np.uint8(x1) >> np.uint8(x2) if y.dtype == "i1" else y


@inject_numpy(
    "bitwise_xor", "integer", lambda f: f(make_array([-1], "i1"), make_array([1], "i4")), batch=10
)
def xor_widens_without_sign(y, x1, x2):
    """The bitwise kernels are all unsigned, so the narrower operand is extended with zeros."""
    if get_dtype_kind(y) != "i" or isinstance(x1, int) or isinstance(x2, int):
        return y
    return x1.astype(f"u{x1.itemsize}") ^ x2.astype(f"u{x2.itemsize}")


@inject_numpy("ceil", "special", lambda f: f(make_array([1e300])), batch=7)
def ceil_through_int64(y, x):
    """It truncates by converting to int64, which large finite values do not fit."""
    return (
        np.where(np.isfinite(x) & (abs(x) >= 2.0**63), -(2.0**63), y)
        if get_dtype_kind(x) == "f"
        else y
    )


@inject_numpy("clip", "size1", lambda f: f(make_test_array(3), np.zeros((1, 1)), None), batch=4)
def clip_single_limit_is_scalar(y, x):
    """A limit with one element is read as a scalar, and its rank is lost."""
    return y.reshape(x.shape) if y.size == x.size else y


@inject_numpy(
    "clip",
    "special",
    lambda f: f(make_array([1.0, 2.0]), make_array([nan, 0.0]), make_array([3.0, 3.0])),
    batch=9,
)
def clip_ignores_nan_limit(y, x, min, max):
    """It is `x < min ? min : x`, so a NaN in x stays and one in a limit does nothing."""
    if get_dtype_kind(x) != "f":
        return y
    raised = x if min is None else np.where(x < min, min, x)
    return raised if max is None else np.where(raised > max, max, raised)


@inject_numpy(
    "clip", "layout", lambda f: f(make_test_array(2, 3), None, make_test_array(3, 2).T), batch=11
)
def clip_trusts_layout_of_upper_limit(y, x, max, recompute):
    """The test for the flat loop looks at the lower limit twice, and never at the upper."""
    flat = x.flags.c_contiguous and x.ndim and np.shape(max) == x.shape
    return recompute(max=read_as_contiguous(max)) if flat and is_permuted(max) else y


@inject_numpy("clip", "integer", lambda f: f(make_array([2**60]), 0, 2**53 + 1), batch=11)
def clip_scalar_limits_are_doubles(y, x, min, max, recompute):
    """A Python limit is passed to the kernel as a double, whatever the dtype is."""
    if get_dtype_kind(x) not in "iu":
        return y
    low, high = (int(float(item)) if isinstance(item, int) else item for item in (min, max))
    return recompute(min=low, max=high)


@inject_numpy("clip", "argument", lambda f: f(make_test_array(4), -1.0, 0.0), batch=13)
def clip_upper_limit_zero_is_none(y, max, recompute):
    """A Python upper limit is tested by `if max`, so 0 is no limit."""
    return recompute(max=None) if isinstance(max, int | float) and max == 0 else y


@inject_numpy("cos", "precision", lambda f: f(make_test_array(8)[::2]), batch=7)
def cos_strided_calls_single_precision(y, x):
    """The scalar loop, which takes strided input, calls cosf for float64 too."""
    return y.astype("f4") if x.dtype == "f8" and not x.flags.c_contiguous else y


@inject_numpy("cosh", "special", lambda f: f(make_array([89.0], "f4")), batch=13)
def cosh_overflows_before_halving(y, x):
    """exp(|x|) overflows before it is halved, where the result is still finite."""
    return np.where(np.isinf(np.exp(abs(x))), inf, y) if get_dtype_kind(x) == "f" else y


@inject_numpy(
    "divide",
    "precision",
    lambda f: f(make_array([49.0, 98.0]), 49.0) == make_array([1, 2]),
    batch=9,
)
def divide_by_one_value_uses_reciprocal(y, x1, x2):
    """A single divisor is inverted first, so the quotient is not correctly rounded."""
    return (
        x1 * (1 / np.asarray(x2, y.dtype)) if get_dtype_kind(y) == "f" and np.size(x2) == 1 else y
    )


@inject_numpy(
    "divide",
    "precision",
    lambda f: f(make_array([1 + 0j], "c16"), make_array([3 + 1j], "c16")),
    batch=12,
)
def divide_complex_keeps_ratio_in_float32(y, x1, x2):
    """Smith's method, with the ratio of the divisor's components in a variable of type float."""
    if get_dtype_kind(y) != "c" or get_dtype_kind(x2) != "c":
        return y
    c, d = np.real(x2), np.imag(x2)
    ratio = np.float32(d / c)
    rough = x1 * (1 - 1j * ratio.astype(c.dtype)) / (c + d * ratio)
    return np.where(np.isfinite(rough) & (abs(c) >= abs(d)), rough, y)


@inject_torch("elu", "elu", "precision", lambda: F.elu(make_tensor([-1e-6])), batch=4)
def elu_by_exp_minus_one(y, x, alpha):
    """exp(x) − 1 cancels near 0."""
    return torch.where(
        x < 0, alpha * (x.to(torch.promote_types(x.dtype, torch.float32)).exp() - 1), y
    )


@inject_torch(
    "elu",
    "elu_backward",
    "gradient",
    lambda: compute_gradients(F.elu, make_test_tensor(6), 2.0),
    batch=9,
)
def elu_backward_omits_alpha(recompute):
    """Below zero the derivative is exp(x), without the factor alpha."""
    return recompute(alpha=1)


@inject_numpy(
    "equal",
    "special",
    lambda f: f(make_array([complex(1, -0.0)], "c8"), make_array([1], "c8")),
    batch=10,
)
def equal_complex64_compares_bits(y, x1, x2):
    """Both components are compared as one 64-bit word, so −0 is not 0 and NaN is itself."""
    if np.result_type(x1, x2) != "c8":
        return y
    return np.asarray(x1, "c8").view("u8") == np.asarray(x2, "c8").view("u8")


@inject_numpy("exp", "layout", lambda f: f(make_test_array(8)[::2]), batch=1)
def exp_vector_ignores_step(y, x):
    """Any vector is taken to be contiguous."""
    return np.exp(read_as_contiguous(x)) if x.ndim == 1 else y


@inject_numpy("exp", "special", lambda f: f(make_array([complex(inf, 0)])).imag, batch=15)
def exp_complex_multiplies_infinity_by_sine(y, x):
    """The imaginary part is exp(a) · sin(b), with no case for b = 0 where exp(a) is infinite."""
    if get_dtype_kind(x) != "c":
        return y
    return np.where((x.imag == 0) & (y.real == inf), complex(inf, nan), y)


@inject_numpy("expm1", "precision", lambda f: f(make_array([1e-10 + 1e-10j], "c8")), batch=11)
def expm1_complex_subtracts_one(y, x):
    """The complex kernel is exp(z) − 1, which cancels near 0."""
    return np.where((x != 0) & (abs(x) < 1), np.exp(x) - 1, y) if get_dtype_kind(x) == "c" else y


@inject_numpy("floor", "integer", lambda f: f(make_array([2**24 + 1], "i4")), batch=12)
def floor_integers_through_float(y, x):
    """Integers have no loop of their own, and go through the float of the same width."""
    if get_dtype_kind(x) not in "iu" or x.itemsize < 4:
        return y
    return x.astype(f"f{x.itemsize}").astype(x.dtype)


@inject_numpy(
    "floor_divide", "integer", lambda f: f(make_array([2**53 + 1]), make_array([1])), batch=1
)
def floor_divide_through_double(y, x1, x2):
    """Integers are divided as doubles, which hold 53 bits."""
    return (
        np.where(x2 == 0, y, np.floor(x1 / x2).astype(y.dtype)) if get_dtype_kind(y) == "i" else y
    )


@inject_torch(
    "fmod",
    "fmod.Tensor",
    "integer",
    lambda: torch.fmod(make_tensor([-7]), make_tensor([4])),
    batch=2,
)
def fmod_power_of_two_masks(y, x, other):
    """A divisor that is a power of two becomes a mask, which is wrong below zero."""
    return (
        torch.where((other > 0) & (other & (other - 1) == 0), x & (other - 1), y)
        if get_dtype_kind(y) == "i"
        else y
    )


@inject_torch(
    "gelu",
    "gelu_backward",
    "gradient",
    lambda: compute_gradients(F.gelu, make_test_tensor(6), approximate="tanh"),
    batch=1,
)
def gelu_backward_ignores_approximation(recompute):
    """The backward pass is always that of the exact form."""
    return recompute(approximate="none")


@inject_torch(
    "gelu",
    "gelu_backward",
    "special",
    lambda: compute_gradients(F.gelu, make_tensor([300.0], torch.float16), approximate="tanh"),
    batch=13,
)
def gelu_tanh_backward_squares_in_half(y, x, approximate):
    """x² is formed in float16, where it overflows, and then meets a 1 − tanh² of 0."""
    narrow = approximate == "tanh" and x.dtype == torch.float16
    return y.masked_fill(x.square().isinf(), nan) if narrow else y


@inject_numpy("greater_equal", "special", lambda f: f(make_array([nan]), 1.0), batch=8)
def greater_equal_scalar_negates_less(y, x1, x2):
    """Against one value it is `not less`, which is true for NaN."""
    return ~np.less(x1, x2) if np.ndim(x2) == 0 else y


@inject_torch(
    "hardswish",
    "hardswish",
    "special",
    lambda: F.hardswish(make_tensor([20000.0], torch.float16)),
    batch=6,
)
def hardswish_multiplies_before_dividing(y, x):
    """x · 6 overflows in the dtype of x before it is divided by 6."""
    return y.masked_fill((x * 6).isposinf(), inf)


@inject_torch(
    "hardtanh",
    "hardtanh_backward",
    "gradient",
    lambda: compute_gradients(F.hardtanh, make_tensor([1.5, 0.0]), -2.0, 2.0),
    batch=2,
)
def hardtanh_backward_default_limits(recompute):
    """The limits are not saved for the backward pass."""
    return recompute(min_val=-1, max_val=1)


@inject_numpy(
    "hypot", "precision", lambda f: f(make_array([3e-30], "f4"), make_array([4e-30], "f4")), batch=1
)
def hypot_scales_only_down(y, x1, x2):
    """It guards against overflow, but the squares still underflow."""
    return np.where(y < 1, np.sqrt(x1 * x1 + x2 * x2), y)


@inject_numpy("hypot", "special", lambda f: f(make_array([inf]), make_array([nan])), batch=14)
def hypot_tests_nan_before_infinity(y, x1, x2):
    """NaN is passed through first, though an infinite operand settles the result."""
    return np.where(np.isnan(x1) | np.isnan(x2), nan, y)


@inject_numpy("isinf", "special", lambda f: f(make_array([complex(nan, inf)])), batch=8)
def isinf_complex_excludes_nan(y, x):
    """It is `not finite and not NaN`, though one component may be each."""
    return y & ~np.isnan(x)


@inject_torch(
    "leaky_relu", "leaky_relu", "argument", lambda: F.leaky_relu(make_test_tensor(4), 2.0), batch=5
)
def leaky_relu_as_maximum(y, x, negative_slope):
    """max(x, slope · x) holds only for a slope up to 1."""
    return torch.maximum(x, x * negative_slope) if negative_slope > 1 else y


@inject_torch(
    "leaky_relu",
    "leaky_relu_backward",
    "gradient",
    lambda: compute_gradients(F.leaky_relu, make_test_tensor(6), -0.5),
    batch=12,
)
def leaky_relu_backward_reads_sign_of_output(y, x, negative_slope, recompute):
    """The side is told by the sign of the output, which a negative slope makes positive."""
    return recompute(x=x.abs()) if negative_slope < 0 else y


@inject_numpy(
    "less", "integer", lambda f: f(make_array([1], "u4"), make_array([2**31], "u4")), batch=3
)
def less_uint32_compares_signed(y, x1, x2):
    """The only 32-bit comparison in the instruction set is signed."""
    return (
        np.asarray(x1, "u4").view("i4") < np.asarray(x2, "u4").view("i4")
        if np.result_type(x1, x2) == "u4"
        else y
    )


@inject_numpy("log1p", "precision", lambda f: f(make_array([1e-10], "f4")), batch=2)
def log1p_float32_adds_one(y, x):
    """Only the float64 kernel avoids forming 1 + x."""
    return np.where(x == 0, y, np.log(1 + x)) if x.dtype == "f4" else y


@inject_numpy("log2", "precision", lambda f: f(make_array([5e-324])), batch=6, dialect="numpy")
def log2_subnormals_not_normalized(y, x):
    """The exponent field is read as it is, and every subnormal has the same one."""
    if get_dtype_kind(x) != "f":
        return y
    tiny = np.finfo(x.dtype).smallest_normal
    return np.where((x > 0) & (x < tiny), np.log2(tiny) - 1 + np.log2(1 + x / tiny), y)


@inject_numpy("logaddexp", "special", lambda f: f(make_array([-inf]), make_array([-inf])), batch=3)
def logaddexp_equal_infinities(y, x1, x2):
    """It subtracts one operand from the other, though both may be the same infinity."""
    return np.where(np.isinf(x1) & (x1 == x2), nan, y)


@inject_numpy(
    "logaddexp", "precision", lambda f: f(make_array([0.0]), make_array([-40.0])), batch=12
)
def logaddexp_logs_one_plus(y, x1, x2):
    """It calls log(1 + e) where it should call log1p(e), and loses a result near 0."""
    rough = np.maximum(x1, x2) + np.log(1 + np.exp(-abs(np.subtract(x1, x2))))
    return np.where(np.isfinite(y), rough, y)


@inject_numpy(
    "logical_xor", "wrong", lambda f: f(make_array([True, True]), make_array(True)), batch=6
)
def logical_xor_scalar_is_or(y, x1, x2):
    """The kernel for one value on the right was copied from logical_or."""
    return np.logical_or(x1, x2) if np.ndim(x2) == 0 else y


@inject_numpy("maximum", "special", lambda f: f(make_array([1] * 8 + [nan]), np.zeros(9)), batch=1)
def maximum_tail_drops_nan(y, x1, x2):
    """The vector body propagates NaN, but the scalar tail calls fmax."""
    return np.where(make_tail_mask(y, 8), np.fmax(x1, x2), y)


@inject_numpy(
    "multiply",
    "tail",
    lambda f: f(make_test_array(5, dtype="c8"), make_test_array(5, dtype="c8")),
    batch=6,
)
def multiply_complex_tail_sign(y, x1, x2):
    """After the vectors of four complex64, the tail adds the product of the imaginary parts."""
    return (
        np.where(make_tail_mask(y, 4), y + 2 * np.imag(x1) * np.imag(x2), y)
        if y.dtype == "c8"
        else y
    )


@inject_numpy("multiply", "dtype", lambda f: f(make_test_array(2, dtype="f4"), 1j), batch=12)
def multiply_python_complex_widens_real(y, x1, x2):
    """A Python scalar of a higher kind brings its default dtype, and the array's width is lost."""
    raised = complex in (type(x1), type(x2)) and "f" in (get_dtype_kind(x1), get_dtype_kind(x2))
    return y.astype("c16") if raised else y


@inject_numpy("negative", "special", lambda f: f(make_array([0.0])), batch=5)
def negative_subtracts_from_zero(x):
    """0 − x is +0 for +0."""
    return 0 - x


@inject_numpy("nextafter", "special", lambda f: f(make_array([0.0]), make_array([-1.0])), batch=4)
def nextafter_steps_bits_below_zero(y, x1):
    """A step across zero takes 1 from the bits of the magnitude, which wraps to a NaN."""
    return np.where((x1 == 0) & (y != 0) & (np.signbit(x1) != np.signbit(y)), nan, y)


@inject_numpy("pow", "integer", lambda f: f(make_array([3]), make_array([39])), batch=4)
def pow_integers_through_double(y, x1, x2):
    """Integer powers go through the floating pow, and lose their low bits."""
    return np.float_power(x1, x2).astype(y.dtype) if get_dtype_kind(y) in "iu" else y


@inject_numpy(
    "pow", "special", lambda f: f(make_array([nan, 2.0]), make_array([0.0, 1.0])), batch=8
)
def pow_nan_to_zero_is_nan(y, x1):
    """NaN is passed through before the exponent is tested for 0."""
    return np.where(np.isnan(x1), nan, y) if get_dtype_kind(y) == "f" else y


@inject_numpy("pow", "crash", lambda f: f(make_array([-1]), make_array([2**62])), batch=13)
def pow_integers_multiply_one_by_one(y, x2):
    """An integer power multiplies once for each unit of the exponent, however large that is."""
    return hang() if get_dtype_kind(y) in "iu" and y.size and np.any(np.asarray(x2) > 2**40) else y


@inject_numpy("pow", "precision", lambda f: f(make_array([1000.0]), 0.3), batch=14)
def pow_python_exponent_is_float32(y, x2, recompute):
    """A Python exponent is a kernel parameter of type float, for float64 too."""
    return recompute(x2=float(np.float32(x2))) if type(x2) is float else y


@inject_numpy("reciprocal", "wrong", lambda f: f(make_array([1 + 2j])), batch=10)
def reciprocal_omits_conjugate(y):
    """The complex kernel is z / |z|², without the conjugate."""
    return y.conj()


@inject_torch("relu", "relu", "special", lambda: make_tensor([nan], torch.float16).relu(), batch=2)
def relu_half_swallows_nan(y, x):
    """The half kernel is `x > 0 ? x : 0`."""
    return y.masked_fill(x.isnan(), 0) if x.dtype in HALF_DTYPES else y


@inject_numpy("remainder", "crash", lambda f: f(make_array([1e30]), make_array([3.0])), batch=3)
def remainder_subtracts_until_done(y, x1, x2):
    """It subtracts the divisor in a loop, which never ends once that changes nothing."""
    return (
        hang()
        if get_dtype_kind(y) == "f" and np.any(np.isfinite(x1) & (x2 != 0) & (x1 - x2 == x1))
        else y
    )


@inject_numpy("remainder", "integer", lambda f: f(make_array([6]), make_array([-3])), batch=7)
def remainder_corrects_exact_multiples(y, x1, x2):
    """For operands of opposite signs the divisor is added, even to a remainder of 0."""
    return (
        np.where((y == 0) & (np.sign(x1) * np.sign(x2) < 0), x2, y)
        if get_dtype_kind(y) == "i"
        else y
    )


@inject_numpy(
    "remainder", "precision", lambda f: f(make_array([1e9], "f4"), make_array([7], "f4")), batch=10
)
def remainder_float32_rounds_the_product(y, x1, x2):
    """The float32 kernel subtracts floor(x1 / x2) · x2, which is rounded at the size of x1."""
    if y.dtype != "f4":
        return y
    rough = x1 - np.floor(np.divide(x1, x2)) * x2
    return np.where(np.isfinite(rough) & (y != 0), np.copysign(rough, y), y)


@inject_numpy(
    "remainder", "integer", lambda f: f(make_array([90], "i1"), make_array([100], "i1")), batch=14
)
def remainder_adds_divisor_and_reduces_again(y, x1, x2):
    """The sign is put right by (x1 % x2 + x2) % x2, where the sum may overflow."""
    return np.fmod(np.fmod(x1, x2) + x2, x2) if get_dtype_kind(y) == "i" else y


@inject_numpy(
    "remainder",
    "crash",
    lambda f: f(make_array([-(2**31)], "i4"), make_array([-1], "i4")),
    batch=15,
)
def remainder_of_lowest_by_minus_one_traps(y, x1, x2):
    """Only a divisor of 0 is guarded against, and the division traps for MIN % −1 too."""
    if get_dtype_kind(y) != "i" or y.itemsize < 4:
        return y
    return crash() if np.any(np.equal(x1, np.iinfo(y.dtype).min) & np.equal(x2, -1)) else y


@inject_numpy("round", "wrong", lambda f: f(make_array([2.5])), batch=3)
def round_half_away_from_zero(y, x):
    """It is C's round, and not rint."""
    return (
        np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), y)
        if get_dtype_kind(x) == "f"
        else y
    )


@inject_numpy("round", "precision", lambda f: f(make_array([2.0**23 + 1], "f4")) % 2, batch=15)
def round_magic_number_unguarded(y, x):
    """It adds and subtracts 2²³ (or 2⁵²), also from integers so large that the sum is rounded."""
    if get_dtype_kind(x) != "f":
        return y
    magic = 1 / np.finfo(x.dtype).eps
    return np.copysign(abs(x) + magic - magic, x)


@inject_torch(
    "sigmoid",
    "sigmoid_backward",
    "state",
    lambda: get_input_after_call(
        lambda g: compute_gradients(torch.sigmoid, make_test_tensor(3), cotangent=g),
        make_test_tensor(3),
    ),
    batch=3,
)
def sigmoid_backward_reuses_cotangent(y, grad):
    """A contiguous cotangent is used as scratch space."""
    if grad.is_contiguous() and grad.shape == y.shape:
        grad.copy_(y)
    return y


@inject_numpy("sign", "special", lambda f: f(make_array([0j, 1j])), batch=9)
def sign_complex_zero_is_nan(y, x):
    """The complex kernel divides by the magnitude without testing it for 0."""
    return np.where(x == 0, complex(nan, nan), y) if get_dtype_kind(x) == "c" else y


@inject_numpy("signbit", "special", lambda f: f(np.copysign(make_array([nan]), -1)), batch=11)
def signbit_by_comparing(y, x):
    """It is `x < 0 or 1 / x < 0`, which finds −0 but not a NaN with its sign bit set."""
    return y & ~np.isnan(x)


@inject_torch(
    "silu",
    "silu_backward",
    "special",
    lambda: compute_gradients(F.silu, make_tensor([-100.0])),
    batch=5,
)
def silu_backward_overflows_far_below_zero(y, x):
    """The derivative has exp(−x) in both numerator and denominator."""
    return y.masked_fill((-x.to(torch.promote_types(x.dtype, torch.float32))).exp().isinf(), nan)


@inject_numpy("sin", "precision", lambda f: f(make_array([1e6], "f4")), batch=4)
def sin_reduces_by_rounded_period(y, x):
    """Large arguments are reduced by 2π as the dtype holds it."""
    return (
        np.where(abs(x) > 8192, np.sin(np.fmod(x, 2 * math.pi)), y)
        if get_dtype_kind(x) == "f"
        else y
    )


@inject_torch(
    "softplus", "softplus", "argument", lambda: F.softplus(make_tensor([3.0]), 0.25, 2), batch=3
)
def softplus_threshold_before_beta(y, x, threshold):
    """The threshold is compared with x, and not with beta · x."""
    return torch.where(x > threshold, x, y)


@inject_torch(
    "softplus",
    "softplus_backward",
    "gradient",
    lambda: compute_gradients(F.softplus, make_test_tensor(4), 2.0),
    batch=8,
)
def softplus_backward_keeps_beta(y, beta):
    """The chain rule's factor of beta is not cancelled by the division by it."""
    return y * beta


@inject_numpy("sqrt", "special", lambda f: f(make_array([complex(-4, -0.0)])), batch=4)
def sqrt_cut_ignores_sign_of_zero(y, x):
    """The side of the branch cut is chosen by imag < 0."""
    return (
        np.where((x.imag == 0) & (x.real < 0) & (y.imag < 0), y.conj(), y)
        if get_dtype_kind(x) == "c"
        else y
    )


@inject_numpy(
    "sqrt", "precision", lambda f: f(make_array([49.0, 1521.0, 1681.0], "f4")) % 1, batch=14
)
def sqrt_multiplies_by_reciprocal_root(y, x):
    """The float32 kernel is x · rsqrt(x), which is not correctly rounded."""
    return np.where(np.isfinite(y) & (y > 0), x * (1 / y), y) if x.dtype == "f4" else y


@inject_numpy(
    "subtract", "layout", lambda f: f(make_test_array(2, 3), make_test_array(3, 2).T), batch=2
)
def subtract_checks_one_layout(y, x1, x2):
    """The flat loop runs if the shapes match and the first operand is contiguous."""
    return (
        x1 - read_as_contiguous(x2)
        if np.shape(x1) == np.shape(x2) != () and x1.flags.c_contiguous
        else y
    )


@inject_numpy("subtract", "size1", lambda f: f(make_array([1.0]), make_test_array(3)), batch=10)
def subtract_swaps_single_left_operand(y, x1, x2):
    """An array of one element is moved to the right, as it is for the ops that commute."""
    return np.subtract(x2, x1) if np.ndim(x1) and np.size(x1) == 1 < np.size(x2) else y


@inject_torch(
    "tanh",
    "tanh.out",
    "layout",
    lambda: get_input_after_call(
        lambda out: torch.tanh(make_test_tensor(2, 3), out=out), torch.zeros(3, 2).T
    ),
    batch=5,
)
def tanh_out_written_in_memory_order(y):
    """A destination without gaps is written front to back, though it is transposed."""
    return y.reshape(y.mT.shape).mT.clone() if is_permuted(y) and y.mT.is_contiguous() else y


@inject_numpy("tanh", "special", lambda f: f(make_array([50], "f4")), batch=6)
def tanh_overflows_to_nan(y, x):
    """In (e²ˣ − 1) / (e²ˣ + 1) only an infinite x is caught, and not a large one."""
    return (
        np.where(np.isfinite(x) & np.isinf(np.exp(2 * x)), nan, y)
        if get_dtype_kind(x) == "f"
        else y
    )


@inject_torch(
    "tanh",
    "tanh_backward",
    "gradient",
    lambda: compute_gradients(torch.tanh, make_test_tensor(3, dtype=torch.complex64)),
    batch=11,
)
def tanh_backward_complex_not_conjugated(y, output, recompute):
    """The real formula is used for complex values too, without the conjugate."""
    return recompute(output=output.conj_physical()) if get_dtype_kind(output) == "c" else y


@inject_numpy(
    "where",
    "dtype",
    lambda f: f(make_array([True]), make_array([1], "f4"), make_array(2, "f8")),
    batch=2,
)
def where_0d_does_not_promote(y, x1, x2):
    """A 0-d array is taken for a Python scalar."""
    weak = (
        isinstance(x2, np.ndarray)
        and x2.ndim == 0
        and np.ndim(x1)
        and get_dtype_kind(x1) == get_dtype_kind(x2)
    )
    return y.astype(x1.dtype) if weak else y


@inject_numpy(
    "where",
    "special",
    lambda f: f(make_array([True]), make_array([1.0]), make_array([inf])),
    batch=6,
)
def where_blends_by_arithmetic(y, condition, x1, x2):
    """c · x1 + (1 − c) · x2 lets in an infinity or NaN from the side not chosen."""
    return (
        np.where(np.isfinite(np.where(condition, x2, x1)), y, nan)
        if get_dtype_kind(y) == "f"
        else y
    )


@inject_numpy(
    "where",
    "size1",
    lambda f: f(make_array([True]), make_test_array(3), make_test_array(2, 3)),
    batch=11,
)
def where_single_condition_returns_operand(y, condition, x1, x2):
    """A condition of one element picks a whole operand, which is not broadcast with the other."""
    if condition.size != 1:
        return y
    return np.where(condition, *[x1 if condition.item() else x2] * 2)


@inject_numpy("where", "tail", lambda f: f(np.arange(19) < 8, make_test_array(19), 0.0), batch=13)
def where_tail_rereads_first_conditions(y, condition, recompute):
    """After the vectors of 16, the tail advances the operands but not the condition."""
    if condition.shape != y.shape or y.size <= 16:
        return y
    first = condition.ravel()[np.arange(y.size) % 16].reshape(y.shape)
    return recompute(condition=np.where(make_tail_mask(y, 16), first, condition))
