import itertools
import os

import numpy as np

from irisrcnn.data.datasets import load_dataset
from tests.helpers import load_image, read_directory, read_rows, save_image


def read_results(directory):
    return {
        name: data
        for name, data in read_directory(directory).items()
        if name.parts[0] != ".irisrcnn"
    }


def read_statuses(out, table="irises.csv"):
    return [(row["input"], row["status"]) for row in read_rows(out / table)]


def read_coco_masks(out):
    return [sample.read_mask() for sample in load_dataset(out / "coco.json").samples]


def shift_mask(path, shift=6):
    """Move a mask to the right, and return it."""
    mask = np.roll(load_image(path) > 0, shift, axis=1)
    save_image(path, mask)
    return mask


def run_in_child(action):
    """For an action that ends its process as a kill would, with no clean-up."""
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    try:
        action()
        os._exit(0)
    finally:
        os._exit(1)


def run_until_killed(steps, action):
    """Run `action` in a process that dies once it has renamed or removed so many files."""
    remaining = itertools.count(steps, -1)

    def wrap_operation(step):
        return lambda *paths, **options: step(*paths, **options) if next(remaining) else os._exit(0)

    def run_action():
        os.replace, os.rename, os.unlink = map(wrap_operation, (os.replace, os.rename, os.unlink))
        action()

    run_in_child(run_action)
