"""Functions that translate an op's arguments into the form that JAX takes.

Reproduction scripts quote their source, so each may use only `jax`, `jnp` and the other functions
here, and its annotations are strings.
"""

from typing import Any

import jax
import jax.numpy as jnp

__all__ = [
    "attention",
    "compute_gradients",
    "conv",
    "conv_transpose",
    "expand_to_rank",
    "max_pool",
    "pad_with_widths",
    "put_at_indices",
    "scaled_dot",
    "standardize",
]


def compute_gradients(call: "Any", inputs: "Any", cotangents: "Any") -> "Any":
    def get_floating_outputs(*xs: "Any") -> "Any":
        return [y for y in jax.tree.leaves(call(*xs)) if jnp.issubdtype(y.dtype, jnp.inexact)]

    # JAX's complex gradients are the conjugates of torch's.
    _, pullback = jax.vjp(get_floating_outputs, *inputs)
    gradients = pullback([g.conj() if jnp.iscomplexobj(g) else g for g in cotangents])
    return [g.conj() if jnp.iscomplexobj(g) else g for g in gradients]


def expand_to_rank(rank: int, sizes: "Any") -> "Any":
    return (sizes,) * rank if isinstance(sizes, int) else sizes


def conv(
    x: "Any",
    weight: "Any",
    stride: "Any" = 1,
    padding: "Any" = 0,
    dilation: "Any" = 1,
    groups: int = 1,
) -> "Any":
    rank, batched = weight.ndim - 2, x.ndim == weight.ndim
    y = jax.lax.conv_general_dilated(
        x if batched else x[None],
        weight,
        expand_to_rank(rank, stride),
        padding.upper()
        if isinstance(padding, str)
        else [(p, p) for p in expand_to_rank(rank, padding)],
        rhs_dilation=expand_to_rank(rank, dilation),
        feature_group_count=groups,
    )
    return y if batched else y[0]


def conv_transpose(
    x: "Any",
    weight: "Any",
    stride: "Any" = 1,
    padding: "Any" = 0,
    output_padding: "Any" = 0,
    dilation: "Any" = 1,
) -> "Any":
    rank, batched = weight.ndim - 2, x.ndim == weight.ndim
    settings = (expand_to_rank(rank, sizes) for sizes in (dilation, padding, output_padding))
    axes, spatial = zip(weight.shape[2:], *settings, strict=True), "DHW"[-rank:]
    y = jax.lax.conv_transpose(
        x if batched else x[None],
        weight,
        expand_to_rank(rank, stride),
        [(d * (k - 1) - p, d * (k - 1) - p + extra) for k, d, p, extra in axes],
        rhs_dilation=expand_to_rank(rank, dilation),
        dimension_numbers=(f"NC{spatial}", f"OI{spatial}", f"NC{spatial}"),
        transpose_kernel=True,
    )
    return y if batched else y[0]


def max_pool(
    x: "Any", rank: int, kernel_size: "Any", stride: "Any" = None, padding: "Any" = 0
) -> "Any":
    ones = (1,) * (x.ndim - rank)
    window, steps = (
        ones + expand_to_rank(rank, sizes) for sizes in (kernel_size, stride or kernel_size)
    )
    paddings = [(p, p) for p in (0,) * len(ones) + expand_to_rank(rank, padding)]
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, steps, paddings)


def scaled_dot(
    x1: "Any", x2: "Any", scale_a: "Any", scale_b: "Any", bias: "Any" = None, *, out_dtype: "Any"
) -> "Any":
    y = jax.lax.dot_general(x1, x2, (((1,), (0,)), ((), ())), preferred_element_type=jnp.float32)
    y = y * scale_a * scale_b
    return (y if bias is None else y + bias).astype(out_dtype)


def standardize(x: "Any", normalized_shape: "Any", eps: float) -> "Any":
    axes = tuple(range(-len(normalized_shape), 0))
    options: Any = {"epsilon": eps, "algorithm": "stable"}  # the stubs lack the second
    return jax.nn.standardize(x, axes, **options)


def attention(query: "Any", key: "Any", values: "Any", **options: "Any") -> "Any":
    options.pop("enable_gqa", None)
    arrays = (jnp.swapaxes(array, -2, -3) for array in (query, key, values))
    return jnp.swapaxes(jax.nn.dot_product_attention(*arrays, **options), -2, -3)


def put_at_indices(x: "Any", indices: "Any", values: "Any", accumulate: bool = False) -> "Any":
    selection = x.at[tuple(slice(None) if index is None else index for index in indices)]
    return selection.add(values) if accumulate else selection.set(values)


def pad_with_widths(
    x: "Any", widths: "Any", mode: str = "constant", fill_value: "Any" = None
) -> "Any":
    pairs = [*zip(widths[::2], widths[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim][::-1]
    if mode == "constant":
        value = jnp.asarray(0 if fill_value is None else fill_value, x.dtype)
        return jax.lax.pad(x, value, [(*pair, 0) for pair in pairs])
    return jnp.pad(x, pairs, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))
