"""Count the injected faults that the suite detects, running only the op that each one is in."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from operator import attrgetter
from pathlib import Path
from random import Random

from faults import FAULTS
from faults.compiler import get_log_path
from faults.injection import COMPILER_VARIABLE, FAULT_FILE_VARIABLE, KINDS, Fault
from first_failure import find_first_failure
from timing import print_table

from opconform.backends.worker.client import Backend
from opconform.conformance.known_failures.file import KnownFailure, read_shipped_failures
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import DEFAULT_TIMEOUT, Settings
from opconform.oracle.dialects import DIALECTS, find_op
from opconform.oracle.errors import UnknownNameError
from opconform.strategies.scenarios import find_scenario

ADAPTER = str(Path(__file__).resolve().parent / "faults" / "adapter.py")
API_VERSION = "2025.12"
HANG_SECONDS = 1.0
FIRST_SCENARIOS = {
    **{name: name for name in ("empty", "size1", "special", "gradient")},
    **{"layout": "noncontiguous", "tail": "large", "integer": "special"},
}
"""By kind of fault, the scenario that runs first. The order affects only the time."""
REAL_EIGENVALUES = KnownFailure(
    ("linalg.eig", "linalg.eigvals"),
    "dtype",
    "NumPy 2.4 claims an earlier version than 2025.12, which requires a complex dtype.",
    dtypes=("float32", "float64"),
    dialects=("array-api",),
)


get_shipped_failures = cache(read_shipped_failures)


def get_op_name(fault: Fault) -> str | None:
    """Return the registry's name for the fault's op, or None if its dialect lacks the op."""
    try:
        name = find_op(fault.op).name
    except UnknownNameError:
        return None
    return name if name in DIALECTS[fault.dialect] else None


def find_new_failure(
    fault: Fault, backend: Backend, seed: int, options: argparse.Namespace
) -> str | None:
    """Describe the first failure that is not a known failure of the library, if there is one."""
    Path(os.environ[FAULT_FILE_VARIABLE]).write_text(
        json.dumps([fault.name, not options.disable_faults])
    )
    backend.restart()
    settings = Settings(
        ADAPTER,
        dialect=fault.dialect,
        ops=(get_op_name(fault),),
        scenarios=tuple(map(find_scenario, options.scenarios)),
        seed=seed,
        profile=options.profile,
        # For any other fault, a call that is slow on a busy machine must not count as a detection.
        timeout=HANG_SECONDS if fault.hangs and not options.disable_faults else DEFAULT_TIMEOUT,
        entries=(*get_shipped_failures(fault.library), REAL_EIGENVALUES),
        api_version=API_VERSION if fault.dialect == "array-api" else None,
    )
    run = Run(settings, backend)  # closing it would close the backend, which the next fault needs
    first_scenario = FIRST_SCENARIOS.get(fault.kind)
    cells = sorted(run.cells, key=lambda cell: cell[1] != first_scenario)
    return next(filter(None, (find_first_failure(run, *cell) for cell in cells)), None)


def measure_detection(faults: list[Fault], options: argparse.Namespace) -> dict[Fault, bool]:
    """Return whether each fault is detected on every seed, omitting those without an op."""
    caught, failures = {}, {}
    with ExitStack() as stack:
        os.environ[FAULT_FILE_VARIABLE] = stack.enter_context(tempfile.NamedTemporaryFile()).name
        os.environ[COMPILER_VARIABLE] = options.compiler
        backends = {
            dialect: stack.enter_context(Backend(ADAPTER, dialect))
            for dialect in {fault.dialect for fault in faults}
        }
        for fault in faults:
            verdict = "no such op"
            if get_op_name(fault):
                # Disabled faults with the same targets give the same backend.
                key = (fault.dialect, fault.op, fault.targets) if options.disable_faults else fault
                if key not in failures:
                    failures[key] = {
                        seed: find_new_failure(fault, backends[fault.dialect], seed, options)
                        for seed in options.seeds
                    }
                missed_seeds = [str(seed) for seed, found in failures[key].items() if not found]
                failure = next(filter(None, failures[key].values()), None)
                caught[fault] = bool(failure) if options.disable_faults else not missed_seeds
                verdict = f"MISSED at seed {', '.join(missed_seeds)}"
                if caught[fault]:
                    verdict = f"caught: {failure}"
                elif options.disable_faults:
                    verdict = "nothing found"
            if (log_path := get_log_path(os.environ[FAULT_FILE_VARIABLE])).exists():
                verdict += (
                    f" ({sum(map(float, log_path.read_text().split())):.0f} s of compilation)"
                )
                log_path.unlink()
            label = f"{fault.batch} {fault.library} {fault.kind:9} {fault.name:48}"
            print(f"{label} {fault.op:28} {verdict}", flush=True)
    return caught


def print_totals(title: str, faults: list[Fault], caught: dict[Fault, bool], key: Callable) -> None:
    groups = {value: [f for f in faults if key(f) == value] for value in map(key, faults)}
    rows = []
    for value, group in (*groups.items(), ("all", faults)):
        verdicts = [caught.get(fault) for fault in group]
        rows.append([value, len(group), *map(verdicts.count, (True, False, None))])
    print_table([title, "faults", "caught", "not caught", "no such op"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    list_option = {"type": lambda text: text.split(","), "default": []}
    parser.add_argument("--batches", metavar="1,2", help="default: all", **list_option)
    parser.add_argument("--faults", metavar="NAME,NAME", help="default: all", **list_option)
    parser.add_argument("--profile", choices=("quick", "standard"), default="standard")
    parser.add_argument("--scenarios", metavar="NAME,NAME", help="default: all", **list_option)
    parser.add_argument("--sample", metavar="N", type=int, help="only a fixed random N of those")
    parser.add_argument(
        "--seeds",
        metavar="N,N",
        type=lambda text: [int(seed) for seed in text.split(",")],
        default=[0],
        help="a fault counts as caught only if each of these seeds catches it",
    )
    parser.add_argument(
        "--compiler",
        choices=("batched", "unbatched"),
        default="",
        help="declare the compile time of torch-compile, with or without its batches",
    )
    parser.add_argument(
        "--disable-faults",
        action="store_true",
        help="run without the faults, and exit with 1 on any finding",
    )
    options = parser.parse_args()
    batches = {str(fault.batch) for fault in FAULTS.values()}
    if unknown := (set(options.batches) - batches) | (set(options.faults) - FAULTS.keys()):
        parser.error(f"no such batch or fault: {', '.join(sorted(unknown))}")
    faults = [
        fault
        for fault in FAULTS.values()
        if str(fault.batch) in (options.batches or batches)
        and fault.name in (options.faults or FAULTS)
    ]
    if not faults:
        parser.error("none of those faults is in those batches")
    if options.sample:
        faults = Random(0).sample(faults, len(faults))[: options.sample]
    caught = measure_detection(faults, options)
    print()
    print_totals("batch", sorted(faults, key=attrgetter("batch")), caught, attrgetter("batch"))
    by_kind = sorted(faults, key=lambda fault: KINDS.index(fault.kind))
    print_totals("kind", by_kind, caught, attrgetter("kind"))
    return int(options.disable_faults and any(caught.values()))


if __name__ == "__main__":
    sys.exit(main())
