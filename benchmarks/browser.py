"""Launches a headless Chromium for the dashboard's tests, benchmark and screenshot."""

from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium(path: str) -> Iterator[Browser]:
    """Launch the Chromium executable at `path` without a window, and yield it as a Playwright browser."""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_OFFLINE) as browser:
        yield browser
