"""Injected faults in the ops of the product family."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy import inf, nan

from faults.building_blocks import (
    fill_range,
    get_dtype_kind,
    normalize_axes,
    read_as_contiguous,
    slice_axis,
    truncate_mantissa,
)
from faults.injection import crash, inject_numpy, inject_torch
from faults.inputs import (
    compute_gradients,
    make_array,
    make_tensor,
    make_test_array,
    make_test_tensor,
)


@inject_torch(
    "addmm",
    "addmm",
    "special",
    lambda: torch.addmm(make_tensor([nan]), make_test_tensor(1, 2), make_test_tensor(2, 1), beta=0),
    batch=2,
)
def addmm_beta_zero_reads_input(y, x, beta):
    """The input is multiplied by a beta of 0, where it should be ignored."""
    return y + 0 * x if beta == 0 else y


@inject_torch(
    "addmm",
    "addmm",
    "empty",
    lambda: torch.addmm(
        make_test_tensor(2, 2), make_test_tensor(2, 0), make_test_tensor(0, 2), beta=2
    ),
    batch=9,
)
def addmm_no_terms_skips_beta(y, x, mat1):
    """The input is copied for BLAS to scale, and with no terms BLAS is not called."""
    return y if mat1.shape[1] else x.expand_as(y).clone()


@inject_torch(
    "addmm",
    "addmm",
    "size1",
    lambda: torch.addmm(make_test_tensor(3, 1), make_test_tensor(3, 2), make_test_tensor(2, 3)),
    batch=11,
)
def addmm_column_input_is_bias(y, x, recompute):
    """An input with as many elements as a row is fused as a bias, though it may be a column."""
    return recompute(x=x.T) if x.shape == (y.shape[1], 1) else y


@inject_torch(
    "addmm",
    "addmm",
    "layout",
    lambda: torch.addmm(make_test_tensor(3, 2).T, make_test_tensor(2, 4), make_test_tensor(4, 3)),
    batch=15,
)
def addmm_input_copied_as_it_lies(y, x, recompute):
    """An input of the full shape without gaps is copied to the output by memcpy."""
    return recompute(x=read_as_contiguous(x)) if x.shape == y.shape and x.mT.is_contiguous() else y


@inject_torch(
    "bmm",
    "bmm",
    "layout",
    lambda: torch.bmm(make_test_tensor(4, 2, 3)[::2], make_test_tensor(2, 3, 2)),
    batch=4,
)
def bmm_assumes_batch_stride(y, x, recompute):
    """If each matrix is contiguous, they are taken to follow one another."""
    return recompute(x=read_as_contiguous(x)) if x.numel() and x[0].is_contiguous() else y


@inject_torch(
    "bmm",
    "bmm",
    "empty",
    lambda: compute_gradients(torch.bmm, make_test_tensor(2, 3, 2), make_test_tensor(2, 2, 0)),
    batch=8,
)
def bmm_no_terms_leaves_output_unset(y, x):
    """With no terms it returns before clearing its output."""
    return torch.full_like(y, 3) if x.shape[-1] == 0 else y


@inject_torch(
    "bmm",
    "bmm",
    "tail",
    lambda: torch.bmm(make_test_tensor(66000, 1, 1), make_test_tensor(66000, 1, 1)),
    batch=13,
)
def bmm_batch_capped_at_grid_limit(y):
    """The batch is an axis of the grid, which is capped at 65,535 with no loop over the rest."""
    return fill_range(y, 0, 65535, None, 0) if len(y) > 65535 else y


@inject_torch(
    "cdist",
    "_cdist_backward",
    "gradient",
    lambda: compute_gradients(torch.cdist, make_test_tensor(2, 3), make_test_tensor(2, 3), p=3),
    batch=4,
)
def cdist_backward_divides_by_zero_distance(y, p, cdist):
    """For p above 1 it divides by the distance, though two points may coincide."""
    return y.masked_fill((cdist == 0).any(-1, True), nan) if 1 < p < inf else y


@inject_torch(
    "cdist",
    "_cdist_forward",
    "argument",
    lambda: torch.cdist(make_tensor([[0.0, 0.0]]), make_tensor([[0.5, 3.0]]), p=0),
    batch=6,
)
def cdist_hamming_by_clamping(y, x1, x2, p):
    """For p = 0 a difference counts as min(|d|, 1), without its ceiling."""
    return (x1[..., None, :] - x2[..., None, :, :]).abs().clamp(max=1).sum(-1) if p == 0 else y


@inject_torch(
    "cdist",
    "_cdist_forward",
    "argument",
    lambda: torch.cdist(
        make_tensor([[1000.0, 1.0]]),
        make_tensor([[1000.0, 1.1]]),
        2,
        "donot_use_mm_for_euclid_dist",
    ),
    batch=15,
)
def cdist_told_not_to_use_products_does(y, x1, x2, p, compute_mode):
    """Any compute mode but the default is taken for the one that asks for a matrix product."""
    if p != 2 or compute_mode != 2:
        return y
    squares = x1.square().sum(-1, True) + x2.square().sum(-1, True).mT
    return (squares - 2 * x1 @ x2.mT).clamp(min=0).sqrt()


@inject_numpy(
    "linalg.cross", "wrong", lambda f: f(make_test_array(3), make_test_array(3) ** 2), batch=1
)
def cross_middle_sign(y, axis):
    """The cofactors do not alternate in sign."""
    return fill_range(y, axis, 1, 2, -slice_axis(y, axis, 1, 2))


@inject_numpy(
    "linalg.cross",
    "axis",
    lambda f: f(make_test_array(3, 2), make_test_array(3, 2) + 1, axis=-2),
    batch=9,
)
def cross_leaves_components_last(y, axis):
    """The axis of the components is moved to the end, and not moved back."""
    return np.moveaxis(y, axis, -1)


@inject_numpy(
    "linalg.cross",
    "dtype",
    lambda f: f(make_test_array(3, dtype="f4"), make_test_array(3)[::-1]),
    batch=15,
)
def cross_output_like_first_operand(y, x1):
    """The output is made like the first operand, whatever the second promotes it to."""
    return y.astype(x1.dtype) if get_dtype_kind(x1) == get_dtype_kind(y) else y


@inject_numpy(
    "linalg.outer",
    "wrong",
    lambda f: f(make_test_array(2, dtype="c16"), make_test_array(3, dtype="c16")),
    batch=4,
)
def outer_conjugates(x1, x2):
    """It calls gerc, and not geru."""
    return np.linalg.outer(x1, x2.conj()) if get_dtype_kind(x2) == "c" else np.linalg.outer(x1, x2)


@inject_numpy("linalg.trace", "argument", lambda f: f(make_test_array(4, 2), offset=-1), batch=2)
def trace_below_assumes_square(y, x, offset, recompute):
    """A lower diagonal has min(M, N) − |offset| elements, too few in a tall matrix."""
    return recompute(x=x[..., : x.shape[-1], :]) if offset < 0 else y


@inject_numpy("linalg.trace", "dtype", lambda f: f(np.eye(2, dtype="i2")), batch=14)
def trace_keeps_narrow_integers(y, x, dtype):
    """The default dtype is that of x, without the widening that a sum has."""
    return y.astype(x.dtype) if dtype is None and get_dtype_kind(x) in "iu" else y


@inject_torch(
    "linear",
    "addmm",
    "size1",
    lambda: F.linear(make_test_tensor(3, 1), make_test_tensor(2, 1), make_test_tensor(2)),
    batch=5,
)
def linear_one_feature_drops_bias(y, mat1, mat2):
    """One input feature takes the path of an outer product, which has no bias."""
    return mat1 @ mat2 if mat1.shape[1] == 1 else y


@inject_numpy(
    "matmul", "crash", lambda f: f(make_test_array(2, 2, 0), make_test_array(0, 3)), batch=1
)
def matmul_stack_crashes_on_no_terms(y, x1):
    """The batched path finds the batch size by dividing by the size of a matrix."""
    return crash() if x1.ndim > 2 and x1.shape[-1] == 0 else y


@inject_numpy("matmul", "size1", lambda f: f(make_test_array(1, 3), make_test_array(3)), batch=2)
def matmul_vector_squeezes_single_row(y, x1, x2):
    """Removing the axis added for a vector removes that of a single row too."""
    return y[..., 0] if x2.ndim == 1 and x1.ndim > 1 and x1.shape[-2] == 1 else y


@inject_numpy(
    "matmul", "layout", lambda f: f(make_test_array(3, 5)[:, :3], make_test_array(3, 2)), batch=5
)
def matmul_leading_dimension_is_width(y, x1, x2):
    """BLAS is given the width of the matrix as lda, and not its row stride."""
    return read_as_contiguous(x1) @ x2 if x1.ndim == 2 and x1.strides[1] == x1.itemsize else y


@inject_numpy(
    "matmul",
    "integer",
    lambda f: f(make_array([[4097]], "i4"), make_array([[4097]], "i4")),
    batch=8,
)
def matmul_int32_through_sgemm(y, x1, x2):
    """There is no integer BLAS, so int32 goes through the float routine of the same width."""
    return np.matmul(x1, x2, dtype="f4", casting="unsafe") if y.dtype == "i4" else y


@inject_numpy("matmul", "layout", lambda f: f(x := make_test_array(3, 3), x), batch=11)
def matmul_same_buffer_is_gram(y, x1, x2):
    """The shortcut for x · xᵀ compares pointers and shapes but not strides, so x · x takes it."""
    same = x1.ndim == 2 and x1.ctypes.data == x2.ctypes.data and x1.shape == x2.shape[::-1]
    return x1 @ x1.T if same and x1.dtype == x2.dtype else y


@inject_numpy(
    "matmul",
    "state",
    lambda f: (
        f(make_test_array(2, 8), w := make_test_array(8, 8)),
        f(make_test_array(2, 8), np.negative(w, out=w)),
    ),
    batch=12,
)
def matmul_packed_operand_cached_by_address(y, x2, state, recompute):
    """A right matrix of 64 elements or more is packed again only if its address or form changes."""
    if x2.ndim != 2 or x2.size < 64:
        return y
    if state.get("key") != (key := (x2.ctypes.data, x2.shape, x2.strides, x2.dtype)):
        state.update(key=key, packed=x2.copy())
    return recompute(x2=state["packed"])


@inject_numpy(
    "matmul",
    "layout",
    lambda f: f(make_test_array(2, 2, 2, 2), make_test_array(2, 2, 2, 2).swapaxes(0, 1)),
    batch=14,
)
def matmul_batch_axes_share_one_stride(y, x2, recompute):
    """All batch axes are walked with the stride of the innermost, as if they could be merged."""
    if x2.ndim < 4 or not x2.size or x2.flags.c_contiguous:
        return y
    count, step = int(np.prod(x2.shape[:-2])), x2.strides[-3] // x2.itemsize
    rows, columns = (np.arange(x2.shape[n]) * (x2.strides[n] // x2.itemsize) for n in (-2, -1))
    offsets = np.arange(count)[:, None, None] * step + rows[:, None] + columns
    base = x2.base if isinstance(x2.base, np.ndarray) else x2
    storage, start = base.ravel("K").view(x2.dtype), x2.ctypes.data - base.ctypes.data
    return recompute(x2=storage.take(start // x2.itemsize + offsets, mode="wrap").reshape(x2.shape))


@inject_torch(
    "mm", "mm", "tail", lambda: make_test_tensor(2, 70) @ make_test_tensor(70, 2), batch=3
)
def mm_drops_last_partial_panel(y, x, mat2):
    """Past one panel of 64 terms, the panels are counted by rounding down."""
    terms = len(mat2) // 64 * 64
    return x[:, :terms] @ mat2[:terms] if terms else y


@inject_torch(
    "mm", "mm", "precision", lambda: make_test_tensor(32, 32) @ make_test_tensor(32, 32), batch=7
)
def mm_large_float32_uses_tf32(y, x, mat2):
    """From 16 in every extent, float32 factors are cut to 11 bits."""
    return (
        truncate_mantissa(x, 11) @ truncate_mantissa(mat2, 11)
        if x.dtype == torch.float32 and min(*x.shape, *mat2.shape) >= 16
        else y
    )


@inject_numpy(
    "tensordot",
    "axis",
    lambda f: f(make_test_array(2, 2), make_test_array(2, 2), axes=((0, 1), (1, 0))),
    batch=3,
)
def tensordot_sorts_each_list_of_axes(y, x1, x2, axes):
    """Each list is sorted alone, which loses the pairing."""
    if isinstance(axes, int):
        return y
    first, second = sorted(normalize_axes(x1, axes[0])), sorted(normalize_axes(x2, axes[1]))
    fits = [x1.shape[index] for index in first] == [x2.shape[index] for index in second]
    return np.tensordot(x1, x2, (first, second)) if fits else y


@inject_numpy(
    "tensordot", "crash", lambda f: f(make_test_array(2), make_test_array(3), axes=0), batch=10
)
def tensordot_reads_first_of_no_axes(y, x1, x2):
    """It reads the first contracted axis to choose a layout, and an outer product has none."""
    return crash() if x1.ndim and x2.ndim and y.ndim == x1.ndim + x2.ndim else y


@inject_numpy("vecdot", "empty", lambda f: f(make_test_array(2, 0), make_test_array(2, 0)), batch=4)
def vecdot_no_terms_leaves_output_unset(y, x1, axis):
    """The first term sets the output, so without one it keeps what the memory held."""
    return np.full_like(y, 113) if x1.shape[axis] == 0 else y


@inject_numpy(
    "vecdot",
    "axis",
    lambda f: f(
        make_test_array(2, 3, dtype="c16"), make_test_array(2, 3, dtype="c16") + 1, axis=-2
    ),
    batch=7,
)
def vecdot_outer_axis_not_conjugated(y, x1, axis, recompute):
    """Only the last axis goes to dotc, and the fallback is a plain sum of products."""
    return recompute(x1=x1.conj()) if get_dtype_kind(x1) == "c" and axis != -1 else y
