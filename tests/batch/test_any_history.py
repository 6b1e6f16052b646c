"""No sequence of runs, kills, edits, renames and removals loses a result or a correction.

Every input has a unique width, which identifies its masks and overlays without the records.
"""

import itertools
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from PIL import Image

from irisrcnn import IrisError, Segmenter
from irisrcnn.batch.jobs import plan_jobs
from irisrcnn.batch.outputs import Outputs
from irisrcnn.batch.runner import Batch
from irisrcnn.data.datasets import load_dataset
from irisrcnn.synthesis.rendering import render_eye
from tests.batch.helpers import read_results, run_until_killed
from tests.helpers import load_image, read_rows, save_image

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

DIRECTORIES = st.sampled_from(["day1", "day2"])
NAMES = st.sampled_from(["a.png", "b.png", "a.tif", "a/000001.png"])
PICK = st.integers(0, 99)
OPTIONS = {
    "directory": DIRECTORIES,
    "model": st.sampled_from([None, None, "fcn"]),
    "kinds": st.sets(st.sampled_from(["overlays", "coco"])),
    "max_frames": st.sampled_from([None, 1, 2]),
}
segmenter = cache(lambda model: Segmenter(model, "cpu", threads=1))
eye = cache(lambda: render_eye(11, (96, 72)))


@dataclass
class Input:
    """An input, the paths at which runs have seen it, and its files per subdirectory."""

    width: int
    frames: int
    visited_paths: set[Path] = field(default_factory=set)
    file_counts: Counter = field(default_factory=Counter)
    corrections: dict[str, bytes] = field(default_factory=dict)


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.out = self.root / "out"
        self.widths = itertools.count(96)
        self.present: dict[Path, Input] = {}
        self.known: dict[int, Input] = {}
        self.tables: dict[Path, bytes] = {}
        self.killed = False

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(names=st.tuples(NAMES, NAMES, NAMES), pick=st.none() | PICK)
    def create_inputs(self, names, pick):
        for directory, name in zip(("day1", "day1", "day2"), names, strict=True):
            self.write_input(directory, name)
        self.run_batch("day1", None, {"coco"}, None)
        if pick is not None:
            self.correct_mask(pick)

    @rule(directory=DIRECTORIES, name=NAMES)
    def write_input(self, directory, name):
        path = self.root / directory / name
        new = Input(next(self.widths), 3 if name.endswith(".tif") else 1)
        page, *pages = [Image.fromarray(self.pad_to_width(eye().image, new.width))] * new.frames
        path.parent.mkdir(parents=True, exist_ok=True)
        page.save(path, **({"save_all": True, "append_images": pages} if pages else {}))
        self.present[path] = self.known[new.width] = new

    @precondition(lambda self: self.present)
    @rule(pick=PICK)
    def overwrite_and_run(self, pick):
        directory, *name = self.choose_path(self.present, pick).relative_to(self.root).parts
        self.write_input(directory, "/".join(name))
        self.run_batch(directory, None, set(), None)

    @precondition(lambda self: self.present)
    @rule(pick=PICK, directory=DIRECTORIES, name=NAMES)
    def rename_or_swap(self, pick, directory, name):
        old, spare = self.choose_path(self.present, pick), self.root / "spare"
        new = (self.root / directory / name).with_suffix(old.suffix)
        new.parent.mkdir(parents=True, exist_ok=True)
        for source, target in ((new, spare), (old, new), (spare, old)):
            if source in self.present:
                source.rename(target)
                self.present[target] = self.present.pop(source)

    @precondition(lambda self: self.present)
    @rule(pick=PICK)
    def remove_input(self, pick):
        self.choose_path(self.present, pick).unlink()
        del self.present[self.choose_path(self.present, pick)]

    @precondition(lambda self: not self.killed)
    @rule(pick=PICK)
    def correct_mask(self, pick):
        path = self.choose_path(self.out.glob("masks/**/*.png"), pick)
        owner = self.known[load_image(path).shape[1]]
        save_image(path, np.roll(self.pad_to_width(eye().mask, owner.width), pick % 7, axis=1))
        owner.corrections[path.name if owner.frames > 1 else ""] = path.read_bytes()

    @rule(pick=PICK)
    def edit_table(self, pick):
        path = self.choose_path([*self.out.glob("*.csv"), *self.out.glob("*.json")], pick)
        path.write_bytes(path.read_bytes() + b" ")
        self.tables[path] = path.read_bytes()

    @rule(steps=st.integers(0, 24), **OPTIONS)
    def killed_run(self, steps, **options):
        segmenter(options["model"])
        self.register_inputs(options["directory"])
        run_until_killed(steps, lambda: self.segment(**options))
        self.killed = True

    @rule(**OPTIONS)
    def run_batch(self, directory, model, kinds, max_frames):
        inputs = self.register_inputs(directory)
        if not self.segment(directory, model, kinds, max_frames):
            return
        self.killed = False
        table = next(p for p in self.list_table_paths("irises", "csv") if p not in self.tables)
        rows = read_rows(table)
        listed = {self.out / row["mask"] for row in rows if row["mask"]}
        assert listed == set(self.out.glob("masks/**/*.png"))
        for given in inputs:
            input_rows = [
                r for r in rows if load_image(self.out / r["mask"]).shape[1] == given.width
            ]
            assert {row["status"] for row in input_rows} <= {"ok", "no_iris"}
            assert len({row["frame"] for row in input_rows}) >= min(given.frames, max_frames or 3)
            followed = {r["mask"] for r in input_rows if r["model"] == "corrected"}
            files = [(self.out / mask).read_bytes() for mask in followed]
            assert sorted(files) == sorted(given.corrections.values())
            assert "overlays" not in kinds or self.count_files()[given.width]["overlays"]
        if "coco" in kinds:
            coco = next(p for p in self.list_table_paths("coco", "json") if p not in self.tables)
            widths = {sample.read_mask().shape[1] for sample in load_dataset(coco).samples}
            assert {given.width for given in inputs} <= widths

    @invariant()
    def nothing_is_gone(self):
        assert {path: path.read_bytes() for path in self.tables} == self.tables
        files, counts = Counter(read_results(self.out).values()), self.count_files()
        for known in self.known.values():
            assert Counter(known.corrections.values()) <= files
            assert known.file_counts <= counts[known.width]
            known.file_counts = counts[known.width] if known.visited_paths else Counter()

    def segment(self, directory, model, kinds, max_frames):
        try:
            plan = plan_jobs([str(self.root / directory)])
        except IrisError:
            return False
        outputs = Outputs(frozenset({"masks", *kinds}), max_frames)
        assert not Batch(segmenter(model), self.out, outputs).run(plan)["failed"]
        return True

    def register_inputs(self, directory):
        """The directory's inputs. What another one has overwritten may now be replaced, unless the
        user has corrected it, or it turns up in the same run."""
        inputs = {p: i for p, i in self.present.items() if p.is_relative_to(self.root / directory)}
        for known in self.known.values():
            replaced = known.visited_paths & inputs.keys() and known not in inputs.values()
            if replaced and not known.corrections:
                known.file_counts, known.visited_paths = Counter(), set()
        for path, given in inputs.items():
            given.visited_paths.add(path)
        return list(inputs.values())

    def count_files(self):
        counts = {width: Counter() for width in self.known}
        for path in self.out.glob("[!.]*/**/*.png"):
            with Image.open(path) as image:
                counts[image.width][path.relative_to(self.out).parts[0]] += 1
        for width, known in self.known.items():
            # A video's width is rounded, so its overlay is found through its masks' directory.
            for mask in self.out.glob("masks/**/000000.png") if known.frames > 1 else ():
                stem = mask.parent.relative_to(self.out / "masks")
                if load_image(mask).shape[1] == width and not self.killed:
                    counts[width]["overlays"] += (self.out / f"overlays/{stem}.mp4").exists()
            if known.frames > 1 and self.killed:
                counts[width]["overlays"] = known.file_counts["overlays"]
        return counts

    def list_table_paths(self, stem, suffix):
        ends = itertools.chain(["", ".new"], (f".new{n}" for n in itertools.count(2)))
        return (self.out / f"{stem}{end}.{suffix}" for end in ends)

    @staticmethod
    def choose_path(paths, pick):
        paths = sorted(paths)
        return paths[pick % len(paths)]

    @staticmethod
    def pad_to_width(pixels, width):
        return np.pad(pixels, ((0, 0), (0, width - pixels.shape[1])), "edge")


TestHistory = History.TestCase
TestHistory.settings = settings(
    max_examples=20, stateful_step_count=16, suppress_health_check=list(HealthCheck)
)


def test_a_kill_at_any_step_of_a_swap_and_a_new_model_changes_no_outcome(tmp_path):
    def segment(model):
        outputs = Outputs(frozenset({"masks", "overlays"}))
        Batch(segmenter(model), root / "out", outputs).run(plan_jobs([str(root / "in")]))

    root, start = tmp_path / "root", tmp_path / "start"
    for name, width in (("a.png", 96), ("b.png", 97)):
        save_image(root / "in" / name, History.pad_to_width(eye().image, width))
    segment(None)
    corrected = save_image(root / "out/masks/a.png", eye().mask).read_bytes()
    for old, new in ("ax", "ba", "xb"):
        (root / f"in/{old}.png").rename(root / f"in/{new}.png")
    shutil.copytree(root / "out", start)
    segment("fcn")
    expected, unfinished = read_results(root / "out"), []
    assert expected[Path("masks/b.png")] == corrected
    while not unfinished or unfinished[-1] != expected:
        shutil.rmtree(root / "out")
        shutil.copytree(start, root / "out")
        run_until_killed(len(unfinished), lambda: segment("fcn"))
        unfinished.append(read_results(root / "out"))
        segment("fcn")
        assert read_results(root / "out") == expected
    assert len(unfinished) > 20
