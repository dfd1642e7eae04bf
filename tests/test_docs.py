"""The links, examples and generated tables of the docs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from opconform.conformance.known_failures.file import parse_known_failures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "docs/python.md",
        "docs/adding-an-op.md",
        "docs/one-kernel.md",
        "docs/kernels.md",
        "docs/float8.md",
        "docs/fuzz.md",
        "docs/adding-a-backend.md",
    ],
)
def test_python_examples_run(name, assert_script_passes):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    calls = "\n[test() for name, test in list(globals().items()) if name.startswith('test_')]"
    assert blocks
    assert_script_passes("\n".join(blocks) + calls)


@pytest.mark.slow
def test_readme_kernel_fails_as_the_readme_shows(tmp_path):
    text = (ROOT / "README.md").read_text()
    source, output = re.search(r"```python\n(.*?)```.*?```\n(.*?)```", text, re.DOTALL).groups()
    (tmp_path / "test_readme.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    title, call, _, notes = output.splitlines()  # the digits of the third line depend on the CPU
    assert all(line.strip() in process.stdout for line in (title, call, notes)), process.stdout


@pytest.mark.parametrize("name", ["gate.md", "known-failures.md", "fuzz.md"])
def test_known_failures_examples_are_valid(name):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)
    assert parse_known_failures("\n".join(blocks), name)


def test_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["render_pages"]()
    stale = [name for name, text in pages.items() if (ROOT / "docs" / name).read_text() != text]
    assert stale == [], "run `make docs`"
