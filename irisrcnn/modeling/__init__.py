"""The three models as detectron2 meta-architectures. Importing this package registers them.

Every model has these members:
    kind: "compact", "paper" or "fcn".
    interface(cfg): Its inputs and outputs.
    forward(batch): The losses of a training batch or, in evaluation mode, detectron2's instances.
    infer(*inputs): The outputs for one image, traceable to ONNX.
    predict_batch(images): The same outputs for a batch, as differentiable tensors.
    config_keys: The config keys and sections that it reads, besides those that all models read.
    config_choices: By config key, the values that it accepts.
    frozen_modules: By training stage, the names of the modules that the stage does not train.
    activation_layer: The module whose activations an experiment's report shows.

A model that also has `build_stages` and `crop_size` runs its inference in batches.
"""

from irisrcnn.modeling.compact.model import CompactRCNN
from irisrcnn.modeling.config import add_iris_config, load_config
from irisrcnn.modeling.extensions import import_extension
from irisrcnn.modeling.fcn import IrisFCN
from irisrcnn.modeling.loading import load_model
from irisrcnn.modeling.paper import PaperRCNN

__all__ = [
    "CompactRCNN",
    "IrisFCN",
    "PaperRCNN",
    "add_iris_config",
    "import_extension",
    "load_config",
    "load_model",
]
