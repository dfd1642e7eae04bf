"""False alarms: on an eager library, every finding must be a known and confirmed fault.

python -m benchmarks.fuzz.eager [--backends numpy torch] [--programs 10000] [--seed random]
"""

import argparse
import sys
from pathlib import Path

from benchmarks.fuzz.confirmation import print_findings, run_fuzzer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["numpy", "torch"])
    parser.add_argument("--programs", default="10000")
    parser.add_argument("--seed", default="random")
    parser.add_argument("-n", dest="workers", default="2")
    parser.add_argument("--output-directory", type=Path, default=Path())
    options = parser.parse_args()
    alarm_count = 0
    for backend in options.backends:
        results = run_fuzzer(
            options.output_directory / f"fuzz-{backend}.json",
            *("--backend", backend, "--seed", options.seed),
            *("--programs", options.programs, "-n", options.workers),
        )
        new_count = sum(not finding.known for finding in results.findings)
        print(f"{backend}, seed {results.seed}: {results.notes[0]}; {new_count} new findings")
        alarm_count += new_count + print_findings(results.findings)
    return int(alarm_count > 0)


if __name__ == "__main__":
    sys.exit(main())
