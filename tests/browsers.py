"""Headless Chromium, for the console's tests and its benchmark."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from daybreak.host.status import read_status

_NO_CALLS_HOME = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "Chromium is not installed; `./run test` installs it"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_NO_CALLS_HOME) as browser,
    ):
        yield browser


def login_link(site):
    return read_status(site.home, login=True).console_url


def open_console(browser, site, **options):
    """A page of its own session, logged in as the home's owner."""
    page = browser.new_page(base_url=site.status.console_url, **options)
    page.goto(login_link(site))
    return page
