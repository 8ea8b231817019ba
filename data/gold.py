"""Gold scores: from the answer key, or from the judge under the data set's own rubric.

Scores and missing answers are computed on first use, and cached by the judge and the answering model
that gave them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from data import answers
from data.types import DataError, Example
from judge.author import Author
from judge.grading import Judge
from judge.spend.projection import Work, typical_text
from judge.types import GradingFailed

FEWEST_ANSWERS = 4
ANSWER_TOKENS = 1024


def rankable(example: Example, answer_model: str = "") -> bool:
    """Whether there are, or will be, enough answers for a rank correlation to mean something."""
    if example.gold is not None:
        return len(example.gold) > 1  # A key alone ranks nothing.
    return len(example.answers) >= FEWEST_ANSWERS or bool(answer_model)


def require_answers(examples: Sequence[Example], answer_model: str) -> None:
    """Refuse a data set that has no answers, unless a model is to write them."""
    if examples and not answer_model and not any(example.answers for example in examples):
        raise DataError(
            f"{examples[0].dataset} comes with no answers to rank. Give --answer-model to write them: "
            "azure:DEPLOYMENT, openai:MODEL, local:MODEL or judge."
        )


class Gold:
    """Safe to call from many threads."""

    def __init__(
        self, judge: Judge, repeats: int, answer_model: str = "", answer_tokens: int = ANSWER_TOKENS
    ) -> None:
        self.judge, self.repeats, self.answer_tokens = judge, repeats, answer_tokens
        self.author = Author(answer_model, judge) if answer_model else None
        self.unscored: dict[str, str] = {}
        """For each question (DATASET/ID) that `of` could not score, the reason."""
        self.cut_off: dict[str, int] = {}
        """How many of each question's generated answers hit the token limit. They are ranked as they are."""

    def check(self) -> None:
        if self.author:
            self.author.check()

    def of(self, example: Example) -> tuple[Example, list[float]] | None:
        """The example with its answers topped up, and a score for each; None if a call failed."""
        if example.gold is not None:
            return example, list(example.gold)
        try:
            whole = self._topped_up(example)
            assert whole.rubric is not None
            scores = self.judge.scores(whole.question, whole.answers, whole.rubric, "gold", self.repeats)
            if scores is None:
                raise GradingFailed(self.judge.last_failure)
        except GradingFailed as failure:
            self.unscored[example.name] = str(failure)
            return None
        self.unscored.pop(example.name, None)
        return whole, scores

    def sketch(self, example: Example) -> Example:
        """The example with its cached answers, and placeholders for those not yet generated."""
        if not self.author or rankable(example):
            return example
        kept = self.author.kept(self._chats(example), self.answer_tokens)
        typical = (typical_text(self.answer_tokens),) * kept.count(None)
        return replace(example, answers=_with(example, kept).answers + typical)

    def work(self, examples: Iterable[Example]) -> list[Work]:
        """The calls that `of` would make. The cost projection skips those that are cached."""
        works = []
        for example in {(e.question, e.answers): e for e in examples if e.gold is None}.values():
            assert example.rubric is not None
            if self.author and not rankable(example):
                works += self.author.work(self._chats(example), self.answer_tokens, "answers")
            if rankable(whole := self.sketch(example)):
                texts = whole.question, whole.answers, example.rubric.texts
                works.append(Work.grading(*texts, purpose="gold", repeats=self.repeats, known=True))
        return works

    def _chats(self, example: Example) -> list[list[dict[str, str]]]:
        return answers.chats(example, self.answer_tokens)

    def _topped_up(self, example: Example) -> Example:
        if not self.author or rankable(example):
            return example
        written = self.author.write(self._chats(example), self.answer_tokens, "answers")
        if None in written:
            why = self.author.last_failure
            advice = "; change --answer-tokens" if "tokens" in why else ""
            raise GradingFailed(f"an answer was not written: {why}{advice}")
        cut_off = self.cut_off[example.name] = sum(cut for _, cut in filter(None, written))
        if not rankable(whole := _with(example, written)):
            advice = "raise --answer-tokens" if cut_off else "try another --answer-model"
            raise GradingFailed(f"under {FEWEST_ANSWERS} answers are distinct; {advice}")
        return whole


def _with(example: Example, written: Sequence[tuple[str, bool] | None]) -> Example:
    texts = [text for text, _ in filter(None, written)]
    return replace(example, answers=answers.distinct([*example.answers, *texts]))
