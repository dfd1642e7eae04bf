"""Rewrites the pages and tables of the docs that are generated from the code.

python docs/generate.py
"""

import argparse
import io
import re
import runpy
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from opconform.conformance.cli.parser import build_parser
from opconform.conformance.known_failures.variables import CONDITION_VARIABLES
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.array_api.standard import FUNCTIONS
from opconform.oracle.ops import OPS
from opconform.oracle.registry import VERSIONS

DOCS = Path(__file__).parent
COMMANDS_INTRODUCTION = """# Commands

`make docs` generates this page from the argument parser.

The exit status is 0 if the backend conforms, and 1 if there are new findings. It is 2 or more if
the run could not be made, was interrupted, checked nothing or could not write an output. An
internal error of opconform never gives 1. If one output fails, the others are still written.
"""


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def replace_table(name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return the page `name`, with `rows` in the one table that has `header`."""
    before, after = (DOCS / name).read_text().split(format_table(header, []))
    return before + format_table(header, rows) + re.sub(r"\A(\|.*\n)*", "", after)


def get_command_output(command: str) -> str:
    options = build_parser().parse_args([command])
    with redirect_stdout(io.StringIO()) as output:
        options.command(options)
    return output.getvalue()


def format_argument(action: argparse.Action) -> str:
    metavar = action.metavar or ",".join(action.choices or ())
    value = "" if action.nargs == 0 else str(metavar) + "..." * (action.nargs == "+")
    return " ".join(filter(None, [*action.option_strings[-1:], value]))


def render_commands() -> str:
    # argparse has no public way to list a parser's arguments.
    (subcommands,) = build_parser()._subparsers._group_actions
    parts = [COMMANDS_INTRODUCTION]
    for choice in subcommands._choices_actions:
        actions = subcommands.choices[choice.dest]._actions[1:]  # the first is --help
        usage = [format_argument(action) for action in actions if action.required]
        usage += [f"[{action.metavar}]" for action in actions if action.nargs == "?"]
        usage += ["[options]"] * any(a.option_strings and not a.required for a in actions)
        parts.append(f"## {choice.dest}\n\n{choice.help[0].upper()}{choice.help[1:]}.\n")
        parts.append(f"```sh\n{' '.join(['opconform', choice.dest, *usage])}\n```\n")
        rows = [(f"`{format_argument(action)}`", action.help) for action in actions if action.help]
        parts += [format_table(("Argument", "Meaning"), rows)] * bool(rows)
    return "\n".join(parts)


def list_standard_functions() -> Iterable[Sequence[str]]:
    for op in sorted(FUNCTIONS, key=lambda name: name.rpartition(".")):
        signatures = (DIALECTS[dialect].get(op) for dialect in ("numpy", "torch"))
        names = [signature and signature.function.rpartition(":")[2] for signature in signatures]
        yield (
            f"`{op}`",
            OPS[op].since.replace(VERSIONS[0], ""),
            *(f"`{n}`" if n else "" for n in names),
        )


def render_pages() -> dict[str, str]:
    """Return the content of each generated file, by name."""
    variables = [(f"`{name}`", row.description) for name, row in CONDITION_VARIABLES.items()]
    ops_introduction = "# Ops\n\n`make docs` generates this page from the registry.\n\n"
    return {
        "commands.md": render_commands(),
        "faults.md": runpy.run_path(str(DOCS / "faults.py"))["render_page"](),
        "known-failures.md": replace_table("known-failures.md", ("Variable", "Value"), variables),
        "ops.md": ops_introduction + get_command_output("ops"),
        "results.schema.json": get_command_output("schema"),
        "standard.md": replace_table(
            "standard.md", ("Function", "New in", "NumPy", "torch"), list_standard_functions()
        ),
    }


if __name__ == "__main__":
    for page_name, content in render_pages().items():
        (DOCS / page_name).write_text(content)
