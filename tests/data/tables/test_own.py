"""The user's own tables: formats, columns, folders, the Hub, rubrics and limits."""

import csv
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data.sources import open_all
from data.tables import limits
from data.tables.formats import json_text
from data.tables.own import load_table
from data.types import DataError
from tests.support import groups_of, write_lines

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'Say "grüß",\ntwice.'}]
RUBRIC = "Points: 6, Item: salt\nPoints: -2, Item: sugar"


def save(name, rows):
    if ".parquet" in name:
        pq.write_table(pa.Table.from_pylist(rows), name)
    elif "sv" in name:
        with open(name, "w", newline="", encoding="utf-8") as file:
            cells = [[v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows]
            csv.writer(file, delimiter="\t" if ".tsv" in name else ",").writerows([rows[0], *cells])
    elif ".jsonl" in name:
        write_lines(name, rows)
    else:
        Path(name).write_text(json.dumps(rows, indent=1))
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(Path(name).read_bytes()))
    return name


def prompts(*specs, **options):
    return [row["prompt"] for _, row in load_table(specs, **options)]


@pytest.mark.parametrize("prompt", [CHAT, CHAT[1]["content"]])
@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv", "parquet", "jsonl.gz", "csv.gz", "json.gz"])
def test_every_format_gives_the_same_rows(kind, prompt):
    rows = [{"prompt": prompt, "Key": "007"}, {"prompt": prompt, "Key": "NA"}]

    assert [row for _, row in load_table([save(f"own.{kind}", rows)])] == rows


@pytest.mark.parametrize("name", ["own.jsonl", "own.json"])
def test_rows_may_lie_across_the_pieces_that_are_read(monkeypatch, name):
    rows = [{"prompt": "é" * n, "n": -n * 1.5e-9, "ok": [True, None]} for n in range(1, 40)]
    for size in (1, 7, 64):
        monkeypatch.setattr(json_text, "_CHUNK", size)
        assert [row for _, row in load_table([save(name, rows)])] == rows


def test_columns_are_named_and_may_be_nested():
    save("own.jsonl", [{"Text": "hi", "info": {"key": 4}}])

    ((place, row),) = load_table(["own.jsonl"], columns=["prompt=text", "answer=info.key"])

    assert (place, row["prompt"], row["answer"], row["Text"]) == ("own.jsonl line 1", "hi", 4, "hi")


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        ({"text": "hi"}, [], "line 1: there is no `prompt` column, only text. Name yours with --columns"),
        ({"text": "hi"}, ["text=prompt"], "no `prompt` column"),
        ({"prompt": "hi"}, ["answer=key"], "answer=key finds nothing"),
        ({"prompt": "hi"}, ["prompt"], "write each NAME once"),
        ({"prompt": " "}, [], "`prompt` is blank"),
        ({"prompt": [{"role": "user"}]}, [], "message 1.*`content` must be text"),
        ({"prompt": "hi", "images": [{"path": "a.png"}]}, [], "has images"),
    ],
)
def test_a_row_that_cannot_be_used_is_named(row, columns, message):
    with pytest.raises(DataError, match=message):
        load_table([save("own.jsonl", [row])], columns=columns)


def test_a_folders_test_split_is_never_trained_on():
    Path("set").mkdir()
    for split in ("train", "test", "solutions"):
        save(f"set/{split}.parquet", [{"prompt": split}])

    assert (prompts("set"), prompts("set", flag="--eval-data")) == (["train"], ["test"])


def test_a_hub_id_is_read_by_its_card(monkeypatch, tmp_path):
    """From a download in the Hub's own cache layout, with the network switched off."""
    repository = tmp_path / "hub/datasets--some--sums"
    snapshot = repository / "snapshots" / ("a" * 40)
    for place in (repository / "refs", snapshot / "easy", snapshot / "hard"):
        place.mkdir(parents=True)
    (repository / "refs/main").write_text(snapshot.name)
    configs = []
    for config in ("easy", "hard"):
        files = [{"split": split, "path": f"{config}/{split}-*"} for split in ("train", "test")]
        configs.append({"config_name": config, "data_files": files})
        for split in ("train", "test"):
            save(f"{snapshot}/{config}/{split}-00000.parquet", [{"prompt": f"{config} {split}"}])
    (snapshot / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    assert prompts("some/sums:hard", "some/sums:easy:test") == ["hard train", "easy test"]
    assert prompts("some/sums:easy", flag="--eval-data") == ["easy test"]
    with pytest.raises(DataError, match=r"name a config.*easy, hard"):
        prompts("some/sums")
    with pytest.raises(DataError, match=r"no such file or folder, and no download from the Hub"):
        prompts("some/other")


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    "rubric", [RUBRIC, [{"points": 6, "criterion": "salt"}, {"points": -2, "criterion": "sugar"}]]
)
def test_own_rubrics_as_text_or_as_items(kind, rubric):
    save(f"own.{kind}", [{"question": "What goes in?", "rubric": rubric, "answers": ["salt", "sugar"]}])

    ((example,),) = (dataset.examples for dataset in open_all([f"own.{kind}"]))

    assert [(item.points, item.text) for item in example.rubric.items] == [(6, "salt"), (-2, "sugar")]
    assert example.answers == ("salt", "sugar")


@pytest.mark.parametrize(
    ("row", "key"),
    [
        ({"answer": "Two and two.\n#### 4"}, "4"),
        ({"solution": r"So it is $\boxed{\frac{1}{2}}$."}, r"\frac{1}{2}"),
        ({"answer": 0}, "0"),
        ({"reward_model": {"style": "rule", "ground_truth": "72"}}, "72"),
    ],
)
def test_own_keys(row, key):
    (dataset,) = open_all([save("own.jsonl", [{"prompt": "How many?"} | row])])

    assert dataset.examples[0].meta["key"] == key


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"rubric": "Points: 6, Item: salt\nPoints: two, Item: oil"}, "is not of the form"),
        ({"rubric": "Points: -1, Item: sugar"}, "no positive points"),
        ({"answers": ["a", "b"], "gold": [1]}, "a number for each"),
        ({"answer": "1", "options": ["red", "blue"]}, "may be a place from 0 or a place from 1"),
        ({"answer": "green", "options": ["red", "blue"]}, "fits 0 options"),
        ({"answer": "(3.5)"}, "a number in a local form"),
        ({"answer": "1,5"}, "a number in a local form"),
        ({"answer": "4", "split": "tset"}, "must be train"),
    ],
)
def test_a_question_that_could_be_misread_is_refused(row, message):
    with pytest.raises(DataError, match=f"own.csv line \\d: .*{message}"):
        open_all([save("own.csv", [{"question": "Which?"} | row])])


@pytest.mark.parametrize("reward", ["functional", "rubric"])
def test_own_questions_with_own_rubrics_train(command, tiny, server, reward):
    words = ["soup", "bread", "rice", "stew", "pasta", "salad", "curry", "cake"]
    rows = [
        {"dish": f"{word}?", "marks": RUBRIC, "answers": ["salt", "sugar", "oil", "jam"]} for word in words
    ]
    line = f"--data {save('own.csv', rows)} --columns question=dish rubric=marks --judge openai:judge"

    command(
        f"train.py --reward {reward} --debug --model {tiny()} {line} --steps 1 --max-new-tokens 4 --out run"
    )

    assert {group["stratum"] for group in groups_of("run")} == {"own"}
    assert any(
        "salt" in request.material["items"].values() for request in server.requests if request.material
    )


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "parquet"])
def test_a_row_over_the_limit_is_refused(monkeypatch, kind):
    monkeypatch.setattr(limits, "ROW_SIZE", 1 << 20)

    assert len(prompts(save(f"own.{kind}", [{"prompt": "a" * 900_000}] * 3))) == 3
    with pytest.raises(DataError, match="over the limit of 1 MiB"):
        prompts(save(f"own.{kind}", [{"prompt": "a" * 1_100_000}]))


@pytest.mark.parametrize("depth", [limits.DEPTH, 100_000])
def test_deep_nesting_is_refused(depth):
    def nested(levels):
        Path("own.jsonl").write_text(f'{{"prompt": "a", "x": {"[" * levels}{"]" * levels}}}')
        return prompts("own.jsonl")

    assert nested(limits.DEPTH - 1) == ["a"]
    with pytest.raises(DataError, match="line 1: this row is nested over the limit of 64"):
        nested(depth)


def test_a_gzip_that_unpacks_without_bound_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "ROW_SIZE", 1 << 20)
    Path("own.jsonl.gz").write_bytes(gzip.compress(b"\n" * (64 << 20)))

    with pytest.raises(DataError, match="unpacks to over the limit"):
        prompts("own.jsonl.gz")


@pytest.mark.parametrize(
    "text",
    [
        "lr: " + "[" * 500 + "]" * 500,
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "#" * 2**21,
    ],
    ids=["deep", "aliases", "large"],
)
def test_a_config_over_its_limits_is_refused(command, text):
    Path("own.yaml").write_text(text)

    assert "limit" in command("train.py --config own.yaml", fails=True)
