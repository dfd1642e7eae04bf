"""Runs the stored programs of findings on a backend again."""

from collections.abc import Iterator, Sequence

from opconform.backends.programs.compilers import COMPILERS
from opconform.conformance.fuzz.runner import ProgramRunner, start_run
from opconform.conformance.fuzz.serialization import decode_program
from opconform.conformance.session.replay import ReplayResult, get_replay_settings
from opconform.oracle.interpreter.execution import REJECTIONS
from opconform.oracle.interpreter.expectation import compute_expectations
from opconform.reports.results import Finding, Results
from opconform.strategies.program_generation.generation import ProgramCase


def _replay_program(runner: ProgramRunner, finding: Finding) -> ReplayResult:
    try:
        program = decode_program(finding.cases[0])
    except Exception as error:
        raise ValueError(f"the program of {finding.id} is damaged: {error!r}") from None
    has_gradients = runner.has_gradients or not program.differentiable
    if not (has_gradients and runner.target.signatures.keys() >= set(program.ops)):
        return ReplayResult(finding, skip_reason="the backend lacks one of its ops, or gradients")
    try:
        case = ProgramCase(program, compute_expectations(runner.target, program))
    except REJECTIONS as error:
        return ReplayResult(finding, skip_reason=str(error))
    # A fault of the eager library may be absent from the compiled program.
    failures = (runner.check(case, stage) for stage in runner.stages)
    return ReplayResult(finding, next((failure.message for failure in failures if failure), ""))


def replay_program_findings(
    results: Results, findings: Sequence[Finding], backend: str
) -> Iterator[ReplayResult]:
    """Yield the result of each finding on `backend`. The stored scripts are never executed."""
    assert results.programs
    compiler = COMPILERS.get(backend.partition(":")[0])
    compiler_backend = results.programs.compiler if compiler and compiler.option else None
    with start_run(get_replay_settings(results, backend)) as run:
        runner = ProgramRunner(run, compiler_backend)
        runner.check_usable()
        yield from (_replay_program(runner, finding) for finding in findings)
