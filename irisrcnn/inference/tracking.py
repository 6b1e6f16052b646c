"""Giving each eye an id that persists across frames."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from irisrcnn.core.video_times import NOMINAL_RATE
from irisrcnn.eye.results import Iris, Segmentation, Side
from irisrcnn.inference.faces import EyePosition


@dataclass(frozen=True)
class TrackingThresholds:
    """The limits for matching irises to tracks, and for dropping tracks.

    A track is hidden while it has no iris in the latest frame, for example during a blink.

    Attributes:
        match_radius: In iris diameters. It is more than a change of gaze moves an iris, and less
            than the distance to the other eye.
        max_size_ratio: The largest factor between the diameters of a track and its iris.
        timeout_factor: A hidden track's timeout, as a multiple of its `visible_seconds`.
        max_timeout_seconds: The upper limit of that timeout.
        position_timeout_seconds: A track that is hidden for longer may match at any position.
        min_confirmed_seconds: A track that was visible for less may be a false detection, so it
            does not reserve its id.
        shrink_seconds: The time constant with which a track's diameter follows a smaller iris.
        shift_candidate_count: If irises remain unmatched, the offsets from this many nearest
            tracks to the first iris are tried as a common shift of all eyes.
    """

    match_radius: float = 1.5
    max_size_ratio: float = 2.5
    timeout_factor: float = 20
    max_timeout_seconds: float = 10.0
    position_timeout_seconds: float = 3.0
    min_confirmed_seconds: float = 0.25
    shrink_seconds: float = 0.5
    shift_candidate_count: int = 8


THRESHOLDS = TrackingThresholds()


@dataclass(eq=False)
class Track:
    """The state of one eye.

    Attributes:
        id: The id that its irises get.
        x: The x of its last iris's center, in pixels.
        y: The y of that center.
        diameter: The smoothed diameter of its iris, in pixels.
        last_visible_time: The time of its last iris, in seconds.
        visible_seconds: For how long it has been visible in total.
        continuous_seconds: For how long it has been visible without interruption.
        score: The highest score of its irises.
        side: The last side that one of its irises had.
        is_visible: Whether it has an iris in the latest frame.
    """

    id: int
    x: float
    y: float
    diameter: float
    last_visible_time: float
    visible_seconds: float = 0
    continuous_seconds: float = 0
    score: float = 0
    side: Side | None = None
    is_visible: bool = True

    @property
    def position(self) -> EyePosition:
        """The center and the diameter."""
        return EyePosition(self.x, self.y, self.diameter)

    @property
    def is_confirmed(self) -> bool:
        """Whether it has been visible for too long to be a false detection."""
        return self.visible_seconds >= THRESHOLDS.min_confirmed_seconds

    def is_near(self, x: float, y: float) -> bool:
        """Whether an iris at (x, y) may belong to this eye."""
        return math.hypot(x - self.x, y - self.y) < THRESHOLDS.match_radius * self.diameter

    def add_iris(self, iris: Iris, time: float) -> None:
        """Move to `iris`, detected at `time` in seconds, and set its id and side."""
        elapsed = time - self.last_visible_time if self.is_visible else 0
        diameter = max(iris.patch.shape)
        # A closing lid makes the visible iris smaller, so the diameter decreases only slowly.
        weight = 0.5 if diameter > self.diameter else min(elapsed / THRESHOLDS.shrink_seconds, 0.5)
        self.diameter += weight * (diameter - self.diameter)
        self.x, self.y = iris.box_center
        self.continuous_seconds = self.continuous_seconds + elapsed if self.is_visible else 0
        self.visible_seconds += elapsed
        self.last_visible_time, self.is_visible = time, True
        self.score = max(self.score, iris.score)
        self.side = iris.side or self.side
        iris.id, iris.side = self.id, self.side


class Tracker:
    """Assigns ids to the irises of consecutive frames.

    Attributes:
        tracks: The eyes that are visible or likely to become visible again, by id.
    """

    def __init__(self) -> None:
        self.tracks: dict[int, Track] = {}
        self._frame_count = 0

    def update(self, result: Segmentation) -> float:
        """Set the ids of the next frame's irises.

        Returns:
            The frame's time in seconds. Without `result.time`, it assumes a nominal frame rate.
        """
        time = self._frame_count / NOMINAL_RATE if result.time is None else result.time
        self._frame_count += 1
        matches = self._match_irises(result.irises, time)
        hidden_tracks = [track for track in self.tracks.values() if track not in matches.values()]
        _move_hidden_tracks(hidden_tracks, matches)
        for iris, track in matches.items():
            track.add_iris(iris, time)
        for track in hidden_tracks:
            track.is_visible = False
            timeout = THRESHOLDS.timeout_factor * track.visible_seconds
            if time - track.last_visible_time > min(timeout, THRESHOLDS.max_timeout_seconds):
                del self.tracks[track.id]
        new_irises = [iris for iris in result.irises if iris not in matches]
        for iris in sorted(new_irises, key=lambda iris: _get_numbering_key(iris, new_irises)):
            first_id = 1 if _is_second_eye(iris) else 0
            track_id = next(filter(self._is_id_free, count(first_id)))
            self.tracks[track_id] = Track(track_id, *iris.box_center, max(iris.patch.shape), time)
            self.tracks[track_id].add_iris(iris, time)
        return time

    def _is_id_free(self, track_id: int) -> bool:
        track = self.tracks.get(track_id)
        return track is None or not (track.is_visible or track.is_confirmed)

    def _match_irises(self, irises: list[Iris], time: float) -> dict[Iris, Track]:
        matches = self._match_nearest(irises, time)
        if len(matches) == min(len(irises), len(self.tracks)):
            return matches
        # Head motion shifts both eyes equally, possibly by more than the distance between them.
        x, y = irises[0].box_center
        tracks = sorted(
            self.tracks.values(), key=lambda track: math.hypot(x - track.x, y - track.y)
        )
        for track in tracks[: THRESHOLDS.shift_candidate_count]:
            shifted_matches = self._match_nearest(irises, time, x - track.x, y - track.y)
            if len(shifted_matches) > max(len(matches), 1):
                matches = shifted_matches
        return matches

    def _match_nearest(
        self, irises: list[Iris], time: float, dx: float = 0, dy: float = 0
    ) -> dict[Iris, Track]:
        """Match by ascending cost, assuming that all eyes have moved by (dx, dy) pixels."""
        pairs = []
        for iris in irises:
            x, y = iris.box_center[0] - dx, iris.box_center[1] - dy
            for track in self.tracks.values():
                is_stale = time - track.last_visible_time > THRESHOLDS.position_timeout_seconds
                if not (is_stale or track.is_near(x, y)):
                    continue
                size_cost = abs(math.log(max(iris.patch.shape) / track.diameter))
                if size_cost < math.log(THRESHOLDS.max_size_ratio):
                    distance_cost = math.hypot(x - track.x, y - track.y) / track.diameter
                    pairs.append(
                        (distance_cost + size_cost + (not track.is_confirmed), iris, track)
                    )
        # Greedy, because importing scipy.optimize takes longer than the rest of a cold start.
        matches: dict[Iris, Track] = {}
        for _, iris, track in sorted(pairs, key=lambda pair: pair[0]):
            if iris not in matches and track not in matches.values():
                matches[iris] = track
        return matches


def tracked(results: Iterable[Segmentation]) -> Iterator[Segmentation]:
    """Give the irises of consecutive frames ids that stay with their eyes, also through blinks.

    Args:
        results: One result per frame, in order. Their irises are changed in place.
    """
    tracker = Tracker()
    for result in results:
        tracker.update(result)
        yield result


def _move_hidden_tracks(hidden_tracks: list[Track], matches: dict[Iris, Track]) -> None:
    """Shift each of `hidden_tracks` by the displacement of the nearest matched track."""
    if not matches:
        return
    for track in hidden_tracks:
        distances = {iris: math.dist(matches[iris].position, track.position) for iris in matches}
        nearest_iris = min(distances, key=distances.__getitem__)
        track.x += nearest_iris.box_center[0] - matches[nearest_iris].x
        track.y += nearest_iris.box_center[1] - matches[nearest_iris].y


def _get_numbering_key(iris: Iris, irises: list[Iris]) -> tuple[bool, float]:
    """Paired eyes are numbered from the left. Single irises come after them, best first."""
    if any(_is_eye_pair(iris, other) for other in irises):
        return False, iris.box_center[0]
    return True, -iris.score


def _is_eye_pair(first: Iris, second: Iris) -> bool:
    smaller, larger = sorted([max(first.patch.shape), max(second.patch.shape)])
    dx = abs(first.box_center[0] - second.box_center[0])
    dy = abs(first.box_center[1] - second.box_center[1])
    return larger < 2 * smaller and dx > max(larger, 1.5 * dy)


def _is_second_eye(iris: Iris) -> bool:
    """Whether this is the right-hand one of two eyes in the image, even if the other is closed."""
    if iris.side:
        return iris.side == "left"
    (height, width), diameter = iris.grey.shape, max(iris.patch.shape)
    offset = iris.box_center[0] - width / 2
    # A wide, low frame that shows both eyes, as from a binocular camera.
    is_binocular_strip = width >= max(2 * height, 4.2 * diameter)
    return offset > (0.08 * width if is_binocular_strip else 2 * diameter)
