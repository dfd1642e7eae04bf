"""`opconform check-kernel`."""

import os
import re
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from multiprocessing.pool import ThreadPool
from pathlib import Path
from queue import SimpleQueue

from msgspec.structs import replace

from opconform.backends.catalog import BackendError
from opconform.backends.worker.client import Backend
from opconform.conformance.exit_status import EXIT_RUN_ERROR
from opconform.conformance.kernel_check.options import CheckOptions
from opconform.conformance.session.output_files import OutputFiles, check_writable
from opconform.conformance.session.settings import DEFAULT_TIMEOUT, PROFILES
from opconform.reports.results import KERNEL_FAMILY, Cell, Results
from opconform.reports.text import escape_unprintable

# The check's own modules are imported where they are needed, so that other commands start faster.

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}


def _name_solutions(paths: Sequence[Path]) -> list[str]:
    stems = [re.sub(r"\W", "_", path.stem) for path in paths]
    counts = Counter(stems)
    return [f"{stem}_{i}" if counts[stem] > 1 else stem for i, stem in enumerate(stems, 1)]


def _check_solution(
    options: Namespace,
    settings: CheckOptions,
    idle_servers: SimpleQueue[Backend],
    solution: tuple[str, Path],
) -> Results | str:
    """Return the results, or why there are none."""
    from opconform.conformance.reference_check.client import KernelWorker
    from opconform.conformance.reference_check.kernelbench import KernelBenchSource
    from opconform.conformance.reference_check.run import run_check

    name, path = solution
    if not path.is_file():
        return f"there is no file {path}"
    source = KernelBenchSource(
        str(options.problem.resolve()),
        str(path.resolve()),
        options.device,
        options.dtype,
        options.gradients,
        options.seed,
    )
    server = idle_servers.get()
    try:
        with KernelWorker(server, source, settings.timeout) as worker:
            results = run_check(worker, name, partial(source.locate_kernel, name), settings)
    except (ValueError, BackendError) as error:
        return str(error)
    finally:
        idle_servers.put(server)
    return replace(results, command=_format_command(options))


def _combine_results(
    results_by_name: dict[str, Results | str], is_interrupted: bool
) -> Results | None:
    """Return one results file in which each solution is an op."""
    checked = {
        name: result for name, result in results_by_name.items() if isinstance(result, Results)
    }
    if not checked:
        return None
    cells, notes = [], []
    for name, result in results_by_name.items():
        if isinstance(result, str):
            cells.append(Cell(name, "basic", "untested", 0, KERNEL_FAMILY, reason=result))
        else:
            cells += result.cells
            notes += [f"{name}: " * (len(results_by_name) > 1) + note for note in result.notes]
    runs = list(checked.values())
    return replace(
        runs[0],
        cells=cells,
        findings=[finding for run in runs for finding in run.findings],
        notes=notes,
        partial=is_interrupted
        or len(runs) < len(results_by_name)
        or any(run.partial for run in runs),
        seconds=round(sum(run.seconds for run in runs), 1),
    )


def _print_result(path: Path, result: Results | str, results_path: Path | None) -> None:
    from opconform.conformance.kernel_check.report import describe_coverage, describe_failures

    if isinstance(result, str):
        print(escape_unprintable(f"opconform: {path}: {result}"), file=sys.stderr)
        return
    for paragraph in describe_failures(result, results_path):
        print(paragraph, end="\n\n")
    verdict = "passes, but the check is incomplete" if result.partial else "passes"
    verdict = "fails" if result.findings else verdict
    lines = "\n".join(describe_coverage(result)).split("\n")
    print(escape_unprintable(f"{path} {verdict}"), *lines, sep="\n  ", flush=True)


def count_workers(text: str) -> int:
    if text != "auto" and not (text.isdecimal() and int(text) <= 1024):
        raise ValueError(f"-n takes a number of workers up to 1024, or 'auto', not {text!r}")
    return max((os.cpu_count() or 1) if text == "auto" else int(text), 1)


def _format_command(options: Namespace) -> str:
    words = ["opconform", "check-kernel", str(options.problem), *map(str, options.solutions)]
    for name in ("device", "dtype", "time_limit", "seed", "shapes"):
        if value := getattr(options, name):
            values = value if isinstance(value, list) else [value]
            words += [f"--{name.replace('_', '-')}", *map(str, values)]
    flags = [name for name in ("gradients", "contiguous_only") if getattr(options, name)]
    words += [f"--{name.replace('_', '-')}" for name in flags]
    return shlex.join(words + ["--profile", options.profile] * (options.profile != "standard"))


def _check_kernels(options: Namespace) -> int:
    from opconform.conformance.reference_check.client import start_server

    if not options.problem.is_file():
        raise ValueError(f"there is no problem file {options.problem}")
    if not find_spec("torch"):
        raise ValueError("check-kernel needs torch, which is not installed")
    worker_count = count_workers(options.workers)
    settings = CheckOptions(
        shapes=options.shapes,
        contiguous_only=options.contiguous_only,
        profile=options.profile,
        seed=options.seed,
        time_limit=options.time_limit,
        timeout=options.timeout,
    )
    check_writable([options.results, options.report], [options.problem, *options.solutions])
    solutions = list(zip(_name_solutions(options.solutions), options.solutions, strict=True))
    results_by_name: dict[str, Results | str] = {}
    worker_count, idle_servers = min(worker_count, len(solutions)), SimpleQueue[Backend]()
    try:
        # Each thread waits for a worker process. A server imports torch once for many solutions.
        with ExitStack() as servers, ThreadPool(worker_count) as pool:
            for _ in range(worker_count):
                idle_servers.put(servers.enter_context(start_server("torch")))
            check_solution = partial(_check_solution, options, settings, idle_servers)
            pending = pool.imap(check_solution, solutions)
            for (name, path), result in zip(solutions, pending, strict=True):
                results_by_name[name] = result
                _print_result(path, result, options.results)
    finally:
        if results := _combine_results(results_by_name, len(results_by_name) < len(solutions)):
            for line in OutputFiles(options.results, options.report).write(results):
                print(line)
    error_count = sum(isinstance(result, str) for result in results_by_name.values())
    failure_count = sum(
        isinstance(result, Results) and bool(result.findings) for result in results_by_name.values()
    )
    if len(solutions) > 1:
        pass_count = len(solutions) - failure_count - error_count
        print(f"{pass_count} pass, {failure_count} fail, {error_count} could not be checked")
    return EXIT_RUN_ERROR if error_count else int(failure_count > 0)


def add_check_kernel_command(add_parser: Callable[..., ArgumentParser]) -> None:
    parser = add_parser("check-kernel", help="check solutions in KernelBench's format")
    add = parser.add_argument
    add("problem", type=Path, metavar="PROBLEM.py", help="has Model, get_inputs, get_init_inputs")
    add("solutions", type=Path, nargs="+", metavar="SOLUTION.py", help="has ModelNew")
    add("--device", metavar="D", help="a torch device (default: cuda if there is one, or cpu)")
    add(
        "--dtype",
        type=lambda name: _DTYPES.get(name, name),
        choices=list(_DTYPES.values()),
        help="cast the modules and the floating inputs",
    )
    add("--gradients", action="store_true", help="also check the backward pass")
    add("--contiguous-only", action="store_true", help="pass only contiguous tensors")
    add("--shapes", nargs="+", metavar="AXES", help="one string for each tensor, as in 'batch 64'")
    add("--time-limit", type=float, metavar="SECONDS", help="for each solution, once it is loaded")
    add("--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS", help="for one call")
    add("--profile", choices=list(PROFILES), default="standard")
    add("--seed", type=int, default=0, metavar="N")
    add("-n", dest="workers", metavar="N", default="1", help="solutions at a time, or 'auto'")
    add("--results", type=Path, metavar="FILE.json", help="write the results")
    add("--report", type=Path, metavar="FILE.html", help="write the report")
    parser.set_defaults(command=_check_kernels)
