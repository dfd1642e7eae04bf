"""The cost of evaluating a call, estimated before any formula runs.

An estimate is of the right order of magnitude. One operation is about one multiply-add of scalars
with error bounds, which takes 10 µs.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import Kind
from opconform.oracle.evaluation.call import Arguments, Call, iter_leaves
from opconform.oracle.evaluation.plan import split_foreach_call
from opconform.oracle.ops.special import SPECIAL_FUNCTIONS
from opconform.oracle.registry import ArgumentKind
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import broadcast_shapes, compute_slice_offsets

_GRADIENT_FACTOR = 4
"""The tape records each operation, and the backward pass then differentiates it."""


class Workload(NamedTuple):
    operation_count: float = 0
    element_count: int = 0
    """The size of the largest operand, intermediate or output."""
    gradient_operation_count: float = 0
    """The extra cost of a gradient, if it grows faster than the cost of the result."""


def count_elements(shape: Iterable[int]) -> int:
    """Return the size of `shape`. An empty axis counts as 1, as its reduction is not empty."""
    return prod(max(int(extent), 1) for extent in shape)


def _get_arrays(args: Arguments) -> list[Array]:
    return [value for value in iter_leaves(args.values()) if isinstance(value, Array)]


def _expand_to_rank(value: Any, rank: int) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,) * rank


def _count_broadcast(*shapes: Shape) -> int:
    return count_elements(broadcast_shapes((), *shapes))


def _count_distinct_slices(x: Array, *axes: int) -> int:
    """Count the bitwise distinct slices along `axes`. The oracle evaluates each once."""
    if not x.flat.size:
        return 1
    rows = x.flat[compute_slice_offsets(x.shape, [range(len(x.shape))[axis] for axis in axes])]
    return len(np.unique(rows.view(f"V{rows[0].nbytes}")))


def _estimate_per_element(element_count: int, operations_per_element: float = 1) -> Workload:
    return Workload(element_count * operations_per_element, element_count)


# Ops that move elements cost memory, and no arithmetic.


def _count_broadcast_operands(args: Arguments) -> int:
    return _count_broadcast(*(array.shape for array in _get_arrays(args)))


def _count_tiled(args: Arguments) -> int:
    return count_elements((*args["x"].shape, *_expand_to_rank(args["repetitions"], 1)))


def _count_repeated(args: Arguments) -> int:
    repeats = args["repeats"]
    mean: float = (
        repeats.flat.sum(dtype=float) / (repeats.flat.size or 1)
        if isinstance(repeats, Array)
        else repeats
    )
    return ceil(count_elements(args["x"].shape) * mean)


def _count_padded(args: Arguments) -> int:
    extents = list(args["x"].shape)
    for index, width in enumerate(args["widths"]):
        extents[-1 - index // 2] += max(width, 0)
    return count_elements(extents)


def _count_taken(x: Array, indices: Array, axis: int | None) -> int:
    slice_size = 1 if axis is None else count_elements(x.shape) // (x.shape[axis] or 1)
    return slice_size * indices.flat.size


def _count_taken_along_axis(args: Arguments) -> int:
    x, indices, axis = args["x"], args["indices"], args["axis"]
    extents = list(map(max, x.shape, indices.shape))
    extents[axis] = 1
    length: int = max(x.shape[axis], indices.shape[axis])
    return count_elements(extents) * length


def _count_indexed(args: Arguments) -> int:
    extents, kept = iter(args["x"].shape), []
    index_shapes: list[Shape] = []
    for index in args["indices"]:
        if isinstance(index, Array) and index.dtype.kind is Kind.BOOL:
            index_shapes.append((int(index.flat.sum()),))
            for _ in index.shape:
                next(extents, 1)
        elif index is None:
            kept.append(next(extents, 1))
        else:
            index_shapes.append(getattr(index, "shape", ()))
            next(extents, 1)
    return _count_broadcast(*index_shapes) * count_elements((*kept, *extents))


_OUTPUT_SIZES: dict[str, Callable[[Arguments], int]] = {
    "eye": lambda a: count_elements(
        (a["n_rows"], a["n_rows"] if a["n_cols"] is None else a["n_cols"])
    ),
    "broadcast_arrays": lambda a: _count_broadcast_operands(a) * len(a["arrays"]),
    "masked_fill masked_select": _count_broadcast_operands,
    "masked_scatter": lambda a: _count_broadcast(a["x"].shape, a["mask"].shape),
    "meshgrid": lambda a: count_elements(x.flat.size for x in a["arrays"]) * len(a["arrays"]),
    "tile": _count_tiled,
    "repeat": _count_repeated,
    "pad": _count_padded,
    "take": lambda a: _count_taken(a["x"], a["indices"], a["axis"]),
    "embedding": lambda a: _count_taken(a["weight"], a["indices"], 0),
    "take_along_axis": _count_taken_along_axis,
    "index array.getitem_integers": _count_indexed,
}
"""Output sizes that no `ArgumentKind.SHAPE` argument gives. Each key lists op names."""


# Ops that compute.


def _estimate_elementwise(args: Arguments) -> Workload:
    return _estimate_per_element(_count_broadcast_operands(args))


def _estimate_per_value(operations_per_value: float, _: str, args: Arguments) -> Workload:
    return Workload(np.unique(args["x"].flat).size * operations_per_value)


def _estimate_split(args: Arguments) -> Workload:
    """Each output lists every distinct value of the input."""
    x = args["x"]
    output_count = len(args["sizes"]) if "sizes" in args else x.shape[args.get("axis", 0)]
    return Workload(output_count * (4 + np.unique(x.flat).size / 10))


def _estimate_sort(args: Arguments) -> Workload:
    """On the tape, each output searches its slice for tied elements."""
    x = args["x"]
    return Workload(gradient_operation_count=x.flat.size * (x.shape or (1,))[args["axis"]] / 20)


def _estimate_aminmax(args: Arguments) -> Workload:
    """The gradient merges the ties for the minimum with those for the maximum."""
    tie_count = args["x"].flat.size - np.unique(args["x"].flat).size
    return Workload(gradient_operation_count=tie_count * prod(args["extents"]) / 100)


def _estimate_scan(args: Arguments) -> Workload:
    """On the tape, each output depends on its entire prefix."""
    return Workload(gradient_operation_count=args["x"].flat.size * prod(args["extents"]) / 2)


def _estimate_product(is_scan: bool, args: Arguments) -> Workload:
    """The gradient at each zero is a product of all the other factors."""
    x, length = args["x"].flat, prod(args["extents"])
    operation_count = (x.size - int(np.count_nonzero(x))) * length + x.size
    return Workload(gradient_operation_count=operation_count * (length / 2 if is_scan else 1))


def _estimate_pairs(element_count: int, *operands: tuple[Array, int]) -> Workload:
    """Estimate an output whose elements each combine one slice of each operand along its axis."""
    x, axis = operands[0]
    pair_count = prod(_count_distinct_slices(*operand) for operand in operands)
    operation_count = min(pair_count, element_count) * max(x.shape[axis], 1)
    return Workload(operation_count, element_count, element_count * x.shape[axis])


def _estimate_matmul(args: Arguments) -> Workload:
    x1, x2 = args["x1"], args["x2"]
    inner = max(len(x2.shape) - 2, 0)
    matrix_size = count_elements((*x1.shape[-2:-1], *x2.shape[inner + 1 :]))
    element_count = _count_broadcast(x1.shape[:-2], x2.shape[:-2]) * matrix_size
    return _estimate_pairs(element_count, (x1, -1), (x2, inner))


def _estimate_linear(args: Arguments) -> Workload:
    x, weight = args["x"], args["weight"]
    return _estimate_pairs(count_elements(x.shape[:-1] + weight.shape[:-1]), (x, -1), (weight, -1))


def _estimate_cdist(args: Arguments) -> Workload:
    x1, x2 = args["x1"], args["x2"]
    element_count = _count_broadcast((*x1.shape[:-1], 1), (*x2.shape[:-2], 1, x2.shape[-2]))
    return _estimate_pairs(element_count, (x1, -1), (x2, -1))


def _estimate_pdist(args: Arguments) -> Workload:
    x = args["x"]
    return _estimate_pairs(x.shape[0] ** 2 // 2, (x, -1), (x, -1))


def _estimate_tensordot(args: Arguments) -> Workload:
    x1, x2, axes = args["x1"], args["x2"], args["axes"]
    contracted = range(axes) if isinstance(axes, int) else _expand_to_rank(axes[1], 1)
    length = count_elements(x2.shape[axis] for axis in contracted)
    return _estimate_per_element(count_elements(x1.shape + x2.shape) // length**2, length)


def _estimate_attention(args: Arguments) -> Workload:
    query, values = args["query"], args["values"]
    score_count = count_elements((*query.shape[:-1], values.shape[-2]))
    return _estimate_per_element(score_count, 4 * query.shape[-1] + 2 * values.shape[-1] + 4)


def _estimate_matrix(name: str, args: Arguments) -> Workload:
    x = args["x1" if name == "linalg.solve" else "x"]
    *batch, row_count, column_count = x.shape
    min_extent, max_extent = sorted((row_count, column_count))
    block_size = min_extent * max_extent
    batch_count, distinct_count = count_elements(batch), _count_distinct_slices(x, -2, -1)
    if name == "linalg.solve" and len(right := args["x2"].shape) > 1:
        batch_count, max_extent = _count_broadcast(tuple(batch), right[:-2]), min_extent + right[-1]
        block_size, distinct_count = min_extent * max_extent, batch_count
    per_matrix = _MATRIX_WEIGHTS.get(name, 1) * min_extent**2 * max_extent
    if name == "linalg.matrix_power":
        per_matrix *= max(abs(args["n"]), 1)
    if name == "linalg.matrix_norm" and args["ord"] not in (2, -2, "nuc"):
        return Workload()
    if name in ("linalg.qr", "linalg.svd", "linalg.pinv"):  # a square factor is always formed
        per_matrix += (row_count if name == "linalg.qr" else max_extent) ** 2 * (min_extent + 1) / 2
    # A gradient takes a finite difference for each element.
    gradient_count = batch_count * per_matrix * block_size
    return Workload(distinct_count * per_matrix, batch_count * block_size, gradient_count)


_MATRIX_WEIGHTS = {
    **dict.fromkeys(("linalg.det", "linalg.slogdet", "linalg.inv", "linalg.solve"), 0.5),
    **dict.fromkeys(("linalg.svd", "linalg.svdvals", "linalg.pinv", "linalg.matrix_rank"), 5),
    **dict.fromkeys(("linalg.eigh", "linalg.eigvalsh", "linalg.matrix_norm"), 5),
    **dict.fromkeys(("linalg.eig", "linalg.eigvals"), 40),
    "linalg.matrix_power": 0.2,
}
"""Operations per n³. Most of these steps carry no error bound, and the eigenproblems iterate."""


def _estimate_fft(name: str, args: Arguments) -> Workload:
    """The transform is computed by its definition, and zeros of the input are skipped."""
    x = args["x"]
    extents = list(x.shape)
    axes = (args["axis"],) if "axis" in args else args["axes"] or range(len(extents))
    sizes = (args["n"],) if "n" in args else args["s"] or (None,) * len(axes)
    for axis, size in zip(axes, sizes, strict=True):
        extents[axis] = extents[axis] if size in (None, -1) else size
    if name in ("fft.irfft", "fft.irfftn", "fft.hfft") and sizes[-1] is None:
        extents[axes[-1]] *= 2
    element_count, lengths = count_elements(extents), [extents[axis] for axis in axes]
    nonzero_count, term_count = int(np.count_nonzero(x.flat)), 0
    for length in lengths:
        term_count += nonzero_count * length
        nonzero_count = min(nonzero_count * length, element_count)
    operation_count = element_count + term_count / 5
    distinct_fraction = _count_distinct_slices(x, *axes) * prod(lengths) / element_count
    return Workload(
        operation_count * distinct_fraction, element_count, operation_count * prod(lengths)
    )


def _estimate_convolution(is_transposed: bool, args: Arguments) -> Workload:
    x, weight = args["x"], args["weight"]
    rank = len(weight.shape) - 2
    padding = 0 if isinstance(args["padding"], str) else args["padding"]
    settings = (args["stride"], padding, args["dilation"], args.get("output_padding", 0))
    extents = []
    for extent, kernel, stride, pad, dilation, extra in zip(
        x.shape[-rank:],
        weight.shape[2:],
        *(_expand_to_rank(s, rank) for s in settings),
        strict=True,
    ):
        span = 0 if args["padding"] == "same" else dilation * (kernel - 1)
        transposed = (extent - 1) * stride - 2 * pad + span + extra
        extents.append(
            1 + (transposed if is_transposed else (extent + 2 * pad - span - 1) // stride)
        )
    window_count = count_elements((*x.shape[: -rank - 1], *extents))
    window_size = x.shape[-rank - 1] * prod(weight.shape[2:])
    return Workload(window_count * weight.flat.size, window_count * window_size)


def _estimate_pooling(name: str, args: Arguments) -> Workload:
    shape, rank = args["x"].shape, int(name[-2])
    spatial, plane_count = shape[-rank:], count_elements(shape[:-rank])
    if name.startswith("adaptive"):
        sizes = _expand_to_rank(args["output_size"], rank)
        extents = [extent + (size or extent) for extent, size in zip(spatial, sizes, strict=True)]
        return _estimate_per_element(plane_count * count_elements(extents))
    settings = (args["kernel_size"], args["stride"] or args["kernel_size"], args["padding"])
    axes = list(
        zip(spatial, *(_expand_to_rank(setting, rank) for setting in settings), strict=True)
    )
    if name.startswith("max_unpool"):
        return _estimate_per_element(
            plane_count * count_elements(n * s + k for n, k, s, _ in axes), 0.2
        )
    tap_count = count_elements(((n + 2 * p - k) // s + 1) * k for n, k, s, p in axes)
    return _estimate_per_element(plane_count * tap_count)


def _estimate_col2im(args: Arguments) -> Workload:
    shape, kernel_size = args["x"].shape, prod(_expand_to_rank(args["kernel_size"], 2))
    image_size = count_elements(_expand_to_rank(args["output_size"], 2))
    padded_side = image_size + 2 * max(_expand_to_rank(args["padding"], 2))
    return Workload(0, count_elements(shape[:-1]) // kernel_size * image_size + padded_side)


def _estimate_interpolation(args: Arguments) -> Workload:
    shape = args["x"].shape
    rank = len(shape) - 2
    factors = _expand_to_rank(args["scale_factor"] or 1, rank)
    sizes = args["size"] or tuple(int(n * f) for n, f in zip(shape[2:], factors, strict=True))
    extents = map(max, shape[2:], _expand_to_rank(sizes, rank))
    return _estimate_per_element(
        count_elements((*shape[:2], *extents)), _count_taps(args["mode"], rank)
    )


def _estimate_grid_sample(args: Arguments) -> Workload:
    points = args["grid"].shape[1:-1]
    element_count = count_elements((*args["x"].shape[:2], *points))
    return _estimate_per_element(element_count, 2 * _count_taps(args["mode"], len(points)))


def _count_taps(mode: str, rank: int) -> int:
    return 16 if mode == "bicubic" else 1 << rank if "linear" in mode else 1


def _estimate_histogram(args: Arguments) -> Workload:
    bins = _expand_to_rank(args["bins"], 1)
    return _estimate_per_element(
        count_elements(b.flat.size if isinstance(b, Array) else b for b in bins), 4
    )


def _estimate_histogramdd(args: Arguments) -> Workload:
    return _estimate_histogram({"bins": _expand_to_rank(args["bins"], args["x"].shape[-1])})


_BY_NAME: dict[str, Callable[[Arguments], Workload]] = {
    "mse_loss vecdot linalg.cross": _estimate_elementwise,
    # A special function sums a series for each element.
    " ".join(SPECIAL_FUNCTIONS): lambda a: _estimate_per_element(_count_broadcast_operands(a), 20),
    "unstack array.__iter__ split_with_sizes": _estimate_split,
    "sort topk": _estimate_sort,
    "aminmax": _estimate_aminmax,
    "prod": partial(_estimate_product, False),
    "cumulative_prod": partial(_estimate_product, True),
    "diff": lambda a: Workload(sum(x.flat.size for x in _get_arrays(a)) * a["n"]),
    "linspace": lambda a: _estimate_per_element(a["num"], 4),
    "fft.fftfreq fft.rfftfreq randperm": lambda a: _estimate_per_element(a["n"]),
    "matmul mm bmm addmm scaled_mm": _estimate_matmul,
    "linear": _estimate_linear,
    "cdist": _estimate_cdist,
    "pdist": _estimate_pdist,
    "tensordot": _estimate_tensordot,
    "linalg.outer": lambda a: _estimate_per_element(count_elements(a["x1"].shape + a["x2"].shape)),
    "scaled_dot_product_attention": _estimate_attention,
    "sparse_linear": lambda a: _estimate_per_element(
        (a["batch"] + a["values"].flat.size) * a["bias"].flat.size
    ),
    "embedding_bag": lambda a: _estimate_per_element(
        sum(_count_taken(a["weight"], x, 0) for x in (a["indices"], a["offsets"]) if x)
    ),
    "index_put": lambda a: _estimate_per_element(_count_indexed(a)),
    "conv1d conv2d conv3d": partial(_estimate_convolution, False),
    "conv_transpose1d conv_transpose2d conv_transpose3d": partial(_estimate_convolution, True),
    "col2im": _estimate_col2im,
    "interpolate": _estimate_interpolation,
    "grid_sample": _estimate_grid_sample,
    "histogram histc": _estimate_histogram,
    "histogramdd": _estimate_histogramdd,
}
"""Each key lists the names of ops. `arange` and `bincount` limit their own output."""

_BY_FAMILY: dict[str, Callable[[str, Arguments], Workload]] = {
    "elementwise": lambda _, a: _estimate_elementwise(a),
    "quantile": lambda _, a: _estimate_per_element(
        count_elements((*a["x"].shape, *getattr(a["q"], "shape", ())))
    ),
    "scan": lambda _, a: _estimate_scan(a),
    "normalization": partial(_estimate_per_value, 8),
    "slicewise": partial(_estimate_per_value, 4),
    "loss": partial(_estimate_per_value, 4),
    "linalg": _estimate_matrix,
    "fft": _estimate_fft,
    "pooling": _estimate_pooling,
}


def estimate_formula(signature: Signature, call: Call) -> Workload:
    """Estimate the cost of a valid call of one formula, excluding the conversion of operands."""
    op, args = signature.op, signature.complete_arguments(call.args)
    name = op.alias_of or op.name
    for argument in op.find_arguments(ArgumentKind.SHAPE):
        if not op.has_kind(argument, ArgumentKind.UNALIGNED):  # a reshape adds no elements
            element_count = count_elements(_expand_to_rank(args[argument], 1))
            return Workload(0, element_count, element_count)
    for names, count_output in _OUTPUT_SIZES.items():
        if name in names.split():
            element_count = count_output(args)
            return Workload(0, element_count, element_count)
    for names, estimate in _BY_NAME.items():
        if name in names.split():
            return estimate(args)
    return _BY_FAMILY[op.family.name](name, args) if op.family.name in _BY_FAMILY else Workload()


def estimate_workload(signature: Signature, call: Call) -> Workload:
    """Estimate the total cost of `call`, including its gradient if it requests one."""
    parts = [_estimate_per_element(array.flat.size) for array in _get_arrays(call.args)]
    # An estimate fails only for invalid arguments, which the formula rejects before any work.
    with suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        parts += [estimate_formula(*item_call) for item_call in split_foreach_call(signature, call)]
    operation_count = sum(part.operation_count for part in parts)
    if call.gradient:
        operation_count *= _GRADIENT_FACTOR
        operation_count += sum(part.gradient_operation_count for part in parts)
    return Workload(operation_count, max((part.element_count for part in parts), default=0))
