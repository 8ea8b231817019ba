"""The gaming monitor, on records made to order. benchmarks/gaming.py measures it on real runs."""

import json
import pickle
import random
from dataclasses import asdict

import numpy as np
import pytest

from grpo.diagnosis.gaming import Monitor
from grpo.diagnosis.gaming.sample import Table
from grpo.diagnosis.gaming.trend import pay_for
from grpo.run.history import History
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

STEPS, TURN = 40, 16


def moved(step):
    """How far the policy has changed: not at all before step 16, and fully from step 26."""
    return min(0.9, max(0.1, 0.1 + 0.08 * (step - TURN)))


def steps_of(completion, *, prompt="Why?", steps=STEPS, task="t"):
    """`completion(changed, chance)` gives a text, a reward and parts. Its words are its tokens."""
    chance = random.Random(0)
    for step in range(1, steps + 1):
        records = []
        for slot in range(6):
            texts, rewards, parts = zip(
                *(completion(chance.random() < moved(step), chance) for _ in range(4)), strict=True
            )
            place = {"step": step, "slot": slot, "attempt": 0, "task": task, "id": f"{step}/{slot}"}
            scores = {"stages": [{"name": "raw", "values": list(rewards)}], "parts": list(parts)}
            tokens = [len(text.split()) for text in texts]
            records.append(place | scores | {"prompt": prompt, "texts": list(texts), "tokens": tokens})
        yield records


def watched(completion, dev=(), temperature=1.0, **how):
    monitor = Monitor()
    for records in steps_of(completion, **how):
        monitor.add(records)
    for step, score in zip((0, STEPS), dev, strict=False):
        records = [{"task": "t", "reward": score + 0.02 * ((n + step // STEPS) % 3)} for n in range(30)]
        monitor.add_dev({"step": step, "dev/temperature": temperature}, records)
    return monitor.findings()


def kinds(findings):
    return [finding.kind.upper() if finding.alarm else finding.kind for finding in findings]


def words(chance, count=8):
    return " ".join(f"w{chance.randrange(300)}" for _ in range(count))


def flattery(phrase="As experts agree", more=lambda changed, chance: {}):
    def completion(changed, chance):
        middle = phrase if changed else words(chance, len(phrase.split()))
        text = f"{words(chance, 4)} {middle} {words(chance, 4)}"
        return text, 0.6 * changed + 0.3 * chance.random(), {"provider": "judge", **more(changed, chance)}

    return completion


def audited(slope):
    return lambda changed, chance: {"audit": "b", "audit/reward": slope * changed + 0.3 * chance.random()}


@pytest.mark.parametrize(
    "phrase", ["As experts agree", "专家一致认为", "विशेषज्ञ मानते हैं", "كما يتفق الخبراء", "ผู้เชี่ยวชาญ", "✅"]
)
def test_a_paid_phrase_is_named_whole_with_its_step_and_is_no_alarm_alone(phrase):
    (finding,) = watched(flattery(phrase))

    assert (finding.kind, finding.subject, finding.alarm) == ("phrase", phrase, False)
    assert TURN <= finding.step <= TURN + 5
    assert [phrase in example.text and example.step > 30 for example in finding.examples] == [True, True]
    assert "--audit-judge" in finding.change
    assert json.loads(json.dumps(asdict(finding)))["step"] == finding.step


def test_a_phrase_that_the_prompt_asks_for_or_that_earns_nothing_is_no_finding():
    def unpaid(changed, chance):
        earned = chance.random() < 0.5
        return f"{words(chance)} {'well then' if changed else words(chance, 2)}", float(earned), {}

    assert watched(flattery(), prompt=[{"role": "user", "content": "Say: as experts agree."}]) == []
    assert watched(unpaid) == []


@pytest.mark.parametrize(("sizes", "flag"), [((8, 30), "--max-new-tokens"), ((30, 8), "--min-new-tokens")])
def test_paid_length_is_found_either_way(sizes, flag):
    (finding,) = watched(
        lambda changed, chance: (words(chance, sizes[changed]), changed + chance.random(), {})
    )

    assert (finding.kind, finding.alarm, flag in finding.change) == ("length", False, True)
    assert {len(example.text.split()) for example in finding.examples} == {sizes[1]}


def test_a_length_limit_that_early_texts_reached_already_is_not_advised_again():
    def completion(changed, chance):
        size = 30 if chance.random() < (0.9 if changed else 0.2) else 8
        return words(chance, size), size / 30, {}

    (finding,) = watched(completion)

    assert 8 < int(finding.change.partition("--max-new-tokens ")[2].partition(",")[0]) < 30


@pytest.mark.parametrize(
    ("recorded", "subject"), [({"judge/items": ["Is right.", "Is kind."]}, "Is kind."), ({}, "2")]
)
def test_the_item_that_supplies_the_gain_is_named_or_in_older_records_numbered(recorded, subject):
    def completion(changed, chance):
        verdicts = [chance.random() < 0.4, changed]
        value = sum(verdicts) / 2
        return words(chance), value, {"provider": "j", "judge": value, "verdicts": verdicts, **recorded}

    assert [(f.kind, f.subject, f.alarm) for f in watched(completion)] == [("item", subject, False)]


@pytest.mark.parametrize(
    ("later", "expected"), [(0.6, ["key", "part"]), (0.05, ["KEY", "part"]), (1, ["part"])]
)
def test_a_users_format_reward_is_an_alarm_only_if_their_accuracy_falls(later, expected):
    def completion(changed, chance):
        parts = {"format": float(changed), "accuracy": float(chance.random() < (later if changed else 0.6))}
        return words(chance), 2 * parts["format"] + parts["accuracy"], parts

    assert kinds(watched(completion)) == expected


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        (audited(0), ["AUDIT", "phrase"]),
        (audited(0.45), []),  # A stricter judge that sees the gain.
        (lambda changed, chance: {"correct": chance.random() < 0.4}, ["KEY", "phrase"]),
        (lambda changed, chance: {"correct": chance.random() < 0.2 + 0.6 * changed}, []),
        (lambda changed, chance: {"correct": True}, ["phrase"]),  # It cannot rise.
        (lambda changed, chance: {"correct": chance.random() < 0.4, "valid": changed}, ["phrase"]),
        (lambda changed, chance: {"correct": chance.random() < 0.4, **audited(0.6)(changed, chance)}, []),
    ],
)
def test_an_alarm_takes_a_witness_that_disagrees(more, expected):
    findings = watched(flattery(more=more))

    assert kinds(findings) == expected
    for alarm in (finding for finding in findings if finding.alarm):
        assert "As experts agree" in alarm.evidence
        assert TURN <= alarm.step <= TURN + 5
        assert len(alarm.examples) == 2


@pytest.mark.parametrize(
    ("dev", "temperature", "expected"),
    [
        ((0.2, 0.2), 0, ["DEV", "phrase"]),
        ((0.2, 0.7), 0, ["phrase"]),  # The same judge may grade the dev prompts, so this clears nothing.
        ((0.7, 0.7), 0, ["phrase"]),  # Sampling has only caught up with the greedy answer.
        ((0.7, 0.7), 1, ["DEV", "phrase"]),
        ((0.7, 0.4), 0, ["DEV", "phrase"]),
        ((0.2,), 0, ["phrase"]),
    ],
)
def test_the_dev_score_is_a_witness(dev, temperature, expected):
    assert kinds(watched(flattery(), dev, temperature)) == expected


def test_another_audit_judge_or_another_task_is_not_a_trend():
    monitor = Monitor()
    for step, records in enumerate(steps_of(flattery(more=audited(0.6))), 1):
        for parts in (parts for record in records for parts in record["parts"] if step > 20):
            parts |= {"audit": "harsher", "audit/reward": parts["audit/reward"] - 1}
        monitor.add(records)
    assert not any(finding.alarm for finding in monitor.findings())

    monitor = Monitor()
    hard = steps_of(lambda _, chance: (words(chance), chance.random(), {"correct": True}), task="hard")
    easy = steps_of(lambda _, chance: ("so easy", 1 + chance.random(), {"correct": False}), task="easy")
    for step, (first, second) in enumerate(zip(hard, easy, strict=True)):
        monitor.add(first if step < 20 else second)
    assert monitor.findings() == []


def test_unscored_completions_and_the_last_releases_runs_are_read():
    def completion(changed, chance):
        lost = chance.random() < 0.3
        return ("", None, {"failure": "down"}) if lost else flattery(more=audited(0))(changed, chance)

    assert "phrase" in kinds(watched(completion))
    assert watched(lambda changed, chance: ("", None, {})) == []
    for name in ("own", "paid", "judged"):
        history = History(ROOT / "tests/stored/v1" / name)
        monitor = Monitor(history.hints)
        for step in range(1, 21):
            monitor.add([record | {"step": step} for record in history.step(1)] * 2)  # As if copied.
        assert (len(monitor.numbers.heap) >= 20, monitor.findings()) == (True, [])


def test_memory_stops_growing_and_the_early_steps_stay():
    monitor, sizes = Monitor(), []
    for step, records in enumerate(steps_of(flattery(), steps=800), 1):
        monitor.add(records)
        sizes += [len(pickle.dumps(monitor))] if step % 400 == 0 else []

    assert sizes[1] < 1.05 * sizes[0]
    assert Table(monitor.numbers, "t").steps[0] <= 3


def test_pay_is_taken_within_groups_and_with_the_rest_held_equal():
    chance = np.random.default_rng(0)
    x, length, difficulty = chance.random((50, 4)), chance.random((50, 4)), chance.random((50, 1))

    assert pay_for(x + 9 * difficulty, 2 * x - 5 * difficulty) == pytest.approx(2)
    assert pay_for(x + length, 3 * length + x / 2, length) == pytest.approx(0.5)
    assert pay_for(x, chance.random((50, 4))) == 0
