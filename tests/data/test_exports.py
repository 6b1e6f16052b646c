"""What labellers draw and save, beyond the round trips of test_labelling_tools.py."""

import base64
import io
import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from irisrcnn import IrisError
from irisrcnn.data.datasets import load_dataset
from irisrcnn.evaluation.predictions import match_predictions
from tests.helpers import compute_f1, run_cli, save_image

BLANK = np.zeros((100, 200), np.uint8)
SQUARE = [[10, 10], [50, 10], [50, 50], [10, 50]]


def draw_ellipse(x, y, radius_x, radius_y, angle=0):
    center, axes = (
        (round(16 * (x - 0.5)), round(16 * (y - 0.5))),
        (16 * radius_x - 8, 16 * radius_y - 8),
    )
    return cv2.ellipse(BLANK.copy(), center, axes, angle, 0, 360, 1, -1, shift=4) > 0


def write_file(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    return path


def build_cvat(shapes):
    return (
        f'<annotations><image name="a.png" width="200" height="100">{shapes}</image></annotations>'
    )


def build_labelme(*shapes, image="a.png"):
    shapes = [dict(zip(("label", "shape_type", "points"), s, strict=True)) for s in shapes]
    return {"shapes": shapes, "imagePath": image, "imageWidth": 200, "imageHeight": 100}


def build_task(*annotations, image="/data/upload/1/0a1b2c3d-a.png"):
    return {"data": {"image": image}, "annotations": list(annotations)}


def build_region(id="x", **value):
    return {"id": id, "original_width": 200, "original_height": 100, "value": value}


def build_square(width, **fields):
    points = [[0, 0], [width / 2, 0], [width / 2, 10], [0, 10]]
    return {"result": [build_region(points=points, polygonlabels=["Iris"])]} | fields


@pytest.fixture
def directory(tmp_path):
    save_image(tmp_path / "a.png", BLANK)
    return tmp_path


def test_ellipses_and_circles(directory):
    rotated = {"x": 50, "y": 50, "radiusX": 25, "radiusY": 30, "rotation": 30}
    pupil = {"x": 50, "y": 50, "radiusX": 5, "radiusY": 10, "ellipselabels": ["pupil"]}
    results = [
        build_region(**rotated),
        build_region(**rotated, labels=["iris"]),
        build_region("y", **pupil),
    ]
    shapes = (
        '<ellipse label="iris" cx="100" cy="50" rx="50" ry="30" rotation="30"/>'
        '<ellipse label="pupil" cx="100" cy="50" rx="10" ry="10"/>'
    )
    for file in (
        write_file(directory / "c.xml", build_cvat(shapes)),
        write_file(directory / "s.json", [build_task({"result": results})]),
    ):
        mask = load_dataset(file).samples[0].read_mask()
        assert (
            compute_f1(mask, draw_ellipse(100, 50, 50, 30, 30) & ~draw_ellipse(100, 50, 10, 10))
            > 98
        )
    circle = write_file(
        directory / "a.json", build_labelme(("iris", "circle", [[100, 50], [124, 82]]))
    )
    assert (
        compute_f1(load_dataset(circle).samples[0].read_mask(), draw_ellipse(100, 50, 40, 40)) > 98
    )


def test_a_amodal_pupil_is_visible_only_below_the_lid(directory):
    shapes = ("iris", "polygon", SQUARE), ("pupil", "circle", [[30, 12], [38, 12]])
    labels = (
        load_dataset(write_file(directory / "a.json", build_labelme(*shapes)))
        .samples[0]
        .read_annotation()
        .labels
    )
    assert labels[12, 30] == 3 and not labels[:10].any()


def test_the_latest_annotation_counts_and_a_skip_does_not(directory, caplog):
    save_image(directory / "b.png", BLANK)
    skip = build_square(10, was_cancelled=True, updated_at="2026")
    edits = build_square(30, updated_at="2025"), build_square(20, updated_at="2024"), skip
    dataset = load_dataset(
        write_file(directory / "s.json", [build_task(*edits), build_task(skip, image="b.png")])
    )
    assert [sample.read_mask().sum() for sample in dataset.samples] == [300]
    assert len(dataset.unlabelled) == 1
    assert "1 earlier annotation left out" in caplog.text


def test_images_are_found_in_their_subjects_directory(tmp_path):
    for level, subject in enumerate(("ann b", "bob")):
        save_image(tmp_path / f"{subject}/1.png", BLANK + level)
    urls = "/data/local-files/?d=photos/ann%20b/1.png", "s3://bucket/photos/bob/1.png"
    file = write_file(
        tmp_path / "s.json", [build_task(build_square(20), image=url) for url in urls]
    )
    assert [s.image.parent.name for s in load_dataset(file).samples] == ["ann b", "bob"]
    with pytest.raises(IrisError, match="Move the wrong one"):
        load_dataset(
            write_file(tmp_path / "flat.json", [build_task(build_square(20), image="1.png")])
        )
    shutil.rmtree(tmp_path / "bob")
    with pytest.raises(IrisError, match=r"no image 'bucket/photos/bob/1\.png'"):
        load_dataset(file)


def test_labelme_directories_are_subjects_and_typos_are_reported(tmp_path):
    for subject in ("ann", "bob"):
        save_image(tmp_path / f"set/{subject}/a.png", BLANK)
        shapes = (" Iris", "polygon", SQUARE), ("sclerra", "circle", [[80, 30], [85, 30]])
        write_file(
            tmp_path / f"set/{subject}/a.json",
            build_labelme(*shapes, image=f"..\\{subject}\\a.png"),
        )
    assert [sample.subject for sample in load_dataset(tmp_path / "set").samples] == ["ann", "bob"]
    assert (
        "not used: sclerra"
        in run_cli("prepare", tmp_path / "set", "-o", tmp_path / "o.json").stderr
    )


@pytest.mark.parametrize(
    ("listing", "lines", "colours"),
    [
        ("labelmap.txt", "# x\nbackground:0,0,0::\npupil:255,70,70::\nIris:0,220,130::", True),
        ("class_names.txt", "_background_\r\npupil\r\niris\r\n", False),
    ],
)
def test_voc_names_its_classes(tmp_path, listing, lines, colours):
    labels = 2 * draw_ellipse(100, 50, 40, 40).astype(np.uint8) - draw_ellipse(100, 50, 10, 10)
    mask = Image.fromarray(labels)
    mask.putpalette([0, 0, 0, 255, 70, 70, 0, 220, 130])
    write_file(tmp_path / listing, lines)
    save_image(tmp_path / "JPEGImages/a.jpg", BLANK)
    save_image(tmp_path / "SegmentationClass/a.png", BLANK)
    (mask.convert("RGB") if colours else mask).save(tmp_path / "SegmentationClass/a.png")
    (sample,) = load_dataset(tmp_path).samples
    assert np.array_equal(sample.read_annotation().labels, np.array([0, 3, 2])[labels])
    (tmp_path / "JPEGImages/a.jpg").unlink()
    with pytest.raises(IrisError, match="export with images"):
        load_dataset(tmp_path)


MASK = '<mask label="iris" left="0" top="0" width="{}" height="{}" rle="{}"/>'


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.xml", build_cvat('<box label="iris"/>'), "is a box"),
        ("c.xml", build_cvat('<polygon label="iris"/>'), "no 'points' field"),
        ("c.xml", build_cvat(MASK.format(4, 4, "3, 4")), "do not add up"),
        ("c.xml", build_cvat(MASK.format(10**6, 10**6, 10**12)), "cannot be"),
        ("c.xml", build_cvat('<ellipse label="iris" cx="1" cy="1" rx="nan" ry="1"/>'), "no size"),
        ("c.xml", '<annotations><track label="iris"/></annotations>', "CVAT for images"),
        ("c.xml", build_cvat("")[:-5], "nor an export"),
        ("c.xml", "<annotation><object/></annotation>", "nor an export"),
        (
            "s.json",
            [build_task({"result": [build_region(rle=[0, 1], brushlabels=["iris"])]})],
            "truncated",
        ),
        (
            "s.json",
            [build_task(build_square(20)), build_task(build_square(20), image="a.png")],
            "listed 2 times",
        ),
        (
            "a.json",
            build_labelme(("left", "polygon", SQUARE), ("lid", "polygon", SQUARE)),
            "is the iris",
        ),
        ("a.json", build_labelme(("iris", "polygon", SQUARE)) | {"imageWidth": 9}, "size mismatch"),
        (
            "a.json",
            build_labelme(
                ("iris", "polygon", SQUARE), ("iris", "rectangle", [[90, 10], [130, 50]])
            ),
            r"iris at \(110, 30\) is a box",
        ),
        (
            "s.json",
            [
                build_task(
                    {
                        "result": [
                            build_region(
                                vertices=[{"x": 1, "y": 1}, {"x": 9, "y": 1}, {"x": 9, "y": 9}],
                                closed=False,
                                vectorlabels=["iris"],
                            )
                        ]
                    }
                )
            ],
            "closed outline",
        ),
        (
            "r.json",
            {"images": [], "info": {"contributor": "Label Studio Converter"}},
            "drops holes.*as JSON",
        ),
        ("e.zip", "PK", "cannot be unpacked"),
    ],
)
def test_what_would_be_misread_is_refused(directory, name, content, cause):
    with pytest.raises(IrisError, match=cause):
        load_dataset(write_file(directory / name, content))
    assert {path.name for path in directory.iterdir()} == {"a.png", name}


def test_a_directory_of_two_exports_is_ambiguous(directory):
    for name in ("first.json", "second.json"):
        write_file(directory / name, [build_task(build_square(20))])
    with pytest.raises(IrisError, match=r"first\.json or .*second\.json"):
        load_dataset(directory)


IRIS = '<polygon label="iris" points="10,10;50,10;50,50;10,50" z_order="1"/>'
LID = '<polygon label="{}" points="0,0;60,0;60,20;0,20" z_order="{}"/>'


@pytest.mark.parametrize(
    ("shapes", "area"),
    [
        (LID.format("background", 2) + IRIS, 1200),
        (IRIS + LID.format("Background", 1), 1200),
        (IRIS + LID.format("background", 0), 1600),
        (IRIS + '<box label="background" xtl="20" ytl="20" xbr="30" ybr="40" z_order="2"/>', 1400),
        (
            IRIS
            + LID.format("background", 2)
            + '<polygon label="iris" points="20,30;30,30;30,40;20,40"/>',
            1100,
        ),
    ],
)
def test_a_cvat_background_cuts_the_shapes_below_it(directory, shapes, area):
    (sample,) = load_dataset(write_file(directory / "c.xml", build_cvat(shapes))).samples
    assert sample.read_mask().sum() == area


def test_a_labelme_background_cuts_earlier_shapes(directory):
    shapes = ("iris", "polygon", SQUARE), ("_background_", "rectangle", [[0, 0], [60, 20]])
    (sample,) = load_dataset(write_file(directory / "a.json", build_labelme(*shapes))).samples
    assert sample.read_mask().sum() == 1200


def write_two_shapes(directory, file_format, label, points):
    """Write the iris SQUARE, and a polygon with `label`."""
    if file_format == "cvat":
        labels = "".join(f"<label><name>{name}</name></label>" for name in ("iris", label))
        vertices = ";".join(f"{x},{y}" for x, y in points)
        text = build_cvat(f'{IRIS}<polygon label="{label}" points="{vertices}"/>')
        return write_file(
            directory / "c.xml", text.replace("<image", f"<meta>{labels}</meta><image")
        )
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 0, "name": "iris"}, {"id": 1, "name": label}],
        "annotations": [
            {"image_id": 1, "category_id": index, "segmentation": [np.ravel(polygon).tolist()]}
            for index, polygon in enumerate((SQUARE, points))
        ],
    }
    return write_file(directory / "coco.json", document)


@pytest.mark.parametrize("file_format", ["cvat", "coco"])
@pytest.mark.parametrize(
    ("label", "points"),
    [("eyelid", [[0, 0], [60, 0], [60, 20], [0, 20]]), ("pupils", [[28, 28], [32, 28], [30, 32]])],
)
def test_an_unknown_label_on_an_iris_is_refused(directory, caplog, file_format, label, points):
    file = write_two_shapes(directory, file_format, label, points)
    with pytest.raises(IrisError, match=f"'{label}' is drawn on an iris"):
        load_dataset(file)
    assert load_dataset(file, "iris").samples[0].read_mask().sum() == 1600
    assert f"not used: {label}" in caplog.text


@pytest.mark.parametrize("file_format", ["cvat", "coco"])
@pytest.mark.parametrize(
    ("label", "points"),
    [("face", [[0, 0], [99, 0], [99, 99], [0, 99]]), ("glint", [[28, 28], [32, 28], [30, 32]])],
)
def test_a_label_that_cannot_change_the_iris_is_reported(
    directory, caplog, file_format, label, points
):
    dataset = load_dataset(write_two_shapes(directory, file_format, label, points))
    assert dataset.samples[0].read_mask().sum() == 1600
    assert f"not used: {label}" in caplog.text


def test_the_iris_value_names_the_label_of_the_iris(directory):
    shapes = ("Regenbogenhaut", "polygon", SQUARE), ("Lid", "circle", [[99, 50], [90, 50]])
    file = write_file(directory / "a.json", build_labelme(*shapes))
    assert load_dataset(file, "regenbogenhaut").samples[0].read_mask().sum() == 1600


def encode_base64_png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


def read_region(directory, **value):
    tasks = [build_task({"result": [build_region(**value)]})]
    return load_dataset(write_file(directory / "s.json", tasks)).samples[0]


def test_a_bitmask_keeps_its_holes_and_gives_an_iris_per_eye(directory):
    ring = draw_ellipse(20, 50, 10, 10) & ~draw_ellipse(20, 50, 4, 4)
    mask = ring | np.roll(ring, 150, axis=1)
    rgba = np.dstack([BLANK, BLANK, BLANK, mask * np.uint8(255)])
    url = f"data:image/png;base64,{encode_base64_png(rgba)}"
    sample = read_region(directory, imageDataURL=url, bitmasklabels=["iris"])
    assert np.array_equal(sample.read_mask(), mask) and len(sample.read_irises()) == 2


@pytest.mark.parametrize("is_bezier", [True, False])
def test_a_closed_vector_follows_its_links_and_curves(directory, is_bezier):
    """Four Bezier vertices with handles of 0.5523 radii are a circle, and otherwise a square."""

    def convert_point(point):
        return {"x": (100 + point.real) / 2, "y": 50 + point.imag}

    vertices = [
        convert_point(40 * 1j**index)
        | {
            "id": f"v{index}",
            "prevPointId": f"v{index - 1}" if index else None,
            "isBezier": is_bezier,
            "controlPoint1": convert_point(40 * 1j**index * (1 - 0.5523j)),
            "controlPoint2": convert_point(40 * 1j**index * (1 + 0.5523j)),
        }
        for index in (0, 1, 3, 2)
    ]
    sample = read_region(directory, vertices=vertices, closed=True, vectorlabels=["iris"])
    expected_area = np.pi * 1600 if is_bezier else 3200
    assert sample.read_mask().sum() == pytest.approx(expected_area, rel=0.01)


@pytest.mark.parametrize(("x", "left"), [(10.6, 11), (10.4, 10), (10.5, 10), (-1.7, -2)])
def test_the_origin_of_a_labelme_mask_is_rounded(directory, x, left):
    document = build_labelme(("iris", "mask", [[x, 20.7], [x + 4, 23.7]]))
    document["shapes"][0]["mask"] = encode_base64_png(np.full((4, 5), 255, np.uint8))
    mask = load_dataset(write_file(directory / "a.json", document)).samples[0].read_mask()
    assert mask[21:25, max(left, 0) : left + 5].all() and mask.sum() == 4 * (5 + min(left, 0))


@pytest.mark.parametrize("image_name", ["a.png", "0a1b2c3d-a.png"])
@pytest.mark.parametrize("prediction_name", ["a.png", "0a1b2c3d-a.png"])
def test_predictions_pair_with_uploaded_images(tmp_path, image_name, prediction_name):
    save_image(tmp_path / "export" / image_name, BLANK)
    prediction = save_image(tmp_path / "predictions" / prediction_name, BLANK)
    dataset = load_dataset(write_file(tmp_path / "export/s.json", [build_task(build_square(20))]))
    assert list(match_predictions(dataset, prediction.parent).values()) == [prediction]


def test_a_drawn_voc_class_without_a_layer_is_reported(tmp_path, caplog):
    write_file(tmp_path / "class_names.txt", "_background_\niris\neyelid\nbrow\n")
    save_image(tmp_path / "JPEGImages/a.jpg", BLANK)
    save_image(tmp_path / "SegmentationClass/a.png", BLANK + np.arange(200, dtype=np.uint8) // 70)
    assert load_dataset(tmp_path).samples[0].read_mask().sum() == 7000
    assert "'eyelid' is drawn" in caplog.text and "brow" not in caplog.text


def test_a_pupil_without_an_iris_is_refused_unless_it_is_under_the_lid(directory):
    def read_mask(x, y):
        shapes = ("iris", "polygon", SQUARE), ("pupil", "circle", [[x, y], [x + 3, y]])
        file = write_file(directory / "a.json", build_labelme(*shapes))
        return load_dataset(file).samples[0].read_mask()

    assert read_mask(30, 4).sum() == 1600
    with pytest.raises(IrisError, match=r"the pupil at \(150, 30\) has no iris"):
        read_mask(150, 30)
