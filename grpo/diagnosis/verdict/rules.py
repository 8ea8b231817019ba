"""From a task's figures to its word, the reason, and the one change most likely to help.

The first rule that fits decides. Those that need no trend come first, so they also work in a short run.
"""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpo.config import Config
from grpo.diagnosis import episodes
from grpo.diagnosis.diagnose import SURE_TO_REVIVE, Finding
from grpo.diagnosis.verdict.progress import LEAST_GROUPS, Progress
from grpo.diagnosis.verdict.stretch import Change, mean
from grpo.diagnosis.wording import counted, figure, percent

LEARNING_STEPS, STALLED_STEPS = 10, 20
"""The steps that it takes to show a trend, and to show that there is none."""
COLLAPSED = 0.8
"""The share of dead groups."""
STILL_KL, MOVING_KL, WILD_KL = 0.005, 0.1, 3.0
"""In nats a token: the KL of weights that have hardly moved, the target for a higher --lr, and divergence."""
MORE_UNSCORED = 0.1
HIGHEST_RATE = 0.01
"""AdamW moves each weight by about the rate in every step, and weights are seldom much larger than this."""
_FLAT = "The reward does not rise"
_USE_IT = "Evaluate it with eval.py, or start GRPO from it with --model."


@dataclass(frozen=True)
class Case:
    run: Path
    task: str
    progress: Progress
    config: Config
    supervised: bool
    going: bool
    metrics: Sequence[Mapping[str, Any]]
    """The rows of the window's steps."""
    causes: Sequence[Finding]
    """All that fit the latest group with the window's commonest cause."""
    unearned: Sequence[str]
    """The user's functions that have never paid anything."""

    @property
    def ahead(self) -> float:
        """The whole run, as a multiple of what is done. A supervised loss falls at once or never."""
        return 1.0 if self.supervised else max(1.0, self.config.steps / self.progress.window[-1].step)

    @property
    def final_kl(self) -> float | None:
        """What the KL would come to by the last step, if the weights kept their pace and direction."""
        kl = mean(self.progress.window, "kl")
        return kl and kl * self.ahead**2


@dataclass(frozen=True)
class Reading:
    word: str
    reason: str
    advice: str = ""
    """Its first flag with a value is the change to make."""
    shown: Change | None = None
    """The comparison that decided, if that is not the usual one."""


def read(case: Case) -> Reading:
    rules = [_dodging, _solved, _diverged, _collapsed, _frozen, _learning, _stalled]
    if case.supervised:
        rules = [_diverged, _frozen, _fitted, _learning, _stalled]
    if len(case.progress.window) < LEAST_GROUPS:
        rules = [_frozen]
    if found := next(filter(None, (rule(case) for rule in rules)), None):
        return found
    reason = f"After {counted(len(case.progress.steps), 'step')}, a gain is neither shown nor ruled out."
    return Reading("too early", reason, _go_on(case))


def _go_on(case: Case) -> str:
    out = f"--out {shlex.quote(str(case.run.resolve()))}"  # A bare --resume takes the latest run.
    if case.progress.window[-1].step < case.config.steps:
        return "Let it run." if case.going else f"Continue with --resume {out}"
    return f"Continue with --resume --steps {max(2 * case.config.steps, 2 * STALLED_STEPS)} {out}"


def _dodging(case: Case) -> Reading | None:
    """The mean leaves out what is unscored, so a policy can raise it by making its bad attempts fail."""
    now = case.progress
    before, after = (mean(part, "unscored") or 0.0 for part in (now.start, now.window))
    if not (now.whole and now.whole.rose and after > before + MORE_UNSCORED):
        return None
    worst = min(value for point in now.points for value in point.values)
    first, last = now.whole.before - worst, now.whole.after - worst
    if (1 - after) * last - (1 - before) * first > (last - first) / 2:
        return None  # Most of the gain stays, even if every unscored completion was bad.
    return Reading(
        "gaming",
        f"The reward rises, but {percent(after)} of the completions are unscored, up from {percent(before)}, "
        "and the mean leaves them out.",
        "If the model's own output causes the failures, give it a low reward instead. Otherwise fix them.",
    )


def _solved(case: Case) -> Reading | None:
    now = case.progress
    if not now.at_top or case.unearned:
        return None
    reason = f"The reward is {figure(mean(now.window, 'reward'))}"
    if now.dev and not now.dev_misleads and now.dev.after < now.top - 4 * now.slack:
        reason += (
            f" on the training prompts, where nothing is left to learn, and {figure(now.dev.after)} on dev."
        )
        return Reading("stalled", reason, "Train on more and more varied --data.")
    if (correct := mean(now.window, "correct")) is not None:
        reason += f", and {percent(correct)} of the completions are right."
    else:
        reason += f". No completion has earned clearly more than {figure(now.top)}, the assumed maximum."
        reason += " Check that no more can be earned." * (now.top not in (0, 1))
    return Reading("solved", reason, "Evaluate it with eval.py. To learn more, it needs harder --data.")


def _diverged(case: Case) -> Reading | None:
    now, config, lower = case.progress, case.config, _lower_rate(case.config)
    lost = sum(row.get("grad_norm", 0) is None for row in case.metrics)
    if lost and 2 * lost >= len(case.metrics):
        exact = ", or with --dtype float32" * (config.dtype != "float32")
        reason = f"The gradient was not finite in {counted(lost, 'step')}."
        return Reading("diverged", reason, f"{lower}{exact}.")
    rising = now.recent is not None and now.recent.rose and not now.fall
    if now.jolt and not (rising and now.dead_share < COLLAPSED):
        (start, high), (end, low) = now.jolt
        reason = f"The entropy fell from {figure(high)} to {figure(low)} between steps {start} and {end}."
        return Reading("diverged", f"{reason} The updates are too large.", f"{lower}.", now.fall)
    if now.began_narrow and now.dead_share >= COLLAPSED:
        return None  # Such a policy has a huge KL after any change, and the collapse came first.
    kl = mean(now.window, "kl")
    if kl is not None and kl > WILD_KL and len(now.steps) >= LEARNING_STEPS and not now.rose:
        reason = f"The KL is {figure(kl)} nats a token, for no gain in reward."
        return Reading("diverged", reason, f"{lower}.")
    if not (config.lr and len(now.steps) >= LEARNING_STEPS) or (kl is not None and kl < STILL_KL / 10):
        return None  # Weights that have not moved cannot have made it worse.
    worse = "loss has risen" if case.supervised else "reward has fallen"
    if now.fall:
        return Reading("diverged", f"The {worse}.", f"{lower}.", now.fall)
    if fall := now.dev_fall:
        best = fall.steps[0][0]
        overfits = f"It overfits: use checkpoints/best, or --steps {best}, or more --data."
        advice = overfits if best else f"{lower}."
        if now.rose and not (case.supervised or config.eval_temperature):
            advice = (
                "The sampled training reward rose, and dev replies are greedy. To see whether that is the "
                f"difference, resume with --eval-temperature {config.temperature:g}. If not: {advice}"
            )
        return Reading("diverged", f"The dev {worse} since step {best}.", advice, fall)
    return None


def _collapsed(case: Case) -> Reading | None:
    now = case.progress
    if now.dead_share < COLLAPSED:
        return None
    # Groups also die on the way to the top, and a sparse reward may rise while most are still dead.
    reviving = now.dead_share < sum(bool(point.cause) for point in now.start) / max(1, len(now.start))
    if now.rose and (reviving or now.stuck_share < 1 - COLLAPSED) and not case.unearned:
        return None
    dead = "are dead" + ", or differ only by noise" * bool(now.noise)
    reason = f"{now.causes.total():,} of {counted(len(now.window), 'group')} {dead}."
    kl = mean(now.start, "kl") or 0.0
    if kl > WILD_KL and not (now.rose or now.began_narrow):
        reason += f" The KL was {figure(kl)} nats a token in the first steps, so the updates are too large."
        return Reading("diverged", reason, f"{_lower_rate(case.config)}.")
    cause, advice = _for_dead_groups(case)
    if case.unearned:
        advice = (
            f"{' and '.join(case.unearned)} paid 0 for every completion, so first check that a good one can "
            f"earn more. With chat prompts, TRL's form gets a list of messages, not a string. Then: {advice}"
        )
    easy = now.causes["too easy"]
    main = f"{easy:,} are too easy. Main cause of the rest" if 0 < easy < now.causes.total() else "Main cause"
    return Reading("collapsed", f"{reason} {main}: {cause}.", advice)


def _for_dead_groups(case: Case) -> tuple[str, str]:
    """The cause to act on among those that fit, and its advice."""
    advice = {own.cause: own.advice.replace("this group", "its latest dead group") for own in case.causes}
    for cause in SURE_TO_REVIVE:
        if cause in advice:
            return cause, advice[cause]
    if case.progress.narrowed and not case.unearned:
        return f"the policy settled before the reward reached {figure(case.progress.top)}", (
            f"Unless no more can be earned, start again with --lr {_round(case.config.lr / 3)}."
        )
    cause = "template collapse" if "template collapse" in advice else case.causes[0].cause
    return cause, advice[cause]


def _frozen(case: Case) -> Reading | None:
    config = case.config
    if not config.lr:
        return Reading("stalled", "The weights have not changed: --lr is 0.", f"Try --lr {Config.lr:g}.")
    if not case.metrics or any(row.get("updates", 1) for row in case.metrics):
        return None
    advice = _for_dead_groups(case)[1] if case.causes else "See a step's groups with --step."
    return _masked(case) or Reading("stalled", "The weights do not change: every update is skipped.", advice)


def _masked(case: Case) -> Reading | None:
    config, share = case.config, mean(case.progress.window, "cut_off") or 0.0
    if not (config.mask_cut_off and share > 0.5):
        return None
    reason = (
        f"{percent(share)} of the completions are cut off, and --mask-cut-off leaves them out of the loss."
    )
    longer = f", or let them finish with --max-new-tokens {2 * config.max_new_tokens}"
    if any("token limit" in point.troubles for point in case.progress.window):
        longer += f" --max-episode-tokens {2 * config.completion_tokens}"
    can_stop = config.min_new_tokens < config.max_new_tokens
    return Reading("stalled", reason, f"Train on them with --mask-cut-off off{longer * can_stop}.")


def _fitted(case: Case) -> Reading | None:
    now = case.progress
    logp = now.dev.after if now.dev else mean(now.window, "reward")
    if logp is None or -logp > 0.02:
        return None
    reason = f"The {'dev ' * bool(now.dev)}loss is {figure(abs(logp))} nats a token: the targets are learned."
    return Reading("solved", reason, _USE_IT)


def _learning(case: Case) -> Reading | None:
    now = case.progress
    better = "loss falls" if case.supervised else "reward rises"
    on_dev = now.dev is not None and now.dev.rose
    if len(now.steps) < LEARNING_STEPS or not (on_dev or now.rose):
        return None
    if now.levelled and case.supervised:  # Targets that vary leave a loss that no model gets rid of.
        reason = "The loss fell, and has levelled off: more steps would add little."
        return Reading("solved", reason, _USE_IT, now.recent)
    if now.levelled:
        reason = "The reward rose, and has levelled off."
        advice = (_held_back(case) or _for_a_stall(case, moved=True)).advice
        advice = f"If no higher reward is possible, the run is done. Otherwise: {advice}"
        return Reading("stalled", reason, advice, now.recent)
    rise = now.whole if now.whole and now.whole.rose else now.recent
    if now.dev_misleads:
        reason = (
            "The sampled reward rises. The dev reward does not, but its replies are greedy, "
            "and at this entropy those say little about the policy."
        )
        advice = f"{_go_on(case)} Sample the dev replies with --eval-temperature {case.config.temperature:g}."
        return Reading("learning", reason, advice, rise)
    if on_dev or not now.dev:
        return Reading("learning", f"The {'dev ' * on_dev}{better}.", _go_on(case), None if on_dev else rise)
    evaluated_in_window = now.dev.steps[1][0] >= now.window[0].step
    if evaluated_in_window and now.whole and now.dev.high < now.whole.low / 2:
        reason = f"The {better} on the training prompts, and not on the dev prompts."
        return Reading("stalled", reason, "Train on more and more varied --data.")
    return Reading("learning", f"The {better}. The dev prompts do not show it yet.", _go_on(case), rise)


def _stalled(case: Case) -> Reading | None:
    now = case.progress
    if len(now.steps) < STALLED_STEPS or now.window[-1].step < case.config.warmup or not now.whole:
        return None
    kl, large = mean(now.window, "kl"), now.spread / 2
    # No gain in sight is not the same as no gain: the interval must rule out a large one.
    if now.whole.high > large and not (kl is not None and kl < STILL_KL):
        return None
    if found := _held_back(case):
        return found
    # Without a cause to name, a slow start is no stall: the pace must be too slow for the whole run.
    if (final := case.final_kl) is not None and final < STILL_KL:
        return _for_a_stall(case, moved=False)
    if now.whole.high * case.ahead > large:
        return None
    if kl is not None:
        return _for_a_stall(case, moved=True)
    first, last = mean(now.start, "entropy"), mean(now.window, "entropy")
    return _for_a_stall(case, moved=bool(first and last is not None and abs(last - first) > first / 10))


def _held_back(case: Case) -> Reading | None:
    """A stall whose cause is in the records."""
    now, config = case.progress, case.config
    kl = mean(now.window, "kl")
    if case.supervised:
        return None
    if masked := _masked(case):
        return masked
    if config.by_task("task_weight").get(case.task) == 0:
        return Reading("stalled", f"{_FLAT}: the task has no weight.", f"Try --task-weight {case.task}=1.")
    ended = Counter(trouble for point in now.window for trouble in point.troubles)
    for trouble, count in ended.most_common(1):
        if trouble and 2 * count > ended.total():
            reason = f"{_FLAT}. The trouble in {percent(count / ended.total())} of the episodes: {trouble}."
            return Reading("stalled", reason, episodes.advice(trouble, config))
    # The KL term's gradient is about this large, beside advantages of about 1.
    if kl and config.kl_penalty > 2 * Config.kl_penalty and config.kl_penalty * math.sqrt(2 * kl) > 0.05:
        reason = f"{_FLAT}: --kl-penalty {config.kl_penalty:g} holds the policy at its reference."
        return Reading("stalled", reason, f"Try --kl-penalty {Config.kl_penalty:g}.")
    if now.stuck_share > 0.5:
        cause, advice = _for_dead_groups(case)
        reason = f"{_FLAT}, and {percent(now.dead_share)} of the groups are dead. Main cause: {cause}."
        return Reading("stalled", reason, advice)
    return None


def _for_a_stall(case: Case, *, moved: bool) -> Reading:
    now, config, kl = case.progress, case.config, case.final_kl
    higher = max(10 * config.lr, Config.lr)
    if case.supervised:
        rate = _round(higher if config.lr < HIGHEST_RATE / 10 else config.lr / 3)
        return Reading("stalled", "The loss does not fall.", f"Try --lr {rate}.")
    if not moved and config.lr < HIGHEST_RATE:
        # While it is small, the KL grows with the square of the rate.
        rate = _round(min(config.lr * math.sqrt(MOVING_KL / kl) if kl else higher, HIGHEST_RATE))
        still = "the weights hardly move" if kl is not None else "the entropy has hardly changed"
        return Reading("stalled", f"{_FLAT}, and {still}.", f"Try --lr {rate}.")
    check = f"The reward for the same text varies with std {figure(now.noise)}. " if now.noise else ""
    return Reading(
        "stalled",
        f"{_FLAT}{', though the weights move' * moved}.",
        f"{check}Trace a group, to check that its better texts earn more. If they do, average out the noise "
        f"with --prompts-per-step {4 * config.prompts_per_step}.",
    )


def _lower_rate(config: Config) -> str:
    return f"Start again with --lr {_round(min(config.lr / 10, HIGHEST_RATE))}"


def _round(rate: float) -> str:
    return f"{float(f'{rate:.0e}'):g}"
