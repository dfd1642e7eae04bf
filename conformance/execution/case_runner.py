"""Running prepared cases on a backend, and comparing each response with the expected result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opconform.backends.worker.client import Backend
from opconform.backends.worker.protocol import BackendCapabilities, Response
from opconform.conformance.comparison.comparator import ResultComparator
from opconform.conformance.comparison.violation import Violation
from opconform.conformance.execution.prepared_case import PreparedCase


class CaseResult(NamedTuple):
    prepared: PreparedCase
    response: Response
    violations: list[Violation]


@dataclass(frozen=True)
class CaseRunner:
    backend: Backend
    capabilities: BackendCapabilities
    half_inexact_factor: float | None = None
    """See `ResultComparator`."""

    def run_cases(
        self,
        prepared_cases: Sequence[PreparedCase],
        timeouts: float | list[float],
        while_waiting: Callable[[], None] | None = None,
    ) -> Iterator[CaseResult]:
        """Yield the results up to the first crash, hang or device-side assertion.

        `while_waiting` is called once, after the requests have been sent.
        """
        requests = [prepared.request for prepared in prepared_cases]
        comparator = None
        for index, response in enumerate(
            self.backend.stream_responses(requests, timeouts, while_waiting)
        ):
            prepared = prepared_cases[index]
            if comparator is None or comparator.expectation is not prepared.expectation:
                comparator = self.make_comparator(prepared)
            yield CaseResult(prepared, response, comparator.find_violations(prepared, response))

    def make_comparator(self, prepared: PreparedCase) -> ResultComparator:
        return ResultComparator(
            prepared.expectation,
            has_views=self.capabilities.views,
            can_detect_aliasing=self.capabilities.can_detect_aliasing,
            half_inexact_factor=self.half_inexact_factor,
        )

    def renew_process_if_cheap(self) -> None:
        """Replace the backend's process, unless the backend is slow to start."""
        if not self.capabilities.declaration.slow_start:
            self.backend.prefork_child()
