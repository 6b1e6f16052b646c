import errno
import os

import pytest

from irisrcnn import IrisError
from irisrcnn.core.guard import GUARD_DIRECTORY, OverwriteGuard, create_directory_atomically
from tests.batch.helpers import run_in_child, run_until_killed
from tests.helpers import read_directory

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

OLD = {"a.csv": "x,y\n1,2\n", "b.json": "old b", "plots/c.txt": "old c"}
NEW = {"a.csv": "x,y\n3,4\n", "b.json": "new b", "d.txt": "new d"}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def commit_files(directory, files, **options):
    with OverwriteGuard(directory) as guard, guard.stage_files() as staging_directory:
        write_files(staging_directory, files)
        guard.commit_files(**options)


def read_files(directory):
    files = read_directory(directory).items()
    return {p.as_posix(): data.decode() for p, data in files if p.parts[0] != GUARD_DIRECTORY}


def test_results_are_replaced_with_their_metadata(tmp_path):
    commit_files(tmp_path, OLD, metadata={"first": 1})
    commit_files(tmp_path, NEW, outdated=["plots"], metadata={"second": 2})
    assert read_files(tmp_path) == NEW and not (tmp_path / "plots").exists()
    with OverwriteGuard(tmp_path) as guard:
        assert guard.metadata == {"first": 1, "second": 2}
        assert guard.checksums.keys() == NEW.keys()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("b.json", "my b", "was edited"),
        ("d.txt", "\nnotes", "not a recorded"),
        ("a.csv", "x", "ed"),
    ],
)
def test_a_foreign_or_edited_file_stops_the_transaction(tmp_path, name, text, cause):
    commit_files(tmp_path, OLD)
    (tmp_path / name).write_text(text)
    with pytest.raises(IrisError, match=f"{name}.*{cause}"):
        commit_files(tmp_path, NEW, outdated=["plots"])
    assert read_files(tmp_path) == OLD | {name: text}


def test_empty_identical_and_resaved_files_are_replaceable(tmp_path):
    commit_files(tmp_path, OLD)
    write_files(tmp_path, {"a.csv": '"x";"y"\n1,0;2\n', "b.json": "", "d.txt": "new d"})
    commit_files(tmp_path, NEW, outdated=["plots"])
    assert read_files(tmp_path) == NEW


def test_an_edited_outdated_file_is_kept(tmp_path):
    commit_files(tmp_path, OLD)
    write_files(tmp_path, {"plots/c.txt": "my c"})
    commit_files(tmp_path, NEW, outdated=["plots"])
    assert read_files(tmp_path) == NEW | {"plots/c.txt": "my c"}


def test_a_damaged_manifest_makes_every_file_foreign(tmp_path):
    commit_files(tmp_path, OLD)
    os.truncate(tmp_path / GUARD_DIRECTORY / "manifest.json", 20)
    with pytest.raises(IrisError, match="not a recorded"):
        commit_files(tmp_path, NEW)
    with OverwriteGuard(tmp_path) as guard:
        guard.adopt_files(OLD)
    commit_files(tmp_path, NEW, outdated=["plots"])
    assert read_files(tmp_path) == NEW


def test_a_full_disk_keeps_the_old_files_and_names_the_target(tmp_path):
    commit_files(tmp_path, OLD)
    with (
        pytest.raises(OSError) as failure,
        OverwriteGuard(tmp_path) as guard,
        guard.stage_files() as staging_directory,
    ):
        write_files(staging_directory, {"a.csv": NEW["a.csv"]})
        raise OSError(errno.ENOSPC, "No space left", str(staging_directory / "b.json"))
    assert failure.value.filename == str(tmp_path / "b.json") and read_files(tmp_path) == OLD
    assert not list(tmp_path.glob(f"{GUARD_DIRECTORY}/*/"))


@pytest.mark.parametrize("backup_directory", [None, "earlier/1"])
def test_a_kill_at_any_step_never_mixes_the_sets(tmp_path, backup_directory):
    backup = {f"earlier/1/{name}": text for name, text in OLD.items() if backup_directory}
    options = {"outdated": ["plots"], "backup_directory": backup_directory}
    outcomes = []
    for step_count in range(16):
        directory = tmp_path / str(step_count)
        commit_files(directory, OLD)
        run_until_killed(step_count, lambda d=directory: commit_files(d, NEW, **options))
        visible = read_files(directory).items() - backup.items()
        assert visible <= OLD.items() or visible <= NEW.items()
        with OverwriteGuard(directory) as guard:
            assert all(map(guard.is_replaceable, OLD | NEW))
        assert read_files(directory) in (OLD, NEW | backup)
        assert not list(directory.glob(f"{GUARD_DIRECTORY}/*/"))
        outcomes.append(read_files(directory))
    assert outcomes[0] == OLD and outcomes[-1] == NEW | backup


def test_a_file_edited_after_a_kill_survives_the_recovery(tmp_path):
    commit_files(tmp_path, OLD)
    run_until_killed(6, lambda: commit_files(tmp_path, NEW))
    assert (tmp_path / GUARD_DIRECTORY / "committed/files/b.json").exists()
    write_files(tmp_path, {"b.json": "my b"})
    with OverwriteGuard(tmp_path) as guard:
        assert not guard.is_replaceable("b.json")
    assert read_files(tmp_path) == OLD | NEW | {"b.json": "my b"}


@pytest.mark.parametrize("exists", [False, True])
def test_the_next_run_removes_the_partial_directory_of_a_killed_one(tmp_path, exists):
    target = tmp_path / "draft"
    if exists:
        target.mkdir()

    def write_and_die():
        with create_directory_atomically(target) as staging_directory:
            write_files(staging_directory, OLD)
            os._exit(0)

    run_in_child(write_and_die)
    assert OLD["b.json"] in read_files(tmp_path).values()
    with create_directory_atomically(target) as staging_directory:
        write_files(staging_directory, NEW)
    assert read_files(tmp_path) == {f"draft/{name}": text for name, text in NEW.items()}
    with pytest.raises(IrisError, match="holds files"), create_directory_atomically(target):
        pass


def test_the_partial_directory_of_a_running_process_is_kept(tmp_path):
    with create_directory_atomically(tmp_path / "first") as staging_directory:
        write_files(staging_directory, OLD)
        with create_directory_atomically(tmp_path / "second"):
            pass
    assert read_files(tmp_path / "first") == OLD
