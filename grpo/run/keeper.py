"""A run under way: it resumes, records each step, and keeps the folder in step with the weights."""

import signal
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol

from grpo import report
from grpo.diagnosis.diagnose import explain
from grpo.diagnosis.hints import Hints
from grpo.diagnosis.watch import Announcer, Watch
from grpo.learner import Learned, Learner
from grpo.model.tokens import Codec
from grpo.run import checkpoint, dev, dev_record, ending, folder, record, token_record, trackers
from grpo.run.record import Record
from grpo.runtime import stopping
from grpo.runtime.clock import explaining_memory
from grpo.runtime.display import StepDisplay, say, show_group
from grpo.runtime.world import is_on_all_ranks, on_all_ranks
from grpo.shaping import Shaper
from grpo.types import Job, Prompt

NOT_FINITE = 5, "the gradient was not finite. Start again with a lower --lr, or with --dtype float32"
EMPTY = 20, "every completion was unscored, dropped or masked. For the cause, run eval.py why"
"""After how many steps in a row without an update a run stops, and what it says."""


class Source(Protocol):
    """What a run needs from the source of its groups. `Rollouts` documents each member."""

    how: str
    restored: Sequence[Mapping[str, Any]]

    def to_save(self) -> list[dict[str, Any]]: ...
    def settle(self) -> None: ...
    def evaluate(self, step: int, prompts: dict[int, Prompt]) -> list[Record]: ...
    def close(self, *, wait: bool) -> None: ...


class Run:
    def __init__(
        self, path: Path, job: Job, codec: Codec, learner: Learner, shaper: Shaper, source: Source
    ) -> None:
        """Loads the last checkpoint if there is one, and opens the records."""
        self.path, self.job, self.codec = path, job, codec
        self.learner, self.shaper, self.source = learner, shaper, source
        self.config, self.world = config, world = codec.config, learner.world
        saved = world.gather(folder.checkpoints(path))[0]
        self.first = self.saved = self.tried = self.finished = max(saved, default=0)
        """The steps that this process began after, last saved, last tried to save, and last recorded."""
        self.ahead: list[Any] = []
        """The completions that were sampled ahead when `finished` was recorded."""
        if saved:
            shaper.state.update(checkpoint.load(learner, saved[self.saved]))
            source.restored = self.ahead = checkpoint.load_ahead(saved[self.saved], world)
        self._rewind()
        self._announce()
        due = dev_record.due(config, path, self.saved) if world.leads else []
        self.evaluations = world.gather(due)[0]
        self.hints = Hints.read(vars(job.about))
        self.trackers, self.watch = trackers.Trackers(), Watch(self.hints)
        self.announcer = Announcer(path)
        self.display = StepDisplay(self.saved, config.steps, visible=world.leads)
        self.spell = token_record.Speller(codec.tokenizer)
        self.skipped: Counter[str] = Counter()
        self.counted: Counter[str] = Counter()
        """The task's counters when they last went into the metrics."""

    @contextmanager
    def boundary(self) -> Iterator[None]:
        """Around the loop. However it ends, what can be saved is saved, and the report is written."""
        with stopping.listening(self.world):
            with ExitStack() as stack:
                stack.push(self._end_calls)
                if self.world.leads:
                    stack.callback(self._write_report)
                    stack.callback(self.announcer.closing)
                    stack.callback(self._say_best)
                    stack.enter_context(self.trackers.following(self.path, self.config))
                stack.push(self._note_end)
                try:
                    with self.display.bar:
                        yield
                except stopping.Stopped as stop:
                    ending.write(self.path, "stopped", f"it got {signal.Signals(stop.args[0]).name}")
                    self._stop()
                except Exception as error:
                    ending.write_error(self.path, error)  # Before the save, which a kill may cut short.
                    # Saving is a collective, and needs the weights of a finished step.
                    shared = self.world.size == 1 or is_on_all_ranks(error)
                    if shared and self.learner.changed_in <= self.finished:
                        self._stop()
                    raise
                else:
                    self._finish()
            stopping.check(self.world)  # Only now: when one rank exits, torchrun ends the others.

    def steps(self) -> Iterator[int]:
        self._evaluate(self.first)
        for step in range(self.first + 1, self.config.steps + 1):
            stopping.check(self.world)
            self.learner.clock.restart()
            yield step
            self._evaluate(step)
            if self.world.leads and step < self.config.steps:
                self.announcer.after(step)

    def record(self, step: int, groups: Sequence[Any], learned: Learned) -> None:
        """Write a finished step, and save it if that is due. Before any printing, which Ctrl-C can break."""
        config, world = self.config, self.world
        ahead = self.source.to_save()
        if learned.tokens is not None and config.record_tokens and step % config.record_tokens == 0:
            own = token_record.table(groups, learned.tokens, self.spell, self.learner.config.weight_cap)
            tables = world.gather(own)
            with checkpoint.writing(self.path / "tokens", world):
                if world.leads:
                    token_record.write(self.path, step, tables)
        records, metrics = self._figures(step, groups, learned)
        with checkpoint.writing(self.path / "metrics.jsonl", world):
            if world.leads:
                record.write_step(self.path, records, metrics)
                self.trackers.write(metrics, time.time())
        if self.job.method == "grpo":
            self.shaper.update(records)  # The normaliser, for the next step.
        self.finished, self.ahead = step, ahead
        due = step == config.steps or (config.save_every and step % config.save_every == 0)
        if stopping.asked(world) or due:
            self._save()
        if self.job.on_step:
            with world.together():
                if world.leads:
                    self.job.on_step(*deepcopy((metrics, records)))
        self._count_skips(metrics)
        if world.leads:
            self._show(records, metrics)

    def _figures(self, step: int, groups: Sequence[Any], learned: Learned) -> tuple[list[Record], Record]:
        """All ranks' group records, and the step's row of metrics."""
        if self.job.method == "sft":
            records = self._gather([record.target_record(group, learned.passes) for group in groups])
            return records, {"step": step, **learned.metrics, "seconds": self.learner.clock.read()["seconds"]}
        records = self._gather([record.group_record(group, learned.passes) for group in groups])
        explain(records, self.config, self.hints)  # After the passes, which measure the entropy.
        counts, before = self._sum(self.job.task.counters()), self.counted
        self.counted = counts.copy()
        counts.subtract(before)
        counts.update(self._sum(*(group.prompt.counts for group in groups)))
        metrics = {"step": step, **record.reward_metrics(records), **learned.metrics}
        return records, metrics | dict(sorted(counts.items())) | self.learner.clock.read()

    def _evaluate(self, step: int) -> None:
        """Evaluate the weights of `step`, if that is due. This does not affect training."""
        if step not in self.evaluations:
            return
        world, task = self.world, self.job.task
        stopping.check(world)
        self.source.settle()  # Or the evaluation would count those calls as its own.
        started, before = time.perf_counter(), self._sum(task.counters())
        share = dict(list(enumerate(task.dev))[world.rank :: world.size])
        records = self._gather(self.source.evaluate(step, share))
        spent = self._sum(task.counters()) - before
        self.counted.update(spent)  # Or the next step would count them as its own.
        row = dev.row(step, records, spent, time.perf_counter() - started, self.job, self.config)

        best = []
        if step > self.saved and world.leads:
            best = dev_record.best([*dev_record.rows(self.path), row], {*folder.checkpoints(self.path), step})
        if world.gather(row in best)[0]:  # Save first, or a kill could leave a best row with no weights.
            self._save()
        with checkpoint.writing(self.path / "dev", world):
            if world.leads:
                dev_record.write(self.path, records, row)
                self.trackers.write(row, time.time())
        self._prune()
        if world.leads:
            dev.show(row, self.path, self.config)

    def _gather(self, own: list[Record]) -> list[Record]:
        records = (record for rank in self.world.gather(own) for record in rank)
        return sorted(records, key=lambda record: (record["slot"], record.get("attempt", 0)))

    def _sum(self, *counts: Mapping[str, int]) -> Counter[str]:
        """Over all ranks."""
        totals: Counter[str] = Counter()
        for rank in self.world.gather(list(map(dict, counts))):
            for each in rank:
                totals.update(each)
        return totals

    def _rewind(self) -> None:
        """Remove what was written after the checkpoint, because those steps are about to be run again."""
        with checkpoint.writing(self.path, self.world):
            if self.world.leads:
                checkpoint.tidy(self.path)
                if self.saved < self.config.steps:
                    folder.outdate_final(self.path)
                folder.begin(self.path, self.config, self.job)
                record.rewind(self.path, self.saved)
                dev_record.rewind(self.path, self.saved)
        self._prune()

    def _save(self) -> None:
        self.tried, tokenizer = self.finished, self.codec.tokenizer
        with explaining_memory("save"):
            checkpoint.save(self.learner, self.path, self.finished, self.shaper.state, tokenizer, self.ahead)
        self.saved = self.finished
        self._prune()

    def _prune(self) -> None:
        with checkpoint.writing(self.path / "checkpoints", self.world):
            if self.world.leads:
                checkpoint.prune(self.path, self.config.keep_checkpoints)

    def _finish(self) -> None:
        for line in self.watch.closing(self.path):
            say(line)
        with explaining_memory("save"):
            checkpoint.save_final(self.learner.policy, self.codec.tokenizer, self.path, self.world)
        say(f"Done. Metrics, group records and the trained model (final/) are in {self.path}")

    def _stop(self) -> None:
        self.source.close(wait=False)  # A call that began during the save would be paid for and cut off.
        try:
            if self.finished > self.tried:
                self._save()
        except Exception as error:  # It must not hide what stopped the run.
            say(f"warning: step {self.finished} was not saved: {error}")
        kept = f"Step {self.saved} is saved" if self.saved else "No step is saved"
        say(f"Stopped. {kept}; continue with --resume --out {self.path}")

    def _note_end(self, kind: object, error: BaseException | None, _: object) -> None:
        if error:
            ending.write_error(self.path, error)
        elif self.world.leads:
            ending.write(self.path, "finished")

    def _end_calls(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        """After an error, wait for the calls in flight: they are paid for. After a signal there is no time.

        All ranks wait together, because torchrun ends the others when one exits.
        """
        shared = isinstance(error, Exception) and is_on_all_ranks(error)
        with self.world.together() if shared else nullcontext():
            self.source.close(wait=issubclass(kind or Exception, Exception))

    def _count_skips(self, metrics: Mapping[str, Any]) -> None:
        if metrics["updates"]:
            return self.skipped.clear()
        limit, why = NOT_FINITE if metrics["grad_norm"] is None else EMPTY
        self.skipped[why] += 1
        finding = f"the last {self.skipped.total()} steps made no update: {why}."
        if self.skipped[why] >= limit and self.finished < self.config.steps:
            raise on_all_ranks(ending.GaveUp(finding))
        if self.skipped.total() % 5 == 0:
            say(f"warning: {finding}")

    def _announce(self) -> None:
        config, world = self.config, self.world
        say(
            f"Training {config.start_model} on {world.size} x {world.device.type} in "
            f"{str(self.learner.policy.dtype).removeprefix('torch.')}, {self.source.how}, into {self.path}"
        )
        if config.resume and self.saved:
            say(f"Resuming after step {self.saved}.")
        elif config.resume:
            say("No checkpoint yet: starting at step 1.")
        if config.prompts_per_step % world.size:
            say(
                f"note: {config.prompts_per_step} prompts a step do not divide over {world.size} ranks; "
                "ranks without work run zero-weight passes."
            )

    def _show(self, records: Sequence[Record], metrics: Mapping[str, Any]) -> None:
        step, debug = metrics["step"], self.config.debug
        if self.job.method == "sft":
            if debug and step == self.first + 1:
                say(f"One target of step {step}, {records[0]['id']!r}: {records[0]['texts'][0][:300]!r}")
            return self.display.show_supervised(metrics)
        if debug and step in (self.first + 1, self.config.steps):
            show_group(records)
        self.display.show(metrics, self.watch.lines(step, records))

    def _say_best(self) -> None:
        saved = folder.checkpoints(self.path)
        for row in dev_record.best(dev_record.rows(self.path), saved)[-1:]:
            name = "dev/loss" if "dev/loss" in row else "dev/reward"
            say(f"The best checkpoint, with {name} {row[name]:.4g}, is {saved[row['step']]}")

    def _write_report(self) -> None:
        if not (self.path / "metrics.jsonl").exists():
            return
        try:
            say(f"The report is {report.write([self.path], self.path / 'report.html')}")
        except Exception as error:  # It must neither fail a finished run nor hide what stopped one.
            say(f"warning: report.html was not written: {error!r}. Try python eval.py report {self.path}")
