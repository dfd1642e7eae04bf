"""Generators of array elements.

A value generator returns `count` numbers from one distribution. `draw_array` picks one for each
array or slice.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import inf, log, nan, prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import compute_slice_offsets
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.generation.levels import Factor, name_generators

Vector = Any
"""A one-dimensional NumPy array."""
ValueGenerator = Callable[[ChoiceSource, DType, int], Vector]

MAX_DISTINCT_ELEMENTS = 96
"""A larger array repeats a few values, each of which the oracle evaluates once."""
_VALUE_POOL_SIZE = 19
_EXTREME_INTEGER_CLASSES = ("with boundary values", "extreme magnitude")
_MIN_MIXED_SIZE = 8
_MIXED_PROBABILITY = 0.6
"""For a small array to have slices of several value classes, so that one call tests them all."""
_MAX_DISTINCT_SLICE_ELEMENTS = 6000
"""The budget for the total length of an array's distinct slices."""
_ORDINARY_LONG_KINDS = ("pool", *["integers"] * 2, *["constant"] * 2, "bimodal", "ones", "sparse")
_SPECIAL_LONG_KINDS = ("pool", "constant", "constant", "block")
"""The value classes of a slice with more than `MAX_DISTINCT_ELEMENTS`. Repeats add weight."""


def _draw_indices(source: ChoiceSource, stop: int, count: int) -> NDArray[np.intp]:
    return (source.numpy_random.random(count) * stop).astype(np.intp)


def _draw_from_pool(source: ChoiceSource, pool: Vector, count: int) -> Vector:
    return pool[_draw_indices(source, len(pool), count)]


def _draw_signs(source: ChoiceSource, count: int) -> Vector:
    return _draw_indices(source, 2, count) * 2 - 1


def _cast_values(values: Vector, dtype: DType) -> Vector:
    """Return `values` in `dtype`; for an unsigned dtype, their magnitudes."""
    if not dtype.signed and values.dtype.kind in "if":
        values = np.abs(values)
    return values.astype(dtype.numpy)


def _draw_normal(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    scales = (1, 1, 1, 0.1, 5, 30) if dtype.is_floating else (3, 10, 30)
    values = source.numpy_random.standard_normal(count) * source.random.choice(scales)
    return values if dtype.is_floating else values.clip(-127, 127)


def _draw_ties(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return integers from -2 to 2, so that many are equal."""
    return _draw_indices(source, 5, count) - 2


def _draw_half_integers(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return multiples of 0.5, which show the tie rule of a rounding op."""
    return _draw_ties(source, dtype, count) + _draw_indices(source, 2, count) / 2


def _draw_breakpoints(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return integers from -7 to 7, where piecewise functions change their formula."""
    return _draw_indices(source, 15, count) - 7


def _draw_positive(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    return np.abs(_draw_normal(source, dtype, count)) + (0.01 if dtype.is_floating else 1)


def _draw_negative(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    return -_draw_positive(source, dtype, count)


def _draw_sparse(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    is_nonzero = source.numpy_random.random(count) < source.random.choice((0.1, 0.3, 0.8))
    values = _draw_positive(source, dtype, count) * _draw_signs(source, count)
    return np.where(is_nonzero, values, 0)


def _draw_log_uniform(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return numbers of either sign over many orders of magnitude."""
    signs, uniform = _draw_signs(source, count), source.numpy_random.random(count)
    if dtype.is_floating:
        return signs * 10 ** (uniform * 7 - 4)
    return signs * 2 ** (uniform * min(dtype.bits - 1.01, 28))


def _draw_positive_log_uniform(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    return np.abs(_draw_log_uniform(source, dtype, count))


def _draw_near_one(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return numbers of either sign whose product overflows or underflows slowly."""
    magnitudes: Vector
    if dtype.is_floating:
        magnitudes = source.numpy_random.random(count) + 0.5
    else:
        magnitudes = _draw_indices(source, 3, count) + 1
    return _draw_signs(source, count) * magnitudes


def _draw_small_positive(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    return source.numpy_random.random(count) * source.random.choice((3, 4, 12))


def _draw_unit_interval(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return numbers from -1 to 1."""
    if dtype.is_floating:
        return source.numpy_random.random(count) * 2 - 1
    return _draw_indices(source, 3, count) - 1


def _draw_with_nan(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    values = _draw_normal(source, dtype, count)
    if not dtype.is_floating:
        return values
    return np.where(source.numpy_random.random(count) < 0.3, nan, values)


def _draw_with_infinity(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    values = _draw_with_nan(source, dtype, count)
    return np.nan_to_num(values, nan=source.random.choice((inf, -inf)))


def _draw_masked_logits(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return normal numbers with -inf in one block, or at scattered indices."""
    if source.random.random() < 0.5:
        return np.where(_draw_block_mask(source, count), -inf, _draw_normal(source, dtype, count))
    return np.nan_to_num(_draw_with_nan(source, dtype, count), nan=-inf)


_ORDINARY_GENERATORS: Sequence[ValueGenerator] = (
    *[_draw_normal] * 3,
    _draw_ties,
    _draw_positive,
    _draw_negative,
    _draw_sparse,
    _draw_log_uniform,
)
_DOMAIN_GENERATORS: dict[str, Sequence[ValueGenerator]] = {
    "any": _ORDINARY_GENERATORS,
    "positive": (*_ORDINARY_GENERATORS, *[_draw_positive] * 8, _draw_positive_log_uniform),
    "moderate": (
        *_ORDINARY_GENERATORS,
        *[_draw_ties] * 2,
        *[_draw_near_one] * 2,
        *[_draw_small_positive] * 10,
    ),
    "unit": (*_ORDINARY_GENERATORS, *[_draw_unit_interval] * 10),
    "halves": (*_ORDINARY_GENERATORS, *[_draw_half_integers] * 3),
    "with nan": (*_ORDINARY_GENERATORS, *[_draw_with_nan] * 4),
    "with inf": (*_ORDINARY_GENERATORS, *[_draw_with_nan, _draw_with_infinity] * 3),
    "logits": (*_ORDINARY_GENERATORS, *[_draw_masked_logits] * 2),
    "ties": (*_ORDINARY_GENERATORS, *[_draw_ties] * 2),
    "kinks": (*_ORDINARY_GENERATORS, *[_draw_breakpoints] * 2),
    "shifts": _ORDINARY_GENERATORS,
    "near one": (*_ORDINARY_GENERATORS, *[_draw_near_one] * 6),
}
"""The generators for each value of `Op.domain`. Repeats add weight."""


@cache
def get_boundary_values(dtype: DType) -> Vector:
    """Return the values of a real or integer dtype at which arithmetic changes its behaviour."""
    if not dtype.is_floating:
        low, high = dtype.min_value, dtype.max_value
        integers = {low, low + 1, high, high - 1, high // 2, high // 2 + 1, -1, 0, 1, 2}
        integers |= {
            sign * (2**bits + offset)
            for bits in (7, 8, 11, 16, 24, 31, 32, 53)
            for offset in (0, 1)
            for sign in (1, -1)
        }
        return np.array(sorted(value for value in integers if low <= value <= high), dtype.numpy)
    high, low, epsilon = dtype.max_value, dtype.smallest_normal, dtype.epsilon
    magnitudes = [0, 1, inf, high, high / 2, low, low / 2, low * epsilon, epsilon / 2, 1 + epsilon]
    magnitudes += [1 - epsilon / 2, 1 / epsilon, 2 / epsilon, 0.5, 2, 2 * sqrt(high), sqrt(low) / 2]
    magnitudes += [0.5 - epsilon / 4, 1.5, 2.5, 1 / epsilon - 0.5, 1 / epsilon + 1]
    magnitudes += [log(high) - 0.25, log(high) + 0.5, -log(low) + 2, 1e4]
    negatives = [-float(magnitude) for magnitude in magnitudes]
    return np.array([nan, *magnitudes, *negatives]).astype(dtype.numpy)


def _draw_block_mask(source: ChoiceSource, count: int) -> Vector:
    """Return a mask that is true on a prefix or a suffix, as padding and attention masks are."""
    false_count = source.random.choice((1, 1, count // 2, source.random.randrange(count)))
    return (np.arange(count) < count - false_count)[:: source.random.choice((1, 1, -1))].copy()


def _draw_with_specials(source: ChoiceSource, dtype: DType, count: int, specials: Vector) -> Vector:
    """Return ordinary numbers, of which one, some or all are replaced by `specials`."""
    random = source.random
    values = _cast_values(random.choice(_ORDINARY_GENERATORS)(source, dtype, count), dtype)
    is_special = source.numpy_random.random(count) < random.choice((0, 0.2, 0.5, 0.8, 1))
    if random.random() < 0.15:
        is_special = _draw_block_mask(source, count)
    is_special[random.choice((0, -1, random.randrange(count)))] = True
    return np.where(is_special, _draw_from_pool(source, specials, count), values)


def _draw_with_boundary_values(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    pool_size = source.random.choice((1, 2, 4, 16))
    specials = _draw_from_pool(source, get_boundary_values(dtype), pool_size)
    return _draw_with_specials(source, dtype, count, specials)


def _draw_with_nans(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    return _draw_with_specials(source, dtype, count, np.array([nan]).astype(dtype.numpy))


def _draw_with_one_infinity(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    specials = [source.random.choice((inf, -inf, -inf))]
    return _draw_with_specials(source, dtype, count, np.array(specials).astype(dtype.numpy))


def _draw_with_non_finite(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    specials = source.random.choice(([inf, -inf], [inf, -inf, 0], [nan, inf, -inf, 0]))
    return _draw_with_specials(source, dtype, count, np.array(specials).astype(dtype.numpy))


def _draw_with_signed_zeros(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    return _draw_with_specials(source, dtype, count, np.array([0.0, -0.0]).astype(dtype.numpy))


def _draw_bit_patterns(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    values = np.frombuffer(source.random.randbytes(count * dtype.numpy.itemsize), dtype.numpy)
    if not dtype.is_floating:
        return values
    # No dialect specifies signalling NaNs, so each NaN is made quiet.
    return np.where(np.isnan(values), np.copysign(nan, values), values)


def _draw_constant(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    generator = source.random.choice((_draw_normal, _draw_log_uniform, _draw_with_boundary_values))
    return np.repeat(generator(source, dtype, 1), count)


def _draw_adjacent_values(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return numbers that differ only in their last bits, and so are equal in a narrower dtype."""
    if dtype.is_floating:
        centre = _draw_normal(source, dtype, 1)
        return centre * (1 + dtype.epsilon * _draw_indices(source, 4, count))
    offsets = _draw_indices(source, 4, count).astype(dtype.numpy)
    low, high = np.array([dtype.min_value, dtype.max_value], dtype.numpy)
    return source.random.choice((low + offsets, high - offsets))


def _draw_large_mean(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return a small spread far from zero, which a one-pass formula loses by cancellation."""
    mean = dtype.epsilon ** -source.random.uniform(0.4, 0.8) * source.random.choice((1, -1))
    return mean + source.numpy_random.standard_normal(count)


def _draw_extreme_magnitude(source: ChoiceSource, dtype: DType, count: int) -> Vector:
    """Return numbers that are all very large, or all very small."""
    random = source.random
    if not dtype.is_floating:  # Every low bit is in use, which a conversion to floats loses.
        return _draw_bit_patterns(source, dtype, count) >> random.randrange(1, dtype.bits // 4 + 1)
    high, low = dtype.max_value, dtype.smallest_normal
    scale = random.choice((high, sqrt(high), sqrt(high) / 16, low, sqrt(low), log(high) * 1.1))
    signs = random.choice((1, -1, _draw_signs(source, count)))
    return scale * signs * (0.5 + source.numpy_random.random(count) / 2)


_SPECIAL_INTEGER_GENERATORS: Sequence[ValueGenerator] = (
    *[_draw_with_boundary_values] * 2,
    _draw_bit_patterns,
    _draw_constant,
    _draw_adjacent_values,
    _draw_ties,
    _draw_extreme_magnitude,
)
_SPECIAL_FLOAT_GENERATORS = (
    *_SPECIAL_INTEGER_GENERATORS,
    *[_draw_with_nans, _draw_with_one_infinity] * 2,
    _draw_with_non_finite,
    _draw_with_signed_zeros,
    *[_draw_large_mean] * 2,
    _draw_extreme_magnitude,
)


def _get_generators(dtype: DType, special: bool, domain: str) -> Sequence[ValueGenerator]:
    specials = _SPECIAL_FLOAT_GENERATORS if dtype.is_floating else _SPECIAL_INTEGER_GENERATORS
    return specials if special else _DOMAIN_GENERATORS[domain]


@cache
def _get_value_classes(dtype: DType, special: bool, domain: str) -> dict[str, ValueGenerator]:
    """Return the generators for `dtype` by their names in a covering design."""
    generators = () if dtype.kind is Kind.BOOL else _get_generators(dtype, special, domain)
    return name_generators(generators)


def _draw_vector(
    source: ChoiceSource,
    dtype: DType,
    count: int,
    special: bool,
    domain: str,
    value_class: str | None = None,
) -> Vector:
    """Return `count` elements of any dtype from one value generator, by default a random one."""
    random = source.random
    if dtype.kind is Kind.BOOL:
        return source.numpy_random.random(count) < random.choice((0.5, 0.5, 0.1, 0.9, 0, 1))
    if dtype.kind is Kind.COMPLEX:
        parts = [
            _draw_vector(source, dtype.real, count, special, domain, value_class),
            _draw_vector(source, dtype.real, count, special and random.random() < 0.5, domain),
        ]
        random.shuffle(parts)
        return np.stack(parts, axis=1).view(dtype.numpy).reshape(-1)
    generator = random.choice(_get_generators(dtype, special, domain))
    if value_class:
        generator = _get_value_classes(dtype, special, domain)[value_class]
    elif special and count == 1 and random.random() < 0.5:
        generator = _draw_with_boundary_values
    return _cast_values(generator(source, dtype, count), dtype)


def _draw_outlier_index(source: ChoiceSource, count: int) -> int:
    """Return an index at which loops go wrong: an end, a block boundary or a random one."""
    block_size = 2 ** source.random.randrange(2, max(count.bit_length(), 3))
    indices = (0, count - 1, count - 1, count - count % block_size, block_size, block_size - 1)
    return min(source.random.choice((*indices, source.random.randrange(count))), count - 1)


def _draw_long_vector(
    source: ChoiceSource,
    dtype: DType,
    count: int,
    special: bool,
    domain: str,
    value_class: str | None = None,
) -> Vector:
    """Return many elements with few distinct values, most often such that the result is exact."""
    random = source.random
    kind = value_class or random.choice(_SPECIAL_LONG_KINDS if special else _ORDINARY_LONG_KINDS)
    if domain == "near one" and random.random() < 0.6 and not special:
        kind = "signs"
    if kind == "pool":
        pool = _draw_vector(source, dtype, _VALUE_POOL_SIZE, special, domain)
        return _draw_from_pool(source, pool, count)
    if kind == "block" or (domain == "logits" and random.random() < 0.2):
        if special:
            fill_value = _draw_vector(source, dtype, 1, True, domain)
        else:
            fill_value = _cast_values(np.array([-inf]), dtype)
        pool = _draw_vector(source, dtype, _VALUE_POOL_SIZE, False, "any")
        unmasked_values = _draw_from_pool(source, pool, count)
        return np.where(_draw_block_mask(source, count), fill_value, unmasked_values)
    values: Vector
    if kind == "sparse":
        # A sum of two terms has a tight bound at any length, so a narrow accumulator shows.
        values = np.zeros(count, dtype.numpy)
        indices = [_draw_outlier_index(source, count) for _ in range(2)]
        values[indices] = _draw_vector(source, dtype, 2, False, domain)
        return values

    if kind == "integers":
        magnitudes = _draw_indices(source, 3, count) + 1
        values = magnitudes * random.choice((1, 1, -1, _draw_signs(source, count)))
    elif kind == "bimodal":
        offsets_from_middle = np.arange(count) - count // 2
        values = source.numpy_random.permutation(offsets_from_middle >= random.randrange(2)) * 2
    elif kind == "signs":
        values = _draw_signs(source, count)
    else:
        values = np.full(count, 1 if kind == "ones" else random.choice((0, 1, 1, -1, 2)))
    values = _cast_values(values, dtype)
    if dtype.kind is Kind.COMPLEX and random.random() < 0.5:
        values = values * _draw_from_pool(source, np.array([1, 1j, -1j], dtype.numpy), count)

    has_outlier = kind != "bimodal" and (kind != "ones" or domain == "near one")
    if has_outlier:
        outlier_choices = (2, 3) if kind == "signs" else (0, 5, -5, 4)
        outlier = _cast_values(np.array([random.choice(outlier_choices)]), dtype)
        if special:
            outlier = _draw_vector(source, dtype, 1, True, domain)
        for _ in range(random.choice((1, 1, 2))):
            values[_draw_outlier_index(source, count)] = outlier[0]
    return values


def _draw_value_pool(source: ChoiceSource, dtype: DType, special: bool, domain: str) -> Vector:
    """Return the few values that a large operand of an elementwise op consists of."""
    pool = _draw_vector(source, dtype, _VALUE_POOL_SIZE, special, domain).copy()
    if special and source.random.random() < 0.7:
        pool[:-3] = _draw_from_pool(source, get_boundary_values(dtype.real), _VALUE_POOL_SIZE - 3)
        if dtype.is_floating:  # These four are tried at every length, whatever else was drawn.
            pool[:4] = nan, inf, -inf, -0.0
    return pool


def draw_array(
    source: ChoiceSource,
    dtype: DType,
    shape: Shape,
    *,
    along: Sequence[int] | None = None,
    domain: str = "any",
    special: bool = False,
    repeat_values: bool = True,
) -> Array:
    """Return an array for an op that works on slices `along` some axes, or else on elements.

    With `special` it holds NaN, infinities, extremes and ties. With `repeat_values`, a large array
    consists of few distinct values or slices.
    """
    size = prod(shape)
    if not size:
        return Array(dtype, shape, np.empty(0, dtype.numpy))
    is_one_vector = size <= MAX_DISTINCT_ELEMENTS or not repeat_values
    classes: Sequence[str] = ()
    if is_one_vector:
        classes = [*_get_value_classes(dtype, special, domain)]
    elif along is not None and prod(shape[axis] for axis in along) > MAX_DISTINCT_ELEMENTS:
        classes = [*dict.fromkeys(_SPECIAL_LONG_KINDS if special else _ORDINARY_LONG_KINDS)]
    value_class = source.select_value_class(
        Factor.VALUES if is_one_vector else Factor.LONG_VALUES, classes
    )
    if source.skips_elements:
        return Array(dtype, shape, np.zeros(size, dtype.numpy))
    with np.errstate(all="ignore"):
        if is_one_vector:
            flat = _draw_vector(source, dtype, size, special, domain, value_class)
            if size >= _MIN_MIXED_SIZE and source.random.random() < _MIXED_PROBABILITY:
                flat = flat.copy()
                # Each group is whole slices, so that the first keeps the selected class.
                slice_indices = compute_slice_offsets(shape, along or ())
                groups = np.array_split(slice_indices, min(len(slice_indices), 3))[1:]
                # Most faults of integer code need an extreme value, or the low bits of a large one.
                is_special_integer = special and dtype.kind is Kind.INTEGER
                names = _EXTREME_INTEGER_CLASSES if is_special_integer else (None, None)
                for indices, name in zip(groups, names, strict=False):
                    values = _draw_vector(source, dtype, indices.size, special, domain, name)
                    flat[indices.reshape(-1)] = values
            return Array(dtype, shape, flat)
        if along is None:
            pool = _draw_value_pool(source, dtype, special, domain)
            return Array(dtype, shape, _draw_from_pool(source, pool, size))
        slice_indices = compute_slice_offsets(shape, along)
        slice_count, length = slice_indices.shape
        draw_row = _draw_vector if length <= MAX_DISTINCT_ELEMENTS else _draw_long_vector
        row_count = max(1, min(slice_count, 5, max(2, _MAX_DISTINCT_SLICE_ELEMENTS // length)))
        row_classes = [value_class, *[None] * (row_count - 1)]
        rows = np.stack(
            [draw_row(source, dtype, length, special, domain, name) for name in row_classes]
        )
    # The last slice is unique, which exposes a loop that stops early or reuses an earlier slice.
    row_indices = _draw_indices(source, max(row_count - 1, 1), slice_count)
    row_indices[-row_count:] = range(row_count)
    flat = np.empty(size, dtype.numpy)
    flat[slice_indices] = rows[row_indices]
    return Array(dtype, shape, flat)
