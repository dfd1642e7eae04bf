"""Opens reports in a real headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from opconform.reports.html import render_html_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM or os.environ.get("REQUIRE_BROWSER")):
        pytest.skip("the tests of the report in a browser need chromium on PATH")
    assert CHROMIUM, "there is no chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that opens a report. At teardown, assert no error and no request."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    path, page_errors, requests = tmp_path / "report.html", [], set()

    def open_page(*results, fragment="", names=("my results.json", "new.json"), viewport=None):
        path.write_text(render_html_report(*results, names=names), "utf-8")
        page = context.new_page()
        if viewport:
            page.set_viewport_size(dict(zip(("width", "height"), viewport, strict=True)))
        page.on("console", lambda message: page_errors.append(message.text))
        page.on("pageerror", page_errors.append)
        page.on("dialog", page_errors.append)
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.goto(path.as_uri() + fragment)
        expect(page.locator("#shown")).to_contain_text("op")
        return page

    yield open_page
    context.close()
    assert (page_errors, requests) == ([], {path.as_uri()})
