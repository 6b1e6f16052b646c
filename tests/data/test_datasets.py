import json
import shutil
import tracemalloc
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from irisrcnn import IrisError
from irisrcnn.core.tables import read_table, write_table
from irisrcnn.data.coco import build_records
from irisrcnn.data.datasets import load_dataset, load_unlabelled
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.splits import SplitRule
from irisrcnn.synthesis.rendering import render_eye
from tests.data.test_mask_files import PALETTE
from tests.helpers import load_image, read_directory, run_cli, save_image

# name: [(image, mask, subject)]
LAYOUTS = {
    "casia_interval": [
        ("CASIA-Iris-Interval/001/L/S1001L01.jpg", "gt/OperatorA_S1001L01.tiff", "001"),
        ("CASIA-Iris-Interval/002/R/S1002R03.JPG", "groundtruth/S1002R03.tiff", "002"),
        ("CASIA-Iris-Interval/003/R/S1003R03.jpg", "casia4i/S1003R03.tiff", "003"),
    ],
    "casia_thousand": [("000/L/S5000L00.jpg", "masks/000/L/S5000L00.png", "000")],
    "iitd": [
        ("IITD Database/001/01_L.bmp", "iitd/OperatorA_001-A_01.tiff", "001"),
        ("IITD Database/001/06_L.bmp", "iitd/OperatorA_001-B_06.tiff", "001"),
        ("IITD Database/002/04_R.bmp", "iitd/OperatorA_002-A_04.tiff", "002"),
    ],
    "ubiris": [
        ("CLASSES_400_300/C1_S1_I1.tiff", "ubiris/OperatorA_C1_S1_I1.tiff", "1"),
        ("CLASSES_400_300/C2_S1_I10.tiff", "ubiris/OperatorA_C2_S1_I10.tiff", "1"),
        ("CLASSES_400_300/C3_S2_I1.tiff", "ubiris/OperatorA_C3_S2_I1.tiff", "2"),
    ],
    "notre_dame": [
        ("02463/02463d834.tiff", "masks/02463d834.tiff", "02463"),
        ("04233/04233d1715.tiff", "nd/OperatorA_04233d1715.tiff", "04233"),
    ],
    "openeds": [
        (f"{split}/images/000160.png", f"{split}/labels/000160.npy", f"{split}/images/000160.png")
        for split in ("train", "validation", "test")
    ],
    "inp": [
        ("repo/IrisEye/37_Left_1.png", "repo/IrisEye/37_Left_1m.png", "37"),
        ("repo/IrisEye/4_Right_10.png", "repo/IrisEye/4_Right_10m.png", "4"),
    ],
    "mobius": [
        ("Images/1/1_1i_Ll_1.jpg", "Masks/1/1_1i_Ll_1.png", "1"),
        ("Images/2/2_3p_Rs_bad.jpg", "Masks/2/2_3p_Rs_bad.png", "2"),
    ],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_owners_layouts_pair_by_name(tmp_path, monkeypatch, name):
    root, expected = tmp_path / name.upper(), {}
    for seed, (image, mask, subject) in enumerate(LAYOUTS[name]):
        eye = render_eye(seed, (64, 48))
        expected[image] = subject, eye.mask
        save_image(root / image, eye.image)
        labels = np.where(eye.mask, 2, np.arange(64) % 2).astype(np.uint8)
        if name == "openeds":
            (root / mask).parent.mkdir()
            np.save(root / mask, labels)
        else:
            save_image(root / mask, PALETTE[labels] if name == "mobius" else eye.mask)
    save_image(root / "Normalized_Images/001/01_L.bmp", eye.image)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))

    dataset = load_dataset(name)

    assert {s.name: s.subject for s in dataset.samples} == {k: v[0] for k, v in expected.items()}
    assert all(np.array_equal(s.read_mask(), expected[s.name][1]) for s in dataset.samples)
    assert not dataset.unpaired
    if name == "openeds":
        assert SplitRule().select_samples(dataset, "val").samples[0].name.startswith("validation")


def test_melihoz_and_unityeyes_come_from_one_download(tmp_path, monkeypatch, eye):
    for name in ("melihoz", "unityeyes"):
        for stem in ("r0", "r42", "r52", "r301", "r45", "r304", "100"):
            save_image(tmp_path / name / f"EYEDATASET/images/{stem}.jpg", eye.image)
            save_image(tmp_path / name / f"EYEDATASET/masks/{stem}.png", eye.mask * np.uint8(2))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    real = {s.image.stem: s.subject for s in load_dataset("melihoz").samples}
    assert real == {"r0": "run000", "r42": "run000", "r52": "run052", "r301": "run107"} | {
        "r45": "other",
        "r304": "other",
    }
    (rendered,) = load_dataset("unityeyes").samples
    assert rendered.subject == "100" and np.array_equal(rendered.read_mask(), eye.mask)


def test_directory_reports_unpaired_files_and_size_mismatches(tmp_path, eye):
    for name in ("a.png", "b.JPG", "c.png"):
        save_image(tmp_path / "images" / name, eye.image)
    save_image(tmp_path / "masks/B_mask.png", eye.mask)
    save_image(tmp_path / "masks/c.png", eye.mask[::2, ::2].copy())
    output = run_cli("prepare", tmp_path, "-o", tmp_path / "x.json", ok=False).output
    assert "1 unpaired" in output and "a.png" in output
    assert "160x120" in output and "320x240" in output
    assert [sample.name for sample in load_dataset(tmp_path).samples] == ["b.JPG", "c.png"]


def test_a_path_is_never_a_catalog_name(tmp_path, eyes, monkeypatch):
    shutil.copytree(eyes, tmp_path / "iitd")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DETECTRON2_DATASETS", raising=False)
    assert load_dataset("./iitd").origin == ""
    with pytest.raises(IrisError, match=r"\./iitd"):
        load_dataset("iitd")


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.replace(",", "\t").replace("/", "\\"),
        lambda text: "My eyes,,\n,,\n" + text.replace("image,mask", "Image, MASK ") + ",,\n\n",
        lambda text: text.replace(",00", ","),
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, eyes, convert_text):
    copy = shutil.copytree(eyes, tmp_path / "set")
    (copy / "list.csv").write_bytes(convert_text((copy / "pairs.csv").read_text()).encode())
    clean, resaved = load_dataset(copy), load_dataset(copy / "list.csv")
    assert SplitRule().assign_splits(resaved) == SplitRule().assign_splits(clean)
    assert [s.mask for s in resaved.samples] == [s.mask for s in clean.samples]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"picture,label\n", "image,mask"),
        (b"image,mask\nnone.png,none.png\n", "line 2"),
        ("image,mask\né,é".encode("cp1252"), "CSV UTF-8"),
        (b"image,mask\na,b.png,c.png\n", "quote"),
    ],
)
def test_bad_csv_names_the_cause(tmp_path, content, reason):
    (tmp_path / "x.csv").write_bytes(content)
    with pytest.raises(IrisError, match=reason):
        load_dataset(tmp_path / "x.csv")


@given(st.text("=+-@'\"a1,;é", min_size=1))
def test_text_cells_stay_text_and_come_back(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_table(path, ["name"], [{"name": text}])
    assert (
        path.read_text("utf-8").splitlines()[1].lstrip('"')[:1] not in list("=+-@")
        or text[0] == '"'
    )
    assert read_table(path, ["name"])[2]["name"] == text


def test_prepare_keeps_masks_pixel_for_pixel_and_reads_back(tmp_path, eyes):
    before, file = read_directory(eyes), tmp_path / "deep/eyes.json"
    run_cli("prepare", eyes, "-o", file)
    coco = COCO(file)
    assert len(coco.imgs) == len(coco.anns) == 30
    for annotation, sample in zip(coco.anns.values(), load_dataset(file).samples, strict=True):
        expected = load_image(eyes / "masks" / sample.image.name) > 0
        expected_rle = coco_mask.encode(np.asfortranarray(expected, np.uint8))
        y, x = np.nonzero(expected)
        assert annotation["segmentation"]["counts"] == expected_rle["counts"].decode()
        assert np.array_equal(sample.read_mask(), expected)
        assert annotation["bbox"] == [x.min() - 2, y.min() - 2, np.ptp(x) + 5, np.ptp(y) + 5]
    assert read_directory(eyes) == before
    assert "exists already" in run_cli("prepare", eyes, "-o", file, ok=False).output


def test_coco_polygons_of_other_classes_are_no_irises(tmp_path, eye):
    for name in "ab":
        save_image(tmp_path / f"images/{name}.png", eye.image)
    build_square = [[10, 10, 30, 10, 30, 30, 10, 30]]
    document = {
        "images": [{"id": 7, "file_name": "a.png"}, {"id": 8, "file_name": "b.png"}],
        "categories": [{"id": 1, "name": "pupil"}, {"id": 2, "name": "Iris"}],
        "annotations": [
            {"image_id": 7, "category_id": 2, "segmentation": build_square},
            {"image_id": 8, "category_id": 1, "segmentation": build_square},
        ],
    }
    (tmp_path / "x.json").write_text(json.dumps(document))
    assert [s.read_mask().sum() for s in load_dataset(tmp_path / "x.json").samples] == [400]


def create_dataset(count):
    names = [(f"{subject}/{index}", str(subject)) for subject in range(count) for index in range(3)]
    return Dataset("set", tuple(Sample(name, Path(), Path(), subject) for name, subject in names))


@given(st.integers(3, 80), st.sampled_from(["40-30-30", "60-20-20", "70-20-10"]), st.integers(0, 3))
def test_splits_are_disjoint_by_subject_and_ignore_order(count, proportions, fold):
    dataset, rule = create_dataset(count), SplitRule(proportions, fold)
    splits = rule.assign_splits(dataset)
    assert len({(sample.subject, splits[sample.name]) for sample in dataset.samples}) == count
    assert set(splits.values()) == {"train", "val", "test"}
    assert rule.assign_splits(Dataset("other", dataset.samples[::-1])) == splits


def test_proportions_folds_and_split_by_image():
    dataset = create_dataset(100)
    counts = Counter(SplitRule("70-20-10").assign_splits(dataset).values())
    assert counts == {"train": 210, "val": 60, "test": 30}
    assert len({str(SplitRule(fold=fold).assign_splits(dataset)) for fold in range(4)}) == 4
    by_image = SplitRule(by_image=True).assign_splits(dataset)
    assert len({(sample.subject, by_image[sample.name]) for sample in dataset.samples}) > 100


def test_a_fold_of_fixed_splits_is_reported_to_change_nothing(tmp_path, monkeypatch, eye):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    save_image(tmp_path / "openeds/test/images/1.png", eye.image)
    save_image(tmp_path / "openeds/test/labels/1.png", 2 * eye.mask.astype(np.uint8))
    for fold in (0, 1):
        options = "--split=test", "--fold", fold, "-o", tmp_path / f"{fold}.json"
        assert ("fixed splits" in run_cli("prepare", "openeds", *options).stderr) == bool(fold)


def test_splits_can_be_saved_and_read(tmp_path, eyes):
    saved = tmp_path / "splits.csv"
    run_cli(
        "prepare", eyes, "--split=test", "--fold=2", "--save-splits", saved, "-o", tmp_path / "a"
    )
    run_cli("prepare", eyes, "--split=test", "--splits", saved, "-o", tmp_path / "b")
    run_cli("prepare", eyes, "--split=test", "-o", tmp_path / "c")
    assert (
        (tmp_path / "a").read_bytes()
        == (tmp_path / "b").read_bytes()
        != (tmp_path / "c").read_bytes()
    )


def test_an_iris_value_that_no_mask_holds_is_an_error(eyes):
    with pytest.raises(IrisError, match="no mask holds the iris value 1"):
        load_dataset(eyes, "1")


def test_subsets_match_as_typed_and_a_misspelt_one_is_refused(tmp_path, eyes):
    rows = (f"{eyes}/images/0_{n}.png,{eyes}/masks/0_{n}.png" for n in range(3))
    lines = map(",".join, zip(rows, ("day", "Day", "night"), strict=True))
    (tmp_path / "x.csv").write_text("\n".join(["image,mask,subset", *lines]))
    dataset = load_dataset(tmp_path / "x.csv")
    assert [s.subset for s in SplitRule().select_samples(dataset, subset="DAY").samples] == [
        "Day"
    ] * 2
    assert len(SplitRule().select_samples(dataset, subset="day, night").samples) == 3
    with pytest.raises(IrisError, match="nihgt"):
        SplitRule().select_samples(dataset, subset="day,nihgt")


def test_mobius_counts_its_bad_images_without_masks(tmp_path, monkeypatch):
    for name in ("Images/1_1i_Ll_1.jpg", "Images/1_1i_Ll_bad.jpg", "Masks/1_1i_Ll_1.png"):
        save_image(tmp_path / "mobius" / name, PALETTE[2 * np.eye(8, dtype=int)])
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert [path.name for path in load_dataset("mobius").unpaired] == ["1_1i_Ll_bad.jpg"]


def test_unlabelled_images_are_in_the_split_of_their_subject(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    pixels, rows = 2 * np.eye(8, dtype=np.uint8), ["image,mask,subject"]
    for number in range(10):
        for name in (f"eyes/omi_{number}_0", f"eyes/omi_{number}_1", f"faces/omi_{number}"):
            save_image(tmp_path / f"generated/{name}.png", pixels)
        for name in (f"00{number}_03", f"smiling/00{number}_08"):
            save_image(tmp_path / f"london/{name}.png", pixels)
        rows.append(f"00{number}_03.png,00{number}_03.png,00{number}")
    (tmp_path / "london/pairs.csv").write_text("\n".join(rows))
    rule = SplitRule("80-10-10")
    for split, count in (("train", 8), ("val", 1), ("test", 1)):
        eyes, faces = (load_unlabelled("generated", rule, split, s) for s in ("eyes", "faces"))
        assert len(faces.samples) == count
        assert [s.subject for s in eyes.samples[::2]] == [s.subject for s in faces.samples]
        smiling = load_unlabelled("london", rule, split).samples
        labelled = rule.select_samples(load_dataset("london"), split).samples
        assert [s.subject for s in smiling] == [s.subject for s in labelled]


@pytest.mark.parametrize("source", [".", "polygons.json"])
def test_prepare_needs_no_frame_of_memory_per_iris(tmp_path, source):
    mask, annotations = np.zeros((1000, 1000), np.uint8), []
    for x, y in np.ndindex(10, 10):
        for category_id, radius in ((1, 12), (2, 5)):
            points = cv2.ellipse2Poly((100 * x + 50, 100 * y + 50), (radius, radius), 0, 0, 360, 30)
            cv2.fillPoly(mask, [points], 255 * (category_id == 1))
            polygon = (points + 0.25).ravel().tolist()
            annotations.append(
                {"image_id": 1, "category_id": category_id, "segmentation": [polygon]}
            )
    for directory in ("images", "masks"):
        save_image(tmp_path / directory / "a.png", mask)
    categories = [{"id": 1, "name": "iris"}, {"id": 2, "name": "pupil"}]
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": categories,
        "annotations": annotations,
    }
    (tmp_path / "polygons.json").write_text(json.dumps(document))
    dataset = load_dataset(tmp_path / source)
    tracemalloc.start()
    (record,) = build_records(dataset.samples)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(record["annotations"]) == 100 and peak_bytes < 30 * mask.size
