"""Rubric writers: each row's rubrics grade the same answers, and meet the same gold scores."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import pstdev

from data.gold import FEWEST_ANSWERS, Gold, rankable, require_answers
from data.sources import Dataset
from data.tables.rubric_file import RubricFile
from data.types import Example
from evals.bench import Bench, fits_all
from evals.compare import Graded, Question, separately
from evals.kinds.writer import figures, sources
from evals.kinds.writer.sources import Draft, Rows, Source
from evals.pipeline import Evaluation, each
from evals.pools import Pools
from evals.writers import Model
from judge.author import Author
from judge.grading import Judge
from judge.rubric import Rubric
from judge.spend.projection import TYPICAL_ITEMS, Work
from judge.types import Text
from rewards.alignment import constant, info_value, spearman
from rewards.writing import valid_rubric, writer_chats, writer_prompt


def plan(bench: Bench) -> Evaluation:
    return of_rows(bench, sources.rows_of(bench), bench.datasets())


def of_rows(bench: Bench, rows: Rows, datasets: Sequence[Dataset]) -> Evaluation:
    every = [source for row in rows.values() for source in row]
    models = [source for source in every if isinstance(source, Model)]
    pools, fits, limit = bench.unseen(datasets, models), fits_all(models), bench.options.limit
    for dataset in datasets:
        require_answers(dataset.examples, bench.writer.answer_model)

    def unusable(example: Example) -> str | None:
        if not rankable(example, bench.writer.answer_model):
            return f"under {FEWEST_ANSWERS} answers and no --answer-model"
        if not fits(writer_prompt(example)):
            return "prompt too long"
        lacking = (s for s in every if isinstance(s, RubricFile) and s.text_for(example) is None)
        return next((f"not in {file.path.name}" for file in lacking), None)

    waiting = pools.without(unusable).take()
    return Evaluation(
        kind="rubrics",
        rows=rows,
        pools=pools,
        work=_work(bench, every, waiting[:limit]),
        questions=lambda: with_gold(waiting, limit or len(waiting), bench.gold, pools),
        write=partial(sources.write, bench, pools),
        grade=partial(_grade, bench.judge),
        threads=bench.judging.judge_concurrency,
        compare=separately(figures.summarise),
        finish=lambda _: bench.judged(),
        tables=figures.tables,
        notes=notes(bench.judge, rows),
    )


def with_gold(
    waiting: Sequence[Example],
    limit: int,
    gold: Gold,
    pools: Pools,
    unscored: Callable[[Example], str] = lambda example: "unscored gold",
) -> list[Question]:
    """As in training, a question whose gold scores are missing or all alike is counted and replaced."""
    chosen: list[Question] = []
    while waiting and (count := limit - len(chosen)):
        batch, waiting = waiting[:count], waiting[count:]
        scored = each("gold scores", gold.of, batch, gold.judge.config.judge_concurrency)
        for example, found in zip(batch, scored, strict=True):
            if found is None or constant(found[1]):
                pools.left_out[example.dataset]["constant gold" if found else unscored(example)] += 1
            else:
                chosen.append(Question(found[0], {"gold": found[1]}))
    return chosen


def marks(scores: Sequence[float] | None, gold: Sequence[float]) -> dict[str, float]:
    """An invalid rubric has no scores. It separates nothing, so it counts as 0 in every measure."""
    given = scores or [0.0] * len(gold)
    form = {"discrimination": pstdev(given), "validity": bool(scores), "info_value": info_value(given)}
    return {"alignment": spearman(given, gold)} | form


def notes(judge: Judge, rows: Rows) -> list[str]:
    found = [
        "Means over questions, with 95% bootstrap intervals. Alignment is Spearman's correlation with gold."
    ]
    if judge.backend.deterministic and ["B0"] in rows.values():
        found.append(
            "A local judge repeats itself and also gave the gold: human rubrics get 1 by construction."
        )
    return found


def _grade(judge: Judge, question: Question, draft: Draft, repeat: int) -> Graded:
    example, gold = question.example, question.about["gold"]
    details = {"rubric": None, "valid": True, "scores": None, "verdicts": None}
    if draft is None:
        return Graded({}, details)
    if isinstance(draft, list):
        return Graded({"alignment": spearman(draft, gold)}, {**details, "scores": draft})
    text = Text(str(draft)) if isinstance(draft, Rubric) else draft
    rubric = draft if isinstance(draft, Rubric) else valid_rubric(text.text)
    if rubric is None:
        return Graded(marks(None, gold), {**details, "rubric": text.text, "valid": False}, text.cut_off)
    verdicts = judge.verdicts(example.question, example.answers, rubric, "evaluation", repeat)
    scores = None if verdicts is None else [rubric.score(row) for row in verdicts]
    found = {**details, "rubric": text.text, "scores": scores, "verdicts": verdicts}
    return Graded(marks(scores, gold) if scores else {}, found, text.cut_off)


def _work(bench: Bench, every: Sequence[Source], examples: Sequence[Example]) -> list[Work]:
    """Rubrics that are yet to be written count as typical ones."""
    graded = [source for source in every if source != "length"]
    human, repeats = sum(source in ("B0", "other") for source in graded), bench.options.num_eval_runs
    works = list(bench.gold.work(examples))
    for author in (source for source in graded if isinstance(source, Author)):
        works += author.work(writer_chats(examples), bench.own.config.max_new_tokens, "baseline")
    for example in map(bench.gold.sketch, examples):
        own = example.rubric.texts if example.rubric else []
        for items, rubrics in ((own, human), (TYPICAL_ITEMS, len(graded) - human)):
            if items and rubrics:
                texts = example.question, example.answers, items
                works.append(Work.grading(*texts, purpose="evaluation", rubrics=rubrics, repeats=repeats))
    return works
