"""LayerNorm with weight and bias."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def draw_inputs(sampler, batch=4, seq=8, hidden=256):
    weight = sampler.draw_parameter(hidden, mean=1, std=0.1)
    bias = sampler.draw_parameter(hidden, std=0.1)
    return sampler.draw_data(batch, seq, hidden), weight, bias, 1e-5


class LayerNorm(tiles.FusedKernel):
    recomputes = False

    def compute_moments(self, x):
        mean = self.reduce(x) / x.shape[-1]
        return mean, self.reduce((x - mean) ** 2) / x.shape[-1]

    def store_output(self, y, dtype):
        return y.to(dtype)

    def project_cotangent(self, scaled, normalized):
        correction = normalized * self.reduce(scaled * normalized) + self.reduce(scaled)
        return scaled - correction / scaled.shape[-1]

    def forward(self, x, weight, bias, eps):
        mean, variance = self.compute_moments(x.float())
        y = (x.float() - mean) * torch.rsqrt(variance + eps) * weight.float() + bias.float()
        return self.store_output(y, x.dtype), (mean, variance)

    def backward(self, inputs, saved, cotangent):
        x, weight, _, eps = inputs
        mean, variance = self.compute_moments(x.float()) if self.recomputes else saved
        rstd, cotangent = torch.rsqrt(variance + eps), cotangent.float().reshape(x.shape)
        normalized = (x.float() - mean) * rstd
        return (
            rstd * self.project_cotangent(cotangent * weight.float(), normalized),
            self.reduce(tiles.flatten_rows(cotangent * normalized).T)[:, 0],
            self.reduce(tiles.flatten_rows(cotangent).T)[:, 0],
        )


class WelfordLayerNorm(LayerNorm):
    block = 64

    def compute_moments(self, x):
        return tiles.compute_welford_moments(x, self.block)


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    two_pass=LayerNorm(),
    lane_accumulators=LayerNorm(reduce=tiles.sum_lanes),
    recomputed=LayerNorm(recomputes=True, reduce=tiles.sum_blocks),
    blocked_welford=WelfordLayerNorm(),
    sequential_welford=WelfordLayerNorm(block=1, reduce=tiles.sum_atomic),
)


@FAMILY.add_faulty("tails", "float16", Probe({"hidden": 200}, offset=2))
class PaddingInVariance(LayerNorm):
    def compute_moments(self, x):
        padded = tiles.pad_columns(x, tiles.next_power_of_2(x.shape[-1]))
        mean = self.reduce(padded) / x.shape[-1]
        return mean, self.reduce((padded - mean) ** 2) / x.shape[-1]


@FAMILY.add_faulty("degenerate", "bfloat16", resize(batch=1))
class SqueezesUnitAxes(LayerNorm):
    def store_output(self, y, dtype):
        return y.to(dtype).squeeze()


@FAMILY.add_faulty("numerics", "float32", Probe(offset=100))
class VarianceFromRawMoments(LayerNorm):
    def compute_moments(self, x):
        mean = self.reduce(x) / x.shape[-1]
        return mean, (self.reduce(x * x) / x.shape[-1] - mean * mean).clamp(min=0)


def shrink_parameters(x, weight, bias, eps):
    weight.mul_(1e-7)
    bias.mul_(1e-7)


@FAMILY.add_faulty("small_outputs", "bfloat16", Probe(edit=shrink_parameters))
class OutputStagedInFloat16(LayerNorm):
    def store_output(self, y, dtype):
        return y.half().to(dtype)


@FAMILY.add_faulty("gradients", "float16")
class BackwardOmitsMeanTerm(LayerNorm):
    def project_cotangent(self, scaled, normalized):
        return scaled - normalized * self.reduce(scaled * normalized) / scaled.shape[-1]
