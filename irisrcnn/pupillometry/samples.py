"""Reducing each frame to a few numbers per eye, so that a long recording fits in memory."""

import math
from array import array
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from irisrcnn.eye.results import Iris, Segmentation, Side
from irisrcnn.inference.tracking import Track, Tracker
from irisrcnn.pupillometry import lids

# A frame becomes the reference appearance of an open eye if this fraction of the iris diameter is
# visible, and has been for this long. A false detection on a closed lid does not last.
_MIN_REFERENCE_WIDTH = 0.55
_MIN_REFERENCE_SECONDS = 0.075
# A frame without a measured ellipse only replaces a reference that is this many frames old.
_MAX_REFERENCE_AGE = 15


class Sample(NamedTuple):
    """One eye in one frame. Lengths are in pixels unless stated, and NaN is unknown.

    Attributes:
        row: The index of the frame among those recorded.
        margin: From the visible iris's centre to the frame's edge, in iris diameters.
        x, y, diameter, minor, angle, confidence: The pupil ellipse's centre, full major and minor
            axes and angle in degrees, and `Iris.pupil_confidence`.
        limbus_x, limbus_y, limbus, limbus_minor, limbus_angle: The limbus, likewise.
        aperture: The largest distance between the lids.
        iris_width: The narrowest width of the visible iris, in iris diameters.
        pupil_occlusion: See `lids.measure_pupil_occlusion`.
        scene_change, iris_similarity, brightness_ratio: The frame compared with the last one in
            which the eye was open; see `lids.Appearance`. Set where no ellipse is measured.
        contrast: The standard deviation of the surroundings in intensity levels, likewise.
    """

    row: float
    margin: float = math.nan
    x: float = math.nan
    y: float = math.nan
    diameter: float = math.nan
    minor: float = math.nan
    angle: float = math.nan
    confidence: float = math.nan
    limbus_x: float = math.nan
    limbus_y: float = math.nan
    limbus: float = math.nan
    limbus_minor: float = math.nan
    limbus_angle: float = math.nan
    aperture: float = math.nan
    iris_width: float = math.nan
    pupil_occlusion: float = math.nan
    scene_change: float = math.nan
    iris_similarity: float = math.nan
    brightness_ratio: float = math.nan
    contrast: float = math.nan


class _Reference(NamedTuple):
    """An open eye's x, y and diameter in pixels in the frame `row`, and its appearance there."""

    row: int
    position: tuple[float, float, float]
    appearance: lids.Appearance


class SampleTable:
    """Tracks eyes through results, and stores their samples. `add` is safe to interrupt.

    Args:
        window_seconds: If given, frames older than this are discarded.

    Attributes:
        sides: The subject's side of each eye, if known, by id.
    """

    def __init__(self, window_seconds: float | None = None) -> None:
        self.sides: dict[int, Side | None] = {}
        self._window_seconds = window_seconds
        self._tracker = Tracker()
        self._first_row = 0
        # Flat arrays: (number, time) per frame, and the fields of Sample per eye and frame.
        self._frames = array("d")
        self._samples: dict[int, array] = defaultdict(lambda: array("d"))
        self._references: dict[int, _Reference] = {}

    def __len__(self) -> int:
        return len(self._frames) // 2

    def add(self, result: Segmentation) -> None:
        """Measure the next frame."""
        time = self._tracker.update(result)
        row = self._first_row + len(self)
        irises = {iris.id: iris for iris in result.irises}
        for eye_id, track in self._tracker.tracks.items():
            self._samples[eye_id].extend(self._measure_eye(row, result, track, irises.get(eye_id)))
            self.sides[eye_id] = track.side or self.sides.get(eye_id)
        self._frames.extend((row if result.frame is None else result.frame, time))
        while self._window_seconds is not None and self._frames[1] < time - self._window_seconds:
            self._discard_first_row()

    def get_frames(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the frame numbers and the times in seconds."""
        numbers, times = np.array(self._frames).reshape(-1, 2).T
        return numbers.astype(int), times

    def get_samples(self, eye_id: int) -> np.recarray:
        """Return the fields of `Sample` for every frame, with NaN where the eye is untracked."""
        field_count = len(Sample._fields)
        # An interrupted `add` may have stored samples without their frame. The extra row receives
        # them, and is dropped.
        table = np.full((len(self) + 1, field_count), np.nan)
        samples = np.asarray(self._samples.get(eye_id, ())).reshape(-1, field_count)
        table[samples[:, 0].astype(int) - self._first_row] = samples
        return table[:-1].ravel().view([(name, float) for name in Sample._fields], np.recarray)

    def _discard_first_row(self) -> None:
        for eye_id, samples in list(self._samples.items()):
            if samples[0] == self._first_row:
                del samples[: len(Sample._fields)]
            if not samples:
                del self._samples[eye_id], self.sides[eye_id], self._references[eye_id]
        del self._frames[:2]
        self._first_row += 1

    def _measure_eye(
        self, row: int, result: Segmentation, track: Track, iris: Iris | None
    ) -> Sample:
        height, width = result.image.shape[:2]
        margin = min(track.x, track.y, width - 1 - track.x, height - 1 - track.y) / track.diameter
        position = track.x, track.y, track.diameter
        values = _measure_iris(result, track, iris) if iris else {}
        has_ellipse = "diameter" in values or "limbus" in values
        is_open = values.get("iris_width", 0) > _MIN_REFERENCE_WIDTH
        if is_open and not has_ellipse and track.visible_seconds:
            is_open = row - self._references[track.id].row > _MAX_REFERENCE_AGE
        if (
            is_open and track.continuous_seconds > _MIN_REFERENCE_SECONDS
        ) or not track.visible_seconds:
            appearance = lids.Appearance.from_image(result.image, *position)
            self._references[track.id] = _Reference(row, position, appearance)
        if not has_ellipse:
            reference = self._references[track.id]
            # While an eye is hidden, its track may follow a fragment of the iris or the other eye,
            # although the eye has not moved. So the reference position is always tested too.
            positions = {reference.position} if iris else {reference.position, position}
            values |= _compare_appearance(reference.appearance, result.image, positions)
        return Sample(row, margin, **values)


def _measure_iris(result: Segmentation, track: Track, iris: Iris) -> dict[str, float]:
    hull = lids.find_iris_hull(iris)
    values = {"iris_width": lids.measure_min_width(hull) / track.diameter}
    if result.find_opening is not None:
        opening = result.find_opening(track.x, track.y, track.diameter)
        values["aperture"] = lids.measure_aperture(opening)
    if iris.pupil_estimate.ellipse is not None:
        values["pupil_occlusion"] = lids.measure_pupil_occlusion(hull, iris.pupil_estimate.ellipse)
    pupil, limbus = iris.pupil, iris.limbus
    if pupil is not None:
        values["x"], values["y"] = pupil.center
        values["diameter"], values["minor"] = 2 * pupil.axes[0], 2 * pupil.axes[1]
        values["angle"] = pupil.angle
        values["confidence"] = iris.pupil_confidence or math.nan
    if limbus is not None:
        values["limbus_x"], values["limbus_y"] = limbus.center
        values["limbus"], values["limbus_minor"] = 2 * limbus.axes[0], 2 * limbus.axes[1]
        values["limbus_angle"] = limbus.angle
    return values


def _compare_appearance(
    appearance: lids.Appearance, image: np.ndarray, positions: set[tuple[float, float, float]]
) -> dict[str, float]:
    """Return the appearance fields of `Sample`, each at its best value over `positions`."""
    candidates = [lids.Appearance.from_image(image, *candidate) for candidate in positions]
    return {
        "scene_change": min(map(appearance.measure_scene_change, candidates)),
        "iris_similarity": max(map(appearance.measure_iris_similarity, candidates)),
        "brightness_ratio": max(map(appearance.measure_brightness_ratio, candidates)),
        "contrast": max(float(candidate.surroundings.std()) for candidate in candidates),
    }
