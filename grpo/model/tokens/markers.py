"""How a model sets its reasoning apart from its answer.

The built-in rewards read one form, `<think>reasoning</think>answer`, and every other is put into it.
"""

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Markers:
    opens: str
    closes: str
    """All that stands between the reasoning and the answer."""
    direct: str = ""
    """What stands before an answer without reasoning. A model that has this gives no answer without it."""
    begins: str = ""
    ends: str = ""
    """Patterns for what else the model may write in place of `opens` and of `closes`."""

    def is_open(self, text: str) -> bool:
        """Whether the text ends inside reasoning."""
        return bool(self._begins.search(self._split(text)[2]))

    def read(self, text: str, *, opened: bool) -> tuple[str | None, str | None]:
        """(reasoning, answer), with None for what the text lacks. opened: its prompt ended in reasoning."""
        thought, closed, answer = self._split(text)
        if self._begins.search(answer) or (not closed and (opened or self.direct)):
            return self._begins.sub("", text), None
        return (self._begins.sub("", thought) if thought else None), answer

    def written(self, text: str) -> str:
        """A text with `<think>` tags, as this model would write it."""
        thought, closed, answer = text.rpartition("</think>")
        if not (closed and self.opens and self.closes):
            return self.direct + text
        opening = self.opens if "<think>" in thought else ""  # Otherwise the prompt has opened it.
        return opening + thought.replace("<think>", "").strip() + self.closes + answer.lstrip()

    def _split(self, text: str) -> tuple[str, bool, str]:
        *_, last = None, *_either(self.closes, self.direct, pattern=self.ends).finditer(text)
        return (text[: last.start()], True, text[last.end() :]) if last else ("", False, text)

    @property
    def _begins(self) -> re.Pattern[str]:
        return _either(self.opens.strip(), pattern=self.begins)


THINK = Markers("<think>", "</think>")

KNOWN = {
    "<|channel|>": Markers(  # gpt-oss
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|channel|>final<|message|>",
        ends=r"<\|channel\|>final ?(?:<\|constrain\|>)?\w*<\|message\|>",
    ),
    "to=self": Markers(  # Muse
        " to=self<|message|>",
        "<|eom|><|start|>assistant to=user<|message|>",
        " to=user<|message|>",
        ends=r"(?:^|<\|start\|>assistant)(?: ?to=user)?<\|message\|>",
    ),
    "<|content_thinking|>": Markers(  # Inkling
        "<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|content_text|>"
    ),
    "<|channel>": Markers("<|channel>thought\n", "<channel|>"),  # Gemma 4
    "[THINK]": Markers("[THINK]", "[/THINK]"),  # Magistral
    "<seed:think>": Markers("<seed:think>", "</seed:think>"),  # Seed-OSS
    "<mm:think>": Markers("<mm:think>", "</mm:think>"),  # MiniMax M3
    "<|START_THINKING|>": Markers("<|START_THINKING|>", "<|END_THINKING|>"),  # Command A
}
"""By a text that the family's chat template or added tokens hold."""


def markers_of(tokenizer: Any) -> Markers | None:
    """None where the reasoning, if there is any, is in `<think>` tags that decode as text."""
    template = str(tokenizer.chat_template)
    added = {token.content: token.special for token in tokenizer.added_tokens_decoder.values()}
    found = [markers for sign, markers in KNOWN.items() if sign in template]
    found += _declared(getattr(tokenizer, "response_template", None) or {})
    found += [THINK] * bool(added.get("<think>") or added.get("</think>"))
    found += [markers for sign, markers in KNOWN.items() if sign in added and not markers.direct]
    return found[0] if found else None


def _declared(response_template: dict[str, Any]) -> list[Markers]:
    """What the tokenizer tells transformers' `parse_response`."""
    fields = response_template.get("fields", {})
    field: Any = next((fields[name] for name in fields if re.match("think|reason|thought", name)), {})

    def pattern(field: dict[str, Any], side: str) -> str:
        given = field.get(side, [])
        texts = [given] if isinstance(given, str) else given
        return str(field.get(f"{side}_pattern") or "|".join(map(re.escape, texts)))

    begins, ends = pattern(field, "open"), pattern(field, "close")
    if not (begins and ends) or re.search(ends, "</think>\n\n"):
        return []
    if answer := pattern(fields.get("content", {}), "open"):
        ends = f"(?:{ends})(?:(?s:.*?)(?:{answer}))?|{answer}"
    return [Markers("", "", begins=begins, ends=ends)]


def _either(*texts: str, pattern: str) -> re.Pattern[str]:
    return re.compile("|".join(filter(None, [*map(re.escape, texts), pattern])))
