"""Any model family of transformers as a tiny random model, and what the trainer makes of it."""

import random
from dataclasses import replace
from pathlib import Path

import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from grpo.model import assemble, weights
from grpo.model.tokens import Codec
from grpo.rollout import Request, awake
from grpo.rollout.decode import PlainDecoder, SharedDecoder
from tests.support.models import BOS, EOS, VOCABULARY, make_learner, save_tokenizer

WINDOW = 24
MOST_PARAMETERS = 8_000_000

_SMALL = {
    1: "n_group topk_group n_groups mamba_n_groups n_shared_experts num_shared_experts first_k_dense_replace "
    "num_nextn_predict_layers depth",
    2: "num_key_value_heads num_experts_per_tok moe_topk moe_k top_k_experts linear_num_key_heads "
    "zero_expert_num o_groups",
    4: "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads "
    "attention_heads num_experts num_local_experts n_routed_experts moe_num_experts linear_num_value_heads "
    "rotary_dim linear_num_heads",
    8: "head_dim global_head_dim qk_rope_head_dim qk_nope_head_dim linear_key_head_dim linear_value_head_dim "
    "linear_head_dim ssm_state_size state_size mamba_d_state mamba_n_heads mamba_num_heads mamba_d_head "
    "mamba_head_dim hidden_size_per_layer_input laurel_rank kv_channels d_head v_head_dim",
    16: "q_lora_rank kv_lora_rank o_lora_rank moe_intermediate_size shared_expert_intermediate_size "
    "chunk_size mamba_chunk_size shared_intermediate_size expert_ffn_hidden_size index_head_dim "
    "moe_shared_expert_intermediate_size",
    WINDOW: "sliding_window attention_chunk_size window_size sliding_window_size attention_window_size "
    "index_topk",
    32: "hidden_size n_embd d_model emb_dim embed_dim embedding_size word_embed_proj_dim lru_width "
    "index_n_heads out_hidden_size attention_hidden_size input_embedding_size output_embedding_size"
    " embedding_dim",
    48: "intermediate_size n_inner ffn_dim d_ff dff d_inner decoder_ffn_dim encoder_ffn_dim ffn_hidden_size "
    "intermediate_size_mlp dense_intermediate_size dim_ff",
    64: "mamba_d_ssm",
    256: "max_position_embeddings n_positions",
    len(VOCABULARY): "vocab_size vocab_size_per_layer_input",
}
SMALL = {name: size for size, names in _SMALL.items() for name in names.split()}
DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers", "encoder_layers")
ALWAYS = {"is_decoder": True, "initializer_range": 0.2, "bos_token_id": BOS, "eos_token_id": EOS}

_LATENT = {"num_key_value_heads": 4}
_KINDS = ["sliding_attention", "full_attention"]
_ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
OWN = {
    "bamba": {"attn_layer_indices": [1]},
    "deepseek_v4": {"head_dim": 16},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32, "hidden_size": 32},
    },
    "deepseek_v2": _ROUTED,
    "dots1": _ROUTED,
    "gemma3n_text": {
        "num_kv_shared_layers": 2,
        "num_hidden_layers": 4,
        "layer_types": _KINDS * 2,
        "intermediate_size": 48,
        "activation_sparsity_pattern": [0.9, 0.0, 0.0, 0.0],
    },
    "kimi_linear": {"num_experts_per_token": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "llama4_vision_model": {"vision_output_dim": 32, "projector_input_dim": 32, "projector_output_dim": 32},
    "longcat_flash": {"head_dim": 8},
    "mamba2": {"num_heads": 8},
    "minicpm3": {"dim_model_base": 32, "scale_emb": 1},
    "qwen2_5_vl_text": {"rope_parameters": {"mrope_section": [2, 1, 1]}},
    "roc_bert": {"pronunciation_vocab_size": 8, "shape_vocab_size": 8},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
        "attention_hidden_size": 64,
        "attention_head_dim": 16,
    },
    "zamba2": {"attention_hidden_size": 64},
    "zaya": {"num_experts_per_tok": 1},
}
"""By model type, what the sizes above do not settle."""


def small_settings(config):
    """Arguments for the config's class: small sizes, and a layer of each kind."""
    usual = config.to_dict()
    found = {name: size for name, size in SMALL.items() if type(usual.get(name)) is int}
    found |= {name: value for name, value in ALWAYS.items() if name in usual}
    found |= {"pad_token_id": 0} if usual.get("pad_token_id") is not None else {}
    found |= {name: SMALL[name] for name in ("head_dim", "num_key_value_heads") if name in usual}
    depth = next((usual[name] for name in DEPTHS if usual.get(name)), 0)
    by_layer = {name: v for name, v in usual.items() if isinstance(v, list) and len(v) == depth > 2}
    kinds = [repr([values[layer] for values in by_layer.values()]) for layer in range(depth)]
    layers = sorted({0, *map(kinds.index, kinds)})[:4]
    layers += [0] * (len(layers) < 2)
    found |= {name: len(layers) for name in DEPTHS if usual.get(name)}
    found |= {name: [values[layer] for layer in layers] for name, values in by_layer.items()}
    if "kv_lora_rank" in usual:  # Latent attention, whose keys are longer than its values.
        found = {name: value for name, value in found.items() if name != "head_dim"} | _LATENT
    for name in config.sub_configs:
        if part := getattr(config, name, None):
            found[name] = {"model_type": part.model_type} | small_settings(part)
    return found | OWN.get(config.model_type, {})


def own_class(config):
    """The class that holds all of a checkpoint."""
    sees = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and config.get_text_config() is not config
    return (
        AutoModelForImageTextToText
        if sees or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
        else AutoModelForCausalLM
    )


def save_family(kind, folder, **more):
    """Raises unless transformers itself builds, saves, loads and runs the tiny model."""
    config = CONFIG_MAPPING[kind](**small_settings(CONFIG_MAPPING[kind]()) | more)
    with torch.device("meta"):
        count = own_class(config).from_config(config).num_parameters()
    if count > MOST_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    model = own_class(config).from_config(config, dtype=torch.float32)
    for name, buffer in model.named_buffers():
        if name.endswith(("layer_scalar", "e_score_correction_bias", "expert_bias")):
            buffer.uniform_(0.1, 0.9)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    assert logprobs(load(folder), [BOS, *[5, 6] * WINDOW], [7, 8]).isfinite().all()
    return str(folder)


def load(folder):
    return own_class(AutoConfig.from_pretrained(folder)).from_pretrained(folder, dtype=torch.float32).eval()


@torch.no_grad()
def logprobs(model, prompt, completion):
    logits = model(input_ids=torch.tensor([prompt + completion]), use_cache=False).logits
    return logits[0, len(prompt) - 1 : -1].log_softmax(-1)[range(len(completion)), completion]


def tensors_in(folder):
    return {name: t for path in Path(folder).glob("*.safetensors") for name, t in load_file(path).items()}


def trial(model, **settings):
    """Change the weights, sample, score and save. Gives the ways that were chosen.

    The witness is the saved folder, as plain transformers and peft load and run it.
    """
    learner = make_learner(model, kl_penalty=0, max_logprob_gap=None, **settings)
    policy, config, saved = learner.policy, learner.config, Path(f"saved-{learner.config.lora_rank}")
    sampler = assemble.load_sampler(policy, Codec(config), learner.world)
    sampling = replace(learner.sampling, stop_ids=())
    prompts = [random.Random(n).choices(range(3, 30), k=n) for n in (config.max_prompt_tokens, 3)]
    with awake(sampler, 0):
        groups = dict(sampler.generate([Request(prompt, [0, 1], sampling) for prompt in prompts]))
    pairs = [(prompts[index], c.tokens) for index, group in groups.items() for c in group]
    sampled = torch.tensor([logp for group in groups.values() for c in group for logp in c.logprobs])
    trained, _ = policy(pairs, sampling)
    trained.sum().backward()
    weights.export(policy, saved, writes=True)

    if config.lora_rank:
        witness = PeftModel.from_pretrained(load(model), saved).eval()
    else:
        witness = load(saved)
        assert tensors_in(saved).keys() == tensors_in(model).keys()
    expected = torch.cat([logprobs(witness, *pair) for pair in pairs])
    assert not torch.equal(logprobs(witness, *pairs[0]), logprobs(load(model), *pairs[0]))
    for ours in (trained.detach(), sampled):
        assert (ours - expected).abs().mean() < 2e-4
    gradients = torch.cat([p.grad.flatten() for p in learner.parameters if p.grad is not None])
    assert 0 < gradients.norm() < torch.inf

    for parameter in learner.parameters:
        parameter.detach().zero_()
    weights.restore(policy, saved)
    torch.testing.assert_close(policy.logprobs(pairs, sampling), trained.detach())
    decoders = {SharedDecoder: "shared", PlainDecoder: "cached"}
    return "shared" if policy.shared else "plain", decoders.get(sampler.decoder, "uncached")
