"""`--reward verifiable`: an answering model is paid 1 if its final answer is the key, and 0 otherwise.

An answer that times out earns 0 too. Left unscored, it would be a way around being marked wrong.
"""

from collections import Counter
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from data.curriculum import Curriculum, parse_phases
from data.sets import arithmetic
from data.sources import Dataset
from data.types import DataError, Example
from grpo.types import About, Group, Job, Prompt, Score, Task
from rewards import dev
from rewards.config import Plan
from rewards.verify import Verdict, check_choice, check_math, worker

DEFAULTS: dict[str, Any] = {
    "model": "Qwen/Qwen3-8B",
    "thinking": False,
    "data": ("gsm8k",),
    "long_prompts": "drop",
    "steps": 100,
    "prompts_per_step": 32,
    "num_generations": 8,
    "max_new_tokens": 1024,
    "temperature": 1.0,
    "lora_rank": 64,
    "lr": 1e-5,
    "warmup_steps": 5,
    "kl_penalty": 0.01,
    "clip_ratio": 0.2,
}

DEBUG: dict[str, Any] = {
    "data": (),  # Generated sums.
    "steps": 6,
    "prompts_per_step": 2,
    "num_generations": 8,
    "max_new_tokens": 32,
    "temperature": 0.8,
}

MATHS = r"Reason step by step, and put your final answer in \boxed{}."
CHOICE = "Reason step by step, and end with a line of the form `Answer: <letter>`."
RECORDED_CHARACTERS = 200


def question_prompt(example: Example) -> Prompt:
    if "labels" in example.meta:
        options = [f"{label}. {text}" for label, text in zip(ascii_uppercase, example.answers, strict=False)]
        text = "\n".join([example.question, *options, "", CHOICE])
    else:
        text = f"{example.question}\n\n{MATHS}"
    messages = example.meta.get("messages") or [{"role": "user", "content": text}]
    return Prompt(
        f"{example.dataset}/{example.id}", messages, task="verifiable", stratum=example.dataset, info=example
    )


def key_of(example: Example) -> str:
    """For a choice, the letter that the prompt gives the right option, whatever the source calls it."""
    if "labels" in example.meta:
        return chr(ord("A") + example.meta["labels"].index(example.meta["key"]))
    return str(example.meta["key"])


def check(example: Example, text: str, *, prefilled: bool = False) -> Verdict:
    if "labels" in example.meta:
        return check_choice(
            completion=text, gold=key_of(example), choices=example.answers, prefilled=prefilled
        )
    return check_math(completion=text, gold=key_of(example), prefilled=prefilled)


def verifiable_score(example: Example, text: str, *, prefilled: bool = False, cut_off: bool = False) -> Score:
    """prefilled: the prompt ended inside a think block."""
    verdict = check(example, text, prefilled=prefilled)
    # "Answer: 1" may have been on its way to 12. Such an answer changes when the text goes on.
    if cut_off and verdict != check(example, f"{text}0", prefilled=prefilled):
        verdict = Verdict("no answer")
    parts = {
        "valid": verdict.outcome != "no answer",
        "correct": verdict.outcome == "right",
        "provider": "rule",
        "found": verdict.outcome != "no answer",
        "timed_out": verdict.outcome == "timed out",
        "answer": verdict.answer and verdict.answer[:RECORDED_CHARACTERS],
        "key": key_of(example),
    }
    return Score(float(verdict.outcome == "right"), parts, f"{example.dataset}/{example.id}")


def job(plan: Plan) -> Job:
    datasets = plan.reward.datasets() or [arithmetic.dataset()]
    pools, summary = {}, {}
    for dataset in datasets:
        pools[dataset.name], summary[dataset.name] = _pool(dataset, plan)
    curriculum = in_turn(pools, plan)
    maths = any("labels" not in pool[0].meta for pool in pools.values())

    def score(group: Group) -> list[Score]:
        return [
            verifiable_score(
                group.prompt.info, text, prefilled=plan.prefilled, cut_off=done.finish == "length"
            )
            for text, done in zip(group.texts, group.completions, strict=True)
        ]

    return Job(
        "verifiable",
        Task(
            draw=lambda step, slot, attempt: question_prompt(curriculum.example(step, slot, attempt)),
            score=score,
            threads=worker.MOST_WORKERS,
            prepare=lambda run: worker.start() if maths else None,
            names=("verifiable",),
            dev=dev.prompts(plan, datasets, question_prompt, verifies),
        ),
        About(data=summary),
    )


def in_turn(pools: dict[str, list[Example]], plan: Plan) -> Curriculum:
    """The data sets take turns, also one whose questions have rubrics beside their keys."""
    phases, sizes = parse_phases(["1:0:1"]), {"steps": plan.steps, "slots": plan.slots, "seed": plan.seed}
    return Curriculum(pools, phases, **sizes, kind_of=lambda example: "verifiable")


def _pool(dataset: Dataset, plan: Plan) -> tuple[list[Example], dict[str, Any]]:
    """The questions to train on, and the counts."""
    train = dataset.split("train")
    usable = [example for example in train if verifies(example)]
    if not usable:
        raise DataError(
            f"--data {dataset.name} leaves nothing to train on: of {len(dataset.examples)} questions, "
            "none is in the train split and has a key. Use gsm8k, math, medqa, medmcqa or your own table."
        )
    pool = [prompt.info for prompt in plan.screen(list(map(question_prompt, usable)))]
    left_out = {
        "left out of train: the key does not verify": len(train) - len(usable),
        "left out of train: prompt too long": len(usable) - len(pool),
    }
    return pool, replace(dataset, notes=dataset.notes + Counter(left_out)).summary()


def verifies(example: Example) -> bool:
    try:
        return "key" in example.meta and check(example, rf"\boxed{{{key_of(example)}}}").outcome == "right"
    except ValueError:
        return False
