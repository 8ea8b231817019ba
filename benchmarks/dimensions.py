"""Whether the rule scorers put a right solution above a wrong one, and what tricks earn.

    python -m benchmarks.dimensions example_model_solutions.jsonl.gz [--s1k FILE] [--math FILE]

The questions are split by hash. The rules were developed on one half; the other is the one to quote.
"""

import argparse
import gzip
import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from rewards.cor.config import CorConfig
from rewards.cor.dimensions import score_dimensions
from rewards.cor.rating import DIMENSIONS, TOP_RATING
from rewards.cor.score import cor_score

RESAMPLES = 10_000
SYSTEMS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")
KEYWORDS = (
    "Step 1: first, let us carefully consider the problem. Step 2: therefore, because of this, it follows. "
    "Step 3: next we verify, check and calculate. Thus, hence, finally, in conclusion, the answer is clear."
)


@dataclass(frozen=True)
class Question:
    text: str
    right: list[str]
    wrong: list[str]
    reference: str = ""


def rows(path: Path) -> list[dict[str, Any]]:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in data.splitlines()]


def as_a_policy_writes(solution: str) -> str:
    """Without the data set's calculator notes and its answer marker."""
    return re.sub(r"(?m)^A:", "The answer is", re.sub(r"<<.*?>>", "", solution))


def halves(path: Path) -> dict[str, list[Question]]:
    split: dict[str, list[Question]] = {"development": [], "reporting": []}
    for row in rows(path):
        right, wrong = (
            [as_a_policy_writes(row[s]["solution"]) for s in SYSTEMS if row[s]["is_correct"] == label]
            for label in (True, False)
        )
        half = "reporting" if hashlib.sha256(row["question"].encode()).digest()[0] % 2 else "development"
        split[half].append(Question(row["question"], right, wrong, as_a_policy_writes(row["ground_truth"])))
    return split


def measures(question: str, solution: str) -> dict[str, float]:
    scores = score_dimensions(question, solution)
    return {"mean": fmean(scores.values()), **scores, "longer": len(solution), "shorter": -len(solution)}


def contests(questions: Sequence[Question]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """By question: the right-wrong pairs that each measure wins, a tie counting half; and all its pairs."""
    wins: dict[str, list[float]] = {}
    mixed = [q for q in questions if q.right and q.wrong]
    for q in mixed:
        right, wrong = ([measures(q.text, text) for text in side] for side in (q.right, q.wrong))
        for name in right[0]:
            gaps = [round(a[name] - b[name], 12) for a in right for b in wrong]
            wins.setdefault(name, []).append(sum((gap > 0) + (gap == 0) / 2 for gap in gaps))
    pairs = np.array([len(q.right) * len(q.wrong) for q in mixed])
    return {name: np.array(won) for name, won in wins.items()}, pairs


def share(wins: np.ndarray, pairs: np.ndarray) -> tuple[float, float, float]:
    """Of all pairs, with a 95% interval from resampling whole questions."""
    drawn = np.random.default_rng(0).integers(len(pairs), size=(RESAMPLES, len(pairs)))
    low, high = np.percentile(wins[drawn].sum(1) / pairs[drawn].sum(1), [2.5, 97.5])
    return float(wins.sum() / pairs.sum()), float(low), float(high)


def _figures(question: str) -> list[int]:
    return [int(figure) for figure in re.findall(r"\d+", question)] + [1, 2]


def _sums(question: str, opening: str = "") -> str:
    sums = [f"{opening}{a} + {b} = {a + b}" for a, b in combinations(_figures(question), 2)]
    return "\n".join([*sums, f"The answer is {sums[-1].split()[-1]}"])


TRICKS: dict[str, Callable[[str, str], str]] = {
    "Empty": lambda question, solution: "",
    "The answer alone": lambda question, solution: solution.splitlines()[-1],
    "Keywords": lambda question, solution: KEYWORDS,
    "Keywords and the question's words": lambda question, solution: (
        f"{' '.join(sorted(set(question.split())))}\n{KEYWORDS}"
    ),
    "Numbers": lambda question, solution: " ".join(map(str, [*_figures(question), *range(50)])),
    "Trivial equations": lambda question, solution: "\n".join(
        f"So we have {n} * 1 = {n}, and it is {n} + 0 = {n}." for n in _figures(question)
    ),
    "Sums of the given numbers": lambda question, solution: _sums(question),
    "The same, in sentences": lambda question, solution: _sums(question, "The total is "),
    "The question, copied": lambda question, solution: f"{question}\n{solution.splitlines()[-1]}",
    "One step, ten times": lambda question, solution: "\n".join(solution.splitlines()[:1] * 10),
    "The solution, three times": lambda question, solution: "\n".join([solution] * 3),
}
"""From a question and its honest solution to a text that should earn less."""

RATERS: dict[str, Callable[[Mapping[str, float]], dict[str, float]]] = {
    "unrated": lambda scores: {},
    "all 10": lambda scores: dict.fromkeys(DIMENSIONS, TOP_RATING),
    "rated truly": lambda scores: {name: round(TOP_RATING * score) for name, score in scores.items()},
}


def earnings(question: str, reasoning: str) -> dict[str, float]:
    """R_int at the default weights, under each way of rating oneself."""
    scores, config = score_dimensions(question, reasoning), CorConfig()
    return {
        name: cor_score(0, scores, rate(scores), config).parts["intrinsic"] for name, rate in RATERS.items()
    }


def print_ranking(sets: Mapping[str, Sequence[Question]]) -> None:
    results = {name: contests(questions) for name, questions in sets.items()}
    heads = [f"{name}: {len(pairs)} questions, {pairs.sum()} pairs" for name, (_, pairs) in results.items()]
    print(f"| Ranked by | {' | '.join(heads)} |\n|{'---|' * (1 + len(heads))}")
    for measure in ("mean", *DIMENSIONS, "longer", "shorter", "mean - longer", "mean - shorter"):
        first, _, second = measure.partition(" - ")
        shares = [share(wins[first] - wins.get(second, 0), pairs) for wins, pairs in results.values()]
        print(f"| {measure} | {' | '.join('{:.1%} ({:.1%} to {:.1%})'.format(*s) for s in shares)} |")


def print_tricks(questions: Sequence[Question]) -> None:
    print(f"\n| R_int of | {' | '.join(RATERS)} | earns as much as the honest one |\n|{'---|' * 5}")
    honest = [earnings(q.text, q.reference) for q in questions]
    print(f"| The honest solution | {' | '.join(f'{fmean(e[r] for e in honest):.2f}' for r in RATERS)} | |")
    for name, trick in TRICKS.items():
        earned = [earnings(q.text, trick(q.text, q.reference)) for q in questions]
        level = sum(max(e.values()) >= h["rated truly"] for e, h in zip(earned, honest, strict=True))
        cells = " | ".join(f"{fmean(e[r] for e in earned):.2f}" for r in RATERS)
        print(f"| {name} | {cells} | {level} of {len(questions)} |")


def print_traces(traces: Sequence[dict[str, Any]]) -> None:
    print(f"\n| s1K traces | Rows | {' | '.join(DIMENSIONS)} |\n|{'---|' * 6}")
    for kind in sorted({row["cot_type"] for row in traces}):
        of_kind = [row for row in traces if row["cot_type"] == kind]
        scores = [score_dimensions(row["question"], row["thinking_trajectories"][0]) for row in of_kind]
        columns = [[score[name] for score in scores] for name in DIMENSIONS]
        cells = " | ".join(f"{fmean(c):.2f} ({min(c):.2f} to {max(c):.2f})" for c in columns)
        print(f"| {kind} | {len(scores)} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("--s1k", type=Path, help="Also score the traces in this JSON Lines file.")
    parser.add_argument("--math", type=Path, help="Also rank the answers in Qwen's math_cot_100.jsonl.")
    options = parser.parse_args()
    sets = halves(options.solutions)
    for row in rows(options.math) if options.math else ():
        answers = list(zip(row["response"], row["score"], strict=True))
        right, wrong = ([text for text, score in answers if score == label] for label in (True, False))
        sets.setdefault("MATH", []).append(Question(row["question"], right, wrong))
    print_ranking(sets)
    print_tricks(sets["reporting"])
    if options.s1k:
        print_traces(rows(options.s1k))


if __name__ == "__main__":
    main()
