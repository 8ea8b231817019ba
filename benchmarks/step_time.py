"""Time whole training steps of glass-grpo and of TRL's GRPOTrainer, one after the other.

    make benchmark

Both get the same model, prompts, reward and settings, each in a fresh process. Every completion is
forced to its full length, so both do the same work. The first step is discarded.
"""

import argparse
import json
import os
import platform
import random
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

LORA_RANK, KL_PENALTY, LR = 16, 0.01, 1e-5


def make_prompts(options: argparse.Namespace) -> list[str]:
    """Distinct texts of exactly the wanted number of tokens, with no prefix in common."""
    from transformers import AutoTokenizer

    import data

    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    answers = [answer for example in data.load("sample") for answer in example.answers]
    prompts: list[str] = []
    rng = random.Random(0)
    while len(prompts) < options.prompts * options.steps:
        ids = tokenizer.encode(" ".join(rng.sample(answers, len(answers))), verbose=False)
        text = tokenizer.decode(ids[: options.prompt_tokens], skip_special_tokens=True)
        if len(tokenizer.encode(text)) == options.prompt_tokens:
            prompts.append(text)
    return prompts


class Reward:
    """Costs nothing and differs within every group, so that no group can be skipped."""

    __name__ = "checksum"

    def __init__(self) -> None:
        self.tokens = 0

    def __call__(self, completion_ids: list[list[int]], **_: Any) -> list[float]:
        self.tokens += sum(map(len, completion_ids))
        return [zlib.crc32(repr(ids).encode()) / 2**32 for ids in completion_ids]


def time_ours(options: argparse.Namespace, reward: Reward) -> list[float]:
    import grpo

    config = grpo.Config(
        model=options.model,
        steps=options.steps,
        prompts_per_step=options.prompts,
        num_generations=options.generations,
        min_new_tokens=options.new_tokens,
        max_new_tokens=options.new_tokens,
        lora_rank=LORA_RANK,
        kl_penalty=KL_PENALTY,
        lr=LR,
        dtype="float32",
        rollout="local",
        activation_checkpointing=False,
    )
    run = grpo.train(config, make_prompts(options), reward)
    return [json.loads(line)["seconds"] for line in (run / "metrics.jsonl").read_text().splitlines()]


def time_trl(options: argparse.Namespace, reward: Any) -> list[float]:
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    marks = []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            marks.append(time.perf_counter())

        on_step_end = on_train_begin

    config = GRPOConfig(
        output_dir="trl",
        max_steps=options.steps,
        per_device_train_batch_size=options.trl_micro_batch,
        gradient_accumulation_steps=options.prompts * options.generations // options.trl_micro_batch,
        num_generations=options.generations,
        max_completion_length=options.new_tokens,
        generation_kwargs={"min_new_tokens": options.new_tokens},
        beta=KL_PENALTY,
        learning_rate=LR,
        loss_type="grpo",
        bf16=False,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": torch.float32},
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
    )
    lora = LoraConfig(
        r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    rows = Dataset.from_dict({"prompt": make_prompts(options)})
    trainer = GRPOTrainer(
        options.model,
        reward_funcs=reward,
        args=config,
        train_dataset=rows,
        peft_config=lora,
        callbacks=[Clock()],
    )
    trainer.train()
    return [end - start for start, end in pairwise(marks)]


SIDES = {"glass-grpo": time_ours, "trl": time_trl}


def measure(side: str, options: argparse.Namespace) -> dict[str, Any]:
    reward = Reward()
    seconds = SIDES[side](options, reward)
    expected = options.steps * options.prompts * options.generations * options.new_tokens
    if reward.tokens != expected or len(seconds) != options.steps:
        raise SystemExit(f"{side} sampled {reward.tokens} tokens in {len(seconds)} steps, not {expected}.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds[1:], "peak_gib": peak / 2**30}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    numbers = {"prompts": 2, "generations": 8, "prompt-tokens": 512, "new-tokens": 64, "trl-micro-batch": 4}
    for name, default in (numbers | {"steps": 3}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    parser.add_argument("--side", choices=SIDES, help="run one side only, and print its figures as JSON")
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be 2 or more, since the first is discarded")
    if options.side:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            print(json.dumps(measure(options.side, options)))
        return

    results = {}
    for side in SIDES:
        print(f"Timing {side} ...", flush=True)
        command = [sys.executable, __file__, *sys.argv[1:], "--side", side]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        results[side] = json.loads(output.splitlines()[-1])
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "transformers", "trl"))
    print(f"\n{os.cpu_count()} cores ({platform.machine()}), {versions}")
    for side, result in results.items():
        each = ", ".join(f"{seconds:.1f}" for seconds in result["seconds"])
        print(
            f"{side:<11} {fmean(result['seconds']):6.1f} s a step ({each}), peak {result['peak_gib']:.1f} GiB"
        )
    ours, theirs = (fmean(result["seconds"]) for result in results.values())
    print(f"TRL's time over ours: {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
