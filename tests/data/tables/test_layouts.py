"""Ordinary files, as the programs that people use save them, read as a clean one does."""

import json
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data.sources import open_all
from data.tables import rubric_file
from data.tables.own import load_table
from data.types import DataError
from tests.support import write_lines

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'It\'s "2" \\times 2?'}]
ROWS = [{"prompt": CHAT, "answer": "007"}, {"prompt": CHAT[1:], "answer": "1e5"}]
CITIES = ["Rome", "Paris", "Oslo", "Bern"]


def rows_of(name, **options):
    return [row for _, row in load_table([name], **options)]


def text_file(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding=encoding)
    return name


def examples_of(name, columns=()):
    (dataset,) = open_all([str(name)], columns, drop_near_duplicates=False)
    return sorted(dataset.examples, key=lambda example: example.question)


def right_options(name, columns=()):
    return [e.answers[e.gold.index(1)] for e in examples_of(name, columns)]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("own.xlsx")
    return book


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "What is the café\u2019s price in €?"),
        ("cp1252", "What is 5 \u00d7 3 \u2013 2°?"),
        ("cp1250", "Ile jabłek ma Michał, jeśli zjadł pięć z dziewięciu?"),
        ("cp1251", "Сколько будет два плюс два?"),
        ("gbk", "小明有三个苹果和两个梨。一共有几个水果"),
        ("cp932", "太郎は林檎を三個持っています。一個食べると残りは何個ですか。"),
        ("utf-16", "Größe?"),
        ("utf-8", "Decode +AGEAYgBj- and ~{<:Ky2;S{~}"),
    ],
)
@pytest.mark.parametrize("name", ["own.tsv", "own.txt", "own.jsonl"])
def test_the_usual_encodings(name, encoding, text):
    content = (
        json.dumps({"prompt": text}, ensure_ascii=False) if "json" in name else f"prompt\tn\n{text}\t1\n"
    )

    assert rows_of(text_file(name, content, encoding))[0]["prompt"] == text


def test_one_late_accent():
    assert rows_of(text_file("own.txt", "a prompt\n" * 30_000 + "café\n"))[-1] == {"prompt": "café"}


SAVERS = {
    **{
        f"{o}.json": lambda n, o=o: pd.DataFrame(ROWS).to_json(n, orient=o)
        for o in ("columns", "index", "split")
    },
    "table.json": lambda name: pd.DataFrame(ROWS).to_json(name, orient="table", index=False),
    "lists.json": lambda name: text_file(name, json.dumps(pd.DataFrame(ROWS).to_dict("list"))),
    "wrapped.json": lambda name: text_file(name, json.dumps({"version": 1, "tags": ["a"], "set": ROWS})),
    "fenced.json": lambda name: text_file(name, f"// Mine.\n```json\n{json.dumps(ROWS)}\n```"),
    "pandas.csv": lambda name: pd.DataFrame(ROWS).to_csv(name),
    "pandas.xlsx": lambda name: pd.DataFrame(ROWS).to_excel(name),
    "pandas.arrow": lambda name: pd.DataFrame(ROWS).to_feather(name),
    "datasets.csv": lambda name: datasets.Dataset.from_list(ROWS).to_csv(name),
    "saved": lambda name: datasets.Dataset.from_list(ROWS).save_to_disk(name, num_shards=2),
    "texts.parquet": lambda n: pd.DataFrame(
        [r | {"prompt": json.dumps(r["prompt"])} for r in ROWS]
    ).to_parquet(n),
    "turns.jsonl": lambda n: write_lines(
        n, [r | {"prompt": list(map(json.dumps, r["prompt"]))} for r in ROWS]
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_as_pandas_and_datasets_save_a_table(name):
    SAVERS[name](name)

    assert rows_of(name) == ROWS


def test_a_saved_data_set_that_was_mapped_since_is_not_read_twice():
    SAVERS["saved"]("saved")
    datasets.load_from_disk("saved").map(lambda row: {"more": 1})

    assert list(Path("saved").glob("cache-*.arrow"))
    assert rows_of("saved") == ROWS


@pytest.mark.parametrize(
    ("name", "text", "prompts"),
    [
        ("a.json", '["a", "b"]', ["a", "b"]),
        ("a.json", '{"prompts": ["a", "b"]}', ["a", "b"]),
        ("a.json", json.dumps([CHAT]), [CHAT]),
        ("a.jsonl", json.dumps({"prompt": CHAT}), [CHAT]),
        (
            "a.jsonl",
            json.dumps({"prompt": '[{"role": "x"}] is that JSON?'}),
            ['[{"role": "x"}] is that JSON?'],
        ),
        ("a.txt", 'One, two \n\n"Three"\n', ["One, two", '"Three"']),
        ("a.csv", "Mine, of March\n\nprompt\nHello, world\n", ["Hello, world"]),
        ("a.csv", "Prompt,,\nprompt,answer,x\na,1,\nTotal,1,\n", ["a"]),
        ("a.csv", "Exported, 3 March\nprompt,answer\na,1\n", ["a"]),
        ("a.csv", "prompt,kind\na,question\nb,answer\n", ["a", "b"]),
        ("a.tsv", 'prompt\tn\n"Late, he said.\t1\nb\t2\nIt is 5"\t3\n', ['"Late, he said.', "b", 'It is 5"']),
        ("a.tsv", 'prompt\tn\n"To be" is whose?\t1\n', ['"To be" is whose?']),
        ("a.tsv", 'prompt\tn\n"Say ""a"""\t1\n"two\nlines"\t2\n', ['Say "a"', "two\nlines"]),
    ],
)
def test_titles_quotes_and_bare_prompts(name, text, prompts):
    assert [row["prompt"] for row in rows_of(text_file(name, text))] == prompts


def test_a_workbooks_cells_read_as_they_are_shown():
    rows = [["Sums"], [], ["Prompt", "Answer"], ["a", 0.1 + 0.2], ["b", 100000], ["c", 0.25], ["d", 7]]
    book = workbook(Notes=[["Read me"]], Sums=rows, Old=[["prompt"], ["hidden"]])
    book["Sums"]["B6"].number_format, book["Sums"]["B7"].number_format = "0%", "000"
    book["Old"].sheet_state = "hidden"
    book.save("own.xlsx")

    assert [row["Answer"] for row in rows_of("own.xlsx")] == ["0.3", "100000", "25%", "007"]
    workbook(One=rows, Two=rows)
    with pytest.raises(DataError, match="has questions in the sheets One, Two"):
        rows_of("own.xlsx")


def test_parquet_adds_no_nulls_to_messages_or_tools_and_keeps_other_columns():
    def row(name):
        call = {"function": {"name": "f", "arguments": {name: 1}}}
        chat = [CHAT[1], {"role": "assistant", "content": "", "tool_calls": [call]}]
        return {"prompt": chat, "tools": [{"parameters": {name: {"type": "integer"}}}], "info": {"x": None}}

    pq.write_table(pa.Table.from_pylist([row("a"), row("b")]), "own.parquet")

    assert rows_of("own.parquet") == [row("a"), row("b")]


def test_keys_from_float32_failed_formulas_and_verls_columns_in_a_spreadsheet():
    pq.write_table(
        pa.table({"question": list("abc"), "answer": pa.array([0.1, 2.7, float("nan")], "float32")}),
        "a.parquet",
    )
    table = [
        {"prompt": p, "reward_model": {"ground_truth": key}} for p, key in (("a", "7"), ("b", "#DIV/0!"))
    ]
    pd.DataFrame(table).to_csv("b.csv")

    assert [e.meta["key"] for name in ("a.parquet", "b.csv") for e in examples_of(name)] == [
        "0.1",
        "2.7",
        "7",
    ]
    assert rows_of("b.csv") == table


@pytest.mark.parametrize("columns", [(), ("prompt=conversations",)])
def test_sharegpt_asks_what_comes_before_the_last_reply(columns):
    turns = [{"from": "USER", "value": CHAT[1]["content"]}, {"from": "gpt", "value": r"So \boxed{4}."}]
    write_lines("own.jsonl", [{"conversations": turns, "system": "Be brief."}])

    (example,) = examples_of("own.jsonl", columns)

    assert rows_of("own.jsonl", columns=columns)[0]["prompt"] == example.meta["messages"] == CHAT
    assert example.meta["key"] == "4"


@pytest.mark.parametrize(
    "row",
    [
        dict(zip("ABCD", CITIES, strict=True)) | {"answer": "B"},
        dict(zip("abcd", CITIES, strict=True)) | {"answer": "Paris"},
        {f"Option {label}": city for label, city in zip("ABCD", CITIES, strict=True)} | {"correct": "b"},
        {f"option{n}": city for n, city in enumerate(CITIES, 1)} | {"answer": 2},
        {"choices": CITIES, "answer": 1},
        {"choices": CITIES, "label": 1.0},
        {"options": CITIES, "answer": "B. Paris"},
        {"choices": {"text": CITIES, "label": list("ABCD")}, "answerKey": "B"},
        {"choices": {"text": CITIES, "label": list("1234")}, "answerKey": "2"},
        {
            "question": {"stem": "Capital?", "choices": [{"text": c, "label": c[0]} for c in CITIES[:2]]},
            "answerKey": "P",
        },
    ],
)
@pytest.mark.parametrize("name", ["own.jsonl", "own.csv"])
def test_layouts_of_multiple_choice(name, row):
    table = pd.DataFrame([{"question": "Capital?"} | row])
    table.to_csv(name) if "csv" in name else table.to_json(name, orient="records", lines=True)

    assert right_options(name) == ["Paris"]


def test_mmlus_original_files_have_no_header():
    assert right_options(text_file("own.csv", "a?,1,2,3,4,B\nb?,A,B,C,D,A\n")) == ["2", "A"]


@pytest.mark.parametrize(
    ("options", "keys", "right"),
    [
        (["x", "y", "z"], [0, 1], ["x", "y"]),
        (["x", "y", "z"], [3, 1], ["z", "x"]),
        (["2", "1", "7"], [7, 1], ["7", "1"]),
        (["2", "1", "7"], [0, 2], ["2", "7"]),
        (["2", "1", "7"], ["1", "2"], ["1", "2"]),
        (["B", "A", "O"], ["A", "C"], ["B", "O"]),
        (["2", "1", "7"], [1, 2], "may be an option's text or a place from 0"),
        (["x", "y", "z"], [0, 3], "some answers count from 0"),
    ],
)
def test_the_whole_table_decides_what_a_key_means(options, keys, right):
    write_lines(
        "own.jsonl", [{"question": f"q{n}", "choices": options, "answer": k} for n, k in enumerate(keys)]
    )

    if isinstance(right, str):
        with pytest.raises(DataError, match=right):
            right_options("own.jsonl")
    else:
        assert right_options("own.jsonl") == right


def test_no_column_that_the_key_refers_to_is_dropped():
    text_file("own.csv", "question,first,second,answer\nCapital?,Rome,Paris,B\n")

    with pytest.raises(DataError, match="Say which of first, second hold them"):
        examples_of("own.csv")
    assert right_options("own.csv", ["options=first,second"]) == ["Paris"]
    (sum_,) = examples_of(text_file("own.csv", "question,a,b,answer\nWhat is 2+0?,2,0,2\n"))
    (asked,) = examples_of(text_file("own.csv", "question,context,answer\nWho?,Ann ran.,Ann\n"))
    assert (sum_.answers, asked.question) == (("2",), "Ann ran.\n\nWho?")


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ('question,rubric\nq,"Points: 5, Item: a"\nq,"Points: 3, Item: b"\n', [5, 3]),
        ("question;criterion;points\nq;a;2,5\n;b;\u22121\n", [2.5, -1]),
        ("question,rubric,weight\nq,a,5\nq,b,3\nq,b,3\n", [5, 3]),
        ("question,rubric\nq,a\nq,b\n", [1, 1]),
        ('question,rubric\nq,"A good answer:\n- a\n- b"\n', [1, 1]),
        ('question,rubric\nq,"1. a\n2. b"\n', [1, 1]),
    ],
)
def test_a_rubric_with_an_item_a_row_or_a_bullet(text, points):
    (example,) = examples_of(text_file("own.csv", text))

    assert [(item.points, item.text) for item in example.rubric.items] == list(zip(points, "ab", strict=True))
    assert rubric_file.read("own.csv").text_for(example) == str(example.rubric)


def test_an_item_without_its_points_is_refused():
    with pytest.raises(DataError, match="item 2: `points` must be a number"):
        examples_of(text_file("own.csv", "question,criterion,points\nq,a,5\nq,b,\n"))


def test_s1k_1_1_gives_deepseeks_reasoning():
    row = {"question": "Two and two?", "solution": "4"}
    row |= {
        f"{by}_{what}": f"{by} {what}"
        for by in ("gemini", "deepseek")
        for what in ("thinking_trajectory", "attempt")
    }

    (example,) = examples_of(f"s1k={write_lines('own.jsonl', [row])}")

    assert (example.meta["thinking"], example.meta["reply"]) == (
        "deepseek thinking_trajectory",
        "deepseek attempt",
    )


def test_utf_8_is_never_taken_for_another_encoding():
    Path("mixed.csv").write_bytes("prompt\nUn café?\nUn thé?\n".encode() + "Noël?\n".encode("cp1252"))

    with pytest.raises(DataError, match="line 4: this is not UTF-8"):
        rows_of("mixed.csv")
    assert rows_of(text_file("log.csv", "prompt\n\x01\x02\x03\n")) == [{"prompt": "\x01\x02\x03"}]


def test_a_question_whose_topic_is_total_stays():
    name = text_file("sums.csv", "topic,prompt,points\nTotal,2+2,4\nTotal,,4\n")

    assert [row["prompt"] for row in rows_of(name)] == ["2+2"]


def test_numbered_options():
    header = "question,option1,option2,option3,answer\n"

    assert right_options(text_file("letters.csv", header + "1+1,2,3,4,A\n1+2,1,3,2,B\n")) == ["2", "3"]
    with pytest.raises(DataError, match="fits 2 options"):
        examples_of(text_file("either.csv", header + "1+1,2,3,4,2\n1+2,3,1,2,3\n"))
    assert examples_of(text_file("terms.csv", "question,op1,op2,answer\n3+4,3,4,7\n"))[0].meta["key"] == "7"


def test_a_prompt_of_json_with_a_role_is_text():
    row = {"prompt": '[{"role": "admin", "name": "Kim"}]'}

    assert rows_of(str(write_lines("staff.jsonl", [row]))) == [row]
