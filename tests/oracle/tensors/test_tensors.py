"""Row deduplication, and pickling of arrays."""

import pickle

import numpy as np
import pytest

from opconform.oracle.dtypes import ALL
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.deduplication import deduplicate_rows


@pytest.mark.parametrize("dtype", ["uint8", "float16", "uint32", "float64", "complex128"])
@pytest.mark.parametrize("width", [1, 3, 20])
@pytest.mark.parametrize(("row_count", "distinct_count"), [(100, 7), (5000, 19), (60_000, 40_000)])
def test_deduplicated_rows_reconstruct_the_input(dtype, width, row_count, distinct_count):
    rng = np.random.default_rng(0)
    value_pool = np.frombuffer(rng.bytes(distinct_count * width * np.dtype(dtype).itemsize), dtype)
    rows = value_pool.reshape(distinct_count, width)[rng.integers(distinct_count, size=row_count)]
    distinct, index = deduplicate_rows(rows)
    assert distinct[index].tobytes() == rows.tobytes()
    assert len(distinct) - len({row.tobytes() for row in rows}) < 48  # too few to be worth sharing


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("elements", [slice(3), slice(None), slice(None, None, 2)])
def test_array_of_any_size_round_trips_through_pickle(dtype, elements):
    flat = (np.arange(10_000) % 7).astype(dtype.numpy)[elements]
    copy = pickle.loads(pickle.dumps(Array(dtype, flat.shape, flat), pickle.HIGHEST_PROTOCOL))
    assert (copy.dtype, copy.shape, copy.flat.tolist()) == (dtype, flat.shape, flat.tolist())
