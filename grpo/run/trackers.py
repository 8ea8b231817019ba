"""Copies of the metrics for TensorBoard and Weights & Biases. Neither is imported unless it is used.

Every start writes its copy afresh from the run's files, so a resumed run shows each step once.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from grpo.config import Config
from grpo.run import dev_record, folder
from grpo.run.history import read_metrics
from grpo.runtime.display import say
from grpo.types import RunError

Row = Mapping[str, Any]
Write = Callable[[Row, float], None]
"""Takes a step's metrics, and the time at which it ended."""


def check(config: Config) -> None:
    if config.wandb and not find_spec("wandb"):
        raise RunError(f"--wandb {config.wandb}: wandb is not installed. Run `pip install wandb`.")


class Trackers:
    """A tracker that fails is turned off with a warning. Training goes on, and metrics.jsonl is complete."""

    def __init__(self) -> None:
        self.writers: dict[str, Write] = {}

    @contextmanager
    def following(self, run: Path, config: Config) -> Iterator[None]:
        wanted: dict[str, AbstractContextManager[Write]] = {}
        if config.tensorboard:
            wanted["TensorBoard"] = _tensorboard(run / "tensorboard")
        if config.wandb:
            wanted["Weights & Biases"] = _wandb(run, config.wandb, at_once=not config.eval_every)
        with ExitStack() as stack:
            for name, tracker in wanted.items():
                with self._guarded(name):
                    self.writers[name] = tracker.__enter__()
                    stack.callback(self._close, name, tracker)
            self._catch_up(run)
            yield

    def write(self, row: Row, ended: float) -> None:
        for name, write in list(self.writers.items()):
            with self._guarded(name):
                write(row, ended)

    def _catch_up(self, run: Path) -> None:
        with self._guarded("A tracker"):
            rows = read_metrics(run / "metrics.jsonl")
            by_step = {row["step"]: row for row in rows}
            for row in dev_record.rows(run):
                by_step[row["step"]] = by_step.get(row["step"], {}) | row
            ended = time.time() - sum(row["seconds"] for row in rows)
            for _, row in sorted(by_step.items()):
                ended += row.get("seconds", 0)
                self.write(row, ended)

    def _close(self, name: str, tracker: AbstractContextManager[Write]) -> None:
        with self._guarded(name):
            tracker.__exit__(None, None, None)

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.writers.pop(name, None)
            say(f"warning: {name} will lack metrics, which are all in metrics.jsonl: {error!r}")


@contextmanager
def _tensorboard(place: Path) -> Iterator[Write]:
    """One event a step: torch's `SummaryWriter` makes one a metric, and opens the file for each."""
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    for old in place.glob("events.out.tfevents.*.glass-grpo"):
        old.unlink()
    with closing(EventFileWriter(str(place), filename_suffix=".glass-grpo")) as writer:
        # The start mark makes a TensorBoard that is already running forget the file that this replaces.
        writer.add_event(Event(wall_time=time.time(), session_log=SessionLog(status=SessionLog.START)))

        def write(row: Row, ended: float) -> None:
            values = [{"tag": name, "simple_value": value} for name, value in _measured(row).items()]
            writer.add_event(Event(wall_time=ended, step=row["step"], summary={"value": values}))
            writer.flush()

        yield write


@contextmanager
def _wandb(run: Path, project: str, *, at_once: bool) -> Iterator[Write]:
    """wandb rejects metrics for a committed step. Unless `at_once`, a step is committed by the next one."""
    import wandb

    tracked = wandb.init(
        project=project,
        name=run.resolve().name,
        dir=run,
        config=folder.describe(run)["settings"],
        settings=wandb.Settings(console="off"),  # The log quotes completions, which are not for upload.
    )
    try:
        yield lambda row, ended: tracked.log(_measured(row), step=row["step"], commit=at_once)
    finally:
        tracked.finish()


def _measured(row: Row) -> dict[str, float]:
    return {name: value for name, value in row.items() if name != "step" and isinstance(value, int | float)}
