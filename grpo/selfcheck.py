"""The start-up check: use the shared-prompt pass only where it gives the plain pass's numbers."""

import random

import torch

from grpo.attention import flash_kernel
from grpo.display import say
from grpo.logprobs import Sampling
from grpo.policy import Policy
from grpo.tokens import Codec
from grpo.world import World

TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.1}
"""Mean absolute difference of log-probs that rounding can explain."""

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

    flash = flash_kernel(world.device, policy.dtype)
    for kernel in [flash, None] if all(world.gather(flash is not None)) else [None]:
        policy.use_pass(shared=True, kernel=kernel)
        gaps = world.gather((policy.logprobs(pairs, sampling) - plain).abs().mean().item())
        if all(gap <= TOLERANCE[policy.dtype] for gap in gaps):
            return
        instead = "torch's attention" if kernel else "the plain pass, which is slower"
        say(
            f"note: the shared-prompt pass{' with flash-attn' if kernel else ''} differs from the "
            f"plain pass by {max(gaps):.2g} on {policy.source}; using {instead}."
        )
    policy.use_pass(shared=False)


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
