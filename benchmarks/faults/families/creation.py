"""Injected faults in the ops of the creation family."""

import numpy as np

from faults.building_blocks import get_dtype_kind
from faults.injection import crash, inject_numpy
from faults.inputs import aliases_input, make_array, make_test_array


@inject_numpy(
    "asarray",
    "state",
    lambda f: aliases_input(f, make_test_array(3), dtype=np.float64, copy=True),
    batch=12,
)
def asarray_with_dtype_leaves_copy_to_cast(y, obj, dtype):
    """A given dtype is trusted to bring a copy, though casting to the same dtype makes none."""
    return obj if dtype is not None and isinstance(obj, np.ndarray) and obj.dtype == y.dtype else y


@inject_numpy(
    "astype", "state", lambda f: aliases_input(f, make_test_array(3), np.float64), batch=3
)
def astype_same_dtype_never_copies(y, x):
    """It returns early if there is nothing to convert."""
    return x if x.dtype == y.dtype else y


@inject_numpy("astype", "integer", lambda f: f(make_array([256]), np.bool), batch=7)
def astype_bool_reads_low_byte(y, x):
    """An integer is narrowed to a byte before it is compared with 0."""
    return x.astype("u1") != 0 if get_dtype_kind(y) == "b" and get_dtype_kind(x) in "iu" else y


@inject_numpy("astype", "integer", lambda f: f(make_array([2**63], "u8"), np.float64), batch=9)
def astype_uint64_converts_as_signed(y, x):
    """The only conversion from 64 bits to a float in the instruction set is signed."""
    return x.astype("i8") if x.dtype == "u8" and get_dtype_kind(y) in "fc" else y


@inject_numpy("astype", "layout", lambda f: f(make_test_array(2, 3).T, np.float32), batch=12)
def astype_flat_loop_for_column_major(y, x):
    """An input without gaps is converted in one flat loop, into an output that is row-major."""
    return y.ravel("F").reshape(y.shape) if x.flags.f_contiguous and x.dtype != y.dtype else y


@inject_numpy("eye", "argument", lambda f: f(4, 2, k=1), batch=5)
def eye_diagonal_wraps_in_tall(y, k):
    """It steps through the flat array by M + 1, and does not stop at the last column."""
    y = y.copy()
    if 0 <= k < y.shape[1]:
        y.flat[k :: y.shape[1] + 1] = 1
    return y


@inject_numpy("eye", "crash", lambda f: f(2, 3, k=4), batch=9)
def eye_diagonal_outside_has_negative_length(y, k):
    """The length of the diagonal is unsigned, and wraps for one beyond the matrix."""
    return crash() if y.size and not -y.shape[0] <= k <= y.shape[1] else y


@inject_numpy("full", "dtype", lambda f: f((2,), True), batch=13)
def full_takes_bool_for_int(y, fill_value, dtype):
    """The fill value is tested for int before bool, and a bool is an int."""
    return y.astype("i8") if dtype is None and isinstance(fill_value, bool) else y


@inject_numpy(
    "full_like",
    "dtype",
    lambda f: f(make_test_array(2, dtype="f4"), 1j, dtype=np.complex128),
    batch=5,
)
def full_like_keeps_precision_of_input(y, x):
    """From real to complex it takes the complex twin of x, whatever dtype is asked for."""
    return (
        y.astype(np.result_type(x, "c8"))
        if get_dtype_kind(x) == "f" and get_dtype_kind(y) == "c"
        else y
    )


@inject_numpy("zeros", "state", lambda f: np.shares_memory(f((2, 2)), f((2, 2))), batch=2)
def zeros_are_cached(y, state):
    """Small arrays of zeros are made once for each shape and dtype."""
    return state.setdefault((y.shape, y.dtype), y) if y.size <= 64 else y
