"""The state of one browser, which all its tabs show, and the commands that change it.

Every command is idempotent and ignores ids that no longer exist, because the page repeats a lost
request and another tab may have acted first. Commands run on the event loop, one at a time.
"""

from collections.abc import Iterable, Sequence

from irisrcnn.core.errors import IrisError
from irisrcnn.demo.comparison import build_comparison
from irisrcnn.demo.files import FileStore, InputFile
from irisrcnn.demo.jobs import Job
from irisrcnn.demo.models import Model
from irisrcnn.demo.uploads import Upload
from irisrcnn.demo.views import Json

_INTERRUPTED = "its upload was interrupted by a reload or a lost connection; add it again"
_UNREADABLE = "cannot be read; if it is a folder, drop the files that are in it"


class Workspace:
    """A list of files with their jobs, the selected model, and the two Compare slots.

    Attributes:
        model: The model of every job.
        revision: The number of commands so far. The page uses it to wait for a command's effect.
        files_by_id: All files in the order of addition, including the removed ones.
    """

    def __init__(self, store: FileStore, model: Model):
        self.model = model
        self.revision = 0
        self.files_by_id: dict[str, InputFile] = {}
        self._store = store
        self._slots: list[str | None] = [None, None]
        self._comparison_key: object = None
        self._comparison: Json = {}

    def list_files(self) -> list[InputFile]:
        """Return the files that the page shows."""
        return [file for file in self.files_by_id.values() if not file.is_removed]

    def build_state(self) -> Json:
        """Describe everything that the page shows, except the summaries of the files."""
        file_ids = [file.id for file in self.list_files()]
        slots = [file_id if file_id in file_ids else None for file_id in self._slots]
        return {
            "revision": self.revision,
            "model": self.model.name,
            "model_note": self.model.note,
            "device": self.model.device,
            "active_device": self.model.segmenter.device,
            "file_ids": file_ids,
            "removed_count": len(self.files_by_id) - len(file_ids),
            "slots": slots,
            "comparison": self._get_comparison(slots),
        }

    def add_files(
        self, descriptions: Sequence[Json], tab_id: str, slot_indices: Sequence[int] = ()
    ) -> list[str]:
        """Register files whose content is uploaded later, and discard the removed files.

        A file that exceeds a limit on bytes is listed with that error.

        Args:
            descriptions: The `id`, `name` and `size` in bytes of each file.
            tab_id: The browser tab that will upload them.
            slot_indices: The Compare slots for the first files. By default, the empty slots.

        Returns:
            The ids of the files to upload.

        Raises:
            IrisError: There would be too many files. Nothing is changed.
        """
        file_ids = [description["id"] for description in descriptions]
        listed_ids = {file.id for file in self.list_files()}
        new_files = [
            InputFile(entry["id"], entry["name"], entry["size"], Job(self.model), tab_id)
            for entry in descriptions
            if entry["id"] not in listed_ids
        ]
        removed_count = len(self.files_by_id) - len(listed_ids)
        self._store.check_file_count(len(new_files) - removed_count)
        self.discard_removed()
        for file in new_files:
            try:
                self._store.check_capacity(file.size)
            except IrisError as error:
                file.size, file.upload_error = 0, f"{file.name}: {error}"
            self.files_by_id[file.id] = file
            self._store.files.add(file)
        self._fill_slots(file_ids, slot_indices)
        return [file.id for file in self._find_files(file_ids) if not file.upload_error]

    def receive_upload(self, file_id: str, upload: Upload) -> None:
        """Give a listed file its content, and queue its job."""
        for file in self._find_files([file_id]):
            if file.upload is None:
                file.upload, file.upload_error = upload, ""
                self._store.submit_job(file)

    def fail_upload(self, file_id: str, is_readable: bool = True) -> None:
        """Record that a file's content will not arrive. `is_readable` is False for a directory."""
        for file in self._find_files([file_id]):
            if file.upload is None and not file.upload_error:
                file.upload_error = f"{file.name}: {_INTERRUPTED if is_readable else _UNREADABLE}"

    def close_tab(self, tab_id: str) -> None:
        """Fail the uploads that a closed or reloaded tab had not finished."""
        for file in self.files_by_id.values():
            if file.tab_id == tab_id:
                self.fail_upload(file.id)

    def set_model(self, model: Model) -> None:
        """Select a model and device, and rerun every file with them."""
        if (model.name, model.device) != (self.model.name, self.model.device):
            self.model = model
            for file in self.files_by_id.values():
                self._restart_job(file)

    def set_slot(self, slot_index: int, file_id: str | None) -> None:
        """Put a file in Compare slot 0 or 1. None empties the slot."""
        self._slots[slot_index] = file_id

    def stop_files(self, file_ids: Sequence[str]) -> None:
        """Stop the unfinished jobs among these files."""
        for file in self._find_files(file_ids):
            file.job.request_stop()

    def resume_files(self, file_ids: Sequence[str]) -> None:
        """Run the stopped jobs among these files again, from their first frame."""
        for file in self._find_files(file_ids):
            if file.state == "stopped":
                self._restart_job(file)

    def remove_files(self, file_ids: Sequence[str]) -> None:
        """Hide these files until Undo restores them. Files removed earlier are discarded."""
        files = [file for file in self._find_files(file_ids) if not file.is_removed]
        if files:
            self.discard_removed()
        for file in files:
            file.is_removed = True
            if not file.job.is_finished:
                # The new job is not submitted until the file is restored.
                self._restart_job(file)

    def restore_removed(self) -> None:
        """Undo the last removal."""
        for file in self.files_by_id.values():
            file.is_removed = False
            self._store.submit_job(file)

    def discard_removed(self) -> None:
        """Free the memory of the removed files."""
        removed_files = [file for file in self.files_by_id.values() if file.is_removed]
        for file in removed_files:
            del self.files_by_id[file.id]
            self._store.files.remove(file)

    def _find_files(self, file_ids: Iterable[str]) -> list[InputFile]:
        return [self.files_by_id[file_id] for file_id in file_ids if file_id in self.files_by_id]

    def _restart_job(self, file: InputFile) -> None:
        file.job.request_stop()
        file.job = Job(self.model)
        self._store.submit_job(file)

    def _fill_slots(self, file_ids: list[str], slot_indices: Sequence[int]) -> None:
        if not slot_indices:
            file_ids = [file_id for file_id in file_ids if file_id not in self._slots]
            slot_indices = [index for index in (0, 1) if self._slots[index] not in self.files_by_id]
        for slot_index, file_id in zip(slot_indices, file_ids, strict=False):
            self.set_slot(slot_index, file_id)

    def _get_comparison(self, slots: list[str | None]) -> Json:
        """Return the verdict on the slots, which is cached until one of their jobs changes."""
        files = [self.files_by_id[file_id] if file_id else None for file_id in slots]
        key = [file and (file.job.id, file.state) for file in files]
        if key != self._comparison_key:
            self._comparison_key, self._comparison = key, build_comparison(files)
        return self._comparison
