"""The entry point of the `opconform` command.

Python exits with 1 on an uncaught exception, and that status means findings. So the rest of the
package is imported inside `main`, where a broken dependency is caught too.
"""

from collections.abc import Sequence

from opconform.conformance.exit_status import EXIT_INTERNAL_ERROR, print_internal_error


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, by default `sys.argv`, and return the exit status."""
    try:
        from opconform.conformance.cli.parser import run_command

        return run_command(arguments)
    except Exception:
        print_internal_error()
        return EXIT_INTERNAL_ERROR
