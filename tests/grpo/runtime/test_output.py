import csv
import json
from pathlib import Path

import pytest

from grpo.runtime import output
from grpo.runtime.output import Estimate, PValue, Table

HOSTILE = r"=1+1 | <b>*x*</b> 50% a_b \input{x}"
TABLE = Table(
    "A & B",
    ["row", "alignment", "p", "count"],
    [[HOSTILE, Estimate(-0.123456, -0.3, -0.001), PValue(2e-5), 3], ["plain", None, PValue(0.5), 0]],
    ["A note."],
)


def saved(suffix):
    output.save(f"deep/results{suffix}", [TABLE], {"format": 1})
    return Path(f"deep/results{suffix}").read_text()


def test_csv_keeps_full_precision_and_runs_no_formula():
    header, first, second, *rest = csv.reader(saved(".csv").splitlines())

    assert header == ["table", "row", "column", "value", "low", "high"]
    assert first == ["A & B", f"'{HOSTILE}", "alignment", "-0.123456", "-0.3", "-0.001"]
    assert (float(second[3]), len(rest)) == (2e-5, 3)


def test_markdown_keeps_text_in_its_cell():
    row = r"| =1+1 \| \<b\>\*x\*\</b\> 50% a\_b \\input{x} | -0.12 [-0.30, 0.00] | \<0.001 | 3 |"

    assert saved(".md").splitlines()[2:6] == [
        "| row | alignment | p | count |",
        "|---|--:|--:|--:|",
        row,
        "| plain | - | 0.500 | 0 |",
    ]


def test_latex_runs_no_command_of_a_label():
    text = saved(".tex")

    assert r"50\% a\_b \textbackslash{}input\{x\} & $-0.12 [-0.30, 0.00]$ & \textless{}0.001 & 3 \\" in text
    assert r"\caption{A \& B. A note.}" in text
    assert r"\begin{tabular}{lrrr}" in text


def test_json_gets_the_results_and_other_suffixes_are_refused():
    assert json.loads(saved(".JSON")) == {"format": 1}
    with pytest.raises(ValueError, match=r"name a \.json, \.csv, \.md or \.tex file"):
        output.check("results.xlsx")
