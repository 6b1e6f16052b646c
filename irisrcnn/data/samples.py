"""A sample (an image with its ground truth), and a dataset of samples."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import mask_to_uint8, read_image, to_grey
from irisrcnn.data.annotations import Annotation, IrisLabel
from irisrcnn.data.catalog import LabelValues
from irisrcnn.data.mask_files import read_mask, read_upright_size
from irisrcnn.data.subjects import is_subject_id, normalize_number
from irisrcnn.labelling.segmentations import (
    MaskPatch,
    decode_irises,
    decode_segmentation,
    merge_patches,
)

# File and directory names that many datasets have in common.
_GENERIC_NAME = re.compile(
    r"(pairs|data(set)?|images|annotations|labels|coco|result|export|instances_\w+|train|val|test)"
    r"(\.(csv|json|xml|zip))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sample:
    """An image with its ground truth, which is read on demand.

    Attributes:
        name: A POSIX path that is unique in the dataset.
        image: The image file.
        mask: A mask file, or one COCO segmentation per iris.
        subject: The subject id as the user wrote it, or else an image name.
        iris_value: The iris's number or colour in the mask file, or "" for a binary mask.
        subset: The name of the subset that holds the sample, if any.
        split: "train", "val" or "test" if the dataset has fixed splits.
        original_fingerprint: For an augmented copy, `compute_image_fingerprint` of its source.
        layers: The values of the other layers in the mask file.
        closed: The eye is known to be closed.
        eye: Tells the subject's eyes apart, where the dataset does.
        pupil_regions, sclera_regions: COCO segmentations of those layers.
        boundary_files: ("pupil" or "limbus", a mask of that filled boundary) pairs.
    """

    name: str
    image: Path
    mask: Path | tuple[Any, ...]
    subject: str
    iris_value: str = ""
    subset: str = ""
    split: str = ""
    original_fingerprint: str = ""
    layers: LabelValues = field(default_factory=LabelValues)
    closed: bool = False
    eye: str = ""
    pupil_regions: tuple[Any, ...] = ()
    sclera_regions: tuple[Any, ...] = ()
    boundary_files: tuple[tuple[str, Path], ...] = ()

    @property
    def subject_key(self) -> str:
        """`subject` with numbers normalized, for grouping samples: "7" for "007"."""
        return normalize_number(self.subject)

    @property
    def has_subject_id(self) -> bool:
        """Whether `subject` identifies a person, and not just an image or a session."""
        return self.subject != self.name and is_subject_id(self.subject)

    @property
    def marks_pupil(self) -> bool:
        """Whether the ground truth has a layer for the pupil."""
        return bool(self.layers.pupil or self.pupil_regions)

    @property
    def has_layers(self) -> bool:
        """Whether the ground truth has more than the iris."""
        return self.marks_pupil or bool(self.layers.sclera or self.sclera_regions or self.closed)

    def read_annotation(self) -> Annotation:
        """Read every layer of the ground truth, and fit the pupil and limbus outlines."""
        masks, shape = self.read_irises(), self._read_shape()
        pupils = self._read_pupils()
        sclera = self._read_layer(self.layers.sclera, self.sclera_regions)
        opening = None
        if self.closed or sclera is not None:
            opening = np.zeros(shape, bool)
            for layer in (sclera, pupils, *masks):
                if layer is not None:
                    opening |= layer
            opening = mask_to_uint8(opening)
        irises = [IrisLabel.from_mask(mask, pupils) for mask in masks]
        for boundary, file in self.boundary_files:
            filled = self._read_mask_file(file, "")
            for index, iris in enumerate(irises):
                outlines: dict[str, Any] = {boundary: iris.fit_boundary(filled)}
                irises[index] = replace(iris, **outlines)
        return Annotation(shape, tuple(irises), opening, self.subject_key, self.eye)

    def read_mask(self) -> np.ndarray:
        """Return all visible irises as one bool H x W mask."""
        if isinstance(self.mask, Path):
            return self._read_mask_file(self.mask, self.iris_value)
        return self._fill_frame(self.read_iris_patches())

    def read_irises(self) -> list[np.ndarray]:
        """Return a bool H x W mask per visible iris."""
        patches = self.read_iris_patches()
        height, width = self._read_shape() if patches else (0, 0)
        return [merge_patches([patch], (0, 0, width, height)) for patch in patches]

    def read_iris_patches(self) -> list[MaskPatch]:
        """Return the mask of each visible iris, cropped to its bounding box.

        Raises:
            IrisError: A file is unreadable, or a pupil is drawn where no iris is.
        """
        if isinstance(self.mask, Path):
            return MaskPatch(0, 0, self.read_mask()).split_irises()
        if not self.mask:
            return []
        irises = decode_irises(self.mask, read_upright_size(self.image), self.name).values()
        pupils = self._decode_regions(self.pupil_regions)
        for pupil in pupils:
            if pupil.area and not any(_is_near_iris(pupil, iris) for iris in irises):
                x, y = np.reshape(pupil.box, (2, 2)).mean(axis=0)
                raise IrisError(
                    f"{self.name}: the pupil at ({x:.0f}, {y:.0f}) has no iris; draw its iris, "
                    "or delete the pupil"
                )
        patches = [iris.subtract_patches(pupils) for iris in irises]
        return [patch for patch in patches if patch.area]

    def compute_fingerprint(self) -> str:
        """Return `compute_image_fingerprint` of the image, or of an augmented copy's source."""
        return self.original_fingerprint or compute_image_fingerprint(self.image)

    def _read_pupils(self) -> np.ndarray | None:
        """Return the visible pupils, or None if the ground truth has no such layer."""
        if self.layers.covers_pupil:
            return np.zeros(self._read_shape(), bool)
        if isinstance(self.mask, Path) or not self.pupil_regions:
            return self._read_layer(self.layers.pupil, self.pupil_regions)
        # An iris shape that covers its pupil ends at the eyelid, while the pupil shape may continue
        # under it. So a pupil is clipped to the irises if they cover over a quarter of it.
        irises, pupils = self._decode_regions(self.mask), []
        for pupil in self._decode_regions(self.pupil_regions):
            covered = MaskPatch(pupil.x, pupil.y, pupil.pixels & merge_patches(irises, pupil.box))
            pupils.append(covered if covered.area > pupil.area / 4 else pupil)
        return self._fill_frame(pupils)

    def _read_layer(self, value: str, regions: tuple[Any, ...]) -> np.ndarray | None:
        if value and isinstance(self.mask, Path):
            return self._read_mask_file(self.mask, value)
        return self._fill_frame(self._decode_regions(regions)) if regions else None

    def _decode_regions(self, regions: tuple[Any, ...]) -> list[MaskPatch]:
        size = read_upright_size(self.image)
        return [decode_segmentation(region, size, self.name) for region in regions]

    def _fill_frame(self, patches: list[MaskPatch]) -> np.ndarray:
        height, width = self._read_shape()
        return merge_patches(patches, (0, 0, width, height))

    def _read_mask_file(self, path: Path, value: str) -> np.ndarray:
        """Return the pixels of `value` in the mask file `path`, bool H x W.

        The mask of an unreadable image is still read, so the image is scored as a failure.
        """
        return read_mask(path, value, self.image if self._is_image_readable() else None)

    def _read_shape(self) -> tuple[int, int]:
        if isinstance(self.mask, Path) and not self._is_image_readable():
            return self.read_mask().shape
        return read_upright_size(self.image)[::-1]

    def _is_image_readable(self) -> bool:
        try:
            read_upright_size(self.image)
        except IrisError:
            return False
        return True


@dataclass(frozen=True)
class Dataset:
    """A sequence of samples, and the files that did not become samples.

    Attributes:
        name: The catalog name or the path that it was loaded from.
        samples: The labelled images.
        origin: The catalog dataset that defines the subject ids, or "" for a user's own data.
        unpaired: Images without a mask file, and mask files without an image.
        unlabelled: Images without ground truth, which are neither trained on nor scored.
        shares_subject_ids: Whether an id means the same subject in the user's other datasets.
    """

    name: str
    samples: tuple[Sample, ...]
    origin: str = ""
    unpaired: tuple[Path, ...] = field(default=(), repr=False)
    unlabelled: tuple[Sample, ...] = field(default=(), repr=False)
    shares_subject_ids: bool = True

    @property
    def short_name(self) -> str:
        """The last part of the dataset's path that is not generic, unlike data/ or pairs.csv."""
        path = Path(self.name)
        for part in reversed(path.absolute().parts):
            if not _GENERIC_NAME.fullmatch(part):
                return part
        return path.name

    def replace_samples(self, samples: Iterable[Sample], description: str) -> "Dataset":
        """Return a copy with only `samples`.

        Raises:
            IrisError: There are no samples. The message says "no images in `description`".
        """
        samples = tuple(samples)
        if not samples:
            raise IrisError(f"{self.name}: no images in {description}")
        return replace(self, samples=samples)


def _is_near_iris(pupil: MaskPatch, iris: MaskPatch) -> bool:
    """Whether the boxes are at most an iris radius apart: a pupil may lie wholly under a lid."""
    pupil_box, iris_box = np.array(pupil.box), np.array(iris.box)
    gaps = np.maximum(pupil_box[:2] - iris_box[2:], iris_box[:2] - pupil_box[2:])
    return bool(gaps.max() <= max(iris.pixels.shape) / 2)


def compute_image_fingerprint(image: Path) -> str:
    """Return a hash of an image's grey pixels, which survives renaming and lossless conversion."""
    return hashlib.sha256(to_grey(read_image(image))).hexdigest()[:12]
