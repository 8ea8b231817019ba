import csv
import json
from collections import Counter

import pytest

from data.sets import gpqa
from data.sources import load
from data.types import DataError
from rewards.verify.keyed import check, key_of

COLUMNS = ["Question", "Correct Answer", *(f"Incorrect Answer {n}" for n in (1, 2, 3)), "Record ID"]


def save_gpqa(path, count):
    rows = [
        [f"What is {n} mol, doubled?\nBe exact.", f"{2 * n} mol\n", "none", "-1 mol", "pi", n]
        for n in range(count)
    ]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows])
    return path


def test_gpqa_keys_follow_their_options_through_every_shuffle(tmp_path):
    save_gpqa(tmp_path / "gpqa_main.csv", 300)
    save_gpqa(tmp_path / "gpqa_diamond.csv", 200)
    examples = load("gpqa", tmp_path, split="holdout")
    again = [gpqa.shuffled(example, 1) for example in examples]

    assert len(examples) == 200
    for example in examples + again:
        place = "ABCD".index(key_of(example))
        assert example.answers[place] == f"{2 * int(example.question.split()[2])} mol"
        assert example.gold.index(1) == place
    assert min(Counter(map(key_of, examples))[letter] for letter in "ABCD") > 30
    assert sum(a.answers != b.answers for a, b in zip(examples, again, strict=True)) > 170
    assert [gpqa.shuffled(example, 0) for example in again] == examples


def test_gpqa_reads_the_same_from_json_and_names_a_missing_column(tmp_path):
    table = save_gpqa(tmp_path / "gpqa.csv", 3)
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    (path := tmp_path / "gpqa.json").write_text(json.dumps(rows))
    assert load("gpqa", path) == load("gpqa", table)

    del rows[1]["Incorrect Answer 3"]
    path.write_text(json.dumps(rows))
    with pytest.raises(DataError, match="row 2: there is no `incorrect answer 3`"):
        load("gpqa", path)


def test_aime_drops_leading_zeros_and_refuses_other_answers(tmp_path):
    path = tmp_path / "aime.csv"
    path.write_text("problem,answer\nFive squared?,025\nNothing?,000\n")
    assert sorted(map(key_of, load("aime24", path))) == ["0", "25"]

    path.write_text("problem,answer\nHalf?,1/2\n")
    with pytest.raises(DataError, match="line 2: `answer` is '1/2'"):
        load("aime24", path)


@pytest.mark.parametrize(
    ("name", "file", "count"),
    [("aime24", "aime2024/test.jsonl", 30), ("math500", "math/math500_test.jsonl", 500)],
)
def test_the_real_benchmarks_load_whole_and_their_keys_verify(samples, name, file, count):
    examples = load(name, samples / file, split="holdout")
    rows = map(json.loads, (samples / file).read_text().splitlines())
    as_published = {row["problem"].strip(): row["answer"] for row in rows}

    assert len(examples) == count
    for example in examples:
        assert check(example, rf"\boxed{{{as_published[example.question]}}}").outcome == "right"
        assert check(example, "I do not know.").outcome == "no answer"
