"""Check a judge against labelled verdicts: HealthBench's physicians, a stronger grader's, or your own."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from data.sets import healthbench
from data.types import DataError
from evals.checks.agreement import labels, replies, report
from evals.checks.agreement.labels import Sheet
from evals.checks.agreement.report import Said
from evals.config import require_counts
from evals.pipeline import each
from evals.run import admit, deliver, show_plan
from grpo.runtime import cli, output
from grpo.types import RunError, flag
from judge.grading import Judge
from judge.spend.projection import Work
from judge.types import JudgeConfig, JudgeError

FORMAT = 1
DEFAULT_LIMIT = 200


@dataclass(frozen=True, kw_only=True)
class AgreementConfig:
    """Judge check"""

    data: tuple[str, ...] = ()
    """Files of labelled verdicts. If unset: HealthBench's meta_eval from the Hub."""
    replies: str = ""
    """Score this file of stored grader replies, and call no judge."""
    limit: int | None = None
    """At most this many questions. If unset: 200, or all with --replies."""
    num_eval_runs: int = 3
    """How many times to grade each question, to measure the judge's own noise."""
    dry_run: bool = False
    """Print the counts and the projected cost, and call no judge."""
    output: str = ""
    """A .json, .csv, .md or .tex file for the results."""

    def __post_init__(self) -> None:
        require_counts(self, "limit", "num_eval_runs")


def command(arguments: Sequence[str]) -> None:
    usage = "%(prog)s judge [--data FILE...] [options]"
    flags = cli.read_flags((AgreementConfig, JudgeConfig), arguments, usage=usage, about=__doc__)
    options = cli.build(AgreementConfig, flags)
    if options.replies and (given := [name for name in ("judge", "dry_run") if flags.get(name)]):
        raise RunError(f"--replies calls no judge, so it does not go with {flag(given[0])}. Give one.")
    config = cli.build(JudgeConfig, flags)
    judge = None if options.replies else Judge(config, dry=options.dry_run)
    if options.output and not options.dry_run:
        output.check(options.output)

    paths = [Path(name).expanduser() for name in options.data] or [_meta_eval()]
    every = labels.read(paths)
    questions = every[: options.limit or (DEFAULT_LIMIT if judge else None)]
    sheets = [sheet for question in questions for sheet in question]
    cases = [case for sheet in sheets for case in sheet.cases.values()]
    data = {"questions": len(questions), "questions in the files": len(every), "cases": len(cases)}
    data["labels"] = sum(len(case.labels) for case in cases)
    results: dict[str, Any] = {"format": FORMAT, "settings": asdict(options) | asdict(config), "data": data}

    if judge:
        works = [_work(sheet, options.num_eval_runs) for sheet in sheets]
        if options.dry_run:
            return show_plan(judge=judge.name, data=data, projection=judge.project(works).summary())
        admit(judge, works)
        raters, notes = _ask(judge, sheets, options.num_eval_runs, results)
    else:
        raters, counts = replies.read(Path(options.replies).expanduser(), cases)
        results["replies"] = counts
        notes = ["{parsed} of {read} replies parsed; {matched} are about a labelled case.".format(**counts)]

    size = f"{len(questions)} of {len(every)} questions: {len(cases)} cases with {data['labels']} labels."
    tables, figures = report.report(sheets, raters, [size, *notes])
    deliver(tables, results | figures, [options.output], judge, shown=list(map(_folded, tables)))


def _folded(table: output.Table) -> output.Table:
    """For the terminal: HealthBench's categories have names of up to 77 letters."""
    rows = [[textwrap.fill(str(name), 50, subsequent_indent="  "), *cells] for name, *cells in table.rows]
    return replace(table, rows=rows)


def _work(sheet: Sheet, runs: int) -> Work:
    asked = sheet.question, sheet.answers, sheet.rubric.texts
    return Work.grading(*asked, purpose="evaluation", repeats=runs, known=True)


def _ask(
    judge: Judge, sheets: Sequence[Sheet], runs: int, results: dict[str, Any]
) -> tuple[Mapping[str, Said], list[str]]:
    """The judge's verdicts, and notes on them. A sheet counts only if all of its gradings succeed."""
    notes = [f"The judge is {judge.name}, in {judge.config.judge_mode} mode."]
    if judge.backend.deterministic:
        runs = 1
        notes.append("A local judge is deterministic: it has no noise, and grades once.")

    def grade(sheet: Sheet) -> list[Any]:
        asked = sheet.question, sheet.answers, sheet.rubric
        return [judge.verdicts(*asked, "evaluation", run) for run in range(runs)]

    graded = each("labelled answers", grade, sheets, judge.config.judge_concurrency)
    said = {
        case: [verdicts[answer][item] for verdicts in rounds]
        for sheet, rounds in zip(sheets, graded, strict=True)
        if None not in rounds
        for (answer, item), case in sheet.cases.items()
    }
    failed = sum(rounds.count(None) for rounds in graded)
    if not said:
        raise JudgeError(f"{judge.name} graded no question in full. The last failure: {judge.last_failure}.")
    left_out = sum(len(sheet.cases) for sheet in sheets) - len(said)
    notes.append(f"{failed} of {runs * len(sheets)} gradings failed.")
    if failed:
        notes[-1] += f" Their {left_out} cases are in no row. The last failure: {judge.last_failure}."
    results |= {"judge": judge.name, "runs": runs, "failed_gradings": failed, "counters": judge.counters()}
    return {"judge": said}, notes


def _meta_eval() -> Path:
    from huggingface_hub import hf_hub_download

    (name,) = (name for name in healthbench.HUB_FILES[""] if "meta_eval" in name)
    try:
        return Path(hf_hub_download(healthbench.HUB, name, repo_type="dataset"))
    except OSError as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise DataError(
            f"cannot download {healthbench.HUB} from the Hub ({reason}). Give a file with --data."
        ) from error
