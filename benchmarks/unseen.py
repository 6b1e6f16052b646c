"""The cameras that no model trains on, with their annotations from unseen_model_labelled.toml."""

import math
import os
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from irisrcnn.core.images import read_image
from irisrcnn.core.tables import read_table
from irisrcnn.core.video import read_frames

_ANNOTATIONS = tomllib.loads(Path(__file__).with_name("unseen_model_labelled.toml").read_text())
_CLOSED_FRAME_STEP = 10
_TRACKER_COLUMNS = ("x", "y", "major", "minor")

VIDEOS = list(_ANNOTATIONS["videos"])
SOURCES = list(_ANNOTATIONS["prompts"])
DEFAULT_LABEL_DIRECTORY = Path("output/labels/unseen")


class PromptedImage(NamedTuple):
    """An image with the box prompts (x0, y0, x1, y1 in pixels) from which SAM labels it.

    `name` is the relative path of its label file. If `pupil_boxes` is empty, the iris label
    includes the pupil.
    """

    name: str
    image: np.ndarray
    iris_boxes: list[list[int]]
    pupil_boxes: list[list[int]]


def get_path(source: str) -> Path:
    """Return the path of the file or directory `source` of the `unseen` dataset."""
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), "unseen", source).expanduser()


def read_prompted_images(source: str) -> list[PromptedImage]:
    """Read the images or video frames of `source`, one of SOURCES, that have box prompts."""
    prompts = _ANNOTATIONS["prompts"][source]
    if source in VIDEOS:
        frames = read_video_frames(source, [int(key) for key in prompts])
        images = {str(number): image for number, image in frames.items()}
    else:
        images = {key: read_image(get_path(source) / key) for key in prompts}
    prompted_images = []
    for key, boxes in prompts.items():
        name = f"{Path(source).stem}/{Path(key).stem}.png"
        pupil_boxes = boxes.get("pupils", [])
        prompted_images.append(PromptedImage(name, images[key], boxes["irises"], pupil_boxes))
    return prompted_images


def read_video_frames(video: str, frame_numbers: list[int]) -> dict[int, np.ndarray]:
    """Decode `video` and return its frames `frame_numbers`, by number."""
    selected = set(frame_numbers)
    frames = read_frames(get_path(video)) if selected else ()
    return {frame.number: frame.image for frame in frames if frame.number in selected}


def get_frame_numbers(video: str, state: str) -> list[int]:
    """Return the numbers of the frames whose eye is annotated with `state`: open or closed."""
    annotations = _ANNOTATIONS["videos"][video]
    step = annotations["step"] if state == "open" else _CLOSED_FRAME_STEP
    return [number for first, last in annotations[state] for number in range(first, last + 1, step)]


def get_blinks(video: str) -> list[list[int]]:
    """Return the first and last frame number of each annotated blink."""
    return _ANNOTATIONS["videos"][video]["blinks"]


def read_steady_tracker_pupils(video: str) -> dict[int, list[float]]:
    """Read Pupil Core's own pupils: x, y and the two semi-axes in pixels, by frame number.

    Only frames where no value varies by 1 px within 3 frames on either side are returned. The
    result is empty for a video from another camera.
    """
    table_path = get_path(video).with_suffix(".csv")
    if not table_path.exists():
        return {}
    pupils = {
        int(row["frame"]): [float(row[column] or "nan") for column in _TRACKER_COLUMNS]
        for row in read_table(table_path, ("frame", *_TRACKER_COLUMNS)).values()
    }
    steady_pupils = {}
    for number, pupil in pupils.items():
        window = [pupils.get(number + offset, [math.nan] * 4) for offset in range(-3, 4)]
        if np.ptp(window, axis=0).max() < 1:
            steady_pupils[number] = pupil
    return steady_pupils
