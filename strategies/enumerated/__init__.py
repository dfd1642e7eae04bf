"""Calls that are enumerated rather than drawn, so that no seed misses one of them."""

from random import Random

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.evaluation.call import Call
from opconform.oracle.families.declaration import (
    ELEMENTWISE,
    LINALG,
    QUANTILE,
    REDUCTION,
    SCAN,
    SLICEWISE,
)
from opconform.strategies.case import make_call
from opconform.strategies.enumerated.elementwise import enumerate_elementwise_calls
from opconform.strategies.enumerated.enumeration import Enumeration
from opconform.strategies.enumerated.gradients import enumerate_extreme_gradients
from opconform.strategies.enumerated.matrices import enumerate_matrix_calls
from opconform.strategies.enumerated.scalar_operands import enumerate_scalar_operand_calls
from opconform.strategies.enumerated.slices import (
    enumerate_quantile_calls,
    enumerate_scan_calls,
    enumerate_slice_calls,
)
from opconform.strategies.enumerated.special import SWEPT_OPS, enumerate_special_function_calls
from opconform.strategies.enumerated.wide_integers import enumerate_wide_integer_calls
from opconform.strategies.generation.registry import get_op_strategy
from opconform.strategies.scenarios import Scenario

_FAMILY_ENUMERATORS = {
    ELEMENTWISE: enumerate_elementwise_calls,
    REDUCTION: enumerate_slice_calls,
    SLICEWISE: enumerate_slice_calls,
    SCAN: enumerate_scan_calls,
    QUANTILE: enumerate_quantile_calls,
    LINALG: enumerate_matrix_calls,
}
_MIN_CALL_COUNT = 100
"""What a small profile keeps for an op that has only enumerated calls."""


def enumerate_calls(
    signature: Signature, scenario: Scenario, fraction: float, random: Random
) -> list[Call]:
    """Return the required calls of a cell, and about `fraction` of its other enumerated calls."""
    op, strategy, enumeration = signature.op, get_op_strategy(signature.op), Enumeration()
    if fraction and op.name in SWEPT_OPS:
        return enumerate_special_function_calls(signature, scenario, fraction, random)
    if scenario is Scenario.GRADIENT and fraction and not strategy:
        return list(enumerate_extreme_gradients(signature, random))
    if strategy and strategy.enumerate_all and scenario is Scenario.BASIC:
        enumeration = Enumeration(sampled=list(strategy.enumerate_all(signature)))
        fraction = max(fraction, _MIN_CALL_COUNT / max(len(enumeration.sampled), 1))
    elif fraction and op.family in _FAMILY_ENUMERATORS and (op.family is LINALG or not strategy):
        enumeration = _FAMILY_ENUMERATORS[op.family](signature, scenario, random)
    required, candidates, expensive = enumeration
    if fraction and scenario is Scenario.SPECIAL:
        wide = enumerate_wide_integer_calls(signature)
        required = [*required, *wide.required, *enumerate_scalar_operand_calls(signature)]
        candidates = [*candidates, *wide.sampled]
    if fraction and strategy and strategy.enumerate_required and scenario is Scenario.BASIC:
        required = [*required, *strategy.enumerate_required(signature)]
    if op.alias_of:  # The op that this is an alias of already runs the required calls.
        required, candidates = (), [*required, *candidates]
    sampled = [args for args in candidates if random.random() < fraction]
    selected = (*required, *sampled, *(expensive if fraction >= 1 else ()))
    return [make_call(op, args) for args in selected]
