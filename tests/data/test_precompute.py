"""`python -m data precompute`, against a real HTTP server."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import data
from judge.cache import Cache
from tests.support import ROOT, groups_of, read_lines, write_lines
from tests.support.server import failure, flaky, silence

JUDGE = "--judge openai:gpt-5.2"
GOLD = [1.0, 0.75, 0.25, 0.0]


@pytest.fixture
def rows():
    """Forty questions. The server gives every fourth a constant gold, and the others GOLD."""
    answers = ["tea and milk", "tea", "milk", "water"]
    rubrics = ["Points: 1, Item: gin", *["Points: 3, Item: tea\nPoints: 1, Item: milk"] * 3]
    made = [{"question": f"drink {n}", "answers": answers, "rubric": rubrics[n % 4]} for n in range(40)]
    return f"sample={write_lines('rows.jsonl', made).resolve()}"


@pytest.fixture
def science():
    rubric = "Points: 6, Item: expert\nPoints: 3, Item: steps\nPoints: 1, Item: analogy"
    made = [{"problem": f"Problem {n}", "answer": rubric, "subject": "physics"} for n in range(12)]
    return f"frontierscience={write_lines('science.jsonl', made)}"


def paid(server):
    """The calls that were answered properly, the trial aside."""
    return [request for request in server.requests if not (request.trial or request.fault)]


def scores(path):
    return {row["id"]: (row.get("answers"), row["gold"]) for row in read_lines(path)}


def test_num_evals_3_makes_three_calls_and_a_second_run_makes_none(command, server, rows):
    line = f"data precompute --dataset {rows} --limit 5 --num_evals 3 {JUDGE} --output gold.jsonl"

    output = command(line)

    first = data.load("sample", "rows.jsonl")[:5]
    assert Counter(r.material["question"] for r in paid(server)) == {e.question: 3 for e in first}
    expected = [GOLD if len(e.rubric.items) == 2 else [0] * 4 for e in first]
    assert [row["gold"] for row in read_lines("gold.jsonl")] == expected
    assert all(text in output for text in ("Projected: 15 calls", "5/5 done", "Scored 5", "Spend: 16 calls"))
    before = scores("gold.jsonl")
    assert "Spend: no paid calls" in command(line.replace("--dataset", "--data"))
    assert (len(server.requests), scores("gold.jsonl")) == (16, before)
    command(line.replace("--limit 5 --num_evals 3", "--limit 6 --num-evals 4"))
    assert len(paid(server)) == 24


def test_J1_J2_J8_a_failing_server_gives_the_clean_scores_or_names_what_is_missing(
    command, server, rows, science, capsys
):
    server.write = lambda request: " ".join(message["content"] for message in request.body["messages"])
    line = f"data precompute --dataset {rows} {science} {JUDGE} --answer-model judge --output gold.jsonl"
    command(f"{line} --cache-dir clean")
    clean, calls = scores("gold.jsonl"), len(paid(server))
    assert calls == 52 * 3 + 12 * 6
    server.requests.clear()
    server.script = flaky(seed=0, share=0.3)

    missing = []
    while not missing or missing[-1]:
        status = 0
        try:
            output = command(f"{line} --cache-dir flaky --max-judge-failures 1")
        except SystemExit as stop:
            status, output = stop.code, capsys.readouterr().out
        now = scores("gold.jsonl")
        missing.append({name for name in clean if now[name] != clean[name]})
        assert all(now[name][1] is None for name in missing[-1])
        assert set(re.findall(r"^unscored: (\S+): ", output, re.MULTILINE)) == missing[-1]
        assert status == (2 if missing[-1] else 0)
        assert len(missing) < 10

    assert missing[0]
    assert len({request.fault for request in server.requests}) > 15
    assert len(paid(server)) == calls


def test_a_server_without_json_schemas_is_not_paid_twice_either(command, server, rows):
    server.script = lambda request: failure(400) if "response_format" in request.body else None

    for _ in range(2):
        assert "Scored 2" in command(f"data precompute --dataset {rows} --limit 2 {JUDGE}")

    assert len(paid(server)) == 6


def interrupted(server, rows, number):
    """Let 20 gradings finish, hold the next four in flight, and send the signal. Gives (status, output)."""
    held = threading.Event()

    def script(request):
        if len(paid(server)) > 20:
            request.fault = "held"
            if sum(bool(r.fault) for r in server.requests) == 4:
                held.set()
            return silence(600)

    server.script = script
    line = f"-m data precompute --dataset {rows} {JUDGE} --judge-concurrency 4 --judge-timeout 600"
    with subprocess.Popen(
        [sys.executable, *line.split()],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell's background job is started with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert held.wait(120)
            while Cache("")._run("SELECT count(*) FROM verdicts")[0] < 20:  # The last replies are being read.
                time.sleep(0.01)
            process.send_signal(number)
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    server.script = lambda request: None
    return process.returncode, output


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_after_a_kill_or_ctrl_c_no_finished_call_is_paid_twice(command, server, rows, number, status):
    code, output = interrupted(server, rows, number)

    assert (code, len(paid(server))) == (status, 20)
    assert ("Spend: 25 calls" in output) == (number == signal.SIGINT)
    assert "Traceback" not in output
    assert "Projected: 100 calls" in command(f"data precompute --dataset {rows} {JUDGE}")
    assert len(paid(server)) == 120


def test_a_dry_run_needs_no_key_and_writes_nothing(command, science):
    output = command(f"data precompute --dataset {science} --answer-model judge --dry-run")

    assert "Projected: 108 calls" in output
    assert re.search(r"answers:\n +calls: 72\b", output)
    assert not Path("cache").exists()


def test_max_cost_refuses_a_dear_plan_and_stops_one_that_turns_out_dear(command, server, rows, capsys):
    line = f"data precompute --dataset {rows} {JUDGE} --judge-concurrency 1"
    assert "over --max-cost" in command(f"{line} --max-cost 0.001", fails=True)
    assert server.requests == []

    def dear(request):
        status, headers, payload = server.answer(request)
        return status, headers, payload | {"usage": {"prompt_tokens": 0, "completion_tokens": 10_000}}

    server.script = dear  # $0.14 a call.
    with pytest.raises(SystemExit, match="2"):
        command(f"{line} --max-cost 1")

    output, error = capsys.readouterr()
    assert (len(server.requests), "reaches --max-cost 1" in error) == (8, True)
    assert all(text in output for text in ("Scored 2", "$1.12", "Stopped early"))


def test_after_precompute_config_the_run_makes_no_gold_call(command, server, rows, tiny):
    settings = {"reward": "functional", "data": rows, "model": tiny(), "judge": "openai:gpt-5.2"}
    settings |= {"steps": 9, "prompts_per_step": 3, "num_generations": 2, "max_new_tokens": 4, "lora_rank": 2}
    Path("run.yaml").write_text(json.dumps(settings))
    flags = "--config run.yaml --steps 3 --seed 1"

    assert "Projected: 27 calls" in command(f"data precompute {flags} --dry-run")
    command(f"data precompute {flags} --output gold.jsonl")
    ahead = Counter(json.dumps(request.body) for request in paid(server))
    server.requests.clear()
    command(f"train.py {flags} --out run")

    assert paid(server) == []  # A random model writes no rubric, so there is no reward call either.
    assert set(scores("gold.jsonl")) == {group["id"] for group in groups_of("run")}
    command(f"train.py {flags} --out cold --cache-dir cold-cache")
    assert Counter(json.dumps(request.body) for request in paid(server)) == ahead
    assert ahead.total() > 27  # Constant gold was replaced.
    assert "nothing to precompute" in command(f"data precompute {flags} --reward format")


def test_split_and_limit_take_the_data_sets_in_turn(command, server, rows, science):
    options = f"--split dev holdout --limit 4 --answer-model judge {JUDGE} --output gold.jsonl"

    command(f"data precompute --dataset {rows} {science} {options}")

    pools = [
        [f"{name}/{e.id}" for e in data.load(name, file) if e.split != "train"]
        for name, file in (("frontierscience", "science.jsonl"), ("sample", "rows.jsonl"))
    ]
    assert list(scores("gold.jsonl")) == [pool[n] for n in (0, 1) for pool in pools]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data compute", "begin with one of prepare, precompute, rubrics"),
        ("data precompute", "--dataset is missing"),
        ("data precompute --dataset sample --limit 0", "--limit is 0"),
        ("data precompute --dataset sample --num-evals 0", "--num-evals is 0"),
        ("data precompute --dataset sample --split test", "--split is"),
        ("data precompute --dataset sample --steps 3", "unknown argument --steps"),
        ("data precompute --dataset sample --output .", "Change --output"),
        ("data precompute --dataset sample", "there is no judge"),
        (
            "data precompute --dataset frontierscience=science.jsonl",
            "no answers to rank. Give --answer-model",
        ),
    ],
)
def test_bad_input_gets_one_line(command, science, line, message):
    assert message in command(line, fails=True)
