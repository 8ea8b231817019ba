"""Why a zero-std group is dead: one cause, its evidence, and the setting that addresses it.

It reads a group's record and its reward's hints, so it says the same in the running job and in a
replay. The causes are tried from the sampler's end of the step to the reward's meaning.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Any

from grpo.config import Config
from grpo.diagnosis import episodes
from grpo.diagnosis.evidence import Evidence
from grpo.diagnosis.hints import NO_HINTS, Hints
from grpo.diagnosis.wording import figure, quote
from grpo.shaping import threshold_of

CAUSES = {
    "unscored": "the grading failed, or fewer than two completions have a score",
    "all cut off": "every completion ran into the length limit",
    "all unparsable": "the reward could read no completion",
    "template collapse": "the completions are identical, or nearly",
    "threshold": "the raw rewards differ, but by less than the threshold",
    "reward scale": "the spread was enough before scaling or clipping, and not after",
    "normaliser": "the spread was enough before normalising, and not after",
    "uniform judge": "the texts differ, and the judge scored them all alike",
    "too easy": "every completion is right, and leaves nothing unearned",
    "too hard": "every completion is wrong",
    "flat reward": "the texts differ, and the reward cannot tell them apart",
}
SURE_TO_REVIVE = ("threshold", "reward scale", "normaliser")
"""Under these causes the rewards do differ, so a setting is sure to revive the group."""
NEAR = 5
"""A live group is near the threshold if its std is under this many times the threshold."""

Told = tuple[str, str] | None
"""Evidence and advice, if the cause fits."""


@dataclass(frozen=True)
class Finding:
    cause: str
    evidence: str
    advice: str


def diagnose(record: Mapping[str, Any], config: Config, hints: Hints = NO_HINTS) -> Finding | None:
    """The first cause that fits; None for a live group."""
    if not record["advantages"]["zero_std"]:
        return None
    first, *others = fitting(record, config, hints)
    if not others:
        return first
    sure = [other.advice for other in others if other.cause in SURE_TO_REVIVE]
    evidence = f"{first.evidence} Also fits: {', '.join(other.cause for other in others)}."
    return Finding(first.cause, evidence, " ".join([first.advice, *sure[:1]]))


def fitting(record: Mapping[str, Any], config: Config, hints: Hints) -> list[Finding]:
    """Every cause that fits a dead group, in order."""
    group = Evidence(record, config, hints)
    if failed := [own for own in record.get("episodes", ()) if own["end"] == "environment failed"]:
        found = f"{len(failed)} of {len(record['texts'])} episodes failed"
        evidence = f"{found}, one with {quote(failed[0].get('failure', ''), 200)}."
        return [Finding("environment failed", evidence, episodes.advice("environment failed", config))]
    # Replies that were never sent to the judge keep their score, and so may hide its failure.
    if len(group.raw) < 2 or group.failures:
        return [Finding("unscored", *_unscored(group))]
    fits = [Finding(cause, *told) for cause, test in _TESTS.items() if (told := test(group))]
    return fits or [Finding("flat reward", *_flat(group))]


def explain(records: Iterable[dict[str, Any]], config: Config, hints: Hints = NO_HINTS) -> None:
    """Give each record its `cause` and `near`."""
    for record in records:
        finding, group = diagnose(record, config, hints), record["advantages"]
        near = not finding and group["std"] < NEAR * threshold_of(group["mean"], config)
        record |= {"cause": finding and asdict(finding), "near": near}


def _unscored(group: Evidence) -> tuple[str, str]:
    parts = group.record["parts"]
    found = f"{len(parts) - len(group.raw)} of {len(parts)} completions have no score"
    if failure := next((failure for failure in group.failures if isinstance(failure, str)), None):
        return f"{found}: the grading failed with {quote(failure, 200)}.", (
            "Fix that failure. --judge-attempts helps with server errors and unreadable replies, "
            "--judge-timeout with slow replies, --judge-max-tokens with replies that are cut off."
        )
    for name, (missing, advice) in group.hints.needs.items():
        if any(part.get(name) is False for part in parts):
            return f"{found}: {missing}.", advice
    return f"{found}: the reward gave None, NaN or an infinity.", (
        "Have the reward return a number for a bad completion, such as its lowest: "
        "one without a score is not pushed down."
    )


def _trouble(trouble: str, group: Evidence) -> Told:
    """Fits if every episode has a trouble, and this one is the most common."""
    found = episodes.troubles(group.record, group.config)
    if not found or None in found or group.differ or group.outcome or max(found, key=found.count) != trouble:
        return None
    meaning = episodes.TROUBLES.get(trouble, f"a turn reached {group.config.max_new_tokens} tokens")
    turns = group.record["episodes"][found.index(trouble)]["turns"]
    shown = next((turn for turn in turns if turn["malformed"] and trouble == "malformed calls"), turns[-1])
    evidence = f"In {found.count(trouble)} of {len(found)}, {meaning}. One turn is {quote(shown['text'])}."
    return evidence, episodes.advice(trouble, group.config)


def _cut_off(group: Evidence) -> Told:
    if "episodes" in group.record:
        return _trouble("all cut off", group)
    if group.full_marks or set(group.record["finish_reasons"]) != {"length"}:
        return None
    config, limit = group.config, group.config.max_new_tokens
    advice = f"Try --max-new-tokens {2 * limit}{' or --thinking off' * config.thinking}."
    if config.min_new_tokens == limit:
        advice += f" No completion can stop while --min-new-tokens is {limit} too."
    return f"All {group.size} reached {limit} tokens; one ends {quote(group.texts[0][-60:])}.", advice


def _unparsable(group: Evidence) -> Told:
    if any(valid is not False for valid in group.part("valid")):
        return None
    advice = "Teach the format first (train.py sft, then --model with its run), or use a stronger --model."
    if group.config.temperature > 1:
        advice = f"Try --temperature 1. {advice}"
    example = quote(group.texts[0])
    return f"None of {group.size} is in the form that the reward reads, as in {example}.", advice


def _collapse(group: Evidence) -> Told:
    if group.full_marks or (likeness := group.likeness()) is None:
        return None
    config, tokens = group.config, group.record["tokens"]
    levers = [f"--temperature {max(1.0, round(config.temperature + 0.3, 1)):g}"]
    if max(tokens) <= (longer := max(30, 2 * config.min_new_tokens)) < config.max_new_tokens:
        levers.append(f"--min-new-tokens {longer}")
    # A dropped group gets no pass, so the bonus would never reach it.
    kept = " with --zero-std zero" * (config.zero_std in ("drop", "resample"))
    levers.append(f"--entropy-bonus {max(0.05, 2 * config.entropy_bonus):g}{kept}")
    advice = f"Sample more widely: try {', '.join(levers[:-1])} or {levers[-1]}."
    if group.record["policy_version"] == 0:
        advice += " The starting model is already like this: if it was fine-tuned, use more varied targets."
    else:
        advice += " If it was so from step 1, fine-tune the starting model on more varied targets."
    alike = "identical" if len(set(group.texts)) == 1 else f"at least {likeness:.0%} alike"
    known = [own["entropy"] for own in group.record["passes"] if own and own.get("entropy") is not None]
    entropy = f", entropy {figure(fmean(known))} nats a token" if known else ""
    length = f"{fmean(tokens):.0f} tokens{entropy}"
    return f"All {group.size} are {alike} ({length}): {quote(group.texts[0])}.", advice


def _threshold(group: Evidence) -> Told:
    if not group.differ or group.alive(group.stages["raw"]):
        return None
    return f"Raw rewards {group.listed} have {group.spread}.", _lower_threshold(group)


def _scale(group: Evidence) -> Told:
    if group.clipped:
        more = f"--num-generations {2 * group.config.num_generations}"
        return (
            f"The judge gave {figure(group.clipped)}, and every reward came to {figure(group.raw[0])}.",
            f"The reward clips the judge's scores, and all are past one end. Try {more} or another --model.",
        )
    if (
        "scaled" not in group.stages
        or not group.alive(group.stages["raw"])
        or group.alive(group.stages["scaled"])
    ):
        return None
    task, scales = group.record["task"], group.config.by_task("task_scale")
    entries = " ".join(f"{name}={scale:g}" for name, scale in (scales | {task: 1.0}).items())
    return f"At scale {scales[task]:g} the rewards have {group.spread}.", (
        f"Try --task-scale {entries}; to make the task count for less, use --task-weight "
        f"{task}={scales[task]:g}, which acts after the threshold."
    )


def _normaliser(group: Evidence) -> Told:
    if "normalised" not in group.stages or not group.alive(list(group.stages.values())[-2]):
        return None
    state, floor = group.record["normaliser"], group.config.normaliser_floor
    if state["divisor"] == math.sqrt(floor):
        basis = f"the root of its floor, {floor:g}"
    elif state["kind"] == "ema":
        basis = f"the task's running std after {state['steps']} steps"
    else:
        basis = f"the task's range, {figure(state['low'])} to {figure(state['high'])}"
    evidence = (
        f"The {state['kind']} normaliser took off {figure(state['centre'])} and divided by "
        f"{figure(state['divisor'])} ({basis}): {group.spread}."
    )
    return evidence, f"Try --normaliser none: a group's z-score cancels it anyway. {_lower_threshold(group)}"


def _lower_threshold(group: Evidence) -> str:
    if (enough := group.reviving_threshold()) is None:
        return "Scale or normaliser left only rounding error: raise --task-scale, or use --normaliser none."
    return f"--zero-std-threshold {enough:g} makes this group live."


def _uniform_judge(group: Evidence) -> Told:
    scores, provider = group.part(group.hints.judge), group.part("provider")[0]
    if group.differ or provider == "rule" or scores[0] is None or scores.count(scores[0]) < len(scores):
        return None
    if (distinct := len(set(group.texts))) == 1 or not (provider or isinstance(scores[0], list)):
        return None
    advice = "If the texts differ in quality, try a stronger --judge, or --judge-effort medium with an API."
    if group.outcome is not None:
        advice += f" If they are all equally {'good' if group.outcome else 'bad'}, change --data or --model."
    return f"{provider or 'The judge'} gave {figure(scores[0])} to {distinct} different texts.", advice


def _outcome(group: Evidence, right: bool) -> Told:
    unread = group.part("valid").count(False)
    if group.differ or group.outcome is not right or unread == group.size or (right and group.unearned):
        return None
    if group.states_outcome:
        evidence = f"All {group.size} are {'right' if right else 'wrong'}, and earn {figure(group.raw[0])}"
        evidence += f"; {unread} could not be parsed." if unread else "."
    elif "episodes" in group.record:
        evidence = f"All {group.size} episodes earn {figure(group.raw[0])}."
    else:
        evidence = f"All {group.size} completions scored {figure(group.raw[0])}{group.summary()}."
    more = f"--num-generations {2 * group.config.num_generations}"
    replace = "" if group.config.zero_std == "resample" else " --zero-std resample replaces such prompts."
    if right and not group.states_outcome:
        return evidence, f"If 1 is the best reward, use harder --data; if not, give it finer grades.{replace}"
    if right:
        return evidence, f"Nothing is left to learn here: use harder --data.{replace}"
    return evidence, f"Try {more}, easier --data, a stronger --model or partial credit.{replace}"


def _flat(group: Evidence) -> tuple[str, str]:
    evidence = f"{len(set(group.texts))} different texts all earn {figure(group.raw[0])}{group.summary()}."
    if group.outcome and group.unearned:
        return evidence, (
            f"All are right, and none earns anything for {' or '.join(group.unearned)}. "
            "Show the model how with train.py sft, or try a higher --temperature."
        )
    if varying := group.varying():
        return evidence, (
            f"The reward hides differences in {', '.join(varying)}: change the weights of its parts "
            "(for functions of your own, --reward-weights)."
        )
    return evidence, "Check that the reward reads the completion; if it does, give it finer grades."


_TESTS: dict[str, Callable[[Evidence], Told]] = {
    "all cut off": _cut_off,
    **{trouble: partial(_trouble, trouble) for trouble in episodes.TROUBLES},
    "all unparsable": _unparsable,
    "template collapse": _collapse,
    "threshold": _threshold,
    "reward scale": _scale,
    "normaliser": _normaliser,
    "uniform judge": _uniform_judge,
    "too easy": lambda group: _outcome(group, True),
    "too hard": lambda group: _outcome(group, False),
}
