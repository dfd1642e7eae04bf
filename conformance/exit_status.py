"""The exit statuses other than 0 (conforms) and 1 (findings).

This module imports only the standard library, so that it can report a broken dependency.
"""

import sys
import traceback
from contextlib import suppress

EXIT_RUN_ERROR = 2
"""The run could not start, checked nothing, or could not write its output."""
EXIT_INTERNAL_ERROR = 3
"""A bug in opconform or a dependency. pytest uses the same status."""


def print_internal_error() -> None:
    """Print the exception that is being handled."""
    with suppress(OSError):  # the terminal may be gone
        traceback.print_exc()
        print("opconform: internal error (not a finding about the backend)", file=sys.stderr)
