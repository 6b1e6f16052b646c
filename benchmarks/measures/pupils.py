"""Whether the ellipses are correct, wrong or absent on real eyes with drawn alterations."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks import unseen
from benchmarks.measures import conditions, occlusions
from benchmarks.measures.context import (
    Context,
    cache_on_disk,
    load_seen_images,
    load_unseen_images,
)
from benchmarks.measures.holes import has_ragged_hole
from benchmarks.measures.occlusions import Eye
from benchmarks.rows import Case, Row
from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import to_grey
from irisrcnn.evaluation.boundaries import (
    find_enclosed_pupil,
    fit_equal_area_circle,
    get_first_ellipse,
    is_within_tolerance,
)
from irisrcnn.eye.mask_fit import fit_boundaries
from irisrcnn.eye.results import Segmentation

Alteration = Callable[[Eye, np.random.Generator], Eye]

CAMERA_GROUPS = ("seen", "unseen")
VISIBLE_PUPIL: dict[str, Alteration] = {
    "unaltered": lambda eye, rng: eye,
    "off-axis": occlusions.warp_off_axis,
    "glare": occlusions.draw_glare,
    "lashes": occlusions.draw_lashes,
}
HIDDEN_PUPIL: dict[str, Alteration] = {
    "inpainted": occlusions.inpaint_pupil,
    "cropped out": occlusions.crop_out_pupil,
    "under a lid": occlusions.lower_lid,
}
_CONDITIONS: dict[str, Alteration] = {
    "interlaced": conditions.interlace_fields,
    "flat iris": conditions.flatten_iris,
    "pinpoint": conditions.constrict_pupil,
    "arcus": conditions.draw_arcus,
    "cataract": conditions.draw_cataract,
    "coloboma": conditions.draw_coloboma,
    "pterygium": conditions.draw_pterygium,
    "dark iris": conditions.darken_iris_to_pupil,
}


class Trial(NamedTuple):
    """An eye with its ground truth, and the model's result on it."""

    eye: Eye
    result: Segmentation

    def is_correct(
        self, boundary: str, ellipse: Ellipse | None, limbus_tolerance: float = 0.05
    ) -> bool:
        """Compare `ellipse` with the ground truth of `boundary`: "pupil" or "limbus".

        `limbus_tolerance` is a fraction of the diameter for the center, and of the radius.
        """
        if ellipse is None:
            return False
        if boundary == "limbus":
            expected = self.eye.limbus
            assert expected is not None
            max_distance = limbus_tolerance * 2 * expected.radius
            return is_within_tolerance(ellipse, expected, max_distance, limbus_tolerance)
        if not self.eye.pupil.any():
            return False
        expected = fit_equal_area_circle(self.eye.pupil)
        return is_within_tolerance(ellipse, expected, 0.05 * self.eye.diameter, 0.1)

    def classify_estimate(self, boundary: str) -> str:
        """Return "correct", "wrong" or "absent" for the "pupil" or "limbus" of the result."""
        ellipse = get_first_ellipse(self.result, boundary)
        if ellipse is None:
            return "absent"
        # At 5%, one unaltered limbus in twenty disagrees with the ellipse fitted to its label.
        return "correct" if self.is_correct(boundary, ellipse, limbus_tolerance=0.08) else "wrong"

    def has_lesion_in_mask(self) -> bool:
        """Return whether the predicted iris mask includes over half of the drawn lesion."""
        lesion = self.eye.lesion
        assert lesion is not None
        return bool(self.result.mask[lesion].sum() > 0.5 * np.count_nonzero(lesion))

    def compute_center_error(self) -> float:
        """Return the pupil center's error in pixels; infinite if the pupil is absent."""
        pupil = get_first_ellipse(self.result, "pupil")
        expected = fit_equal_area_circle(self.eye.pupil)
        return math.dist(pupil.center, expected.center) if pupil else math.inf

    def to_case(self, is_counted: object) -> Case:
        """Return a case that scores 100 if `is_counted` is true, and otherwise 0."""
        return Case(self.eye.name, 100 * bool(is_counted), self.result, self.eye.pupil)


@cache
def run_trials(context: Context, camera_group: str, alteration: str) -> list[Trial]:
    """Segment the eyes of a camera group after the alteration of that name."""
    eyes = _draw_alteration(context, camera_group, alteration)
    results = context.segmenter.segment_many(eye.image for eye in eyes)
    return [Trial(eye, result) for eye, result in zip(eyes, results, strict=True)]


def measure_pupils(context: Context) -> Iterator[Row]:
    """Percent of eyes whose labelled pupil is unoccluded: iitd, mrgaze and the unseen close-ups.
    A pupil is correct if its center is within 5% of the iris diameter and its radius within 10%."""
    for group in CAMERA_GROUPS:
        for alteration in VISIBLE_PUPIL:
            trials = run_trials(context, group, alteration)
            yield from _count_outcomes(f"{group}: {alteration}", trials, "pupil")
        for alteration in HIDDEN_PUPIL:
            trials = run_trials(context, group, alteration)
            yield _count_given_pupils(f"{group}: {alteration}", trials)


def measure_off_axis(context: Context) -> Iterator[Row]:
    """Percent of the eyes of `pupils` after the off-axis warp, against the warped labels."""
    for group in CAMERA_GROUPS:
        trials = run_trials(context, group, "off-axis")
        near_cases, both_cases, errors = [], [], []
        for trial in trials:
            errors.append(trial.compute_center_error())
            near_cases.append(trial.to_case(errors[-1] <= 5))
            ellipses = [get_first_ellipse(trial.result, name) for name in ("pupil", "limbus")]
            both_cases.append(trial.to_case(all(ellipses)))
        yield Row.from_cases(f"{group}: pupil within 5 px", near_cases)
        yield Row.from_cases(f"{group}: both ellipses given", both_cases)
        yield Row.from_median(f"{group}: median pupil center error, px", errors)


def measure_conditions(context: Context) -> Iterator[Row]:
    """Percent of the eyes of `pupils` with a known limbus, seen and unseen together, after a
    condition is drawn on them. A limbus is correct if its center is within 8% of its diameter and
    its radius within 8%. A mask is wrong if it includes over half of the cataract, coloboma or
    pterygium. A dark iris has no visible pupil."""

    def run_all(alteration: str) -> list[Trial]:
        trials = [t for group in CAMERA_GROUPS for t in run_trials(context, group, alteration)]
        return [trial for trial in trials if trial.eye.limbus]

    for alteration in ("interlaced", "flat iris", "pinpoint", "cataract"):
        yield from _count_outcomes(alteration, run_all(alteration), "pupil")
    for alteration in ("unaltered", "arcus"):
        yield from _count_outcomes(alteration, run_all(alteration), "limbus")
    for alteration in ("cataract", "coloboma", "pterygium"):
        cases = (trial.to_case(trial.has_lesion_in_mask()) for trial in run_all(alteration))
        yield Row.from_cases(f"{alteration}, mask wrong", cases, best_score=0)
    trials = run_all("dark iris")
    yield _count_given_pupils("dark iris", trials)
    cases = (trial.to_case(any(map(has_ragged_hole, trial.result.irises))) for trial in trials)
    yield Row.from_cases("dark iris, ragged hole", cases, best_score=0)


def _count_outcomes(name: str, trials: list[Trial], boundary: str) -> Iterator[Row]:
    """Yield the rates of correct and wrong ellipses. The remainder is absent."""
    outcomes = [(trial, trial.classify_estimate(boundary)) for trial in trials]
    for counted, best_score in (("correct", 100), ("wrong", 0)):
        cases = (trial.to_case(outcome == counted) for trial, outcome in outcomes)
        yield Row.from_cases(f"{name}, {boundary} {counted}", cases, best_score)


def _count_given_pupils(name: str, trials: list[Trial]) -> Row:
    cases = (trial.to_case(any(iris.pupil for iris in trial.result.irises)) for trial in trials)
    return Row.from_cases(f"{name}, given a pupil", cases, best_score=0)


@cache_on_disk
def _draw_alteration(context: Context, camera_group: str, alteration: str) -> list[Eye]:
    rng = np.random.default_rng(0)
    eyes = _load_eyes(context, camera_group)
    if alteration in _CONDITIONS:
        eyes = [eye for eye in eyes if eye.limbus]
    alter = (VISIBLE_PUPIL | HIDDEN_PUPIL | _CONDITIONS)[alteration]
    return [alter(eye, rng) for eye in eyes]


@cache
def _load_eyes(context: Context, camera_group: str) -> list[Eye]:
    """Return the close-ups whose labelled pupil is enclosed by iris."""
    if camera_group == "seen":
        # The labels of inp and melihoz are too coarse to check a radius to 10%.
        items = load_seen_images(context, "iitd") + load_seen_images(context, "mrgaze")
    else:
        items = [item for source in unseen.SOURCES for item in load_unseen_images(context, source)]
    eyes = []
    for item in items:
        pupil = find_enclosed_pupil(item.mask)
        if item.includes_pupil or not pupil.any():
            continue
        height, width = item.mask.shape
        limbus = fit_boundaries(item.mask, (0, 0, width, height), item.mask.shape)[1]
        eyes.append(Eye(item.name, to_grey(item.image), item.mask, pupil, limbus))
    return eyes
