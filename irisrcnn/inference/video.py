"""Segmenting a video: detect near the tracked eyes, and search the whole frame at intervals."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from irisrcnn.core.video import Frame
from irisrcnn.eye.results import Iris, Segmentation
from irisrcnn.inference import views
from irisrcnn.inference.batching import (
    Task,
    defer_input_error,
    map_threaded,
    run_tasks,
    split_batches,
)
from irisrcnn.inference.decoding import is_duplicate, remove_duplicates
from irisrcnn.inference.faces import EyePosition, find_side
from irisrcnn.inference.network import Network
from irisrcnn.inference.search import THRESHOLDS, Search
from irisrcnn.inference.tracking import Track, Tracker

# The interval between searches of the whole frame.
_SEARCH_INTERVAL_SECONDS = 0.5
# In iris diameters. An iris that has moved further since its last frame is segmented again in a
# wide view, because the narrow view's edge may have cut it off.
_MAX_STEP = 0.35


def segment_frames(
    network: Network, frames: Iterable[Frame], workers: int = 1, batch_size: int | None = None
) -> Iterator[Segmentation]:
    """Segment consecutive `frames`, and give each eye a persistent id.

    The first pass over a frame does not depend on earlier frames, so it can run ahead. With the
    default arguments no frame is read ahead, as a live camera requires.

    Args:
        network: The model. If it cannot locate the eyes of a face, the bundled model does.
        frames: The frames, in order of time.
        workers: The number of threads for the first passes. It does not change the results.
        batch_size: The most frames per batch of first passes. The default is 1 with one worker,
            and otherwise `network.batch_size`. Batches on an accelerator always get workers.
    """
    if batch_size is None and workers > 1:
        batch_size = network.batch_size
    if batch_size is not None:
        workers = max(workers, network.worker_count)
    segmenter = _VideoSegmenter(network)

    def run_pipeline(frames: Iterator[Frame]) -> Iterator[Segmentation]:
        batches = split_batches(
            frames, batch_size or 1, lambda frame: math.prod(frame.image.shape[:2])
        )
        prepared_batches = map_threaded(segmenter.prepare_frames, batches, workers)
        return map(segmenter.segment_frame, chain.from_iterable(prepared_batches))

    return defer_input_error(run_pipeline, frames)


class _PreparedFrame(NamedTuple):
    frame: Frame
    search: Search
    # None if the first pass has not run.
    scanned_irises: list[Iris] | None


class _VideoSegmenter:
    def __init__(self, network: Network):
        self.network, self.tracker = network, Tracker()
        self.last_search_time = self.last_frame_time = -math.inf
        # The eyes of the faces in the last search, open or closed.
        self.face_eyes: list[EyePosition] = []
        # Whether the first pass runs on every frame. False while all tracked eyes are small, as
        # they are segmented in their own views.
        self.scans_every_frame = True
        # Each iris of the last frame with the proposal that it was segmented from, by track id.
        self.references: dict[int, views.Reference] = {}

    def prepare_frames(self, frames: list[Frame]) -> list[_PreparedFrame]:
        """Load `frames`, and run their first passes if `scans_every_frame` is set.

        This may run ahead on another thread, so it changes no state.
        """
        searches = [Search(self.network, frame.image, use_bundled_faces=True) for frame in frames]
        scans: Iterable[list[Iris] | None] = [None] * len(frames)
        if self.scans_every_frame:
            scans = run_tasks(self.network, [search.scan_frame() for search in searches])
        return list(map(_PreparedFrame, frames, searches, scans))

    def segment_frame(self, prepared: _PreparedFrame) -> Segmentation:
        frame, search = prepared.frame, prepared.search
        (irises,) = run_tasks(self.network, [self._find_irises(prepared)])
        result = search.build_result(irises)
        result.frame, result.time = frame.number, frame.time
        result.is_time_nominal = frame.is_time_nominal
        for iris in result.irises:
            # An eye without a track was closed in the last search.
            if not any(track.is_near(*iris.box_center) for track in self.tracker.tracks.values()):
                iris.side = find_side(*iris.box_center, self.face_eyes)
        self.last_frame_time = self.tracker.update(result)
        self.references = {
            iris.id: search.references[iris] for iris in result.irises if iris in search.references
        }
        small_tracks, large_tracks = self._split_tracks(search)
        self.scans_every_frame = bool(large_tracks) or not (self.face_eyes or small_tracks)
        return result

    def _find_irises(self, prepared: _PreparedFrame) -> Task[list[Iris]]:
        frame, search, scanned_irises = prepared
        if self.scans_every_frame and scanned_irises is None:
            scanned_irises = yield from search.scan_frame()
        if not self.network.info.interface.per_iris:
            return (yield from search.scan_frame()) if scanned_irises is None else scanned_irises
        # A scan that ran ahead without need is ignored, so that reading ahead changes no result.
        scan = (scanned_irises or []) if self.scans_every_frame else []
        small_tracks, large_tracks = self._split_tracks(search)
        next_frame_time = frame.time + (frame.time - self.last_frame_time)
        is_due = next_frame_time - self.last_search_time > _SEARCH_INTERVAL_SECONDS + 1e-3
        if is_due:
            self.references = {}  # limits the age of reused features
        tracked_irises = yield from self._segment_tracks(search, small_tracks)
        search.tracked_irises = tracked_irises

        is_track_lost = len(tracked_irises) < sum(track.is_visible for track in small_tracks)
        if is_due or is_track_lost or any(map(search.is_close_up, scan)):
            irises = (yield from search.scan_frame()) if scanned_irises is None else scanned_irises
            if search.needs_search(irises):
                irises = yield from search.search_small_irises(irises)
            self.last_search_time, self.face_eyes = frame.time, search.face_eyes
        else:
            # A large eye that is closing has a small mask.
            irises = [
                iris
                for iris in scan
                if not search.is_small(iris)
                or any(track.is_near(*iris.box_center) for track in large_tracks)
            ]
        # A search crops an eye differently, which would add a periodic error to its measurements.
        new_irises = [
            iris
            for iris in irises
            if not any(is_duplicate(iris, other) for other in tracked_irises)
        ]
        return sorted(tracked_irises + new_irises, key=lambda iris: -iris.score)

    def _segment_tracks(self, search: Search, tracks: list[Track]) -> Task[list[Iris]]:
        """Segment the eyes of `tracks`, and those eyes of a face that have not opened yet."""
        narrow, wide = views.THRESHOLDS.narrow_view_width, views.THRESHOLDS.wide_view_width
        untracked_eyes = self._list_untracked_eyes(tracks)
        references = {
            track.id: (self.references[track.id], track.position)
            for track in tracks
            if track.id in self.references
        }
        unchanged = yield from search.segment_from_references(references)
        tracks = [track for track in tracks if track.id not in unchanged]
        eyes = [track.position for track in tracks] + untracked_eyes
        widths = [narrow if track.is_visible else wide for track in tracks]
        widths += [wide] * len(untracked_eyes)
        irises = yield from search.segment_eyes(eyes, widths)
        moved_eyes = {
            index: EyePosition(*iris.box_center, track.diameter)
            for index, (track, iris) in enumerate(zip(tracks, irises, strict=False))
            if iris and math.dist(iris.box_center, (track.x, track.y)) > _MAX_STEP * track.diameter
        }
        centered = yield from search.segment_eyes(
            list(moved_eyes.values()), [wide] * len(moved_eyes)
        )
        for index, iris in zip(moved_eyes, centered, strict=True):
            irises[index] = iris or irises[index]
        return remove_duplicates([*unchanged.values(), *irises])

    def _list_untracked_eyes(self, tracks: list[Track]) -> list[EyePosition]:
        if len(tracks) >= len(self.face_eyes):
            return []  # every eye has a track, wherever the face has moved since
        return [
            eye
            for eye in self.face_eyes
            if not any(track.is_near(eye.x, eye.y) for track in tracks)
        ]

    def _split_tracks(self, search: Search) -> tuple[list[Track], list[Track]]:
        """Split the reliable tracks into those of small and of large irises."""
        limit = THRESHOLDS.small_fraction * max(search.grey.shape)
        if not self.network.info.interface.per_iris:
            limit = 0  # such a model has no pass other than the first
        small_tracks, large_tracks = [], []
        for track in self.tracker.tracks.values():
            if track.score < THRESHOLDS.confident_score and not track.side:
                continue
            if track.diameter < limit:
                small_tracks.append(track)
            else:
                large_tracks.append(track)
        return small_tracks, large_tracks
