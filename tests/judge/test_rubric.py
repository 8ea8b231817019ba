import ast
import gzip
import json
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from judge.rubric import Item, Rubric, parse_rubric
from tests.support import read_lines

ONE, TWO = "Points: 7, Item: Says to rest.", "Points: -2.5, Item: Blames the cat."


@pytest.mark.parametrize(
    "text",
    [
        f"{ONE}\n{TWO}",
        f"{ONE}\r\n\r\n{TWO}\r\n",
        f"{ONE} {TWO}",
        f"Here is a rubric in the form Points: <number>, Item: <text>\n\n- {ONE}\n- {TWO}",
        f"1. {ONE}\n2) {TWO}",
        f"**{ONE}**\n**{TWO}**",
        f"* `{ONE}`\n* `{TWO}`",
        f"```text\n{ONE}\n{TWO}\n```\nI hope this helps.",
        f"```\n{ONE}\n```\n```\n{TWO}\n```",
        f"<think>Points: 1, Item: A draft.</think>\n{ONE}\n{TWO}",
        f"Points: 1, Item: A draft after a prefilled tag.</think>{ONE}\n{TWO}",
        "1. **Points:** 7, **Item:** Says to rest.\n2. **Points**: **\u22122.5**, **Item**: Blames the cat.",
        "POINTS: +7.0\nITEM: Says to rest.\npoints:-5/2,item:Blames the cat.",
        f"{ONE}\n{TWO}\nPoints: 3, Item:",
        f"{ONE}\n{TWO}\nPoints: 3",
        f"a) {ONE}\nb) {TWO}",
        f"### Strengths\n{ONE}\n\n---\n### Faults\n- {TWO}\n\n**Total: 7 points**\nI hope this helps.",
        f"**Strengths:**\n{ONE}\n\n**Faults:**\n{TWO}",
        f"{ONE}\n- Points: many, Item: Recommends aspirin.\nPoints: -3, Fault: Guesses.\n{TWO}",
        "Points: [7], Item: Says to rest.\nPoints: -2,5 (penalty), Item: Blames the cat.",
        "Points: 7 pts, Item:\n**Says to rest.**\nPoints: (-2.5), Item: Blames the cat.",
    ],
)
def test_decoration_does_not_matter(text):
    assert parse_rubric(text).items == (Item(7, "Says to rest."), Item(-2.5, "Blames the cat."))


@pytest.mark.parametrize(
    "wording",
    [
        "Derives it:\n\n- (0.5pts) the sign\n- (0.5pts) the size",
        "Shows\n```\nx = 1\n```\nas code",
        "**Rest** is best",
        "Gives 2**3",
        "Covers both:\n### Cause\nand cure",
    ],
)
def test_an_items_own_text_is_kept(wording):
    assert [item.text for item in parse_rubric(f"Points: 1, Item: {wording}\n{TWO}").items] == [
        wording,
        "Blames the cat.",
    ]


@pytest.mark.parametrize(
    "text", ["", "A good answer is kind.", "Points: many, Item: x", f"<think>{ONE}", "Points: 1, Item: "]
)
def test_a_text_without_an_item_is_refused(text):
    with pytest.raises(ValueError, match="no line of the form"):
        parse_rubric(text)


@given(
    st.lists(
        st.sampled_from(["Points:", " 3", "-", ".", "/0", ",", " Item:", "x", "\n", "```", "**", "</think>"]),
        max_size=40,
    )
)
def test_any_text_parses_or_is_refused(pieces):
    try:
        rubric = parse_rubric("Points: 1, Item: " + "".join(pieces))
    except ValueError:
        return
    assert all(item.text for item in rubric.items)


def test_D5_negative_points_count_and_the_score_is_not_clipped():
    rubric = Rubric((Item(6, "a"), Item(2, "b"), Item(-4, "c")))

    assert rubric.score([True, True, True]) == 0.5
    assert rubric.score([False, False, True]) == -0.5


@pytest.mark.parametrize("verdicts", [[True], [True, None], [True, "false"]])
def test_a_missing_verdict_is_never_read_as_not_met(verdicts):
    with pytest.raises(ValueError, match="verdict"):
        parse_rubric(f"{ONE}\n{TWO}").score(verdicts)


def test_a_rubric_without_positive_points_gives_no_score():
    with pytest.raises(ValueError, match="positive points"):
        parse_rubric(TWO).score([True])


def test_frontierscience_has_635_items(samples):
    rubrics = [
        parse_rubric(row["answer"]) for row in read_lines(samples / "frontierscience/research_test.jsonl")
    ]

    assert sum(len(rubric.items) for rubric in rubrics) == 635
    assert [rubric.total for rubric in rubrics] == pytest.approx([10] * 60)


def rescore(items):
    rubric = Rubric(tuple(Item(item["points"], "") for item in items))
    return rubric.score([item.get("response_dict", item)["criteria_met"] for item in items])


def test_every_stored_healthbench_score_is_reproduced(samples):
    results, pairs = samples / "healthbench/results", []
    for path in results.glob("*_allresults.json.gz"):
        stored = json.loads(gzip.decompress(path.read_bytes()))
        rows = stored["metadata"]["example_level_metadata"]
        pairs += [(rescore(row["rubric_items"]), row["score"]) for row in rows]
        assert fmean(ours for ours, _ in pairs[-len(rows) :]) == pytest.approx(stored["score"])
    pairs += [
        (rescore(row["rubric_items"]), row["score"])
        for row in read_lines(results / "hard_four_systems.jsonl.gz")
    ]
    for row in read_lines(results / "m42_judge_responses.jsonl.gz"):
        pairs.append((rescore(ast.literal_eval(row["responses"])), row["score"]))

    assert len(pairs) == 60 + 572 + 65
    assert max(abs(ours - stored) for ours, stored in pairs) < 1e-10
