"""Loading the models that the page offers."""

from dataclasses import dataclass
from functools import lru_cache

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_file
from irisrcnn.core.parallel import count_usable_cores
from irisrcnn.inference.segmenter import Segmenter
from irisrcnn.models import find_model

_FCN_NOTE = (
    "The model fcn suits only infrared close-ups of one eye. "
    "For colour photographs, faces and the webcam, choose compact."
)
_NO_IRIS_NOTE = "An eye must be open, and its iris at least 1% of the image's width."


@dataclass(frozen=True)
class Model:
    """A loaded model.

    Attributes:
        name: A bundled model's name, or a path.
        device: The requested device, which may be "auto". `segmenter.device` is the one in use.
        segmenter: The model on that device.
        digest: The hash of the model's file, written to the column `model` in irises.csv.
    """

    name: str
    device: str
    segmenter: Segmenter
    digest: str

    @property
    def note(self) -> str:
        """A limitation of this model that the page shows while it is selected, or ""."""
        return _FCN_NOTE if self.name == "fcn" else ""

    @property
    def no_iris_message(self) -> str:
        """The explanation of an empty result."""
        return f"No iris was found. {self.note or _NO_IRIS_NOTE}"


@lru_cache(maxsize=4)
def load_model(name: str, device: str) -> Model:
    """Load a model with threads for half of the cores (1 to 4), leaving the rest to the browser.

    Raises:
        IrisError: The model is unusable, or `device` is not available.
    """
    thread_count = min(max(count_usable_cores() // 2, 1), 4)
    try:
        segmenter = Segmenter(name, device, thread_count)
    except IrisError:
        if device in ("auto", "cpu"):
            raise
        load_model(name, "cpu")  # raises if the model, not the device, is at fault
        raise IrisError(
            f"the device {device} is not available here, so choose the device auto or cpu; "
            "if this machine has a GPU, docs/install.md shows how to use it"
        ) from None
    return Model(name, device, segmenter, hash_file(find_model(name)))
