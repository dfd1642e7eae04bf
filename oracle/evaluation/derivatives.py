"""Forward-mode and second derivatives, from the same tape as the gradient.

A second derivative is a forward-mode pass over a tape that has also recorded the inner pass.
Reverse over reverse computes the same numbers as forward over reverse, since the Hessian is
symmetric and the adjoint of a cotangent is a tangent. So one pass gives the bounds of both.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from opconform.oracle.acceptance.interval import IntervalAcceptance
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Call, Gradient
from opconform.oracle.evaluation.forward_mode import propagate_tangents
from opconform.oracle.evaluation.gradients import (
    ForwardPass,
    add_rearrangement_error,
    backpropagate,
    make_gradient_element,
    record_forward_pass,
)
from opconform.oracle.evaluation.plan import Plan
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.folds import total
from opconform.oracle.modes import Mode
from opconform.oracle.registry import Op
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    Scalar,
    add_storage_error,
    get_finite_magnitude,
    real_part,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY, ZERO, get_current_arithmetic
from opconform.oracle.scalar.tape import SubgradientMode
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import repeat_first_slice
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor

_ROLL_PER_PASS = 5
"""Offsets `Gradient.values`, so that the seeds of the two passes differ."""


class Derivatives(NamedTuple):
    seeds: list[list[Array]]
    """The tangents or cotangents of each pass, the inner pass first."""
    results: list[IntervalAcceptance]
    may_raise: bool


class _Nodes(NamedTuple):
    """The elements of one array on the tape."""

    dtype: DType
    shape: Shape
    scalars: Sequence[Scalar]


def _make_hermitian(values: np.ndarray) -> np.ndarray:
    """Return the Hermitian matrices that have the lower triangles of `values`."""
    lower = np.tril(values, -1)
    return np.asarray(lower + lower.conj().swapaxes(-1, -2) + np.triu(np.tril(values.real)))


class _SeedSource:
    """Makes the tangents and cotangents of a call, in the order in which a backend gets them."""

    def __init__(self, forward: ForwardPass, gradient: Gradient) -> None:
        self._forward, self._gradient = forward, gradient
        self.passes: list[list[Array]] = []

    def start_pass(self) -> None:
        self.passes.append([])

    def add_seed(self, dtype: DType, shape: Shape, *, is_hermitian: bool = False) -> _Nodes:
        """Add a seed to the current pass, and return its elements."""
        gradient, index = self._gradient, sum(map(len, self.passes))
        if not gradient.given:
            array = self._generate_array(dtype, shape, is_hermitian)
        elif index < len(gradient.given) and gradient.given[index].shape == shape:
            array = gradient.given[index]
        else:
            raise Invalid(f"the tangent or cotangent at index {index} must have shape {shape}")
        self.passes[-1].append(array)
        scalars = self._forward.converter.convert(array, dtype).scalars
        return _Nodes(dtype, shape, list(map(add_storage_error, scalars)))

    def _generate_array(self, dtype: DType, shape: Shape, is_hermitian: bool) -> Array:
        offset = _ROLL_PER_PASS * (len(self.passes) - 1) + len(self.passes[-1])
        values = np.roll(self._gradient.values, -offset)
        if dtype.kind is Kind.COMPLEX:
            values = values + 1j * np.roll(values, 3)
        array = Array(dtype, shape, np.resize(values, prod(shape)).astype(dtype.numpy))
        array = repeat_first_slice(array, [len(shape) + axis for axis in self._gradient.repeated])
        if is_hermitian:
            return Array(dtype, shape, _make_hermitian(array.flat.reshape(shape)).reshape(-1))
        return array

    def add_input_tangents(self) -> list[_Nodes]:
        is_hermitian = self._forward.tape.has_hermitian_input
        return [
            self.add_seed(array.dtype, array.shape, is_hermitian=is_hermitian)
            for array in self._forward.inputs
        ]


def _pair_with_leaves(forward: ForwardPass, tangents: Sequence[_Nodes]) -> dict[Scalar, Scalar]:
    """Return the tangent of each leaf, given one array of tangents for each input."""
    return {
        leaf: tangents[input_index].scalars[index]
        for leaf, (input_index, index) in forward.located_leaves
    }


def _read_tangent(tangents: dict[Scalar, Scalar], node: Scalar) -> Scalar:
    """Return the tangent of `node`. It is unconstrained unless `node` is certainly finite."""
    if not node.is_finite or node.may_overflow or node.error == INFINITY:
        return ANY_VALUE
    return tangents.get(node, to_scalar(0))


def _read_tangents(tangents: dict[Scalar, Scalar], arrays: Sequence[_Nodes]) -> list[_Nodes]:
    return [
        nodes._replace(scalars=[_read_tangent(tangents, node) for node in nodes.scalars])
        for nodes in arrays
    ]


def _compute_gradients(
    forward: ForwardPass, outputs: Sequence[_Nodes], cotangents: Sequence[_Nodes]
) -> list[_Nodes]:
    """Run a backward pass that the tape records, and return the gradient of each input."""
    seeds = [
        pair
        for output, cotangent in zip(outputs, cotangents, strict=True)
        for pair in zip(output.scalars, cotangent.scalars, strict=True)
    ]
    leaves = [leaf for leaf, _ in forward.located_leaves]
    terms = defaultdict(list)
    for (_, location), g in zip(
        forward.located_leaves, backpropagate(forward.tape, seeds, leaves, None), strict=True
    ):
        terms[location].append(g)
    return [
        _Nodes(x.dtype, x.shape, [total(terms[input_index, index]) for index in range(x.flat.size)])
        for input_index, x in enumerate(forward.inputs)
    ]


def _compute_second_derivatives(
    forward: ForwardPass, outputs: list[_Nodes], gradient: Gradient, source: _SeedSource
) -> list[_Nodes]:
    tape, mode = forward.tape, gradient.mode
    if mode.is_inner_forward:
        inner_seeds = source.add_input_tangents()
    else:
        inner_seeds = [source.add_seed(output.dtype, output.shape) for output in outputs]
    varies_seeds = gradient.varies_seeds and mode is not Mode.REVERSE_OVER_REVERSE
    if varies_seeds:
        tape.leaves.update(node for seed in inner_seeds for node in seed.scalars)
    if mode.is_inner_forward:
        inner_tangents = propagate_tangents(tape, _pair_with_leaves(forward, inner_seeds), None)
        inner_results = _read_tangents(inner_tangents, outputs)
    else:
        inner_results = _compute_gradients(forward, outputs, inner_seeds)

    source.start_pass()
    outer_seeds = _pair_with_leaves(forward, source.add_input_tangents())
    for seed in inner_seeds if varies_seeds else ():
        is_hermitian = tape.has_hermitian_input and mode.is_inner_forward
        tangent = source.add_seed(seed.dtype, seed.shape, is_hermitian=is_hermitian)
        outer_seeds |= zip(seed.scalars, tangent.scalars, strict=True)
    tangents = propagate_tangents(tape, outer_seeds, SubgradientMode.NONE)
    if mode is Mode.REVERSE_OVER_REVERSE:
        # The gradient with respect to a cotangent is the tangent of its output.
        return _read_tangents(tangents, inner_results + outputs)
    return _read_tangents(tangents, inner_results)


def _finish_elements(nodes: _Nodes, normwise_ulps: float, may_be_nonfinite: bool) -> list[Scalar]:
    """Return the elements of a result, with the errors that the tape does not model."""
    scalars = nodes.scalars if nodes.dtype.kind is Kind.COMPLEX else map(real_part, nodes.scalars)
    elements = list(map(add_rearrangement_error, scalars))
    if not (normwise_ulps or may_be_nonfinite):
        return elements
    magnitude = max((get_finite_magnitude(x.value) for x in elements), default=ZERO)
    error = normwise_ulps * get_current_arithmetic().epsilon * magnitude
    return [
        Scalar(x.value, x.error + error, x.may_be_nonfinite or may_be_nonfinite, x.may_overflow)
        for x in elements
    ]


def _may_spread_nan(op: Op, call: Call, outputs: Sequence[_Nodes]) -> bool:
    """Return whether a NaN may reach any second derivative, in a term whose other factor is 0."""
    if op.family is not ELEMENTWISE:
        return any(node.is_nan for output in outputs for node in output.scalars)
    # A derivative may be evaluated at a pole before its operand is broadcast to an empty shape.
    is_empty = not any(output.scalars for output in outputs)
    return is_empty and not all(array.flat.all() for _, array in call.iter_arrays())


def compute_derivatives(plans: Sequence[Plan], call: Call) -> Derivatives:
    """Return the expected results of `call` in any mode but `Mode.REVERSE`."""
    gradient = call.gradient
    assert gradient
    with record_forward_pass(plans, call) as forward:
        tape, source = forward.tape, _SeedSource(forward, gradient)
        outputs = [_Nodes(*output) for output in forward.outputs]
        if not outputs:
            raise Unspecified("the call has no floating output")
        source.start_pass()
        if gradient.mode is Mode.FORWARD:
            seeds = _pair_with_leaves(forward, source.add_input_tangents())

            def compute_tangents(subgradient_mode: SubgradientMode) -> list[_Nodes]:
                return _read_tangents(propagate_tangents(tape, seeds, subgradient_mode), outputs)

            ranges = defaults = compute_tangents(SubgradientMode.NONE)
            if tape.modes_seen:
                ranges = compute_tangents(SubgradientMode.KINKS_AND_TIES)
        else:
            ranges = defaults = _compute_second_derivatives(forward, outputs, gradient, source)

        spreads_nan = gradient.mode.is_second_order and _may_spread_nan(plans[0].op, call, outputs)
        finish = partial(
            _finish_elements, normwise_ulps=tape.normwise_ulps, may_be_nonfinite=spreads_nan
        )
        results = []
        for default, subgradient_range in zip(defaults, ranges, strict=True):
            range_scalars = default_scalars = finish(default)
            if subgradient_range is not default:
                range_scalars = finish(subgradient_range)
            elements: list[OutputElement] = list(
                map(make_gradient_element, default_scalars, range_scalars)
            )
            results.append(
                IntervalAcceptance.from_output(
                    OutputTensor(default.shape, elements),
                    default.dtype,
                    faithful=default.dtype.is_half,
                )
            )
    return Derivatives(source.passes, results, tape.may_raise)
