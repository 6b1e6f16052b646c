"""Updating the results of one input, from the model or from masks that the user has corrected."""

import math
import shutil
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path

from irisrcnn.batch.outputs import COCO, ENCODERS, VIDEO_OVERLAY, Outputs
from irisrcnn.batch.records import Line, Record
from irisrcnn.batch.store import (
    CSV_FILE,
    LABELS,
    MASKS,
    OVERLAYS,
    Store,
    format_frame_suffix,
    get_mask_key,
    read_checksum,
)
from irisrcnn.batch.transactions import Transaction, get_staged_path, open_transaction
from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import replace_atomically
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.regions import crop_irises
from irisrcnn.core.tables import write_table
from irisrcnn.core.video import defer_error, open_video_writer, read_frames
from irisrcnn.core.video_frames import DamagedFramesError
from irisrcnn.data.coco import build_annotation
from irisrcnn.data.mask_files import read_mask
from irisrcnn.eye.results import Iris, Segmentation
from irisrcnn.eye.table import COLUMNS, build_rows
from irisrcnn.inference.segmenter import Segmenter
from irisrcnn.inference.video import segment_frames


class InputProcessor:
    """Writes the next version of `record`, with the header `header`. The caller holds its lock.

    Attributes:
        error_message: The first reason for an error row, or "".
        is_same_input: Whether the previous results are of the same content.
    """

    def __init__(self, record: Record, header: Line):
        self.record, self.header, self.error_message = record, header, ""
        self._outputs = Outputs(frozenset(header["outputs"]), header["max_frames"])
        self._previous_header = record.read_header() or header
        self.is_same_input = self._previous_header["digest"] == header["digest"]
        self._model_gives_labels = False
        # The last known center of each iris id, so that a corrected mask keeps its id.
        self._centers: dict[int, tuple[float, float]] = {}

    def segment_image(self, segmenter: Segmenter, result: Segmentation | None = None) -> None:
        """Store the results for a still image: `result`, or by default those of `segmenter`."""
        self._model_gives_labels = segmenter.network.info.gives_labels
        result = result or segmenter.segment(str(self.record.entry.source))
        with closing(self.record.read_frame_lines()) as previous_lines:
            previous_line = next(previous_lines, None)
        with open_transaction(self.record, self.header) as transaction:
            line, _ = self._stage_frame(transaction, result, previous_line)
            transaction.add_frame(line)
            self._commit_results(transaction, {"files": {}})

    def segment_video(self, segmenter: Segmenter, workers: int) -> None:
        """Store the results for a video or camera, using `workers` threads.

        If reading stops early, the frames so far are stored, unless the record has more.
        """
        self._model_gives_labels = segmenter.network.info.gives_labels
        source = self.record.entry.source
        errors: list[BaseException] = []
        with open_transaction(self.record, self.header) as transaction:
            footer: Line = {"files": self._stage_video(transaction, segmenter, workers, errors)}
            is_interrupted = any(isinstance(error, KeyboardInterrupt) for error in errors)
            if is_interrupted and isinstance(source, int):
                errors.clear()  # Ctrl-C is the normal end of a camera recording
            if errors:
                footer |= self._describe_error(errors[-1], transaction.frame_count)
                self.error_message = footer["error"]
            self._commit_results(transaction, footer)
        if errors and is_interrupted:
            raise KeyboardInterrupt

    def apply_corrections(self) -> None:
        """Update only the frames whose mask the user has edited. This needs no model."""
        source = Path(str(self.record.entry.source))
        footer = self.record.read_footer() or {"files": {}}
        frames = read_frames(source) if self.header["is_video"] else iter(())
        with open_transaction(self.record, self.header) as transaction:
            for line in self.record.read_frame_lines():
                self._remember_centers(line["rows"])
                if not self.record.is_correction_pending(line):
                    transaction.add_frame(line)
                    continue
                if line["frame"] is None:
                    blank = Segmentation(read_image(source), [])
                else:
                    frame = next(frame for frame in frames if frame.number == line["frame"])
                    blank = Segmentation(frame.image, [], frame.number, frame.time)
                new_line, _ = self._stage_frame(transaction, blank, line, fallback_line=line)
                transaction.add_frame(new_line)
            transaction.commit(footer | {"redraw": VIDEO_OVERLAY in footer["files"]})

    def _describe_error(self, error: BaseException, frame_count: int) -> Line:
        """Return the footer's fields for `error`, or raise it if the old results should stay."""
        if frame_count and isinstance(error, DamagedFramesError):
            return {"error": str(error), "skipped_frames": list(error.frame_numbers)}
        if frame_count < max(1, sum(1 for _ in self.record.read_frame_lines())):
            raise error
        if isinstance(error, KeyboardInterrupt):
            source = self.record.entry.source
            return {"error": f"{source}: interrupted after {frame_count} frames; segment it again"}
        return {"error": str(error)}

    def _commit_results(self, transaction: Transaction, footer: Line) -> None:
        if not self.is_same_input:
            _archive_results(self.record, self._previous_header)
        transaction.commit(footer)

    def _stage_video(
        self,
        transaction: Transaction,
        segmenter: Segmenter,
        workers: int,
        errors: list[BaseException],
    ) -> Line:
        """Stage all frames, and return the footer's `files`.

        A read error or a KeyboardInterrupt is appended to `errors` instead of being raised.
        """
        source = self.record.entry.source
        max_frames = self._outputs.max_frames
        frames = read_frames(source if isinstance(source, int) else Path(source), max_frames)
        results = segment_frames(segmenter.network, defer_error(frames, errors), workers)
        overlay_path, write_frame = get_staged_path(self.record, VIDEO_OVERLAY), None
        with ExitStack() as stack:
            previous_lines = stack.enter_context(closing(self.record.read_frame_lines()))
            previous_line = next(previous_lines, None)
            try:
                for result in create_progress_bar(results, "frame"):
                    # Either run may have skipped damaged frames.
                    while previous_line and (previous_line["frame"] or 0) < result.frame:
                        previous_line = next(previous_lines, None)
                    is_same_frame = previous_line and previous_line["frame"] == result.frame
                    line, result = self._stage_frame(
                        transaction, result, previous_line if is_same_frame else None
                    )
                    transaction.add_frame(line)
                    if OVERLAYS in self._outputs.kinds:
                        if write_frame is None:
                            write_frame = stack.enter_context(open_video_writer(overlay_path))
                        write_frame(result.draw_overlay(), result.time or 0)
            except KeyboardInterrupt as interrupt:
                errors.append(interrupt)
        return {VIDEO_OVERLAY: read_checksum(overlay_path)} if write_frame else {}

    def _stage_frame(
        self,
        transaction: Transaction,
        model_result: Segmentation,
        previous_line: Line | None,
        fallback_line: Line | None = None,
    ) -> tuple[Line, Segmentation]:
        """Stage a frame's files, and return its line and its final result.

        An edited mask overrides `model_result`. If that mask is unusable, `fallback_line` is kept.
        """
        result = model_result
        line: Line = {"frame": result.frame, "files": {}, "rows": build_rows(result)}
        self._remember_centers(line["rows"])
        subdirectories = self._outputs.subdirectories - {LABELS}
        edited_checksum = self.record.find_edited_mask(result.frame, previous_line)
        if edited_checksum is not None:
            line["edited"] = edited_checksum
            subdirectories -= {MASKS}
            try:
                result = self._read_correction(result)
                line["rows"] = build_rows(result)
            except IrisError as error:
                line["problem"] = str(error)
                self.error_message = self.error_message or str(error)
                if fallback_line:
                    fields = {"edited": edited_checksum, "problem": str(error)}
                    return fallback_line | fields, result
        if result.is_truncated:
            line["is_truncated"] = True
        for subdirectory in sorted(subdirectories):
            line["files"] |= _stage_files(transaction, subdirectory, result)
        # Labels cannot be derived from a mask. Unless the current model predicts them, the previous
        # label files of the same input are kept.
        if LABELS in self._outputs.kinds and self._model_gives_labels:
            line["files"] |= _stage_files(transaction, LABELS, model_result)
        elif previous_line and self.is_same_input:
            previous_files = previous_line["files"].items()
            line["files"] |= {key: value for key, value in previous_files if key.startswith(LABELS)}
        if COCO in self._outputs.kinds:
            height, width = result.image.shape[:2]
            annotations = [
                build_annotation(iris.mask) | {"score": iris.score} for iris in result.irises
            ]
            line["coco"] = {"width": width, "height": height, "annotations": annotations}
        return line, result

    def _remember_centers(self, rows: list[Line]) -> None:
        for row in rows:
            if "iris" in row:
                center = (row["x0"] + row["x1"]) / 2, (row["y0"] + row["y1"]) / 2
                self._centers[row["iris"]] = center

    def _read_correction(self, result: Segmentation) -> Segmentation:
        """Return `result` with the irises of the frame's mask file instead of its own."""
        path = self.record.get_path(get_mask_key(result.frame))
        try:
            mask = read_mask(path)
        except IrisError as error:
            cause = str(error).rpartition(";")[0] or error
            raise IrisError(f"{cause}; save it with the iris white on black") from None
        grey = to_grey(result.image)
        if mask.shape != grey.shape:
            raise IrisError(
                f"{path}: the mask is {mask.shape[1]}x{mask.shape[0]}; "
                f"save it at the input's {grey.shape[1]}x{grey.shape[0]}"
            )
        irises = [Iris(1.0, extent, patch, grey) for extent, patch in crop_irises(mask)]
        assign_ids(irises, {} if result.frame is None else self._centers)
        return replace(result, irises=irises, is_truncated=False)


def assign_ids(irises: list[Iris], centers: dict[int, tuple[float, float]]) -> None:
    """Set the `id` of each iris, minimising the total distance to the known `centers` by id.

    Surplus irises get unused ids, from left to right.
    """
    known_ids = list(centers)
    ids_by_index = {}
    if irises and centers:
        from scipy.optimize import linear_sum_assignment

        distances = [
            [math.dist(iris.box_center, center) for center in centers.values()] for iris in irises
        ]
        for index, column in zip(*linear_sum_assignment(distances), strict=True):
            ids_by_index[index] = known_ids[column]
    unused_ids = (number for number in count() if number not in centers)
    for index, iris in sorted(enumerate(irises), key=lambda item: item[1].box_center):
        iris.id = ids_by_index[index] if index in ids_by_index else next(unused_ids)


def _stage_files(transaction: Transaction, subdirectory: str, result: Segmentation) -> Line:
    checksums = {}
    for suffix, content in ENCODERS[subdirectory](result):
        key = f"{subdirectory}/*{format_frame_suffix(result.frame)}{suffix}"
        checksums[key] = transaction.stage_file(key, content)
    return checksums


def _archive_results(record: Record, header: Line) -> None:
    """Copy the files and rows of `record` to a directory named after the content in its `header`.

    A reused file name, as on a memory card, may hold another eye. That cannot be distinguished
    from an edited image, so the previous results are archived instead of overwritten.
    """
    archive = Store(record.store.replaced / f"{header['digest']}-{record.entry.id[:6]}")
    for key in set(record.list_keys()):
        if record.get_path(key).is_file():
            with replace_atomically(archive.get_path(key, record.entry.stem)) as partial:
                shutil.copyfile(record.get_path(key), partial)
    common_cells = {"input": record.entry.name, "model": header["model"]}
    rows = (
        common_cells | row | record.get_mask_column(line)
        for line in record.read_frame_lines()
        for row in line["rows"]
    )
    write_table(archive.directory / CSV_FILE, COLUMNS, rows)
