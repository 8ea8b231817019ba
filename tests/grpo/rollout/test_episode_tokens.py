"""Episodes of real models against outside witnesses: the chat template, transformers' forward, and TRL."""

from collections import defaultdict

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from grpo.batches import all_rows
from grpo.model.packing import packed
from grpo.rollout import decode, local
from grpo.rollout.local import LocalSampler
from grpo.shaping import Shaper, with_advantages
from tests.support.episodes import (
    QUESTIONS,
    TEMPLATES,
    Calculator,
    Hidden,
    Scripted,
    call,
    chatty,
    divide,
    gaps_to_transformers,
    job_of,
    played,
    small,
    used,
)
from tests.support.models import assert_same, make_learner


def with_learner(model, played_with, size=4, trained=False, **settings):
    """Two groups from the built-in sampler, and a learner with the same weights."""
    learner = make_learner(trained=trained, **vars(small(model, **settings)))
    job, codec = job_of(learner.config, **played_with)
    return played(job, codec, LocalSampler(learner.policy, learner.world.device), size, 2), learner, codec


def turns_of(groups):
    return [len(completion.episode.turns) for group in groups for completion in group.completions]


@pytest.mark.parametrize("template", TEMPLATES)
def test_E1_three_turns_have_the_log_probs_of_transformers_own_forward(caller, template):
    model = caller(template)
    groups, learner, codec = with_learner(model, {"tools": [divide]}, temperature=0.8, min_new_tokens=0)

    gaps = gaps_to_transformers(AutoModelForCausalLM.from_pretrained(model), groups, learner.sampling)
    rows = all_rows(groups)
    trainer = learner.policy.logprobs([row.pair for row in rows], learner.sampling)

    print(f"\n{template}: mean gap {gaps.mean():.1e} over {len(gaps)} tokens")
    assert max(turns_of(groups)) == 3 > min(turns_of(groups))
    assert gaps.max() < 1e-4
    assert trainer.tolist() == pytest.approx([p for row in rows for p in row.completion.logprobs], abs=1e-4)
    sampled = [row.completion.tokens for row in rows]
    assert [codec.tokenizer.encode(codec.tokenizer.decode(ids)) for ids in sampled] != sampled


def test_kept_keys_equal_the_plain_decoder_and_no_id_is_read_twice(caller, monkeypatch):
    """Turns are cut off here too, and may not stop early."""
    read, plain_model = [], local.plain_model

    def counting(*given, shared):
        model = plain_model(*given, shared=shared)
        if shared:
            model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
        return model

    monkeypatch.setattr(local, "plain_model", counting)
    monkeypatch.setattr(local, "MAX_ROWS", 5)
    monkeypatch.setattr(decode, "_GROWTH", 2)
    game, settings = {"game": Hidden, "rows": (), "reward": ()}, {"min_new_tokens": 2, "max_new_tokens": 4}

    fast, learner, _ = with_learner(caller(), game, **settings)
    slow, plain, _ = with_learner(caller(), game, shared_prompt=False, **settings)

    ours, theirs = ([c for group in groups for c in group.completions] for groups in (fast, slow))
    assert [c.laid_out() for c in ours] == [c.laid_out() for c in theirs]
    prompts = packed(group.prompt_tokens[:-1] for group in fast)
    assert sum(read) == len(prompts.ids) + sum(c.size for c in ours)
    turns = [turn for completion in ours for turn in completion.episode.turns]
    assert {(turn["tokens"], turn["finish"]) for turn in turns} == {(3, "stop"), (4, "stop"), (4, "length")}
    assert (
        gaps_to_transformers(AutoModelForCausalLM.from_pretrained(caller()), fast, learner.sampling).max()
        < 1e-4
    )
    for policy in (learner.policy, plain.policy):
        logp = policy.logprobs([row.pair for row in all_rows(fast)], learner.sampling)
        assert logp.tolist() == pytest.approx([p for c in ours for p in c.logprobs], abs=1e-4)


@pytest.mark.parametrize("template", TEMPLATES)
def test_E3_an_episode_reads_as_the_template_writes_its_conversation(caller, template):
    config = small(caller(template), thinking=True, max_new_tokens=99)
    job, codec = job_of(config, tools=[divide])
    script = [call("divide", template, a=8, b=2), call("divide", template, a=1, b=0), "Four."]

    (group,) = played(job, codec, Scripted(codec, script), size=1)

    (completion,) = group.completions
    ids, places = completion.laid_out()
    chat = [*group.prompt.content, *completion.episode.messages[:-1]]
    options = {"tools": [divide], "add_generation_prompt": True, "return_dict": False}
    assert group.prompt_tokens + ids == codec.tokenizer.apply_chat_template(
        chat, **options
    ) + codec.encode_target("Four.")
    assert [m["content"] for m in chat if m["role"] == "tool"] == ["4.0", "{'error': 'division by zero'}"]
    own = [token for token, place in zip(ids, places, strict=True) if place >= 0]
    assert own == [token for text in script for token in codec.encode_target(text)]


@pytest.mark.parametrize("template", [*TEMPLATES, "smollm2"])
def test_E3_a_turn_that_was_cut_off_is_given_its_end_token(caller, template):
    job, codec = job_of(small(caller(template), thinking=True, max_new_tokens=5), (), (), game=Hidden)

    (group,) = played(job, codec, Scripted(codec, ["one", "too long", "no"]), size=1)

    (completion,) = group.completions
    chat = [*group.prompt.content, *completion.episode.messages[:-1]]
    expected = codec.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    assert group.prompt_tokens + completion.laid_out()[0] == expected + codec.encode_target("no")
    assert [turn["finish"] for turn in completion.episode.turns] == ["stop", "length", "stop"]
    assert (completion.finish, len(completion.tokens)) == ("length", 4 + 5 + 3)


def test_E2_earlier_reasoning_stays_though_the_template_would_drop_it(caller):
    job, codec = job_of(small(caller(), thinking=True), (), (), game=Hidden)

    (group,) = played(job, codec, Scripted(codec, ["<think>\nhmm\n</think>\n\na", "b", "a"]), size=1)

    (completion,) = group.completions
    assert "hmm" not in codec.tokenizer.apply_chat_template(completion.episode.messages, tokenize=False)
    assert codec.tokenizer.decode(completion.laid_out()[0]).startswith(
        "<think>\nhmm\n</think>\n\na<|im_end|>\n"
    )


def trls_gradient(model, groups, config, weights, reward, tools=None, factory=None):
    """TRL is handed only each sampled turn. It parses, calls the tools, joins, masks and scores by itself."""
    follows, found = defaultdict(list), {}
    for group, completion in ((g, each) for g in groups for each in g.completions):
        ids, places = completion.laid_out()
        starts = [index for index, place in enumerate(places) if place == 0]
        for start, turn in zip(starts, completion.episode.turns, strict=True):
            follows[tuple(group.prompt_tokens + ids[:start])].append(ids[start : start + turn["tokens"]])

    class Replaying(GRPOTrainer):
        def _generate_single_turn(self, prompt_ids, *_, **__):
            return [follows[tuple(ids)].pop(0) for ids in prompt_ids], None, None

    class Probe(TrainerCallback):
        def on_step_begin(self, *_, model, **__):
            model.load_state_dict(weights)

        def on_pre_optimizer_step(self, *_, model, **__):
            found["gradient"] = torch.cat([p.grad.flatten() for _, p in sorted(model.named_parameters())])

    arguments = GRPOConfig(
        output_dir="trl",
        max_steps=1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        num_generations=4,
        max_completion_length=config.max_episode_tokens,
        max_tool_calling_iterations=config.max_turns - 1,
        chat_template_kwargs={"enable_thinking": False},
        temperature=config.temperature,
        beta=config.kl_penalty,
        use_bias_correction_kl=False,
        loss_type=config.aggregation.replace("-", "_"),
        max_grad_norm=0,
        bf16=False,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": torch.float32},
        use_cpu=True,
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
    )
    rows = Dataset.from_list(QUESTIONS)
    Replaying(
        model, reward, arguments, rows, tools=tools, environment_factory=factory, callbacks=[Probe()]
    ).train()
    assert not any(follows.values())  # It met every history, id for id.
    return found["gradient"]


@pytest.mark.parametrize(
    ("template", "aggregation", "given"),
    [
        ("qwen2_5", "grpo", {"reward": [chatty], "tools": [divide]}),
        ("qwen3", "dapo", {"reward": [chatty, used], "factory": Calculator}),
        ("llama3_1", "dr-grpo", {"reward": [chatty], "tools": [divide]}),
    ],
    ids=TEMPLATES,
)
def test_E8_our_gradient_on_tool_episodes_is_trls(caller, monkeypatch, template, aggregation, given):
    monkeypatch.setattr("grpo.advantages.EPSILON", 1e-4)  # TRL's.
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    settings = {"lora_rank": 0, "kl_penalty": 0.3, "temperature": 0.8, "aggregation": aggregation}
    learner = make_learner(trained=False, **vars(small(caller(template), **settings)))
    noise, named = torch.Generator().manual_seed(0), learner.policy.trainable
    for parameter in named.values():  # Away from the reference.
        parameter.detach().mul_(1 + 0.2 * torch.randn(parameter.shape, generator=noise))
    job, codec = job_of(learner.config, **given)
    groups = played(job, codec, LocalSampler(learner.policy, learner.world.device), 4, 2)

    batches, _ = learner.micro_batches(with_advantages(groups, Shaper(learner.config)))
    metrics, *_ = learner.backward(batches)
    ours = torch.cat([named[name].grad.flatten() for name in sorted(named)])
    theirs = trls_gradient(
        caller(template), groups, learner.config, {n: p.detach() for n, p in named.items()}, **given
    )

    print(f"\n{template}: relative difference {(ours - theirs).norm() / theirs.norm():.1e}")
    assert max(turns_of(groups)) == 3
    assert metrics["trained_tokens"] == sum(len(c.logprobs) for group in groups for c in group.completions)
    assert metrics["kl"] > 0.001
    assert_same(ours, theirs)
