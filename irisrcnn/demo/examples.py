"""The example inputs that the start page offers."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import read_image
from irisrcnn.core.resampling import resize_image
from irisrcnn.core.video import Frame
from irisrcnn.demo.uploads import Upload
from irisrcnn.demo.views import encode_jpeg
from irisrcnn.synthesis.clips import Clip
from irisrcnn.synthesis.rendering import render_eye

# NASA's public-domain portrait of Eileen Collins: scikit-image's astronaut()[30:210, 65:385].
_PORTRAIT_PATH = Path(__file__).with_name("portrait.jpg")
_CLIP = Clip(4, size=(256, 192), flashes=(1.2,), blinks=(0.5, 3.8), pose={"gaze": (10, 0)})
_OPEN_POSE = {"radius": 0.2, "center": (0.5, 0.55), "upper_lid": 0.85, "lower_lid": 0.95}
# File name: (seed, is colour, pose). The first two are the same iris.
_EYES: dict[str, tuple[int, bool, dict[str, Any]]] = {
    "rendered-a.jpg": (4, True, {"gaze": (-6, 0), "pupil_ratio": 0.34}),
    "rendered-a-again.jpg": (4, True, {"gaze": (20, 5), "roll": 6, "pupil_ratio": 0.42}),
    "rendered-b.jpg": (12, True, {"gaze": (-22, -4), "upper_lid": 0.62}),
    "rendered-c-infrared.jpg": (1, False, {}),
}


class _RenderedClip(Upload):
    """A video without content, whose frames are rendered as they are read."""

    is_video = True

    def read_frames(self) -> Iterator[Frame]:
        return _CLIP.frames()

    def count_frames(self) -> int:
        return len(_CLIP.times)


def load_face() -> np.ndarray:
    """Return the example portrait as uint8 RGB, 720 x 1280 x 3."""
    return resize_image(read_image(_PORTRAIT_PATH), (1280, 720))


def load_example(name: str) -> list[Upload]:
    """Return the files of the example "eyes", "face" or "clip"."""
    if name == "eyes":
        return [_render_eye_file(file_name) for file_name in _EYES]
    if name == "face":
        return [Upload("Eileen Collins, by NASA.jpg", encode_jpeg(load_face()))]
    if name == "clip":
        return [_RenderedClip("rendered clip", b"")]
    raise IrisError(f"name must be eyes, face or clip, not {name!r}")


@cache
def render_preview(name: str) -> bytes:
    """Return a JPEG of the first image or frame of the example `name`."""
    if name == "clip":
        return encode_jpeg(next(_CLIP.frames()).image)
    if name == "eyes":
        return _render_eye_file(next(iter(_EYES))).content
    return load_example(name)[0].content


@cache
def _render_eye_file(file_name: str) -> Upload:
    seed, is_color, pose = _EYES[file_name]
    eye = render_eye(seed, (640, 480), is_color, **_OPEN_POSE | pose)
    return Upload(file_name, encode_jpeg(eye.image))
