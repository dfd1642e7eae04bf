"""Run every GPU adapter at once within a time limit, and archive the results.

    python benchmarks/gpu.py --output gpu-results.tar.gz --time-limit 540

Other options, such as --ops or --seed, go to `opconform run`. The archive has a results file and a
log for each backend. A run that reaches the time limit keeps its finished cells.
"""

import argparse
import os
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

# The relative number of workers for each backend.
WORKER_WEIGHTS = {
    "torch:cuda": 6,
    "cupy": 5,
    "jax:gpu": 3,
    "torch-compile:cuda": 1,
    "builtin:gpu": 1,
}
SHUTDOWN_SECONDS = 20


def start_run(backend, worker_count, output_directory, run_options):
    stem = output_directory / backend.replace(":", "-")
    command = [sys.executable, "-m", "opconform.conformance", "run", "--backend", backend]
    command += ["--profile", "quick", "-n", str(worker_count), "--results", f"{stem}.json"]
    with open(f"{stem}.log", "wb") as log:
        return subprocess.Popen([*command, *run_options], stdout=log, stderr=log)


def wait_until(processes, deadline):
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--output", type=Path, default=Path("gpu-results.tar.gz"))
    parser.add_argument("--time-limit", type=float, default=540, metavar="SECONDS")
    parser.add_argument("--backends", default=",".join(WORKER_WEIGHTS), metavar="A,B")
    options, run_options = parser.parse_known_args()
    weights = {name: WORKER_WEIGHTS.get(name, 1) for name in options.backends.split(",")}
    workers_per_weight = os.cpu_count() / sum(weights.values())
    deadline = time.monotonic() + options.time_limit
    with TemporaryDirectory() as temporary, tarfile.open(options.output, "w:gz") as archive:
        output_directory = Path(temporary)
        processes = {
            backend: start_run(
                backend, max(1, int(weight * workers_per_weight)), output_directory, run_options
            )
            for backend, weight in weights.items()
        }
        wait_until(processes.values(), deadline)
        for process in processes.values():
            process.terminate()
        wait_until(processes.values(), deadline + SHUTDOWN_SECONDS)
        for backend, process in processes.items():
            process.kill()
            print(f"{backend}: exit status {process.wait()}")
        for path in sorted(output_directory.iterdir()):
            archive.add(path, path.name)
            if path.suffix == ".log":
                print(f"\n{path.name}:", *path.read_text().splitlines()[-4:], sep="\n  ")
    print(f"\nwrote {options.output}")
    return max(abs(process.returncode) for process in processes.values())


if __name__ == "__main__":
    sys.exit(main())
