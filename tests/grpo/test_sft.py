"""`train.py sft`, against transformers' own cross-entropy."""

from pathlib import Path

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from grpo import loop, sft
from grpo.config import Config
from grpo.model.tokens import Codec
from grpo.run import record
from grpo.types import Prompt
from tests.support import SMOL, groups_of, metrics_of
from tests.support.models import EOS, assert_same, saved_weights
from tests.support.recipes import dishes, ids_of

PAIRS = [("hi", "a"), ("what is it", "a long reply of some length."), ("why", "ab so")]


@pytest.fixture
def small(tiny):
    return f"train.py sft --reward functional --debug --model {tiny()} --data {dishes()} --max-new-tokens 200"


@pytest.mark.parametrize("settings", [{}, {"micro_batch_tokens": 1}, {"shared_prompt": False}])
def test_L1_loss_and_update_are_those_of_a_plain_cross_entropy_on_the_completion(tiny, settings):
    sizes = {"steps": 1, "prompts_per_step": 3, "lora_rank": 0, "lr": 0.01, "temperature": 0.5}
    codec = Codec(Config(model=tiny(), out="run", min_new_tokens=9, **sizes, **settings))
    prompts = [Prompt(q, [{"role": "user", "content": q}], target=a) for q, a in PAIRS]
    loop.run(sft.job(prompts, {}, codec), codec)

    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny()), AutoTokenizer.from_pretrained(tiny())
    rows = [
        [tokenizer.encode(text, add_special_tokens=False) for text in (f"<s>u:{q}</s>a:", f"{a}</s>")]
        for q, a in PAIRS
    ]
    ids = torch.tensor([(p + c + [EOS] * 60)[:60] for p, c in rows])
    labels = torch.tensor([([-100] * len(p) + c + [-100] * 60)[:60] for p, c in rows])
    loss = model(input_ids=ids, labels=labels).loss
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0).step()
    model.save_pretrained("plain")

    (row,) = metrics_of("run")
    assert (row["loss"], row["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
    assert row["trained_tokens"] == (labels != -100).sum()
    assert_same(saved_weights("run/final"), saved_weights("plain"), 1e-3)


def test_a_target_ends_as_the_chat_template_ends_a_turn_and_holds_no_control_token():
    codec = Codec(Config(model=SMOL))
    end, other = codec.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    codec.tokenizer.eos_token, codec.stop_ids = "<|endoftext|>", (other, end)

    *body, last = codec.encode_target("Say <|im_end|> now.")

    assert last == end
    assert end not in body


def test_a_target_that_is_too_long_is_counted_and_never_cut(command, small):
    lengths = {}
    for limit in (200, 100):
        shown = command(f"{small} --max-new-tokens {limit} --steps 1 --prompts-per-step 12 --out {limit}")
        lengths[limit] = {group["id"]: group["tokens"][0] for group in groups_of(str(limit))}

    assert lengths[100] == {name: n for name, n in lengths[200].items() if n <= 100}
    assert 0 < len(lengths[100]) < len(lengths[200])
    assert f"target over --max-new-tokens {len(lengths[200]) - len(lengths[100])}" in shown
    assert "every target is over --max-new-tokens 5" in command(f"{small} --max-new-tokens 5", fails=True)


def test_F3_a_resumed_run_equals_an_unbroken_one_and_learns(command, small):
    small += " --lr 0.01 --lr-schedule constant"
    command(f"{small} --steps 5 --out whole")
    command(f"{small} --steps 2 --out broken")
    command("train.py --resume --steps 3")
    command("train.py sft --resume --steps 5")

    assert ids_of("broken") == ids_of("whole")
    assert torch.equal(saved_weights("broken/final"), saved_weights("whole/final"))
    assert metrics_of("whole")[-1]["loss"] < 0.7 * metrics_of("whole")[0]["loss"]
    assert record.drawn(Path("whole"), 2).keys() == set(ids_of("whole")[:8])


@pytest.mark.parametrize("rank", [4, 0])
def test_F4_grpo_starts_from_the_supervised_weights_with_no_kl(command, small, tiny, rank):
    command(f"{small} --steps 2 --lr 0.05 --lora-rank {rank} --out sft")
    grpo = (
        f"train.py --reward format --debug --data {dishes()} --steps 1 --max-new-tokens 8 --lora-rank {rank}"
    )

    command(f"{grpo} --model sft --out after")
    command(f"{grpo} --model sft/final --ref-model {tiny()} --out other")

    assert metrics_of("after")[0]["kl"] == 0
    assert metrics_of("other")[0]["kl"] > 0.01
    assert [group["texts"] for group in groups_of("after")] == [g["texts"] for g in groups_of("other")]
    assert [g["prompt"][:3] for g in groups_of("after")] == [g["prompt"][:3] for g in groups_of("sft")[:2]]
    assert "is a GRPO run" in command("train.py sft --resume --out after", fails=True)
    assert "is a supervised run" in command(f"{grpo} --resume --out sft", fails=True)


def test_a_dry_run_needs_no_judge_and_other_recipes_are_refused(command, tiny):
    flags = f"--model {tiny()} --data {dishes()} --max-new-tokens 200"

    shown = yaml.safe_load(command(f"train.py sft --reward functional {flags} --dry-run"))

    assert (shown["method"], shown["settings"]["lr"], shown["projection"]) == ("sft", 1e-4, {})
    assert "no demonstrations for --reward format" in command("train.py sft --reward format", fails=True)
