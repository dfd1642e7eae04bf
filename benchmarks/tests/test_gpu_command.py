"""The archive that benchmarks/gpu.py writes."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path


def test_gpu_command_archives_results_and_logs_of_each_backend(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "gpu.py"
    command = [sys.executable, script, "--backends", "numpy,absent_backend", "--ops", "abs"]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert completed.returncode == 2, completed.stderr
    assert "numpy: exit status 0" in completed.stdout
    with tarfile.open(tmp_path / "gpu-results.tar.gz") as archive:
        assert json.load(archive.extractfile("numpy.json"))["cells"][0]["op"] == "abs"
        assert b"absent_backend" in archive.extractfile("absent_backend.log").read()
