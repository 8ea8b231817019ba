"""Run under torchrun: trains each model folder for a step, and again after a resume."""

import sys

import grpo
from grpo.runtime.world import joined
from tests.support.models import PROMPTS, letter_a, tiny_config

if __name__ == "__main__":
    with joined():
        for case in sys.argv[1:]:
            model, rank, dtype = case.split()
            for steps in (1, 2):
                settings = {"lora_rank": int(rank), "dtype": dtype, "max_prompt_tokens": 32, "lr": 0}
                config = tiny_config(model, steps=steps, out=f"run-{model}", resume=True, **settings)
                grpo.train(config, PROMPTS, letter_a)
