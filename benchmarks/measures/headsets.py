"""Geometry on unseen near-eye cameras. Each frame is segmented alone, without tracking."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from benchmarks import unseen
from benchmarks.measures.context import Context, load_video_frames
from benchmarks.rows import Case, Row
from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.tables import read_table
from irisrcnn.evaluation.boundaries import get_first_ellipse
from irisrcnn.evaluation.metrics import compute_pixel_metrics
from irisrcnn.eye.results import Segmentation


def measure_teyed(context: Context) -> Iterator[Row]:
    """Percent of TEyeD's stills, against its publishers' labels. Its two recordings come in ten
    chunks, which alternate between `val` and `test`. A pupil is correct if its center is within 5%
    of the limbus's major axis. A limbus is compared as a filled ellipse; an absent one scores 0."""
    directory = unseen.get_path("teyed")
    labels = _select_teyed_labels(context.split)
    results = context.segmenter.segment_many(directory / label["image"] for label in labels)
    correct_cases, wrong_cases, given_cases, overlap_cases = [], [], [], []
    for label, result in zip(labels, results, strict=True):
        disc = to_grey(read_image(directory / label["limbus_mask"])) > 0
        center = float(label["pupil_x"]), float(label["pupil_y"])
        pupil, limbus = get_first_ellipse(result, "pupil"), get_first_ellipse(result, "limbus")
        tolerance = 0.05 * 2 * Ellipse.from_mask(disc).axes[0]
        is_correct = pupil is not None and math.dist(pupil.center, center) <= tolerance
        f1 = 0.0
        if limbus:
            f1 = compute_pixel_metrics(
                limbus.compute_normalized_radius(*np.indices(disc.shape)[::-1]) <= 1, disc
            )["f1"]
        case = Case(label["image"], 0, result, disc)
        correct_cases.append(case._replace(score=100 * is_correct))
        wrong_cases.append(case._replace(score=100 * (pupil is not None and not is_correct)))
        given_cases.append(case._replace(score=100 * bool(limbus)))
        overlap_cases.append(case._replace(score=100 * (f1 > 90)))
    yield Row.from_cases("pupil correct", correct_cases)
    yield Row.from_cases("pupil wrong", wrong_cases, best_score=0)
    yield Row.from_cases("limbus given", given_cases)
    yield Row.from_cases("limbus over F1 90", overlap_cases)


def measure_limbus_size(context: Context) -> Iterator[Row]:
    """Percent of open frames whose limbus's major axis is within 5% of the video's median. A frame
    without a limbus is a miss. The frames are the same in both splits."""
    rows = []
    for video in unseen.VIDEOS:
        results = _segment_open_frames(context, video)
        limbi = {number: get_first_ellipse(result, "limbus") for number, result in results.items()}
        sizes = {number: limbus.axes[0] for number, limbus in limbi.items() if limbus}
        median_size = np.median(list(sizes.values()) or [math.nan])
        cases = []
        for number, result in results.items():
            is_steady = abs(sizes.get(number, 0) / median_size - 1) <= 0.05
            cases.append(Case(str(number), 100 * bool(is_steady), result))
        rows.append(Row.from_cases(f"unseen: {video}", cases))
    yield from rows
    yield Row.from_minimum("unseen: worst camera", rows)


def measure_tracker_agreement(context: Context) -> Iterator[Row]:
    """The pupil against Pupil Core's own, on open frames where that varies by under 1 px within
    three frames on either side. A frame without a pupil is a miss."""
    cases, distances, radius_excesses = [], [], []
    for video in unseen.VIDEOS:
        tracker_pupils = unseen.read_steady_tracker_pupils(video)
        for number, result in _segment_open_frames(context, video).items():
            if number not in tracker_pupils:
                continue
            x, y, major, minor = tracker_pupils[number]
            pupil, is_match = get_first_ellipse(result, "pupil"), False
            if pupil:
                distances.append(math.dist(pupil.center, (x, y)))
                radius_excesses.append(100 * (pupil.radius / math.sqrt(major * minor) - 1))
                is_match = distances[-1] <= 2 and abs(radius_excesses[-1]) <= 10
            cases.append(Case(f"{video} {number}", 100 * is_match, result))
    yield Row.from_cases("unseen: center within 2 px and radius within 10%, %", cases)
    yield Row.from_median("unseen: median distance of the centers, px", distances)
    yield Row.from_median("unseen: median radius excess over the tracker, %", radius_excesses)


def _select_teyed_labels(split: str) -> list[dict[str, str]]:
    columns = ("image", "limbus_mask", "pupil_x", "pupil_y")
    chunks: dict[str, list[dict[str, str]]] = {}
    for label in read_table(unseen.get_path("teyed") / "labels.csv", columns).values():
        chunks.setdefault(label["image"].rpartition("_")[0], []).append(label)
    selected_chunks = sorted(chunks)[("val", "test").index(split) :: 2]
    return [label for chunk in selected_chunks for label in chunks[chunk]]


@cache
def _segment_open_frames(context: Context, video: str) -> dict[int, Segmentation]:
    frames = load_video_frames(context, video, "open")
    return dict(zip(frames, context.segmenter.segment_many(frames.values()), strict=True))
