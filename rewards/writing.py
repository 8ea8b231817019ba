"""How a model is asked for a rubric, and how its reply is read."""

import re
from collections.abc import Sequence
from typing import Any

from data.curriculum import kind_of
from data.types import Example
from grpo.types import Prompt
from judge.rubric import Rubric, parse_rubric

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
    return Prompt(example.name, messages, task=kind, stratum=example.dataset, info=example)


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
