"""LoRA: a fresh adapter on a model, and somebody's saved adapter merged into one."""

import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model, load_peft_weights
from peft.utils.other import get_pattern_key
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from grpo.config import Config
from grpo.model.layout import language_modules
from grpo.runtime.display import say
from grpo.types import RunError

PREFIX = "base_model.model."
"""What peft puts before a module's name on disk."""

_LEFT_OUT = {
    # peft refuses this one, whose weight the fused kernels read without calling the layer.
    **dict.fromkeys(("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"), ".out_proj"),
    "longcat_flash": ".router.",  # Likewise read directly.
    "laguna": ".shared_experts.",  # peft misnames these as it loads them.
}
"""By model type, a part of the names of linear layers that get no adapter."""

_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|module|default)\.")
"""What torch.compile, FSDP, DDP and peft itself leave in the names of a carelessly saved adapter."""

_NESTING = {"base_model", "model", "language_model", "vision_model", "transformer", "backbone"}
"""The parts of a name that depend on the class which held the layer."""

_OWN = re.compile(r"\.(lora_\w+|base_layer|modules_to_save|token_adapter)\b.*|\.\w+$")
"""What follows the module in the name of an adapter's tensor."""


def targets(model: Any, wanted: Sequence[str] = ()) -> dict[str, Any]:
    """By name, the layers that get an adapter: the language model's linear ones, less head and routers.

    wanted: only those whose names end so, as in peft's `target_modules`.
    """
    # Mamba multiplies by the weight of dt_proj without calling the layer, so an adapter would not act.
    left_out = ".dt_proj", _LEFT_OUT.get(model.config.model_type, ".dt_proj")
    head = model.get_output_embeddings()
    # Two adapters on one weight, as in Zamba's shared blocks, could not be merged.
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    layers = {
        name: layer
        for name, layer in language_modules(model).items()
        if isinstance(layer, nn.Linear | Conv1D) and layer is not head and uses[id(layer.weight)] == 1
        if not (
            type(layer).__name__.endswith(("Router", "GroupedLinear"))
            or any(part in name for part in left_out)
        )
    }
    chosen = {end: [name for name in layers if f".{name}".endswith(f".{end}")] for end in wanted}
    chosen |= {"all-linear": list(layers)} if "all-linear" in wanted or not wanted else {}
    for end in (end for end in wanted if not chosen[end]):
        known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
        raise RunError(
            f"--lora-layers has {end}, which is not among the layers that take an adapter: {known}."
        )
    names = set().union(*chosen.values())
    return {name: layer for name, layer in layers.items() if name in names}


def add_lora(model: Any, config: Config) -> LoraConfig:
    """Put a float32 adapter on the `targets`, in place."""
    names = set(targets(model, config.lora_layers))
    fused = any("experts" in name and p.ndim == 3 for name, p in model.named_parameters())
    lora: Any = LoraConfig(
        r=config.lora_rank,
        lora_alpha=config.lora_alpha or 2 * config.lora_rank,
        target_modules=set(names),
        task_type="CAUSAL_LM",
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)  # Every rank must start from the same one.
        wrapped: Any = get_peft_model(model, lora)
    lora = wrapped.peft_config["default"]
    if lora.target_parameters:
        raise RunError(f"{config.start_model} has fused weights that take no adapter. Use --lora-rank 0.")
    if fused:
        say(f"note: the routed experts of {config.start_model} take no adapter; --lora-rank 0 trains them.")
    # peft shortens the names to such as down_proj, which it would take for the experts' when it loads.
    # Without their first part, they also fit the whole of a checkpoint whose text part this is.
    lora.target_modules = {name.removeprefix("model.") for name in (names if fused else lora.target_modules)}
    return lora


def merged(model: Any, name: str) -> Any:
    """The float32 model with the adapter `name` merged in. Every tensor of it must match a layer."""
    config, tensors = PeftConfig.from_pretrained(name), load_peft_weights(name, "cpu")
    unmergeable = "is_prompt_learning", "is_adaption_prompt", "alora_invocation_tokens", "layer_replication"
    if any(getattr(config, kind, None) for kind in unmergeable):
        raise RunError(f"{name} is a kind of adapter that cannot be merged. Start from its base.")
    if not (tensors and all(tensor.numel() for tensor in tensors.values())):
        raise RunError(f"{name} holds empty tensors, as after a save of one shard. Save the adapter again.")
    tensors = _renamed(model, config, tensors, name)
    _resize(model, tensors)
    adapted = _loaded(model, config, tensors, name)
    expected = _sample_logprobs(adapted)

    # A change to the head must not reach the embedding that is tied to it, nor the reverse.
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    first, last = (getattr(end, "base_layer", end) for end in ends)
    if first.weight is last.weight and ends != (first, last):
        last.weight = nn.Parameter(last.weight.detach().clone())
    try:
        model = adapted.merge_and_unload()
    except RuntimeError as error:  # Such as an adapter's bias on a layer that has none.
        raise _misfit(name, model, str(error)) from error
    first, last = model.get_input_embeddings(), model.get_output_embeddings()
    if getattr(model.config, "tie_word_embeddings", False) and torch.equal(first.weight, last.weight):
        last.weight = first.weight
    elif first.weight is not last.weight:
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    if (gap := (_sample_logprobs(model) - expected).abs().mean()) > 1e-3:
        raise _misfit(name, model, f"merged, its log-probs are {gap:.2g} from those of peft's model")
    return model


@torch.no_grad()
def _sample_logprobs(model: Any) -> Tensor:
    return model.eval()(input_ids=torch.arange(3, 11)[None], use_cache=False).logits.log_softmax(-1)


def _loaded(model: Any, config: Any, tensors: Mapping[str, Tensor], name: str) -> Any:
    """peft's model. peft would only warn of tensors that are missing or left over."""
    options: dict[str, Any] = {"torch_device": "cpu", "strict_adapter_check": "ignore"}
    with tempfile.TemporaryDirectory() as folder:
        save_file({key: t.clone() for key, t in tensors.items()}, Path(folder, "adapter_model.safetensors"))
        try:
            adapted = PeftModel.from_pretrained(model, folder, config=config, **options)
            found = adapted.load_adapter(folder, "default", **options)  # Only this call gives the result.
        except (RuntimeError, ValueError, KeyError) as error:
            raise _misfit(name, model, " ".join(str(error).split())[:300]) from error
    if found.missing_keys:
        raise _misfit(name, model, f"{found.missing_keys[0]} is missing")
    placed = [tensor for key, tensor in tensors.items() if key not in found.unexpected_keys]
    for key in found.unexpected_keys:  # peft itself stores an embedding or a head under two names.
        if ".lora_" in key or key not in tensors or not any(map(tensors[key].equal, placed)):
            raise _misfit(name, model, f"{key} matches no layer")
    return adapted


def _renamed(model: Any, config: Any, tensors: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    """The tensors under this model's names, whichever class they were saved from. `config` follows them."""

    def bare(path: str) -> str:
        return ".".join(part for part in _WRAPPERS.sub("", path).split(".") if part not in _NESTING)

    modules = dict(model.named_modules())
    known = {bare(path): path for path in (*modules, *language_modules(model))}
    renamed: dict[str, Tensor] = {}
    adapted, moved = dict[str, str](), False  # Each adapted layer's name here, and as it was saved.
    for key, tensor in tensors.items():
        path = _OWN.sub("", clean := _WRAPPERS.sub("", key).removeprefix(PREFIX), count=1)
        # What is not found may be an expert that transformers has since fused, which peft converts.
        place = path if path in modules or not bare(path) else known.get(bare(path), path)
        new = PREFIX + place + clean.removeprefix(path) if place in modules and place else key
        if not torch.equal(renamed.setdefault(new, tensor), tensor):
            raise _misfit(name, model, f"it holds two values of {new}")
        moved |= place != path
        adapted |= {place: path} if ".lora_" in key else {}
    if moved and adapted and not config.target_parameters:
        config.target_modules, config.exclude_modules = set(adapted), None
        config.layers_to_transform = config.layers_pattern = None
        for pattern in (config.rank_pattern, config.alpha_pattern):  # Their keys match the saved names.
            pattern |= {known[bare(path)]: value for path, value in pattern.items() if bare(path) in known}
            matched = {place: get_pattern_key(list(pattern), path) for place, path in adapted.items()}
            own = {place: pattern[key] for place, key in matched.items() if key in pattern}
            others = {key: value for key, value in pattern.items() if key not in {*own, *matched.values()}}
            pattern.clear()
            pattern |= own | others  # peft takes the first that matches.
    return renamed


def _resize(model: Any, tensors: Mapping[str, Tensor]) -> None:
    """An adapter that was trained with added tokens brings its own embedding."""
    embedding = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is embedding)
    for own in ("weight", "base_layer.weight", "token_adapter.base_layer.weight"):
        stored = tensors.get(f"{PREFIX}{path}.{own}")
        if stored is not None and len(stored) != len(embedding.weight):
            with torch.random.fork_rng(devices=[]):  # Rows that it does not bring, the same on every rank.
                torch.default_generator.manual_seed(0)
                model.resize_token_embeddings(len(stored), mean_resizing=False)


def _misfit(name: str, model: Any, why: str) -> RunError:
    return RunError(
        f"the adapter {name} does not fit {model.name_or_path}: {why.rstrip('.')}. Correct its "
        "base_model_name_or_path, or merge it with the library that trained it and start from that."
    )
