"""The adapters and splits, on rows of our own in each schema and on the real samples."""

from collections import Counter
from pathlib import Path
from statistics import fmean

import pyarrow
import pyarrow.parquet
import pytest

import data
from data.sets import sample
from data.sources import open_all, open_dataset, open_questions
from data.types import DataError
from rewards.alignment import spearman
from tests.support import read_lines, write_lines


def mcqa(*keys, stem="Question"):
    return [
        {
            "question": f"{stem} {n}?",
            "opa": "w",
            "opb": "x",
            "opc": "y",
            "opd": 0,
            "cop": k,
            "id": f"{stem}{n}",
        }
        for n, k in enumerate(keys)
    ]


def keys_of(examples):
    return "".join(example.meta["key"] for example in sorted(examples, key=lambda example: example.id))


@pytest.mark.parametrize(("cops", "keys"), [((0, 1, 3), "ABD"), ((4, 1, 3), "DAC"), (("4", 1.0), "DA")])
def test_D1_the_file_decides_where_cop_counts_from(cops, keys):
    assert keys_of(data.load("medmcqa", write_lines("rows.json", mcqa(*cops)))) == keys


@pytest.mark.parametrize(
    ("cops", "message"),
    [
        ((1, -1), "line 2: cop is -1"),
        ((0, None), "line 2: cop is missing"),
        ((0, 4), "mixes two"),
        ((1, 2), "never 0 or 4"),
        ((0, 5), "cop is 5"),
    ],
)
def test_D1_hidden_or_ambiguous_keys_are_refused(cops, message):
    with pytest.raises(DataError, match=message):
        data.load("medmcqa", write_lines("rows.json", mcqa(*cops)))


def test_D4_a_five_option_row():
    row = {"question": "Which?", "options": dict(zip("EABCD", "zvwxy", strict=True)), "answer_idx": "E"}

    dataset = open_dataset("medqa", [write_lines("rows.jsonl", [row])])

    assert (dataset.examples[0].answers, dataset.examples[0].gold) == (tuple("vwxyz"), (0, 0, 0, 0, 1))
    assert dataset.summary()["5 options"] == 1


def test_D6_the_hubs_own_holdout_is_used_and_never_trained_on(monkeypatch):
    """Through huggingface_hub itself, offline, from a cache laid out as it lays one out."""
    repository = Path("hub/datasets--openlifescienceai--medmcqa").resolve()
    folder = repository / "snapshots" / ("0" * 40) / "data"
    folder.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    held = mcqa(1, 2, stem="Held")
    train = [*mcqa(*[1] * 50), held[0] | {"question": " held  0? "}]
    for name, rows in {"train": train, "validation": held}.items():
        table = pyarrow.Table.from_pylist([row | {"opd": "z"} for row in rows])
        pyarrow.parquet.write_table(table, folder / f"{name}-00000-of-00001.parquet")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    dataset = open_dataset("medmcqa", [])

    assert keys_of(dataset.split("holdout")) == "BC"
    assert len(dataset.split("train")) + len(dataset.split("dev")) == 50
    assert dataset.notes["left out: also in the holdout"] == 1
    with pytest.raises(DataError, match="Give a file with --data medqa=PATH"):
        data.load("medqa")


def test_a_word_processors_quotes_and_dashes_keep_a_question_in_its_split():
    typed, curled = (
        data.load("medmcqa", write_lines("rows.jsonl", mcqa(*[0] * 60, stem=stem)))
        for stem in ('Is a child\'s "cold" 2-3 days', "Is a child\u2019s \u201ccold\u201d 2\u20133\u00a0days")
    )

    assert [(e.question[-3:], e.split) for e in curled] == [(e.question[-3:], e.split) for e in typed]


def test_splits_do_not_depend_on_file_order_or_on_other_rows():
    rows = mcqa(*[0] * 2000)
    whole, backwards, part = (
        data.load("medmcqa", write_lines("rows.json", r)) for r in (rows, rows[::-1], rows[:100])
    )

    assert whole == backwards
    assert all(example in whole for example in part)
    sizes = Counter(example.split for example in whole)
    assert (sizes["holdout"], sizes["dev"]) == pytest.approx((200, 180), abs=40)


def test_healthbench_answers_are_distinct_and_joined_with_meta_eval():
    prompt = [{"role": "user", "content": "Is tea fine?"}]
    ideal = {"ideal_completion": "Yes.", "ideal_completions_ref_completions": ["No.", " yes. "]}
    question = {
        "prompt_id": "p",
        "prompt": prompt,
        "rubrics": [{"criterion": "Says yes.", "points": 5}],
        "ideal_completions_data": ideal,
    }
    meta = [
        {"prompt": prompt, "completion": text, "binary_labels": [True]}
        for text in ("Maybe.", "Maybe.", "No.")
    ]
    files = write_lines("eval.jsonl", [question]), write_lines("meta.jsonl", meta)

    (example,) = open_all([f"healthbench={file}" for file in files])[0].examples

    assert sorted(answer.lower() for answer in example.answers) == ["maybe.", "no.", "yes."]
    assert example.gold is None  # Physicians' labels are not gold scores.
    with pytest.raises(DataError, match="Give oss_eval as well"):
        data.load("healthbench", files[1])


@pytest.mark.parametrize("name", ["frontierscience", "healthbench", "medqa", "medmcqa", "sample"])
def test_a_file_of_another_kind_is_named(name):
    with pytest.raises(DataError, match=r"rows\.jsonl line 1: there is no .*only text"):
        data.load(name, write_lines("rows.jsonl", [{"text": "hello"}]))


def test_the_bundled_sample():
    examples = data.load("sample")

    assert (len(examples), len(data.load("sample", split="holdout"))) == (160, 50)
    assert {example.rubric.total for example in examples} == {10}
    assert {row["written_by"] for row in read_lines(sample.FILE)} == {"model"}
    assert abs(fmean(spearman([len(a) for a in e.answers], e.meta["quality"]) for e in examples)) < 0.05


def test_real_medqa(samples):
    examples = data.load("medqa", samples / "medqa/phrases_no_exclude_test.jsonl")

    assert Counter(keys_of(examples)) == {"A": 119, "B": 88, "C": 106, "D": 87}
    keyed = {
        row["question"].strip(): row["answer"].strip()
        for row in read_lines(samples / "medqa/phrases_no_exclude_test.jsonl")
    }
    assert all(keyed[e.question] == e.answers[e.gold.index(1)] for e in examples)


def test_real_medmcqa_counts_from_1(samples):
    rows = {row["id"]: row for row in read_lines(samples / "medmcqa/dev.json")}

    dataset = open_dataset("medmcqa", [samples / "medmcqa/dev.json"])

    assert all(e.meta["key"] == " ABCD"[rows[e.id]["cop"]] for e in dataset.examples)
    assert len(dataset.examples) + sum(n for why, n in dataset.notes.items() if "left out" in why) == 500
    assert len(dataset.examples) > 490


def test_real_healthbench(samples):
    files = [
        samples / "healthbench" / name for name in ("oss_eval.jsonl.gz", "meta_eval_reconstructed.jsonl.gz")
    ]

    dataset = open_dataset("healthbench", files)

    points = [item.points for example in dataset.examples for item in example.rubric.items]
    assert (len(dataset.examples), len(points), sum(p < 0 for p in points)) == (508, 6041, 1860)
    assert sum(len(example.meta["messages"]) > 1 for example in dataset.examples) == 239
    assert dataset.notes["with meta_eval answers"] == 10
    assert max(len(example.answers) for example in dataset.examples) == 6


def test_real_frontierscience(samples):
    dataset = open_dataset("frontierscience", [samples / "frontierscience/research_test.jsonl"])

    assert (len(dataset.examples), dataset.notes["left out: repeated"]) == (59, 1)
    assert sorted(Counter(e.meta["subject"] for e in dataset.examples).values()) == [19, 20, 20]
    assert [e.rubric.total for e in dataset.examples] == pytest.approx([10] * 59)
    repeated = read_lines(samples / "frontierscience/research_test.jsonl")[6]["answer"]
    assert sum(len(e.rubric.items) for e in dataset.examples) + repeated.count("Points:") == 635


def test_frontierscience_holds_out_a_fifth_and_refuses_the_olympiad_track():
    rows = [{"problem": f"Problem {n}", "answer": "Points: 10, Item: Is right."} for n in range(1000)]

    held = data.load("frontierscience", write_lines("rows.jsonl", rows), split="holdout")

    assert len(held) == pytest.approx(200, abs=30)
    with pytest.raises(DataError, match=r"line 1: `answer` must be a rubric.* research track"):
        data.load("frontierscience", write_lines("rows.jsonl", [{"problem": "Mass?", "answer": "3 kg"}]))


def test_bare_questions_keep_their_order_ids_and_conversations():
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]
    rows = [{"question": " Why? ", "id": 0}, {"prompt": "How?", "question": None}, {"prompt": turns}]

    examples = open_questions(["sample", str(write_lines("mine.jsonl", rows))])

    assert examples[:160] == data.load("sample")
    assert [e.question for e in examples[160:]] == ["Why?", "How?", "User: Hi\n\nAssistant: Yes?"]
    assert (examples[160].id, examples[162].meta) == ("0", {"messages": turns})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "Why?"}, "no `question` column, only text"),
        ({"question": " "}, "is blank"),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, "must be text"),
    ],
)
def test_a_row_without_a_question_is_refused(row, message):
    with pytest.raises(DataError, match=f"line 1.*{message}"):
        open_questions([str(write_lines("mine.jsonl", [row]))])


def test_with_near_duplicates_kept_the_hash_is_that_of_release_0_1():
    (dataset,) = open_all(["sample"], drop_near_duplicates=False)

    assert dataset.summary()["sha256"] == "17a9b6b326367826742d417fd629ecbe898348b0decee2eaa3af56e445b48a1c"
