"""Exports that the tools' own code wrote from a draft: see tools/labelling_round_trip.py."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from irisrcnn import IrisError
from irisrcnn.data.datasets import load_dataset
from irisrcnn.labelling.drafts import DRAFT_WRITERS
from irisrcnn.labelling.drawings import DraftImage
from tests.helpers import compute_f1, load_image, read_directory, run_cli
from tests.labelling.test_segmentations import decode_mask

MOVED, CHECKED, UNTOUCHED, EMPTIED, BRUSHED = range(5)
ALL = set(range(5))
# Which images count. COCO has no mark for "checked", and masks do not show what was moved.
EXPORTS = {
    "datumaro_cvat/default.xml": ALL - {UNTOUCHED},
    "datumaro_cvat": ALL - {UNTOUCHED},
    "datumaro_coco": {MOVED, BRUSHED},
    "datumaro_coco/annotations/instances_default.json": {MOVED, BRUSHED},
    "datumaro_voc": ALL - {EMPTIED},
    "datumaro_indices": ALL - {EMPTIED},
    "studio_json/result.json": ALL - {UNTOUCHED},
    "studio_json_min/result.json": ALL - {UNTOUCHED},
    "studio_coco": {MOVED, CHECKED},
    "labelme": ALL - {UNTOUCHED},
}


@pytest.fixture
def exports(tmp_path):
    with tarfile.open(Path(__file__).with_name("written_by_tools.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def draft_images(exports):
    document = json.loads((exports / "draft/coco.json").read_text())
    labels = {category["id"]: category["name"] for category in document["categories"]}
    outlines = {image["id"]: [] for image in document["images"]}
    for shape in document["annotations"]:
        outlines[shape["image_id"]].append((labels[shape["category_id"]], shape["segmentation"][0]))
    tasks = json.loads((exports / "draft/label-studio.json").read_text())
    return [
        DraftImage(i["file_name"], (128, 96), outlines[i["id"]], 1 - t["predictions"][0]["score"])
        for i, t in zip(document["images"], tasks, strict=True)
    ]


def rasterize_draft(image):
    iris, pupil = (decode_mask([xy], image.size) for _, xy in image.outlines)
    return iris & ~pupil


def index_by_rank(dataset, draft_images):
    return {
        next(
            n for n, image in enumerate(draft_images) if Path(image.name).stem in sample.name
        ): sample
        for sample in dataset.samples
    }


def save_in_draft(exports, export):
    """As the manual says for an export without images."""
    directory, _, file = export.partition("/")
    if file and "/" not in file:
        return shutil.copy(exports / export, exports / "draft")
    if directory == "datumaro_indices":
        shutil.copytree(
            exports / "draft/images", exports / directory / "JPEGImages", dirs_exist_ok=True
        )
    return exports / export if directory != "datumaro_cvat" else create_zip(exports, directory)


def create_zip(exports, directory):
    return shutil.make_archive(exports / "draft/export", "zip", exports / directory)


def test_the_tools_were_given_what_a_draft_is_today(tmp_path, exports, draft_images):
    for write_format in DRAFT_WRITERS:
        write_format(tmp_path / "today", draft_images)
    current = read_directory(tmp_path / "today")
    assert len(current) == 10
    assert current.items() <= read_directory(exports / "draft").items()


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_is_a_data_set_of_what_was_labelled(exports, draft_images, export):
    samples = index_by_rank(load_dataset(save_in_draft(exports, export)), draft_images)
    assert set(samples) == EXPORTS[export]
    for rank, sample in samples.items():
        image, label = draft_images[rank], sample.read_annotation()
        assert np.array_equal(
            load_image(sample.image), load_image(exports / "draft/images" / image.name)
        )
        assert sample.subject == image.name.split("__")[1]
        expected = np.roll(rasterize_draft(image), 4 * (rank == MOVED), (0, 1)) & (rank != EMPTIED)
        assert compute_f1(label.mask, expected) > 99.5
        assert sample.marks_pupil == (rank not in (EMPTIED, BRUSHED))


@pytest.mark.parametrize(
    ("export", "value", "min_f1"),
    [("studio_imported", "", 99.5), ("fiftyone_coco", "", 93), ("fiftyone_masks", "1", 93)],
)
def test_a_draft_survives_other_importers(exports, draft_images, export, value, min_f1):
    samples = index_by_rank(load_dataset(exports / export, value), draft_images)
    assert set(samples) == ALL
    assert (
        min(
            compute_f1(s.read_mask(), rasterize_draft(draft_images[rank]))
            for rank, s in samples.items()
        )
        > min_f1
    )
    assert {sample.subject for sample in samples.values()} == {"p_0", "p_1"}


@pytest.mark.parametrize("export", ["datumaro_voc", "datumaro_coco", "studio_coco", "labelme"])
def test_a_zip_is_unpacked_once_for_each_content(exports, draft_images, export):
    archive = Path(create_zip(exports, export))
    first, again = load_dataset(archive), load_dataset(archive)
    assert first == again and set(index_by_rank(first, draft_images)) == EXPORTS[export]
    create_zip(exports, "datumaro_cvat")
    assert set(index_by_rank(load_dataset(archive), draft_images)) == EXPORTS["datumaro_cvat"]
    assert len(list(archive.parent.glob("export-*"))) == 2


@pytest.mark.parametrize("file", ["", "coco.json", "cvat.xml", "images"])
def test_an_untouched_draft_is_no_ground_truth(exports, file):
    with pytest.raises(IrisError, match="5 labels are the model's draft"):
        load_dataset(exports / "draft" / file)


def test_predictions_are_no_ground_truth(exports):
    with pytest.raises(IrisError, match="no image has a mask"):
        load_dataset(exports / "draft/label-studio.json")


@pytest.mark.parametrize(
    ("export", "note"),
    [
        ("labelme", "1 image counted as unlabelled"),
        ("studio_imported", "5 images confirmed with the model's draft unchanged"),
        ("datumaro_voc", "do not show which of 4 drafts were corrected"),
        ("fiftyone_coco", "do not show which of 5 drafts were corrected"),
    ],
)
def test_what_is_left_of_the_draft_is_reported(exports, export, note):
    assert note in run_cli("prepare", exports / export, "-o", exports / "set.json").stderr
