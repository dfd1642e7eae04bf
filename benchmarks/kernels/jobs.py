"""Command-line options and parallel execution shared by the two runners."""

import argparse
import json
import multiprocessing
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def add_job_options(parser: argparse.ArgumentParser, default_output: str) -> None:
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", help="comma-separated substrings of the names to run")
    parser.add_argument("--sample", type=int, metavar="N", help="run a seeded sample of N names")
    parser.add_argument("-n", type=int, default=1, dest="process_count", help="parallel jobs")
    parser.add_argument("--output", type=Path, default=Path(default_output), help="JSON lines")


def select_names(names: Sequence[str], options: argparse.Namespace) -> list[str]:
    if options.only:
        names = [name for name in names if any(part in name for part in options.only.split(","))]
    if options.sample is not None and options.sample < len(names):
        names = sorted(random.Random(0).sample(names, options.sample))
    return list(names)


def run_jobs(
    function: Callable[..., Record],
    jobs: Sequence[tuple[Any, ...]],
    options: argparse.Namespace,
    format_record: Callable[[Record], str],
) -> list[Record]:
    """Call `function(*job, options)` for each job, and write each record as it completes."""
    records = []
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    with (
        options.output.open("w") as output,
        ProcessPoolExecutor(options.process_count, context) as pool,
    ):
        try:
            for future in as_completed([pool.submit(function, *job, options) for job in jobs]):
                records.append(future.result())
                print(json.dumps(records[-1]), file=output, flush=True)
                print(f"[{len(records)}/{len(jobs)}] {format_record(records[-1])}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    return records
