"""`eval.py --benchmarks`, and the holdout of a run that answers questions: replies checked against keys."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from data.types import Example
from evals import benchmark_questions, benchmark_table, calibration, lineage, writers
from evals.baselines import LABELS, RUN
from evals.bench import in_turn
from evals.benchmark_models import Rows, own_model, rates_itself, reward_of, rows_of, writing
from evals.benchmark_questions import Pool
from evals.benchmark_table import Asked, Reply
from evals.config import EvalConfig
from evals.kinds import noted
from evals.run import FORMAT, results_file
from evals.writers import Model, Written
from grpo.runtime import cli, output
from grpo.runtime.display import say
from grpo.types import Prompt, RunError
from rewards.cor import recipe as cor
from rewards.cor.dimensions import score_dimensions
from rewards.cor.rating import parse_ratings
from rewards.cor.score import reasoning_of
from rewards.verifiable import recipe as verifiable
from rewards.verify import worker

PROMPTS: dict[str, Callable[[Example], Prompt]] = {
    "verifiable": verifiable.question_prompt,
    "cor": cor.prompt_of,
}


def applies(options: EvalConfig) -> bool:
    return bool(options.benchmarks) or reward_of(own_model(options)) in PROMPTS


def evaluate(options: EvalConfig, flags: cli.Settings) -> None:
    ks, samples = options.sampling()
    rows = rows_of(options)
    own = rows[RUN][0]
    style = options.prompt or ("cor" if rates_itself(own) else "verifiable")
    ready = {name: [writing(model, own, options) for model in row] for name, row in rows.items()}
    config = ready[RUN][0].config
    pools = benchmark_questions.pools(options, own)
    asked = _choose(pools, rows, ready, PROMPTS[style], options)
    if options.dry_run:
        replies = len(asked) * samples * sum(map(len, rows.values()))
        sizes = {"questions": len(asked), "replies": replies, "most_tokens": replies * config.max_new_tokens}
        return say(yaml.safe_dump({"projection": sizes | {"calls": 0}}, sort_keys=False))
    stem = f"{'benchmarks' if options.benchmarks else options.split}-{Path(str(own)).name}"
    kept = results_file(options.output, (own.run or Path("runs")) / "eval", stem)

    say(f"Evaluating {own} on {len(asked)} questions, checked against their keys")
    cache = flags.get("cache_dir", own.settings.get("cache_dir", ""))
    write = partial(writers.write, temperature=options.temperature, samples=samples, cache_dir=cache)
    prompts = [PROMPTS[style](question.example) for question in asked]
    for name, row in ready.items():
        for member, model in enumerate(row):
            _grade(asked, name, member, model, write(model, prompts), rating=style == "cor")

    by_set = {p.dataset.name: [q for q in asked if q.example.dataset == p.dataset.name] for p in pools}
    datasets = benchmark_table.summarise({n: some for n, some in by_set.items() if some}, ks, style == "cor")
    left_out = {pool.dataset.name: dict(pool.left_out) for pool in pools}
    labels = {RUN: LABELS[RUN] if own.run else "this model", "B2": LABELS["B2"]}
    for name, summary in datasets.items():
        summary["left_out"] = left_out[name]
        for key, values in summary["rows"].items():
            values["label"] = labels.get(key, key)
    how = f"{samples} samples at temperature {options.temperature}" if options.temperature else "Greedy"
    notes = [
        f"{how}, at most {config.max_new_tokens} new tokens, {style}'s prompt, thinking "
        f"{'on' if config.thinking else 'off'}. 95% Wilson intervals over questions.",
        *(f"{name} has no question here. Left out: {left_out[name]}." for name in by_set if not by_set[name]),
        *(lineage.caveats({name: row for name, row in rows.items() if row[0].run}) if own.run else ()),
    ]
    tables = [t for n, s in datasets.items() for t in benchmark_table.tables(n, s, not options.temperature)]
    resolved = {"prompt": style, "max_new_tokens": config.max_new_tokens, "thinking": config.thinking}
    results = {
        "format": FORMAT,
        "kind": "benchmarks",
        "weights": str(own),
        "step": own.step,
        "judge": "rule",
        "settings": asdict(options) | resolved | {"pass_at": ks, "num_eval_runs": samples},
        "data": {pool.dataset.name: pool.dataset.summary() for pool in pools},
        "rows": {name: list(map(str, row)) for name, row in rows.items()},
        "notes": notes,
        "datasets": datasets,
        "questions": list(map(_record, asked, prompts)),
    }
    _report(noted(tables, notes), results, kept, Path(options.output or kept).expanduser())


def _choose(
    pools: Sequence[Pool], rows: Rows, ready: Rows, prompt: Callable[[Example], Prompt], options: EvalConfig
) -> list[Asked]:
    """A benchmark stays whole. A run's own split loses what is too long, and a held-out one what was met."""
    from grpo.model.tokens import Codec

    configs = {model.config.start_model: model.config for row in ready.values() for model in row}
    codecs = list(map(Codec, configs.values()))
    met = {name: list(map(benchmark_questions.trained_on, row)) for name, row in rows.items()}
    usable = []
    for pool in pools:
        kept, lost = [], Counter[str]()
        for example in pool.examples:
            seen = [name for name, checks in met.items() if any(check(example) for check in checks)]
            if small := next((codec for codec in codecs if not codec.fits(prompt(example))), None):
                if options.benchmarks:
                    raise RunError(
                        f"{example.dataset}/{example.id} is over the {small.limit} tokens that {small.name} "
                        "has for a prompt. Lower --max-new-tokens, or take the question out of the file."
                    )
                lost["too long"] += 1
            elif seen and not options.benchmarks and options.split in ("dev", "holdout"):
                lost["trained on"] += 1
            else:
                kept.append(Asked(example, seen))
        pool.left_out.update(lost)
        usable.append(kept)
    asked = in_turn(usable)[: options.limit]
    if not asked:
        reasons = {pool.dataset.name: dict(pool.left_out) for pool in pools}
        raise RunError(f"the {options.split} split has no question to evaluate on. Left out: {reasons}.")
    chosen = Counter(question.example.dataset for question in asked)
    for pool, some in zip(pools, usable, strict=True):
        pool.left_out.update(+Counter({"by --limit": len(some) - chosen[pool.dataset.name]}))
    return asked


def _grade(
    asked: Sequence[Asked], row: str, member: int, model: Model, texts: list[list[Written]], *, rating: bool
) -> None:
    from grpo.model.tokens import Codec

    prefilled = Codec(model.config).prefilled

    def grade(question: Asked, written: Sequence[Written]) -> None:
        replies = (reply_of(question.example, *one, prefilled, rating, member) for one in written)
        question.rows.setdefault(row, []).extend(replies)

    with ThreadPoolExecutor(worker.MOST_WORKERS) as pool:
        list(pool.map(grade, asked, texts))


def reply_of(example: Example, text: str, cut_off: bool, prefilled: bool, rating: bool, member: int) -> Reply:
    parts: Mapping[str, Any] = cor.external_score(example, text, prefilled=prefilled, cut_off=cut_off).parts
    reasoning = reasoning_of(text, prefilled)
    ratings = parse_ratings(reasoning) if rating else {}
    qualities = score_dimensions(example.question, reasoning) if ratings else {}
    answer = parts["answer"] if parts["found"] else None
    return Reply(parts["correct"], ratings, qualities, text, answer, cut_off, parts["timed_out"], member)


def _record(question: Asked, prompt: Prompt) -> dict[str, Any]:
    example = question.example
    return {
        "dataset": example.dataset,
        "id": example.id,
        "prompt": prompt.content,
        "key": verifiable.key_of(example),
        "trained_on": question.trained_on,
        "rows": {name: list(map(asdict, replies)) for name, replies in question.rows.items()},
    }


def _report(tables: Sequence[output.Table], results: Mapping[str, Any], kept: Path, wanted: Path) -> None:
    for path in dict.fromkeys([kept, wanted]):
        output.save(path, tables, results)
    output.show(tables)
    ratings = {
        name: {row["label"]: row["calibration"] for row in summary["rows"].values() if row["calibration"]}
        for name, summary in results["datasets"].items()
    }
    if calibration.plot(ratings, wanted.with_suffix(".png")):
        say(f"The reliability plot is in {wanted.with_suffix('.png')}")
    say(f"The results, with every question's replies and verdicts, are in {kept}")
