import re

import numpy as np
from playwright.sync_api import expect

from irisrcnn.synthesis.rendering import render_eye
from tests.demo.actions import click_button, drop_copies, hold_requests, open_tab, reload_page
from tests.helpers import run_cli, save_image


def upload_to_slot(page, slot_index, path):
    page.locator(".slot input").nth(slot_index).set_input_files(path)


def expect_verdict(page, verdict, explanation=""):
    expect(page.locator(".verdict")).to_have_text(re.compile(f"^{verdict}.*{explanation}"))


def expect_slots(page, *names):
    expect(page.locator(".slot option:checked")).to_have_text(list(names))


def expect_verdict_of_command(page, verdict, first_path, second_path):
    output = run_cli("match", first_path, second_path).stdout
    assert output.startswith(f"{verdict.lower()}:")
    distance, threshold = re.search(r"distance ([\d.]+), threshold ([\d.]+)", output).groups()
    expect_verdict(page, verdict, f"Distance {distance}, threshold {threshold}")


def save_portrait(path, seeds):
    """Two different rendered eyes side by side, each large enough for a code."""
    pose = {"radius": 0.2, "upper_lid": 0.85, "lower_lid": 0.95}
    return save_image(path, np.hstack([render_eye(seed, **pose).image for seed in seeds]))


def test_two_portraits_are_compared_with_each_other_as_match_does(page, tmp_path):
    portrait_path = save_portrait(tmp_path / "ann.png", (11, 4))
    other_path = save_portrait(tmp_path / "bob.png", (1, 12))
    open_tab(page, "Compare")
    drop_copies(page, portrait_path, ["ann.png", "ann.png"])
    expect_slots(page, "ann.png", "ann.png (2)")
    expect_verdict_of_command(page, "Match", portrait_path, portrait_path)
    expect_verdict(page, "Match", "Nearest of 4 pairs")
    upload_to_slot(page, 1, other_path)
    expect_verdict_of_command(page, "No match", portrait_path, other_path)


def test_a_shared_artifact_is_inconclusive_and_a_rotation_is_named(page, tmp_path):
    pose = {"radius": 0.25, "upper_lid": 0.85, "lower_lid": 0.95}
    images = [render_eye(seed, **pose).image for seed in (11, 4)]
    stripes = 30 * np.sin(np.arange(images[0].shape[1]) / 1.5)
    striped_paths = [
        save_image(tmp_path / f"{index}.png", np.clip(image + stripes, 0, 255).astype(np.uint8))
        for index, image in enumerate(images)
    ]
    open_tab(page, "Compare")
    for slot_index, path in enumerate(striped_paths):
        upload_to_slot(page, slot_index, path)
    verdict, _, reason = run_cli("match", *striped_paths).stdout.strip().partition(": ")
    assert verdict == "inconclusive"
    expect_verdict(page, "Inconclusive", re.escape(reason[1:]))
    expect(page.locator("#verdict .chart")).to_have_count(0)

    upload_to_slot(page, 0, save_image(tmp_path / "upright.png", images[0]))
    upload_to_slot(page, 1, save_image(tmp_path / "rotated.png", np.rot90(images[0], 2)))
    expect_verdict(page, "Match", "One image is upside down")


def test_the_example_eyes_match_only_their_own_and_a_reload_keeps_the_pair(page):
    def get_line_x(class_name):
        return page.locator(f"#verdict path.{class_name}").bounding_box()["x"]

    open_tab(page, "Compare")
    expect_verdict(page, "No verdict", "Choose the first file")
    click_button(page, "Use rendered eyes")
    expect_verdict(page, "Match")
    assert get_line_x("pair") < get_line_x("threshold")
    page.get_by_label("Second file").select_option(label="rendered-b.jpg")
    expect_verdict(page, "No match")
    reload_page(page)
    expect_slots(page, "rendered-a.jpg", "rendered-b.jpg")
    expect_verdict(page, "No match")
    assert get_line_x("pair") > get_line_x("threshold")


def test_no_verdict_outlasts_its_pair(page, image_path, blank_path, broken_path, video_path):
    open_tab(page, "Compare")
    drop_copies(page, image_path, ["a.png", "b.png"])
    expect_verdict(page, "Match")
    drop_copies(page, blank_path, ["wall.png"], ".slot[data-index='0']")
    expect_slots(page, "wall.png", "b.png")
    expect_verdict(page, "Inconclusive", "The first file has no iris.*no iris found")
    upload_to_slot(page, 0, broken_path)
    expect_verdict(page, "No verdict", "The first file could not be processed")
    expect(page.locator(".slot .error")).to_contain_text("not a readable image")
    upload_to_slot(page, 0, video_path)
    expect_verdict_of_command(page, "No match", video_path, image_path)

    page.get_by_label("First file").select_option(label="a.png")
    expect_verdict(page, "Match")
    hold_requests(page, "**/files/*")
    command_routes = hold_requests(page, "**/commands/*")
    with page.expect_request("**/commands/*"):
        upload_to_slot(page, 1, image_path)
    expect(page.locator("#verdict")).to_be_empty()
    command_routes[0].continue_()
    expect_verdict(page, "No verdict", "The second file is still uploading")
