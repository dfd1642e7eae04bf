"""Writes output files atomically, so that an interrupted run leaves no truncated file."""

import os
from pathlib import Path

from boltons.fileutils import atomic_save


def get_unwritable_reason(path: Path) -> str | None:
    """Return why `path` cannot be written, or None if it can."""
    if path.is_dir():
        return "it is a directory"
    if path.exists() and not os.access(path, os.W_OK):
        return "it is read-only"
    if is_replaceable(path):
        try:
            _get_temporary_path(path).touch()
            _get_temporary_path(path).unlink()
        except OSError as error:
            return (
                error.strerror if path.parent.is_dir() else f"there is no directory {path.parent}"
            )
    return None


def is_replaceable(path: Path) -> bool:
    """Return whether a rename may replace `path`. A device or a pipe must be written directly."""
    return path.is_file() or not path.exists()


def _get_temporary_path(path: Path) -> Path:
    target = path.resolve()
    return target.with_name(f".{target.name}.{os.getpid()}")


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`, atomically unless `path` is a device or a pipe."""
    if not is_replaceable(path):
        path.write_bytes(content)
        return
    temporary_path = _get_temporary_path(path)
    try:
        with atomic_save(
            path.resolve(), part_file=temporary_path.name, overwrite_part=True
        ) as file:
            file.write(content)
    finally:
        # boltons leaves its temporary file behind if the disk fills up during the flush.
        temporary_path.unlink(missing_ok=True)
