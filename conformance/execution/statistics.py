"""The counters and findings of one cell."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.accuracy import UlpErrorTracker
from opconform.conformance.comparison.comparator import CheckClass
from opconform.conformance.comparison.outputs import InexactViolation
from opconform.conformance.execution.prepared_case import PreparedCase
from opconform.conformance.findings.formatting import format_call
from opconform.conformance.known_failures.call_variables import find_strided_slots
from opconform.conformance.known_failures.file import KnownFailure
from opconform.reports.results import Coverage, Finding, Inexact
from opconform.strategies.case import Case


@dataclass
class CellStatistics:
    """The counters have the meanings that `reports.results.Cell` documents."""

    check_counts: Counter[str] = field(default_factory=Counter)
    """By dtype name."""
    class_counts: Counter[CheckClass] = field(default_factory=Counter)
    empty_count: int = 0
    size1_count: int = 0
    strided_count: int = 0
    fallback_count: int = 0
    worst_inexact: Inexact | None = None
    ulp_errors: UlpErrorTracker = field(default_factory=UlpErrorTracker)
    findings: list[Finding] = field(default_factory=list)
    unreproduced_hangs: list[Finding] = field(default_factory=list)
    """Hangs that do not fail this cell, but that count towards repeated hangs in the run."""
    matched_origins: set[str] = field(default_factory=set)
    """The origins of the known failures that matched a finding."""
    skip_reasons: list[str] = field(default_factory=list)
    """Why some calls were not checked."""
    run_cases: list[tuple[Case, bool]] = field(default_factory=list)
    """Each case that the backend ran, and whether it counts as a check."""
    coverage: Coverage | None = None

    def record_check(self, prepared: PreparedCase, response: Response, dtype_name: str) -> None:
        shapes = [operand.shape for operand in prepared.operand_layouts]
        extents = sum(shapes, ())
        self.check_counts[dtype_name] += 1
        self.empty_count += 0 in extents
        self.size1_count += 1 in extents or () in shapes
        self.strided_count += bool(find_strided_slots(prepared, response))
        self.fallback_count += response.fell_back
        self.ulp_errors.record(prepared.expectation, response)

    def record_inexact(
        self,
        prepared: PreparedCase,
        response: Response,
        violation: InexactViolation,
        dtype_name: str,
    ) -> None:
        accuracy = self.ulp_errors.record_mismatch(violation.mismatch)
        excess = accuracy.error / accuracy.bound if accuracy else violation.get_excess()
        worst = self.worst_inexact
        dtype_names = sorted({dtype_name, *(worst.dtypes if worst else ())})
        if not worst or excess > worst.excess:
            worst = Inexact(excess, format_call(prepared, response), violation.message)
        self.worst_inexact = replace(worst, dtypes=dtype_names)

    def add_finding(self, finding: Finding, known_failure: KnownFailure | None) -> None:
        self.findings.append(finding)
        if known_failure:
            self.matched_origins.add(known_failure.origin)
