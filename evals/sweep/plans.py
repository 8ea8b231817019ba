"""Every run of a sweep, checked before the first starts: what is left to do, and what that will cost."""

import io
import json
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, fields, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data.types import DataError
from evals.authoring import Runs
from evals.sweep.grid import Arm
from grpo.config import Config
from grpo.functions import code, maths
from grpo.run import dev_record, folder, origin
from grpo.runtime import cli
from grpo.types import Job, RunError
from judge.types import JudgeError
from rewards.custom import MODEL
from rewards.job import assemble
from rewards.plan import DataConfig

if TYPE_CHECKING:
    from grpo.model.tokens import Codec

MARKS = "arm.json"
"""A file in each arm's folder: the things that a resumed run may change, but an arm's seeds must share."""


@dataclass(frozen=True)
class Planned:
    arm: Arm
    seed: int
    steps: int
    done: int
    finished: bool
    """With its final weights and all of its evaluations."""
    projection: Mapping[str, Any]
    """The judge's work for the steps that are left."""
    recorded: Mapping[str, Any]
    """Its settings, as its config.yaml will hold them."""
    marks: Mapping[str, Any]
    scoring: Mapping[str, Mapping[str, Any]]
    """For `dev` and `training`, all that a score depends on apart from the policy."""
    imports: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    """For each of the user's functions, the files that it imports."""

    @property
    def run(self) -> Path:
        return self.arm.run(self.seed)

    @property
    def settings(self) -> cli.Settings:
        return _settings(self.arm, self.seed)

    def __str__(self) -> str:
        return f"{self.arm.name}, seed {self.seed}"


def plan(arms: Sequence[Arm], seeds: Sequence[int]) -> list[Planned]:
    """Seed by seed, so that a sweep that stops early has whole pairs."""
    with redirect_stdout(io.StringIO()):  # Each run gives its own notes when it starts.
        runs = [_plan(arm, seed) for seed in seeds for arm in arms]
    # Only now, because loading one arm's files may change sys.path for the others.
    runs = [replace(planned, imports=_imports(planned.recorded)) for planned in runs]
    for planned in runs:
        check_marks(planned)
    for one, other in combinations(runs[: len(arms)], 2):
        if one.recorded == other.recorded or one.run == other.run:
            raise RunError(
                f"{one.arm.name} and {other.arm.name} would be the same run. Another flag may override "
                "what is varied, or this --reward may not use it."
            )
    return runs


def check_marks(planned: Planned) -> dict[str, Any]:
    """The arm's marks as they are now. Refuses if it has saved steps that were trained under others."""
    home, marks = planned.arm.folder, {**planned.marks, **_functions(planned.recorded)}
    for name, files in planned.imports.items():
        names = sorted(file.name for file in files)
        marks[f"the list of files that {name} imports"] = _digest(names)
        for own in names:
            marks[f"{own} (which {name} imports)"] = code.of_imports(f for f in files if f.name == own)
    for model in (spec for spec in planned.recorded.get("reward", ()) if spec.startswith(MODEL)):
        if weights := origin.fingerprints({"model": model.removeprefix(MODEL)}):
            marks[f"the weights of {model}"] = weights["model"]
    trained = (folder.steps_done(run) or (run / "final").is_dir() for run in home.glob("seed-*"))
    if not ((home / MARKS).exists() and any(trained)):
        return marks
    try:
        before = dict(json.loads((home / MARKS).read_bytes()))
    except (ValueError, TypeError):
        raise RunError(f"{home / MARKS} is damaged. Remove it.") from None
    if changed := [name for name, now in marks.items() if before.get(name, now) != now]:
        raise RunError(
            f"{' and '.join(changed)} changed since the runs in {home} were trained. Undo that, or use a "
            f"new --out, or remove that folder to train them again. To continue anyway, remove its {MARKS}."
        )
    return before | marks


def write_marks(planned: Planned) -> None:
    folder.write_whole(planned.arm.folder / MARKS, json.dumps(check_marks(planned), indent=1))


def _settings(arm: Arm, seed: int) -> cli.Settings:
    return arm.settings | {"seed": seed, "out": str(arm.run(seed)), "resume": folder.is_run(arm.run(seed))}


def _plan(arm: Arm, seed: int) -> Planned:
    run = arm.run(seed)
    try:
        job, codec = assemble(_settings(arm, seed), Runs(arm.settings.get("cache_dir", "")))
        maths.check(job, codec.config)
        if ended := (run / "final").is_dir() and folder.earlier_final(run) is None:
            folder.check_same_experiment(run, codec.config, job)  # Its checkpoints may have been deleted.
        else:
            folder.check_out(codec.config, job)
        if not arm.settings.get("dry_run"):
            _check_machine(codec)
    except (RunError, DataError, JudgeError) as error:
        raise RunError(f"{arm.name}: {error}") from None
    config = codec.config
    done = folder.describe(run)["settings"]["steps"] if ended else folder.steps_done(run)
    finished = ended and done == config.steps and not dev_record.due(config, run, done)
    marks: dict[str, Any] = {"--steps": config.steps}
    if job.name != "custom":  # Of the user's own files, only what a function uses counts.
        marks["the scorer"] = job.about.scorer
    if config.eval_every:
        asked = [(prompt.content, prompt.turns or prompt.target, prompt.info) for prompt in job.task.dev]
        marks["the dev evaluation"] = _digest([asked, config.eval_temperature, config.eval_tokens])
    projection = {} if finished else dict(job.budget.project(done))
    recorded = folder.settings_of(config, job)
    scoring = _scoring(job, config)
    return Planned(arm, seed, config.steps, done, finished, projection, recorded, marks, scoring)


def _check_machine(codec: "Codec") -> None:
    import torch

    from grpo.model import assemble
    from grpo.run import trackers
    from grpo.runtime import gpu
    from grpo.runtime.world import World

    gpu.check_usable(debug=codec.config.debug)
    assemble.check(codec, World(device=torch.device("cuda" if torch.cuda.is_available() else "cpu")))
    trackers.check(codec.config)


def _scoring(job: Job, config: Config) -> dict[str, dict[str, Any]]:
    own = {"method": job.method, **job.about.settings}
    drawing = {spec.name for spec in fields(DataConfig)} - {"columns"}
    # A policy's dev answers are graded under the data set's rubrics, whichever it is trained on.
    dev = {name: value for name, value in own.items() if name not in {*drawing, "rubrics", "unseen_by"}}
    data = {name: counts.get("sha256") for name, counts in job.about.data.items()}
    asked = job.about.tuning.get("eval_data"), [prompt.id for prompt in job.task.dev]
    # A lower temperature scores higher, even if nothing was learned.
    sampled = {"data": data, "temperature": config.temperature}
    return {"dev": dev | {"eval_data": asked}, "training": own | sampled}


def _functions(settings: Mapping[str, Any]) -> dict[str, str]:
    """For each of the user's functions, a hash of the part of its file that it uses."""
    return {name: _digest(code.named(spec).statements) for name, spec in _specs(settings).items()}


def _imports(settings: Mapping[str, Any]) -> dict[str, Sequence[Path]]:
    return {name: code.named(spec).imports for name, spec in _specs(settings).items()}


def _specs(settings: Mapping[str, Any]) -> dict[str, str]:
    """Each FILE.py:NAME among the settings, by that name without its folder."""
    values = [one for value in settings.values() for one in (value if isinstance(value, list) else [value])]
    found = {}
    for spec in reversed(dict.fromkeys(map(str, values))):
        if spec.rpartition(":")[0].endswith(".py"):
            name = Path(spec).name
            while name in found:  # Two folders have a file of this name.
                name = f"another {name}"
            found[name] = spec
    return found


def _digest(value: object) -> str:
    return code.digest(json.dumps(value, skipkeys=True, default=lambda other: type(other).__name__))
