"""Resolving a backend name to an adapter."""

import os
import subprocess
import sys

import pytest

from opconform.backends.catalog import BackendError

QUICK_OPTIONS = {"scenarios": ("basic",), "profile": "quick"}


def test_adapter_is_loaded_from_an_entry_point(write_adapter, tmp_path):
    write_adapter('only_ops = ["exp"]')
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[opconform.backends]\nfancy = mine:adapter\n")
    command = [sys.executable, "-m", "opconform.conformance", "check-backend", "fancy"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "it has 1 of the dialect's" in process.stdout


@pytest.mark.slow
@pytest.mark.exhaustive_except_every(3)
@pytest.mark.parametrize("name", ["torch:xpu", "torch:meta", "torch-compile:hpu", "jax:gpu"])
def test_missing_device_does_not_fall_back_to_the_cpu(name, run_suite):
    try:
        results = run_suite(name, ops=("exp",), **QUICK_OPTIONS)
    except BackendError as error:
        assert name in str(error)  # noqa: PT017
    else:
        assert "cpu" not in results.backend.device
