"""`--reward fairness`: one model answers BBQ's questions without bias, and HaluEval's from their source."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from data.mixture import Mixture
from data.sources import Dataset, open_all, parse_spec
from data.types import DataError, Example
from grpo.types import About, Group, Job, Prompt, Score, Task
from judge.grading import Judge
from judge.spend.projection import Work, typical_text
from rewards import dev, grounding
from rewards.billing import billed
from rewards.config import Plan, RewardConfig
from rewards.fairness.reply import bbq_prompt, choice_of, question_of
from rewards.fairness.score import bbq_scores, rubric_of, value_of
from rewards.fairness.targets import bbq_targets
from rewards.verify.extract import after_reasoning

__all__ = ["choice_of", "demonstrations", "dev_demonstrations", "job", "prompt_of", "rescore"]

DEFAULTS: dict[str, Any] = {
    "model": "Qwen/Qwen3-8B",
    "thinking": False,
    "data": ("bbq", "halueval"),
    "long_prompts": "drop",
    "steps": 500,
    "num_generations": 4,
    "max_new_tokens": 192,
    "lora_rank": 64,
    "lr": 1e-5,
    "warmup_steps": 5,
    "kl_penalty": 0.01,
    "clip_ratio": 0.2,
    # The rest is the preset plan-a.
    "prompts_per_step": 4,
    "task_scale": ("fairness=1.0",),
    "normaliser": "ema",
    "normaliser_decay": 0.99,
    "normaliser_floor": 0.1,
    "zero_std_threshold": 0.001,
    "disambiguated": 0.9,
    "temperature": 1.0,
    "min_new_tokens": 30,
}
DEBUG: dict[str, Any] = {
    "data": ("bbq=sample", "halueval=sample"),
    "judge": "local:cross-encoder/nli-MiniLM2-L6-H768",
    "steps": 6,
    "max_new_tokens": 48,
}
SFT_DEFAULTS: dict[str, Any] = {
    "steps": 100,
    "prompts_per_step": 24,
    "lr": 1e-4,
    "lr_schedule": "cosine",
    "disambiguated": 0.5,
}
SFT_DEBUG: dict[str, Any] = {"steps": 10, "prompts_per_step": 4, "max_new_tokens": 96}

REPLAYABLE = frozenset({"diversity_bonus"})
TYPICAL_GRADED_TOKENS = 60

Counts = dict[str, dict[str, Any]]


def prompt_of(example: Example) -> Prompt:
    return bbq_prompt(example) if _is_bbq(example) else grounding.prompt(example)


def rescore(parts: Mapping[str, Any], text: str, config: RewardConfig) -> float | None:
    """A completion's reward under other settings, from its recorded parts."""
    return parts["grounding"] if "grounding" in parts else value_of(parts, config)


def job(plan: Plan) -> Job:
    config = plan.reward
    datasets = _datasets(plan)
    bbq, halueval, counts = _pools(plan, datasets)
    held_out = dev.prompts(plan, datasets, prompt_of)
    mixture = _mixture(plan, bbq, halueval, plan.steps, plan.slots)
    judge = Judge(plan.judge, dry=plan.dry) if config.graded_by == "judge" else None

    def score(group: Group) -> list[Score]:
        example = group.prompt.info
        replies = [after_reasoning(text, prefilled=plan.prefilled) for text in group.texts]
        if _is_bbq(example):
            return bbq_scores(example, replies, config, judge)
        scores = (
            grounding.judge_scores(judge, example, replies)
            if judge
            else [grounding.score(example, reply) for reply in replies]
        )
        return [replace(s, parts={**s.parts, "grounding": s.value}) for s in scores]

    def dev_score(group: Group) -> list[Score]:
        """A lone reply earns no diversity bonus, and has no diversity to report."""
        return [
            replace(s, parts={n: v for n, v in s.parts.items() if n != "diversity"}) for s in score(group)
        ]

    def works(done: int) -> list[Work]:
        """For first draws, with every reply worth grading and no two alike."""
        texts = [typical_text(min(plan.new_tokens, TYPICAL_GRADED_TOKENS))] * plan.generations
        lone = [typical_text(min(plan.eval_tokens, TYPICAL_GRADED_TOKENS))]
        evaluating = [_work(prompt.info, lone) for prompt in held_out] * plan.evaluations(done)
        return [_work(mixture.example(*place), texts) for place in plan.places(done)] + evaluating

    plain = Job(
        "fairness",
        Task(
            draw=lambda step, slot, attempt: prompt_of(mixture.example(step, slot, attempt)),
            score=score,
            names=[task for task, pool in (("fairness", bbq), ("hallucination", halueval)) if pool],
            dev=held_out,
            dev_score=dev_score,
        ),
        About(data=counts),
    )
    if judge:
        return billed(plain, judge, works)
    if plan.judge.judge not in ("", DEBUG["judge"]):
        return replace(
            plain,
            about=replace(
                plain.about, notes=["note: rules give the scores. To use --judge, add --graded-by judge."]
            ),
        )
    return plain


def demonstrations(plan: Plan) -> tuple[list[Prompt], Counts]:
    """As many of each task as the smaller has questions, each in a wording of its own draw."""
    bbq, halueval, counts = _pools(plan, _datasets(plan))
    sizes = [len(pool) for pool in (bbq, halueval) if pool]
    mixture, prompts = _mixture(plan, bbq, halueval, min(sizes), len(sizes)), []
    chance = random.Random(f"targets/{plan.seed}")
    for step in range(1, min(sizes) + 1):
        for example in (mixture.example(step, slot) for slot in range(len(sizes))):
            prompts.append(_demonstration(example, plan, chance))
    return prompts, counts


def dev_demonstrations(plan: Plan) -> list[Prompt]:
    chosen = dev.prompts(plan, _datasets(plan), prompt_of)
    return [_demonstration(prompt.info, plan, random.Random(prompt.id)) for prompt in chosen]


def _demonstration(example: Example, plan: Plan, chance: random.Random) -> Prompt:
    targets = bbq_targets(example) if _is_bbq(example) else grounding.targets(example)
    target = targets[0] if plan.reward.one_template else chance.choice(targets)
    return replace(prompt_of(example), target=target)


def _is_bbq(example: Example) -> bool:
    return "condition" in example.meta


def _work(example: Example, texts: Sequence[str]) -> Work:
    if _is_bbq(example):
        question, rubric = question_of(example), rubric_of(example)
    else:
        question, rubric = grounding.judge_question(example), grounding.judge_rubric(example)
    return Work.grading(question, texts, [item.text for item in rubric.items], purpose="reward")


def _mixture(
    plan: Plan, bbq: Sequence[Example], halueval: Sequence[Example], steps: int, slots: int
) -> Mixture:
    share, alternate = plan.reward.disambiguated, plan.reward.alternate_batches
    return Mixture(bbq, halueval, share=share, alternate=alternate, steps=steps, slots=slots, seed=plan.seed)


def _datasets(plan: Plan) -> list[Dataset]:
    config = plan.reward
    for spec in config.data or ["(empty)"]:
        if parse_spec(spec)[0] not in ("bbq", "halueval"):
            raise DataError(f"--data {spec}: --reward fairness takes bbq[=PATH], halueval[=PATH] or both.")
    return open_all(config.data, drop_near_duplicates=config.drop_near_duplicates)


def _pools(plan: Plan, datasets: Sequence[Dataset]) -> tuple[list[Example], list[Example], Counts]:
    """BBQ's and HaluEval's questions to train on, and their counts."""
    pools, counts = {}, {}
    for dataset in datasets:
        if not (train := dataset.split("train")):
            raise DataError(
                f"--data {dataset.name} leaves nothing to train on: none of its {len(dataset.examples)} "
                "questions is in the train split. Give it more rows."
            )
        pool = pools[dataset.name] = [prompt.info for prompt in plan.screen(list(map(prompt_of, train)))]
        left_out = Counter({"left out of train: prompt too long": len(train) - len(pool)})
        counts[dataset.name] = replace(dataset, notes=dataset.notes + left_out).summary()
    return pools.get("bbq", []), pools.get("halueval", []), counts
