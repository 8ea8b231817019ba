"""Whether reading grows in step with a file, and whether a long run's memory stays flat.

python -m benchmarks.scale read|run
"""

import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow.json
import pyarrow.parquet

from data.tables.own import load_table

ROWS = 183_000
"""MedMCQA's train split."""


def write(folder: Path, rows: int) -> list[Path]:
    rng, words = random.Random(0), [f"word{n}" for n in range(5000)]
    files = [folder / f"rows.{kind}" for kind in ("jsonl", "csv", "parquet")]
    with files[0].open("w") as lines, files[1].open("w", newline="") as sheet:
        cells = csv.writer(sheet)
        cells.writerow(columns := ("prompt", "opa", "opb", "opc", "opd", "exp"))
        for _ in range(rows):
            cells.writerow(row := [" ".join(rng.choices(words, k=k)) for k in (12, 2, 2, 2, 2, 30)])
            lines.write(json.dumps(dict(zip(columns, row, strict=True))) + "\n")
    pyarrow.parquet.write_table(pyarrow.json.read_json(files[0]), files[2])
    return files


def read(file: str = "") -> None:
    """Each file in a fresh process."""
    if file:
        started = time.perf_counter()
        rows = len(load_table([file]))
        return print(f"{Path(file).suffix:9}{rows:>10,} rows {time.perf_counter() - started:6.1f} s")
    for rows in (ROWS, 10 * ROWS):
        with tempfile.TemporaryDirectory() as folder:
            for path in write(Path(folder), rows):
                subprocess.run([sys.executable, "-m", "benchmarks.scale", "read", path], check=True)


def run() -> None:
    """1,000 steps of a tiny model, with checkpoints and evaluations."""
    import grpo
    from tests.support.models import PROMPTS, save_tiny, tiny_config

    peaks = {}

    def reward(completions: list[str], trainer_state: Any) -> list[int]:
        peaks[trainer_state.global_step] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return [sum(map(ord, text)) % 7 for text in completions]

    with tempfile.TemporaryDirectory() as folder:
        model = str(save_tiny(Path(folder, "model"), "llama"))
        config = tiny_config(model, steps=1000, lr=1e-4, eval_every=50, out=f"{folder}/run")
        grpo.train(config, PROMPTS, reward, dev_prompts=["a bird"])
    print(
        "Peak MiB by step:", *(f"{step}: {peaks[step]:.1f}" for step in (100, 250, 500, 750, 1000)), sep="  "
    )


if __name__ == "__main__":
    run() if sys.argv[1] == "run" else read(*sys.argv[2:])
