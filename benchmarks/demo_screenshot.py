"""Regenerate docs/images/demo.png from the rendered example eyes, in Chromium."""

from pathlib import Path

import click

from benchmarks.demo_browser import open_demo_page

SCREENSHOT_PATH = Path(__file__).parent.parent / "docs" / "images" / "demo.png"


@click.command(help=__doc__)
def main() -> None:
    with open_demo_page(940) as page:
        page.get_by_role("button", name="Rendered eyes").click()
        page.get_by_text("4 files", exact=True).wait_for()
        page.locator("#detail .normalized img").wait_for()
        page.mouse.move(0, 0)
        page.screenshot(path=SCREENSHOT_PATH)
