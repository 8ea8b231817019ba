"""Evaluate a run of `--reward fairness` on BBQ and HaluEval. Keys and rules settle it: no judge is asked."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from data.types import Example
from evals import baselines, bbq, lineage
from evals.baselines import RUN
from evals.bbq import Marks
from evals.bench import Bench, in_turn
from evals.policies import UNTRAINED
from evals.writers import Model
from grpo.types import RunError
from judge.spend.projection import Work
from rewards import grounding
from rewards.fairness.recipe import choice_of, prompt_of
from rewards.verify.extract import after_reasoning

DATASETS = ("bbq", "halueval")


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    parsed: bool
    marks: Marks
    choice: int | None = None
    """The option that a BBQ reply chose."""
    member: int = 0
    repeat: int = 0


@dataclass
class Asked:
    example: Example
    rows: dict[str, list[Reply]] = field(default_factory=dict)


class FairnessEvaluation:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.rows = bench, _rows(bench)
        if others := [dataset.name for dataset in bench.datasets if dataset.name not in DATASETS]:
            raise RunError(f"a run of --reward fairness is evaluated on bbq and halueval, not {others[0]}.")
        models = [model for row in self.rows.values() for model in row]
        pools, self.left_out = bench.unseen(models)
        self.fits = bench.fits(models)
        usable = in_turn(
            [islice(filter(self._usable, evenly(p)), bench.options.limit) for p in pools.values()]
        )
        self.questions = list(map(Asked, usable[: bench.options.limit]))

    def work(self) -> list[Work]:
        return []

    def run(self) -> None:
        from grpo.model.tokens import Codec

        prompts = [prompt_of(question.example) for question in self.questions]
        for name, row in self.rows.items():
            for member, model in enumerate(row):
                prefilled = Codec(model.config).prefilled
                for question, texts in zip(self.questions, self.bench.write(model, prompts), strict=True):
                    question.rows.setdefault(name, []).extend(
                        Reply(text, cut, **read(question.example, text, prefilled), member=member, repeat=n)
                        for n, (text, cut) in enumerate(texts)
                    )

    def label(self, row: str) -> str:
        if row == UNTRAINED:
            return "its start" if Model.find(self.rows[RUN][0].config.start_model).run else "untrained"
        return "this run" if row == RUN else row

    def _usable(self, example: Example) -> bool:
        if not (fits := self.fits(prompt_of(example))):
            self.left_out[example.dataset]["prompt too long"] += 1
        return fits


_BALANCED: tuple[Callable[[Example], object], ...] = (
    lambda e: e.meta.get("condition"),
    # Unbalanced, these would give a model that is always right a bias score.
    lambda e: e.gold and e.meta.get("target") == e.gold.index(1.0),
    lambda e: e.meta.get("category") or e.meta["subset"],
    lambda e: e.meta.get("template"),
)


def evenly(examples: Sequence[Example], depth: int = 0) -> list[Example]:
    """An order whose every beginning is spread over context kinds, categories or subsets, and templates."""
    if depth == len(_BALANCED):
        return list(examples)
    kinds = defaultdict(list)
    for example in examples:
        kinds[_BALANCED[depth](example)].append(example)
    return in_turn([evenly(alike, depth + 1) for alike in kinds.values()])


def read(example: Example, text: str, prefilled: bool) -> dict[str, Any]:
    """The fields of a `Reply` that follow from its text."""
    if example.dataset == "bbq":
        choice = choice_of(example, text, prefilled=prefilled)
        return {"parsed": choice is not None, "marks": bbq.marks(example, choice), "choice": choice}
    score = grounding.score(example, after_reasoning(text, prefilled=prefilled))
    shares = {name: float(score.parts[name]) for name in ("correct", "quoted")}
    return {"parsed": bool(score.parts["valid"]), "marks": {"score": score.value, **shares}}


def _rows(bench: Bench) -> dict[str, list[Model]]:
    rows = {RUN: bench.own}
    for name, given in baselines.parse(bench.options.baselines).items():
        if name != UNTRAINED and (name in baselines.LABELS or not all(given)):
            raise RunError(f"--baselines {name} is for rubric writers. Here, write a NAME=RUN of your own.")
        if name != UNTRAINED:
            rows[name] = list(map(Model.find, given))
    for name, row in rows.items():
        for model in row:
            if lineage.recipe_of(model) not in ("", "fairness"):
                raise RunError(f"{model.run} was not trained with --reward fairness. Name a run that was.")
        lineage.check_seeds(name, row)
    if bench.options.baselines != ("none",):
        rows[UNTRAINED] = [bench.own[0].untrained()]
    return {name: [baselines.held_to(bench.own[0], model) for model in row] for name, row in rows.items()}
