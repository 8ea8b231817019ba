"""The start-up checks: the shared-prompt pass against the plain one, and the sampler against both."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch

from grpo.model.attention import gpu_kernels
from grpo.model.logprobs import Sampling
from grpo.model.policy import Policy, adapter_off_reference
from grpo.model.tokens import Codec
from grpo.model.weights import placed_like
from grpo.rollout import Request, Sampler, awake
from grpo.runtime.display import say
from grpo.runtime.world import World
from grpo.types import RunError

TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.1}
"""Mean absolute difference of log-probs that rounding can explain.

Two right passes differ by up to 0.05 in bfloat16, and by more on a mixture of experts. This is still well
under the learner's limit for the sampler, because a right pass that is turned down only costs time, while
a wrong one that is let through trains on wrong numbers.
"""

_TEXT = (
    "A kettle boils faster with the lid on, because less heat escapes with the steam. "
    "The same holds for a pot of soup, and for the same reason a covered pan keeps food warm."
)


def choose_pass(policy: Policy, codec: Codec, world: World) -> None:
    """Switch the policy to the fastest pass that agrees with the plain one, on every rank."""
    if not codec.config.shared_prompt:
        return
    if obstacle := _obstacle(policy, codec):
        say(f"note: {policy.source} {obstacle}; using the plain pass, which is slower.")
        return

    ids = codec.tokenizer.encode(_TEXT)[: min(48, codec.limit + codec.config.max_new_tokens)]
    prompt, rest = ids[: len(ids) // 3], ids[len(ids) // 3 :]
    # Repeated text is far likelier once seen, so a leak between completions shows at once.
    pairs = [(prompt, rest), (prompt, rest[:-1]), (random.Random(0).sample(prompt, 2), rest)]
    sampling = Sampling(temperature=1.0, max_new_tokens=len(rest))
    plain = policy.logprobs(pairs, sampling)

    offered = gpu_kernels(policy.dtype) if world.on_gpu else []
    everywhere = set.intersection(*world.gather({kernel.name for kernel in offered}))
    kernels = [kernel for kernel in offered if kernel.name in everywhere]
    names = [*(kernel.name for kernel in kernels), "torch's attention", "the plain pass, which is slower"]
    for kernel, (name, instead) in zip([*kernels, None], pairwise(names), strict=True):
        policy.use_pass(shared=True, kernel=kernel)
        gaps = world.gather((policy.logprobs(pairs, sampling) - plain).abs().mean().item())
        if all(gap <= TOLERANCE[policy.dtype] for gap in gaps):
            return
        say(
            f"note: the shared-prompt pass with {name} differs from the plain pass by {max(gaps):.2g} "
            f"on {policy.source}; using {instead}."
        )
    policy.use_pass(shared=False)


def check_sync(policy: Policy, sampler: Sampler, codec: Codec, world: World) -> None:
    """Stop unless the sampler applies the weights that it is sent.

    The gap that each step checks cannot show this in bfloat16, where rounding outweighs all that
    early updates do. So a large change is sent once, and the sampler must side with it.
    """
    length = min(16, codec.config.max_new_tokens)
    probe = Sampling(1.0, max_new_tokens=length, min_new_tokens=length, stop_ids=codec.stop_ids)
    prompt = codec.tokenizer.encode(_TEXT)[: min(8, codec.limit)]
    with (_large_adapter if policy.lora else _doubled_weights)(policy):
        with awake(sampler, sampler.version):
            completions = dict(sampler.generate([Request(prompt, [0, 1], probe)]))[0]
        pairs = [(prompt, completion.tokens) for completion in completions]
        changed = policy.logprobs(pairs, probe)
    bare = adapter_off_reference(policy)(pairs, probe)

    theirs = bare.new_tensor([logp for completion in completions for logp in completion.logprobs])
    for with_it, without in world.gather([(ours - theirs).abs().mean().item() for ours in (changed, bare)]):
        if with_it > 2 * without:
            sent = "adapter" if policy.lora else "new weights"
            raise RunError(
                f"{sampler.name} ignores the {sent} of {policy.source}: its log-probs are {with_it:.2g} "
                f"from the changed model's and {without:.2g} from the bare one's. Use --rollout local."
            )


@contextmanager
def _doubled_weights(policy: Policy) -> Iterator[None]:
    """Halving undoes this exactly, so no copy is needed."""
    for parameter in policy.trainable.values():
        parameter.detach().mul_(2)
    try:
        yield
    finally:
        for parameter in policy.trainable.values():
            parameter.detach().mul_(0.5)


@contextmanager
def _large_adapter(policy: Policy) -> Iterator[None]:
    kept = {name: p.detach().clone() for name, p in policy.trainable.items() if "lora_B" in name}
    std = 0.5 * policy.lora.r**0.5 / policy.lora.lora_alpha  # Adds about 0.3 of each layer's input size.
    generator = torch.Generator().manual_seed(0)
    for name, old in kept.items():
        policy.trainable[name].detach().copy_(
            placed_like(old, std * torch.randn(old.shape, generator=generator))
        )
    try:
        yield
    finally:
        for name, old in kept.items():
            policy.trainable[name].detach().copy_(old)


def _obstacle(policy: Policy, codec: Codec) -> str:
    """What rules the shared pass out, though a short probe could not show it."""
    architecture = policy.model.config
    if not policy.model.is_backend_compatible():
        return "takes no custom attention function"
    for name in ("sliding_window", "attention_chunk_size"):
        window = getattr(architecture, name, None)
        if window and window < codec.limit + codec.config.max_new_tokens:
            return f"attends within a window of {window} tokens"
    kinds = set(getattr(architecture, "layer_types", None) or ())
    if others := kinds - {"full_attention", "sliding_attention", "chunked_attention"}:
        return f"has {', '.join(sorted(others))} layers"
    return ""
