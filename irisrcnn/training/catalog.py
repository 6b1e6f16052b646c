"""Converting datasets to and from detectron2's DatasetCatalog."""

import json
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import write_json
from irisrcnn.data.coco import EMPTY_MARK, Record, build_annotation, build_records
from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.samples import Dataset
from irisrcnn.data.subjects import infer_subjects

_IMAGE_FIELDS = ("width", "height", "subject", EMPTY_MARK)


def register_dataset(name: str, dataset: Dataset) -> None:
    """Add `dataset` to DatasetCatalog as `name`, replacing any entry of that name."""
    DatasetCatalog.pop(name, None)
    # COCOEvaluator caches the path of its converted file in the metadata.
    MetadataCatalog.pop(name, None)
    DatasetCatalog.register(name, lambda: _convert_to_detectron2(dataset))
    MetadataCatalog.get(name).set(thing_classes=["iris"], evaluator_type="coco")


def load_registered_dataset(name: str) -> Dataset:
    """Load a DatasetCatalog entry through the COCO reader, with the same rules as a COCO file."""
    with TemporaryDirectory() as directory:
        file = Path(directory, "labels.json")
        try:
            document, image_names = _convert_to_coco(name)
            write_json(file, document, indent=None)
            dataset = load_dataset(file)
        except KeyError as error:
            raise IrisError(f"{name}: a record in DatasetCatalog has no {error}") from None
        except IrisError as error:
            raise IrisError(str(error).replace(str(file), name)) from None
    samples = (replace(sample, name=image_names[sample.image]) for sample in dataset.samples)
    return Dataset(name, tuple(samples))


def _convert_to_detectron2(dataset: Dataset) -> list[Record]:
    records = build_records(dataset.samples)
    for image_id, record in enumerate(records, 1):
        record |= {"image_id": image_id, EMPTY_MARK: not record["annotations"]}
        for annotation in record["annotations"]:
            annotation.update(category_id=0, bbox_mode=BoxMode.XYWH_ABS)
    return records


def _convert_to_coco(name: str) -> tuple[Record, dict[Path, str]]:
    """Return a COCO document, and each image's relative name, which model files may record."""
    records, metadata = DatasetCatalog.get(name), MetadataCatalog.get(name)
    if not records:
        raise IrisError(f"{name}: no images in DatasetCatalog")
    files = [Path(record["file_name"]).absolute() for record in records]
    root = os.path.commonpath([file.parent for file in files])
    image_names = [file.relative_to(root).as_posix() for file in files]
    subjects = infer_subjects(image_names)
    # detectron2's COCO reader drops the fields that it does not know, such as "subject".
    source_images = {}
    if metadata.get("json_file"):
        source = json.loads(Path(metadata.json_file).read_bytes())
        source_images = {image["id"]: image for image in source.get("images", ())}
    images, annotations = [], []
    for index, record in enumerate(records):
        fields = source_images.get(record.get("image_id"), {}) | record
        image = {"id": index, "file_name": str(files[index]), "subject": subjects[index]}
        images.append(image | {key: fields[key] for key in _IMAGE_FIELDS if key in fields})
        for annotation in record.get("annotations", ()):
            annotations.append(
                {
                    "image_id": index,
                    "category_id": int(annotation["category_id"]),
                    "segmentation": _convert_segmentation(annotation["segmentation"]),
                }
            )
    class_names = metadata.get("thing_classes", ["iris"])
    categories = [{"id": index, "name": label} for index, label in enumerate(class_names)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    return document, dict(zip(files, image_names, strict=True))


def _convert_segmentation(segmentation: object) -> object:
    """Return a mask, RLE or polygon list in JSON types. Records may hold bytes and arrays."""

    def convert_value(value: object) -> object:
        return value.decode() if isinstance(value, bytes) else np.asarray(value).tolist()

    if isinstance(segmentation, np.ndarray):
        return build_annotation(segmentation > 0)["segmentation"]
    return json.loads(json.dumps(segmentation, default=convert_value))
