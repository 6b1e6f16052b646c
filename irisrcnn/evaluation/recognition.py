"""Recognition trials on a dataset: which pairs of images are compared, and their error rates.

A probe is a query image, and a reference is an image that probes are compared with. A genuine pair
shows one eye, and an impostor pair two different eyes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.core.progress import create_progress_bar
from irisrcnn.data.eyes import get_canonical_subject, get_duplicate_subjects
from irisrcnn.data.samples import Dataset
from irisrcnn.encoding.codes import TEMPLATE
from irisrcnn.encoding.encoders import Encoder
from irisrcnn.evaluation.captures import EncodedSample, Source, encode_dataset
from irisrcnn.evaluation.error_rates import (
    FALSE_MATCH_RATES,
    DetCurve,
    Pairs,
    compute_decidability,
)
from irisrcnn.evaluation.provenance import find_overlaps
from irisrcnn.synthesis.off_axis_recipes import ORIGINAL


@dataclass(frozen=True, eq=False)
class Trial:
    """The comparison of one subset's images with the reference images.

    Attributes:
        source: The name of the model or masks.
        group: "unseen", or "seen" if a network was trained or validated on these subjects.
        subset: The probes' subset in an augmented dataset, otherwise "all".
        probes: The images of that subset.
        pairs: Their distances to the references.
        rank_1: The rank-1 identification rate in percent, as `compare_samples` defines it.
        threshold: The encoder's distance up to which a single pair is accepted as a match.
    """

    source: str
    group: str
    subset: str
    probes: Sequence[EncodedSample]
    pairs: Pairs
    rank_1: float | None
    threshold: float

    def compute_metrics(self) -> dict[str, Any]:
        """Return this trial's entry of recognition.json. Rates are in percent, or None."""
        curve, genuine = DetCurve(self.pairs), self.pairs.genuine
        accepted = self.pairs.distances <= self.threshold
        impostor_count, genuine_count = self.pairs.count_pairs()
        return {
            "source": self.source,
            "group": self.group,
            "subset": self.subset,
            "people": len({probe.eye[0] for probe in self.probes}),
            "images": len(self.probes),
            "failures_to_enrol": sum(probe.code is None for probe in self.probes),
            "genuine_pairs": genuine_count,
            "impostor_pairs": impostor_count,
            **dict.fromkeys(FALSE_MATCH_RATES),
            **curve.compute_metrics(),
            "intervals": curve.compute_intervals(),
            "d_prime": compute_decidability(self.pairs),
            "rank_1": self.rank_1,
            "threshold": self.threshold,
            "false_matches_at_threshold": int(accepted[~genuine].sum()),
            "fnmr_at_threshold": 100 * float(np.mean(~accepted[genuine])),
        }


def run_trials(
    dataset: Dataset, sources: Mapping[str, Source], encoder: Encoder, workers: int = 1
) -> list[Trial]:
    """Return a trial for each of `sources`, group of subjects and subset of `dataset`.

    A subject whom any of the networks has seen is in the group "seen" for all sources.

    Raises:
        IrisError: The dataset has no genuine pair or no impostor pair.
    """
    seen_subjects = find_seen_subjects(dataset, sources, encoder, workers)
    threshold = encoder.info.scale.compute_threshold()
    trials: list[Trial] = []
    for name, source in sources.items():
        groups: dict[str, list[EncodedSample]] = {"unseen": [], "seen": []}
        for encoded in encode_dataset(dataset, source, encoder, workers):
            groups["seen" if encoded.eye[0] in seen_subjects else "unseen"].append(encoded)
        for group, members in groups.items():
            for subset, probes, references in pair_subsets(members):
                pairs, rank_1 = compare_samples(probes, references)
                if pairs.genuine.any() and not pairs.genuine.all():
                    trials.append(Trial(name, group, subset, probes, pairs, rank_1, threshold))
    if not trials:
        raise IrisError(f"{dataset.name}: error rates need two eyes, and two images of one of them")
    return trials


def find_seen_subjects(
    dataset: Dataset, sources: Mapping[str, Source], encoder: Encoder, workers: int = 1
) -> set[str]:
    """Return the canonical ids of the subjects that a model or the encoder has seen.

    A subject who is enrolled twice counts as seen under either id.
    """
    duplicates = (
        replace(sample, subject=other_id)
        for sample in dataset.samples
        for other_id in get_duplicate_subjects(sample, dataset)
    )
    extended = replace(dataset, samples=(*dataset.samples, *duplicates))
    overlaps_by_network = [find_overlaps(extended, encoder.info, workers)]
    for source in sources.values():
        if source.info:
            overlaps_by_network.append(find_overlaps(extended, source.info, workers))
    return {
        get_canonical_subject(sample, dataset)
        for sample in extended.samples
        if any(overlaps[sample.subject_key].group != "unseen" for overlaps in overlaps_by_network)
    }


def pair_subsets(
    samples: Sequence[EncodedSample],
) -> Iterator[tuple[str, list[EncodedSample], list[EncodedSample]]]:
    """Yield (subset, probes, references).

    In an augmented dataset the references of each subset are the original images. Otherwise the
    one subset "all" is its own reference.
    """
    is_augmented = any(encoded.sample.subset == ORIGINAL for encoded in samples)
    reference_subset = ORIGINAL if is_augmented else "all"
    subsets: dict[str, list[EncodedSample]] = {reference_subset: []}
    for encoded in samples:
        subsets.setdefault(encoded.sample.subset if is_augmented else "all", []).append(encoded)
    # A duplicate of an image would match it trivially.
    unique_references: dict[str, EncodedSample] = {}
    for encoded in subsets[reference_subset]:
        unique_references.setdefault(encoded.fingerprint, encoded)
    references = subsets[reference_subset] = list(unique_references.values())
    if references:
        for subset, probes in subsets.items():
            yield subset, probes, references


def compare_samples(
    probes: Sequence[EncodedSample],
    references: Sequence[EncodedSample],
    max_impostor_count: int = 2_000_000,
) -> tuple[Pairs, float | None]:
    """Compare each probe with the references, except those with the same fingerprint.

    Args:
        probes: If it is the same object as `references`, each pair is compared once.
        references: At least one.
        max_impostor_count: Above about this many, impostor pairs are sampled.

    Returns:
        The pairs, and the rank-1 rate: the percentage of probes whose nearest eye is their own, in
        a gallery of each eye's first reference.
    """
    # Integer ids of the eye, subject and image of each reference, and then of each probe.
    keys = [(repr(item.eye), item.eye[0], item.fingerprint) for item in (*references, *probes)]
    eyes, subjects, images = (np.unique(key, return_inverse=True)[1] for key in np.array(keys).T)
    count, rng = len(references), np.random.default_rng(0)
    has_code = np.array([reference.code is not None for reference in references])
    templates = np.zeros(count, TEMPLATE)
    for index, reference in enumerate(references):
        if reference.code:
            templates[index] = reference.code.template[0]
    # The rank-1 gallery: the first reference of each eye.
    is_enrolled = np.isin(np.arange(count), np.unique(eyes[:count], return_index=True)[1])
    is_symmetric = probes is references
    impostor_fraction = max_impostor_count / (len(probes) * count) * (2 if is_symmetric else 1)

    pairs_by_probe, rank_1_hits = [], []
    for index, probe in enumerate(create_progress_bar(probes, "image"), count):
        is_genuine, is_other_image = eyes[:count] == eyes[index], images[:count] != images[index]
        is_paired = is_other_image & (is_genuine | (rng.random(count) < impostor_fraction))
        if is_symmetric:
            is_paired[index - count :] = False
        distances = np.full(count, np.inf, np.float32)
        if probe.code:
            is_needed = (is_paired | is_enrolled) & has_code
            distances[is_needed] = probe.code.score_templates(templates[is_needed]).distances
        mated_distances = distances[is_enrolled & is_genuine & is_other_image]
        if mated_distances.size:
            nearest_impostor = distances[is_enrolled & ~is_genuine].min(initial=np.inf)
            rank_1_hits.append(mated_distances[0] < nearest_impostor)
        pair_subjects = np.stack(np.broadcast_arrays(subjects[:count][is_paired], subjects[index]))
        pairs_by_probe.append((distances[is_paired], is_genuine[is_paired], pair_subjects))
    pairs = Pairs(*(np.concatenate(part, axis=-1) for part in zip(*pairs_by_probe, strict=True)))
    return pairs, 100 * float(np.mean(rank_1_hits)) if rank_1_hits else None
