"""Mean pooling over the tokens that a boolean mask selects."""

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, mask):
    total = torch.where(mask[..., None], tiles.upcast(x), 0.0).sum(1)
    return (total / mask.sum(1, keepdim=True).clamp(min=1)).to(x.dtype)


def draw_inputs(sampler, batch=4, hidden=48, seq=96):
    return sampler.draw_data(batch, seq, hidden), sampler.draw_indices(4, batch, seq) > 0


def mask_first_sequence(x, mask):
    mask[0] = False


class Pooling(tiles.FusedKernel):
    multiplies_reciprocal = False

    def sum_tokens(self, x, mask):
        return self.reduce(x.float().mT.masked_fill(~mask[:, None], 0.0))[..., 0]

    def count_tokens(self, mask):
        return mask.sum(1, keepdim=True).clamp(min=1).float()

    def forward(self, x, mask):
        total, count = self.sum_tokens(x, mask), self.count_tokens(mask)
        mean = total * (1 / count) if self.multiplies_reciprocal else total / count
        return mean.to(x.dtype), (count,)

    def backward(self, inputs, saved, cotangent):
        gradient = (cotangent.float() / saved[0])[:, None].expand(inputs[0].shape)
        return (gradient.masked_fill(~inputs[1][..., None], 0.0),)


FAMILY = Family(reference, draw_inputs, probes=(Probe(edit=mask_first_sequence),))
FAMILY.add_correct(
    tree=Pooling(),
    blocked=Pooling(reduce=tiles.sum_blocks),
    lanes_reciprocal=Pooling(reduce=tiles.sum_lanes, multiplies_reciprocal=True),
    atomic=Pooling(reduce=tiles.sum_atomic),
)


@FAMILY.add_faulty("layouts", "float16", Probe(layout="padded", layout_index=1))
class MaskAssumedContiguous(Pooling):
    def forward(self, x, mask):
        return super().forward(x, tiles.read_memory(mask))


@FAMILY.add_faulty("degenerate", "bfloat16", resize(seq=0))
class DividesByZeroTokenCount(Pooling):
    def count_tokens(self, mask):
        return mask.sum(1, keepdim=True).float()


@FAMILY.add_faulty("range", "float16", Probe(offset=1000))
class SumStoredInFloat16(Pooling):
    def sum_tokens(self, x, mask):
        return super().sum_tokens(x, mask).half().float()


def shrink_selected_tokens(x, mask):
    x[mask] *= 1e-5


@FAMILY.add_faulty("small_outputs", "float32", Probe(edit=shrink_selected_tokens))
class PaddingSubtractedFromTotal(Pooling):
    def sum_tokens(self, x, mask):
        return x.float().sum(1) - super().sum_tokens(x, ~mask)
