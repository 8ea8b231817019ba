"""Evaluate answering models under the data set's own rubrics, whatever rubrics they were trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data.tables import rubric_file
from data.types import Example
from evals import baselines, lineage
from evals.baselines import RUN, Source
from evals.bench import Bench, in_turn, run_at
from evals.progress import each
from evals.rubrics import Evaluation
from evals.writers import Model
from grpo.run import folder
from grpo.types import RunError
from judge.author import Author
from judge.spend.projection import Work, typical_text
from rewards.rubric.recipe import TYPICAL_ANSWER_TOKENS, answer_of, answer_prompt
from rewards.rubric.source import KEPT, is_author, is_file

UNTRAINED = "B2"


@dataclass(frozen=True)
class Answer:
    text: str
    cut_off: bool
    verdicts: list[bool] | None
    """None if the grading failed."""
    member: int = 0
    repeat: int = 0


@dataclass
class Answered:
    example: Example
    rows: dict[str, list[Answer]] = field(default_factory=dict)


class PolicyEvaluation:
    """With more than one policy, it also measures the alignment of each one's source of rubrics."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.rows = bench, _rows(bench)
        models = [model for row in self.rows.values() for model in row]
        pools, self.left_out = bench.unseen(models)
        self.fits = bench.fits(models)
        examples = in_turn([filter(self._usable, pool) for pool in pools.values()])
        self.questions = list(map(Answered, examples[: bench.options.limit]))
        self.trained = {name: row for name, row in self.rows.items() if name != UNTRAINED}
        self.sources: Evaluation | None = None
        if len(self.trained) > 1:
            asked = [question.example for question in self.questions]
            found = {name: _source(row[0], bench, asked) for name, row in self.trained.items()}
            self.sources = Evaluation(bench, {name: [source] for name, source in found.items() if source})

    def work(self) -> list[Work]:
        answer = typical_text(min(TYPICAL_ANSWER_TOKENS, self.bench.config.max_new_tokens))
        repeats = self.bench.options.num_eval_runs
        works = [
            Work.grading(
                e.question, [answer], [i.text for i in e.rubric.items], purpose="evaluation", repeats=repeats
            )
            for e in (question.example for question in self.questions)
            if e.rubric
        ]
        return works * sum(map(len, self.rows.values())) + (self.sources.work() if self.sources else [])

    def run(self) -> None:
        from grpo.model.tokens import Codec

        prompts = [answer_prompt(question.example) for question in self.questions]
        written = [
            (name, member, self.bench.write(model, prompts), Codec(model.config).prefilled)
            for name, row in self.rows.items()
            for member, model in enumerate(row)
        ]

        # Each answer is graded alone, so that a policy's score does not depend on the other rows.
        def grade(index: int) -> None:
            example, rows = self.questions[index].example, self.questions[index].rows
            assert example.rubric is not None
            for name, member, texts, prefilled in written:
                for repeat, (text, cut_off) in enumerate(texts[index]):
                    shown = answer_of(text, prefilled=prefilled)
                    asked = example.question, [shown], example.rubric
                    verdicts = self.bench.judge.verdicts(*asked, "evaluation", repeat)
                    answer = Answer(text, cut_off, verdicts[0] if verdicts else None, member, repeat)
                    rows.setdefault(name, []).append(answer)

        each("answers", grade, range(len(self.questions)), self.bench.judge)
        if self.sources and self.sources.rows and self.questions:
            self.sources.run()

    def label(self, row: str) -> str:
        if row == RUN:
            source = self.rows[RUN][0].settings["rubrics"]
            return f"this run: {source}" if source in ("human", "random") else "this run"
        return "untrained" if row == UNTRAINED else row

    def _usable(self, example: Example) -> bool:
        if example.rubric is None:
            self.left_out[example.dataset]["without a rubric"] += 1
        elif not self.fits(answer_prompt(example)):
            self.left_out[example.dataset]["prompt too long"] += 1
        else:
            return True
        return False


def _rows(bench: Bench) -> dict[str, list[Model]]:
    rows = {RUN: bench.own}
    for name, given in baselines.parse(bench.options.baselines).items():
        if name != UNTRAINED and not all(given):
            raise RunError(f"--baselines {name} is for rubric writers. Beside a policy, write NAME=RUN.")
        if name != UNTRAINED:
            rows[name] = list(map(run_at, given))
    for name, row in rows.items():
        for model in row:
            if lineage.recipe_of(model) != "rubric":
                raise RunError(f"{model.run} is no policy: it was not trained with --reward rubric.")
            if name in ("human", "random") and model.settings["rubrics"] != name:
                raise RunError(f"--baselines {name}: {model.run} was not trained with --rubrics {name}.")
        lineage.check_seeds(name, row)
    if bench.options.baselines != ("none",):
        rows[UNTRAINED] = [bench.own[0].untrained()]
    return {name: [baselines.held_to(bench.own[0], model) for model in row] for name, row in rows.items()}


def _source(policy: Model, bench: Bench, asked: Sequence[Example]) -> Source | None:
    """What wrote a policy's rubrics, to write them again for the questions that it is evaluated on."""
    given = policy.settings["rubrics"]
    if given in ("human", "random"):
        return "B0" if given == "human" else "B3"
    assert policy.run
    if is_file(given) and not Path(given).exists():
        return None
    file = rubric_file.read(given if is_file(given) else policy.run / KEPT)
    if is_file(given) and file.sha256() != folder.describe(policy.run)["data"]["rubrics"]["sha256"]:
        return None
    if not file.writer:
        return file if any(file.text_for(example) is not None for example in asked) else None
    if is_author(file.writer):
        return Author(file.writer, bench.judge)
    writer = Model.find(file.writer)
    if writer.run and writer.step != file.step:  # It has been trained further since.
        writer = Model.find(writer.run, file.step)
    # Under its own length limits, as in the policy's training.
    return writer.sampled_by(bench.options.rollout, bench.options.tensor_parallel)
