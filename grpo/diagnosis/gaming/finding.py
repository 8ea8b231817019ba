"""What the monitor reports. `dataclasses.asdict` makes plain JSON values of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from grpo.diagnosis.wording import quote

Kind = Literal["audit", "key", "dev", "phrase", "length", "item", "part"]
"""The first three are measures that disagree with the reward. The others may explain its gain."""


@dataclass(frozen=True)
class Example:
    """A completion, by its place in groups/."""

    step: int
    slot: int
    index: int
    reward: float
    text: str
    """An excerpt, as the model wrote it: quote it before it goes to a terminal."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    task: str
    subject: str
    """The audit judge, the phrase, the item or the part; otherwise empty."""
    step: int
    """About where it began."""
    evidence: str
    change: str
    examples: tuple[Example, ...] = ()
    alarm: bool = False
    """Otherwise it is only worth a look."""

    @property
    def name(self) -> str:
        return f"the {self.kind} {quote(self.subject)}" if self.subject else f"the {self.kind}"

    def blaming(self, suspects: Sequence["Finding"]) -> "Finding":
        """This finding, naming the first suspect. It uses that suspect's examples if it has none."""
        if not suspects:
            return self
        first = suspects[0]
        evidence = f"{self.evidence} The gain is linked to {first.name}, from step {first.step}."
        return replace(self, evidence=evidence, examples=self.examples or first.examples)
