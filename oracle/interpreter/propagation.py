"""Evaluation of one call whose operands have tolerances.

A formula propagates its operands' errors through arithmetic, but not through its branches. So the
call is evaluated again at the ends of the operands' intervals, which reveals any jump inside them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from opconform.oracle.dialects.extra_dtypes import get_extra_dtypes
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Call, iter_leaves
from opconform.oracle.evaluation.destinations import write_in_place
from opconform.oracle.evaluation.plan import Plan
from opconform.oracle.families.declaration import ELEMENTWISE, HISTOGRAM, LINALG
from opconform.oracle.interpreter.bounded_array import BoundedArray, compute_distances
from opconform.oracle.registry import FormulaResult
from opconform.oracle.scalar.precision import use_arithmetic
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits

Operands = Mapping[str, BoundedArray]
"""By the name of each array in a call."""


def make_plan(signature: Signature, call: Call, traits: Traits) -> Plan:
    """Return the plan of `call`. A compiler may multiply by a reciprocal, and so round twice."""
    extra = get_extra_dtypes(signature)
    for name, array in call.iter_arrays(signature.op.promoted_operands):
        if extra.is_optional and array.dtype in extra.dtypes:
            raise Unspecified(f"{call.op} may raise for {name} of {array.dtype}")
    plan = Plan.from_call(signature, call, traits)
    if Kind.COMPLEX in (dtype.kind for dtype in (plan.working, *plan.results)):
        raise Unspecified(f"{call.op} computes in a complex dtype, which programs do not have")
    return replace(plan, rounds_once=plan.op.family.exact)


def evaluate_plan(plan: Plan, *, inplace: bool) -> tuple[FormulaResult, list[BoundedArray]]:
    with use_arithmetic(plan.arithmetic):
        result = plan.evaluate_formula()
    if result.may_raise or result.residuals or result.get_example:
        raise Unspecified(f"{plan.op.name} may raise, or has no unique result")
    acceptances = [plan.build_acceptance(*item) for item in enumerate(result.outputs)]
    if inplace:
        acceptances = [write_in_place(plan, acceptance) for acceptance in acceptances]
    if any(acceptance.dtype.kind is Kind.COMPLEX for acceptance in acceptances):
        raise Unspecified(f"{plan.op.name} has a complex result, which programs do not have")
    outputs = [*map(BoundedArray.from_acceptance, acceptances)]
    if result.get_dependent_outputs:
        # These outputs depend on an order that the library chooses.
        with use_arithmetic(plan.arithmetic):
            open_indices = result.get_dependent_outputs([output.to_array() for output in outputs])
        for index in open_indices:
            outputs[index] = replace(outputs[index], tolerances=outputs[index].tolerances + np.inf)
    if plan.op.family.exact:
        # A compiler may skip the rounding of a cast or of a constant.
        outputs = [
            output.allow_rounding(everywhere=True)
            if _needs_rounding(plan, output.dtype)
            else output
            for output in outputs
        ]
    return result, outputs


def _needs_rounding(plan: Plan, dtype: DType) -> bool:
    """Return whether the floating `dtype` cannot represent some element of an operand."""
    if not dtype.is_floating:
        return False
    for operand in iter_leaves(plan.args[name] for name in plan.op.promoted_operands):
        if not (isinstance(operand, Array) and operand.dtype is dtype):
            values = np.array(operand.flat if isinstance(operand, Array) else [operand], float)
            if compute_distances(values, values.astype(dtype.numpy)).any():
                return True
    return False


def _iter_extreme_operands(plan: Plan, operands: Operands) -> Iterator[Operands]:
    """Yield the inexact operands, moved to the ends of their intervals and to likely poles."""
    inexact = {name: operand for name, operand in operands.items() if not operand.is_exact}
    if not inexact:
        return
    op = plan.op
    has_discrete_output = op.family is HISTOGRAM or not all(d.is_floating for d in plan.results)
    is_pointwise = op.family is ELEMENTWISE or op.family.exact
    is_promoted = all(name.partition("[")[0] in op.promoted_operands for name in inexact)
    # Two samples cannot show that no order of many elements changes, nor bound a condition number.
    if (has_discrete_output and not is_pointwise) or op.family is LINALG:
        raise Unspecified(f"{op.name} needs exact operands, and {', '.join(inexact)} is inexact")
    if not (is_promoted and plan.working.is_floating):
        raise Unspecified(f"{op.name} would drop the errors of {', '.join(inexact)}")
    directions: Sequence[Sequence[Any]]
    if op.family is ELEMENTWISE:
        directions = list(product((1, -1), repeat=len(inexact)))
    else:
        random = np.random.default_rng(0)
        signs = [random.choice((1, -1), operand.flat.size) for operand in inexact.values()]
        directions = [signs, [-sign for sign in signs]]
    for direction in directions:
        yield {
            name: replace(operand, flat=operand.flat + operand.tolerances * sign)
            for (name, operand), sign in zip(inexact.items(), direction, strict=True)
        }
    if op.family is ELEMENTWISE:
        yield from _iter_integer_operands(inexact)


def _iter_integer_operands(operands: Operands) -> Iterator[Operands]:
    """Yield each operand, moved to the integers in its intervals, where a function may have a pole.

    Both ends of an interval around a pole of `lgamma` have small values.
    """
    for name, operand in operands.items():
        integers = np.rint(operand.flat)
        is_moved = (integers != operand.flat) & (abs(integers - operand.flat) <= operand.tolerances)
        if is_moved.any():
            yield {name: replace(operand, flat=np.where(is_moved, integers, operand.flat))}


def _flip_zero_signs(plan: Plan, operands: Operands, computed: Collection[str]) -> Operands:
    """Return the `computed` operands that have zeros, with the sign of each zero flipped."""
    floating = {name: operands[name] for name in computed if operands[name].dtype.is_floating}
    if plan.op.nan_signs and any(np.isnan(x.flat).any() for x in floating.values()):
        raise Unspecified(f"{plan.op.name} reads the sign of a computed NaN")
    return {
        name: replace(x, flat=np.where(x.flat == 0, -x.flat, x.flat))
        for name, x in floating.items()
        if plan.op.family is ELEMENTWISE and not x.flat.all()
    }


def widen_to_extremes(
    plan: Plan,
    operands: Operands,
    outputs: Sequence[BoundedArray],
    evaluate: Callable[[Operands], Sequence[BoundedArray]],
    computed: Collection[str] = (),
) -> list[BoundedArray]:
    """Return `outputs`, widened to include what `evaluate` gives for other correct operands.

    `computed` names the operands in which the signs of zeros and NaNs are unspecified.
    """
    changes = [*_iter_extreme_operands(plan, operands), _flip_zero_signs(plan, operands, computed)]
    widened = list(outputs)
    for changed in filter(None, changes):
        samples = evaluate({**operands, **changed})
        if [sample.shape for sample in samples] != [output.shape for output in outputs]:
            raise Unspecified(f"the shape of the result of {plan.op.name} depends on rounding")
        for index, (output, sample) in enumerate(zip(widened, samples, strict=True)):
            if output.dtype.is_floating:
                distances = compute_distances(output.flat, sample.flat)
                distances[np.isinf(sample.tolerances)] = np.inf
            else:
                distances = np.where(output.flat == sample.flat, sample.tolerances, np.inf)
            widened[index] = replace(output, tolerances=np.maximum(output.tolerances, distances))
    return [
        new.allow_rounding() if new.dtype.is_floating and _has_grown(old, new) else new
        for old, new in zip(outputs, widened, strict=True)
    ]


def _has_grown(old: BoundedArray, new: BoundedArray) -> bool:
    return new is not old and bool((new.tolerances > old.tolerances).any())
