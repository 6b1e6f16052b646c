"""The training sets, with the teacher's predictions as their missing labels."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.resampling import paste_logits
from irisrcnn.data.annotations import OUTLINE_POINTS, Annotation, IrisLabel
from irisrcnn.data.datasets import load_unlabelled
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.splits import SplitRule
from irisrcnn.training.registration import load_spec, parse_spec

# One iris as the teacher sees it. The window and the pupil's and limbus's shape matrices (x, y, xx,
# xy, yy) are in pixels, and the logits of the visible disc are in units of 1 / LOGIT_SCALE.
PREDICTION = np.dtype(
    [
        ("window", "f4", 4),
        ("disc_logits", "i1", (64, 64)),
        ("ellipses", "f4", (2, 5)),
        ("confidences", "f4", 2),
        ("score", "f4"),
    ]
)
LOGIT_SCALE = 8


@dataclass(frozen=True)
class Thresholds:
    """When a prediction becomes a label.

    Attributes:
        score: An image is left out if any of its irises scores less.
        limbus_confidence: A less confident limbus stays unknown, or leaves out an image whose
            masks would come from the predictions.
        pupil_confidence: A less confident pupil stays unknown.
        pupil_ratio: The plausible range of the pupil's radius over the limbus's.
        pupil_offset: The largest plausible distance of their centres, in limbus radii.
    """

    score: float = 0.4
    limbus_confidence: float = 0.35
    pupil_confidence: float = 0.5
    pupil_ratio: tuple[float, float] = (0.15, 0.75)
    pupil_offset: float = 0.2


@dataclass(frozen=True)
class UnlabelledSet:
    """Images without masks, each known to show `iris_count` irises.

    Attributes:
        source: The catalog set.
        diameters: The plausible range of an iris's diameter, as a fraction of the image's width.
        thumbnail_widths: The scales at which the detector searches.
    """

    source: str
    iris_count: int
    diameters: tuple[float, float]
    thumbnail_widths: tuple[int, ...]


THRESHOLDS = Thresholds()
# By the name that the configs use. Its subset in a config is that of the source.
UNLABELLED_SETS = {
    "generated-eyes": UnlabelledSet("generated", 1, (0.13, 0.36), (80, 128)),
    "generated-faces": UnlabelledSet("generated", 2, (0.008, 0.08), (352, 560)),
    "london-smiling": UnlabelledSet("london", 2, (0.012, 0.04), (448, 640)),
    "mrl-open": UnlabelledSet("mrl", 1, (0.16, 0.42), (64, 96, 128)),
}
# Labelled sets whose missing outlines the teacher supplies. london's iris masks are accurate only
# to 5% of a diameter, so the teacher's replace them; its eye openings stay.
COMPLETED_SETS, REPLACED_SETS = ("iitd", "inp", "melihoz", "mrgaze", "unityeyes"), ("london",)


@dataclass(frozen=True)
class ModelLabelledSample(Sample):
    """A sample with the teacher's PREDICTION for each iris, which either `replaces_masks` or only
    adds the outlines that the label lacks."""

    predictions: np.ndarray = field(default_factory=lambda: np.zeros(0, PREDICTION), compare=False)
    replaces_masks: bool = False

    def read_annotation(self) -> Annotation:
        annotation = super().read_annotation()
        labels = annotation.irises
        if self.replaces_masks:
            labels = tuple(_create_label(row, annotation.shape) for row in self.predictions)
        return replace(annotation, irises=tuple(map(_add_outlines, labels, self.predictions)))


def load_images(spec: str, cfg: CfgNode) -> Dataset:
    """The set that `spec`, NAME:SPLIT[:SUBSET], names, without the teacher's labels."""
    name, split, subset = parse_spec(spec)
    if name not in UNLABELLED_SETS:
        return load_spec(spec, cfg, split)
    rule = SplitRule(cfg.DATASETS.PROPORTIONS)
    return load_unlabelled(UNLABELLED_SETS[name].source, rule, split, subset)


def get_predictions_path(directory: Path, spec: str) -> Path | None:
    """Where the predictions for `spec` are stored; None for a set that needs none."""
    if parse_spec(spec)[0] not in (*UNLABELLED_SETS, *COMPLETED_SETS, *REPLACED_SETS):
        return None
    return directory / f"{spec.replace(':', '_')}.npz"


def load_labelled_set(spec: str, cfg: CfgNode, labels_directory: Path) -> Dataset:
    """The set `spec` with the predictions in `labels_directory`."""
    dataset, path = load_images(spec, cfg), get_predictions_path(labels_directory, spec)
    if path is None:
        return dataset
    name = parse_spec(spec)[0]
    with np.load(path) as file:
        sample_names, predictions = file["sample_names"], file["predictions"]
    samples: list[Sample] = []
    for sample in dataset.samples:
        rows = predictions[sample_names == sample.name]
        iris_count = UNLABELLED_SETS[name].iris_count if name in UNLABELLED_SETS else len(rows)
        is_usable = len(rows) == iris_count and (rows["score"] > THRESHOLDS.score).all()
        replaces_masks = name not in COMPLETED_SETS
        if replaces_masks:
            is_usable &= (rows["confidences"][:, 1] > THRESHOLDS.limbus_confidence).all()
        if is_usable:
            samples.append(
                ModelLabelledSample(**vars(sample), predictions=rows, replaces_masks=replaces_masks)
            )
        elif name not in UNLABELLED_SETS:
            samples.append(sample)
    return dataset.replace_samples(samples, "the teacher's labels")


def _create_label(prediction: np.void, shape: tuple[int, int]) -> IrisLabel:
    window = prediction["window"] / (shape[::-1] * 2)
    logits = prediction["disc_logits"] / np.float32(LOGIT_SCALE)
    (x0, y0, x1, y1), pasted = paste_logits(logits, window, shape)
    # Antialias the edge over about one pixel, which is 64 / side cells of the logits.
    slope = max(x1 - x0, y1 - y0) / 64 / 3
    disc = np.zeros(shape, np.uint8)
    disc[y0:y1, x0:x1] = 255 * (0.5 + pasted.clip(-6, 6) * max(slope, 1 / 6)).clip(0, 1)
    limbus = _restore_roundness(
        Ellipse.from_shape_matrix(*prediction["ellipses"][1].tolist()), disc
    )
    return IrisLabel(disc, disc, limbus=limbus.sample_outline(OUTLINE_POINTS), covers_pupil=True)


def _restore_roundness(limbus: Ellipse, disc: np.ndarray) -> Ellipse:
    """Correct a limbus that is predicted too flat under the lids.

    These sets show faces from about eye level, where a limbus is not wider than it is high. One
    that is becomes the circle through the arcs that reach the edge of the visible `disc`.
    """
    points = limbus.sample_outline(OUTLINE_POINTS) - limbus.center
    width, height = np.ptp(points, axis=0)
    if height > 0.96 * width:
        return limbus
    columns, rows = np.rint(limbus.center + 0.93 * points).astype(int).T
    is_visible = disc[rows.clip(0, disc.shape[0] - 1), columns.clip(0, disc.shape[1] - 1)] > 127
    is_lateral = np.abs(points[:, 0]) > 0.35 * width
    weights = np.where(is_visible, np.where(is_lateral, 1, 0.1), 0.05)
    equations = np.column_stack([2 * points, np.ones(len(points))]) * weights[:, None]
    x, y, offset = np.linalg.lstsq(equations, np.square(points).sum(axis=1) * weights)[0]
    radius = max(math.sqrt(offset + x * x + y * y), 0.98 * width / 2)
    return Ellipse((limbus.center[0] + x, limbus.center[1] + y), (radius, radius), 0)


def _add_outlines(label: IrisLabel, prediction: np.void) -> IrisLabel:
    pupil, limbus = (Ellipse.from_shape_matrix(*row) for row in prediction["ellipses"].tolist())
    pupil_confidence, limbus_confidence = prediction["confidences"]
    if label.limbus is None and limbus_confidence > THRESHOLDS.limbus_confidence:
        label = replace(label, limbus=limbus.sample_outline(OUTLINE_POINTS))
    min_ratio, max_ratio = THRESHOLDS.pupil_ratio
    is_plausible = (
        min_ratio < pupil.radius / limbus.radius < max_ratio
        and math.dist(pupil.center, limbus.center) < THRESHOLDS.pupil_offset * limbus.radius
    )
    if (
        label.pupil is not None
        or pupil_confidence < THRESHOLDS.pupil_confidence
        or not is_plausible
    ):
        return label
    label = replace(label, pupil=pupil.sample_outline(OUTLINE_POINTS))
    if not label.covers_pupil:
        return label
    y, x = np.nonzero(label.disc)
    distances = (pupil.compute_normalized_radius(x, y) - 1) * pupil.radius
    visible = label.disc.copy()
    visible[y, x] = visible[y, x] * (distances + 0.5).clip(0, 1)
    return replace(label, visible=visible, covers_pupil=False)
