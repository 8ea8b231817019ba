"""Evaluate rubric writers: each row's rubrics grade the same answers, and meet the same gold scores."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from data.gold import FEWEST_ANSWERS, rankable, require_answers
from data.tables.rubric_file import RubricFile
from data.types import Example
from evals import baselines
from evals.baselines import Rows, Source
from evals.bench import Bench, in_turn
from evals.progress import each
from evals.writers import Model, Written
from judge.author import Author
from judge.rubric import Rubric
from judge.spend.projection import TYPICAL_ITEMS, Work
from judge.types import Verdicts
from rewards.alignment import constant
from rewards.generic import random_rubric
from rewards.writer.questions import valid_rubric, writer_chats, writer_prompt


@dataclass
class Graded:
    """One rubric's result on one question."""

    rubric: str | None
    """None for the length control, and where no rubric could be had."""
    valid: bool
    scores: list[float] | None
    """None if the rubric is invalid, or if writing or grading it failed."""
    cut_off: bool = False
    verdicts: Verdicts | None = None
    member: int = 0
    """Which of the row's pooled runs wrote it."""
    repeat: int = 0

    @property
    def unscored(self) -> bool:
        return self.valid and self.scores is None


@dataclass
class Question:
    example: Example
    gold: list[float]
    rows: dict[str, list[Graded]] = field(default_factory=dict)


Draft = Rubric | Written | None
"""A rubric that is given, a text that was written, or None where writing failed."""


class Evaluation:
    def __init__(self, bench: Bench, rows: Rows) -> None:
        self.bench, self.rows, self.judge = bench, rows, bench.judge
        self.models = [source for row in rows.values() for source in row if isinstance(source, Model)]
        self.files = [source for row in rows.values() for source in row if isinstance(source, RubricFile)]
        self.pools, self.left_out = bench.unseen(self.models)
        for dataset in bench.datasets:
            require_answers(dataset.examples, bench.reward.answer_model)
        self.fits = bench.fits(self.models)
        self.waiting = in_turn([filter(self._usable, pool) for pool in self.pools.values()])
        self.questions: list[Question] = []

    def work(self) -> list[Work]:
        """The judge's work to come. Rubrics that are yet to be written count as typical ones."""
        gold, options = self.bench.gold, self.bench.options
        examples = self.waiting[: options.limit]
        sources = [source for row in self.rows.values() for source in row if source != "length"]
        human = sum(source in ("B0", "other") for source in sources)
        works = list(gold.work(examples))
        chats = writer_chats(examples)
        for author in (source for source in sources if isinstance(source, Author)):
            works += author.work(chats, self.bench.config.max_new_tokens, "baseline")
        for example in map(gold.sketch, examples):
            own = [item.text for item in example.rubric.items] if example.rubric else []
            for items, rubrics in ((own, human), (TYPICAL_ITEMS, len(sources) - human)):
                texts, repeats = (example.question, example.answers, items), options.num_eval_runs
                if items and rubrics:
                    works.append(Work.grading(*texts, purpose="evaluation", rubrics=rubrics, repeats=repeats))
        return works

    def run(self) -> None:
        self._choose()
        drafts = [
            (name, member, source, self._drafts(source))
            for name, sources in self.rows.items()
            for member, source in enumerate(sources)
        ]

        # Question by question, so that the provider still holds the answers that every row's call shares.
        def grade(index: int) -> None:
            question = self.questions[index]
            for name, member, source, written in drafts:
                if source == "length":
                    question.rows[name] = [Graded(None, True, baselines.length_scores(question.example))]
                for repeat, draft in enumerate(written[index]):
                    graded = self._grade(question.example, draft, repeat)
                    graded.member, graded.repeat = member, repeat
                    question.rows.setdefault(name, []).append(graded)

        each("rubrics", grade, range(len(self.questions)), self.judge)

    def _choose(self) -> None:
        """Take questions until `--limit` of them have usable gold scores."""
        wanted, waiting = self.bench.options.limit or len(self.waiting), self.waiting
        while waiting and (count := wanted - len(self.questions)):
            batch, waiting = waiting[:count], waiting[count:]
            for example, found in zip(
                batch, each("gold", self.bench.gold.of, batch, self.judge), strict=True
            ):
                if found is None or constant(found[1]):
                    self.left_out[example.dataset][f"{'constant' if found else 'unscored'} gold"] += 1
                else:
                    self.questions.append(Question(*found))

    def _drafts(self, source: Source) -> Sequence[Sequence[Draft]]:
        """[question][repeat]; empty where the row does not apply, as B0 to a set without rubrics."""
        bench, examples = self.bench, [question.example for question in self.questions]
        once: Sequence[Draft]
        if isinstance(source, Model):
            return bench.write(source, list(map(writer_prompt, examples)))
        if isinstance(source, Author):
            once = source.write(writer_chats(examples), bench.config.max_new_tokens, "baseline")
        elif isinstance(source, RubricFile):
            once = [(source.text_for(example) or "", False) for example in examples]
        else:
            given = (self._by_rule(source, example) for example in examples)
            return [[rubric] * bench.options.num_eval_runs if rubric else [] for rubric in given]
        return [[draft] * bench.options.num_eval_runs for draft in once]

    def _by_rule(self, rule: str, example: Example) -> Rubric | None:
        seed = self.bench.config.seed
        if rule == "other":
            return baselines.other_rubric(example, self.pools[example.dataset], seed)
        return {"B0": example.rubric, "B3": random_rubric(example, seed)}.get(rule)

    def _grade(self, example: Example, draft: Draft, repeat: int) -> Graded:
        if draft is None:
            return Graded(None, True, None)
        text, cut_off = (str(draft), False) if isinstance(draft, Rubric) else draft
        rubric = draft if isinstance(draft, Rubric) else valid_rubric(text)
        if rubric is None:
            return Graded(text, False, None, cut_off)
        verdicts = self.judge.verdicts(example.question, example.answers, rubric, "evaluation", repeat)
        scores = None if verdicts is None else [rubric.score(row) for row in verdicts]
        return Graded(text, True, scores, cut_off, verdicts)

    def _usable(self, example: Example) -> bool:
        left_out: Counter[str] = self.left_out[example.dataset]
        if not rankable(example, self.bench.reward.answer_model):
            left_out[f"under {FEWEST_ANSWERS} answers and no --answer-model"] += 1
        elif not self.fits(writer_prompt(example)):
            left_out["prompt too long"] += 1
        elif lacking := [file for file in self.files if file.text_for(example) is None]:
            left_out[f"not in {lacking[0].path.name}"] += 1
        else:
            return True
        return False
