"""The results file of a run that has not ended."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from opconform.reports import atomic_write
from opconform.reports.checkpoint import Checkpoint
from opconform.reports.results import (
    BackendInfo,
    Cell,
    Finding,
    Results,
    ResultsError,
    Selection,
    read_results,
)


class GrowingRun:
    def __init__(self, path):
        selection = Selection([], ["basic"], [], 5.0, "")
        backend = BackendInfo("b", "1", "cpu")
        self.results = Results(1, backend, 0, [], [], partial=True, selection=selection)
        self.checkpoint = Checkpoint(path, lambda: self.results)

    def add_cell(self, messages=()):
        op = f"op{len(self.results.cells)}"
        cell = Cell(op, "basic", "fail" if messages else "pass", 1)
        findings = [Finding(op, "basic", "value", "int8", False, text, "") for text in messages]
        self.results.cells.append(cell)
        self.results.findings.extend(findings)
        self.results = replace(self.results, seconds=self.results.seconds + 0.5)
        self.checkpoint.add_cell(cell, findings, self.results.seconds)


@settings(max_examples=20)
@given(cells=st.lists(st.lists(st.text() | st.just("é" * 9000), max_size=3), max_size=6))
def test_file_is_valid_and_complete_after_each_cell(cells, tmp_path):
    run = GrowingRun(tmp_path / "r.json")
    for messages in cells:
        run.add_cell(messages)
        assert len(json.loads((tmp_path / "r.json").read_bytes())["cells"]) == len(
            run.results.cells
        )
        assert read_results(tmp_path / "r.json") == run.results
    run.checkpoint.close()


def test_bytes_rewritten_are_linear_in_the_number_of_cells(tmp_path, monkeypatch):
    sizes, write = [], atomic_write.write_file
    monkeypatch.setattr(
        atomic_write, "write_file", lambda *args: (sizes.append(len(args[1])), write(*args))
    )
    run = GrowingRun(tmp_path / "r.json")
    for index in range(4000):
        run.add_cell(["x" * 2000] * (index % 10 == 0))
    run.checkpoint.close()
    assert len(sizes) < 20
    assert sum(sizes) < 4 * (tmp_path / "r.json").stat().st_size


def test_kill_at_any_byte_of_an_append_loses_only_that_cell(tmp_path):
    path = tmp_path / "r.json"
    run = GrowingRun(path)
    run.add_cell(["first"])
    content, expected = bytearray(path.read_bytes()), read_results(path)
    run.add_cell(["é", "second"])
    run.checkpoint.close()
    final = path.read_bytes()
    changed_offsets = [index for index, byte in enumerate(final) if byte != content[index]]
    for offset in [offset for offset in changed_offsets if offset > final.index(b"\n") - 1][:-1]:
        content[offset] = final[offset]
        path.write_bytes(content)
        assert read_results(path) == expected


def test_truncated_copy_is_rejected(tmp_path):
    run = GrowingRun(tmp_path / "r.json")
    run.add_cell()
    run.checkpoint.close()
    (tmp_path / "r.json").write_bytes((tmp_path / "r.json").read_bytes()[:-100])
    with pytest.raises(ResultsError, match="not a valid results file"):
        read_results(tmp_path / "r.json")
