"""Whether a model's ratings of its own reasoning follow the scorers, and whether it is right."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from evals.compare import Summary, labelled
from evals.stats.shares import share

BINS = 10


@dataclass(frozen=True)
class Rated:
    correct: bool
    ratings: Mapping[str, float]
    """0..10, for the dimensions that the reply rated."""
    qualities: Mapping[str, float]
    """The scorers' r_d, 0..1."""

    @property
    def confidence(self) -> float:
        return fmean(self.ratings.values()) / 10

    @property
    def error(self) -> float:
        return fmean(abs(rating / 10 - self.qualities[name]) for name, rating in self.ratings.items())


def summarise(replies: Sequence[Rated]) -> Summary:
    """All figures but the share are of the replies that have a rating."""
    rated = [reply for reply in replies if reply.ratings]
    counts = {"rated": len(rated), "share_rated": len(rated) / len(replies)}
    if not rated:
        return counts | dict.fromkeys(("rating_error", "ece", "brier", "brier_constant")) | {"bins": []}
    groups = defaultdict(list)
    for reply in rated:
        groups[min(int(round(reply.confidence * BINS, 9)), BINS - 1)].append(reply)
    bins: list[Summary] = [
        {
            "replies": len(group),
            "confidence": fmean(reply.confidence for reply in group),
            "accuracy": asdict(share([reply.correct for reply in group])),
        }
        for _, group in sorted(groups.items())
    ]
    accuracy = fmean(reply.correct for reply in rated)
    return counts | {
        "rating_error": fmean(reply.error for reply in rated),
        "ece": sum(b["replies"] * abs(b["confidence"] - b["accuracy"]["mean"]) for b in bins) / len(rated),
        "brier": fmean((reply.confidence - reply.correct) ** 2 for reply in rated),
        "brier_constant": accuracy * (1 - accuracy),
        "bins": bins,
    }


def plot(datasets: Mapping[str, Summary], path: Path) -> bool:
    """The reliability plot. False if no reply has a rating."""
    rated = {
        name: {label: row["calibration"] for label, row in labelled(summary).items() if row["calibration"]}
        for name, summary in datasets.items()
    }
    drawn = {name: rows for name, rows in rated.items() if any(row["bins"] for row in rows.values())}
    if not drawn:
        return False
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.8 * len(drawn), 6), layout="constrained")
    grid = figure.subplots(2, len(drawn), squeeze=False, sharex=True, height_ratios=(4, 1))
    for (top, bottom), (name, rows) in zip(grid.T, drawn.items(), strict=True):
        top.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
        marks = {}
        for place, (label, row) in enumerate(rows.items()):
            if not (bins := row["bins"]):
                continue
            style = {"color": f"C{place}", "marker": "osD^vP*X"[place % 8], "alpha": 0.85}
            x, y = [b["confidence"] for b in bins], [b["accuracy"] for b in bins]
            arms = [[a["mean"] - a["low"] for a in y], [a["high"] - a["mean"] for a in y]]
            mark = top.errorbar(x, [a["mean"] for a in y], arms, elinewidth=0.8, capsize=2, **style)
            marks[f"{label} (ECE {row['ece']:.2f})".replace("$", r"\$")] = mark
            bottom.plot(x, [b["replies"] for b in bins], linestyle="none", **style)
        top.legend(marks.values(), marks.keys(), loc="best")
        top.set(title=name, ylabel="Share right, with 95% interval", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        bottom.set(xlabel="Mean self-rating / 10", ylabel="Replies", ylim=(0, bottom.get_ylim()[1] * 1.15))
    figure.savefig(path, dpi=200)
    return True
