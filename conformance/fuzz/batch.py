"""One batch of a fuzzing run: draws its programs, runs them, and diagnoses the failures."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from opconform.conformance.fuzz.comparison import ProgramFailure, get_exception_symptom
from opconform.conformance.fuzz.diagnosis import diagnose_failure
from opconform.conformance.fuzz.runner import EAGER, ProgramRunner
from opconform.conformance.fuzz.serialization import decode_program
from opconform.reports.results import Finding, FindingKind
from opconform.strategies.generation.choice_source import SeededChoiceSource
from opconform.strategies.program_generation.generation import (
    ProgramCase,
    ProgramKind,
    draw_program,
)

BATCH_SIZE = 20
_CALLS_PER_COMPILATION = 3
_MAX_DRAWS_PER_PROGRAM = 30
_KIND_CYCLE = (*[ProgramKind.FORWARD] * 4, ProgramKind.GRADIENT, ProgramKind.FORWARD)


@dataclass
class BatchReport:
    index: int
    counts: Counter[str] = field(default_factory=Counter)
    """By the name of a field of `ProgramCounts`."""
    checks: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The number of programs that called each op on each dtype."""
    findings: list[Finding] = field(default_factory=list)
    """One for each failing program, so that an id may repeat."""
    matched: dict[str, str] = field(default_factory=dict)
    """By finding id, the origin of its known-failures entry."""
    fell_back: bool = False


def _get_batch_kind(runner: ProgramRunner, index: int) -> ProgramKind:
    """Only a compiler remembers an earlier shape, and it then compiles twice."""
    cycle = [*_KIND_CYCLE, *[ProgramKind.RESIZED] * bool(runner.stage)]
    kind = cycle[index % len(cycle)]
    return (
        ProgramKind.FORWARD if kind is ProgramKind.GRADIENT and not runner.has_gradients else kind
    )


def _draw_cases(
    runner: ProgramRunner, size: int, findings: Mapping[str, Finding], report: BatchReport
) -> Iterator[ProgramCase]:
    """Yield up to `size` programs. Where compiling is slow, none repeats one of `findings`."""
    target, kind = runner.target, _get_batch_kind(runner, report.index)
    for finding in findings.values() if runner.is_slow(runner.stage) else ():
        runner.failing_patterns.add(decode_program(finding.cases[0]))
    count = 0
    for draw_index in range(size * _MAX_DRAWS_PER_PROGRAM):
        digest = hashlib.sha256(repr((runner.run.settings.seed, report.index, draw_index)).encode())
        source = SeededChoiceSource(int.from_bytes(digest.digest()[:8]))
        case = draw_program(source, target, kind, _CALLS_PER_COMPILATION if runner.stage else 1)
        if not case:
            report.counts["discarded"] += 1
        elif runner.failing_patterns.occur_in(case.program):
            report.counts["skipped"] += 1
        else:
            yield case
            if (count := count + 1) == size:
                return


def _find_same_exception(
    failure: ProgramFailure, findings: Mapping[str, Finding]
) -> Finding | None:
    """Return a finding with the exception of `failure` and no other ops, which saves shrinking."""
    for finding in findings.values():
        if (
            finding.kind == failure.kind == FindingKind.RAISED
            and not finding.known
            and get_exception_symptom(finding.message) == failure.symptom
            and set(decode_program(finding.cases[0]).ops) <= set(failure.case.program.ops)
        ):
            return finding
    return None


def run_batch(
    runner: ProgramRunner, index: int, size: int, earlier_findings: Mapping[str, Finding]
) -> BatchReport:
    """Run batch `index` of the run's seed, with `size` programs."""
    report, findings = BatchReport(index), dict(earlier_findings)
    first_compilation = runner.compilation_count
    cases = list(_draw_cases(runner, size, findings, report))
    # An eager failure would make its whole compilation fail. Eager JAX is no cheaper than `jit`.
    runs_eagerly = not (runner.compiler and runner.compiler.needs_static_shapes)
    eager_failures = runner.check_each(cases, EAGER) if runs_eagerly else [None] * len(cases)
    failures: list[tuple[ProgramFailure, str | None]] = [(f, EAGER) for f in eager_failures if f]
    passing = [case for case, failure in zip(cases, eager_failures, strict=True) if not failure]
    if runner.stage and passing:
        failures += [(failure, runner.stage) for failure in runner.check_batch(passing)]
        report.fell_back = runner.fell_back
    for failure, stage in failures:
        if not (finding := _find_same_exception(failure, findings)):
            finding, entry = diagnose_failure(runner, failure, stage, findings)
            report.matched |= {finding.id: entry.origin} if entry else {}
        findings.setdefault(finding.id, finding)
        if runner.is_slow(runner.stage):  # one finding may stand for several shrunk programs
            runner.failing_patterns.add(decode_program(finding.cases[0]))
        report.findings.append(replace(finding, failures=1))
    for case in cases:
        report.checks.update(case.expectations[0].op_dtypes)
    report.counts.update(
        checked=len(cases),
        failed=len(failures),
        compilations=runner.compilation_count - first_compilation,
    )
    return report
