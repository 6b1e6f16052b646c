"""The demo's webcam frame rate on a swaying 720p face, in Chromium. Use an idle machine."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks.demo_browser import open_demo_page
from irisrcnn.demo.examples import load_face
from irisrcnn.demo.views import encode_jpeg

# Independent of the page's own count: the screen refreshes in which the overlay was replaced.
_COUNT_FRAMES_SCRIPT = """async (seconds) => {
  const overlay = document.querySelector("#live .overview svg");
  const startTime = performance.now();
  let previousLayers, frameCount = 0, irisCount = 0;
  while (performance.now() - startTime < 1000 * seconds) {
    await new Promise(requestAnimationFrame);
    if (overlay.firstChild === previousLayers) continue;
    previousLayers = overlay.firstChild;
    frameCount += 1;
    irisCount += overlay.querySelectorAll(".iris").length;
  }
  return [(1000 * frameCount) / (performance.now() - startTime), irisCount / frameCount];
}"""


@click.command(help=__doc__)
@click.option("--seconds", default=20, help="The duration of the measurement.")
def main(seconds: int) -> None:
    with TemporaryDirectory() as directory:
        face = load_face()
        frames = (np.roll(face, abs(index - 15), axis=1) for index in range(30))
        camera_path = Path(directory, "face.mjpeg")
        camera_path.write_bytes(b"".join(map(encode_jpeg, frames)))
        flags = [
            "--use-fake-device-for-media-stream",
            "--use-fake-ui-for-media-stream",
            f"--use-file-for-fake-video-capture={camera_path}",
        ]
        with open_demo_page(900, flags) as page:
            page.get_by_role("tab", name="Webcam").click()
            page.get_by_role("button", name="Start the camera").click()
            page.locator("#rate", has_text="1280").wait_for()
            rate, iris_count = page.evaluate(_COUNT_FRAMES_SCRIPT, seconds)
            click.echo(
                f"{rate:.1f} frames a second of the camera's 30, {iris_count:.2f} irises each"
            )
            click.echo(f"the page says: {page.locator('#rate').inner_text()}")
