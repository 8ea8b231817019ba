"""One self-contained HTML page about one run or several. No torch here.

Python works out every figure, in one pass over each run's groups. The page's scripts only draw them.
"""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from grpo.diagnosis import page
from grpo.diagnosis.page import curves, settings
from grpo.diagnosis.page.sample import Sample, embedded
from grpo.diagnosis.page.summary import summarise
from grpo.run import folder
from grpo.run.history import HintsOf, History
from grpo.runtime.output import Table, text_of
from grpo.types import RunError

GROUP_BYTES = 12_000_000
"""The size limit for the page's groups, over all runs."""
POINTS, ALL_POINTS = 200, 2000
"""Most points on a curve, and on all runs' curves in one chart."""

_SCRIPTS = ("elements.js", "charts.js", "completions.js", "groups.js", "sections.js")


def write(
    runs: Sequence[Path], output: Path, hints_of: HintsOf | None = None, tables: Sequence[Table] = ()
) -> Path:
    """Write the report of `runs` to `output`, and return that path. `tables` go at its top."""
    places = list({Path(run).resolve(): Path(run) for run in runs}.values())
    if not places:
        raise RunError("there is no run to report on. Name a run's folder.")
    histories, names = [History(place, hints_of) for place in places], _names(places)
    points = max(1, min(POINTS, ALL_POINTS // len(places)))
    samples = [Sample(history, index, GROUP_BYTES // len(places)) for index, history in enumerate(histories)]
    summaries: list[dict[str, Any]] = [
        summarise(history, sample, points) | {"name": name}
        for history, sample, name in zip(histories, samples, names, strict=True)
    ]
    report = {
        "tables": [vars(t) | {"rows": [list(map(text_of, row)) for row in t.rows]} for t in tables],
        "runs": summaries,
        "charts": curves.charts([summary["curves"] for summary in summaries]),
        "settings": settings.compared([history.description for history in histories]),
    }
    groups = [group for sample in samples for group in sample.groups()]
    text = _page(", ".join(names), embedded(report), embedded(groups))
    try:
        folder.write_whole(Path(output), text)
    except OSError as error:
        raise RunError(f"cannot write {output}: {error.strerror}. Choose another --output.") from error
    return Path(output)


def _names(runs: Sequence[Path]) -> list[str]:
    """Each folder's name, with as many parents as it takes to tell the runs apart."""
    paths, depth = [run.resolve().parts for run in runs], 1
    while len({parts[-depth:] for parts in paths}) < len(paths):
        depth += 1
    return [str(Path(*parts[-depth:])) for parts in paths]


def _page(title: str, report: str, groups: str) -> str:
    style, script = _asset("page.css"), '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    own = {"policy": policy, "style": style, "script": script}
    return Template(_asset("page.html")).substitute(
        own, title=html.escape(f"{title} · glass-grpo"), report=report, groups=groups
    )


def _asset(name: str) -> str:
    return (resources.files(page) / "assets" / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
