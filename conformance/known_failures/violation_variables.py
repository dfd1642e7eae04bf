"""The `when` variables that describe a violation and its wrong elements.

`CONDITION_VARIABLES` has the name and description of the variable that each function computes.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.comparator import ResultComparator
from opconform.conformance.comparison.violation import Mismatch, Violation
from opconform.conformance.execution.prepared_case import PreparedRequest
from opconform.conformance.known_failures.call_variables import CallVariables
from opconform.conformance.known_failures.conditions import VALUE_CLASSES
from opconform.oracle.acceptance import Acceptance
from opconform.oracle.acceptance.interval import IntervalAcceptance
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import Kind, float64
from opconform.oracle.evaluation.call import Call
from opconform.oracle.evaluation.expectation import Expectation, compute_expectation
from opconform.oracle.tensors.array import Array, Offsets
from opconform.oracle.tensors.indexing import broadcast_shapes, compute_broadcast_offsets
from opconform.oracle.tensors.tensor import OneOf
from opconform.oracle.traits import Traits

_SUM_ULPS = 16


def _classify_elements(elements: NDArray[Any]) -> NDArray[Any]:
    """Return each element's index in VALUE_CLASSES."""
    numbers = elements.astype(complex)
    return np.where(np.isnan(numbers), 3, 2 * np.isinf(numbers) + (numbers == 0))


class TraitExpectations:
    """The expected results of a call if the backend declared one more trait.

    Those of the latest call are cached, since it fails in each of its layouts.
    """

    def __init__(self, signature: Signature, traits: Traits) -> None:
        self._signature, self._traits = signature, traits
        self._call: Call | None = None
        self._expectations: dict[str, Expectation] = {}

    def get_expectation(self, call: Call, trait: str) -> Expectation:
        if call is not self._call:
            self._call, self._expectations = call, {}
        if trait not in self._expectations:
            declared: dict[str, Any] = {trait: True}
            traits = replace(self._traits, **declared)
            self._expectations[trait] = compute_expectation(self._signature, call, traits)
        return self._expectations[trait]


class ViolationVariables(CallVariables):
    """A violation, with a selection of its wrong elements for the variables to describe.

    `indices` are the selected elements, and `classes` is their expected and their actual class.
    """

    def __init__(
        self,
        signature: Signature,
        trait_expectations: TraitExpectations,
        prepared: PreparedRequest,
        response: Response,
        violation: Violation,
    ) -> None:
        super().__init__(signature, prepared, response)
        self._trait_expectations, self.violation = trait_expectations, violation
        self.classes = "", ""
        self.indices = violation.mismatch.indices if violation.mismatch else np.empty(0, np.intp)
        self._wrong_indices_by_trait: dict[str, Offsets] = {}

    def iterate_groups(self) -> Iterator[None]:
        """Select, in turn, the wrong elements of each pair of expected and actual classes."""
        for classes, indices in self._groups.items():
            self.classes, self.indices = classes, indices
            yield

    @cached_property
    def _groups(self) -> dict[tuple[str, str], Offsets]:
        if not (mismatch := self.violation.mismatch):
            return {("", ""): self.indices}
        indices = mismatch.indices
        expected, actual = (
            _classify_elements(side[indices])
            for side in (mismatch.acceptance.nominal, mismatch.actual.flat)
        )
        pairs = expected * len(VALUE_CLASSES) + actual
        groups = [np.flatnonzero(pairs == pair) for pair in np.flatnonzero(np.bincount(pairs))]
        return {
            (VALUE_CLASSES[expected[group[0]]], VALUE_CLASSES[actual[group[0]]]): indices[group]
            for group in sorted(groups, key=lambda group: group[0])
        }

    @property
    def acceptance(self) -> Acceptance:
        return self.prepared.expectation.outputs[self.violation.output_index or 0]

    @property
    def mismatch(self) -> Mismatch:
        """Raises LookupError, which makes a condition false, if no element is wrong."""
        if not self.violation.mismatch:
            raise LookupError(f"a violation of kind {self.violation.kind!r} has no wrong elements")
        return self.violation.mismatch

    @property
    def expected_elements(self) -> NDArray[Any]:
        return self.mismatch.acceptance.nominal[self.indices].astype(complex)

    @property
    def actual_elements(self) -> NDArray[Any]:
        return self.mismatch.actual.flat[self.indices].astype(complex)

    def is_correct_with(self, trait: str) -> bool:
        """Return whether declaring the half-precision `trait` would accept the elements."""
        involved = [self.call.args.get("dtype"), *(array.dtype for array in self.inputs)]
        if not (self.indices.size and any(dtype and dtype.is_half for dtype in involved)):
            return False
        if trait not in self._wrong_indices_by_trait:
            self._wrong_indices_by_trait[trait] = self._find_wrong_indices(trait)
        return not np.isin(self.indices, self._wrong_indices_by_trait[trait]).any()

    def _find_wrong_indices(self, trait: str) -> Offsets:
        comparator = ResultComparator(self._trait_expectations.get_expectation(self.call, trait))
        response = self.response
        if self.violation.in_destination:
            response = response._replace(outputs=response.written)
        for violation in comparator.find_violations(self.prepared, response):
            if violation.mismatch and violation.output_index == self.violation.output_index:
                return violation.mismatch.indices
        return np.empty(0, np.intp)


def get_symptom(variables: ViolationVariables) -> str:
    """Describe the violation without the numbers that differ from call to call."""
    if variables.violation.mismatch:
        return "expected {}, got {}".format(*variables.classes)
    return variables.violation.get_symptom()


def get_absolute_error(variables: ViolationVariables) -> float:
    if not variables.violation.mismatch:
        return inf
    expected = variables.mismatch.acceptance.nominal[variables.indices]
    if expected.dtype.kind in "iu":  # float64 cannot hold the difference of two large integers
        actual = variables.mismatch.actual.flat[variables.indices]
        differences = np.maximum(actual, expected) - np.minimum(actual, expected)
        return float(differences.view(f"u{differences.itemsize}").max())
    return float(abs(variables.actual_elements - variables.expected_elements).max())


def get_relative_error(variables: ViolationVariables) -> float:
    if not variables.violation.mismatch:
        return inf
    expected = variables.expected_elements
    return float((abs(variables.actual_elements - expected) / abs(expected)).max())


def get_excess(variables: ViolationVariables) -> float:
    """Return the greatest error as a multiple of its bound, or inf if the violation has no error.

    The bound is at least 1 ULP, or 1 for integers. An infinity counts as the dtype's largest
    value, and a NaN component as no error, since the symptom already distinguishes those.
    """
    violation, outputs = variables.violation, variables.response.outputs
    if violation.residual:
        arrays = [output for output in outputs if isinstance(output, Array)]
        ratio = np.float64(violation.residual.evaluate(arrays)) / violation.residual.limit
        return float(np.fmin(ratio, float64.max_value))
    if not (
        violation.mismatch
        and isinstance(acceptance := violation.mismatch.acceptance, IntervalAcceptance)
    ):
        return get_absolute_error(variables)
    dtype = acceptance.dtype.real
    expected, actual = (
        np.stack([side.real, side.imag], axis=1).clip(dtype.min_value, dtype.max_value)
        for side in (variables.expected_elements, variables.actual_elements)
    )
    ulp = np.fmax(np.fmax.reduce(abs(expected), axis=1), dtype.smallest_normal) * dtype.epsilon
    bound = np.fmax(acceptance.error[variables.indices].max(axis=1), ulp)
    return float(np.nan_to_num(abs(actual - expected) / bound[:, None]).max())


def is_at_extreme(variables: ViolationVariables) -> bool:
    return _all_have_operand(
        variables,
        lambda x: ~np.isfinite(x.flat) if x.dtype.is_floating else x.flat == x.dtype.min_value,
    )


def is_at_zero(variables: ViolationVariables) -> bool:
    return _all_have_operand(
        variables,
        lambda x: (x.flat.real == 0) | (x.flat.imag == 0) & (x.dtype.kind is Kind.COMPLEX),
    )


def _all_have_operand(
    variables: ViolationVariables, predicate: Callable[[Array], NDArray[Any]]
) -> bool:
    """Return whether, for each wrong element, a broadcast operand satisfies `predicate`."""
    operands = [x if isinstance(x, Array) else Array.from_numpy(x) for x in variables.operands]
    result_shape = variables.acceptance.output.shape
    shape = broadcast_shapes(result_shape, *(x.shape for x in operands))
    mask = np.any(
        [predicate(x)[compute_broadcast_offsets(x.shape, shape)] for x in operands], axis=0
    )
    # An element of a gradient sums over all the indices that it was broadcast to.
    indices = compute_broadcast_offsets(result_shape, shape)[mask]
    return bool(variables.indices.size and np.isin(variables.indices, indices).all())


def get_min_exponent(variables: ViolationVariables) -> float:
    """Return the minimum, over the wrong elements, of the largest last operand broadcast to each.

    A negative operand counts as inf, so that one comparison tests for both ends of a range.
    """
    last, result_shape = variables.arrays[-1], variables.acceptance.output.shape
    shape = broadcast_shapes(result_shape, *(array.shape for array in variables.arrays))
    exponents = np.where(last.flat < 0, inf, last.flat)[
        compute_broadcast_offsets(last.shape, shape)
    ]
    max_exponents = np.zeros(prod(result_shape))
    np.maximum.at(max_exponents, compute_broadcast_offsets(result_shape, shape), exponents)
    return float(max_exponents[variables.indices].min())


def is_at_kink(variables: ViolationVariables) -> bool:
    mismatch = variables.violation.mismatch
    elements = (
        [mismatch.acceptance.output.get_element(index) for index in variables.indices]
        if mismatch
        else []
    )
    return bool(elements) and all(
        isinstance(element, OneOf) and element.rigid for element in elements
    )


def is_at_singular_matrix(variables: ViolationVariables) -> bool:
    operand = variables.first_operand
    rows, columns = operand.shape[-2:]
    matrices = operand.flat.astype(complex).reshape(-1, rows, columns)
    matrix_indices = np.unique(
        variables.indices // (variables.mismatch.actual.flat.size // len(matrices))
    )
    if not np.isfinite(matrices[matrix_indices]).all():
        return False
    singular_values = np.linalg.svd(matrices[matrix_indices], compute_uv=False)
    tolerance = max(rows, columns) * operand.dtype.epsilon * singular_values[:, 0]
    underflows = np.log(singular_values).sum(axis=1) < np.log(operand.dtype.smallest_normal)
    return bool(((singular_values[:, -1] <= tolerance) | underflows).all())


def is_reordered(variables: ViolationVariables) -> bool:
    expected, actual = (
        np.sort(side.astype(complex))
        for side in (variables.mismatch.acceptance.nominal, variables.mismatch.actual.flat)
    )
    return np.array_equal(expected, actual, equal_nan=True)


def has_same_sum(variables: ViolationVariables) -> bool:
    expected, actual = (
        side.astype(complex)
        for side in (variables.mismatch.acceptance.nominal, variables.mismatch.actual.flat)
    )
    dtype = variables.mismatch.actual.dtype
    relative_tolerance = _SUM_ULPS * dtype.epsilon if dtype.is_floating else 0
    return bool(
        abs(actual.sum() - expected.sum()) <= relative_tolerance * abs(expected).sum() < inf
    )


def is_from_storage(variables: ViolationVariables) -> bool:
    storages = [
        operand.storage.flat.astype(complex) for operand in variables.prepared.request.operands
    ]
    stored, actual = np.concatenate(storages), variables.actual_elements
    return bool((np.isin(actual, stored) | np.isnan(actual) & np.isnan(stored).any()).all())


def is_unwritten(variables: ViolationVariables) -> bool:
    operands = zip(
        variables.prepared.request.operands, variables.prepared.operand_layouts, strict=True
    )
    destinations = [(operand, layout) for operand, layout in operands if operand.written]
    operand, (_, shape, layout) = destinations[variables.violation.output_index or 0]
    initial = operand.storage.flat[
        layout.compute_storage_indices(shape).reshape(-1)[variables.indices]
    ]
    return np.array_equal(initial.astype(complex), variables.actual_elements, equal_nan=True)
