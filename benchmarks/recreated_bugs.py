"""Count the seeds on which `quick` catches each re-created PyTorch bug through one op alone.

The bugs are those that `tests/conformance/detection/test_builtin_faults.py` injects into the
`builtin` backend. Exits with 1 if any seed misses one.
"""

import argparse
import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from first_failure import find_first_failure
from timing import print_table

from opconform.backends.worker.client import Backend
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.strategies.scenarios import Scenario

TESTS = Path(__file__).parents[1] / "tests" / "conformance" / "detection" / "test_builtin_faults.py"


def is_caught(backend: Backend, adapter: str, op: str, scenario: str, seed: int) -> bool:
    run = Run(Settings(adapter, ops=(op,), seed=seed, profile="quick"), backend)
    backend.restart()
    return bool(find_first_failure(run, op, Scenario(scenario)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed-count", type=int, default=20)
    seeds = range(20270100, 20270100 + parser.parse_args().seed_count)
    definitions, rows = runpy.run_path(str(TESTS)), []
    for name, ((module, old, new), (ops, scenario, _), _) in definitions["BUGS"].items():
        with TemporaryDirectory() as directory:
            path = Path(directory, "patched_builtin.py")
            path.write_text(definitions["PATCHING_ADAPTER"].format(module=module, old=old, new=new))
            with Backend(str(path), None) as backend:
                for op in ops.split():
                    count = sum(is_caught(backend, str(path), op, scenario, seed) for seed in seeds)
                    rows.append([name, op, count])
    print_table(["bug", "op", f"seeds of {len(seeds)}"], rows)
    return int(any(count < len(seeds) for _, _, count in rows))


if __name__ == "__main__":
    sys.exit(main())
