"""Small data, a small rubric writer and command lines for tests of whole recipes."""

import json
from functools import cache
from pathlib import Path

from grpo.config import Config
from grpo.runtime import cli
from judge.types import JudgeConfig
from rewards.plan import DataConfig, Plan
from tests.support import groups_of, write_lines

LETTERS = "abcdefghijklmnopqrstuvwxyz"
RUBRIC = "Points: 6, Item: a\nPoints: 2, Item: e\nPoints: -4, Item: o"
DEV_DISHES = ("soup", "cake", "broth", "jam")
"""Questions whose hash puts them in the dev split."""


@cache
def save_writer(tiny):
    """A tiny model for which a rubric's item is one likely token, so that what it writes is mostly valid."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tests.support.models import VOCABULARY

    folder = tiny("llama", vocab_size=len(VOCABULARY) + len(LETTERS))
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    tokenizer.add_tokens([f"\nPoints: 5, Item: {letter}" for letter in LETTERS])
    model.lm_head.weight.data[len(VOCABULARY) :] *= 3
    for part in (tokenizer, model):
        part.save_pretrained(f"{folder}-writer")
    return f"{folder}-writer"


def dishes(count=12, path="dishes.jsonl", dev=0):
    """`--data` for so many training questions, whose rubrics differ in length, and `dev` dev questions."""
    rows = [
        {
            "question": f"dish {LETTERS[n] * 3}",
            "answers": ["a e", "a", "e", "o"],
            "rubric": RUBRIC + f"\nPoints: 2, Item: {'x' * (1 + 3 * n)}",
            "split": "train",
        }
        for n in range(count)
    ]
    for question in DEV_DISHES[:dev]:
        rows += [
            rows[0] | {"question": question},
            rows[0] | {"question": f"no {question}", "split": "holdout"},
        ]
    return f"sample={write_lines(path, rows)}"


def plan_of(recipe, fits=bool, **settings):
    """A plan that needs no tokenizer: one step of one prompt, unless the settings say otherwise."""
    settings = {"model": "any", "steps": 1, "prompts_per_step": 1, "max_resamples": 0} | settings
    parts = (cli.build(cls, settings) for cls in (recipe.settings, DataConfig, JudgeConfig, Config))
    return Plan(*parts, fits=fits, screen=list)


def ids_of(run):
    return [group["id"] for group in groups_of(run)]


def dollar_a_call(server):
    """A script of honest replies, each of which costs $1 at `--judge-prices 1 1 1`."""

    def script(request):
        status, headers, payload = server.answer(request)
        return status, headers, payload | {"usage": {"prompt_tokens": 10**6, "completion_tokens": 0}}

    return script


def ledger_of(run):
    files = Path(run, "spend").glob("*.jsonl")
    return [json.loads(line) for path in files for line in path.read_text().splitlines()]
