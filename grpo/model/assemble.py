"""Loading: the policy, its reference and its sampler, as the settings ask for them."""

import shutil
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from grpo.config import Config
from grpo.model.loading import load_model
from grpo.model.logprobs import Sampling
from grpo.model.policy import Policy, Reference, adapter_off_reference, compute_dtype
from grpo.model.selfcheck import check_sync, choose_pass
from grpo.model.tokens import Codec, adapter_base
from grpo.rollout import Sampler
from grpo.rollout.client import Client
from grpo.rollout.colocated import VllmSampler
from grpo.rollout.local import LocalSampler
from grpo.rollout.server import ServerSampler
from grpo.run.folder import is_run
from grpo.runtime.world import World
from grpo.types import RunError


def sampling_of(codec: Codec) -> Sampling:
    config = codec.config
    return Sampling(config.temperature, config.max_new_tokens, config.min_new_tokens, codec.stop_ids)


def check(codec: Codec, world: World) -> None:
    """Refuse what would otherwise fail only after the weights have loaded."""
    config = codec.config
    if config.rollout == "vllm" and not find_spec("vllm"):
        raise RunError("--rollout vllm: vLLM is not installed. Install requirements-gpu.txt, or use local.")
    dtype = compute_dtype(config, world)
    if config.rollout == "vllm" and config.lora_rank and world.on_gpu and dtype != torch.bfloat16:
        raise RunError("--rollout vllm: on a GPU, vLLM runs adapters in bfloat16 only. Use --rollout local.")
    # An adapter to start from is merged first, because that is the model which the server needs.
    if uses_server(config) and not adapter_base(config.start_model):
        with world.together():
            Client(config).check(_source(config.start_model), dtype, codec.limit + config.max_new_tokens)
    if config.kl_penalty and config.ref_model not in ("", config.start_model):
        theirs = Codec(config, config.ref_model).tokenizer
        if theirs.get_vocab() != codec.tokenizer.get_vocab():
            raise RunError(f"--ref-model {config.ref_model} has another vocabulary than {codec.name}.")


def load_policy(codec: Codec, run: Path, world: World) -> Policy:
    """The policy as the run began.

    A run that starts from an adapter keeps the merged model in `base/`: that is what its own
    adapter applies to, in vLLM and when `final/` is loaded.
    """
    config, base = codec.config, (run / "base").resolve()
    name = config.start_model
    if adapter_base(name):
        with world.together():
            # Without config.yaml it is left from a start that failed, perhaps with another model.
            if world.leads and not (is_run(run) and (base / ".complete").exists()):
                shutil.rmtree(base, ignore_errors=True)
                load_model(name, compute_dtype(config, world)).save_pretrained(base)
                codec.tokenizer.save_pretrained(base)
                (base / ".complete").touch()
        name = str(base)
    policy = Policy(_source(name), config, world)
    choose_pass(policy, codec, world)
    return policy


def load_reference(policy: Policy, codec: Codec, world: World) -> Reference | None:
    config = codec.config
    if not config.kl_penalty:
        return None
    own = config.ref_model in ("", config.start_model)
    if own and policy.lora:
        return adapter_off_reference(policy)
    frozen = Policy(policy.source if own else config.ref_model, config, world, frozen=True)
    choose_pass(frozen, codec, world)
    return frozen.logprobs


def load_sampler(policy: Policy, codec: Codec, world: World, *, trains: bool = True) -> Sampler:
    """trains: if not, colocated vLLM is sized for many prompts, and leaves no room for an update."""
    config = codec.config
    if not (uses_server(config) or uses_vllm(config, world)):
        return LocalSampler(policy, world.device)
    kind = ServerSampler if uses_server(config) else partial(VllmSampler, trains=trains)
    sampler: Sampler = kind(policy, codec.limit + config.max_new_tokens, config, world)
    check_sync(policy, sampler, codec, world)
    return sampler


def uses_vllm(config: Config, world: World) -> bool:
    if config.rollout == "auto":
        able = world.on_gpu and compute_dtype(config, world) == torch.bfloat16
        return able and config.lora_rank <= 512 and find_spec("vllm") is not None
    return config.rollout == "vllm"


def uses_server(config: Config) -> bool:
    return "://" in config.rollout


def _source(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name
