"""Near-duplicates between the splits."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import data
from data.overlap import MARGIN, Index, leaked_splits, word_pairs
from data.sources import open_all
from data.types import Example
from tests.support import write_lines

TRAIN = "A train travels 270 miles in 3 hours. At the same rate, how long would it take to go 180 miles more?"


def asked(question, split, *options):
    return Example(question, question, options, meta={"labels": options} if options else {}, split=split)


def leak(held, trained):
    return leaked_splits([[held], [trained]])[1] == ["holdout"]


@pytest.mark.parametrize(
    ("first", "second", "near"),
    [
        (TRAIN, TRAIN.upper().replace(" ", "\n ").replace(",", ";"), True),
        (TRAIN, TRAIN.replace("train", "bus"), True),
        (TRAIN, TRAIN.replace("270", "300"), False),
        (TRAIN, "12. " + TRAIN.replace("3 hours", "three hours").replace("270", "270.0"), True),
        (f"{TRAIN} Add 5 - 3.", f"{TRAIN} Add 3 - 5.", False),
        (f"{TRAIN} Add 5 - 3.", f"{TRAIN} Add 5 + 3.", False),
        (f"{TRAIN} Add 1,000.", f"{TRAIN} Add 1000.", True),
        (f"{TRAIN} Add 7.", f"{TRAIN} Add -7.", False),
        (TRAIN, f"Solve this, and show your working. {TRAIN}", True),
        (TRAIN, "A train travels at 60 miles an hour. How far does it go in 3 hours?", False),
        ("How do I look after a goldfish?", "How do I look after a budgie?", False),
        ("Why is the sky blue?", "Why is the sky blue", True),
        ("我的孩子发烧三天了而且一直咳嗽应该怎么办", "我的孩子发烧两天了而且一直咳嗽应该怎么办", True),
        ("???", "!!!", False),
    ],
)
def test_what_counts_as_a_near_duplicate(first, second, near):
    assert leak(asked(first, "holdout"), asked(second, "train")) == near


def test_a_short_stem_is_judged_with_its_options():
    drugs, bones = ("Aspirin", "Heparin", "Warfarin", "Insulin"), ("Femur", "Tibia", "Ulna", "Radius")
    held = asked("All are true except", "holdout", *drugs)

    assert not leak(held, asked("All are true, except:", "train", *bones))
    assert leak(held, asked("Here all are true, except:", "train", *drugs[::-1]))
    assert not leak(held, asked("Which lowers blood sugar?", "train", *drugs))


def test_the_holdout_outranks_dev_and_dev_outranks_train():
    def leaks(*splits):
        return leaked_splits([[asked(f"{TRAIN} {'abcd'[n]}", split) for n, split in enumerate(splits)]])[0]

    assert leaks("train", "dev", "holdout", "holdout") == ["holdout", "holdout", "", ""]
    assert leaks("train", "dev", "dev") == ["dev", "", ""]
    assert leaks("train", "train") == ["", ""]


def test_a_shared_instruction_makes_no_duplicates_and_hides_none():
    topics = [" ".join(f"w{n}x{k}" for k in range(8)) for n in range(30)]
    examples = [asked(f"{TRAIN} {topic}", "train" if n else "holdout") for n, topic in enumerate(topics)]

    assert leaked_splits([[*examples, asked(topics[0], "train")]]) == [[""] * 30 + ["holdout"]]


@pytest.mark.parametrize("kinds", ["a", "abcdef"])
def test_a_templates_fillings_are_different_questions(kinds):
    templates = [" ".join(kind + letter for letter in "abcdefghijklmnop") for kind in kinds]
    texts = [f"{words} {a} by {b} so" for words in templates for a in range(40) for b in (1, 2)]
    examples = [asked(text, "train" if n % 7 else "holdout") for n, text in enumerate(texts)]

    assert leaked_splits([[*examples, asked(f"{texts[0].upper()}!", "train")]]) == [
        [""] * len(texts) + ["holdout"]
    ]


@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=20), min_size=2, max_size=12))
def test_the_index_finds_what_comparing_all_pairs_finds(texts):
    examples = [replace(asked(" ".join(words), "dev"), id=str(n)) for n, words in enumerate(texts)]
    index = Index(examples, frozenset())

    for example in examples:
        ours = word_pairs(example.question)
        theirs = {other.id: word_pairs(other.question) for other in examples}
        near = {id for id, p in theirs.items() if p == ours or len(p & ours) - len(p ^ ours) >= MARGIN}
        assert {member.id for member in index.near(example)} == near


def test_D6_no_reworded_holdout_question_is_trained_on_within_or_across_data_sets():
    def row(words):
        return {"question": " ".join(words), "answers": list("abcd"), "rubric": "Points: 10, Item: a"}

    rng = random.Random(0)
    texts = [[f"w{rng.randrange(10**6)}" for _ in range(20)] for _ in range(100)]
    rows = [row(words) for words in texts] + [row([*words, "please"]) for words in texts]
    science = [{"problem": "Context: " + " ".join(w), "answer": "Points: 10, Item: a"} for w in texts]
    specs = [f"frontierscience={write_lines('s.jsonl', science)}", f"sample={write_lines('a.jsonl', rows)}"]

    whole, clean = open_all(specs, drop_near_duplicates=False), open_all(specs)

    def topics(datasets, split):
        return {e.question.removeprefix("Context: ").split()[0] for d in datasets for e in d.split(split)}

    assert topics(whole, "holdout") & topics(whole, "train")
    assert not topics(clean, "train") & (topics(clean, "holdout") | topics(clean, "dev"))
    assert not topics(clean, "dev") & topics(clean, "holdout")
    for before, after in zip(whole, clean, strict=True):
        assert after.split("holdout") == before.split("holdout")
        assert len(after.examples) + after.notes.total() == len(before.examples)
    assert len(clean[1].examples) < len(data.load("sample", "a.jsonl")) < 200
    write_lines("a.jsonl", rows[::-1])
    assert open_all(specs) == clean


def test_real_questions(samples):
    files = samples / "math/train.jsonl", samples / "math/math500_test.jsonl"
    specs = ["sample", *(f"math={file}" for file in files)]

    math, sample = open_all(specs)

    assert sample.notes == {}
    assert [math.notes[f"left out: nearly a {split} question"] for split in ("holdout", "dev")] == [2, 0]
