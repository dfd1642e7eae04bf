"""Remote xdist workers, on loopback."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opconform.reports.results import read_results

ROOT = Path(__file__).parents[3]
ADAPTER = """
import os
import numpy as np
from opconform.backends.adapters.array_api import ModuleAdapter

class Library:
    __name__ = "numpy"
    __version__ = os.environ.get("LIBRARY_VERSION", "1.0")
    def __getattr__(self, name):
        return getattr(np, name)
    def exp(self, x):
        return np.exp(x) + (x.dtype == np.float32)

def adapter():
    return ModuleAdapter(Library(), "array-api")
"""


@pytest.fixture
def start_gateway(tmp_path_factory):
    """Return a function that starts an execnet socket server on loopback and returns its spec.

    The server has a separate working directory and a separate copy of opconform.
    """
    install_directory, servers = tmp_path_factory.mktemp("remote"), []
    for directory in ("oracle", "strategies", "backends", "conformance", "reports"):
        shutil.copytree(ROOT / directory, install_directory / "site/opconform" / directory)

    def start_server(**environment):
        command = [sys.executable, "-u", "-m", "execnet.script.socketserver", "127.0.0.1:0"]
        env = {**os.environ, "PYTHONPATH": str(install_directory / "site"), **environment}
        directory = tmp_path_factory.mktemp("worker")
        servers.append(subprocess.Popen(command, cwd=directory, env=env, stdout=subprocess.PIPE))
        port = re.search(rb"(\d+)\)", servers[-1].stdout.readline())[1]
        return f"socket=127.0.0.1:{int(port)}"

    yield start_server
    for server in servers:
        server.kill()
        server.communicate()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_remote_worker_needs_no_shared_directory(
    start_gateway, run_cli, tmp_path, run_two_ops, read_comparable_results
):
    """The adapter, the known failures and the results exist only on the controller."""
    (tmp_path / "mine.py").write_text(ADAPTER)
    entry = "[[failure]]\nop = 'exp'\nkind = 'value'\nwhen = 'ndim == 1'\nreason = 'r'"
    (tmp_path / "k.toml").write_text(entry)
    arguments = ("mine.py", "--known", "k.toml")
    assert run_two_ops(*arguments, "--results", "local.json").returncode == 1
    process = run_two_ops(
        *arguments, "--tx", start_gateway(), "--tx", "popen", "--results", "remote.json"
    )
    assert process.returncode == 1, process.stdout + process.stderr
    local, remote = (read_comparable_results(name) for name in ("local.json", "remote.json"))
    assert {finding.known for finding in remote.findings} == {True, False}
    assert local == remote
    assert run_cli("replay", "remote.json", remote.findings[0].id).returncode == 1

    process = run_two_ops(
        *arguments, "--tx", start_gateway(LIBRARY_VERSION="2.0"), "--results", "remote.json"
    )
    assert process.returncode >= 2
    assert (
        "its backend version is 2.0, and that of the run is 1.0" in process.stdout + process.stderr
    )
    assert read_comparable_results("remote.json") == remote


@pytest.mark.slow
def test_pytest_in_a_checkout_accepts_remote_workers(start_gateway, tmp_path):
    (tmp_path / "r.json").touch()
    args = ["--ops", "exp", "-k", "empty or basic", "--results", tmp_path / "r.json"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "-d",
        "--tx",
        start_gateway(),
    ]
    process = subprocess.run([*command, *args], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert [cell.scenario for cell in read_results(tmp_path / "r.json").cells] == ["basic", "empty"]
