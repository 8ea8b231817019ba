"""`--reward cor`: Chain of Reward. A reasoner is paid for its answer, its reasoning and its self-ratings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from data.sources import Dataset
from data.types import DataError, Example
from grpo.types import About, Group, Job, Prompt, RunError, Score, Task
from judge.grading import Judge
from judge.spend.projection import Work, typical_text
from rewards import dev
from rewards.billing import billed
from rewards.config import Plan, RewardConfig
from rewards.cor import rate
from rewards.cor.defaults import DEBUG, DEFAULTS, SFT_DEBUG, SFT_DEFAULTS
from rewards.cor.dimensions import score_dimensions
from rewards.cor.external import external_score
from rewards.cor.judged import qualities_of, work_of
from rewards.cor.rating import parse_ratings
from rewards.cor.score import REPLAYABLE, cor_score, reasoning_of, rescore
from rewards.verifiable.recipe import in_turn, question_prompt, verifies
from rewards.verify import worker

__all__ = ["DEBUG", "DEFAULTS", "REPLAYABLE", "SFT_DEBUG", "SFT_DEFAULTS", "external_score", "rescore"]

RATE = (
    "At the end of your reasoning, before your final answer, rate the reasoning in this form, "
    "each N a whole number from 0 to 10:\n"
    "[Self-Rating: Consistency=N/10, Completeness=N/10, Accuracy=N/10, Clarity=N/10]"
)
TYPICAL_GRADED_TOKENS = 6000


def prompt_of(example: Example, *, rated: bool = True) -> Prompt:
    """The question as `--reward verifiable` asks it, and if `rated` the request for ratings."""
    prompt = replace(question_prompt(example), task="cor")
    if not rated or isinstance(prompt.content, str):
        return prompt
    messages: list[Mapping[str, str]] = []
    for message in prompt.content:
        text = message["content"]
        if message["role"] == "user":
            asked, text = text, f"{text}\n\n{RATE}"
        elif message["role"] == "assistant":  # A worked example must do what was asked.
            working, _, answer = text.rpartition("\n")
            text = f"{rate.with_tag(working, score_dimensions(asked, working))}\n{answer}"
        messages.append({**message, "content": text})
    return replace(prompt, content=messages)


def asks_for_ratings(description: Mapping[str, Any]) -> bool:
    """Whether the prompts of the run with this config.yaml did."""
    unrated = [counts["rated"] == 0 for counts in description["data"].values() if "rated" in counts]
    return bool(description["settings"].get("ask_ratings", True)) and not (unrated and all(unrated))


def job(plan: Plan) -> Job:
    config, datasets = plan.reward, _datasets(plan.reward)
    if config.graded_by == "judge" and not config.lambda_intrinsic:
        raise RunError(
            "--lambda-intrinsic is 0, so the judge would be paid for nothing. Use --graded-by rule."
        )
    judge = Judge(plan.judge, dry=plan.dry) if config.graded_by == "judge" else None

    def ask(example: Example) -> Prompt:
        return prompt_of(example, rated=config.ask_ratings)

    pools, counts = {}, {}
    for dataset in datasets:
        train = dataset.split("train")
        if not (keyed := list(filter(verifies, train))):
            raise DataError(
                f"--data {dataset.name} leaves nothing to train on: of {len(dataset.examples)} questions, "
                "none is in the train split and has a key. Use s1k, gsm8k, math, medqa or medmcqa."
            )
        pool = pools[dataset.name] = [prompt.info for prompt in plan.screen(list(map(ask, keyed)))]
        left_out = {
            "left out of train: no checkable key": len(train) - len(keyed),
            "left out of train: prompt too long": len(keyed) - len(pool),
        }
        counts[dataset.name] = replace(dataset, notes=dataset.notes + Counter(left_out)).summary()
    order = in_turn(pools, plan)
    maths = any("labels" not in pool[0].meta for pool in pools.values())
    held = dev.prompts(plan, datasets, ask, verifies)

    def works(done: int) -> list[Work]:
        """For first draws, with no two completions alike."""
        text, short = (
            typical_text(min(n, TYPICAL_GRADED_TOKENS)) for n in (plan.new_tokens, plan.eval_tokens)
        )
        drawn = (order.example(*place) for place in plan.places(done))
        training = [work_of(_question(e), [text] * plan.generations, "reward") for e in drawn]
        return training + plan.evaluations(done) * [
            work_of(_question(p.info), [short], "reward") for p in held
        ]

    plain = Job(
        "cor",
        Task(
            draw=lambda step, slot, attempt: ask(order.example(step, slot, attempt)),
            score=lambda group: _scores(group, plan, judge),
            threads=worker.MOST_WORKERS,
            prepare=lambda run: worker.start() if maths else None,
            names=("cor",),
            dev=held,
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


def demonstrations(plan: Plan) -> tuple[list[Prompt], dict[str, dict[str, Any]]]:
    prompts, counts = [], {}
    for dataset in _datasets(plan.reward):
        if not (train := [example for example in dataset.split("train") if "thinking" in example.meta]):
            raise DataError(
                f"--data {dataset.name} has no reasoning to learn from in its train split. "
                "Use s1k, or s1k=FILE with a file from `python -m data rate`."
            )
        prompts += [_demonstration(example, plan) for example in train]
        rated = sum(_shows_ratings(example, plan) for example in train)
        counts[dataset.name] = {"rated": rated, "unrated": len(train) - rated} | dataset.summary()
    return prompts, counts


def dev_demonstrations(plan: Plan) -> list[Prompt]:
    return dev.prompts(plan, _datasets(plan.reward), lambda example: _demonstration(example, plan))


def _datasets(config: RewardConfig) -> Sequence[Dataset]:
    return config.datasets() or [rate.sums()]


def _shows_ratings(example: Example, plan: Plan) -> bool:
    return plan.reward.ask_ratings and bool(parse_ratings(example.meta["thinking"]))


def _demonstration(example: Example, plan: Plan) -> Prompt:
    """Ratings are asked for only where the target gives them."""
    rated = _shows_ratings(example, plan)
    target = rate.target_of(example, rated=rated, prefilled=plan.prefilled)
    return replace(prompt_of(example, rated=rated), target=target)


def _question(example: Example) -> str:
    """With its options, without which a judge cannot follow the reasoning."""
    options = example.answers if "labels" in example.meta else ()
    return "\n".join([example.question, *(f"{chr(ord('A') + i)}. {text}" for i, text in enumerate(options))])


def _scores(group: Group, plan: Plan, judge: Judge | None) -> list[Score]:
    example = group.prompt.info
    reasonings = [reasoning_of(text, plan.prefilled) for text in group.texts]
    graded = qualities_of(_question(example) if judge else example.question, reasonings, judge)
    scores = []
    for text, done, reasoning, qualities in zip(
        group.texts, group.completions, reasonings, graded, strict=True
    ):
        answer = external_score(example, text, prefilled=plan.prefilled, cut_off=done.finish == "length")
        external = float(answer.parts["correct"])
        if qualities is None:
            own = Score(None, {"external": external, "failure": judge and judge.last_failure})
        else:
            own = cor_score(external, qualities, parse_ratings(reasoning), plan.reward)
        parts = {**answer.parts, **own.parts, "provider": judge.name if judge else "rule"}
        scores.append(Score(own.value, parts, answer.prompt_id))
    return scores
