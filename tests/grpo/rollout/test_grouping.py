"""Faults that put a completion or a score with another prompt, injected into real runs."""

from dataclasses import replace
from pathlib import Path

import pytest

import grpo
from grpo.rollout.local import LocalSampler
from grpo.types import RunError
from tests.support import write_lines
from tests.support.models import PROMPTS, letter_a, tiny_config


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda a, b: [(0, b), (1, a)], "a completion of another prompt"),
        (lambda a, b: [(0, a[:3] + b[3:]), (1, b)], "a completion of another prompt"),
        (lambda a, b: [(0, a), (0, a)], "request 0, which was not waiting"),
        (lambda a, b: [(0, a)], "no completions for prompts"),
        (lambda a, b: [(0, a[:3]), (1, b)], "3 completions for prompts"),
    ],
)
def test_A5_a_sampler_that_mixes_up_groups_stops_the_run(tiny, monkeypatch, fault, message):
    generate = LocalSampler.generate

    def faulty(self, requests):
        done = dict(generate(self, requests))
        yield from fault(done[0], done[1])

    monkeypatch.setattr(LocalSampler, "generate", faulty)
    with pytest.raises(RunError, match=f"grouping: the built-in sampler gave .*{message}"):
        grpo.train(tiny_config(tiny(), max_new_tokens=2), PROMPTS, letter_a)


def test_A5_a_score_against_another_questions_key_stops_the_run(tiny, command, monkeypatch):
    rows = [{"question": f"why {n}", "options": {"A": "y", "B": "n"}, "answer_idx": "A"} for n in range(20)]
    first = []

    def stale(self, step, slots, attempt):
        prompts = {slot: self.task.draw(step, slot, attempt) for slot in slots}
        first.append(prompts[0].info)
        return {slot: replace(prompt, info=first[0]) for slot, prompt in prompts.items()}

    monkeypatch.setattr("grpo.rollout.pipeline.Rollouts._draw", stale)
    line = f"train.py --reward verifiable --debug --model {tiny()} --max-new-tokens 2 --out run"

    error = command(f"{line} --data medqa={write_lines('rows.jsonl', rows)}", fails=True)

    assert f"was scored against medqa/{first[0].id}" in error
    assert not Path("run/metrics.jsonl").exists()
