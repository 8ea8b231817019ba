"""Time `eval.py why`, a replay and `eval.py report` on a long synthetic run, each in a fresh process.

    python -m benchmarks.long_run

The texts and scores are made up and the sizes are a real rubric run's. The trainer's own functions
shape, diagnose and record them. One task collapses to a template in the last fifth of the run.
"""

import argparse
import os
import platform
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from evals.why import hints_of
from grpo.config import Config
from grpo.diagnosis.diagnose import explain
from grpo.diagnosis.hints import Hints
from grpo.run import folder, record
from grpo.shaping import Shaper, advantages_of
from grpo.types import Score
from rewards.writer.config import WriterConfig
from rewards.writer.functional import functional_score, invalid_score

ROOT = Path(__file__).resolve().parents[1]
CHARACTERS, GENERATIONS, JUDGE = 1500, 6, "openai:gpt-5.2"
STRATA = {"verifiable": ("medqa", "medmcqa"), "open": ("healthbench",)}
SECONDS = {"sync": 1, "draw": 2, "sample": 22, "score": 6, "wait": 1, "reference": 5, "update": 14}
TERMS = {"logp": -1.1, "ratio": 1, "clip_share": 0, "entropy": 1.1, "logprob_gap": 0.009, "ref_logp": -1.2}
TERMS |= {"kl": 0.03, "objective": 0.1}
MOST_SECONDS, MOST_BYTES, MOST_PAGE_BYTES = 30, 2**30, 20 * 10**6


class Writer:
    """Makes up the groups of a rubric writer."""

    def __init__(self, config: Config, reward: WriterConfig) -> None:
        self.config, self.reward, self.rng = config, reward, random.Random(0)
        rng = self.rng
        words = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(2, 9))) for _ in range(5000)]
        words += ["38.5 °C", "≥", "—", '"stable"']
        items = (" ".join(rng.choices(words, k=18)) for _ in range(20_000))
        self.corpus = "".join(f"Points: {rng.randint(1, 4)}, Item: {item}.\n" for item in items)
        marks = ([rng.randint(0, 10) / 10 for _ in range(4)] for _ in range(2000))
        self.scores = [functional_score("", scores, [1.0, 0.6, 0.3, 0.0], reward) for scores in marks]

    def text(self) -> str:
        start = self.corpus.index("Points", self.rng.randrange(len(self.corpus) - 2 * CHARACTERS))
        return self.corpus[start : start + CHARACTERS + self.rng.randint(-200, 200)]

    def completions(self, collapsed: bool) -> tuple[list[str], list[Score], str]:
        texts, chance = [self.text() for _ in range(GENERATIONS)], self.rng.random()
        scores = self.rng.sample(self.scores, GENERATIONS)
        if chance < (0.8 if collapsed else 0.01):
            return texts[:1] * GENERATIONS, scores[:1] * GENERATIONS, "stop"
        if chance > 0.995:
            return texts, [Score(None, {"valid": True, "failure": "timeout"})] * GENERATIONS, "stop"
        if chance > 0.97:
            return texts, [invalid_score(self.reward)] * GENERATIONS, "length" if chance > 0.98 else "stop"
        return texts, scores[:1] * GENERATIONS if chance > 0.9 else scores, "stop"

    def group(self, step: int, slot: int, shaper: Shaper) -> record.Record:
        rng, task = self.rng, list(STRATA)[slot % 2]
        collapsed = task == "open" and step > 0.8 * self.config.steps
        texts, scores, finish = self.completions(collapsed)
        stages, state = shaper.shape(task, [score.value for score in scores])
        return {
            "step": step,
            "slot": slot,
            "attempt": 0,
            "id": f"{rng.getrandbits(64):016x}",
            "task": task,
            "stratum": rng.choice(STRATA[task]),
            "policy_version": step - 1,
            "prompt": [{"role": "user", "content": self.text()}],
            "prompt_tokens": CHARACTERS // 4,
            "texts": texts,
            "tokens": [len(text) // 4 for text in texts],
            "finish_reasons": [finish] * GENERATIONS,
            "parts": [{**score.recorded, "provider": JUDGE} for score in scores],
            "stages": [{"name": name, "values": values} for name, values in stages.items()],
            "normaliser": state,
            "advantages": asdict(advantages_of(list(stages.values())[-1], task, self.config)),
            "fate": "used",
            "passes": [{term: usual * rng.uniform(0.9, 1.1) for term, usual in TERMS.items()} for _ in texts],
        }


def generate(run: Path, steps: int, groups: int) -> None:
    config = Config(
        model="synthetic",
        steps=steps,
        prompts_per_step=groups,
        num_generations=GENERATIONS,
        max_new_tokens=1536,
        normaliser="ema",
    )
    reward = WriterConfig()
    description: dict[str, Any] = {"format": folder.FORMAT, "method": "grpo", "data": {}, "libraries": {}}
    description["settings"] = asdict(reward) | asdict(config) | {"reward": ["functional"], "judge": JUDGE}
    folder.write_whole(run / "config.yaml", yaml.safe_dump(description, sort_keys=False))
    writer, shaper = Writer(config, reward), Shaper(config)
    hints = Hints.read(hints_of(description["settings"]))
    calls, noise = groups * GENERATIONS, random.Random(1).uniform
    for step in range(1, steps + 1):
        records = [writer.group(step, slot, shaper) for slot in range(groups)]
        shaper.update(records)
        explain(records, config, hints)
        late = step / steps
        metrics = {"step": step, **record.reward_metrics(records), "kl": late * noise(0.04, 0.06), "lr": 1e-5}
        metrics |= {"entropy": noise(1.1, 1.2) - late**4, "clip_share": 0.0, "grad_norm": noise(0.2, 0.5)}
        metrics |= {"logprob_gap": noise(0.008, 0.01), "loss": noise(-0.01, 0.01), "updates": 1}
        metrics |= {"judge/calls": calls, "judge/input_tokens": 1500 * calls}
        metrics |= {"judge/cached_tokens": 1024 * calls, "judge/output_tokens": 60 * calls}
        metrics |= {"judge/gradings": calls, "judge/cache_hits": 0, "judge/microdollars": 1850 * calls}
        times = {f"{stage}_seconds": usual * noise(0.9, 1.1) for stage, usual in SECONDS.items()}
        metrics |= times | {"rollout_seconds": sum(list(times.values())[:5]), "seconds": sum(times.values())}
        record.write_step(run, records, metrics)


def measure(*arguments: object) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds and peak bytes of one `eval.py` command."""
    started = time.perf_counter()
    command = [sys.executable, str(ROOT / "eval.py"), *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak


def time_all(run: Path, page: Path) -> bool:
    """Print the figures. Returns whether all are within their targets."""
    files = folder.group_files(run).values()
    size = sum(path.stat().st_size for path in files)
    print(
        f"{len(files):,} steps, {size / 1e6:,.0f} MB of groups; {os.cpu_count()} cores ({platform.machine()})"
    )
    commands = {
        "why": ("why", run),
        "replay": ("why", run, "--zero-std-threshold", 0.1, "--lambda-info", 0.5),
        "report": ("report", run, "--output", page),
    }
    met = True
    for name, arguments in commands.items():
        wall, cpu, peak = measure(*arguments)
        met &= wall < MOST_SECONDS and peak < MOST_BYTES
        print(f"{name:<7}{wall:5.1f} s wall, {cpu:5.1f} s CPU, peak {peak / 2**20:4.0f} MiB", flush=True)
    print(f"page   {page.stat().st_size / 1e6:5.1f} MB")
    return met and page.stat().st_size < MOST_PAGE_BYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="default 2000")
    parser.add_argument("--groups", type=int, default=24, help="in a step; default 24")
    parser.add_argument("--out", type=Path, help="keep the run here, or time the one that is here")
    parser.add_argument("--generate-only", action="store_true", help="make the run in --out and time nothing")
    options = parser.parse_args()
    if options.generate_only and not options.out:
        parser.error("--generate-only needs --out")
    with tempfile.TemporaryDirectory() as scratch:
        run = options.out or Path(scratch, "run")
        if not folder.is_run(run):
            generate(run, options.steps, options.groups)
        if not (options.generate_only or time_all(run, Path(scratch, "report.html"))):
            raise SystemExit("Over a target: 30 s and 1 GiB a command, 20 MB for the page.")


if __name__ == "__main__":
    main()
