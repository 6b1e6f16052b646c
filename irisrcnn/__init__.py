"""Iris segmentation with Mask R-CNN."""

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.errors import IrisError
from irisrcnn.encoding.codes import IrisCode
from irisrcnn.eye.results import Iris, Segmentation
from irisrcnn.inference.segmenter import Segmenter
from irisrcnn.inference.tracking import tracked
from irisrcnn.pupillometry.trace import PupilTrace, pupil_trace
from irisrcnn.recognition.gallery import Gallery

__all__ = [
    "Ellipse",
    "Gallery",
    "Iris",
    "IrisCode",
    "IrisError",
    "PupilTrace",
    "Segmentation",
    "Segmenter",
    "pupil_trace",
    "tracked",
]
