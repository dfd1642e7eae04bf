"""Injected faults in the ops of the manipulation family."""

import numpy as np
import torch
import torch.nn.functional as F

from faults.building_blocks import (
    fill_range,
    get_slice_length,
    is_permuted,
    normalize_axes,
    slice_axis,
)
from faults.injection import InjectedError, crash, inject_numpy, inject_torch
from faults.inputs import (
    aliases_input,
    compute_gradients,
    make_array,
    make_test_array,
    make_test_tensor,
)


@inject_numpy("broadcast_to", "empty", lambda f: f(make_test_array(1, 3), (0, 3)), batch=15)
def broadcast_to_refuses_to_shrink(y, x):
    """No extent may become smaller, though 1 broadcasts to 0."""
    if (1, 0) in zip(x.shape[::-1], y.shape[::-1], strict=False):
        raise InjectedError("cannot broadcast to a smaller extent")
    return y


@inject_numpy(
    "concat", "dtype", lambda f: f([make_test_array(0), make_test_array(2, dtype="f4")]), batch=2
)
def concat_skips_empty_before_promoting(y, arrays):
    """Empty arrays are dropped first, and have no say in the dtype."""
    return y.astype(np.result_type(*(x for x in arrays if x.size))) if y.size else y


@inject_numpy(
    "concat",
    "layout",
    lambda f: f([make_test_array(3, 2).T, make_test_array(2, 3)], axis=None),
    batch=7,
)
def concat_flat_copies_memory(y, arrays, axis):
    """For no axis, an array without gaps is copied as it lies."""
    return np.concat([x.ravel("A") for x in arrays]) if axis is None else y


@inject_numpy("concat", "tail", lambda f: f([make_array([n]) for n in range(70)]), batch=12)
def concat_offset_restarts_in_each_launch(y, arrays, axis):
    """A launch copies 64 arrays, and each launch starts writing at offset 0."""
    if len(arrays) <= 64:
        return y
    result = np.zeros_like(y)
    for start in range(0, len(arrays), 64):
        piece = np.concat(arrays[start : start + 64], axis=axis)
        slice_axis(result, axis or 0, 0, piece.shape[axis or 0])[...] = piece
    return result


@inject_numpy("expand_dims", "axis", lambda f: f(make_test_array(2, 3), axis=(-2, -1)), batch=7)
def expand_dims_negative_axes_in_turn(y, x, axis):
    """Each of several negative axes is counted from the rank so far, and not the final one."""
    if not isinstance(axis, tuple) or any(item >= 0 for item in axis):
        return y
    for item in sorted(axis):
        x = np.expand_dims(x, max(item, -x.ndim - 1))
    return x


@inject_numpy("fft.fftshift", "axis", lambda f: f(make_test_array(2, 3), axes=0), batch=9)
def fftshift_axis_zero_shifts_all(y, axes, recompute):
    """The default is filled in by `axes or ...`, which also replaces the integer 0."""
    return recompute(axes=None) if axes == 0 else y


@inject_numpy("fft.ifftshift", "wrong", lambda f: f(make_test_array(5)), batch=2)
def ifftshift_is_fftshift(x, axes):
    """The shift is taken for its own inverse, which it is only for even lengths."""
    return np.fft.fftshift(x, axes)


@inject_numpy("flip", "size1", lambda f: f(make_test_array(1, 3), axis=(0, 1)), batch=5)
def flip_stops_at_unit_axis(y, x, axis):
    """An axis of size 1 ends the loop over axes, where it should be skipped."""
    axes = normalize_axes(x, axis)
    units = [index for index, dimension in enumerate(axes) if x.shape[dimension] == 1]
    return np.flip(x, axes[: units[0]]) if units else y


@inject_numpy("flip", "tail", lambda f: f(make_test_array(20)), batch=9)
def flip_leaves_middle_unswapped(y, x, axis):
    """Vectors of 8 are swapped from both ends of a row, and what is left between them stays."""
    if not x.ndim or x.shape[-1] < 16 or not (axis is None or axis in (-1, x.ndim - 1)):
        return y
    done, result = x.shape[-1] // 16 * 8, y.copy()
    result[..., done:-done] = y[..., done:-done][..., ::-1]
    return result


@inject_numpy("flip", "layout", lambda f: f(make_test_array(4)[::-1]), batch=13)
def flip_sets_stride_negative(y, x, axis):
    """An axis is marked as reversed and not toggled, so one that is reversed already stays so."""
    return np.flip(
        y, tuple(dimension for dimension in normalize_axes(x, axis) if x.strides[dimension] < 0)
    )


@inject_numpy("linalg.diagonal", "layout", lambda f: f(make_test_array(3, 3).T, offset=1), batch=9)
def diagonal_column_major_keeps_offset(y, x, recompute):
    """A column-major matrix is read as its transpose, and the offset is not negated."""
    return recompute(x=x.mT) if x.size and is_permuted(x[(0,) * (x.ndim - 2)]) else y


@inject_numpy("matrix_transpose", "axis", lambda f: f(make_test_array(2, 3, 4, 5)), batch=10)
def matrix_transpose_has_one_batch_axis(y, x):
    """For a stack it swaps axes 1 and 2, however many axes the stack has."""
    return x.swapaxes(1, 2) if x.ndim > 3 else y


@inject_numpy(
    "meshgrid",
    "argument",
    lambda f: f(make_test_array(2), make_test_array(3), make_test_array(4)),
    batch=3,
)
def meshgrid_xy_reverses_all(y, arrays, indexing):
    """For "xy" all the axes are reversed, and not just the first two."""
    return tuple(item.T for item in np.meshgrid(*arrays, indexing="ij")) if indexing == "xy" else y


@inject_numpy("moveaxis", "axis", lambda f: f(make_test_array(2, 3, 4), (0, 1), (1, 0)), batch=5)
def moveaxis_one_pair_at_a_time(y, x, source, destination):
    """Axes are moved in turn, so each move disturbs the positions of the rest."""
    for pair in zip(normalize_axes(x, source), normalize_axes(x, destination), strict=True):
        x = np.moveaxis(x, *pair)
    return x


@inject_torch(
    "reflection_pad2d",
    "reflection_pad2d_backward",
    "gradient",
    lambda: compute_gradients(F.pad, make_test_tensor(1, 3, 3), (1, 1, 1, 1), "reflect"),
    batch=3,
)
def reflection_pad_backward_misses_corners(grad, padding, recompute):
    """The four edges are folded back, but not the corners."""
    left, right, top, bottom = padding
    rows, columns = (torch.arange(extent) for extent in grad.shape[-2:])
    beyond = ((rows < top) | (rows >= len(rows) - bottom))[:, None]
    return recompute(
        grad=grad.masked_fill(beyond & ((columns < left) | (columns >= len(columns) - right)), 0)
    )


@inject_torch(
    "constant_pad_nd",
    "constant_pad_nd",
    "argument",
    lambda: F.pad(make_test_tensor(4), (-1, 2)),
    batch=4,
)
def constant_pad_crops_wrong_end(y, x, pad, recompute):
    """Cropping on the left while padding on the right does not move the start of the copy."""
    return recompute(x=x.roll(-pad[0], -1)) if pad and pad[0] < 0 < pad[1] else y


@inject_torch(
    "replication_pad2d",
    "replication_pad2d",
    "tail",
    lambda: F.pad(make_test_tensor(1, 2, 2), (3, 0, 0, 0), "replicate"),
    batch=7,
)
def replication_pad_wider_than_input(y, x, padding):
    """The margin is filled by a loop over the input's width, so a wider one is left short."""
    return fill_range(y, -1, 0, padding[0] - x.shape[-1], 0) if padding[0] > x.shape[-1] else y


@inject_numpy("permute_dims", "tail", lambda f: f(make_test_array(17, 20), (1, 0)), batch=5)
def permute_dims_corner_tile_unwritten(y, x, axes):
    """A transpose in tiles of 16 does both ragged edges, but not the corner where they meet."""
    if normalize_axes(x, axes) != (1, 0) or min(y.shape) < 16:
        return y
    y = y.copy()
    y[y.shape[0] // 16 * 16 :, y.shape[1] // 16 * 16 :] = 0
    return y


@inject_numpy("repeat", "argument", lambda f: f(make_test_array(3), make_array([1, 0, 2])), batch=4)
def repeat_zero_count_shifts_sources(y, x, repeats, axis):
    """It marks where each run starts and sums the marks, so a run of none is not skipped."""
    if np.size(repeats) < 2:
        return y
    return np.take(x, np.repeat(np.arange(np.count_nonzero(repeats)), repeats[repeats > 0]), axis)


@inject_numpy("repeat", "empty", lambda f: f(make_test_array(2, 3), 0, axis=1), batch=10)
def repeat_no_times_copies(y, repeats, recompute):
    """The shortcut for one repetition is taken for `repeats <= 1`."""
    return recompute(repeats=1) if isinstance(repeats, int) and repeats == 0 else y


@inject_numpy("repeat", "size1", lambda f: f(make_test_array(3), make_array([2])), batch=12)
def repeat_single_count_not_broadcast(y, repeats, axis):
    """The length of the output is the sum of the counts, taken before they are broadcast."""
    return slice_axis(y, axis or 0, 0, int(repeats[0])) if np.shape(repeats) == (1,) else y


@inject_numpy("reshape", "layout", lambda f: f(make_test_array(2, 3).T, (6,)), batch=2)
def reshape_in_memory_order(y, x):
    """A column-major array counts as contiguous, and is reshaped as it lies."""
    return x.ravel("F").reshape(y.shape) if x.flags.f_contiguous and x.shape != y.shape else y


@inject_numpy(
    "reshape",
    "state",
    lambda f: aliases_input(f, make_test_array(2, 3), (2, 3), copy=True),
    batch=6,
)
def reshape_same_shape_ignores_copy(y, x):
    """An unchanged shape returns the input before `copy` is looked at."""
    return x if x.shape == y.shape else y


@inject_numpy("roll", "argument", lambda f: f(make_test_array(3), 7, axis=0), batch=1)
def roll_wraps_shift_once(y, x, shift, axis):
    """It subtracts the length once, and a longer shift slices nothing off."""
    return x.copy() if isinstance(shift, int) and abs(shift) >= 2 * get_slice_length(x, axis) else y


@inject_numpy("roll", "crash", lambda f: f(make_test_array(2, 0), 1, axis=1), batch=4)
def roll_modulo_zero(y, x, axis):
    """The shift is taken modulo the extent, which may be 0."""
    return crash() if axis is not None and get_slice_length(x, axis) == 0 else y


@inject_numpy("roll", "axis", lambda f: f(make_test_array(2, 3), 1, axis=(0, 1)), batch=10)
def roll_one_shift_moves_one_axis(y, shift, axis, recompute):
    """Shifts and axes are zipped, so a single shift reaches only the first axis."""
    return (
        recompute(axis=axis[0])
        if isinstance(shift, int) and isinstance(axis, tuple) and axis
        else y
    )


@inject_numpy("squeeze", "size1", lambda f: f(make_test_array(1, 3, 1), axis=(0,)), batch=1)
def squeeze_tuple_drops_every_unit_axis(y, axis):
    """A tuple of axes is checked, and then all axes of size 1 go."""
    return np.squeeze(y) if isinstance(axis, tuple) else y


@inject_numpy("stack", "axis", lambda f: f([make_test_array(2, 3)] * 4, axis=-2), batch=3)
def stack_negative_axis_by_input_rank(y, arrays, axis, recompute):
    """But for −1, a negative axis is counted from the rank of the inputs."""
    return recompute(axis=max(axis + arrays[0].ndim, 0)) if axis < -1 else y


@inject_numpy(
    "stack",
    "dtype",
    lambda f: f([make_test_array(2, dtype="f4"), make_test_array(2)], axis=1),
    batch=9,
)
def stack_inner_axis_takes_first_dtype(y, arrays, axis):
    """For any axis but the first, it fills an output that is made like the first array."""
    return y.astype(arrays[0].dtype) if axis % y.ndim else y


@inject_numpy("stack", "size1", lambda f: f([make_test_array(2, 3)], axis=1), batch=14)
def stack_of_one_adds_leading_axis(y, arrays):
    """The shortcut for a single array is x[None], whatever the axis."""
    return arrays[0][None].copy() if len(arrays) == 1 else y


@inject_numpy("tile", "argument", lambda f: f(make_test_array(2, 3), (2,)), batch=6)
def tile_pads_repetitions_at_end(x, repetitions):
    """Too few repetitions gain trailing 1s, and not leading ones."""
    return np.tile(x, (*repetitions, *[1] * (x.ndim - len(repetitions))))


@inject_numpy("tile", "crash", lambda f: f(make_test_array(2, 3), (0, 2)), batch=11)
def tile_copies_first_tile_into_nothing(y, x):
    """The first tile is written before it is doubled, though no repetitions leave it no room."""
    return crash() if x.size and not y.size else y


@inject_numpy("tril", "tail", lambda f: f(np.ones((40, 40)), k=2), batch=3)
def tril_skips_tiles_above_diagonal(y):
    """Tiles of 32 above the main diagonal are zeroed whole, whatever k is."""
    rows, columns = np.indices(y.shape[-2:]) // 32
    return np.where(columns > rows, y.dtype.type(0), y)


@inject_numpy(
    "triu", "state", lambda f: (f(make_test_array(3, 3)), f(make_test_array(3, 3), k=1)), batch=7
)
def triu_mask_cached_by_shape(x, k, state, recompute):
    """The last mask is reused if the shape is the same, whatever k is."""
    if state.get("shape") != x.shape[-2:]:
        state.update(shape=x.shape[-2:], k=k)
    return recompute(k=state["k"])


@inject_numpy("unstack", "size1", lambda f: f(make_test_array(2, 1, 3)), batch=13)
def unstack_squeezes_every_unit_axis(y):
    """Each slice is squeezed without naming the axis, so other axes of size 1 go too."""
    return tuple(map(np.squeeze, y))
