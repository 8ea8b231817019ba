"""The settings of `--reward cor`, and of its supervised start."""

from typing import Any

DEFAULTS: dict[str, Any] = {
    # The paper's.
    "num_generations": 8,
    "kl_penalty": 0.01,
    "clip_ratio": 0.2,
    "lambda_intrinsic": 1.0,
    "dimension_weights": ("consistency=0.2", "completeness=0.2", "accuracy=0.2", "clarity=0.2"),
    "self_rating_weight": 0.2,
    "ratio": "token",
    "aggregation": "grpo",
    # Our choices.
    "model": "Qwen/Qwen2.5-32B-Instruct",
    "data": ("s1k",),
    "lora_rank": 0,
    "lr": 1e-6,
    "graded_by": "rule",
    "thinking": False,
    "long_prompts": "drop",
    "steps": 100,
    "prompts_per_step": 8,
    "max_new_tokens": 12288,
    "temperature": 1.0,
    "warmup_steps": 5,
    "lr_schedule": "constant",
}
DEBUG: dict[str, Any] = {
    "data": (),  # Generated sums.
    "judge": "local:cross-encoder/nli-MiniLM2-L6-H768",
    "steps": 4,
    "prompts_per_step": 2,
    "max_new_tokens": 96,
    "temperature": 0.8,
}

SFT_DEFAULTS: dict[str, Any] = {
    "steps": 225,  # About five epochs of the train split.
    "prompts_per_step": 16,
    "max_new_tokens": 30720,  # A context of 32,768 then leaves 2,048 for the prompt.
    "lr": 1e-5,
    "warmup_steps": 11,
    "lr_schedule": "cosine",
}
SFT_DEBUG: dict[str, Any] = {"steps": 6, "max_new_tokens": 2048}
