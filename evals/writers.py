"""Generating texts with a model, trained or not.

The texts are cached. So a second evaluation loads no weights, and gives the judge the same texts,
whose verdicts are already paid for.
"""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from evals import spread
from evals.config import Step
from grpo.config import Config
from grpo.run import dev_record, folder, origin
from grpo.runtime import cli
from grpo.runtime.display import say
from grpo.types import Prompt, RunError
from judge.author import TextCache
from judge.cache import key_of, stamps
from judge.types import Text
from rewards.writer.config import DEFAULTS

if TYPE_CHECKING:
    from grpo.model.tokens import Codec
    from grpo.rollout import Request, Sampler
    from grpo.runtime.world import World

T = TypeVar("T")
Work = Callable[["Codec", "Sampler", "World"], T]

PROMPTS_AT_ONCE = 512
"""Texts are stored after each batch of this many prompts, so that a kill loses little."""
TOKENS_AT_ONCE = 2**21
"""The token limit of such a batch: vLLM returns nothing until the whole batch is done."""


@dataclass(frozen=True)
class Model:
    config: Config
    run: Path | None = None
    weights: Path | None = None
    """None means the model before training."""
    step: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    """All of the run's settings, as recorded."""
    best: bool = False
    """Whether the step was chosen on the dev split."""

    @classmethod
    def find(cls, source: str | Path, step: Step = None) -> "Model":
        """From a run's folder, its final/ or one of its checkpoints; or any Hugging Face id or folder."""
        path = Path(source).expanduser().resolve()
        if path.name == "final" and folder.is_run(path.parent):
            path, step = path.parent, step or folder.earlier_final(path.parent)
        elif saved := [n for n, found in folder.checkpoints(path.parent.parent).items() if found == path]:
            path, step = path.parent.parent, saved[0]
        if not folder.is_run(path):
            if step is not None:
                raise RunError(f"--step needs a run folder, and {source} has no config.yaml.")
            return cls(cli.build(Config, DEFAULTS | {"model": str(path if path.is_dir() else source)}))
        settings = folder.describe(path)["settings"]
        own = {spec.name: settings[spec.name] for spec in fields(Config) if spec.name in settings}
        own |= {"rollout": "auto", "tensor_parallel": 1}  # The run's were for the machines that it had.
        own |= origin.kept(path, folder.describe(path))  # Its start may since have been pruned or updated.
        config = cli.build(Config, cli.convert([Config], own, str))
        number, weights = _weights(path, step, config.steps)
        return cls(config, path, weights, number, settings, best=step == "best")

    def untrained(self) -> "Model":
        return replace(self, weights=None, step=0, best=False)

    def under(self, **settings: Any) -> "Model":
        """The same weights, with some of the settings changed."""
        return replace(self, config=replace(self.config, **settings))

    @property
    def start(self) -> str:
        """What the run was told to start from. `config` names the run's own copy of that, if it has one."""
        return str(self.settings.get("model") or self.settings.get("ref_model") or self.config.start_model)

    def __str__(self) -> str:
        return str(self.weights or self.start)


def run_at(path: str | Path, step: Step = None) -> Model:
    if not (model := Model.find(path, step)).run:
        raise RunError(f"{path} is not a run folder: it has no config.yaml.")
    return model


def write(
    model: Model,
    prompts: Sequence[Prompt],
    *,
    temperature: float = 0.0,
    samples: int = 1,
    cache_dir: str = "",
    world: "World | None" = None,
) -> list[list[Text]]:
    """[prompt][sample], with reasoning in `<think>` tags. With a training's `world`, all ranks call it."""
    from grpo.model.assemble import sampling_of
    from grpo.model.tokens import Codec
    from grpo.rollout import Request, sampling_seed

    config = model.config
    if model.run:
        origin.check_start(model.run, folder.describe(model.run))
    codec = Codec(config)
    sampling = replace(sampling_of(codec), temperature=temperature)
    how = [_identity(model), temperature, config.max_new_tokens, config.min_new_tokens, config.dtype]
    if codec.markers or set(codec.stop_ids) != codec.listed_stops:  # Neither shows in a prompt's ids.
        how += [bool(codec.markers), codec.stop_ids]
    jobs: dict[tuple[str, ...], Request] = {}
    order = []
    for prompt in prompts:
        places = [(prompt.id, sample) if sample else (prompt.id,) for sample in range(samples)]
        seeds = [sampling_seed(config.seed, "eval", *place) for place in places]
        request = Request(codec.encode(prompt), seeds, sampling)
        if len(request.prompt) > codec.limit:
            raise RunError(f"prompt {prompt.id} is over {model}'s limit of {codec.limit} tokens.")
        order.append(tuple(key_of(how, request.prompt, temperature and seed) for seed in seeds))
        jobs[order[-1]] = request

    # A training process needs its only vLLM engine for training.
    model = model.under(rollout="local", tensor_parallel=1) if world else model
    task = partial(_fill, model, [*jobs.items()], cache_dir)
    texts = task(world) if world else spread.on_all(task)
    written = []
    for prompt, keys in zip(prompts, order, strict=True):
        replies = codec.replies(prompt, [texts[key].text for key in keys])
        written.append([Text(reply, texts[key].cut_off) for reply, key in zip(replies, keys, strict=True)])
    return written


Jobs = Sequence[tuple[tuple[str, ...], "Request"]]


def _fill(model: Model, jobs: Jobs, cache_dir: str, world: "World") -> dict[str, Text]:
    """Every job's texts, on every rank. Those that no rank's cache holds are written first."""
    cache = TextCache(cache_dir)

    def kept() -> dict[str, Text]:
        with world.together():
            own = {key: text for keys, _ in jobs for key in keys if (text := cache.get(key))}
        found = {key: text for rank in reversed(world.gather(own)) for key, text in rank.items()}
        with world.together():  # Nodes may have a cache each, and the first is in a job of any size.
            for key in found.keys() - own.keys() if world.leads else ():
                cache.put(key, *found[key])
        return found

    texts = kept()
    if not (missing := [job for job in jobs if not all(key in texts for key in job[0])]):
        return texts
    with_sampler(model, partial(_store, missing, cache_dir), sum(len(keys) for keys, _ in missing), world)
    return kept()


def with_sampler(model: Model, work: Work[T], texts: int, world: "World") -> T:
    """Load the model and its sampler on every rank, and do the work, which must pickle."""
    from grpo.model.assemble import uses_vllm
    from grpo.runtime import gpu

    with world.together():
        gpu.check_usable(debug=model.config.debug)
        if model.run:
            origin.check_start(model.run, folder.describe(model.run))
    say(f"Writing {texts} texts with {model}{f', on {world.size} ranks' if world.size > 1 else ''}")
    # A server reads weights from beside `out`. The run's own `out` may be in use, or may have moved.
    model = model.under(out=str(model.run / "eval") if model.run else "")
    colocated = uses_vllm(model.config, world)
    if colocated and not model.config.lora_rank:  # The float32 weights are only handed over.
        model = model.under(cpu_offload=True)
    task = partial(_load, model, work)
    if colocated:
        try:  # vLLM starts only once in a process, and an evaluation compares several models.
            return spread.afresh(partial(spread.on_all, task), world)
        except spread.Died:
            raise RunError(f"vLLM died while it wrote with {model}. Try --rollout local.") from None
    with ExitStack() as cleanup:  # The next model needs the server too.
        return task(replace(world, at_exit=cleanup))


def _load(model: Model, work: Work[T], world: "World") -> T:
    from grpo.model import assemble
    from grpo.model.tokens import Codec
    from grpo.model.weights import restore

    codec = Codec(model.config)
    assemble.check(codec, world)
    with tempfile.TemporaryDirectory() as scratch:  # For the merged copy of an adapter not from a run.
        policy = assemble.load_policy(codec, model.run or Path(world.gather(scratch)[0]), world)
        sampler = assemble.load_sampler(policy, codec, world, trains=False)
        if model.weights:
            restore(policy, model.weights)
        return work(codec, sampler, world)


def _store(jobs: Jobs, cache_dir: str, codec: "Codec", sampler: "Sampler", world: "World") -> None:
    from grpo.rollout import awake

    cache = TextCache(cache_dir)
    longest = codec.config.max_new_tokens * max(len(keys) for keys, _ in jobs)
    size = world.size * max(1, min(PROMPTS_AT_ONCE, TOKENS_AT_ONCE // longest))
    with awake(sampler, sampler.version + 1):
        # Every rank makes each call, even with no prompts: tensor-parallel peers sample together.
        for start in range(0, len(jobs), size):
            lot = jobs[start : start + size][world.rank :: world.size]
            with world.together():
                for index, completions in sampler.generate([request for _, request in lot]):
                    for key, completion in zip(lot[index][0], completions, strict=True):
                        cache.put(key, codec.decode(completion, marked=True), completion.finish == "length")


def _identity(model: Model) -> list[Any]:
    """Identify the weights. A name is not enough: Hub models have revisions, and folders get overwritten."""
    from transformers.utils import cached_file

    from grpo.model.tokens import adapter_base

    name = model.config.start_model
    if Path(name).is_dir():
        identity = _stamps(Path(name))
    else:
        file = cached_file(name, "adapter_config.json" if adapter_base(name) else "config.json")
        identity = [name, Path(str(file)).parent.name]
    return identity + (_stamps(model.weights) if model.weights else [])


def _stamps(path: Path) -> list[Any]:
    return [str(path.resolve()), *stamps(path)]


def _weights(run: Path, step: Step, last: int) -> tuple[int, Path]:
    earlier = folder.earlier_final(run)  # An extended run keeps its final/ until the new one is complete.
    if step == earlier and (run / "final").is_dir():
        return earlier or last, run / "final"
    saved = folder.checkpoints(run)
    if not saved:
        raise RunError(f"{run} has no saved weights yet.")
    if step == "best":
        if not (best := dev_record.best(dev_record.rows(run), saved)):
            raise RunError(
                f"--step best: no checkpoint of {run} has a score on the dev split. Give a number, or "
                "train with --eval-every."
            )
        step = int(best[-1]["step"])
    if step is not None and step not in saved:
        raise RunError(f"{run} has no checkpoint of step {step}, only of {', '.join(map(str, saved))}.")
    step = max(saved) if step is None else step
    return step, saved[step]
