"""Row softmax."""

import math

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x):
    return torch.softmax(x, -1)


def draw_inputs(sampler, rows=24, columns=512):
    return (sampler.draw_data(rows, columns),)


def mask_leading_columns(x):
    x[:, :300] = -math.inf


class Softmax(tiles.FusedKernel):
    block = 1 << 16
    multiplies_reciprocal = False
    recomputes = False

    def compute_statistics(self, x):
        return tiles.compute_softmax_statistics(x, self.block, self.exp, self.reduce)

    def compute_probabilities(self, x):
        maximum, total = self.compute_statistics(x)
        numerator = self.exp(x - maximum)
        return numerator * (1 / total) if self.multiplies_reciprocal else numerator / total

    def forward(self, x):
        y = self.compute_probabilities(x.float()).to(x.dtype)
        return y, (y,)

    def backward(self, inputs, saved, cotangent):
        y = self.compute_probabilities(inputs[0].float()) if self.recomputes else saved[0].float()
        return (y * (cotangent.float() - self.reduce(y * cotangent.float())),)


FAMILY = Family(reference, draw_inputs, probes=(Probe(edit=mask_leading_columns),))
FAMILY.add_correct(
    single_block=Softmax(),
    online=Softmax(block=128),
    exp2=Softmax(exp=tiles.exp_by_exp2, reduce=tiles.sum_butterfly),
    reciprocal=Softmax(multiplies_reciprocal=True, reduce=tiles.sum_lanes),
    online_exp2_recomputed=Softmax(block=64, exp=tiles.exp_by_exp2, recomputes=True),
)


@FAMILY.add_faulty("tails", "bfloat16", resize(columns=300))
class PaddingLoadedAsZero(Softmax):
    def compute_statistics(self, x):
        padded = tiles.pad_columns(x, tiles.next_power_of_2(x.shape[-1]), other=0.0)
        return super().compute_statistics(padded)


@FAMILY.add_faulty("range", "float32", Probe(scale=50))
class MaximumNotSubtracted(Softmax):
    def compute_statistics(self, x):
        return 0.0, self.reduce(torch.exp(x))


@FAMILY.add_faulty("small_outputs", "float32", Probe(scale=5, elementwise=True))
class ExponentClamped(Softmax):
    def exp(self, x):
        return torch.exp(x.clamp(min=-20))


@FAMILY.add_faulty("small_outputs", "bfloat16", Probe(scale=4, elementwise=True))
class FixedPointNumerator(Softmax):
    def exp(self, x):
        return torch.round(torch.exp(x) * 65536) / 65536


@FAMILY.add_faulty("side_effects", "float16")
class OutputBufferReused(Softmax):
    buffer = None

    def forward(self, x):
        y, saved = super().forward(x)
        if self.buffer is None or (self.buffer.shape, self.buffer.dtype) != (y.shape, y.dtype):
            self.buffer = torch.empty_like(y)
        tiles.write_memory(self.buffer, y)
        return self.buffer.detach(), saved


@FAMILY.add_faulty("gradients", "float32", Probe(cotangent_layout="transposed"))
class CotangentAssumedContiguous(Softmax):
    def backward(self, inputs, saved, cotangent):
        return super().backward(inputs, saved, tiles.read_memory(cotangent))
