"""Evaluation by answer key: `--benchmarks`, and the holdout of a run that answers questions."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

from data.types import Example
from evals import lineage
from evals.bench import Bench
from evals.compare import Graded, Result, Summary
from evals.config import LABELS, RUN, UNTRAINED, EvalConfig
from evals.kinds.keyed import calibration, figures, questions
from evals.pipeline import Evaluation
from evals.writers import Model
from grpo.run import folder
from grpo.types import Prompt, RunError
from judge.types import Text
from rewards.cor import recipe as cor
from rewards.cor.external import external_score
from rewards.cor.judged import by_rule
from rewards.cor.rating import parse_ratings
from rewards.cor.score import reasoning_of
from rewards.verify import worker
from rewards.verify.keyed import question_prompt

PROMPTS: dict[str, Callable[[Example], Prompt]] = {"verifiable": question_prompt, "cor": cor.prompt_of}
MODEL_TOKENS = 4096
"""The default --max-new-tokens for a model that is not from a run."""


def plan(bench: Bench) -> Evaluation:
    own, given = bench.own, bench.options
    (ks, samples, how), rows = given.sampling(), _rows(bench)
    rated = own.run and lineage.recipe_of(own) == "cor" and cor.asks_for_ratings(folder.describe(own.run))
    style = given.prompt or ("cor" if rated else "verifiable")
    tokens = given.max_new_tokens or (own.config.max_new_tokens if own.run else MODEL_TOKENS)
    thinking = own.config.thinking if given.thinking is None else given.thinking
    options = replace(given, max_new_tokens=tokens, thinking=thinking)

    pools, prompt = questions.pools_of(bench), PROMPTS[style]
    writing = [_writing(model, options) for row in rows.values() for model in row]
    asked = questions.choose(pools, rows, writing, prompt, options)
    replies = len(asked) * samples * len(writing)
    empty = [name for name in pools.left_out if not any(q.example.dataset == name for q in asked)]
    notes = [
        f"{how}, at most {tokens} new tokens, {style}'s prompt, thinking {'on' if thinking else 'off'}. "
        "95% Wilson intervals over questions.",
        *(f"{name} has no question here. Left out: {dict(pools.left_out[name])}." for name in empty),
    ]
    settings = asdict(options) | {"prompt": style, "pass_at": ks, "num_eval_runs": samples}
    return Evaluation(
        kind="benchmarks",
        rows=rows,
        labels={RUN: LABELS[RUN] if own.run else "this model", UNTRAINED: LABELS[UNTRAINED]},
        pools=pools,
        size={"questions": len(asked), "replies": replies, "most_tokens": replies * tokens},
        questions=lambda: asked,
        write=lambda model, examples: bench.write(_writing(model, options), map(prompt, examples), samples),
        grade=lambda question, text, _: grade(question.example, text, rating=style == "cor"),
        threads=worker.MOST_WORKERS,
        compare=partial(figures.summarise, ks=ks, rating=style == "cor"),
        stored=_stored,
        finish=lambda _: {"judge": "rule", "settings": settings},
        tables=partial(figures.tables, greedy=not options.temperature),
        notes=notes,
        plot=calibration.plot,
    )


def grade(example: Example, text: Text, *, rating: bool) -> Graded:
    parts = external_score(example, text.text, cut_off=text.cut_off).recorded
    reasoning = reasoning_of(text.text)
    ratings = parse_ratings(reasoning) if rating else {}
    details = {
        "correct": parts["correct"],
        "ratings": ratings,
        "qualities": by_rule(example, reasoning) if ratings else {},
        "text": text.text,
        "answer": parts["answer"] if parts["found"] else None,
        "timed_out": parts["timed_out"],
    }
    return Graded({"correct": parts["correct"]}, details, text.cut_off)


def _stored(replies: Sequence[Result]) -> list[Summary]:
    return [{**reply.details, "cut_off": reply.cut_off, "member": reply.member} for reply in replies]


def _rows(bench: Bench) -> dict[str, list[Model]]:
    own, rows = bench.own, {RUN: bench.seeds}
    usual = [UNTRAINED] if own.run and not bench.options.benchmarks else []
    for spec in dict.fromkeys(bench.options.baselines or usual):
        name, _, source = spec.partition("=")
        if spec == UNTRAINED and not own.run:
            raise RunError(f"--baselines B2 is a run's model before training, and {own} is not a run.")
        if spec == UNTRAINED:
            rows[spec] = [own.untrained()]
        elif name and source and name not in (RUN, UNTRAINED, "none"):
            rows.setdefault(name, []).append(Model.find(source))
        elif spec != "none":
            raise RunError(
                f"--baselines {spec}: write B2, none, or NAME=RUN_OR_MODEL with a name of your own."
            )
    for name, models in rows.items():
        lineage.check_seeds(name, models)
    return rows


def _writing(model: Model, options: EvalConfig) -> Model:
    """The model under the evaluation's limits and seed, in a form that either sampler takes."""
    # Full weights load as a base model with an empty adapter, in half the memory. A server keeps its model.
    if not model.config.lora_rank and "://" not in options.rollout:
        if model.weights and (model.weights / "tokenizer_config.json").exists():
            model = Model(model.config).under(model=str(model.weights))
        if not model.weights:
            model = model.under(lora_rank=8, lora_alpha=None)
    names = ("max_new_tokens", "thinking", "seed", "rollout", "tensor_parallel")
    shared = {name: getattr(options, name) for name in names}
    return model.under(min_new_tokens=0, max_prompt_tokens=None, eval_every=0, **shared)
