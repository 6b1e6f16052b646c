"""Segmenting many inputs into a directory that other runs, other shards and the user also write."""

import errno
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, tee
from pathlib import Path
from typing import NamedTuple

from irisrcnn.batch.catalog import Catalog
from irisrcnn.batch.jobs import Job, Plan
from irisrcnn.batch.outputs import COCO, VIDEO_OVERLAY, Outputs
from irisrcnn.batch.processing import InputProcessor
from irisrcnn.batch.records import Entry, Line, Record
from irisrcnn.batch.store import LABELS, SUBDIRECTORIES, Store, is_output_directory
from irisrcnn.batch.summaries import adopt_legacy_tables, write_summaries
from irisrcnn.batch.transactions import apply_committed
from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_file, write_bytes
from irisrcnn.core.media import detect_media_kind
from irisrcnn.core.parallel import map_ahead, map_forked
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.version import VERSION
from irisrcnn.eye.results import Segmentation
from irisrcnn.inference.segmenter import Segmenter

logger = logging.getLogger(__name__)
# These stop the run, since every other input would fail in the same way.
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# Internal statuses, which `Batch.run` does not return. _WRONG_KIND: a video was assumed to be an
# image, or the reverse, so its job is retried. _REPLACED: the input was segmented, and its path
# held other content in an earlier run.
_WRONG_KIND, _REPLACED = "wrong kind", "replaced"


class _Task(NamedTuple):
    entry: Entry
    job: Job | None = None  # None for an input of an earlier run
    result: Segmentation | None = None  # from a batched call of the model


class _Outcome(NamedTuple):
    status: str  # empty if there was nothing to do
    error_message: str = ""


class Batch:
    """A run of `irisrcnn segment`.

    Args:
        segmenter: The workers share it, so it must have `threads=1`.
        directory: The output directory.
        outputs: What to write besides irises.csv.
        workers: The number of images that are processed in parallel.
    """

    def __init__(self, segmenter: Segmenter, directory: Path, outputs: Outputs, workers: int = 1):
        self.segmenter, self.outputs, self.workers = segmenter, outputs, workers
        if LABELS in outputs.kinds and not segmenter.network.info.gives_labels:
            raise IrisError("this model gives only the iris's mask; leave out --labels or --model")
        self.store = Store(directory)
        self.model_digest = hash_file(segmenter.network.path)

    def run(self, plan: Plan, shard: slice = slice(None)) -> Counter[str]:
        """Process the `shard` of the jobs in `plan`, and write the tables.

        Returns:
            The number of inputs that were "segmented", "reused", "corrected" and "failed".
        """
        self._check_inputs_outside_outputs(plan.jobs)
        self.store.claim_directory(self.outputs.subdirectories)
        tasks, earlier_tasks = self._assign_tasks(plan.jobs)
        outcomes = chain(
            (_Outcome("failed", message) for _, message in plan.problems[shard]),
            self._run_tasks(tasks[shard] + earlier_tasks[shard]),
        )
        counts: Counter[str] = Counter()
        try:
            for status, error_message in outcomes:
                counts[status] += 1
                if error_message:
                    logger.error("%s", error_message)
        except BaseException:
            with suppress(OSError):
                self._write_summaries(plan, tasks)
            raise
        self._write_summaries(plan, tasks)
        replaced_count = counts.pop(_REPLACED, 0)
        if replaced_count:
            counts["segmented"] += replaced_count
            message = "%d inputs have changed; their old results are in %s"
            logger.warning(message, replaced_count, self.store.replaced)
        return counts

    def _assign_tasks(self, jobs: Sequence[Job]) -> tuple[list[_Task], list[_Task]]:
        """Return a task per job, and one per other input in the catalog."""
        with self.store.get_lock():
            adopt_legacy_tables(self.store)
            catalog = Catalog(self.store)
            entries = catalog.assign_entries(jobs)
        planned_ids = {entry.id for entry in entries}
        others = [entry for entry in catalog.entries.values() if entry.id not in planned_ids]
        return list(map(_Task, entries, jobs)), list(map(_Task, others))

    def _write_summaries(self, plan: Plan, tasks: list[_Task]) -> None:
        ids = [task.entry.id for task in tasks]
        include_coco = COCO in self.outputs.kinds
        write_summaries(self.store, ids, plan.problems, self.model_digest, include_coco)

    def _check_inputs_outside_outputs(self, jobs: Sequence[Job]) -> None:
        output_directories = []
        for name in SUBDIRECTORIES:
            path = self.store.directory / name
            if name in self.outputs.subdirectories or is_output_directory(path):
                output_directories.append(path.resolve())
        sources = (job.source for job in jobs if isinstance(job.source, str))
        for directory in map(Path, set(map(os.path.dirname, sources))):
            if any(directory.is_relative_to(output) for output in output_directories):
                raise IrisError(
                    f"{directory}: results would go among these inputs; choose another -o"
                )

    def _run_tasks(self, tasks: list[_Task]) -> Iterator[_Outcome]:
        images = [task for task in tasks if not task.entry.is_video]
        videos = [task for task in tasks if task.entry.is_video]
        if self.segmenter.device == "cpu":
            image_outcomes = map_forked(self._run_task, images, self.workers)
        else:
            # An accelerator needs batches, and its context does not survive a fork.
            image_outcomes = map_ahead(self._run_task, self._attach_results(images), self.workers)
        progress = create_progress_bar(image_outcomes, "image", len(images))
        outcomes = chain(progress, map(self._run_task, videos))
        retried_jobs = []
        for outcome, task in zip(outcomes, images + videos, strict=True):
            if task.job and outcome.status == _WRONG_KIND:
                retried_jobs.append(replace(task.job, is_video=not task.entry.is_video))
            elif outcome.status:
                yield outcome
        if retried_jobs:
            retried_tasks, _ = self._assign_tasks(retried_jobs)
            yield from self._run_tasks(retried_tasks)

    def _attach_results(self, tasks: list[_Task]) -> Iterator[_Task]:
        """Yield `tasks`, with results from `segment_many` for those that need the model.

        A task without a result runs the model itself, and so reports its own error.
        """
        flags = map_ahead(self._needs_model, tasks, self.workers)
        flagged_tasks, lookahead = tee(zip(tasks, flags, strict=True))
        paths = (str(task.entry.source) for task, needs_model in lookahead if needs_model)
        results = self.segmenter.segment_many(paths, on_error="yield")
        for task, needs_model in flagged_tasks:
            result = None
            if needs_model:
                try:
                    result = next(results, None)
                except Exception as error:
                    logger.warning("a batch failed (%s); continuing image by image", error)
            yield task._replace(result=result) if isinstance(result, Segmentation) else task

    def _needs_model(self, task: _Task) -> bool:
        if task.job is None:
            return False
        # A copy, as `_update_record` compares the entry's signature with the file's.
        record = Record(self.store, replace(task.entry))
        with suppress(OSError, IrisError):
            header = record.read_header()
            if header is None:
                task.entry.hash_source()
                return True
            return not record.is_reusable(header, self._build_header(record.entry, header))
        return False

    def _run_task(self, task: _Task) -> _Outcome:
        record = Record(self.store, task.entry)
        if task.job is None and not _can_apply_corrections(record):
            return _Outcome("")
        with record.acquire_lock():
            try:
                apply_committed(record)
                outcome = self._update_record(task, record)
                record.failure_file.unlink(missing_ok=True)
                return outcome._replace(status="failed") if outcome.error_message else outcome
            except Exception as error:
                if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
                    raise
                message = _format_error(error, task.entry)
                write_bytes(record.failure_file, message.encode(errors="backslashreplace"))
                return _Outcome("failed", message)

    def _update_record(self, task: _Task, record: Record) -> _Outcome:
        entry, stored_header = task.entry, record.read_header()
        # The catalog's assignment, and a batched result, hold only for the content at that time.
        signature = entry.signature or (stored_header and stored_header["signature"])
        is_pinned = signature and (stored_header or task.result)
        if is_pinned and entry.hash_source() and entry.signature != signature:
            raise IrisError(f"{entry.source}: changed during the run; run the same command again")
        if task.job is None and stored_header:
            return _apply_corrections(record, stored_header)
        header = self._build_header(entry, stored_header)
        if stored_header and record.is_reusable(stored_header, header):
            footer = record.read_footer() or {}
            if not record.has_pending_correction():
                return _Outcome("reused", footer.get("error", ""))
            if VIDEO_OVERLAY not in footer.get("files", ()):
                return _apply_corrections(record, stored_header)
        if task.job and task.job.is_video is None:
            is_video = detect_media_kind(Path(str(entry.source))) == "sequence"
            if is_video != entry.is_video:
                return _Outcome(_WRONG_KIND)
        processor = InputProcessor(record, header)
        if entry.is_video:
            processor.segment_video(self.segmenter, self.workers)
        else:
            processor.segment_image(self.segmenter, task.result)
        status = "segmented" if processor.is_same_input else _REPLACED
        return _Outcome(status, processor.error_message)

    def _build_header(self, entry: Entry, stored_header: Line | None) -> Line:
        outputs = self.outputs.merge_header(stored_header)
        digest = entry.hash_source()
        return {
            "source": entry.source,
            "name": entry.name,
            "stem": entry.stem,
            "is_video": entry.is_video,
            "digest": digest,
            "signature": entry.signature,
            "model": self.model_digest,
            "package": VERSION,
            "outputs": sorted(outputs.kinds),
            "max_frames": outputs.max_frames if entry.is_video else None,
        }


def _can_apply_corrections(record: Record) -> bool:
    header = record.read_header()
    if not header or not header["digest"] or record.entry.hash_source() != header["digest"]:
        return False
    return record.has_pending_correction()


def _apply_corrections(record: Record, header: Line) -> _Outcome:
    processor = InputProcessor(record, header)
    processor.apply_corrections()
    return _Outcome("corrected", processor.error_message)


def _format_error(error: Exception, entry: Entry) -> str:
    if isinstance(error, IrisError):
        return str(error) if str(entry.source) in str(error) else f"{entry.source}: {error}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}; fix that, then run the same command again"
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return f"{entry.source}: could not be segmented ({cause})"
