"""A run on its own reward functions, tools or environment, sampled and scored by the trainer's own code."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from data.types import Example
from evals import spread, writers
from evals.bench import Bench
from evals.compare import Graded, Question, separately
from evals.config import LABELS, RUN, UNTRAINED
from evals.kinds.own import figures, prompts
from evals.pipeline import Evaluation
from evals.writers import Model
from grpo.advantages import finite_or_none
from grpo.run.record import dev_group_record
from grpo.types import Prompt, RunError, ScoredGroup
from rewards import custom

if TYPE_CHECKING:
    from grpo.model.tokens import Codec
    from grpo.rollout import Sampler
    from grpo.runtime.world import World

AT_ONCE = 256
"""Completions on one rank. Their environments are all open together."""


def plan(bench: Bench) -> Evaluation:
    from grpo.model.tokens import Codec

    own, options = bench.own, bench.options
    if options.prompt or options.dataset_name:
        raise RunError("--prompt and --dataset-name are for the built-in recipes. Name a file with --data.")
    (ks, samples, how), scoring = options.sampling(), prompts.scoring_of(own, options)
    rows = bench.answering(lambda _, source: _beside(own, source))
    given = {"max_new_tokens": options.max_new_tokens, "thinking": options.thinking}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    episodes = custom.has_episodes(scoring.settings)
    limit = own.config.max_episode_tokens if episodes else None
    codec = Codec(replace(own.config, max_episode_tokens=limit, **changes), episodes=episodes)
    changes["max_episode_tokens"] = codec.config.max_episode_tokens
    rows = {name: [model.under(**changes) for model in row] for name, row in rows.items()}
    pools = prompts.pools_of(options, scoring, codec, [model for row in rows.values() for model in row])
    asked = pools.take(options.limit)
    notes = [f"{how}, at most {codec.config.max_new_tokens} new tokens. 95% intervals over prompts."]
    if seen := sum(example.meta["trained_on"] for example in asked):
        notes.append(f"{seen} of these {len(asked)} prompts were trained on; the JSON says which.")
    if own.best and options.split != "train" and not options.data and scoring.rows:
        notes.append("The best checkpoint may have been chosen on these prompts, which would flatter it.")

    def write(model: Model, examples: Sequence[Example]) -> list[list[Graded]]:
        lot = [example.meta["prompt"] for example in examples]
        work = partial(_play, scoring, lot, samples, options.temperature, options.seed)
        return spread.on_all(partial(writers.with_sampler, model, work, len(lot) * samples))

    return Evaluation(
        kind="reward",
        rows=rows,
        labels={name: LABELS[name] for name in (RUN, UNTRAINED)},
        pools=pools,
        size={"questions": len(asked), "replies": len(asked) * samples * sum(map(len, rows.values()))},
        questions=lambda: [
            Question(e, {"trained_on": e.meta["trained_on"], "prompt": e.question}) for e in asked
        ],
        write=write,
        grade=lambda question, graded, repeat: graded,
        compare=separately(partial(figures.summarise, ks=ks)),
        finish=lambda _: {"judge": "rule", "settings": asdict(options) | scoring.settings},
        tables=figures.tables,
        notes=notes,
    )


def _beside(own: Model, source: str) -> Model:
    """Another run has its own template settings. A model that is not from a run uses this run's."""
    found = Model.find(source)
    if found.run:
        return found
    return Model(replace(own.config, model=found.config.model, ref_model="", lora_layers=()))


def _play(
    scoring: prompts.Scoring,
    asked: Sequence[Prompt],
    samples: int,
    temperature: float,
    seed: int,
    codec: "Codec",
    sampler: "Sampler",
    world: "World",
) -> list[list[Graded]]:
    """[prompt][sample], on every rank. Each plays and scores a share."""
    from grpo.model.assemble import sampling_of
    from grpo.rollout import releasing, sampling_seed
    from grpo.rollout.play import play

    sampling = replace(sampling_of(codec), temperature=temperature)
    scored: dict[int, list[Graded]] = {}
    share, size = range(world.rank, len(asked), world.size), max(1, AT_ONCE // samples)
    sampler.publish(sampler.version + 1)
    with world.together(), releasing(sampler):  # In this order: a rank that is done still serves its peers.
        task = scoring.task(codec)
        for start in range(0, len(share), size):
            lot = {slot: asked[slot] for slot in share[start : start + size]}
            seeds = {slot: [sampling_seed(seed, "eval", slot, n) for n in range(samples)] for slot in lot}
            for group in play(task, codec, sampler, lot, seeds, sampling):
                scored[group.slot] = _graded(group)
    scored = {slot: graded for rank in world.gather(scored) for slot, graded in rank.items()}
    return [scored[slot] for slot in range(len(asked))]


def _graded(group: ScoredGroup) -> list[Graded]:
    record, graded = dev_group_record(group), []
    for index, (score, parts) in enumerate(zip(group.scores, record["parts"], strict=True)):
        reward = finite_or_none(score.value)
        details = {"text": group.texts[index], "reward": reward, "parts": parts}
        marks = {f"reward/{name}": value for name, value in parts.items() if isinstance(value, int | float)}
        marks["tokens"] = record["tokens"][index]
        if "episodes" in record:
            details |= {"prompt": record["prompt"], "episode": record["episodes"][index]}
            marks["turns"] = len(record["episodes"][index]["turns"])
        cut_off = record["finish_reasons"][index] == "length"
        graded.append(Graded({} if reward is None else {"reward": reward} | marks, details, cut_off))
    return graded
