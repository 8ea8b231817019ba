"""How a run's reward and calibration moved."""

from collections.abc import Mapping

from grpo.runtime.output import Cell, Estimate, Table


def trends_of(series: Mapping[str, Mapping[int, float]]) -> Table:
    from scipy import stats

    rows: list[list[Cell]] = []
    for name, by_step in series.items():
        steps, values = list(by_step), list(by_step.values())
        third, change = max(1, len(steps) // 3), None
        if len(steps) > 2:
            line, span = stats.linregress(steps, values), steps[-1] - steps[0]
            margin = stats.t.ppf(0.975, len(steps) - 2) * line.stderr if len(set(values)) > 1 else 0.0
            change = Estimate(*(float(span * (line.slope + m)) for m in (0, -margin, margin)))
        rows.append([name, len(steps), sum(values[:third]) / third, sum(values[-third:]) / third, change])
    note = (
        "Measurements of this run, not proofs of a paper's theorems. The change is along a least-squares "
        "line, with a 95% interval that takes the steps as independent."
    )
    return Table("Trends", ("mean of", "steps", "first third", "last third", "change"), rows, [note])
