"""The verdict on two inputs, each of which may show several eyes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irisrcnn.encoding.codes import ORIENTATIONS, Verdict
from irisrcnn.recognition.captures import Capture


@dataclass(frozen=True)
class MatchResult:
    """The result of `irisrcnn match`. Optional fields are None if either input has no code.

    Attributes:
        verdict, distance, threshold, orientation, reason: As in `Comparison`.
        pair_count: The number of pairs of codes that were compared.
        first, second: The pair that decided the verdict.
    """

    verdict: Verdict
    distance: float | None = None
    threshold: float | None = None
    orientation: str = ORIENTATIONS[0]
    reason: str = ""
    pair_count: int = 0
    first: Capture | None = None
    second: Capture | None = None


def match_captures(first: Sequence[Capture], second: Sequence[Capture]) -> MatchResult:
    """Decide whether any eye of `first` is an eye of `second`. Both are non-empty.

    The nearest pair of codes decides. If it does not match and another pair is inconclusive, so is
    the result. Captures without a code are ignored, unless a side has only such captures.
    """
    for captures in (first, second):
        if not any(capture.code for capture in captures):
            reason = f"{captures[0].label} gives no code ({captures[0].reason})"
            return MatchResult("inconclusive", reason=reason)
    probes = [(capture, capture.code) for capture in first if capture.code]
    references = [(capture, capture.code) for capture in second if capture.code]
    pair_count = len(probes) * len(references)
    templates = np.concatenate([code.template for _, code in references])
    poor_indices = [index for index, (_, code) in enumerate(references) if code.quality_issue]
    comparisons = []
    for probe, probe_code in probes:
        scores = probe_code.score_templates(templates)
        # If any reference matches or is inconclusive, so does one of these three: the nearest, the
        # nearest before the artifact penalty, or the first with a quality issue.
        for index in (scores.distances.argmin(), scores.raw_distances.argmin(), *poor_indices[:1]):
            reference, reference_code = references[index]
            comparisons.append((probe_code.compare(reference_code, pair_count), probe, reference))
    comparison, probe, reference = min(
        comparisons, key=lambda pair: (pair[0].verdict == "no match", pair[0].distance)
    )
    return MatchResult(**vars(comparison), pair_count=pair_count, first=probe, second=reference)
