"""The figures of a trace and of its event-related responses."""

from collections import defaultdict
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from irisrcnn.pupillometry.results import EyeTrace, PupilTrace

if TYPE_CHECKING:
    from irisrcnn.pupillometry.responses import Responses

_MAX_EYE_COUNT = 8
# The default colour cycle has ten colours.
_MAX_TRIAL_TYPE_COUNT = 10
_MAX_LABEL_LENGTH = 40


class _NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_trace(trace: PupilTrace) -> Figure:
    """Plot the diameter, the openness and the blinks of each eye."""
    eyes = trace.eyes[:_MAX_EYE_COUNT]
    figure = _NotebookFigure((10, 3.6 * len(eyes)), dpi=100, layout="constrained")
    axes = figure.subplots(2 * len(eyes), sharex=True, height_ratios=[3, 1] * len(eyes))
    start = eyes[0].time[0] if len(eyes[0].time) else 0
    for eye, pupil_axes, lid_axes in zip(eyes, axes[::2], axes[1::2], strict=True):
        _draw_eye(eye, start, pupil_axes, lid_axes)
    label = f"Seconds after {start:.3f}" if start else "Seconds"
    if trace.is_time_nominal:
        label += ", at an assumed frame rate"
    axes[-1].set_xlabel(label)
    return figure


def plot_responses(responses: "Responses") -> Figure:
    """Plot each eye's mean response by trial type, with its standard error."""
    rows_by_eye: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, response in enumerate(responses.items):
        rows_by_eye[response.eye][response.trial_type].append(row)
    eye_ids = sorted(rows_by_eye)[:_MAX_EYE_COUNT]
    panel_count = max(len(eye_ids), 1)
    figure = _NotebookFigure((9, 4 * panel_count), dpi=100, layout="constrained")
    panels = figure.subplots(panel_count, sharex=True, squeeze=False)[:, 0]
    for eye_id, axes in zip(eye_ids, panels, strict=False):
        groups = sorted(rows_by_eye[eye_id].items(), key=lambda group: -len(group[1]))
        title = f"Eye {eye_id}: mean and standard error"
        if len(groups) > _MAX_TRIAL_TYPE_COUNT:
            title += f" of the {_MAX_TRIAL_TYPE_COUNT} most frequent of {len(groups)} trial types"
        labels = []
        for trial_type, rows in sorted(groups[:_MAX_TRIAL_TYPE_COUNT]):
            changes = responses.change_mm[rows]
            _draw_mean(axes, responses.time, changes)
            measured_count = np.isfinite(changes).any(axis=1).sum()
            name = trial_type[:_MAX_LABEL_LENGTH] or "event"
            labels.append(f"{name} ({measured_count} of {len(rows)})")
        legend = axes.legend(axes.lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
        for text in legend.get_texts():
            text.set_parse_math(False)
        axes.axhline(0, color="0.7", linewidth=0.8)
        axes.axvline(0, color="0.7", linewidth=0.8)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set(ylabel="Change from baseline, mm", xlim=responses.time[[0, -1]])
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("Seconds from the onset")
    return figure


def _draw_mean(axes: Axes, time: np.ndarray, changes: np.ndarray) -> None:
    masked_changes = np.ma.masked_invalid(changes)
    mean = masked_changes.mean(axis=0).filled(np.nan)
    counts = np.maximum(masked_changes.count(axis=0), 1)
    error = masked_changes.std(axis=0).filled(np.nan) / np.sqrt(np.maximum(counts - 1, 1))
    (line,) = axes.plot(time, mean)
    axes.fill_between(time, mean - error, mean + error, color=line.get_color(), alpha=0.2, lw=0)


def _draw_eye(eye: EyeTrace, start: float, pupil_axes: Axes, lid_axes: Axes) -> None:
    time = eye.time - start
    diameters = eye.diameter_mm if eye.mm_per_px else eye.diameter_px
    pupil_axes.plot(time, diameters, ".", color="0.6", markersize=3, label="measured")
    pupil_axes.plot(time, eye.clean_mm, color="tab:blue", linewidth=1.2, label="clean")
    lid_axes.plot(time, eye.openness, color="0.25", linewidth=0.8)
    spans = [(blink.start - start, blink.duration) for blink in eye.blinks]
    for axes in (pupil_axes, lid_axes):
        style = {"color": "tab:orange", "alpha": 0.25, "linewidth": 0, "label": "blink"}
        axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), **style)
        axes.spines[["top", "right"]].set_visible(False)
    if np.isfinite(diameters).any():
        low, high = np.nanmin(diameters), np.nanmax(diameters)
        pupil_axes.set_ylim(low - 0.05 * high, 1.05 * high)
    else:
        pupil_axes.text(
            0.5, 0.5, "no pupil was measured", ha="center", transform=pupil_axes.transAxes
        )
        pupil_axes.set_yticks([])
    name = f"Eye {eye.id} ({eye.side})" if eye.side else f"Eye {eye.id}"
    pupil_axes.set_title(f"{name}. Scale: {eye.scale_source}", loc="left", fontsize=10)
    pupil_axes.set_ylabel("Pupil diameter, " + ("mm" if eye.mm_per_px else "px"))
    pupil_axes.legend(
        loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, frameon=False, borderpad=0
    )
    lid_axes.set(ylabel="Openness", ylim=(-0.05, 1.4), xlim=(0, time.max(initial=0) or 1))
