import json
import re
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn import IrisError
from irisrcnn.data.datasets import load_dataset
from irisrcnn.eye.results import Iris, Segmentation
from irisrcnn.eye.shapes import AmodalShapes, Estimate
from irisrcnn.labelling.draft_names import format_draft_name, is_unchanged, parse_draft_subjects
from irisrcnn.labelling.drafts import estimate_uncertainty, rank_images
from irisrcnn.labelling.polygons import MAX_VERTICES, create_outlines
from irisrcnn.synthesis.rendering import render_eye
from tests.core.test_images import save_with_orientation
from tests.helpers import (
    compute_f1,
    load_image,
    read_directory,
    read_rows,
    run_cli,
    save_image,
    write_video,
)
from tests.labelling.test_segmentations import decode_mask


def confirm_all(directory):
    for file in directory.glob("images/*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"flags": {"checked": True}}))
    return load_dataset(directory).samples


def test_a_checked_draft_is_a_data_set_of_the_same_subjects(tmp_path, eye):
    save_image(tmp_path / "in/ann_1/deep.tif", eye.image.astype(np.uint16) * 257)
    (tmp_path / "in/Bob Ö").mkdir()
    save_with_orientation(tmp_path / "in/Bob Ö/turned.jpg", eye.image, 6)
    save_image(tmp_path / "in/ann_1/none.png", eye.image * np.uint8(0))
    (tmp_path / "in/ann_1/broken.png").write_text("no image")
    draft = tmp_path / "in/draft"
    assert "broken.png" in run_cli("draft", tmp_path / "in", "-o", draft, ok=False).stderr

    rows, samples = read_rows(draft / "ranking.csv"), confirm_all(draft)
    assert [row["image"] for row in rows] == [sample.image.name for sample in samples]
    assert rows[0]["input"] == "ann_1/none.png" and not samples[0].read_mask().any()
    assert float(rows[1]["doubt"]) >= float(rows[2]["doubt"])
    assert sorted(sample.subject for sample in samples) == ["Bob Ö", "ann_1", "ann_1"]
    for sample in samples[1:]:
        assert load_image(sample.image).dtype == np.uint8 and sample.marks_pupil
        assert compute_f1(sample.read_mask(), eye.mask) > 93

    edited = read_directory(draft)
    assert "holds files" in run_cli("draft", tmp_path / "in", "-o", draft, ok=False).stderr
    assert read_directory(draft) == edited
    (tmp_path / "in/ann_1/broken.png").unlink()
    (tmp_path / "next").mkdir()
    assert "2 of 3" in run_cli("draft", tmp_path / "in", "-o", tmp_path / "next", "--top", 2).output
    assert len(confirm_all(tmp_path / "next")) == 2


def test_a_video_gives_spaced_frames_that_stay_together(tmp_path, eye):
    frames = [np.roll(eye.image[::2, ::2], 3 * number, axis=1) for number in range(7)]
    run_cli("draft", write_video(tmp_path / "clip.mp4", frames, rate=5), "-o", tmp_path / "draft")
    numbers = [int(row["frame"]) for row in read_rows(tmp_path / "draft/ranking.csv")]
    assert sorted(numbers) == [0, 3, 6]
    for number, sample in zip(numbers, confirm_all(tmp_path / "draft"), strict=True):
        assert np.abs(load_image(sample.image).mean(axis=2) - frames[number]).mean() < 4
        assert sample.subject == "clip.png" and not sample.has_subject_id


def test_no_readable_input_leaves_nothing(tmp_path):
    (tmp_path / "a.png").write_text("no image")
    assert "no draft" in run_cli("draft", tmp_path, "-o", tmp_path / "draft", ok=False).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


@pytest.mark.parametrize("seed", range(4))
def test_few_vertices_hold_the_mask_without_shrinking_it(seed):
    eye = render_eye(seed, gaze=(10 * seed, 0))
    outlines = dict(create_outlines(Iris.from_mask(1, 0, 0, eye.mask, eye.image)))
    assert all(
        len(outlines[label]) <= 2 * max_vertices for label, max_vertices in MAX_VERTICES.items()
    )
    iris, pupil = (decode_mask([xy], (320, 240)) for xy in outlines.values())
    assert compute_f1(iris & ~pupil, eye.mask) > 98
    assert (iris & ~pupil).sum() == pytest.approx(eye.mask.sum(), rel=0.015)


@given(st.sets(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1))
def test_any_mask_gives_polygons_inside_its_frame(pixels):
    mask = np.zeros((8, 8), bool)
    mask[tuple(np.transpose(list(pixels)))] = True
    for label, numbers in create_outlines(
        Iris.from_mask(1, 0, 0, mask, np.zeros((8, 8), np.uint8))
    ):
        assert 6 <= len(numbers) <= 2 * MAX_VERTICES[label]
        assert min(numbers) >= 0 and max(numbers) <= 8


def test_uncertainty_is_how_much_a_mirror_changes_the_mask():
    class LeftHalf:
        def segment(self, image):
            mask = (image > 0) & (np.arange(8) < 4 + self.extra_columns)
            return Segmentation(image, [Iris.from_mask(1, 0, 0, mask, image)])

    model, uncertainties = LeftHalf(), []
    for model.extra_columns in (0, 2, 4):
        uncertainties.append(
            estimate_uncertainty(model.segment, model.segment(np.ones((8, 8), np.uint8)))
        )
    assert uncertainties == pytest.approx([1, 1 / 3, 0])


def test_blinks_do_not_fill_the_top():
    uncertainties, empty = [1] * 20 + [n / 100 for n in range(20)], [True] * 20 + [False] * 20
    order = rank_images(uncertainties, empty)
    assert order[:10] == [0, 39, 38, 37, 36, 1, 35, 34, 33, 32]
    assert sorted(order) == list(range(40))


SUBJECT_IDS = st.text(min_size=1, max_size=8).filter(lambda text: "/" not in text) | st.text(
    "_.- 'f0é%", min_size=1, max_size=8
)


@given(SUBJECT_IDS, st.text(min_size=1), st.none() | st.integers(0, 99))
def test_a_name_keeps_its_subject_and_reveals_a_moved_vertex(subject, stem, frame):
    outline = [1.25, 2.0, 30.0, 2.0, 30.0, 40.75]
    name = format_draft_name("007", [subject], stem, frame, [("iris", outline)])
    assert re.fullmatch(r"[-\w.]+", name), "Label Studio deletes other characters"
    for stored in (name, f"upload/1/0a1b2c3d-{name}", f"01234567__{name}"):
        assert parse_draft_subjects(stored) == [unicodedata.normalize("NFC", subject)]
        assert is_unchanged(stored, [("iris", outline[2:] + outline[:4])])
        assert not is_unchanged(stored, [("iris", [1.5, *outline[1:]])])
    anonymous = format_draft_name("007", [], stem, None, [])
    assert parse_draft_subjects(anonymous) == [anonymous]


def test_a_long_subject_id_is_stored_in_full_or_refused():
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    name = format_draft_name("001", [uuid, "x" * 200], "y" * 200, None, [])
    assert parse_draft_subjects(name) == [uuid] and len(name) < 100
    with pytest.raises(IrisError, match="shorten"):
        format_draft_name("001", ["x" * 200], "y", None, [])


@pytest.mark.parametrize(("is_visible", "labels"), [(True, ["iris", "pupil"]), (False, ["iris"])])
def test_a_pupil_that_is_withheld_as_invisible_is_not_drafted(eye, is_visible, labels):
    iris = Iris.from_mask(1, 0, 0, eye.mask, eye.image)
    pupil = Estimate(eye.pupil, 0.1, "withheld", is_visible)
    iris.shapes = AmodalShapes(pupil, Estimate(eye.limbus, 1), iris.box, np.zeros((3, 8, 8)))
    outlines = dict(create_outlines(iris))
    assert list(outlines) == labels
    x, y = np.round(eye.pupil.center).astype(int)
    assert decode_mask([outlines["iris"]], (320, 240))[y, x]


KILLED_DRAFT = """
import os, sys
from pathlib import Path
from irisrcnn.eye.results import Segmentation
from irisrcnn.labelling import drafts

drafts.write_table = lambda *arguments: os._exit(9)
inputs = [drafts.DraftInput(Path(sys.argv[1]), "a.png")]
drafts.write_draft(lambda image: Segmentation(image, []), inputs, Path(sys.argv[2]))
"""


def test_the_next_run_removes_the_images_of_a_killed_draft(tmp_path, eye):
    image, parent = save_image(tmp_path / "a.png", eye.image), tmp_path / "output"
    command = [sys.executable, "-P", "-c", KILLED_DRAFT, image, parent / "draft"]
    assert subprocess.run(command).returncode == 9
    assert list(parent.rglob("*.png")) and not (parent / "draft").exists()
    run_cli("draft", image, "-o", parent / "draft")
    assert [path.name for path in parent.iterdir()] == ["draft"]
