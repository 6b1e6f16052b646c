import json
import re
import time

import numpy as np
import onnxruntime
import pytest
from playwright.sync_api import expect

from irisrcnn.data.datasets import load_dataset
from irisrcnn.demo.models import load_model
from tests.demo.actions import (
    click_button,
    download_results,
    drop_copies,
    expect_captions,
    find_overflow,
    open_tab,
    reload_page,
    start_camera,
    upload_files,
)
from tests.helpers import compute_f1, load_image, make_portrait, read_rows, run_cli, save_image

STORAGE_SIZES_SCRIPT = """async () => [localStorage.length, sessionStorage.length,
  document.cookie.length, (await indexedDB.databases()).length, (await caches.keys()).length]"""


def test_an_image_gives_what_segment_gives_and_keeps_it(page, image_path, tmp_path, monkeypatch):
    upload_files(page, image_path)
    run_cli("segment", image_path, "-o", tmp_path / "command", "--normalize", "--overlay")
    (row,) = read_rows(tmp_path / "command/irises.csv")
    expect(page.locator("#detail .eye .normalized img")).to_be_visible()
    cells = page.locator("#detail [data-column]").evaluate_all(
        "(cells) => cells.map((cell) => [cell.dataset.column, Number(cell.textContent)])"
    )
    assert len(cells) == 16
    assert dict(cells) == pytest.approx({name: float(row[name]) for name, _ in cells}, abs=0.051)
    for layer in ("sclera", "iris", "pupil", "limbus"):
        expect(page.locator(f"#detail .eye svg .{layer}")).to_be_visible()
        page.locator(".legend").get_by_label(layer).uncheck()
        expect(page.locator(f"#detail .eye svg .{layer}")).to_be_hidden()

    monkeypatch.setattr(time, "time", lambda clock=time.time: clock() + 3600)
    reload_page(page)
    directory = download_results(page, tmp_path / "download")
    assert read_rows(directory / "irises.csv") == [row]
    for name in ("masks/eye.png", "overlays/eye.png", "normalized/eye.0.sheet.png"):
        assert np.array_equal(load_image(directory / name), load_image(tmp_path / "command" / name))
    assert page.evaluate(STORAGE_SIZES_SCRIPT) == [0] * 5

    (entry,) = json.loads((directory / "coco.json").read_text())["images"]
    assert (directory / entry["file_name"]).read_bytes() == image_path.read_bytes()
    (sample,) = load_dataset(directory / "coco.json").samples
    assert compute_f1(sample.read_irises()[0], load_image(directory / "masks/eye.png")) == 100


def test_numbers_have_units_and_semi_axes_are_named(page, image_path):
    upload_files(page, image_path)
    for column, label in (("limbus_major", "Semi-major axis, px"), ("pupil_angle", "degrees")):
        expect(page.locator(f"#detail tr:has([data-column={column}]) th")).to_contain_text(label)
    headers = page.locator("#table thead th").evaluate_all(
        "(cells) => cells.map((cell) => [cell.firstChild.data, cell.lastChild.textContent])"
    )
    assert dict(headers)["pupil_minor"] == "semi-axis, px"
    assert {name for name, unit in headers if not unit} == {"input", "status", "iris", "message"}


def test_twenty_dropped_files_give_twenty_results_whose_names_stay_text(page, image_path, tmp_path):
    names = ["<img src=x onerror=alert(1)>.png", "=1+1.png", "../up.png", "a&b#c?.png", "眼.png"]
    names += ["same.png", "SAME.png", "same.png", *(f"{index}.png" for index in range(12))]
    drop_copies(page, save_image(image_path, load_image(image_path)[::3, ::3]), names)
    expect(page.locator("#count")).to_have_text("20 files")
    assert page.locator("#gallery b").all_text_contents() == names
    assert page.locator("#table tbody th").all_text_contents() == names
    expect(page.locator("#detail h2")).to_have_text(names[0])
    rows = read_rows(download_results(page, tmp_path / "out") / "irises.csv")
    assert [row["input"] for row in rows] == [names[0], "'=1+1.png", *names[2:]]
    mask_paths = {tmp_path / "out" / row["mask"] for row in rows}
    assert len(mask_paths) == 20 and mask_paths == set((tmp_path / "out/masks").iterdir())


def test_failures_differ_from_results_and_say_what_to_do(
    page, demo, broken_path, blank_path, tmp_path
):
    upload_files(page, broken_path, blank_path)
    expect(page.locator("#count")).to_have_text("2 files, 1 failed")
    expect(page.locator("#detail .error")).to_contain_text("broken.png: not a readable image")
    expect(page.locator("#detail .scene")).to_have_count(0)
    page.locator("#gallery button").last.click()
    expect(page.locator("#detail")).to_contain_text("No iris was found. An eye must be open")
    expect(page.locator("#detail .error")).to_have_count(0)
    rows = read_rows(download_results(page, tmp_path / "out") / "irises.csv")
    assert [row["status"] for row in rows] == ["error", "no_iris"]

    demo.store.limits.max_total_bytes = 10**6
    (tmp_path / "large.png").write_bytes(bytes(2 * 10**6))
    upload_files(page, tmp_path / "large.png")
    expect(page.locator("#detail .error")).to_contain_text("large.png: the demo holds 0.001 GB")
    expect_captions(page, "error", "no iris · compact", "error")


def test_changing_the_model_or_device_reruns_images_and_videos(
    page, image_path, video_path, tmp_path
):
    upload_files(page, image_path, video_path)
    expect_captions(page, "1 iris · compact", "12 frames · compact")
    page.get_by_label("Model").select_option("fcn")
    expect_captions(page, re.compile("· fcn$"), "12 frames · fcn")
    expect(page.locator("#detail")).to_contain_text("fcn on ")
    rows = read_rows(download_results(page, tmp_path / "out") / "irises.csv")
    assert {row["model"] for row in rows} == {load_model("fcn", "auto").digest}

    # The page fetches a view only for a new job.
    with page.expect_response("**/frames/0"):
        page.get_by_label("Device").select_option("cpu")
    reload_page(page)
    expect(page.get_by_label("Model")).to_have_value("fcn")
    expect(page.get_by_label("Device")).to_have_value("cpu")


def test_cuda_explains_itself_once_when_chosen(page, image_path, blank_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    page.get_by_label("Device").select_option("cuda")
    expect(page.locator(".note.error")).to_have_text(
        re.compile("choose the device auto or cpu.*still uses compact on cpu")
    )
    expect(page.get_by_label("Device")).to_have_value("auto")
    upload_files(page, image_path, blank_path)
    expect_captions(page, "1 iris · compact", "no iris · compact")
    expect(page.locator(".note.error")).to_have_count(0)


def test_fcn_states_its_limit_and_does_not_blame_the_image(page, blank_path):
    upload_files(page, blank_path)
    page.get_by_label("Model").select_option("fcn")
    expect(page.locator("#model-note")).to_contain_text("suits only infrared close-ups")
    expect(page.locator("#detail")).to_contain_text("No iris was found. The model fcn suits only")
    expect(page.locator("#detail")).not_to_contain_text("must be open")
    page.get_by_label("Model").select_option("compact")
    expect(page.locator("#model-note")).to_be_empty()


def test_a_missing_ellipse_says_why(page, image_path, monkeypatch):
    info = load_model("compact", "auto").segmenter.network.info
    monkeypatch.setattr(info, "ellipse_threshold", 2)
    upload_files(page, image_path)
    expect(page.locator("#detail .reason")).to_have_text(re.compile(r"No pupil: \w.+no limbus: \w"))
    expect(page.locator("#detail ellipse")).to_have_count(0)
    expect(page.locator("#detail .normalized img")).to_be_hidden()


def test_every_view_fits_from_320_px_in_both_color_schemes(page, image_path, video_path, tmp_path):
    backgrounds = set()

    def check_layout():
        for width, scheme in ((320, "dark"), (419, "light"), (700, "dark"), (1280, "light")):
            page.set_viewport_size({"width": width, "height": 700})
            page.emulate_media(color_scheme=scheme)
            assert find_overflow(page) == [], width
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))

    check_layout()
    portrait_path = save_image(tmp_path / f"{'long' * 40}.jpg", make_portrait(0.03)[0])
    upload_files(page, portrait_path, image_path, video_path)
    expect(page.locator("#detail h3")).to_have_text([re.compile("^Iris 0"), re.compile("^Iris 1")])
    check_layout()
    assert all(iris.bounding_box()["width"] > 100 for iris in page.locator(".eye .iris").all())
    click_button(page, "Remove")
    expect(page.locator("#undo")).to_contain_text("Removed 1 file")
    page.locator("#gallery button").last.click()
    expect(page.locator("#detail .chart")).to_be_visible()
    check_layout()
    open_tab(page, "Compare")
    page.get_by_label("First file").select_option(label="clip.mp4")
    expect(page.locator("#verdict .chart")).to_be_visible()
    check_layout()
    start_camera(page)
    expect(page.locator("#live .eye")).to_be_visible()
    check_layout()
    assert len(backgrounds) == 2
