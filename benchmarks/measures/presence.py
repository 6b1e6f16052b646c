"""Whether an iris is reported where one is visible, and only there."""

from collections.abc import Iterator, Mapping

import numpy as np

from benchmarks import unseen
from benchmarks.measures.context import Context, load_video_frames
from benchmarks.rows import Case, Row
from irisrcnn.core.images import ImageLike, read_image
from irisrcnn.eye.results import Segmentation

_CROPS_PER_PHOTOGRAPH = 15


def measure_false_detections(context: Context) -> Iterator[Row]:
    """Percent of images without a visible iris that are given one. A few of mrl's closed eyes are
    slightly open. Each photograph is used whole and in 15 random crops."""
    closed_samples = context.select_samples("mrl", "shut,shut-glasses")
    closed_eyes = {sample.name: sample.image for sample in closed_samples}
    yield _count_detections(context, "seen: closed mrl eyes", closed_eyes)

    closed_frames = {}
    for video in unseen.VIDEOS:
        for number, image in load_video_frames(context, video, "closed").items():
            closed_frames[f"{video} {number}"] = image
    yield _count_detections(context, "unseen: closed eyes in videos", closed_frames)
    yield _count_detections(context, "photographs", _crop_photographs(context))

    rng, shape = np.random.default_rng(0), (240, 320)
    blank = {f"level {level}": np.full(shape, level, np.uint8) for level in range(0, 256, 51)}
    noise = {f"noise {high}": rng.integers(0, high, shape, np.uint8) for high in range(8, 257, 31)}
    yield _count_detections(context, "blank frames and noise", blank | noise)


def measure_open_eyes(context: Context) -> Iterator[Row]:
    """Percent of open mrl eyes. A result is plausible if it has one iris, 12 to 45% as wide as the
    crop and centered in its central 70%. About one crop in ten is too dark or small to read."""
    implausible_cases = []
    for name, subset in (("with glasses", "open-glasses"), ("without glasses", "open")):
        images = context.select_unlabelled("mrl", subset)
        results = context.segmenter.segment_many(images.values())
        plausible_cases = []
        for image_name, result in zip(images, results, strict=True):
            is_plausible = _is_plausible(result)
            plausible_cases.append(Case(image_name, 100 * is_plausible, result))
            is_implausible = bool(result.irises) and not is_plausible
            implausible_cases.append(Case(image_name, 100 * is_implausible, result))
        yield Row.from_cases(f"seen: plausible, {name}", plausible_cases)
    yield Row.from_cases("seen: implausible", implausible_cases, best_score=0)


def _count_detections(context: Context, row_name: str, images: Mapping[str, ImageLike]) -> Row:
    results = zip(images, context.segmenter.segment_many(images.values()), strict=True)
    cases = (Case(name, 100 * bool(result.irises), result) for name, result in results)
    return Row.from_cases(row_name, cases, best_score=0)


def _is_plausible(result: Segmentation) -> bool:
    if len(result.irises) != 1:
        return False
    iris, image_size = result.irises[0], np.array(result.image.shape[1::-1])
    is_central = np.abs(iris.box_center / image_size - 0.5).max() <= 0.35
    return bool(is_central and 0.12 <= iris.patch.shape[1] / image_size[0] <= 0.45)


def _crop_photographs(context: Context) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    images = {}
    for sample in context.select_samples("photos"):
        photograph = images[sample.name] = read_image(sample.image)
        for index in range(_CROPS_PER_PHOTOGRAPH):
            height, width = (np.array(photograph.shape[:2]) * rng.uniform(0.25, 0.8)).astype(int)
            top, left = rng.integers(np.subtract(photograph.shape[:2], (height, width)))
            images[f"{sample.name} {index}"] = photograph[top : top + height, left : left + width]
    return images
