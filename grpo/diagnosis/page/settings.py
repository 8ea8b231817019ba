"""The runs' settings, side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from grpo.diagnosis.wording import spelled
from grpo.types import flag

ABSENT = "not recorded"


def compared(descriptions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A row for each setting, data count and library of any run."""
    runs = [_flat(description) for description in descriptions]
    names = dict.fromkeys(name for run in runs for name in run)
    rows = {name: [run.get(name, ABSENT) for run in runs] for name in names}
    return [{"name": name, "values": row, "differs": len(set(row)) > 1} for name, row in rows.items()]


def _flat(description: Mapping[str, Any]) -> dict[str, str]:
    flat = {"method": description["method"]}
    flat |= {flag(name): value for name, value in description["settings"].items()}
    for name, counts in description.get("data", {}).items():
        flat |= {f"data {name}: {what}": value for what, value in counts.items()}
    flat |= {f"library {name}": version for name, version in description.get("libraries", {}).items()}
    return {name: spelled(value) for name, value in flat.items()}
