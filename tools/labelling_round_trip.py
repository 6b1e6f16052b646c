#!/usr/bin/env python
"""Take a draft of rendered eyes through the labelling tools' own code, and keep what they write.

Those tools are too heavy for the dev extra, so this runs in an environment of its own, with
`irisrcnn` on the PATH:

    python -m venv output/tools
    output/tools/bin/pip install datumaro fiftyone label-studio-sdk labelme
    output/tools/bin/python tools/labelling_round_trip.py
    pytest tests/data/test_labelling_tools.py

Each tool imports the draft, and then does to its five images what a labeller might: see EDITS.
"""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pycocotools.coco import COCO

EDITS = ("moved", "checked", "untouched", "emptied", "brushed")
SHIFT, WIDTH, HEIGHT = 4, 128, 96
FIXTURE = Path(__file__).absolute().parents[1] / "tests/data/written_by_tools"
DRAFT = Path("draft")


def create_draft() -> None:
    size = f"{WIDTH}x{HEIGHT}"
    subprocess.run(["irisrcnn", "render", "-o", "eyes", "--count", "5", "--size", size], check=True)
    for number, image in enumerate(sorted(Path("eyes/images").iterdir())):
        os.renames(image, Path("eyes/people", f"p_{number % 2}", image.name))
    subprocess.run(["irisrcnn", "draft", "eyes/people", "-o", DRAFT], check=True)
    shutil.rmtree("eyes")


def get_edit(name: str) -> str:
    return EDITS[int(Path(name).name[:3]) - 1]


def rasterize_last_iris() -> np.ndarray:
    """The last image's iris, as a brush would leave it."""
    coco = COCO(DRAFT / "coco.json")
    iris, pupil = (coco.annToMask(shape) > 0 for shape in coco.imgToAnns[len(EDITS)])
    return iris & ~pupil


def run_datumaro() -> None:
    """CVAT converts with a fork of Datumaro."""
    import datumaro as dm

    shutil.copytree(DRAFT, "upload", ignore=shutil.ignore_patterns("*.json", "label-studio.*"))
    Path("upload/cvat.xml").rename("upload/default.xml")
    imported = dm.Dataset.import_from("upload", "cvat")
    labels = [label.name for label in imported.categories()[dm.AnnotationType.label]]
    items = []
    for item in imported:
        edit = get_edit(item.id)
        shapes = list(item.annotations)
        assert [labels[shape.label] for shape in shapes] == ["iris", "pupil"]
        if edit == "moved":
            shapes = [shape.wrap(points=np.add(shape.points, SHIFT).tolist()) for shape in shapes]
        elif edit in ("emptied", "brushed"):
            shapes = [dm.Mask(rasterize_last_iris(), label=labels.index("iris"))] * (
                edit == "brushed"
            )
        tags = [dm.Label(labels.index("checked"))] * (edit in ("checked", "emptied"))
        items.append(item.wrap(annotations=shapes + tags))
    edited = dm.Dataset.from_iterable(items, categories=labels)
    edited.export("datumaro_cvat", "cvat")
    edited.export("datumaro_coco", "coco_instances", save_media=True)
    edited.transform("polygons_to_masks")
    edited.export("datumaro_voc", "voc_segmentation", save_media=True, label_map="source")
    edited.export("datumaro_indices", "voc_segmentation", apply_colormap=False, label_map="source")
    shutil.rmtree("upload")


def run_label_studio() -> None:
    """Only the server submits a task, so that step is played here."""
    os.environ["LOCAL_FILES_DOCUMENT_ROOT"] = str(DRAFT.absolute())
    from label_studio_sdk.converter import Converter, brush
    from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
    from label_studio_sdk.label_interface import LabelInterface

    page = (DRAFT / "label-studio.xml").read_text()
    interface, tasks = LabelInterface(page), json.loads((DRAFT / "label-studio.json").read_text())
    interface.validate()
    for number, task in enumerate(tasks, 1):
        assert interface.validate_task({"data": task["data"]})
        assert interface.validate_prediction(task["predictions"][0])
        edit = get_edit(task["data"]["image"])
        result = json.loads(json.dumps(task["predictions"][0]["result"]))
        for region in result if edit == "moved" else ():
            step = 100 * SHIFT / WIDTH, 100 * SHIFT / HEIGHT
            region["value"]["points"] = np.add(region["value"]["points"], step).tolist()
        if edit == "brushed":
            value = {"format": "rle", "rle": brush.mask2rle(rasterize_last_iris() * np.uint8(255))}
            stroke = {"from_name": "brush", "type": "brushlabels"}
            result = [result[0] | stroke | {"value": value | {"brushlabels": ["iris"]}}]
        submitted = {"id": number, "completed_by": 1, "result": result * (edit != "emptied")}
        task |= {"id": number, "annotations": [submitted] * (edit != "untouched")}
    Path("tasks.json").write_text(json.dumps(tasks))
    with_brush = (
        '<BrushLabels name="brush" toName="image"><Label value="iris"/></BrushLabels></View>'
    )
    for kind, config in (
        ("JSON", page),
        ("JSON_MIN", page.replace("</View>", with_brush)),
        ("COCO", page),
    ):
        Converter(config, ".").convert("tasks.json", f"studio_{kind.lower()}", kind, is_dir=False)

    # Its own importer of COCO, which adds a box to each polygon.
    root = "/data/local-files/?d=images"
    convert_coco_to_ls(str(DRAFT / "coco.json"), "tasks.json", image_root_url=root)
    tasks = json.loads(Path("tasks.json").read_text())
    Path("tasks.json").write_text(json.dumps([t | {"id": id} for id, t in enumerate(tasks)]))
    converter = Converter(Path("tasks.label_config.xml").read_text(), ".")
    converter.convert("tasks.json", "studio_imported", "COCO", is_dir=False)
    for file in Path().glob("tasks.*"):
        file.unlink()


def run_labelme() -> None:
    from labelme._label_file import read_label_file, write_label_file

    shutil.copytree(DRAFT, "labelme")
    for file in Path("labelme/images").glob("*.json"):
        edit, label = get_edit(file.name), read_label_file(filename=str(file))
        shapes: list[Any] = label.shapes * (edit != "emptied")
        if edit == "moved":
            shapes = [s | {"points": np.add(s["points"], SHIFT).tolist()} for s in shapes]
        elif edit == "brushed":
            box = {
                "points": [[9, 5], [WIDTH - 1, HEIGHT - 1]],
                "mask": rasterize_last_iris()[5:, 9:],
            }
            shapes = [shapes[0] | box | {"shape_type": "mask"}]
        flags = dict.fromkeys(label.flags, edit in ("checked", "emptied"))
        write_label_file(
            filename=str(file),
            annotation=replace(label, shapes=shapes, flags=flags),
            image_height=HEIGHT,
            image_width=WIDTH,
            save_image_data=False,
        )


def run_fiftyone() -> None:
    """Its importers and exporters, without the database. It edits nothing."""
    os.environ |= {"FIFTYONE_DISABLE_SERVICES": "1", "FIFTYONE_DO_NOT_TRACK": "true"}
    from fiftyone.utils import coco, data

    importer = coco.COCODetectionDatasetImporter(
        data_path=str(DRAFT / "images"),
        labels_path=str(DRAFT / "coco.json"),
        label_types="segmentations",
    )
    as_coco = coco.COCODetectionDatasetExporter("fiftyone_coco", tolerance=0)
    as_masks = data.ImageSegmentationDirectoryExporter("fiftyone_masks")
    with importer, as_coco, as_masks:
        for image, metadata, label in importer:
            as_coco.export_sample(image, label, metadata)
            mask = label.to_segmentation(
                frame_size=(WIDTH, HEIGHT), mask_targets={1: "iris", 2: "pupil"}
            )
            as_masks.export_sample(image, mask, metadata)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        os.chdir(directory)
        create_draft()
        for tool in (run_datumaro, run_label_studio, run_labelme, run_fiftyone):
            tool()
        names = ("datumaro", "fiftyone", "label-studio-sdk", "labelme")
        Path("versions.txt").write_text("".join(f"{name} {version(name)}\n" for name in names))
        os.chdir(FIXTURE.parent)
        print(shutil.make_archive(str(FIXTURE), "xztar", directory))
