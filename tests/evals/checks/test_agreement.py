import gzip
import json
from itertools import count as numbers
from pathlib import Path

import pytest
import yaml

from data.types import DataError
from evals.checks.agreement import labels
from evals.checks.agreement.replies import verdict_of
from evals.stats.kappa import Counts, count, estimates
from tests.support.server import failure, honest, reply

JUDGE = "eval.py judge --judge openai:grader --data labels.jsonl --output out.json"


def save(rows, name="labels.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name)


def results():
    return json.loads(Path("out.json").read_text())


def cells(row):
    return [row[name] for name in Counts._fields]


def fruit(question="Name a fruit."):
    """The server finds an item met where the answer holds its text: here for the first and last row."""
    table = [
        ("apple", "apple", [True, True], "plain"),
        ("apple", "pear", [False, False], "plain"),
        ("pear", "apple", [True, False], "hard"),
        ("pear", "pear", [False], "hard"),
    ]
    return [
        dict(zip(("question", "answer", "item", "labels", "category"), (question, *row), strict=True))
        for row in table
    ]


def graded(question, answer, met, system=()):
    items = [
        {"criterion": text, "points": points, "criteria_met": text in met}
        for text, points in (("apple", 6), ("pear", 2), ("stone", -4))
    ]
    prompt = [
        *({"role": "system", "content": text} for text in system),
        {"role": "user", "content": question},
    ]
    completion = [{"role": "assistant", "content": answer}]
    return {"prompt": prompt, "completion": completion, "rubric_items": items[:: -1 if system else 1]}


def test_fifty_pairs_by_hand():
    counts = count([(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15)

    assert counts == Counts(tp=20, fp=5, fn=10, tn=15)
    assert counts.accuracy == 0.7
    assert counts.kappa == pytest.approx(0.4)  # Chance is 0.5 * 0.6 + 0.5 * 0.4, so (0.7 - 0.5) / 0.5.
    assert counts.balanced_f1 == pytest.approx((40 / 55 + 30 / 45) / 2)


def test_always_met_is_accurate_and_worth_nothing():
    counts = Counts(tp=8, fp=2, fn=0, tn=0)

    assert (counts.accuracy, counts.kappa) == (0.8, 0)
    assert counts.balanced_f1 == pytest.approx((16 / 18 + 0) / 2)


def test_what_is_undefined_is_not_given_a_number():
    found = estimates([Counts(3, 0, 0, 0), Counts(2, 0, 0, 0)])

    assert (found["accuracy"].mean, found["kappa"], found["balanced_f1"]) == (1, None, None)
    assert set(estimates([]).values()) == {None}


def test_intervals_resample_questions_and_not_pairs():
    accuracy = estimates([Counts(500, 0, 0, 500), Counts(0, 500, 500, 0)])["accuracy"]

    assert (accuracy.low, accuracy.mean, accuracy.high) == (0, 0.5, 1)


def test_a_question_is_one_call_and_each_label_one_pair(command, server):
    save(fruit())

    printed = command(f"{JUDGE} --num-eval-runs 1")

    _trial, call = server.requests
    assert [sorted(call.material[part].values()) for part in ("answers", "items")] == [["apple", "pear"]] * 2
    rows = results()["rows"]
    assert cells(rows["judge"]) == [2, 1, 1, 3]
    assert rows["judge"]["kappa"]["mean"] == pytest.approx(5 / 12)  # (5/7 - 25/49) / (24/49)
    assert cells(rows["judge"]["categories"]["hard"]) == [0, 1, 1, 1]
    assert cells(rows["label vs label"]) == [2, 1, 1, 2]
    assert cells(rows["always met"]) == [3, 4, 0, 0]
    assert "0 of 1 gradings failed" in printed


def test_noise_is_the_judge_against_itself_and_nothing_is_paid_twice(command, server):
    save(fruit())
    calls = numbers()

    def third_grading_denies_all(request):
        denied = {answer: dict.fromkeys(row, False) for answer, row in honest(request.material).items()}
        return reply(json.dumps(denied)) if next(calls) == 3 else None

    server.script = third_grading_denies_all

    printed = command(JUDGE)
    paid = len(server.requests)
    command(JUDGE)

    # Two cases read met, met, not met: 4 of their 6 ordered pairs differ, so 8 of all 24.
    assert cells(results()["rows"]["judge vs itself"]) == [4, 4, 4, 12]
    assert "changes 33.3% of its verdicts" in printed
    assert paid == 1 + 3
    assert sum("fruit" in request.material["question"] for request in server.requests) == 3


def test_J1_a_failed_grading_is_counted_and_is_no_verdict(command, server):
    save(fruit() + fruit("Lost?"))
    server.script = lambda request: failure(500) if request.material["question"] == "Lost?" else None

    printed = command(f"{JUDGE} --num-eval-runs 1")

    assert cells(results()["rows"]["judge"]) == [2, 1, 1, 3]
    assert cells(results()["rows"]["always met"]) == [3, 4, 0, 0]
    assert "1 of 2 gradings failed. Their 4 cases are in no row" in printed


def test_graded_answers_are_joined_and_ranked(command, server):
    save(
        [
            graded("Fruit?", "apple", ["apple"]),  # Stored 6/8, and the judge agrees.
            graded("Fruit?", "a pear", ["pear"], system=["Be kind."]),  # 2/8 for both.
            graded("Fruit?", "an apple, a stone", ["stone"]),  # Stored -4/8; the judge gives 2/8.
            graded("The same rubric, another question?", "apple", ["apple"]),
        ]
    )

    command(f"{JUDGE} --num-eval-runs 1")

    assert sorted(len(request.material["answers"]) for request in server.requests[1:]) == [1, 3]
    ranking = results()["ranking"]
    assert ranking["judge"]["mean"] == pytest.approx(3**0.5 / 2)  # Ranks 3, 1.5, 1.5 against 3, 2, 1.
    assert (ranking["length alone"]["mean"], ranking["length alone"]["questions"]) == (-1, 1)


def test_a_larger_limit_extends_a_smaller_in_any_order_of_rows(command, server):
    rows = [row for n in range(5) for row in fruit(f"Fruit {n}?")]
    save(rows)
    command(f"{JUDGE} --num-eval-runs 1 --limit 2")
    save(rows[::-1])

    assert "3 of 5 questions" in command(f"{JUDGE} --num-eval-runs 1 --limit 3")
    assert sum("Fruit" in request.material["question"] for request in server.requests) == 3


def test_a_dry_run_needs_no_key_and_the_cap_stops_a_real_one(command, server, monkeypatch):
    save(fruit())

    assert "--max-cost" in command("eval.py judge --data labels.jsonl --max-cost 0.000001", fails=True)
    monkeypatch.delenv("OPENAI_API_KEY")
    plan = yaml.safe_load(command("eval.py judge --data labels.jsonl --dry-run"))

    assert plan["projection"]["calls"] == 3
    assert server.requests == []


def test_many_answers_are_shared_out_and_no_label_is_lost():
    rows = [{"question": "Q", "answer": f"A{n}", "item": f"I{n}", "label": n % 2} for n in range(13)]

    (sheets,) = labels.read([save(rows)])

    assert [(len(sheet.answers), len(sheet.rubric.items)) for sheet in sheets] == [(5, 5), (4, 4), (4, 4)]
    found = {
        (sheet.answers[answer], sheet.rubric.items[item].text, case.labels)
        for sheet in sheets
        for (answer, item), case in sheet.cases.items()
    }
    assert found == {(f"A{n}", f"I{n}", (n % 2 == 1,)) for n in range(13)}


def test_a_spreadsheet_with_a_row_for_each_rater():
    text = 'Question;Answer;Item;Label\r\nQ;"a; b\r\nc";007;Yes\r\n;;;\r\nQ;"a; b\r\nc";007;FALSE\r\n'
    Path("labels.csv").write_bytes(text.encode("utf-8-sig"))

    ((sheet,),) = labels.read([Path("labels.csv"), Path("labels.csv").resolve()])

    assert list(sheet.cases.values()) == [labels.Case("Q", "a; b\nc", "007", (True, False))]


@pytest.mark.parametrize(
    "given", [{"label": None}, {"label": ""}, {"label": 0.5}, {"labels": [True, "maybe"]}, {}]
)
def test_J4_an_unclear_label_is_refused_with_its_place(given):
    path = save([*fruit(), {"question": "Q", "answer": "A", "item": "I"} | given])

    with pytest.raises(DataError, match=r"labels.jsonl line 5: .*`label"):
        labels.read([path])


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ('```json\n{"explanation": "It is true.", "criteria_met": false}\n```\nDone.', False),
        ('<think>{"criteria_met": false}</think>{"criteria_met": true}', True),
        ('{"criteria_met": true} {"criteria_met": false}', None),
        ('{"criteria_met": null}', None),
        ("The criteria are met.", None),
    ],
)
def test_J3_a_stored_reply_has_one_verdict_or_none(text, verdict):
    assert verdict_of(text) is verdict


def test_stored_replies_give_the_reference_figures(command, samples):
    folder = samples / "healthbench"
    files = folder / "meta_eval_reconstructed.jsonl.gz", folder / "results/meta_eval_grader_replies.jsonl.gz"

    printed = command("eval.py judge --data {} --replies {} --output out.json".format(*files))

    assert "219 of 219 replies parsed; 162 are about a labelled case" in printed
    found = {
        name: (cells(row), round(row["balanced_f1"]["mean"], 6)) for name, row in results()["rows"].items()
    }
    assert found == {
        "llama-3.1-8b-instruct-turbo": ([36, 8, 48, 22], 0.501250),
        "llama-3.1-70b-instruct-turbo": ([67, 16, 17, 14], 0.630706),
        "llama-3.3-70b-instruct-turbo-free": ([71, 18, 13, 12], 0.628586),
        "label vs label": ([76, 21, 21, 16], 0.607969),
        "always met": ([84, 30, 0, 0], 0.424242),
    }


def test_real_graded_answers_keep_their_stored_scores(samples):
    folder = samples / "healthbench/results"
    with gzip.open(folder / "hard_four_systems.jsonl.gz") as file:
        stored = sorted(json.loads(line)["score"] for line in file)

    sheets = [sheet for (sheet,) in labels.read([folder / "hard_four_systems.jsonl.gz"])]

    assert [len(sheet.answers) for sheet in sheets] == [4] * 143
    scores = [
        sheet.rubric.score([sheet.cases[answer, item].labels[0] for item in range(len(sheet.rubric.items))])
        for sheet in sheets
        for answer in range(4)
    ]
    assert sorted(scores) == pytest.approx(stored)
    assert len(labels.read(list(folder.glob("healthbench_consensus_*")))) == 20
