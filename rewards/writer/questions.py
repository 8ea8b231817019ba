"""The rubric writer's task, shared by `functional` and `format`: its recipe, prompt and questions."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from data.curriculum import Curriculum, kind_of, parse_phases
from data.gold import FEWEST_ANSWERS, rankable, require_answers
from data.types import DataError, Example
from grpo.types import Fits, Prompt
from judge.rubric import Rubric, parse_rubric
from rewards import dev
from rewards.config import Plan, RewardConfig

DEFAULTS: dict[str, Any] = {
    "model": "Qwen/Qwen3-8B",
    "thinking": False,
    "data": ("medqa", "medmcqa", "healthbench"),
    "long_prompts": "drop",
    "steps": 100,
    "prompts_per_step": 24,
    "num_generations": 6,
    "max_new_tokens": 1536,
    "temperature": 1.0,
    "lora_rank": 64,  # The adapter's alpha follows at twice the rank: 128.
    "lr": 1e-5,
    "warmup_steps": 5,
    "kl_penalty": 0.01,
    "clip_ratio": 0.2,
}

DEBUG: dict[str, Any] = {
    "data": ("sample",),
    "judge": "local:cross-encoder/nli-MiniLM2-L6-H768",
    "steps": 6,
    "prompts_per_step": 2,
    "num_generations": 6,
    "max_new_tokens": 64,
    "temperature": 0.8,
}

EXCERPT_CHARACTERS = 500

INSTRUCTIONS = (
    "You write rubrics that tell good answers to a question from poor ones. Put each item on its own "
    "line as `Points: <number>, Item: <text>`, with as many items as the question needs. An item "
    "states one thing that a good answer says, or, with negative points, a fault. The positive "
    "points total 10. Write only the rubric."
)

# A small model writes no parsable rubric without one example.
EXAMPLES = {
    "open": (
        "Question: How can I stop my glasses from fogging up?",
        "Points: 4, Item: Wash the lenses with soapy water.\n"
        "Points: 3, Item: Let the glasses warm up before wearing them.\n"
        "Points: 3, Item: Use an anti-fog spray.",
    ),
    "verifiable": (
        "Question: A lack of which vitamin causes scurvy?\n"
        "Options:\n- Vitamin A\n- Vitamin C\n- Vitamin D\n- Vitamin K",
        "Points: 7, Item: Vitamin C\nPoints: 3, Item: The vitamin needed to make collagen",
    ),
    "maths": (
        "Question: A box holds 12 pens. How many pens are in 3 boxes and a half?",
        "Points: 6, Item: The final answer is 42.\n"
        "Points: 2, Item: Three boxes hold 36 pens.\n"
        "Points: 2, Item: Half a box holds 6 pens.",
    ),
}


def writer_prompt(example: Example, gold: Sequence[float] | None = None) -> Prompt:
    """Ask for a rubric. With `gold`, show how the best and the worst answer begin."""
    kind = kind_of(example)
    # A maths question's answers are solutions, of which the right one would give its key away.
    form = "maths" if kind == "verifiable" and "labels" not in example.meta else kind
    text = f"Question: {example.question}"
    if form == "verifiable":
        # Without letters: the judge sees the options' texts, in another order.
        text += "\nOptions:" + "".join(f"\n- {option}" for option in example.answers)
    if gold is not None:
        for label, pick in (("strong", max), ("weak", min)):
            answer = example.answers[list(gold).index(pick(gold))]
            text += f"\nA {label} answer begins: {answer[:EXCERPT_CHARACTERS]}"
    roles = ("system", "user", "assistant", "user")
    contents = (INSTRUCTIONS, *EXAMPLES[form], text)
    messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]
    return Prompt(
        f"{example.dataset}/{example.id}", messages, task=kind, stratum=example.dataset, info=example
    )


def training_prompt(
    example: Example, gold: Sequence[float], config: RewardConfig, seed: int, fits: Fits, *place: int
) -> Prompt:
    """The prompt at a place in a run, with excerpts for a share of the open questions.

    Never for a question with a key, which they would give away.
    """
    chosen = random.Random(f"excerpts/{seed}/{place}").random() < config.contrastive_share
    if config.use_contrastive and chosen and kind_of(example) == "open":
        prompt = writer_prompt(example, gold)
        if fits(prompt):
            return prompt
    return writer_prompt(example)


def question_in(request: str) -> str:
    """The question, from the last message of a writer's prompt."""
    return re.split("\nOptions:\n- |\nA strong answer begins: ", request.removeprefix("Question: "))[0]


def writer_chats(examples: Sequence[Example]) -> list[Any]:
    """The same prompts as plain messages, for a model behind an API."""
    return [writer_prompt(example).content for example in examples]


def valid_rubric(text: str) -> Rubric | None:
    """The rubric in a completion, if it parses and has positive points."""
    try:
        rubric = parse_rubric(text)
    except ValueError:
        return None
    return rubric if rubric.valid else None


class Questions:
    """The training questions of a run, in the curriculum's order."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        phases = parse_phases(plan.reward.phases)
        self.summary: dict[str, dict[str, Any]] = {}
        pools = {}
        datasets = plan.reward.datasets()
        for dataset in datasets:
            train = dataset.split("train")
            require_answers(train, plan.reward.answer_model)
            prompts = [
                writer_prompt(example) for example in train if rankable(example, plan.reward.answer_model)
            ]
            if not prompts:
                raise DataError(
                    f"--data {dataset.name} leaves nothing to train on: of {len(dataset.examples)} "
                    f"questions, none is in the train split and has gold or {FEWEST_ANSWERS} answers. "
                    "--answer-model writes those that are missing."
                )
            pools[dataset.name] = [prompt.info for prompt in plan.screen(prompts)]
            left_out = {
                f"left out of train: under {FEWEST_ANSWERS} answers": len(train) - len(prompts),
                "left out of train: prompt too long": len(prompts) - len(pools[dataset.name]),
            }
            self.summary[dataset.name] = replace(dataset, notes=dataset.notes + Counter(left_out)).summary()
        self.curriculum = Curriculum(
            pools, phases, steps=plan.steps, slots=plan.slots, seed=plan.seed, span=plan.reward.phase_steps
        )
        self.tasks = {kind_of(pool[0]) for pool in pools.values()}
        self.dev = dev.prompts(plan, datasets, writer_prompt, lambda e: rankable(e, plan.reward.answer_model))

    def example(self, step: int, slot: int, attempt: int, replacement: int = 0) -> Example:
        return self.curriculum.example(step, slot, attempt + replacement * self.plan.attempts)

    def prompt(self, example: Example, gold: Sequence[float], *place: int) -> Prompt:
        return training_prompt(example, gold, self.plan.reward, self.plan.seed, self.plan.fits, *place)
