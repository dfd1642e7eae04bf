"""A correct solution: opconform check-kernel problem.py solution.py"""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)

    def forward(self, x):
        scores = torch.addmm(self.linear.bias, x, self.linear.weight.T)
        peak = scores.amax(dim=1, keepdim=True)
        return (scores - peak).exp().sum(dim=1).log() + peak[:, 0]
