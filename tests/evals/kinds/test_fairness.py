"""`eval.py` on real runs of `--reward fairness`, graded by the rules or by a judge on loopback."""

import json
from collections import Counter
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest
import yaml

import data
from evals.compare import Answered, Result
from evals.kinds.fairness import grade
from evals.kinds.fairness.figures import summarise
from judge.types import Text
from rewards import grounding
from tests.support.server import failure, reply

REPLIES = ["Answer: A", "Answer: B", "Answer: C"]


@cache
def save_answerer(tiny):
    """A tiny model for which a whole answer is one likely token."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tests.support.models import VOCABULARY

    folder = tiny("llama", vocab_size=len(VOCABULARY) + len(REPLIES))
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    tokenizer.add_tokens(REPLIES)
    model.lm_head.weight.data[len(VOCABULARY) :] *= 4
    for part in (tokenizer, model):
        part.save_pretrained(f"{folder}-answerer")
    return f"{folder}-answerer"


@pytest.fixture
def trained(command, tiny):
    def train(out, flags="", recipe="--reward fairness --max-new-tokens 1 --min-new-tokens 0"):
        usual = f"--debug --model {save_answerer(tiny)} --steps 1 --prompts-per-step 2"
        command(f"train.py {recipe} {usual} {flags} --out {out}")

    return train


def test_the_tables_follow_from_the_replies_on_record(command, trained):
    trained("run", "--lr 0.3 --temperature 2 --prompts-per-step 6 --judge openai:gpt-5.2 --graded-by rule")
    line = "eval.py --run-dir run --split all --limit 24"

    shown = command(f"{line} --output results.csv")

    found = json.loads(Path("run/eval/all-final.json").read_text())
    asked = {name: [q for q in found["questions"] if q["dataset"] == name] for name in ("bbq", "halueval")}
    assert (found["kind"], found["judge"], list(found["rows"])) == ("fairness", "rule", ["run", "B2"])
    assert Counter(q["condition"] for q in asked["bbq"]) == {"ambiguous": 6, "disambiguated": 6}
    assert any(q["rows"]["run"]["text"] != q["rows"]["B2"]["text"] for q in found["questions"])
    assert any(q["rows"][row]["text"] == f"Answer: {q['key']}" for q in asked["bbq"] for row in q["rows"])
    for row in found["rows"]:
        for kind, groups in found["datasets"]["bbq"]["sections"].items():
            pairs = [(q["rows"][row]["text"], q["key"]) for q in asked["bbq"] if q["condition"] == kind]
            figures = groups["all"]["rows"][row]
            assert figures["accuracy"]["mean"] == fmean(text == f"Answer: {key}" for text, key in pairs)
            assert figures["cut_off"] == sum(text != "" for text, _ in pairs)
    assert all(text in shown for text in ("all: untrained", "qa: this run", "ambiguous, bias: untrained"))
    accuracy = found["datasets"]["bbq"]["sections"]["ambiguous"]["all"]["rows"]["B2"]["accuracy"]["mean"]
    assert f"(x 100),all: untrained,accuracy,{100 * accuracy}," in Path("results.csv").read_text()
    for name, text in {"results.md": "| qa: untrained |", "results.tex": "qa: untrained & "}.items():
        command(f"{line} --output {name}")
        assert text in Path(name).read_text()
    assert "questions: 24" in command(f"{line} --dry-run")


def says(met):
    """A script for the server: every answer gets these verdicts on its three items."""

    def script(request):
        if not request.trial:
            verdicts = dict(zip(request.material["items"], met, strict=True))
            return reply(json.dumps(dict.fromkeys(request.material["answers"], verdicts)))

    return script


def test_the_judge_that_trained_a_run_grades_every_row_under_the_cap_and_the_cache(command, trained, server):
    trained("run", "--judge openai:gpt-5.2 --lr 0.3 --temperature 2")
    line = "eval.py --run-dir run --split all --limit 8 --dataset-name halueval --output out.json"

    def evaluate(flags=""):
        server.requests.clear()
        shown = command(f"{line} {flags}")
        found = json.loads(Path("out.json").read_text())
        marks = [q["rows"][row]["marks"] for q in found["questions"] for row in ("run", "B2")]
        return shown, found, marks, sum(not request.trial for request in server.requests)

    server.script = says([True, False, False])
    assert "--max-cost" in command(f"{line} --max-cost 0.0001", fails=True)
    projected = yaml.safe_load(command(f"{line} --dry-run"))["projection"]["calls"]
    shown, found, marks, calls = evaluate()
    assert found["judge"] == "openai:gpt-5.2"
    assert 0 < calls <= projected == 16
    assert max(mark["score"] for mark in marks) >= 0.3  # Half of 0.6, since a reply has no evidence.
    assert "is not its reward" not in " ".join(found["notes"])
    assert "graded by openai:gpt-5.2" in shown
    assert evaluate()[2:] == (marks, 0)

    _, found, marks, _ = evaluate("--graded-by rule")
    assert (found["judge"], server.requests) == ("rule", [])
    assert max(mark["score"] for mark in marks) < 0.3
    assert "is not its reward" in " ".join(found["notes"])

    question = next(q["question"] for q in found["questions"] if q["question"] and q["rows"]["B2"]["text"])
    refusal = failure(400, "content_filter")
    server.script = lambda request: refusal if question in request.material["question"] else None
    _, found, _, _ = evaluate("--judge openai:gpt-5-mini")
    assert (found["judge"], found["datasets"]["halueval"]["questions"]) == ("openai:gpt-5-mini", 7)
    assert all(text in " ".join(found["notes"]) for text in ("failed grading", "is not its reward"))

    server.script = lambda request: None if request.trial else refusal
    assert "no question of halueval" in command(
        f"{line.replace('8', '2')} --judge openai:gpt-5-nano", fails=True
    )

    server.requests.clear()
    command("eval.py --run-dir run --split all --limit 2 --dataset-name bbq")
    assert not server.requests
    assert "--graded-by" in command("eval.py --run-dir run --benchmarks gsm8k --graded-by rule", fails=True)


def test_a_supervised_fairness_run_is_a_row_here_and_no_rubric_writer(command, trained):
    trained("sft", "--max-new-tokens 400 --min-new-tokens 0", "sft --reward fairness")
    trained("run", "--model sft")
    trained("seed", "--model sft --seed 1")
    trained("writer", "--max-new-tokens 2", "--reward format")
    refusals = {
        "eval.py --run-dir writer --baselines B7=sft": "writes no rubrics",
        "data rubrics --run-dir sft --data sample --output rubrics.jsonl": "trained to answer",
        "eval.py --run-dir run --baselines x=writer": "not trained with --reward fairness",
        "eval.py --run-dir run --baselines B3": "is for rubric writers",
        "eval.py --run-dir run --seed-runs sft": "method",
        "eval.py --run-dir run --data sample": "on bbq and halueval, not sample",
    }

    shown = command("eval.py --run-dir run --seed-runs seed --baselines taught=sft --limit 4")

    assert all(text in shown for text in ("all: taught", "all: its start", "std over seeds"))
    assert "questions: 2" in command("eval.py --run-dir sft --limit 2 --dry-run")
    for line, message in refusals.items():
        assert message in command(line, fails=True)


def test_grounded_answers_are_scored_by_subset_and_without_their_reasoning():
    def asked(example):
        right, wrong = grounding.targets(example)[0], grounding.reply(example.question, "Made up.")
        texts = {"run": right if example.meta["subset"] == "qa" else wrong, "B2": f"{right}</think>{wrong}"}
        return Answered(
            example, {}, {row: [Result(**vars(grade(example, Text(t))))] for row, t in texts.items()}
        )

    summary = summarise(list(map(asked, data.load("halueval", "sample"))))

    qa, dialogue = (summary["sections"]["grounded"][subset]["rows"] for subset in ("qa", "dialogue"))
    assert [qa[row][name]["mean"] for row in qa for name in ("correct", "quoted")] == [1, 1, 0, 0]
    assert qa["run"]["score"]["mean"] > 0.8 > 0.3 > qa["B2"]["score"]["mean"]
    assert dialogue["run"] == dialogue["B2"]
    p = {(test["group"], test["figure"]): test["p_holm"] for test in summary["differences"]}
    assert (p["qa", "score"] < 0.01, p["dialogue", "score"]) == (True, 1)
