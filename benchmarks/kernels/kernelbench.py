"""Check levels 1 and 2 of a KernelBench checkout as `opconform check-kernel` does.

    python -m benchmarks.kernels.kernelbench ~/KernelBench --device cuda --sample 20 -n 4

Each problem must pass against itself, and fail against itself with a relative error of 0.1%.
Unlike the command, this imports torch once for all problems, and ends a check at its first failure.
"""

import argparse
import tempfile
import time
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import Any

from opconform.conformance.kernel_check.options import CheckOptions
from opconform.conformance.reference_check.client import KernelWorker, start_server
from opconform.conformance.reference_check.kernelbench import KernelBenchSource
from opconform.conformance.reference_check.messages import CallResult
from opconform.conformance.reference_check.run import run_check

from .jobs import Record, add_job_options, run_jobs, select_names

# Each is appended to the problem's source. A subclass keeps the parameters' names and order.
SOLUTIONS = {
    "identical": """

class ModelNew(Model):
    pass
""",
    "perturbed": """

class ModelNew(Model):
    def forward(self, *inputs):
        output = super().forward(*inputs)
        return output * 1.001
""",
}


class RejectedError(Exception):
    """Ends a check before its failure is shrunk."""


class FailFastWorker(KernelWorker):
    def run_call(self, *arguments: Any, **options: Any) -> CallResult:
        result = super().run_call(*arguments, **options)
        if result.violations and not options.get("provisional_kinds"):
            raise RejectedError(result.violations[0].message)
        return result


get_server = cache(partial(start_server, "torch", preload=["torch._dynamo"]))


def check_solution(problem: Path, solution: Path, options: argparse.Namespace) -> Record:
    source = KernelBenchSource(str(problem), str(solution), options.device, "float32", False, 0)
    settings, start = CheckOptions(time_limit=options.time_limit), time.perf_counter()
    try:
        with FailFastWorker(get_server(), source, settings.timeout) as worker:
            results = run_check(worker, solution.stem, partial(source.locate_kernel, ""), settings)
        verdict, message = "accepted", f"{results.checks} checks"
    except RejectedError as error:
        verdict, message = "rejected", str(error)
    except ValueError as error:
        verdict, message = "error", str(error)
    seconds = round(time.perf_counter() - start, 2)
    return {"verdict": verdict, "seconds": seconds, "message": message}


def score_problem(name: str, problem: Path, options: argparse.Namespace) -> Record:
    record: Record = {"name": name, "device": options.device}
    with tempfile.TemporaryDirectory() as directory:
        for kind, source in SOLUTIONS.items():
            solution = Path(directory, f"{kind}.py")
            solution.write_text(problem.read_text(encoding="utf-8") + source, encoding="utf-8")
            record[kind] = check_solution(problem, solution, options)
    return record


def format_record(record: Record) -> str:
    verdicts = (f"{k} {record[k]['verdict']} in {record[k]['seconds']} s" for k in SOLUTIONS)
    return f"{record['name']}: {', '.join(verdicts)}"


def print_summary(records: list[Record]) -> None:
    outcomes = [tuple(record[kind]["verdict"] for kind in SOLUTIONS) for record in records]
    print("\n| Against itself | With a 0.1% error | Problems |\n| --- | --- | --- |")
    for (identical, perturbed), count in Counter(outcomes).most_common():
        print(f"| {identical} | {perturbed} | {count} |")
    for record, outcome in zip(records, outcomes, strict=True):
        if outcome != ("accepted", "rejected"):
            print(f"Unexpected: {format_record(record)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path, help="root of a KernelBench repository")
    parser.add_argument("--time-limit", type=float, default=5, help="as for check-kernel")
    add_job_options(parser, "kernelbench-scores.jsonl")
    options = parser.parse_args()
    pattern = "KernelBench/level[12]/*.py"
    problems = {
        f"{path.parent.name}/{path.stem}": path
        for path in sorted(options.checkout.resolve().glob(pattern))
    }
    names = select_names(list(problems), options)
    if not names:
        parser.error(f"no file {options.checkout / pattern} matches --only and --sample")
    jobs = [(name, problems[name]) for name in names]
    print_summary(run_jobs(score_problem, jobs, options, format_record))


if __name__ == "__main__":
    main()
