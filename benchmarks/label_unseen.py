"""Write model-labelled masks of the unseen cameras with SAM 2.1: 2 is iris and 3 is pupil.

Needs the `label` extra. Check the overlays that are written beside the masks.
"""

from pathlib import Path

import click
import cv2
import numpy as np
import torch
from transformers import Sam2Model, Sam2Processor

from benchmarks import unseen
from irisrcnn.core.images import to_rgb, write_png
from irisrcnn.eye.results import IRIS, PUPIL

_MODEL_NAME = "facebook/sam2.1-hiera-tiny"
_INPUT_SIZE = 1024
# Height of an eye's strip, in iris widths.
_STRIP_HEIGHT = 1.6


def stack_eye_strips(item: unseen.PromptedImage) -> tuple[np.ndarray, list[np.ndarray]]:
    """Stack one magnified strip per eye, so that the eyes of a face share one encoder pass.

    Returns the 1024 x 1024 RGB mosaic, and the 2 x 3 transform from the image into each strip.
    """
    image, strip_height = to_rgb(item.image), _INPUT_SIZE // len(item.iris_boxes)
    strips, transforms = [], []
    for index, (x0, y0, x1, y1) in enumerate(item.iris_boxes):
        scale = strip_height / (_STRIP_HEIGHT * (x1 - x0))
        shift = (_INPUT_SIZE - scale * (x0 + x1)) / 2, (strip_height - scale * (y0 + y1)) / 2
        transform = np.column_stack([scale * np.eye(2), shift])
        strip = cv2.warpAffine(
            image,
            transform,
            (_INPUT_SIZE, strip_height),
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        )
        stretched = np.interp(strip, np.percentile(strip, (0.5, 97)), (0, 255))
        strips.append(stretched.astype(np.uint8))
        transform[1, 2] += strip_height * index
        transforms.append(transform)
    return np.vstack(strips), transforms


def fill_convex_hull(mask: np.ndarray) -> np.ndarray:
    """Fill the hull of the largest component: SAM omits glints, which other labels include."""
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    hull = cv2.convexHull(max(contours, key=cv2.contourArea))
    return cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), hull, 1) > 0


@torch.inference_mode()
def predict_labels(
    model: Sam2Model, processor: Sam2Processor, item: unseen.PromptedImage
) -> np.ndarray:
    """Return the H x W uint8 label map of `item`, with the values IRIS and PUPIL."""
    mosaic, transforms = stack_eye_strips(item)
    prompts, prompt_boxes = [], []
    for value, boxes in ((IRIS, item.iris_boxes), (PUPIL, item.pupil_boxes)):
        for transform, box in zip(transforms, boxes, strict=False):
            corners = np.reshape(box, (1, 2, 2)).astype(float)
            prompt_boxes.append(cv2.transform(corners, transform).ravel().tolist())
            prompts.append((value, transform))
    inputs = processor(images=mosaic, input_boxes=[prompt_boxes], return_tensors="pt")
    all_logits = model(**inputs, multimask_output=False).pred_masks[0, :, 0].numpy()
    labels = np.zeros(item.image.shape[:2], np.uint8)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for (value, transform), logits in zip(prompts, all_logits, strict=True):
        logits = cv2.resize(logits, (_INPUT_SIZE, _INPUT_SIZE))
        logits = cv2.warpAffine(logits, transform, labels.shape[::-1], flags=flags)
        labels[fill_convex_hull(logits > 0)] = value
    return labels


def draw_label_outlines(item: unseen.PromptedImage, labels: np.ndarray) -> np.ndarray:
    """Return the mosaic of `item` with the outlines of the label map `labels`."""
    mosaic, transforms = stack_eye_strips(item)
    for transform in transforms:
        for value in (IRIS, PUPIL):
            mask = (labels >= value).view(np.uint8)
            for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
                cv2.polylines(mosaic, [cv2.transform(contour, transform)], True, (255, 60, 60), 3)
    return mosaic


@click.command(help=__doc__)
@click.argument("sources", nargs=-1, type=click.Choice(unseen.SOURCES))
@click.option(
    "-o", "--output", "output_directory", type=Path, default=unseen.DEFAULT_LABEL_DIRECTORY
)
def main(sources: tuple[str, ...], output_directory: Path) -> None:
    model = Sam2Model.from_pretrained(_MODEL_NAME)
    processor = Sam2Processor.from_pretrained(_MODEL_NAME)
    for source in sources or unseen.SOURCES:
        for item in unseen.read_prompted_images(source):
            labels = predict_labels(model, processor, item)
            write_png(output_directory / item.name, labels)
            write_png(output_directory / "overlays" / item.name, draw_label_outlines(item, labels))
            click.echo(item.name)
