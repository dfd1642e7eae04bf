"""A gated MLP with a residual connection, as an `nn.Module`."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..batch1.swiglu import SwiGLU
from ..corpus import Family
from ..probes import resize

WIDTH, HIDDEN = 64, 160


class MLP(torch.nn.Module):
    def __init__(self):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.gate = torch.nn.Linear(WIDTH, HIDDEN, bias=False)
            self.up = torch.nn.Linear(WIDTH, HIDDEN, bias=False)
            self.down = torch.nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        return x + self.down(F.silu(self.gate(x)) * self.up(x))


def draw_inputs(sampler, batch=2, seq=16):
    return (sampler.draw_data(batch, seq, WIDTH),)


class TiledLinear(tiles.FusedKernel):
    """`x @ weight.T`, which returns its float32 accumulator."""

    block = 32
    split_count = 1

    def multiply(self, a, b):
        return tiles.multiply_tiles(a, b, self.block, self.split_count)

    def forward(self, x, weight):
        return self.multiply(x, weight.T), ()

    def backward(self, inputs, saved, cotangent):
        return self.multiply(cotangent, inputs[1]), self.multiply(cotangent.T, inputs[0])


class FusedMLP(MLP):
    def __init__(self, rounds=False, packs_weights=False, exp=torch.exp, **linear_options):
        super().__init__()
        self.rounds, self.packs_weights = rounds, packs_weights
        self.linear, self.swiglu = TiledLinear(**linear_options), SwiGLU(exp=exp)

    def store_intermediate(self, values, dtype):
        return values.to(dtype) if self.rounds else values

    def project_down(self, hidden):
        return self.linear(hidden, self.down.weight) + self.down.bias

    def forward(self, x):
        rows, weights = tiles.flatten_rows(x), (self.gate.weight, self.up.weight)
        if self.packs_weights:
            projections = self.linear(rows, torch.cat(weights)).chunk(2, -1)
        else:
            projections = [self.linear(rows, weight) for weight in weights]
        hidden = self.swiglu(*(self.store_intermediate(p, x.dtype) for p in projections))
        return (rows + self.project_down(hidden)).to(x.dtype).reshape(x.shape)


FAMILY = Family(MLP(), draw_inputs)
FAMILY.add_correct(
    float32_intermediates=FusedMLP(),
    rounded_intermediates=FusedMLP(rounds=True),
    packed_weights=FusedMLP(packs_weights=True, rounds=True),
    split_k=FusedMLP(block=16, split_count=3),
    exp2=FusedMLP(exp=tiles.exp_by_exp2, packs_weights=True, block=64),
)


@FAMILY.add_faulty("tails", "float32", resize(batch=3, seq=50))
class LastRowGroupNotLaunched(FusedMLP):
    def project_down(self, hidden):
        launched = max(len(hidden) // 128, 1) * 128
        mask = torch.arange(len(hidden), device=hidden.device)[:, None] < launched
        return super().project_down(hidden) * mask


@FAMILY.add_faulty("degenerate", "float16", resize(batch=1, seq=1))
class SingleRowPathOmitsBias(FusedMLP):
    def project_down(self, hidden):
        if len(hidden) == 1:
            return self.linear(hidden, self.down.weight)
        return super().project_down(hidden)


@FAMILY.add_faulty("numerics", "float32")
class IntermediatesInFloat16(FusedMLP):
    def store_intermediate(self, values, dtype):
        return values.half().float()
