"""What is named as a test or dev split is never trained on, except in a run that already was."""

import json
from pathlib import Path

import datasets
import pandas as pd
import pytest

from data.sources import open_all, open_questions
from data.tables.own import load_splits
from data.types import DataError
from data.version import data_version
from tests.support import groups_of, write_lines


def rows(word, count=30):
    return [
        {"prompt": f"{word} {n}", "question": f"{word} {n}", "answer": f"So {n}.\n#### {n}"}
        for n in range(count)
    ]


def saved(name, word):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return str(write_lines(name, rows(word)))


def assert_held_out(specs):
    (dataset,) = open_all(specs)
    own = [{row["prompt"].split()[0] for _, row in part} for part in load_splits(specs)]

    assert own == [{"seen"}, {"held"}]
    assert {e.question for e in dataset.split("holdout")} == {row["question"] for row in rows("held")}
    assert len(dataset.examples) == 60


@pytest.mark.parametrize("name", ["test", "sums_dev", "Validation-0", "held_out", "myTestSet", "testing"])
@pytest.mark.parametrize("other", ["data", "train", "latest"])
def test_a_file_among_several(name, other):
    files = [saved(f"set/{other}.jsonl", "seen"), saved(f"set/{name}.jsonl", "held")]

    assert_held_out(["set"])
    assert_held_out(files)
    assert [e.split for e in open_questions(files)] == [""] * 30 + ["holdout"] * 30


def test_splits_as_folders_sheets_lists_or_a_column():
    parts = {"train": rows("seen"), "test": rows("held")}
    datasets.DatasetDict(
        {name: datasets.Dataset.from_list(part) for name, part in parts.items()}
    ).save_to_disk("saved")
    Path("both.json").write_text(json.dumps(parts))
    write_lines("column.jsonl", [row | {"split": name} for name, part in parts.items() for row in part])
    with pd.ExcelWriter("both.xlsx") as book:
        for name, part in parts.items():
            pd.DataFrame(part).to_excel(book, sheet_name=name)

    for specs in (["saved"], ["saved/train", "saved/test"], ["both.json"], ["column.jsonl"], ["both.xlsx"]):
        assert_held_out(specs)
    assert_held_out([saved("train/rows.jsonl", "seen"), saved("test/rows.jsonl", "held")])


def test_a_named_data_sets_files():
    files = [saved("set/a.jsonl", "seen"), saved("set/test.jsonl", "held")]

    for specs in (["gsm8k=set"], [f"gsm8k={file}" for file in files]):
        assert {e.question.split()[0] for e in open_all(specs)[0].split("holdout")} == {"held"}
        assert {e.question.split()[0] for e in open_all(specs)[0].split("train")} == {"seen"}


def test_a_lone_file_is_trained_on_whatever_its_name():
    assert len(load_splits([saved("test.jsonl", "held")])[0]) == 30
    assert open_all(["test.jsonl"])[0].split("train")
    with pytest.raises(DataError, match="all named as test or dev"):
        load_splits(["test.jsonl", saved("dev.jsonl", "held")])


def write_tables():
    """Tables that the versions of the rules read differently."""
    saved("set/data.jsonl", "seen")
    saved("set/test.jsonl", "held")
    words = "A baker has {} loaves on the shelf and bakes some more before noon on {}day. How many are there?"
    write_lines(
        "filled.jsonl",
        [{"question": words.format(n, n % 9) if n < 9 else f"q {n}", "answer": n} for n in range(20)],
    )
    Path("abcd.csv").write_text("question,A,B,answer\nCapital?,Rome,Paris,B\n")
    Path("long.csv").write_text('question,rubric\nq,"Points: 5, Item: a"\nq,"Points: 3, Item: b"\n')
    Path("raw.tsv").write_text('question\tanswer\n"Late\t1\nb\t2\nIt is 5"\t3\n')
    pd.DataFrame({"question": ["a"], "answer": pd.array([0.1], "float32")}).to_parquet("short.parquet")


RELEASED = {
    "set": "2fc89fdc0be3",
    "gsm8k=set": "d01585a6702a",
    "filled.jsonl": "86b97575636f",
    "abcd.csv": "328369221006",
    "long.csv": "719e4db4ff2b",
    "raw.tsv": "c1d768fb4d5f",
    "short.parquet": "471f41c8b732",
}
"""The start of each one's hash, as commit 02b25fb gives it."""


@pytest.mark.parametrize("spec", RELEASED)
def test_a_run_of_the_first_version_gets_the_data_that_it_had(spec):
    write_tables()

    with data_version(1):
        then = open_all([spec])[0].summary()["sha256"]

    assert then[:12] == RELEASED[spec] != open_all([spec])[0].summary()["sha256"][:12]


@pytest.mark.parametrize("reward", ["verifiable", "my.py:pay"])
def test_a_run_that_recorded_no_version_resumes_with_its_splits(command, tiny, reward):
    write_tables()
    Path("my.py").write_text("def pay(completions): return [len(set(text)) for text in completions]")
    line = (
        f"train.py --reward {reward} --data set --model {tiny()} --steps 1 --max-new-tokens 2 --lora-rank 2"
    )
    line += " --prompts-per-step 8 --num-generations 2"

    command(f"{line} --out old --data-version 1")
    stored = Path("old/config.yaml")
    stored.write_text(stored.read_text().replace("  data_version: 1\n", ""))
    command("train.py --resume --out old --steps 2")
    command(f"{line} --out new --eval-every 1 --eval-prompts 1")

    assert "held" in str([group["prompt"] for group in groups_of("old")[8:]])
    assert "held" not in str([group["prompt"] for group in groups_of("new")])


@pytest.mark.parametrize(
    ("seen", "held"),
    [
        ("train_blood_test", "test_blood_test"),
        ("train/HaluEval", "test/HaluEval"),
        ("train_v2/rows", "test_v2/rows"),
        ("development_notes", "development"),
        ("contest", "devtest"),
        ("train", "train_dev"),
    ],
)
def test_names_with_other_words(seen, held):
    files = [saved(f"set/{seen}.jsonl", "seen"), saved(f"set/{held}.jsonl", "held")]

    assert_held_out(["set"])
    assert_held_out(files)


def test_a_folder_that_holds_every_file_names_no_split():
    train, held_out = load_splits([saved("dev/a.jsonl", "a"), saved("dev/more/b.jsonl", "b")])

    assert (len(train), held_out) == (60, [])


def test_a_split_in_plain_text_is_no_note():
    saved("set/test.jsonl", "held")
    Path("set/train.txt").write_text("seen\n")
    Path("set/test_notes.txt").write_text("From the exam.\n")

    train, held_out = load_splits(["set"])

    assert ([row["prompt"] for _, row in train], len(held_out)) == (["seen"], 30)
