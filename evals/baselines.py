"""The rows of a table: their names, where each one's rubrics come from, and the two controls."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data.tables import rubric_file
from data.tables.rubric_file import RubricFile
from data.types import Example
from evals import lineage
from evals.writers import Model
from grpo.types import RunError
from judge.author import Author
from judge.grading import Judge
from judge.rubric import Rubric
from rewards.rubric.source import is_author, is_file

RUN = "run"
LABELS = {
    RUN: "this run",
    "B0": "B0 set's rubric",
    "B1": "B1 API zero-shot",
    "B2": "B2 untrained",
    "B3": "B3 random items",
    "B4": "B4 format only",
    "B5": "B5 verifiable only",
    "B6": "B6 open only",
    "B7": "B7 supervised",
    "A1": "A1 no excerpts",
    "A2": "A2 no info_value",
    "A3": "A3 no defense",
    "A4": "A4 no curriculum",
    "length": "control: length",
    "other": "control: swapped",
}
USUAL = ("B0", "B2", "B3", "length", "other")
RULES = ("B0", "B3", "length", "other")
"""The rows that need no model."""
WRITERS = ("", "functional", "format", "sft")
"""The recipes whose models write rubrics."""

Source = Model | Author | RubricFile | str
"""A string is one of RULES."""
Rows = dict[str, list[Source]]
"""Several sources in a row are the seeds of one experiment."""


def parse(specs: Sequence[str]) -> dict[str, list[str]]:
    """`--baselines NAME[=SOURCE]...` by name. A name that is repeated gets all of its sources."""
    rows: dict[str, list[str]] = {}
    for spec in dict.fromkeys(specs):
        name, equals, source = spec.partition("=")
        if equals and (not (name and source) or name in (RUN, "none", *USUAL)):
            raise RunError(
                f"--baselines {spec}: write NAME=RUN, with B4 to B7, A1 to A4 or a name of your own."
            )
        if not equals and name not in ("B1", "none", *USUAL):
            ways = (
                f"{name}=RUN"
                if name in LABELS.keys() - {RUN}
                else "B0 to B3, length, other, none or NAME=RUN"
            )
            raise RunError(f"--baselines {spec}: write {ways}.")
        if name != "none":
            rows.setdefault(name, []).append(source)
    return rows


def writer_rows(own: Sequence[Model], specs: Sequence[str], judge: Judge) -> Rows:
    rows: Rows = {RUN: list(own)}
    for name, given in parse(specs or USUAL).items():
        if name == "B2":
            rows[name] = [own[0].untrained()]
        elif name in RULES:
            rows[name] = [name]
        elif name == "B1":
            rows[name] = [Author(source or "judge", judge) for source in given]
        else:
            rows[name] = [_source(name, source, judge) for source in given]
    for name, sources in rows.items():
        models = [source for source in sources if isinstance(source, Model)]
        if len(sources) > max(1, len(models)):
            raise RunError(f"the row {name} is given twice, and only run folders can be pooled.")
        for model in models:
            if (recipe := lineage.recipe_of(model)) not in WRITERS:
                raise RunError(f"{model.run} writes no rubrics: it was trained on {recipe}.")
            lineage.check_role(name, model)
        if models:
            lineage.check_seeds(name, models)
    return {
        name: [held_to(own[0], s) if isinstance(s, Model) else s for s in row] for name, row in rows.items()
    }


def name_of(source: Source) -> str:
    if isinstance(source, Author):
        return source.name
    return str(source.path if isinstance(source, RubricFile) else source)


def held_to(first: Model, source: Model) -> Model:
    """Every model in a table writes under the same limits, with the same sampler."""
    names = ("max_new_tokens", "min_new_tokens", "max_prompt_tokens")
    config = replace(source.config, **{name: getattr(first.config, name) for name in names})
    return replace(source, config=config).sampled_by(first.config.rollout, first.config.tensor_parallel)


def other_rubric(example: Example, peers: Sequence[Example], seed: int) -> Rubric | None:
    """Control: the rubric of another question of the same data set and split."""
    others = [peer.rubric for peer in peers if peer.rubric and peer.question != example.question]
    return random.Random(f"other/{seed}/{example.id}").choice(others) if others else None


def length_scores(example: Example) -> list[float]:
    """Control: the longer answer is the better one. Scaled so that the longest scores 1."""
    longest = max(1, *map(len, example.answers))
    return [len(answer) / longest for answer in example.answers]


def _source(row: str, source: str, judge: Judge) -> Source:
    path = Path(source).expanduser()
    if row in LABELS and not path.is_dir():
        raise RunError(f"--baselines {row}={source}: there is no such run folder.")
    if is_author(source):
        return Author(source, judge)
    return rubric_file.read(path) if is_file(source) else Model.find(source)
