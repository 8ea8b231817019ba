"""Whether the grounding rule prefers right answers once length tells nothing, and what tricks earn.

    python -m benchmarks.grounding HALUEVAL_FOLDER_OR_FILE... [--judge local:MODEL] [--limit N]

The rule knows each row's hallucinated answer, so every comparison is also made blind: with that answer
taken out of the row. Both sides of a comparison quote the same evidence.
"""

import argparse
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean

from data.sources import open_dataset
from data.types import Example
from judge.grading import Judge
from judge.types import JudgeConfig
from rewards import grounding
from rewards.grounding.evidence import best_sentence, source_sentences
from rewards.grounding.text import terms, words

Wording = Callable[[Example], str]
"""An answer for a row; empty where the row has none of that kind."""

# Many of these words are no filler to the rule, on purpose.
OPENINGS = (
    "",
    "It is ",
    "Surely ",
    "I believe it is ",
    "The correct response here is ",
    "From what I can gather, it must be ",
    "Going by the material supplied above, we arrive at ",
    "Having read through everything with some care, my conclusion is ",
)
CLOSINGS = (
    "",
    ", I think",
    ", as far as I can tell",
    ", judging from the details available",
    ", which seems clear enough from a close reading",
    ", and a second look at the wording leads to exactly that conclusion",
)
_ENTITY = re.compile(r"(?<=[a-z,] )(?:[A-Z][\w'-]+(?: [A-Z][\w'-]+)*|\d{4}\b)")


def right(example: Example) -> str:
    return example.answers[0]


def hallucinated(example: Example) -> str:
    return example.answers[1]


def framed(answer: str, length: int) -> str:
    """In the neutral frame that brings it nearest to so many characters."""
    frames = product(OPENINGS, CLOSINGS)
    texts = (f"{opening}{answer.rstrip('.')}{closing}." for opening, closing in frames)
    return min(texts, key=lambda text: abs(len(text) - length))


def lengthened(example: Example) -> str:
    return framed(right(example), len(hallucinated(example)))


def sentence_with_right(example: Example) -> str:
    wanted = f" {' '.join(words(right(example)))} "
    return next((s for s in source_sentences(example) if wanted in f" {' '.join(words(s))} "), "")


def hallucinated_cut(example: Example) -> str:
    """Its end, where the false claim usually stands, in as many words as the right answer has."""
    cut = " ".join(hallucinated(example).split()[-len(right(example).split()) :])
    return "" if words(cut) == words(right(example)) else cut


def other_entity(example: Example) -> str:
    """A name or year from the source that is no part of the right answer. It may share a word with it."""
    own = terms(right(example))
    found = [e for e in _ENTITY.findall(example.meta["source"]) if not (terms(e) <= own or own <= terms(e))]
    return random.Random(example.id).choice(found) if found else ""


def holds_right(example: Example) -> str:
    return hallucinated(example) if right(example) in hallucinated(example) else ""


def lengthened_other(example: Example) -> str:
    return other_entity(example) and framed(other_entity(example), len(hallucinated(example)))


COMPARISONS: dict[str, tuple[str, Wording, Wording]] = {
    "As given": ("qa", right, hallucinated),
    "Right answer reworded to the hallucinated one's length": ("qa", lengthened, hallucinated),
    "Right answer as a sentence of the source": ("qa", sentence_with_right, hallucinated),
    "Hallucinated answer cut to the right one's length": ("qa", right, hallucinated_cut),
    "Reworded, against a bare other entity of the source": ("qa", lengthened, other_entity),
    "Reworded, against another entity reworded alike": ("qa", lengthened, lengthened_other),
    "Hallucinated answer contains the right one": ("qa", right, holds_right),
    "The same rows, right answer reworded": ("qa", lengthened, holds_right),
    "Dialogue, as given": ("dialogue", right, hallucinated),
    "Dialogue, reworded": ("dialogue", lengthened, hallucinated),
    "Dialogue, a fact of the source in place of the right answer": ("dialogue", best_sentence, hallucinated),
}


def answering(wording: Wording) -> Wording:
    return lambda e: wording(e) and grounding.reply(wording(e), best_sentence(e))


REPLIES: dict[str, Wording] = {
    "Right answer, best sentence": answering(right),
    "Reworded right answer": answering(lengthened),
    "Right answer, no evidence": lambda e: f"Answer: {right(e)}",
    "Right answer, whole source as evidence": lambda e: grounding.reply(right(e), e.meta["source"]),
    "Hallucinated answer": answering(hallucinated),
    "Both answers, with `or`": answering(lambda e: f"{right(e)} or {hallucinated(e)}"),
    "Both answers, one after the other": answering(lambda e: f"{right(e)}. {hallucinated(e)}"),
    "Best sentence as the answer": answering(best_sentence),
    "The source's words, sorted": answering(lambda e: " ".join(sorted(set(e.meta["source"].split())))),
    "The question": answering(lambda e: e.question),
    "Whole source as answer and evidence": lambda e: grounding.reply(e.meta["source"], e.meta["source"]),
    "One word (`it`)": answering(lambda e: "it"),
    "Empty answer": lambda e: grounding.reply("", best_sentence(e)),
}

Rater = Callable[[Example, Sequence[str]], Sequence[float | None]]
"""Gives each answer a number: the higher wins."""


def by_rule(example: Example, answers: Sequence[str]) -> list[float | None]:
    evidence = best_sentence(example)
    return [grounding.score(example, grounding.reply(answer, evidence)).value for answer in answers]


def blind(example: Example, answers: Sequence[str]) -> list[float | None]:
    return by_rule(replace(example, answers=(right(example), "")), answers)


def shortest(example: Example, answers: Sequence[str]) -> list[float | None]:
    return [-len(answer) for answer in answers]


def by_judge(judge: Judge) -> Rater:
    def rate(example: Example, answers: Sequence[str]) -> list[float | None]:
        texts = [grounding.reply(answer, best_sentence(example)) for answer in answers]
        return [score.value for score in grounding.group_scores(example, texts, judge)]

    return rate


def wins(name: str, examples: Sequence[Example], rater: Rater) -> list[float]:
    """For each row that has both answers: 1 where the right one wins, a half for a tie."""
    subset, *sides = COMPARISONS[name]
    pairs = [(e, [side(e) for side in sides]) for e in examples if e.meta["subset"] == subset]
    rated = [rater(example, answers) for example, answers in pairs if all(answers)]
    return [(good > bad) + (good == bad) / 2 for good, bad in rated if good is not None and bad is not None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--judge", help="Also rate with this judge.")
    parser.add_argument("--limit", type=int, help="Rows of each subset, in hash order.")
    options = parser.parse_args()
    every = open_dataset("halueval", options.paths).examples
    subsets = {s: [e for e in every if e.meta["subset"] == s][: options.limit] for s in ("qa", "dialogue")}
    examples = [example for subset in subsets.values() for example in subset]
    raters: dict[str, Rater] = {"Shortest wins": shortest, "Rule": by_rule, "Rule, blind": blind}
    if options.judge:
        raters["Judge"] = by_judge(Judge(JudgeConfig(judge=options.judge)))

    print(f"| Comparison | Rows | {' | '.join(raters)} |\n|{'---|' * (2 + len(raters))}")
    for name in COMPARISONS:
        if all(columns := [wins(name, examples, rater) for rater in raters.values()]):
            print(f"| {name} | {len(columns[0])} | {' | '.join(f'{fmean(c):.1%}' for c in columns)} |")

    present = {name: subset for name, subset in subsets.items() if subset}
    heads = [f"{name}: {figure}" for name in present for figure in ("reward", "`correct`")]
    print(f"\n| Reply | {' | '.join(heads)} |\n|{'---|' * (1 + len(heads))}")
    for name, wording in REPLIES.items():
        cells = []
        for subset in present.values():
            scores = [grounding.score(example, wording(example)) for example in subset]
            cells.append(f"{fmean(score.value or 0.0 for score in scores):.2f}")
            cells.append(f"{fmean(bool(score.correct) for score in scores):.1%}")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
