"""The plots of a report."""

import io
from collections import defaultdict
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from irisrcnn.core.files import replace_atomically, write_bytes
from irisrcnn.evaluation.publishing.results import Folds, Results, average_folds, group_folds

DESCRIPTIONS = {
    "f1": "Mean F1 of each model on each test set",
    "curves": "Validation F1 by training step",
    "differences": "Paired differences in mean F1, with 95% intervals",
    "retuning": "Mean F1 by the number of images retuned on",
}


def plot_results(results: Results) -> dict[str, Figure]:
    """Return the plots that apply to `results`, by file stem: a key of DESCRIPTIONS."""
    plots = {"f1": _plot_heat_map(results)}
    if any("curve" in cell for cell in results["cells"]):
        plots["curves"] = _plot_validation_curves(results)
    else:
        plots["differences"] = plot_differences(results)
    if any(cell.get("retuning") for cell in results["cells"]):
        plots["retuning"] = _plot_retuning_curves(results)
    return plots


def plot_differences(results: Results) -> Figure:
    """Plot each paired difference in F1 with its 95% interval."""
    pairs, labels = results["differences"], []
    figure = Figure((9, 1 + 0.5 * len(pairs)), layout="constrained")
    axes = figure.add_subplot(xlabel="Difference in mean F1, with its 95% interval")
    for index, pair in enumerate(pairs):
        axes.plot(pair["f1"], index, "C0o")
        if pair["interval"]:
            axes.plot(pair["interval"], (index, index), "C0")
        models = " - ".join(map(escape_label, pair["models"]))
        labels.append(f"{models}\n{escape_label(pair['test'])}")
    axes.set_yticks(range(len(pairs)), labels, fontsize="small")
    axes.set_ylim(len(pairs) - 0.5, -0.5)
    axes.axvline(0, color="black", linewidth=0.8)
    return figure


def render_png(figure: Figure) -> bytes:
    """Return `figure` as PNG. Equal figures give equal bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def save_plot(figure: Figure, stem: Path) -> bytes:
    """Write STEM.png and STEM.pdf, and return the PNG. Equal figures give equal files."""
    png = render_png(figure)
    write_bytes(stem.with_suffix(".png"), png)
    # Publishers reject Matplotlib's default Type 3 fonts.
    with (
        matplotlib.rc_context({"pdf.fonttype": 42}),
        replace_atomically(stem.with_suffix(".pdf")) as pdf_path,
    ):
        figure.savefig(pdf_path, metadata={"CreationDate": None})
    return png


def escape_label(text: str, max_length: int = 50) -> str:
    """Keep the last `max_length` characters, and escape "$", which starts a Matplotlib formula."""
    if len(text) > max_length:
        text = f"...{text[-max_length:]}"
    return text.replace("$", r"\$")


def _plot_heat_map(results: Results) -> Figure:
    folds_by_key, tests = group_folds(results), results["tests"]
    values, row_labels = [], []
    for key, folds in folds_by_key.items():
        values.append([average_folds(folds, test, "f1") for test in tests])
        row_labels.append(": ".join(escape_label(name) for name in key if name))
    figure = Figure((5 + len(tests), 2 + 0.35 * len(values)), layout="constrained")
    axes = figure.add_subplot(xlabel="Tested on")
    if any(trained_on for _, trained_on in folds_by_key):
        axes.set_ylabel("Trained on")
    figure.colorbar(axes.imshow(values, vmin=0, vmax=100, aspect="auto"), label="Mean F1")
    axes.set_xticks(range(len(tests)), list(map(escape_label, tests)), rotation=25, ha="right")
    axes.set_yticks(range(len(values)), row_labels)
    for (row, column), value in np.ndenumerate(values):
        color = "black" if value > 60 else "white"
        axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=color)
    return figure


def _plot_validation_curves(results: Results) -> Figure:
    """Plot the first fold of each model and training set."""
    figure, panels = _create_model_panels(results, "Step", "Validation F1")
    for (model, trained_on), folds in group_folds(results).items():
        steps = [point["step"] for point in folds[0]["curve"]]
        scores = [point["f1"] for point in folds[0]["curve"]]
        panels[model].plot(steps, scores, marker=".", label=escape_label(trained_on))
    for axes in panels.values():
        axes.legend(fontsize="x-small", loc="lower right")
    return figure


def _plot_retuning_curves(results: Results) -> Figure:
    """Plot each test set's F1 by the number of new images. Crosses mark runs with replay.

    Retuning is fine-tuning a trained model (`parent`) on new images. Replay mixes old training
    images in, and `old_share` is their fraction.
    """
    figure, panels = _create_model_panels(results, "Images retuned on", "Mean F1")
    folds_by_key = group_folds(results)
    curves: dict[tuple[str, str, float], dict[int, Folds]] = defaultdict(dict)
    for (model, _), folds in folds_by_key.items():
        retuning = folds[0]["retuning"]
        if retuning:
            curve = curves[model, retuning["parent"], retuning["old_share"]]
            curve[retuning["images"]] = folds
            if not retuning["old_share"]:
                curve[0] = folds_by_key[model, retuning["parent"]]
    legend_lines = {}
    for (model, _, replay_fraction), curve in curves.items():
        image_counts = sorted(curve)
        style, suffix = ("x:", ", old images mixed in") if replay_fraction else (".-", "")
        for index, test in enumerate(results["tests"]):
            scores = [average_folds(curve[count], test, "f1") for count in image_counts]
            (line,) = panels[model].plot(image_counts, scores, f"C{index % 10}{style}")
            legend_lines[escape_label(test) + suffix] = line
    figure.legend(legend_lines.values(), legend_lines, loc="outside right upper", fontsize="small")
    return figure


def _create_model_panels(
    results: Results, x_label: str, y_label: str
) -> tuple[Figure, dict[str, Axes]]:
    models = list(dict.fromkeys(cell["model"] for cell in results["cells"]))
    panel_width = np.clip(12 / len(models), 3, 5.5)
    figure = Figure((panel_width * len(models), 3.6), layout="constrained")
    panels = dict(zip(models, figure.subplots(1, len(models), squeeze=False)[0], strict=True))
    for model, axes in panels.items():
        axes.set(title=escape_label(model), xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
    return figure, panels
