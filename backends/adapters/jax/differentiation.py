"""Forward-mode and second derivatives in JAX.

Reproduction scripts quote the source of `differentiate`, so it may use only `jax`, `jnp` and
`compute_gradients`, and its annotations are strings.
"""

from typing import Any

import jax
import jax.numpy as jnp

from opconform.backends.adapters.jax.calls import compute_gradients

MISSING_MODE_PATTERN = r"^NotImplementedError|can't apply forward-mode autodiff"
"""Matches the exceptions with which JAX says that an op lacks a mode."""


def differentiate(mode: str, call: "Any", inputs: "Any", seeds: "Any") -> "Any":
    def get_floating_outputs(*xs: "Any") -> "Any":
        return [y for y in jax.tree.leaves(call(*xs)) if jnp.issubdtype(y.dtype, jnp.inexact)]

    def compute_inner_pass(*arrays: "Any") -> "Any":
        xs, inner_seeds = arrays[: len(inputs)], arrays[len(inputs) :] or tuple(seeds[0])
        if mode.endswith("forward"):
            return jax.jvp(get_floating_outputs, xs, inner_seeds)[1]
        return compute_gradients(call, xs, inner_seeds)

    if mode == "forward":
        return compute_inner_pass(*inputs)
    if mode == "reverse-over-reverse":
        return compute_gradients(compute_inner_pass, [*inputs, *seeds[0]], seeds[1])
    return jax.jvp(compute_inner_pass, [*inputs, *seeds[0]][: len(seeds[1])], [*seeds[1]])[1]
