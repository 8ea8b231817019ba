"""`train.py` and `eval.py`, as a user types them."""

import json
import shlex
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

import eval as evaluate
import train
from evals.writers import Writer
from grpo import cli
from grpo.types import Score
from tests.support import NLI, ROOT, groups_of, launch, metrics_of, write_lines
from tests.support.server import failure


@pytest.fixture
def command(monkeypatch, capsys):
    """Run a command line in this process. Returns what it printed, or its one error."""

    def run(line, fails=False):
        program, *arguments = shlex.split(line)
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        main = {"train.py": train.main, "eval.py": evaluate.main}[program]
        if not fails:
            main()
            return capsys.readouterr().out
        with pytest.raises(SystemExit, match="2"):
            main()
        (error,) = capsys.readouterr().err.splitlines()
        return error

    return run


@pytest.fixture
def small(tiny):
    return f"train.py --reward functional --debug --model {tiny()} --steps 2 --max-new-tokens 8"


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr("grpo.policy.load_model", lambda *_: pytest.fail("weights were loaded"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data medqa=nowhere.jsonl", "cannot read nowhere.jsonl: No such file"),
        ("--data mdqa=x", "write NAME or NAME=PATH"),
        ("--data medqa medqa=more.jsonl", "both medqa and medqa=PATH"),
        ("--judge openai:gpt-5.2", "needs OPENAI_API_KEY"),
        ("--num-generation 4", "Did you mean --num-generations?"),
        ("--num_generations 1", "use 2 or more"),  # A4
        ("--temperature 0", "--temperature is 0.0: it must be above 0"),  # L5
        ("--lr fast", "--lr is 'fast'"),
        ("--lr nan", "must be a finite number"),
        ("--zero-std skip", "'zero', 'drop', 'resample' or 'keep'"),
        ("--steps", "expected one argument"),
        ("--max-prompt-tokens 20", "over the limit of 20 tokens"),
        ("--model /no/such/model", "cannot load the model /no/such/model"),
        ("--config nowhere.yaml", "cannot read nowhere.yaml"),
        ("--phases 0.5:0.5", "verifiable:open:share_of_steps"),
        ("--rollout vllm --lora-rank 0", "vLLM needs an adapter"),
        ("--reward format", "give one of functional, format"),
        ("--resume", "no run was started"),
    ],
)
def test_bad_input_gets_one_line_before_any_weights_load(command, small, no_weights, flags, message):
    assert message in command(f"{small} {flags}", fails=True)
    assert not list(Path().glob("runs/*"))


def test_J2_a_refused_key_gets_one_line_before_any_weights_load(command, small, no_weights, server):
    server.script = lambda request: failure(401)

    assert "refuses the key (HTTP 401). Check OPENAI_API_KEY" in command(
        f"{small} --judge openai:m", fails=True
    )
    assert not list(Path().glob("runs/*"))


def test_under_torchrun_the_message_comes_once():
    assert (
        launch(ROOT / "train.py", "--reward", "functional", "--stepz", "3", ranks=2, status=1).count(
            "error: unknown"
        )
        == 1
    )


def test_no_flag_is_a_prefix_of_one_of_torchruns():
    from torch.distributed.run import get_args_parser

    theirs = get_args_parser()._option_string_actions
    names = [
        spec.name for cls in (train.Command, *train.SETTINGS, evaluate.EvalConfig) for spec in fields(cls)
    ]
    ours = [spelled for name in names for spelled in (cli.flag(name), f"--{name}", cli.flag(f"no_{name}"))]

    assert [(flag, other) for flag in ours for other in theirs if other.startswith(flag)] == []


def test_flag_beats_environment_beats_config_beats_recipe(command, small, no_weights, monkeypatch):
    Path("mine.yaml").write_text(
        "lambda_info: 0.1\nlambda-defense: 0.1\nlr: 3e-6\nphases: 1:1:1\nthinking: yes\n"
    )
    monkeypatch.setenv("REWARD_LAMBDA_INFO", "0.2")
    monkeypatch.setenv("REWARD_LAMBDA_DEFENSE", "0.2")
    monkeypatch.setenv("USE_CONTRASTIVE", "false")

    shown = yaml.safe_load(command(f"{small} --config mine.yaml --lambda_info=0.4 --thinking off --dry-run"))

    expected = {
        "lambda_info": 0.4,
        "lambda_defense": 0.2,
        "lr": 3e-6,
        "use_contrastive": False,
        "thinking": False,
    }
    assert (expected | {"phases": ["1:1:1"], "num_generations": 6}).items() <= shown["settings"].items()
    assert shown["data"]["sample"]["holdout"] == 50


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stepz: 3", "Did you mean steps?"),
        ("lr: 1\nlr: 2", "lr is set twice"),
        ("lr: yes", "lr is 'True'"),
        ("- a", "setting: value"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_bad_config_file(command, small, text, message):
    Path("mine.yaml").write_text(text)

    assert message in command(f"{small} --config mine.yaml", fails=True)


@pytest.mark.parametrize("preset", sorted(path.stem for path in train.PRESETS.glob("*.yaml")))
def test_presets_apply(command, small, preset):
    shown = yaml.safe_load(command(f"{small} --config {preset} --dry-run"))["settings"]

    assert yaml.safe_load((train.PRESETS / f"{preset}.yaml").read_text()).items() <= shown.items()


def test_the_full_recipe():
    config = cli.build(train.Config, train.resolve({"reward": ("functional",)}))

    assert (config.model, config.lora_rank, config.prompts_per_step, config.num_generations) == (
        "Qwen/Qwen3-8B",
        64,
        24,
        6,
    )
    assert (
        cli.build(train.Config, train.resolve({"reward": ("format",), "ref_model": "sft"})).start_model
        == "sft"
    )


def test_a_users_own_function_beside_a_file_named_like_ours(command, tiny):
    Path("neighbour_of_rewards.py").write_text("SCALE = 10")
    Path("rewards.py").write_text(
        "from neighbour_of_rewards import SCALE\n"
        "def near(completions, size, **_):\n"
        "    return [-abs(len(c) - s) / SCALE for c, s in zip(completions, size)]"
    )
    write_lines("rows.jsonl", [{"prompt": "hi", "size": 3}])
    line = f"train.py --debug --model {tiny()} --data rows.jsonl --steps 1 --reward rewards.py:"

    assert "has no function named `far`" in command(f"{line}far", fails=True)
    command(f"{line}near --out run")
    command("train.py --resume --steps 2")

    group = groups_of("run")[-1]
    assert (group["step"], group["stages"][0]["values"]) == (
        2,
        [-abs(len(t) - 3) / 10 for t in group["texts"]],
    )
    assert "evaluates rubric writers" in command("eval.py", fails=True)


def test_F3_extending_a_run_draws_no_question_again(command, tiny):
    options = {"A": "yes", "B": "no"}
    write_lines(
        "rows.jsonl", [{"question": f"why {n}", "options": options, "answer_idx": "A"} for n in range(60)]
    )
    flags = "--data sample medqa=rows.jsonl --phases 1:0:1 0:1:1 --steps 4 --max-new-tokens 2 --out run"

    command(f"train.py --reward format --debug --model {tiny()} {flags}")
    command("train.py --resume --steps 8")
    command("train.py --resume --steps 12")

    assert [group["task"] for group in groups_of("run")] == ["verifiable"] * 4 + ["open"] * 20
    assert len({group["id"] for group in groups_of("run")}) == 24


def test_questions_that_were_trained_on_are_no_holdout(command, tiny, server):
    row = {"answers": ["salt oil", "salt", "oil", "none"], "rubric": "Points: 7, Item: salt"}
    write_lines("train.jsonl", [row | {"question": f"dish {n}", "split": "train"} for n in range(8)])
    write_lines("test.jsonl", [row | {"question": f"dish {n}", "split": "holdout"} for n in range(8)])
    flags = "--steps 2 --save-every 1 --max-new-tokens 2 --data sample=train.jsonl --judge openai:m --out run"
    command(f"train.py --reward format --debug --model {tiny()} {flags}")

    assert "4 questions (left out: 4 trained on)" in command("eval.py --data sample=test.jsonl")
    assert "6 questions (left out: 2 trained on)" in command("eval.py --data sample=test.jsonl --step 1")
    results = json.loads(Path("run/eval/holdout-final.json").read_text())
    assert (results["step"], results["data"]["sample"]["holdout"]) == (2, 8)


def test_the_debug_recipe_trains_and_evaluates_with_real_models(command):
    shown = command(
        "train.py --reward functional --debug --steps 1 --prompts-per-step 1 --max-new-tokens 24 --out run"
    )
    table = command("eval.py --split holdout --limit 3")

    assert all(
        stage in shown for stage in ("part: spearman", "group std", "advantage", "per token: kl", "left")
    )
    assert metrics_of("run")[0]["reward/valid"] > 0.8
    assert metrics_of("run")[0]["logprob_gap"] < 1e-4
    results = json.loads(Path("run/eval/holdout-final.json").read_text())
    rows = results["datasets"]["sample"]["rows"]
    assert list(rows) == ["run", "B0", "B2", "B3", "length", "other"]
    assert (rows["B0"]["alignment"]["mean"], rows["run"]["validity"]["mean"]) == pytest.approx((1, 1))
    assert (results["judge"], len(results["questions"])) == (NLI, 3)
    assert "B2 untrained" in table


def test_evaluation_uses_the_trained_weights_fresh_gradings_and_no_excerpts(
    command, tiny, server, monkeypatch
):
    answers, rubric = ["salt oil", "salt", "oil", "none"], "Points: 7, Item: salt\nPoints: 3, Item: oil"
    write_lines(
        "rows.jsonl", [{"question": f"dish {n}", "answers": answers, "rubric": rubric} for n in range(60)]
    )
    monkeypatch.setattr(
        "rewards.functional.Functional.score", lambda _, g: [Score(t.count("a")) for t in g.texts]
    )
    flags = "--steps 4 --save-every 2 --lr 0.1 --max-new-tokens 8 --data sample=rows.jsonl --judge openai:m"
    command(f"train.py --reward functional --debug --model {tiny()} {flags} --out run")
    trained_on, prompts, write = {group["id"] for group in groups_of("run")}, [], Writer.write
    monkeypatch.setattr(Writer, "write", lambda self, given: (prompts.extend(given), write(self, given))[1])
    server.requests.clear()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    command("eval.py --run-dir ../run --limit 2 --baselines B0 B2 --output results.json")

    questions = json.loads(Path("results.json").read_text())["questions"]
    assert all(q["rows"]["run"]["rubric"] != q["rows"]["B2"]["rubric"] for q in questions)
    assert len(server.requests) == 1 + 2 * (3 + 1)  # The trial; three for gold, and B0 reuses none.
    assert not any("answer begins" in str(prompt.content) or prompt.id in trained_on for prompt in prompts)
    assert "only of 2, 4" in command("eval.py --run-dir ../run --step 3", fails=True)
    assert not any(server.key.encode() in path.read_bytes() for path in Path("../run").rglob("*.*"))
