"""Opens a saved page in headless Chromium, and fails on any network request or console error.

with open_page(path) as page:  # a Playwright page
    fill(page, {"Age": 70, "Sex": "F", "Diabetes": True})
    assert page.inner_text("#risk") == "12%"
    page.screenshot(path="page.png", full_page=True)
"""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome")

_SIZES_AND_MARGINS = """texts => texts.filter(text => text.checkVisibility()).map(text => {
    const {a, b} = text.getScreenCTM();
    const [own, all] = [text.getBoundingClientRect(), text.ownerSVGElement.getBoundingClientRect()];
    const margin = Math.min(own.left - all.left, all.right - own.right, own.top - all.top, all.bottom - own.bottom);
    return [parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b), margin];
})"""
_SCROLLING_AND_SIGNS = """frames => frames.filter(frame => frame.checkVisibility()).map(frame =>
    [frame.scrollWidth > frame.clientWidth + 1, getComputedStyle(frame.parentNode, "::before").display]
)"""


@contextmanager
def open_page(path, width=1000):
    from playwright.sync_api import sync_playwright

    address = Path(path).resolve().as_uri()
    faults = []

    def on_request(request):
        if request.url != address and not request.url.startswith("data:"):
            faults.append(f"request for {request.url}")

    def on_console(message):
        if message.type == "error":
            faults.append(f"console error: {message.text}")

    with sync_playwright() as playwright:
        executable = _chromium(playwright.chromium.executable_path)
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("request", on_request)
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(f"script error: {error}"))
        page.goto(address)
        yield page
        page.evaluate("0")  # a round trip delivers the events still on their way
        browser.close()
    assert not faults, faults


def assert_reads_on_a_phone(path):
    """No text of a figure is under 10 px or cut off, the page does not scroll sideways, and what does says so."""
    with open_page(path, width=390) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        for size, margin in page.locator("svg text").evaluate_all(_SIZES_AND_MARGINS):
            assert size > 9.9
            assert margin > -1
        for scrolls, sign in page.locator(".scrolls").evaluate_all(_SCROLLING_AND_SIGNS):
            assert scrolls == (sign != "none")


def fill(page, values):
    """Set each control that is showing, found by its label, as a user would."""
    for label, value in values.items():
        control = page.get_by_label(label, exact=True).filter(visible=True)
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("element => element.tagName") == "SELECT":
            control.select_option(str(value))
        else:
            control.fill(str(value))


def _chromium(playwrights_own):
    executable = next(filter(None, map(shutil.which, [*NAMES, playwrights_own])), None)
    if executable is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Chromium is not on PATH; `playwright install chromium` would do too")
    return executable
