"""One run of a model on one file, and the results that it accumulates in memory."""

import json
import logging
import secrets
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from io import StringIO
from typing import Literal

from irisrcnn.batch.outputs import ENCODERS
from irisrcnn.batch.store import MASKS, NORMALIZED, OVERLAYS, format_frame_suffix
from irisrcnn.core.errors import IrisError
from irisrcnn.core.tables import write_rows
from irisrcnn.data.coco import build_annotation
from irisrcnn.demo.models import Model
from irisrcnn.demo.uploads import Upload
from irisrcnn.demo.views import Json, build_full_view, build_trace_view, encode_data_url
from irisrcnn.eye.results import Segmentation
from irisrcnn.eye.table import build_rows
from irisrcnn.inference.video import segment_frames
from irisrcnn.pupillometry.blinks import Blink
from irisrcnn.pupillometry.results import COLUMNS, PupilTrace
from irisrcnn.pupillometry.trace import TraceRecorder
from irisrcnn.recognition.captures import Capture, CaptureCollector

logger = logging.getLogger(__name__)

# The maximum number of views (the JSON from which the page draws one frame) per job. A longer video
# keeps evenly spaced views. The download still has every frame.
MAX_VIEWS = 600
# Limits on the longer side of the images in the page, in pixels.
_IMAGE_SIDE, _FRAME_SIDE, _THUMBNAIL_SIDE = 1280, 720, 240
_CAPACITY_CHECK_INTERVAL_FRAMES = 32
# Python's memory overhead for each stored file or list of rows.
_ENTRY_OVERHEAD_BYTES = 500

JobState = Literal["queued", "running", "done", "stopped", "error"]


@dataclass(eq=False)
class Job:
    """The state and results of `model` on one file. A worker thread writes them in `run_upload`.

    Attributes:
        message: Why the state is "stopped" or "error".
        future: The queue entry; None until the job is submitted.
        frame_count: A video's number of frames, if known.
        views: (frame number, JSON of `build_full_view`) for every `view_step`-th frame.
        frame_rows: For each frame, the JSON of its rows of irises.csv.
        image_rows: The same rows of a still image, for the page.
        outputs: File contents by their path in the download, with "*" as a placeholder for the
            input's stem, which `archive.build_archive` chooses.
        coco_image: A still image's entry in coco.json, without its file name.
        seconds: The time that segmenting a still image took.
        trace_view: A video's result of `build_trace_view`, as JSON.
    """

    model: Model
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    state: JobState = "queued"
    message: str = ""
    future: Future | None = None
    frame_count: int | None = None
    processed_frame_count: int = 0
    thumbnail: str = ""
    views: list[tuple[int, bytes]] = field(default_factory=list)
    view_step: int = 1
    frame_rows: list[bytes] = field(default_factory=list)
    image_rows: list[Json] = field(default_factory=list)
    outputs: dict[str, bytes] = field(default_factory=dict)
    coco_image: Json | None = None
    seconds: float | None = None
    trace_view: bytes = b'{"eyes": []}'
    _collector: CaptureCollector | None = None
    _is_stop_requested: bool = False
    _output_bytes: int = 0

    @property
    def is_finished(self) -> bool:
        """Whether the results are final."""
        return self.state not in ("queued", "running")

    @property
    def size(self) -> int:
        """The memory that the results take, in bytes."""
        view_bytes = sum(len(view) for _, view in self.views)
        return self._output_bytes + view_bytes + len(self.trace_view)

    def request_stop(self) -> None:
        """Stop a queued job now, and a running video after its current frame."""
        self._is_stop_requested = True
        if self.state == "queued" and (self.future is None or self.future.cancel()):
            self.message, self.state = "stopped before it started", "stopped"

    def get_view(self, frame_number: int) -> bytes:
        """Return the last stored view at or before `frame_number`, or else the first one."""
        views = self.views
        if not views:
            raise IrisError(f"frame_number={frame_number}: this job has no processed frame")
        index = bisect_right(views, frame_number, key=lambda view: view[0]) - 1
        return views[max(index, 0)][1]

    def list_captures(self) -> list[Capture]:
        """Return each iris's best code, or the reason why it has none, for Compare."""
        return self._collector.captures if self._collector else []

    def run_upload(self, upload: Upload, check_capacity: Callable[[], None]) -> None:
        """Process `upload`, and record any failure in `state` and `message`.

        A video calls `check_capacity` periodically, which raises IrisError if memory is full.
        A video that is stopped, damaged or too long keeps its finished frames.
        """
        self.state = "running"
        try:
            self._collector = CaptureCollector(upload.name)
            if upload.is_video:
                self._process_video(upload, check_capacity)
            else:
                self._process_image(upload)
        except IrisError as error:
            self.message, self.state = str(error), "error"
        except Exception as error:
            logger.exception("the demo failed on an input")
            self.message = f"{upload.name}: failed unexpectedly ({error!r}); see the terminal"
            self.state = "error"
        else:
            self.state = "stopped" if self.message else "done"

    def _process_image(self, upload: Upload) -> None:
        image = upload.read_image()
        start_time = time.perf_counter()
        result = self.model.segmenter.segment(image)
        self.seconds = time.perf_counter() - start_time
        annotations = []
        for iris in result.irises:
            # `iris.mask` would cache a whole frame for every iris.
            mask = Segmentation(image, [iris]).mask
            annotations.append(build_annotation(mask) | {"score": iris.score})
        height, width = image.shape[:2]
        self.coco_image = {"width": width, "height": height, "annotations": annotations}
        self.image_rows = self._store_result(result, (MASKS, OVERLAYS, NORMALIZED), _IMAGE_SIDE)

    def _process_video(self, upload: Upload, check_capacity: Callable[[], None]) -> None:
        self.frame_count = upload.count_frames()
        recorder = TraceRecorder()
        try:
            for result in segment_frames(self.model.segmenter.network, upload.read_frames()):
                if self._is_stop_requested:
                    self.message = f"stopped after {self.processed_frame_count} frames"
                    break
                if self.processed_frame_count % _CAPACITY_CHECK_INTERVAL_FRAMES == 0:
                    check_capacity()
                self._store_result(result, (MASKS,), _FRAME_SIDE)
                recorder.add(result)
        finally:
            if len(recorder):
                self._store_trace(recorder.build_trace())

    def _store_trace(self, trace: PupilTrace) -> None:
        blink_rows = map(Blink._asdict, trace.blinks)
        self._store_output("*.pupil.csv", encode_csv(COLUMNS, trace.rows()))
        self._store_output("*.blinks.csv", encode_csv(Blink._fields, blink_rows))
        self.trace_view = json.dumps(build_trace_view(trace)).encode()

    def _store_result(
        self, result: Segmentation, output_kinds: tuple[str, ...], max_side: int
    ) -> list[Json]:
        """Store the outputs, rows, codes and view of an image or a frame. Return the rows."""
        frame_suffix = format_frame_suffix(result.frame)
        for kind in output_kinds:
            for file_suffix, content in ENCODERS[kind](result):
                self._store_output(f"{kind}/*{frame_suffix}{file_suffix}", content)
        rows = build_rows(result)
        file_cells = {"mask": f"{MASKS}/*{frame_suffix}.png", "model": self.model.digest}
        self.frame_rows.append(json.dumps([row | file_cells for row in rows]).encode())
        self._output_bytes += len(self.frame_rows[-1]) + _ENTRY_OVERHEAD_BYTES
        if self._collector:
            self._collector.add(result)
        if not self.thumbnail:
            self.thumbnail = encode_data_url(result.draw_overlay(), _THUMBNAIL_SIDE)
        if self.processed_frame_count % self.view_step == 0:
            self._store_view(result.frame or 0, build_full_view(result, rows, max_side))
        self.processed_frame_count += 1
        return rows

    def _store_output(self, path: str, content: bytes) -> None:
        self.outputs[path] = content
        self._output_bytes += len(content) + _ENTRY_OVERHEAD_BYTES

    def _store_view(self, frame_number: int, view: Json) -> None:
        self.views.append((frame_number, json.dumps(view).encode()))
        if len(self.views) > MAX_VIEWS:
            self.views = self.views[::2]
            self.view_step *= 2


def encode_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """Return the bytes that `write_table` would write to a file."""
    text = StringIO(newline="")
    write_rows(text, columns, rows)
    return text.getvalue().encode("utf-8", "backslashreplace")
