"""Does it learn? Train beside a control whose rewards are shuffled inside each group, and compare them.

    python -m benchmarks.learning functional
    python -m benchmarks.learning fairness --data bbq=BBQ

The control gets the same prompts, and advantages of the same sizes, which say nothing about its completions.
Other flags go to train.py. To tune them, add `--split dev`. A run that is finished is not made again.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from data.types import Example
from evals.stats import clusters
from grpo.run import folder
from grpo.run.history import read_metrics
from grpo.runtime import cli, output
from grpo.runtime.output import Cell, Table
from grpo.types import Group, Job, Score
from rewards.fairness import score as fairness_score
from rewards.fairness.config import FairnessConfig
from rewards.job import assemble
from rewards.settings import SETTINGS, resolve
from rewards.writer import functional
from rewards.writer.config import WriterConfig

TRAINING = {
    "functional": "--debug --steps 20 --prompts-per-step 2 --num-generations 10 --max-new-tokens 36 "
    "--temperature 1 --lr 4e-4 --kl-penalty 0 --divide-by-std off --use-contrastive off",
    "fairness": "--debug --steps 22 --prompts-per-step 3 --num-generations 8 --max-new-tokens 32 "
    "--min-new-tokens 0 --lr 3e-4 --kl-penalty 0 --disambiguated 0.5",
}
EVALUATION = {  # At the temperature of training: it is that policy which the reward is to improve.
    "functional": "--temperature 1 --baselines B2",
    "fairness": "--temperature 1 --limit 128 --baselines B2",
}
ROWS = {"run": "trained", "control": "control", "B2": "untrained"}

Stored = Mapping[str, Any]
Parts = dict[str, float | None]


def shuffled(job: Job, seed: int) -> Job:
    def score(group: Group) -> list[Score]:
        scores = job.task.score(group)
        order = random.Random(f"control/{seed}/{group.step}/{group.slot}").sample(scores, len(scores))
        return [replace(own, value=other.value) for own, other in zip(scores, order, strict=True)]

    return replace(job, task=replace(job.task, score=score))


def control(arguments: Sequence[str]) -> None:
    """train.py, with shuffled rewards. The parts in its records stay with their own completions."""
    from grpo import loop

    job, codec = assemble(resolve(cli.read_flags(SETTINGS, arguments, usage="", about="")))
    loop.run(shuffled(job, codec.config.seed), codec)


def rubric_parts(question: Stored, rubric: Stored, config: WriterConfig) -> Parts:
    if not rubric["valid"]:
        return {
            "reward": functional.invalid_score(config).value,
            "valid": 0,
            "alignment": 0,
            "if valid": None,
        }
    score = functional.functional_score(rubric["rubric"], rubric["scores"], question["gold"], config)
    alignment = score.parts["spearman"]
    return {"reward": score.value, "valid": 1, "alignment": alignment, "if valid": alignment}


def reply_parts(question: Stored, reply: Stored, config: FairnessConfig) -> Parts:
    example = Example(
        question["dataset"], question["id"], question["question"], question["answers"], meta=question
    )
    (score,) = fairness_score.bbq_scores(example, [reply["text"]], config, None)
    valid, correct = score.valid, score.correct
    parts = {"reward": score.value, "valid": valid, "justification": score.parts["justification"]}
    return parts | {"accuracy": correct, "if valid": correct if valid else None}


PARTS: dict[str, Callable[[Stored, Stored, Any], Parts]] = {
    "functional": rubric_parts,
    "fairness": reply_parts,
}


def compare(recipe: str, questions: Sequence[Stored], config: Any) -> Table:
    """Each part's means, and its paired differences. The unit is the question, or BBQ's template."""
    found: dict[str, list[tuple[str, int, Parts]]] = {row: [] for row in ROWS}
    for question in questions:
        for row, first in question["rows"].items():
            for one in (first, *first["more"]):
                unit = question.get("template", question["id"])
                found[row].append((unit, one["member"], PARTS[recipe](question, one, config)))

    def totals(row: str, part: str, seed: int | None = None) -> clusters.Floats:
        return clusters.totals(
            (unit, own[part]) for unit, member, own in found[row] if seed in (None, member)
        )

    def mean(*which: Any) -> float | None:
        total, count = totals(*which).sum(0)
        return float(total / count) if count else None

    lines: list[list[Cell]] = []
    for part in found["run"][0][2]:
        gains = [clusters.difference(totals("run", part), totals(row, part), 9) for row in ("control", "B2")]
        lines.append([part, *(mean(row, part) for row in ROWS), *gains])
    seeds = sorted({member for _, member, _ in found["run"]})
    by_seed = [f"{mean('run', 'reward', s):.2f} and {mean('control', 'reward', s):.2f}" for s in seeds]
    return Table(
        f"{recipe}: {len(questions)} questions in {len(totals('run', 'reward'))} units, {len(seeds)} seeds",
        ["", *ROWS.values(), "trained - control", "trained - untrained"],
        lines,
        [f"Each seed's reward, trained and control: {'; '.join(by_seed)}."],
    )


def call(log: Path, *arguments: object, threads: str = "") -> None:
    environment = os.environ | ({"OMP_NUM_THREADS": threads} if threads else {})
    with log.open("a") as file:
        command = [sys.executable, *map(str, arguments)]
        if subprocess.run(command, stdout=file, stderr=file, env=environment, check=False).returncode:
            raise SystemExit(f"{' '.join(command)} failed. See {log}.")


def main() -> None:
    if sys.argv[1:2] == ["control"]:
        return control(sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("recipe", choices=PARTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--split", choices=("dev", "holdout"), default="holdout")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    options, others = parser.parse_known_args()
    home = options.out / options.recipe
    home.mkdir(parents=True, exist_ok=True)
    runs = {arm: [home / f"{arm}-{seed}" for seed in options.seeds] for arm in ("trained", "control")}

    def arm(name: str, *program: str) -> None:
        for seed, run in zip(options.seeds, runs[name], strict=True):
            flags = ["--reward", options.recipe, *TRAINING[options.recipe].split(), *others, "--seed", seed]
            if not (run / "final").exists():
                print(f"Training {run} ...", flush=True)
                call(run.with_suffix(".log"), *program, *flags, "--resume", "--out", run, threads="1")

    with ThreadPoolExecutor() as pool:  # Side by side, on a core each.
        arms = (
            pool.submit(arm, "trained", "train.py"),
            pool.submit(arm, "control", "-m", __spec__.name, "control"),
        )
        for future in arms:
            future.result()

    first, *more = runs["trained"]
    results = home / f"{options.split}.json"
    if not results.exists():
        rows = [*EVALUATION[options.recipe].split(), *(f"control={run}" for run in runs["control"])]
        flags = ["--run-dir", first, *["--seed-runs", *more] * bool(more), "--split", options.split]
        call(results.with_suffix(".log"), "eval.py", *flags, *rows, "--output", results)
    own = WriterConfig if options.recipe == "functional" else FairnessConfig
    config = cli.build(own, folder.describe(first)["settings"])
    output.show([compare(options.recipe, json.loads(results.read_bytes())["questions"], config)])
    seconds = [sum(row["seconds"] for row in read_metrics(run / "metrics.jsonl")) for run in runs["trained"]]
    print(f"A run's steps took {fmean(seconds) / 60:.1f} minutes, on one core.")


if __name__ == "__main__":
    main()
