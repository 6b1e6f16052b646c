import csv
import os
import subprocess
import sys
import time

import cv2
import numpy as np
from click.testing import CliRunner
from PIL import Image

from irisrcnn.cli import main
from irisrcnn.core.images import mask_to_uint8
from irisrcnn.core.video import open_video_writer
from irisrcnn.evaluation.metrics import compute_pixel_metrics
from irisrcnn.synthesis.rendering import render_eye


def run_cli(*arguments, ok=True):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result


def start_cli(*arguments, env=None, **options):
    command = [sys.executable, "-m", "irisrcnn", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | (env or {}), **options)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask_to_uint8(pixels) if pixels.dtype == bool else pixels).save(path, **options)
    return path


def load_image(path):
    with Image.open(path) as image:
        return np.asarray(image)


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def compute_f1(predicted, ground_truth):
    return compute_pixel_metrics(predicted > 0, ground_truth > 0)["f1"]


def read_directory(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def write_eyes(
    directory,
    subject_count,
    images_per_subject,
    size=(128, 96),
    change=lambda image: image,
):
    lines = ["image,mask,subject"]
    for subject in range(subject_count):
        for index in range(images_per_subject):
            eye = render_eye(100 + subject, size, gaze=(12 * index - 12, 0))
            name = f"{subject}_{index}.png"
            save_image(directory / "images" / name, change(eye.image))
            save_image(directory / "masks" / name, eye.mask)
            lines.append(f"images/{name},masks/{name},{subject:03d}")
    (directory / "pairs.csv").write_text("\n".join(lines) + "\n")
    return directory


def write_video(path, frames, rate=25):
    with open_video_writer(path) as write:
        for number, frame in enumerate(frames):
            write(np.dstack([frame] * 3) if frame.ndim == 2 else frame, number / rate)
    return path


def make_portrait(iris_fraction, size=(1280, 720)):
    """Return scikit-image's public-domain portrait, and the centers of its irises.

    Each iris spans `iris_fraction` of the width.
    """
    from skimage.data import astronaut

    centers, diameter = np.array([(203.5, 101.0), (246.5, 103.5)]), 8
    scale = iris_fraction * size[0] / diameter
    shift = np.array(size) * (0.5, 0.42) - scale * centers.mean(axis=0)
    matrix = np.column_stack([scale * np.eye(2), shift])
    flags = {"flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REPLICATE}
    return cv2.warpAffine(astronaut(), matrix, size, **flags), scale * centers + shift
