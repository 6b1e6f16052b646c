"""Whether the hole in a predicted iris mask has a pupil's regular shape."""

import numpy as np
from scipy.ndimage import binary_fill_holes

from irisrcnn import Iris
from irisrcnn.core.ellipse import Ellipse
from irisrcnn.core.regions import fill_convex_hull, find_pupil_hole

# Rasterizing a true ellipse leaves a few pixels of difference.
_MAX_RASTERIZATION_PIXELS = 5


def has_ragged_hole(iris: Iris) -> bool:
    """Return whether the mask of `iris` has an irregular hole.

    The enclosed holes together are irregular if they differ from the ellipse of equal moments by
    over 10% of their area. A gap that is open toward a lid is irregular if it fills less than 85%
    of its convex hull.
    """
    holes = binary_fill_holes(iris.patch) & ~iris.patch
    if holes.sum() > _MAX_RASTERIZATION_PIXELS:
        disc = (
            Ellipse.from_mask(holes).compute_normalized_radius(*np.indices(holes.shape)[::-1]) <= 1
        )
        return bool((holes ^ disc).sum() > max(0.1 * holes.sum(), _MAX_RASTERIZATION_PIXELS))
    gap = find_pupil_hole(iris.patch)
    return bool(gap.any() and gap.sum() < 0.85 * fill_convex_hull(gap).sum())
