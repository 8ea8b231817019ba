"""`eval.py` on real runs of a tiny model, judged over HTTP."""

import csv
import json
from pathlib import Path

import pytest
import yaml

import data
from evals import writers
from evals.bench import Bench
from evals.config import EvalConfig
from grpo.types import Score
from tests.support import NLI, dev_of, groups_of, metrics_of, write_lines
from tests.support.server import failure

ROW = {
    "answers": ["salt oil", "salt", "oil", "none"],
    "rubric": "Points: 7, Item: salt\nPoints: 3, Item: oil",
}
DISHES = ["soup", "stew", "pie", "cake", "tart", "flan", "roll", "bun", "loaf", "dip"]
QUESTIONS = [f"{first} {second}" for first in DISHES for second in DISHES]


@pytest.fixture
def trained(command, tiny, server):
    """Train a tiny run on questions about dishes into the folder `out`."""
    write_lines("rows.jsonl", [ROW | {"question": question} for question in QUESTIONS])

    def train(out, flags="", reward="--reward format"):
        usual = f"--debug --model {tiny()} --steps 1 --max-new-tokens 8 --judge openai:gpt-5.2"
        data = "" if "--data" in flags else "--data sample=rows.jsonl"
        command(f"train.py {reward} {usual} {data} {flags} --out {out}")
        server.requests.clear()

    return train


def results(path="results.json"):
    return json.loads(Path(path).read_text())


def test_questions_that_any_row_was_trained_on_are_no_holdout(command, trained):
    for split in ("train", "holdout"):
        write_lines(f"{split}.jsonl", [ROW | {"question": dish, "split": split} for dish in DISHES[:8]])
    trained("first", "--data sample=train.jsonl --seed 1")
    trained("run", "--data sample=train.jsonl --steps 2 --save-every 1")
    trained("later", "--data sample=train.jsonl --model first/final")
    line = "eval.py --data sample=holdout.jsonl --baselines none"
    both = len({group["id"] for run in ("first", "later") for group in groups_of(run)})

    assert "4 questions (left out: 4 trained on)" in command(f"{line} --run-dir run")
    assert "6 questions (left out: 2 trained on)" in command(f"{line} --run-dir run --step 1")
    assert "(left out: 4 trained on)" in command(f"{line} other-run=run --run-dir run --step 1")
    assert both > 2
    assert f"(left out: {both} trained on)" in command(f"{line} --run-dir later")
    assert "4 of sample's 8 questions were trained on" in command(f"{line} --run-dir run --split all")
    assert results("run/eval/holdout-final.json")["step"] == 2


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
    found = results("run/eval/holdout-final.json")
    rows = found["datasets"]["sample"]["rows"]
    assert list(rows) == ["run", "B0", "B2", "B3", "length", "other"]
    assert (rows["B0"]["alignment"]["mean"], rows["run"]["validity"]["mean"]) == pytest.approx((1, 1))
    assert (found["judge"], len(found["questions"])) == (NLI, 3)
    assert "B2 untrained" in table


def test_evaluation_uses_the_trained_weights_fresh_gradings_and_no_excerpts(
    command, trained, server, monkeypatch
):
    monkeypatch.setattr(
        "rewards.writer.functional.Functional.score", lambda _, g: [Score(t.count("a")) for t in g.texts]
    )
    trained("run", "--steps 4 --save-every 2 --lr 0.1", "--reward functional")
    trained_on, prompts, write = {group["id"] for group in groups_of("run")}, [], writers.write
    monkeypatch.setattr(
        writers, "write", lambda m, given, **k: (prompts.extend(given), write(m, given, **k))[1]
    )
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    command("eval.py --run-dir ../run --limit 2 --baselines B0 B2 --output results.json")

    questions = results()["questions"]
    assert all(q["rows"]["run"]["rubric"] != q["rows"]["B2"]["rubric"] for q in questions)
    assert questions[0]["rows"]["B0"]["verdicts"] == [
        [True, True],
        [True, False],
        [False, True],
        [False, False],
    ]
    assert len(server.requests) == 1 + 2 * (3 + 1)  # The trial; three for gold, and B0 reuses none.
    assert len(prompts) == 4
    assert not any("answer begins" in str(prompt.content) or prompt.id in trained_on for prompt in prompts)
    assert "only of 2, 4" in command("eval.py --run-dir ../run --step 3", fails=True)
    assert not any(server.key.encode() in path.read_bytes() for path in Path("..").rglob("*.*"))


def test_a_second_evaluation_loads_no_weights_and_pays_for_the_trial_alone(
    command, trained, server, monkeypatch
):
    trained("run")
    server.write = lambda request: "Points: 10, Item: oil"
    line = "eval.py --limit 3 --baselines B0 B1 B2 --num_eval_runs 2"
    command(f"{line} --output results.json")
    first = len(server.requests)
    monkeypatch.setattr("grpo.model.policy.load_model", lambda *_: pytest.fail("weights were loaded"))

    command(f"{line} --output results.tex")

    assert (first, len(server.requests)) == (1 + 3 * (3 + 1 + 2 + 2), first + 1)  # Gold, B1's text, B0, B1.
    assert results("run/eval/holdout-final.json")["datasets"] == results()["datasets"]
    assert "B1 API zero-shot & $0.45 [0.45, 0.45]$" in Path("results.tex").read_text()  # 2 / sqrt(5 x 4).


def test_new_weights_in_the_same_folder_write_anew(command, trained, monkeypatch):
    monkeypatch.setattr("rewards.writer.format.format_score", lambda _, text, stock: Score(text.count("a")))
    trained("run", "--lr 0.3")
    command("eval.py --limit 1 --baselines none --output before.json")
    command("train.py --resume --steps 3")
    command("eval.py --limit 1 --baselines none --output results.json")

    assert results()["questions"][0]["rows"] != results("before.json")["questions"][0]["rows"]


def test_rows_are_checked_against_their_runs_before_any_call(command, trained, server):
    trained("run")
    trained("seed", "--seed 1")
    trained("fast", "--seed 2 --lr 0.5")
    trained("open", "--lambda-info 0", "--reward functional")
    refusals = {
        "--baselines B4": "write B4=RUN",
        "--baselines B9": "write B0 to B3",
        "--baselines B4=nowhere": "no such run folder",
        "--baselines B4=open": "B4 is a run with --reward format",
        "--baselines B5=open": "B5 is a run on questions with a key alone",
        "--baselines B7=seed": "B7 is a run of train.py sft",
        "--baselines A3=open": "A3 is a run with --lambda-defense 0",
        "--seed-runs fast": "they differ in --lr",
        "--seed-runs run": "its --seed is there already",
        "--output results.txt": "name a .json, .csv, .md or .tex file",
        "--max-cost 0.001": "--max-cost",
    }

    for flags, message in refusals.items():
        assert message in command(f"eval.py --run-dir run {flags}", fails=True)
    assert "dollars:" in command("eval.py --run-dir run --dry-run")
    assert server.requests == []

    table = command(
        "eval.py --run-dir run --seed-runs seed --baselines B6=open A2=open --output results.json"
    )

    assert all(text in table for text in ("B6 open only", "A2 no info_value", "std over seeds"))
    assert len(results()["datasets"]["sample"]["rows"]["run"]["by_seed"]) == 2


def test_another_domain_gets_its_answers_from_the_answering_model(command, trained, server):
    trained("run")
    rubric = "Points: 10, Item: heat"
    write_lines("science.jsonl", [{"problem": "Why does ice melt?", "answer": rubric, "subject": "physics"}])
    texts = iter(["heat", "heat flows", "it is warm", "magic", "salt", "time"])
    server.write = lambda request: next(texts)
    line = "eval.py --data frontierscience=science.jsonl --split all --baselines B0 --output results.json"

    assert "Give --answer-model" in command(line, fails=True)
    command(f"{line} --answer-model judge")

    assert sorted(results()["questions"][0]["gold"]) == [0, 0, 0, 0, 1, 1]


def test_policies_are_graded_under_the_human_rubrics_beside_their_sources_alignment(command, trained, server):
    rubric = "Points: 6, Item: a\nPoints: 2, Item: e\nPoints: -4, Item: o"
    write_lines("rows.jsonl", [ROW | {"question": question, "rubric": rubric} for question in QUESTIONS])
    trained("human", reward="--reward rubric --rubrics human")
    trained("random", "--lr 0.01", "--reward rubric --rubrics random")
    trained("writer")

    table = command("eval.py --run-dir random --baselines human=human --limit 4 --output results.json")

    found = results()
    rows = found["datasets"]["sample"]["rows"]
    texts = [question["rows"]["run"]["text"] for question in found["questions"]]
    scores = [(6 * ("a" in text) + 2 * ("e" in text) - 4 * ("o" in text)) / 8 for text in texts]
    assert any(scores)
    assert rows["run"]["unclipped"]["mean"] == pytest.approx(sum(scores) / 4)
    assert [row["alignment"] and row["alignment"]["mean"] for row in rows.values()] == [0, 1, None]
    assert "The row human differs from this run in --lr." in table
    assert Path("results.png").read_bytes().startswith(b"\x89PNG")
    assert "not trained with --rubrics human" in command(
        "eval.py --run-dir human --baselines human=random", True
    )
    assert "is not a policy" in command("eval.py --run-dir random --baselines x=writer", fails=True)
    assert "writes no rubrics" in command("eval.py --run-dir writer --baselines x=human", fails=True)

    server.script = lambda request: None if request.trial else failure(400)
    failed = command("eval.py --run-dir human --limit 2 --cache-dir cold --output results.json", fails=True)

    assert "no question of sample could be graded" in failed
    assert results()["datasets"]["sample"]["rows"]["run"]["unscored"] == 2


def test_what_a_rows_name_does_not_say_is_noted_and_prices_stay_with_their_judge(
    command, trained, monkeypatch
):
    trained("first", "--steps 2 --save-every 1")
    trained("run", "--model first --judge-prices 1000 1000 1000 --cache-dir near")
    held = [example.question for example in data.load("sample", "rows.jsonl", split="holdout")]
    write_lines("mine.jsonl", [{"question": held[0], "rubric": "Points: 1, Item: salt"}])
    home = Path.cwd()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    rows = "early=../first/checkpoints/step-000001 mine=../mine.jsonl"

    table = command(f"eval.py --run-dir ../run --judge azure:gpt-5.2 --dry-run --baselines {rows}")
    assert yaml.safe_load(table)["projection"]["dollars"] < 0.1
    table = command(f"eval.py --run-dir ../run --baselines {rows} --max-cost 1e6")

    assert f"1 questions (left out: {len(held) - 1} not in mine.jsonl)" in table
    assert "The row early is at step 1 of its 2." in table
    assert f"This run started from {home / 'first'}" in table
    assert (home / "near/verdicts.sqlite").exists()


def test_a_policys_rubric_file_gives_its_alignment_only_while_it_is_unchanged(command, trained):
    def file(item):
        write_lines("mine.jsonl", [{"question": q, "rubric": f"Points: 1, Item: {item}"} for q in QUESTIONS])

    def alignments():
        table = command("eval.py --run-dir file --baselines human=human --limit 2 --output results.json")
        rows = results()["datasets"]["sample"]["rows"]
        assert "differs from this run" not in table
        return [
            rows[row]["alignment"] and round(rows[row]["alignment"]["mean"], 2) for row in ("run", "human")
        ]

    file("oil")
    trained("human", reward="--reward rubric")
    trained("file", reward="--reward rubric --rubrics mine.jsonl")
    assert alignments() == [0.45, 1]
    file("salt")
    assert alignments() == [None, 1]


def test_a_users_file_in_the_out_folder_is_not_taken_for_a_leftover(command, tiny):
    Path("mine").mkdir()
    kept = write_lines("mine/rubrics.jsonl", [{"question": "q", "rubric": "r"}])

    error = command(f"train.py --reward rubric --debug --model {tiny()} --out mine", fails=True)

    assert "not an empty folder" in error
    assert kept.exists()


def test_a_bare_file_does_not_bring_the_holdout_into_training(command, trained, tiny):
    held = data.load("sample", split="holdout")[0].question
    write_lines("bare.jsonl", [{"question": f"{held} Thanks."}, {"question": "Is a whale a fish?"}])
    flags = "--rubrics random --data sample bare.jsonl --dry-run"

    shown = yaml.safe_load(command(f"train.py --reward rubric --debug --model {tiny()} {flags}"))

    assert shown["data"]["questions"]["left out: near a dev or holdout question"] == 1


def test_step_best_is_the_checkpoint_that_won_on_the_dev_split(command, trained):
    trained("run", "--steps 3 --save-every 1 --eval-every 1 --eval-prompts 1")
    trained("seed", "--steps 3 --save-every 1 --eval-every 1 --eval-prompts 1 --seed 5")
    trained("plain")
    for run, best in (("run", 2), ("seed", 1)):
        rows = [row | {"dev/reward": float(row["step"] == best)} for row in dev_of(run)[0]]
        write_lines(f"{run}/dev/metrics.jsonl", rows)
    line = "eval.py --limit 1 --baselines none --output results.json --step"

    command(f"{line} best --run-dir run --seed-runs seed")

    assert [Path(weights).name for weights in results()["rows"]["run"]] == ["step-000002", "step-000001"]
    assert results()["step"] == 2
    assert "train with --eval-every" in command(f"{line} best --run-dir plain", fails=True)
    assert "--step is 'worst'" in command(f"{line} worst --run-dir run", fails=True)


@pytest.mark.parametrize(
    ("reward", "column"), [("format", "rubric"), ("rubric", "rubric"), ("verifiable", "answer")]
)
def test_a_table_of_the_users_own_is_evaluated_under_its_column_names(command, trained, reward, column):
    for name, asked in (("mine", "dish"), ("other", "text")):
        with Path(f"{name}.csv").open("w", newline="") as file:
            value, answers = ROW["rubric"] if column == "rubric" else "7", json.dumps(ROW["answers"])
            rows = [[f"{name} {question}", value, answers] for question in QUESTIONS]
            csv.writer(file).writerows([[asked, "wanted", "answers"], *rows])
    trained("run", f"--data mine.csv --columns question=dish {column}=wanted", f"--reward {reward}")
    line = "eval.py --run-dir run --limit 2 --baselines none --output results.json"

    for flags, name in (
        ("--dataset-name mine", "mine"),
        (f"--data other.csv --columns question=text {column}=wanted", "other"),
    ):
        command(f"{line} {flags}")
        assert [question["dataset"] for question in results()["questions"]] == [name, name]


def test_another_judge_keeps_the_prices_that_name_a_model(trained):
    trained("run", "--judge-prices 1 1 1 openai:writer=2,1,4")

    assert Bench(EvalConfig(run_dir="run"), {"judge": "openai:other"}).judging.judge_prices == (
        "openai:writer=2,1,4",
    )
