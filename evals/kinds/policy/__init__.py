"""Policies: answering models under the data set's own rubrics, whatever rubrics they were trained on.

With more than one policy, the alignment of each one's source of rubrics is measured too.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from data.tables import rubric_file
from data.types import Example
from evals import lineage, pipeline
from evals.bench import Bench, fits_all
from evals.compare import Graded, Question, Summary, separately
from evals.config import RUN, UNTRAINED
from evals.kinds import writer
from evals.kinds.policy import figures
from evals.kinds.policy.healthbench import example_scores
from evals.kinds.writer.sources import Rows, Source
from evals.pipeline import Evaluation
from evals.writers import Model, run_at
from grpo.run import folder
from grpo.types import RunError
from judge.author import Author
from judge.grading import Judge
from judge.spend.projection import Work, typical_text
from judge.types import Text
from rewards.rubric.recipe import TYPICAL_ANSWER_TOKENS, answer_of, answer_prompt
from rewards.rubric.source import KEPT, is_author, is_file


def plan(bench: Bench) -> Evaluation:
    rows, datasets = bench.answering(_policy), bench.datasets()
    models = [model for row in rows.values() for model in row]
    pools, fits = bench.unseen(datasets, models), fits_all(models)
    usable = pools.without(
        lambda e: "without a rubric" if e.rubric is None else not fits(answer_prompt(e)) and "prompt too long"
    )
    examples = usable.take(bench.options.limit)

    trained = [name for name in rows if name != UNTRAINED]
    found = {name: _source(rows[name][0], bench, examples) for name in trained if len(trained) > 1}
    writers: Rows = {name: [source] for name, source in found.items() if source}
    sources = writer.of_rows(bench, writers, datasets) if found else None
    lacking = [
        f"The row {name} has no alignment: its file has changed, or lacks these questions."
        for name, source in found.items()
        if not source
    ]
    paid_by = bench.own.settings["rubrics"]
    return Evaluation(
        kind="policies",
        rows=rows,
        labels={RUN: "this run" + f": {paid_by}" * (paid_by in ("human", "random")), UNTRAINED: "untrained"},
        pools=pools,
        work=[*_work(bench, examples) * len(models), *(sources.work or () if sources else ())],
        questions=lambda: [Question(example, {"rubric": str(example.rubric)}) for example in examples],
        write=lambda model, asked: bench.write(model, map(answer_prompt, asked)),
        grade=partial(_grade, bench.judge),
        threads=bench.judging.judge_concurrency,
        compare=separately(figures.summarise),
        finish=lambda results: _with_alignment(results["datasets"], sources) | bench.judged(),
        tables=figures.tables,
        notes=[*writer.notes(bench.judge, writers), *lacking],
        varied="--rubrics",
        plot=figures.plot,
    )


def _grade(judge: Judge, question: Question, text: Text, repeat: int) -> Graded:
    """Each answer is graded alone, so that a policy's score does not depend on the other rows."""
    example, shown = question.example, answer_of(text.text)
    assert example.rubric is not None
    graded = judge.verdicts(example.question, [shown], example.rubric, "evaluation", repeat)
    verdicts = graded[0] if graded else None
    marks = example_scores(example, verdicts) if verdicts else {}
    return Graded(marks, {"text": text.text, "verdicts": verdicts}, text.cut_off)


def _work(bench: Bench, examples: Sequence[Example]) -> list[Work]:
    """For one model."""
    answer = typical_text(min(TYPICAL_ANSWER_TOKENS, bench.own.config.max_new_tokens))
    grading = partial(Work.grading, purpose="evaluation", repeats=bench.options.num_eval_runs)
    return [grading(e.question, [answer], e.rubric.texts) for e in examples if e.rubric]


def _with_alignment(datasets: dict[str, Summary], sources: Evaluation | None) -> Summary:
    """Evaluate the sources as rubric writers, and put each one's alignment into its policy's row."""
    found: Summary = {"datasets": {}, "questions": []}
    if sources:
        found = pipeline.measure(sources, sources.questions() if sources.rows else [])
    for name, summary in datasets.items():
        summary["sources"] = aligned = found["datasets"].get(name)
        for row in summary["rows"].keys() & aligned["rows"].keys() if aligned else ():
            summary["rows"][row]["alignment"] = aligned["rows"][row]["alignment"]
    return {"datasets": datasets, "source_questions": found["questions"]}


def _policy(row: str, source: str) -> Model:
    if lineage.recipe_of(model := run_at(source)) != "rubric":
        raise RunError(f"{model.run} is not a policy: it was not trained with --reward rubric.")
    if row in ("human", "random") and model.settings["rubrics"] != row:
        raise RunError(f"--baselines {row}: {model.run} was not trained with --rubrics {row}.")
    return model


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
    model = Model.find(file.writer)
    if model.run and model.step != file.step:  # It has been trained further since.
        model = Model.find(model.run, file.step)
    # Under its own length limits, as in the policy's training.
    return model.under(rollout=bench.options.rollout, tensor_parallel=bench.options.tensor_parallel)
