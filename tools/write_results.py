#!/usr/bin/env python
"""Make the tables of docs/results.md again from the files in docs/results/."""

import json
import re
from pathlib import Path

from irisrcnn.core.files import write_bytes
from irisrcnn.evaluation.publishing.results import Results
from irisrcnn.evaluation.publishing.tables import TABLES

PAGE = Path(__file__).parent.parent / "docs" / "results.md"
# <!-- EXPERIMENT TABLE --> and the table's lines below it.
TABLE = re.compile(r"<!-- (\S+) (\w+) -->\n(?:\|.*\n)*")


def load_results(experiment: str) -> Results:
    """Read docs/results/EXPERIMENT.json."""
    return json.loads((PAGE.parent / "results" / f"{experiment}.json").read_bytes())


def update_tables(page: str) -> str:
    """Return `page` with each marked table regenerated from the stored results."""

    def render_table(match: re.Match[str]) -> str:
        padded = TABLES[match[2]](load_results(match[1])).to_markdown()
        compact = re.sub("-{4,}", "---", re.sub(" +", " ", padded))
        return f"<!-- {match[1]} {match[2]} -->\n{compact}\n"

    return TABLE.sub(render_table, page)


if __name__ == "__main__":
    write_bytes(PAGE, update_tables(PAGE.read_text("utf-8")).encode())
