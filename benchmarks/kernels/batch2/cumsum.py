"""Inclusive prefix sum of each row."""

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x):
    return x.cumsum(-1)


def draw_inputs(sampler, rows=12, length=512):
    return (sampler.draw_data(rows, length),)


def scan_by_doubling(x):
    for level in range(max(x.shape[-1] - 1, 0).bit_length()):
        x = x + tiles.shift_right(x, 1 << level)
    return x


class Cumsum(tiles.FusedKernel):
    block = 256
    scan_tile = staticmethod(reference)
    reduces_carry = False

    def update_carry(self, carry, values, local):
        return carry + (self.reduce(values) if self.reduces_carry else local[:, -1:])

    def scan_rows(self, x):
        y, carry = x.new_empty(x.shape), x.new_zeros(len(x), 1)
        for tile in tiles.split_tiles(x.shape[1], self.block):
            local = self.scan_tile(x[:, tile])
            y[:, tile] = carry + local
            carry = self.update_carry(carry, x[:, tile], local)
        return y

    def forward(self, x):
        return self.scan_rows(x.float()).to(x.dtype), ()

    def backward(self, inputs, saved, cotangent):
        return (self.scan_rows(cotangent.float().flip(-1)).flip(-1),)


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    chained_blocks=Cumsum(),
    hillis_steele=Cumsum(block=1 << 20, scan_tile=scan_by_doubling),
    warp_scans=Cumsum(block=32, scan_tile=scan_by_doubling),
    reduce_then_scan=Cumsum(block=64, reduces_carry=True, reduce=tiles.sum_butterfly),
)


@FAMILY.add_faulty("tails", "float16", resize(length=600))
class CarryHoldsOnlyPreviousBlock(Cumsum):
    def update_carry(self, carry, values, local):
        return local[:, -1:]


@FAMILY.add_faulty("numerics", "float32")
class CarryInFloat16(Cumsum):
    def update_carry(self, carry, values, local):
        return super().update_carry(carry, values, local).half().float()


def enlarge_last_column(x):
    x.abs_()[:, -1] = 1e4


@FAMILY.add_faulty("small_outputs", "float32", Probe(edit=enlarge_last_column, elementwise=True))
class PrefixFromTotalMinusSuffix(Cumsum):
    def forward(self, x):
        suffix = self.scan_rows(x.float().flip(-1)).flip(-1)
        return (suffix[:, :1] - suffix + x.float()).to(x.dtype), ()


@FAMILY.add_faulty("gradients", "bfloat16", Probe(cotangent_layout="expanded"))
class ZeroCotangentStrideReplaced(Cumsum):
    def backward(self, inputs, saved, cotangent):
        strides = [max(stride, 1) for stride in cotangent.stride()]
        return super().backward(inputs, saved, tiles.read_memory(cotangent, strides))
