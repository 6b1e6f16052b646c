"""The public entry point for segmenting images and videos."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, overload

from irisrcnn.core.errors import IrisError
from irisrcnn.core.images import ImageLike
from irisrcnn.core.video import read_frames
from irisrcnn.eye.results import Segmentation
from irisrcnn.inference.batching import run_tasks
from irisrcnn.inference.network import OnnxNetwork
from irisrcnn.inference.search import Search
from irisrcnn.inference.streaming import ErrorPolicy, segment_images
from irisrcnn.inference.video import segment_frames
from irisrcnn.models import ModelLike


class Segmenter:
    """Finds irises. An instance may be shared between threads, and pickled to other processes.

    Args:
        model: An ONNX file, a training run's directory, "fcn", or None for the bundled compact
            model. A pickle holds the name or the path, and not the weights.
        device: "cpu", "cuda", "coreml", "directml" or "auto". "auto" takes an accelerator only if
            a trial run works, agrees with the CPU and is faster. The others never fall back.
        threads: The number of CPU threads for one image or batch; by default up to four.

    Raises:
        IrisError: The model or the device is not usable.
    """

    def __init__(self, model: ModelLike = None, device: str = "auto", threads: int | None = None):
        self.network = OnnxNetwork(model, device, threads)

    @property
    def device(self) -> str:
        """The device that the model runs on; never "auto"."""
        return self.network.device

    def segment(self, image: ImageLike) -> Segmentation:
        """Segment one image.

        Args:
            image: A path, the bytes of an image file, a binary file object, a PIL image, an H x W
                grey or H x W x 3 RGB array, or a CPU tensor.

        Raises:
            IrisError: The image is unreadable or too large.
        """
        search = Search(self.network, image, use_bundled_faces=True)
        return run_tasks(self.network, [search.segment_frame()])[0]

    @overload
    def segment_many(
        self,
        images: Iterable[ImageLike],
        batch_size: int | None = None,
        on_error: Literal["raise"] = "raise",
    ) -> Iterator[Segmentation]: ...

    @overload
    def segment_many(
        self,
        images: Iterable[ImageLike],
        batch_size: int | None = None,
        on_error: ErrorPolicy = "raise",
    ) -> Iterator[Segmentation | IrisError]: ...

    def segment_many(
        self,
        images: Iterable[ImageLike],
        batch_size: int | None = None,
        on_error: ErrorPolicy = "raise",
    ) -> Iterator[Segmentation | IrisError]:
        """Segment a stream of images in batches, and yield the results in order.

        For the frames of a video, pass the results through `tracked`.

        Args:
            images: Anything that `segment` accepts. They are read ahead of the results.
            batch_size: The most images per batch. The default is 16 on an accelerator, and
                `threads` on the CPU, where 1 reads no image ahead.
            on_error: For an unreadable image, "raise" its IrisError after the earlier results, or
                "yield" the IrisError as its result and continue.
        """
        return segment_images(self.network, images, batch_size, on_error, use_bundled_faces=True)

    def segment_video(self, source: str | os.PathLike[str] | int) -> Iterator[Segmentation]:
        """Yield a result per frame, in which each eye keeps its `id`.

        Args:
            source: A video file, a multi-page image, a directory of frames, or a camera's index.
        """
        if isinstance(source, int):
            return segment_frames(self.network, read_frames(source))
        frames = read_frames(Path(source))
        return segment_frames(self.network, frames, batch_size=self.network.batch_size)
