"""Deduplication of rows and slices, so that a formula runs once for each distinct input.

`np.unique` sorts. On 1,000 to 70,000 rows it takes 2 to 10 times as long as the hashing here.
"""

from collections.abc import Sequence
from functools import reduce
from math import gcd
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.tensors.array import Offsets
from opconform.oracle.tensors.indexing import compute_slice_offsets
from opconform.oracle.tensors.tensor import Tensor

_MIN_DEDUPLICATED_SIZE = 48
_MIN_HASHED_ROWS = 400
_MAX_HASHED_ROW_BYTES = 64
_HASH_BITS = 14
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
"""2 ** 64 divided by the golden ratio: Knuth's multiplicative hash."""


def deduplicate_rows(rows: NDArray[Any]) -> tuple[NDArray[Any], Offsets]:
    """Return `(distinct, inverse)` such that `distinct[inverse]` is bitwise equal to `rows`.

    Small inputs are returned with their duplicates.
    """
    row_count, width = rows.shape
    if not width:
        return rows[:1], np.zeros(row_count, np.intp)
    if row_count == 1 or rows.size < _MIN_DEDUPLICATED_SIZE:
        return rows, np.arange(row_count)
    row_bytes, rows = width * rows.itemsize, np.ascontiguousarray(rows)
    if row_count < _MIN_HASHED_ROWS or row_bytes > _MAX_HASHED_ROW_BYTES:
        keys = rows.view(f"V{row_bytes}")[:, 0].tolist()
        indices = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        inverse = np.fromiter(map(indices.__getitem__, keys), np.intp, row_count)
        return np.frombuffer(b"".join(indices), rows.dtype).reshape(-1, width), inverse
    representatives, inverse = _group_by_hash(rows.view(f"u{gcd(row_bytes, 8)}"))
    distinct = rows[representatives]
    if (collisions := np.flatnonzero(inverse < 0)).size:
        remaining, inverse[collisions] = deduplicate_rows(rows[collisions])
        inverse[collisions] += len(distinct)
        distinct = np.concatenate([distinct, remaining])
    return distinct, inverse


def _group_by_hash(words: NDArray[Any]) -> tuple[Offsets, Offsets]:
    """Return the index of one representative row per hash, and each row's index among those.

    The second index is -1 for a collision: a row that differs from its representative.
    """
    row_count = len(words)
    # The multiplier depends on the row count, so that colliding rows separate in the recursion.
    multiplier = np.uint64(_HASH_MULTIPLIER * (2 * row_count + 1) % 2**64)
    hashes = words[:, 0] * multiplier
    for column in words.T[1:]:
        hashes ^= hashes >> 32
        hashes += column
        hashes *= multiplier
    bits = min(row_count.bit_length(), _HASH_BITS)
    hashes >>= 64 - bits
    slots, table = hashes.view(np.intp), np.full(2**bits, -1)
    table[slots] = np.arange(row_count)
    used_slots = np.flatnonzero(table >= 0)
    representatives, table[used_slots] = table[used_slots], np.arange(used_slots.size)
    inverse = table.take(slots)
    differs = reduce(or_, (column != column[representatives].take(inverse) for column in words.T))
    inverse[differs] = -1
    return representatives, inverse


def deduplicate_slices(x: Tensor, axes: Sequence[int]) -> tuple[list[list[Scalar]], Offsets]:
    """Return the distinct slices of `x` along `axes`, and each slice's index among them."""
    codes = x.codes[compute_slice_offsets(x.shape, axes)]
    rows, inverse = deduplicate_rows(codes.astype(np.uint32))
    return [x.decode(row) for row in rows.tolist()], inverse
