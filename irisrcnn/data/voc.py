"""Class masks in the directory layout of Pascal VOC, as CVAT, Datumaro and labelme write it."""

import logging
from pathlib import Path

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import walk_files
from irisrcnn.core.image_files import open_image
from irisrcnn.data.catalog import LabelValues
from irisrcnn.data.image_finder import ImageFinder
from irisrcnn.data.mask_files import read_mask
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.subjects import infer_subjects
from irisrcnn.labelling.drawings import map_labels_to_layers, normalize_label

logger = logging.getLogger(__name__)
# In search order: older versions of labelme keep PNGs in the first, and arrays in the second.
CLASS_DIRECTORIES = ("SegmentationClassPNG", "SegmentationClass")
_CLASS_FILES = ("labelmap.txt", "class_names.txt")
_RESERVED_CLASSES = ("background", "_background_", "ignored", "__ignore__")


def read_voc(mask_directory: Path, finder: ImageFinder, iris_value: str) -> Dataset:
    """Return the dataset whose class masks are in `mask_directory`.

    A mask without an iris is unlabelled, because CVAT writes a blank one for an unopened image.
    `iris_value` is the iris's class name, number or colour, or "" to use the class "iris".
    """
    root = mask_directory.parent
    files = [file for file in walk_files(mask_directory) if file.suffix.lower() == ".png"]
    names = [file.relative_to(mask_directory).as_posix() for file in files]
    classes = _read_classes(root, files[0]) if files else {}
    values, unused_classes = {"iris": iris_value}, {}
    if classes and normalize_label(iris_value) in ("", *map(normalize_label, classes)):
        try:
            layers = map_labels_to_layers(classes, iris_value)
        except IrisError as error:
            raise IrisError(f"{root}: {error}") from None
        values = {layer: classes[label] for label, layer in layers.items()}
        unused_classes = {label: value for label, value in classes.items() if label not in layers}
    labelled: list[Sample] = []
    unlabelled: list[Sample] = []
    for file, name, subject in zip(files, names, infer_subjects(names), strict=True):
        # A class without pixels in this mask counts as an unlabelled layer, not as an empty one.
        drawn = {layer: value for layer, value in values.items() if read_mask(file, value).any()}
        if "iris" in drawn:
            image = finder.find_image(name, root / "JPEGImages")
            layer_values = LabelValues(
                drawn["iris"], drawn.get("pupil", ""), drawn.get("sclera", "")
            )
            labelled.append(Sample(name, image, file, subject, drawn["iris"], layers=layer_values))
        else:
            unlabelled.append(Sample(name, file, (), subject))
    for label, value in unused_classes.items():
        if any(read_mask(file, value).any() for file in files):
            logger.warning("%s: the class '%s' is drawn, and counts as background", root, label)
    return Dataset(str(root), tuple(labelled), unlabelled=tuple(unlabelled))


def _read_classes(root: Path, example_mask: Path) -> dict[str, str]:
    """Return each class's value in the masks, by name.

    labelmap.txt has a line NAME:R,G,B:: per class, and class_names.txt just NAME.
    """
    class_files = [root / name for name in _CLASS_FILES if (root / name).is_file()]
    if not class_files:
        return {}
    with open_image(example_mask) as image:
        mode = image.mode
    classes = {}
    try:
        lines = [line.strip() for line in class_files[0].read_text("utf-8-sig").splitlines()]
        for index, line in enumerate(line for line in lines if line and line[0] != "#"):
            name, color = f"{line}:".split(":")[:2]
            rgb = bytes(map(int, color.split(","))) if color else _get_default_color(index)
            uses_colors = mode.startswith("RGB") or (mode == "P" and color)
            if name.lower() not in _RESERVED_CLASSES:
                classes[name] = f"#{rgb.hex()}" if uses_colors else str(index)
    except ValueError:
        raise IrisError(f"{class_files[0]}: expected UTF-8 lines such as iris:0,255,0::") from None
    return classes


def _get_default_color(index: int) -> bytes:
    """Return the RGB bytes of the class `index` in VOC's default palette.

    VOC distributes the bits of a class index over red, green and blue, highest bit first.
    """
    return bytes(
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(8))
        for channel in range(3)
    )
