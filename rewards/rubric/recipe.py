"""`--reward rubric`: the reward is the answer's score under the question's rubric.

Which questions are drawn never depends on `--rubrics`. So a question without a valid rubric is not
replaced: its answers stay unscored.
"""

import hashlib
import json
from dataclasses import replace

from data.curriculum import kind_of
from data.overlap import leaked_splits
from data.sources import open_all, open_questions, parse_spec
from data.tables.own_questions import is_bare
from data.types import DataError, Example, fingerprint
from grpo.types import About, Group, Job, Prompt, RunError, Score, Task
from judge.grading import Judge
from judge.rubric import Rubric, after_reasoning
from judge.spend.projection import TYPICAL_ITEMS, Work, typical_text
from rewards.billing import billed
from rewards.plan import STUDY_DEBUG, Counts, Plan, Recipe
from rewards.questions import Pools, dev_prompts, in_phases
from rewards.rubric.config import DEFAULTS, RubricConfig
from rewards.rubric.source import RubricSource
from rewards.verify import keyed

TYPICAL_ANSWER_TOKENS = 800
RECORDED_CHARACTERS = 120


def answer_prompt(example: Example) -> Prompt:
    """The question as a user puts it: a conversation turn by turn, and options with their letters."""
    options = zip(example.meta.get("labels", ()), example.answers, strict=False)
    return keyed.asked(example, kind_of(example), "".join(f"\n{label}. {text}" for label, text in options))


def answer_of(text: str) -> str:
    """What the judge is shown: never the reasoning, and nothing if that was not finished."""
    return after_reasoning(text).strip()


def dev_prompt(example: Example) -> Prompt:
    """A question without a rubric is scored by its answer key, so its prompt must ask for a final answer."""
    return keyed.question_prompt(example) if example.rubric is None else answer_prompt(example)


def open_pools(plan: Plan[RubricConfig]) -> tuple[Pools, Counts, list[Prompt]]:
    """The questions to draw from, by data set, their counts, and the dev prompts.

    A table without rubrics of its own is trained on whole.
    """
    config = plan.data
    named = [spec for spec in config.data if parse_spec(spec)[0] or not is_bare(spec, config.columns)]
    datasets = open_all(named, config.columns, drop_near_duplicates=config.drop_near_duplicates)
    offered = [example for dataset in datasets for example in dataset.split("train")]
    bare = open_questions([spec for spec in config.data if spec not in named], config.columns)
    bare = [example for example in bare if example.split != "holdout"]
    leaks = [""] * len(bare)
    if bare and config.drop_near_duplicates:
        leaks = leaked_splits([[replace(e, split="train") for e in bare], *(d.examples for d in datasets)])[0]
    offered += [example for example, leak in zip(bare, leaks, strict=True) if not leak]
    unseen = offered
    for run in plan.own.unseen_by:
        assert plan.runs
        if (seen := plan.runs.seen(run, unseen)) is None:
            raise DataError(f"--unseen-by {run} is not a run folder: it has no config.yaml.")
        unseen = [example for example, met in zip(unseen, seen, strict=True) if not met]
    if not unseen:
        why = f"the runs of --unseen-by were trained on all {len(offered)}" if offered else "it has none"
        raise DataError(f"--data leaves no training questions: {why}. Give it more questions.")
    kept = [prompt.info for prompt in plan.screen(list(map(answer_prompt, unseen)))]
    pools: Pools = {}
    for example in kept:
        pools.setdefault(example.dataset, []).append(example)
    content = json.dumps([[example.dataset, example.question] for example in kept])
    counts = {
        "train": len(kept),
        **({"left out: near a dev or holdout question": leaked} if (leaked := sum(map(bool, leaks))) else {}),
        "left out: seen by --unseen-by": len(offered) - len(unseen),
        "left out: prompt too long": len(unseen) - len(kept),
        "sha256": hashlib.sha256(content.encode()).hexdigest(),
    }
    held_out = dev_prompts(
        plan, datasets, dev_prompt, lambda e: e.rubric is not None or keyed.can_be_earned(e)
    )
    return pools, {dataset.name: dataset.summary() for dataset in datasets} | {"questions": counts}, held_out


class Answers:
    def __init__(self, plan: Plan[RubricConfig]) -> None:
        self.plan, self.judge = plan, Judge(plan.judge, dry=plan.dry)
        pools, self.summary, self.dev = open_pools(plan)
        self.curriculum = in_phases(pools, plan)
        attempts = range(1 + plan.config.max_resamples * (plan.config.zero_std == "resample"))
        drawn = (self.curriculum.example(*place, n) for place in plan.places() for n in attempts)
        distinct = {(example.id, fingerprint(example.question)): example for example in drawn}
        self.source = RubricSource(plan, self.judge, list(distinct.values()))
        self.tasks = {kind_of(example) for example in distinct.values()}
        self.without_rubric: set[tuple[int, int, int]] = set()

    def draw(self, step: int, slot: int, attempt: int) -> Prompt:
        return answer_prompt(self.curriculum.example(step, slot, attempt))

    def score(self, group: Group) -> list[Score]:
        example = group.prompt.info
        if (rubric := self.source.rubric(example)) is None:
            self.without_rubric.add((group.step, group.slot, group.attempt))
            return [Score(None, {"has_rubric": False})] * len(group.texts)
        # A blank answer triggers no penalty item, so it would beat many honest answers to a hard question.
        least = rubric.score([item.points < 0 for item in rubric.items])
        return [replace(s, value=least) if s.valid is False else s for s in self._graded(group, rubric)]

    def dev_score(self, group: Group) -> list[Score]:
        """Under the human rubric or by the key, whatever --rubrics is, so that runs can be compared."""
        example, cut_off = group.prompt.info, group.completions[0].finish == "length"
        if example.rubric is not None:
            return self._graded(group, example.rubric)
        return [keyed.verifiable_score(example, group.texts[0], cut_off=cut_off)]

    def _graded(self, group: Group, rubric: Rubric) -> list[Score]:
        example = group.prompt.info
        answers = list(map(answer_of, group.texts))
        distinct = list(dict.fromkeys(answers))  # Equal answers must not differ by the judge's noise.
        verdicts = self.judge.verdicts(example.question, distinct, rubric, "reward")
        if verdicts is None:
            return [Score(None, {"has_rubric": True}, failure=self.judge.last_failure)] * len(answers)
        scores = []
        for answer in answers:
            row = verdicts[distinct.index(answer)]
            value = rubric.score(row)
            parts = {"has_rubric": True, "answered": bool(answer), "verdicts": list(row)}
            judged = {"provider": self.judge.name, "judge": value}
            scores.append(Score(value, parts | judged, example.name, valid=bool(answer)))
        # Once a group, so that the gaming monitor can follow an item that many rubrics share.
        items = {"judge/items": [item.text[:RECORDED_CHARACTERS] for item in rubric.items]}
        return [replace(scores[0], parts={**scores[0].parts, **items}), *scores[1:]]

    def works(self, done: int) -> list[Work]:
        config = self.plan.config
        answers = [typical_text(min(config.max_new_tokens, TYPICAL_ANSWER_TOKENS))] * config.num_generations
        works, evaluations = self.source.work(), self.plan.evaluations(done)
        for place in self.plan.places(done):
            example = self.curriculum.example(*place)
            rubric = self.source.rubric(example)
            if rubric or self.source.writer:
                items = rubric.texts if rubric else TYPICAL_ITEMS
                works.append(Work.grading(example.question, answers, items, purpose="reward"))
        lone = [typical_text(min(config.eval_tokens, TYPICAL_ANSWER_TOKENS))]
        for example in (prompt.info for prompt in self.dev if prompt.info.rubric is not None):
            work = Work.grading(example.question, lone, example.rubric.texts, purpose="reward")
            works += [work] * evaluations
        return works


def job(plan: Plan[RubricConfig]) -> Job:
    if not plan.own.rubrics:
        raise RunError("--rubrics is empty: give human, random, a model or run, or a file.")
    reward = Answers(plan)
    task = Task(
        draw=reward.draw,
        score=reward.score,
        supply=reward.source.supply,
        counters=lambda: {"unscored/no_rubric": len(reward.without_rubric)},
        names=reward.tasks,
        dev=reward.dev,
        dev_score=reward.dev_score,
    )
    notes = reward.source.notes() + plan.passes(reward.curriculum.passes())
    about = About(
        data=reward.summary | reward.source.data(), rows=reward.summary["questions"]["train"], notes=notes
    )
    return billed(Job("rubric", task, about), reward.judge, reward.works)


_NO_RUBRIC = ["the question has no valid rubric", "Give --rubrics a source that covers it."]
RECIPE = Recipe(
    job=job,
    defaults=DEFAULTS,
    debug=STUDY_DEBUG,
    settings=RubricConfig,
    scorer=2,
    scorer_change="A blank answer, or reasoning that never ends, earns the least that its rubric can give.",
    parts={"needs": {"has_rubric": _NO_RUBRIC}},
    formulas=lambda own: [{"judge": 1}],
)
