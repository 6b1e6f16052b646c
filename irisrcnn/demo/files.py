"""A file in the page's list, and the limits and worker threads that all browsers share."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from irisrcnn.core.errors import IrisError
from irisrcnn.demo.jobs import Job
from irisrcnn.demo.uploads import Upload
from irisrcnn.demo.views import Json

_LIMIT_ADVICE = "remove some files, or use `irisrcnn segment`, which has no such limit"
# Threads per pool. Images and videos have separate pools, so that an image never waits for a video.
_WORKER_COUNT = 2


@dataclass
class Limits:
    """Limits on what the server holds in memory, for all browsers together.

    Attributes:
        max_file_bytes: The size of one upload.
        max_total_bytes: The size of all uploads and results.
        max_file_count: The number of files.
    """

    max_file_bytes: int = 2 * 10**9
    max_total_bytes: int = 3 * 10**9
    max_file_count: int = 500


@dataclass(eq=False)
class InputFile:
    """A file with its current job. It is listed before its content arrives.

    Attributes:
        id: Chosen by the page, so that a repeated request adds nothing.
        size: The bytes that are reserved for the content.
        tab_id: The browser tab that uploads the content.
        upload: The content, or None until it has arrived.
        upload_error: Why the content will not arrive, or "".
        is_removed: The file is hidden, and kept only for Undo.
    """

    id: str
    name: str
    size: int
    job: Job
    tab_id: str = ""
    upload: Upload | None = None
    upload_error: str = ""
    is_removed: bool = False

    @property
    def state(self) -> str:
        """The job's state, or "uploading" or "error" while the content is missing."""
        if self.upload_error:
            return "error"
        if self.upload is None and self.job.state == "queued":
            return "uploading"
        return self.job.state

    @property
    def message(self) -> str:
        """Why the state is "error" or "stopped"."""
        return self.upload_error or self.job.message

    def build_status_row(self) -> Json | None:
        """Return the row of irises.csv that marks an incomplete result, or None if it is done."""
        state = self.state
        if state == "done":
            return None
        if state == "error":
            return {"status": "error", "message": self.message}
        return {"status": "unfinished", "message": self.message or f"still {state}"}

    def build_summary(self) -> Json:
        """Describe the file for the page."""
        job = self.job
        return {
            # Read first: the worker sets a final state last, so the other fields are then final.
            "state": self.state,
            "id": self.id,
            "name": self.name,
            "message": self.message,
            "status_row": self.build_status_row(),
            "is_video": self.upload is not None and self.upload.is_video,
            "job_id": job.id,
            "model": job.model.name,
            "device": job.model.segmenter.device,
            "no_iris_message": job.model.no_iris_message,
            "thumbnail": job.thumbnail,
            "rows": job.image_rows,
            "seconds": job.seconds,
            "frame_count": job.frame_count,
            "processed_frame_count": job.processed_frame_count,
            "last_frame": job.views[-1][0] if job.views else 0,
            "view_step": job.view_step,
        }


class FileStore:
    """Runs the jobs of all browsers and enforces `limits`. It never evicts a file."""

    def __init__(self) -> None:
        self.limits = Limits()
        self.files: set[InputFile] = set()
        self._image_executor = ThreadPoolExecutor(_WORKER_COUNT)
        self._video_executor = ThreadPoolExecutor(_WORKER_COUNT)

    def check_file_count(self, added_count: int) -> None:
        """Raise IrisError unless `added_count` more files fit."""
        file_count, limit = len(self.files) + added_count, self.limits.max_file_count
        if file_count > limit:
            raise IrisError(
                f"{file_count} files, but the demo holds {limit} at most; {_LIMIT_ADVICE}"
            )

    def check_capacity(self, added_bytes: int = 0) -> None:
        """Raise IrisError unless a file of `added_bytes` fits."""
        if added_bytes > self.limits.max_file_bytes:
            limit_gb = self.limits.max_file_bytes / 1e9
            raise IrisError(f"larger than {limit_gb:g} GB; use `irisrcnn segment`")
        used_bytes = sum(file.size + file.job.size for file in self.files.copy())
        if used_bytes + added_bytes > self.limits.max_total_bytes:
            limit_gb = self.limits.max_total_bytes / 1e9
            raise IrisError(f"the demo holds {limit_gb:g} GB at most; {_LIMIT_ADVICE}")

    def submit_job(self, file: InputFile) -> None:
        """Queue the job of `file` if it is ready to run and not queued yet."""
        job, upload = file.job, file.upload
        if upload is None or file.is_removed or job.state != "queued" or job.future:
            return
        executor = self._video_executor if upload.is_video else self._image_executor
        job.future = executor.submit(job.run_upload, upload, self.check_capacity)

    def close(self) -> None:
        """Stop all jobs, and wait for the worker threads."""
        for file in self.files:
            file.job.request_stop()
        self._image_executor.shutdown()
        self._video_executor.shutdown()
