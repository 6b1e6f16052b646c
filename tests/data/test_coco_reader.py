import json

import cv2
import numpy as np
import pytest

from irisrcnn import IrisError
from irisrcnn.core.regions import find_pupil_hole
from irisrcnn.data.datasets import load_dataset
from tests.core.test_images import save_with_orientation
from tests.helpers import compute_f1, run_cli, save_image


def trace_polygon(mask):
    outlines = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    return (max(outlines, key=len) + 0.5).ravel().tolist()


@pytest.fixture
def document(tmp_path, eye):
    """As a labelling tool writes it: a filled iris, and a pupil of another category."""
    pupil = find_pupil_hole(eye.mask)
    save_image(tmp_path / "a.png", eye.image)
    return {
        "images": [{"id": 0, "file_name": "a.png", "width": 320, "height": 240}],
        "categories": [{"id": 1, "name": "Iris"}, {"id": 2, "name": "Pupil"}],
        "annotations": [
            {"image_id": 0, "category_id": 1, "segmentation": [trace_polygon(eye.mask | pupil)]},
            {"image_id": 0, "category_id": 2, "segmentation": [trace_polygon(pupil)]},
        ],
    }


def write_coco(directory, document):
    (directory / "coco.json").write_text(json.dumps(document))
    return directory / "coco.json"


@pytest.mark.parametrize("form", ["category", "inner polygon", "inner annotation", "ids as text"])
def test_the_pupil_makes_the_hole(tmp_path, eye, document, form):
    iris, pupil = document["annotations"]
    if form == "inner polygon":
        iris["segmentation"] += document["annotations"].pop()["segmentation"]
    elif form == "inner annotation":
        pupil["category_id"] = 1
    elif form == "ids as text":
        iris["category_id"], pupil["category_id"], pupil["image_id"] = "1", 2.0, "0"
    label = load_dataset(write_coco(tmp_path, document)).samples[0].read_annotation()
    assert compute_f1(label.mask, eye.mask) > 97
    assert [iris.covers_pupil for iris in label.irises] == [False]


def test_an_image_without_an_iris_is_unlabelled_unless_marked_empty(tmp_path, eye, document):
    for number, extra in ((1, {}), (2, {"empty": True})):
        save_image(tmp_path / f"{number}.png", eye.image)
        document["images"].append({"id": number, "file_name": f"{number}.png"} | extra)
    file = write_coco(tmp_path, document)
    assert [sample.name for sample in load_dataset(file).samples] == ["a.png", "2.png"]
    assert "1 unlabelled" in run_cli("evaluate", file, "-o", tmp_path / "out").stderr
    assert json.loads((tmp_path / "out/metrics.json").read_text())["unlabelled"] == 1


@pytest.mark.parametrize("command", ["prepare", "segment"])
def test_our_files_keep_their_empty_images(tmp_path, eye, command):
    for name, has_eye in (("eye", 1), ("none", 0)):
        save_image(tmp_path / f"images/{name}.png", eye.image * np.uint8(has_eye))
        save_image(tmp_path / f"masks/{name}.png", eye.mask & bool(has_eye))
    file = tmp_path / "out/coco.json"
    if command == "prepare":
        run_cli("prepare", tmp_path, "-o", file)
    else:
        run_cli("segment", tmp_path / "images", "-o", file.parent, "--coco")
    assert [len(sample.read_annotation().irises) for sample in load_dataset(file).samples] == [1, 0]

    document = json.loads(file.read_text())
    del document["images"][1]["empty"]
    assert len(load_dataset(write_coco(file.parent, document)).unlabelled) == 1
    as_in_first_release = document | {"info": {}}
    assert len(load_dataset(write_coco(file.parent, as_in_first_release)).samples) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: d["images"][0].update(width=640, height=480), "640x480 but is 320x240"),
        (lambda d: d["annotations"][0].update(category_id=7), "category_id 7"),
        (lambda d: d["annotations"][0].update(image_id=7), "image_id 7"),
        (lambda d: d["images"].append(d["images"][0]), "image id 0 is listed 2"),
        (lambda d: d["images"].append(d["images"][0] | {"id": 1}), "a.png is listed 2"),
        (lambda d: d["categories"][0].update(name="limbus"), "is the iris"),
        (lambda d: d["annotations"].clear(), "no image has a mask"),
    ],
)
def test_files_that_would_be_misread_are_refused(tmp_path, document, change, cause):
    change(document)
    with pytest.raises(IrisError, match=cause):
        load_dataset(write_coco(tmp_path, document))


def test_polygons_on_a_photos_stored_orientation_are_refused(tmp_path, eye, document):
    save_with_orientation(tmp_path / "a.jpg", eye.image, 6)
    document["images"][0] |= {"file_name": "a.jpg", "width": 240, "height": 320}
    with pytest.raises(IrisError, match="EXIF"):
        load_dataset(write_coco(tmp_path, document))


def test_deep_nesting_is_a_clear_error(tmp_path):
    (tmp_path / "coco.json").write_text("[" * 100_000)
    with pytest.raises(IrisError, match="not a COCO file"):
        load_dataset(tmp_path / "coco.json")


def test_an_infinite_size_is_refused(tmp_path, document):
    document["images"][0]["width"] = float("inf")
    with pytest.raises(IrisError, match="not a COCO file"):
        load_dataset(write_coco(tmp_path, document))
