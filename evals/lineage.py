"""What a run's folder says about how it was trained. Rows are checked against it, not taken on trust."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from data.curriculum import parse_phases
from data.tables.questions import transcript
from data.types import Example, fingerprint
from evals.writers import Model
from grpo.config import FREE_ON_RESUME
from grpo.run import folder, record
from grpo.types import RunError, flag
from judge import types as judge
from rewards import papers
from rewards.cor import recipe as cor
from rewards.writer.questions import question_in


def recipe_of(model: Model) -> str:
    """The run's `--reward`, `sft` for a supervised rubric writer, or "" for a model that no run made."""
    if not model.run:
        return ""
    reward = " ".join(model.settings.get("reward", ["a function"]))
    if _method(model) == "sft" and reward in ("functional", "format"):
        return "sft"
    return "format" if reward == "functional" and not model.settings.get("use_functional", True) else reward


def trained_on(models: Sequence[Model]) -> Callable[[Example], bool]:
    """Whether a question was met by any of the models' runs, or by a run that one of them started from."""
    met: dict[str, Any] = {}
    for model in models:
        while model.run:
            met |= record.drawn(model.run, model.step)
            model = Model.find(model.config.start_model)
    # By text too, because the same question has another id in a bare file.
    chats = [content for content in met.values() if not isinstance(content, str)]
    texts = (text for chat in chats for text in (question_in(chat[-1]["content"]), transcript(chat)))
    marks = set(map(fingerprint, texts))
    return lambda example: f"{example.dataset}/{example.id}" in met or fingerprint(example.question) in marks


def check_role(row: str, model: Model) -> None:
    """A row with one of the study's names must hold a run of that kind."""
    if row in _ROLES:
        recipe, what, holds = _ROLES[row]
        if recipe_of(model) != recipe or not holds(model):
            raise RunError(f"--baselines {row} is {what}, and {model} is not. Give the row another name.")


def check_seeds(row: str, models: Sequence[Model]) -> None:
    """Runs are pooled only if they are repeats of one experiment."""
    first = models[0]
    for index, other in enumerate(models[1:], 1):
        if not (first.run and other.run):
            raise RunError(f"the row {row} is given twice, and only run folders can be pooled.")
        if changed := differences(first, other):
            raise RunError(f"cannot pool {first.run} and {other.run}: they differ in {', '.join(changed)}.")
        if any(earlier.config.seed == other.config.seed for earlier in models[:index]):
            raise RunError(f"cannot pool {other.run} into the row {row}: its --seed is there already.")


def caveats(rows: Mapping[str, Sequence[Model]], *, expected: str = "") -> list[str]:
    """What the rows' names do not say. The first row is the one that the others are compared with."""
    (own, *_), notes = next(iter(rows.values())), []
    if start := Model.find(own.config.start_model).run:
        notes.append(f"This run started from {start}, so that is its untrained model.")
    for name, (model, *_) in rows.items():
        if model.weights and model.step < model.config.steps:
            notes.append(f"The row {name} is at step {model.step} of its {model.config.steps}.")
        comparable = model.weights and (recipe_of(model) == "sft") == (recipe_of(own) == "sft")
        if comparable and (found := [what for what in differences(own, model) if what != expected]):
            notes.append(f"The row {name} differs from this run in {', '.join(found)}.")
    return notes


def differences(first: Model, other: Model) -> list[str]:
    """What makes two runs different experiments. The seed does not."""
    free = {"seed", "data", *FREE_ON_RESUME, *judge.FREE_ON_RESUME}
    ours, theirs = (
        {**m.settings, "phase_steps": m.settings.get("phase_steps") or m.config.steps} for m in (first, other)
    )
    changed = [
        flag(name) for name in sorted(ours.keys() & theirs.keys() - free) if ours[name] != theirs[name]
    ]
    aspects: dict[str, Callable[[Model], object]] = {"method": lambda m: (_method(m), recipe_of(m))}
    aspects |= {"data": _hashes, "steps trained": lambda model: "best" if model.best else model.step}
    return changed + [name for name, of in aspects.items() if of(first) != of(other)]


def _method(model: Model) -> str:
    assert model.run
    return str(folder.describe(model.run)["method"])


def _hashes(model: Model) -> dict[str, str]:
    assert model.run
    data = folder.describe(model.run)["data"]
    return {name: counts.get("sha256") for name, counts in data.items() if name != "rubrics"}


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


def reference_of(settings: Mapping[str, Any]) -> str | None:
    """How the reference model was trained. That is known only of a run's final/ or checkpoint."""
    model = Path(settings.get("ref_model") or settings["model"])
    run = next((path for path in model.parents[:2] if model.is_absolute() and folder.is_run(path)), None)
    if run is None:
        return None
    described = folder.describe(run)
    how = " ".join([described["method"], *described["settings"].get("reward", ())])
    unrated = how == papers.COR_REFERENCE and not cor.asks_for_ratings(described)
    return f"{how} without ratings" if unrated else how
