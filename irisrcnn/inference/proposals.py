"""The steps around the two networks: peaks, non-maximum suppression (NMS) and crops.

They repeat in NumPy what `modeling.compact.graphs` does in PyTorch, and the export checks that both
agree. A model without batched stages (R101, or a file of an earlier release) runs whole in
`detect_proposals`, and its proposals are already segmented.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import cv2
import numpy as np

from irisrcnn.core.regions import Box
from irisrcnn.core.resampling import limit_size, resize_image
from irisrcnn.eye.results import Iris
from irisrcnn.inference.batching import Outputs, Request, Task
from irisrcnn.inference.decoding import decode_iris, decode_outputs
from irisrcnn.inference.network import Network, Stage
from irisrcnn.models.info import ModelInfo
from irisrcnn.models.stages import CONTEXT_STRIDE, DETECTOR_STRIDE

# The maximum number of irises in one frame's result.
MAX_IRISES = 100
# Leaves capacity for false proposals beside MAX_IRISES true ones.
_MAX_PROPOSALS = 2 * MAX_IRISES
# NMS drops a box whose intersection over union with a better box exceeds this.
NMS_THRESHOLD = 0.3
# The side of a box whose predicted log size is 0, in thumbnail pixels.
_ANCHOR_SIZE = 48.0


@dataclass(eq=False)
class View:
    """A region of a frame that the detector runs on.

    Attributes:
        grey: The whole frame, uint8 H x W.
        box: The region, in frame pixels.
        pixels: Its contents, at the resolution that crops are taken from.
        is_truncated: Whether a detection pass on it reached the model's limit of proposals.
    """

    grey: np.ndarray
    box: Box
    pixels: np.ndarray
    is_truncated: bool = False

    @classmethod
    def from_box(cls, info: ModelInfo, grey: np.ndarray, source: np.ndarray, box: Box) -> "View":
        """Cut `box` out of `source`, which is the frame in grey, in RGB, or one of its channels."""
        x0, y0, x1, y1 = box
        pixels = np.ascontiguousarray(source[y0:y1, x0:x1])
        if "detail" in info.interface.inputs:
            pixels = resize_image(pixels, limit_size((x1 - x0, y1 - y0), info.detail_side))
        return cls(grey, box, pixels)


@dataclass(eq=False)
class Proposal:
    """A possible iris.

    Attributes:
        center: (x, y) in frame pixels.
        diameter: The longer side of its box, in frame pixels.
        objectness: The detector's probability that it is an iris.
        face: 2 x 2, the offsets to the other eye and down the face, if the model predicts them.
        source: What the heads need, or the iris itself if it is already segmented.
    """

    center: tuple[float, float]
    diameter: float
    objectness: float
    face: np.ndarray | None
    source: "Region | Iris" = field(repr=False)

    @classmethod
    def from_iris(cls, iris: Iris) -> "Proposal":
        """Wrap a segmented iris. Its score serves as the objectness."""
        face = iris.shapes.face if iris.shapes else None
        return cls(iris.box_center, max(iris.patch.shape), iris.score, face, iris)


@dataclass(eq=False)
class Region:
    """The heads' input for one proposal.

    Attributes:
        view: Where it was detected.
        features: The detector's C x h x w features of `view`.
        window: The area to crop: x0, y0, x1, y1 as fractions of `view`.
    """

    view: View
    features: np.ndarray
    window: np.ndarray


def detect_proposals(
    network: Network, views: Sequence[View], stage: Stage, zoom: float
) -> Task[list[list[Proposal]]]:
    """Find the proposals of each of `views`, best first. `zoom` scales the thumbnails' sides."""
    info = network.info
    replies = yield [Request(stage, info.build_inputs(view.pixels, zoom)) for view in views]
    convert_outputs = _select_peaks if network.crop_size else _wrap_irises
    return [convert_outputs(info, *pair) for pair in zip(views, replies, strict=True)]


def segment_proposals(network: Network, proposals: Sequence[Proposal]) -> Task[list[Iris | None]]:
    """Run the heads on `proposals`. The result has None for each one that they reject."""
    pending = [proposal for proposal in proposals if isinstance(proposal.source, Region)]
    irises: dict[Proposal, Iris | None] = {}
    for proposal, outputs in zip(pending, (yield from _run_heads(network, pending)), strict=True):
        view = cast(Region, proposal.source).view
        irises[proposal] = decode_iris(outputs, network.info, view.grey, view.box)
    return [irises.get(proposal, cast(Iris, proposal.source)) for proposal in proposals]


def refit_proposal(
    info: ModelInfo, proposal: Proposal, iris: Iris, tolerance: float
) -> Proposal | None:
    """Give `proposal` the window of a box that fits the limbus of its segmented `iris`.

    Returns:
        None if both sides of its window are within the factor `tolerance` of that already, or the
        model cannot segment a given window.
    """
    region, limbus = proposal.source, iris.shapes.limbus.ellipse if iris.shapes else None
    if limbus is None or not isinstance(region, Region):
        return None
    major, minor = limbus.axes
    cos, sin = math.cos(math.radians(limbus.angle)), math.sin(math.radians(limbus.angle))
    radii = np.array([math.hypot(major * cos, minor * sin), math.hypot(major * sin, minor * cos)])
    left, top, right, bottom = region.view.box
    thumbnail_size = _get_thumbnail_size(region.features)
    scales = np.divide(thumbnail_size, (right - left, bottom - top))
    x, y = ((np.subtract(limbus.center, (left, top)) + 0.5 - radii) * scales).tolist()
    width, height = (2 * radii * scales).tolist()
    window = _compute_window(info, (x, y, width, height), thumbnail_size)
    ratios = (window[2:] - window[:2]) / (region.window[2:] - region.window[:2])
    if ratios.max() < tolerance and ratios.min() > 1 / tolerance:
        return None
    return replace(proposal, source=replace(region, window=window))


def compute_outputs(network: Network, grey: np.ndarray) -> Task[list[np.ndarray]]:
    """Compute the single-image graph's outputs for an H x W frame through the batched stages.

    The list is empty if there is no proposal.
    """
    view = View.from_box(network.info, grey, grey, (0, 0, grey.shape[1], grey.shape[0]))
    (proposals,) = yield from detect_proposals(network, [view], "frame", zoom=1)
    detections = yield from _run_heads(network, proposals)
    names = network.info.interface.outputs if detections else ()
    return [np.array([outputs[name] for outputs in detections]) for name in names]


def _run_heads(
    network: Network, proposals: Sequence[Proposal]
) -> Task[list[dict[str, np.ndarray]]]:
    regions = cast(list[Region], [proposal.source for proposal in proposals])
    replies = yield [_build_heads_request(region, network.crop_size) for region in regions]
    return list(map(_assemble_outputs, proposals, regions, replies))


def _wrap_irises(info: ModelInfo, view: View, outputs: Outputs) -> list[Proposal]:
    """Decode a single-image graph's `outputs` to proposals that are already segmented."""
    is_full = info.interface.per_iris and len(outputs[1]) >= info.max_detections
    view.is_truncated |= is_full and bool(outputs[1].min() >= info.score_threshold)
    return [Proposal.from_iris(iris) for iris in decode_outputs(outputs, info, view.grey, view.box)]


def _select_peaks(info: ModelInfo, view: View, outputs: Outputs) -> list[Proposal]:
    """Convert the 3 x 3 local maxima of the detector's objectness to proposals, after NMS."""
    features, predictions = outputs
    logits = predictions[0]
    # A score is sqrt(objectness * class probability), so a lower objectness is never reported.
    min_objectness = max(info.score_threshold**2, 1e-6)
    is_peak = logits >= cv2.dilate(logits, None)
    is_peak &= logits >= math.log(min_objectness / max(1 - min_objectness, 1e-6))
    rows, columns = np.nonzero(is_peak)
    peak_values = predictions[:, rows, columns].T.tolist()
    peaks = sorted(zip(peak_values, columns.tolist(), rows.tolist(), strict=True), reverse=True)
    view.is_truncated |= len(peaks) > _MAX_PROPOSALS
    boxes = [_decode_box(column, row, *values[1:5]) for values, column, row in peaks]
    kept_indices: Sequence[int] = range(len(peaks))[:_MAX_PROPOSALS]
    if len(peaks) > 1:
        ranks = [len(peaks) - index for index in kept_indices]
        kept_indices = cv2.dnn.NMSBoxes(boxes[:_MAX_PROPOSALS], ranks, 0, NMS_THRESHOLD)

    left, top, right, bottom = view.box
    thumbnail_size = _get_thumbnail_size(features)
    scale_x, scale_y = (right - left) / thumbnail_size[0], (bottom - top) / thumbnail_size[1]
    proposals = []
    for index in kept_indices:
        values, (x, y, width, height) = peaks[index][0], boxes[index]
        center = left + (x + width / 2) * scale_x - 0.5, top + (y + height / 2) * scale_y - 0.5
        diameter = max(width * scale_x, height * scale_y)
        face = np.array(values[5:], np.float32).reshape(2, 2) if values[5:] else None
        region = Region(view, features, _compute_window(info, boxes[index], thumbnail_size))
        proposals.append(Proposal(center, diameter, _compute_sigmoid(values[0]), face, region))
    return proposals


def _get_thumbnail_size(features: np.ndarray) -> tuple[int, int]:
    return DETECTOR_STRIDE * features.shape[2], DETECTOR_STRIDE * features.shape[1]


def _decode_box(
    column: int, row: int, dx: float, dy: float, log_width: float, log_height: float
) -> tuple[float, float, float, float]:
    """Convert a cell's regression outputs to x, y, width and height in thumbnail pixels."""
    width = _ANCHOR_SIZE * math.exp(min(max(log_width, -4), 3))
    height = _ANCHOR_SIZE * math.exp(min(max(log_height, -4), 3))
    center_x = DETECTOR_STRIDE * (column + 0.5 + 2 * dx)
    center_y = DETECTOR_STRIDE * (row + 0.5 + 2 * dy)
    return center_x - width / 2, center_y - height / 2, width, height


def _compute_window(
    info: ModelInfo, box: tuple[float, float, float, float], thumbnail_size: tuple[int, int]
) -> np.ndarray:
    """Enlarge `box` as `CompactRCNN.compute_windows` does, in fractions of the thumbnail."""
    x, y, width, height = box
    margin = 0.61 if "maps" in info.interface.outputs else 0.58
    radius_x = margin * max(width, 0.7 * height) + 1.5
    radius_y = margin * max(height, 0.7 * width) + 1.5
    x, y = x + width / 2, y + height / 2
    return np.array([x - radius_x, y - radius_y, x + radius_x, y + radius_y]) / (thumbnail_size * 2)


def _build_heads_request(region: Region, crop_size: int) -> Request:
    image = crop_pixels(region.view.pixels, region.window, crop_size)
    context = crop_features(region.features, region.window, crop_size // CONTEXT_STRIDE)
    return Request("heads", {"image": image, "context": context})


def crop_pixels(pixels: np.ndarray, window: np.ndarray, size: int) -> np.ndarray:
    """Sample `window`, in fractions of the H x W `pixels`, bilinearly as size x size float32."""
    height, width = pixels.shape
    left, top, right, bottom = (window * (width, height, width, height)).tolist()
    # Only the pixels that are sampled are converted to float.
    x0 = min(max(math.floor(left) - 1, 0), width - 1)
    y0 = min(max(math.floor(top) - 1, 0), height - 1)
    x1, y1 = max(math.ceil(right), x0) + 1, max(math.ceil(bottom), y0) + 1
    patch = pixels[y0:y1, x0:x1].astype(np.float32)
    step_x, step_y = (right - left) / size, (bottom - top) / size
    to_patch = np.array(
        [[step_x, 0, left + step_x / 2 - 0.5 - x0], [0, step_y, top + step_y / 2 - 0.5 - y0]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        patch, to_patch, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def crop_features(features: np.ndarray, window: np.ndarray, size: int) -> np.ndarray:
    """Sample `window`, in fractions of C x h x w `features`, bilinearly as C x size x size."""
    left, top, right, bottom = window.tolist()
    row_weights = _compute_interpolation_matrix(top, bottom, features.shape[1], size)
    column_weights = _compute_interpolation_matrix(left, right, features.shape[2], size)
    return row_weights @ features @ column_weights.T


def _compute_interpolation_matrix(start: float, end: float, length: int, size: int) -> np.ndarray:
    """Compute the size x length weights that sample an axis between the fractions start and end."""
    step = (end - start) * length / size
    first = start * length + step / 2 - 0.5
    positions = [[min(max(first + index * step, 0), length - 1)] for index in range(size)]
    distances = np.abs(np.arange(length, dtype=np.float32) - np.array(positions, np.float32))
    return np.maximum(1 - distances, 0)


def _assemble_outputs(proposal: Proposal, region: Region, reply: Outputs) -> dict[str, np.ndarray]:
    """Name one crop's outputs as the single-image graph does."""
    class_logit, maps, *shapes = reply
    score = math.sqrt(proposal.objectness * _compute_sigmoid(class_logit.item()))
    outputs = {"windows": region.window, "scores": np.array(score), "logits": maps[0]}
    if shapes:
        # A copy, so that a result does not keep its whole batch in memory.
        outputs["maps"] = maps.copy()
        outputs["logits"] = np.minimum(maps[0], -maps[1])
        outputs["ellipses"], outputs["confidences"] = shapes
    if proposal.face is not None:
        outputs["faces"] = proposal.face.ravel()
    return outputs


def _compute_sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)
