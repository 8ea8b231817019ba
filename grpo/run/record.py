"""What a step leaves behind: a record of every group, and one row of metrics."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from grpo.advantages import finite_or_none
from grpo.diagnosis.diagnose import CAUSES
from grpo.diagnosis.episodes import TROUBLES
from grpo.diagnosis.health import by_task, first_draws, tally_of
from grpo.run.folder import group_files, remove_after, write_rows, write_whole
from grpo.types import Group, Passes, RunError, ScoredGroup, TrainingGroup

Record = dict[str, Any]


def group_record(group: TrainingGroup, passes: Passes) -> Record:
    return {
        "step": group.step,
        "slot": group.slot,
        "attempt": group.attempt,
        "policy_version": group.policy_version,
        **_texts(group),
        **_scores(group),
        "stages": [{"name": name, "values": values} for name, values in group.stages.items()],
        "normaliser": group.normaliser,
        "advantages": asdict(group.advantages),
        "fate": group.fate,
        "passes": [passes.get(group.key(index)) for index in range(len(group.completions))],
    }


def dev_group_record(group: ScoredGroup) -> Record:
    reward = finite_or_none(group.scores[0].value)
    place = {"step": group.policy_version, "slot": group.slot}
    return place | _texts(group) | _scores(group) | {"reward": reward}


def target_record(group: Group, passes: Passes) -> Record:
    """In supervised training."""
    return {"step": group.step, "slot": group.slot, **_texts(group), "passes": [passes[group.key(0)]]}


def _texts(group: Group) -> Record:
    return {
        "id": group.prompt.id,
        "task": group.prompt.task,
        "stratum": group.prompt.stratum,
        "prompt": group.prompt.content,
        "prompt_tokens": len(group.prompt_tokens),
        "texts": group.texts,
        "tokens": [len(completion.tokens) for completion in group.completions],
    }


def _scores(group: ScoredGroup) -> Record:
    episodes = [
        {"end": played.end, "turns": played.turns} | ({"failure": played.failure} if played.failure else {})
        for completion in group.completions
        if (played := completion.episode)
    ]
    tools = [tool["function"]["name"] for tool in group.prompt.tools] if episodes else []
    return {
        **({"episodes": episodes, "tools": tools} if episodes else {}),
        "finish_reasons": [completion.finish for completion in group.completions],
        "parts": [{name: _finite(part) for name, part in score.recorded.items()} for score in group.scores],
    }


def reward_metrics(records: Sequence[Record]) -> dict[str, float | None]:
    """A step's reward metrics. They count first draws only, so resampling cannot inflate them."""
    first = first_draws(records)
    whole, tasks = tally_of(first), by_task(first)
    rewards = [value for record in first for value in record["stages"][0]["values"]]
    causes = CAUSES | TROUBLES if any("episodes" in record for record in first) else CAUSES
    return {
        "reward": mean_of(rewards),
        "reward_std": whole.mean("reward_std"),
        "zero_std_share": whole.mean("zero_std_share"),
        "nonzero_advantage_share": whole.mean("nonzero_advantage_share"),
        "near_groups": whole.near,
        "unscored_share": mean_of(reward is None for reward in rewards),
        "cut_off_share": mean_of(end == "length" for record in first for end in record["finish_reasons"]),
        "completion_tokens": mean_of(length for record in first for length in record["tokens"]),
        "resampled_groups": len(records) - len(first),
        **episode_metrics(first),
        **part_means(first),
        **{f"cause/{cause.replace(' ', '_')}": whole.causes[cause] for cause in causes},
        **{
            f"task/{task}/{name}": value
            for task, own in tasks.items()
            for name, value in tally_of(own).row().items()
        },
    }


def episode_metrics(records: Sequence[Record]) -> dict[str, float | None]:
    """Means over episodes; nothing for completions of one turn."""
    if not (episodes := [episode for record in records for episode in record.get("episodes", ())]):
        return {}
    figures = {"turns": mean_of(len(episode["turns"]) for episode in episodes)}
    for end in ("turn limit", "token limit", "environment failed"):
        figures[f"{end.replace(' ', '_')}_share"] = mean_of(episode["end"] == end for episode in episodes)
    if any(record["tools"] for record in records):
        each = [episode["turns"] for episode in episodes]
        figures["tool_calls"] = mean_of(sum(len(turn["calls"]) for turn in turns) for turns in each)
        figures["tool_errors"] = mean_of(sum(turn["errors"] for turn in turns) for turns in each)
        figures["malformed_share"] = mean_of(any(turn["malformed"] for turn in turns) for turns in each)
    return figures


def part_means(records: Sequence[Record]) -> dict[str, float | None]:
    parts = defaultdict(list)
    for name, value in (item for record in records for part in record["parts"] for item in part.items()):
        if isinstance(value, int | float):
            parts[f"reward/{name}"].append(value)
    return {name: mean_of(values) for name, values in sorted(parts.items())}


def write_step(run: Path, records: Sequence[Record], metrics: Mapping[str, Any]) -> None:
    write_rows(run / "groups" / f"step-{metrics['step']:06d}.jsonl", records)
    path, row = run / "metrics.jsonl", json.dumps(metrics, allow_nan=False) + "\n"
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(row)
            file.flush()
            os.fsync(file.fileno())  # A checkpoint must never be ahead of the metrics.
    except OSError:
        os.truncate(path, size)
        raise


def drawn(run: Path, step: int) -> dict[str, Any]:
    """The prompts that the run had met by the end of `step`, by id."""
    prompts: dict[str, Any] = {}
    for recorded, path in group_files(run).items():
        if recorded <= step:
            try:
                prompts |= {r["id"]: r["prompt"] for r in map(json.loads, path.read_bytes().splitlines())}
            except (ValueError, KeyError) as error:
                raise RunError(f"{path} is damaged: {error}") from error
    return prompts


def rewind(run: Path, step: int) -> None:
    """Remove what was recorded after `step`, because those steps are about to be run again."""
    path = run / "metrics.jsonl"
    if path.exists():
        rows = re.findall(r'^(\{"step": (\d+),.*\}\n)', path.read_text("utf-8", "replace"), re.MULTILINE)
        write_whole(path, "".join(row for row, number in rows if int(number) <= step))
    elif path.is_symlink():
        path.unlink()
    remove_after(run / "groups", ".jsonl", step)
    remove_after(run / "tokens", ".parquet", step)


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _finite(part: Any) -> Any:
    return finite_or_none(part) if isinstance(part, float) else part
