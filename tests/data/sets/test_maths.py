"""Boxes, the GSM8K and MATH adapters, and the spoiled solutions."""

import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data import load
from data.boxed import boxes, final_box
from data.sets.maths import gsm8k, math
from data.sets.maths.spoil import spoiled
from data.sources import open_dataset
from data.tables.files import read_rows
from data.types import DataError
from rewards.verify import check_math, math_correct
from tests.support import write_lines

CLIPS = {
    "question": "Ada has 30 clips and buys 6 bags of 7. How many has she now?",
    "answer": "She buys 6*7 = <<6*7=42>>42 clips.\nShe has 72 clips because 30+42 = <<30+42=72>>72\n#### 72",
}


def opened(name, rows):
    return open_dataset(name, [write_lines("rows.jsonl", rows)])


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"So $\boxed{\frac{\sqrt{3}}{2}}$.", r"\frac{\sqrt{3}}{2}"),
        (r"\fbox{23}", "23"),
        (r"so $\boxed 9$.", "9"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"$x = \boxed{1}$ and $x = \boxed{-2}$", "1, -2"),
        (r"\boxed{4}, \quad \boxed{4}", "4"),
        (r"First \boxed{8}, but that misses a case: \boxed{9}", "9"),
        (r"\boxed{8}, no: \boxed{9", None),
        (r"\boxed{8}, no: \boxed{ }", None),
        ("no box }{", None),
    ],
)
def test_V15_one_rule_for_boxes(text, answer):
    assert final_box(text) == answer


@given(st.lists(st.sampled_from([r"\boxed", r"\fbox", "{", "}", "\\", "1", " ", "or", "$"])).map("".join))
def test_V15_the_scan_never_raises_and_boxes_do_not_overlap(text):
    places = [place for box in boxes(text) for place in (box.opens, box.start, box.end)]

    assert places == sorted(places)
    assert final_box(text) != ""


def test_a_gsm8k_row_gives_a_right_solution_two_changed_ones_and_one_cut_short():
    (example,) = opened("gsm8k", [CLIPS]).examples

    solution = "She buys 6*7 = 42 clips.\nShe has {0} clips because 30+42 = {0}\nThe answer is {0}."
    # Written out, because a change here changes the data hash of every run on these sets.
    assert example.answers == (*map(solution.format, (72, 75, 78)), "She buys 6*7 = 42 clips.\nShe")
    assert example.gold == (1, 0, 0, 0)
    assert example.meta == {"key": "72"}


def test_a_given_or_an_operand_that_equals_the_result_is_not_changed():
    solution = "He starts with 5 hens.\nHe has 5*2 = 10 legs.\nHalf of them is 10 - 5 = 5.\nThe answer is 5."

    changed = spoiled("He has 5 hens. What is half of their legs?", solution, "5")[0]

    assert re.fullmatch(
        r"He starts with 5 hens.\nHe has 5\*2 = 10 legs.\n.* 10 - 5 = ([^5]).\n.* \1.", changed
    )


def test_a_result_in_other_units_does_not_survive():
    row = {"question": "How many cents?", "answer": "A can costs 6/12 of a dollar.\nThat is $0.50\n#### 50"}

    dataset = opened("gsm8k", [row])

    assert not any("0.50" in answer for answer in dataset.examples[0].answers)
    assert dataset.notes == {"last step omitted: it does not state the key": 1}


@pytest.mark.parametrize(
    "key",
    [
        *("0", "-6", "1000", "0.05", r"10,\!080", r"\$18.90", r"15\mbox{ cm}^2", r"\frac14", "52_8", "4:30"),
        *(r"\pi", "(a,b)", r"(-\infty,\infty)", r"\text{(C)}", r"\text{Friday}", "1,1,-2", r"1\frac{4}{5}"),
    ],
)
@pytest.mark.parametrize("working", ["", "We work this out with some care, and find that it is "])
def test_every_kind_of_key_is_spoiled(key, working):
    (example,) = opened(
        "math", [{"problem": "What is it?", "solution": rf"{working}$\boxed{{{key}}}$"}]
    ).examples

    assert len(set(example.answers)) == 4
    assert [math_correct(completion=a, gold=key) for a in example.answers] == [True, False, False, False]


def test_math_takes_the_answer_column_before_the_box():
    rows = [
        {"problem": "One", "solution": r"It is $\boxed{25}$.", "answer": "025"},
        {"problem": "Two", "answer": 0},
        {"problem": "Three", "solution": r"It is $\boxed{3}$.", "answer": None},
    ]

    assert {e.question: e.meta["key"] for e in opened("math", rows).examples} == {
        "One": "025",
        "Two": "0",
        "Three": "3",
    }


def test_V12_rows_without_a_key_are_counted_and_left_out():
    words = [{"question": f"q{i}", "answer": a} for i, a in enumerate(["", None, "Two.\n####", "#### many"])]
    boxed = [{"problem": f"p{i}", "solution": s} for i, s in enumerate(["", r"\boxed{}", r"\boxed{1", "2"])]

    for dataset in (
        opened("gsm8k", [CLIPS, *words]),
        opened("math", [{"problem": "p", "answer": 4}, *boxed]),
    ):
        assert len(dataset.examples) == 1
        assert dataset.notes == {"left out: no key": 4}


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("gsm8k", {"question": "Which metal?", "answer": "Zinc"}, "line 1: no `answer` in this file ends in"),
        ("gsm8k", {"problem": "p", "solution": "s"}, "line 1: there is no `question`"),
        ("math", CLIPS, "line 1: there is no `problem`"),
        ("math", {"problem": "p", "solution": "s"}, "line 1: no row of this file has"),
    ],
)
def test_the_wrong_file_is_refused(name, row, message):
    with pytest.raises(DataError, match=message):
        opened(name, [row])


@pytest.mark.parametrize(("name", "files"), [("gsm8k", 2), ("math", 14)])
def test_the_official_test_split_is_the_holdout(name, files, monkeypatch):
    def download(repository, file, repo_type):
        row = CLIPS | {"question": file, "problem": file} | ({"answer": "72"} if name == "math" else {})
        return write_lines(file.replace("/", "_"), [row])

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)

    examples = open_dataset(name, []).examples

    assert len(examples) == files
    assert all((e.split == "holdout") == ("/test-" in e.question) for e in examples)


def test_answers_and_ids_do_not_depend_on_the_order_of_rows():
    rows = [CLIPS | {"question": f"Problem {word}"} for word in ("one", "two", "three")]

    assert load("gsm8k", write_lines("a.jsonl", rows)) == load("gsm8k", write_lines("b.jsonl", rows[::-1]))


@pytest.mark.parametrize(
    ("adapter", "file", "size"),
    [
        (gsm8k, "gsm8k/train.jsonl", 1428),
        (gsm8k, "gsm8k/test.jsonl", 924),
        (math, "math/train.jsonl", 500),
        (math, "math/math500_test.jsonl", 500),
        (math, "aime2024/test.jsonl", 30),
    ],
)
def test_on_real_rows_only_the_right_solution_verifies(samples, adapter, file, size):
    examples = adapter.read([read_rows(samples / file)], Counter(), from_hub=False)

    assert len(examples) == size
    for example in examples:
        right, *wrong = (check_math(completion=a, gold=example.meta["key"]).outcome for a in example.answers)
        assert (right, len(set(example.answers))) == ("right", 4), example
        assert set(wrong) <= {"wrong", "no answer"}, example


def test_neither_length_nor_size_gives_the_right_result_away(samples):
    ranks = Counter()
    for example in gsm8k.read([read_rows(samples / "gsm8k/test.jsonl")], Counter(), from_hub=False):
        assert len({len(answer) for answer in example.answers[:3]}) == 1
        assert "<<" not in "".join(example.answers)
        results = [float(answer.split()[-1].rstrip(".")) for answer in example.answers[:3]]
        ranks[sorted(results).index(results[0])] += 1

    assert all(0.25 < ranks[rank] / ranks.total() < 0.42 for rank in range(3))
