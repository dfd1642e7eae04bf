"""Checks and writes the output files of a run."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opconform.reports import atomic_write
from opconform.reports.results import Results, ResultsError, encode_results, read_results


def check_writable(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Raise ValueError if an output is unwritable, or is also an input or another output."""
    used_paths = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        conflict = "another option names the same file" if path.resolve() in used_paths else None
        if reason := conflict or atomic_write.get_unwritable_reason(path):
            raise ValueError(f"cannot write {path}: {reason}")
        used_paths.add(path.resolve())


class OutputError(OSError):
    """Some outputs could not be written. `lines` has a line for each file, written or not."""

    def __init__(self, lines: list[str]) -> None:
        super().__init__("; ".join(lines))
        self.lines = lines


def write_outputs(renderers: Mapping[Path, Callable[[], bytes]]) -> list[str]:
    """Write each file, even if another fails. Return a line for each, or raise OutputError."""
    lines, has_failed = [], False
    for path, render_content in renderers.items():
        try:
            atomic_write.write_file(path, render_content())
            lines.append(f"wrote {path}")
        except OSError as error:
            has_failed = True
            lines.append(f"{path} could not be written: {error.strerror or error}")
        except Exception as error:
            has_failed = True
            lines.append(f"{path} could not be written: internal error {error!r}")
            traceback.print_exc()
    if has_failed:
        raise OutputError(lines)
    return lines


@dataclass(frozen=True)
class OutputFiles:
    """The paths of `--results` and `--report`."""

    results: Path | None
    report: Path | None

    def write(self, results: Results) -> list[str]:
        """Write the files, and return a line for each. Raises OutputError."""

        def render_report() -> bytes:
            from opconform.reports.html import render_html_report  # only a report needs Jinja

            return render_html_report(
                results, names=[str(self.results)] if self.results else []
            ).encode()

        renderers = ((self.results, lambda: encode_results(results)), (self.report, render_report))
        return write_outputs({path: renderer for path, renderer in renderers if path})


def get_backup_path(results_path: Path) -> Path:
    return results_path.with_name(f"{results_path.name}.opconform-backup")


def back_up_results(path: Path) -> None:
    """Copy the earlier results in `path`, which an unfinished run is about to replace."""
    backup_path = get_backup_path(path)
    with suppress(ResultsError):  # there are no results to keep
        if not (read_results(path).partial and backup_path.exists()):
            atomic_write.write_file(backup_path, path.read_bytes())
