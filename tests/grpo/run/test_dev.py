"""Evaluation on the dev prompts during training, with tiny models and the judge on loopback."""

import json
import re
import shutil
from pathlib import Path
from statistics import fmean

import pytest
import torch
import yaml
from peft import AutoPeftModelForCausalLM
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoTokenizer

import grpo
from data.sources import open_all
from grpo.model.tokens import Codec
from grpo.types import Completion, Group, Prompt, RunError
from rewards.job import assemble
from rewards.settings import resolve
from tests.support import dev_of, groups_of, metrics_of, write_lines
from tests.support.models import EOS, PROMPTS, letter_a, saved_weights, tiny_config
from tests.support.recipes import DEV_DISHES, dishes, dollar_a_call, ledger_of, save_writer
from tests.support.server import failure

DEV = ["a bird", "the sea", "go"]
SMALL = "--debug --steps 2 --prompts-per-step 1 --num-generations 2 --max-new-tokens 6 --lora-rank 2"


def train(model, reward=letter_a, dev=DEV, **settings):
    return grpo.train(tiny_config(model, **settings), PROMPTS, reward, dev_prompts=dev)


def steps_of(run):
    return [row["step"] for row in dev_of(run)[0]]


def untimed(rows):
    return [{name: value for name, value in row.items() if not name.endswith("seconds")} for row in rows]


def job_of(tiny, reward, **settings):
    flags = {"reward": (reward,), "debug": True, "model": tiny(), "eval_every": 2, "dry_run": True}
    return assemble(resolve(flags | settings))[0]


def test_evaluation_changes_nothing_in_training(tiny):
    shaped = {"normaliser": "ema", "divide_by_std": False, "min_new_tokens": 2}
    off = train(tiny(), out="off", **shaped)
    on = train(tiny(), out="on", eval_every=2, eval_temperature=0.5, eval_max_tokens=20, **shaped)

    assert steps_of(on) == [0, 2, 3]
    assert max(record["tokens"][0] for records in dev_of(on)[1] for record in records) == 20
    assert not (off / "dev").exists()
    assert torch.equal(saved_weights(on / "final"), saved_weights(off / "final"))
    assert groups_of(on) == groups_of(off)
    assert untimed(metrics_of(on)) == untimed(metrics_of(off))
    assert len({(run / "checkpoints/step-000003/state.json").read_text() for run in (on, off)}) == 1


def test_R1_each_evaluation_is_the_greedy_text_of_its_own_steps_weights(tiny, capsys):
    run = train(tiny(), steps=2, eval_every=1, save_every=1, lr=0.1)
    rows, records = dev_of(run)
    tokenizer = AutoTokenizer.from_pretrained(tiny())

    for step in (1, 2):
        model = AutoPeftModelForCausalLM.from_pretrained(run / f"checkpoints/step-{step:06d}")
        for record in records[step]:
            ids = tokenizer(record["prompt"], return_tensors="pt").input_ids
            whole = model.generate(input_ids=ids, max_new_tokens=12, do_sample=False, pad_token_id=EOS)
            assert record["texts"] == [tokenizer.decode(whole[0, ids.shape[1] :], skip_special_tokens=True)]
    texts = [tuple(record["texts"][0] for record in one) for one in records]
    assert len(set(texts)) == 3
    assert [row["dev/reward"] for row in rows] == pytest.approx([fmean(letter_a(one)) for one in texts])
    assert f"dev  2/2  reward {rows[2]['dev/reward']:+.3f}" in capsys.readouterr().out


def test_a_stop_or_a_kill_leaves_no_evaluation_twice_or_missing(tiny):
    def breaks(prompts, completions, trainer_state):
        return None if prompts[0] in DEV and trainer_state.global_step == 2 else letter_a(completions)

    breaks.__name__, settings = "letter_a", {"steps": 4, "eval_every": 2, "eval_temperature": 1.0}
    whole = train(tiny(), out="whole", **settings)
    with pytest.raises(RunError, match="must return 1 numbers"):
        train(tiny(), breaks, out="run", **settings)
    assert (steps_of("run"), Path("run/checkpoints/step-000002").is_dir()) == ([0], True)

    train(tiny(), out="run", resume=True, **settings)
    shutil.rmtree("run/checkpoints/step-000004")  # As after a kill: step 4 is evaluated, and is run again.
    run = train(tiny(), out="run", resume=True, **settings)

    rows, records = dev_of(run)
    assert (untimed(rows)[1:], records) == (untimed(dev_of(whole)[0])[1:], dev_of(whole)[1])
    board = EventAccumulator("run/tensorboard", purge_orphaned_data=False).Reload()
    assert [event.step for event in board.Scalars("dev/reward")] == [0, 2, 4]
    curve = re.search(r'"dev/reward": ?(\{.*?\})', (run / "report.html").read_text())[1]
    assert json.loads(curve)["spans"] == [[0, 0], [2, 2], [4, 4]]
    assert json.loads(curve)["mean"] == pytest.approx([row["dev/reward"] for row in rows], abs=1e-5)


def test_evaluation_can_begin_and_change_on_resume(tiny, capsys):
    train(tiny(), steps=1)
    train(tiny(), steps=2, resume=True, eval_every=5)
    run = train(tiny(), steps=3, resume=True, eval_every=5, eval_prompts=2)

    assert [(row["step"], row["dev/prompts"]) for row in dev_of(run)[0]] == [(1, 3), (2, 3), (3, 2)]
    out = capsys.readouterr().out
    changed = "the number of dev prompts and the dev prompts or the code that scores them changed"
    assert f"{changed}, so this does not compare with step 2" in out


def test_what_cannot_be_evaluated_is_refused_before_any_weights_load(tiny, command, monkeypatch):
    monkeypatch.setattr("grpo.model.policy.load_model", lambda *_: pytest.fail("weights were loaded"))
    line = f"train.py --reward format {SMALL} --model {tiny()} --data {dishes(2)} --eval-every 1"

    assert "there are no dev prompts" in command(line, fails=True)
    assert "--eval-data is for functions of your own" in command(f"{line} --eval-data x.jsonl", fails=True)
    with pytest.raises(RunError, match="Give them with --eval-data"):
        train(tiny(), dev=[], eval_every=1)
    with pytest.raises(RunError, match="leaves room for 24"):  # 20 + 12, less the 8 of "<s>the sea".
        train(tiny(), eval_every=1, max_prompt_tokens=20, eval_max_tokens=25)


def test_your_own_function_is_evaluated_on_your_own_table(tiny, command):
    Path("my.py").write_text("def worth(value):\n    return value\n")
    write_lines("train.jsonl", [{"prompt": "hi", "value": 0}])
    write_lines("dev.jsonl", [{"prompt": p, "value": v} for p, v in (("hi", 1), ("so", 4), ("no", None))])

    tables = "--data train.jsonl --eval-data dev.jsonl --eval-every 9"
    shown = command(f"train.py --reward my.py:worth {SMALL} --model {tiny()} {tables} --out run")

    first = dev_of("run")[0][0]
    assert (first["dev/reward"], first["dev/reward/worth"], first["dev/unscored_share"]) == (2.5, 2.5, 1 / 3)
    assert "1 of the 3 dev prompts are also trained on" in shown


@pytest.mark.parametrize(
    ("reward", "method"),
    [("functional", "grpo"), ("format", "grpo"), ("rubric", "grpo"), ("functional", "sft")],
)
def test_the_same_dev_questions_whatever_the_seed_and_never_an_excerpt(tiny, reward, method):
    data = dishes(2, dev=4)
    settings = {"data": (data,), "method": method, "contrastive_share": 1.0, "max_new_tokens": 300}
    jobs = [job_of(tiny, reward, seed=seed, eval_prompts=3, **settings) for seed in (0, 1)]

    assert jobs[0].task.dev == jobs[1].task.dev
    assert len({prompt.id for prompt in jobs[0].task.dev}) == 3
    assert {p.id for p in jobs[0].task.dev} < {f"sample/{e.id}" for e in open_all([data])[0].split("dev")}
    assert not any("answer begins" in str(prompt.content) for prompt in jobs[0].task.dev)


def test_fairness_is_evaluated_on_both_tasks_without_the_diversity_bonus(tiny):
    job = job_of(tiny, "fairness", diversity_bonus=0.25, eval_prompts=2)
    plain = job_of(tiny, "fairness", eval_prompts=2, method="sft", max_new_tokens=600)
    reply = Group(
        1, 0, 0, job.task.dev[0], [], 0, [Completion([0], [0.0], "stop")], [plain.task.dev[0].target]
    )

    assert [(p.task, p.info.split) for p in job.task.dev] == [("fairness", "dev"), ("hallucination", "dev")]
    (score,) = job.task.dev_score(reply)
    assert score.parts["justification"] > 0
    assert score.value == pytest.approx(0.7 + 0.3 * score.parts["justification"])
    assert "diversity" not in score.parts


def test_a_policy_is_scored_under_the_human_rubric_or_by_the_key(tiny, server):
    rows = [{"question": f"why {n}", "options": {"A": "y", "B": "n"}, "answer_idx": "A"} for n in range(60)]
    data = (dishes(2, dev=1), f"medqa={write_lines('keyed.jsonl', rows)}")
    job = job_of(tiny, "rubric", data=data, rubrics="random", judge="openai:m", dry_run=False, eval_prompts=2)

    def value(prompt, text):
        return job.task.dev_score(Group(1, 0, 0, prompt, [], 0, [Completion([0], [0.0], "stop")], [text]))[
            0
        ].value

    keyed, human = job.task.dev
    assert (value(keyed, "Answer: A"), value(keyed, "Answer: B")) == (1, 0)
    assert value(human, "a o") == pytest.approx(0.2)  # 6 for a and -4 for o, of 10.


@pytest.mark.parametrize(("reward", "gold"), [("rubric", 0), ("functional", 2 * 3), ("fairness", 0)])
def test_the_projection_counts_every_evaluation(tiny, reward, gold):
    settings = {"judge": "openai:m", "steps": 3, "eval_prompts": 2, "graded_by": "judge"}
    settings |= {} if reward == "fairness" else {"data": (dishes(2, dev=2),)}

    on, off = (
        job_of(tiny, reward, eval_every=every, **settings).budget.project(0)["calls"] for every in (2, 0)
    )

    assert on - off == 3 * 2 + gold  # Two questions at steps 0, 2 and 3. Gold is graded once, in 3 repeats.


def test_the_cap_stops_an_evaluation_and_the_finished_step_is_kept(tiny, command, server):
    server.script = dollar_a_call(server)
    paid = f"--judge openai:m --judge-prices 1 1 1 --judge-concurrency 1 --data {dishes(2, dev=2)}"
    line = f"train.py --reward rubric {SMALL} --model {tiny()} {paid} --lr 0.5 --eval-every 2 --out run"

    # The trial call, two dev questions and two steps leave no room for the last evaluation.
    assert "reaches --max-cost" in command(f"{line} --max-cost 5", fails=True)
    assert (steps_of("run"), Path("run/checkpoints/step-000002").is_dir()) == ([0], True)
    assert yaml.safe_load(command("train.py --resume --dry-run"))["projection"]["calls"] == 2
    assert [row["judge/gradings"] for row in metrics_of("run")] == [1, 1]

    command("train.py --resume --max-cost 100")
    assert [(row["step"], row["dev/judge/gradings"]) for row in dev_of("run")[0]] == [(0, 2), (2, 2)]
    assert (
        f"${len(ledger_of('run')) - 1}.00" in Path("run/report.html").read_text()
    )  # All but one trial call.


def test_J1_a_dev_question_whose_gold_fails_is_unscored_and_not_replaced(tiny, command, server):
    server.script = lambda r: failure(500) if DEV_DISHES[0] in str(r.material) else server.answer(r)
    judged = f"--judge openai:m --judge-attempts 1 --num-evals 1 --data {dishes(2, dev=2)}"

    command(
        f"train.py --reward functional {SMALL} --model {save_writer(tiny)} {judged} --eval-every 2 --out run"
    )

    for row, records in zip(*dev_of("run"), strict=True):
        (scored,) = [record for record in records if DEV_DISHES[0] not in record["prompt"][-1]["content"]]
        assert (row["dev/unscored_share"], row["dev/reward"]) == (0.5, scored["reward"])


def test_the_supervised_dev_loss_is_transformers_cross_entropy(tiny, command):
    line = f"train.py sft --reward functional {SMALL} --model {tiny()} --data {dishes(2, dev=2)}"
    command(f"{line} --max-new-tokens 200 --lr 0.01 --out off")
    command(f"{line} --max-new-tokens 200 --lr 0.01 --eval-every 2 --out on")
    rows, records = dev_of("on")

    codec, model = Codec(tiny_config(tiny())), AutoPeftModelForCausalLM.from_pretrained("on/final")
    total = tokens = 0
    for record in records[-1]:
        prompt, target = codec.encode(Prompt("", record["prompt"])), codec.encode_target(record["texts"][0])
        labels = torch.tensor([[-100] * len(prompt) + target])
        total += model(input_ids=torch.tensor([prompt + target]), labels=labels).loss.item() * len(target)
        tokens += len(target)
    assert rows[-1]["dev/loss"] == pytest.approx(total / tokens, rel=1e-4)
    assert rows[-1]["dev/loss"] < rows[0]["dev/loss"]
    assert torch.equal(saved_weights("on/final"), saved_weights("off/final"))


def test_a_run_that_departs_from_its_paper_says_so(tiny, command):
    line = f"train.py --reward cor --model {tiny()} --debug --steps 1 --max-new-tokens 4"

    planned = command(f"{line} --num-generations 2 --dry-run")
    started = command(
        f"{line} --num-generations 2 --prompts-per-step 1 --eval-every 1 --eval-prompts 2 --out run"
    )

    for shown in (planned, started):
        assert re.search(r"departs from the CoR paper: .*generations 2 \(paper 8\)", shown)
    assert "generations 8 (paper" not in command(f"{line} --num-generations 8 --dry-run")
    assert [row["dev/reward/external"] for row in dev_of("run")[0]] == [0, 0]
