"""Score opconform and three common acceptance rules on the kernel corpus.

    python -m benchmarks.kernels.score --batch 1 --kind faulty -n 4

A correct kernel runs in each of --dtypes. A faulty kernel runs in the dtype of its witness, if
that is among --dtypes. An exception other than KernelError is an error, not a detection.
"""

import argparse
import statistics
import time
import traceback

import torch

from opconform import conformance

from .baselines import BASELINES, Trial
from .corpus import CATEGORIES, DTYPES, load_variants
from .jobs import Record, add_job_options, run_jobs, select_names


def run_opconform(trial: Trial, time_limit: float | None) -> Record:
    limits = {} if time_limit is None else {"time_limit": time_limit}
    start, verdict, message = time.perf_counter(), "accepted", ""
    try:
        conformance.check(
            trial.build_kernel(),
            reference=trial.build_reference(),
            example_inputs=trial.build_inputs(),
            gradients=trial.variant.family.gradients,
            seed=trial.seed,
            **limits,
        )
    except conformance.KernelError as error:
        verdict, message = "rejected", str(error)
    except Exception:
        verdict, message = "error", traceback.format_exc()
    seconds = round(time.perf_counter() - start, 2)
    return {"opconform": verdict, "seconds": seconds, "message": message}


def score_trial(name: str, dtype: str, seed: int, options: argparse.Namespace) -> Record:
    torch.set_num_threads(1)
    variant = load_variants()[name]
    trial = Trial(variant, DTYPES[dtype], options.device, seed)
    record = {
        "name": name,
        "batch": variant.batch,
        "category": variant.fault.category if variant.fault else "correct",
        "dtype": dtype,
        "seed": seed,
        "device": options.device,
    }
    for rule, accepts in BASELINES.items():
        record[rule] = "accepted" if accepts(trial) else "rejected"
    return record if options.baselines_only else record | run_opconform(trial, options.time_limit)


def format_record(record: Record) -> str:
    fields = ("name", "category", "dtype", "seed", "opconform", "seconds")
    return " ".join(str(record[field]) for field in fields if field in record)


def print_summary(records: list[Record]) -> None:
    rules = [rule for rule in ("opconform", *BASELINES) if rule in records[0]]
    correct = [record for record in records if record["category"] == "correct"]
    groups = {name: [r for r in records if r["category"] == name] for name in CATEGORIES}
    groups["all faulty"] = [record for record in records if record["category"] != "correct"]
    groups |= {f"correct, {name}": [r for r in correct if r["dtype"] == name] for name in DTYPES}
    groups["all correct"] = correct
    print(f"\n| Rejected | trials | {' | '.join(rules)} |\n|{' --- |' * (len(rules) + 2)}")
    for label, group in groups.items():
        if group:
            counts = [str(sum(record[rule] == "rejected" for record in group)) for rule in rules]
            print(f"| {label} | {len(group)} | {' | '.join(counts)} |")
    if "opconform" in rules:
        seconds = [record["seconds"] for record in records]
        print(f"\nSeconds per check: median {statistics.median(seconds):.1f}, max {max(seconds)}")
        for record in records:
            expected = "accepted" if record["category"] == "correct" else "rejected"
            if record["opconform"] != expected:
                print(f"Expected {expected}: {format_record(record)}")


def parse_integers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batch", type=parse_integers, help="comma-separated; default: all")
    parser.add_argument("--kind", choices=("correct", "faulty"))
    parser.add_argument("--dtypes", default=",".join(DTYPES), help="comma-separated")
    parser.add_argument("--seeds", type=parse_integers, default=[0], help="such as 0,1,2")
    parser.add_argument("--time-limit", type=float, help="seconds per check")
    parser.add_argument("--baselines-only", action="store_true", help="do not run opconform")
    add_job_options(parser, "kernel-scores.jsonl")
    options = parser.parse_args()
    dtypes = options.dtypes.split(",")
    if not set(dtypes) <= set(DTYPES):
        parser.error(f"--dtypes must be among {', '.join(DTYPES)}, got {options.dtypes}")
    dtypes_by_name = {
        name: [variant.fault.dtype] if variant.fault else dtypes
        for name, variant in load_variants().items()
        if (options.batch is None or variant.batch in options.batch)
        and options.kind in (None, "faulty" if variant.fault else "correct")
        and (variant.fault is None or variant.fault.dtype in dtypes)
    }
    names = select_names(list(dtypes_by_name), options)
    if not names:
        parser.error("no kernel matches --batch, --kind, --dtypes, --only and --sample")
    jobs = [
        (name, dtype, seed)
        for seed in options.seeds
        for name in names
        for dtype in dtypes_by_name[name]
    ]
    print_summary(run_jobs(score_trial, jobs, options, format_record))


if __name__ == "__main__":
    main()
