"""Opening image files with Pillow, and listing their pages."""

import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from irisrcnn.core.errors import IrisError

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import TiffImageFile

MAX_PIXELS = 64_000_000
TOO_LARGE = f"larger than {MAX_PIXELS // 10**6} megapixels; crop or shrink it"
ONLY_THUMBNAIL = "only its thumbnail is readable; export it as PNG or TIFF"
_EXCLUDED_FORMATS = {
    "EPS",  # runs Ghostscript
    "FITS",  # 16 bits come out with their bytes swapped
    "PSD",  # usually a Photoshop source file of an image or mask in the same directory
    *("CUR", "ICNS", "ICO"),  # icons, decoded on opening
    *("BUFR", "GRIB", "HDF5", "MPEG", "WMF"),  # Pillow identifies but cannot decode these
}
# Further images in these formats are previews, depth maps or other views.
_SINGLE_IMAGE_FORMATS = {"HEIF", "MPO"}
# A JPEG end-of-image marker, optional padding, and the start-of-image marker of the next JPEG.
_NEXT_JPEG = re.compile(rb"\xff\xd9[\x00\xff\r\n]*(\xff\xd8\xff)")
# Past 4 GB, ImageJ lists only a stack's first page. So does tifffile, when asked to.
# This matches the TIFF ImageDescription tag of such a file.
_UNLISTED_PAGES = re.compile(r'(?s)ImageJ=.*\nimages=(?!1\n)|\{.*"truncated": true')
_DECODING_ERRORS = (
    OSError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)

# Pillow warns only above MAX_PIXELS, where open_image raises its own error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")
# A truncated TIFF is an error here, so Pillow's preceding warning is redundant.
warnings.filterwarnings("ignore", "Truncated File Read|Corrupt EXIF data", module="PIL")


class ImageTooLargeError(IrisError):
    """An image or video frame has more than MAX_PIXELS pixels."""


def _list_formats() -> list[str]:
    # Formats without a signature mistake other files for theirs, and IPTC can wrap an EPS.
    return [
        name for name, (_, accept) in Image.OPEN.items() if accept and name not in _EXCLUDED_FORMATS
    ]


@cache
def _load_plugins() -> None:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()


@cache
def get_image_suffixes() -> frozenset[str]:
    """Return the extensions of the supported image formats, such as ".png"."""
    _load_plugins()
    formats = {*_list_formats(), "MPO"}  # which the JPEG plugin opens
    return frozenset(ext for ext, name in Image.registered_extensions().items() if name in formats)


def _open_with_pillow(file: BinaryIO) -> ImageFile.ImageFile:
    Image.preinit()
    with suppress(UnidentifiedImageError):
        return Image.open(file, formats=_list_formats())
    _load_plugins()  # slow, and not needed for PNG, JPEG and BMP
    return Image.open(file, formats=_list_formats())


@contextmanager
def translate_image_errors(name: object) -> Iterator[None]:
    """Convert errors of Pillow in the block to an IrisError that starts with `name`."""
    try:
        yield
    except (Image.DecompressionBombError, ImageTooLargeError):
        raise ImageTooLargeError(f"{name}: {TOO_LARGE}") from None
    except IrisError as error:
        raise IrisError(f"{name}: {error}") from None
    except UnidentifiedImageError:
        raise IrisError(f"{name}: not a readable image; copy it again, or save it as PNG") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise IrisError(f"{name}: {error.strerror}; check the path") from None
    except (*_DECODING_ERRORS, ArithmeticError, struct.error) as error:
        cause = " ".join(str(error).split())
        raise IrisError(f"{name}: damaged image ({cause}); copy or save it again") from None


@contextmanager
def open_image(source: Path | BinaryIO) -> Iterator[ImageFile.ImageFile]:
    """Open an image without decoding it.

    Args:
        source: A path, or a seekable binary file, which is read from its start and stays open.

    Raises:
        IrisError: Opening failed, or decoding did inside the block. The message names the source.
    """
    with translate_image_errors(get_source_name(source)), ExitStack() as stack:
        # Given a path, Pillow memory-maps an uncompressed TIFF, and scrambles a rotated one.
        file = source if hasattr(source, "read") else stack.enter_context(source.open("rb"))
        image = stack.enter_context(_open_with_pillow(cast(BinaryIO, file)))
        check_size(image)
        yield image


def get_source_name(source: Path | BinaryIO) -> str:
    """Return the name of a path or a binary file for messages: the file's `name`, if it has one."""
    if not hasattr(source, "read"):
        return str(source)
    name = getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | Path) else "image data"


def check_size(image: Image.Image) -> None:
    """Raise ImageTooLargeError if `image` has more than MAX_PIXELS pixels."""
    if image.width * image.height > MAX_PIXELS:
        raise ImageTooLargeError


def list_pages(image: Image.Image) -> list[int]:
    """Return the `seek` indices of the pages of a newly opened image, without thumbnails."""
    if image.format in _SINGLE_IMAGE_FORMATS:
        return [image.tell()]
    indices = range(getattr(image, "n_frames", 1))
    if image.format != "TIFF":
        return list(indices)
    description = str(image.getexif().get(ExifTags.Base.ImageDescription))
    if len(indices) == 1 and _UNLISTED_PAGES.match(description):
        raise IrisError("only the first page of this stack is readable; save it in parts")
    longest_sides = {}
    for index in indices:
        image.seek(index)
        if not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 0b101:  # thumbnail or mask
            longest_sides[index] = max(image.size)
    if cast("TiffImageFile", image).tag_v2.next:
        raise EOFError("its list of pages breaks off")
    # Not every writer marks its thumbnails, or the levels of a pyramid.
    # A page of at most half the largest page's side is therefore treated as a thumbnail.
    thumbnail_limit = (max(longest_sides.values(), default=0) + 1) // 2
    return [
        index
        for index, side in longest_sides.items()
        if side > thumbnail_limit or thumbnail_limit == 1
    ]


def is_motion_jpeg(image: ImageFile.ImageFile) -> bool:
    """Whether a newly opened JPEG is followed by another of its size. Pillow ignores those."""
    # Phones append a portrait's unblurred original, and say so in XMP.
    if image.format != "JPEG" or "xmp" in image.info or image.fp is None:
        return False
    scan_offset = image.fp.tell()  # past the header, whose thumbnails are JPEGs too
    content = image.fp.read(
        4 * image.width * image.height + 4 * scan_offset
    )  # more than any one frame
    match = _NEXT_JPEG.search(content)
    if match is None:
        return False
    header = BytesIO(content[match.start(1) :])
    with suppress(*_DECODING_ERRORS, Image.DecompressionBombError):
        return Image.open(header, formats=["JPEG"]).size == image.size
    return False
