"""What a run's folder says about how it was trained. Rows are checked against it, not taken on trust."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from data.tables.questions import transcript
from data.types import Example, fingerprint
from evals.config import UNTRAINED
from evals.writers import Model
from grpo.config import FREE_ON_RESUME
from grpo.run import folder, record
from grpo.types import RunError, flag
from judge import types as judge
from rewards.writing import question_in


def recipe_of(model: Model) -> str:
    """The run's `--reward`, `sft` for a supervised rubric writer, or "" for a model not from a run."""
    if not model.run:
        return ""
    reward = " ".join(model.settings.get("reward", ["a function"]))
    if _method(model) == "sft" and reward in ("functional", "format"):
        return "sft"
    return "format" if reward == "functional" and not model.settings.get("use_functional", True) else reward


def ancestry(model: Model) -> Iterator[tuple[Path, Model]]:
    """The model's run, and the runs that it started from."""
    while model.run:
        yield model.run, model
        model = _started_from(model)


def drawn(model: Model) -> Iterator[tuple[str, Any]]:
    """Each (id, prompt) that those runs trained on."""
    for run, trained in ancestry(model):
        yield from record.drawn(run, trained.step).items()


def _started_from(model: Model) -> Model:
    """A checkpoint that has since been pruned still stands for its run up to that step."""
    start = Path(model.start)
    if not start.exists() and start.match("checkpoints/step-*") and folder.is_run(start.parents[1]):
        return replace(Model.find(str(start.parents[1])), step=int(start.name.removeprefix("step-")))
    return Model.find(model.start)


def trained_on(models: Sequence[Model]) -> Callable[[Example], bool]:
    """Whether any of the models was trained on a question."""
    met = [pair for model in models for pair in drawn(model)]
    ids = {name for name, _ in met}
    # By text too, because the same question has another id in a bare file.
    chats = [content for _, content in met if not isinstance(content, str)]
    texts = (text for chat in chats for text in (question_in(chat[-1]["content"]), transcript(chat)))
    marks = set(map(fingerprint, texts))
    return lambda example: example.name in ids or fingerprint(example.question) in marks


def check_seeds(row: str, models: Sequence[Any]) -> None:
    """Runs are pooled only if they are repeats of one experiment."""
    first = models[0]
    for index, other in enumerate(models[1:], 1):
        if not all(isinstance(model, Model) and model.run for model in (first, other)):
            raise RunError(f"the row {row} is given twice, and only run folders can be pooled.")
        if changed := differences(first, other):
            raise RunError(f"cannot pool {first.run} and {other.run}: they differ in {', '.join(changed)}.")
        if any(earlier.config.seed == other.config.seed for earlier in models[:index]):
            raise RunError(f"cannot pool {other.run} into the row {row}: its --seed is there already.")


def caveats(rows: Mapping[str, Sequence[Any]], expected: str) -> list[str]:
    """Notes on how the rows really differ. The first row is the one that the others are compared with."""
    (own, *_), notes = next(iter(rows.values())), []
    if not own.run:
        return []
    if start := _started_from(own).run:
        shown = ", so that is its untrained model" if UNTRAINED in rows else ""
        notes.append(f"This run started from {start}{shown}.")
    for name, (model, *_) in rows.items():
        if not (isinstance(model, Model) and model.weights):
            continue
        if model.step < model.config.steps:
            notes.append(f"The row {name} is at step {model.step} of its {model.config.steps}.")
        comparable = (recipe_of(model) == "sft") == (recipe_of(own) == "sft")
        if comparable and (found := [what for what in differences(own, model) if what != expected]):
            notes.append(f"The row {name} differs from this run in {', '.join(found)}.")
    return notes


def differences(first: Model, other: Model) -> list[str]:
    """What makes two runs different experiments. The seed does not."""
    free = {"seed", "data", *FREE_ON_RESUME, *judge.FREE_ON_RESUME}
    ours, theirs = _settings(first), _settings(other)
    changed = [
        flag(name) for name in sorted(ours.keys() & theirs.keys() - free) if ours[name] != theirs[name]
    ]
    aspects: dict[str, Callable[[Model], object]] = {"method": lambda m: (_method(m), recipe_of(m))}
    aspects |= {"data": _hashes, "steps trained": lambda model: "best" if model.best else model.step}
    return changed + [name for name, of in aspects.items() if of(first) != of(other)]


def _settings(model: Model) -> dict[str, Any]:
    """The run's settings, including those that it did not record because they were unset or are newer."""
    unrecorded = json.loads(json.dumps(asdict(model.config))) | {"tools": [], "env": ""}
    phase_steps = model.settings.get("phase_steps") or model.config.steps
    return unrecorded | model.settings | {"phase_steps": phase_steps}


def _method(model: Model) -> str:
    assert model.run
    return str(folder.describe(model.run)["method"])


def _hashes(model: Model) -> dict[str, str]:
    assert model.run
    data = folder.describe(model.run)["data"]
    return {name: counts.get("sha256") for name, counts in data.items() if name != "rubrics"}
