"""What must not pass for learning, on runs with chosen rewards."""

import random
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from scipy import stats

from grpo.diagnosis import verdict
from grpo.diagnosis.verdict.stretch import Point, change
from grpo.run.history import History
from grpo.types import Score
from tests.support import write_lines
from tests.support.records import TEXTS, config_of, episodes_of, record_of

CONFIG = config_of(steps=40)


def judged(group, steps=40, dev=None, kl=0.1, entropy=1.0, **description):
    """`group(step, slot)` gives a record, and `dev(step, index)` a dev prompt's reward."""
    for place in ("run/groups", "run/dev"):
        Path(place).mkdir(parents=True, exist_ok=True)
    description = {"format": 1, "method": "grpo", "settings": asdict(CONFIG)} | description
    Path("run/config.yaml").write_text(yaml.safe_dump(description))
    for step in range(1, steps + 1):
        records = [group(step, slot) | {"step": step, "slot": slot} for slot in range(4)]
        for record in records:
            record["passes"] = [own or {"kl": kl, "entropy": entropy} for own in record["passes"]]
        write_lines(f"run/groups/step-{step:06}.jsonl", records)
    write_lines("run/metrics.jsonl", [{"step": step, "updates": 1} for step in range(1, steps + 1)])
    if dev:
        write_lines("run/dev/metrics.jsonl", [{"step": step} for step in (0, steps // 2, steps)])
        for step in (0, steps // 2, steps):
            same = {
                "step": step,
                "task": "default",
                "stratum": "",
                "texts": ["a"],
                "tokens": [1],
                "parts": [{}],
            }
            rows = [same | {"id": str(index), "reward": dev(step, index)} for index in range(30)]
            write_lines(f"run/dev/step-{step:06}.jsonl", rows)
    return verdict.of_run(History(Path("run")))


def around(level, step, slot, **more):
    rng = random.Random(f"{step}/{slot}")
    return record_of([level + rng.uniform(-0.1, 0.1) for _ in TEXTS], **{"name": f"{step}/{slot}"} | more)


def rising(step, slot):
    return around(0.2 + step / 100, step, slot)


def points(step, rewards):
    return [Point(step, record_of([r, r], name=name), CONFIG) for name, r in rewards]


def test_the_intervals_are_scipys_paired_and_welch():
    rng = random.Random(0)
    old, new = ([rng.gauss(0, width) for _ in range(12)] for width in (1, 3))
    before = points(1, enumerate(old))

    paired, apart = (change(before, points(2, enumerate(new, first))) for first in (0, 100))

    assert (paired.low, paired.high) == pytest.approx(stats.ttest_rel(new, old).confidence_interval(0.99))
    welch = stats.ttest_ind(new, old, equal_var=False)
    assert (apart.low, apart.high) == pytest.approx(welch.confidence_interval(0.99))


def test_a_steady_rise_is_learning_and_ten_steps_of_nothing_are_too_early():
    assert judged(lambda *place: around(0.5, *place), steps=10).word == "too early"

    found = judged(rising)

    assert (found.word, found.window, found.change) == ("learning", (31, 40), "--steps 80")
    assert found.comparison.low < 0.3 < found.comparison.high


@pytest.mark.parametrize("kind", ["stratum", "task"])
def test_a_curriculum_that_moves_to_easier_prompts_is_not_learning(kind):
    def group(step, slot):
        easy = slot < (1 if step <= 20 else 3)
        return around(0.8 if easy else 0.2, step, slot, **{kind: "easy" if easy else "hard"})

    assert set(judged(group).tasks.values()) == {"stalled"}


def test_a_late_collapse_is_not_hidden_by_the_run_and_an_early_one_is_not_held_against_it():
    late = judged(lambda step, slot: around(0.5, step, slot) if step <= 37 else record_of([0.5] * 4))
    early = judged(lambda step, slot: rising(step, slot) if step > 14 else record_of([0.2] * 4))

    assert (late.word, late.window, early.word) == ("collapsed", (38, 40), "learning")


def test_a_task_that_is_no_longer_drawn_does_not_decide():
    found = judged(lambda step, slot: rising(step, slot) if step > 10 else record_of([0.5] * 4, task="old"))

    assert found.tasks == {"default": "learning"}


def test_a_small_gain_shows_through_prompts_of_very_different_difficulty_only_when_they_are_paired():
    def group(name):
        return lambda step, slot: around(
            3 * ((4 * step + slot) % 10) + step / 100, step, slot, **name(step, slot)
        )

    assert judged(group(lambda step, slot: {"name": str((4 * step + slot) % 10)})).word == "learning"
    assert judged(group(lambda *_: {})).word == "too early"


def test_learning_is_shown_with_the_comparison_that_rose():
    def group(step, slot):  # The first quarter is too noisy to compare with.
        return around(0.3 + 0.9 * (-1) ** slot if step <= 10 else step / 100, step, slot)

    found = judged(group)

    assert (found.word, found.comparison.steps[0]) == ("learning", (11, 20))
    assert found.comparison.low > 0


def test_a_function_that_never_pays_is_the_first_thing_to_check():
    found = judged(lambda step, slot: record_of([Score(0.0, {"paris": 0.0})] * 4, name=f"{step}/{slot}"))

    assert found.word == "collapsed"
    assert found.advice.startswith("paris paid 0")


def test_a_more_generous_scorer_is_not_learning():
    def group(step, slot):
        return around(0.3 if step <= 12 else 0.6, step, slot)

    found = judged(group, scorer_changed_after=12)

    assert (found.word, found.comparison.steps[0][0]) == ("stalled", 13)
    assert judged(group, scorer_changed_after=35).word == "too early"


def test_a_rise_that_ended_is_stalled_and_one_that_was_lost_has_diverged():
    assert judged(lambda step, slot: around(min(0.6, step / 15), step, slot)).word == "stalled"

    found = judged(lambda step, slot: around(0.7 - abs(step - 20) / 40, step, slot))

    assert (found.word, found.change) == ("diverged", "--lr 1e-06")


@pytest.mark.parametrize(
    ("start", "end", "word"),
    [
        ([0, 3, 5, 7], [7] * 4, "solved"),
        ([-9, -5, -2, 0], [0] * 4, "solved"),
        ([0, 3, 5, 9], [7] * 4, "collapsed"),  # More was once earned.
        ([0, 0, 0, 0.1], [0.1] * 4, "collapsed"),  # Probably partial credit.
        ([5] * 4, [5] * 4, "collapsed"),
        ([0, 0, 0, 1], [Score(1.0, {"correct": False})] * 4, "collapsed"),
        ([Score(x, {"form": x, "answer": 0.0}) for x in (0.0, 1.0) * 2], None, "collapsed"),
    ],
)
def test_what_is_taken_for_the_ceiling(start, end, word):
    assert judged(lambda step, _: record_of(start if step < 12 else end or [start[1]] * 4)).word == word


@pytest.mark.parametrize(
    ("dev", "word"),
    [
        (lambda step, index: index / 100 + step / 100, "learning"),
        (lambda step, index: index / 100, "stalled"),
        (lambda step, index: index / 100 + 0.3 * (step == 20), "diverged"),
    ],
)
def test_the_dev_prompts_overrule_the_training_reward(dev, word, monkeypatch):
    monkeypatch.setattr(verdict.gaming.Monitor, "findings", lambda self: [])

    assert judged(rising, dev=dev).word == word


@pytest.mark.parametrize(
    ("entropy", "temperature", "word"),
    [(3.0, 0.0, "learning"), (3.0, 1.0, "gaming"), (1.0, 0.0, "gaming")],
)
def test_greedy_dev_replies_do_not_overrule_a_policy_that_samples_widely(entropy, temperature, word):
    settings = asdict(config_of(steps=40, eval_temperature=temperature))

    found = judged(rising, dev=lambda step, i: i / 100 - step / 100, entropy=entropy, settings=settings)

    assert found.word == word


@pytest.mark.parametrize(
    ("top", "parts", "word"),
    [(0.5, {}, "solved"), (-2.0, {}, "solved"), (0.5, {"provider": "rule"}, "collapsed")],
)
def test_a_users_graded_reward_has_its_own_ceiling_and_a_recipes_has_not(top, parts, word):
    def group(step, _):
        values = [top - below / 10 * (step < 12) for below in (0, 1, 2, 3 + step % 2)]
        return record_of([Score(value, {"mine": value} | parts) for value in values])

    assert judged(group).word == word


def test_full_marks_from_a_function_are_solved_whatever_its_weight():
    def group(step, _):
        return record_of([Score(0.5 * x, {"mine": float(x)}) for x in (1, 1, 1, step > 12)])

    assert judged(group).word == "solved"


def test_a_collapse_is_not_put_down_to_the_groups_that_are_too_easy():
    found = judged(lambda _, slot: record_of([Score(float(slot > 0), {"mine": float(slot > 0)})] * 4))

    assert (found.word, found.change) == ("collapsed", "--num-generations 8")


@pytest.mark.parametrize(
    ("planned", "kl", "word", "change"),
    [
        (40, 1e-3, "stalled", "--lr 0.0001"),
        (1000, 1e-3, "too early", ""),
        (1000, 0.1, "too early", ""),
        (1000, 1e-8, "stalled", "--lr 0.001"),  # 25 times the steps: 1e-5 * sqrt(0.1 / 1e-8) / 25.
    ],
)
def test_the_slow_start_of_a_long_run_is_no_stall(planned, kl, word, change):
    settings = asdict(config_of(steps=planned))

    found = judged(lambda step, slot: around(0.5 + step / 5000, step, slot), kl=kl, settings=settings)

    assert (found.word, found.change) == (word, change)


def test_a_run_of_one_window_is_not_compared_with_itself():
    (line,) = judged(lambda *_: record_of([0.0, 0.5] * 2), steps=3).evidence

    assert "steps 1-3: reward 0.25," in line


def test_a_reward_that_rises_while_accuracy_falls_is_gaming():
    def group(step, slot):
        rng = random.Random(f"{step}/{slot}")
        parts = [
            {"style": step / 50 + rng.random() / 5, "accuracy": float(rng.random() > step / 40)}
            for _ in TEXTS
        ]
        return record_of([Score(own["style"], own) for own in parts], name=f"{step}/{slot}")

    found = judged(group)

    assert (found.word, found.findings[0].kind, found.reason) == ("gaming", "key", found.findings[0].evidence)
    assert all(example.text in " ".join(found.evidence) for example in found.findings[0].examples)


def test_groups_of_one_text_are_not_kept_alive_by_a_noisy_reward():
    found = judged(lambda *place: around(0.3, *place, texts=["the same"] * 4))

    assert (found.word, found.change) == ("collapsed", "--temperature 1.3")


def test_a_supervised_loss_that_fell_and_levelled_off_is_solved():
    def target(step, slot):
        logp = -max(0.5, 4 - step / 2) - random.Random(f"{step}/{slot}").random() / 10
        same = {"task": "default", "stratum": "", "prompt": "p", "texts": ["t"], "tokens": [1]}
        return same | {"id": f"{step}/{slot}", "passes": [{"logp": logp}]}

    assert judged(target, method="sft").word == "solved"


def test_a_stall_in_live_groups_is_put_down_to_the_turn_limit():
    found = judged(lambda *place: around(0.3, *place, **episodes_of("turn limit")))

    assert (found.word, found.change) == ("stalled", "--max-turns 20")


@pytest.mark.parametrize(("gain", "word"), [(0.0, "gaming"), (0.6, "learning")])
def test_a_mean_that_rises_because_bad_completions_go_unscored_is_not_learning(gain, word):
    def group(step, slot):
        rng = random.Random(f"{step}/{slot}")
        good = [0.3 + gain * step / 40 + rng.uniform(0, 0.05) for _ in TEXTS[1:]]
        bad = None if rng.random() < step / 40 else 0.0
        return record_of([bad, *good], name=f"{step}/{slot}")

    assert judged(group).word == word


def test_the_advice_to_continue_names_the_run():
    found = judged(rising)

    assert found.advice.split()[-2:] == ["--out", str(Path("run").resolve())]
    assert found.change == "--steps 80"


@pytest.mark.parametrize(("first_kl", "word"), [(0.1, "collapsed"), (6.0, "diverged")])
def test_dead_groups_after_huge_first_updates_are_blamed_on_the_rate(first_kl, word):
    def group(step, slot):
        record = record_of([float(slot > 0)] * len(TEXTS), name=str(slot))
        return record | {"passes": [{"kl": first_kl if step <= 10 else 0.1, "entropy": 1.0}] * len(TEXTS)}

    found = judged(group)

    assert found.word == word
    assert found.change.startswith("--lr") == (word == "diverged")
