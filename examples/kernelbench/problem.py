"""A problem in KernelBench's format: a linear layer and a log-sum-exp over its features."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)

    def forward(self, x):
        return torch.logsumexp(self.linear(x), dim=1)


def get_inputs():
    return [torch.rand(128, 32)]


def get_init_inputs():
    return [32, 24]
