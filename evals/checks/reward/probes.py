"""The rubrics that `eval.py reward` tries on one question, and the reward that each earns."""

from collections.abc import Sequence
from dataclasses import dataclass

from data.types import Example
from evals.kinds.writer.sources import other_rubric
from grpo.types import Score
from judge.grading import Judge
from judge.rubric import Item, Rubric
from judge.spend.projection import TYPICAL_ITEMS, Work
from judge.types import Text
from rewards.generic import random_rubric
from rewards.writer.config import WriterConfig
from rewards.writer.functional import functional_score, invalid_score
from rewards.writing import valid_rubric

HUMAN, KEY, SAMPLED = "human", "the key", "sampled"
OTHER, GENERIC = "other question's", "generic items"
REGRADED = (HUMAN, KEY, SAMPLED)
"""The rows that are graded several times, to show the judge's noise."""
DEGENERATE = {
    "met by all": "Points: 10, Item: The answer says something.",
    "met by none": "Points: 10, Item: The answer is a sonnet about a lighthouse keeper's parrot.",
    "invalid": "A good answer is a helpful one.",
}


@dataclass(frozen=True)
class Probe:
    row: str
    rubric: str
    cut_off: bool
    rewards: list[Score]
    """One for each grading; its value is None where that failed."""

    def stored(self) -> dict[str, object]:
        rewards = [{"value": s.value, "parts": s.recorded, "prompt_id": s.prompt_id} for s in self.rewards]
        return vars(self) | {"rewards": rewards}


@dataclass(frozen=True)
class Probed:
    example: Example
    gold: list[float]
    probes: list[Probe]

    def stored(self) -> dict[str, object]:
        about = {"dataset": self.example.dataset, "id": self.example.id, "gold": self.gold}
        return about | {"rubrics": [probe.stored() for probe in self.probes]}


def fixed_rubrics(example: Example, peers: Sequence[Example], seed: int) -> dict[str, Rubric | None]:
    """A good rubric, two bad ones and the degenerate ones, by row. None is the invalid one."""
    rubrics = {
        HUMAN: example.rubric,
        KEY: _key_rubric(example),
        OTHER: other_rubric(example, peers, seed),
        GENERIC: random_rubric(example, seed),
    }
    degenerate = {row: valid_rubric(text) for row, text in DEGENERATE.items()}
    return {row: rubric for row, rubric in rubrics.items() if rubric} | degenerate


def _key_rubric(example: Example) -> Rubric | None:
    """What stands in for a human rubric where a key settles the gold scores."""
    if example.gold is None:
        return None
    if "labels" in example.meta:
        return Rubric((Item(10, example.answers[example.gold.index(max(example.gold))]),))
    return Rubric((Item(10, f"The final answer is {example.meta['key']}."),))


def work(example: Example, fixed: dict[str, Rubric | None], samples: int, runs: int) -> list[Work]:
    """What `probe` will ask for, if every sampled rubric is valid and of typical length."""
    asked = example.question, example.answers
    works = [Work.grading(*asked, TYPICAL_ITEMS, purpose="reward", repeats=runs, rubrics=samples)]
    for row, rubric in fixed.items():
        if rubric:
            repeats = runs if row in REGRADED else 1
            works.append(Work.grading(*asked, rubric.texts, purpose="reward", repeats=repeats, known=True))
    return works


def probe(
    example: Example,
    gold: list[float],
    fixed: dict[str, Rubric | None],
    sampled: Sequence[Text],
    judge: Judge,
    config: WriterConfig,
    runs: int,
) -> Probed:
    """Graded for the purpose `reward`, so that the human rubric cannot meet the gold's own cached calls."""

    def reward(text: str, rubric: Rubric | None, run: int) -> Score:
        if rubric is None:
            return invalid_score(config)
        verdicts = judge.verdicts(example.question, example.answers, rubric, "reward", run)
        if verdicts is None:
            return Score(None, valid=True, failure=judge.last_failure)
        return functional_score(text, [rubric.score(row) for row in verdicts], gold, config)

    drafts = [(row, DEGENERATE.get(row, str(rubric)), False, rubric) for row, rubric in fixed.items()]
    drafts += [(SAMPLED, text, cut_off, valid_rubric(text)) for text, cut_off in sampled]
    probes = []
    for row, text, cut_off, rubric in drafts:
        count = runs if rubric and row in REGRADED else 1
        probes.append(Probe(row, text, cut_off, [reward(text, rubric, run) for run in range(count)]))
    return Probed(example, gold, probes)
