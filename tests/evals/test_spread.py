"""Evaluation under torchrun, against one process."""

import json
import os
from pathlib import Path

import pytest

from evals import spread
from judge.backends.pacing import ranks
from tests.evals.kinds.test_fairness import save_answerer
from tests.support import ROOT, launch, read_lines, write_lines
from tests.support.recipes import dishes, save_writer

SUMS = [{"problem": f"What is {n} + {n}?", "answer": str(2 * n)} for n in range(5)]
BENCHMARK = "eval.py --run-dir policy --benchmarks math500 --data math500=sums.jsonl --temperature 1"
LINES = {
    "writer.json": "eval.py --run-dir writer --limit 3 --baselines B0 B2",
    "policy.json": "eval.py --run-dir policy --limit 1 --baselines none",
    "fairness.json": "eval.py --run-dir fair --split all --limit 5 --baselines none",
    "benchmark.json": f"{BENCHMARK} --pass-at 2",
    "rubrics.jsonl": "data rubrics --run-dir writer --data sums.jsonl --temperature 1",
}


def found(path):
    if path.endswith(".jsonl"):
        return read_lines(path)
    results = json.loads(Path(path).read_text())
    return results["datasets"], results["questions"]


@pytest.mark.long
def test_two_ranks_share_the_writing_and_give_the_results_of_one(command, tiny, server):
    usual = "--debug --steps 1 --prompts-per-step 2 --lr 0.1 --judge openai:gpt-5.2"
    rubrics = f"{usual} --data {dishes(4, dev=3)} --max-new-tokens 4"
    command(f"train.py --reward format {rubrics} --model {save_writer(tiny)} --out writer")
    command(f"train.py --reward rubric {rubrics} --model {tiny()} --lora-rank 0 --out policy")
    short = "--max-new-tokens 1 --min-new-tokens 0 --graded-by rule"
    command(f"train.py --reward fairness {usual} {short} --model {save_answerer(tiny)} --out fair")
    write_lines("sums.jsonl", [row | {"question": row["problem"]} for row in SUMS])
    server.requests.clear()
    for name, line in LINES.items():
        command(f"{line} --cache-dir alone --output one-{name}")
    calls = sorted(json.dumps(request.body["messages"]) for request in server.requests)
    server.requests.clear()
    command(f"{BENCHMARK} --limit 2 --cache-dir begun")

    output = launch(
        *("-m", "tests.support.eval_ranks"),
        *(f"{line} --output two-{name}" for name, line in LINES.items()),
        f"{BENCHMARK} --cache-dir begun",
        "eval.py why writer",
        f"{BENCHMARK} --cache-dir full-disk",
        ranks=2,
        status=1,
    )

    for name in LINES:
        assert found(f"two-{name}") == found(f"one-{name}"), name
    first, second = (json.loads(Path(f"shares-{rank}.json").read_text()) for rank in (0, 1))
    assert first == [[2, 2], [1], [3], [3], [3], [2], []]
    assert second == [[1, 1], [0], [2], [2], [2], [1], []]
    assert sorted(json.dumps(request.body["messages"]) for request in server.requests) == calls
    assert len(calls) > 10
    assert output.count("The results are in") == 5
    assert len(list(Path("policy/eval").iterdir())) == 2
    assert [line for line in output.splitlines() if line.startswith("error:")] == ["error: the disk is full."]
    assert "]: Traceback" not in output
    assert "Writing" not in command(f"{LINES['benchmark.json']} --cache-dir node-0/glass-grpo")
    assert "Writing 2 texts" in command(f"{BENCHMARK} --cache-dir full-disk")


@pytest.mark.parametrize(("rank", "seen"), [("0", [1]), ("1", [])])
def test_the_first_rank_alone_has_the_judge_and_all_of_its_rate_limits(monkeypatch, rank, seen):
    monkeypatch.setitem(os.environ, "WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", rank)
    sharers = []

    spread.alone(lambda: sharers.append(ranks()))

    assert sharers == seen


@pytest.mark.long
def test_a_fault_of_the_first_rank_ends_the_waiting_ones_with_one_message():
    output = launch(ROOT / "eval.py", "--run-dir", "nowhere", ranks=3, status=1)

    (error,) = [line for line in output.splitlines() if line.startswith("error:")]
    assert "nowhere" in error
    assert "]: Traceback" not in output


def test_only_a_status_of_0_is_success():
    Path("stops.py").write_text(
        "import os, sys\n"
        "from evals import spread\n"
        "from grpo.runtime.world import joined\n"
        "with joined():\n"
        "    spread.lead(lambda: sys.exit(0))\n"
        "    open('went-on-' + os.environ['RANK'], 'w').close()\n"
        "    spread.lead(lambda: sys.exit(3))\n"
    )

    launch("stops.py", ranks=2, status=1)

    assert sorted(path.name for path in Path().glob("went-on-*")) == ["went-on-0", "went-on-1"]
