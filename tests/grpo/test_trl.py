"""An outside check: TRL's `GRPOTrainer.train` and our `Learner`, on the same weights, tokens and rewards.

Each side computes its own advantages, log-probs, reference, loss and gradient. There are two updates
on one batch, and before each both sides are given the same weights, so that the second is clipped.
"""

from collections import Counter

import pytest
import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from tests.support.models import assert_same, make_groups, make_learner

GROUPS = [
    (6, [2, 3, 9, 30], [1, 0, 0.5, 0]),
    (4, [7, 1, 5, 5], [0, 2, 1, 0.3]),
    (5, [4, 4, 2, 8], [0.5] * 4),
]
TRL_EPSILON = 1e-4
"""Added to the std, where we add 1e-6. TRL has no setting for it."""


def ours(model, **settings):
    """The groups, the learner, and for each update the weights, the gradient and the metrics."""
    learner = make_learner(model, lora_rank=0, num_generations=4, kl_penalty=0.3, temperature=0.8, **settings)
    groups = make_groups(learner.config, *GROUPS)
    batches, _ = learner.micro_batches(groups)
    named, updates = learner.policy.trainable, []
    for _ in range(2):
        metrics, _ = learner.backward(batches)
        weights = {name: parameter.detach().clone() for name, parameter in named.items()}
        updates.append((weights, torch.cat([named[name].grad.flatten() for name in sorted(named)]), metrics))
        learner.update(1, rate=0.003)
    return groups, learner.config, updates


def trls(model, groups, config, weights, **settings):
    """TRL's gradient at each of the weights, and the share of tokens that it clipped at the last."""
    gradients, served = [], Counter()

    def rollout(prompts, trainer):
        rows = []
        for prompt in prompts:
            group, index = groups[int(prompt)], served[prompt]
            served[prompt] += 1
            completion, reward = group.completions[index], group.stages["raw"][index]
            rows.append((group.prompt_tokens, completion.tokens, completion.logprobs, reward))
        names = ("prompt_ids", "completion_ids", "logprobs", "paid")
        return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))

    class Probe(TrainerCallback):
        def on_step_begin(self, *_, model, **__):
            model.load_state_dict(weights[len(gradients)])

        def on_pre_optimizer_step(self, *_, model, **__):
            gradients.append(torch.cat([p.grad.flatten() for _, p in sorted(model.named_parameters())]))

    same = {
        "num_generations": config.num_generations,
        "max_completion_length": config.max_new_tokens,
        "temperature": config.temperature,
        "beta": config.kl_penalty,
        "epsilon": config.clip_ratio,
        "epsilon_high": config.clip_ratio_high,
        "importance_sampling_level": config.ratio,
        "loss_type": config.aggregation.replace("-", "_"),
        "scale_rewards": "group" if config.divide_by_std else "none",
        "use_bias_correction_kl": False,
    }
    arguments = GRPOConfig(
        output_dir="trl",
        max_steps=2,
        num_iterations=2,
        per_device_train_batch_size=6,
        gradient_accumulation_steps=2,
        max_grad_norm=0,
        bf16=False,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": torch.float32},
        use_cpu=True,
        report_to="none",
        save_strategy="no",
        logging_steps=1,
        disable_tqdm=True,
        **same | settings,
    )
    trainer = GRPOTrainer(
        model,
        reward_funcs=lambda paid, **_: paid,
        args=arguments,
        train_dataset=Dataset.from_dict({"prompt": [str(group.slot) for group in groups]}),
        rollout_func=rollout,
        callbacks=[Probe()],
    )
    trainer.train()
    return gradients, trainer.state.log_history[1]["clip_ratio/region_mean"]


@pytest.fixture(autouse=True)
def same_epsilon(monkeypatch):
    monkeypatch.setattr("grpo.advantages.EPSILON", TRL_EPSILON)
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregation": "grpo"},
        {"aggregation": "dapo", "clip_ratio_high": 0.28},
        {"aggregation": "dr-grpo", "divide_by_std": False},
        {"ratio": "sequence", "clip_ratio": 0.3, "clip_ratio_high": 0.4},
    ],
    ids=["grpo", "dapo", "dr-grpo", "sequence"],
)
def test_our_gradient_is_trls(tiny, settings):
    groups, config, updates = ours(tiny(), **settings)
    weights, gradients, metrics = zip(*updates, strict=True)

    theirs, clipped = trls(tiny(), groups, config, weights)

    live = sum(sum(lengths) for _, lengths, _ in GROUPS[:2]) / metrics[1]["trained_tokens"]
    assert 0.05 < metrics[1]["clip_share"] < live  # Some tokens with an advantage are clipped, and some not.
    assert clipped > 0.05
    assert min(update["kl"] for update in metrics) > 0.01
    for mine, other in zip(gradients, theirs, strict=True):
        print(f"relative difference {(mine - other).norm() / other.norm():.1e}")
        assert_same(mine, other, tolerance=1e-4)


def test_trls_default_kl_is_another_objective(tiny):
    groups, config, updates = ours(tiny())
    weights, gradients, _ = zip(*updates, strict=True)

    theirs, _ = trls(tiny(), groups, config, weights, use_bias_correction_kl=True)

    assert GRPOConfig.use_bias_correction_kl
    for mine, other in zip(gradients, theirs, strict=True):
        print(f"relative difference {(mine - other).norm() / other.norm():.1e}")
        assert (mine - other).norm() / other.norm() > 0.01
