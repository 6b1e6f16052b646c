"""Converting a scene (an image with its annotation) to the input of a model's training step."""

from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import BitMasks, Boxes, Instances

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import to_grey
from irisrcnn.core.regions import BOX_PADDING, compute_padded_box
from irisrcnn.core.resampling import resize_image
from irisrcnn.data.annotations import OUTLINE_POINTS, IrisLabel
from irisrcnn.inference.opening import compute_eye_box
from irisrcnn.modeling.compact.batches import MAX_LABELLED_IRISES, FrameBatch
from irisrcnn.modeling.fcn import MaskBatch
from irisrcnn.models.info import FACE_UNIT, ModelInfo
from irisrcnn.synthesis.noise import log_uniform
from irisrcnn.synthesis.scene import Scene

TrainingSample = FrameBatch | MaskBatch | dict[str, Any]
# Without INPUT.SCENES, the compact model's frames are this many times as wide as its thumbnails.
_FRAME_SCALE = 3


def build_sample(
    scene: Scene, cfg: CfgNode, info: ModelInfo, rng: np.random.Generator
) -> TrainingSample:
    """Convert `scene` for the model that `cfg` and `info` describe.

    Returns:
        One frame of a `FrameBatch` for the compact model, one of a `MaskBatch` for the FCN, and
        detectron2's dict of `image` and `instances` for Mask R-CNN.
    """
    scene = Scene(scene.image, scene.annotation.drop_small_irises(1))
    if "detail" in info.interface.inputs:
        return _build_frame(scene, cfg, info, rng)
    image = info.build_inputs(scene.image)["image"]
    if info.interface.colour and cfg.INPUT.FORMAT == "BGR":
        image = image[..., ::-1]
    height, width = image.shape[:2]
    irises = scene.annotation.irises
    masks = np.zeros((len(irises), height, width), bool)
    ignored = np.zeros_like(masks)
    for index, iris in enumerate(irises):
        masks[index] = resize_image(iris.visible, (width, height)) > 127
        if iris.covers_pupil:
            ignored[index] = _get_interior(masks[index])
    pixels = _to_tensor(np.atleast_3d(image).transpose(2, 0, 1))
    if not info.interface.per_iris:
        return MaskBatch(pixels, _to_tensor(masks.any(axis=0)), _to_tensor(ignored.any(axis=0)))
    boxes = Boxes(_to_tensor(_get_boxes(scene, cfg, amodal=False)))
    boxes.scale(width / scene.size[0], height / scene.size[1])
    instances = Instances(
        (height, width),
        gt_boxes=boxes,
        gt_classes=torch.zeros(len(irises), dtype=torch.int64),
        gt_masks=BitMasks(_to_tensor(masks)),
        gt_unknown=BitMasks(_to_tensor(ignored)),
    )
    return {"image": pixels, "instances": instances}


def _build_frame(
    scene: Scene, cfg: CfgNode, info: ModelInfo, rng: np.random.Generator
) -> FrameBatch:
    irises, scene_size = scene.annotation.irises, np.array(scene.size)
    if len(irises) > MAX_LABELLED_IRISES:
        raise IrisError(
            f"a training image has {len(irises)} irises, but the compact model's limit is "
            f"{MAX_LABELLED_IRISES}; crop the image"
        )
    order = rng.permutation(len(irises))
    boxes = _get_boxes(scene, cfg, cfg.MODEL.COMPACT.WHOLE_SHAPES)
    padded_boxes = np.zeros((MAX_LABELLED_IRISES, 4), np.float32)
    face_offsets = np.zeros_like(padded_boxes)
    for slot, index in enumerate(order):
        padded_boxes[slot] = boxes[index] / np.tile(scene_size, 2)
        face_offsets[slot] = _get_face_offsets(irises[index], boxes[index])

    frame_size = tuple(cfg.INPUT.SCENES.SIZE)
    if not cfg.INPUT.SCENES.ENABLED:
        frame_size = tuple(_FRAME_SCALE * side for side in info.input_size)
    grey = to_grey(scene.image)
    iris, box = (irises[order[0]], boxes[order[0]]) if irises else (None, None)
    fields = {
        "frames": resize_image(grey, (frame_size[0], frame_size[1]))[None],
        "boxes": padded_boxes,
        "box_valid": np.arange(MAX_LABELLED_IRISES) < len(irises),
        "face_offsets": face_offsets,
        **_build_roi_fields(iris, scene_size, cfg.MODEL.COMPACT.CROP_SIZE),
        **_build_opening_fields(scene, grey, iris, box, max(info.interface.opening_size, 1), rng),
    }
    return FrameBatch(**{name: _to_tensor(value) for name, value in fields.items()})


def _build_roi_fields(iris: IrisLabel | None, scene_size: np.ndarray, size: int) -> dict[str, Any]:
    layers = np.zeros((2, size, size), np.uint8)
    layer_box = np.array([0, 0, 1, 1], np.float32)
    outlines = np.zeros((2, OUTLINE_POINTS, 2), np.float32)
    outline_known = np.zeros(2, bool)
    if iris is not None:
        x0, y0, x1, y1 = box = compute_padded_box(iris.disc)
        layers[:] = [
            resize_image(layer[y0:y1, x0:x1], (size, size)) for layer in (iris.visible, iris.disc)
        ]
        layer_box[:] = box / np.tile(scene_size, 2)
        for index, points in enumerate((iris.pupil, iris.limbus)):
            if points is not None and np.isfinite(points).all():
                outlines[index], outline_known[index] = (points + 0.5) / scene_size, True
    return {
        "layers": layers,
        "layer_boxes": layer_box,
        "outlines": outlines,
        "outline_known": outline_known,
        "covers_pupil": iris is not None and iris.covers_pupil,
        "pupil_visible": iris is not None and iris.is_pupil_visible,
    }


def _build_opening_fields(
    scene: Scene,
    grey: np.ndarray,
    iris: IrisLabel | None,
    box: np.ndarray | None,
    size: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Return the `opening`, `opening_weight` and `is_eye` fields of a `FrameBatch`.

    The crop has `size` x `size` pixels, and is randomly shifted and scaled around `box`. Its
    sampling weight is 1, except 0.15 without an iris or an opening label, and 0.3 for an iris whose
    diameter is under 4% of the frame's width.
    """
    opening, known = scene.annotation.opening, np.full_like(grey, 255)
    is_eye, weight = iris is not None or opening is not None, 1.0
    if iris is None or box is None:
        center, diameter = np.divide(scene.size, 2), scene.size[0] * rng.uniform(0.15, 0.4)
        opening, weight = np.zeros_like(known), 0.15
    else:
        center, diameter = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]).max()
        if opening is None:
            # Inside the limbus, the iris's label also locates the lids.
            opening, known, weight = iris.disc, iris.disc.copy(), 0.15
            if iris.limbus is not None:
                inner = iris.limbus - 0.06 * (iris.limbus - iris.limbus.mean(axis=0))
                cv2.fillPoly(known, [inner.astype(np.int32)], 255)
        elif diameter < 0.04 * scene.size[0]:
            weight = 0.3
    x, y = center + rng.normal(0, 0.06 * diameter, 2)
    x0, y0, x1, y1 = compute_eye_box(x, y, diameter * log_uniform(rng, 0.85, 1.15), grey.shape)
    crops = [resize_image(layer[y0:y1, x0:x1], (size, size)) for layer in (grey, opening, known)]
    return {"opening": crops, "opening_weight": np.float32(weight), "is_eye": is_eye}


def _get_boxes(scene: Scene, cfg: CfgNode, amodal: bool) -> np.ndarray:
    """K x 4 boxes of the transformed masks; transforming a box by its corners would inflate it.

    An `amodal` box also contains the limbus, so it stays in position while the lids move.
    """
    padding = max(scene.size) if cfg.INPUT.WHOLE_IMAGE_BOX else BOX_PADDING
    boxes = np.zeros((len(scene.annotation.irises), 4))
    for box, iris in zip(boxes, scene.annotation.irises, strict=True):
        box[:] = compute_padded_box(iris.visible > 127, padding)
        if amodal and iris.limbus is not None:
            # An augmentation warp can move outline points far outside the frame, so they are
            # clipped.
            margin = 0.8 * (box[2:] - box[:2]).max()
            limbus = (iris.limbus + 0.5).clip(box[:2] - margin, box[2:] + margin)
            box[:2] = np.fmin(box[:2], limbus.min(axis=0))
            box[2:] = np.fmax(box[2:], limbus.max(axis=0))
    return boxes


def _get_face_offsets(iris: IrisLabel, box: np.ndarray) -> np.ndarray:
    """Return the four targets of `FaceHead` for `iris`; zeros if it has no face label."""
    if iris.face is None:
        return np.zeros(4)
    diameter = max((box[2:] - box[:2]).max() - 2 * BOX_PADDING, 1)
    # Clipped, because a box that the frame's edge truncates underestimates the diameter.
    return ((iris.face[1:] - iris.face[0]) / (FACE_UNIT * diameter)).clip(-1.4, 1.4).flatten()


def _get_interior(disc: np.ndarray) -> np.ndarray:
    """Return the pixels of `disc` beyond 30% of the largest distance from its boundary.

    If a label includes its pupil, the pupil may lie anywhere in this region.
    """
    depth = cv2.distanceTransform(np.pad(disc, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return depth > max(0.3 * depth.max(), 1)


def _to_tensor(values: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(values, order="C"))
