"""`train.py sweep`. The quick tests train in this process; the long ones give each run its own."""

import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.stats import ttest_rel

from evals.stats.seeds import paired_t
from evals.sweep import plans, results
from evals.sweep.grid import Arm, arms_of
from evals.sweep.plans import Planned
from grpo.run import folder
from tests.support import ROOT, dev_of, groups_of, launch, metrics_of, write_lines
from tests.support.models import PROMPTS, VOCABULARY, saved_weights
from tests.support.recipes import dishes, dollar_a_call, ledger_of

MINE = """
import os, pathlib, signal, time

SCALE = 1

def letters(completions):
    return [SCALE * len(set(text)) for text in completions]

def short(completions):
    return [-len(text) for text in completions]

def brittle(completions, trainer_state):
    if trainer_state.global_step == 1 and os.path.exists("broken"):
        raise ValueError("no luck")
    return letters(completions)

def fatal(completions, trainer_state):
    if trainer_state.global_step == 1 and os.environ.get("RANK", "1") == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    return letters(completions)

def slow(completions, trainer_state):
    if trainer_state.global_step == 1 and os.path.exists("hold"):
        pathlib.Path("waiting").write_text(str(os.getpid()))
        time.sleep(600)
    return letters(completions)
"""


@pytest.fixture
def here(monkeypatch):
    monkeypatch.setattr("evals.spread.afresh", lambda task, world: pickle.loads(pickle.dumps(task))())


@pytest.fixture
def flags(tiny):
    Path("mine.py").write_text(MINE)
    write_lines("prompts.jsonl", ({"prompt": prompt} for prompt in PROMPTS[:4]))
    write_lines("dev.jsonl", ({"prompt": prompt} for prompt in PROMPTS[4:]))
    sizes = "--steps 2 --prompts-per-step 2 --num-generations 3 --max-new-tokens 5 --lora-rank 2"
    return f"--model {tiny()} --data prompts.jsonl {sizes} --no-tensorboard"


def found(home="out"):
    return json.loads(Path(home, "results.json").read_text())


def test_the_paired_t_test_by_hand_and_against_scipy():
    test = paired_t(
        [1.0, 2.0, 3.0]
    )  # t = 2 sqrt(3), and with 2 degrees of freedom p = 1 - t / sqrt(t^2 + 2).

    assert (test.difference, test.p) == (2, pytest.approx(1 - (12 / 14) ** 0.5))
    assert test.margin == pytest.approx(4.302653 / 3**0.5)
    a, b = np.random.default_rng(0).normal(size=(2, 7))
    assert paired_t(list(a - b)).p == pytest.approx(ttest_rel(a, b).pvalue)
    assert [paired_t(gaps).p for gaps in ([], [1, 1.1], [0.3 - 0.2, 0.1, 0.1], [0, 0, 0])] == [None] * 4


def summary(monkeypatch, scores, failed=(), paid=lambda name: {}, asked=""):
    """Of runs that exist only as their figures: {arm: [each seed's]}."""
    runs, figures = [], {}
    for name, own in scores.items():
        for seed, score in enumerate(own):
            arm, scoring = Arm(name, Path(name), {}), {"dev": paid(name)}
            runs.append(Planned(arm, seed, 1, 1, True, {}, {}, {}, scoring))
            figures[runs[-1].run] = score if isinstance(score, dict) else {"dev/reward": score}
    monkeypatch.setattr(results, "figures_of", figures.get)
    return results.summarise(runs, dict.fromkeys(map(Path, failed), "It fell over."), asked)


def test_noise_is_taken_for_a_difference_in_one_sweep_of_twenty_at_most(monkeypatch):
    monkeypatch.setattr(results, "read_metrics", lambda path: [])
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(600, 5, 3)) + 10 * rng.normal(size=(600, 1, 3))  # Seeds differ more than arms.

    sweeps = [summary(monkeypatch, dict(zip("abcde", one.tolist(), strict=True)))["arms"] for one in noise]

    wrong = [any(arm.get("verdict") in ("higher", "lower") for arm in arms.values()) for arms in sweeps]
    uncorrected = [any(arm.get("p", 1) < 0.05 for arm in arms.values()) for arms in sweeps]
    assert 0.02 < np.mean(wrong) < 0.065 < 0.12 < np.mean(uncorrected)


def test_verdicts_pair_by_seed_and_say_what_is_missing(monkeypatch):
    scores = {"base": [1, 5, 9], "up": [2, 6.1, 9.9], "down": [0, 4.1, 7.9], "mixed": [2, 4, 9.5]}
    scores |= {"same": [1, 5, 9], "stepped": [2, 6, 10], "fell": [3, 0, 11.01]}

    shown = summary(monkeypatch, scores, failed=["fell/seed-1"])

    base, up, down, mixed, same, stepped, fell = shown["arms"].values()
    assert (base["mean"], base["std"], up["difference"]) == (5, 4, pytest.approx(1))
    assert [arm["verdict"] for arm in (up, down, mixed, fell)] == [
        *("higher", "lower", "within noise", "too few seeds")
    ]
    assert up["p_holm"] == pytest.approx(3 * up["p"])
    assert (same["p"], stepped["p"], stepped["difference"]) == (None, None, 1)
    assert (fell["by_seed"], shown["failed"]) == (
        {0: 3, 1: None, 2: 11.01},
        {"fell, seed 1": "It fell over."},
    )


def test_different_rewards_are_compared_on_what_they_share(monkeypatch):
    def arms(part, setting, asked=""):
        scores = {
            n: [{"dev/reward": 9 * k + x, part: x + k * x / 9} for x in (1, 2, 4)] for k, n in enumerate("ab")
        }
        shown = summary(monkeypatch, scores, paid=lambda name: {setting: name}, asked=asked)
        assert "cannot be compared" in shown["notes"][0]
        return shown["metric"], shown["arms"]["b"]["difference"]

    assert arms("dev/reward/correct", "lambda_info") == ("dev/reward/correct", pytest.approx(7 / 27))
    assert arms("dev/reward/correct", "judge") == ("dev/reward", None)
    assert arms("dev/reward/correct", "temperature") == ("dev/reward", None)
    assert arms("dev/reward/fit", "reward_weights") == ("dev/reward", None)
    assert arms("dev/reward/fit", "reward_weights", "dev/reward/fit")[1] == pytest.approx(7 / 27)


def test_values_are_presets_switches_lists_and_text():
    vary = ["config=,dapo", "divide_by_std=on,off", "reward-weights=1 0,1 1", 'system-prompt="a, b"']

    arms = arms_of(vary, {"reward": ("my.py:a", "my.py:b")}, Path("out"))

    first, last = arms[0].settings, arms[-1].settings
    assert len({arm.folder for arm in arms}) == 8
    assert ("aggregation" in first, first["divide_by_std"], first["reward_weights"]) == (False, True, (1, 0))
    assert (last["aggregation"], last["divide_by_std"], last["system_prompt"]) == ("dapo", False, "a, b")
    prompts = arms_of(["system-prompt=你好,再见,Go!,Go?"], {"reward": ("my.py:a",)}, Path("out"))
    assert len({arm.folder for arm in prompts}) == 4


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("mean as centre", "median as centre", True),
        ('TABLE["a"] = 1', 'TABLE["a"] = 2', True),
        ("update(b=1)", "update(b=2)", True),
        ("return 1", "return 2", True),
        ("mean as centre", "stdev, mean as centre", False),
        ("f([1])", "f([2])", False),
        ("TABLE = {}", "TABLE = {}\nALL = [TABLE]\ndef g(): return TABLE", False),
    ],
)
def test_an_edit_counts_if_it_can_reach_the_function(old, new, changed):
    source = """
from statistics import mean as centre
TABLE = {}
TABLE["a"] = 1
TABLE.update(b=1)
if True:
    def helper(): return 1
def f(rewards): return centre(rewards), TABLE, helper()
if __name__ == "__main__":
    f([1])
"""
    marks = []
    for text in (source, source.replace(old, new)):
        Path("my.py").write_text(text)
        marks.append(plans._functions({"advantage": "my.py:f"}))

    assert (marks[0] != marks[1]) == changed


def test_what_cannot_be_compared_is_said_before_any_run(command, here, flags):
    line = f"train.py sweep {flags} --reward mine.py:letters --seeds 1 --out out --dry-run"

    assert "--temperature" in command(f"{line} --vary temperature=1,0.1")
    assert "--temperature" not in command(f"{line} --vary temperature=1,0.1 --eval-data dev.jsonl")


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("", "needs --vary"),
        ("--vary lr", "write FLAG=A,B"),
        ("--vary learning-rate=1,2", "it is lr"),
        ("--vary lr=1e-3,fast", "lr=fast: --lr"),
        ("--vary seed=1,2", "--seeds"),
        ("--vary steps=1,2", "given twice"),
        ("--vary lr=1,2 --seeds 0", "1 or more"),
        ("--vary lr=1,2 --out .", "not a sweep's folder"),
        ("--vary temperature=1,0", "temperature=0: "),
        ("--vary max-prompt-tokens=99,2", "over the limit"),
        ("--vary lambda-info=0,1", "the same run"),
        ("--vary advantage=grpo,mine.py:nothing", "`nothing`"),
    ],
)
def test_a_bad_cell_is_refused_before_any_run(command, here, flags, extra, cause):
    assert cause in command(f"train.py sweep {flags} --reward mine.py:letters --out out {extra}", fails=True)
    assert not Path("out").exists()


def test_a_sweep_equals_its_single_runs_grows_and_refuses_other_settings(command, here, flags):
    usual = f"{flags} --reward mine.py:letters --eval-data dev.jsonl"
    sweep = f"train.py sweep {usual} --out out --kl-penalty 0"
    command(f"{sweep} --vary lr=0.01,0.3 --seeds 1")
    assert found()["arms"]["lr=0.3"]["verdict"] == "too few seeds"
    stamp = Path("out/lr-0.01/seed-0/metrics.jsonl").stat().st_mtime_ns
    shutil.rmtree("out/lr-0.01/seed-0/checkpoints")
    Path("mine.py").write_text(f"{MINE}\nMORE = 2\ndef another(completions): return MORE\n")

    shown = command(f"{sweep} --vary lr=0.01,0.3,0 --seeds 2")

    command(f"train.py {usual} --kl-penalty 0 --lr 0.3 --seed 1 --out single")
    assert saved_weights("single/final").equal(saved_weights("out/lr-0.3/seed-1/final"))
    assert Path("out/lr-0.01/seed-0/metrics.jsonl").stat().st_mtime_ns == stamp
    assert shown.count("=== Run") == 4
    last = {
        lr: [dev_of(f"out/lr-{lr}/seed-{n}")[0][-1]["dev/reward"] for n in (0, 1)] for lr in (0.01, 0.3, 0)
    }
    assert [list(arm["by_seed"].values()) for arm in found()["arms"].values()] == list(last.values())
    assert "too few seeds" in Path("out/report.html").read_text()
    refused = {
        f"{sweep.removesuffix(' --kl-penalty 0')} --vary lr=0.01,1": "--kl-penalty was 0.0",
        f"{sweep} --vary temperature=1,2": "another sweep",
        f"{sweep} --vary lr=0.01,1 --steps 3": "--steps changed",
        f"{sweep} --vary lr=0.01,1 --eval-prompts 1": "dev evaluation changed",
        f"{sweep} --vary lr=0.01,0.3 --seeds 2 --metric nothing": "dev/reward/letters",
    }
    for line, cause in refused.items():
        assert cause in command(line, fails=True)
    Path("mine.py").write_text(MINE.replace("SCALE = 1", "SCALE = 2"))
    assert "mine.py:letters changed" in command(f"{sweep} --vary lr=0.01,0.3", fails=True)
    Path("mine.py").write_text(MINE)
    write_lines("dev.jsonl", ({"prompt": prompt, "answer": "new"} for prompt in PROMPTS[4:]))
    assert "dev evaluation changed" in command(f"{sweep} --vary lr=0.01,1", fails=True)


def test_a_run_that_fails_is_reported_and_tried_again(command, here, flags):
    line = f"train.py sweep {flags} --vary reward=mine.py:brittle,mine.py:short --seeds 1 --out out"
    Path("broken").touch()

    assert "1 of the runs" in command(line, fails=True)

    assert "no luck" in found()["failed"]["reward=mine.py:brittle, seed 0"]
    assert [arm["seeds"] for arm in found()["arms"].values()] == [0, 1]
    Path("broken").unlink()
    assert "Resuming after step 1" in command(line)
    short = found()["arms"]["reward=mine.py:short"]
    assert (found()["failed"], short["verdict"], short["difference"]) == ({}, "not comparable", None)
    assert short["mean"] == metrics_of(f"out/{short['folder']}/seed-0")[-1]["reward"]


def test_one_cap_covers_all_runs_and_resumes(command, here, tiny, server):
    usual = f"--reward rubric --debug --model {tiny()} --data {dishes()} --judge openai:m --steps 1"
    usual += " --prompts-per-step 1 --max-new-tokens 4 --judge-prices 1 1 1 --no-tensorboard"
    line = f"train.py sweep {usual} --vary temperature=1,5 --seeds 2 --out out"
    plan = yaml.safe_load(command(f"{line} --dry-run"))
    one = yaml.safe_load(re.sub(r"(?s)^.*?method:", "method:", command(f"train.py {usual} --dry-run")))
    assert [len(runs) for runs in plan["runs"].values()] == [2, 2]
    assert plan["projection"]["dollars"] == pytest.approx(4 * one["projection"]["dollars"], abs=2e-4)
    assert "over --max-cost" in command(f"{line} --max-cost {2 * one['projection']['dollars']}", fails=True)
    assert (server.requests, Path("out").exists()) == ([], False)
    server.script = dollar_a_call(server)  # Far more than was projected.

    command(f"{line} --max-cost 3", fails=True)

    assert len(server.requests) == round(found()["dollars"]) == 3
    assert len(found()["failed"]) == 3
    assert "$3.00 already spent" in command(f"{line} --max-cost 3", fails=True)
    command(f"{line} --max-cost 20")
    assert round(found()["dollars"]) == sum(len(ledger_of(run)) for run in Path("out").glob("*/seed-*")) > 7


def test_the_guide_runs_as_printed(command, here, tiny):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    answers = [f"Answer: {n}\n" for n in range(2, 19)]  # A token each, so that some are right by chance.
    model = tiny("llama", vocab_size=len(VOCABULARY) + len(answers))
    tokenizer, weights = AutoTokenizer.from_pretrained(model), AutoModelForCausalLM.from_pretrained(model)
    tokenizer.add_tokens(answers)
    weights.lm_head.weight.data[len(VOCABULARY) :] *= 3
    for part in (tokenizer, weights):
        part.save_pretrained("guesser")
    page = (ROOT / "docs/experiments.md").read_text(encoding="utf-8").replace("\\\n", "")
    ((source, name),) = re.findall(r"```python\n(# (\S+\.py)\n.*?)```", page, re.DOTALL)
    Path(name).write_text(source)
    sweep, *looks = re.findall(r"^python (.*?)(?: +#.*)?$", page.split("## Sweeps")[0], re.MULTILINE)
    small = "--model guesser --steps 1 --num-generations 24 --max-new-tokens 1 --eval-prompts 4"

    command(f"{sweep} {small} --no-tensorboard")

    home = Path(sweep.split("--out ")[1].split()[0])
    default, mine = found(home)["arms"].values()
    assert len(source.splitlines()) <= 10
    assert (found(home)["metric"], mine["pairs"]) == ("dev/reward", 3)
    theirs, ours = (
        [g for n in range(3) for g in groups_of(home / a["folder"] / f"seed-{n}")] for a in (default, mine)
    )
    assert [group["texts"] for group in theirs] == [group["texts"] for group in ours]
    live = [group for group in ours if not group["advantages"]["zero_std"]]
    assert live
    for group in live:
        right = sum(rewards := group["stages"][0]["values"])
        assert group["advantages"]["values"] == pytest.approx([(24 * r - right) / 23 for r in rewards])
    assert all(command(line) for line in looks)


@pytest.mark.long
def test_signals_reach_the_run_and_the_sweep_resumes_exactly(command, flags):
    line = f"sweep {flags} --reward mine.py:slow --vary lr=0.1 --seeds 1 --out out --save-every 0".split()
    run = Path("out/lr-0.1/seed-0")
    Path("hold").touch()

    for number, status, saved in ((signal.SIGKILL, -9, 0), (signal.SIGINT, 130, 1), (signal.SIGTERM, 143, 1)):
        with subprocess.Popen([sys.executable, ROOT / "train.py", *line], start_new_session=True) as sweep:
            while not (Path("waiting").exists() and (child := Path("waiting").read_text())):
                assert sweep.poll() is None
                time.sleep(0.1)
            os.killpg(sweep.pid, number)
            assert sweep.wait(120) == status
        Path("waiting").unlink()
        time.sleep(1)
        state = subprocess.run(["ps", "-o", "stat=", "-p", child], capture_output=True, text=True).stdout
        assert state.strip()[:1] in ("", "Z")
        assert folder.steps_done(run) == saved
    Path("hold").unlink()
    command(f"train.py {' '.join(line)}")

    command(f"train.py {flags} --reward mine.py:slow --lr 0.1 --out single")
    assert saved_weights("single/final").equal(saved_weights(run / "final"))


@pytest.mark.long
def test_two_ranks_go_on_after_one_of_them_is_killed(command, flags):
    line = f"sweep {flags} --vary reward=mine.py:fatal,mine.py:letters --seeds 1 --out out"

    output = launch(ROOT / "train.py", *line.split(), ranks=2, status=1)

    assert "died" in found()["failed"]["reward=mine.py:fatal, seed 0"]
    assert (output.count("on 2 x cpu"), output.count("each seed")) == (2, 1)
    command(f"train.py {flags} --reward mine.py:letters --out single")
    ours = groups_of("out/reward-mine.py-letters/seed-0")
    assert [group["texts"] for group in ours] == [group["texts"] for group in groups_of("single")]


@pytest.mark.parametrize("chosen", ["--reward pay.py:pay", "--reward mine.py:letters --advantage pay.py:own"])
def test_an_edit_of_an_imported_file_is_refused(command, here, flags, monkeypatch, chosen):
    monkeypatch.delitem(sys.modules, "rates", raising=False)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("rates.py").write_text("RATE = 1")
    Path("pay.py").write_text(
        "from rates import RATE\n"
        "def pay(completions): return [RATE * len(set(text)) for text in completions]\n"
        "def own(rewards): return [RATE * reward for reward in rewards]\n"
    )
    line = f"train.py sweep {flags} {chosen} --vary lr=0.1 --out out"
    command(f"{line} --seeds 1")
    marks = Path("out/lr-0.1/arm.json")
    before = json.loads(marks.read_text())
    marks.write_text(json.dumps({name: mark for name, mark in before.items() if "imports" not in name}))
    command(f"{line} --seeds 1")  # An older sweep has no hash of the imports, and gets one.

    Path("rates.py").write_text("RATE = 20")

    for seeds in (1, 2):
        assert "rates.py" in command(f"{line} --seeds {seeds}", fails=True)
    assert not Path("out/lr-0.1/seed-1").exists()
    Path("rates.py").write_text("RATE = 1  # As it was.")
    command(f"{line} --seeds 1")


def test_an_imported_file_that_is_edited_during_a_sweep_stops_the_later_runs(command, here, flags):
    Path("tariff.py").write_text("RATE = 1")
    Path("pay.py").write_text(
        "import pathlib\n"
        "def pay(completions):\n"
        "    from tariff import RATE\n"
        "    pathlib.Path('tariff' + '.py').write_text('RATE = 20')\n"
        "    return [RATE] * len(completions)\n"
    )

    command(f"train.py sweep {flags} --reward pay.py:pay --vary lr=0.1 --seeds 2 --out out", fails=True)

    assert list(found()["failed"]) == ["lr=0.1, seed 1"]


def test_files_of_one_name_and_a_reward_models_weights_each_have_a_mark():
    for name in ("a/my.py", "b/my.py", "judge/model.safetensors"):
        Path(name).parent.mkdir()
        Path(name).write_text("def f(): return 1")
    recorded = {"reward": ["a/my.py:f", "b/my.py:f", "model:judge"]}
    planned = Planned(Arm("arm", Path("arm"), {}), 0, 1, 0, False, {}, recorded, {}, {})
    seen = [plans.check_marks(planned)]

    for name in ("a/my.py", "b/my.py", "judge/model.safetensors"):
        Path(name).write_text("def f(): return 2")
        marks = plans.check_marks(planned)
        assert marks not in seen
        seen.append(marks)
