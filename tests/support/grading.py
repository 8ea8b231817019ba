"""One small grading, worked by hand, for the judge's tests."""

from judge.grading import Judge
from judge.rubric import Item, Rubric, parse_rubric
from judge.types import JudgeConfig
from tests.support import read_lines

ANSWERS = ["rest and water", "rest", "rest with whisky", "run", "water"]
RUBRIC = parse_rubric("Points: 6, Item: rest\nPoints: 2, Item: water\nPoints: -4, Item: whisky")
SCORES = [1.0, 0.75, 0.25, 0.0, 0.25]


def make(**settings):
    return Judge(JudgeConfig(**{"judge": "openai:grader"} | settings))


def grade(judge, question="q", answers=ANSWERS, rubric=RUBRIC, purpose="reward", repeats=1):
    return judge.scores(question, answers, rubric, purpose, repeats)


def entries(judge):
    return [entry for path in judge.account.ledger.folder.iterdir() for entry in read_lines(path)]


def single(text):
    return Rubric((Item(1, text),))


LONG = [f"{answer} {'and so on ' * 100}" for answer in ANSWERS]
"""The same answers, with a prefix that a provider would cache."""
