"""Error rates of recognition: on IITD, under shared artifacts, and on other cameras.

It needs the datasets iitd, mrgaze, inp, mrl and photos.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import click
import cv2
import numpy as np
from tabulate import tabulate

from benchmarks.recognition_speed import add_strangers
from irisrcnn import Gallery, Iris, IrisCode, Segmenter
from irisrcnn.core.images import read_image, to_grey
from irisrcnn.core.tables import read_table
from irisrcnn.data.datasets import load_dataset
from irisrcnn.data.eyes import get_canonical_subject, get_iris_key
from irisrcnn.data.samples import Dataset, Sample
from irisrcnn.data.splits import SplitRule
from irisrcnn.encoding.codes import decide_verdict
from irisrcnn.encoding.encoders import Encoder, LogGabor, load_encoder
from irisrcnn.evaluation.captures import EncodedSample, Source, encode_dataset
from irisrcnn.evaluation.recognition import Trial, compare_samples, find_seen_subjects, pair_subsets
from irisrcnn.evaluation.recognition_artifacts import ARTIFACTS, draw_artifact
from irisrcnn.synthesis.off_axis_recipes import BOTH, OFF_AXIS, ORIGINAL, augment_scene
from irisrcnn.synthesis.scene import Scene

Row = dict[str, Any]
_SPLIT_RULE = SplitRule("80-10-10")
_MAX_IMPOSTOR_COUNT = 50_000
_INSTANCE_COUNT, _EYES_PER_INSTANCE = 5, 40


@dataclass
class Context:
    """The networks under test, and the codes that several sections share."""

    segmenter: Segmenter
    encoder: Encoder
    seed: int

    @cached_property
    def iitd(self) -> Dataset:
        """All 150 subjects."""
        return load_dataset("iitd")

    @cached_property
    def unseen_iitd(self) -> Dataset:
        """The test subjects whom neither network has seen under any id."""
        test_set = _SPLIT_RULE.select_samples(self.iitd, "test")
        sources = {"": Source.from_model(self.segmenter.network)}
        seen_subjects = find_seen_subjects(test_set, sources, self.encoder)
        samples = [
            sample
            for sample in test_set.samples
            if get_canonical_subject(sample, test_set) not in seen_subjects
        ]
        return replace(test_set, samples=tuple(samples))

    @cached_property
    def originals(self) -> list[EncodedSample]:
        """The codes of all IITD images."""
        return self.encode_copies(self.iitd, ORIGINAL)

    def find_irises(self, image: np.ndarray) -> list[Iris]:
        """Segment with the model under test."""
        return self.segmenter.segment(image).irises

    def encode_copies(
        self,
        dataset: Dataset,
        subset: str,
        find_irises: Callable[[Scene], list[Iris]] | None = None,
        encoder: Encoder | None = None,
    ) -> list[EncodedSample]:
        """Encode one augmented copy of each sample, by default with the networks under test."""
        rng = np.random.default_rng(self.seed)

        def segment_copy(sample: Sample) -> list[Iris]:
            scene = Scene.from_mask(to_grey(read_image(sample.image)), sample.read_mask())
            scene = augment_scene(scene, subset, rng).scene
            return find_irises(scene) if find_irises else self.find_irises(scene.image)

        copies = tuple(replace(sample, subset=subset) for sample in dataset.samples)
        source = Source(segment_copy)
        return encode_dataset(replace(dataset, samples=copies), source, encoder or self.encoder)

    def encode_image(self, image: np.ndarray) -> IrisCode | None:
        """Return the code of the best iris of `image`."""
        irises = self.find_irises(image)
        return irises[0].encode(self.encoder) if irises else None


def measure_all_subjects(context: Context) -> Iterator[Row]:
    """IITD's 150 subjects, most of whom the networks were trained on. Rates are in percent."""
    copies = []
    for subset, step in ((OFF_AXIS, 2), (BOTH, 5)):
        dataset = replace(context.iitd, samples=context.iitd.samples[::step])
        copies += context.encode_copies(dataset, subset)
    yield from _measure_error_rates("compact", context.originals + copies, context.encoder)


def measure_unseen_subjects(context: Context) -> Iterator[Row]:
    """IITD's test subjects whom no network has seen. Rates are in percent."""
    fcn = Segmenter("fcn", threads=1)

    def read_ground_truth(scene: Scene) -> list[Iris]:
        return [Iris.from_mask(1, 0, 0, np.ascontiguousarray(scene.annotation.mask), scene.image)]

    for name, find_irises, encoder in (
        ("compact, learned", None, context.encoder),
        ("compact, log-Gabor", None, LogGabor()),
        ("FCN, learned", lambda scene: fcn.segment(scene.image).irises, context.encoder),
        ("ground truth, learned", read_ground_truth, context.encoder),
    ):
        samples = context.encode_copies(context.unseen_iitd, ORIGINAL, find_irises, encoder)
        samples += context.encode_copies(context.unseen_iitd, OFF_AXIS, find_irises, encoder)
        yield from _measure_error_rates(name, samples, encoder)


def measure_artifacts(context: Context) -> Iterator[Row]:
    """Pairs of different IITD eyes under one drawn artifact."""
    photographs = [to_grey(read_image(s.image)) for s in load_dataset("photos").samples[1::8]]
    eyes = list({get_iris_key(s, context.iitd): s for s in context.iitd.samples}.values())
    for kind in ("none", *ARTIFACTS):
        rng = np.random.default_rng(context.seed)
        counts = Counter({"match": 0, "no match": 0, "inconclusive": 0, "raw matches": 0})
        for seed in rng.integers(2**31, size=_INSTANCE_COUNT).tolist():
            codes = []
            for index in rng.permutation(len(eyes))[:_EYES_PER_INSTANCE]:
                image = to_grey(read_image(eyes[index].image))
                for iris in context.find_irises(image)[:1] if kind != "none" else ():
                    if limbus := iris.limbus_estimate.ellipse:
                        image = draw_artifact(kind, seed, image, iris.mask, limbus, photographs)
                codes.append(context.encode_image(image))
            counts.update(_count_verdicts(codes))
        yield {"artifact": kind, **counts}


def measure_other_cameras(context: Context) -> Iterator[Row]:
    """Open eyes of cameras that the encoder never saw. Each subject counts as one eye."""
    source = Source.from_model(context.segmenter.network)
    for name, step in (("mrgaze", 1), ("inp", 30), ("mrl", 20)):
        samples = [replace(sample, eye="any") for sample in _list_open_eyes(name)[::step]]
        encoded = encode_dataset(Dataset(name, tuple(samples), name), source, context.encoder)
        codes = [(item.eye, item.code) for item in encoded if item.code]
        verdicts: Counter[str] = Counter()
        for (first_eye, first), (second_eye, second) in combinations(codes, 2):
            kind = "genuine" if first_eye == second_eye else "impostor"
            verdicts[f"{kind}: {first.compare(second).verdict}"] += 1
        counts = dict(sorted(verdicts.items()))
        yield {"camera": name, "images": len(samples), "codes": len(codes), **counts}


def measure_search_recall(context: Context) -> Iterator[Row]:
    """Each unseen eye's first image among 100,000 entries, searched for with its other images."""
    unseen_names = {sample.name for sample in context.unseen_iitd.samples}
    originals = [item for item in context.originals if item.sample.name in unseen_names]
    enrolled = {item.eye: item for item in reversed(originals) if item.code}
    gallery = Gallery({str(eye): item.code for eye, item in enrolled.items() if item.code})
    other_codes = [i.code for i in context.originals if i.code and i.eye not in enrolled]
    add_strangers(gallery, other_codes, 100_000)
    off_axis = context.encode_copies(context.unseen_iitd, OFF_AXIS)
    for subset, samples in ((ORIGINAL, originals), (OFF_AXIS, off_axis)):
        probes = [item for item in samples if item.fingerprint != enrolled[item.eye].fingerprint]
        best = [(str(item.eye), gallery.search(item.code, 1)[0]) for item in probes if item.code]
        correct = [candidate for name, candidate in best if candidate.name == name]
        match_count = sum(candidate.is_match for candidate in correct)
        yield {"probes": subset, "count": len(probes), "first": len(correct), "match": match_count}


def fit_log_gabor(context: Context) -> Iterator[Row]:
    """The constants of `LogGabor.info`, fitted to the validation subjects. This needs torch."""
    from irisrcnn.training.encoder import fit_scale, split_subjects
    from irisrcnn.training.encoder_views import make_views

    views = make_views(split_subjects(context.iitd, _SPLIT_RULE)[1], context.segmenter, 0, 1)
    yield vars(fit_scale(LogGabor(), views))


def _measure_error_rates(
    name: str, samples: Sequence[EncodedSample], encoder: Encoder
) -> Iterator[Row]:
    for subset, probes, references in pair_subsets(samples):
        pairs, rank_1 = compare_samples(probes, references, _MAX_IMPOSTOR_COUNT)
        threshold = encoder.info.scale.compute_threshold()
        metrics = Trial(name, "", subset, probes, pairs, rank_1, threshold).compute_metrics()
        yield {
            "masks": name,
            "probes": subset,
            "no code": f"{metrics['failures_to_enrol']} of {len(probes)}",
            "genuine pairs": metrics["genuine_pairs"],
            "EER": metrics["eer"],
            "FNMR at 1e-4": metrics["fnmr_at_1e-4"],
            "FNMR at threshold": metrics["fnmr_at_threshold"],
            "rank-1": rank_1,
            "false": f"{metrics['false_matches_at_threshold']} of {metrics['impostor_pairs']}",
        }


def _count_verdicts(codes: Sequence[IrisCode | None]) -> Counter[str]:
    """Count the verdicts on all pairs, and the "raw matches" before the penalty for artifacts."""
    counts: Counter[str] = Counter()
    valid_codes = [code for code in codes if code]
    for index, code in enumerate(valid_codes[1:], 1):
        others = valid_codes[:index]
        scores = code.score_templates(np.concatenate([other.template for other in others]))
        threshold = code.scale.compute_threshold()
        counts["raw matches"] += int(np.sum(scores.raw_distances <= threshold))
        for row, other in enumerate(others):
            quality_issue = code.quality_issue or other.quality_issue
            counts[decide_verdict(scores, row, threshold, quality_issue).verdict] += 1
    counts["inconclusive"] += math.comb(len(codes), 2) - math.comb(len(valid_codes), 2)
    return counts


def _list_open_eyes(name: str) -> Sequence[Sample]:
    """Return the open eyes of a dataset, with or without a mask."""
    samples = load_dataset(name).samples
    root = next(path for path in samples[0].image.parents if path.name == name)
    if not (root / "images.csv").exists():
        return samples
    rows = read_table(root / "images.csv", ("image", "subject", "open")).values()
    open_rows = [row for row in rows if row["open"] == "1"]
    return [Sample(row["image"], root / row["image"], (), row["subject"]) for row in open_rows]


SECTIONS = {
    "all-subjects": measure_all_subjects,
    "unseen-subjects": measure_unseen_subjects,
    "artifacts": measure_artifacts,
    "cameras": measure_other_cameras,
    "search": measure_search_recall,
    "log-gabor-fit": fit_log_gabor,
}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--model", default="compact")
@click.option("--encoder", default="learned")
@click.option("--seed", default=1, help="Of the augmented copies and the artifacts.")
def main(sections: tuple[str, ...], model: str, encoder: str, seed: int) -> None:
    """Print a table for each of `sections`; by default for all but the last of `SECTIONS`."""
    cv2.setNumThreads(1)
    context = Context(Segmenter(model, threads=1), load_encoder(encoder), seed)
    click.echo(f"threshold: {context.encoder.info.scale.compute_threshold():.4f}")
    for name in sections or list(SECTIONS)[:-1]:
        table = tabulate(SECTIONS[name](context), "keys", "github", floatfmt=".3g")
        click.echo(f"\n{SECTIONS[name].__doc__}\n\n{table}")
