"""Whole runs with episodes, from the command line and from Python."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
import yaml
from datasets import Dataset

import grpo
from data.types import DataError
from grpo.functions.loading import load_function
from grpo.model.tokens import Codec
from rewards.job import assemble
from rewards.settings import resolve
from tests.support import dev_of, episode_runs, episodes, groups_of, launch, metrics_of, write_lines
from tests.support.episodes import (
    QUESTIONS,
    Calculator,
    Hidden,
    Scripted,
    call,
    chatty,
    divide,
    job_of,
    played,
    small,
    used,
)
from tests.support.models import assert_same, saved_weights

FILE = episodes.__file__
SMALL = "--steps 2 --prompts-per-step 2 --num-generations 4 --max-new-tokens 6 --lora-rank 4 --lr 0.001"


def test_a_text_environment_needs_no_data_no_reward_and_no_tool_template(caller, command):
    line = f"train.py --env {FILE}:Hidden --model {caller('smollm2')} {SMALL} --out run"

    command(f"{line} --eval-every 2 --eval-prompts 3")
    command("train.py --resume --out run --steps 3")

    rows, groups, (evaluations, records) = metrics_of("run"), groups_of("run"), dev_of("run")
    assert [row["updates"] for row in rows] == [1, 1, 1]
    assert max(row["logprob_gap"] for row in rows) < 1e-5
    for group, row in zip(groups[::2], rows, strict=True):
        turns = [episode["turns"] for episode in group["episodes"]]
        assert group["stages"][0]["values"] == [
            pytest.approx(sum(t["reward"] for t in each)) for each in turns
        ]
        assert group["tokens"] == [sum(turn["tokens"] for turn in each) for each in turns]
        assert 1 < row["turns"] <= 3
    assert rows[0]["trained_tokens"] == sum(groups[0]["tokens"] + groups[1]["tokens"])
    trained = {int(group["id"].split()[1]) for group in groups}
    assert len(trained) == 6
    assert min(trained) >= 2**20
    assert [[record["id"] for record in each] for each in records] == [["seed 0", "seed 1", "seed 2"]] * 3
    assert all(row["dev/turns"] >= 1 for row in evaluations)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["settings"]["max_episode_tokens"] == 2048


def test_an_edited_reward_or_environment_does_not_read_as_learning(caller):
    source = """
import grpo
from tests.support.episodes import Hidden, small
class Game(Hidden):
    pay = 1
def make(): return Game()
def other(): return 1
def train(model, resume):
    grpo.train(small(model, out="run", resume=resume, steps=1), None, lambda prompts: [0] * 4, env=make)
"""
    changed = []
    for step, edit in enumerate([("", ""), ("return 1", "return 2"), ("pay = 1", "pay = 2"), ("[0]", "[1]")]):
        source = source.replace(*edit).replace(f"steps={step}", f"steps={step + 1}")
        Path(f"script{step}.py").write_text(source)
        load_function(f"script{step}.py:train")(caller(), resume=step > 0)
        changed.append(yaml.safe_load(Path("run/config.yaml").read_text()).get("scorer_changed_after"))

    assert changed == [None, None, 2, 3]


def test_a_trl_script_needs_only_another_configuration(caller):
    """test_episode_tokens.py gives TRL's trainer the same environment and rewards."""

    async def today() -> str:
        """Give the date."""
        return "Monday"

    rows = Dataset.from_list(QUESTIONS)

    run = grpo.train(
        small(caller(), steps=1), rows, [chatty, used], tools=[today], environment_factory=Calculator
    )

    (row,), groups = metrics_of(run), groups_of(run)
    assert groups[0]["tools"] == ["today", "divide"]
    assert groups[0]["prompt"][-1]["content"].endswith("? Use the calculator.")
    assert row["reward"] == pytest.approx(
        row["reward/chatty"] + row["reward/used"] + row["reward/environment"]
    )
    assert min(row["reward/environment"], row["tool_calls"], row["grad_norm"]) > 0


@pytest.mark.long
def test_a_gem_game_runs_unchanged(caller, command):
    import gem

    Path("game.py").write_text("import gem\ndef easy(): return gem.make('game:GuessTheNumber-v0-easy')\n")
    job, codec = job_of(
        small(caller("smollm2"), max_turns=5), (), (), game=lambda: gem.make("game:GuessTheNumber-v0-easy")
    )
    scripts = [[f"\\boxed{{{1 + (start + turn) % 10}}}" for turn in range(4)] for start in (0, 4, 8)]

    (group,) = played(job, codec, Scripted(codec, *scripts), size=3)
    command(f"train.py --env game.py:easy --model {caller('smollm2')} {SMALL} --steps 1 --out run")

    for script, completion, score in zip(scripts, group.completions, group.scores, strict=True):
        game, turns = gem.make("game:GuessTheNumber-v0-easy"), completion.episode.turns
        text, info = game.reset(seed=group.prompt.seed)
        steps = list(map(game.step, script[: len(turns)]))
        assert group.prompt.content[-1]["content"] == f"{text}\n{info['suffix']}"
        assert [turn["reward"] for turn in turns] == [step[1] for step in steps]
        assert (score.value, completion.episode.end, steps[-1][2]) == (sum(s[1] for s in steps), "done", True)
    assert max(len(completion.episode.turns) for completion in group.completions) == 4
    assert metrics_of("run")[0]["reward"] == game.step("a")[1] < 0  # This model never writes a guess.


def test_two_ranks_equal_one(caller):
    launch(episode_runs.__file__, "train", caller(), "two", ranks=2)
    episode_runs.train(caller(), "one")

    for kind in ("game", "tools"):
        one, two = ([group["episodes"] for group in groups_of(f"{ranks}-{kind}")] for ranks in ("one", "two"))
        assert one == two
        assert max(len(episode["turns"]) for group in one for episode in group) == 3
        assert_same(saved_weights(f"two-{kind}/final"), saved_weights(f"one-{kind}/final"))
        norms = ([row["grad_norm"] for row in metrics_of(f"{ranks}-{kind}")] for ranks in ("one", "two"))
        assert next(norms) == pytest.approx(next(norms), rel=1e-4)


def test_a_run_that_is_killed_in_an_episode_resumes_bit_for_bit(caller):
    launch(episode_runs.__file__, "die", caller(), "killed", status=-signal.SIGKILL)
    assert len(metrics_of("killed")) == 2

    episode_runs.restless(caller(), "killed")
    episode_runs.restless(caller(), "whole")

    assert groups_of("killed") == groups_of("whole")
    assert torch.equal(saved_weights("killed/final"), saved_weights("whole/final"))


def test_plain_prompts_become_chats_with_a_note(caller):
    plain, chats = (job_of(small(caller()), rows=rows, tools=[divide])[0] for rows in (["Hi."], QUESTIONS))

    assert plain.task.draw(1, 0, 0).content == [{"role": "user", "content": "Hi."}]
    assert (len(plain.about.notes), len(chats.about.notes)) == (1, 0)


def test_reward_functions_add_to_an_environments_reward(caller):
    job, codec = job_of(small(caller()), [chatty], (), game=Hidden)

    (group,) = played(job, codec, Scripted(codec, ["ab", "ab", "ab"]), size=1)

    (score,) = group.scores
    assert list(score.parts) == ["chatty", "environment"]
    assert 3 < score.parts["environment"] < 3.3
    assert score.value == score.parts["chatty"] + score.parts["environment"]


def test_dry_run_and_check_allow_for_an_episodes_length(caller, command):
    write_lines("rows.jsonl", QUESTIONS)
    line = f"train.py --reward {FILE}:chatty --data rows.jsonl --model {caller()} {SMALL}"
    line += " --max-prompt-tokens 900"
    tools = f"{line} --tools {FILE}:divide"
    many = "--dry-run --rollout local --prompts-per-step 512 --gpus 1"

    short, long = (yaml.safe_load(command(f"{tools} {many} --max-episode-tokens {n}")) for n in (100, 3000))
    checked = command(f"{tools} --check --max-episode-tokens 40")

    assert long["GiB a GPU"]["sampler"] > 10 * short["GiB a GPU"]["sampler"] > 0
    assert "2 x 4 completions of 40 tokens" in checked
    assert "ok  episodes" in checked
    assert "--max-episode-tokens 4000" in command(f"{tools} --max-episode-tokens 4000", fails=True)
    assert "--max-episode-tokens is for" in command(f"{line} --max-episode-tokens 40", fails=True)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (f"--env {FILE}:Hidden --data rows.jsonl", "--data"),
        (f"--env {FILE}:Hidden --tools {FILE}:divide", "--tools"),
        (f"--env {FILE}:Hidden --reward verifiable", "--reward verifiable"),
        (f"--env {FILE}:Scripted", "does not start"),
        (f"--env {FILE}", "FILE.py:NAME"),
        (f"--tools {FILE}:divide --data rows.jsonl", "no reward"),
        (f"--tools {FILE}:chatty --data rows.jsonl", "the tool chatty cannot be described"),
        (f"--tools {FILE}:Hidden", "goes in --env"),
        ("--data rows.jsonl", "--reward is missing"),
    ],
)
def test_what_cannot_be_played_is_refused_before_training(caller, command, flags, named):
    write_lines("rows.jsonl", QUESTIONS)

    assert named in command(f"train.py {flags} --model {caller()} --out run", fails=True)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "settings",
    [{"sample_ahead": True}, {"zero_std": "resample", "zero_std_threshold": 1.5, "mask_cut_off": True}],
)
def test_a_resumed_run_is_exact_with_sampling_ahead_and_with_resampling(caller, settings):
    config = vars(small(caller(), save_every=1, keep_checkpoints=0, max_new_tokens=4, **settings))
    grpo.train(grpo.Config(**config | {"out": "whole"}), env=Hidden)
    shutil.copytree("whole", "resumed", ignore=shutil.ignore_patterns("final", "step-000002", "step-000003"))

    grpo.train(grpo.Config(**config | {"out": "resumed", "resume": True}), env=Hidden)

    groups = groups_of("whole")
    assert groups_of("resumed") == groups
    assert torch.equal(saved_weights("resumed/final"), saved_weights("whole/final"))
    assert len({group["id"] for group in groups}) == len(groups)
    if "sample_ahead" in settings:
        assert [group["policy_version"] for group in groups[::2]] == [0, 0, 1]
        return
    used = [g for g in groups if g["step"] == 1 and g["fate"] == "used"]
    whole = [
        e["turns"] for g in used for e in g["episodes"] if all(t["finish"] == "stop" for t in e["turns"])
    ]
    assert any(group["attempt"] for group in groups)
    assert 0 < len(whole) < 8
    assert metrics_of("whole")[0]["trained_tokens"] == sum(
        turn["tokens"] for turns in whole for turn in turns
    )


@pytest.mark.parametrize("template", ["qwen3", "llama3_1"])
def test_sft_teaches_the_ids_that_an_episode_would_have(caller, command, template):
    config = small(caller(template), max_new_tokens=99)
    job, codec = job_of(config, tools=[divide])
    (group,) = played(job, codec, Scripted(codec, [call("divide", template, a=8, b=2), "Four."]), size=1)
    (episode,) = group.completions
    row = {"messages": [*group.prompt.content, *episode.episode.messages], "tools": group.prompt.tools}
    flags = {"data": (str(write_lines("chats.jsonl", [row])),), "model": config.model, "method": "sft"}

    taught, codec = assemble(resolve(flags))
    command(
        f"train.py sft --data chats.jsonl --model {config.model} --steps 1 --prompts-per-step 1 "
        "--resume --out run"  # As a requeued job gives it, also the first time.
    )

    prompt = taught.task.draw(1, 0, 0)
    assert codec.encode(prompt) == group.prompt_tokens
    assert codec.demonstration(prompt).laid_out() == episode.laid_out()
    assert metrics_of("run")[0]["trained_tokens"] == len(episode.tokens) < episode.size


def chat_of(*roles, names=("role", "content")):
    return [dict(zip(names, turn, strict=True)) for turn in zip(roles, "abcde", strict=False)]


CHAT = chat_of("system", "user", "assistant", "user", "assistant")
SHARED = chat_of("system", "human", "gpt", "human", "gpt", names=("from", "value"))
SCHEMAS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": {}}}]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": CHAT},
        {"messages": chat_of("system", "user", "assistant", "User", "Assistant")},
        {"Messages": json.dumps(CHAT)},
        {"conversations": SHARED},
        {"system": "a", "messages": CHAT[1:]},
        {"Prompt": CHAT[:2], "Completion": CHAT[2:]},
        {"prompt": json.dumps(CHAT[:2]), "completion": json.dumps(CHAT[2:])},
    ],
)
def test_sft_reads_a_conversation_alike_however_it_was_saved(caller, row):
    data = write_lines("chats.jsonl", [row | {"Tools": SCHEMAS}])

    job, _ = assemble(resolve({"data": (str(data),), "model": caller(), "method": "sft"}))

    prompt = job.task.draw(1, 0, 0)
    assert (prompt.content, prompt.turns, prompt.tools) == (CHAT[:2], CHAT[2:], SCHEMAS)


def test_sft_teaches_a_number_as_text_and_names_a_completion_that_is_none(caller):
    flags = {"data": ("rows.jsonl",), "model": caller(), "method": "sft"}
    write_lines("rows.jsonl", [{"prompt": "2 - 2?", "completion": 0}])
    assert assemble(resolve(flags))[0].task.draw(1, 0, 0).target == "0"

    write_lines("rows.jsonl", [{"prompt": "2 - 2?", "completion": {"value": 0}}])
    with pytest.raises(DataError, match="line 1: `completion` must be text"):
        assemble(resolve(flags))


def test_sft_takes_a_prompt_with_its_completion_and_refuses_other_rows(caller, command):
    line, asked = f"train.py sft --data rows.jsonl --model {caller()} --steps 1 --out run", QUESTIONS[0]
    write_lines("rows.jsonl", [asked])
    assert "line 1: sft needs" in command(line, fails=True)
    write_lines("rows.jsonl", [{"messages": asked["prompt"]}])
    assert "line 1: sft needs an assistant message" in command(line, fails=True)
    write_lines("rows.jsonl", [asked | {"completion": "three"}, {"prompt": "one", "completion": " two"}])

    command(f"{line} --prompts-per-step 2")

    assert (
        metrics_of("run")[0]["trained_tokens"] == len(Codec(small(caller())).encode_target("three two")) + 1
    )
