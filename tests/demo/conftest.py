import os
import shutil
import threading
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from irisrcnn.demo import jobs
from irisrcnn.demo.app import Demo
from irisrcnn.demo.serving import create_server, open_listener
from irisrcnn.demo.views import encode_jpeg
from tests.helpers import save_image, write_video

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="package")
def browser(tmp_path_factory, colour_eye):
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    camera_path = tmp_path_factory.mktemp("camera") / "camera.mjpeg"
    frames = (np.roll(colour_eye.image, shift, axis=1) for shift in range(8))
    camera_path.write_bytes(b"".join(map(encode_jpeg, frames)))
    flags = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-video-capture={camera_path}",
        "--disable-background-networking",
        "--disable-gpu",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        with closing(browser):
            yield browser


@pytest.fixture(scope="package")
def browser_context(browser):
    """One profile for all tests. Each has its own server, so they share no state."""
    with closing(browser.new_context(viewport={"width": 1000, "height": 700})) as context:
        context.set_default_timeout(TIMEOUT_MS)
        yield context


@pytest.fixture
def demo():
    """A demo in this process, so that a test can change its limits and pause its jobs."""
    with closing(Demo(["compact", "fcn"], "auto")) as demo:
        yield demo


@pytest.fixture
def url(demo):
    with open_listener(None) as listener:
        server = create_server(demo)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def open_page(browser_context):
    """Opens a tab. The test fails if a tab contacts another host or has a script error."""
    faults = []

    def open_page(url, init_script=""):
        def check_request(request):
            if not request.url.startswith((f"{url}/", "data:")):
                faults.append(request.url)

        page = browser_context.new_page()
        page.on("request", check_request)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        # An action that fails throws a plain Error, which the page displays.
        page.on("pageerror", lambda error: error.name == "Error" or faults.append(error.stack))
        page.add_init_script(init_script)
        page.goto(url)
        page.locator("body.ready").wait_for()
        return page

    yield open_page
    for page in browser_context.pages:
        page.close()
    assert faults == []


@pytest.fixture
def page(url, open_page):
    return open_page(url)


@pytest.fixture
def image_path(tmp_path, colour_eye):
    return save_image(tmp_path / "eye.png", colour_eye.image)


@pytest.fixture
def blank_path(tmp_path):
    return save_image(tmp_path / "wall.png", np.full((60, 80), 90, np.uint8))


@pytest.fixture
def broken_path(tmp_path):
    path = tmp_path / "broken.png"
    path.write_bytes(b"<b>no image</b>")
    return path


@pytest.fixture
def video_path(tmp_path, eye):
    return write_video(tmp_path / "clip.mp4", [eye.image] * 12)


@pytest.fixture
def resume_event(url, monkeypatch):
    """Videos pause after five frames until this event is set."""
    event, segment_frames = threading.Event(), jobs.segment_frames

    def segment_with_pause(*arguments):
        for result in segment_frames(*arguments):
            yield result
            if result.frame == 4:
                event.wait()

    monkeypatch.setattr(jobs, "segment_frames", segment_with_pause)
    yield event
    event.set()
