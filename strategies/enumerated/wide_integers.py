"""Calls on neighboring integers above 2**53, which a conversion to float64 makes equal."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.families.declaration import ELEMENTWISE, SEARCHING
from opconform.oracle.tensors.array import Array
from opconform.strategies.enumerated.enumeration import Enumeration
from opconform.strategies.generation.context import Args, get_promotable_types

_BASE = 2**60
_OFFSETS = (0, 1, 2, 3, 5, 7)
"""Ascending, as `searchsorted` requires."""
_OTHER_OFFSETS = (1, 1, 0, 4, 5, 6)


def _make_vector(dtype: DType, offsets: tuple[int, ...]) -> Array:
    """Return neighbors of `_BASE`, or small positive numbers if `dtype` is narrower."""
    base = _BASE if dtype.bits == 64 else 1
    return Array.from_numpy(np.array([base + offset for offset in offsets], dtype.numpy))


def _get_integer_pairs(signature: Signature) -> Iterator[tuple[DType, DType]]:
    """Yield the pairs of integer dtypes that promote, and of which one has 64 bits."""
    integers = [dtype for dtype in signature.accepts if dtype.kind is Kind.INTEGER]
    for first, second in product(integers, repeat=2):
        is_mixable = (
            signature.rule.mixes_dtypes and second in get_promotable_types(signature, first)[0]
        )
        if 64 in (first.bits, second.bits) and (first is second or is_mixable):
            yield first, second


def enumerate_wide_integer_calls(signature: Signature) -> Enumeration:
    """Return calls of a binary op for each pair of dtypes, also with a 0-d or Python operand."""
    op = signature.op
    required_operands = [name for name in op.operands if name not in op.optional_operands]
    if required_operands != ["x1", "x2"] or op.family not in (ELEMENTWISE, SEARCHING):
        return Enumeration()
    required: list[Args] = []
    sampled: list[Args] = []
    for first, second in _get_integer_pairs(signature):
        x1, x2 = _make_vector(first, _OFFSETS), _make_vector(second, _OTHER_OFFSETS)
        calls = required if min(first.bits, second.bits) == 64 else sampled
        calls += [{"x1": x1, "x2": x2}, {"x1": x1, "x2": Array(second, (), x2.flat[-2:-1])}]
        if first is second and op.family is SEARCHING and "x2" in signature.rule.scalars:
            calls.append({"x1": x1, "x2": x2.flat[-2].item()})
    return Enumeration(required, sampled)
