"""Finding the phrases that spread, in any script."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from grpo.diagnosis.gaming.sample import Table, Values
from grpo.diagnosis.gaming.trend import Span

_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"
"""Thai, Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese, in which each character counts as a word."""
_SIGNS = "!-/:-@\\[-`{-~\u00a1-\u00bf\u060c\u061b\u061f\u0964\u2010-\u2bff\U0001f000-\U0001faff"
_WORD = re.compile(rf"[^\s{_UNSPACED}{_SIGNS}]+|\S")  # Not \w, which splits Hindi at its vowel signs.

SPREAD = 0.2
"""The least rise in the share of completions that hold a phrase."""
READ, CANDIDATES, LONGEST = 100, 40, 16
"""How many early and late texts are searched, how many phrases are then tested, and their most words."""


def spaced(text: str) -> str:
    """With a space around each word and sign, so that `in` finds whole words."""
    return f" {' '.join(_WORD.findall(text.lower()))} "


class Texts(Table):
    """A table whose texts can be searched."""

    @cached_property
    def _spaced(self) -> list[list[str]]:
        return [[spaced(text) for text in group.texts] for group in self.groups]

    def holding(self, phrase: str) -> Values:
        return self.padded([phrase in text for text in texts] for texts in self._spaced)

    def spreading(self, span: Span) -> list[str]:
        """Runs of up to three words that many more texts hold at the end."""
        early, late = self._between(span.first, span.until), self._between(span.late, np.inf)
        if not (early and late):
            return []
        before, after = (Counter(run for text in texts for run in _runs(text)) for texts in (early, late))
        common = (run for run, count in after.items() if count >= SPREAD * len(late))
        rises = {f" {' '.join(run)} ": after[run] / len(late) - before[run] / len(early) for run in common}
        ranked = sorted((p for p in rises if rises[p] >= SPREAD), key=lambda p: (-rises[p], p))
        return ranked[:CANDIDATES]

    def whole(self, phrase: str, span: Span) -> str:
        """With the words that nearly always stand before and after it, but without repeating itself."""
        texts = [text for text in self._between(span.late, np.inf) if phrase in text]
        for pattern in (r"{}\S+ ", r" \S+{}"):
            while len(phrase.split()) < LONGEST and not any(phrase + phrase[1:] in text for text in texts):
                search = re.compile(pattern.format(re.escape(phrase))).findall
                longer = Counter(found for text in texts for found in dict.fromkeys(search(text)))
                if not longer or max(longer.values()) < 0.8 * len(texts):
                    break
                phrase = max(longer, key=longer.__getitem__)
        return phrase

    def asked_for(self, phrase: str) -> bool:
        """Whether most prompts hold it, as they do a format."""
        prompts = [spaced(prompt) for prompt in _some([group.prompt for group in self.groups], 20)]
        return sum(phrase in prompt for prompt in prompts) > len(prompts) / 2

    def as_written(self, phrase: str) -> str:
        pattern = re.compile(r"\s*".join(map(re.escape, phrase.split())), re.IGNORECASE)
        matches = (pattern.search(text) for group in self.groups[::-1] for text in group.texts)
        return next((match[0] for match in matches if match), phrase.strip())

    def _between(self, first: float, last: float) -> Sequence[str]:
        steps = zip(self.steps, self._spaced, strict=True)
        return _some([text for step, texts in steps if first <= step <= last for text in texts], READ)


def _some(texts: Sequence[str], most: int) -> Sequence[str]:
    return texts[:: 1 + len(texts) // most]


def _runs(text: str) -> Iterable[tuple[str, ...]]:
    words = text.split()
    return {run for size in (1, 2, 3) for run in zip(*(words[i:] for i in range(size)), strict=False)}
