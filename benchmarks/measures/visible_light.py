"""Ellipses of eyes in visible light. A face's two eyes check each other, without labels."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice

import cv2
import numpy as np

from benchmarks import unseen
from benchmarks.measures.context import Context, cache_on_disk
from benchmarks.measures.faces import FaceImage, load_portraits
from benchmarks.measures.holes import has_ragged_hole
from benchmarks.rows import Case, Row
from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import ImageLike, read_image, to_rgb
from irisrcnn.evaluation.boundaries import get_first_ellipse
from irisrcnn.eye.results import Segmentation

_CLIP = "webcam_face.mp4"
_CLIP_FRAMES = {"val": range(177), "test": range(177, 354)}
_STILL_FRAME_STEP = 5
_COPIES_PER_PORTRAIT = 5


def measure_portraits(context: Context) -> Iterator[Row]:
    """Percent of eyes, or of faces. `london` is the neutral and smiling studio portraits of the
    split's subjects; `generated` faces show no real person, and some have no visible pupil. Two
    ellipses are compared by their major axes. The selfies are the same in both splits."""
    london = {sample.name: sample.image for sample in context.select_samples("london")}
    london |= context.select_unlabelled("london", "smiling")
    selfies = {path.name: path for path in sorted(unseen.get_path("selfies").glob("*.jpg"))}
    generated = context.select_unlabelled("generated", "faces")
    for name, images in (("london", london), ("generated", generated), ("selfies", selfies)):
        results = _segment_all(context, images)
        yield from _score_pupils(name, results)
        yield _score_limbus_pairs(name, results)


def measure_face_clips(context: Context) -> Iterator[Row]:
    """Percent of frames. There is one real clip, whose first half is `val` and second half `test`;
    it is measured as video and as stills (every fifth frame). The stand-in for further clips is
    london's portraits, reduced to irises of 12 to 22 px with a webcam's noise and compression."""
    frame_numbers = _CLIP_FRAMES[context.split]
    video = context.segmenter.segment_video(unseen.get_path(_CLIP))
    selected = islice(video, frame_numbers.start, frame_numbers.stop)
    tracked = {str(result.frame): result for result in selected}
    stills = {name: tracked[name].image for name in list(tracked)[::_STILL_FRAME_STEP]}
    clips = {
        "webcam clip, as video": tracked,
        "webcam clip, as stills": _segment_all(context, stills),
        "stand-in": _segment_all(context, _simulate_webcam_frames(context)),
    }
    limbus_rows = [_score_limbus_pairs(name, results) for name, results in clips.items()]
    yield from limbus_rows
    yield Row.from_minimum("worst of these, both limbi given and within 5%", limbus_rows)
    for name, results in clips.items():
        cases = [Case(key, 100 * (len(each.irises) > 2), each) for key, each in results.items()]
        yield Row.from_cases(f"{name}, frames with an extra iris", cases, best_score=0)


def measure_eye_crops(context: Context) -> Iterator[Row]:
    """Percent of colour crops of one eye. No tablet images are available: their stand-in is crops
    reduced to irises of 16 to 30 px, dimmed, with noise and compression. A london limbus is wrong
    if its center or width differs from the annotation by over 15% of the iris width."""
    results = _segment_all(context, context.select_unlabelled("generated", "eyes"))
    yield _count_given("generated", results, "limbus")
    yield _count_given("generated", results, "pupil")
    yield _count_ragged_holes("generated", results)
    results = _segment_all(context, _simulate_generated_tablet_crops(context))
    yield _count_given("tablet stand-in, generated", results, "limbus")

    crops = _simulate_london_tablet_crops(context)
    results = _segment_all(context, {crop.name: crop.image for crop in crops})
    yield _count_given("tablet stand-in, london", results, "limbus")
    cases = []
    for crop in crops:
        (x, y, width), result = crop.irises[0], results[crop.name]
        limbus, error = get_first_ellipse(result, "limbus"), 0.0
        if limbus:
            error = max(math.dist(limbus.center, (x, y)), abs(2 * limbus.axes[0] - width))
        cases.append(Case(crop.name, 100 * (error > 0.15 * width), result))
    yield Row.from_cases("tablet stand-in, london, limbus wrong", cases, best_score=0)


def _segment_all(context: Context, images: Mapping[str, ImageLike]) -> dict[str, Segmentation]:
    return dict(zip(images, context.segmenter.segment_many(images.values()), strict=True))


def _score_pupils(name: str, results: Mapping[str, Segmentation]) -> Iterator[Row]:
    given_cases, mismatch_cases = [], []
    for key, result in results.items():
        pupils = [iris.pupil for iris in result.irises[:2] if iris.pupil]
        given_cases.append(_make_case(key, 50 * len(pupils), result))
        if len(pupils) == 2:
            mismatch_cases.append(_make_case(key, 100 * (_compare_sizes(*pupils) > 0.15), result))
    given_row = Row.from_cases(f"{name}, eyes given a pupil", given_cases)
    given_row.sample_size = 2 * len(results)
    yield given_row
    yield Row.from_cases(f"{name}, pupil pairs over 15% apart", mismatch_cases, best_score=0)
    yield _count_ragged_holes(name, results)


def _score_limbus_pairs(name: str, results: Mapping[str, Segmentation]) -> Row:
    cases = []
    for key, result in results.items():
        limbi = [iris.limbus for iris in result.irises[:2] if iris.limbus]
        is_consistent = len(limbi) == 2 and _compare_sizes(*limbi) <= 0.05
        cases.append(_make_case(key, 100 * is_consistent, result))
    return Row.from_cases(f"{name}, both limbi given and within 5%", cases)


def _count_given(name: str, results: Mapping[str, Segmentation], boundary: str) -> Row:
    cases = []
    for key, result in results.items():
        cases.append(Case(key, 100 * bool(get_first_ellipse(result, boundary)), result))
    return Row.from_cases(f"{name}, given a {boundary}", cases)


def _count_ragged_holes(name: str, results: Mapping[str, Segmentation]) -> Row:
    cases = []
    for key, result in results.items():
        for iris in result.irises[:2]:
            crop_box = tuple(np.add(iris.extent, (-10, -10, 10, 10)))
            cases.append(Case(key, 100 * has_ragged_hole(iris), result, crop_box=crop_box))
    return Row.from_cases(f"{name}, irises with a ragged hole", cases, best_score=0)


def _compare_sizes(first: Ellipse, second: Ellipse) -> float:
    """Return the difference of the major axes as a fraction of their mean."""
    return 2 * abs(first.axes[0] - second.axes[0]) / (first.axes[0] + second.axes[0])


def _make_case(name: str, score: float, result: Segmentation) -> Case:
    """Return a case whose contact sheet tile is cropped to the detected irises."""
    if not result.irises:
        return Case(name, score, result)
    extents = np.array([iris.extent for iris in result.irises])
    crop_box = (*(extents[:, :2].min(axis=0) - 15), *(extents[:, 2:].max(axis=0) + 15))
    return Case(name, score, result, crop_box=crop_box)


@cache_on_disk
def _simulate_webcam_frames(context: Context) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    frames = {}
    for portrait in load_portraits(context):
        for index in range(_COPIES_PER_PORTRAIT):
            scale = rng.uniform(12, 22) / portrait.irises[:, 2].mean()
            frames[f"{portrait.name} {index}"] = _degrade_image(portrait.image, scale, rng)
    return frames


@cache_on_disk
def _simulate_generated_tablet_crops(context: Context) -> dict[str, np.ndarray]:
    rng, typical_iris_width = np.random.default_rng(0), 45
    crops = {}
    for name, path in context.select_unlabelled("generated", "eyes").items():
        scale = rng.uniform(16, 30) / typical_iris_width
        crops[name] = _degrade_image(to_rgb(read_image(path)), scale, rng)
    return crops


@cache_on_disk
def _simulate_london_tablet_crops(context: Context) -> list[FaceImage]:
    rng = np.random.default_rng(0)
    crops: list[FaceImage] = []
    for portrait in load_portraits(context):
        for x, y, width in np.repeat(portrait.irises, _COPIES_PER_PORTRAIT, axis=0):
            half_size = width * rng.uniform(1.6, 2.6) * np.array([1, 0.7])
            center = (x, y) + width * rng.uniform(-0.3, 0.3, 2)
            left, top, right, bottom = np.r_[center - half_size, center + half_size].astype(int)
            scale = rng.uniform(16, 30) / width
            image = _degrade_image(portrait.image[top:bottom, left:right], scale, rng)
            iris = scale * np.array([[x - left + 0.5, y - top + 0.5, width]]) - (0.5, 0.5, 0)
            crops.append(FaceImage(f"{portrait.name} {len(crops)}", image, iris))
    return crops


def _degrade_image(image: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
    """Imitate a small front camera: resize by `scale`, light from one side, blur, noise, JPEG."""
    small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    left_gain, right_gain = rng.uniform(0.45, 1.05, 2)
    gain = np.linspace(left_gain, right_gain, small.shape[1])[:, None]
    blurred = cv2.GaussianBlur(small * gain, (0, 0), rng.uniform(0.5, 1.1))
    noisy = blurred + rng.normal(0, rng.uniform(1.5, 4), small.shape)
    options = (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 85)))
    encoded = cv2.imencode(".jpg", noisy[..., ::-1].clip(0, 255).astype(np.uint8), options)[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
