"""Atomic replacement of output files."""

import os

import pytest

from opconform.reports import atomic_write


def test_writing_follows_a_symlink(tmp_path):
    (tmp_path / "link").symlink_to("target")
    atomic_write.write_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_bytes() == b"new"


def test_failed_write_keeps_the_old_file_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "r.json").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        atomic_write.write_file(tmp_path / "r.json", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"r.json": b"old"}
