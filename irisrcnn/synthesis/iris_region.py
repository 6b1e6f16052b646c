"""The part of a grey scene around one iris, for augmentations that edit only that part."""

from dataclasses import replace

import cv2
import numpy as np

from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import compute_padded_box
from irisrcnn.data.annotations import IrisLabel
from irisrcnn.synthesis.scene import Scene


class IrisRegion:
    """The padded box of iris `index` in `scene`.

    Attributes:
        pixels: float32, h x w grey levels.
        disc, iris, pupil: float32, h x w in 0..1; the visible parts. `disc` is their union.
        x, y: float32 coordinates in the scene, 1 x w and h x 1.
        limbus: The labelled limbus, or the circle around the disc if there is none.
        diameter: The disc's longer side in pixels.
    """

    def __init__(self, scene: Scene, index: int = 0):
        self.scene, self.index, self.label = scene, index, scene.annotation.irises[index]
        self.limbus = get_limbus(self.label)
        x0, y0, x1, y1 = compute_padded_box(self.label.disc, 0)
        self.diameter = max(x1 - x0, y1 - y0)
        x0, y0, x1, y1 = compute_padded_box(self.label.disc, 2 + round(0.1 * self.diameter))
        self.slices = np.s_[y0:y1, x0:x1]
        self.pixels = scene.image[self.slices].astype(np.float32)
        self.disc = self.label.disc[self.slices] * np.float32(1 / 255)
        self.iris = self.label.visible[self.slices] * np.float32(1 / 255)
        self.pupil = np.maximum(self.disc - self.iris, 0)
        self.x = np.arange(x0, x1, dtype=np.float32)[None]
        self.y = np.arange(y0, y1, dtype=np.float32)[:, None]

    def measure_intensities(self) -> tuple[float, float] | None:
        """The median grey levels of the pupil and the iris; None unless both are visible."""
        pupil, iris = self.pixels[self.pupil > 0.5], self.pixels[self.iris > 0.5]
        if not pupil.size or not iris.size:
            return None
        return float(np.median(pupil)), float(np.median(iris))

    def blend_pixels(self, values: np.ndarray | float, alpha: np.ndarray, sigma: float) -> Scene:
        """The scene with the grey levels `values` alpha-blended into this region.

        `alpha` is h x w in 0..1, and is first blurred by a Gaussian of `sigma` pixels.
        """
        alpha = cv2.GaussianBlur(alpha.astype(np.float32), (0, 0), max(sigma, 0.3))
        image = self.scene.image.copy()
        image[self.slices] = (self.pixels + (values - self.pixels) * alpha + 0.5).clip(0, 255)
        return self.scene.with_image(image)

    def remove_from_label(self, scene: Scene, alpha: np.ndarray) -> Scene:
        """`scene` with the area `alpha` removed from this iris's layers."""
        visible, disc = self.label.visible.copy(), self.label.disc.copy()
        for layer in visible, disc:
            layer[self.slices] = layer[self.slices] * (1 - alpha)
        irises = list(scene.annotation.irises)
        irises[self.index] = replace(self.label, visible=visible, disc=disc)
        return Scene(scene.image, replace(scene.annotation, irises=tuple(irises)))


def get_limbus(label: IrisLabel) -> Ellipse:
    """The labelled limbus, or the circle around the disc if there is none."""
    if label.limbus is not None:
        return Ellipse.from_outline(label.limbus)
    x0, y0, x1, y1 = compute_padded_box(label.disc, 0)
    return Ellipse(((x0 + x1) / 2, (y0 + y1) / 2), (max(x1 - x0, y1 - y0, 2) / 2,) * 2, 0)
