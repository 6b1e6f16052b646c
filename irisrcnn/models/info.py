"""A model file's description: its inputs, outputs, thresholds and training data."""

import json
import math
from dataclasses import asdict, dataclass, field

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import to_grey, to_rgb
from irisrcnn.core.resampling import limit_size, resize_image

# Version 2 added `interface`, and version 3 `max_detections`.
FORMAT_VERSION = 3
# The ONNX metadata keys of the `ModelInfo` JSON and of the eye opening network.
METADATA_KEY = "irisrcnn"
OPENING_KEY = "irisrcnn.opening"
# The names of the single-image graph's outputs; see docs/onnx.md.
MASK_OUTPUTS = ("windows", "scores", "logits")
SHAPE_OUTPUTS = ("maps", "ellipses", "confidences")
FACE_OUTPUTS = ("faces",)
# The usual distance between a face's eyes, in iris diameters.
FACE_UNIT = 5.3
# A thumbnail's sides are multiples of the encoder's stride, and at most this far from square.
_ENCODER_STRIDE = 16
_MAX_ASPECT_RATIO = 16


@dataclass
class Provenance:
    """The data that a model was trained or validated on. Model files store these field names.

    Attributes:
        people: The subject ids, by dataset name.
        images: The images' fingerprints, which identify copies under another name.
    """

    people: dict[str, list[str]] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)

    def __or__(self, other: "Provenance") -> "Provenance":
        subjects = {
            name: sorted({*self.people.get(name, ()), *other.people.get(name, ())})
            for name in self.people | other.people
        }
        return Provenance(subjects, sorted({*self.images, *other.images}))


@dataclass(frozen=True)
class Interface:
    """A network's inputs and outputs. A zoom multiplies the sides of the model's input size.

    Attributes:
        sizing: How the input size applies to `image`: as its "exact" size, as an "area" to keep, or
            as a "limit" on its longer side.
        inputs: The names of the graph's inputs.
        outputs: The names of the graph's outputs.
        colour: Whether `image` is RGB, and not grey.
        per_iris: Whether there are logits per iris. Otherwise they cover the whole frame.
        first_zoom: The zoom of the first pass.
        search_zoom: The zoom of the search for small irises, or 0 if the model cannot search.
        finds_faces: Whether it predicts the position of each iris in its face.
        opening_size: The side of the eye opening network's input in pixels, or 0 without one.
    """

    sizing: str
    inputs: tuple[str, ...] = ("image",)
    outputs: tuple[str, ...] = MASK_OUTPUTS
    colour: bool = False
    per_iris: bool = True
    first_zoom: float = 1
    search_zoom: float = 0
    finds_faces: bool = False
    opening_size: int = 0


# The interfaces of the models that give only a mask. A version 1 file stores just the key.
MASK_INTERFACES = {
    "paper": Interface("limit", colour=True),
    "fcn": Interface("exact", per_iris=False),
    # A close-up needs a smaller thumbnail than the one that small irises were trained on.
    "compact": Interface("area", ("image", "detail"), first_zoom=0.9, search_zoom=2.75),
}


@dataclass
class ModelInfo:
    """The description that is stored in an ONNX file and in a checkpoint.

    Attributes:
        kind: The architecture's name, for display.
        interface: The inputs and outputs.
        input_size: (width, height) in pixels; see `Interface.sizing`.
        detail_side: The limit in pixels on the longer side of the input `detail`, which is the
            higher-resolution copy of the frame that the heads crop from.
        score_threshold: The lowest score of a reported iris.
        mask_threshold: The lowest probability of a mask pixel.
        ellipse_threshold: The lowest confidence of a reported ellipse.
        trained_on: The training data.
        validated_on: The validation data.
        max_detections: The most detections of one run of the single-image graph.
    """

    kind: str
    interface: Interface
    input_size: tuple[int, int]
    detail_side: int
    score_threshold: float
    mask_threshold: float
    ellipse_threshold: float = 0.6
    trained_on: Provenance = field(default_factory=Provenance)
    validated_on: Provenance = field(default_factory=Provenance)
    max_detections: int = 8

    @property
    def gives_labels(self) -> bool:
        """Whether the model segments the eye opening, which `Segmentation.labels` needs."""
        return self.interface.opening_size > 0

    @property
    def mask_logit_threshold(self) -> float:
        """`mask_threshold` as a logit."""
        return math.log(self.mask_threshold / (1 - self.mask_threshold))

    def to_json(self) -> str:
        """Serialize in the current format version."""
        return json.dumps(asdict(self) | {"format_version": FORMAT_VERSION})

    @classmethod
    def from_json(cls, text: str, source: object) -> "ModelInfo":
        """Parse `text` in any format version up to the current one. Errors name `source`."""
        try:
            fields = json.loads(text)
            version = fields.pop("format_version")
            if version <= FORMAT_VERSION:
                return cls._from_fields(fields, version)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise IrisError(f"{source}: not an irisrcnn model; use `irisrcnn export`") from None
        raise IrisError(
            f"{source}: format_version={version} is from a newer irisrcnn; upgrade the package"
        )

    @classmethod
    def _from_fields(cls, fields: dict, version: int) -> "ModelInfo":
        if version == 1:
            fields["interface"] = MASK_INTERFACES[fields["kind"]]
        else:
            names = {key: tuple(fields["interface"][key]) for key in ("inputs", "outputs")}
            fields["interface"] = Interface(**fields["interface"] | names)
        for key in ("trained_on", "validated_on"):
            fields[key] = Provenance(**fields[key])
        fields["input_size"] = tuple(fields["input_size"])
        return cls(**fields)

    def compute_input_size(self, size: tuple[int, int], zoom: float = 1) -> tuple[int, int]:
        """Compute the (width, height) at which an image of `size` enters the network."""
        if self.interface.sizing == "exact":
            return self.input_size
        if self.interface.sizing == "limit":
            return limit_size(size, max(self.input_size))
        side_cells = math.sqrt(math.prod(self.input_size)) * zoom / _ENCODER_STRIDE
        aspect_ratio = min(max(size[0] / size[1], 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO)
        column_count = max(2, round(side_cells * math.sqrt(aspect_ratio)))
        row_count = max(2, round(side_cells / math.sqrt(aspect_ratio)))
        return column_count * _ENCODER_STRIDE, row_count * _ENCODER_STRIDE

    def build_inputs(self, image: np.ndarray, zoom: float = 1) -> dict[str, np.ndarray]:
        """Convert a uint8 grey or RGB `image` to the single-image graph's inputs, by name."""
        size = image.shape[1], image.shape[0]
        input_size = self.compute_input_size(size, zoom)
        if self.interface.colour:
            return {"image": to_rgb(resize_image(image, input_size))}
        grey = to_grey(image)
        if "detail" not in self.interface.inputs:
            return {"image": resize_image(grey, input_size)}
        detail = resize_image(grey, limit_size(size, self.detail_side))
        return {"image": resize_image(detail, input_size), "detail": detail}
