"""Detection of the irises of faces in large frames."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import tee
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks import unseen
from benchmarks.measures.context import Context
from benchmarks.rows import Case, Row
from irisrcnn import Iris
from irisrcnn.core.images import read_image, to_rgb
from irisrcnn.core.resampling import resize_image
from irisrcnn.core.tables import read_table

_FRAMES_PER_SCENE = 40
_MASK_COLORS = ((150, 195, 225), (235, 235, 235), (30, 30, 35))


class FaceImage(NamedTuple):
    """An RGB image, and an N x 3 array with the center x, center y and width of each iris."""

    name: str
    image: np.ndarray
    irises: np.ndarray


class Scene(NamedTuple):
    """How faces are pasted into a frame. Sizes are in pixels, and `max_roll` is in degrees."""

    iris_widths: tuple[float, float] = (18, 28)
    max_roll: float = 8
    face_count: int = 1
    has_surgical_mask: bool = False
    frame_size: tuple[int, int] = (1280, 720)


_SCENES = {
    "720p, upright": Scene(),
    "720p, any roll": Scene(max_roll=180),
    "720p, irises of 13 px": Scene(iris_widths=(13, 13)),
    "720p, three faces": Scene(iris_widths=(15, 20), face_count=3),
    "720p, surgical mask": Scene(has_surgical_mask=True),
    "1080p, irises of 20 px": Scene(iris_widths=(20, 20), frame_size=(1920, 1080)),
}


def measure_faces(context: Context) -> Iterator[Row]:
    """Percent of irises detected, and of frames with an extra iris, for london's heads pasted into
    photographs and for the selfies. A detection matches if its center is within half an iris width
    and its size is 0.6 to 1.5 iris widths."""
    portraits = load_portraits(context)
    backgrounds = [to_rgb(read_image(sample.image)) for sample in context.select_samples("photos")]
    extra_rates, frame_count = [], min(_FRAMES_PER_SCENE, context.max_images)
    for seed, (name, scene) in enumerate(_SCENES.items()):
        rng = np.random.default_rng(seed)
        frames = (
            _compose_frame(
                scene,
                portraits[index % len(portraits) :] + portraits,
                backgrounds[(index + seed) % len(backgrounds)],
                rng,
            )
            for index in range(frame_count)
        )
        detected_row, extra_row = _score_frames(context, f"seen: {name}", frames)
        yield from (detected_row, extra_row)
        extra_rates.append(extra_row.value or 0)
    total_count = len(_SCENES) * frame_count
    yield Row("seen: all scenes, frames with an extra iris", fmean(extra_rates), total_count)

    selfies = []
    for name, image, boxes, _ in unseen.read_prompted_images("selfies"):
        irises = [((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0) for x0, y0, x1, y1 in boxes]
        selfies.append(FaceImage(name, image, np.array(irises)))
    yield from _score_frames(context, "unseen: selfies", selfies)


@cache
def load_portraits(context: Context) -> list[FaceImage]:
    """Read the split's neutral london portraits with their annotated irises."""
    columns = ("x", "y", "iris_width")
    portraits = []
    for sample in context.select_samples("london"):
        table = read_table(sample.image.parents[1] / "eyes.csv", ("image", *columns))
        rows = [row for row in table.values() if row["image"] == f"images/{sample.image.name}"]
        irises = np.array([[float(row[column]) for column in columns] for row in rows])
        portraits.append(FaceImage(sample.image.name, read_image(sample.image), irises))
    return portraits


def _score_frames(context: Context, name: str, frames: Iterable[FaceImage]) -> tuple[Row, Row]:
    detected_cases, extra_cases, iris_count = [], [], 0
    frames, inputs = tee(frames)
    results = context.segmenter.segment_many(frame.image for frame in inputs)
    for frame, result in zip(frames, results, strict=True):
        match_count = 0
        for expected in frame.irises:
            match_count += any(_is_match(iris, *expected) for iris in result.irises)
        detected_cases.append(Case(frame.name, 100 * match_count / len(frame.irises), result))
        extra_cases.append(Case(frame.name, 100 * (len(result.irises) > match_count), result))
        iris_count += len(frame.irises)
    detected_row = Row.from_cases(f"{name}, irises detected", detected_cases)
    detected_row.sample_size = iris_count
    extra_row = Row.from_cases(f"{name}, frames with an extra iris", extra_cases, best_score=0)
    return detected_row, extra_row


def _is_match(iris: Iris, x: float, y: float, width: float) -> bool:
    is_near = math.dist(iris.box_center, (x, y)) <= width / 2
    return bool(is_near and 0.6 <= max(iris.patch.shape) / width <= 1.5)


def _compose_frame(
    scene: Scene, portraits: list[FaceImage], background: np.ndarray, rng: np.random.Generator
) -> FaceImage:
    """Paste the heads of the first `portraits` side by side into `background`."""
    (width, height), irises = scene.frame_size, []
    frame = resize_image(background, scene.frame_size)
    for index, portrait in enumerate(portraits[: scene.face_count]):
        scale = rng.uniform(*scene.iris_widths) / portrait.irises[:, 2].mean()
        face = cv2.resize(portrait.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        eye_centers = (portrait.irises[:, :2] + 0.5) * scale - 0.5
        center, eye_distance = eye_centers.mean(axis=0), math.dist(*eye_centers)
        if scene.has_surgical_mask:
            _draw_surgical_mask(face, center, eye_distance, rng)
        alpha = np.zeros(face.shape[:2], np.float32)
        cv2.ellipse(alpha, (center.tolist(), (2.9 * eye_distance, 4.2 * eye_distance), 0), 1, -1)

        roll = rng.uniform(-scene.max_roll, scene.max_roll)
        transform = cv2.getRotationMatrix2D(center.tolist(), roll, 1)
        x_fraction, y_fraction = rng.uniform(0.35, 0.65, 2)
        position = (index + x_fraction) * width / scene.face_count, y_fraction * height
        transform[:, 2] += position - center
        alpha = cv2.warpAffine(cv2.blur(alpha, (9, 9)), transform, scene.frame_size)
        face = cv2.warpAffine(face, transform, scene.frame_size)
        frame = cv2.blendLinear(face, frame, alpha, 1 - alpha)
        eye_centers = cv2.transform(eye_centers[None], transform)[0]
        irises.append(np.column_stack([eye_centers, portrait.irises[:, 2] * scale]))
    return FaceImage(portraits[0].name, frame, np.vstack(irises))


def _draw_surgical_mask(
    face: np.ndarray, center: np.ndarray, eye_distance: float, rng: np.random.Generator
) -> None:
    """Draw a pleated mask on `face`, from the bridge of the nose to below the chin."""
    color = np.array(_MASK_COLORS[rng.integers(len(_MASK_COLORS))])
    half = np.array([(0, 0.22), (0.35, 0.33), (1.1, 0.45), (1, 1.3), (0.5, 1.9), (0, 2)])
    outline = center + eye_distance * np.vstack([half, half[::-1] * (-1, 1)])
    cv2.fillPoly(face, [outline.astype(np.int32)], color.tolist(), cv2.LINE_AA)
    for dy in (0.75, 1.0, 1.25):
        pleat = center + eye_distance * np.array([(-0.95, dy), (0, dy + 0.08), (0.95, dy)])
        cv2.polylines(face, [pleat.astype(np.int32)], False, (0.8 * color).tolist(), 2, cv2.LINE_AA)
