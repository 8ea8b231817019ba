"""Checkpoints whose names on disk are not the model's: their adapters and weights must reach vLLM."""

import subprocess
import sys
from pathlib import Path

import pytest
from transformers import CONFIG_MAPPING

from tests.support import metrics_of
from tests.support.engines import SIZES
from tests.support.families import save_family, small_settings

pytestmark = [pytest.mark.vllm, pytest.mark.long]

TRAIN = """
import sys, grpo
from tests.support.models import PROMPTS, letter_a, tiny_config
settings = dict(lora_rank=int(sys.argv[1]), steps=2, out="run", rollout="vllm", max_prompt_tokens=32)
grpo.train(tiny_config("model", **settings), PROMPTS, letter_a)
"""


@pytest.mark.parametrize("rank", [8, 0])
@pytest.mark.parametrize("kind", ["gemma3", "qwen3_vl"])
def test_a_multimodal_checkpoint_trains_on_text(engine_environment, monkeypatch, kind, rank):
    pytest.importorskip("torchvision", reason="vLLM's modules for these families import it")
    text = small_settings(CONFIG_MAPPING[kind]().text_config) | SIZES | {"num_key_value_heads": 1}
    text["model_type"] = CONFIG_MAPPING[kind]().text_config.model_type
    if kind == "qwen3_vl":
        text["rope_parameters"] = {"mrope_section": [12, 10, 10], "mrope_interleaved": True}
    save_family(kind, "model", text_config=text | {"intermediate_size": 128})
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")

    subprocess.run([sys.executable, "-c", TRAIN, str(rank)], check=True)  # A process holds one engine.

    first, second = metrics_of(Path("run"))
    assert max(first["logprob_gap"], second["logprob_gap"]) < 1e-4 < second["kl"]
