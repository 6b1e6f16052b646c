import os
import shutil
from contextlib import closing

import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import run_cli, write_eyes

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
LONG_NAME = "masks_of_another_tool_with_a_very_long_directory_name"
FIND_OVERFLOWS = """() => [...document.querySelectorAll("body *")]
  .filter((element) => element.getBoundingClientRect().right > innerWidth
    || element.scrollWidth > element.clientWidth + 1)
  .map((element) => element.outerHTML.slice(0, 80))"""


def write_comparison(directory, dataset):
    """Compare the ground truth with a copy that lacks one mask."""
    predictions = shutil.copytree(dataset / "masks", directory / LONG_NAME)
    (predictions / "1_0.png").unlink()
    options = "--predictions", predictions, "--predictions", dataset / "masks"
    run_cli("evaluate", dataset, *options, "-o", directory / "report")
    return directory / "report/report.html"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_eyes(tmp_path_factory.mktemp("dataset"), 2, 2)


@pytest.fixture(scope="module")
def page(tmp_path_factory, dataset):
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    path = write_comparison(tmp_path_factory.mktemp("comparison"), dataset)
    options = {"executable_path": CHROMIUM, "args": ["--disable-background-networking"]}
    with sync_playwright() as playwright, closing(playwright.chromium.launch(**options)) as browser:
        page = browser.new_page(viewport={"width": 320, "height": 640}, is_mobile=True)
        page.goto(path.as_uri())
        yield page


def test_page_and_its_tables_fit_a_phone(page):
    assert page.evaluate("innerWidth") == 320
    assert page.locator("td").count() > 50
    assert page.evaluate(FIND_OVERFLOWS) == []


@pytest.mark.parametrize("color_scheme, is_dark", [("light", False), ("dark", True)])
def test_text_and_plots_follow_the_color_scheme(page, color_scheme, is_dark):
    page.emulate_media(color_scheme=color_scheme)
    for selector in ("h1", ".plot"):
        screenshot = np.frombuffer(page.locator(selector).first.screenshot(), np.uint8)
        assert (np.median(cv2.imdecode(screenshot, cv2.IMREAD_GRAYSCALE)) < 128) == is_dark


def test_worst_image_has_its_file_name(page):
    caption = page.locator("figcaption", has_text="Worst: F1 0.0").inner_text()
    assert caption.endswith("1_0.png")


def test_best_model_and_metric_directions_are_named(page, dataset):
    rows = page.locator("table").first.locator("tbody tr").all()
    cells = [row.locator("td").all_inner_texts()[:3] for row in rows]
    assert ["F1", "higher", f"{dataset / 'masks'}/"] in cells
    assert ["E1", "lower", f"{dataset / 'masks'}/"] in cells


def test_subjects_are_plotted_only_with_subject_ids(page, dataset, tmp_path):
    assert page.get_by_alt_text("People").count() == 2
    without_ids = shutil.copytree(dataset, tmp_path / "dataset")
    (without_ids / "pairs.csv").unlink()
    text = write_comparison(tmp_path, without_ids).read_text("utf-8")
    assert text.count("F1: Images") == 2 and "F1: People" not in text
