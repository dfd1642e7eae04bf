"""Builds the argument parser of `opconform`, and runs the chosen subcommand."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

from opconform.backends.catalog import BackendError
from opconform.conformance.cli.backend import add_backend_commands
from opconform.conformance.cli.fuzz import add_fuzz_command
from opconform.conformance.cli.ops import add_ops_command
from opconform.conformance.cli.replay import add_replay_command
from opconform.conformance.cli.results import add_results_commands
from opconform.conformance.cli.run import add_run_command
from opconform.conformance.exit_status import EXIT_RUN_ERROR
from opconform.conformance.reference_check.command import add_check_kernel_command
from opconform.reports.text import escape_unprintable


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opconform",
        description="Checks kernels, array libraries and compilers against a reference.",
        epilog="Exit status: 0 conforms, 1 findings, 2 or more if an error prevented the run.",
    )
    parser.add_argument("--version", action="version", version=version("opconform"))
    add_parser = parser.add_subparsers(required=True, metavar="COMMAND").add_parser
    add_run_command(add_parser)
    add_fuzz_command(add_parser)
    add_ops_command(add_parser)
    add_replay_command(add_parser)
    add_results_commands(add_parser)
    add_backend_commands(add_parser)
    add_check_kernel_command(add_parser)
    return parser


def run_command(arguments: Sequence[str] | None) -> int:
    """Run the subcommand in `arguments`, and return its exit status."""
    options = build_parser().parse_args(arguments)
    # Treat these signals as Ctrl-C, so that a cancelled CI job still writes its results.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        return int(options.command(options))
    except (ValueError, BackendError) as error:
        print(f"opconform: {escape_unprintable(str(error))}", file=sys.stderr)
    except KeyboardInterrupt:
        print("opconform: interrupted", file=sys.stderr)
    except BrokenPipeError:
        sys.stdout = None
    except OSError as error:
        print(f"opconform: {escape_unprintable(str(error))}", file=sys.stderr)
    return EXIT_RUN_ERROR
