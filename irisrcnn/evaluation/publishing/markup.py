"""A table as text, Markdown, LaTeX or HTML. Each format escapes users' names."""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from tabulate import LATEX_ESCAPE_RULES, tabulate

from irisrcnn.core.files import write_bytes

_LATEX_PREAMBLE = r"% Needs \usepackage{booktabs,graphicx}."
_LATEX_FLOAT = r"""\begin{table}[!htbp]
\centering
\caption{%s}
\smallskip\footnotesize\setlength{\tabcolsep}{4pt}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%s}
\end{table}"""
# What fits on a page of the article class. \resizebox shrinks a table that is still too wide.
_MAX_LATEX_ROWS, _MAX_LATEX_VALUE_COLUMNS = 32, 6
# LaTeX fails when a few dozen floats are queued with no text between them.
_MAX_QUEUED_FLOATS = 16
# tabulate does not escape these. "[" or "*" at the start of a row would modify the preceding "\\".
_EXTRA_LATEX_ESCAPES = {
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


@dataclass(frozen=True)
class Table:
    """A table of formatted cells.

    Attributes:
        title: The heading or caption.
        header: The column names.
        rows: The cells, row by row.
        key_column_count: How many leading columns identify a row; the others hold values.
        note: Units, sample sizes and other text that follows the title.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    key_column_count: int = 1
    note: str = ""

    def to_text(self) -> str:
        """Return the title, the note and aligned columns, for a terminal."""
        return f"{self.title}\n{self.note}\n{self._tabulate_cells('simple', _collapse_whitespace)}"

    def to_markdown(self) -> str:
        """Return a GitHub-flavoured table, without the title and note."""
        return self._tabulate_cells("github", _escape_markdown)

    def to_latex(self) -> str:
        """Return `table` floats separated by blank lines, one for each part that fits a page."""
        key_columns = tuple(range(self.key_column_count))
        value_columns = range(self.key_column_count, len(self.header))
        floats, caption = [], f"{self.title}. {self.note}"
        for columns in batched(value_columns, _MAX_LATEX_VALUE_COLUMNS):
            for rows in batched(self.rows, _MAX_LATEX_ROWS):
                cells = [
                    [_collapse_whitespace(row[index]) for index in key_columns + columns]
                    for row in (self.header, *rows)
                ]
                floats.append(_format_latex_float(caption, cells, self.key_column_count))
                caption = f"{self.title}, continued."
        return "\n\n".join(floats)

    def to_html(self) -> str:
        """Return a heading, the note and a table whose cells name their column in `data-label`."""
        labels = [html.escape(_collapse_whitespace(name)) for name in self.header]
        lines = [
            f"<h2>{html.escape(self.title)}</h2><p>{html.escape(self.note)}</p>",
            '<div class="table"><table><thead><tr>',
            *(f'<th scope="col">{label}</th>' for label in labels),
            "</tr></thead><tbody>",
        ]
        for row in self.rows:
            lines.append("<tr>")
            for index, (label, cell) in enumerate(zip(labels, row, strict=True)):
                kind = "key" if index < self.key_column_count else "value"
                text = html.escape(_collapse_whitespace(cell))
                lines.append(f'<td class="{kind}" data-label="{label}">{text}</td>')
            lines.append("</tr>")
        return "".join(lines) + "</tbody></table></div>"

    def _tabulate_cells(self, table_format: str, escape: Callable[[str], str]) -> str:
        rows = [list(map(escape, row)) for row in (self.header, *self.rows)]
        return tabulate(rows, "firstrow", table_format, disable_numparse=True)


def write_tables(tables: Sequence[Table], stem: Path) -> None:
    """Write `tables` to STEM.md and STEM.tex."""
    markdown_blocks: list[str] = []
    floats = []
    for table in tables:
        title, note = _escape_markdown(table.title), _escape_markdown(table.note)
        markdown_blocks += filter(None, (f"## {title}", note, table.to_markdown()))
        floats += table.to_latex().split("\n\n")
    float_groups = ("\n\n".join(group) for group in batched(floats, _MAX_QUEUED_FLOATS))
    latex = f"{_LATEX_PREAMBLE}\n\n" + "\n\n\\clearpage\n\n".join(float_groups)
    write_text(stem.with_suffix(".md"), "\n\n".join(markdown_blocks))
    write_text(stem.with_suffix(".tex"), latex)


def write_text(path: Path, text: str) -> None:
    """Write `text` as UTF-8. File names in it that are not valid Unicode get question marks."""
    write_bytes(path, f"{text}\n".encode(errors="replace"))


def _format_latex_float(caption: str, cells: list[list[str]], key_column_count: int) -> str:
    alignments = ["left"] * key_column_count + ["right"] * (len(cells[0]) - key_column_count)
    tabular = tabulate(
        cells, "firstrow", "latex_booktabs", disable_numparse=True, colalign=alignments
    )
    caption = _collapse_whitespace(caption).translate(str.maketrans(LATEX_ESCAPE_RULES))
    caption = caption.replace("/", r"/\allowbreak{}")
    return _LATEX_FLOAT % (_complete_latex_escapes(caption), _complete_latex_escapes(tabular))


def _complete_latex_escapes(text: str) -> str:
    """Escape what tabulate leaves, keep "--" from becoming a dash, and typeset minus signs."""
    text = text.translate(str.maketrans(_EXTRA_LATEX_ESCAPES))
    text = re.sub("-(?=-)", "-{}", text)
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", text)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\|<>*`\[\]_~$&]", r"\\\g<0>", _collapse_whitespace(text))


def _collapse_whitespace(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).strip()
