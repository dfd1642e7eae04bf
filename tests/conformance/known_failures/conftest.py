"""A fixture that parses known-failures files."""

import pytest

from opconform.conformance.known_failures import file


@pytest.fixture
def read_entries(tmp_path):
    """Return a function that writes text or bytes to `known.toml`, and returns its entries."""

    def write_and_read(text):
        path = tmp_path / "known.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return tuple(file.read_known_failures(path, path.name))

    return write_and_read
