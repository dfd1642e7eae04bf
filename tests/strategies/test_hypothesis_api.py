import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("oracle", "strategies", "backends", "conformance", "reports")
PRIVATE_IMPORT = re.compile(r"^\s*(from|import) _?hypothesis.*\b_?internal\b", re.MULTILINE)


def test_no_source_file_imports_the_internals_of_hypothesis():
    """Any release of Hypothesis may change them."""
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    assert paths
    assert [path for path in paths if PRIVATE_IMPORT.search(path.read_text())] == []
