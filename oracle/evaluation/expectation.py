"""The expected result of one call under one dialect. `compute_expectation` is the entry point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from opconform.oracle.acceptance import Acceptance
from opconform.oracle.acceptance.constraints import ResidualConstraint, SumConstraint
from opconform.oracle.acceptance.exact import ExactAcceptance
from opconform.oracle.acceptance.interval import IntervalAcceptance
from opconform.oracle.dense.bound import StatisticalBound
from opconform.oracle.dialects.rule import Destination
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import Kind
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Call
from opconform.oracle.evaluation.conversion import OperandConverter
from opconform.oracle.evaluation.derivatives import compute_derivatives
from opconform.oracle.evaluation.destinations import (
    DestinationSpec,
    cast_to_destination,
    make_destination_specs,
    write_in_place,
    write_to_destination,
)
from opconform.oracle.evaluation.gradients import compute_vjp
from opconform.oracle.evaluation.plan import Plan, split_foreach_call
from opconform.oracle.families.declaration import ELEMENTWISE, LINALG, QUERY, REDUCTION
from opconform.oracle.modes import Mode
from opconform.oracle.registry import Aliasing, FormulaResult
from opconform.oracle.scalar.bounded import ANY_VALUE_OR_ERROR
from opconform.oracle.scalar.precision import get_arithmetic, use_arithmetic
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.tensor import OutputTensor
from opconform.oracle.traits import Traits


@dataclass(frozen=True)
class Expectation:
    """The accepted values of each output, or the reason why the call has no correct result."""

    outputs: Sequence[Acceptance] = ()
    """The gradients, if the call requests them."""
    call_error: Invalid | Unspecified | None = None
    destinations: Sequence[DestinationSpec] = ()
    """The arrays to pass as `out=`."""
    cotangents: Sequence[Array] = ()
    """One for each floating output, if the call requests gradients."""
    seeds: Sequence[Sequence[Array]] = ()
    """In any mode but `Mode.REVERSE`, the tangents or cotangents of each pass, inner pass first."""
    sum_constraints: Sequence[SumConstraint] = ()
    may_raise: bool = False
    aliasing: Aliasing = Aliasing.NEVER
    residuals: Sequence[ResidualConstraint] = ()
    fields: tuple[str, ...] | None = None
    """If not None, the outputs must be returned as a tuple with these field names."""
    query_result: tuple[Any] | None = None
    """The value that a query op must return, wrapped in a tuple because it may be None."""
    get_example: Callable[[], Sequence[Acceptance]] | None = None
    """Returns one set of correct outputs, if only residuals or shapes constrain `outputs`."""
    get_dependent_outputs: Callable[[Sequence[Array]], Sequence[Acceptance]] | None = None
    """For outputs that must agree: maps a backend's outputs to the revised acceptances."""
    checks_leading_digit: bool = False
    """An element without a correct digit is inexact, even if it is within its bound."""
    statistical_bound: StatisticalBound | None = None
    """If set, it decides whether the values are correct, and `outputs` only describe them."""

    @cached_property
    def is_informative(self) -> bool:
        """Whether a comparison can detect a wrong result."""
        if self.query_result or self.get_example or not self.outputs:
            return True
        return any(output.is_informative for output in self.outputs)


def compute_expectation(signature: Signature, call: Call, traits: Traits) -> Expectation:
    """Evaluate `call` in the oracle. An invalid or unspecified call sets `call_error`."""
    try:
        if signature.op.family is QUERY:
            return _expect_query_result(signature, call)
        with np.errstate(all="ignore"):
            plans = [Plan.from_call(*item, traits) for item in split_foreach_call(signature, call)]
            if call.statistical:
                return _expect_within_statistical_bound(plans[0])
            if call.gradient and call.gradient.mode is not Mode.REVERSE:
                seeds, derivatives, may_raise = compute_derivatives(plans, call)
                return Expectation(derivatives, seeds=seeds, may_raise=may_raise)
            if call.gradient:
                cotangents, gradients, constraints = compute_vjp(plans, call)
                return Expectation(
                    gradients,
                    cotangents=cotangents,
                    sum_constraints=constraints,
                    checks_leading_digit=_has_one_term_per_gradient(signature, call),
                )
            parts = [_expect_outputs(plan, call) for plan in plans]
    except (Invalid, Unspecified) as error:
        if call.gradient and not call.gradient.given:
            return Expectation(call_error=Unspecified(f"there is no gradient, since {error}"))
        if isinstance(error, Invalid) and not signature.requires_exception(error):
            return Expectation(call_error=Unspecified(str(error)))
        return Expectation(call_error=error.with_traceback(None))
    if len(parts) == 1:
        return parts[0]
    outputs = [output for part in parts for output in part.outputs]
    return Expectation(outputs, may_raise=any(part.may_raise for part in parts))


def _has_one_term_per_gradient(signature: Signature, call: Call) -> bool:
    """Return whether no gradient is a sum, which may cancel, or is computed in half precision."""
    arrays = [array for _, array in call.iter_arrays()]
    return (
        signature.op.family is ELEMENTWISE
        and len({array.shape for array in arrays}) == 1
        and not any(array.dtype.is_half for array in arrays)
    )


def _expect_query_result(signature: Signature, call: Call) -> Expectation:
    op = signature.op
    args = {**signature.complete_arguments(call.args), "promote": signature.dialect.promote}
    result = op.formula(**{name: args[name] for name in (*op.operands, *op.options)})
    return Expectation(query_result=(result,))


def _expect_within_statistical_bound(plan: Plan) -> Expectation:
    bound = StatisticalBound(plan)
    # Shrinking may leave a call that reduces nothing.
    may_alias = plan.signature.dialect.lazy_copies and plan.args.get("along") == ()
    aliasing = Aliasing.MAY if may_alias else Aliasing.NEVER
    return Expectation(bound.build_acceptances(), aliasing=aliasing, statistical_bound=bound)


def _build_example_acceptances(
    plan: Plan, get_example: Callable[[], Sequence[OutputTensor]]
) -> list[Acceptance]:
    with use_arithmetic(plan.arithmetic):
        return [plan.build_acceptance(*item) for item in enumerate(get_example())]


def _expect_outputs(plan: Plan, call: Call) -> Expectation:
    """Return the expectation for a call that is not a gradient, a query or a foreach call."""
    with use_arithmetic(plan.arithmetic):
        result = plan.evaluate_formula()
    outputs = [plan.build_acceptance(*item) for item in enumerate(result.outputs)]
    destinations = make_destination_specs(outputs, call.out) if call.out else []
    if call.inplace:
        outputs = [write_in_place(plan, output) for output in outputs]
    elif destinations:
        try:
            pairs = zip(outputs, destinations, strict=True)
            outputs = [write_to_destination(plan, *pair) for pair in pairs]
        except (Invalid, Unspecified) as error:
            return Expectation(call_error=error.with_traceback(None), destinations=destinations)
    signature = plan.signature
    rank = max((len(array.shape) for _, array in call.iter_arrays()), default=0)
    may_return_input = signature.dialect.lazy_copies and plan.args.get("along") == ()
    may_alias = signature.rule.may_alias or may_return_input
    expectation = Expectation(
        outputs,
        destinations=destinations,
        may_raise=result.may_raise
        or plan.may_lack_kernel
        or _has_unspecified_matrix(plan, result)
        or rank > signature.dialect.max_required_rank,
        aliasing=result.aliasing or (Aliasing.MAY if may_alias else Aliasing.NEVER),
        residuals=result.residuals,
        fields=plan.op.fields if signature.rule.fields and not destinations else None,
        get_example=result.get_example
        and partial(_build_example_acceptances, plan, result.get_example),
    )
    if result.get_dependent_outputs or (plan.op.periodic and plan.working.kind is Kind.COMPLEX):
        get_outputs = partial(_get_dependent_outputs, plan, result, outputs)
        return replace(expectation, get_dependent_outputs=get_outputs)
    return expectation


def _has_unspecified_matrix(plan: Plan, result: FormulaResult) -> bool:
    """Return whether the result is unspecified for some matrices of a batch."""
    op = plan.op
    takes_matrices = op.family is LINALG or (op.family is REDUCTION and op.may_raise_per_element)
    return takes_matrices and any(ANY_VALUE_OR_ERROR in output.entries for output in result.outputs)


def _get_dependent_outputs(
    plan: Plan, result: FormulaResult, outputs: Sequence[Acceptance], actual: Sequence[Array]
) -> list[Acceptance]:
    """Return `outputs`, revised for the choices that a backend made in its `actual` outputs."""
    revised = list(outputs)
    if result.get_dependent_outputs:
        with use_arithmetic(plan.arithmetic):
            for index, output in result.get_dependent_outputs(actual).items():
                revised[index] = cast_to_destination(
                    plan.build_acceptance(index, output), outputs[index].dtype, Destination.CAST
                )
    elif isinstance(revised[0], IntervalAcceptance):
        revised[0] = revised[0].align_phase(actual[0])
    return revised


def expect_exact_arrays(*arrays: Array) -> Expectation:
    """Return the expectation that a call returns exactly these arrays."""
    converter = OperandConverter(Traits(), may_skip_rounding=False, componentwise=True)
    outputs: list[Acceptance] = []
    for array in arrays:
        dtype = array.dtype
        with np.errstate(all="ignore"), use_arithmetic(get_arithmetic(dtype, Traits())):
            output = converter.convert(array, dtype).to_output()
            if dtype.is_floating:
                outputs.append(IntervalAcceptance.from_output(output, dtype))
            else:
                outputs.append(ExactAcceptance.from_output(output, dtype, wraps=True))
    return Expectation(outputs)
