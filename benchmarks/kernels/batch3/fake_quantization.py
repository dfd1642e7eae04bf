"""Per-row int8 quantize-dequantize: the values and the scales. No gradients."""

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

MIN_MAGNITUDE = 1e-20


def reference(x):
    hidden = tiles.upcast(x)
    scale = hidden.abs().amax(-1, keepdim=True).clamp(min=MIN_MAGNITUDE) / 127
    return ((hidden / scale).round().clamp(-127, 127) * scale).to(x.dtype), scale[:, 0]


def draw_inputs(sampler, rows=12, columns=128):
    return (sampler.draw_data(rows, columns),)


class FakeQuantization(tiles.FusedKernel):
    block = 1 << 20
    min_magnitude = MIN_MAGNITUDE
    uses_magic_constant = False

    def compute_scale(self, x):
        maximum = x.new_full((len(x), 1), self.min_magnitude)
        for tile in tiles.split_tiles(x.shape[1], self.block):
            maximum = torch.maximum(maximum, x[:, tile].abs().amax(-1, keepdim=True))
        return maximum / 127

    def forward(self, x):
        scale = self.compute_scale(x.float())
        levels = (x.float() / scale).clamp(-127, 127)
        # Adding 1.5 * 2**23 rounds a float32 value to the nearest integer, ties to even.
        levels = levels + 3 * 2**22 - 3 * 2**22 if self.uses_magic_constant else levels.round()
        return ((levels * scale).to(x.dtype), scale[:, 0]), ()


FAMILY = Family(reference, draw_inputs, gradients=False)
FAMILY.add_correct(
    single_block=FakeQuantization(),
    tiled_magic_constant=FakeQuantization(block=32, uses_magic_constant=True),
)


@FAMILY.add_faulty("tails", "float32", resize(columns=100))
class MaximumSkipsPartialTile(FakeQuantization):
    def compute_scale(self, x):
        return super().compute_scale(x[:, : max(x.shape[1] // 64, 1) * 64])


@FAMILY.add_faulty("layouts", "float32", Probe(layout="strided"))
class ColumnStrideAssumed(FakeQuantization):
    def forward(self, x):
        return super().forward(tiles.read_memory(x, (x.stride(0), 1)))


@FAMILY.add_faulty("degenerate", "float32", resize(rows=1))
class SqueezeDropsSingleRow(FakeQuantization):
    def forward(self, x):
        (y, scale), saved = super().forward(x)
        return (y, scale.squeeze()), saved


@FAMILY.add_faulty("numerics", "float32")
class ScaleRoundedToFloat16(FakeQuantization):
    def compute_scale(self, x):
        return super().compute_scale(x).half().float().clamp(min=2**-24)


@FAMILY.add_faulty("small_outputs", "float32", Probe(scale=1e-7))
class MaximumHasLargeFloor(FakeQuantization):
    min_magnitude = 1e-5
