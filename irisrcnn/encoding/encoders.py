"""Encoders: from a normalized iris to its code, by a small network or by log-Gabor filters."""

import json
import os
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import get_file_signature
from irisrcnn.encoding.codes import DistanceScale, IrisCode
from irisrcnn.encoding.comparison import COLUMN_COUNT, count_bits
from irisrcnn.encoding.normalization import SHAPE, THRESHOLDS, IrisImage, normalize_iris
from irisrcnn.models import MODEL_DIRECTORY
from irisrcnn.models.info import Provenance
from irisrcnn.models.sessions import open_session

BUNDLED_ENCODER = MODEL_DIRECTORY / "encoder.onnx"
METADATA_KEY = "irisrcnn.encoder"
FORMAT_VERSION = 1
LOG_GABOR = "log-gabor"
# A response below this fraction of the root mean square is fragile: noise would flip its sign.
FRAGILE_FRACTION = 0.5


@dataclass(frozen=True)
class EncoderInfo:
    """An encoder's impostor statistics, and its training and validation subjects."""

    scale: DistanceScale
    trained_on: Provenance = field(default_factory=Provenance)
    validated_on: Provenance = field(default_factory=Provenance)

    def to_json(self) -> str:
        """Return the text that an encoder's ONNX file holds under `METADATA_KEY`."""
        return json.dumps(asdict(self) | {"format_version": FORMAT_VERSION})

    @classmethod
    def from_json(cls, text: str, source: object) -> Self:
        """Parse the result of `to_json`. `source` names the file in errors."""
        try:
            fields = json.loads(text)
            if fields["format_version"] <= FORMAT_VERSION:
                provenances = (Provenance(**fields[key]) for key in ("trained_on", "validated_on"))
                return cls(DistanceScale(**fields["scale"]), *provenances)
        except (KeyError, TypeError, ValueError):
            raise IrisError(f"{source}: not an encoder; see `irisrcnn train-encoder`") from None
        raise IrisError(f"{source}: written by a newer irisrcnn; upgrade the package")


class Encoder:
    """The base class of encoders. A subclass sets `info` and implements `compute_responses`."""

    info: EncoderInfo

    def compute_responses(self, texture: np.ndarray) -> np.ndarray:
        """Return float responses, 8 filters x 8 rings x 128 columns, of a normalized texture."""
        raise NotImplementedError

    def compute_words(self, texture: np.ndarray) -> np.ndarray:
        """Return the 2 x 128 uint64 words of `NormalizedIris.texture`."""
        responses = self.compute_responses(texture)
        filter_count, ring_count, _ = responses.shape
        # Erode the validity mask: next to a lid or a reflection, the texture is similar for
        # different eyes recorded with one camera.
        validity = cv2.erode(texture[1], np.ones((3, 5), np.uint8))
        coverage = validity.reshape(ring_count, -1, SHAPE[1]).mean(axis=1)
        # A code has half the texture's columns. A cell is visible if over half of it is valid.
        visible = coverage[:, ::2] + coverage[:, 1::2] > 1
        # A ring's mean, such as the response to the pupil's edge, is similar in every eye.
        ring_means = (responses * visible).sum(axis=2) / np.maximum(visible.sum(axis=1), 1)
        responses = (responses - ring_means[..., None].astype(np.float32)) * visible
        rms = np.sqrt(np.square(responses).sum() / max(filter_count * visible.sum(), 1))
        bits = np.stack([responses > 0, np.abs(responses) > FRAGILE_FRACTION * rms])
        bits = np.ascontiguousarray(bits.transpose(0, 3, 2, 1))
        return np.packbits(bits).view("<u8").reshape(2, COLUMN_COUNT)

    def encode_iris(self, image: IrisImage) -> IrisCode | str:
        """Return the code of `Iris.to_iris_image()`, or the reason why there is none."""
        normalized = normalize_iris(image)
        if isinstance(normalized, str):
            return normalized
        words = self.compute_words(normalized.texture)
        bit_count, required = count_bits(words[1]), THRESHOLDS.min_bit_count
        if bit_count < required:
            return f"too covered: {bit_count} bits are valid, and a code needs {required}"
        mirrored_words = self.compute_words(np.ascontiguousarray(normalized.texture[..., ::-1]))
        levels, quality_issue = normalized.artifact_levels, normalized.quality_issue
        return IrisCode(words, self.info.scale, levels, mirrored_words, quality_issue)


class LearnedEncoder(Encoder):
    """The network in the ONNX file at `path`, run on one CPU thread."""

    def __init__(self, path: Path):
        self.path = path
        self._session = open_session(path, path, "cpu", 1)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.info = EncoderInfo.from_json(metadata.get(METADATA_KEY, ""), path)

    def compute_responses(self, texture: np.ndarray) -> np.ndarray:
        """See `Encoder.compute_responses`."""
        return self._session.run(None, {"texture": texture[None]})[0][0]


class LogGabor(Encoder):
    """Masek's one-dimensional log-Gabor filters along each ring, at two wavelengths."""

    # Fitted to IITD's validation subjects. `python -m benchmarks recognition` prints the fit.
    info = EncoderInfo(DistanceScale(f"{LOG_GABOR}-1", 0.148, 0.230, 0.0127))

    def __init__(self) -> None:
        frequencies = np.arange(1, COLUMN_COUNT) / SHAPE[1]
        self._gains = np.zeros((2, 1, COLUMN_COUNT), np.float32)
        # Gaussians in log frequency with a sigma of one octave, at wavelengths of 8 and 20 texture
        # columns.
        self._gains[:, 0, 1:] = np.exp(-(np.log2(np.outer((8, 20), frequencies)) ** 2) / 2)

    def compute_responses(self, texture: np.ndarray) -> np.ndarray:
        """See `Encoder.compute_responses`."""
        rings = texture[0].reshape(16, -1, SHAPE[1]).mean(axis=1)
        filtered = np.fft.ifft(np.fft.rfft(rings)[:, :COLUMN_COUNT] * self._gains)
        # Each of a code's 8 rings holds two of these 16.
        real, imaginary = filtered.real, filtered.imag
        return np.concatenate([real[:, ::2], real[:, 1::2], imaginary[:, ::2], imaginary[:, 1::2]])


EncoderLike = Encoder | str | os.PathLike[str] | None


def load_encoder(encoder: EncoderLike) -> Encoder:
    """Return the encoder for an ONNX file, "log-gabor", or "learned" or None (the bundled one)."""
    if isinstance(encoder, Encoder):
        return encoder
    if encoder == LOG_GABOR:
        return LogGabor()
    if encoder is None or encoder == "learned":
        return _load_bundled_encoder()
    path = Path(encoder).expanduser()
    if not path.is_file():
        raise IrisError(f"{path}: no such encoder; give an ONNX file, 'learned' or '{LOG_GABOR}'")
    return _load_encoder_file(path.absolute(), str(get_file_signature(str(path))))


@cache
def _load_bundled_encoder() -> Encoder:
    return LearnedEncoder(BUNDLED_ENCODER)


@lru_cache(maxsize=4)
def _load_encoder_file(path: Path, signature: str) -> Encoder:
    """`signature` is part of the cache key, so that a changed file is loaded again."""
    return LearnedEncoder(path)
