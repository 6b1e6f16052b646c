"""An image with its annotation. Every geometric transform applies to both."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from irisrcnn.core.regions import Box
from irisrcnn.core.resampling import resize_image
from irisrcnn.data.annotations import Annotation, Transform


@dataclass(frozen=True, eq=False)
class Scene:
    """An H x W grey or H x W x 3 RGB uint8 `image`, and its `annotation` of the same size."""

    image: np.ndarray
    annotation: Annotation

    @classmethod
    def from_mask(cls, image: np.ndarray, mask: np.ndarray) -> "Scene":
        """A scene with the bool H x W `mask` as its only label."""
        return cls(image, Annotation.from_mask(mask))

    @classmethod
    def without_iris(cls, image: np.ndarray, is_closed_eye: bool = False) -> "Scene":
        """A scene without an iris. Its eye opening is empty if `is_closed_eye`, else unlabelled."""
        opening = np.zeros(image.shape[:2], np.uint8) if is_closed_eye else None
        return cls(image, Annotation(image.shape[:2], opening=opening))

    @property
    def size(self) -> tuple[int, int]:
        """(width, height)"""
        return self.image.shape[1], self.image.shape[0]

    def with_image(self, image: np.ndarray) -> "Scene":
        """The same labels on another image of the same size."""
        return replace(self, image=image)

    def apply_transform(
        self, layer: Transform, points: Transform, image: np.ndarray | None = None
    ) -> "Scene":
        """Apply one geometric transform to the image and the annotation.

        Args:
            layer: Transforms the image or an H x W label layer.
            points: Transforms N x 2 points in pixels.
            image: Replaces `layer(self.image)`, for a transform that fills the image's borders
                differently from those of the labels.
        """
        image = layer(self.image) if image is None else image
        return Scene(image, self.annotation.apply_transform(layer, points, image.shape[:2]))

    def resize(self, size: tuple[int, int]) -> "Scene":
        """The scene at `size`, (width, height) in pixels."""
        scale = np.divide(size, self.size)
        return self.apply_transform(
            lambda layer: resize_image(layer, size), lambda xy: (xy + 0.5) * scale - 0.5
        )

    def crop(self, box: Box) -> "Scene":
        """The part of the scene in `box`, (x0, y0, x1, y1) in pixels."""
        x0, y0, x1, y1 = box
        return self.apply_transform(
            lambda layer: layer[y0:y1, x0:x1].copy(), lambda xy: xy - (x0, y0)
        )

    def mirror(self) -> "Scene":
        """The scene mirrored left to right."""
        last = self.size[0] - 1
        return self.apply_transform(
            lambda layer: cv2.flip(layer, 1), lambda xy: xy * (-1, 1) + (last, 0)
        )

    def remap(self, x: np.ndarray, y: np.ndarray, points: Transform) -> "Scene":
        """Resample the scene at the float32 source coordinates `x` and `y` of each output pixel.

        `points` is the forward mapping, from N x 2 source points to output points.
        """
        return self.apply_transform(lambda layer: remap_layer(layer, x, y), points)

    def warp_affine(self, matrix: np.ndarray, canvas: np.ndarray, stretch_edge: bool) -> "Scene":
        """Warp the scene by the 2 x 3 `matrix` onto the image `canvas`, which is overwritten.

        Pixels outside the source keep their values from `canvas` or, with `stretch_edge`, replicate
        the source's border.
        """
        size = canvas.shape[1], canvas.shape[0]
        border = cv2.BORDER_REPLICATE if stretch_edge else cv2.BORDER_TRANSPARENT
        return self.apply_transform(
            lambda layer: cv2.warpAffine(layer, matrix, size),
            lambda xy: xy @ matrix[:, :2].T + matrix[:, 2],
            cv2.warpAffine(self.image, matrix, size, canvas, borderMode=border),
        )

    def append_scene(self, right: "Scene") -> "Scene":
        """This scene with `right`, of the same height, appended on its right."""
        image = np.hstack([self.image, right.image])

        def pad_annotation(scene: Scene, before: int, after: int) -> Annotation:
            return scene.annotation.apply_transform(
                lambda layer: np.pad(layer, ((0, 0), (before, after))),
                lambda xy: np.add(xy, (before, 0)),
                image.shape[:2],
            )

        left_labels, right_labels = (
            pad_annotation(self, 0, right.size[0]),
            pad_annotation(right, self.size[0], 0),
        )
        known = left_labels.opening is not None and right_labels.opening is not None
        opening = cv2.max(left_labels.opening, right_labels.opening) if known else None
        return Scene(
            image, Annotation(left_labels.shape, left_labels.irises + right_labels.irises, opening)
        )


def remap_layer(layer: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Sample `layer` bilinearly at the float32 source coordinates `x` and `y`."""
    return cv2.remap(layer, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
