"""Open a report in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest

# The size on screen of the smallest visible text, which shrinks if its drawing is scaled.
_SMALLEST_TEXT = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), sizes = [];
  while (texts.nextNode()) {
    const owner = texts.currentNode.parentElement;
    if (texts.currentNode.data.trim() && owner.getClientRects().length)
      sizes.push(parseFloat(getComputedStyle(owner).fontSize) * (owner.getScreenCTM?.().d ?? 1));
  }
  return Math.min(...sizes);
}"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-quic"])


@contextmanager
def open_page(browser, path):
    """Fail on a script's error, a dialog, or a request for any other file."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: trouble.append(request.url))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert {str(item).partition("?")[0].partition("#")[0] for item in trouble} == {path.as_uri()}


def assert_readable(page, width):
    """At this width the page does not scroll sideways, and no text is under 12 pixels."""
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(_SMALLEST_TEXT) >= 12
