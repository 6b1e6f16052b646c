import numpy as np

from irisrcnn import Iris, IrisCode
from irisrcnn.encoding.comparison import COLUMN_COUNT
from irisrcnn.encoding.encoders import load_encoder
from irisrcnn.synthesis.rendering import render_eye
from tests.helpers import save_image

POSE = {
    "radius": 0.22,
    "center": (0.5, 0.5),
    "upper_lid": 0.95,
    "lower_lid": 1,
    "pupil_ratio": 0.35,
}


def render_capture(subject, index=0, size=(320, 240), **pose):
    """Render a subject's eye. Its gaze and roll increase with `index`."""
    rotation = {"gaze": (11 * index - 8, 2 * index), "roll": 4 * index}
    return render_eye(200 + subject, size, **POSE | rotation | pose)


def build_ground_truth_iris(eye, image=None):
    return Iris.from_mask(1.0, 0, 0, eye.mask, eye.image if image is None else image)


def write_captures(directory, subject_count, images_per_subject):
    for subject in range(subject_count):
        for index in range(images_per_subject):
            eye, name = render_capture(subject, index), f"p{subject}/left/{index}.png"
            save_image(directory / "images" / name, eye.image)
            save_image(directory / "masks" / name, eye.mask)
    return directory


def make_random_code(seed, encoder=None):
    rng = np.random.default_rng(seed)
    signs, first, second, third = rng.integers(2**64, size=(4, COLUMN_COUNT), dtype=np.uint64)
    valid = first & (second | third)
    return IrisCode(np.stack([signs, valid]), load_encoder(encoder).info.scale)


def perturb_code(code, shift=0, seed=0):
    """Rotate `code` by `shift` columns, and flip an eighth of its signs."""
    rng = np.random.default_rng([1, seed, 1])
    words = code.words.copy()
    words[0] ^= np.bitwise_and.reduce(rng.integers(2**64, size=(3, COLUMN_COUNT), dtype=np.uint64))
    return IrisCode(np.roll(words, shift, axis=1), code.scale)
