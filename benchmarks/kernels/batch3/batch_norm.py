"""Training-mode batch normalization that also returns the new running statistics."""

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

MOMENTUM, EPSILON = 0.1, 1e-5


def reference(x, weight, bias, running_mean, running_variance):
    hidden, count = tiles.upcast(x), x.shape[0] * x.shape[2]
    mean = hidden.mean((0, 2))
    centered = hidden - mean[:, None]
    variance = centered.square().mean((0, 2))
    y = centered * (weight * torch.rsqrt(variance + EPSILON))[:, None] + bias[:, None]
    unbiased = variance * (count / max(count - 1, 1))
    return (
        y.to(x.dtype),
        (1 - MOMENTUM) * running_mean + MOMENTUM * mean,
        (1 - MOMENTUM) * running_variance + MOMENTUM * unbiased,
    )


def draw_inputs(sampler, batch=4, channels=8, length=64):
    weight, bias, mean, deviation = (sampler.draw_parameter(channels).float() for _ in range(4))
    return sampler.draw_data(batch, channels, length), weight, bias, mean, deviation**2


def flatten_channels(x):
    return x.transpose(0, 1).flatten(1).float()


def restore_channels(rows, x):
    return rows.reshape(x.shape[1], x.shape[0], x.shape[2]).transpose(0, 1).to(x.dtype)


class BatchNorm(tiles.FusedKernel):
    uses_welford = False

    def compute_moments(self, rows):
        if self.uses_welford and rows.numel():
            return tiles.compute_welford_moments(rows, 256)
        mean = self.reduce(rows) / rows.shape[1]
        return mean, self.reduce((rows - mean) ** 2) / rows.shape[1]

    def compute_correction(self, count):
        return count / max(count - 1, 1)

    def forward(self, x, weight, bias, running_mean, running_variance):
        rows = flatten_channels(x)
        mean, variance = self.compute_moments(rows)
        y = (rows - mean) / (variance + EPSILON).sqrt() * weight[:, None] + bias[:, None]
        unbiased = variance[:, 0] * self.compute_correction(rows.shape[1])
        new_mean = running_mean + MOMENTUM * (mean[:, 0] - running_mean)
        new_variance = running_variance + MOMENTUM * (unbiased - running_variance)
        return (restore_channels(y, x), new_mean, new_variance), (rows - mean, variance)

    def backward(self, inputs, saved, cotangent, mean_cotangent, variance_cotangent):
        (centered, variance), cotangent = saved, flatten_channels(cotangent)
        count, rstd = centered.shape[1], torch.rsqrt(variance + EPSILON)
        total, projection = self.reduce(cotangent), self.reduce(cotangent * centered) * rstd
        gradient = cotangent - (total + centered * rstd * projection) / count
        slope = 2 * self.compute_correction(count) * variance_cotangent[:, None]
        running_term = MOMENTUM * (mean_cotangent[:, None] + slope * centered) / count
        return (
            restore_channels(gradient * rstd * inputs[1][:, None] + running_term, inputs[0]),
            projection[:, 0],
            total[:, 0],
            (1 - MOMENTUM) * mean_cotangent,
            (1 - MOMENTUM) * variance_cotangent,
        )


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(two_pass=BatchNorm(), welford=BatchNorm(uses_welford=True))


@FAMILY.add_faulty("layouts", "float16", Probe(layout="transposed", layout_index=0))
class ChannelsLastTreatedAsContiguous(BatchNorm):
    def forward(self, x, *parameters):
        return super().forward(tiles.read_memory(x.clone()), *parameters)


@FAMILY.add_faulty("degenerate", "float32", resize(batch=1, length=1))
class BesselCorrectionDividesByZero(BatchNorm):
    def compute_correction(self, count):
        return count / torch.tensor(count - 1.0)


@FAMILY.add_faulty("numerics", "float32", Probe(offset=100))
class VarianceFromRawMoments(BatchNorm):
    def compute_moments(self, rows):
        mean = rows.mean(1, keepdim=True)
        return mean, (rows.square().mean(1, keepdim=True) - mean * mean).clamp(min=0)


@FAMILY.add_faulty("side_effects", "bfloat16")
class RunningMeanAlsoUpdatedInPlace(BatchNorm):
    def forward(self, *inputs):
        outputs, saved = super().forward(*inputs)
        tiles.write_memory(inputs[3], outputs[1])
        return outputs, saved


@FAMILY.add_faulty("gradients", "float32")
class UnbiasedVarianceSavedForBackward(BatchNorm):
    def forward(self, *inputs):
        outputs, (centered, variance) = super().forward(*inputs)
        return outputs, (centered, variance * self.compute_correction(centered.shape[1]))
