"""The default job's judge traffic, from 8 ranks, against a provider that enforces tokens a minute.

    python -m benchmarks.rate_limit --steps 4 --speed 12

Each rank is a process with a real judge at its default settings. It works as the loop does, with sleeps in
place of sampling and learning: gold scores two steps ahead, a warm-up, then six gradings a prompt, and all
ranks meet before the update. Half the questions have long answers. Time runs `--speed` times as fast.

"Used" is the tokens that the provider let in, over all that it would have: the full bucket at the start and
its refill until the end.
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from judge.backends import client, pacing, prefixes
from judge.grading import Judge
from judge.rubric import Item, Rubric
from judge.types import JudgeConfig
from tests.support.server import JudgeServer, RateLimit

RANKS, PROMPTS, GROUP, REPEATS = 8, 24, 6, 3
SAMPLING, LEARNING, CALL = 20.0, 10.0, 4.0
"""Seconds."""
WORDS = [f"{a}{b}" for a in ("water", "rest", "fever", "dose", "pain") for b in "abcdefghijklmnopqrst"]
CASES = [
    ("300k", 300_000, 1, True),
    ("500k", 500_000, 1, True),
    ("300k, in bursts of 10 s", 300_000, 1 / 6, True),
    ("500k, no limit headers", 500_000, 1, False),
]
"""A name, the limit, the share of a minute's tokens that may come at once, and whether headers tell."""


def question(step: int, slot: int) -> tuple[str, list[str], list[Rubric]]:
    """Its text, its answers, and its own rubric followed by the group's."""
    chance = random.Random(f"{step}/{slot}")
    words = chance.choice([5, 300])
    answers = [" ".join(chance.choices(chance.sample(WORDS, 40), k=words)) for _ in range(4)]
    items = (chance.sample(WORDS, 6) for _ in range(1 + GROUP))
    return f"Question {step}.{slot}", answers, [Rubric(tuple(Item(1, w) for w in each)) for each in items]


def work(rank: int, url: str, folder: str, steps: int, speed: float, meeting: Any, results: Any) -> None:
    os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none", RANK=str(rank), WORLD_SIZE=str(RANKS))
    pacing.MINUTE /= speed
    prefixes.LIFE /= speed
    client.FIRST_WAIT /= speed
    judge = Judge(JudgeConfig(judge="openai:gpt-5.2", cache_dir=folder))
    judge.check()
    slots, pool = range(rank, PROMPTS, RANKS), ThreadPoolExecutor(64)
    gold: dict[tuple[int, int], Any] = {}
    scores = {}

    def draw(step: int, slot: int) -> Any:
        text, answers, rubrics = question(step, slot)
        return judge.scores(text, answers, rubrics[0], "gold", REPEATS)

    def warm(step: int, slot: int) -> None:
        gold[step, slot].result()
        judge.warm(*question(step, slot)[:2])

    def score(step: int, slot: int) -> Any:
        text, answers, rubrics = question(step, slot)
        return judge.scores_under_each(text, answers, rubrics[1:], "reward")

    meeting.wait()
    for step in range(steps):
        for place in ((s, slot) for s in range(step, min(step + 3, steps)) for slot in slots):
            gold[place] = gold.get(place) or pool.submit(draw, *place)
        for slot in slots:
            pool.submit(warm, step, slot)
        drawn = [gold[step, slot].result() for slot in slots]
        time.sleep(SAMPLING / speed)
        scoring = [pool.submit(score, step, slot) for slot in slots]
        for slot in slots if step + 1 < steps else ():
            pool.submit(warm, step + 1, slot)
        for slot, own, graded in zip(slots, drawn, scoring, strict=True):
            scores[step, slot] = [own, *graded.result()]
        meeting.wait()
        time.sleep(LEARNING / speed)
    results.put(scores)


def run(steps: int, speed: float, limit: int, burst: float, headers: bool) -> tuple[dict[Any, Any], str]:
    spawn = multiprocessing.get_context("spawn")
    meeting, results = spawn.Barrier(RANKS), spawn.Queue()
    with JudgeServer() as server, tempfile.TemporaryDirectory() as folder:
        provider, starts = RateLimit(server, limit, 60 / speed, burst, headers), []

        def script(request: Any) -> Any:
            if not request.trial:
                starts.append(time.monotonic())
                return provider(request)

        server.script, server.delay = script, CALL / speed
        shared = (f"{server.url}/v1", folder, steps, speed, meeting, results)
        ranks = [spawn.Process(target=work, args=(rank, *shared), daemon=True) for rank in range(RANKS)]
        for rank in ranks:
            rank.start()
        scores = {place: each for _ in ranks for place, each in results.get(timeout=3600).items()}
        for rank in ranks:
            rank.join()
    seconds = starts[-1] - starts[0]
    used = provider.taken / (provider.size + provider.rate * seconds)
    answered = len(starts) - provider.refused
    return scores, f"{seconds * speed / 60:7.1f} {answered:6} {provider.refused:5} {used:5.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--speed", type=float, default=12)
    options = parser.parse_args()
    unlimited, _ = run(options.steps, options.speed, 10**12, 1, True)
    print(f"{'tokens a minute':24} minutes  calls  429s  used  unscored  scores")
    for name, *case in CASES:
        scores, figures = run(options.steps, options.speed, *case)  # type: ignore[arg-type]
        unscored = sum(each.count(None) for each in scores.values())
        print(f"{name:24} {figures} {unscored:9}  {'equal' if scores == unlimited else 'DIFFER'}", flush=True)


if __name__ == "__main__":
    main()
