"""Recomputing a run's recorded numbers from their inputs, one step at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from evals.checks.paper import plain
from evals.checks.paper.recompute import Claim, rewards_of
from evals.checks.paper.rows import MATCH, MISMATCH, UNCHECKED, Row
from grpo.functions.parts import paid
from grpo.run import folder, token_record
from grpo.run.history import History
from grpo.run.record import Record
from grpo.runtime import cli
from grpo.shaping import Shaper

CHECKS = {
    "steps": ("each has its groups", "history.History"),
    "group sizes": ("num_generations each", "pipeline.Rollouts"),
    "rewards": ("follow from their parts", "the recipe's score"),
    "reward parts": ("follow from the inputs", "the recipe's score"),
    "ratings from texts": ("the tags in the reasoning", "rating.parse_ratings"),
    "dimensions from texts": ("the rules' scores", "dimensions.score_dimensions"),
    "answers from texts": ("1 if right, else 0", "keyed.check"),
    "validity from texts": ("parses, with points", "writing.valid_rubric"),
    "reward stages": ("scale, then normaliser", "shaping.Shaper"),
    "advantages": ("follow from the rewards", "shaping.advantages_of"),
    "recorded objective": ("J = A - beta KL at r = 1", "loss.token_objective"),
    "recorded KL sign": ("the KL term lowers J", "loss.token_objective"),
    "tokens' shares": ("add up to the loss", "token_record.table"),
    "reward metric": ("mean of the first draws", "record.reward_metrics"),
    "readable records": ("hold what training wrote", "record.group_record"),
    "reward within 0..2": ("0 <= R <= 2", "cor.score.cor_score"),
    "binary external reward": ("R_ext is 0 or 1", "external.external_score"),
    "dimensions within 0..1": ("0 <= r_d <= 1", "dimensions.score_dimensions"),
}
"""For each check, what should hold and whose output it is."""
ASSUMPTIONS = {"reward within 0..2", "binary external reward", "dimensions within 0..1"}
ALWAYS = {"rewards", "advantages", "recorded objective", "recorded KL sign", "reward metric"}
"""Shown as unchecked where the run gives nothing to check them on."""
FLOAT32 = 1e-5
"""The tolerance of the objective, which is recorded in that type."""
TOLERANCE = dict.fromkeys(("recorded objective", "recorded KL sign", "tokens' shares"), FLOAT32)
TRENDS = ("external", "calibration_error", "rated", "spearman")


class Audit:
    def __init__(self, history: History, settings: cli.Settings) -> None:
        self.config, self.rewards = history.config, rewards_of(settings)
        self.run, self.reward_weights = history.run, settings.get("reward_weights", ())
        self.weight_cap = self.config.weight_cap
        """The cap of the importance weights, if any step had them."""
        self.made: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.first: dict[str, str] = {}
        self.series: dict[str, dict[int, float]] = defaultdict(dict)
        """Each trend's mean by step, over the first draws."""

        metrics, shaper = {row["step"]: row for row in history.metrics()}, Shaper(self.config)
        # A run that is still going may have finished a step since its files were listed.
        lost = metrics.keys() - folder.group_files(history.run).keys()
        for step in range(1, max([*history.files, *lost]) + 1):
            records = history.step(step) if step in history.files else []
            try:
                self._step(step, records, metrics.get(step, {}), shaper)
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                self._note(f"step {step}", Claim("readable records", repr(error), "a whole record"))

    def _step(self, step: int, records: Sequence[Record], metrics: Record, shaper: Shaper) -> None:
        first = [record for record in records if record["attempt"] == 0]
        slots = [record["slot"] for record in first]
        whole, due = f"step {step}", list(range(self.config.prompts_per_step))
        self._note(whole, Claim("steps", f"slots {slots}", f"slots {due}"))
        for record, advantages in zip(records, self._advantages(records), strict=True):
            place = f"step {step}, slot {record['slot']}"
            self._note(place, Claim("group sizes", len(record["texts"]), self.config.num_generations))
            for index, claim in self._claims(record, advantages, shaper):
                self._note(f"{place}, completion {index}", claim)
        shaper.update(records)
        if metrics.get("loss") is not None and (groups := token_record.read(self.run, step)):
            total = sum(share or 0.0 for group in groups.values() for each in group for share in each["loss"])
            self._note(whole, Claim("tokens' shares", metrics["loss"], total, "loss"))

        raw = [value for record in first for value in record["stages"][0]["values"] if value is not None]
        parts = defaultdict(list)
        for name, value in (item for record in first for part in record["parts"] for item in part.items()):
            if isinstance(value, int | float):
                parts[name].append(value)
        means = {"reward": plain.mean(raw) if raw else None}
        means |= {f"reward/{name}": plain.mean(values) for name, values in parts.items()}
        for name, mean in means.items() if records else ():
            self._note(whole, Claim("reward metric", metrics.get(name), mean, name, skipped=not metrics))
        for name, values in ({"reward": raw} | {name: parts[name] for name in TRENDS}).items():
            if values:
                self.series[name][step] = plain.mean(values)

    def _advantages(self, records: Sequence[Record]) -> Iterator[list[float | None]]:
        """Each group's expected advantages. None where they need the user's estimator, which is not run."""
        config, keep = self.config, self.config.zero_std == "keep"
        options = (config.zero_std_threshold, config.relative_threshold, config.divide_by_std, keep)
        used = [self._estimated_from(record) for record in records if record["fate"] == "used"]
        for record in records:
            rewards, own = record["stages"][-1]["values"], self._estimated_from(record)
            due: list[Any] = plain.advantages(rewards, *options)
            if config.advantage != "grpo" and (any(due) or (keep and len(own) > 1)):
                values: Sequence[float | None] = [None] * len(own)
                if config.advantage == "leave-one-out":
                    values = plain.leave_one_out(own)
                elif config.advantage in ("batch-std", "per-reward"):
                    values = plain.over_batch(own, used)
                each = iter(values)
                due = [0.0 if reward is None else next(each) for reward in rewards]
            weight = config.by_task("task_weight").get(record["task"], 1.0)
            yield [value and weight * value for value in due]

    def _estimated_from(self, record: Record) -> list[float]:
        """A value for each scored completion."""
        rewards = record["stages"][-1]["values"]
        if self.config.advantage != "per-reward":
            return [reward for reward in rewards if reward is not None]
        parts = [
            paid(own) for own, reward in zip(record["parts"], rewards, strict=True) if reward is not None
        ]
        functions = [[own[name] for own in parts] for name in (parts[0] if parts else ())]
        return plain.summed_z(functions, [*self.reward_weights, *[1.0] * len(functions)])

    def _claims(
        self, record: Record, advantages: Sequence[float | None], shaper: Shaper
    ) -> Iterator[tuple[int, Claim]]:
        stages = {stage["name"]: stage["values"] for stage in record["stages"]}
        due, _ = shaper.shape(record["task"], stages["raw"])
        passes = record.get("passes") or [None] * len(advantages)
        rows = zip(record["texts"], record["advantages"]["values"], advantages, passes, strict=True)
        for index, (_, recorded, advantage, measured) in enumerate(rows):
            claims = [*self.rewards(record, index)]
            claims.append(Claim("advantages", recorded, advantage, skipped=advantage is None))
            for name in sorted({*stages, *due} - {"raw"}):
                claims.append(Claim("reward stages", stages[name][index], due[name][index], name))
            if measured:
                claims += self._objective(recorded if advantage is None else advantage, measured)
            yield from ((index, claim) for claim in claims)

    def _objective(self, advantage: float, measured: Record) -> Iterator[Claim]:
        """A completion's mean objective. It follows from the recorded means only while every ratio is 1."""
        config, kl, slack = self.config, measured.get("kl", 0.0), 0.0
        if "capped_share" in measured:  # It had importance weights, so a dtype of auto was bfloat16.
            self.weight_cap = self.weight_cap or replace(config, dtype="bfloat16").weight_cap
            if (gap := measured["lag" if config.sample_ahead else "logprob_gap"]) is None:
                return
            if self.weight_cap and measured.get("importance_weight") is None:  # Older runs lack its mean.
                slack = abs(advantage) * _weight_reach(gap, self.weight_cap)
        if config.updates_per_batch > 1 or None in (measured.get("objective"), kl, measured.get("entropy")):
            return
        if config.loss == "clipped":
            surrogate = advantage * (measured.get("importance_weight") or 1.0)
        elif config.loss == "cispo" and "capped_share" not in measured:
            surrogate = advantage * measured["logp"]
        else:
            yield Claim("recorded objective", skipped=True)
            return
        due = surrogate - config.kl_penalty * kl + config.entropy_bonus * measured["entropy"]
        yield Claim("recorded objective", measured["objective"], due, slack=slack)
        # A term that is lost in the tolerance would agree under either sign.
        faint = config.kl_penalty * kl <= slack + FLOAT32 * max(1, abs(due))
        yield Claim("recorded KL sign", measured["objective"], due, skipped=faint, slack=slack)

    def _note(self, place: str, claim: Claim) -> None:
        name = claim.check
        if claim.skipped:
            self.skipped[name] += 1
            return
        self.made[name] += 1
        if not claim.holds(TOLERANCE.get(name, 1e-7)):
            self.failed[name] += 1
            found = f"{claim.part} {_worded(claim.recorded)}".strip()
            self.first.setdefault(name, f"{place} has {found} where {_worded(claim.due)} is due.")

    def rows(self) -> list[Row]:
        rows = []
        for name, (rule, function) in CHECKS.items():
            made, failed, skipped = self.made[name], self.failed[name], self.skipped[name]
            if made or skipped or name in ALWAYS:
                agree = f"{made:,} agree" if made else "none checked"
                ours = f"{failed:,} of {made:,} off" if failed else agree
                ours += f"; {skipped:,} skipped" * bool(skipped)
                verdict = MISMATCH if failed else MATCH if made else UNCHECKED
                kind = "assumption" if name in ASSUMPTIONS else "record"
                rows.append(Row(kind, name, rule, ours, function, verdict, self.first.get(name, "")))
        return rows


def _weight_reach(gap: float, cap: float) -> float:
    """How far the mean of w = min(exp(d), cap) can be from 1, given the mean of |d|, which is recorded.

    exp lies above its tangent 1 + d, and up to the cap it lies under its chord.
    """
    return gap * (cap - 1) / math.log(cap) if cap > 1 else gap + 1 - cap


def _worded(value: Any) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)[:80]
