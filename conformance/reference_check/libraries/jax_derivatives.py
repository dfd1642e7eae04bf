"""The derivative of a JAX function as a function of the same arrays. Scripts quote its source."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opconform.backends.adapters.jax import differentiation
from opconform.backends.adapters.jax.calls import compute_gradients
from opconform.backends.adapters.jax.differentiation import differentiate

MISSING_MODE_PATTERN = differentiation.MISSING_MODE_PATTERN


def compute_derivatives(mode: str, function: Any, arrays: Any, indices: Any) -> Any:
    def call(*xs: Any) -> Any:
        replaced = dict(zip(indices, xs, strict=True))
        result = function(*(replaced.get(index, x) for index, x in enumerate(arrays)))
        return [y for y in jax.tree.leaves(result) if hasattr(y, "dtype")]

    def make_seeds(examples: Any, pass_index: int) -> Any:
        """Multiples of 1/8 are exact in every dtype, and a period of 13 aligns with no extent."""
        period = np.array([3, -11, 7, 2, -5, 13, -1, 9, -6, 4, -14, 10, -8]) / 8
        return [
            jnp.asarray(np.resize(np.roll(period, -offset), x.shape).astype(x.dtype))
            for offset, x in enumerate(examples, 5 * pass_index)
        ]

    inputs = seeded = [arrays[index] for index in indices]
    if mode.endswith("reverse"):
        seeded = [y for y in jax.eval_shape(call, *inputs) if jnp.issubdtype(y.dtype, jnp.inexact)]
    # A second derivative also varies the inner seeds, as it does inside a larger function.
    varied = inputs if mode.startswith("reverse") else inputs + seeded
    return list(differentiate(mode, call, inputs, [make_seeds(seeded, 0), make_seeds(varied, 1)]))


QUOTED_FUNCTIONS = (compute_derivatives, differentiate, compute_gradients)
