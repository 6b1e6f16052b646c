"""The verdict of `irisrcnn match` on the two Compare slots, explained for the page.

A slot holds one of the two files that are selected on the page's Compare tab.
"""

from collections.abc import Sequence

from irisrcnn.demo.files import InputFile
from irisrcnn.demo.views import Json
from irisrcnn.recognition.captures import Capture
from irisrcnn.recognition.matching import MatchResult, match_captures

_SLOT_NAMES = ("first", "second")


def build_comparison(files: Sequence[InputFile | None]) -> Json:
    """Compare the files of the two slots. None is an empty slot.

    Returns:
        `verdict` and `explanations`, a list of sentences. The verdict is "no verdict" until both
        files have results, and otherwise that of `match_captures`. If two codes were compared,
        also their `distance`, the `threshold`, and in `captures` each one's `iris` and `frame`.
    """
    obstacles = list(filter(None, map(_describe_obstacle, files, _SLOT_NAMES)))
    if obstacles:
        return {"verdict": "no verdict", "explanations": obstacles}
    first_captures, second_captures = (file.job.list_captures() for file in files if file)
    result = match_captures(first_captures, second_captures)
    if result.first is None or result.second is None:
        explanations = _describe_missing_codes(first_captures, "first")
        explanations += _describe_missing_codes(second_captures, "second")
        return {"verdict": result.verdict, "explanations": explanations}
    return {
        "verdict": result.verdict,
        "explanations": _describe_result(result, result.first, result.second),
        "distance": result.distance,
        "threshold": result.threshold,
        "captures": [
            {"iris": capture.iris, "frame": capture.frame}
            for capture in (result.first, result.second)
        ],
    }


def _describe_obstacle(file: InputFile | None, slot_name: str) -> str:
    """Return why the slot cannot be compared yet, or "". A damaged video's good frames can be."""
    if file is None:
        return f"Choose the {slot_name} file."
    if file.state == "stopped":
        return f"The {slot_name} file was stopped. Resume it on the Files tab."
    if file.state == "error" and not file.job.processed_frame_count:
        return f"The {slot_name} file could not be processed."
    if file.state not in ("done", "error"):
        return f"The {slot_name} file is still {file.state}."
    return ""


def _describe_missing_codes(captures: list[Capture], slot_name: str) -> list[str]:
    if any(capture.code for capture in captures):
        return []
    reasons = "; ".join(dict.fromkeys(capture.reason for capture in captures))
    return [f"The {slot_name} file has no iris that can be compared: {reasons}."]


def _describe_result(result: MatchResult, first: Capture, second: Capture) -> list[str]:
    if result.verdict == "inconclusive":
        sentences = [f"{result.reason[0].upper()}{result.reason[1:]}."]
    else:
        sentences = [f"Distance {result.distance:.4f}, threshold {result.threshold:.4f}."]
    if result.verdict == "match" and result.orientation != "upright":
        sentences.append(f"One image is {result.orientation}.")
    if result.pair_count == 1:
        sentences.append(f"Compared {first.label} and {second.label}.")
    else:
        sentences.append(f"Nearest of {result.pair_count} pairs: {first.label} and {second.label}.")
    return sentences
