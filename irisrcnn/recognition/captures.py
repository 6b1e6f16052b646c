"""The codes of the irises in images, videos and cameras."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from irisrcnn.batch.jobs import Job, plan_jobs
from irisrcnn.core.errors import IrisError
from irisrcnn.core.media import detect_media_kind
from irisrcnn.core.parallel import map_ahead
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.encoding.codes import IrisCode
from irisrcnn.encoding.encoders import Encoder, EncoderLike, load_encoder
from irisrcnn.eye.results import Segmentation
from irisrcnn.inference.segmenter import Segmenter

DEFAULT_CAMERA_FRAMES = 100
# A track (one `Iris.id` in a video) may show different eyes in turn. An eye other than its main one
# is reported if it has _MIN_EYE_FRAMES frames, or _MIN_EYE_FRACTION of the main eye's frames.
# Fewer frames are more likely to be segmentation errors.
_MIN_EYE_FRAMES, _MIN_EYE_FRACTION = 3, 1 / 3
# A track keeps at most this many clusters with fewer than _MIN_EYE_FRAMES frames, which bounds the
# comparisons per frame.
_MAX_UNCONFIRMED_EYES = 4


@dataclass(frozen=True)
class Capture:
    """One eye of an input. In a video it is the eye's best frame.

    Attributes:
        input: The input's path relative to the command's INPUT argument.
        stem: That path without its extension: the default name in a gallery.
        code: None if the input or the iris gave no code.
        iris: The `Iris.id`. Eyes that follow each other in one position of a video share it.
        frame: The frame number in a video.
        reason: Why there is no code.
        failed: Whether the input could not be read.
    """

    input: str
    stem: str
    code: IrisCode | None = None
    iris: int | None = None
    frame: int | None = None
    reason: str = ""
    failed: bool = False

    @property
    def label(self) -> str:
        """The input, iris and frame, for messages."""
        iris = "" if self.iris is None else f", iris {self.iris}"
        frame = "" if self.frame is None else f", frame {self.frame}"
        return self.input + iris + frame


@dataclass(eq=False)
class _EyeCluster:
    """The frames of a track that show one eye. It keeps the capture of the highest `quality`.

    `quality` is (has no quality issue, valid bits * sharpness), compared as a tuple.
    """

    capture: Capture
    code: IrisCode
    quality: tuple[bool, float]
    frame_count: int = 1

    def merge_cluster(self, other: "_EyeCluster") -> None:
        self.frame_count += other.frame_count
        if other.quality > self.quality:
            self.capture, self.code, self.quality = other.capture, other.code, other.quality


class CaptureCollector:
    """Collects the best capture of each eye from the segmentations of one input.

    Args:
        input_name: The `Capture.input` of the results.
        encoder: As for `load_encoder`.
        stem: Their `Capture.stem`; by default `input_name`.
    """

    def __init__(self, input_name: str, encoder: EncoderLike = None, stem: str | None = None):
        self._encoder = load_encoder(encoder)
        self._empty_capture = Capture(input_name, stem or input_name, reason="no iris found")
        self._clusters: dict[int, list[_EyeCluster]] = {}
        # By iris id, the first capture that could not be encoded, with its reason.
        self._refusals: dict[int, Capture] = {}

    def add(self, result: Segmentation) -> None:
        """Encode the irises of an image, or of the next frame of a video."""
        for iris in result.irises:
            code = self._encoder.encode_iris(iris.to_iris_image())
            capture = replace(self._empty_capture, iris=iris.id, frame=result.frame, reason="")
            if isinstance(code, str):
                self._refusals.setdefault(iris.id, replace(capture, reason=code))
                continue
            quality = not code.quality_issue, code.bit_count * (iris.sharpness or 0)
            cluster = _EyeCluster(replace(capture, code=code), code, quality)
            _assign_cluster(self._clusters.setdefault(iris.id, []), cluster)

    @property
    def captures(self) -> list[Capture]:
        """One capture for each eye, by iris id; or one without a code if no iris was found."""
        captures = []
        for iris_id in sorted(self._clusters.keys() | self._refusals.keys()):
            if iris_id in self._clusters:
                captures += _select_captures(self._clusters[iris_id])
            else:
                captures.append(self._refusals[iris_id])
        return captures or [self._empty_capture]


def _assign_cluster(clusters: list[_EyeCluster], new_cluster: _EyeCluster) -> None:
    """Merge `new_cluster` with all of `clusters` that it matches, and append it."""
    for cluster in list(clusters):
        if new_cluster.code.compare(cluster.code).verdict == "match":
            clusters.remove(cluster)
            cluster.merge_cluster(new_cluster)
            new_cluster = cluster
    clusters.append(new_cluster)
    unconfirmed = [cluster for cluster in clusters if cluster.frame_count < _MIN_EYE_FRAMES]
    if len(unconfirmed) > _MAX_UNCONFIRMED_EYES:
        clusters.remove(min(unconfirmed[:-1], key=lambda cluster: cluster.quality))


def _select_captures(clusters: list[_EyeCluster]) -> list[Capture]:
    """Return the captures of a track's main eye and of those that clearly differ, in time order."""
    ranked = sorted(clusters, key=lambda c: (c.quality[0], c.frame_count, c.quality), reverse=True)
    selected = ranked[:1]
    min_frame_count = min(_MIN_EYE_FRAMES, _MIN_EYE_FRACTION * ranked[0].frame_count)
    for cluster in ranked[1:]:
        verdicts = {cluster.code.compare(other.code).verdict for other in selected}
        if cluster.frame_count >= min_frame_count and verdicts == {"no match"}:
            selected.append(cluster)
    return sorted((cluster.capture for cluster in selected), key=lambda capture: capture.frame or 0)


@dataclass(frozen=True)
class CaptureReader:
    """Segments and encodes files, directories and cameras.

    Attributes:
        segmenter: Finds the irises.
        encoder: Encodes them.
        max_frames: The limit per video or camera. By default a video is read to its end.
        workers: The number of inputs that are processed at the same time.
    """

    segmenter: Segmenter
    encoder: Encoder
    max_frames: int | None = None
    workers: int = 1

    def read_captures(self, inputs: Sequence[str]) -> Iterator[Capture]:
        """Yield at least one capture for each file of `inputs`, in order."""
        plan = plan_jobs(inputs)
        for name, problem in plan.problems:
            yield Capture(name, name, reason=problem, failed=True)
        captures_by_job = map_ahead(self._read_job, plan.jobs, self.workers)
        for captures in create_progress_bar(captures_by_job, "input", len(plan.jobs)):
            yield from captures

    def _read_job(self, job: Job) -> list[Capture]:
        collector = CaptureCollector(job.name, self.encoder, job.stem)
        try:
            for result in self._segment_job(job):
                collector.add(result)
        except IrisError as error:
            captures = [capture for capture in collector.captures if capture.iris is not None]
            return [*captures, Capture(job.name, job.stem, reason=str(error), failed=True)]
        return collector.captures

    def _segment_job(self, job: Job) -> Iterable[Segmentation]:
        if isinstance(job.source, int):
            frame_count = self.max_frames or DEFAULT_CAMERA_FRAMES
            return islice(self.segmenter.segment_video(job.source), frame_count)
        is_video = job.is_video
        if is_video is None:
            is_video = detect_media_kind(Path(job.source)) == "sequence"
        if is_video:
            return islice(self.segmenter.segment_video(job.source), self.max_frames)
        return [self.segmenter.segment(job.source)]
