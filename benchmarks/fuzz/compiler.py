"""How many faults `opconform fuzz` finds in a compiler, from fresh seeds.

python -m benchmarks.fuzz.compiler [--backend B] [--seconds 1800] [--runs 1] [-n 2]

Findings that match one known-failures entry count once. A new one needs triage before it counts as
a distinct fault, because two sets of ops may have one cause.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.fuzz.confirmation import print_findings, run_fuzzer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="torch-compile")
    parser.add_argument("--seconds", default="1800")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("-n", dest="workers", default="2")
    parser.add_argument("--output-directory", type=Path, default=Path())
    options = parser.parse_args()
    findings = {}
    for index in range(options.runs):
        results = run_fuzzer(
            options.output_directory / f"fuzz-{index}.json",
            *("--backend", options.backend, "--seed", "random"),
            *("--time-limit", options.seconds, "-n", options.workers),
        )
        compiler_findings = [f for f in results.findings if "passes eagerly" in f.notes]
        findings |= {finding.id: finding for finding in compiler_findings}
        print(
            f"seed {results.seed}: {results.programs.checked} programs in {results.seconds:.0f} s "
            f"({60 * results.programs.checked / results.seconds:.1f} a minute); "
            f"{sum(f.known for f in compiler_findings)} known faults and "
            f"{sum(not f.known for f in compiler_findings)} new findings in the compiler"
        )
    return int(print_findings(list(findings.values())) > 0)


if __name__ == "__main__":
    sys.exit(main())
