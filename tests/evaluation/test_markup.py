import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from irisrcnn.evaluation.publishing import tables
from irisrcnn.evaluation.publishing.markup import Table, write_tables

TABLE = Table("T_1", ["a|b", "n"], [["[x]_<i>\n$y$ & ~z~", "007"], ["a--b", "-1.5"]], note="5% <")
STORED = sorted(Path(__file__).parents[2].glob("docs/results/*.json"))


def test_names_stay_text():
    header, _, row, _ = (" ".join(line.split()) for line in TABLE.to_markdown().splitlines())
    assert header == r"| a\|b | n |"
    assert row == r"| \[x\]\_\<i\> \$y\$ \& \~z\~ | 007 |"
    assert "[x]_&lt;i&gt; $y$ &amp; ~z~" in TABLE.to_html() and "5% &lt;" in TABLE.to_html()
    assert r"a\textbar{}b" in TABLE.to_latex() and re.search(
        r"a-\{\}-b +& +\$-\$1.5 ", TABLE.to_latex()
    )
    assert r"{[}x]\_\ensuremath{<}i\ensuremath{>} \$y\$ \& \textasciitilde{}z" in TABLE.to_latex()
    assert r"\caption{T\_1. 5\% \ensuremath{<}}" in TABLE.to_latex()


@given(st.integers(1, 120), st.integers(1, 20), st.integers(1, 90))
def test_a_table_of_any_size_is_paginated_and_loses_no_cell(length, width, name_length):
    rows = [["n" * name_length, *(f"cell{r}x{c}" for c in range(width))] for r in range(length)]
    latex = Table("Title", ["Name"] + ["Column"] * width, rows).to_latex()
    assert sorted(re.findall(r"cell\w+", latex)) == sorted(c for row in rows for c in row[1:])
    for part in latex.split("\n\n"):
        assert r"\caption{Title" in part and part.count(r"\\") <= 44
        assert len(re.search(r"\{tabular\}\{(lr+)\}", part)[1]) <= 7


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_stored_results_give_captions_with_counts(path):
    results = json.loads(path.read_bytes())
    for table in tables.build_tables(results) if "cells" in results else ():
        assert r"\toprule" in table.to_latex()
        if "F1" in table.title:
            images = results["cells"][0]["scores"][results["tests"][0]]["images"]
            assert f"{images} images of" in table.to_latex()


def test_each_latex_part_repeats_the_key_columns():
    rows = [["model", "set", *"1234567"]]
    parts = Table("Title", list("ABCDEFGHI"), rows, 2).to_latex().split("\n\n")
    assert [len(re.findall("model +& set", part)) for part in parts] == [1, 1]


def test_latex_is_never_given_more_floats_than_it_can_hold(tmp_path):
    write_tables([TABLE] * 40, tmp_path / "tables")
    batches = (tmp_path / "tables.tex").read_text().split(r"\clearpage")
    assert [batch.count(r"\begin{table}") for batch in batches] == [16, 16, 8]


def test_folds_give_their_deviation_and_their_sizes():
    def make_cell(f1, images):
        scores = {"images": images, "people": 2, "f1": {"mean": f1}}
        return {"model": "m", "trained_on": "a", "scores": {"a": scores}}

    results = {"tests": ["a"], "cells": [make_cell(90, 5), make_cell(92, 6), make_cell(94, 6)]}
    table = tables.TABLES["f1_grid"](results)
    assert table.rows == [["m", "a", "92.0 ± 2.0"]]
    assert "3 folds" in table.note and "5 images of 2 people or 6 images of 2 people." in table.note


def test_ranking_follows_the_direction_of_each_metric_and_names_ties():
    def make_cell(model, f1, e1):
        scores = {"images": 4, "people": 2, "f1": {"mean": f1}, "e1": {"mean": e1}}
        return {"model": model, "trained_on": "", "scores": {"set": scores}}

    cells = [make_cell("a", 90, 1), make_cell("b", 95, 3), make_cell("c", 80, 1)]
    table = tables.build_ranking_table({"tests": ["set"], "cells": cells})
    assert table.rows == [
        ["F1", "higher", "b", "95.00", "90.00"],
        ["E1", "lower", "a, c", "1.00", "1.00"],
    ]
    assert not tables.build_ranking_table({"tests": ["set"], "cells": cells[:1]}).rows
