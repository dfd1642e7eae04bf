"""`opconform fuzz`: checks a compiler, or an eager library, on generated programs."""

import argparse
from collections.abc import Callable
from math import inf

from opconform.conformance.reference_check.command import count_workers
from opconform.conformance.session.options import OPTIONS

_SHARED_OPTIONS = (
    *("--ops", "--seed", "--dialect", "--timeout"),
    *("--known", "--results", "--resume", "--report"),
)


def _run_fuzz(options: argparse.Namespace) -> int:
    # The generator and the interpreter are imported here, so that other commands start faster.
    from opconform.conformance.fuzz.session import run_fuzz_session

    if options.time_limit is not None and not 0 < options.time_limit < inf:
        raise ValueError(
            f"--time-limit takes a number of seconds above 0, not {options.time_limit}"
        )
    if options.programs is not None and options.programs < 1:
        raise ValueError(f"--programs takes a count of at least 1, not {options.programs}")
    options.workers = count_workers(options.workers)
    return run_fuzz_session(options)


def add_fuzz_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("fuzz", help="check a compiler or a library on generated programs")
    add = parser.add_argument
    add(
        "--backend",
        metavar="B",
        required=True,
        help="torch-compile, torch-compile:DEVICE, jax-jit, or any backend of `run`",
    )
    add("--compiler", metavar="NAME", help="a backend of torch.compile (default: inductor)")
    add(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="start no batch after this time (default: 60, or none with --programs)",
    )
    add("--programs", type=int, metavar="N", help="stop after N programs")
    for name in _SHARED_OPTIONS:
        add(name, **OPTIONS[name])
    add("--strict", action="store_true", help="also fail on known failures")
    add("-n", dest="workers", metavar="N", default="1", help="worker processes, or 'auto'")
    unused_options = (name for name in OPTIONS if name not in (*_SHARED_OPTIONS, "--backend"))
    parser.set_defaults(
        command=_run_fuzz,
        **{name[2:].replace("-", "_"): OPTIONS[name].get("default") for name in unused_options},
    )
