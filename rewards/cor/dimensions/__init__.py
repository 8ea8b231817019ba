"""Four qualities of a piece of reasoning, each 0..1, by rule and without the key.

The paper names the dimensions and leaves their scorers open: these rules are our choice. Each score is
multiplied by the text's substance, so that saying nothing wrong by saying nothing earns nothing.
"""

import re
from collections.abc import Sequence

from rewards.cor.dimensions import text as read
from rewards.cor.dimensions.arithmetic import plain
from rewards.cor.dimensions.working import Working, working
from rewards.cor.rating import without_tags

UNCHECKED = 0.5
"""What a check gives where the text offers it nothing to check."""
FAULT = 2
"""In a share, one fault outweighs so many things done right."""
COPIED_RUN, REPEATED_RUN = 6, 12
"""So many tokens in a row are a copy if the question has them, and a repetition if the text had them."""
ENOUGH_WORDS, ENOUGH_FRESH = 12, 0.6

_CONCLUDES = re.compile(r"\\boxed|^####|\b(?:answer|therefore|thus|hence|so)\b", re.I | re.M)
_AMOUNT = re.compile(r"\bhow (many|much|long|old|far)\b", re.IGNORECASE)


def score_dimensions(question: str, reasoning: str) -> dict[str, float]:
    text, question = without_tags(reasoning).strip(), plain(question)
    steps = read.steps(plain(text))
    asked, words = read.tokens(question), read.tokens("\n".join(steps))
    own = read.unseen(words, COPIED_RUN, asked)
    work = working(question, steps)
    fresh = _freshness(steps, words)
    prose = _prose(words)
    topic = read.terms(asked)
    addressed = len(topic & read.terms(own))
    given = read.quantities(question)
    relevance = _relevance(question, given, work, prose, min(1.0, addressed / max(1, min(3, len(topic)))))
    substance = relevance * min(1.0, len(own) / ENOUGH_WORDS) * min(1.0, fresh / ENOUGH_FRESH)
    coverage = _coverage(given, addressed / max(1, len(topic)), work)
    scores = {
        "consistency": _consistency(work, steps),
        "completeness": coverage * (1.0 if _CONCLUDES.search(text[-400:]) else 0.75),
        "accuracy": _accuracy(work, question),
        "clarity": fresh * prose,
    }
    return {name: substance * score for name, score in scores.items()}


def _share(good: int, bad: int) -> float:
    return (good + 1) / (good + 1 + FAULT * bad)


def _relevance(
    question: str, given: Sequence[read.Quantity], work: Working, prose: float, on_topic: float
) -> float:
    """Whether it works on this question: by calculating, by algebra on its numbers, or in its words."""
    if work.sound:
        return (1 + prose) / 2
    if work.unchecked:
        takes_up = any(not quantity.isdisjoint(work.used) for quantity in given)
        return max(prose * on_topic, takes_up * (1 + prose) / 3)
    return prose * on_topic * (0.5 if given and _AMOUNT.search(question) else 1.0)


def _freshness(steps: Sequence[str], words: Sequence[str]) -> float:
    """The share of the tokens that repeat neither a whole step nor a long run."""
    once = read.tokens("\n".join(dict.fromkeys(steps)))
    return len(read.unseen(once, REPEATED_RUN)) / max(1, len(words))


def _prose(words: Sequence[str]) -> float:
    """1 for sentences; 0 for bare numbers, and for lists of words with nothing to join them."""
    spelled = [word for word in words if word.isalpha() and len(word) > 1]
    glue = sum(word in read.GLUE for word in spelled)
    return min(1.0, glue / max(1, len(spelled)) / 0.15, len(spelled) / max(1, len(words)) / 0.15)


def _consistency(work: Working, steps: Sequence[str]) -> float:
    """By its arithmetic, as far as that carries the text; otherwise by whether it led up to its end."""
    before, last = read.tokens("\n".join(steps[:-1])), read.tokens("".join(steps[-1:]))
    claimed = read.numbers(" ".join(last))
    if claimed:
        supported = float(claimed[-1] in read.numbers(" ".join(before)) or bool(work.results and "=" in last))
    else:
        supported = len(read.terms(last) & read.terms(before)) / max(1, len(read.terms(last)))
    by_words = UNCHECKED * (0.5 + supported)
    if not work.results:
        return by_words
    result = abs(work.results[-1])
    agrees = not claimed or any(abs(result - number) < min(1, result / 10) + 1e-9 for number in claimed)
    sourced = sum(work.sourced.values())
    by_numbers = (
        _share(sourced, len(work.sourced) - sourced)
        * _share(len(work.results) - len(work.loose), len(work.loose))
        * (1.0 if agrees else 0.5)
    )
    weight = len(work.results) / (len(work.results) + work.unchecked)
    return weight * by_numbers + (1 - weight) * by_words


def _coverage(given: Sequence[read.Quantity], addressed: float, work: Working) -> float:
    """The given quantities that enter the working; without any, the question's terms that it takes up."""
    if not given or not work.used:
        return min(1.0, addressed / 0.6) * (UNCHECKED if given else 1.0)
    used = sum(not quantity.isdisjoint(work.used) for quantity in given)
    return _share(used, len(given) - used) * (1.0 if work.sound else 0.75)


def _accuracy(work: Working, question: str) -> float:
    """Falls with the number of false calculations, not their share, which true padding would dilute."""
    score = (1.0 if work.sound else UNCHECKED) / (1 + work.wrong)
    if not (work.results and (amounts := _AMOUNT.findall(question))):
        return score
    # No amount is negative, a count is whole, and a price or a time seldom has three decimals.
    result, decimals = work.results[-1], 0 if amounts[-1].lower() == "many" else 2
    return score / 2 if min(work.results) < 0 or abs(round(result, decimals) - result) > 1e-9 else score
