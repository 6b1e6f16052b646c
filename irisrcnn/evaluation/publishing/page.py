"""report.html: one self-contained page with the tables, plots and example images of results."""

import base64
import html
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2

from irisrcnn.core.files import write_json
from irisrcnn.evaluation.publishing import charts, overlays, tables
from irisrcnn.evaluation.publishing.markup import write_tables, write_text
from irisrcnn.evaluation.publishing.results import Results

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark }
body { font-family: system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }
h1, h2, h3, p, figcaption, .key { overflow-wrap: anywhere }
h1 { font-size: 1.6em }
h2 { font-size: 1.25em; margin: 1.6em 0 0.3em }
.plot { max-width: 100%; vertical-align: top; margin-top: 1em }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { border-bottom: 1px solid #8886; padding: 0.25em 0.7em; text-align: left }
.key { min-width: 5em }
.value { white-space: nowrap }
.examples { display: grid; gap: 1em; grid-template-columns: repeat(auto-fill, minmax(13em, 1fr)) }
figure { margin: 0 }
figure img { width: 100% }
@media (prefers-color-scheme: dark) {
  /* Swaps black and white, and keeps the hues. */
  .plot { filter: invert(0.93) hue-rotate(180deg) }
}
@media (max-width: 45em) {
  /* Each row becomes a list of labelled cells. */
  thead { display: none }
  table, tbody, tr { display: block }
  tr { border-bottom: 1px solid #8886; padding: 0.5em 0 }
  td { display: flex; justify-content: space-between; gap: 1em; border: 0; padding: 0.1em 0 }
  td::before { content: attr(data-label); opacity: 0.7; white-space: normal; text-align: left }
  .value::before { overflow-wrap: anywhere }
  .key { font-weight: 600; text-align: right }
  .key::before { font-weight: normal; flex: none }
}
</style>"""


def write_page(
    results: Results, models: Iterable[overlays.ScoredModel], output_directory: Path
) -> None:
    """Write results.json, tables.md, tables.tex, the plots and report.html.

    Only report.html contains images of eyes, so the other files can be published.
    """
    result_tables = tables.build_tables(results)
    write_json(output_directory / "results.json", results)
    write_tables(result_tables, output_directory / "tables")

    title = html.escape(results["title"])
    parts = [_HEAD, f"<title>{title}</title>", f"<h1>{title}</h1>"]
    ranking_table = tables.build_ranking_table(results)
    if ranking_table.rows:
        parts.append(ranking_table.to_html())
    for stem, figure in charts.plot_results(results).items():
        png = charts.save_plot(figure, output_directory / stem)
        parts.append(_embed_png(png, charts.DESCRIPTIONS[stem], "plot"))
    parts += [table.to_html() for table in result_tables]
    for model in models:
        parts += _format_model_section(model)
    write_text(output_directory / "report.html", "\n".join(parts))


def _format_model_section(model: overlays.ScoredModel) -> Iterator[str]:
    yield f"<h2>{html.escape(model.title)}</h2>"
    for x_label, figure in overlays.plot_sorted_scores(model).items():
        yield _embed_png(charts.render_png(figure), f"F1: {x_label}", "plot")
    yield "<p>The predicted mask is tinted, and the ground truth is outlined in white.</p>"
    for test in model.tests:
        yield f'<h3>{html.escape(test)}</h3><div class="examples">'
        for caption, name, image in overlays.draw_examples(model, test):
            content = "<p>The image or its prediction is missing or unreadable.</p>"
            if image is not None:
                png = cv2.imencode(".png", image[..., ::-1])[1].tobytes()
                content = _embed_png(png, caption, "example")
            yield (
                f"<figure>{content}<figcaption>{html.escape(caption)}<br>"
                f"<code>{html.escape(name)}</code></figcaption></figure>"
            )
        yield "</div>"


def _embed_png(png: bytes, description: str, css_class: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img class="{css_class}" alt="{html.escape(description)}" src="{source}">'
