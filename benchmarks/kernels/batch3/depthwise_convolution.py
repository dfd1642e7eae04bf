"""Depthwise 3 x 3 convolution with zero padding."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

TAPS = [(row, column) for row in range(3) for column in range(3)]


def reference(x, weight):
    return F.conv2d(x, weight[:, None], padding=1, groups=len(weight))


def draw_inputs(sampler, batch=2, channels=4, height=12, width=16):
    x = sampler.draw_data(batch, channels, height, width)
    return x, sampler.draw_parameter(channels, 3, 3, std=0.3)


class DepthwiseConvolution(tiles.FusedKernel):
    accumulates_rows = False

    def load_windows(self, x):
        """Return the shifted copies of `x`, one for each tap, along a new first axis."""
        padded, (height, width) = F.pad(x.float(), (1, 1, 1, 1)), x.shape[2:]
        return torch.stack([padded[..., i : i + height, j : j + width] for i, j in TAPS])

    def convolve_image(self, x, weight):
        terms = self.load_windows(x) * weight.flatten(1).T[:, None, :, None, None]
        return terms.unflatten(0, (3, 3)).sum(1).sum(0) if self.accumulates_rows else terms.sum(0)

    def compute_weight_gradient(self, x, cotangent):
        return (self.load_windows(x) * cotangent).sum((1, 3, 4)).T.unflatten(1, (3, 3))

    def forward(self, x, weight):
        return self.convolve_image(x, weight).to(x.dtype), ()

    def backward(self, inputs, saved, cotangent):
        x, weight = inputs
        gradient = self.convolve_image(cotangent, weight.flip(1, 2))
        return gradient, self.compute_weight_gradient(x, cotangent)


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    direct=DepthwiseConvolution(), row_accumulators=DepthwiseConvolution(accumulates_rows=True)
)


@FAMILY.add_faulty("tails", "bfloat16", resize(width=70))
class HaloMissingBeforePartialTile(DepthwiseConvolution):
    def load_windows(self, x):
        windows, width = super().load_windows(x), x.shape[3]
        if width > 32 and width % 32:
            windows[::3, ..., width // 32 * 32] = 0
        return windows


@FAMILY.add_faulty("layouts", "float32", Probe(layout="transposed", layout_index=1))
class FilterAssumedContiguous(DepthwiseConvolution):
    def forward(self, x, weight):
        return super().forward(x, tiles.read_memory(weight))


@FAMILY.add_faulty("degenerate", "float16", resize(height=1))
class BorderBranchesAreExclusive(DepthwiseConvolution):
    def load_windows(self, x):
        # A row that is both first and last gets only the top mask, and reads the next channel.
        windows = super().load_windows(x)
        if x.shape[2] == 1:
            windows[6:] = windows[3:6].roll(-1, 2)
        return windows


@FAMILY.add_faulty("side_effects", "float32")
class FilterFlippedInPlaceForBackward(DepthwiseConvolution):
    def backward(self, inputs, saved, cotangent):
        gradients = super().backward(inputs, saved, cotangent)
        tiles.write_memory(inputs[1], inputs[1].flip(1, 2))
        return gradients


@FAMILY.add_faulty("gradients", "float32", resize(batch=9))
class BatchChunksOverwriteWeightGradient(DepthwiseConvolution):
    def compute_weight_gradient(self, x, cotangent):
        return super().compute_weight_gradient(x.split(8)[-1], cotangent.split(8)[-1])
