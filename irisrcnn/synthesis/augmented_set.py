"""Writing augmented copies of a dataset's images and masks to a directory."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.files import hash_name, write_json
from irisrcnn.core.images import read_image, to_rgb, write_png
from irisrcnn.core.parallel import map_forked
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.core.tables import write_table
from irisrcnn.data.eyes import get_eye
from irisrcnn.data.pairs_file import ORIGIN_FILE, PAIRS_FILE
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.synthesis import off_axis_recipes
from irisrcnn.synthesis.scene import Scene

COLUMNS = ("image", "mask", "subject", "subset", "operations")
# The number of rows of the preview image, and the (width, height) of one tile in pixels.
_CONTACT_SHEET_ROWS, _CONTACT_SHEET_TILE = 8, (160, 120)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Augmenter:
    """Generates the augmented copies of original images.

    Attributes:
        recipe: A key of `off_axis_recipes.RECIPES`.
        seed: The random seed.
        contrast: Whether to apply `off_axis_effects.apply_contrast`.
        size: The (width, height) of a copy in pixels, or None for the size of its original.
    """

    recipe: str = "infrared"
    seed: int = 0
    contrast: bool = True
    size: tuple[int, int] | None = None

    def generate_copies(self, sample: Sample) -> Iterator[tuple[str, off_axis_recipes.Augmented]]:
        """Yield the subset name and the copy for each entry of the recipe.

        The random numbers depend only on `seed` and `sample.name`, not on the order of the samples
        or the number of workers.
        """
        scene = Scene.from_mask(read_image(sample.image), sample.read_mask())
        if self.size:
            scene = scene.resize(self.size)
        for number, subset in enumerate(off_axis_recipes.RECIPES[self.recipe]):
            rng = np.random.default_rng([self.seed, int(hash_name(sample.name), 16), number])
            yield subset, off_axis_recipes.augment_scene(scene, subset, rng, self.contrast)

    def write_set(self, dataset: Dataset, directory: Path, workers: int) -> int:
        """Write the images, the masks, PAIRS_FILE and ORIGIN_FILE to `directory`.

        Returns:
            The number of originals that could not be read.
        """
        origin = self._claim_directory(dataset, directory)
        stems, failures = _get_unique_stems(dataset), []
        knows_eyes = any(get_eye(sample, dataset) for sample in dataset.samples)
        columns = (*COLUMNS, "eye") if knows_eyes else COLUMNS

        def write_copies(sample: Sample) -> tuple[str, list[dict[str, str]]] | IrisError:
            rows = []
            try:
                for number, (subset, copy) in enumerate(self.generate_copies(sample)):
                    name = f"{stems[sample.name]}_{number}.png"
                    image, mask = f"images/{name}", f"masks/{name}"
                    write_png(directory / image, copy.scene.image)
                    write_png(directory / mask, copy.scene.annotation.mask)
                    cells = (image, mask, sample.subject, subset, "+".join(copy.operations))
                    rows.append(
                        dict(zip(columns, (*cells, get_eye(sample, dataset)), strict=False))
                    )
                return sample.compute_fingerprint(), rows
            except IrisError as error:
                return error

        def generate_rows() -> Iterator[dict[str, str]]:
            written = map_forked(write_copies, dataset.samples, workers)
            for stem, result in zip(
                stems.values(), create_progress_bar(written, "original", len(stems)), strict=True
            ):
                if isinstance(result, IrisError):
                    logger.error("%s", result)
                    failures.append(result)
                else:
                    origin["fingerprints"][f"images/{stem}"], rows = result
                    yield from rows
            write_json(directory / ORIGIN_FILE, origin)

        write_table(directory / PAIRS_FILE, columns, generate_rows())
        return len(failures)

    def draw_contact_sheet(self, dataset: Dataset) -> np.ndarray:
        """Build an RGB preview: one row of copies per sampled original, with the masks tinted."""
        rows = []
        for sample in dataset.samples[:: max(1, len(dataset.samples) // _CONTACT_SHEET_ROWS)][
            :_CONTACT_SHEET_ROWS
        ]:
            tiles = []
            for _, copy in self.generate_copies(sample):
                tile = copy.scene.resize(_CONTACT_SHEET_TILE)
                tint = 0.25 * tile.annotation.mask[..., None]
                tiles.append(to_rgb(tile.image) * (1 - tint) + tint * (0, 220, 130))
            rows.append(np.hstack(tiles))
        return np.vstack(rows).astype(np.uint8)

    def _claim_directory(self, dataset: Dataset, directory: Path) -> dict[str, Any]:
        """Write ORIGIN_FILE to `directory`, and return its contents.

        A non-empty `directory` is accepted only if its ORIGIN_FILE records the same settings and
        originals, so that an interrupted command can be repeated.
        """
        originals = hash_name("\n".join(sample.name for sample in dataset.samples))
        origin = {
            "dataset": dataset.origin,
            "splits": {sample.subject: sample.split for sample in dataset.samples if sample.split},
            "settings": repr(self),
            "originals": originals,
            "fingerprints": {},
        }
        file = directory / ORIGIN_FILE
        if any(directory.glob("[!.]*")):
            stored = file.read_text("ascii", "replace") if file.is_file() else ""
            if originals not in stored or repr(self) not in stored:
                raise IrisError(
                    f"{directory} holds other files; choose a new or empty directory for -o"
                )
        write_json(file, origin)
        return origin


def _get_unique_stems(dataset: Dataset) -> dict[str, str]:
    """Map each sample name to its output stem. Stems that collide get a hash suffix."""
    stems = {sample.name: _get_stem(sample.name) for sample in dataset.samples}
    uses = Counter(stem.casefold() for stem in stems.values())
    return {
        name: stem if uses[stem.casefold()] == 1 else f"{stem}_{hash_name(name)[:8]}"
        for name, stem in stems.items()
    }


def _get_stem(name: str) -> str:
    """Convert the image path `name` to a path below images/, without root, ".." or suffix."""
    path = Path(name).with_suffix("")
    parts = [part for part in path.parts if part not in (path.anchor, "..")]
    return "/".join(parts[1:] if len(parts) > 1 and parts[0] == "images" else parts)
