"""Kernels for long reductions, in every common arrangement, and the usual faults of each.

A kernel takes an `Arithmetic` and NumPy operands, and reduces along the last axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


def sum_sequentially(terms: Any) -> Any:
    return np.cumsum(terms, -1, terms.dtype)[..., -1:]


def sum_pairwise(terms: Any) -> Any:
    while terms.shape[-1] > 1:
        terms = _split_into_blocks(terms, 2)
        terms = terms[..., 0] + terms[..., 1]
    return terms


def _split_into_blocks(terms: Any, size: int) -> Any:
    padding = np.zeros((*terms.shape[:-1], -terms.shape[-1] % size), terms.dtype)
    return np.concatenate([terms, padding], -1).reshape(*terms.shape[:-1], -1, size)


def sum_in_blocks(terms: Any) -> Any:
    return sum_sequentially(sum_sequentially(_split_into_blocks(terms, 64))[..., 0])


def sum_in_lanes(terms: Any) -> Any:
    return sum_sequentially(sum_sequentially(_split_into_blocks(terms, 8).swapaxes(-1, -2))[..., 0])


SUMMATIONS = (sum_sequentially, sum_pairwise, sum_in_blocks, sum_in_lanes)


def truncate_to_tf32(array: Any) -> Any:
    return (array.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


@dataclass(frozen=True)
class Arithmetic:
    step_dtype: Any
    """The dtype of each intermediate array."""
    accumulator_dtype: Any
    summation: Callable[[Any], Any]
    round_factor: Callable[[Any], Any] = np.asarray
    """Applied to the operands of a matrix product."""

    def sum_terms(self, terms: Any) -> Any:
        return self.summation(terms.astype(self.accumulator_dtype)).astype(self.step_dtype)

    def divide_by_length(self, array: Any, length: int) -> Any:
        return (array.astype(np.promote_types(array.dtype, np.float32)) / length).astype(
            array.dtype
        )

    def compute_mean(self, terms: Any) -> Any:
        return self.divide_by_length(self.sum_terms(terms), terms.shape[-1])

    def multiply_matrices(self, x1: Any, x2: Any) -> Any:
        x1, x2 = (self.round_factor(x.astype(self.accumulator_dtype)) for x in (x1, x2))
        return self.sum_terms(x1[..., None, :] * x2.swapaxes(-1, -2)[..., None, :, :])[..., 0]


def compute_two_pass_moments(arithmetic: Arithmetic, x: Any) -> tuple[Any, Any]:
    mean = arithmetic.compute_mean(x)
    return mean, arithmetic.compute_mean((x - mean) * (x - mean))


def compute_one_pass_moments(arithmetic: Arithmetic, x: Any) -> tuple[Any, Any]:
    mean = arithmetic.compute_mean(x)
    return mean, np.maximum(arithmetic.compute_mean(x * x) - mean * mean, 0).astype(x.dtype)


def compute_welford_moments(arithmetic: Arithmetic, x: Any) -> tuple[Any, Any]:
    """Apply Welford's update to each element in turn, in at least float32."""
    rows = x.reshape(-1, x.shape[-1]).astype(np.promote_types(x.dtype, np.float32))
    moments = []
    for row in rows:
        mean = squares = rows.dtype.type(0)
        for count, value in enumerate(row, 1):
            delta = value - mean
            mean += delta / count
            squares += delta * (value - mean)
        moments.append((mean, squares / len(row)))
    means, variances = np.array(moments).T.astype(x.dtype).reshape(2, *x.shape[:-1], 1)
    return means, variances


def make_var(compute_moments: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arithmetic, x: compute_moments(arithmetic, x)[1][..., 0]


def make_layer_norm(
    compute_moments: Callable[..., Any], *, folds: bool = False
) -> Callable[..., Any]:
    def layer_norm(arithmetic: Arithmetic, x: Any) -> Any:
        mean, variance = compute_moments(arithmetic, x)
        scale = (1 / np.sqrt(variance + np.array(1e-5, x.dtype))).astype(x.dtype)
        return x * scale - mean * scale if folds else (x - mean) * scale

    return layer_norm


def rms_norm(arithmetic: Arithmetic, x: Any) -> Any:
    return x / np.sqrt(arithmetic.compute_mean(x * x) + np.array(1e-5, x.dtype))


def softmax(arithmetic: Arithmetic, x: Any) -> Any:
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / arithmetic.sum_terms(exponentials)


def logsumexp(arithmetic: Arithmetic, x: Any) -> Any:
    maximum = x.max(-1, keepdims=True)
    return (np.log(arithmetic.sum_terms(np.exp(x - maximum))) + maximum)[..., 0]


def attention(arithmetic: Arithmetic, query: Any, key: Any, values: Any) -> Any:
    scores = arithmetic.multiply_matrices(query, key.swapaxes(-1, -2))
    scores = scores * np.array(query.shape[-1] ** -0.5, scores.dtype)
    return arithmetic.multiply_matrices(softmax(arithmetic, scores), values)


def online_attention(arithmetic: Arithmetic, query: Any, key: Any, values: Any) -> Any:
    """Rescale float32 or wider accumulators after each block of 128 keys."""
    wide = np.promote_types(query.dtype, np.float32)
    query, key, values = (x.astype(wide) for x in (query, key, values))
    maximum, total, output = (np.array(start, wide) for start in (-np.inf, 0, 0))
    for start in range(0, key.shape[-2], 128):
        scores = query @ key[..., start : start + 128, :].mT * query.shape[-1] ** -0.5
        new_maximum = np.maximum(maximum, scores.max(-1, keepdims=True))
        weights, factor = np.exp(scores - new_maximum), np.exp(maximum - new_maximum)
        total = total * factor + weights.sum(-1, keepdims=True)
        weights = weights.astype(arithmetic.step_dtype).astype(wide)
        output = output * factor + weights @ values[..., start : start + 128, :]
        maximum = new_maximum
    return output / total


def conv1d(arithmetic: Arithmetic, x: Any, weight: Any) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(x[0], weight.shape[-1], -1)
    columns = windows.swapaxes(1, 2).reshape(-1, windows.shape[1])
    return arithmetic.multiply_matrices(weight.reshape(len(weight), -1), columns)[None]


def fourier_conv1d(arithmetic: Arithmetic, x: Any, weight: Any) -> Any:
    wide, length = np.promote_types(x.dtype, np.float32), x.shape[-1]
    spectra = np.fft.rfft(x.astype(wide)) * np.fft.rfft(weight.astype(wide), length).conj()
    return np.fft.irfft(spectra.sum(1), length)[None, :, : length - weight.shape[-1] + 1]


def winograd_conv1d(arithmetic: Arithmetic, x: Any, weight: Any) -> Any:
    """Use F(4, 3), of Lavin and Gray (2016), for a kernel of 3 elements."""
    if weight.shape[-1] != 3:
        return conv1d(arithmetic, x, weight)
    wide, count = np.promote_types(x.dtype, np.float32), x.shape[-1] - 2
    input_transform = np.array(
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        wide,
    )
    weight_transform = (
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], wide)
        / 24
    )
    output_transform = np.array(
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], wide
    )
    padded = np.pad(x[0].astype(wide), [(0, 0), (0, -count % 4)])
    tiles = np.lib.stride_tricks.sliding_window_view(padded, 6, -1)[:, ::4] @ input_transform.T
    filters = weight.astype(wide) @ weight_transform.T
    products = np.einsum("ock,ctk->otk", filters, tiles)
    return (products @ output_transform.T).reshape(1, len(weight), -1)[..., :count]


KERNELS: dict[str, dict[str, Callable[..., Any]]] = {
    "sum": {"plain": lambda arithmetic, x: arithmetic.sum_terms(x)[..., 0]},
    "mean": {
        "plain": lambda arithmetic, x: arithmetic.compute_mean(x)[..., 0],
        "divided first": lambda arithmetic, x: arithmetic.sum_terms(
            arithmetic.divide_by_length(x, x.shape[-1])
        )[..., 0],
    },
    "linalg.vector_norm": {
        "plain": lambda arithmetic, x: np.sqrt(arithmetic.sum_terms(x * x))[..., 0]
    },
    "var": {"plain": make_var(compute_two_pass_moments)},
    "layer_norm": {
        "plain": make_layer_norm(compute_two_pass_moments),
        "folded": make_layer_norm(compute_two_pass_moments, folds=True),
    },
    "rms_norm": {"plain": rms_norm},
    "softmax": {"plain": softmax},
    "logsumexp": {"plain": logsumexp},
    "matmul": {"plain": Arithmetic.multiply_matrices},
    "conv1d": {"plain": conv1d},
    "scaled_dot_product_attention": {"plain": attention},
}
"""By op, the correct kernels that sum in the order of their `Arithmetic`."""

FIXED_ORDER_KERNELS: dict[str, dict[str, Callable[..., Any]]] = {
    "var": {"Welford": make_var(compute_welford_moments)},
    "layer_norm": {"Welford": make_layer_norm(compute_welford_moments)},
    "scaled_dot_product_attention": {"online": online_attention},
    "cumulative_sum": {
        "sequential": lambda arithmetic, x: np.cumsum(x, -1, arithmetic.accumulator_dtype)
    },
    "prod": {"sequential": lambda _, x: np.cumprod(x, -1, x.dtype)[..., -1]},
    "cumulative_prod": {"sequential": lambda _, x: np.cumprod(x, -1, x.dtype)},
    "logcumsumexp": {"sequential": lambda _, x: np.logaddexp.accumulate(x, -1)},
}
TRANSFORM_KERNELS = {"Fourier": fourier_conv1d, "Winograd": winograd_conv1d}
"""Correct for `conv1d` under the trait `transforms_convolutions`."""
