"""Say why RUN (by default the latest) is not learning. It needs no model, and the run may still be going.

Add train.py's reward or advantage flags, such as --zero-std-threshold 0.001, --normaliser none or
--lambda-info 0.5, to replay the recorded groups under them. Flags that cannot be replayed are listed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from grpo.diagnosis import replay
from grpo.diagnosis.hints import Hints
from grpo.diagnosis.sums import Weights
from grpo.diagnosis.terminal import safe
from grpo.diagnosis.why import tokens, views
from grpo.diagnosis.why.text import made_safe
from grpo.functions import maths
from grpo.run import folder
from grpo.run.history import History
from grpo.runtime import cli, output
from grpo.runtime.display import say
from grpo.types import RunError
from rewards import custom, recipes
from rewards.settings import SETTINGS

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class WhyConfig:
    """Diagnosis"""

    run_dir: str = ""
    """The same as RUN."""
    step: int | None = None
    """Look at this step alone, and trace its first dead group through every stage."""
    slot: int | None = None
    """Trace this group of --step, or of the last step; slots count from 0."""
    tokens: bool = False
    """Also show each token of the traced group: log-probs, ratio, clip, KL, entropy, share of the loss."""
    config: str = ""
    """Replay under the settings of a preset or a YAML file."""
    output: str = ""
    """A .json, .csv, .md or .tex file for the results."""


def command(arguments: Sequence[str], presets: Path) -> None:
    options, flags = _read(arguments)
    preset = presets / f"{options.config}.yaml"
    file = preset if preset.is_file() else Path(options.config).expanduser()
    given = (cli.read_yaml(SETTINGS, file) if options.config else {}) | flags
    history = History(Path(options.run_dir).expanduser() if options.run_dir else folder.latest(), hints_of)
    step, slot = _place(options, history)
    if options.output:
        output.check(options.output)

    results = {"format": FORMAT, "run": str(history.run), "step": step}
    page = views.Page(history, results, Weights.of(history.description["settings"], history.hints))
    if given or options.config:
        if options.tokens:
            raise RunError("--tokens shows what the trainer computed, which no replay has. Leave one out.")
        if history.supervised or not history.files:
            reason = "is a supervised run" if history.supervised else "has recorded no group"
            raise RunError(f"{history.run} {reason}, so there is nothing to replay. Leave the settings out.")
        again = plan(history, given)
        if again.changed:
            settings = history.description["settings"] | {n: now for n, (_, now) in again.changed.items()}
            page.weights = Weights.of(settings, Hints.read(hints_of(settings)))
        views.replayed(page, again, step, slot)
    elif not history.files:
        views.empty(page)
    elif history.supervised:
        views.supervised(page, step, slot)
    elif step is None:
        views.whole_run(page)
    else:
        views.one_step(page, step, slot)
    if options.tokens:
        for record in page.results["groups"]:
            tables, figures = tokens.show(history, record, exact=options.output.lower().endswith(".csv"))
            page.tables += tables
            record |= figures
    if options.output:
        output.save(options.output, list(map(made_safe, page.tables)), page.results)
        say(safe(f"Saved to {options.output}"))


def hints_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What the run's recipe tells the diagnosis."""
    recipe = recipes.of_run(settings)
    if not recipe:
        return {}
    classes = [recipe.settings] if recipe.settings else []
    names = {spec.name for cls in classes for spec in fields(cls)}
    stored = {name: value for name, value in folder.with_earlier(classes, settings).items() if name in names}
    own = cli.build(classes[0], cli.convert(classes, stored, "config.yaml: {}".format)) if classes else None
    return {"targets": recipe.targets, "parts": recipe.hints(own)}


def plan(history: History, given: cli.Settings) -> replay.Replay:
    """A replay that knows the run's recipe, if this release has it."""
    before = asdict(history.config) | history.settings(SETTINGS)
    recipe: Any = recipes.of_run(before)

    def rescorer(settings: cli.Settings) -> replay.Rescore:
        own = cli.build(recipe.settings, settings)
        if recipe is custom.RECIPE:
            return replay.reweighted(own.reward_weights)
        return lambda parts, text: recipe.rescore(parts, text, own)

    found = replay.plan(before, given, recipe.replayable if recipe else (), rescorer)
    edited = "advantage" not in found.changed and not maths.is_as_trained("advantage", history.description)
    return replace(found, edited=edited)


def with_run_dir(arguments: Sequence[str], too_many: str) -> list[str]:
    """The arguments, with a bare RUN spelled as --run-dir."""
    words = list(arguments)
    for index, word in enumerate(arguments):
        after_flag = arguments[index - 1].startswith("-") and arguments[index - 1] != "--tokens"
        is_value = index and (after_flag or not folder.is_run(Path(word)))
        if not (word.startswith("-") or is_value):
            words[index] = f"--run-dir={word}"
    if sum(word.replace("_", "-").startswith("--run-dir") for word in words) > 1:
        raise RunError(too_many)
    return words


def _read(arguments: Sequence[str]) -> tuple[WhyConfig, cli.Settings]:
    """The command's own options, and the training settings among the flags."""
    words = with_run_dir(arguments, "`why` reads one run. To compare several, use `eval.py report`.")
    classes = (WhyConfig,) if {"-h", "--help"} & {*words} else (WhyConfig, *SETTINGS)
    flags = cli.read_flags(classes, words, usage="%(prog)s why [RUN] [options]", about=__doc__)
    options = cli.build(WhyConfig, flags)
    return options, {name: value for name, value in flags.items() if name not in asdict(options)}


def _place(options: WhyConfig, history: History) -> tuple[int | None, int | None]:
    if options.step is None and options.slot is None and not options.tokens:
        return None, None
    step = max(history.files, default=1) if options.step is None else options.step
    slots = [record["slot"] for record in history.step(step)]
    if options.slot is not None and options.slot not in slots:
        raise RunError(f"--slot is {options.slot}: step {step} has slots {min(slots)} to {max(slots)}.")
    return step, options.slot
