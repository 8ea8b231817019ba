"""What planned work will take in calls, tokens, dollars and hours. It needs no key and no weights.

Tokens are estimated from characters, and retries are left out. docs/judge.md lists the assumptions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from judge.backends.messages import conversation
from judge.cache import Cache
from judge.calls import keys_for, parts_of
from judge.spend import costs
from judge.spend.account import Account
from judge.spend.costs import Chat, Usage, chat_tokens, tokens_in
from judge.spend.prices import gpt_version
from judge.spend.tally import Projection, Tally
from judge.types import Backend, JudgeConfig

_FRAME = chat_tokens(conversation("", [], []))
_LABEL = 5
"""Tokens for the label and quotes around an answer or item."""


def typical_text(tokens: int) -> str:
    """A placeholder of about `tokens` tokens, for a text that is not yet generated."""
    return ("words " * tokens)[: int(tokens * costs.LETTERS_A_TOKEN)]


TYPICAL_ITEMS = (typical_text(25),) * 6
"""A rubric that is not yet written: a guess at what a model makes of 10 points."""


@dataclass(frozen=True, kw_only=True)
class Work:
    """Planned work: a grading, or a text that `writer` is to write."""

    purpose: str
    question: str = ""
    answers: tuple[str, ...] = ()
    items: tuple[str, ...] = ()
    repeats: int = 1
    rubrics: int = 1
    """How many rubrics like `items` share this question and these answers, and so a prefix."""
    known: bool = False
    """The texts are the real ones, so cached or repeated work costs nothing."""
    warmed: bool = False
    """`Judge.warm` is called first."""
    writer: str = ""
    usage: Usage = field(default=Usage(0, 0))

    @classmethod
    def grading(cls, question: str, answers: Sequence[str], items: Sequence[str], **rest: Any) -> "Work":
        return cls(question=question, answers=tuple(answers), items=tuple(items), **rest)

    @classmethod
    def writing(cls, name: str, messages: Chat, tokens: int, *, purpose: str) -> "Work":
        return cls(purpose=purpose, writer=name, usage=Usage(chat_tokens(messages), tokens))


def project(works: Iterable[Work], judge: str, backend: Backend, account: Account) -> Projection:
    config, seen = account.config, set()
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    unpriced: defaultdict[str, set[str]] = defaultdict(set)
    reasons = gpt_version(account.model(judge)) >= (5, 5)  # Without being asked to.
    assumed = replace(config, judge_effort=config.judge_effort or "medium" * reasons)
    cache = Cache(config.cache_dir)
    with cache.lookups() if cache.path.exists() else nullcontext() as holds:
        for work in works:
            if work.known:
                if work in seen:
                    continue
                seen.add(work)
            tally, name = tallies[work.purpose], work.writer or judge
            if name.startswith("local:"):
                tally.calls += work.rubrics
                tally.local_calls += work.rubrics
                continue
            prices = account.prices(name)
            writing = [(1, work.usage, work.usage.output)]
            for calls, each, limit in writing if work.writer else _calls(work, assumed, backend, holds):
                tally.add(calls, each, limit, prices)
                if not prices:
                    unpriced[work.purpose].add(name)
    return Projection(config, dict(tallies), dict(unpriced))


def _calls(
    work: Work, config: JudgeConfig, backend: Backend, holds: Callable[[str], bool] | None
) -> Iterator[tuple[int, Usage, int]]:
    """A grading's unpaid calls: how many, the usage of each, and the limit on its reply."""
    if not (work.answers and work.items and work.rubrics):
        return
    singly = config.judge_mode == "criterion"
    groups = [(answer,) for answer in work.answers] if singly else [work.answers]
    items, parts = (1, len(work.items)) if singly else (len(work.items), 1)
    rest = round((tokens_in(*work.items) + _LABEL * len(work.items)) / parts)
    paid = _paid(work, backend, holds, singly) if work.known and holds else Counter()
    for place, answers in enumerate(groups):
        prefix = _FRAME + tokens_in(work.question, *answers) + _LABEL * len(answers)
        prefix += costs.schema_tokens(len(answers)) if config.judge_schema else 0
        cached = prefix - prefix % costs.PREFIX_BLOCK if prefix >= costs.SHORTEST_PREFIX else 0
        output = costs.reply_tokens(len(answers), items, config.judge_effort)
        limit = config.reply_limit(len(answers) * items)
        unpaid = [work.rubrics * parts - paid[place, repeat] for repeat in range(work.repeats)]
        leaders = sum(map(bool, unpaid))
        if work.warmed and prefix >= costs.WORTH_LEADING:
            leaders -= bool(unpaid[0])
            yield 1, Usage(prefix + _LABEL, costs.reply_tokens(len(answers), 1, "")), costs.SHORT_REPLY
        if leaders:
            yield leaders, Usage(prefix + rest, output), limit
        if followers := sum(unpaid) - leaders:
            yield followers, Usage(prefix + rest, output, cached), limit


def _paid(
    work: Work, backend: Backend, holds: Callable[[str], bool], singly: bool
) -> Counter[tuple[int, int]]:
    """How many calls the cache holds, for each prefix and repeat."""
    paid: Counter[tuple[int, int]] = Counter()
    for repeat in range(work.repeats):
        sizes, gold = (work.question, work.answers, len(work.items)), work.purpose == "gold"
        for part in parts_of(*sizes, repeat, singly=singly, as_gold=gold):
            request = part.request(backend, work.question, work.answers, work.items)
            if any(map(holds, keys_for(backend, request, work.purpose, repeat))):
                paid[part.answers[0] if singly else 0, repeat] += 1
    return paid
