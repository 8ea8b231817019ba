"""From graded replies to the figures and tables of an evaluation by key."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean

from data.types import Example
from evals import calibration
from evals.baselines import RUN
from evals.benchmark_stats import difference, pass_at, share
from evals.stats import Estimate, holm, paired_p
from evals.table import Summary, title
from grpo.runtime.output import Cell, PValue, Table


@dataclass(frozen=True)
class Reply(calibration.Rated):
    text: str
    answer: str | None
    cut_off: bool
    timed_out: bool
    member: int = 0
    """Which of the row's pooled runs wrote it."""


@dataclass(frozen=True)
class Asked:
    example: Example
    trained_on: list[str]
    """The rows that met it in training."""
    rows: dict[str, list[Reply]] = field(default_factory=dict)


def summarise(datasets: Mapping[str, Sequence[Asked]], ks: Sequence[int], rating: bool) -> dict[str, Summary]:
    """All comparisons, over data sets, rows and k, are one family of tests."""
    found: dict[str, Summary] = {}
    compared = []
    for name, questions in datasets.items():
        values = {(r, k): [_passes(q.rows[r], k) for q in questions] for r in questions[0].rows for k in ks}
        rows = {row: _counts(questions, row, rating) for row in questions[0].rows}
        for (row, k), own in values.items():
            entry: Summary = {"value": asdict(share(own))}
            rows[row]["pass_at"][str(k)] = entry
            if row != RUN:
                gaps = [a - b for a, b in zip(values[RUN, k], own, strict=True)]
                compared.append(entry)
                entry.update(_compare(gaps))
        found[name] = {"questions": len(questions), "rows": rows}
    for place, corrected in holm({place: entry["p"] for place, entry in enumerate(compared)}).items():
        compared[place]["p_holm"] = corrected
    return found


def _passes(replies: Sequence[Reply], k: int) -> float:
    members = defaultdict(list)
    for reply in replies:
        members[reply.member].append(reply.correct)
    return fmean(pass_at(k, len(own), sum(own)) for own in members.values())


def _compare(gaps: Sequence[float]) -> Summary:
    counts = {"wins": sum(gap > 1e-9 for gap in gaps), "losses": sum(gap < -1e-9 for gap in gaps)}
    return counts | {"difference": asdict(difference(gaps)), "p": paired_p(gaps)}


def _counts(questions: Sequence[Asked], row: str, rating: bool) -> Summary:
    replies = [reply for question in questions for reply in question.rows[row]]
    return {
        "pass_at": {},
        "replies": len(replies),
        "right": sum(reply.correct for reply in replies),
        "cut_off": sum(reply.cut_off for reply in replies),
        "no_answer": sum(reply.answer is None for reply in replies),
        "timed_out": sum(reply.timed_out for reply in replies),
        "trained_on": sum(row in question.trained_on for question in questions),
        "calibration": calibration.summarise(replies) if rating else None,
    }


def tables(name: str, summary: Summary, greedy: bool) -> list[Table]:
    def measure(k: str) -> str:
        return "accuracy" if greedy else f"pass@{k}"

    def percent(estimate: Mapping[str, float]) -> Estimate:
        return Estimate(**{part: 100 * value for part, value in estimate.items()})

    rows = list(summary["rows"].values())
    counts = ("right", "replies", "cut_off", "no_answer")
    header = [
        "model",
        *(f"{measure(k)} %" for k in rows[0]["pass_at"]),
        *(c.replace("_", " ") for c in counts),
    ]
    lines = [
        [row["label"], *(percent(e["value"]) for e in row["pass_at"].values()), *(row[c] for c in counts)]
        for row in rows
    ]
    facts = {
        "trained_on": "of these questions were in its training, and are counted in its figures",
        "timed_out": "answers were too large to check, and count as wrong",
    }
    notes = [f"{row['label']}: {row[key]} {fact}." for row in rows for key, fact in facts.items() if row[key]]
    found = [Table(title(name, summary), header, lines, notes)]

    pairs: list[list[Cell]] = [
        [
            f"{row['label']}, {measure(k)}",
            percent(e["difference"]),
            e["wins"],
            e["losses"],
            PValue(e["p_holm"]),
        ]
        for row in rows[1:]
        for k, e in row["pass_at"].items()
    ]
    if pairs:
        header = ["against", "difference, points", "wins", "losses", "p (Holm)"]
        found.append(Table(f"{name}: {rows[0]['label']} minus each row", header, pairs))
    if rows[0]["calibration"]:
        keys = ("share_rated", "rating_error", "ece", "brier", "brier_constant")
        header = ["model", "share rated", "|rating - r_d|", "ECE", "Brier", "Brier of a constant"]
        lines = [[row["label"], *(row["calibration"][key] for key in keys)] for row in rows]
        found.append(Table(f"{name}: calibration of the self-ratings", header, lines))
    return found
