"""One supervised step on a sequence of 32,768 tokens, and its peak memory: python -m benchmarks.cor_long

The model has two layers and random weights, so the memory is that of the length. The limits are the recipe's.
"""

import resource
import tempfile
from pathlib import Path

from grpo import loop
from grpo.model.tokens import Codec
from grpo.types import Job
from rewards.cor.config import SFT_DEFAULTS
from rewards.job import assemble
from rewards.settings import resolve
from tests.support import groups_of, metrics_of, write_lines
from tests.support.models import save_tiny

CONTEXT = 32768


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = save_tiny(Path(folder, "model"), "qwen2", max_position_embeddings=CONTEXT)
        rows, run = Path(folder, "rated.jsonl"), Path(folder, "run")
        flags = {"method": "sft", "reward": ("cor",), "model": str(model), "data": (f"s1k={rows}",)}
        settings = resolve(flags | {"steps": 1, "prompts_per_step": 1, "out": str(run)})

        def job_of(question: int, trace: int) -> tuple[Job, Codec]:  # A token a letter.
            row = {"question": "q" * question, "thinking_rated": "t" * trace, "answer": "c", "split": "train"}
            write_lines(rows, [row])
            return assemble(settings)

        job, codec = job_of(1, 1)
        prompt, longest = job.task.draw(1, 0, 0), SFT_DEFAULTS["max_new_tokens"]
        room = codec.limit - len(codec.encode(prompt)), longest - len(codec.encode_target(prompt.target))
        loop.run(*job_of(1 + room[0], 1 + room[1]))
        (group,), (metrics,) = groups_of(run), metrics_of(run)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{group['prompt_tokens']} + {group['tokens'][0]} tokens: loss {metrics['loss']:.3f}, "
        f"gradient norm {metrics['grad_norm']:.3f}, {metrics['seconds']:.0f} s, peak memory {peak:.2f} GiB"
    )


if __name__ == "__main__":
    main()
