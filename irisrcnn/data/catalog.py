"""The datasets that are known by name. A new dataset is one entry of CATALOG."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class LabelValues:
    """How a dataset's mask files encode their layers.

    Attributes:
        iris, pupil, sclera: The layer's number or colour, or "" if the masks lack that layer.
        covers_pupil: The iris never has a hole, so no concavity of its outline is read as a pupil.
    """

    iris: str = ""
    pupil: str = ""
    sclera: str = ""
    covers_pupil: bool = False


@dataclass(frozen=True)
class Layout:
    """How a dataset names its files, and what is known about its subjects.

    A pattern matches the end of a lower-case path without its extension. A layout without the
    `image` and `mask` patterns lists its pairs in pairs.csv.

    Attributes:
        image: The pattern of images. Its optional `eye` group tells a subject's eyes apart.
        mask: The pattern of masks, used first if both match. A mask belongs to the image with
            equal `subject`, `id` and `split` groups.
        values: The encoding of the masks.
        unlabelled: The pattern of images without masks, with the groups `subject` and `subset`.
        has_masks: False if all images are unlabelled.
        has_no_eyes: No image shows an eye, so every mask is empty.
        lists_closed_eyes: images.csv says which eyes are closed, and thus have an empty mask.
        has_pupil_subsets: Samples form the subsets "pupil" and "no-pupil", by their masks.
        fixed_splits: The split of each held-out subject. The other subjects are in "train".
        ids_per_subject: How many consecutive ids belong to one subject. UBIRIS numbers eyes.
        image_suffix: The images' extension, where a mask may differ from its image by that alone.
        allows_pairs_file: A pairs.csv, which release 0.1.0 needed, overrides the patterns.
        recordings: The recording of each `id`, used as the subject where names have none. Images
            with other ids count as one further recording.
        duplicate_subjects: The first id of each subject that is enrolled twice, by its second id.
        has_one_eye_per_subject: All images of a subject show the same eye.
    """

    image: str = ""
    mask: str = ""
    values: LabelValues = field(default_factory=LabelValues)
    unlabelled: str = ""
    has_masks: bool = True
    has_no_eyes: bool = False
    lists_closed_eyes: bool = False
    has_pupil_subsets: bool = False
    fixed_splits: dict[str, str] = field(default_factory=dict)
    ids_per_subject: int = 1
    image_suffix: str = ""
    allows_pairs_file: bool = False
    recordings: dict[int, str] = field(default_factory=dict)
    duplicate_subjects: dict[str, str] = field(default_factory=dict)
    has_one_eye_per_subject: bool = False


IGNORED_DIRECTORIES = re.compile(r"(?:^|/)normalized_images/")
# Matches a directory of masks, such as masks/ or gt/, and any subdirectories.
_MASK_DIRECTORY = r"[^/]*(?:mask|ground.?truth|irisseg|label)[^/]*/(?:.*/)?|gt/(?:.*/)?"


def _create_layout(stem: str, *, ids_per_subject: int = 1, image_suffix: str = "") -> Layout:
    """Return the layout of a dataset whose image names match the pattern `stem`.

    Masks have their image's `stem`, after an operator prefix or in a directory of masks.
    """
    mask = rf"(?:{_MASK_DIRECTORY}|(?=operator))(?:operator[a-z]_)?{stem}"
    return Layout(stem, mask, ids_per_subject=ids_per_subject, image_suffix=image_suffix)


# MOBIUS numbers its images, except the deliberately unusable ones, which end in "bad".
_MOBIUS = r"(?P<subject>\d+)_(?P<id>\d[a-z]_(?P<eye>[lr])[a-z]_(?:\d+|bad))"
_OPENEDS = r"(?P<split>train|validation|test)/{}/(?P<id>\d+)"
_INP = r"iriseye/(?P<subject>\d+)_(?P<id>(?P<eye>left|right)_\d+)"
# The recording of each image number, model-labelled from a grid of thumbnails. The pairs are
# inclusive ranges of image numbers, and a recording is named after its first image.
_MELIHOZ_RECORDINGS = {
    number: f"run{first:03}"
    for first, last in (
        *((0, 42), (52, 70), (71, 87), (88, 106), (107, 126), (150, 182)),
        *((183, 194), (203, 218), (219, 238), (239, 266), (267, 291)),
    )
    for number in range(first, last + 1)
} | {301: "run107", 303: "run107"}
_THREE_LAYERS = LabelValues(iris="2", pupil="3", sclera="1")

CATALOG = {
    "casia_interval": _create_layout(
        r"s1(?P<subject>\d{3})(?P<id>(?P<eye>[lr])\d\d)", image_suffix=".jpg"
    ),
    "casia_thousand": _create_layout(
        r"s5(?P<subject>\d{3})(?P<id>(?P<eye>[lr])\d\d)", image_suffix=".jpg"
    ),
    "ubiris": _create_layout(r"c(?P<eye>(?P<subject>\d+))_(?P<id>s\d+_i\d+)", ids_per_subject=2),
    "notre_dame": _create_layout(r"(?P<subject>\d{5})d(?P<id>\d+)"),
    # A and B in a mask's name mean images 1-5 and 6-10, not left and right.
    "iitd": Layout(
        r"(?P<subject>\d{3})/(?P<id>\d\d)(?:_(?P<eye>[lr]))?",
        r"(?:operator[a-z]_)?(?P<subject>\d{3})-[ab]_(?P<id>\d\d)",
        duplicate_subjects={
            **{"42": "8", "176": "12", "183": "53"},
            **{"134": "74", "150": "94", "144": "140"},
        },
    ),
    "openeds": Layout(_OPENEDS.format("images"), _OPENEDS.format("labels"), _THREE_LAYERS),
    "mobius": Layout(
        _MOBIUS,
        rf"(?:{_MASK_DIRECTORY}){_MOBIUS}",
        LabelValues("green", "blue", "red"),
        image_suffix=".jpg",
    ),
    "inp": Layout(_INP, f"{_INP}m", allows_pairs_file=True),
    # One repository holds this dataset and the next. The names of the real images start with r.
    "melihoz": Layout(
        r"images/r(?P<id>\d+)",
        r"masks/r(?P<id>\d+)",
        _THREE_LAYERS,
        has_pupil_subsets=True,
        allows_pairs_file=True,
        recordings=_MELIHOZ_RECORDINGS,
    ),
    "unityeyes": Layout(
        r"images/(?P<subject>(?P<id>\d+))",
        r"masks/(?P<subject>(?P<id>\d+))",
        _THREE_LAYERS,
        allows_pairs_file=True,
    ),
    "mrgaze": Layout(has_one_eye_per_subject=True),
    "london": Layout(
        values=LabelValues(iris="2", sclera="1", covers_pupil=True),
        unlabelled=r"(?P<subset>smiling)/(?P<subject>\d+)_\d+",
    ),
    "mrl": Layout(
        lists_closed_eyes=True,
        # Few of its subjects wear glasses, and a random split could have none of them.
        fixed_splits=dict.fromkeys(("s0001", "s0007", "s0026"), "val")
        | dict.fromkeys(("s0013", "s0033", "s0036"), "test"),
    ),
    "photos": Layout(has_no_eyes=True),
    # A face and its two eye crops have one subject.
    "generated": Layout(
        unlabelled=r"(?P<subset>eyes|faces)/(?P<subject>[a-z_]+_\d+)(?:_[01])?", has_masks=False
    ),
}
