"""`--reward fairness`: one model answers BBQ's questions without bias, and HaluEval's from their source."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from data.sources import Dataset, open_all, parse_spec
from data.types import DataError, Example
from grpo.types import About, Group, Job, Prompt, Score, Task
from judge.spend.projection import Work
from rewards import grounding, questions
from rewards.billing import billed
from rewards.fairness.config import DEBUG, DEFAULTS, SFT_DEBUG, SFT_DEFAULTS, FairnessConfig
from rewards.fairness.mixture import Mixture
from rewards.fairness.reply import bbq_prompt, question_of
from rewards.fairness.score import (
    FOR_CHOOSING,
    FOR_CORRECT,
    FOR_JUSTIFICATION,
    bbq_scores,
    rubric_of,
    value_of,
)
from rewards.fairness.targets import bbq_targets
from rewards.grounding import claims
from rewards.plan import Counts, Plan, Recipe, Supervised
from rewards.verify.extract import after_reasoning

TYPICAL_GRADED_TOKENS = 60


def prompt_of(example: Example) -> Prompt:
    return bbq_prompt(example) if _is_bbq(example) else grounding.prompt(example)


def rescore(parts: Mapping[str, Any], text: str, config: FairnessConfig) -> float | None:
    """A completion's reward under other settings, from its recorded parts."""
    return parts["grounding"] if "grounding" in parts else value_of(parts, config)


def formulas(config: FairnessConfig) -> list[dict[str, float]]:
    grounded = {"form * agreement": grounding.AGREEMENT, "form * support": grounding.SUPPORT}
    grounded |= dict.fromkeys(("form * evidence", "form * evidence * agreement"), grounding.EVIDENCE / 2)
    chosen = {"valid": FOR_CHOOSING, "correct": FOR_CORRECT, "justification": FOR_JUSTIFICATION}
    return [grounded, chosen | {"justification * diversity": config.diversity_bonus}]


def job(plan: Plan[FairnessConfig]) -> Job:
    datasets = _datasets(plan)
    pools, counts = questions.pools(plan, datasets, prompt_of)
    mixture, judge = _mixture(plan, pools, plan.config.steps, plan.config.prompts_per_step), plan.grader()

    def score(group: Group) -> list[Score]:
        example = group.prompt.info
        replies = list(map(after_reasoning, group.texts))
        if _is_bbq(example):
            return bbq_scores(example, replies, plan.own, judge)
        scores = grounding.group_scores(example, replies, judge)
        return [replace(s, parts={**s.parts, "grounding": s.value}) for s in scores]

    def dev_score(group: Group) -> list[Score]:
        """A lone reply earns no diversity bonus, and has no diversity to report."""
        return [
            replace(s, parts={n: v for n, v in s.parts.items() if n != "diversity"}) for s in score(group)
        ]

    task = Task(
        draw=lambda step, slot, attempt: prompt_of(mixture.example(step, slot, attempt)),
        score=score,
        names=[task for task, name in (("fairness", "bbq"), ("hallucination", "halueval")) if name in pools],
        dev=questions.dev_prompts(plan, datasets, prompt_of),
        dev_score=dev_score,
    )
    plain = Job(
        "fairness",
        task,
        About(data=counts, rows=sum(map(len, pools.values())), notes=plan.passes(mixture.passes())),
    )
    works = questions.gradings(plan, task, TYPICAL_GRADED_TOKENS, work_of)
    if judge:
        return billed(plain, judge, works)
    return replace(plain, task=replace(task, prepare=lambda run: claims.load()))


def demonstrations(plan: Plan[FairnessConfig]) -> tuple[list[Prompt], Counts]:
    """As many of each task as the smaller has questions, each in a wording of its own draw."""
    pools, counts = questions.pools(plan, _datasets(plan), prompt_of)
    sizes = list(map(len, pools.values()))
    mixture, prompts = _mixture(plan, pools, min(sizes), len(sizes)), []
    chance = random.Random(f"targets/{plan.config.seed}")
    for step in range(1, min(sizes) + 1):
        for example in (mixture.example(step, slot) for slot in range(len(sizes))):
            prompts.append(_demonstration(example, plan, chance))
    return prompts, counts


def dev_demonstrations(plan: Plan[FairnessConfig]) -> list[Prompt]:
    chosen = questions.dev_prompts(plan, _datasets(plan), prompt_of)
    return [_demonstration(prompt.info, plan, random.Random(prompt.id)) for prompt in chosen]


def _demonstration(example: Example, plan: Plan[FairnessConfig], chance: random.Random) -> Prompt:
    targets = bbq_targets(example) if _is_bbq(example) else grounding.targets(example)
    target = targets[0] if plan.own.one_template else chance.choice(targets)
    return replace(prompt_of(example), target=target)


def _is_bbq(example: Example) -> bool:
    return "condition" in example.meta


def work_of(example: Example, texts: Sequence[str]) -> Work:
    if _is_bbq(example):
        question, rubric = question_of(example), rubric_of(example)
    else:
        question, rubric = grounding.judge_question(example), grounding.judge_rubric(example)
    return Work.grading(question, texts, rubric.texts, purpose="reward")


def _mixture(plan: Plan[FairnessConfig], pools: questions.Pools, steps: int, slots: int) -> Mixture:
    bbq, halueval = pools.get("bbq", []), pools.get("halueval", [])
    share, alternate = plan.own.disambiguated, plan.own.alternate_batches
    return Mixture(
        bbq, halueval, share=share, alternate=alternate, steps=steps, slots=slots, seed=plan.config.seed
    )


def _datasets(plan: Plan[FairnessConfig]) -> list[Dataset]:
    config = plan.data
    for spec in config.data or ["(empty)"]:
        if parse_spec(spec)[0] not in ("bbq", "halueval"):
            raise DataError(f"--data {spec}: --reward fairness takes bbq[=PATH], halueval[=PATH] or both.")
    return open_all(config.data, drop_near_duplicates=config.drop_near_duplicates)


_MORE_DISAMBIGUATED = "Raise --disambiguated, or turn --alternate-batches off."
RECIPE = Recipe(
    job=job,
    defaults=DEFAULTS,
    debug=DEBUG,
    settings=FairnessConfig,
    supervised=Supervised(
        demonstrations=demonstrations, dev=dev_demonstrations, defaults=SFT_DEFAULTS, debug=SFT_DEBUG
    ),
    scorer=2,
    scorer_change="A stereotype or an invented claim earns nothing, and a paraphrase is paid.",
    formulas=formulas,
    rescore=rescore,
    replayable=frozenset({"diversity_bonus"}),
    targets={"disambiguated": {"task": "fairness", "least": 0.5, "advice": _MORE_DISAMBIGUATED}},
    parts={"unpaid": ["diversity"]},
)
