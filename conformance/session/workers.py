"""Starts the run of an xdist worker, which may be on a machine with a separate file system."""

import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import pytest

from opconform.backends.catalog import BackendError
from opconform.conformance.execution.cell import CellReport
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.conformance.session.suite import RUN_KEY, SUITE_PATH


class WorkerConfig(msgspec.Struct, frozen=True):
    """What the controller sends to each worker."""

    settings: Settings
    identity: dict[str, str]
    """The versions, device and traits that the worker must have too."""
    adapter: bytes | None
    """The content of an adapter file."""
    saved_reports: list[CellReport]


def _get_run_identity(run: Run) -> dict[str, str]:
    backend = run.backend_info
    return {
        "opconform version": version("opconform"),
        "backend version": backend.version,
        "device": backend.device,
        "declared traits": str(backend.traits),
    }


def encode_worker_config(run: Run) -> str:
    """Return the `WorkerConfig` of `run` as JSON."""
    name = run.settings.backend
    adapter = Path(name).read_bytes() if name.endswith(".py") else None
    config = WorkerConfig(
        run.settings, _get_run_identity(run), adapter, [*run.saved_reports.values()]
    )
    return msgspec.json.encode(config).decode()


def start_worker_run(encoded_config: str, add_cleanup: Callable[[Callable[[], Any]], None]) -> Run:
    """Start the worker's run. Raises BackendError or ValueError if it cannot join the run."""
    config = msgspec.json.decode(encoded_config, type=WorkerConfig)
    settings, path = config.settings, Path(config.settings.backend)
    if config.adapter and not (path.is_file() and path.read_bytes() == config.adapter):
        directory = TemporaryDirectory(prefix="opconform-")
        add_cleanup(directory.cleanup)
        path = Path(directory.name, path.name)
        path.write_bytes(config.adapter)
        settings = msgspec.structs.replace(settings, backend=str(path))
    run = Run(settings)
    for aspect, actual in _get_run_identity(run).items():
        if actual != (expected := config.identity.get(aspect)):
            run.close()
            raise BackendError(f"its {aspect} is {actual}, and that of the run is {expected}")
    run.saved_reports = {report.cell.key: report for report in config.saved_reports}
    return run


class WorkerPlugin:
    """The pytest plugin that runs in each xdist worker."""

    def __init__(self, encoded_config: str, is_remote: bool) -> None:
        self._encoded_config, self._is_remote = encoded_config, is_remote

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config = session.config
        try:
            config.stash[RUN_KEY] = start_worker_run(self._encoded_config, config.add_cleanup)
        except (ValueError, BackendError) as error:
            raise pytest.UsageError(f"a worker on {platform.node()} cannot run: {error}") from None
        if self._is_remote:
            config.args = [str(SUITE_PATH)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: Any) -> pytest.Module | None:
        """Give tests the same node IDs on all workers, wherever opconform is installed."""
        if not self._is_remote:
            return None
        return pytest.Module.from_parent(parent, path=module_path, nodeid=SUITE_PATH.name)
