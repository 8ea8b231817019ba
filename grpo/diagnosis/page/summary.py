"""All that the page says about one run, from one pass over its groups."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from grpo.diagnosis import verdict
from grpo.diagnosis.diagnose import CAUSES
from grpo.diagnosis.episodes import TROUBLES
from grpo.diagnosis.health import Health
from grpo.diagnosis.page import curves, totals
from grpo.diagnosis.page.sample import Sample
from grpo.diagnosis.survey import Survey
from grpo.diagnosis.verdict.figures import examples
from grpo.run import dev_record
from grpo.run.history import History

BARS = 50
"""Most bars in a cause's chart."""


def summarise(history: History, sample: Sample, points: int) -> dict[str, Any]:
    """The run's figures, with at most `points` on a curve. Its groups go into `sample`."""
    course, evaluations = verdict.Course(history), dev_record.rows(history.run)
    rows = totals.with_spend(history.metrics(), evaluations)
    for step, records in history.steps():
        for record in records:
            sample.add(record)
        course.add(step, records)
    spans = curves.spans({*history.files, *(row["step"] for row in rows)}, points)
    bars = curves.spans(() if history.supervised else history.files, BARS)
    return {
        "about": _about(history, len(rows)),
        "done": len(rows),
        "verdict": _verdict(course.verdict(history)),
        "health": _health_table(course.survey.health),
        "findings": list(course.survey.findings(history.config, rows)),
        "spans": spans,
        "curves": curves.of_run(rows, spans, evaluations, points),
        "cause_spans": bars,
        "causes": list(_causes(course.survey, bars)),
        "spend": totals.spend(rows),
        "time": totals.time(rows),
        "kinds": sample.counts(),
    }


def _causes(survey: Survey, bars: Sequence[curves.Span]) -> Iterator[dict[str, Any]]:
    """How many first draws each cause killed, and when. The commonest comes first."""
    stretches = [survey.between(survey.tallies, first, last + 1) for first, last in bars]
    for name, count in survey.health.causes.most_common():
        tasks = survey.health.tasks_with(name)
        latest = max(
            (survey.latest[task, name] for task in tasks), key=lambda own: (own["step"], own["slot"])
        )
        yield latest | {
            "name": name,
            "meaning": (CAUSES | TROUBLES).get(name, name).capitalize(),
            "count": count,
            "share": count / survey.health.groups,
            "tasks": list(tasks.items()),
            "shares": [dead[name] / groups if groups else None for groups, dead in stretches],
        }


def _about(history: History, done: int) -> list[str]:
    config, rewards = history.config, history.description["settings"].get("reward", [])
    model = Path(config.start_model)
    about = [
        "supervised" if history.supervised else "GRPO",
        ", ".join(Path(reward).name for reward in rewards),
        "/".join(model.parts[-2:]) if model.is_absolute() else config.start_model,
        f"groups recorded for {len(history.files):,} steps" * (len(history.files) != done),
    ]
    return list(filter(None, about))


def _verdict(found: verdict.Verdict) -> dict[str, Any]:
    rows = [{"word": word, "level": verdict.level(word), "text": text} for word, text in found.rows()]
    suspects = [
        {"name": own.name, "step": own.step, "lines": [own.evidence, *examples(own), own.change]}
        for own in found.suspects
    ]
    return {"word": found.word, "window": found.window, "rows": rows, "suspects": suspects}


def _health_table(health: Health) -> dict[str, Any]:
    rows = list(health.rows())
    targets = {name: target for _, _, figures in rows for name, target in figures["targets"].items()}
    columns = [
        {"name": health.targets[name].label, "target": target["target"], "share": name.endswith("_share")}
        for name, target in targets.items()
    ]
    graded = any(figures["correct"] is not None for _, _, figures in rows)

    def cells(figures: Mapping[str, Any]) -> list[tuple[float | None, bool | None]]:
        own = (figures["targets"].get(name, {}) for name in targets)
        return [*((one.get("value"), one.get("met")) for one in own), *[(figures["correct"], None)] * graded]

    return {
        "columns": columns + [{"name": "correct", "target": "", "share": True}] * graded,
        "rows": [
            {"name": stratum or task, "within": bool(stratum), "groups": own["groups"], "figures": cells(own)}
            for task, stratum, own in rows
        ],
    }
