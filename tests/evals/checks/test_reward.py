import json
import random
from pathlib import Path

import pytest
import yaml

from data.sources import load
from data.types import Example
from evals.checks.reward import probes, report
from evals.checks.reward.probes import HUMAN, SAMPLED, Probe, Probed
from grpo.advantages import group_advantages
from grpo.types import Score
from judge.grading import Judge
from judge.rubric import parse_rubric
from judge.types import JudgeConfig
from rewards.writer.config import WriterConfig
from tests.support.server import failure, honest, reply

FRUIT = Example(
    "fruit",
    "Name some fruit.",
    ("apple, pear", "apple", "pear", "stone"),
    rubric=parse_rubric("Points: 6, Item: apple\nPoints: 4, Item: pear"),
)
GOLD = [1.0, 0.6, 0.4, 0.0]


def group(*rubrics):
    """A sampled group, from each rubric's rewards over its gradings. None is an invalid rubric."""
    parts = {"scores": [0.0]} | dict.fromkeys(report.PARTS, 0.0)
    rewards = [
        [Score(value, parts, valid=True) for value in values] if values else [Score(-1.3, valid=False)]
        for values in rubrics
    ]
    return Probed(FRUIT, GOLD, [Probe(SAMPLED, "", False, own) for own in rewards])


def figures(questions, deterministic=False):
    return report.report("fruit", questions, {}, group_advantages, deterministic)[1]


def probed(sampled, runs=2):
    judge = Judge(JudgeConfig(judge="openai:grader"))
    fixed = probes.fixed_rubrics(FRUIT, [FRUIT], seed=0)
    return probes.probe(FRUIT, GOLD, fixed, [(text, False) for text in sampled], judge, WriterConfig(), runs)


def test_spread_and_noise_by_hand():
    found = figures([group([1.0, 0.8], [0.0, 0.2], None), group(None, None, None)])["groups"]

    assert found["valid share"] == pytest.approx(2 / 6)
    assert found["zero-std share"] == 0.5
    assert found["std within a group"] == pytest.approx((1.33**0.5 + 0) / 2)  # Of 1, 0 and -1.3.
    assert found["std among valid rubrics"] == pytest.approx(0.5**0.5)
    assert found["noise, sampled rubrics"] == pytest.approx(0.02**0.5)


@pytest.mark.parametrize(
    ("signal", "groups", "words"),
    [(0.4, 30, "The signal stands above"), (0.0, 30, "does not stand above"), (0.4, 2, "cannot tell")],
)
def test_the_verdict_finds_a_planted_signal_and_no_other(signal, groups, words):
    rng = random.Random(0)

    def rubric():
        worth = rng.gauss(0, signal)
        return [rng.gauss(worth, 0.1) for _ in range(3)]

    # The invalid rubric spreads every group widely, and must not pass for a signal.
    questions = [group(None, *(rubric() for _ in range(5))) for _ in range(groups)]

    assert words in figures(questions)["verdict"]


def test_the_verdict_says_what_was_not_measured():
    assert "was not measured" in figures([group([1.0], [0.0])])["verdict"]
    assert "has none" in figures([group([1.0], [0.0])], deterministic=True)["verdict"]
    assert "no signal" in figures([group([-0.3], [-0.3])], deterministic=True)["verdict"]


def test_each_kind_of_rubric_earns_its_reward(server):
    found = probed(["Points: 10, Item: stone", "No rubric."])

    rewards = [(probe.row, [round(score.value, 3) for score in probe.rewards]) for probe in found.probes]
    assert rewards == [
        (HUMAN, [1.3, 1.3]),
        ("generic items", [-0.3]),
        ("met by all", [-0.3]),
        ("met by none", [-0.3]),
        ("invalid", [-1.3]),
        (SAMPLED, [-0.55, -0.55]),  # Spearman is -sqrt(0.6), and info_value 0.75.
        (SAMPLED, [-1.3]),
    ]
    assert len(server.requests) == 2 + 3 + 2


def test_J1_a_failed_grading_earns_nothing_and_is_counted(server):
    server.script = lambda request: failure(500) if "stone" in request.material["items"].values() else None

    found = figures([probed(["Points: 10, Item: stone", str(FRUIT.rubric)])])

    assert found["failed_gradings"] == 2
    assert found["rows"][SAMPLED]["reward"]["mean"] == pytest.approx(1.3)
    assert found["groups"]["std within a group"] is None


def test_the_key_stands_in_for_a_human_rubric(samples):
    sums = load("gsm8k", samples / "gsm8k/test.jsonl")[0]
    choice = Example("c", "Which?", ("No", "Yes"), (0, 1), meta={"labels": "AB", "key": "B"})

    assert sums.meta["key"] in str(probes.fixed_rubrics(sums, [], 0)[probes.KEY])
    assert str(probes.fixed_rubrics(choice, [], 0)[probes.KEY]) == "Points: 10, Item: Yes"


def test_the_command_grades_the_human_rubric_afresh_and_keeps_every_score(command, server, tiny):
    def by_chance(request):
        verdicts = honest(request.material)
        return reply(json.dumps({a: {i: rng.random() < 0.5 for i in row} for a, row in verdicts.items()}))

    rng, server.script = random.Random(0), by_chance
    Path("own.yaml").write_text("lambda_defense: 0.5\nnum_generations: 2\nmax_new_tokens: 4\nnum_evals: 1\n")
    line = f"eval.py reward --config own.yaml --data sample --model {tiny()} --limit 2 --judge-concurrency 1"
    plan = yaml.safe_load(command(f"{line} --dry-run"))
    assert server.requests == []

    printed = command(f"{line} --output out.json")

    results = json.loads(Path("out.json").read_text())
    found = results["datasets"]["sample"]
    assert len(results["questions"]) == 2
    assert {question["id"] for question in results["questions"]} <= {
        e.id for e in load("sample", split="train")
    }
    assert found["rows"]["invalid"]["reward"]["mean"] == -1.5
    assert found["groups"]["noise, human or key rubric"] > 0
    for question in results["questions"]:
        assert question["rubrics"][0]["rewards"][0]["parts"]["scores"] != question["gold"]
    assert "training can teach only the format" in printed
    # A question takes 1 gold, 3 human and 4 other calls, and 2 x 3 more had the random model written rubrics.
    assert plan["projection"]["calls"] == 2 * 14
    assert len(server.requests) == 1 + 2 * 8


def test_a_judge_that_ties_everything_is_not_paid_for_the_whole_split(command, server, tiny):
    def all_met(request):
        return reply(json.dumps({a: dict.fromkeys(row, True) for a, row in honest(request.material).items()}))

    server.script = all_met
    flags = f"--data sample --model {tiny()} --max-new-tokens 4 --num-evals 1 --limit 1"

    assert "'constant gold': 5" in command(f"eval.py reward {flags}", fails=True)
    assert len(server.requests) == 1 + 5


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--split holdout", "'train' or 'dev'"),
        ("--config format.yaml", "checks the functional reward"),
        ("--use-functional off", "checks the functional reward"),
        ("--limit 0", "--limit is 0"),
        ("--output out.txt", "name a .json"),
    ],
)
def test_refusals_come_before_any_call(command, server, flags, words):
    Path("format.yaml").write_text("reward: format\n")

    assert words in command(f"eval.py reward {flags}", fails=True)
    assert server.requests == []
