"""oneDNN's linear layers against torch's and peft's own."""

import pytest
import torch

from grpo.model import linear
from grpo.rollout import Request, awake
from grpo.rollout.local import LocalSampler
from grpo.runtime.world import joined
from tests.support.models import assert_same, gradient, make_learner

STEP = [(9, [2, 3, 9, 30], [1, 0, 0.5, 0]), (1, [1, 5, 4], [0, 1, 1])]

pytestmark = pytest.mark.skipif(not linear.available(), reason="this processor has no oneDNN path")


@pytest.fixture
def products(monkeypatch):
    """Every layer takes the fast path. For each product, whether its weight was packed."""
    seen, product = [], linear._product

    def noting(x, weight, bias=None):
        seen.append(weight.is_mkldnn)
        return product(x, weight, bias)

    monkeypatch.setattr(linear, "SMALLEST", 0)
    monkeypatch.setattr(linear, "_product", noting)
    return seen


@pytest.mark.parametrize("settings", [{}, {"activation_checkpointing": True, "cpu_offload": True}])
@pytest.mark.parametrize("lora_rank", [4, 0])
def test_the_gradient_is_the_same(tiny, products, lora_rank, settings):
    model, settings = tiny("qwen2"), settings | {"lora_rank": lora_rank, "kl_penalty": 0.5}  # It has biases.
    with joined() as world:
        plain = gradient(make_learner(model, world, shared_prompt=False, **settings), *STEP)
        assert not products
        fast = gradient(make_learner(model, world, **settings), *STEP)

    assert products
    assert_same(fast[0], plain[0], 1e-5)
    assert fast[1] == pytest.approx(plain[1], rel=1e-4)


def test_packed_weights_decode_the_same(tiny, products):
    def sample(**settings):
        learner = make_learner(tiny("qwen2"), **settings)
        sampler = LocalSampler(learner.policy, torch.device("cpu"))
        with awake(sampler, 0):
            return dict(sampler.generate([Request([1, 5, 6], [1, 2, 3], learner.sampling)]))[0]

    for fast, plain in zip(sample(), sample(shared_prompt=False), strict=True):
        assert fast.tokens == plain.tokens
        assert fast.logprobs == pytest.approx(plain.logprobs, abs=1e-5)
    assert any(products)
