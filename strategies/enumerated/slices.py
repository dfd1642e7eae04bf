"""The enumerated calls of ops on slices: vectors that one element decides, and tiled matrices."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import inf, nan
from random import Random

import numpy as np

from opconform.oracle.dialects.rule import Axis
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import Kind
from opconform.oracle.tensors.array import Array
from opconform.strategies.enumerated.enumeration import Enumeration
from opconform.strategies.generation.context import Args
from opconform.strategies.inputs.shapes import LONG_AXIS_LENGTH
from opconform.strategies.scenarios import Scenario


def _make_vector_calls(signature: Signature, vectors: Iterable[Array]) -> list[Args]:
    """Return calls with and without an axis, for which libraries have separate kernels."""
    axis_forms: list[Args] = [{"axis": -1}]
    if "axis" not in signature.required and Axis.OMITTED in signature.rule.axis:
        axis_forms.append({})
    return [{"x": x, **axis_form} for x in vectors for axis_form in axis_forms]


def _make_extreme_vectors(signature: Signature) -> Iterator[Array]:
    """Yield vectors of extreme values. Only these expose a wrong initial value of a reduction."""
    for dtype in signature.accepts:
        if dtype.kind in (Kind.INTEGER, Kind.REAL):
            limits = (dtype.min_value, dtype.max_value)
            pairs = [(limit, limit // divisor) for limit in limits for divisor in (1, 2)]
            if dtype.is_floating:
                pairs += [(-inf, -inf), (inf, inf)]
            elif dtype.bits == 64:  # A conversion to float64 makes these equal.
                pairs.append((2**60 + 1, 2**60 + 3))
            yield from (Array.from_numpy(np.array(pair, dtype.numpy)) for pair in pairs)


def _make_non_finite_vectors(signature: Signature, length: int, random: Random) -> list[Array]:
    """Return vectors with one NaN or infinity each, which a kernel for long vectors may lose."""
    vectors = []
    for dtype, value in product(signature.accepts, (nan, inf, -inf)):
        if dtype.kind is Kind.REAL:
            flat = np.resize(np.array([1, 2, 0.5], dtype.numpy), length)
            flat[random.randrange(length)] = value
            vectors.append(Array(dtype, (length,), flat))
    return vectors


def _make_long_vectors(signature: Signature, random: Random) -> Iterator[Array]:
    """Yield, for each dtype, two long constant vectors with one outlier, and a permutation.

    The outlier lies beyond a 16-bit index and the first chunk. The permutation is of 1 to 100.
    """
    for dtype in signature.accepts:
        for fill_value in (0, 1):
            flat = np.full(LONG_AXIS_LENGTH, fill_value, dtype.numpy)
            flat[-2] = 1 - fill_value
            yield Array.from_numpy(flat)
        yield Array.from_numpy(np.array(random.sample(range(1, 101), 100)).astype(dtype.numpy))


def _make_tiled_matrix_calls(signature: Signature, random: Random) -> Iterator[Args]:
    """Yield calls along rows and along columns, which have a kernel each.

    Both axes have full tiles and a remainder, and the last slice differs from all others.
    """
    for dtype, axis in product(signature.accepts, (0, 1)):
        length, slice_count = random.sample((65, 67, 97, 129, 131), 2)
        distinct_rows = np.array(
            [random.choices((0, 1, 2), (zero_weight, 20, 2), k=length) for zero_weight in (0, 1, 0)]
        )
        rows = distinct_rows[[*random.choices((0, 1), k=slice_count - 1), 2]].astype(dtype.numpy)
        yield {"x": Array.from_numpy(rows if axis else rows.T), "axis": axis}


def enumerate_slice_calls(signature: Signature, scenario: Scenario, random: Random) -> Enumeration:
    """Return the calls of a reduction or a slicewise op that requires no further argument."""
    if signature.required - {"x", "axis"}:
        return Enumeration()
    if scenario is Scenario.LARGE:
        vector_calls = _make_vector_calls(signature, _make_long_vectors(signature, random))
        return Enumeration(sampled=[*vector_calls, *_make_tiled_matrix_calls(signature, random)])
    if scenario is Scenario.SPECIAL:
        short, medium, long = (
            _make_non_finite_vectors(signature, length, random)
            for length in (67, 4099, LONG_AXIS_LENGTH)
        )
        required = _make_vector_calls(signature, [*_make_extreme_vectors(signature), *medium])
        return Enumeration(required, _make_vector_calls(signature, short + long))
    return Enumeration()


def enumerate_scan_calls(signature: Signature, scenario: Scenario, random: Random) -> Enumeration:
    """Return the calls of a cumulative op on tiled matrices."""
    if scenario is not Scenario.LARGE:
        return Enumeration()
    return Enumeration(sampled=[*_make_tiled_matrix_calls(signature, random)])


def enumerate_quantile_calls(
    signature: Signature, scenario: Scenario, random: Random
) -> Enumeration:
    """Return each quartile of vectors that hold a NaN or an infinity."""
    if scenario is not Scenario.SPECIAL:
        return Enumeration()
    vectors = _make_non_finite_vectors(signature, 3, random)
    return Enumeration(sampled=[{"x": x, "q": index / 4} for x in vectors for index in range(5)])
