"""A results file that grows by one cell at a time, and is valid JSON after each.

The arrays `findings` and `cells` have one element on each line, and end in padding. A new element
overwrites the start of the padding. When the padding runs out, the file is replaced atomically by
one with twice the capacity, so the total cost is linear in the size of the results.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from opconform.reports import atomic_write
from opconform.reports.merging import assemble_cells
from opconform.reports.results import CHECKPOINT_PREFIX, Cell, Finding, Results

_MIN_PADDING_BYTES = 1 << 14


def _encode_elements(elements: Sequence[Cell | Finding], *, is_first: bool) -> bytes:
    lines = b"\n,".join(map(msgspec.json.encode, elements))
    return lines and (b"\n" if is_first else b"\n,") + lines


def _encode_seconds(seconds: float) -> bytes:
    """Return a fixed-width number, which can be overwritten in place."""
    return b"%14.1f" % seconds


@dataclass
class _ArrayRegion:
    """File offsets: the elements are in [start, end), and the padding is in [end, limit)."""

    start: int
    end: int
    limit: int


class Checkpoint:
    """Saves each finished cell to `path`, so that a killed run can be resumed."""

    def __init__(self, path: Path, get_results: Callable[[], Results]) -> None:
        """`get_results` returns all results so far. `path` is not touched until the first cell."""
        self._path, self._get_results = path, get_results
        self._descriptor: int | None = None
        self._regions: list[_ArrayRegion] = []

    def add_cell(self, cell: Cell, findings: Sequence[Finding], seconds: float) -> None:
        """Save `cell`, which `get_results` must already include. Raises OSError."""
        if self._descriptor is None:
            self._rewrite_file()
            return
        # The cell is written last, so that a cell in the file always has its findings.
        arrays: list[Sequence[Cell | Finding]] = [findings, [cell]]
        writes = [
            (region, _encode_elements(elements, is_first=region.end == region.start))
            for region, elements in zip(self._regions, arrays, strict=True)
        ]
        if any(region.end + len(content) > region.limit for region, content in writes):
            self._rewrite_file()
            return
        for region, content in writes:
            if os.pwrite(self._descriptor, content, region.end) < len(content):
                raise OSError(f"short write to {self._path}")
            region.end += len(content)
        os.pwrite(self._descriptor, _encode_seconds(seconds), len(CHECKPOINT_PREFIX))

    def _rewrite_file(self) -> None:
        self.close()
        results = self._get_results()
        header = asdict(results)
        for name in ("partial", "seconds", "findings", "cells"):
            del header[name]
        content = bytearray(CHECKPOINT_PREFIX + _encode_seconds(results.seconds))
        content += b"," + msgspec.json.encode(header)[1:-1]
        self._regions = []
        for key, elements in ((b"findings", results.findings), (b"cells", results.cells)):
            content += b',"%s":[' % key
            start, encoded = len(content), _encode_elements(elements, is_first=True)
            content += encoded + b" " * max(len(encoded), _MIN_PADDING_BYTES)
            self._regions.append(_ArrayRegion(start, start + len(encoded), len(content)))
            content += b"\n]"
        atomic_write.write_file(self._path, bytes(content + b"}\n"))
        self._descriptor = os.open(self._path, os.O_WRONLY)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _is_torn_element(line: bytes) -> bool:
    if line.startswith((b"{", b",")):
        try:
            msgspec.json.decode(line.removeprefix(b","), type=msgspec.Raw)
        except msgspec.DecodeError:
            return True
    return False


def drop_torn_elements(content: bytes) -> bytes:
    """Remove any element that was only partly written when the process was killed."""
    header, *lines = content.split(b"\n")
    return b"\n".join([header, *(line for line in lines if not _is_torn_element(line))])


def assemble_checkpoint(results: Results) -> Results:
    """Order and mark the appended cells as the final write of the run would have."""
    if not results.selection:
        return results
    keys = {cell.key for cell in results.cells}
    complete_findings = (
        finding
        for finding in results.findings
        if (finding.met_in or (finding.op, finding.scenario)) in keys
    )
    cells, findings = assemble_cells(results.cells, complete_findings, results.selection)
    return replace(results, cells=cells, findings=findings)
