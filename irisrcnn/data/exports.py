"""Turns the drawings of a labelling tool's export into a dataset."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from irisrcnn.core.errors import IrisError
from irisrcnn.core.text import format_count
from irisrcnn.data.image_finder import ImageFinder
from irisrcnn.data.mask_files import read_upright_size
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.subjects import infer_subjects
from irisrcnn.labelling.draft_names import is_draft_name, is_unchanged
from irisrcnn.labelling.drawings import CHECKED, Drawing, check_unique
from irisrcnn.labelling.exports import translate_parse_errors
from irisrcnn.labelling.layers import LayerResolver
from irisrcnn.labelling.segmentations import Size

logger = logging.getLogger(__name__)


def convert_drawings(
    source: Path, drawings: Sequence[Drawing], finder: ImageFinder, iris_label: str = ""
) -> Dataset:
    """Return the dataset of an export.

    An image is labelled if it has an iris that is not an unchanged draft, or if it was confirmed.

    Args:
        source: The export's path, which becomes the dataset's name.
        drawings: The export's content.
        finder: Locates the images.
        iris_label: As for `LayerResolver`.

    Raises:
        IrisError: An image is missing, or a label would be misread.
    """
    with translate_parse_errors(source):
        resolver = LayerResolver(drawings, iris_label)
        names = [drawing.name.replace("\\", "/") for drawing in drawings]
        still_names = [n for n, d in zip(names, drawings, strict=True) if not d.is_video_frame]
        check_unique("image", still_names)
        labelled, unlabelled, still_files = [], [], []
        confirmed_count = untouched_count = 0
        for drawing, name, subject in zip(drawings, names, infer_subjects(names), strict=True):
            subject = drawing.subject or subject
            is_unchanged_draft = _is_unchanged_draft(name, drawing, resolver)
            confirmed_count += is_unchanged_draft and drawing.is_confirmed
            untouched_count += is_unchanged_draft and not drawing.is_confirmed
            if _is_labelled(drawing, resolver, is_unchanged_draft):
                image = finder.find_image(name, drawing.directory)
                labelled.append(_create_sample(name, image, subject, drawing, resolver))
            else:
                image = drawing.directory / name
                unlabelled.append(Sample(name, image, (), subject))
            if not drawing.is_video_frame:
                still_files.append(str(image))
        check_unique("image", still_files)
        if untouched_count and not labelled:
            raise IrisError(
                f"its {untouched_count} labels are the model's draft, unchanged. Correct them or "
                f"mark them '{CHECKED}'; after CVAT or Label Studio, give the exported file"
            )
    if untouched_count:
        message = "%s: %s counted as unlabelled: the model's draft, unchanged and not '%s'"
        logger.warning(message, source, format_count(untouched_count, "image"), CHECKED)
    if confirmed_count:
        message = "%s: %s confirmed with the model's draft unchanged"
        logger.warning(message, source, format_count(confirmed_count, "image"))
    if resolver.unused_labels:
        message = "%s: labels that are drawn but not used: %s"
        logger.warning(message, source, ", ".join(sorted(resolver.unused_labels)))
    return Dataset(str(source), tuple(labelled), unlabelled=tuple(unlabelled))


def _is_labelled(drawing: Drawing, resolver: LayerResolver, is_unchanged_draft: bool) -> bool:
    if resolver.select_shapes(drawing, "iris"):
        return drawing.is_confirmed or not is_unchanged_draft
    # A confirmed image without an iris shape has an empty mask. If it has a pupil or an unknown
    # label (possibly a typo), its iris was probably not drawn, so it counts as unlabelled.
    layers = {resolver.get_layer(shape) for shape in drawing.shapes}
    return drawing.is_confirmed and layers <= {"sclera", "background"}


def _is_unchanged_draft(name: str, drawing: Drawing, resolver: LayerResolver) -> bool:
    if not is_draft_name(name):
        return False
    outlines: list[tuple[str, Any]] = []
    for shape in drawing.shapes:
        layer = resolver.get_layer(shape)
        if layer and isinstance(shape.segmentation, dict):
            return False
        if layer and shape.segmentation:
            outlines += [(layer, polygon) for polygon in shape.segmentation]
    return bool(outlines) and is_unchanged(name, outlines)


def _create_sample(
    name: str, image: Path, subject: str, drawing: Drawing, resolver: LayerResolver
) -> Sample:
    size = drawing.size
    # An unreadable image is reported where it is used.
    with suppress(IrisError):
        size = read_upright_size(image)
    if resolver.select_shapes(drawing, "iris"):
        _check_size(drawing.size, size, image)
    iris, pupil, sclera = resolver.resolve_layers(drawing, size)
    return Sample(name, image, iris, subject, pupil_regions=pupil, sclera_regions=sclera)


def _check_size(declared: Size, actual: Size, image: Path) -> None:
    if not all(declared) or declared == actual:
        return
    remedy = "use the images that were labelled"
    if declared == actual[::-1]:
        remedy = "the labels may ignore its EXIF rotation; save it upright, and label it again"
    raise IrisError(
        f"size mismatch: {image.name} is listed as {declared[0]}x{declared[1]} but is "
        f"{actual[0]}x{actual[1]}; {remedy}"
    )
