"""The subcommands of `opconform` that work on results files, and need no backend."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from opconform.conformance.exit_status import EXIT_RUN_ERROR
from opconform.conformance.session.output_files import check_writable
from opconform.reports import atomic_write, markdown
from opconform.reports.diff import compare_results
from opconform.reports.merging import merge_shards
from opconform.reports.results import build_json_schema, encode_results, read_results
from opconform.reports.text import escape_unprintable, format_diff, format_summary

# Jinja and tomlkit are imported where they are needed, so that a run starts without them.


def _write_output(path: Path, content: bytes, inputs: list[Path]) -> None:
    check_writable([path], inputs)
    atomic_write.write_file(path, content)
    print(escape_unprintable(f"wrote {path}"))


def _write_report(options: Namespace) -> int:
    from opconform.reports.html import render_html_report

    page = render_html_report(
        *map(read_results, options.results), names=list(map(str, options.results))
    )
    _write_output(options.output, page.encode(), options.results)
    return 0


def _write_merged_results(options: Namespace) -> int:
    merged = merge_shards([(str(path), read_results(path)) for path in options.results])
    print(*format_summary(merged), sep="\n")
    _write_output(options.output, encode_results(merged), options.results)
    return 0 if merged.checks else EXIT_RUN_ERROR


def _print_diff(options: Namespace) -> int:
    old, new = read_results(options.old), read_results(options.new)
    diff = compare_results(old, new, strict=options.strict)
    if options.markdown:
        print(markdown.render_diff_summary(diff, old, new))
    else:
        print(*format_diff(diff, options.new), sep="\n")
    return int(diff.regressed)


def _write_baseline(options: Namespace) -> int:
    from opconform.conformance.known_failures.baseline import extend_baseline

    results = read_results(options.results)
    if results.partial or results.is_shard:
        problem = "was cut short" if results.partial else f"is only shard {results.shard}"
        raise ValueError(
            f"the run in {options.results} {problem}, and a baseline needs a complete run"
        )
    check_writable([options.output], [options.results])
    count = extend_baseline(options.output, results)
    print(
        escape_unprintable(
            f"added {count} {'entry' if count == 1 else 'entries'} to {options.output}"
        )
    )
    return 0


def _print_summary(options: Namespace) -> int:
    print(markdown.render_summary(read_results(options.results)))
    return 0


def _write_badge(options: Namespace) -> int:
    from opconform.reports.badge import render_badge

    _write_output(
        options.output, render_badge(read_results(options.results)).encode(), [options.results]
    )
    return 0


def _print_schema(options: Namespace) -> int:
    print(json.dumps(build_json_schema(), indent=1))
    return 0


def add_results_commands(add_parser: Callable[..., ArgumentParser]) -> None:
    def add_command(
        name: str,
        command: Callable[[Namespace], int],
        description: str,
        *,
        inputs: Literal["none", "one", "many"] = "one",
        output_metavar: str = "",
    ) -> ArgumentParser:
        parser = add_parser(name, help=description, description=description)
        parser.set_defaults(command=command)
        if inputs != "none":
            nargs = "+" if inputs == "many" else None
            parser.add_argument("results", type=Path, nargs=nargs, metavar="RESULTS")
        if output_metavar:
            parser.add_argument("-o", "--output", type=Path, required=True, metavar=output_metavar)
        return parser

    add_command(
        "report",
        _write_report,
        "write an HTML report, of several runs side by side",
        inputs="many",
        output_metavar="FILE.html",
    )
    add_command(
        "merge",
        _write_merged_results,
        "join the shards of a run",
        inputs="many",
        output_metavar="FILE.json",
    )
    diff = add_command(
        "diff",
        _print_diff,
        "list what changed between two runs; exit with 1 on a regression",
        inputs="none",
    )
    diff.add_argument("old", type=Path, metavar="OLD")
    diff.add_argument("new", type=Path, metavar="NEW")
    diff.add_argument("--strict", action="store_true", help="a newly inexact cell is a regression")
    diff.add_argument("--markdown", action="store_true", help="print Markdown")
    add_command(
        "baseline",
        _write_baseline,
        "add a run's findings to a known-failures file",
        output_metavar="FILE.toml",
    )
    add_command("summary", _print_summary, "print a run's summary as Markdown")
    add_command("badge", _write_badge, "write a run's score as a badge", output_metavar="FILE.svg")
    add_command("schema", _print_schema, "print the JSON Schema of results files", inputs="none")
