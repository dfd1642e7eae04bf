"""Run the cases of `check` on the corpus's correct kernels, and report their largest error / σ.

    python -m benchmarks.kernels.false_alarms --dtypes float32,bfloat16 --seeds 0,1,2

The cases and verdicts are those of `score --kind correct`. This is about three times faster,
because the variants of a family run in one process and share each expectation.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch

from opconform.backends.adapters.reference import trace_reference
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.conformance.kernel_check.options import CheckOptions
from opconform.conformance.reference_check import value_comparison
from opconform.conformance.reference_check.messages import CallResult
from opconform.conformance.reference_check.problem import Problem
from opconform.conformance.reference_check.run import run_check
from opconform.conformance.reference_check.worker import Session
from opconform.oracle.programs.expectation import MAX_PAIR_COUNT, Expectation
from opconform.oracle.programs.results import Comparison
from opconform.strategies.kernels.case import KernelCall

from .baselines import Trial
from .corpus import DTYPES, load_variants
from .jobs import Record, add_job_options, run_jobs, select_names
from .score import parse_integers

REFINED_RATIO = 4.0
"""σ from few samples is often too small, so a larger error / σ is measured with more samples."""


class MeasuredExpectation(Expectation):
    """Appends the largest error / σ of each comparison to `ratios`."""

    ratios: list[float]

    def compare(self, *results: Any, **options: Any) -> Comparison:
        while True:
            comparison = super().compare(*results)
            ratio = max((output.max_error_ratio for output in comparison.outputs), default=0.0)
            if ratio <= REFINED_RATIO or self.pair_count >= MAX_PAIR_COUNT:
                self.ratios += [ratio] * comparison.passed
                return comparison
            self.min_pair_count = 2 * self.pair_count


class FamilyWorker:
    """Stands in for `KernelWorker`. It runs each call for every problem, and keeps the failures."""

    history: Sequence[KernelCall] = ()

    def __init__(self, problems: dict[str, Problem]) -> None:
        self._sessions = {name: Session(problem) for name, problem in problems.items()}
        self._expectations: dict[Any, MeasuredExpectation] = {}
        self.ratios: list[float] = []
        self.failures: dict[str, list[str]] = defaultdict(list)

    def request(self, method: str, *arguments: Any) -> Any:
        return next(getattr(next(iter(self._sessions.values())), method)(*arguments))

    def restart(self) -> None:
        """Only the probes for specialized dimensions precede a restart, and they may fail."""
        self.failures.clear()

    def _share_expectation(
        self, reference: Any, inputs: Sequence[Any], *, seed: int, **options: Any
    ) -> MeasuredExpectation:
        key = len(options["differentiable"]), *(array is None for array in options["cotangents"])
        if key not in self._expectations:
            program = trace_reference(ReferenceCall(reference, tuple(inputs), **options))
            self._expectations[key] = MeasuredExpectation(program, seed=seed)
            self._expectations[key].ratios = self.ratios
        return self._expectations[key]

    def run_call(self, call: KernelCall, *arguments: Any, **options: Any) -> CallResult:
        self._expectations.clear()
        results = []
        with patch.object(value_comparison, "compute_expectation", self._share_expectation):
            for name, session in self._sessions.items():
                *_, result = session.run_call(call)
                assert isinstance(result, CallResult)
                results.append(result)
                self.failures[name] += [f"{v.message} for {call}" for v in result.violations]
        is_probe = bool(options.get("provisional_kinds"))
        violations = [violation for result in results for violation in result.violations]
        return replace(results[0], violations=violations * is_probe)


def check_problems(problems: dict[str, Problem], settings: CheckOptions) -> Record:
    start, worker = time.process_time(), FamilyWorker(problems)
    results = run_check(worker, "family", None, settings)  # type: ignore[arg-type]
    return {
        "variants": list(problems),
        "checks": results.checks,
        "max_error_ratio": round(max(worker.ratios), 2),
        "failures": {name: texts for name, texts in worker.failures.items() if texts},
        "seconds": round(time.process_time() - start, 1),
    }


def score_family(names: list[str], dtype: str, seed: int, options: argparse.Namespace) -> Record:
    torch.set_num_threads(1)
    problems = {}
    for name in names:
        trial = Trial(load_variants()[name], DTYPES[dtype], options.device, seed)
        problems[name] = Problem(
            trial.build_kernel(),
            trial.build_reference(),
            trial.build_inputs(),
            gradients=trial.variant.family.gradients,
        )
    settings = CheckOptions(seed=seed, profile=options.profile)
    return {"dtype": dtype, "seed": seed} | check_problems(problems, settings)


def format_record(record: Record) -> str:
    return (
        f"{record['variants'][0].partition('.')[0]} {record['dtype']} seed {record['seed']}: "
        f"{record['checks']} checks in {record['seconds']} s, error / σ up to "
        f"{record['max_error_ratio']}, rejected: {', '.join(record['failures']) or 'none'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--dtypes", default=",".join(DTYPES), help="comma-separated")
    parser.add_argument("--seeds", type=parse_integers, default=[0], help="such as 0,1,2")
    parser.add_argument("--profile", default="standard")
    parser.add_argument("--batch", type=parse_integers, help="comma-separated; default: all")
    add_job_options(parser, "kernel-false-alarms.jsonl")
    options = parser.parse_args()
    families = defaultdict(list)
    correct = [
        name
        for name, variant in load_variants().items()
        if not variant.fault and (options.batch is None or variant.batch in options.batch)
    ]
    for name in select_names(correct, options):
        families[name.partition(".")[0]].append(name)
    jobs = [
        (names, dtype, seed)
        for seed in options.seeds
        for dtype in options.dtypes.split(",")
        for names in families.values()
    ]
    records = run_jobs(score_family, jobs, options, format_record)
    print(
        f"\n{sum(len(record['failures']) for record in records)} of "
        f"{sum(len(record['variants']) for record in records)} trials rejected; "
        f"largest error / σ: {max(record['max_error_ratio'] for record in records)}"
    )


if __name__ == "__main__":
    main()
