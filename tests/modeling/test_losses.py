import numpy as np
import pytest
import torch

from irisrcnn import Ellipse
from irisrcnn.modeling.compact.heads import DEEP, SHALLOW, Decoded
from irisrcnn.modeling.compact.roi_losses import (
    RoiTargets,
    check_ellipses,
    compute_mask_losses,
    compute_shape_losses,
)
from irisrcnn.modeling.compact.shapes import ShapeHead
from irisrcnn.training.calibration import fit_platt_scaling

PUPIL = Ellipse((0.52, 0.48), (0.16, 0.12), 30)
LIMBUS = Ellipse((0.5, 0.5), (0.42, 0.36), 30)


def compute_depth(ellipse, size):
    """In cells, positive inside."""
    y, x = (np.indices((size, size)) + 0.5) / size
    return torch.tensor(
        (1 - ellipse.compute_normalized_radius(x, y)) * ellipse.radius * size
    ).float()


def make_outputs(pupil=PUPIL, limbus=LIMBUS):
    maps = (
        4 * torch.stack([compute_depth(ellipse, 32) for ellipse in (LIMBUS, pupil, limbus)])[None]
    )
    return Decoded(torch.zeros(1), maps, torch.zeros(1, DEEP), torch.zeros(1, SHALLOW, 16, 16))


def make_targets(covers_pupil=False, hidden=False):
    disc = compute_depth(LIMBUS, 64) > 0
    visible = disc if covers_pupil or hidden else disc & (compute_depth(PUPIL, 64) < 0)
    outlines = torch.tensor(np.array([PUPIL.sample_outline(64), LIMBUS.sample_outline(64)])).float()
    flags = torch.tensor([[not covers_pupil, True]]), torch.tensor([covers_pupil])
    layers = torch.stack([visible, disc]).float()
    return RoiTargets(layers[None], outlines[None], *flags, torch.tensor([True]), torch.ones(1))


def test_a_label_that_covers_its_pupil_teaches_a_single_mask_only_its_outline():
    def compute_loss(maps, covers_pupil=True):
        labels = make_targets(covers_pupil=True)._replace(covers_pupil=torch.tensor([covers_pupil]))
        return compute_mask_losses(maps, labels)["loss_mask"].item() / 3

    solid, ring = (
        make_outputs().maps[:, :1],
        torch.minimum(make_outputs().maps[:, :1], -make_outputs().maps[:, 1:2]),
    )
    small = 4 * compute_depth(Ellipse((0.5, 0.5), (0.3, 0.3), 0), 32)[None, None]
    minimum = compute_loss(solid)
    assert compute_loss(ring) == pytest.approx(minimum, abs=0.005)
    assert compute_loss(small) > minimum + 0.3
    assert compute_loss(ring, covers_pupil=False) > minimum + 0.3


def test_the_ellipse_loss_grows_with_the_error_and_its_gradient_reduces_it():
    def compute_loss(output):
        return compute_shape_losses(ShapeHead(32), output, make_targets())["loss_ellipse"]

    outputs = [
        make_outputs(limbus=Ellipse((0.5, 0.5), (0.42 - e, 0.36 - e), 30)) for e in (0, 0.02, 0.05)
    ]
    outputs[2].maps.requires_grad_()
    exact, near, far = map(compute_loss, outputs)
    assert exact < 0.2 * near < 0.2 * far
    far.backward()
    assert outputs[2].maps.grad[0, 2].sum() < 0


def test_a_false_proposal_has_no_map_loss():
    losses = compute_shape_losses(
        ShapeHead(32), make_outputs(), make_targets()._replace(weights=torch.zeros(1))
    )
    assert losses and all(loss == 0 for loss in losses.values())


@pytest.mark.parametrize("covers_pupil", [False, True])
def test_a_pupils_map_is_supervised_only_where_the_label_marks_one(covers_pupil):
    output = make_outputs(pupil=Ellipse((0.4, 0.4), (0.2, 0.2), 0))
    output.maps.requires_grad_()
    sum(compute_shape_losses(ShapeHead(32), output, make_targets(covers_pupil)).values()).backward()
    disc, pupil, limbus = output.maps.grad.abs().sum(dim=(0, 2, 3))
    assert disc > 0 and limbus > 0 and (pupil == 0) == covers_pupil


def test_ellipses_are_their_maps():
    for numbers, expected in zip(
        ShapeHead(32)(make_outputs()).ellipses[0], (PUPIL, LIMBUS), strict=True
    ):
        fitted = Ellipse.from_shape_matrix(*numbers.tolist())
        assert expected.compute_normalized_radius(*fitted.sample_outline(32).T) == pytest.approx(
            1, abs=0.03
        )


@pytest.mark.parametrize(
    ("output", "expected", "correct", "supervised"),
    [
        (make_outputs(), make_targets(), [1, 1], [1, 1]),
        (make_outputs(pupil=Ellipse((0.58, 0.48), PUPIL.axes, 30)), make_targets(), [0, 1], [1, 1]),
        (
            make_outputs(limbus=Ellipse((0.5, 0.5), (0.45, 0.39), 30)),
            make_targets(),
            [1, 0],
            [1, 1],
        ),
        (make_outputs(), make_targets(hidden=True), [0, 1], [1, 1]),
        (make_outputs(), make_targets(covers_pupil=True), [0, 1], [0, 1]),
    ],
)
def test_an_ellipse_is_correct_if_it_is_close_and_visible(output, expected, correct, supervised):
    head = ShapeHead(32)
    assert [part[0].tolist() for part in check_ellipses(head(output).ellipses, expected)] == [
        correct,
        supervised,
    ]


def test_calibration_recovers_a_known_distortion():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(4000, 2, generator=generator)
    expected = torch.tensor([[0.5, 1.5], [-1.0, 0.5]])
    correct = torch.bernoulli((logits * expected[0] + expected[1]).sigmoid(), generator=generator)
    torch.testing.assert_close(
        fit_platt_scaling(logits, correct, correct * 0 + 1), expected, atol=0.15, rtol=0
    )
