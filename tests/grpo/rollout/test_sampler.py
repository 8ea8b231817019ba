"""The built-in sampler against transformers, against its plain twin, and against the trainer."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from grpo.rollout import Past, Request, awake, decode, local
from grpo.rollout.local import LocalSampler
from grpo.runtime.world import joined
from tests.support.models import EOS, make_learner

REQUESTS = [
    ([1, 5, 6, 7, 8, 9, 10], [1, 2, 3]),
    ([4], [4, 5, 6]),
    ([1, 20, 21], [7, 8, 9]),
]


def sample(learner, requests=REQUESTS, **changes):
    sampler = LocalSampler(learner.policy, learner.world.device)
    requests = [Request(*request, replace(learner.sampling, **changes)) for request in requests]
    with awake(sampler, 0):
        done = dict(sampler.generate(requests))
    return [completion for index in range(len(requests)) for completion in done[index]]


def gap(learner, completions):
    prompts = [prompt for prompt, seeds in REQUESTS for _ in seeds]
    pairs = [(prompt, completion.tokens) for prompt, completion in zip(prompts, completions, strict=True)]
    sampled = torch.tensor([logp for completion in completions for logp in completion.logprobs])
    return (learner.policy.logprobs(pairs, learner.sampling).cpu() - sampled).abs().mean()


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "gpt2"])
def test_shared_and_plain_decoding_agree_with_each_other_and_the_trainer(tiny, kind, monkeypatch):
    monkeypatch.setattr(decode, "_GROWTH", 8)
    settings = {"temperature": 0.8, "min_new_tokens": 3}
    shared, plain = (make_learner(tiny(kind), shared_prompt=on, **settings) for on in (True, False))

    fast, slow = sample(shared), sample(plain)

    assert shared.policy.shared
    assert [completion.tokens for completion in fast] == [completion.tokens for completion in slow]
    assert len({len(completion.tokens) for completion in fast}) > 1  # Some rows were dropped on the way.
    assert max(gap(plain, fast), gap(shared, slow)) < 1e-5


@pytest.mark.parametrize("read_tokens", [1, 2048])
def test_completions_that_begin_alike_share_a_row_until_they_part(tiny, monkeypatch, read_tokens):
    monkeypatch.setattr(decode, "_READ_TOKENS", read_tokens)
    rows, step = [], decode.SharedDecoder.step
    requests = [
        ([3] * 9 + own, list(range(8 * i, 8 * i + 8))) for i, own in enumerate(([4, 5], [], [4, 6, 7]))
    ]
    settings = {"temperature": 0.05, "max_new_tokens": 12}
    shared, plain = (make_learner(tiny(), shared_prompt=on, **settings) for on in (True, False))
    monkeypatch.setattr(decode.SharedDecoder, "step", lambda d, ids: (rows.append(len(ids)), step(d, ids))[1])

    fast, slow = sample(shared, requests), sample(plain, requests)

    for ours, theirs in zip(fast, slow, strict=True):
        assert ours.tokens == theirs.tokens
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-3)
    beginnings = [
        {(i // 8, *c.tokens[:place]) for i, c in enumerate(slow) if len(c.tokens) > place}
        for place in range(len(rows))
    ]
    assert rows == list(map(len, beginnings))
    assert rows[0] == 3 < rows[2] < 24


def test_what_the_prompts_begin_with_is_read_once(tiny):
    model, read = local.plain_model(make_learner(tiny()).policy, torch.device("cpu"), shared=True), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].numel()))

    decode.SharedDecoder(model, [[3] * 30 + [own, own, 9] for own in (4, 5, 6)], 8)

    assert read == [30 + 3 * 2]


@torch.inference_mode()
def test_episodes_of_several_groups_also_read_their_common_beginning_once(tiny):
    model, read = local.plain_model(make_learner(tiny()).policy, torch.device("cpu"), shared=True), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].numel()))
    texts = [[3] * 30 + [4, 4, 9], [7], [3] * 30 + [5, 9]]

    decoder = decode.EpisodeDecoder(model, texts, [Past(len(text) - 1, {}) for text in texts])

    assert read == [30 + 2 + 1]
    for text, logits in zip(texts, decoder.step(torch.tensor([9, 7, 9])), strict=True):
        plain = decode.PlainDecoder(model, [text], 1, cached=False).step(torch.tensor(text[-1:]))
        torch.testing.assert_close(logits, plain[0], atol=1e-4, rtol=0)


def test_greedy_decoding_equals_transformers(tiny):
    prompt, model = REQUESTS[0][0], AutoModelForCausalLM.from_pretrained(tiny())
    expected = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=40)[0, len(prompt) :]

    assert sample(make_learner(tiny(), trained=False), temperature=0)[0].tokens == expected.tolist()


def test_a_completion_does_not_depend_on_its_neighbours(tiny, monkeypatch):
    learner = make_learner(tiny())
    together = [completion.tokens for completion in sample(learner)]
    monkeypatch.setattr(local, "MAX_ROWS", 1)

    assert [completion.tokens for completion in sample(learner)] == together


def test_L13_the_sampled_distribution_ignores_the_checkpoints_own_settings(tiny):
    model = tiny(generation={"do_sample": True, "top_k": 1, "repetition_penalty": 1.3})
    learner = make_learner(model, trained=False, temperature=0.7, max_new_tokens=1)
    logits = AutoModelForCausalLM.from_pretrained(model)(torch.tensor([[5, 6]])).logits[0, -1]

    counts = Counter(c.tokens[0] for c in sample(learner, [([5, 6], list(range(8000)))]))

    shares = torch.tensor([counts[token] / 8000 for token in range(len(logits))])
    assert (shares - (logits / 0.7).softmax(-1)).abs().sum() / 2 < 0.035
    assert (shares - logits.softmax(-1)).abs().sum() / 2 > 0.07  # The test can tell temperatures apart.


def test_L8_every_stop_token_ends_a_completion_even_at_the_limit(tiny):
    learner = make_learner(tiny(generation={"eos_token_id": [7]}), max_new_tokens=3)
    assert learner.sampling.stop_ids == (EOS, 7)

    completions = sample(learner, [([5, 6], list(range(600)))])

    for completion in completions:
        assert not {EOS, 7} & set(completion.tokens[:-1])
        assert completion.finish == ("stop" if completion.tokens[-1] in (EOS, 7) else "length")
    assert {(3, 7), (2, 7), (2, EOS)} <= {(len(c.tokens), c.tokens[-1]) for c in completions}


def test_no_completion_stops_before_the_minimum(tiny):
    completions = sample(make_learner(tiny(), min_new_tokens=5), [([5, 6], list(range(300)))])

    assert min(len(completion.tokens) for completion in completions) == 6  # Five, and the stop token.


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_X1_sampling_follows_the_adapter_and_never_touches_the_base_weights(tiny, dtype, limit):
    with joined() as world:
        learner = make_learner(tiny(), world, dtype=dtype)
        before = [parameter.detach().clone() for parameter in learner.policy.parameters()]
        completions = [sample(learner) for _ in range(3)][-1]

        assert gap(learner, completions) < limit
        with learner.policy.adapter_off():
            assert gap(learner, completions) > 0.15
        assert all(map(torch.equal, learner.policy.parameters(), before))


def test_each_request_has_its_own_settings(tiny):
    learner = make_learner(tiny())
    exactly = [replace(learner.sampling, min_new_tokens=n, max_new_tokens=n) for n in (3, 7, 3)]
    sampler = LocalSampler(learner.policy, learner.world.device)

    with awake(sampler, 0):
        done = dict(sampler.generate([Request([5, 6], [1] * (1 + n), s) for n, s in enumerate(exactly)]))

    assert [[len(c.tokens) for c in done[index]] for index in range(3)] == [[3], [7, 7], [3, 3, 3]]
