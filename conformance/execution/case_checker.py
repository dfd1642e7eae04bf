"""Checking the cases of one op: prepare them, run them, and match known failures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opconform.backends.worker.client import DEVICE_ASSERTION, Backend
from opconform.backends.worker.protocol import BackendCapabilities, Response
from opconform.conformance.comparison.violation import HypotheticalViolation, Violation
from opconform.conformance.execution.case_runner import CaseRunner
from opconform.conformance.execution.device_assertions import DeviceAssertionBudget
from opconform.conformance.execution.prepared_case import (
    PreparedCase,
    PreparedRequest,
    prepare_case,
    prepare_cases,
)
from opconform.conformance.execution.support import OpSupport
from opconform.conformance.execution.timeouts import TimeoutPolicy
from opconform.conformance.known_failures.file import KnownFailure
from opconform.conformance.known_failures.matching import KnownFailureMatcher
from opconform.conformance.known_failures.variables import FailureVariables
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.evaluation.call import Call
from opconform.reports.results import FindingKind
from opconform.strategies.case import Case, get_first_operand
from opconform.strategies.scenarios import Scenario


@dataclass(frozen=True)
class Failure:
    """A violation, with its request, its response and the known failure that matches it."""

    prepared: PreparedRequest
    response: Response
    violation: Violation
    known_failure: KnownFailure | None

    @property
    def identity(self) -> tuple[str, KnownFailure | None]:
        """Equal for the failures that count as the same one."""
        return self.violation.kind, self.known_failure


@dataclass(frozen=True)
class CaseFailure(Failure):
    prepared: PreparedCase


class CheckedCase(NamedTuple):
    prepared: PreparedCase
    response: Response
    failures: list[CaseFailure]


class CaseChecker:
    """Connects the components that check one op on one backend, for the duration of a cell."""

    def __init__(
        self,
        backend: Backend,
        capabilities: BackendCapabilities,
        signature: Signature,
        timeout: float,
        *,
        known_failures: Sequence[KnownFailure] = (),
        scenario: Scenario | None = None,
        half_inexact_factor: float | None = None,
    ) -> None:
        """Without a `scenario`, none of `known_failures` matches a case."""
        self.backend, self.capabilities, self.signature = backend, capabilities, signature
        self.support = OpSupport(capabilities, signature)
        self.runner = CaseRunner(backend, capabilities, half_inexact_factor)
        self.history: list[Case] = []
        """The cases that the backend's current process has run, also in the op's earlier cells."""
        self.timeouts = TimeoutPolicy(timeout)
        self.assertion_budget = DeviceAssertionBudget()
        self.matcher = KnownFailureMatcher(
            signature, capabilities.declaration.traits, known_failures, scenario
        )

    @property
    def compile_seconds(self) -> float:
        """The backend's typical time to compile a new call, or 0 if it does not compile."""
        return self.capabilities.declaration.compile_seconds

    def get_dtype_name(self, call: Call) -> str:
        """Return the dtype under which `call` is reported: that of its first data operand."""
        return get_first_operand(self.signature, call).dtype.name

    def prepare_cases(self, cases: Sequence[Case]) -> list[PreparedCase]:
        """Prepare `cases`, which are one call in several layouts."""
        return prepare_cases(self.signature, self.capabilities.declaration, cases)

    def prepare_case(self, case: Case, similar: PreparedCase | None = None) -> PreparedCase:
        """Prepare `case`. If `similar` has the same call, its expected result is reused."""
        if similar and similar.case.call is case.call:
            check_paths = self.capabilities.declaration.paths
            return prepare_case(self.signature, case, similar.expectation, check_paths=check_paths)
        return self.prepare_cases([case])[0]

    def check_case(self, case: Case) -> CheckedCase:
        return self.check_cases([self.prepare_case(case)])[0]

    def check_cases(
        self,
        prepared_cases: Sequence[PreparedCase],
        while_waiting: Callable[[], None] | None = None,
    ) -> list[CheckedCase]:
        """Return the results up to the first crash, hang or device-side assertion."""
        results = self.runner.run_cases(
            prepared_cases, self._get_timeouts(prepared_cases), while_waiting
        )
        checked_cases = []
        for prepared, response, violations in results:
            checked_cases.append(self._match_violations(prepared, response, violations))
            self._update_limits(checked_cases[-1])
        return checked_cases

    def check_response(self, prepared: PreparedCase, response: Response) -> CheckedCase:
        """Return the result of a case that the backend has already run."""
        violations = self.runner.make_comparator(prepared).find_violations(prepared, response)
        return self._match_violations(prepared, response, violations)

    def _match_violations(
        self, prepared: PreparedCase, response: Response, violations: Sequence[Violation]
    ) -> CheckedCase:
        failures = [self.match_violation(prepared, response, violation) for violation in violations]
        return CheckedCase(prepared, response, failures)

    def match_violation(
        self, prepared: PreparedCase, response: Response, violation: Violation
    ) -> CaseFailure:
        known_failure = self.matcher.find_match(prepared, response, violation)
        return CaseFailure(prepared, response, violation, known_failure)

    def get_variables(self, failure: Failure) -> FailureVariables:
        """Return the values that a `when` expression would read for `failure`."""
        return self.matcher.get_variables(failure.prepared, failure.response, failure.violation)

    def _get_timeouts(self, prepared_cases: Sequence[PreparedCase]) -> float | list[float]:
        if not self.timeouts.has_known_hangs:
            return self.timeouts.get_timeout()
        response, hang = Response("hang"), HypotheticalViolation(FindingKind.HANG)
        return [
            self.timeouts.get_timeout(self.matcher.find_match(prepared, response, hang))
            for prepared in prepared_cases
        ]

    def _update_limits(self, checked: CheckedCase) -> None:
        prepared, response, failures = checked
        self.timeouts.record_duration(response.seconds)
        if response.status == "hang":
            self.timeouts.record_hang(failures[0].known_failure)
        is_allowed_assertion = DEVICE_ASSERTION in response.message and not failures
        if is_allowed_assertion and self.capabilities.declaration.slow_start:
            self.assertion_budget.record_assertion(prepared.expectation)
