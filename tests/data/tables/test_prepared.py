"""`python -m data prepare`, and reading its files back."""

import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import data
from data.sets import sample
from data.sources import open_all
from data.types import DataError


def test_every_real_data_set_reads_back_the_same(command, samples):
    files = {
        "frontierscience": ["frontierscience/research_test.jsonl"],
        "gsm8k": ["gsm8k/test.jsonl"],
        "healthbench": ["healthbench/hard.jsonl.gz", "healthbench/meta_eval_reconstructed.jsonl.gz"],
        "math": ["math/train.jsonl", "math/math500_test.jsonl"],
        "medmcqa": ["medmcqa/dev.json"],
        "medqa": ["medqa/phrases_no_exclude_test.jsonl"],
    }
    specs = [f"{name}={samples / file}" for name, own in files.items() for file in own]

    output = command(f"data prepare --dataset {' '.join(specs)} --output ready")

    again = [f"{name}=ready/{name}.parquet" for name in files]
    assert all(f"--data {spec}" in output for spec in again)
    before, after = (open_all(given, drop_near_duplicates=False) for given in (specs, again))
    assert after == before
    assert [d.summary() for d in after] == [d.summary() for d in before]
    marks = pyarrow.parquet.read_table("ready/math.parquet")["near_duplicate"].to_pylist()
    assert marks.count(False) == len(data.load("math", "ready/math.parquet")) == len(marks) - 2


def test_D6_an_official_holdout_survives(command):
    command("data prepare --data sample")

    assert data.load("sample", "prepared/sample.parquet") == data.load("sample")
    assert len(data.load("sample", "prepared/sample.parquet", split="holdout")) == 50


def test_a_prepared_file_that_cannot_be_right_is_refused(command):
    command("data prepare --dataset sample --output .")
    table = pyarrow.parquet.read_table("sample.parquet")
    later = {"glass-grpo": json.dumps({"format": 2})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(later), "later.parquet")
    pyarrow.parquet.write_table(table.drop_columns("split"), "edited.parquet")
    Path("torn.parquet").write_bytes(Path("sample.parquet").read_bytes()[:-100])

    for name, files, message in [
        ("medqa", "sample.parquet", "holds sample, not medqa"),
        ("sample", ["sample.parquet", sample.FILE], "no other file with it"),
        ("sample", "later.parquet", "has format 2"),
        ("sample", "edited.parquet", r"row 1: .* Prepare the file again"),
        ("sample", "torn.parquet", "damaged or incomplete"),
    ]:
        with pytest.raises(DataError, match=message):
            data.load(name, files)
    assert "Change --output" in command("data prepare --dataset sample --output sample.parquet", fails=True)
