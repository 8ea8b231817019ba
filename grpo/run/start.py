"""What comes before the weights load: the ranks join, take the run folder and ready the job."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from grpo.functions import maths
from grpo.model import assemble
from grpo.model.tokens import Codec
from grpo.run import ending, folder, lock, trackers
from grpo.runtime import gpu, stopping, watchdog
from grpo.runtime.clock import explaining_memory
from grpo.runtime.display import say
from grpo.runtime.world import World, joined
from grpo.shaping import check_tasks
from grpo.types import Job


@contextmanager
def opened(job: Job, codec: Codec) -> Iterator[tuple[Path, World]]:
    """Gives the run folder and the ranks. The cheapest check comes first."""
    config = codec.config
    gpu.check_usable(debug=config.debug)
    maths.check(job, config)
    if job.method == "grpo":
        check_tasks(config, job.task.names)
    with explaining_memory("load"), joined(config.stall_timeout) as world, ExitStack() as stack:
        assemble.check(codec, world)
        trackers.check(config)
        run = Path()
        with world.together():
            if world.leads:
                run = folder.choose(config, job)
                folder.check_usable(run, config, job)
                stack.enter_context(lock.held(run))
                folder.check_usable(run, config, job)  # Another job may have been there in between.
                job.budget.admit(run, folder.steps_done(run))
                if folder.is_run(run):
                    before, done = folder.describe(run), folder.steps_done(run)
                    _say_any(_reward_edit(job, before, done), *maths.edits(config, before, done))
        run = world.gather(run)[0]
        with world.together():
            job.task.prepare(run)
        stack.callback(lambda: _say_any(job.budget.report()))
        with world.together():
            if world.leads:  # Again, since only a trial call shows some prices.
                _say_any(job.budget.admit(run, folder.steps_done(run)))
        _say_any(*job.task.supply(run, world))
        with world.together():
            if world.leads:
                ending.clear(run)
        watchdog.last_words[:] = [lambda cause: ending.write(run, "crashed", cause)]
        stack.callback(watchdog.last_words.clear)
        try:
            yield run, world
            return
        except stopping.Stopped as error:  # Not an error, so the ranks shut down cleanly.
            stopped = error
        except BaseException as error:  # A resumed run may fail before its loop begins.
            ending.write_error(run, error)
            raise
    stopped.leave()


def _reward_edit(job: Job, before: Mapping[str, Any], done: int) -> str:
    """The note for the user's own code. A recipe gives its own note."""
    if not (done and job.name == "custom" and folder.scorer_changed(before, job)):
        return ""
    return (
        "note: the code of your reward functions, tools or environment changed since this run last trained. "
        f"Steps after {done} use the new code, so the verdict leaves out the earlier rewards."
    )


def _say_any(*lines: str) -> None:
    for line in filter(None, lines):
        say(line)
