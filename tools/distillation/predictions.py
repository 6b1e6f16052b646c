"""Running a model on a set's images."""

from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import torch
from torchvision.ops import nms

from irisrcnn.core.files import replace_atomically
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.parallel import count_usable_cores, map_forked
from irisrcnn.core.regions import compute_padded_box
from irisrcnn.core.resampling import resize_image
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.modeling import CompactRCNN
from irisrcnn.modeling.compact.batches import crop_frames
from irisrcnn.modeling.precision import mixed_precision
from tools.distillation.labelled_sets import LOGIT_SCALE, PREDICTION, UnlabelledSet

_IMAGES_PER_BATCH = 48


@torch.no_grad()
def write_predictions(
    model: CompactRCNN, dataset: Dataset, search: UnlabelledSet | None, path: Path
) -> None:
    """Save a PREDICTION per iris to `path`: for each labelled one, or those that `search` finds."""
    names, parts = [], []
    loaded = map_forked(_read_sample, dataset.samples, count_usable_cores())
    for batch in batched(zip(dataset.samples, loaded, strict=True), _IMAGES_PER_BATCH):
        images, boxes = zip(*(image_and_boxes for _, image_and_boxes in batch), strict=True)
        if search:
            boxes = _find_irises(model, images, search)
        indices = [index for index, image_boxes in enumerate(boxes) for _ in image_boxes]
        if indices:
            names += [batch[index][0].name for index in indices]
            parts.append(_refine_irises(model, [images[i] for i in indices], np.vstack(boxes)))
    with replace_atomically(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, sample_names=names, predictions=np.concatenate(parts))


def _read_sample(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    boxes = [compute_padded_box(iris.disc, 0) for iris in sample.read_annotation().irises]
    return read_image(sample.image), np.reshape(boxes, (-1, 4))


def _find_irises(
    model: CompactRCNN, images: tuple[np.ndarray, ...], search: UnlabelledSet
) -> tuple[np.ndarray, ...]:
    """Per image, the boxes of the plausibly sized proposals that the ROI heads score highest."""
    device = model.shapes.powers.device
    greys, proposals = [to_grey(image) for image in images], []
    for width in search.thumbnail_widths:
        size = width, 16 * round(width * greys[0].shape[0] / greys[0].shape[1] / 16)
        thumbnails = torch.tensor(np.array([resize_image(grey, size) for grey in greys]))
        _, peaks, boxes, _ = model.proposal_generator(
            model.backbone(thumbnails[:, None].to(device))
        )
        boxes = boxes / boxes.new_tensor(size * 2)
        diameters = boxes[..., 2] - boxes[..., 0] - 2 / width
        is_plausible = (diameters > search.diameters[0]) & (diameters < search.diameters[1])
        best = (peaks - 50 * ~is_plausible).topk(search.iris_count + 1).indices
        proposals.append(boxes.take_along_dim(best[..., None], dim=1).cpu().numpy())
    sizes = np.array([grey.shape[::-1] * 2 for grey in greys])
    boxes = np.concatenate(proposals, axis=1) * sizes[:, None]
    repeated = [grey for grey in greys for _ in range(boxes.shape[1])]
    predictions = _predict_irises(model, repeated, boxes.reshape(-1, 4), use_all_views=False)

    selected = []
    for rows, size in zip(predictions.reshape(len(images), -1), sizes, strict=True):
        limbus_boxes = _get_limbus_boxes(rows)
        diameters = (limbus_boxes[:, 2:] - limbus_boxes[:, :2]).max(axis=1) / size[0]
        is_plausible = (diameters > search.diameters[0]) & (diameters < search.diameters[1])
        limbus_boxes, scores = limbus_boxes[is_plausible], rows["score"][is_plausible]
        ranking = nms(torch.tensor(limbus_boxes), torch.tensor(scores), 0.05).numpy()
        selected.append(limbus_boxes[ranking[: search.iris_count]])
    return tuple(selected)


def _refine_irises(model: CompactRCNN, images: list[np.ndarray], boxes: np.ndarray) -> np.ndarray:
    """Predict twice, the second time in a window around the first limbus."""
    limbus_boxes = _get_limbus_boxes(_predict_irises(model, images, boxes, use_all_views=False))
    is_near = np.abs(limbus_boxes - boxes).max(axis=1) < 0.6 * (boxes[:, 2] - boxes[:, 0])
    boxes = np.where(is_near[:, None], limbus_boxes, boxes)
    return _predict_irises(model, images, boxes, use_all_views=True)


def _predict_irises(
    model: CompactRCNN, images: list[np.ndarray], boxes: np.ndarray, use_all_views: bool
) -> np.ndarray:
    """A PREDICTION per image and box. `use_all_views` averages over grey and the red channel, in
    which a brown iris shows its pupil best, and over their mirror images."""
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 2)
    longer_sides = sizes.max(axis=1, keepdims=True)
    half_sizes = 0.61 * np.maximum(sizes, 0.7 * longer_sides) + 0.07 * longer_sides
    windows = np.hstack([centers - half_sizes, centers + half_sizes])
    crops = [_crop_window(*pair, model.crop_size) for pair in zip(images, windows, strict=True)]
    views = [[to_grey(crop) for crop in crops]]
    if use_all_views:
        views.append([np.atleast_3d(crop)[..., 0] for crop in crops])
    pixels = torch.tensor(np.array(views), device=model.shapes.powers.device).float()[:, :, None]

    pooled = _pool_context(model, images, windows)
    outputs = []
    for view in pixels:
        for flipped_axes in ([], [-1]) if use_all_views else ([],):
            with mixed_precision(model, True):
                decoded = model.roi_heads(view.flip(flipped_axes), pooled.flip(flipped_axes))
            confidences = model.shapes(decoded).logits.sigmoid()
            outputs.append(
                (decoded.maps.flip(flipped_axes), confidences, decoded.classes.sigmoid())
            )
    maps, confidences, scores = (
        torch.stack(part).mean(dim=0) for part in zip(*outputs, strict=True)
    )
    ellipses = model.shapes(decoded._replace(maps=maps)).ellipses.cpu().numpy()

    width, height = 2 * half_sizes.T
    scales = np.column_stack([width, height, width * width, width * height, height * height])
    predictions = np.zeros(len(boxes), PREDICTION)
    predictions["window"] = windows
    disc_logits = torch.minimum(maps[:, 0], maps[:, 2] + 2) * LOGIT_SCALE
    predictions["disc_logits"] = disc_logits.round().clamp(-64, 64).cpu().numpy()
    predictions["ellipses"] = ellipses * scales[:, None]
    predictions["ellipses"][..., :2] += windows[:, None, :2] - 0.5
    predictions["confidences"], predictions["score"] = (
        confidences.cpu().numpy(),
        scores.cpu().numpy(),
    )
    return predictions


def _pool_context(
    model: CompactRCNN, images: list[np.ndarray], windows: np.ndarray
) -> torch.Tensor:
    """The detector's features in each window, from a thumbnail of twice the window's size."""
    margins = (windows[:, 2:] - windows[:, :2]) / 2
    contexts = windows + np.hstack([-margins, margins])
    crops = [to_grey(_crop_window(*pair, 128)) for pair in zip(images, contexts, strict=True)]
    thumbnails = np.array([resize_image(crop, (64, 64)) for crop in crops])
    features = model.backbone(torch.tensor(thumbnails, device=model.shapes.powers.device)[:, None])
    central_half = features.new_tensor([0.25, 0.25, 0.75, 0.75]).expand(len(features), 4)
    return crop_frames(features, central_half, model.crop_size // 16)


def _crop_window(image: np.ndarray, window: np.ndarray, size: int) -> np.ndarray:
    steps = (window[2:] - window[:2]) / size
    matrix = np.column_stack([np.diag(steps), window[:2] + steps / 2 - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _get_limbus_boxes(predictions: np.ndarray) -> np.ndarray:
    limbi = predictions["ellipses"][:, 1]
    centers, half_sizes = limbi[:, :2] + 0.5, np.sqrt(limbi[:, [2, 4]])
    return np.hstack([centers - half_sizes, centers + half_sizes])
