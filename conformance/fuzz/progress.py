"""The accumulated state of a fuzzing run, and its conversion to and from a results file."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from opconform.conformance.fuzz.batch import BatchReport
from opconform.conformance.fuzz.runner import ProgramRunner
from opconform.conformance.session.results import build_results
from opconform.reports.results import (
    PROGRAM_SCENARIO,
    Cell,
    Finding,
    ProgramCounts,
    Results,
    Status,
)

_PROFILE = "fuzz"


@dataclass
class FuzzProgress:
    counts: Counter[str] = field(default_factory=Counter)
    checks: Counter[tuple[str, str]] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    matched: set[tuple[str, str]] = field(default_factory=set)
    """Each op, with the origin of an entry that matched one of its findings."""
    findings: dict[str, Finding] = field(default_factory=dict)
    batches: set[int] = field(default_factory=set)

    @staticmethod
    def from_results(results: Results) -> "FuzzProgress":
        assert results.programs
        cells, fields = results.cells, asdict(results.programs)
        return FuzzProgress(
            Counter({name: value for name, value in fields.items() if isinstance(value, int)}),
            Counter({(c.op, dtype): count for c in cells for dtype, count in c.dtypes.items()}),
            Counter({cell.op: cell.fallback for cell in cells}),
            {(cell.op, origin) for cell in cells for origin in cell.matched},
            {finding.id: finding for finding in results.findings},
            set(results.programs.batches),
        )

    def add_batch(self, report: BatchReport) -> list[Finding]:
        """Add `report`, and return its findings that no earlier batch had."""
        self.batches.add(report.index)
        self.counts.update(report.counts)
        self.checks.update(report.checks)
        for (op, _), count in report.checks.items() if report.fell_back else ():
            self.fallbacks[op] += count
        new_findings = []
        for finding in report.findings:
            if earlier := self.findings.get(finding.id):
                self.findings[finding.id] = replace(earlier, failures=earlier.failures + 1)
                continue
            self.findings[finding.id] = finding
            new_findings.append(finding)
            if origin := report.matched.get(finding.id):
                self.matched.add((finding.op, origin))
        return new_findings

    def _build_cell(self, op: str, family: str, dtypes: dict[str, int]) -> Cell:
        findings = [finding for finding in self.findings.values() if finding.op == op]
        status: Status = "pass" if dtypes else "untested"
        if findings:
            status = "known" if all(finding.known for finding in findings) else "fail"
        return Cell(
            op,
            PROGRAM_SCENARIO,
            status,
            sum(dtypes.values()),
            family,
            dtypes=dtypes,
            reason="" if dtypes else "no program called it",
            fallback=self.fallbacks[op],
            matched=sorted(origin for name, origin in self.matched if name == op),
        )

    def build_results(self, runner: ProgramRunner, command: str, *, partial: bool) -> Results:
        signatures, results = runner.target.signatures, build_results(runner.run, [])
        assert results.selection
        counts, checks = self.counts, defaultdict[str, dict[str, int]](dict)
        for (op, dtype), count in sorted(self.checks.items()):
            checks[op][dtype] = count
        note = (
            f"{counts['checked']:,} programs checked, of which {counts['failed']:,} failed; "
            f"{counts['discarded']:,} more were vacuous or unspecified"
        )
        if runner.stage:
            note += f"; {counts['compilations']:,} compilations with {runner.stage}"
        if counts["skipped"]:
            note += f"; {counts['skipped']:,} programs skipped for containing the ops of a finding"
        return replace(
            results,
            cells=[
                self._build_cell(op, s.op.family.name, checks[op]) for op, s in signatures.items()
            ],
            findings=sorted(self.findings.values(), key=lambda f: (f.known, f.severity_rank)),
            profile=_PROFILE,
            partial=partial,
            command=command,
            selection=replace(results.selection, ops=[*signatures], scenarios=[PROGRAM_SCENARIO]),
            notes=[note],
            programs=ProgramCounts(
                **counts, compiler=runner.stage or "", batches=sorted(self.batches)
            ),
        )
