"""Row logsumexp."""

import math

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x):
    return torch.logsumexp(x, -1)


def draw_inputs(sampler, rows=20, columns=768):
    return (sampler.draw_data(rows, columns),)


def mask_leading_columns(x):
    x[:, :400] = -math.inf


class LogSumExp(tiles.FusedKernel):
    block = 1 << 16
    initial_maximum = -math.inf

    def compute_statistics(self, x):
        return tiles.compute_softmax_statistics(
            x, self.block, self.exp, self.reduce, self.initial_maximum
        )

    def forward(self, x):
        maximum, total = self.compute_statistics(x.float())
        return (maximum + torch.log(total))[:, 0].to(x.dtype), (maximum, total)

    def backward(self, inputs, saved, cotangent):
        maximum, total = saved
        return (self.exp(inputs[0].float() - maximum) * (cotangent.float()[:, None] / total),)


class SplitLogSumExp(LogSumExp):
    def compute_statistics(self, x):
        compute_part = super().compute_statistics
        maxima, totals = zip(*map(compute_part, x.tensor_split(4, -1)), strict=True)
        maxima, totals = torch.cat(maxima, -1), torch.cat(totals, -1)
        maximum = maxima.amax(-1, keepdim=True)
        weights = self.exp(maxima - tiles.replace_infinite_maximum(maximum))
        return maximum, self.reduce(totals * weights)


FAMILY = Family(reference, draw_inputs, probes=(Probe(edit=mask_leading_columns),))
FAMILY.add_correct(
    single_block=LogSumExp(),
    online=LogSumExp(block=128),
    online_exp2=LogSumExp(block=64, exp=tiles.exp_by_exp2, reduce=tiles.sum_butterfly),
    split_columns=SplitLogSumExp(),
)


@FAMILY.add_faulty("tails", "float32", resize(columns=700))
class LastTileOverlaps(LogSumExp):
    def compute_statistics(self, x):
        covered = x.shape[1] // 128 * 128
        if 0 < covered < x.shape[1]:
            x = torch.cat([x[:, :covered], x[:, -128:]], 1)
        return super().compute_statistics(x)


@FAMILY.add_faulty("degenerate", "float16", resize(columns=0))
class EmptyRowReturnsZero(LogSumExp):
    def forward(self, x):
        y, saved = super().forward(x)
        return (y if x.numel() else torch.zeros_like(y)), saved


@FAMILY.add_faulty("range", "float32", Probe(offset=-2e4))
class FiniteInitialMaximum(LogSumExp):
    initial_maximum = -1e4


@FAMILY.add_faulty("numerics", "float32")
class CubicExp2(LogSumExp):
    def exp(self, x):
        exponent = (x * tiles.LOG2_E).clamp(min=-200)
        fraction = exponent - exponent.floor()
        polynomial = 1 + fraction * (0.695146 + fraction * (0.227564 + fraction * 0.077119))
        return polynomial * torch.exp2(exponent.floor())


@FAMILY.add_faulty("side_effects", "bfloat16")
class ShiftedLogitsStoredInInput(LogSumExp):
    def forward(self, x):
        y, (maximum, total) = super().forward(x)
        tiles.write_memory(x, x.float() - maximum)
        return y, (torch.zeros_like(maximum), total)
