"""One model's part of report.html: its sorted scores, and its best and worst images."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import mask_to_uint8, read_image
from irisrcnn.core.resampling import limit_size, resize_image
from irisrcnn.data.samples import Sample
from irisrcnn.evaluation.captures import Source
from irisrcnn.evaluation.metrics import Row
from irisrcnn.evaluation.publishing.charts import escape_label
from irisrcnn.eye.results import Segmentation

# The maximum length of an overlay's longer side, in pixels.
_MAX_TILE_SIZE = 400
# Indices into the images sorted by descending F1.
_RANKS = {"Best": 0, "Second best": 1, "Second worst": -2, "Worst": -1}


@dataclass(frozen=True)
class ScoredModel:
    """A model with its per-image scores.

    Attributes:
        title: The model's name in the report.
        source: Gives the model's irises for a sample.
        tests: Each test set's samples with their metrics, by name.
        activations: Gives a deep layer's activation map for a sample, if the model is in PyTorch.
    """

    title: str
    source: Source
    tests: Mapping[str, Sequence[tuple[Sample, Row]]]
    activations: Callable[[Sample], np.ndarray] | None = None


class Example(NamedTuple):
    """A captioned RGB `image` of the sample `name`. It is None if the sample is unreadable."""

    caption: str
    name: str
    image: np.ndarray | None


def plot_sorted_scores(model: ScoredModel) -> dict[str, Figure]:
    """Plot the sorted F1 of each image, and of each subject in the test sets that have subject ids.

    Returns:
        The plots by x-axis label.
    """
    curves: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for test, scored_samples in model.tests.items():
        curves["Images, worst first"][test] = [row["f1"] for _, row in scored_samples]
        if all(sample.has_subject_id for sample, _ in scored_samples):
            scores_by_subject = defaultdict(list)
            for sample, row in scored_samples:
                scores_by_subject[sample.subject_key].append(row["f1"])
            curves["People, worst first"][test] = list(map(fmean, scores_by_subject.values()))

    plots = {}
    for x_label, scores_by_test in curves.items():
        figure = plots[x_label] = Figure((5, 3 + 0.2 * len(scores_by_test)), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel="F1")
        axes.locator_params("x", integer=True)
        for test, scores in scores_by_test.items():
            color = f"C{list(model.tests).index(test) % 10}"
            axes.plot(range(1, len(scores) + 1), sorted(scores), f"{color}.-", markersize=4)
        labels = list(map(escape_label, scores_by_test))
        figure.legend(axes.lines, labels, loc="outside lower center", fontsize="small")
    return plots


def draw_examples(model: ScoredModel, test: str) -> Iterator[Example]:
    """Yield overlays of the two best and two worst images of a test set, and an activation map."""
    ranked = sorted(model.tests[test], key=lambda pair: -pair[1]["f1"])
    for rank_name, index in _RANKS.items():
        if rank_name.startswith("Second") and len(ranked) < len(_RANKS):
            continue
        sample, row = ranked[index]
        overlay = None
        # An unreadable image or a missing prediction scores 0, so it is among the worst.
        with suppress(IrisError):
            overlay = _draw_overlay_with_label(model.source, sample)
        yield Example(f"{rank_name}: F1 {row['f1']:.1f}", sample.name, overlay)
    if model.activations:
        sample, heat_map = ranked[0][0], None
        with suppress(IrisError):
            heat_map = _draw_heat_map(model.activations(sample))
        yield Example("res4 activations on the best", sample.name, heat_map)


def _draw_overlay_with_label(source: Source, sample: Sample) -> np.ndarray:
    overlay = Segmentation(read_image(sample.image), source.find_irises(sample)).draw_overlay()
    size = limit_size((overlay.shape[1], overlay.shape[0]), _MAX_TILE_SIZE)
    label = resize_image(mask_to_uint8(sample.read_mask()), size) // 128
    contours = cv2.findContours(label, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    return cv2.drawContours(resize_image(overlay, size), contours, -1, (255, 255, 255))


def _draw_heat_map(activations: np.ndarray) -> np.ndarray:
    levels = cv2.normalize(activations, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA)[..., ::-1]
