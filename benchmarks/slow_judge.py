"""How much of a slow judge, and of a server's sampling, a step of `--reward functional` hides.

    python -m benchmarks.slow_judge [SECONDS_A_JUDGE_CALL]

The trainer, the recipe and the judge's client are the real ones, at the recipe's 24 prompts x 6 generations.
The policy is a tiny model that writes valid rubrics. The judge is a server on loopback with a prefix cache,
which takes a fixed time for each call. Every question is new, so the gold cache is cold, and every answer has
over 1,024 tokens. Two cores cannot sample and update at once, so a sampler that waits stands in for a server.
"""

import io
import os
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import chdir, redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import train
from grpo.rollout import Request, Sampled
from grpo.types import Completion
from tests.support import metrics_of, write_lines
from tests.support.models import VOCABULARY, save_tiny
from tests.support.recipes import LETTERS, save_writer
from tests.support.server import JudgeServer

STEPS, ITEMS = 7, 4
SHAPES = ((1, 1), (2, 1), (1, 2), (0.5, 0.5), (1, 4))
"""Sampling and judging, as multiples of a step in which neither takes any time."""


class Waiting:
    """Writes random rubrics, and hands all groups over after a fixed time."""

    name, remote, version = "a stand-in that waits", True, -1

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def publish(self, version: int) -> None:
        self.version = version

    def generate(self, requests: Sequence[Request]) -> Sampled:
        time.sleep(self.seconds)
        items = range(len(VOCABULARY), len(VOCABULARY) + len(LETTERS))
        for index, request in enumerate(requests):
            rubrics = (random.Random(seed).sample(items, ITEMS) for seed in request.seeds)
            yield index, [Completion(ids, [-3.0] * ITEMS, "length") for ids in rubrics]

    def release(self) -> None: ...


def question(number: int) -> dict[str, Any]:
    """Each answer is made of other letters, and the judge finds an item met if its letter is there."""
    rng = random.Random(number)
    letters = rng.sample(LETTERS, 16)
    answers = ["".join(rng.choices([*letters[: 4 * n], " "], k=4400)) for n in (4, 3, 2, 1)]
    rubric = "\n".join(f"Points: 2, Item: {letter}" for letter in letters[::4])
    name = " ".join("".join(rng.choices(LETTERS, k=6)) for _ in range(5))
    return {"question": name, "answers": answers, "rubric": rubric, "split": "train"}


def measure(model: str, delay: float, *flags: str) -> list[dict[str, Any]]:
    """The metrics of a run with an empty cache."""
    with JudgeServer() as server, redirect_stdout(io.StringIO()):
        server.delay, out = delay, tempfile.mkdtemp(dir=".")
        os.environ |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": server.key}
        sizes = f"--model {model} --lora-rank 4 --max-new-tokens {ITEMS} --steps {STEPS}"
        places = f"--data sample=questions.jsonl --cache-dir {out}/cache --out {out}/run"
        sys.argv[1:] = [*f"--reward functional {sizes} {places}".split(), *flags]
        train.main()
    return metrics_of(f"{out}/run")


def mean(rows: Sequence[dict[str, Any]], *names: str) -> float:
    return fmean(sum(row[name] for name in names) for row in rows)


def by_default(model: str, delay: float) -> None:
    compute = mean(measure(model, 0)[1:], "seconds")
    first, *later = measure(model, delay)
    print(f"Default flags. A step's compute takes {compute:.1f} s, and a judge call {delay:g} s.")
    slowest = max(row["seconds"] for row in later)
    for name, seconds in (
        ("first", first["seconds"]),
        ("mean later", mean(later, "seconds")),
        ("slowest later", slowest),
    ):
        print(f"  {name} step: {seconds:.1f} s, its compute plus {(seconds - compute) / delay:.2f} calls")
    print(f"  {mean(later, 'judge/calls'):.0f} calls a step; {mean(later, 'reward/valid'):.0%} valid rubrics")


def with_a_server(model: str) -> None:
    def steps(sampling: float, judging: float) -> list[dict[str, Any]]:
        with patch("grpo.model.assemble.load_sampler", return_value=Waiting(sampling)):
            rows = measure(model, judging, "--sample-ahead", "--max-logprob-gap", "100", "--steps", "9")
        return rows[
            2:-1
        ]  # The pipeline fills and drains. An even number, since long and short steps alternate.

    unit = mean(steps(0, 0), "seconds")
    print("A server and --sample-ahead. The bound is the slowest of the three, or half their sum.")
    for sampling, judging in SHAPES:
        rows = steps(sampling * unit, judging * unit)
        times = sampling * unit, judging * unit, mean(rows, "reference_seconds", "update_seconds")
        seconds, bound = mean(rows, "seconds"), max(*times, sum(times) / 2)
        print(
            "  sampling {:.1f} s, judging {:.1f} s, updating {:.1f} s:".format(*times),
            f"a step takes {seconds:.1f} s, {seconds / bound:.2f} times the bound",
        )


def main() -> None:
    delay = float(sys.argv[1]) if sys.argv[1:] else 15.0
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_lines("questions.jsonl", map(question, range(240)))
        folder = Path(scratch, "model")
        model = save_writer(
            lambda kind, **sizes: save_tiny(folder, kind, max_position_embeddings=4096, **sizes)
        )
        by_default(model, delay)
        with_a_server(model)


if __name__ == "__main__":
    main()
