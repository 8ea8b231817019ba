"""vLLM in the trainer's own processes, sent the adapter or all weights before every step.

Each rank holds an engine, or a slice of one. On a GPU it sleeps while the trainer works.
"""

import math
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from grpo.config import Config
from grpo.model.logprobs import Sampling
from grpo.model.policy import Policy
from grpo.model.weights import export
from grpo.rollout import Request, Sampled
from grpo.rollout.engine import capacity, completion, settings, streamed
from grpo.rollout.peers import Peers
from grpo.runtime.display import say
from grpo.runtime.world import World
from grpo.types import Completion, RunError

_ENVIRONMENT = {"VLLM_LOGGING_LEVEL": "WARNING", "VLLM_NO_USAGE_STATS": "1", "RANK": "0", "LOCAL_RANK": "0"}

GIB = 2**30


class VllmSampler:
    name = "vLLM"
    remote = False

    def __init__(self, policy: Policy, context: int, config: Config, world: World) -> None:
        self.policy, self.world, self.sleeps = policy, world, world.on_gpu
        self.version = -1
        self.folder = tempfile.TemporaryDirectory(prefix="glass-grpo-adapters-")
        self.adapter: Any = None
        self.driving = threading.Lock()
        slices = math.gcd(config.tensor_parallel, world.size)  # A run may resume on fewer ranks.
        if slices != config.tensor_parallel:
            say(f"note: --tensor-parallel does not divide the {world.size} rank(s); using {slices}.")
        self.peers = Peers(slices, self._run)
        with _explained("start"):
            self.engine = _start(policy, context, slices, config, world)
        world.at_exit.callback(self._shut_down)
        self._sleep()

    def publish(self, version: int) -> None:
        with self.world.together(), _explained("wake"):
            self._wake("weights")
        with self.world.together(), _explained("take the weights"):
            self.sync()
            self._wake("kv_cache")  # Only now: the tensors on their way in needed that room.
            if not self.engine.reset_prefix_cache():
                raise RunError("vLLM could not clear its prefix cache of old weights. Try --rollout local.")
        self.version = version

    def sync(self) -> None:
        """A rank fails only after it has taken part in all of the gathers."""
        if self.policy.lora:
            return self._send_adapter()
        with streamed(self.policy, to_cpu_engine=not self.world.on_gpu) as weights:
            self.engine.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})

    def _send_adapter(self) -> None:
        """Under a new id, name and folder: vLLM would not reload a known one."""
        from vllm.lora.request import LoRARequest

        old = self.adapter
        number = old.lora_int_id + 1 if old else 1
        folder = Path(self.folder.name, str(number))
        export(self.policy, folder, writes=True)
        self.adapter = LoRARequest(f"policy-{number}", number, str(folder))
        if old:
            self.engine.llm_engine.remove_lora(old.lora_int_id)
            # One sync late, in case the engine still maps the files of the adapter just replaced.
            shutil.rmtree(folder.with_name(str(number - 2)), ignore_errors=True)
        # Now, and not with the first prompt: there a fault would leave the peers in a collective.
        self.engine.llm_engine.add_lora(self.adapter)

    def generate(self, requests: Sequence[Request]) -> Sampled:
        places = [(index, sample) for index, r in enumerate(requests) for sample in range(len(r.seeds))]
        work = [(r.prompt, settings(r.sampling, seed)) for r in requests for seed in r.seeds]
        groups: list[dict[int, Completion]] = [{} for _ in requests]
        with self.driving, closing(self.peers.share(work)) as results:
            for place, result in results:
                index, sample = places[place]
                groups[index][sample] = self._completion(result, requests[index].sampling)
                if len(groups[index]) == len(requests[index].seeds):
                    yield index, [groups[index][sample] for sample in sorted(groups[index])]

    def release(self) -> None:
        self.peers.finish()
        with _explained("sleep"):
            self._sleep()

    def _run(self, work: list[tuple[list[int], dict[str, Any]]]) -> Iterator[dict[int, Any]]:
        """The engine's own loop, a step at a time, so that peers can leave it together."""
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        engine = self.engine.llm_engine
        with _explained("sample"):
            for place, (prompt, own) in enumerate(work):
                params = SamplingParams(**own, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY)
                given = {"type": "token", "prompt_token_ids": prompt}
                engine.add_request(str(place), given, params, lora_request=self.adapter)
            while engine.has_unfinished_requests():
                yield {int(result.request_id): result for result in engine.step() if result.finished}

    def _completion(self, result: Any, sampling: Sampling) -> Completion:
        output = result.outputs[0]
        tokens = list(output.token_ids)
        logprobs = [entry[token].logprob for token, entry in zip(tokens, output.logprobs, strict=True)]
        return completion(result.prompt_token_ids, tokens, logprobs, sampling)

    def _sleep(self) -> None:
        # Level 1 parks the weights on the host, for an adapter's base. Level 2 discards them, and vLLM
        # itself puts back the buffers, such as the rotary tables, which no sync brings.
        if self.sleeps:
            self.engine.sleep(level=1 if self.policy.lora else 2)

    def _wake(self, part: str) -> None:
        if self.sleeps:
            torch.cuda.empty_cache()
            self.engine.wake_up(tags=[part])

    def _shut_down(self) -> None:
        """Left to the garbage collector, the engine would destroy whichever process group it then found."""
        with suppress(RuntimeError):  # Its allocator expects to free mapped memory, but there may be no room.
            self._wake("weights")
            self._wake("kv_cache")
        self.engine.llm_engine.engine_core.shutdown()
        self.folder.cleanup()


@contextmanager
def _explained(task: str) -> Iterator[None]:
    try:
        yield
    except (RunError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        raise RunError(f"vLLM failed to {task} ({cause}). Mend that, or use --rollout local.") from error


def memory_share(asked: float | None, weights: int, free: int, total: int) -> float:
    """The share of a GPU for vLLM's slice of the weights and its cache. Sizes are in bytes."""
    share = asked or min(max(0.35 * total, weights + 8 * GIB), free - GIB) / total
    if not weights < share * total <= free:
        advice = "Change --vllm-memory, raise" if asked else "Raise"
        raise RunError(
            f"vLLM would get {share * total / GIB:.1f} GiB of a GPU with {free / GIB:.1f} GiB free, and its "
            f"weights alone take {weights / GIB:.1f} GiB. {advice} --tensor-parallel, or use more GPUs, "
            "--cpu-offload or --rollout URL."
        )
    return share


def gpu_share(policy: Policy, slices: int, config: Config, world: World) -> float:
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    weights = sum(parameter.numel() for parameter in policy.parameters()) * policy.dtype.itemsize
    # AdamW's two float32 moments do not exist yet, but will when the engine next wakes.
    moments = 0 if config.cpu_offload else 8 * sum(p.numel() for p in policy.trainable.values()) // world.size
    return memory_share(config.vllm_memory, weights // slices, free - moments, total)


def _start(policy: Policy, context: int, slices: int, config: Config, world: World) -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    threads, set_threads = torch.get_num_threads(), torch.set_num_threads
    from vllm import LLM

    world.ensure_process_group()
    # The CPU engine fails on a seeded request whose prompt it reads in pieces.
    options: dict[str, Any] = {"enforce_eager": True, "enable_chunked_prefill": False}
    if world.on_gpu:
        with world.together():
            share = gpu_share(policy, slices, config, world)
        options = {"gpu_memory_utilization": share, "enable_sleep_mode": True, "max_num_seqs": 256}
    if policy.lora:
        options |= {"enable_lora": True, "max_lora_rank": capacity(config.lora_rank)}
    engine = LLM(
        model=policy.source,
        dtype="bfloat16" if policy.dtype == torch.bfloat16 else "float32",
        distributed_executor_backend="external_launcher",
        tensor_parallel_size=slices,
        max_model_len=context,
        enable_prefix_caching=True,
        logprobs_mode="processed_logprobs",  # After temperature and masking, as the trainer's are.
        generation_config="vllm",  # Or the checkpoint's own top-k and penalties would apply.
        seed=0,
        **options,
    )
    set_threads(threads)  # The CPU engine sets them to 1 for the whole process, and disarms the setter.
    return engine
