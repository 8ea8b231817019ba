"""Whether the folders that a run started from still hold the same weights. No torch here.

An adapter means nothing on other weights, and another run's final/ is replaced when that run is extended.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grpo.types import RunError, flag

MODELS = ("model", "ref_model")
PIECES, PIECE_BYTES = 256, 1 << 14


def fingerprints(settings: Mapping[str, Any]) -> dict[str, str]:
    """By setting, for the models that are folders. Training changes every tensor, so samples are enough."""
    found = {}
    for name in (name for name in MODELS if settings.get(name) and Path(settings[name]).is_dir()):
        digest, place = hashlib.sha256(), Path(settings[name])
        for path in sorted(place.glob("*.safetensors")) or sorted(place.glob("*model*.bin")):
            with path.open("rb") as file:
                size = path.stat().st_size
                for start in range(0, size, max(PIECE_BYTES, size // PIECES)):
                    file.seek(start)
                    digest.update(file.read(PIECE_BYTES))
        found[name] = digest.hexdigest()[:16]
    return found


def check_start(run: Path, description: Mapping[str, Any]) -> None:
    """Before the run's starting model is loaded from where the run found it."""
    then, start = description.get("fingerprints", {}).get("model"), description["settings"]["model"]
    if then and not (run / "base").is_dir() and fingerprints({"model": start}).get("model") != then:
        raise RunError(f"{run}: {changed('model', start)}. Put them back there.")


def changed(setting: str, place: str) -> str:
    return f"{flag(setting)} {place} does not hold the weights that this run began with"


def notes(settings: Mapping[str, Any]) -> list[str]:
    starts = {Path(settings[name]) for name in MODELS if settings.get(name)}
    return [
        f"warning: {path} is deleted when its own run prunes it, and this run then cannot be resumed, "
        "evaluated or exported. If that run may go on, start from a copy: train.py export."
        for path in starts
        if path.parent.name == "checkpoints" and (path / "state.json").exists()
    ]
