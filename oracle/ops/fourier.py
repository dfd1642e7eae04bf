"""Discrete Fourier transforms, by their definition: y[k] = Σ x[j] · exp(∓2πi · j · k / n).

The error of an FFT, in any element, is a few ε · log₂ N of the result's 2-norm.
"""

from functools import lru_cache, partial
from itertools import accumulate
from math import log2, prod
from operator import mul
from typing import Annotated, Any, NamedTuple

import gmpy2
import numpy as np

from opconform.oracle.dtypes import COMPLEX, DTypes, float32, float64
from opconform.oracle.errors import Malformed, Unspecified
from opconform.oracle.families.declaration import fft_op
from opconform.oracle.linalg.algorithms import Matrix, frobenius_norm, make_matrix
from opconform.oracle.linalg.batching import BlockResult, map_blocks
from opconform.oracle.ops.manipulation import Axes
from opconform.oracle.registry import COUPLED, Choices, FormulaResult, Result
from opconform.oracle.scalar.precision import INFINITY, ONE, PRECISION, ZERO, get_current_arithmetic
from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.data_movement import gather_along_axis, make_result, permute_tensor
from opconform.oracle.tensors.indexing import normalize_axis, normalize_distinct_axes
from opconform.oracle.tensors.tensor import Tensor

Norm = Annotated[str, Choices(("backward", "ortho", "forward"))]
Length = Annotated[int | None, COUPLED]
Lengths = Annotated[Shape | None, COUPLED]

FFT_ULPS = 2
"""The error per radix-2 stage."""
_MAX_CACHED_VALUES = 32


class _TransformKind(NamedTuple):
    inverse: bool
    half_in: bool = False
    """Whether the input is the first half of a Hermitian sequence along the last axis."""
    half_out: bool = False


@lru_cache(maxsize=64)
def _compute_roots_of_unity(n: int) -> Matrix:
    """Return exp(2πi · k / n) for each k below n."""
    return make_matrix(
        list(accumulate([gmpy2.root_of_unity(n, 1 % n)] * (n - 1), mul, initial=ONE)), n
    )


def _compute_dft(block: Matrix, n: int, sign: int, count: int) -> Matrix:
    """Return the first `count` outputs along the first axis, which becomes the last axis."""
    result, k = np.full((*block.shape[1:], count), gmpy2.mpc(0), object), np.arange(count)
    # A product costs several sums, and a long input has few distinct values.
    scale_roots = lru_cache(_MAX_CACHED_VALUES)(lambda value: _compute_roots_of_unity(n) * value)
    for index, value in np.ndenumerate(block):
        if value != 0:
            result[index[1:]] += scale_roots(value)[sign * index[0] * k % n]
    return result


def _measure_hermitian_defect(plane: Matrix) -> Any:
    """Return the 1-norm distance of `plane` from its conjugate at the negated frequencies."""
    opposite = plane[np.ix_(*(-np.arange(n) % n for n in plane.shape))]
    return sum(abs(plane - opposite.conj()).flat, ZERO)


def _transform_block(
    kind: _TransformKind,
    lengths: Shape,
    output_shape: Shape,
    norm: str,
    ignores_non_hermitian: bool,
    x: Matrix,
) -> BlockResult:
    """Return the transform of `x` along all its axes, with its error bound."""
    size, working, hermitian_defect = prod(lengths), get_current_arithmetic(), ZERO
    if not all(map(gmpy2.is_finite, x.flat)):
        return BlockResult([np.full(output_shape, ZERO, object)], [INFINITY], INFINITY)
    if kind.half_in:
        # Each element also represents its conjugate, except at the self-conjugate frequencies.
        self_conjugate = [k for k in range(x.shape[-1]) if 2 * k % lengths[-1] == 0]
        if not ignores_non_hermitian:
            padded = np.pad(
                x, [(0, n - m) for n, m in zip(lengths, x.shape[:-1], strict=False)] + [(0, 0)]
            )
            hermitian_defect = sum(
                (_measure_hermitian_defect(padded[..., k : k + 1]) for k in self_conjugate), ZERO
            )
        x = x * [1 if k in self_conjugate else 2 for k in range(x.shape[-1])]
    y, output_norm = x, frobenius_norm(x) * size**0.5
    with gmpy2.context(precision=PRECISION + 32):
        for n, count in zip(lengths, output_shape, strict=True):
            y = _compute_dft(y, n, 1 if kind.inverse else -1, count)
    if kind.half_in:
        y = make_matrix([value.real for value in y.flat], *output_shape)
    divides_by_size = (norm == "backward") == kind.inverse
    scale = 1 / gmpy2.sqrt(size) if norm == "ortho" else ONE / size if divides_by_size else ONE
    error = scale * (FFT_ULPS * (log2(size) + 1) * working.epsilon * output_norm + hermitian_defect)
    error += 8 * size * working.underflow_error if output_norm else ZERO
    return BlockResult(
        [y * scale],
        [error],
        ONE + log2(size),
        4 * size * output_norm > working.max_value,
        is_linear=True,
    )


def _transform_axes(
    kind: _TransformKind, x: Tensor, axes: Shape, sizes: Any, norm: str, ignores_non_hermitian: bool
) -> FormulaResult:
    """Transform `x` along `axes`, each first truncated or zero-padded to its entry in `sizes`."""
    if not axes or (sizes is not None and len(sizes) != len(axes)):
        raise Unspecified(
            f"axes={axes} must be non-empty, and s={sizes} must have one size per axis"
        )
    lengths = [x.shape[axis] for axis in axes]
    if kind.half_in and sizes is None:
        lengths[-1] = 2 * (lengths[-1] - 1)
    elif kind.half_in and sizes[-1] == -1:
        raise Unspecified(f"s={sizes} ends in -1, which libraries interpret differently")
    lengths = [n if size == -1 else size for n, size in zip(lengths, sizes or lengths, strict=True)]
    # An empty axis with a given size is padded with zeros, as any other is.
    if min(lengths) < 1:
        raise Unspecified(f"transform lengths must be positive, got {lengths}")
    halved = [*lengths[:-1], lengths[-1] // 2 + 1]
    for axis, n in zip(axes, halved if kind.half_in else lengths, strict=True):
        x = gather_along_axis(x, axis, min(n, x.shape[axis]), lambda i: i)
    output_shape = tuple(halved if kind.half_out else lengths)
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + list(axes)
    formula = partial(
        _transform_block, kind, tuple(lengths), output_shape, norm, ignores_non_hermitian
    )
    (y,) = map_blocks(formula, [output_shape], (permute_tensor(x, order), len(axes)))
    result = Tensor(y.shape, y.entries, y.codes)  # type: ignore[arg-type]
    return make_result(permute_tensor(result, [order.index(axis) for axis in range(len(order))]))


def _register_transform(name: str, kind: _TransformKind, summary: str) -> None:
    """Register the op `fft.<name>`.

    A dialect sets `ignores_non_hermitian` if it documents that the non-Hermitian part of an input
    is ignored.
    """

    def transform_1d(
        x: Tensor,
        *,
        n: Length = None,
        axis: Axes = -1,
        norm: Norm = "backward",
        ignores_non_hermitian: bool = False,
    ) -> FormulaResult:
        if n is not None and n < 1:
            # torch takes -1 for the input's length in some transforms.
            raise (Unspecified if n else Malformed)(f"n must be positive, got {n}")
        return _transform_axes(
            kind, x, (normalize_axis(axis, len(x.shape)),), n and (n,), norm, ignores_non_hermitian
        )

    def transform_nd(
        x: Tensor,
        *,
        s: Lengths = None,
        axes: Axes = None,
        norm: Norm = "backward",
        ignores_non_hermitian: bool = False,
        infers_axes: bool = False,
    ) -> FormulaResult:
        if s is not None and axes is None:
            if not infers_axes:
                raise Unspecified(f"s={s} needs axes, got axes=None")
            axes = tuple(range(-len(s), 0))
        return _transform_axes(
            kind, x, normalize_distinct_axes(axes, len(x.shape)), s, norm, ignores_non_hermitian
        )

    formula = transform_nd if name.endswith("n") else transform_1d
    formula.__doc__ = summary
    dtypes: DTypes = (float32, float64) if kind.half_out else COMPLEX
    result = Result.REAL if kind.half_in else Result.COMPLEX
    fft_op(dtypes, result, name=f"fft.{name}", call_count_factor=0.4)(formula)


_register_transform("fft", _TransformKind(False), "Return the transform along one axis.")
_register_transform("ifft", _TransformKind(True), "Return the inverse of `fft`.")
_register_transform("fftn", _TransformKind(False), "Return the transform along several axes.")
_register_transform("ifftn", _TransformKind(True), "Return the inverse of `fftn`.")
_register_transform(
    "rfft",
    _TransformKind(False, half_out=True),
    "Return the first n // 2 + 1 outputs of `fft`, for real input.",
)
_register_transform("irfft", _TransformKind(True, half_in=True), "Return the inverse of `rfft`.")
_register_transform(
    "rfftn",
    _TransformKind(False, half_out=True),
    "Return `fftn` for real input, halved along the last axis.",
)
_register_transform("irfftn", _TransformKind(True, half_in=True), "Return the inverse of `rfftn`.")
_register_transform(
    "hfft",
    _TransformKind(False, half_in=True),
    "Return `fft` of a Hermitian sequence, given its first half.",
)
_register_transform("ihfft", _TransformKind(True, half_out=True), "Return the inverse of `hfft`.")
