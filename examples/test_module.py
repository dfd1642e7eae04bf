"""An `nn.Module` against another, with the gradients of their parameters.

pip install torch
pytest examples/test_module.py
"""

import pytest
import torch
from torch import nn

from opconform.conformance import KernelError, check


class GatedMLP(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)

    def forward(self, x):
        return nn.functional.gelu(self.gate(x)) * self.up(x)


class FusedGatedMLP(GatedMLP):
    """One matrix product for both projections."""

    approximate = "none"

    def forward(self, x):
        gate, up = (x @ torch.cat([self.gate.weight, self.up.weight]).T).chunk(2, dim=-1)
        return nn.functional.gelu(gate, approximate=self.approximate) * up


def check_module(kernel):
    reference = GatedMLP(16, 24)
    kernel.load_state_dict(reference.state_dict())
    example = torch.randn(8, 16)
    check(kernel, reference=reference, example_inputs=(example,), gradients=True, profile="quick")


def test_the_fused_module_matches():
    check_module(FusedGatedMLP(16, 24))


def test_the_tanh_approximation_of_gelu_fails():
    kernel = FusedGatedMLP(16, 24)
    kernel.approximate = "tanh"
    with pytest.raises(KernelError):
        check_module(kernel)
