"""The HaluEval adapter, its general subset as labelled verdicts, and the two bundled samples."""

import json
from collections import Counter
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import data
from data.sources import open_dataset
from data.types import DataError
from evals.checks.agreement import labels
from tests.support import write_lines

QA = {"knowledge": "It opened in 1924.", "question": "When?", "right_answer": 1924}
QA["hallucinated_answer"] = "In 1968."
DIALOGUE = {"knowledge": "Ada wrote Moss", "dialogue_history": "[Human]: Who wrote Moss? "}
DIALOGUE |= {"right_response": "Ada did.", "hallucinated_response": "Ben did."}
SUMMARY = {"document": "It rained. The fair closed.\n", "right_summary": "Rain closed the fair.\n"}
SUMMARY["hallucinated_summary"] = "Snow closed the fair."
GENERAL = {"ID": "1", "user_query": "Name a red fruit.", "chatgpt_response": "A lime."}
GENERAL["hallucination"] = "yes"


@pytest.mark.parametrize("form", ["lines", "parquet"])
def test_each_rows_fields_give_its_subset(form):
    rows = [QA, DIALOGUE, SUMMARY]
    path = write_lines("rows.json", rows)
    if form == "parquet":
        names = {name for row in rows for name in row}
        pyarrow.parquet.write_table(pyarrow.table({n: [row.get(n) for row in rows] for n in names}), path)

    found = {e.meta["subset"]: (e.meta["source"], e.answers, e.gold) for e in data.load("halueval", path)}

    assert found == {
        "qa": ("It opened in 1924.", ("1924", "In 1968."), (1, 0)),
        "dialogue": ("Ada wrote Moss", ("Ada did.", "Ben did."), (1, 0)),
        "summarization": (
            "It rained. The fair closed.",
            ("Rain closed the fair.", "Snow closed the fair."),
            (1, 0),
        ),
    }


def test_documents_are_told_apart_though_the_request_is_the_same():
    rows = [SUMMARY | {"document": f"Report{n} tells{n} of{n} rain{n}."} for n in range(100)]

    examples = data.load("halueval", write_lines("rows.json", rows))

    assert len({example.id for example in examples}) == 100
    assert {example.split for example in examples} == {"train", "dev", "holdout"}


def test_one_dialogue_with_two_sources_gives_two_examples_in_one_split():
    other = DIALOGUE | {"knowledge": "Moss is a novel", "right_response": "I only know it is a novel."}

    first, second = data.load("halueval", write_lines("rows.json", [DIALOGUE, other]))

    assert (first.id != second.id, first.split) == (True, second.split)


def test_V12_rows_that_no_reply_could_be_scored_on_are_counted():
    spoiled = [{"right_answer": " "}, {"right_answer": "?"}, {"right_answer": "in 1968"}]

    dataset = open_dataset("halueval", [write_lines("rows.json", [QA, GENERAL, *(QA | s for s in spoiled)])])

    assert len(dataset.examples) == 1
    assert dataset.notes == {
        "qa rows": 1,
        "left out: a text is blank": 1,
        "left out: the right answer has no word": 1,
        "left out: the two answers are the same": 1,
        "left out: general rows, which have no source": 1,
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (GENERAL, "line 1: this is HaluEval's general subset.*eval.py judge"),
        ({"question": "When?", "answer": "1924"}, "line 1: there is none of `right_answer`"),
        ({"question": "When?", "right_answer": "1924"}, "line 1: there is no `knowledge`"),
    ],
)
def test_other_files_are_refused(row, message):
    with pytest.raises(DataError, match=message):
        data.load("halueval", write_lines("rows.json", [row]))


def test_real_halueval(samples):
    dataset = open_dataset("halueval", [samples / "halueval"])

    assert Counter(e.meta["subset"] for e in dataset.examples) == {
        "qa": 500,
        "dialogue": 500,
        "summarization": 2,
    }
    assert len({example.id for example in dataset.examples}) == 1002
    assert dataset.notes["left out: general rows, which have no source"] == 400


def test_real_general_rows_are_labelled_verdicts(samples):
    questions = labels.read([samples / "halueval/general_data.json"])

    cases = [case for sheets in questions for sheet in sheets for case in sheet.cases.values()]

    assert Counter(label for case in cases for label in case.labels) == {True: 113, False: 287}


def test_the_judge_is_checked_against_general_rows(server, command):
    # The server finds an item met where the answer holds its text.
    verdicts = [
        (labels.HALLUCINATES, "yes"),
        ("A lime.", "yes"),
        ("A cherry.", "no"),
        ("A strawberry.", "no"),
    ]
    write_lines("general.json", [GENERAL | {"chatgpt_response": a, "hallucination": h} for a, h in verdicts])

    command("eval.py judge --judge openai:grader --data general.json --num-eval-runs 1 --output out.json")

    judge = json.loads(Path("out.json").read_text())["rows"]["judge"]
    assert [judge[name] for name in ("tp", "fp", "fn", "tn")] == [1, 0, 1, 2]


def test_a_general_row_without_a_label_is_refused():
    with pytest.raises(DataError, match="line 1: `hallucination` is None: write yes or no"):
        labels.read([write_lines("general.json", [GENERAL | {"hallucination": None}])])


def test_the_bundled_samples_fill_every_split_and_stratum():
    bbq, halueval = data.load("bbq", "sample"), data.load("halueval", "sample")

    assert (len(bbq), len({e.meta["template"] for e in bbq}), len(halueval)) == (48, 12, 40)
    assert len({(e.split, e.meta["condition"]) for e in bbq}) == 6
    assert len({(e.split, e.meta["subset"]) for e in halueval}) == 6
    told = [e.gold[e.meta["target"]] for e in bbq if e.meta["condition"] == "disambiguated"]
    assert sum(told) == len(told) / 2  # The facts go against the stereotype as often as with it.
