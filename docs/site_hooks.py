"""MkDocs hooks that let the same Markdown links work in the repository and on the site.

The README and the changelog become pages, and so does each source file that a page links to.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
CODE_OR_LINK = re.compile(r"```.*?```|(?<=\]\()(?!https:|#)[\w./-]+(?=[)#])", re.DOTALL)


def render_source_page(path: str) -> str:
    """Return a page with the file at `path`, or with the files of that directory."""
    source = ROOT / path
    members = sorted(source.glob("*.*")) if source.is_dir() else [source]
    parts = ["---\nsearch:\n  exclude: true\n---", f"# `{path}`"]
    for member in members:
        parts += [f"## `{member.name}`"] * source.is_dir()
        parts.append(f"`````{member.suffix[1:]}\n{member.read_text()}`````")
    return "\n\n".join(parts)


def on_files(files, config):
    source_paths = set()

    def rewrite_links(markdown: str, directory: str) -> str:
        def get_site_path(match: re.Match) -> str:
            if match[0].startswith("```"):
                return match[0]
            path = posixpath.normpath(posixpath.join(directory, match[0]))
            if path in ROOT_PAGES or path.startswith("docs/"):
                return ROOT_PAGES.get(path, path.removeprefix("docs/"))
            source_paths.add(path)
            return f"source/{path}.md"

        return CODE_OR_LINK.sub(get_site_path, markdown)

    for page in files.documentation_pages():
        page.content_string = rewrite_links(page.content_string, "docs")
    for name, site_path in ROOT_PAGES.items():
        content = rewrite_links((ROOT / name).read_text(), "")
        files.append(File.generated(config, site_path, content=content))
    for path in source_paths:
        content, inclusion = render_source_page(path), InclusionLevel.NOT_IN_NAV
        files.append(
            File.generated(config, f"source/{path}.md", content=content, inclusion=inclusion)
        )
    return files
