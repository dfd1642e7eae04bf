"""Text from a backend or a file is escaped in every output format."""

from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from opconform.reports import badge, markdown
from opconform.reports.diff import compare_results
from opconform.reports.html import render_html_report
from opconform.reports.results import BackendInfo, Cell, Finding, Inexact, Results
from opconform.reports.text import escape_unprintable, format_diff, format_failures, format_summary

PIECES = ["<script>", "</script>", "</pre>", '"', "' onload=x", "&", "<!--", "{{ 1 }}", "]]>"]
PIECES += ["`", "```", "**", "[a](b)", "|", "\n# ", "\\", "@team", "\x1b[2J", "\0"]
MARKUP = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.outline, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.outline.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


def make_results(text="words", **changes):
    cells = [
        Cell(text, text, "fail", 12, text, reason=text),
        Cell(text, "empty", "inexact", 3, inexact=Inexact(2.0, text, text)),
        Cell("max", text, "known", 1),
    ]
    findings = [
        Finding(text, text, text, text, False, text, text, text, text, [text]),
        Finding("max", text, "crash", "int8", True, text, text, "c", reason=text),
    ]
    backend = BackendInfo(text, text, text, text, {text: text})
    text_fields = {
        "command": text,
        "profile": text,
        "environment": {text: text},
        "unmatched": [text],
    }
    return Results(1, backend, 0, cells, findings, **text_fields, **changes)


def make_diff(text):
    old = Results(1, BackendInfo("old", "1", "cpu"), 0, [Cell(text, "large", "pass", 9)], [])
    return compare_results(old, make_results(text)), old, make_results(text)


@given(MARKUP, st.integers(1, 2))
def test_html_escapes_markup(text, runs):
    page = Page(render_html_report(*[make_results(text)] * runs, names=[text] * runs))
    harmless = " ".join("w" * len(text.split(" ")))
    assert page.outline == Page(render_html_report(*[make_results(harmless)] * runs)).outline
    assert text in page.text


@given(MARKUP)
def test_markdown_escapes_markup(text):
    to_html = MarkdownIt("commonmark").enable("table").render
    for write in (
        lambda text: markdown.render_summary(make_results(text)),
        lambda text: markdown.render_diff_summary(*make_diff(text)),
    ):
        page = Page(to_html(write(text)))
        assert page.outline == Page(to_html(write("words"))).outline
        assert escape_unprintable(text) in page.text


@given(MARKUP)
def test_badge_escapes_markup(text):
    svg = ElementTree.fromstring(badge.render_badge(make_results(text)))
    assert escape_unprintable(text) in svg[0].text
    assert len(svg[0]) == 0


def test_terminal_output_escapes_control_characters():
    run = make_results("\x1b[2J", strict=True)
    lines = [*format_failures(run, None), *format_summary(run)]
    lines += format_diff(make_diff("\x1b[2J")[0], Path("new.json"))
    assert "\x1b" not in "".join(lines)
    assert "\\x1b[2J" in lines[0]
