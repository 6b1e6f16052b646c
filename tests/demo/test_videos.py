from PIL import Image
from playwright.sync_api import expect

from tests.demo.actions import click_button, download_results, expect_captions, upload_files
from tests.helpers import read_rows


def test_a_video_counts_its_frames_blocks_no_image_and_can_be_stopped(
    page, video_path, image_path, resume_event, tmp_path
):
    upload_files(page, video_path, image_path)
    expect_captions(page, "5 of 12 frames", "1 iris · compact")
    with page.expect_response("**/stop_files"):
        click_button(page, "Stop")
    resume_event.set()
    expect(page.locator("#detail")).to_contain_text("Stopped after 5 frames")
    expect(page.locator("#detail .chart")).to_be_visible()
    directory = download_results(page, tmp_path / "out")
    statuses = [row["status"] for row in read_rows(directory / "irises.csv")]
    assert statuses == [*["ok"] * 5, "unfinished", "ok"]
    assert len(list((directory / "masks/clip").iterdir())) == 5
    assert len(read_rows(directory / "clip.pupil.csv")) == 5


def test_the_example_clip_ends_with_its_trace_and_blinks(page, tmp_path):
    page.get_by_role("button", name="A blinking clip").click()
    # Rendering and segmenting 150 frames is slow on a loaded machine.
    expect(page.locator("#detail rect.blink")).to_have_count(2, timeout=300_000)
    expect(page.locator("#detail")).to_contain_text("150 of 150 frames")
    assert page.locator("#detail path.measured").get_attribute("d").count("M") > 120
    radii = []
    for frame in ("30", "62"):  # before the flash, and at the peak of the reflex
        page.get_by_label("Frame", exact=True).fill(frame)
        expect(page.locator(".controls")).to_contain_text(f"frame {frame}")
        radii.append(float(page.locator(".eye ellipse.pupil").get_attribute("rx")))
    assert 0.55 < radii[1] / radii[0] < 0.75
    page.get_by_label("Frame", exact=True).fill("145")
    click_button(page, "Play")
    expect(page.locator(".controls")).to_contain_text("frame 149")
    directory = download_results(page, tmp_path)
    assert len(read_rows(directory / "rendered clip.blinks.csv")) == 2


def test_only_a_file_without_times_says_that_they_are_assumed(page, video_path, eye, tmp_path):
    frame = Image.fromarray(eye.image)
    frame.save(tmp_path / "stack.tif", save_all=True, append_images=[frame] * 2)
    for path, note_count in ((tmp_path / "stack.tif", 1), (video_path, 0)):
        upload_files(page, path)
        expect(page.locator("#detail h2")).to_have_text(path.name)
        expect(page.locator("#detail .chart")).to_be_visible()
        expect(page.get_by_text("its seconds are assumed")).to_have_count(note_count)
