"""Tiny real models, and ways to put groups with chosen lengths and rewards through the trainer."""

import json
import random
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.utils import logging

from grpo.config import Config
from grpo.learner import Learner
from grpo.model import assemble
from grpo.model.policy import whole
from grpo.model.tokens import Codec
from grpo.runtime.world import World
from grpo.shaping import Shaper, with_advantages
from grpo.types import Completion, Prompt, Score, ScoredGroup

UNKNOWN, BOS, EOS = 0, 1, 2
VOCABULARY = ["<unk>", "<s>", "</s>", *"abcdefghijklmnopqrstuvwxyz .:", "ab"]
TEMPLATE = "<s>{% for m in messages %}{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}a:"
QUICK_TO_STOP = {"eos_token_id": [EOS, *range(16, len(VOCABULARY))]}
"""A generation config under which half of the tokens end a completion."""


def save_tokenizer(folder):
    """A token a letter, plus "ab". The tokenizer adds BOS, so does the template, and pad is EOS."""
    logging.disable_progress_bar()  # Some tests count the lines on stderr.
    core = Tokenizer(
        models.BPE({token: i for i, token in enumerate(VOCABULARY)}, [("a", "b")], unk_token="<unk>")
    )
    core.pre_tokenizer = pre_tokenizers.Split(" ", "isolated")
    core.decoder = decoders.Fuse()
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=core, chat_template=TEMPLATE, **special).save_pretrained(folder)


def save_tiny(folder, kind, generation=None, **config):
    save_tokenizer(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 2048,
        "initializer_range": 0.2,
    }
    ids = {"vocab_size": len(VOCABULARY), "bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": None}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | ids | config))
    model.save_pretrained(folder)
    if generation:
        Path(folder, "generation_config.json").write_text(json.dumps(generation))
    return folder


def make_learner(model, world=None, trained=True, **settings):
    """A learner; if `trained`, with an adapter far from zero, because a fresh one proves nothing."""
    from grpo.model.weights import placed_like

    world = world or World()
    config = Config(
        **{"model": model, "lora_rank": 4, "max_new_tokens": 40, "max_logprob_gap": 1e9} | settings
    )
    codec = Codec(config)
    policy = assemble.load_policy(codec, Path("run"), world)
    reference = assemble.load_reference(policy, codec, world)
    noise = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in policy.trainable.values() if trained else ():
            parameter += placed_like(parameter, 0.05 * torch.randn(parameter.shape, generator=noise))
    return Learner(policy, reference, assemble.sampling_of(codec), config, world)


def make_groups(config, *specs):
    """A group for each (prompt length, completion lengths, rewards), with random tokens."""
    groups = []
    for slot, (prompt_length, lengths, rewards) in enumerate(specs):
        rng = random.Random(slot)
        prompt, *tokens = (rng.choices(range(3, len(VOCABULARY)), k=n) for n in (prompt_length, *lengths))
        completions = [Completion(ids, [-3.0] * len(ids), "stop") for ids in tokens]
        scores, texts = list(map(Score, rewards)), [""] * len(lengths)
        groups.append(
            ScoredGroup(1, slot, 0, Prompt(str(slot), "text"), prompt, 0, completions, texts, scores)
        )
    return with_advantages(groups, Shaper(config))


def gradient(learner, *specs):
    """The step's gradient as one vector, and its metrics. Each rank takes its share of the groups."""
    groups = make_groups(learner.config, *specs)[learner.world.rank :: learner.world.size]
    batches, _ = learner.micro_batches(groups)
    metrics, _ = learner.backward(batches)
    vector = torch.cat([whole(parameter.grad).flatten() for parameter in learner.parameters])
    learner.optimizer.zero_grad()
    return vector, metrics


def assert_same(actual, expected, tolerance=1e-4):
    assert expected.norm() > 0
    assert (actual - expected).norm() / expected.norm() < tolerance


def letter_a(completions, **_):
    """A reward that a tiny model can learn: the share of a completion that is the letter a."""
    return [text.count("a") / max(1, len(text)) for text in completions]


PROMPTS = ["the cat", "one dog ran", "hi", "so it goes on", "why not", "red"]


def tiny_config(model, **settings):
    small = {"steps": 3, "prompts_per_step": 2, "num_generations": 4, "max_new_tokens": 12, "lr": 0.01}
    return Config(**{"model": model, "lora_rank": 4} | small | settings)


def saved_weights(folder):
    from safetensors.torch import load_file

    tensors = {name: t for path in Path(folder).glob("*.safetensors") for name, t in load_file(path).items()}
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])
