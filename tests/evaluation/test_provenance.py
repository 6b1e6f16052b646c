import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from irisrcnn import IrisError
from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.splits import SplitRule
from irisrcnn.evaluation.provenance import (
    describe_leak,
    exclude_held_out_images,
    find_overlaps,
    record_provenance,
)
from irisrcnn.models.info import Provenance
from tests.helpers import run_cli, save_image
from tests.labelling.test_drafts import confirm_all


@pytest.fixture
def create_dataset(tmp_path):
    """Return a function that writes and loads a dataset of unique images."""
    rng = np.random.default_rng(0)

    def write_dataset(directory, *names):
        for name in names:
            save_image(
                tmp_path / directory / "images" / name, rng.integers(256, size=(8, 8), dtype="u1")
            )
            save_image(tmp_path / directory / "masks" / name, np.eye(8, dtype=bool))
        return load_dataset(tmp_path / directory)

    return write_dataset


def create_info(provenance):
    return SimpleNamespace(trained_on=provenance, validated_on=Provenance())


def summarize_overlaps(dataset, provenance):
    overlaps = find_overlaps(dataset, create_info(provenance))
    return {subject: (s.group, s.known_by, s.has_subject_id) for subject, s in overlaps.items()}


def test_new_images_of_trained_subjects_are_not_unseen(create_dataset):
    first = create_dataset("monday", "ann/1.png", "007/1.png")
    provenance = record_provenance([first])
    assert summarize_overlaps(first, provenance)["ann"] == ("trained", "image", True)
    assert summarize_overlaps(
        create_dataset("friday", "Ann/1.png", "7/1.png", "bob/1.png"), provenance
    ) == {
        "Ann": ("trained", "id", True),
        "7": ("trained", "id", True),
        "bob": ("unseen", "", True),
    }


@pytest.mark.parametrize("stored", ["ann", "ann/1.png", "images/ann/left/1.png"])
def test_subjects_in_model_files_of_the_first_release(create_dataset, stored):
    overlaps = summarize_overlaps(
        create_dataset("new", "ann/2.png", "bob/2.png"), Provenance({"./old": [stored]})
    )
    assert (overlaps["ann"][0], overlaps["bob"][0]) == ("trained", "unseen")


def test_equal_numbers_in_two_user_datasets_count_as_trained_and_say_why(create_dataset):
    first = create_dataset("mine", "1/a.png", "2/a.png")
    provenance = record_provenance([create_dataset("theirs", "1/a.png")])
    assert "ids alone" in describe_leak(first, create_info(provenance))
    assert not describe_leak(first, create_info(Provenance({"iitd": ["001", "002"]})))


def test_without_ids_only_images_are_unseen(create_dataset):
    nameless, named = create_dataset("a", "1.png"), create_dataset("b", "ann/1.png")
    provenance = record_provenance([nameless])
    assert summarize_overlaps(create_dataset("c", "1.png"), provenance) == {
        "1.png": ("unseen", "", False)
    }
    assert summarize_overlaps(named, provenance) == {"ann": ("unseen", "", False)}


def test_the_report_says_images_where_there_are_no_ids(tmp_path, create_dataset):
    create_dataset("flat", "1.png")
    create_dataset("sorted", "ann/1.png")
    output = run_cli("evaluate", tmp_path / "flat").stdout
    assert "images the model never saw" in output and "people" not in output
    assert ": 1 image, 0 failed" in output
    assert (
        "people the model never saw: 1 image, 1 person,"
        in run_cli("evaluate", tmp_path / "sorted").stdout
    )


def test_subfolders_are_subjects_and_stay_on_one_side(create_dataset):
    names = [f"train/p{n}/{side}/1.png" for n in range(5) for side in ("L", "R")]
    dataset = create_dataset("set", *names)
    splits = SplitRule().assign_splits(dataset)
    assert {sample.subject for sample in dataset.samples} == {f"p{n}" for n in range(5)}
    assert len({(sample.subject, splits[sample.name]) for sample in dataset.samples}) == 5


@pytest.mark.parametrize(
    ("column", "ids", "subjects"),
    [
        ("notes", "x,y,z", ["ann", "ann", "bob"]),
        ("subject", "cy/1.png,cy/2.png,di/1.png", ["cy", "cy", "di"]),
        ("subject", "O'Neil,O\u2019Neil,o'neil.", ["O'Neil"] * 3),
        ("Person ID", "Cy,cy,7.0", ["Cy", "Cy", "7"]),
    ],
)
def test_subjects_of_a_csv(tmp_path, create_dataset, column, ids, subjects):
    names = "all/ann/1.png", "all/ann/2.png", "all/bob/1.png"
    create_dataset("set", *names)
    rows = (f"images/{n},masks/{n},{i}" for n, i in zip(names, ids.split(","), strict=True))
    (tmp_path / "set/pairs.csv").write_text("\n".join([f"image,mask,{column}", *rows]))
    assert [sample.subject_key for sample in load_dataset(tmp_path / "set").samples] == subjects


def test_openeds_subjects_come_from_its_mapping(tmp_path, monkeypatch):
    root = tmp_path / "openeds"
    for number in "123":
        save_image(root / f"Semantic/train/images/00{number}.png", np.eye(8, dtype=bool))
        save_image(root / f"Semantic/train/labels/00{number}.png", 2 * np.eye(8, dtype="u1"))
    users = [{"id": "U111", "semantic_segmenation_images": ["001.png", "002.png"]}]
    users += [{"id": "U112", "semantic_segmentation_images": ["003.png"]}]
    (root / "OpenEDS_train_userID_mapping_to_images.json").write_text(json.dumps(users))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert [s.subject for s in load_dataset("openeds").samples] == ["U111", "U111", "U112"]


def test_validation_images_leave_the_training_set(create_dataset):
    dataset = create_dataset("set", *(f"{n}/1.png" for n in range(10)))
    val = SplitRule().select_samples(dataset, "val")
    train = exclude_held_out_images({"set": dataset}, [val])["set"]
    assert set(train.samples) == set(dataset.samples) - set(val.samples)
    with pytest.raises(IrisError, match=r"DATASETS\.VAL"):
        exclude_held_out_images({"set": dataset}, [dataset])


@pytest.mark.parametrize(
    "directories",
    [
        ("Ann Lee", "O'Neil", "p.04"),
        ("day1/Ann Lee", "day2/O'Neil", "2026-03-01/p.04"),
        ("patients/Ann Lee", "patients/O'Neil", "controls/p.04"),
    ],
)
def test_subjects_keep_their_ids_through_a_draft(tmp_path, create_dataset, directories):
    create_dataset("photos", *(f"{directory}/1.png" for directory in directories))
    run_cli("draft", tmp_path / "photos/images", "-o", tmp_path / "draft")
    confirm_all(tmp_path / "draft")
    provenance = record_provenance([load_dataset(tmp_path / "draft")])
    later = create_dataset("later", "Ann Lee/2.png", "O'Neil/2.png", "p.04/2.png", "bob/2.png")
    expected = dict.fromkeys(("Ann Lee", "O'Neil", "p.04"), ("trained", "id", True))
    assert summarize_overlaps(later, provenance) == expected | {"bob": ("unseen", "", True)}


def test_ids_that_a_draft_of_the_second_release_rewrote_still_match(create_dataset):
    dataset = create_dataset("new", "Ann Lee/1.png", "p.04/1.png", "p.05/1.png")
    overlaps = summarize_overlaps(dataset, Provenance({"./draft": ["Ann-Lee", "p-04"]}))
    assert [group for group, _, _ in overlaps.values()] == ["trained", "trained", "unseen"]


def test_a_session_directory_is_not_a_subject(create_dataset):
    nested = create_dataset("nested", "day1/ann/1.png", "day1/bob/1.png", "Day 2/ann/1.png")
    assert sorted(sample.subject for sample in nested.samples) == ["ann", "ann", "bob"]
    days = create_dataset("days", "day3/1.png")
    assert summarize_overlaps(days, record_provenance([nested])) == {"day3": ("unseen", "", False)}


def test_a_nested_directory_may_be_a_subject_but_a_condition_is_not(create_dataset):
    training = create_dataset("a", "ann/glasses/1.png", "bob/glasses/1.png", "site/cy/2/1.png")
    names = "di/glasses/1.png", "north/ann/1.png", "south/cy/1.png", "2/1.png"
    overlaps = summarize_overlaps(create_dataset("b", *names), record_provenance([training]))
    assert {key for key, value in overlaps.items() if value[0] == "trained"} == {"north", "south"}


def test_datasets_may_number_their_subjects_independently(create_dataset):
    training, other = (create_dataset(f"{site}/data", "004/1.png") for site in "ab")
    info = create_info(record_provenance([replace(training, shares_subject_ids=False)]))
    assert not describe_leak(other, info)
    assert not describe_leak(replace(other, shares_subject_ids=False), info)
    new_images = create_dataset("a/test", "004/2.png")
    assert "such as 004" in describe_leak(new_images, info)
