import re
import threading
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from irisrcnn.demo import webcam
from irisrcnn.demo.models import load_model
from irisrcnn.demo.views import encode_data_url
from irisrcnn.demo.webcam import WebcamSession
from irisrcnn.synthesis.clips import Clip
from tests.demo.actions import click_button, open_tab, start_camera
from tests.helpers import make_portrait

# Records the camera's tracks, and makes getUserMedia wait for the promise `window.permission`.
CAMERA_SPY_SCRIPT = """
const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
window.tracks = [];
navigator.mediaDevices.getUserMedia = async (constraints) => {
  await window.permission;
  const stream = await getUserMedia(constraints);
  tracks.push(...stream.getTracks());
  return stream;
};"""
HIDE_TAB_SCRIPT = """() => {
  Object.defineProperty(document, "hidden", { value: true, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
  delete document.hidden;
}"""


def process_frames(frames):
    """Return the last trace of a session over (seconds, image) pairs."""
    session = WebcamSession(load_model("compact", "auto"))
    replies = [
        session.process_frame(f"{seconds} {encode_data_url(image, 1280)}")
        for seconds, image in frames
    ]
    return [reply["trace"] for reply in replies if "trace" in reply][-1]


def test_every_way_of_leaving_releases_the_camera(url, open_page):
    page = open_page(url, CAMERA_SPY_SCRIPT)
    exits = [
        lambda: click_button(page, "Stop the camera"),
        lambda: open_tab(page, "Files"),
        lambda: page.evaluate(HIDE_TAB_SCRIPT),
    ]
    for index, exit_view in enumerate(exits):
        start_camera(page)
        expect(page.locator("#live .eye")).to_be_visible()
        assert page.evaluate("tracks.map((t) => t.readyState)") == ["ended"] * index + ["live"]
        exit_view()
        assert page.evaluate("tracks.map((t) => t.readyState)") == ["ended"] * (index + 1)

    page.evaluate("() => { permission = new Promise((resolve) => (grantPermission = resolve)); }")
    start_camera(page)
    click_button(page, "Stop the camera")
    page.evaluate("grantPermission()")
    page.wait_for_function("() => tracks[3]?.readyState === 'ended'")


def test_the_view_shows_the_measurements_the_device_and_the_displayed_rate(
    page, monkeypatch, colour_eye
):
    running_event, process_frame = threading.Event(), WebcamSession.process_frame

    def process_when_running(session, message):
        running_event.wait()
        return process_frame(session, message)

    def read_value(key):
        cell = page.locator(f"#live [data-column={key}]", has_text=re.compile(r"\d"))
        return float(cell.inner_text())

    monkeypatch.setattr(WebcamSession, "process_frame", process_when_running)
    running_event.set()
    start_camera(page)
    try:
        expect(page.locator("#rate")).to_have_text(
            re.compile(r"^(?!0\.0)[\d.]+ frames a second.*compact on \w+$")
        )
        expect(page.locator("#hint")).to_have_text("The pupil is being measured.")
        expect(page.locator("#live path.aperture")).to_have_attribute("d", re.compile("^M.*L"))
        expect(page.locator("#live path.measured")).to_have_attribute("d", re.compile("^M.*M"))
        expect(page.locator("#live .overview ellipse.limbus")).to_be_visible()
        pupil_mm = 11.7 * colour_eye.pupil.axes[0] / colour_eye.limbus.axes[0]
        assert read_value("pupil_mm") == pytest.approx(pupil_mm, rel=0.1)
        assert read_value("limbus_px") == pytest.approx(2 * colour_eye.limbus.axes[0], rel=0.05)
        assert read_value("aperture_mm") > pupil_mm and read_value("blink_count") == 0
        # The camera still delivers frames, but none is displayed.
        running_event.clear()
        expect(page.locator("#rate")).to_have_text(re.compile(r"^0\.0 frames a second"))
    finally:
        running_event.set()


def test_a_missing_refused_or_busy_camera_says_what_to_do(url, open_page):
    page = open_page(url, CAMERA_SPY_SCRIPT)
    advice_by_error = {"NotFound": "Connect one", "NotAllowed": "Allow it", "NotReadable": "Close"}
    for name, advice in advice_by_error.items():
        rejection = f"{{ then: (_, reject) => reject(new DOMException('', '{name}Error')) }}"
        page.evaluate(f"() => {{ permission = {rejection}; }}")
        start_camera(page)
        expect(page.locator("#live .error")).to_contain_text(advice)


def test_each_blink_is_counted_once_also_after_it_leaves_the_chart(monkeypatch):
    monkeypatch.setattr(webcam, "_SETTINGS", replace(webcam._SETTINGS, window_seconds=1.5))
    clip = Clip(seconds=3, flashes=(), blinks=(0.5, 2))
    (eye,) = process_frames((frame.time, frame.image) for frame in clip.frames())["eyes"]
    assert eye["latest"]["blink_count"] == 2 and len(eye["blink_intervals"]) == 1
    times, apertures = eye["aperture"]["time"], eye["aperture"]["values"]
    assert times[-1] - times[0] <= 1.5 and None not in apertures and min(apertures) == 0


def test_a_distant_face_gives_both_limbi_and_apertures_and_a_hint():
    # The portrait has 8 px of real detail across an iris, so no pupil can be measured.
    face = make_portrait(0.02)[0]
    trace = process_frames((index / 10, face) for index in range(7))
    assert trace["hint"].startswith("Come closer") and len(trace["eyes"]) == 2
    for eye in trace["eyes"]:
        assert eye["latest"]["limbus_px"] == pytest.approx(0.02 * 1280, rel=0.25)
        assert 4 < eye["latest"]["aperture_mm"] < 14
    assert process_frames([(0, np.zeros_like(face))])["hint"].startswith("No iris is clear")
