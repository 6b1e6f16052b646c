"""Writes a draft: the images on which a model is least certain, with its polygons to correct."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.guard import create_directory_atomically
from irisrcnn.core.images import read_image, write_png
from irisrcnn.core.media import detect_media_kind
from irisrcnn.core.parallel import map_ahead
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.tables import write_table
from irisrcnn.core.video import read_frames
from irisrcnn.eye.results import Segmentation
from irisrcnn.labelling.coco import write_coco_draft
from irisrcnn.labelling.cvat import write_cvat_draft
from irisrcnn.labelling.draft_names import Outline, encode_subjects, format_draft_name
from irisrcnn.labelling.drawings import IMAGE_DIRECTORY, DraftImage
from irisrcnn.labelling.label_studio import write_label_studio_draft
from irisrcnn.labelling.labelme import write_labelme_draft
from irisrcnn.labelling.polygons import create_outlines
from irisrcnn.labelling.segmentations import Size

logger = logging.getLogger(__name__)
DRAFT_WRITERS = (write_labelme_draft, write_coco_draft, write_cvat_draft, write_label_studio_draft)

# Segments one image, as `Segmenter.segment` does.
SegmentFunction = Callable[[np.ndarray], Segmentation]


@dataclass(frozen=True)
class RankingSettings:
    """The constants of the ranking.

    Attributes:
        boundary_weight: The uncertainty that a pupil or limbus of confidence 0 adds. It was tuned
            on the validation subjects of four datasets.
        empty_image_interval: Every Nth rank goes to an image without a detection. Such an image
            may be a miss, but in a video it is usually one of many blinks.
        frame_interval_seconds: The minimum time between two ranked frames of a video. Closer frames
            are near-duplicates, and would fill the top of the ranking together.
    """

    boundary_weight: float = 0.05
    empty_image_interval: int = 5
    frame_interval_seconds: float = 0.5


_SETTINGS = RankingSettings()


@dataclass(frozen=True)
class DraftInput:
    """An image or a video to rank.

    Attributes:
        path: The file, or a directory of frames.
        name: What ranking.csv calls it.
        subjects: The subject id, and then directories that may also name the subject. Empty if the
            subject is unknown.
        is_video: None if the file's content must decide.
    """

    path: Path
    name: str
    subjects: tuple[str, ...] = ()
    is_video: bool | None = None


@dataclass
class DraftSummary:
    """The numbers of images that were written and ranked, and of inputs that were unreadable."""

    written_count: int = 0
    ranked_count: int = 0
    failed_count: int = 0


@dataclass(frozen=True)
class _Candidate:
    source: DraftInput
    frame_number: int | None
    size: Size
    outlines: list[Outline]
    uncertainty: float


def write_draft(
    segment: SegmentFunction,
    inputs: Sequence[DraftInput],
    output_directory: Path,
    max_images: int | None = None,
    workers: int = 1,
) -> DraftSummary:
    """Rank the images of `inputs`, and write the most uncertain ones in every tool's format.

    An unreadable input is logged and counted.

    Args:
        segment: Segments one image.
        inputs: The images and videos.
        output_directory: A new or empty directory. It is filled completely, or not at all.
        max_images: How many images to write. None writes all.
        workers: The number of threads that segment.

    Raises:
        IrisError: `output_directory` holds files, a subject id is too long, or every input fails.
    """
    summary = DraftSummary()
    for source in inputs:
        encode_subjects(source.subjects)  # Fails before the slow part.

    def read_all_images() -> Iterator[tuple[DraftInput, int | None, np.ndarray]]:
        for source in inputs:
            try:
                for frame_number, image in _read_images(source):
                    yield source, frame_number, image
            except IrisError as error:
                summary.failed_count += 1
                logger.error("%s", error)

    with create_directory_atomically(output_directory) as staging_directory:
        results = map_ahead(lambda item: _score_image(segment, *item), read_all_images(), workers)
        candidates = list(create_progress_bar(results, "image"))
        if not candidates:
            raise IrisError("no input could be read, so there is no draft")
        order = rank_images(
            [candidate.uncertainty for candidate in candidates],
            [not candidate.outlines for candidate in candidates],
        )
        selected = [candidates[index] for index in order[:max_images]]
        _write_files(staging_directory, selected)
    summary.written_count, summary.ranked_count = len(selected), len(candidates)
    return summary


def estimate_uncertainty(segment: SegmentFunction, result: Segmentation) -> float:
    """Return how likely `result` is wrong, from 0 to 1, without ground truth.

    The value is 1 minus the Dice coefficient between the mask and that of the mirrored image, plus
    a small term for low pupil and limbus confidences. It is 1 without a detection.
    """
    if not result.irises:
        return 1.0
    mask = result.mask
    mirrored_mask = segment(result.image[:, ::-1].copy()).mask[:, ::-1]
    mask_change = np.count_nonzero(mask ^ mirrored_mask) / (mask.sum() + mirrored_mask.sum())
    boundary_uncertainties = []
    for iris in result.irises:
        confidences = iris.pupil_confidence, iris.limbus_confidence
        boundary_uncertainties.append(sum(1 - value for value in confidences if value is not None))
    return min(float(mask_change + _SETTINGS.boundary_weight * max(boundary_uncertainties)), 1.0)


def rank_images(uncertainties: Sequence[float], is_empty: Sequence[bool]) -> list[int]:
    """Return image indices by descending uncertainty, with the `is_empty` ones spread evenly."""
    order = sorted(range(len(uncertainties)), key=lambda index: -uncertainties[index])
    empty_indices = [index for index in order if is_empty[index]]
    other_indices = [index for index in order if not is_empty[index]]
    step = _SETTINGS.empty_image_interval - 1
    positions = {index: step * rank for rank, index in enumerate(empty_indices)}
    positions.update({index: rank for rank, index in enumerate(other_indices)})
    return sorted(positions, key=positions.__getitem__)


def _read_images(source: DraftInput) -> Iterator[tuple[int | None, np.ndarray]]:
    """Yield (frame number, image) for spaced frames of a video, or (None, image) for a still."""
    is_video = source.is_video
    if is_video is None:
        is_video = detect_media_kind(source.path) == "sequence"
    if not is_video:
        yield None, read_image(source.path)
        return
    next_time = 0.0
    for frame in read_frames(source.path):
        if frame.time >= next_time:
            next_time = frame.time + _SETTINGS.frame_interval_seconds
            yield frame.number, frame.image


def _score_image(
    segment: SegmentFunction, source: DraftInput, frame_number: int | None, image: np.ndarray
) -> _Candidate:
    result = segment(image)
    outlines = [outline for iris in result.irises for outline in create_outlines(iris)]
    size = image.shape[1], image.shape[0]
    return _Candidate(source, frame_number, size, outlines, estimate_uncertainty(segment, result))


def _write_files(directory: Path, candidates: list[_Candidate]) -> None:
    """Write the images of `candidates`, each tool's label files and ranking.csv to `directory`.

    Images are saved upright and in 8 bits, which every tool can display.
    """
    digit_count = max(3, len(str(len(candidates))))
    images, rows = [], []
    file_names: dict[DraftInput, dict[int | None, str]] = defaultdict(dict)
    for index, candidate in enumerate(candidates):
        source, frame_number = candidate.source, candidate.frame_number
        rank = str(index + 1).zfill(digit_count)
        name = format_draft_name(
            rank, source.subjects, source.path.stem, frame_number, candidate.outlines
        )
        file_names[source][frame_number] = name
        images.append(DraftImage(name, candidate.size, candidate.outlines, candidate.uncertainty))
        row = {
            "image": name,
            "input": source.name,
            "frame": frame_number,
            # The column "doubt" holds the uncertainty, from 0 to 1.
            "doubt": round(candidate.uncertainty, 4),
            "subject": source.subjects[0] if source.subjects else "",
        }
        rows.append(row)
    for source, pending_names in file_names.items():
        for frame_number, image in _read_images(source):
            if frame_number in pending_names:
                write_png(directory / IMAGE_DIRECTORY / pending_names.pop(frame_number), image)
            if not pending_names:
                break
    for write_format in DRAFT_WRITERS:
        write_format(directory, images)
    write_table(directory / "ranking.csv", list(rows[0]), rows)
