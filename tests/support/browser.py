"""Headless Chromium, driven by Playwright. Import the `chromium` and `tab` fixtures to use them."""

import contextlib
import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.daemon import PATIENCE_S
from tests.support.programs import on_path

# Playwright turns off background networking, updates and sync by itself. These shut what is left.
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

expect.set_options(timeout=PATIENCE_S * 1000)


@contextlib.contextmanager
def launched():
    path = on_path("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS, chromium_sandbox=os.geteuid() != 0)


def open_tab(browser, **options):
    """A Playwright page. Its `errors` are what the console showed, and its `fetched` every URL asked for."""
    page = browser.new_page(**{"viewport": {"width": 1360, "height": 860}, **options})
    page.errors, page.fetched = [], []
    page.on("console", lambda line: line.type in ("error", "warning") and page.errors.append(line.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: page.fetched.append(request.url))
    return page


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def tab(chromium):
    """The test fails if it leaves anything in `errors`."""
    page = open_tab(chromium)
    yield page
    errors = list(page.errors)
    page.close()
    assert not errors
