"""What `grpo.train` takes as prompts and as settings."""

from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import grpo
from grpo.api import function_job
from grpo.functions import rows as tables
from grpo.types import RunError
from tests.support import groups_of
from tests.support.models import tiny_config

CONFIG = grpo.Config(model="none")


def row(name):
    call = {"function": {"name": "f", "arguments": {name: 1}}}
    chat = [{"role": "user", "content": name}, {"role": "assistant", "content": "", "tool_calls": [call]}]
    return {"prompt": chat, "tools": [{"parameters": {name: {"type": "integer"}}}], "key": [1, 2]}


ROWS = [row("a"), row("b")]
TABLES = {
    "frame": lambda: pd.DataFrame(ROWS, index=[7, 7]),
    "frame from parquet": lambda: pa.Table.from_pylist(ROWS).to_pandas(),
    "arrow": lambda: pa.Table.from_pylist(ROWS),
    "dataset": lambda: datasets.Dataset(pa.Table.from_pylist(ROWS)),
    "stream": lambda: datasets.Dataset(pa.Table.from_pylist(ROWS)).to_iterable_dataset(),
    "columns": lambda: pd.DataFrame(ROWS).to_dict("list"),
    "splits": lambda: {"train": ROWS, "test": [row("c")]},
}


def prompts_of(table):
    return [tables.prompt(*row, CONFIG) for row in tables.placed("prompts", table, CONFIG)[0]]


def pay(completions):
    return [len(str(text)) for text in completions]


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_gives_the_same_prompts(kind):
    found = [
        {"prompt": p.content, "tools": p.tools, "key": p.info["key"]} for p in prompts_of(TABLES[kind]())
    ]

    assert found == ROWS


def test_a_frames_blanks_are_none_and_its_float32_is_as_typed():
    frame = pd.DataFrame(
        {"prompt": ["a", "b"], "key": np.array([0.1, np.nan], "float32"), "note": ["x", None]}
    )

    assert [p.info for p in prompts_of(frame)] == [{"key": 0.1, "note": "x"}, {"key": None, "note": None}]
    assert [p.content for p in prompts_of(frame["prompt"])] == ["a", "b"]


def test_content_as_parts_and_null_fields():
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b", "image": None}]
    call = {"id": None, "function": {"arguments": {"x": None}}}
    chat = [
        {"role": "user", "content": parts, "tool_calls": None},
        {"role": "assistant", "tool_calls": [call]},
    ]

    assert prompts_of([chat])[0].content == [
        {"role": "user", "content": "ab"},
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"arguments": {"x": None}}}]},
    ]
    with pytest.raises(RunError, match=r"prompts\[0\]: .*only text"):
        prompts_of([[{"role": "user", "content": [{"type": "image"}]}]])
    with pytest.raises(RunError, match="must be a list"):
        prompts_of({"prompt": "one row", "key": 1})


@pytest.mark.parametrize(("version", "trained"), [(2, {"c"}), (1, {"a", "b", "c"})])
def test_the_training_copy_of_a_dev_or_holdout_prompt_is_left_out(version, trained):
    config = grpo.Config(model="none", eval_every=1, eval_prompts=1, data_version=version)
    dev, held = [("", " A"), ("", "z")], [("", [{"role": "user", "content": "b"}])]

    job = function_job(config, [("", text) for text in "abc"], [pay], (), list, dev, held)

    assert {job.task.draw(1, slot, 0).content for slot in range(3)} == trained
    assert job.about.data["prompts"].get("left out: also a dev or holdout prompt", 0) == 3 - len(trained)


def test_a_frame_trains_with_numpy_numbers_and_paths_as_settings(tiny):
    settings = {"out": Path("run"), "steps": np.int64(1), "lr": np.float32(0.1), "seed": 1e3}
    frame = pd.DataFrame({"prompt": ["the cat"], "worth": [3]})

    config = tiny_config(Path(tiny()), **settings)
    grpo.train(config, frame, lambda worth: worth, reward_weights=np.array([2.0]))

    stored = yaml.safe_load(Path("run/config.yaml").read_text())["settings"]
    assert [stored[name] for name in ("steps", "lr", "seed", "reward_weights")] == [1, 0.1, 1000, [2]]
    assert {group["prompt"] for group in groups_of("run")} == {"the cat"}
    with pytest.raises(RunError, match=r"--steps is 1\.5: it must be a whole number"):
        grpo.Config(model="none", steps=1.5)
