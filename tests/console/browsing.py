"""Chromium, kept to one server, and failing on whatever a page does wrong."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.waiting import LIMIT_SECONDS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
WIDE, NARROW = {"width": 1360, "height": 900}, {"width": 390, "height": 800}
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium():
    expect.set_options(timeout=LIMIT_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Visitor:
    """One person's browser. `faults` has script errors, policy breaches and foreign loads."""

    def __init__(self, browser, url, token=None, **options):
        self.faults = []
        self._url = url
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        usual = {"viewport": WIDE, "locale": "en-US", "timezone_id": "UTC"}
        self.context = browser.new_context(
            base_url=url, extra_http_headers=headers, **usual | options
        )
        self.context.set_default_timeout(LIMIT_SECONDS * 1000)
        self.context.on("weberror", lambda failure: self.faults.append(failure.error.stack))
        self.context.on("console", self._note_message)
        self.context.on("request", self._note_request)
        self.page = self.context.new_page()

    def _note_message(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _note_request(self, request):
        is_ours = request.url.removeprefix("blob:").startswith(f"{self._url}/")
        is_loaded_by_us = not request.is_navigation_request() and request.frame.url.startswith(
            f"{self._url}/"
        )
        if is_loaded_by_us and not is_ours:
            self.faults.append(f"loaded {request.url}")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def confirm(page, action, answer, within=None):
    """Presses an action's button, and says yes to its question."""
    button(within or page, action).click()
    dialog = page.get_by_role("dialog")
    button(dialog, answer).click()
    expect(dialog).to_be_hidden()


def await_loaded(page):
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    expect(page.get_by_role("status", name="Loading")).to_have_count(0)
