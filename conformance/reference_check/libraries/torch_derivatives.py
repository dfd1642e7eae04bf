"""The derivative of a torch function as a function of the same arrays. Scripts quote its source."""

from typing import Any

import torch

from opconform.backends.adapters.torch import differentiation
from opconform.backends.adapters.torch.differentiation import differentiate

MISSING_MODE_PATTERN = differentiation.MISSING_MODE_PATTERN


def compute_derivatives(mode: str, function: Any, arrays: Any, indices: Any) -> Any:
    def call(*xs: Any) -> Any:
        replaced = dict(zip(indices, xs, strict=True))
        result = function(*(replaced.get(index, x) for index, x in enumerate(arrays)))
        return [y for y in torch.utils._pytree.tree_leaves(result) if torch.is_tensor(y)]

    def make_seeds(examples: Any, pass_index: int) -> Any:
        """Multiples of 1/8 are exact in every dtype, and a period of 13 aligns with no extent."""
        period = [3, -11, 7, 2, -5, 13, -1, 9, -6, 4, -14, 10, -8]
        seeds = []
        for offset, x in enumerate(examples, 5 * pass_index):
            values = [period[(offset + k) % 13] / 8 for k in range(13)]
            cycle = torch.tensor(values, dtype=x.dtype, device=x.device)
            seeds.append(cycle.repeat(x.numel() // 13 + 1)[: x.numel()].view(x.shape))
        return seeds

    inputs = seeded = [arrays[index].detach() for index in indices]
    if mode.endswith("reverse"):
        seeded = [y for y in call(*inputs) if y.is_floating_point() or y.is_complex()]
    # A second derivative also varies the inner seeds, as it does inside a larger function.
    varied = inputs if mode.startswith("reverse") else inputs + seeded
    seeds = [make_seeds(seeded, 0), make_seeds(varied, 1)]
    with torch.enable_grad():
        return [y.detach() for y in differentiate(mode, call, inputs, seeds)]


QUOTED_FUNCTIONS = (
    compute_derivatives,
    differentiate,
    differentiation.compute_jvp,
    differentiation.compute_vjp,
    differentiation.unshare_elements,
)
