"""Opening the demo in headless Chromium, which must be on the PATH. Needs Playwright."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from playwright.sync_api import Page, sync_playwright

_TIMEOUT_MS = 120_000


@contextmanager
def open_demo_page(height: int, chromium_flags: Sequence[str] = ()) -> Iterator[Page]:
    """Start `irisrcnn demo`, and yield its page in a window of 1280 x `height` pixels."""
    command = [sys.executable, "-m", "irisrcnn", "demo", "--no-browser"]
    flags = ["--disable-gpu", *chromium_flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            (url,) = re.findall(r"http://\S+", server.stdout.readline())
            with sync_playwright() as playwright:
                executable = shutil.which("chromium")
                browser = playwright.chromium.launch(executable_path=executable, args=flags)
                with closing(browser):
                    page = browser.new_page(viewport={"width": 1280, "height": height})
                    page.set_default_timeout(_TIMEOUT_MS)
                    page.goto(url)
                    page.locator("body.ready").wait_for()
                    yield page
        finally:
            server.terminate()
