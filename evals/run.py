"""`eval.py`: find the run, write rubrics with it, grade every row, and print and keep the results."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from data.sources import Dataset, open_all
from evals import table
from evals.config import EvalConfig
from evals.rubrics import Evaluation
from grpo import cli, folder, record
from grpo.config import Config
from grpo.display import say
from grpo.types import RunError
from judge.grading import Judge
from judge.types import JudgeConfig
from rewards.config import RewardConfig
from rewards.recipes import RECIPES
from rewards.writer import writer_prompt

FORMAT = 1


def evaluate(options: EvalConfig, flags: cli.Settings) -> Path:
    """Evaluate a run, under its own judge unless flags say otherwise. Returns the results file."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise RunError("evaluation runs in one process. Start it with python, not torchrun.")
    run = Path(options.run_dir).expanduser() if options.run_dir else folder.latest()
    settings = cli.convert((Config, RewardConfig, JudgeConfig), folder.describe(run)["settings"], str)
    reward = cli.build(RewardConfig, settings)
    if not set(reward.reward) & RECIPES.keys():
        raise RunError(f"{run} was trained on your own reward, and eval.py evaluates rubric writers.")
    step, weights = _weights(run, options.step, settings["steps"])
    judge = Judge(cli.build(JudgeConfig, settings | flags))
    config = replace(cli.build(Config, settings), rollout=options.rollout)
    datasets = _datasets(options, reward)
    evaluation = Evaluation({d.name: d.split(options.split) for d in datasets}, judge, config.seed)
    if options.split in ("dev", "holdout"):
        evaluation.leave_out_trained(record.drawn_ids(run, step))
    output = _output(options, run, weights)
    results = {
        "format": FORMAT,
        "weights": str(weights.resolve()),
        "step": step,
        "judge": judge.name,
        "settings": asdict(options) | asdict(judge.config) | {"num_evals": reward.num_evals},
        "data": {dataset.name: dataset.summary() for dataset in datasets},
    }

    from evals.writers import Writer  # Only now, so that a wrong flag does not wait for torch.
    from grpo import assemble
    from grpo.tokens import Codec
    from grpo.world import joined

    codec = Codec(config)
    with joined() as world:
        assemble.check(codec, world)
        say(f"Evaluating {weights} on the {options.split} split, judged by {judge.name}")
        judge.check()
        evaluation.choose(codec.fits, options.limit, reward.num_evals)
        if not evaluation.questions:
            reasons = {name: dict(counts) for name, counts in evaluation.left_out.items()}
            raise RunError(f"the {options.split} split has no question to evaluate on. Left out: {reasons}.")

        prompts = [writer_prompt(question.example) for question in evaluation.questions]
        writer = Writer(codec, run, options.temperature, world)
        for row in ["B2", table.RUN] if "B2" in options.baselines else [table.RUN]:
            if row == table.RUN:
                writer.load(weights)
            say(f"Writing {len(prompts)} rubrics: {row}")
            evaluation.add_written(row, writer.write(prompts))
        for row in dict.fromkeys(options.baselines):
            if row not in ("B2", "none"):
                evaluation.add_baseline(row)
        results |= _results(evaluation)
        folder.write_whole(output, json.dumps(results, ensure_ascii=False, indent=1))
    _show(results, evaluation)
    say(f"The results, with every question's rubrics and scores, are in {output}")
    return output


def _weights(run: Path, step: int | None, last: int) -> tuple[int, Path]:
    if step is None and (run / "final").is_dir():
        return last, run / "final"
    saved = folder.checkpoints(run)
    if not saved:
        raise RunError(f"{run} has no saved weights yet.")
    if step is not None and step not in saved:
        raise RunError(f"{run} has no checkpoint of step {step}, only of {', '.join(map(str, saved))}.")
    step = step or max(saved)
    return step, saved[step]


def _datasets(options: EvalConfig, reward: RewardConfig) -> list[Dataset]:
    specs = list(options.data or reward.data)
    if options.dataset_name:  # A name that the run did not train on comes from the Hub.
        files = {name: [s for s in specs if s.partition("=")[0] == name] for name in options.dataset_name}
        specs = [spec for name, own in files.items() for spec in own or [name]]
    return open_all(specs)


def _output(options: EvalConfig, run: Path, weights: Path) -> Path:
    """The results file, tried out before any judge call is paid for. Only --output overwrites."""
    path = Path(options.output).expanduser()
    if not options.output:
        path, number = run / "eval" / f"{options.split}-{weights.name}.json", 1
        while path.exists():
            number += 1
            path = path.with_name(f"{options.split}-{weights.name}-{number}.json")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}. Change --output.") from error
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise RunError(f"cannot write {path}. Change --output.")
    return path


def _results(evaluation: Evaluation) -> dict[str, Any]:
    datasets = {
        name: table.summarise([q for q in evaluation.questions if q.example.dataset == name])
        | {"left_out": dict(left_out)}
        for name, left_out in evaluation.left_out.items()
    }
    questions = [
        {"dataset": q.example.dataset, "id": q.example.id, "gold": q.gold}
        | {"rows": {row: asdict(graded) for row, graded in q.rows.items()}}
        for q in evaluation.questions
    ]
    return {"datasets": datasets, "counters": evaluation.judge.counters(), "questions": questions}


def _show(results: dict[str, Any], evaluation: Evaluation) -> None:
    for name, summary in results["datasets"].items():
        table.show(name, summary)
    say("Means over questions, with 95% bootstrap intervals. Alignment is Spearman's correlation with gold.")
    if evaluation.judge.backend.deterministic and any("B0" in q.rows for q in evaluation.questions):
        say("A local judge always repeats itself, and it also gave the gold scores: B0 is 1 by construction.")
    if evaluation.judge.last_failure:
        say(f"Questions with a failed grading are in no row. Last failure: {evaluation.judge.last_failure}.")
