"""The enumerated calls of the special functions: sweeps of their values and derivatives."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from random import Random

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, float64
from opconform.oracle.evaluation.call import Call, Gradient
from opconform.oracle.ops.special import SPECIAL_FUNCTIONS
from opconform.oracle.tensors.array import Array
from opconform.strategies.case import make_call
from opconform.strategies.enumerated.elementwise import enumerate_elementwise_calls
from opconform.strategies.enumerated.enumeration import Enumeration
from opconform.strategies.generation.context import Args
from opconform.strategies.inputs import sweeps
from opconform.strategies.ops.special import limit_loop_length
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

SWEPT_OPS = frozenset({*SPECIAL_FUNCTIONS, "erf", "erfc", "lgamma"})

_CHUNK_LENGTH = 131
"""Every call of a sweep has this many elements, so that a backend compiles one kernel per dtype.

The length leaves a tail after a vectorized loop.
"""
_COARSENESS_BY_BITS = {64: 1, 32: 2, 16: 32}
"""Multiplies the steps of the lattices. A band is wider in a dtype with a narrower range."""
_GRADIENT_COARSENESS = 24
_DERIVATIVE_POINTS = (0, 1e-9, -1e-3, 0.5, 1, -1, 2, -2.5, 9, -9.25, 30, -30.5)
_DERIVATIVE_PAIRS = tuple(product((0, 1, 2, 30), (0, 0.5, 1, 25)))


def _get_option_sets(signature: Signature) -> list[Args]:
    """Return each value of polygamma's `n`, and no options for any other op."""
    names = signature.required
    return [{name: n} for name in names for n in signature.op.choices[name].valid] or [{}]


def _split_into_calls(signature: Signature, dtype: DType, points: sweeps.Floats) -> Iterator[Args]:
    """Yield the operands for `points`, interleaved so that each call spans their whole range."""
    rows = points.reshape(len(points), -1)
    chunk_count = -(-len(rows) // _CHUNK_LENGTH)
    for offset in range(chunk_count):
        with np.errstate(over="ignore"):
            columns = np.resize(rows[offset::chunk_count], (_CHUNK_LENGTH, rows.shape[1])).T
            arrays = [Array.from_numpy(column.astype(dtype.numpy)) for column in columns]
        yield dict(zip(signature.op.operands, arrays, strict=True))


def _make_sweeps(
    signature: Signature, dtype: DType, coarseness: float, random: Random
) -> tuple[list[Args], list[Args]]:
    """Return the calls on the critical points, and those on lattices of this `coarseness`."""
    generator = np.random.default_rng(random.getrandbits(64))
    if len(signature.op.operands) == 2:  # the pairs avoid long loops by construction
        critical_pairs = sweeps.make_critical_pairs(dtype, generator)
        dense_pairs = sweeps.make_dense_pairs(dtype, generator, coarseness)
        return (
            list(_split_into_calls(signature, dtype, critical_pairs)),
            list(_split_into_calls(signature, dtype, dense_pairs)),
        )
    critical, dense = (
        [
            limit_loop_length(signature.op.name, args)
            for args in _split_into_calls(signature, dtype, points)
        ]
        for points in (
            sweeps.make_critical_points(dtype),
            sweeps.make_dense_points(dtype, generator, coarseness),
        )
    )
    return critical, dense


def _enumerate_values(signature: Signature, random: Random) -> Enumeration:
    """Return the sweeps in each floating dtype, and the extreme integers and Python scalars."""
    op, option_sets = signature.op, _get_option_sets(signature)
    family = enumerate_elementwise_calls(signature, Scenario.SPECIAL, random)
    integer_tables = [
        args for args in family.required if not args[op.operands[0]].dtype.is_floating
    ]
    scalar_calls = [args for args in family.sampled if float in map(type, args.values())]
    required: list[Args] = []
    sampled = [
        limit_loop_length(op.name, args) | random.choice(option_sets)
        for args in (*integer_tables, *scalar_calls[random.randrange(7) :: 7])
    ]
    for dtype in (dtype for dtype in signature.accepts if dtype.is_floating):
        for options in [random.choice(option_sets)] if dtype.is_half else option_sets:
            coarseness = len(option_sets) * _COARSENESS_BY_BITS[dtype.bits]
            critical, dense = _make_sweeps(signature, dtype, coarseness, random)
            is_required = not dtype.is_half and options is option_sets[0]
            (required if is_required else sampled).extend(args | options for args in critical)
            sampled += (args | options for args in dense)
    return Enumeration(required, sampled)


def _enumerate_gradients(signature: Signature, random: Random) -> Enumeration:
    """Return coarser sweeps, in the dtypes whose backward pass has a tight bound."""
    sampled: list[Args] = []
    for dtype in signature.accepts:
        if dtype.is_floating and not dtype.is_half:
            options = random.choice(_get_option_sets(signature))
            critical, dense = _make_sweeps(signature, dtype, _GRADIENT_COARSENESS, random)
            sampled += (args | options for args in (*critical, *dense))
    return Enumeration(sampled=sampled)


def enumerate_special_function_calls(
    signature: Signature, scenario: Scenario, fraction: float, random: Random
) -> list[Call]:
    """Return the required calls of a cell, and about `fraction` of its other enumerated calls."""
    op = signature.op
    if scenario is Scenario.SPECIAL:
        required, sampled, _ = _enumerate_values(signature, random)
    elif scenario is Scenario.GRADIENT:
        required, sampled, _ = _enumerate_gradients(signature, random)
    else:
        required, sampled, _ = enumerate_elementwise_calls(signature, scenario, random)
        fraction *= op.call_count_factor
    selected = (*required, *(args for args in sampled if random.random() < fraction))
    calls = [make_call(op, args) for args in selected]
    if scenario is not Scenario.GRADIENT:
        return calls
    return [
        replace(call, gradient=Gradient(signature.get_differentiable_operands(call)))
        for call in calls
    ]


def sweep_derivatives(signature: Signature, scenario: Scenario) -> list[Call]:
    """Return, for each mode of `scenario`, a call at points where derivatives often degenerate."""
    op = signature.op
    if op.name not in SPECIAL_FUNCTIONS or float64 not in signature.accepts:
        return []
    points = _DERIVATIVE_POINTS if len(op.operands) == 1 else _DERIVATIVE_PAIRS
    columns = np.array(points, float).reshape(len(points), -1).T
    arrays = (Array.from_numpy(column.copy()) for column in columns)
    call = make_call(
        op, dict(zip(op.operands, arrays, strict=True)) | _get_option_sets(signature)[0]
    )
    inputs = signature.get_differentiable_operands(call)
    return [
        replace(call, gradient=Gradient(inputs, mode=mode))
        for mode in SCENARIO_SPECS[scenario].modes
    ]
