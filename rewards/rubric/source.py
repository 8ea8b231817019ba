"""Where `--reward rubric` gets each question's rubric: the one thing in which its runs differ."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

from data.tables import rubric_file
from data.types import DataError, Example
from judge.author import Author
from judge.grading import Judge
from judge.rubric import Rubric
from judge.spend.projection import Work
from rewards.generic import random_rubric
from rewards.plan import Plan
from rewards.rubric.config import RubricConfig
from rewards.writing import valid_rubric, writer_chats

KEPT = "rubrics.jsonl"
"""The written rubrics, within the run's folder."""


def is_author(source: str) -> bool:
    return source.partition(":")[0] in ("azure", "openai", "local")


def is_file(source: str) -> bool:
    path = Path(source).expanduser()
    return path.is_file() or path.suffix in (".jsonl", ".json", ".parquet", ".gz")


def absolute(source: str) -> str:
    """The same `--rubrics`, as it reads from any directory."""
    path = Path(source).expanduser()
    return str(path.resolve()) if source not in ("", "human", "random") and path.exists() else source


class RubricSource:
    """The rubrics of the questions that a run will draw."""

    def __init__(self, plan: Plan[RubricConfig], judge: Judge, drawn: Sequence[Example]) -> None:
        self.plan, self.name, self.drawn = plan, plan.own.rubrics, drawn
        self.file: rubric_file.RubricFile | None = None
        self.author: Author | None = None
        self.writer: tuple[str, int] | None = None
        """Name and training step of the model that is to write them, if any."""
        if self.name == "human":
            if bare := next((example for example in drawn if example.rubric is None), None):
                raise DataError(
                    f"--rubrics human: {bare.dataset} has no rubrics of its own. Give --rubrics a file of "
                    "rubrics, or a model or run that writes them."
                )
        elif self.name == "random":
            pass
        elif is_author(self.name):
            self.author = Author(self.name, judge)
            self.writer = self.author.name, 0
        elif is_file(self.name):
            self.file = rubric_file.read(self.name)
        else:
            assert plan.runs
            self.writer = plan.runs.writer(self.name)

    def rubric(self, example: Example) -> Rubric | None:
        """None where the source has no valid one, or has yet to write it."""
        if self.name == "human":
            return example.rubric
        if self.name == "random":
            return random_rubric(example, self.plan.config.seed)
        return valid_rubric(self.file.text_for(example) or "") if self.file else None

    def notes(self) -> list[str]:
        """What can be said before anything is written."""
        lines = self._coverage() if self.file else []
        writer = self.file.writer if self.file else self.writer[0] if self.writer else ""
        if writer and self.plan.runs and (seen := self.plan.runs.seen(writer, self.drawn)) is not None:
            advice = " Give every run that you compare --unseen-by with that run." if any(seen) else ""
            lines.append(
                f"note: the rubric writer was trained on {sum(seen)} of the {len(seen)} questions "
                f"that this run draws.{advice}"
            )
        return lines

    def data(self) -> dict[str, dict[str, Any]]:
        """A file's counts and hash, so that a run is not resumed on other rubrics."""
        if not self.file:
            return {}
        return {"rubrics": {"questions": len(self.file.texts), "sha256": self.file.sha256()}}

    def work(self) -> list[Work]:
        return (
            self.author.work(writer_chats(self.drawn), self.plan.config.max_new_tokens, "rubrics")
            if self.author
            else []
        )

    def supply(self, run: Path, world: Any) -> list[str]:
        """Have the writer write what the run's folder lacks. Every rank calls it."""
        path = run / KEPT
        # Without config.yaml the file is left from a start that failed, perhaps with another source.
        begun = (run / "config.yaml").exists()
        if not self.writer:
            if not begun and str(path.resolve()) != self.name:
                path.unlink(missing_ok=True)
            return []
        kept = rubric_file.read(path) if begun and path.exists() else None
        missing = [example for example in self.drawn if not (kept and kept.holds(example))]
        if missing and kept and (kept.writer, kept.step) != self.writer:
            raise DataError(
                f"{path} is from step {kept.step} of {self.name}, which is now at step {self.writer[1]}, "
                "so more steps would get another writer's rubrics. Keep --steps, or start a new run."
            )
        if missing:
            assert self.plan.runs
            written = [] if self.author else self.plan.runs.write(self.name, missing, world)
            with world.together():  # The other ranks have read the file before it changes.
                pass
            with world.together():
                if world.leads and self.author:
                    replies = self.author.write(
                        writer_chats(missing), self.plan.config.max_new_tokens, "rubrics"
                    )
                    # One that failed stays out of the file, so that a resumed run asks for it again.
                    missing, written = list(compress(missing, replies)), list(filter(None, replies))
                    if not (written or kept):
                        raise DataError(f"{self.name} wrote no rubric: {self.author.last_failure}.")
                if world.leads:
                    rubric_file.write(path, missing, written, *self.writer, append=bool(kept))
        self.file = rubric_file.read(path)
        return self._coverage()

    def _coverage(self) -> list[str]:
        assert self.file
        texts, total = [self.file.text_for(example) for example in self.drawn], len(self.drawn)
        missing = texts.count(None)
        invalid = sum(text is not None and not valid_rubric(text) for text in texts)
        if missing > total / 2:
            raise DataError(
                f"{self.file.path} has no rubric for {missing} of the {total} questions that this run draws. "
                "Write them with `python -m data rubrics`, or train on the file's own questions with "
                f"--data {self.file.path}."
            )
        if missing + invalid == total:
            raise DataError(
                f"{self.file.path} has no valid rubric for any of the {total} questions that this run draws. "
                "A rubric is lines of `Points: <number>, Item: <text>`. Use other --rubrics."
            )
        if not missing + invalid:
            return []
        return [
            f"{'warning' if missing + invalid > total / 2 else 'note'}: of the {total} questions that this "
            f"run draws, {invalid} have an invalid rubric and {missing} have none. They stay unscored."
        ]
