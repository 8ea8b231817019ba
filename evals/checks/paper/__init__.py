"""Check the code, the settings and a run's records against the papers: GRPO, CoR and GRubrics.

Without RUN it checks the recipes' defaults, with any train.py flags and --config applied.
The papers' values are our transcription. The exit status is 1 if anything does not match.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from evals.checks.paper import recipes
from evals.checks.paper.equations import check
from evals.checks.paper.records import Audit
from evals.checks.paper.rows import CHOICE, MATCH, MISMATCH, UNCHECKED, Row, show, table, wrapped
from evals.checks.paper.trends import trends_of
from evals.why import with_run_dir
from grpo.config import Config
from grpo.diagnosis.why import text as why_text
from grpo.run.history import History
from grpo.runtime import cli, output
from grpo.types import RunError
from rewards import papers
from rewards.cor.config import CorConfig
from rewards.settings import SETTINGS, resolve

FORMAT = 1
BY_DTYPE = "on if auto is bfloat16"

_USED_BY = {
    "loss.token_objective": "ratio,symmetric clip,KL term,entropy_bonus,importance_cap,kl_penalty,clip_ratio",
    "loss.token_weights": "aggregation",
    "loss.chosen_loss": "loss",
    "estimators.estimate": "advantage",
    "shaping.advantages_of": "divide_by_std,task weights,zero_std,zero_std_threshold",
    "batches.select_rows": "mask_cut_off",
    "pipeline.Rollouts": "num_generations,sample_ahead",
    "cor.recipe.prompt_of": "ask_ratings",
    "cor.score.total_reward": "lambda_intrinsic",
    "cor.score.intrinsic_reward": "self_rating_weight",
    "cor.score.weights_of": ",".join(["dimensions", *(f"weight of {d}" for d in papers.COR_DIMENSIONS)]),
    "functional.functional_score": "use_functional,info_value term,defense_penalty term,length_penalty term,"
    "lambda_info,lambda_defense",
    "writer.questions.Questions": "use_contrastive,contrastive_share",
    "curriculum.Curriculum": "verifiable shares,phase lengths",
    "gold.Gold": "num_evals",
}
FUNCTIONS = {name: function for function, names in _USED_BY.items() for name in names.split(",")}


@dataclass(frozen=True, kw_only=True)
class PaperConfig:
    """Paper check"""

    run_dir: str = ""
    """The same as RUN."""
    config: str = ""
    """Check the settings of a preset or a YAML file."""
    output: str = ""
    """A .json, .csv, .md or .tex file for the results."""


def command(arguments: Sequence[str]) -> None:
    options, flags = _read(arguments)
    if options.output:
        output.check(options.output)
    history = _history(options.run_dir, flags) if options.run_dir else None
    if history:
        settings = history.settings(SETTINGS) | asdict(history.config)
        audit = Audit(history, settings)
        sections = _sections([settings | {"importance_cap": audit.weight_cap}])
        sections["The run's records"], trends = audit.rows(), [trends_of(audit.series)]
    else:
        sections, trends = _sections(_planned(flags)), []

    for title, rows in sections.items():
        show(title, rows)
    for trend in trends:
        why_text.show(trend)
    counts = Counter(row.verdict for rows in sections.values() for row in rows)
    wrapped("")
    for title, row in ((title, row) for title, rows in sections.items() for row in rows):
        if row.verdict == MISMATCH:
            wrapped(f"{MISMATCH} in {title}, {row.name}: {row.detail}")
    said = ", ".join(f"{verdict} {counts[verdict]}" for verdict in (MATCH, CHOICE, UNCHECKED, MISMATCH))
    wrapped(f"Against our transcription of the papers: {said.lower()}.")

    if options.output:
        tables = [table(title, rows) for title, rows in sections.items()] + trends
        results: dict[str, object] = {
            "format": FORMAT,
            "run": options.run_dir or None,
            "passed": not counts[MISMATCH],
        }
        results["rows"] = [{"section": title} | asdict(r) for title, rows in sections.items() for r in rows]
        results["trends"] = audit.series if history else {}
        output.save(options.output, list(map(why_text.made_safe, tables)), results)
        wrapped(f"Saved to {options.output}")
    if counts[MISMATCH]:
        raise SystemExit(1)


def _read(arguments: Sequence[str]) -> tuple[PaperConfig, cli.Settings]:
    """The command's own options, and the training settings among the flags."""
    words = with_run_dir(arguments, "`paper` checks one run. Call it once for each.")
    classes = (PaperConfig,) if {"-h", "--help"} & {*words} else (PaperConfig, *SETTINGS)
    flags = cli.read_flags(classes, words, usage="%(prog)s paper [RUN] [options]", about=__doc__)
    return cli.build(PaperConfig, flags), {n: v for n, v in flags.items() if n not in ("run_dir", "output")}


def _history(run: str, flags: cli.Settings) -> History:
    if flags:
        raise RunError(f"{run} is checked under its own settings. Give a run or training flags, not both.")
    history = History(Path(run).expanduser())
    if history.supervised:
        raise RunError(f"{run} is a supervised run, which has no rewards. Name the GRPO run that follows it.")
    if not history.files:
        raise RunError(f"{run} has recorded no step. To check its settings, give --config {run}/config.yaml.")
    return history


def _planned(flags: cli.Settings) -> list[cli.Settings]:
    """The settings of the recipe that is named, or else of each recipe that has a paper."""
    try:
        found = [resolve(flags)]
    except RunError as error:
        if not str(error).startswith("--reward is missing"):
            raise
        found = [resolve(flags | {"reward": (name,)}) for name in papers.OF_RECIPE]
    if found[0]["method"] == "sft":
        raise RunError(
            f"{flags.get('config', 'that')} is supervised training. Name a GRPO run or its settings."
        )
    configs = [cli.build(Config, settings) for settings in found]
    return [
        settings | asdict(config) | {"model": config.start_model, "importance_cap": _cap(config)}
        for settings, config in zip(found, configs, strict=True)
    ]


def _cap(config: Config) -> object:
    """The cap of the importance weights, as far as the settings tell before a run."""
    in_bfloat16 = replace(config, dtype="bfloat16").weight_cap
    return BY_DTYPE if config.dtype == "auto" and in_bfloat16 != config.weight_cap else config.weight_cap


def _sections(checked: Sequence[cli.Settings]) -> dict[str, list[Row]]:
    from evals.checks.paper import objective  # Late, so that --help does not wait for torch.

    shared = dict.fromkeys(row for settings in checked for row in _settings(papers.GRPO, settings))
    sections = {papers.GRPO: [*map(check, objective.EQUATIONS), *shared]}
    for settings in checked:
        if (paper := papers.paper_of(settings)) == papers.COR:
            assumed = [check(recipes.bounded(cli.build(CorConfig, settings))), _reference(settings)]
            sections[paper] = [*map(check, recipes.COR), *_settings(paper, settings), *assumed]
        elif paper == papers.GRUBRICS:
            sections[paper] = [*map(check, recipes.GRUBRICS), *_settings(paper, settings)]
    return sections


def _settings(paper: str, settings: cli.Settings) -> list[Row]:
    rows = []
    for setting in papers.compare(paper, settings):
        chosen = setting.paper is papers.OPEN
        theirs, ours = "open" if chosen else papers.worded(setting.paper), papers.worded(setting.ours)
        verdict = CHOICE if chosen else MISMATCH if setting.departs else MATCH
        if setting.ours == BY_DTYPE:
            verdict = UNCHECKED
        detail = f"it is {ours}, and the paper has {theirs}." if verdict == MISMATCH else ""
        function = FUNCTIONS.get(setting.name, "-")
        rows.append(Row("setting", setting.name, theirs, ours, function, verdict, detail))
    return rows


def _reference(settings: cli.Settings) -> Row:
    how = papers.reference_of(settings)
    verdict = UNCHECKED if how is None else MATCH if how == papers.COR_REFERENCE else MISMATCH
    detail = f"it was trained by {how}, not by sft cor on rated data." if verdict == MISMATCH else ""
    due, ours, function = "supervised on rated data", how or "origin unknown", "assemble.load_reference"
    return Row("assumption", "reference model", due, ours, function, verdict, detail)
