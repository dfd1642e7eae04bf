"""Calls of elementwise ops with a Python scalar or a 0-d array, which have their own kernels."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, complex128, float32, float64, int8, int64, uint64
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import Args, get_promotable_types

_OFFSETS = np.array([0, 1, 2, 3, 5, 7])


def _make_neighbors(dtype: DType) -> Array:
    """Return adjacent values that need all the bits of `dtype`, and so are equal in another."""
    if dtype.is_floating:
        return Array.from_numpy((0.7 + _OFFSETS * dtype.epsilon).astype(dtype.numpy))
    return Array.from_numpy((dtype.max_value // 16 + _OFFSETS).astype(dtype.numpy))


def _make_call(signature: Signature, vector: Array, name: str, operand: Array | complex) -> Args:
    """Return a call with `operand` as `name`, and `vector` as each other required operand."""
    op = signature.op
    args: Args = {other: vector for other in op.operands if other not in op.optional_operands}
    for other, declaration in op.non_promoted_operands.items():
        args[other] = Array.from_numpy((_OFFSETS % 2).astype(declaration.dtypes[0].numpy))
    required_options = signature.required & op.choices.keys()
    return (
        args
        | {option: op.choices[option].valid[0] for option in required_options}
        | {name: operand}
    )


def enumerate_scalar_operand_calls(signature: Signature) -> Iterator[Args]:
    """Yield calls that show a Python scalar being narrowed, or a 0-d array promoting as one."""
    op, rule = signature.op, signature.rule
    if op.family is not ELEMENTWISE or len(op.promoted_operands) < 2:
        return
    for dtype in (int64, uint64, float64, complex128):
        if dtype in signature.accepts and dtype.kind in get_promotable_types(signature, dtype)[1]:
            vector = _make_neighbors(dtype)
            for name in rule.scalars:
                yield _make_call(signature, vector, name, vector.flat[3].item())
    for dtype, other in (*permutations((float32, float64)), (int8, int64)):
        is_mixable = rule.mixes_dtypes and dtype in signature.accepts
        if is_mixable and other in get_promotable_types(signature, dtype)[0]:
            scalar = Array(other, (), np.array([3], other.numpy))
            yield _make_call(signature, _make_neighbors(dtype), op.promoted_operands[-1], scalar)
