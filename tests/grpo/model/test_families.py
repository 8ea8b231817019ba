"""Every causal family of transformers against its own forward. docs/gpus.md lists the result."""

import json
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import grpo
from grpo.model import selfcheck
from grpo.types import RunError
from tests.support import launch, metrics_of
from tests.support.families import WINDOW, save_family, tensors_in, trial
from tests.support.models import PROMPTS, letter_a, make_learner, tiny_config

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MOST_USED = [
    *("llama", "qwen3_moe", "qwen3_5", "qwen3_vl", "gemma3", "gemma4_text", "mistral3", "phi3"),
    *("gpt_oss", "deepseek_v3", "glm4_moe", "nemotron_h"),
]
FAMILIES = {*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *MOST_USED, "qwen3_vl_moe", "qwen2_5_vl", "llava"}
PAGE = Path(__file__).parents[3] / "docs" / "gpus.md"

RESULTS = {
    ("shared", "shared"): "Shared prompts",
    ("shared", "plain"): "Shared prompts within its window",
    ("plain", "plain"): "Plain pass",
}
REFUSALS = {"is not causal": "Refused: not causal", "even the plain pass": "Refused: padding changes it"}


def result(kind):
    try:
        model = save_family(kind, "model")
    except Exception:
        return "Not built tiny"
    try:
        within = trial(model, lora_rank=0, max_prompt_tokens=WINDOW - 8, max_new_tokens=6)
        beyond = trial(model, lora_rank=2, max_prompt_tokens=2 * WINDOW, max_new_tokens=6)
    except RunError as error:
        return next((label for words, label in REFUSALS.items() if words in str(error)), str(error))
    slower = [decoder for way, decoder in (within, beyond) if decoder != {"plain": "cached"}.get(way, way)]
    return RESULTS[within[0], beyond[0]] + "".join(f", {decoder} decoding" for decoder in slower[-1:])


@pytest.mark.parametrize(
    "kind",
    [kind if kind in MOST_USED else pytest.param(kind, marks=pytest.mark.long) for kind in sorted(FAMILIES)],
)
def test_a_family_is_right_or_refused_as_the_docs_say(kind):
    rows = re.findall(r"^\| ([^|]+) \| \d+ \| (.+) \|$", PAGE.read_text(), re.MULTILINE)
    listed = {family: label for label, families in rows for family in re.findall("`(.+?)`", families)}

    assert (found := result(kind)) == listed.get(kind), f"{kind}: {found}"


def test_the_probe_passes_a_window_that_nothing_else_knows_of(tiny, monkeypatch):
    monkeypatch.setattr(selfcheck, "_obstacle", lambda *_: "")
    model = tiny("mistral", sliding_window=300)

    assert make_learner(model, max_prompt_tokens=250).policy.shared
    assert not make_learner(model, max_prompt_tokens=400).policy.shared


@pytest.mark.parametrize(("scale", "shared"), [(1.0, True), (1.02, False)])
def test_rounding_does_not_hide_a_scale_on_the_logits(tiny, scale, shared):
    assert make_learner(tiny("granite", logits_scaling=scale), dtype="bfloat16").policy.shared == shared


def test_limits_that_cross_a_change_of_position_scaling_are_refused(tiny):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    model = tiny("phi3", rope_parameters=rope, original_max_position_embeddings=100)

    assert trial(model, max_prompt_tokens=90, max_new_tokens=10) == ("shared", "shared")
    with pytest.raises(RunError, match="within 100"):
        make_learner(model, max_prompt_tokens=91, max_new_tokens=10)


def test_a_model_that_sees_later_tokens_is_refused():
    with pytest.raises(RunError, match="later tokens"):
        make_learner(save_family("bert", "model", is_decoder=False))


@pytest.mark.parametrize(("kind", "rank"), [("qwen3_5", 0), ("qwen3_5", 2), ("glm4_moe", 0)])
def test_final_and_exports_hold_all_that_the_checkpoint_came_with(command, kind, rank):
    model = save_family(kind, "model")
    start = {name: t.clone() for name, t in tensors_in(model).items()} | {"mtp.fc.weight": torch.ones(2, 2)}
    save_file(start, "model/model.safetensors", {"format": "pt"})
    Path("model/preprocessor_config.json").write_text("{}")
    config = json.loads(Path("model/config.json").read_text())

    for steps in (1, 2):
        grpo.train(
            tiny_config(model, steps=steps, lora_rank=rank, lr=0, out="run", resume=True), PROMPTS, letter_a
        )
    command("train.py export run --output merged")

    for place in ["merged"] + ["run/final"] * (not rank):
        torch.testing.assert_close(tensors_in(place), start)
        assert Path(place, "preprocessor_config.json").exists()
        saved = json.loads(Path(place, "config.json").read_text())
        assert all(saved[name] == config[name] for name in ("architectures", "model_type"))


@pytest.mark.long
def test_two_ranks_train_and_resume_them():
    whole, adapted = ("gemma3", "glm4_moe", "qwen3_5"), ("qwen3_vl", "deepseek_v3", "nemotron_h")
    for kind in whole + adapted:
        save_family(kind, kind)
    cases = [f"{kind} 0 float32" for kind in whole] + [f"{kind} 2 bfloat16" for kind in adapted]

    launch("-m", "tests.support.family_ranks", *cases, ranks=2)

    assert all(len(metrics_of(Path(f"run-{kind}"))) == 2 for kind in whole + adapted)
    for kind in whole:
        torch.testing.assert_close(tensors_in(f"run-{kind}/final"), tensors_in(kind))
