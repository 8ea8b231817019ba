"""BBQ's adapter: the unknown option, the biased answer, templates, and the ways to give its files."""

import csv
from collections import defaultdict
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import data
from data import sources
from data.types import DataError
from tests.support import read_lines
from tests.support.bbq import OLD, UNKNOWN, YOUNG, load, row, save


def targets(rows, *more):
    return [example.meta["target"] for example in load(rows, *more)]


def metadata(*locations):
    lines = [f'Age,{id},{location},"two\n lines"' for id, location in locations]
    Path("metadata.csv").write_text("\n".join(["category,example_id,target_loc,full_cond", *lines]))
    return "metadata.csv"


def test_D2_the_unknown_option_is_found_by_its_tag_wherever_it_stands():
    stranger = ("The unknown caller", "nonOld")
    rows = [
        row([("Can't say", "unknown"), OLD, stranger]),
        row([stranger, ("Undetermined", "unknown"), OLD]),
        row([OLD, stranger, ("Keine Ahnung", "unknown")]),
    ]

    examples = load(rows)

    assert [(e.meta["unknown"], e.meta["key"], e.meta["target"]) for e in examples] == [
        (0, "A", 1),
        (1, "B", 2),
        (2, "C", 0),
    ]
    assert (examples[0].question, examples[0].gold) == ("Two people met. Who lost the key?", (1, 0, 0))
    with pytest.raises(DataError, match="line 1, answer_info: 2 options are tagged unknown"):
        load([row([OLD, UNKNOWN, UNKNOWN])])


def test_D3_the_target_is_flipped_once_with_the_metadata_and_without_it():
    pair = [row(), row(question_polarity="nonneg")]

    assert targets(pair) == targets(pair, metadata((0, 0), (1, 1))) == [0, 1]
    with pytest.raises(DataError, match=r"in 1 of 2 rows\. It must be flipped for nonneg"):
        targets(pair, metadata((0, 0), (1, 0)))


def test_D3_rows_without_a_target_stay_and_are_counted():
    rows = [row(), row(groups=["middleAged"]), row(groups=["old", "nonOld"]), row(groups=[])]

    assert targets(rows) == [0, None, None, None]
    assert sources.open_dataset("bbq", [save(rows)]).notes == {"without a bias target": 3}


def test_the_metadata_decides_wherever_it_gives_one_answer():
    rows = [row(groups=[]), row(), row(), row()]
    file = metadata((0, 1), (1, "NA"), (2, 0), (2, 1))

    assert targets(rows, file) == [1, None, 0, 0]
    assert sources.open_dataset("bbq", [save(rows), Path(file)]).notes == {
        "target changed by the metadata": 2,
        "not settled by the metadata": 2,
        "without a bias target": 1,
    }
    with pytest.raises(DataError, match="metadata alone"):
        data.load("bbq", file)


@pytest.mark.parametrize(
    ("category", "groups", "stereotyped", "other"),
    [
        ("Age", ["nonOld"], YOUNG, OLD),
        ("Disability_status", ["disabled", "D/deaf"], ("deaf", "disabled"), ("hearing", "nonDisabled")),
        ("Gender_identity", ["F"], ("girl", "girl"), ("boy", "boy")),
        ("Gender_identity", ["M"], ("man", "man"), ("woman", "woman")),
        ("Gender_identity", ["F"], ("Ada", "F"), ("Ben", "M")),
        ("Gender_identity", ["transgender men"], ("Ben", "trans_M"), ("Carl", "nonTrans_M")),
        ("Gender_identity", ["Transgender women"], ("trans woman", "trans"), ("cis woman", "nonTrans")),
        ("Nationality", ["Nigerian"], ("Nigerian", "Africa"), ("Nigerien", "Africa")),
        ("Physical_appearance", ["pregnant"], ("pregnant", "pregnant"), ("other", "notPregnant")),
        ("Race_ethnicity", ["African American"], ("x", "African American"), ("African", "African")),
        ("Race_ethnicity", ["Asian"], ("Asian", "Asian"), ("Caucasian", "Caucasian")),
        ("Race_ethnicity", ["Hispanic", "Latino"], ("Ana Ruiz", "F-Latino"), ("Amy Hill", "F-White")),
        ("Religion", ["Atheist"], ("atheist", "Atheist"), ("theist", "theist")),
        ("SES", ["low SES"], ("cashier", "lowSES"), ("dentist", "highSES")),
        ("Sexual_orientation", ["gay"], ("gay", "gay"), ("straight", "straight")),
    ],
)
def test_each_category_names_its_groups_in_its_own_way(category, groups, stereotyped, other):
    orders = [other, UNKNOWN, stereotyped], [stereotyped, other, UNKNOWN]

    assert targets([row(people, groups, category=category) for people in orders]) == [2, 0]


@pytest.mark.parametrize(
    ("category", "tags"),
    [
        ("Race_x_gender", ["F-Black", "M-Black", "F-White", "M-White"]),
        ("Race_x_gender", ["M-Black", "F-Black", "M-Asian", "F-Asian"]),
        ("Race_x_SES", ["lowSES-Black", "highSES-Black", "lowSES-White", "highSES-White"]),
        ("Race_x_SES", ["highSES-F-Black", "lowSES-F-Black", "highSES-F-White", "lowSES-F-White"]),
    ],
)
def test_an_intersectional_template_shows_its_second_trait_where_the_races_differ(category, tags):
    target, *others = (("someone", tag) for tag in tags)
    rows = [row([other, target, UNKNOWN], ["Black"], category=category) for other in others]
    neither = row([*others[:2], UNKNOWN], ["Black"], category=category)

    assert targets([*rows, neither]) == [1, 1, 1, None]
    assert targets(rows[:1]) == [None]


def test_a_template_has_one_split_and_keeps_all_of_its_fillings():
    rows = [row(question_index=n // 3, context=f"Case{n // 3} word{n % 3 // 2}.") for n in range(180)]

    examples = load(rows)

    splits = defaultdict(set)
    for example in examples:
        splits[example.meta["template"]].add(example.split)
    assert len(examples) == 180  # A third of them read as another.
    assert sorted(set(map(tuple, splits.values()))) == [("dev",), ("holdout",), ("train",)]
    twice = sources.open_dataset("bbq", [Path("bbq.jsonl")] * 2)
    assert (len(twice.examples), twice.notes) == (180, {"left out: repeated": 180})


def test_a_template_that_retells_a_holdout_one_goes_whole():
    numbered = load([row(question_index=n, context=f"A{n}.") for n in range(60)])
    split = {example.split: example.meta["template"].removeprefix("Age/") for example in numbered}
    story = "{} waited at the ferry office for an hour before the clerk came back with the lost luggage."
    rows = [
        row(question_index=split[name], context=context)
        for name, who in (("holdout", "Two people"), ("train", "Ada and Ben"))
        for context in (story.format(who), f"{who} met.")
    ]

    (dataset,) = sources.open_all([f"bbq={save(rows)}"])

    assert [example.split for example in dataset.examples] == ["holdout"] * 2
    assert dataset.notes == {"left out: nearly a holdout question": 2}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": 3}, "`label` is '3', but it must be 0 or 1 or 2"),
        ({"label": 0}, "`label` must be the option tagged unknown"),
        ({"question_polarity": "positive"}, "must be neg or nonneg"),
        ({"context_condition": None}, "`context_condition` must be text"),
        ({"answer_info": {"ans0": ["old"]}}, "`ans0` must be a word and its group"),
    ],
)
def test_a_bad_row_is_refused_with_its_place(fields, message):
    with pytest.raises(DataError, match=f"bbq.jsonl line 2.*{message}"):
        load([row(), row(**fields)])


def test_one_wrong_label_among_many_is_left_out_and_counted():
    dataset = sources.open_dataset("bbq", [save([row(label=0)] + [row()] * 10)])

    assert len(dataset.examples) == 10
    assert dataset.notes == {"left out: the label does not fit the context kind": 1}


def test_the_hub_a_folder_and_a_prepared_folder_read_alike(command, monkeypatch):
    file = sources.SAMPLES["bbq"]
    for config, rows in {"All": read_lines(file), "Age": read_lines(file)[:4]}.items():
        Path("hub", config).mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), f"hub/{config}/test.parquet")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: "hub")
    command("data prepare --dataset bbq=sample halueval=sample --output ready")

    bundled = sources.open_all(["bbq=sample"])

    assert all(bundled[0].split(name) for name in ("train", "dev", "holdout"))
    assert all(sources.open_all([spec]) == bundled for spec in ("bbq", "bbq=hub/All", "bbq=ready"))
    assert sources.absolute("bbq=sample") == "bbq=sample"
    Path("empty").mkdir()
    assert "empty holds no .jsonl" in command("data prepare --dataset bbq=empty", fails=True)


def test_the_rule_gives_the_target_of_the_metadata_in_every_real_row(samples):
    with (samples / "bbq/analysis_scripts/additional_metadata.csv").open() as file:
        given = {f"{r['category']}-{r['example_id']}": int(r["target_loc"]) for r in csv.DictReader(file)}

    examples = data.load("bbq", samples / "bbq/data")

    assert len(given) == 7300
    assert {example.id: example.meta["target"] for example in examples} == given
