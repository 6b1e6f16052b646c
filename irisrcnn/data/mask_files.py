"""Reads mask files in any encoding: binary, class numbers, colors or a transparent layer."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from irisrcnn.core.errors import IrisError
from irisrcnn.core.image_files import get_image_suffixes, open_image
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.data.mask_values import MaskPixels, is_black


def get_mask_suffixes() -> frozenset[str]:
    """Return the lower-case extensions of mask files, each with its dot."""
    return get_image_suffixes() | {".npy"}


def read_mask(path: Path, iris_value: str = "", image: Path | None = None) -> np.ndarray:
    """Return the iris in the mask file `path`, bool H x W.

    Args:
        path: An image or a .npy file.
        iris_value: A number ("2") or a colour ("green", "#00ff00"). Without it, the mask must have
            two classes, black and the iris.
        image: If given, the mask must have this image's size, before or after its EXIF rotation.

    Raises:
        AmbiguousLabelsError: `iris_value` is needed.
        IrisError: The file is unreadable, or its size differs from the image's.
    """
    is_array = path.suffix.lower() == ".npy"
    pixels = _read_array(path) if is_array else _read_mask_image(path, iris_value)
    try:
        mask = pixels.select_label(iris_value)
    except IrisError as error:
        raise type(error)(f"{path}: {error}") from None
    return mask if image is None else _align_with_image(mask, path, image)


def read_upright_size(image: Path) -> tuple[int, int]:
    """Return (width, height) of `image` after its EXIF rotation, without decoding it."""
    return _read_orientation_and_size(image)[1]


def _read_orientation_and_size(image: Path) -> tuple[int, tuple[int, int]]:
    with open_image(image) as file:
        orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
        # Pillow reports a TIFF's size after the rotation.
        # EXIF orientations 5 to 8 swap the width and the height.
        is_transposed = orientation in (5, 6, 7, 8) and file.format != "TIFF"
        return orientation, (file.height, file.width) if is_transposed else file.size


def _align_with_image(mask: np.ndarray, path: Path, image: Path) -> np.ndarray:
    orientation, (width, height) = _read_orientation_and_size(image)
    if mask.shape == (height, width):
        return mask
    if orientation in (5, 6, 7, 8) and mask.shape == (width, height):
        # The mask was drawn in a tool that ignores the EXIF rotation.
        stored = Image.fromarray(mask)
        stored.getexif()[ExifTags.Base.Orientation] = orientation
        return np.asarray(ImageOps.exif_transpose(stored)).astype(np.uint8) > 0
    raise IrisError(
        f"{path}: size mismatch: the mask is {mask.shape[1]}x{mask.shape[0]} but {image.name} is "
        f"{width}x{height}; save both at one size"
    )


def _read_array(path: Path) -> MaskPixels:
    try:
        values = np.load(path, allow_pickle=False).squeeze()
    except (OSError, ValueError, EOFError, AttributeError, MemoryError) as error:
        raise IrisError(f"{path}: not a plain numpy array ({error})") from None
    if values.ndim != 2 or not values.size or values.dtype.kind not in "buif":
        raise IrisError(f"{path}: expected H x W numbers; got {values.dtype} of {values.shape}")
    return MaskPixels(values)


def _read_mask_image(path: Path, iris_value: str) -> MaskPixels:
    with open_image(path) as file:
        upright = ImageOps.exif_transpose(file)
        is_lossy = file.format in ("JPEG", "MPO")
        if upright.mode == "1":
            return MaskPixels(np.asarray(upright.convert("L")))
        if len(upright.getbands()) == 1 and (upright.mode != "P" or iris_value.isdecimal()):
            return MaskPixels(np.asarray(upright), is_lossy)
        rgba = np.asarray(upright.convert("RGBA"))
    colors, alpha = rgba[..., :3], rgba[..., 3]
    if alpha.min() == 0 and alpha.max() > 0:
        # On a transparent layer, opaque black is a label and not the background.
        opaque = alpha > alpha.max() // 2
        colors = colors * opaque[..., None]
        black = opaque & ~colors.any(axis=2)
        if is_black(iris_value) and black.any():
            return MaskPixels(mask_to_uint8(~black))
        if not colors.any():
            return MaskPixels(mask_to_uint8(opaque))
    is_grey = (colors[..., 0] == colors[..., 1]) & (colors[..., 1] == colors[..., 2])
    return MaskPixels(colors[..., 0] if is_grey.all() else colors, is_lossy)
