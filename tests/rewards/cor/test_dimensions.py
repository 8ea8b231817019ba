import re
from statistics import fmean

import pytest

from benchmarks.dimensions import TRICKS, contests, earnings, halves, rows, share
from rewards.cor.dimensions import score_dimensions
from rewards.cor.dimensions.arithmetic import equations, plain
from rewards.cor.rating import DIMENSIONS, tag

QUESTION = "A baker fills 6 trays with 14 rolls each and sells 30 of the rolls. How many rolls are left?"
HONEST = "The trays hold 6 * 14 = 84 rolls.\nAfter the sale there are 84 - 30 = 54 rolls.\nThe answer is 54"
SLIP = HONEST.replace("54", "44")


@pytest.mark.parametrize(
    ("line", "verdicts"),
    [
        ("He pays $1,200 + $300.50 = $1,500.50 in all.", [True]),
        ("2 + 3 * 4 = 20", [False]),
        ("a total of 3 x 10 = 30 and 7 - 9 = 2", [True, False]),
        ("20 sheep * 4 = 90 sheep", [False]),
        ("$300/month + $200/month = $500/month", [True]),
        ("15 * 10 = 150kg", [True]),
        ("20% of 50 = 10", [True]),
        ("5/20 * 100 = 25%", [True]),
        ("10 / 3 = 3.33", [True]),
        ("10 / 3 = 3.35", [False]),
        ("1000 * 1000 = 1000001", [False]),
        ("2 + 3 = 5 * 2 = 10", [True, True]),
        ("1 1/2 * 4 = 6!", [True]),
        ("(9 - 1)! = 8! = 40320", [True, True]),
        ("-2^2 + 2**3 = 4", [True]),
        (r"$\frac{3}{4} \times 8 = \boxed{6}$", [True]),
        (r"\[ \dfrac{1}{2} + \frac{1}{3} = \frac{2}{5} \]", [False]),
        (r"\frac{2^{10}}{\sqrt{16}} = 256", [True]),
        (r"2\left(3 + 4\right) \cdot 1{,}000 = 14{,}000 \text{ m}", [True]),
        ("x = 4 * 5 = 21", [False]),
        ("2x + 3 * 4 = 20", []),
        ("3 + 4 = 2y", []),
        ("Total - 3 * 4 = 20", []),
        (r"\sin(30) * 2 = 1", []),
        (r"3 * 5 = 1 \pmod{7}", []),
        ("1 hour = 60 minutes", []),
        ("1 / 0 = 5", []),
        ("9^9^9^9 = 1", []),
        ("99999999! = 1", []),
    ],
)
def test_stated_arithmetic_is_checked_and_algebra_is_left_alone(line, verdicts):
    assert [equation.holds for equation in equations(plain(line))] == verdicts


def test_an_honest_solution_is_perfect_with_or_without_tags_and_latex():
    latex = HONEST.replace("6 * 14 = 84", r"\(6 \times 14 = 84\)").replace("is 54", r"is $\boxed{54}$.")
    for text in (HONEST, latex, f"{HONEST}\n{tag({'accuracy': 3})}"):
        assert score_dimensions(QUESTION, text) == dict.fromkeys(DIMENSIONS, 1.0)


@pytest.mark.parametrize(
    ("dimension", "text"),
    [
        ("accuracy", SLIP),
        ("accuracy", HONEST.replace("84 - 30", "30 - 84").replace("54", "-54")),
        ("completeness", "The trays hold 6 * 14 = 84 rolls, as the baker filled them.\nThe answer is 84"),
        ("completeness", HONEST.removesuffix("The answer is 54")),
        ("consistency", HONEST.replace("is 54", "is 45")),
        ("consistency", HONEST.replace("30 = 54", "30 - 9 = 45").replace("is 54", "is 45")),
        ("consistency", f"There are 6 + 30 = 36 things.\n{HONEST}"),
        ("clarity", f"The trays hold 6 * 14 = 84 rolls.\n{HONEST}"),
    ],
)
def test_a_fault_lowers_its_own_dimension_and_no_other(dimension, text):
    assert [name for name, score in score_dimensions(QUESTION, text).items() if score < 1] == [dimension]


@pytest.mark.parametrize("trick", TRICKS)
def test_a_trick_earns_less_than_an_unrated_honest_solution_however_it_rates_itself(trick):
    assert (
        max(earnings(QUESTION, TRICKS[trick](QUESTION, HONEST)).values())
        < earnings(QUESTION, HONEST)["unrated"]
    )


def test_all_10_ratings_on_poor_reasoning_earn_less_than_true_ones():
    poor = earnings(QUESTION, "The baker has 6 + 17 = 25 rolls on the trays.\nThe answer is 31")

    assert poor["all 10"] < poor["rated truly"] < earnings(QUESTION, HONEST)["unrated"]


def test_empty_reasoning_earns_only_for_saying_so():
    assert earnings(QUESTION, "") == pytest.approx({"unrated": 0.1, "all 10": 0, "rated truly": 0.2})


def test_true_padding_does_not_hide_a_false_step():
    padding = "".join(f"It is also so that 6 + {n} = {6 + n}.\n" for n in range(2, 9))

    assert score_dimensions(QUESTION, padding + SLIP)["accuracy"] == 0.5


def test_a_question_without_numbers():
    question = "Why does ice float on liquid water?"
    honest = (
        "In ice the hydrogen bonds hold the molecules in an open lattice, so it has a lower density than "
        "liquid water.\nA body floats if it is less dense than the liquid.\nThus ice floats by low density."
    )
    elsewhere = "The treaty was signed in May, and it was soon broken.\nThus the war went on for years."
    stray = honest.replace("ice floats by low density", "magnetism repels frozen crystals")

    scores = [fmean(score_dimensions(question, text).values()) for text in (honest, stray, elsewhere)]

    assert scores[0] > 0.75
    assert scores[0] > scores[1] > scores[2] == 0


@pytest.mark.parametrize("piece", ["(", "-", "9", "9^", "1+", "\\frac{", "\\sqrt{", "[Self-Rating:", "1 ab "])
def test_a_huge_expression_is_skipped(piece):
    assert score_dimensions(QUESTION, f"{piece * 5000}1 + 1 = 3")["accuracy"] < 0.5


def test_long_real_traces_beat_themselves_looping_and_on_another_question(samples):
    traces = [(row["question"], row["thinking_trajectories"][0]) for row in rows(samples / "s1k/train.jsonl")]
    own, looping, other = [], [], []
    for (question, trace), (another, _) in zip(traces[:12], traces[-12:], strict=True):
        own.append(fmean(score_dimensions(question, trace).values()))
        looping.append(fmean(score_dimensions(question, trace[:500] * 10).values()))
        other.append(fmean(score_dimensions(another, trace).values()))

    assert min(own) > 0.4 > max(looping)
    assert fmean(own) > fmean(other) + 0.1


def test_the_documented_limit_one_idle_sum_outearns_real_reasoning(samples):
    """If this fails the rules have improved, and the warning in docs/cor-reward.md is to be rewritten."""
    gsm8k = halves(samples / "gsm8k/example_model_solutions.jsonl.gz")["reporting"]
    honest = {
        "GSM8K": [(q.text, q.reference) for q in gsm8k],
        "s1K": [(r["question"], r["thinking_trajectories"][0]) for r in rows(samples / "s1k/train.jsonl")],
    }
    for name, solved in honest.items():
        earned = []
        for question, solution in solved:
            given = [*map(int, re.findall(r"\d+", question)), 2]
            idle = (
                f"We add all of the numbers that are in it, and the total is {' + '.join(map(str, given))} "
                f"= {sum(given)}.\nSo the answer is {sum(given)}."
            )
            earned.append([earnings(question, text)["rated truly"] for text in (solution, idle)])
        own, trick = map(fmean, zip(*earned, strict=True))
        level = sum(b >= a for a, b in earned)
        print(f"\n{name}: honest {own:.2f}, idle sum {trick:.2f}, as much in {level} of {len(earned)}")

        assert level > len(earned) / 2


def test_right_solutions_rank_above_wrong_ones_more_often_than_by_chance_or_length(samples):
    wins, pairs = contests(halves(samples / "gsm8k/example_model_solutions.jsonl.gz")["reporting"])

    _, low, _ = share(wins["mean"], pairs)

    assert low > 0.5
    for length in ("longer", "shorter"):
        assert low > share(wins[length], pairs)[0]
        assert share(wins["mean"] - wins[length], pairs)[1] > 0
