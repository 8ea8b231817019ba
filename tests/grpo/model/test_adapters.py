"""Starting from somebody's adapter gives that adapter's model. The witness is peft's, before it was saved."""

import json
from pathlib import Path

import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from grpo.model.loading import load_model
from grpo.model.policy import _shard_loader
from grpo.model.weights import export, save_model
from grpo.types import RunError
from tests.support.families import load, save_family
from tests.support.models import make_learner

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

IDS = torch.tensor([[1, 5, 9, 20, 7, 4]])


def trained(model, config=None, **options):
    """Saves an adapter that is far from zero, and gives its model's logits."""
    torch.manual_seed(0)
    adapted = get_peft_model(model, config or LoraConfig(**{"r": 2, "target_modules": ["q_proj"]} | options))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.detach().add_(0.2 * torch.randn_like(parameter))
    adapted.save_pretrained("adapter")
    return adapted.eval()(input_ids=IDS).logits


def rewrite(change):
    path = "adapter/adapter_model.safetensors"
    save_file(change({name: tensor.clone() for name, tensor in load_file(path).items()}), path)


def assert_starts_as(expected):
    save_model(load_model("adapter", torch.float32), Path("base"))
    torch.testing.assert_close(load("base")(input_ids=IDS).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("loader", [load, AutoModelForCausalLM.from_pretrained])
def test_an_adapter_from_either_class_of_a_multimodal_checkpoint(loader):
    model = loader(save_family("qwen3_5", "model"))

    assert_starts_as(trained(model, target_modules="all-linear"))


@pytest.mark.parametrize("key", [r"^model.layers.1.self_attn.q_proj", r"model\.layers\.\d+\.mlp\.down_proj"])
def test_a_layers_own_alpha_follows_it_into_another_class(key):
    model = AutoModelForCausalLM.from_pretrained(save_family("qwen3_5", "model"))

    assert_starts_as(trained(model, target_modules="all-linear", alpha_pattern={key: 1}))


def test_a_bias_that_no_layer_can_take_is_refused(tiny):
    trained(load(tiny()), lora_bias=True)

    with pytest.raises(RunError, match="lora_bias"):
        load_model("adapter", torch.float32)


def test_our_adapter_on_such_a_checkpoint_loads_into_either_class():
    policy = make_learner(save_family("qwen3_5", "model")).policy
    export(policy, Path("adapter"), writes=True)

    expected = policy.model(IDS).logits
    for loader in (load, AutoModelForCausalLM.from_pretrained):
        adapted = PeftModel.from_pretrained(loader("model"), "adapter")
        torch.testing.assert_close(adapted(input_ids=IDS).logits, expected, atol=1e-4, rtol=0)
    assert_starts_as(expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("model.model.", "model._orig_mod.model."),
        ("model.model.", "model.base_model.model.model."),
        ("model.model.", "model."),
        ("model.model.", "model.language_model.model."),
        ("base_model.model.", ""),
        (".weight", ".default.weight"),
    ],
)
def test_names_from_wrappers_and_other_classes(tiny, old, new):
    expected = trained(load(tiny()), alpha_pattern={"layers.1.self_attn.q_proj": 1})
    rewrite(lambda tensors: {name.replace(old, new, 1): tensor for name, tensor in tensors.items()})

    assert_starts_as(expected)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    ("added", "options"),
    [
        (3, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (3, {"trainable_token_indices": [5, 34]}),
        (3, {}),
        (0, {"modules_to_save": ["lm_head"]}),
        (0, {"target_modules": ["lm_head"]}),
        (0, {"target_modules": ["embed_tokens", "v_proj"]}),
        (0, {"use_dora": True}),
        (0, {"config": IA3Config(target_modules=["v_proj"], feedforward_modules=[])}),
    ],
)
def test_added_tokens_trained_heads_and_other_methods(tiny, tied, added, options):
    model = load(tiny(tie_word_embeddings=tied))
    model.resize_token_embeddings(model.config.vocab_size + added, mean_resizing=False)

    assert_starts_as(trained(model, **options))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda ts: ts | {"base_model.model.model.layers.7.mlp.lora_A.weight": torch.ones(2, 2)}, "layers.7"),
        (lambda ts: dict(list(ts.items())[1:]), "missing"),
        (lambda ts: {name: torch.ones(3, 3) for name in ts}, "size mismatch"),
        (lambda ts: {name: torch.ones(0) for name in ts}, "empty tensors"),
    ],
)
def test_a_tensor_that_finds_no_place_is_an_error(tiny, change, said):
    trained(load(tiny()))
    rewrite(change)

    assert _shard_loader("adapter", torch.float32) is None
    with pytest.raises(RunError, match=said):
        load_model("adapter", torch.float32)


def test_an_adapter_that_a_merge_would_change_is_refused():
    trained(load(save_family("zamba", "model")))  # Two layers share each weight that it adapts.

    with pytest.raises(RunError, match="from those of peft's model"):
        load_model("adapter", torch.float32)


@pytest.mark.parametrize(
    "kind",
    [
        PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"),
        LoraConfig(target_modules=["q_proj"], layer_replication=[(0, 2), (1, 2)]),
    ],
)
def test_a_soft_prompt_or_an_adapter_that_adds_layers_is_refused(tiny, kind):
    trained(load(tiny()), kind)

    with pytest.raises(RunError, match="cannot be merged"):
        load_model("adapter", torch.float32)


def test_no_adapter_goes_on_a_tower():
    export(make_learner(save_family("gemma3", "model")).policy, Path("adapter"), writes=True)

    names = load_file("adapter/adapter_model.safetensors")
    assert (
        len(names)
        == 2 * 7 * json.loads(Path("model/config.json").read_text())["text_config"]["num_hidden_layers"]
    )
    assert all(".language_model." in name for name in names)
