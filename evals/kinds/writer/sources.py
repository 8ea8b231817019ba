"""Where each row's rubrics come from: a model, an API, a file, or a rule such as the two controls."""

import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path

from data.curriculum import parse_phases
from data.tables import rubric_file
from data.tables.rubric_file import RubricFile
from data.types import Example
from evals import lineage
from evals.bench import Bench
from evals.config import LABELS, RUN, UNTRAINED, USUAL
from evals.pools import Pools
from evals.writers import Model
from grpo.run import folder
from grpo.types import RunError
from judge.author import Author
from judge.rubric import Rubric
from judge.types import Text
from rewards.generic import random_rubric
from rewards.rubric.source import is_author, is_file
from rewards.writing import writer_chats, writer_prompt

Source = Model | Author | RubricFile | str
"""A string is a rule: B0, B3, length or other."""
Rows = dict[str, list[Source]]
Draft = Rubric | Text | list[float] | None
"""A rubric that is given, a text that was written, the length control's scores, or None if writing failed."""


def rows_of(bench: Bench) -> Rows:
    rows: Rows = {RUN: list(bench.seeds)}
    for name, given in bench.options.named_baselines(USUAL).items():
        rows[name] = [_source(bench, name, source) for source in given]
    for name, sources in rows.items():
        for model in (source for source in sources if isinstance(source, Model)):
            _check_role(name, model)
        lineage.check_seeds(name, sources)
    return {name: [bench.held(s) if isinstance(s, Model) else s for s in row] for name, row in rows.items()}


def write(
    bench: Bench, pools: Pools, source: Source, examples: Sequence[Example]
) -> Sequence[Sequence[Draft]]:
    """[question][repeat]; empty where the row does not apply, as B0 to a set without rubrics."""
    config, repeats = bench.own.config, bench.options.num_eval_runs
    if isinstance(source, Model):
        return bench.write(source, map(writer_prompt, examples))
    if isinstance(source, Author):
        written = source.write(writer_chats(examples), config.max_new_tokens, "baseline")
        return [[text] * repeats for text in written]
    if isinstance(source, RubricFile):
        return [[Text(source.text_for(example) or "")] * repeats for example in examples]
    if source == "length":
        return [[_length_scores(example)] for example in examples]
    rules: dict[str, Callable[[Example], Rubric | None]] = {
        "B0": lambda example: example.rubric,
        "B3": lambda example: random_rubric(example, config.seed),
        "other": lambda example: other_rubric(example, pools.examples[example.dataset], config.seed),
    }
    return [[rubric] * repeats if rubric else [] for rubric in map(rules[source], examples)]


def other_rubric(example: Example, peers: Sequence[Example], seed: int) -> Rubric | None:
    """Control: the rubric of another question of the same data set and split."""
    others = [peer.rubric for peer in peers if peer.rubric and peer.question != example.question]
    return random.Random(f"other/{seed}/{example.id}").choice(others) if others else None


def _length_scores(example: Example) -> list[float]:
    """Control: the longer answer is the better one. Scaled so that the longest scores 1."""
    longest = max(1, *map(len, example.answers))
    return [len(answer) / longest for answer in example.answers]


def _source(bench: Bench, row: str, source: str) -> Source:
    if row in USUAL:
        return bench.own.untrained() if row == UNTRAINED else row
    if row == "B1":
        return Author(source or "judge", bench.judge)
    path = Path(source).expanduser()
    if row in LABELS and not path.is_dir():
        raise RunError(f"--baselines {row}={source}: there is no such run folder.")
    if is_author(source):
        return Author(source, bench.judge)
    return rubric_file.read(path) if is_file(source) else Model.find(source)


def _check_role(row: str, model: Model) -> None:
    """A row with one of the study's names must hold a run of that kind."""
    if (trained := lineage.recipe_of(model)) not in ("", "functional", "format", "sft"):
        raise RunError(f"{model.run} writes no rubrics: it was trained on {trained}.")
    if row in _ROLES:
        recipe, what, holds = _ROLES[row]
        if trained != recipe or not holds(model):
            raise RunError(f"--baselines {row} is {what}, and {model} is not. Give the row another name.")


def _tasks(model: Model) -> set[str]:
    assert model.run
    files = (path for step, path in folder.group_files(model.run).items() if step <= model.step)
    return {json.loads(line)["task"] for path in files for line in path.read_bytes().splitlines()}


def _one_even_phase(model: Model) -> bool:
    return {phase.verifiable for phase in parse_phases(model.settings["phases"])} == {0.5}


def _no_excerpts(model: Model) -> bool:
    return not (model.settings["use_contrastive"] and model.settings["contrastive_share"])


_ROLES: dict[str, tuple[str, str, Callable[[Model], bool]]] = {
    "B4": ("format", "a run with --reward format", lambda _: True),
    "B5": ("functional", "a run on questions with a key alone", lambda m: _tasks(m) == {"verifiable"}),
    "B6": ("functional", "a run on open questions alone", lambda m: _tasks(m) == {"open"}),
    "B7": ("sft", "a run of train.py sft", lambda _: True),
    "A1": ("functional", "a run with --use-contrastive off", _no_excerpts),
    "A2": ("functional", "a run with --lambda-info 0", lambda m: not m.settings["lambda_info"]),
    "A3": ("functional", "a run with --lambda-defense 0", lambda m: not m.settings["lambda_defense"]),
    "A4": ("functional", "a run with --phases 0.5:0.5:1.0", _one_even_phase),
}
