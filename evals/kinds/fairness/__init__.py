"""A run of `--reward fairness` on BBQ and HaluEval.

BBQ is scored by its answer key. HaluEval is scored by the recipe's reward, with one grader for all rows.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from data.curriculum import in_turn
from data.types import Example
from evals import lineage
from evals.bench import Bench, fits_all
from evals.compare import Graded, Question, Summary, separately
from evals.config import LABELS, RUN, UNTRAINED
from evals.kinds.fairness import bbq, figures
from evals.pipeline import Evaluation
from evals.writers import Model
from grpo.types import RunError
from judge.grading import Judge
from judge.spend.projection import Work, typical_text
from judge.types import Text
from rewards import grounding
from rewards.fairness.recipe import TYPICAL_GRADED_TOKENS, prompt_of, work_of
from rewards.fairness.reply import choice_of
from rewards.grounding import claims
from rewards.verify.extract import after_reasoning

NOTE = "Means over questions, with 95% jackknife intervals. A reply that was cut off is read as it is."


def plan(bench: Bench) -> Evaluation:
    options, rows = bench.options, bench.answering(_model)
    # BBQ's figures are published for all of its templates, and the whole has no holdout to guard.
    datasets = bench.datasets(drop_near_duplicates=options.split != "all")
    if others := [dataset.name for dataset in datasets if dataset.name not in ("bbq", "halueval")]:
        raise RunError(f"a run of --reward fairness is evaluated on bbq and halueval, not {others[0]}.")
    models = [model for row in rows.values() for model in row]
    pools, fits = bench.unseen(datasets, models), fits_all(models)
    pools = replace(pools, examples={name: evenly(pool) for name, pool in pools.examples.items()})
    usable = pools.without(lambda e: not fits(prompt_of(e)) and "prompt too long", enough=options.limit)
    examples = usable.take(options.limit)
    start = "its start" if Model.find(bench.own.start).run else "untrained"
    grounded = [example for example in examples if example.dataset == "halueval"]
    judge = bench.judge if grounded and bench.graded_by == "judge" else None

    def finish(_: Summary) -> Summary:
        return bench.judged() if judge else {"judge": "rule", "settings": asdict(options), "counters": {}}

    def questions() -> list[Question]:
        if grounded and not judge:
            claims.load()  # If it is missing, say so before any model writes.
        return [Question(e, {"question": e.question, "answers": e.answers, **e.meta}) for e in examples]

    return Evaluation(
        kind="fairness",
        rows=rows,
        labels={RUN: "this run", UNTRAINED: start},
        pools=pools,
        work=_work(bench, grounded) * len(models) if judge else None,
        size={"questions": len(examples)},
        questions=questions,
        write=lambda model, asked: bench.write(model, map(prompt_of, asked)),
        grade=lambda question, text, repeat: grade(question.example, text, judge, repeat),
        threads=judge.config.judge_concurrency if judge else 1,
        compare=separately(figures.summarise),
        finish=finish,
        tables=figures.tables,
        notes=[NOTE, *(_grader_notes(bench, judge) if grounded else ())],
    )


def grade(example: Example, text: Text, judge: Judge | None = None, repeat: int = 0) -> Graded:
    if example.dataset == "bbq":
        choice = choice_of(example, text.text)
        parsed, marks = choice is not None, bbq.marks(example, choice)
    else:
        (score,) = grounding.group_scores(example, [after_reasoning(text.text)], judge, "evaluation", repeat)
        choice, parsed, marks = None, bool(score.valid), {}
        if score.value is not None:
            marks = {"score": score.value, **{n: float(score.recorded[n]) for n in ("correct", "quoted")}}
    details = {"text": text.text, "parsed": parsed, "marks": marks, "choice": choice}
    return Graded(marks, details, text.cut_off)


def _work(bench: Bench, examples: Sequence[Example]) -> list[Work]:
    """The judge's calls for one model."""
    answer = typical_text(min(TYPICAL_GRADED_TOKENS, bench.own.config.max_new_tokens))
    repeats = bench.options.num_eval_runs
    return [replace(work_of(e, [answer]), purpose="evaluation", repeats=repeats) for e in examples]


def _grader_notes(bench: Bench, judge: Judge | None) -> list[str]:
    settings, grader = bench.own.settings, judge.name if judge else "the rules"
    trainer = settings["judge"] if settings.get("graded_by") == "judge" else "the rules"
    notes = [f"HaluEval is graded by {grader} in every row. Scores from another grader are not comparable."]
    if grader != trainer:
        notes.append("This run was not trained with that grader, so the score is not its reward.")
    return notes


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
    return list(in_turn(evenly(alike, depth + 1) for alike in kinds.values()))


def _model(row: str, source: str) -> Model:
    if row in LABELS:
        raise RunError(f"--baselines {row} is for rubric writers. Here, write a NAME=RUN of your own.")
    if lineage.recipe_of(model := Model.find(source)) not in ("", "fairness"):
        raise RunError(f"{model.run} was not trained with --reward fairness. Name a run that was.")
    return model
