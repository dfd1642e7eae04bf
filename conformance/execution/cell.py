"""Running one cell of the report: an op under a scenario."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from math import inf

import msgspec
import numpy as np

from opconform.conformance.comparison.comparator import CheckClass
from opconform.conformance.execution.batching import get_form_compile_seconds
from opconform.conformance.execution.case_checker import CaseChecker
from opconform.conformance.execution.case_loop import run_cell_cases
from opconform.conformance.execution.coverage import measure_coverage
from opconform.conformance.execution.huge import run_probes
from opconform.conformance.execution.kernel_limits import apply_limits, may_invalidate_calls
from opconform.conformance.execution.statistics import CellStatistics
from opconform.oracle.dialects.float8 import list_argument_dtypes
from opconform.oracle.dialects.signature import Signature, restrict_dtypes
from opconform.oracle.dtypes import DType
from opconform.oracle.evaluation.call import Call
from opconform.oracle.registry import Op
from opconform.reports.results import Cell, Finding, Status
from opconform.strategies.case import Case, get_first_operand
from opconform.strategies.generation.cell_sampling import CellSample, sample_cell
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario, get_scenario_dtypes

_GC_THRESHOLD = 200_000
_MAX_DRAW_ATTEMPTS = 6
_RETAINED_BLOCK_BYTES = 30 << 20


@dataclass(frozen=True)
class CellOptions:
    """The settings of a run that determine the cases of a cell."""

    seed: int
    dtype_names: tuple[str, ...]
    """The selected dtypes. Empty selects all."""
    enumerated_fraction: float
    """The fraction of the enumerated calls to run besides the random ones."""
    get_call_count: Callable[[Op, Scenario], int]
    strength: int
    """That of the covering design: 1 covers each level, 2 each pair, and 3 each triple."""
    adapt_calls: Callable[[Scenario, list[list[Case]], int], list[list[Case]]] | None = None
    """Maps the scenario, the drawn calls and their seed to the calls to run."""
    deadline: float = inf
    """A `time.monotonic()` value, after which a cell that has a check starts no more batches."""

    def selects_dtype(self, name: str) -> bool:
        return not self.dtype_names or name in self.dtype_names

    def selects_call(self, signature: Signature, call: Call) -> bool:
        """A float8 dtype also selects the casts to it, except for a kernel, which takes it."""
        dtypes = [get_first_operand(signature, call).dtype]
        if self.dtype_names and not signature.limits:
            dtypes += [dtype for dtype in list_argument_dtypes(call.args) if dtype.is_float8]
        return any(self.selects_dtype(dtype.name) for dtype in dtypes)


class CellReport(msgspec.Struct, frozen=True):
    """The result of a cell, which a worker sends to the process that writes the results file."""

    cell: Cell
    findings: list[Finding] = []
    matched_origins: list[str] = []
    """The origins of the known failures that matched a finding."""


def run_cell(checker: CaseChecker, scenario: Scenario, options: CellOptions) -> CellReport:
    """Generate and check the cases of `checker`'s op under `scenario`."""
    op = checker.signature.op
    scenario_dtypes = get_scenario_dtypes(checker.signature, scenario)
    dtypes = [dtype for dtype in scenario_dtypes if options.selects_dtype(dtype.name)]
    if skip := checker.support.find_skip_reason(scenario, dtypes):
        status, reason = skip
        statistics = CellStatistics()
    else:
        with np.errstate(all="ignore"), _tune_memory_management():
            statistics = _check_cases(checker, scenario, options, dtypes)
        status = _get_status(statistics)
        reason = "; ".join(dict.fromkeys(statistics.skip_reasons))
        if scenario is Scenario.FLOAT8 and _lacks_float8_kernel(checker, status, statistics):
            status, reason = (
                "inapplicable",
                "the dialect requires no float8 kernel, and there is none",
            )
        if status == "untested" and not reason:
            reason = "no call could be checked"
    matched_origins = sorted(statistics.matched_origins)
    cell = Cell(
        op.name,
        scenario.value,
        status,
        statistics.check_counts.total(),
        op.family.name,
        empty=statistics.empty_count,
        size1=statistics.size1_count,
        strided=statistics.strided_count,
        vacuous=statistics.class_counts[CheckClass.VACUOUS],
        unspecified=statistics.class_counts[CheckClass.UNSPECIFIED],
        fallback=statistics.fallback_count,
        dtypes=dict(statistics.check_counts),
        reason=reason,
        inexact=statistics.worst_inexact,
        accuracy=statistics.ulp_errors.get_accuracy(),
        unreproduced_hangs=statistics.unreproduced_hangs,
        restarts=dict(checker.backend.restart_counts),
        matched=matched_origins,
        coverage=statistics.coverage,
    )
    checker.backend.restart_counts.clear()
    return CellReport(cell, statistics.findings, matched_origins)


def _get_status(statistics: CellStatistics) -> Status:
    # A broken view is a finding of the view operation, not of this cell's op.
    if op_findings := [finding for finding in statistics.findings if not finding.met_in]:
        return "known" if all(finding.known for finding in op_findings) else "fail"
    if statistics.worst_inexact:
        return "inexact"
    if statistics.check_counts:
        return "pass"
    return "unsupported" if statistics.class_counts[CheckClass.UNSUPPORTED] else "untested"


def _lacks_float8_kernel(checker: CaseChecker, status: Status, statistics: CellStatistics) -> bool:
    """Return whether the backend raised, as its dialect allows, for every non-empty operand."""
    return bool(
        checker.signature.dialect.may_lack_float8_kernel
        and status in ("pass", "untested")
        and statistics.class_counts[CheckClass.UNSPECIFIED]
        and statistics.check_counts.total() == statistics.empty_count
    )


def _check_cases(
    checker: CaseChecker, scenario: Scenario, options: CellOptions, dtypes: Sequence[DType]
) -> CellStatistics:
    support = checker.support
    if not (SCENARIO_SPECS[scenario].is_generated or support.is_required_but_missing):
        return run_probes(checker, set(dtypes).intersection(support.dtypes))
    if not checker.history:
        checker.runner.renew_process_if_cheap()  # it starts while the cases are generated
    if support.is_required_but_missing:  # one valid call demonstrates that
        basic_calls, design = _generate_calls(checker, Scenario.BASIC, options).calls, None
        calls = list(islice((cases for cases in basic_calls if _is_valid(checker, cases[0])), 1))
    else:
        calls, design = _generate_calls(checker, scenario, options)
    statistics = run_cell_cases(checker, scenario, calls, options.deadline)
    if design:
        statistics.coverage = measure_coverage(checker.signature, design, statistics.run_cases)
    if missing_names := [dtype.name for dtype in dtypes if dtype not in support.dtypes]:
        statistics.skip_reasons.append(f"the backend has no {', '.join(missing_names)}")
    return statistics


def _generate_calls(checker: CaseChecker, scenario: Scenario, options: CellOptions) -> CellSample:
    """Return the calls that the backend supports. Each is a list of cases, one per layout."""
    signature = restrict_dtypes(checker.signature, checker.support.dtypes)
    call_count = options.get_call_count(signature.op, scenario)

    def draw_calls(seed: int, strength: int, enumerated_fraction: float) -> CellSample:
        drawn_calls, design = sample_cell(
            signature,
            scenario,
            seed,
            call_count,
            strength,
            enumerated_fraction,
            get_form_compile_seconds(checker, scenario),
            options.dtype_names,
        )
        supported_calls = [
            cases
            for cases in drawn_calls
            if checker.support.supports_call(cases[0].call)
            and options.selects_call(signature, cases[0].call)
        ]
        if options.adapt_calls:
            supported_calls = options.adapt_calls(scenario, supported_calls, seed)
        if signature.limits or not checker.capabilities.views:
            supported_calls = _select_admitted_cases(checker, scenario, supported_calls)
        return CellSample(supported_calls, design)

    calls, design = draw_calls(options.seed, options.strength, options.enumerated_fraction)
    # A kernel's limits may exclude most of the drawn calls.
    for attempt in range(1, _MAX_DRAW_ATTEMPTS):
        if signature.limits and not checker.compile_seconds and len(calls) < call_count / 2:
            calls += draw_calls(options.seed + (attempt << 64), 0, 0).calls
    return CellSample(calls, design)


def _select_admitted_cases(
    checker: CaseChecker, scenario: Scenario, calls: list[list[Case]]
) -> list[list[Case]]:
    """Return the cases that the backend, or a user's kernel, accepts."""
    signature = checker.signature
    admitted_calls = [
        list(filter(checker.support.admits_case, apply_limits(signature, cases))) for cases in calls
    ]
    checks_validity = not SCENARIO_SPECS[scenario].has_invalid_calls and may_invalidate_calls(
        signature
    )
    return [
        cases
        for cases in admitted_calls
        if cases and (not checks_validity or _is_valid(checker, cases[0]))
    ]


def _is_valid(checker: CaseChecker, case: Case) -> bool:
    return not checker.prepare_case(case).expectation.call_error


@contextmanager
def _tune_memory_management() -> Iterator[None]:
    # glibc retains twice the largest freed block, so later large arrays cause no page faults.
    np.empty(_RETAINED_BLOCK_BYTES, np.uint8)
    # Most objects of a cell live until its end, so frequent garbage collection frees little.
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
