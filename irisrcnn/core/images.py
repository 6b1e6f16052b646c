"""Reading images from any source as 8-bit pixels, and writing PNG files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOBase
from pathlib import Path
from typing import Any, BinaryIO, Protocol, runtime_checkable

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_bytes
from irisrcnn.core.image_files import (
    MAX_PIXELS,
    ONLY_THUMBNAIL,
    TOO_LARGE,
    check_size,
    is_motion_jpeg,
    list_pages,
    open_image,
    translate_image_errors,
)
from irisrcnn.core.levels import to_8_bit

_CHANNEL_COUNTS = (1, 3, 4)


@runtime_checkable
class Tensor(Protocol):
    """A PyTorch tensor, recognised without importing PyTorch."""

    def detach(self) -> Any: ...


type ImageLike = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray | Tensor


def read_image(source: ImageLike) -> np.ndarray:
    """Convert an image to 8-bit pixels, with its EXIF orientation applied.

    Args:
        source: A path; the bytes of an image file; a binary file object, which is read from its
            start if it is seekable; a PIL image; an H x W or H x W x C array; or an H x W or
            C x H x W tensor. C is 1, 3 (RGB) or 4 (RGBA).

    Returns:
        A uint8 array: H x W for grey, H x W x 3 for RGB.

    Raises:
        IrisError: The source is unreadable, too large, or has several frames.
    """
    if isinstance(source, np.ndarray):
        return to_8_bit(_select_channels(source))
    if isinstance(source, Image.Image):
        name = getattr(source, "filename", "")
        with translate_image_errors(name or "PIL image"), _hide_filename(source):
            return to_8_bit(decode_page(source, name))
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_file(BytesIO(source))
    # File objects come before tensors, as they have a `detach` method too.
    if hasattr(source, "read"):
        return _read_file(_make_seekable(source))
    if isinstance(source, Tensor):
        return read_image(_convert_tensor(source))
    raise IrisError(
        "image must be a path, bytes, a binary file, a PIL image, an array or a tensor, "
        f"not {type(source).__name__}"
    )


def _read_file(source: Path | BinaryIO) -> np.ndarray:
    with open_image(source) as image:
        # Listing the pages moves the file position, which is_motion_jpeg depends on.
        is_video = is_motion_jpeg(image)
        page_indices = list_pages(image)
        if is_video or len(page_indices) > 1:
            raise IrisError("holds several frames; read it as a video, with segment_video")
        if not page_indices:
            raise IrisError(ONLY_THUMBNAIL)
        image.seek(page_indices[0])
        return to_8_bit(decode_page(image, source))


def _make_seekable(file: Any) -> BinaryIO:
    if isinstance(file, TextIOBase) or getattr(file, "closed", False):
        raise IrisError(f"image={file!r} is closed or in text mode; open it with mode 'rb'")
    if hasattr(file, "seekable") and file.seekable():
        return file
    return BytesIO(file.read())


def _convert_tensor(tensor: Tensor) -> np.ndarray:
    values = tensor.detach().cpu()
    if values.is_floating_point():
        values = values.float()  # NumPy has no bfloat16
    array = values.numpy()
    if array.ndim == 3 and array.shape[0] in _CHANNEL_COUNTS:
        return array.transpose(1, 2, 0)
    return array


def decode_page(image: Image.Image, source: str | Path | BinaryIO) -> np.ndarray:
    """Decode the current page of an open image, with its EXIF orientation applied.

    Args:
        image: The image, positioned at the page.
        source: The path or the file object that it was opened from, or "".

    Returns:
        H x W or H x W x 3 (RGB) pixels at the bit depth of the file.
    """
    check_size(image)
    if _is_planar_16_bit(image):  # Pillow and OpenCV both scramble it
        raise IrisError("its 16-bit channels are stored one after another; save it as grey or PNG")
    if _is_16_bit_color(image) and getattr(image, "fp", None):
        return _decode_16_bit_color(image, source)
    image.load()
    if image.mode == "I;16" and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0:
        return ~np.asarray(ImageOps.exif_transpose(image))  # 0 is white; Pillow inverts only 8 bits
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode in ("1", "LA"):
        image = image.convert("L")
    elif not image.mode.startswith("I") and image.mode not in ("L", "F", "RGB", "RGBA"):
        image = image.convert("RGBA")
    return _select_channels(np.asarray(image))


def _decode_16_bit_color(image: Any, source: str | Path | BinaryIO) -> np.ndarray:
    """Decode the current page with OpenCV, as uint16 H x W x 3 RGB.

    Pillow keeps only the high byte, which is nearly empty in a file of 10 or 12 bits.
    """
    if isinstance(image.fp, BytesIO):
        content = np.frombuffer(image.fp.getvalue(), np.uint8)
    elif source and isinstance(source, str | Path) and getattr(image, "is_animated", False):
        content = np.memmap(source, mode="r")
    else:
        image.fp.seek(0)
        content = np.frombuffer(image.fp.read(), np.uint8)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    _, bgr_pages = cv2.imdecodemulti(content, flags, None, (image.tell(), image.tell() + 1))
    if not bgr_pages:
        raise ValueError("incomplete pixel data")
    return bgr_pages[0][..., ::-1]


def _is_planar_16_bit(image: Image.Image) -> bool:
    tags = getattr(image, "tag_v2", {})
    is_planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    return is_planar and max(tags.get(ExifTags.Base.BitsPerSample, (8,))) > 8


def _is_16_bit_color(image: Image.Image) -> bool:
    layout = str([tile.args for tile in getattr(image, "tile", ())])
    is_16_bit = ";16" in layout or (image.format == "PPM" and "65535" in layout)
    return is_16_bit and image.mode in ("RGB", "RGBA")


@contextmanager
def _hide_filename(image: Image.Image) -> Iterator[None]:
    """Keep Pillow from mapping the caller's file into memory, as `open_image` does."""
    attributes = vars(image)
    name = attributes.get("filename")
    if name:
        attributes["filename"] = ""
    try:
        yield
    finally:
        if name:
            attributes["filename"] = name


def _select_channels(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS:
        array = array[..., 0] if array.shape[2] == 1 else array[..., :3]
    elif array.ndim != 2:
        raise IrisError(f"image must be H x W with 1, 3 or 4 channels, not of shape {array.shape}")
    if array.size == 0:
        raise IrisError(f"the image is empty: shape {array.shape}")
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise IrisError(f"the image of shape {array.shape} is {TOO_LARGE}")
    if array.dtype.kind not in "uif":
        raise IrisError(f"image must have integer or float pixels, not dtype {array.dtype}")
    return array


def to_grey(image: np.ndarray) -> np.ndarray:
    """Convert uint8 grey or RGB pixels to H x W grey. A grey image is not copied."""
    if image.ndim == 2:
        return image
    # Convert in strips of about 2**16 pixels, which OpenCV processes on the calling thread. Its
    # thread pool would compete with the inference threads.
    grey, rows = np.empty(image.shape[:2], np.uint8), max(1, 2**16 // image.shape[1])
    for top in range(0, len(image), rows):
        cv2.cvtColor(image[top : top + rows], cv2.COLOR_RGB2GRAY, grey[top : top + rows])
    return grey


def to_rgb(image: np.ndarray) -> np.ndarray:
    """Convert uint8 grey or RGB pixels to H x W x 3. An RGB image is not copied."""
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write `encode_png(pixels)` to `path` atomically."""
    write_bytes(path, encode_png(pixels))


def encode_png(pixels: np.ndarray) -> bytes:
    """Encode grey or RGB pixels, or a bool mask as 0 and 255, as a PNG file."""
    if max(pixels.shape) > 1_000_000:  # libpng's limit
        raise IrisError("a side of over a million pixels cannot be saved as PNG; crop the image")
    if pixels.dtype == bool:
        pixels = mask_to_uint8(pixels)
    elif pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".png", pixels)[1].tobytes()


def mask_to_uint8(mask: np.ndarray) -> np.ndarray:
    """Convert a bool mask to uint8 0 and 255, which can be interpolated."""
    return mask.astype(np.uint8) * np.uint8(255)
