"""The files in old/0.1.0, which that release wrote or accepted, are read without loss."""

import json
import shutil
import tomllib
from math import prod
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from opconform.conformance.known_failures import file
from opconform.reports.results import encode_results, read_results

RELEASE_DIRECTORY = Path(__file__).with_name("old") / "0.1.0"
PLURAL_KEYS = {"op": "ops", "dtype": "dtypes"}


@pytest.fixture
def copy_release(tmp_path):
    shutil.copytree(RELEASE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    (tmp_path / "faulty.txt").rename(tmp_path / "faulty.py")


def test_every_field_of_the_results_file_is_kept(assert_contains):
    path = RELEASE_DIRECTORY / "results.json"
    results = read_results(path)
    assert set(results.statuses) == {"pass", "inexact", "fail", "known", "unsupported"}
    assert_contains(json.loads(encode_results(results)), json.loads(path.read_bytes()))


@pytest.mark.parametrize("name", ["known.toml", "baseline.toml"])
def test_every_field_of_a_known_failures_file_is_kept(name, assert_contains):
    path = RELEASE_DIRECTORY / name
    tables = tomllib.loads(path.read_text("utf-8"))["failure"]
    for entry, table in zip(file.read_known_failures(path, name), tables, strict=True):
        table.pop("repro", None)  # it is only for the reader of the file
        assert SpecifierSet(entry.versions) == SpecifierSet(table.pop("versions", ""))
        for key, value in table.items():
            expected = [value] if key in PLURAL_KEYS else value
            assert_contains(getattr(entry, PLURAL_KEYS.get(key, key)), expected)


@pytest.mark.usefixtures("copy_release")
def test_commands_accept_the_released_results_file(call_cli):
    assert "exp gives wrong values" in call_cli("summary", "results.json").stdout
    assert call_cli("report", "results.json", "-o", "report.html").returncode == 0
    assert "No regression" in call_cli("diff", "results.json", "results.json").stdout
    (finding,) = [
        finding
        for finding in read_results(RELEASE_DIRECTORY / "results.json").findings
        if not finding.known
    ]
    process = call_cli("replay", "results.json", finding.id)
    assert process.returncode == 1
    assert "got 2.71830" in process.stdout + process.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("copy_release")
def test_known_failures_files_still_cover_their_faults(run_cli, tmp_path):
    selection = "--ops sum,exp --dtypes float32 --scenarios empty,size1"
    files = "--known known.toml --known baseline.toml --results new.json"
    run_cli("run", "--backend", "faulty", *selection.split(), *files.split())
    findings = read_results(tmp_path / "new.json").findings
    assert {finding.op for finding in findings if finding.known} == {"sum", "exp"}
    # The baseline's entry for exp is limited to the sizes that its own run had.
    assert all(prod(f.operands[0].shape) > 4 for f in findings if not f.known)
