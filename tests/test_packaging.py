"""The contents of the wheel."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("oracle", "strategies", "backends", "conformance", "reports")

DIGEST = """
import hashlib
import opconform.strategies as strategies
from opconform.conformance.findings.case_serialization import encode_case
from opconform.oracle.dialects import find_signature
from opconform.strategies.generation.sampling import sample_calls
cells = [(op, scenario) for op in ("sum", "add", "histogram") for scenario in ("size1", "special")]
samples = [sample_calls(find_signature(op, "torch"), strategies.Scenario(name), 3, 40) for op, name in cells]
cases = [encode_case(case) for calls in samples for call in calls for case in call]
print(strategies.__file__, hashlib.sha256(repr(cases).encode()).hexdigest())
"""


@pytest.fixture(scope="module")
def wheel_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    source = directory / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    command = [sys.executable, "-m", "build", "--wheel", "--outdir", directory, source]
    subprocess.run(command, check=True, capture_output=True)
    zipfile.ZipFile(next(directory.glob("*.whl"))).extractall(directory / "site")
    return directory / "site"


def list_package_files(root):
    paths = (
        path for directory in PACKAGES for path in (root / directory).rglob("*") if path.is_file()
    )
    return {path.relative_to(root) for path in paths if "__pycache__" not in path.parts}


@pytest.mark.slow
def test_wheel_contains_every_file_and_generates_the_same_cases(wheel_directory, tmp_path):
    assert list_package_files(wheel_directory / "opconform") == list_package_files(ROOT)

    def compute_digest(**environment):
        command, env = [sys.executable, "-c", DIGEST], {**os.environ, **environment}
        return subprocess.check_output(command, env=env, cwd=tmp_path, text=True).rsplit(maxsplit=1)

    checkout, installed = (
        compute_digest(PYTHONHASHSEED="1"),
        compute_digest(PYTHONHASHSEED="2", PYTHONPATH=str(wheel_directory)),
    )
    assert installed[0].startswith(str(wheel_directory))
    assert checkout[1] == installed[1]
