"""A fixture that writes adapter files."""

import textwrap

import pytest

ADAPTER_HEADER = """
import os, sys, time, warnings
import numpy as np
from opconform.backends import Library, Traits

class adapter(Library):
    module = np
"""


@pytest.fixture
def write_adapter(tmp_path):
    """Return a function that writes `mine.py` with `body` as the class body, and returns its path."""

    def write_file(body="", header=None):
        path = tmp_path / "mine.py"
        path.write_text((header or ADAPTER_HEADER) + textwrap.indent(textwrap.dedent(body), "    "))
        return str(path)

    return write_file
