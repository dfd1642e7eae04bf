"""Runs batches in this process or in a pool of workers, each with a backend of its own."""

import multiprocessing
import signal
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from functools import cache, partial
from itertools import islice

from opconform.conformance.fuzz.batch import BatchReport, run_batch
from opconform.conformance.fuzz.runner import ProgramRunner, start_run
from opconform.conformance.session.settings import Settings
from opconform.reports.results import Finding


@cache
def _get_worker_runner(settings: Settings, compiler_backend: str | None) -> ProgramRunner:
    """The backend's processes exit with the worker, when their connection closes."""
    return ProgramRunner(start_run(settings), compiler_backend)


def _run_batch_in_worker(
    settings: Settings,
    compiler_backend: str | None,
    batch: tuple[int, int],
    findings: Mapping[str, Finding],
) -> BatchReport:
    return run_batch(_get_worker_runner(settings, compiler_backend), *batch, findings)


def run_batches(
    runner: ProgramRunner,
    batches: Iterator[tuple[int, int]],
    findings: Mapping[str, Finding],
    worker_count: int,
) -> Generator[BatchReport]:
    """Yield the report for each index and size in `batches`, in the order of completion.

    `batches` and `findings` are read again each time that a worker is free.
    """
    if worker_count == 1:
        yield from (run_batch(runner, index, size, findings) for index, size in batches)
        return
    compiler_backend = runner.stage if runner.compiler and runner.compiler.option else None
    run_in_worker = partial(_run_batch_in_worker, runner.run.settings, compiler_backend)
    context, pending = multiprocessing.get_context("spawn"), set[Future[BatchReport]]()
    pool = ProcessPoolExecutor(
        worker_count, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    try:
        while True:
            for batch in islice(batches, worker_count - len(pending)):
                pending.add(pool.submit(run_in_worker, batch, dict(findings)))
            if not pending:
                return
            finished, pending = wait(pending, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
    finally:
        for process in multiprocessing.active_children():
            process.terminate()
        pool.shutdown(cancel_futures=True)
