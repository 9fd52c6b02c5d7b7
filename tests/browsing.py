"""A real browser, with the network off. Any request or console error fails a test."""

import os
import re
from pathlib import Path

import pytest
from handmade import report
from running import FULL

IS_FIREFOX = os.environ.get("PROFLENS_TEST_BROWSER") == "firefox"
BROWSER = Path("/usr/bin/firefox-esr" if IS_FIREFOX else "/usr/bin/chromium")

# A run that asks for Firefox must not pass by skipping.
needs_browser = pytest.mark.skipif(not (IS_FIREFOX or BROWSER.exists()), reason="needs Debian's chromium")
long_test = pytest.mark.skipif(not FULL, reason="too long for CI; set PROFLENS_TEST_FULL=1")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")  # no longer: while Playwright runs, this thread has an event loop
def tab():
    with playwright.sync_playwright() as driver:
        if IS_FIREFOX:  # this channel speaks WebDriver BiDi, so it needs no patched build
            browser = driver.firefox.launch(executable_path=BROWSER, channel="moz-firefox")
        else:
            browser = driver.chromium.launch(executable_path=BROWSER)
        yield browser.new_context(offline=True).new_page()
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens the report of some tables, or a page's text."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "request": lambda request: request.url.startswith(tmp_path.as_uri()) or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.emulate_media(color_scheme="light")
    tab.mouse.move(0, 0)  # where the last test left it, it could hover over a chart

    def show(content, address=""):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        path.write_text(content if isinstance(content, str) else report(content, format="html"), "utf-8")
        tab.goto(f"{path.as_uri()}#{address}")
        tab.locator("main, iframe").first.wait_for()
        return tab

    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def open_tab(page, name):
    page.locator(f"nav a:text-is('{name}')").dispatch_event("click")  # `click` may scroll the page first
    expect(page.locator("nav [aria-current]")).to_have_text(name)


def row(page, text):
    return page.locator("tbody tr", has_text=text).first


def expect_cells(found, *cells):
    """In this order, among others."""
    expect(found.locator("td")).to_contain_text([re.compile(f"^{re.escape(cell)}$") for cell in cells])


def drag(page, selector, start, end):
    box = page.locator(selector).first.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 5, steps=3)
    page.mouse.up()
