"""The enumerated calls of elementwise ops: each pair of dtypes, and of special values."""

from collections.abc import Iterator
from itertools import cycle, product
from math import inf, log, nan, prod, sqrt
from random import Random

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.enumerated.enumeration import Enumeration
from opconform.strategies.generation.context import Args, get_promotable_types
from opconform.strategies.inputs.elements import get_boundary_values
from opconform.strategies.scenarios import Scenario

SPECIAL_VALUES = (
    nan,
    *(sign * magnitude for magnitude in (inf, 0.0, 1.0, 0.5, 2.0, 3.0) for sign in (1, -1)),
)
"""One value of each class that the standard's special cases distinguish, such as odd integers."""
_MAX_UNGROUPED_LENGTH = 100


def _make_promotion_calls(signature: Signature) -> Iterator[Args]:
    """Yield each pair of dtypes, and each dtype with each kind of Python scalar on either side."""

    def make_vector(dtype: DType, *values: int) -> Array:
        return Array(dtype, (len(values),), np.array(values).astype(dtype.numpy))

    for dtype in signature.accepts:
        other_dtypes, scalar_kinds = get_promotable_types(signature, dtype)
        x1, x2 = make_vector(dtype, 7, 2), make_vector(dtype, 1, 2)
        if signature.rule.mixes_dtypes:
            yield from ({"x1": x1, "x2": make_vector(other, 1, 2)} for other in other_dtypes)
        for name, kind in product(signature.rule.scalars, scalar_kinds):
            yield {"x1": x1, "x2": x2, name: (True, 2, 1.5, 1 + 2j)[kind]}


def _make_integer_tables(signature: Signature, dtype: DType) -> Iterator[list[Array]]:
    """Yield tables, one vector per operand, with every combination of extreme and small integers.

    An element for which the call may raise or crash hides all the others, so an op that has such
    elements gets tables without them.
    """
    op, low, high = signature.op, dtype.min_value, dtype.max_value
    small_values = (value for value in (-6, -1, 0, 1, 2, 5, 12) if value >= low)
    values = sorted({low, low + 1, high - 1, high, *small_values})
    valid_shifts = [value for value in values if 0 < value < dtype.bits]
    valid_divisors = [value for value in values if value]
    for other_values in [valid_shifts, valid_divisors] if op.may_raise_per_element else [values]:
        columns = zip(*product(values, *[other_values] * (len(op.operands) - 1)), strict=True)
        yield [Array.from_numpy(np.array(column, dtype.numpy)) for column in columns]


def _make_floating_table(signature: Signature, dtype: DType) -> list[Array]:
    """Return one vector per operand, which together have every combination of special values."""
    operand_count = len(signature.op.operands)
    values = [*SPECIAL_VALUES, -nan] if signature.op.nan_signs else [*SPECIAL_VALUES]
    if dtype.kind is Kind.COMPLEX:
        parts = values if operand_count == 1 else [nan, inf, -0.0, 1.0]
        values = np.array(list(product(parts, parts))).view(complex)[:, 0].tolist()
    elif operand_count == 1:
        values += get_boundary_values(dtype).astype(float).tolist()
    columns = np.array(list(product(values, repeat=operand_count))).T.astype(dtype.numpy)
    return [Array(dtype, column.shape, column.copy()) for column in columns]


def _get_mode_options(signature: Signature) -> list[Args]:
    """Return no option, and each string that an option accepts, since each selects a kernel."""
    modes = dict.fromkeys(
        (name, value)
        for name in signature.parameters
        if name in signature.op.choices
        for value in signature.op.choices[name].valid
        if isinstance(value, str)
    )
    return [{}, *({name: value} for name, value in modes)]


def _make_python_scalar_calls(signature: Signature, dtype: DType) -> Iterator[Args]:
    """Yield all boundary values with each special Python scalar, which may take a fast path."""
    if dtype.kind is Kind.REAL and Kind.REAL in get_promotable_types(signature, dtype)[1]:
        x = Array.from_numpy(get_boundary_values(dtype))
        for name, value in product(signature.rule.scalars, SPECIAL_VALUES):
            yield {"x1": x, "x2": x, name: value}


def _make_complex_boundary_values(dtype: DType) -> Array:
    """Return values near 0 and the branch points, and where a square or exponential overflows."""
    low, high = dtype.real.smallest_normal, dtype.real.max_value
    magnitudes = [1, low / 4, sqrt(low) / 2, dtype.epsilon / 2, log(high) + 0.5, 2 * sqrt(high)]
    pairs = product([*magnitudes, *(-magnitude for magnitude in magnitudes)], magnitudes)
    return Array.from_numpy(np.array([complex(*pair) for pair in pairs], dtype.numpy))


def _make_short_calls(vectors: dict[str, Array], length: int) -> Iterator[Args]:
    """Split `vectors` into calls that are too short for vectorized code.

    Each element of a short table gets its own call, alternately on 0-d arrays and of shape (1,).
    """
    shapes: list[Shape] = [(), (1,)] if length <= _MAX_UNGROUPED_LENGTH else [(), (3,), (1,), (3,)]
    start = 0
    for shape in cycle(shapes):
        start = min(start, length - prod(shape))
        stop = start + prod(shape)
        yield {name: Array(x.dtype, shape, x.flat[start:stop]) for name, x in vectors.items()}
        if (start := stop) == length:
            return


def _enumerate_special_values(signature: Signature) -> Enumeration:
    operands = signature.op.operands
    required: list[Args] = []
    sampled: list[Args] = []
    for dtype in (dtype for dtype in signature.accepts if dtype.kind is not Kind.BOOL):
        if len(operands) == 2:
            sampled += _make_python_scalar_calls(signature, dtype)
        elif dtype.kind is Kind.COMPLEX:
            sampled.append({"x": _make_complex_boundary_values(dtype)})
        if dtype.is_floating:
            tables = [_make_floating_table(signature, dtype)]
        else:
            tables = list(_make_integer_tables(signature, dtype))
        for table in tables:
            vectors = dict(zip(operands, table, strict=True))
            # Repeated, so that each value is in the body of a vectorized loop, whatever its tail.
            doubled = {name: Array.from_numpy(np.tile(x.flat, 2)) for name, x in vectors.items()}
            required += [doubled | options for options in _get_mode_options(signature)]
            if dtype.kind is Kind.REAL or len(operands) == 1:
                sampled += _make_short_calls(vectors, table[0].flat.size)
    return Enumeration(required, sampled)


def enumerate_elementwise_calls(
    signature: Signature, scenario: Scenario, random: Random
) -> Enumeration:
    """Return the promotion table of a binary op, or the special values of a unary or binary op."""
    operands = signature.op.operands
    if scenario is Scenario.BASIC and operands == ("x1", "x2"):
        return Enumeration(sampled=list(_make_promotion_calls(signature)))
    if scenario is Scenario.SPECIAL and operands in (("x",), ("x1", "x2")):
        return _enumerate_special_values(signature)
    return Enumeration()
