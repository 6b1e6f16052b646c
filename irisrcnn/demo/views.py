"""JSON for the page to draw: images as data URLs, and masks as SVG paths in frame pixels."""

import base64
import math
from typing import Any

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.images import mask_to_uint8, to_rgb
from irisrcnn.core.regions import Box, pad_box
from irisrcnn.core.resampling import limit_size, resize_image
from irisrcnn.eye.results import SCLERA, Iris, Segmentation
from irisrcnn.pupillometry.results import EyeTrace, PupilTrace

Json = dict[str, Any]
MAX_SHOWN_EYES = 8
_MAX_TRACE_POINTS = 3000
# Masks are resized to this longer side, in pixels, before contour extraction. A contour passes
# through pixel centres, which would shrink a small iris by half a pixel.
_CONTOUR_SIDE = 400
# The half-width of the region in which the sclera is drawn, in iris diameters from the iris's
# centre. It includes the far corner of an eye that looks sideways.
_SCLERA_RADIUS = 2.2


def build_overlay_view(result: Segmentation) -> Json:
    """Describe the masks and ellipses of the best `MAX_SHOWN_EYES` irises, without any image."""
    return {
        "size": result.image.shape[1::-1],
        "frame": result.frame,
        "time": result.time,
        "iris_count": len(result.irises),
        "eyes": [_build_eye_overlay(iris) for iris in result.irises[:MAX_SHOWN_EYES]],
    }


def build_full_view(result: Segmentation, rows: list[Json], max_side: int) -> Json:
    """Extend `build_overlay_view` with images and measurements, and a still image's sclera.

    Args:
        result: An image or a video frame.
        rows: Its rows of irises.csv, in the order of `result.irises`.
        max_side: The limit on each image's longer side, in pixels.
    """
    view = build_overlay_view(result)
    view["image"] = encode_data_url(result.image, max_side)
    for eye, iris, row in zip(view["eyes"], result.irises, rows, strict=False):
        x0, y0, x1, y1 = _compute_eye_box(iris)
        eye["image"] = encode_data_url(result.image[y0:y1, x0:x1], max_side)
        eye["row"] = row
        eye["normalized_iris"] = _build_normalized_iris(iris)
        if result.frame is None and result.find_opening:
            x0, y0, x1, y1 = _compute_eye_box(iris, _SCLERA_RADIUS)
            eye["sclera"] = trace_mask_path(result.labels[y0:y1, x0:x1] == SCLERA, (x0, y0))
    return view


def build_trace_view(trace: PupilTrace) -> Json:
    """Describe a video's trace. A long one is subsampled, but keeps all its blinks."""
    step = math.ceil(len(trace.eyes[0].time) / _MAX_TRACE_POINTS)
    eyes = []
    for eye in trace.eyes[:MAX_SHOWN_EYES]:
        diameters = eye.diameter_mm if eye.mm_per_px else eye.diameter_px
        series = {
            "unit": "mm" if eye.mm_per_px else "px",
            "time": convert_series(eye.time[::step]),
            "measured": convert_series(diameters[::step]),
            "clean": convert_series(eye.clean_mm[::step]),
            "blink_intervals": list_blink_intervals(eye),
        }
        eyes.append(eye.summary | series)
    return {"eyes": eyes, "is_time_nominal": trace.is_time_nominal}


def convert_series(values: np.ndarray) -> list[float | None]:
    """Round a 1-D array to three decimals, and replace NaN, which JSON lacks, with None."""
    return [None if math.isnan(value) else value for value in values.round(3).tolist()]


def list_blink_intervals(eye: EyeTrace) -> list[tuple[float, float]]:
    """Return the start and duration of each blink, in seconds."""
    return [(blink.start, blink.duration) for blink in eye.blinks]


def encode_data_url(image: np.ndarray, max_side: int) -> str:
    """Shrink `image` to at most `max_side` pixels, and encode it as a JPEG data URL."""
    resized = resize_image(image, limit_size(image.shape[1::-1], max_side))
    return f"data:image/jpeg;base64,{base64.b64encode(encode_jpeg(resized)).decode()}"


def encode_jpeg(image: np.ndarray) -> bytes:
    """Encode a uint8 grey or RGB image at quality 90."""
    bgr = cv2.cvtColor(to_rgb(image), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def trace_mask_path(mask: np.ndarray, origin: tuple[int, int] = (0, 0)) -> str:
    """Return the contours of a bool `mask` as SVG path data, for the even-odd fill rule.

    `origin` is the (x, y) of the mask's top-left pixel in the frame.
    """
    size = np.array(mask.shape[::-1])
    traced_size = np.maximum(size * _CONTOUR_SIDE // size.max(), 1)
    binary = resize_image(mask_to_uint8(mask), tuple(traced_size.tolist())) >> 7
    subpaths = []
    for contour in cv2.findContours(binary, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        vertices = cv2.approxPolyDP(contour, 0.8, True)[:, 0]
        vertices = (vertices + 0.5) * size / traced_size - 0.5 + origin
        coordinates = " ".join(map(str, vertices.round(2).ravel().tolist()))
        subpaths.append(f"M{coordinates}Z")
    return "".join(subpaths)


def _build_eye_overlay(iris: Iris) -> Json:
    x0, y0, x1, y1 = _compute_eye_box(iris)
    return {
        "id": iris.id,
        "side": iris.side,
        "region": (x0, y0, x1 - x0, y1 - y0),
        "iris": trace_mask_path(iris.patch, iris.extent[:2]),
        "pupil": _list_ellipse_parameters(iris.pupil),
        "limbus": _list_ellipse_parameters(iris.limbus),
    }


def _list_ellipse_parameters(ellipse: Ellipse | None) -> list[float] | None:
    if ellipse is None:
        return None
    return [round(float(value), 2) for value in (*ellipse.center, *ellipse.axes, ellipse.angle)]


def _build_normalized_iris(iris: Iris) -> Json | None:
    normalized_iris = iris.normalize()
    if normalized_iris is None:
        return None
    image_url = encode_data_url(normalized_iris.image, max(normalized_iris.image.shape))
    return {"image": image_url, "invalid": trace_mask_path(~normalized_iris.valid)}


def _compute_eye_box(iris: Iris, radius: float = 1) -> Box:
    """Return a 4:3 box that extends `radius` iris diameters to each side, clipped to the frame."""
    x, y = iris.box_center
    diameter = max(iris.patch.shape)
    dx, dy = radius * diameter + 1, 0.75 * radius * diameter + 1
    return pad_box((round(x - dx), round(y - dy), round(x + dx), round(y + dy)), iris.grey.shape, 0)
