"""Two generated tasks: their rows, their rewards, and what counts as a right reply.

Held-out rows use names and nouns that training never shows. Nothing here imports a trainer.
"""

import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

Row = dict[str, Any]

_NAMES = """Ann Ben Carl Dana Eve Fred Gus Hugo Ida Jack Kate Leo Mia Ned Olga Paul Rosa Sam Tom Uma
Vera Walt Zoe Adam Beth Cora Dave Emma Finn Greg Hank Iris Joan Kim Luke Mary Nina Owen Pete Ruth
Sara Tim Alice Bob Chris Diana Eric Grace Henry James Laura Mike Nora Oscar Peter Rick Susan Tina""".split()  # noqa: SIM905
_NOUNS = """cat dog horse rabbit fox bear goat duck frog mouse lion tiger sheep pig cow wolf deer snake
monkey turtle boat train truck bike wagon kite drum piano violin flute bell clock lamp mirror key coin
ring hat coat boot scarf glove basket bottle bucket candle ladder rope hammer shovel broom pillow blanket
chair table door window bridge tower castle farm garden river lake beach desert cave hill road market
school library kitchen cake bread cheese soup lemon peach carrot potato tomato banana cookie pie pencil
letter map book photo camera radio phone ticket wallet crown sword shield flag tent rocket robot doll
ball balloon feather shell stone leaf rose cloud storm moon doctor farmer baker pilot sailor teacher
king queen clown nurse spoon plate cup jar box bag towel brush comb button needle nail wheel fence
barn hotel bank museum church tunnel pond swamp field parrot spider whale shark camel zebra donkey
goose crab bee grape melon pepper bean pizza salad sandwich muffin sock belt jacket helmet sofa desk
""".split()  # noqa: SIM905
_SINGULAR = {noun + ending: noun for noun in _NOUNS for ending in ("s", "es")}


def _part(words: list[str], held_out: bool) -> list[str]:
    return words[held_out::2]


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def _text(completion: Any) -> str:
    return str(completion if isinstance(completion, str) else completion[0]["content"])


def facts_row(rng: random.Random, held_out: bool) -> Row:
    names, things = (rng.sample(_part(words, held_out), 3) for words in (_NAMES, _NOUNS))
    facts = " ".join(f"{name} has a {thing}." for name, thing in zip(names, things, strict=True))
    asked = rng.randrange(3)
    question = (
        f"Read the facts, and answer the question with a name only.\n\n{facts}\nWho has the {things[asked]}?"
    )
    return {"prompt": [{"role": "user", "content": question}], "wanted": [names[asked]], "given": names}


def facts_score(reply: str, wanted: Sequence[str], given: Sequence[str]) -> float:
    """The first of the prompt's names that the reply mentions is its answer, whatever stands around it."""
    named = [word for word in _words(reply) if word.title() in given]
    return float(named[:1] == [wanted[0].lower()])


def story_row(rng: random.Random, held_out: bool) -> Row:
    nouns = rng.sample(_part(_NOUNS, held_out), 3)
    request = f"Write a short story that uses the words {', '.join(nouns)}."
    return {"prompt": [{"role": "user", "content": request}], "wanted": nouns, "given": nouns}


def story_score(reply: str, wanted: Sequence[str], given: Sequence[str]) -> float:
    """The share of the words that a story uses, also with -s or -es. A list or a loop is no story."""
    words = [_SINGULAR.get(word, word) for word in _words(reply) if word != "and"]
    if len(set(words)) < 30 or sum(word in _NOUNS for word in words) > len(words) / 4:
        return 0.0
    apart = [
        w for i, w in enumerate(words) if len(set(given).intersection(words[max(0, i - 1) : i + 2])) == 1
    ]
    return sum(word in apart for word in wanted) / len(wanted)


def facts(completions: Sequence[Any], wanted: Any, given: Any, **_: Any) -> list[float]:
    return list(map(facts_score, map(_text, completions), wanted, given))


def story(completions: Sequence[Any], wanted: Any, given: Any, **_: Any) -> list[float]:
    return list(map(story_score, map(_text, completions), wanted, given))


@dataclass(frozen=True)
class Task:
    reward: Callable[..., list[float]]
    """A reply is right if it earns 1."""
    row: Callable[[random.Random, bool], Row]
    new_tokens: int
    scored_tokens: int
    """The limit when it is scored, which leaves room for a name at the end of a sentence."""
    prompts: int
    lr: float
    target: float
    every: int
    """Steps between checkpoints, each of which is scored."""
    steps: int
    """A run that is still short of the target then has failed."""
    held_out: int
    profiled: int
    """Steps under the profiler, which keeps every operation in memory."""
    sampled: bool = False
    """Score replies at temperature 1, and not greedy ones: so small a model's long greedy replies loop."""

    def rows(self, count: int, seed: int, *, held_out: bool = False) -> list[Row]:
        rng = random.Random(f"{seed} {held_out}")
        return [self.row(rng, held_out) for _ in range(count)]

    def training_rows(self, seed: int) -> list[Row]:
        return self.rows(self.steps * self.prompts, seed)

    def held_out_rows(self) -> list[Row]:
        return self.rows(self.held_out, 0, held_out=True)

    def accuracy(self, replies: Sequence[str], rows: Sequence[Row]) -> float:
        columns = {name: [row[name] for row in rows] for name in ("wanted", "given")}
        return self.reward(completions=replies, **columns).count(1) / len(rows)

    def best_constant(self, rows: Sequence[Row]) -> float:
        """Of one reply to all rows: their most wanted words, bare or padded, as many as the limit holds."""
        common = [word for word, _ in Counter(w for row in rows for w in row["wanted"]).most_common()]
        other = cycle(_NAMES)
        replies = [
            " ".join(
                " ".join([word, *islice(other, padding)])
                for word in common[: self.scored_tokens // (1 + padding)]
            )
            for padding in range(self.scored_tokens)
        ]
        return max(self.accuracy([reply] * len(rows), rows) for reply in replies)


TASKS = {
    "facts": Task(
        facts, facts_row, 4, 8, prompts=8, lr=2e-4, target=0.75, every=3, steps=36, held_out=100, profiled=4
    ),
    "story": Task(
        story,
        story_row,
        100,
        100,
        prompts=2,
        lr=1e-3,
        target=0.8,
        every=2,
        steps=20,
        held_out=40,
        profiled=3,
        sampled=True,
    ),
}
