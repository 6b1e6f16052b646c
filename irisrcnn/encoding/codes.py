"""Iris codes, their distances, and the verdict on a pair of them.

Evidence is the similarity score of `comparison.compute_evidence`. An impostor pair is two codes of
different eyes. The probe is the query code, and a template is the stored form of a code.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np

from irisrcnn.core.errors import IrisError
from irisrcnn.encoding.artifacts import PENALTIES, ArtifactLevels, compute_penalties
from irisrcnn.encoding.comparison import (
    COLUMN_COUNT,
    MIN_COMMON_BIT_COUNT,
    compute_evidence,
    compute_inner_disagreement,
    compute_redundancy,
    count_bits,
)
from irisrcnn.encoding.sketches import SKETCH_SHAPE, compute_sketches, score_sketches

Verdict = Literal["match", "no match", "inconclusive"]
ORIENTATIONS = ("upright", "upside down", "mirrored", "mirrored and upside down")
# What a gallery holds of a code, in memory and in its file.
TEMPLATE = np.dtype(
    [
        ("words", "<u8", (2, COLUMN_COUNT)),
        ("sketch", "<u8", SKETCH_SHAPE),
        ("artifact_levels", "<f4", (len(ArtifactLevels._fields),)),
        ("redundancy", "<f4"),
        ("has_quality_issue", "?"),
    ],
    align=True,
)
# The fraction of impostor pairs to which the exponential tail is fitted.
_TAIL_FRACTION = 0.01
# The target false match rates: 1 in 10**6 single comparisons, and 1 in 10**4 gallery searches.
_COMPARISONS_PER_ERROR, _SEARCHES_PER_ERROR = 10**6, 10**4
# An orientation other than upright is compared in full only above this sketch score.
_MIN_SKETCH_SCORE = 3.5
_BATCH_SIZE = 4096


@dataclass(frozen=True)
class DistanceScale:
    """An encoder's impostor statistics, which turn evidence into a distance and a threshold.

    Attributes:
        encoder: The encoder's name.
        median: The median of `comparison.compute_evidence` for different eyes.
        tail_start: Its 99th percentile.
        tail_length: Its mean excess over `tail_start`: the scale of the exponential tail.
    """

    encoder: str
    median: float
    tail_start: float
    tail_length: float

    def __post_init__(self) -> None:
        if not 0 <= self.median < self.tail_start < self.tail_start + self.tail_length < math.inf:
            raise IrisError(f"{self} needs 0 <= median < tail_start and a finite tail_length > 0")

    @classmethod
    def from_impostors(cls, encoder: str, evidence: np.ndarray) -> Self:
        """Fit the statistics to the upright `evidence` of pairs of different eyes."""
        median, tail_start = np.quantile(evidence, (0.5, 1 - _TAIL_FRACTION)).tolist()
        tail_length = float(np.mean(evidence[evidence >= tail_start] - tail_start))
        return cls(encoder, median, tail_start, tail_length)

    def compute_distance(self, evidence: np.ndarray) -> np.ndarray:
        """Map evidence to 0..1, so that impostors have a median of 0.5 and 1% are below 0.45."""
        standardized = (evidence - self.median) / (self.tail_start - self.median)
        return (1 - np.tanh(0.1 * standardized)) / 2

    def compute_threshold(self, entry_count: int = 1) -> float:
        """Return the largest distance that is a match among `entry_count` comparisons."""
        return float(self.compute_distance(np.array(self.compute_min_evidence(entry_count))))

    def compute_min_evidence(self, entry_count: int = 1) -> float:
        """Return the evidence at that threshold. Each orientation counts as a comparison."""
        odds = _COMPARISONS_PER_ERROR + _SEARCHES_PER_ERROR * (entry_count - 1)
        # Solve _TAIL_FRACTION * exp(-excess / tail_length) = 1 / (odds * orientations) for the
        # excess over tail_start.
        log_odds = math.log(_TAIL_FRACTION * odds * len(ORIENTATIONS))
        return self.tail_start + self.tail_length * log_odds

    def check_encoder(self, other: "DistanceScale") -> None:
        """Raise IrisError unless `other` belongs to the same encoder."""
        if other.encoder != self.encoder:
            raise IrisError(
                f"codes of the encoders {self.encoder} and {other.encoder} cannot be compared; "
                "encode both irises with one of them"
            )


@dataclass(frozen=True)
class Comparison:
    """The result of comparing two codes.

    Attributes:
        verdict: "match", "no match" or "inconclusive".
        distance: 0 for identical codes, and about 0.5 for different eyes.
        threshold: The largest distance that is a match.
        orientation: One of `ORIENTATIONS`: how one image is flipped relative to the other.
        reason: Why the verdict is "inconclusive"; otherwise empty.
    """

    verdict: Verdict
    distance: float
    threshold: float
    orientation: str = ORIENTATIONS[0]
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Scores:
    """One code's results against N templates.

    Attributes:
        distances: N distances, after the penalty for artifacts.
        raw_distances: N distances before it.
        orientations: N indices into `ORIENTATIONS`.
        causes: N indices into `artifacts.PENALTIES`: each pair's largest penalty.
    """

    distances: np.ndarray
    raw_distances: np.ndarray
    orientations: np.ndarray
    causes: np.ndarray


@dataclass(frozen=True, eq=False)
class IrisCode:
    """The texture of one iris as bits.

    Attributes:
        words: 2 x 128 uint64, as `comparison.py` describes them.
        scale: The encoder's name and impostor statistics.
        artifact_levels: The image's indicators of artifacts. Release 0.2.0 stored none.
        mirrored_words: The words of the mirrored image. A gallery does not store them.
        quality_issue: Why the code may fail to match its own eye.
    """

    words: np.ndarray = field(repr=False)
    scale: DistanceScale
    artifact_levels: ArtifactLevels = field(default_factory=ArtifactLevels, repr=False)
    mirrored_words: np.ndarray | None = field(default=None, repr=False)
    quality_issue: str = ""

    @property
    def encoder(self) -> str:
        """The name of the encoder that made the code."""
        return self.scale.encoder

    @property
    def bit_count(self) -> int:
        """The number of valid bits: neither occluded nor fragile (too weak to be repeatable)."""
        return int(count_bits(self.words[1]))

    @cached_property
    def template(self) -> np.ndarray:
        """The code as an array of one `TEMPLATE`."""
        return build_templates(self.words[None], self.artifact_levels, bool(self.quality_issue))

    @cached_property
    def probe_sketches(self) -> np.ndarray:
        """The sketch of `words`, and that of `mirrored_words` if the code has them."""
        if self.mirrored_words is None:
            return self.template["sketch"]
        return compute_sketches(np.stack([self.words, self.mirrored_words]))

    def distance(self, other: "IrisCode") -> float:
        """Return 0 for an identical code, and about 0.5 for a different eye."""
        return self.compare(other).distance

    def matches(self, other: "IrisCode") -> bool:
        """Return whether the verdict is "match". `compare` tells the other two verdicts apart."""
        return self.compare(other).verdict == "match"

    def compare(self, other: "IrisCode", pair_count: int = 1) -> Comparison:
        """Compare with `other`. The threshold tightens if this is one of `pair_count` pairs.

        Raises:
            IrisError: `other` is not a code of the same encoder.
        """
        self.scale.check_encoder(get_scale(other))
        probe, reference = (other, self) if self.mirrored_words is None else (self, other)
        scores = probe.score_templates(reference.template)
        quality_issue = self.quality_issue or other.quality_issue
        if count_bits(self.words[1] & other.words[1]) < MIN_COMMON_BIT_COUNT:
            quality_issue = "too little visible iris in common with the other"
        return decide_verdict(scores, 0, probe.scale.compute_threshold(pair_count), quality_issue)

    def score_templates(self, templates: np.ndarray) -> Scores:
        """Compare with N templates of the same encoder.

        A pair is scored upright, unless it agrees better in another orientation and passes the
        threshold there. So the distances of different eyes do not depend on the orientations.
        """
        count = len(templates)
        scores = Scores(np.empty(count), np.empty(count), *np.zeros((2, count), np.uint8))
        for start in range(0, count, _BATCH_SIZE):
            rows = np.arange(start, min(start + _BATCH_SIZE, count))
            batch = templates[start : start + _BATCH_SIZE]
            sketch_scores = score_sketches(self.probe_sketches, batch["sketch"])
            self._score_orientation(0, batch, rows, scores)
            for orientation in range(1, len(sketch_scores)):
                is_plausible = sketch_scores[orientation] > _MIN_SKETCH_SCORE
                if is_plausible.any():
                    self._score_orientation(
                        orientation, batch[is_plausible], rows[is_plausible], scores
                    )
        return scores

    def _score_orientation(
        self, orientation: int, templates: np.ndarray, rows: np.ndarray, scores: Scores
    ) -> None:
        """Write the results of `templates` to `rows` of `scores`, where they are the best yet."""
        is_mirrored, is_upside_down = divmod(orientation, 2)
        words = np.asarray(self.mirrored_words if is_mirrored else self.words)
        words = np.roll(words, is_upside_down * COLUMN_COUNT // 2, axis=1)
        redundancy = self.template["redundancy"] * templates["redundancy"]
        raw_evidence = compute_evidence(words, templates["words"], redundancy)
        evidence, causes = raw_evidence.copy(), np.zeros(len(rows), np.uint8)

        # The penalty divides the evidence that exceeds the start of the impostors' tail.
        tail_start = self.scale.tail_start
        is_high = raw_evidence > tail_start
        if is_high.any():
            probe_levels = self.template["artifact_levels"]
            shared_levels = np.fmin(probe_levels, templates["artifact_levels"][is_high])
            disagreement = compute_inner_disagreement(words, templates["words"][is_high])
            penalties = compute_penalties(np.column_stack([shared_levels, disagreement]))
            excess = raw_evidence[is_high] - tail_start
            evidence[is_high] = tail_start + excess / (1 + penalties.sum(axis=1))
            causes[is_high] = penalties.argmax(axis=1)

        distances = self.scale.compute_distance(evidence)
        is_best = np.ones(len(rows), bool)
        if orientation:
            passes_threshold = raw_evidence >= self.scale.compute_min_evidence()
            is_best = passes_threshold & (distances < scores.distances[rows])
        scores.distances[rows[is_best]] = distances[is_best]
        scores.raw_distances[rows[is_best]] = self.scale.compute_distance(raw_evidence[is_best])
        scores.orientations[rows[is_best]] = orientation
        scores.causes[rows[is_best]] = causes[is_best]


def decide_verdict(scores: Scores, index: int, threshold: float, quality_issue: str) -> Comparison:
    """Return the verdict on one pair of `scores`.

    Args:
        scores: The result of `IrisCode.score_templates`.
        index: The pair's position in `scores`.
        threshold: The largest distance that is a match.
        quality_issue: The `quality_issue` of either code. If it is not empty, the verdict is
            "inconclusive" instead of "no match".
    """
    distance = float(scores.distances[index])
    measurements = distance, threshold, ORIENTATIONS[scores.orientations[index]]
    if distance <= threshold:
        return Comparison("match", *measurements)
    if scores.raw_distances[index] <= threshold:
        cause = PENALTIES[scores.causes[index]].description
        return Comparison("inconclusive", *measurements, f"the agreement may be due to {cause}")
    if quality_issue:
        return Comparison("inconclusive", *measurements, f"an image has {quality_issue}")
    return Comparison("no match", *measurements)


def build_templates(
    words: np.ndarray,
    artifact_levels: ArtifactLevels | np.ndarray,
    has_quality_issue: bool | Sequence[bool] = False,
) -> np.ndarray:
    """Return the templates of N x 2 x 128 `words`. Each other argument has N values or one."""
    templates = np.zeros(len(words), TEMPLATE)
    templates["words"] = words
    templates["artifact_levels"] = artifact_levels
    templates["has_quality_issue"] = has_quality_issue
    templates["sketch"] = compute_sketches(words)
    templates["redundancy"] = compute_redundancy(words)
    return templates


def get_scale(code: IrisCode) -> DistanceScale:
    """Return `code.scale`, or raise IrisError for a value that is not a code, such as None."""
    if not isinstance(code, IrisCode):
        raise IrisError(f"expected an IrisCode, not {type(code).__name__}; see `iris.why_no_code`")
    return code.scale
