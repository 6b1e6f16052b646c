"""The batched detector and heads inside a compact model's ONNX file.

The file's main graph is the documented single-image interface. The two batched networks are stored
in its metadata without their weights, which they share with the main graph. Protocol buffers merge
when they are concatenated, so appending a byte range of the file to one gives a complete model.
"""

import base64
import json
import zlib
from dataclasses import dataclass

import numpy as np

STAGES_KEY = "irisrcnn.stages"
DETECTOR_OUTPUTS = ("features", "proposals")
HEADS_OUTPUTS = ("class_logits", "maps", "ellipses", "confidences")
# Image pixels per cell of the detector's outputs, and per cell of the heads' `context`.
DETECTOR_STRIDE = 8
CONTEXT_STRIDE = 16


@dataclass(frozen=True)
class Stages:
    """The two batched networks.

    Attributes:
        detector: The serialized ONNX model that maps thumbnails to features and proposals.
        heads: The serialized ONNX model that maps crops to class logits, maps and ellipses.
        crop_size: The side of the heads' square input, in pixels.
    """

    detector: bytes
    heads: bytes
    crop_size: int

    def to_json(self, content: bytes, weights: slice) -> str:
        """Serialize networks that are complete once `content[weights]` is appended to them."""
        return json.dumps(
            {
                "detector": base64.b64encode(self.detector).decode(),
                "heads": base64.b64encode(self.heads).decode(),
                "crop_size": self.crop_size,
                "weights": [weights.start, weights.stop],
                "crc32": zlib.crc32(content[: weights.stop]),
            }
        )

    @classmethod
    def from_json(cls, text: str, content: bytes) -> "Stages | None":
        """Restore the complete networks from the metadata entry `text` and the file's `content`.

        Returns:
            None if another tool has changed the main graph, for example by quantizing it. The
            stored networks no longer describe that model.
        """
        fields = json.loads(text)
        start, stop = fields["weights"]
        if zlib.crc32(content[:stop]) != fields["crc32"]:
            return None
        detector = base64.b64decode(fields["detector"]) + content[start:stop]
        heads = base64.b64decode(fields["heads"]) + content[start:stop]
        return cls(detector, heads, fields["crop_size"])


def compute_intensities(grey: np.ndarray) -> np.ndarray:
    """Convert N x H x W grey levels in 0..255 to the networks' N x 2 x H x W float32 input.

    The channels are grey / 64 and log(grey + 6), as in `modeling.compact.layers.Encoder`. They are
    computed outside the networks because CoreML's provider has neither uint8 inputs nor the Log
    operator.
    """
    intensities = np.empty((len(grey), 2, *grey.shape[1:]), np.float32)
    linear, logarithmic = intensities[:, 0], intensities[:, 1]
    linear[:] = grey
    np.add(linear, 6, out=logarithmic)
    np.log(logarithmic, out=logarithmic)
    linear *= 1 / 64
    return intensities
