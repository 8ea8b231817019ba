"""The equations of the GRPO objective. This part of the paper check needs torch."""

from random import Random

import torch
from torch import Tensor

from evals.checks.paper import plain
from evals.checks.paper.equations import Equation, Pair
from grpo import loss, shaping
from grpo.config import Config

LENGTHS = [1, 3, 8]
Token = tuple[float, float, float, float]
"""Its log-prob under the policy, the old policy and the reference, and its advantage."""


def _z_score(rng: Random) -> Pair:
    rewards = [0.0, 2.0, *(rng.uniform(0, 2) for _ in range(rng.randrange(7)))]
    return shaping.advantages_of(rewards, "", Config(model="m")).values, plain.z_scores(rewards)


def _edge_cases(rng: Random) -> Pair:
    spread = rng.choice([0, 1e-7, 1e-4, 1])
    rewards = [None if rng.random() < 0.3 else spread * rng.random() for _ in range(4)]
    return shaping.advantages_of(rewards, "", Config(model="m")).values, plain.advantages(rewards)


def _run(rng: Random, clip: float, beta: float) -> tuple[list[Token], Tensor, Tensor]:
    """Tokens on both sides of the clip, the objective of each, and the log-probs that it came from."""
    tokens = []
    for length in LENGTHS:
        advantage = rng.uniform(-2, 2)
        for logp in (rng.uniform(-6, -1) for _ in range(length)):
            tokens.append((logp, logp + rng.uniform(-0.6, 0.6), logp + rng.uniform(-1, 1), advantage))
    new, old, ref, advantages = torch.tensor(tokens, dtype=torch.float64).T
    new = new.clone().requires_grad_()
    objective, _ = loss.token_objective(
        logp=new,
        old_logp=old,
        ref_logp=ref,
        sampler_logp=old,
        entropy=torch.ones_like(old),
        advantages=advantages,
        lengths=LENGTHS,
        config=Config(model="m", clip_ratio=clip, kl_penalty=beta),
    )
    return tokens, objective, new


def _surrogate(rng: Random) -> Pair:
    clip = rng.uniform(0.1, 0.3)
    tokens, objective, _ = _run(rng, clip, beta=0)
    return objective.tolist(), [plain.surrogate(logp, old, a, clip) for logp, old, _, a in tokens]


def _kl(rng: Random) -> Pair:
    logp, ref = torch.tensor([rng.uniform(-4, 0), rng.uniform(-4, 0)], dtype=torch.float64)
    return [loss.token_kl(logp, ref).item()], [plain.kl(logp.item(), ref.item())]


def _objective(rng: Random) -> Pair:
    beta = rng.choice([0.01, 0.5])
    tokens, objective, _ = _run(rng, 0.2, beta)
    return objective.tolist(), [plain.objective(*token, 0.2, beta) for token in tokens]


def _gradient(rng: Random, h: float = 1e-7) -> Pair:
    tokens, objective, logp = _run(rng, 0.2, beta=0.5)
    above, below = (
        [plain.objective(x + d, old, ref, a, 0.2, 0.5) for x, old, ref, a in tokens] for d in (h, -h)
    )
    slopes = [(a - b) / (2 * h) for a, b in zip(above, below, strict=True)]
    return torch.autograd.grad(objective.sum(), logp)[0].tolist(), slopes


def _aggregation(rng: Random) -> Pair:
    completions = [[rng.random() for _ in range(rng.randint(1, 9))] for _ in range(rng.randint(2, 8))]
    weights = loss.token_weights(list(map(len, completions)), Config(model="m"))
    ours = sum(weight * sum(tokens) for weight, tokens in zip(weights, completions, strict=True))
    return [ours], [plain.mean(list(map(plain.mean, completions)))]


EQUATIONS = (
    Equation("advantage", "A = (R - mean) / std", "shaping.advantages_of", _z_score, tolerance=1e-5),
    Equation(
        "advantage's edge cases",
        "std of n - 1, plus 1e-6; 0 if flat or unscored",
        "shaping.advantages_of",
        _edge_cases,
        chosen=True,
    ),
    Equation("clipped surrogate", "S = min(r A, clip(r) A)", "loss.token_objective", _surrogate),
    Equation("KL estimate", "KL = exp(d) - d - 1, d = ref_logp - logp", "loss.token_kl", _kl),
    Equation("objective and KL sign", "J = S - beta KL", "loss.token_objective", _objective),
    Equation("gradient", "dJ / dlogp", "loss.token_objective", _gradient, tolerance=1e-6),
    Equation(
        "mean of the objective", "over tokens, then over completions", "loss.token_weights", _aggregation
    ),
)
