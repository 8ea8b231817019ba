"""Evaluation on the dev prompts, between steps: whether it can run, and its metrics."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from grpo.config import Config
from grpo.functions import code
from grpo.model.tokens import Codec
from grpo.run import dev_record, record
from grpo.run.record import Record, mean_of
from grpo.runtime.display import number, say
from grpo.types import Job, RunError


def check(job: Job, codec: Codec) -> None:
    """Refuse, before any weights load, an evaluation that could not run."""
    config = codec.config
    if not config.eval_every:
        return
    if not job.task.dev:
        advice = "Give --data a set whose dev split this recipe can use"
        if job.name == "custom" or config.max_episode_tokens:
            advice = "Give them with --eval-data, or from Python as `dev_prompts`"
        raise RunError(f"--eval-every is {config.eval_every}, but there are no dev prompts. {advice}.")
    if config.max_episode_tokens:  # Episodes end at their own limit.
        return
    # The sampler and the attention are set up for training's longest sequence, and stay as they are.
    room = codec.context - max(len(codec.encode(prompt)) for prompt in job.task.dev)
    if config.eval_tokens > room:
        raise RunError(
            f"--eval-max-tokens is {config.eval_tokens}, but the longest dev prompt leaves room for {room}. "
            "Lower it, or raise --max-prompt-tokens."
        )


def row(
    step: int, records: Sequence[Record], spent: Mapping[str, int], seconds: float, job: Job, config: Config
) -> dict[str, Any]:
    """An evaluation's line in dev/metrics.jsonl."""
    of = _losses if job.method == "sft" else _rewards
    figures = {"prompts": len(records), **of(records)}
    figures |= {"max_tokens": config.eval_tokens, "sha256": _digest(job)}
    if job.method == "grpo":
        figures["temperature"] = config.eval_temperature
    for task in sorted({r["task"] for r in records}):
        own = [r for r in records if r["task"] == task]
        figures |= {f"task/{task}/{name}": value for name, value in {"prompts": len(own), **of(own)}.items()}
    figures |= dict(sorted(spent.items())) | {"seconds": seconds}
    return {"step": step} | {f"dev/{name}": value for name, value in figures.items()}


def show(row: Mapping[str, Any], run: Path, config: Config) -> None:
    if "dev/loss" in row:
        figures = [f"loss {number(row['dev/loss'])}"]
    else:
        figures = [f"reward {number(row['dev/reward'], '+.3f')}"]
        if row.get("dev/reward/correct") is not None:
            figures.append(f"correct {row['dev/reward/correct']:.0%}")
        figures.append(f"cut off {row['dev/cut_off_share']:.0%}")
        if row["dev/unscored_share"]:
            figures.append(f"unscored {row['dev/unscored_share']:.0%}")
    figures += [f"{row['dev/prompts']} prompts", f"{row['dev/seconds']:.1f} s"]
    say(f"dev  {row['step']:>{len(str(config.steps))}}/{config.steps}  {'  '.join(figures)}")
    for last in dev_record.rows(run)[-2:-1]:
        if changed := [words for name, words in dev_record.ALIKE.items() if last.get(name) != row.get(name)]:
            say(f"note: {' and '.join(changed)} changed, so this does not compare with step {last['step']}.")


def _digest(job: Job) -> str:
    asked = [[prompt.content, prompt.turns or prompt.target, prompt.info] for prompt in job.task.dev]
    text = json.dumps(asked, skipkeys=True, default=lambda value: type(value).__name__)
    return code.digest(text + job.task.dev_version)


def _rewards(records: Sequence[Record]) -> dict[str, Any]:
    return {
        "reward": mean_of(r["reward"] for r in records),
        "unscored_share": mean_of(r["reward"] is None for r in records),
        "cut_off_share": mean_of(r["finish_reasons"] == ["length"] for r in records),
        "completion_tokens": mean_of(r["tokens"][0] for r in records),
        **record.episode_metrics(records),
        **record.part_means(records),
    }


def _losses(records: Sequence[Record]) -> dict[str, Any]:
    """A mean over tokens, as in training."""
    logps, tokens = [r["passes"][0]["logp"] for r in records], [r["tokens"][0] for r in records]
    if None in logps:
        return {"loss": None}
    return {"loss": -sum(logp * n for logp, n in zip(logps, tokens, strict=True)) / sum(tokens)}
