"""What the pytest plugin, its workers and the command line share about the test suite."""

import os
from pathlib import Path

import pytest

from opconform.conformance.execution.cell import CellReport
from opconform.conformance.session.run import Run

SUITE_PATH = Path(__file__).parents[1] / "test_ops.py"

ISOLATION_ARGUMENTS = (
    f"--config-file={os.devnull}",
    "--noconftest",
    "--import-mode=importlib",
    "--assert=plain",
    "--disable-plugin-autoload",
    "-popconform.conformance.plugin",
    "-pno:cacheprovider",
)
"""The arguments with which pytest ignores the configuration in its working directory."""

RUN_KEY = pytest.StashKey[Run]()
"""The key of the run in pytest's `config.stash`."""
CELL_REPORT_KEY = pytest.StashKey[CellReport]()
"""The key of a test's result in its `item.stash`."""
