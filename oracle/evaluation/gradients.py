"""Vector-Jacobian products, by reverse-mode differentiation of the tape."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from opconform.oracle.acceptance.constraints import SumConstraint
from opconform.oracle.acceptance.interval import IntervalAcceptance
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Call, Gradient
from opconform.oracle.evaluation.conversion import OperandConverter
from opconform.oracle.evaluation.plan import Plan
from opconform.oracle.folds import total
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    Scalar,
    add_rounding_error,
    add_storage_error,
    real_part,
    to_scalar,
)
from opconform.oracle.scalar.precision import (
    INFINITY,
    get_arithmetic,
    get_current_arithmetic,
    use_arithmetic,
)
from opconform.oracle.scalar.subgradients import record_tie
from opconform.oracle.scalar.tape import SubgradientMode, Tape, record_tape
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import repeat_first_slice
from opconform.oracle.tensors.tensor import OneOf, OutputElement, OutputTensor, Tensor

REARRANGED_ULPS = 16
"""Allows for an equivalent form of a derivative, such as 1 / cosh² x for 1 − tanh² x."""

Seeds = Sequence[tuple[Scalar, Scalar]]
"""Each element of the outputs, with its cotangent."""

Location = tuple[int, int]
"""The index of an input, and the flat index of an element in it."""


class VectorJacobianProduct(NamedTuple):
    cotangents: list[Array]
    gradients: list[IntervalAcceptance]
    sum_constraints: list[SumConstraint]


class ForwardPass(NamedTuple):
    """The evaluation of a call, recorded on a tape."""

    tape: Tape
    converter: OperandConverter
    inputs: list[Array]
    located_leaves: list[tuple[Scalar, Location]]
    """An input has one leaf per element for each argument or list item that refers to it."""
    outputs: list[tuple[DType, Shape, list[Scalar]]]
    """The floating outputs."""


def _make_cotangent(gradient: Gradient, output_index: int, dtype: DType, shape: Shape) -> Array:
    """Return the caller's cotangent for an output, or generate one from `gradient.values`."""
    if gradient.given:
        if output_index >= len(gradient.given) or gradient.given[output_index].shape != shape:
            raise Invalid(f"floating output {output_index} needs a cotangent of shape {shape}")
        return gradient.given[output_index]
    values = np.roll(gradient.values, -output_index)
    if dtype.kind is Kind.COMPLEX:
        values = values + 1j * np.roll(values, 3)
    array = Array(dtype, shape, np.resize(values, prod(shape)).astype(dtype.numpy))
    return repeat_first_slice(array, [len(shape) + axis for axis in gradient.repeated])


@cache
def _get_backward_dtype(dtypes: tuple[DType, ...]) -> DType:
    """Return the least precise dtype; for mixed half dtypes, also with the narrowest range."""
    coarsest = min(dtypes, key=lambda dtype: dtype.precision)
    narrowest = min(dtypes, key=lambda dtype: dtype.max_exponent)
    if narrowest.max_exponent < coarsest.max_exponent:
        return narrowest.with_precision(coarsest.precision)
    return coarsest


def add_rearrangement_error(g: Scalar) -> Scalar:
    return add_rounding_error(g.value, g.error, REARRANGED_ULPS, g.may_be_nonfinite)


def backpropagate(
    tape: Tape, seeds: Seeds, leaves: Sequence[Scalar], mode: SubgradientMode | None
) -> list[Scalar]:
    """Run one backward pass over `tape`, and return the cotangent of each leaf.

    If `mode` is None, the tape records this pass too.
    """
    tape.subgradient_mode = mode
    contributions: defaultdict[Scalar, list[Scalar]] = defaultdict(list)

    def sum_contributions(node: Scalar) -> Scalar:
        terms = contributions[node]
        g = terms[0] if len(terms) == 1 else total(terms)
        return real_part(g) if g.is_complex and not node.is_complex else g

    for node, g in seeds:
        contributions[node].append(ANY_VALUE if node.is_nan or node.may_overflow else g)
    for result, pullback, operands, _ in reversed(list(tape.steps.values())):
        if result in contributions:
            cotangents = pullback(sum_contributions(result), result, *operands)
            for operand, g in zip(operands, cotangents, strict=True):
                contributions[operand].append(g)
    return list(map(sum_contributions, leaves))


def make_gradient_element(default: Scalar, subgradient_range: Scalar) -> OutputElement:
    """Accept the default gradient or any subgradient.

    An infinite derivative is unconstrained, because every library masks those differently.
    """
    if not (default.is_finite and subgradient_range.error < INFINITY):
        return ANY_VALUE
    if subgradient_range.error == default.error:
        return default
    return OneOf([default, subgradient_range], rigid=True)


def _merge_ties(ties: Sequence[Sequence[tuple[Scalar, int]]]) -> Iterator[dict[Scalar, int]]:
    """Merge the ties that have a leaf in common. Each result maps its leaves to their signs."""
    groups: dict[Scalar, dict[Scalar, int]] = {}
    for tie in ties:
        members = dict(tie)
        for leaf, _ in tie:
            members |= groups.get(leaf, {})
        groups |= dict.fromkeys(members, members)
    return iter({id(members): members for members in groups.values()}.values())


def _iter_sum_constraints(
    tape: Tape,
    locations: Mapping[Scalar, Location],
    with_kinks: Mapping[Location, Scalar],
    with_ties: Mapping[Location, Scalar],
) -> Iterator[SumConstraint]:
    """Yield, for each group of tied leaves, the sum that their gradients must have."""
    arithmetic = get_current_arithmetic()
    for members in _merge_ties(tape.ties):
        if members.keys() <= locations.keys():
            terms = [(*locations[leaf], sign) for leaf, sign in members.items()]
            expected = total([with_kinks[locations[leaf]] * sign for leaf, sign in members.items()])
            # Each term is rounded separately, however the sum is distributed.
            ranges = (with_ties[locations[leaf]] for leaf in members)
            magnitude = sum(abs(g.value) + g.error for g in ranges)
            error = expected.error + 4 * arithmetic.epsilon * magnitude
            error += len(terms) * arithmetic.underflow_error
            if expected.is_finite and error < INFINITY:
                yield SumConstraint(terms, float(expected.value), float(error))


@contextmanager
def record_forward_pass(plans: Sequence[Plan], call: Call) -> Iterator[ForwardPass]:
    """Evaluate `call` on a new tape, which stays current in the block along with its arithmetic.

    `plans` has one plan, or one per item of a foreach call.
    """
    assert call.gradient
    arrays, traits = dict(call.iter_arrays()), plans[0].traits
    if not (call.gradient.inputs and arrays.keys() >= set(call.gradient.inputs)):
        raise Unspecified(
            f"the gradient inputs {list(call.gradient.inputs)} must be a non-empty subset of "
            f"the arrays {list(arrays)}"
        )
    inputs = [arrays[name] for name in call.gradient.inputs]
    dtypes = [array.dtype for array in inputs] + [plan.working for plan in plans]
    if not all(dtype.is_floating for dtype in dtypes):
        raise Unspecified("integers have no gradient")
    # Autograd stores each step of a backward pass in a tensor, even in half precision.
    dtypes += [array.dtype for array in arrays.values() if array.dtype.is_floating]
    backward_dtype = _get_backward_dtype(tuple(dict.fromkeys(dtypes)))
    arithmetic = get_arithmetic(backward_dtype, replace(traits, accumulates_in_half=True))
    converter = OperandConverter(traits, may_skip_rounding=False, componentwise=True)
    conversions: list[list[Tensor]] = [[] for _ in inputs]

    def add_leaves(array: Array, tensor: Tensor) -> None:
        for candidate, tensors in zip(inputs, conversions, strict=True):
            if candidate is array:
                tensors.append(tensor)
                tape.leaves.update(tensor.scalars)

    with use_arithmetic(arithmetic), record_tape(call.gradient.mode) as tape:
        outputs = []
        for plan in plans:
            result = plan.evaluate_formula(add_leaves)
            if result.may_raise:
                raise Unspecified("the forward call may raise")
            for output_index, output in enumerate(result.outputs):
                if (dtype := plan.get_result_dtype(output_index)).is_floating:
                    elements = map(output.get_element, range(prod(output.shape)))
                    outputs.append((dtype, output.shape, list(map(_get_tape_node, elements))))
        located_leaves = [
            (leaf, (input_index, index))
            for input_index, tensors in enumerate(conversions)
            for tensor in tensors
            for index, leaf in enumerate(tensor.scalars)
        ]
        yield ForwardPass(tape, converter, inputs, located_leaves, outputs)


def compute_vjp(plans: Sequence[Plan], call: Call) -> VectorJacobianProduct:
    """Return the expected gradients. `plans` has one plan, or one per item of a foreach call."""
    assert call.gradient
    with record_forward_pass(plans, call) as (tape, converter, inputs, located_leaves, outputs):
        cotangents: list[Array] = []
        seeds: list[tuple[Scalar, Scalar]] = []
        for dtype, shape, nodes in outputs:
            cotangents.append(_make_cotangent(call.gradient, len(cotangents), dtype, shape))
            scalars = converter.convert(cotangents[-1], dtype).scalars
            seeds += zip(nodes, map(add_storage_error, scalars), strict=True)
        leaves = [leaf for leaf, _ in located_leaves]

        def compute_gradients(mode: SubgradientMode) -> dict[Location, Scalar]:
            terms = defaultdict(list)
            leaf_cotangents = map(add_rearrangement_error, backpropagate(tape, seeds, leaves, mode))
            for (_, location), g in zip(located_leaves, leaf_cotangents, strict=True):
                is_complex = inputs[location[0]].dtype.kind is Kind.COMPLEX
                terms[location].append(g if is_complex else real_part(g))
            return {
                location: gs[0] if len(gs) == 1 else total(gs) for location, gs in terms.items()
            }

        with_ties = with_kinks = default = compute_gradients(SubgradientMode.NONE)
        if SubgradientMode.KINKS in tape.modes_seen:
            with_ties = with_kinks = compute_gradients(SubgradientMode.KINKS)
        if SubgradientMode.KINKS_AND_TIES in tape.modes_seen:
            with_ties = compute_gradients(SubgradientMode.KINKS_AND_TIES)
        leaf_counts = Counter(location for _, location in located_leaves)
        locations = {leaf: at for leaf, at in located_leaves if leaf_counts[at] == 1}
        constraints = list(_iter_sum_constraints(tape, locations, with_kinks, with_ties))

    gradients = []
    for input_index, array in enumerate(inputs):
        elements = [
            make_gradient_element(default[input_index, index], with_ties[input_index, index])
            for index in range(array.flat.size)
        ]
        gradients.append(
            IntervalAcceptance.from_output(
                OutputTensor(array.shape, elements), array.dtype, faithful=array.dtype.is_half
            )
        )
    return VectorJacobianProduct(cotangents, gradients, constraints)


def _get_tape_node(element: OutputElement) -> Scalar:
    """Return the node that receives a cotangent. Of several correct values, any may receive it."""
    if isinstance(element, OneOf):
        return record_tie([to_scalar(option) for option in element.options], sums_to_one=False)
    return to_scalar(element)
