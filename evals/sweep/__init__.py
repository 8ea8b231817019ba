"""Train each setting of --vary with several seeds, and say whether they differ by more than noise.

The other flags are train.py's and apply to every run, except that --max-cost covers all runs together.
Repeat the command to resume. You can add --seeds or values when you do.
"""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from data.types import DataError
from evals import spread
from evals.run import show_plan
from evals.sweep import plans, results
from evals.sweep.grid import SweepConfig, arms_of
from evals.sweep.plans import Planned
from grpo.run import folder, lock
from grpo.runtime import cli
from grpo.runtime.display import say
from grpo.types import RunError
from judge.backends.pacing import ranks
from judge.spend.ledger import Ledger, money
from judge.types import JudgeConfig, JudgeError, SpendCap
from rewards.billing import LEDGER

if TYPE_CHECKING:
    from grpo.runtime.world import World

Train = Callable[[cli.Settings], None]


def command(flags: cli.Settings, train: Train) -> None:
    """`train` makes one run. It gets a new process each time: vLLM starts only once in a process, and no
    run can leave memory, state or a crash to the next.
    """
    options = cli.build(SweepConfig, flags)
    if not flags.get("out"):
        raise RunError("a sweep needs --out, the folder for its runs and its results.")
    home = Path(flags["out"]).expanduser().absolute()
    arms = arms_of(options.vary, flags, home)
    first = arms[0].settings.get("seed", 0)
    seeds = range(first, first + options.seeds)
    cap = min(arm.settings.get("max_cost", JudgeConfig.max_cost) for arm in arms)
    _check_folder(home, [arm.run(seed) for arm in arms for seed in seeds])

    from grpo.runtime.world import World

    with _joined() as world, ExitStack() as stack:
        runs: list[Planned] = []
        with world.together():
            if world.leads:
                if not options.dry_run:
                    stack.enter_context(lock.held(home))
                say(f"# Checking {len(arms)} settings x {len(seeds)} seeds")
                runs = spread.afresh(partial(plans.plan, arms, seeds), World())
                if not options.metric and (note := results.forewarning(runs)):
                    say(f"# {note}")
                if options.dry_run:
                    _describe(runs, home, cap)
                else:
                    say(_admit(runs, home, cap))
                    for planned in runs:
                        if planned.finished:  # An older sweep may lack some marks.
                            plans.write_marks(planned)
        if options.dry_run:
            return
        failures = _train_all(world.gather(runs)[0], train, home, cap, world)
        with world.together():
            if world.leads:
                results.deliver(runs, failures, options.metric, home, _spent(home))
    if failures:
        raise RunError(f"{len(failures)} of the runs did not finish. The same command tries them again.")


def _train_all(
    runs: Sequence[Planned], train: Train, home: Path, cap: float, world: "World"
) -> dict[Path, str]:
    """Train the unfinished runs. Returns the reason for each one that did not finish."""
    failures = {}
    for index, planned in enumerate(runs):
        if planned.finished:
            continue
        say(f"\n=== Run {index + 1} of {len(runs)}: {planned}")
        try:
            with world.together():
                if world.leads:
                    plans.write_marks(planned)
                # A run counts its own ledger, so its cap is what the other runs have left.
                left = max(0.0, cap - _spent(home, but=planned.run))
            settings = planned.settings | {"max_cost": left}
            error = spread.afresh(partial(_attempt, train, world.gather(settings)[0]), world)
        except RunError as raised:
            error = raised
        # Only the failing rank knows the cause. The others just see that a process died.
        errors = sorted(filter(None, world.gather(error)), key=lambda e: isinstance(e, spread.Died))
        if errors:
            failures[planned.run] = str(errors[0])
            if any(isinstance(e, SpendCap) for e in errors):
                spent = f"The sweep has spent {money(_spent(home))} of --max-cost {cap:g}"
                failures[planned.run] = f"{spent}, and the rest would not cover this run. Raise it."
            say(f"error: {planned}: {failures[planned.run]}")
        if any(isinstance(e, JudgeError) for e in errors):  # The next run would fail the same way.
            waiting = (later.run for later in runs[index + 1 :] if not later.finished)
            return failures | dict.fromkeys(waiting, "The sweep stopped before it.")
    return failures


def _attempt(train: Train, settings: cli.Settings) -> Exception | None:
    """Runs in the run's own process. Returns any error in a form that pickles."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        train(settings)
    except JudgeError as error:
        return (SpendCap if isinstance(error, SpendCap) else JudgeError)(str(error))
    except (RunError, DataError) as error:
        return RunError(str(error))
    except Exception as error:
        traceback.print_exc()
        return RunError(" ".join(f"{type(error).__name__}: {error}".split())[:300])
    return None


@contextmanager
def _joined() -> Iterator["World"]:
    """torchrun's processes only start the runs and wait, so they meet on the CPU and hold no GPU."""
    import torch.distributed as dist

    from grpo.runtime.world import World

    world = World(int(os.environ.get("RANK", 0)), ranks())
    if world.size > 1:
        world.ensure_process_group()
    try:
        yield world
    finally:
        if world.size > 1:
            dist.destroy_process_group()


def _check_folder(home: Path, runs: Sequence[Path]) -> None:
    """It must be new, or share a run with this sweep. That run's settings are then checked as on resume."""
    held = [config.parent for config in home.glob("*/seed-*/config.yaml")]
    if held and not set(held) & set(runs):
        raise RunError(
            f"{home} holds another sweep, with the run {min(held).relative_to(home)}. "
            "Keep one of its runs among --vary and --seeds to add to it, or change --out."
        )
    ours = (home / ".lock").exists() and not folder.is_run(home)
    if home.is_file() or (home.is_dir() and any(home.iterdir()) and not (held or ours)):
        raise RunError(f"--out {home} exists and is not a sweep's folder. Choose a new one.")


def _spent(home: Path, but: Path | None = None) -> float:
    """Dollars spent by all runs in the folder, including those that this command does not name."""
    ledgers = home.glob(f"*/seed-*/{LEDGER}")
    return sum(Ledger(ledger).totals()["dollars"] for ledger in ledgers if ledger.parent != but)


def _dollars(runs: Sequence[Planned]) -> float:
    return round(sum(planned.projection.get("dollars") or 0 for planned in runs), 4)


def _admit(runs: Sequence[Planned], home: Path, cap: float) -> str:
    spent, dollars = _spent(home), _dollars(runs)
    line = f"{sum(not planned.finished for planned in runs)} of {len(runs)} runs are still to train."
    if not (dollars or spent):
        return line
    bill = f"The runs are projected to cost {money(dollars)}, on top of {money(spent)} already spent"
    if dollars and spent + dollars > cap:
        raise SpendCap(f"{bill}, which is over --max-cost {cap:g}. Raise it, or ask for fewer runs.")
    return f"{line} {bill}, of --max-cost {cap:g}."


def _describe(runs: Sequence[Planned], home: Path, cap: float) -> None:
    """`--dry-run`. The output is YAML, so the verdict is a comment."""
    grid: dict[str, dict[str, str]] = {}
    for planned in runs:
        cost = f", {money(_dollars([planned]))} to come" if _dollars([planned]) else ""
        state = "finished" if planned.finished else f"{planned.done} of {planned.steps} steps done{cost}"
        grid.setdefault(planned.arm.name, {})[str(planned.run.relative_to(home))] = state
    projections = [planned.projection for planned in runs]
    bill = {"calls": sum(p.get("calls", 0) for p in projections), "dollars": _dollars(runs)}
    uncached = (p.get("dollars_without_prefix_cache") or p.get("dollars") or 0 for p in projections)
    bill |= {"dollars_without_prefix_cache": round(sum(uncached), 4), "spent": round(_spent(home), 4)}
    if unpriced := sorted({name for p in projections for name in p.get("without_prices", ())}):
        bill["without_prices"] = unpriced
    show_plan(runs=grid, projection=bill)
    try:
        say(f"# {_admit(runs, home, cap)}")
    except SpendCap as error:
        say(f"# This sweep would not start: {error}")
