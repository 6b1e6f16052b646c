#!/usr/bin/env python
"""Draw the images in the docs, from rendered eyes and scikit-image's public-domain portrait."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import astronaut

from irisrcnn import Segmenter, pupil_trace
from irisrcnn.core.images import mask_to_uint8, to_rgb, write_png
from irisrcnn.core.resampling import resize_image
from irisrcnn.inference.video import segment_frames
from irisrcnn.synthesis import off_axis_recipes
from irisrcnn.synthesis.clips import Clip
from irisrcnn.synthesis.rendering import render_eye
from irisrcnn.synthesis.scene import Scene

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "docs" / "images"


def main() -> None:
    segmenter = Segmenter()
    eyes = [render_eye(seed, (300, 225), colour=seed != 1).image for seed in (2, 1, 4)]
    overlays = [segmenter.segment(eye).draw_overlay() for eye in eyes]
    write_png(OUTPUT_DIRECTORY / "eyes.png", np.hstack([to_rgb(eyes[0]), *overlays]))

    result = segmenter.segment(render_eye(4, (512, 384), colour=True).image)
    normalized_iris = result.irises[0].normalize()
    assert normalized_iris is not None
    tiles = (result.image, result.draw_overlay(), to_rgb(mask_to_uint8(result.mask)))
    bottom = to_rgb(
        resize_image(
            np.vstack([normalized_iris.image, mask_to_uint8(normalized_iris.valid)]), (768, 192)
        )
    )
    top = np.hstack([resize_image(tile, (256, 192)) for tile in tiles])
    write_png(OUTPUT_DIRECTORY / "outputs.png", np.vstack([top, bottom]))

    portrait = resize_image(astronaut()[30:210, 65:385], (1280, 720))
    face = segmenter.segment(portrait).draw_overlay()
    Image.fromarray(resize_image(face, (768, 432))).save(OUTPUT_DIRECTORY / "face.jpg", quality=88)

    clip = Clip(2, seconds=12, flashes=(1.5, 7), blinks=(0.6, 5.2, 8.6), pose={"gaze": (10, 0)})
    trace = pupil_trace(segment_frames(segmenter.network, clip.frames()))
    trace.plot().savefig(OUTPUT_DIRECTORY / "pupil.png")

    eye, rng = render_eye(3, (160, 120)), np.random.default_rng(1)
    subsets = off_axis_recipes.RECIPES["infrared"]
    copies = [
        off_axis_recipes.augment_scene(Scene.from_mask(eye.image, eye.mask), part, rng).scene
        for part in subsets
    ]
    columns = [np.vstack([copy.image, mask_to_uint8(copy.annotation.mask)]) for copy in copies]
    write_png(OUTPUT_DIRECTORY / "off-axis.png", np.hstack(columns))


if __name__ == "__main__":
    main()
