"""Finding the known failure that matches a violation."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.violation import HypotheticalViolation, Violation
from opconform.conformance.execution.prepared_case import PreparedCase, PreparedRequest
from opconform.conformance.known_failures.conditions import reads_variable
from opconform.conformance.known_failures.elements import Operands, iterate_wrong_elements
from opconform.conformance.known_failures.file import KnownFailure
from opconform.conformance.known_failures.variables import FailureVariables
from opconform.conformance.known_failures.violation_variables import TraitExpectations
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.tensors.array import Offsets
from opconform.oracle.traits import Traits
from opconform.strategies.scenarios import Scenario

_MAX_SPLIT_DEPTH = 4


class KnownFailureMatcher:
    """Matches the violations of one op under one scenario."""

    def __init__(
        self,
        signature: Signature,
        traits: Traits,
        known_failures: Sequence[KnownFailure],
        scenario: Scenario | None,
    ) -> None:
        """`known_failures` may be of any op. Without a `scenario`, none matches this op."""
        self._signature, self._trait_expectations = signature, TraitExpectations(signature, traits)
        self._all_entries = known_failures
        self._op_entries = [
            entry
            for entry in known_failures
            if signature.op.name in entry.ops and scenario and entry.applies_to_scenario(scenario)
        ]

    def get_variables(
        self, prepared: PreparedRequest, response: Response, violation: Violation
    ) -> FailureVariables:
        return FailureVariables(
            self._signature, self._trait_expectations, prepared, response, violation
        )

    def find_match(
        self, prepared: PreparedRequest, response: Response, violation: Violation
    ) -> KnownFailure | None:
        """Return an entry that matches `violation`, provided that every wrong element has one."""
        if not self._op_entries:
            return None
        return _match_entries(self._op_entries, self.get_variables(prepared, response, violation))

    def find_view_match(self, view_op: str, kind: str, dtype_name: str) -> KnownFailure | None:
        """Return an entry that matches a broken view operation.

        Entries with a `when` expression are skipped: it reads the arguments of an op, and reading
        a view back calls no op.
        """
        for entry in self._all_entries:
            applies = not entry.when and entry.applies_to_scenario(Scenario.NONCONTIGUOUS)
            if applies and entry.matches(view_op, kind, dtype_name):
                return entry
        return None

    def find_memory_corrupting_case(self, prepared_cases: Sequence[PreparedCase]) -> int | None:
        """Return the index of the first case that matches an entry with `corrupts_memory`.

        The process must be replaced after that case, because heap corruption may crash any later
        call, whose input no entry can describe. The condition is evaluated before the call, so
        only its variables about the input have values.
        """
        entries = [entry for entry in self._op_entries if entry.corrupts_memory]
        for index, prepared in enumerate(prepared_cases):
            for entry in entries:
                violation = HypotheticalViolation(entry.kind)
                variables = self.get_variables(prepared, Response("crash"), violation)
                if _match_entries([entry], variables):
                    return index
        return None


def _match_entries(
    entries: Sequence[KnownFailure], variables: FailureVariables
) -> KnownFailure | None:
    op, kind, dtype_name = variables.prepared.op, variables.violation.kind, variables.dtype_name
    entries = [entry for entry in entries if entry.matches(op, kind, dtype_name)]
    if not entries:
        return None
    matches = [_match_group(entries, variables) for _ in variables.iterate_groups()]
    return matches[0] if all(matches) else None


def _match_group(
    entries: Sequence[KnownFailure], variables: FailureVariables
) -> KnownFailure | None:
    """Return an entry for the selected elements: as a group, or else one element at a time."""
    indices = variables.indices
    group_entries = [entry for entry in entries if not reads_variable(entry.when, "element")]
    split_depth = _MAX_SPLIT_DEPTH if len(group_entries) > 1 else 0
    match = _match_elements(group_entries, variables, indices, split_depth)
    if match or len(group_entries) == len(entries):
        return match
    for index, candidates in iterate_wrong_elements(variables, indices):
        variables.indices = index
        if not (match := _match_element(entries, variables, candidates)):
            break
    return match


def _match_element(
    entries: Sequence[KnownFailure], variables: FailureVariables, candidates: Iterable[Operands]
) -> KnownFailure | None:
    """Return an entry whose condition holds with one of `candidates` as the variable `element`."""
    for operands in candidates:

        def get_value(name: str, operands: Operands = operands) -> Any:
            return operands if name == "element" else variables.get_value(name)

        if match := next((entry for entry in entries if entry.evaluate_condition(get_value)), None):
            return match
    return None


def _match_elements(
    entries: Sequence[KnownFailure], variables: FailureVariables, indices: Offsets, split_depth: int
) -> KnownFailure | None:
    """Return an entry whose condition holds for the wrong elements at `indices`.

    One entry may describe the small elements and another the large ones. So if none describes them
    all, they are split by magnitude, up to `split_depth` times.
    """
    variables.indices = indices
    match = next(
        (entry for entry in entries if entry.evaluate_condition(variables.get_value)), None
    )
    if match or not split_depth or indices.size < 2:
        return match
    magnitudes = np.log1p(abs(variables.expected_elements))
    is_small = magnitudes <= (magnitudes.min() + magnitudes.max()) / 2
    if is_small.all() or not is_small.any():
        return None
    match = _match_elements(entries, variables, indices[is_small], split_depth - 1)
    if match and _match_elements(entries, variables, indices[~is_small], split_depth - 1):
        return match
    return None
