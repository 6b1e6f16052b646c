import numpy as np
import pytest

from irisrcnn import Ellipse, IrisError
from irisrcnn.data.annotations import IrisLabel
from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.splits import SplitRule
from irisrcnn.synthesis.composer import create_rendered_scene
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import save_image


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    return tmp_path


def write_dataset(directory, eye, values):
    """`values` are those of the sclera, the iris and the pupil."""
    labels = np.uint8([0, *values])[create_rendered_scene(eye).annotation.labels]
    save_image(directory / "image.png", eye.image)
    save_image(directory / "mask.png", labels)
    (directory / "pairs.csv").write_text("image,mask,subject\nimage.png,mask.png,007\n")
    return directory


def test_every_layer_of_a_set_is_read(root, eye):
    write_dataset(root / "melihoz", eye, (1, 2, 3))
    annotation = load_dataset("melihoz").samples[0].read_annotation()
    assert np.array_equal(annotation.labels, create_rendered_scene(eye).annotation.labels)
    (iris,) = annotation.irises
    assert annotation.subject == "7" and not iris.covers_pupil
    for outline, expected in ((iris.pupil, eye.pupil), (iris.limbus, eye.limbus)):
        assert (
            np.abs(expected.compute_normalized_radius(*outline.T) - 1).max() * expected.radius < 1.5
        )


def test_what_a_set_does_not_label_is_unknown(root, eye):
    plain = (
        load_dataset(write_dataset(root / "plain", eye, (0, 255, 0))).samples[0].read_annotation()
    )
    (iris,) = plain.irises
    assert plain.opening is None and iris.pupil is not None
    write_dataset(root / "london", eye, (1, 2, 2))
    face = load_dataset("london").samples[0].read_annotation()
    (iris,) = face.irises
    assert iris.covers_pupil and iris.pupil is None
    assert np.array_equal(face.opening > 0, eye.opening)


def test_a_limbus_is_fitted_correctly_or_not_at_all():
    """The upper lid opens in steps. A fit that follows the lids would be too small."""
    radius_ratios = {}
    for seed in range(12):
        eye = render_eye(seed, upper_lid=0.1 + 0.08 * seed, lower_lid=0.4 + 0.05 * seed)
        limbus = IrisLabel.from_mask(eye.mask).limbus
        if limbus is not None:
            radius_ratios[seed] = Ellipse.from_outline(limbus).radius / eye.limbus.radius
    assert 0 not in radius_ratios and radius_ratios.keys() >= set(range(6, 12))
    assert all(0.9 < ratio < 1.1 for ratio in radius_ratios.values())


def test_closed_eyes_and_photographs_are_empty_and_open_ones_unlabelled(root, eye):
    save_image(root / "photos/a.png", eye.image * 0)
    save_image(root / "mrl/a.png", eye.image)
    rows = "image,subject,open,glasses\na.png,s0036,0,1\nb.png,s0002,0,0\nc.png,s0002,1,0\n"
    (root / "mrl/images.csv").write_text(rows)
    mrl, photo = load_dataset("mrl"), load_dataset("photos").samples[0].read_annotation()
    (closed,) = SplitRule().select_samples(mrl, "test", "shut-glasses").samples
    assert not closed.read_annotation().irises and not closed.read_annotation().opening.any()
    assert [sample.name for sample in mrl.unlabelled] == ["c.png"]
    assert not photo.irises and photo.opening is None


@pytest.mark.torch
def test_each_set_of_a_mix_keeps_its_iris_value(root, eye):
    from irisrcnn.training.registration import load_role
    from tests.configs import small_config

    write_dataset(root / "melihoz", eye, (1, 2, 3))
    sets = {"plain": (0, 255, 0), "ones": (2, 1, 3), "threes": (1, 3, 2)}
    plain, ones, threes = (str(write_dataset(root / name, eye, sets[name])) for name in sets)

    def read_masks(*sources):
        values = {"DATASETS.IRIS_VALUE": 1, "DATASETS.IRIS_VALUES": ((threes, 3),)}
        cfg = small_config("fcn", tuple(f"{source}:all" for source in sources), root, values)
        return [part.samples[0].read_mask() for part in load_role(cfg, "train").values()]

    assert all(
        np.array_equal(mask, eye.mask) for mask in read_masks("melihoz", plain, ones, threes)
    )
    with pytest.raises(IrisError, match="no mask holds"):
        read_masks(plain)
