"""Real processes that are killed, signalled or out of disk, against runs that nothing happened to."""

import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from signal import SIGINT, SIGTERM

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from grpo.run import folder
from tests.support import metrics_of, victims
from tests.support.models import assert_same, saved_weights
from tests.support.victims import launch, outcome, signalled_in_reward, signalled_in_update, train

long = pytest.mark.long


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    @cache
    def run(ranks, **settings):
        with chdir(place := tmp_path_factory.mktemp("unbroken")):
            finish(ranks, model=tiny(), **settings)
        return place / "run"

    return run


def finish(ranks, **settings):
    codes, log = launch(ranks, victims.nothing, **settings)
    assert codes == [0] * ranks, log


def saved():
    return list(folder.checkpoints(Path("run")))


def litter():
    return [str(path) for path in Path("run").rglob(".*") if path.name != ".lock"]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=long)])
def test_F3_a_run_killed_at_random_moments_ends_bit_identical(tiny, unbroken, ranks, kills):
    """A life lasts three steps at most, so every kill hits. Every other one is in or just after a save."""
    rng, settings = random.Random(f"{ranks}/{kills}"), {"steps": 3 * kills + 1, "save_every": 2}
    torn, reached = 0, []
    for kill in range(kills):
        if kill % 2:
            fault = victims.killed_while_saving, rng.randint(2, 12) if kill % 4 == 1 else rng.randint(13, 60)
        else:
            fault = victims.killed_after, rng.randrange(ranks), rng.uniform(0.1, 1) * ranks, 2
        codes, log = launch(ranks, *fault, model=tiny(), **settings)
        assert -signal.SIGKILL in codes, log
        torn += any(".step-" in path and "checkpoints" in path for path in litter())
        reached.append(folder.steps_done(Path("run")))
    finish(ranks, model=tiny(), **settings)

    print(f"{torn} kills tore a checkpoint; the runs resumed after steps {reached}")
    assert torn >= kills / 4
    assert outcome("run") == outcome(unbroken(ranks, **settings))
    assert (litter(), saved()) == ([], list(folder.checkpoints(unbroken(ranks, **settings))))
    board, last = EventAccumulator("run/tensorboard", purge_orphaned_data=False).Reload(), settings["steps"]
    assert [event.step for event in board.Scalars("reward")] == list(range(1, last + 1))
    assert [event.step for event in board.Scalars("dev/reward")] == [*range(0, last, 3), last]


@pytest.mark.parametrize(
    ("ranks", "settings", "stops"),
    [
        (1, {}, [(signalled_in_reward, 0, SIGINT, 2), (signalled_in_update, 0, SIGTERM, 3)]),
        (2, {}, [(signalled_in_reward, 0, SIGTERM, 2), (signalled_in_update, 1, SIGINT, 3)]),
        (2, {"method": "sft", "micro_batch_tokens": 1}, [(signalled_in_update, 1, SIGTERM, 3)]),
        pytest.param(2, {}, [(signalled_in_reward, 1, SIGINT, 4, True)], marks=long),
        pytest.param(2, {"lora_rank": 0}, [(signalled_in_reward, 1, SIGTERM, 3)], marks=long),
        pytest.param(
            1, {"method": "sft", "micro_batch_tokens": 1}, [(signalled_in_update, 0, SIGINT, 3)], marks=long
        ),
    ],
)
def test_a_signal_to_one_rank_drops_the_step_and_saves_the_one_before(tiny, unbroken, ranks, settings, stops):
    for fault, victim, number, step, *more in stops:
        codes, log = launch(ranks, fault, victim, number, step, *more, model=tiny(), **settings)

        assert codes == [128 + number] * ranks, log
        assert f"Stopped. Step {step - 1} is saved" in log
        assert "Traceback" not in log
        assert (saved()[-1], len(metrics_of("run")), litter()) == (step - 1, step - 1, [])
        assert Path("run/report.html").exists()
    if ranks == 2 and not settings:
        shutil.copytree("run", "as-one")
        as_one = train(tiny(), out="as-one")
        assert_same(saved_weights(as_one / "final"), saved_weights(unbroken(2) / "final"), 1e-4)
        assert (as_one / "checkpoints/best").is_symlink()
    finish(ranks, model=tiny(), **settings)

    assert outcome("run") == outcome(unbroken(ranks, **settings))


def test_a_signal_between_two_updates_lets_the_step_finish(tiny):
    codes, log = launch(1, signalled_in_update, 0, SIGTERM, 2, 1, model=tiny(), updates_per_batch=2)

    assert (codes, saved(), metrics_of("run")[-1]["updates"]) == ([143], [2], 2), log


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=long)])
def test_a_second_ctrl_c_stops_at_once(tiny, ranks):
    codes, log = launch(ranks, victims.interrupted_twice, model=tiny())

    assert (130 in codes, saved()) == (True, []), log


def test_handlers_come_back_and_a_thread_needs_none(tiny):
    def handlers():
        return [signal.getsignal(number) for number in (SIGINT, SIGTERM, signal.SIGURG)]

    before = handlers()
    with pytest.raises(SystemExit, match="143"):
        train(tiny(), hook=lambda step, dev: step == 2 and signal.raise_signal(SIGTERM))
    assert (handlers(), signal.set_wakeup_fd(-1), saved()) == (before, -1, [1])

    with ThreadPoolExecutor() as pool:
        assert (pool.submit(train, tiny()).result() / "final").is_dir()


def test_ending_a_rewards_own_worker_does_not_stop_the_run(tiny):
    codes = set()

    def hook(step, dev):
        worker = get_context("fork").Process(target=signal.pause)
        worker.start()
        worker.terminate()
        worker.join(60)
        codes.add(worker.exitcode)
        worker.kill()

    assert (train(tiny(), hook=hook, steps=1, eval_every=0) / "final").is_dir()
    assert codes == {-SIGTERM}


@pytest.mark.parametrize(
    ("ranks", "lora_rank"), [(2, 0), pytest.param(1, 0, marks=long), pytest.param(2, 16, marks=long)]
)
def test_a_full_disk_stops_all_ranks_and_leaves_the_last_checkpoint_good(tiny, unbroken, ranks, lora_rank):
    settings = {"save_every": 1, "lora_rank": lora_rank, "lr": 0.001}
    for step, room, place, kept in [(2, 20_000, "step-000002", [1]), (4, 0, "metrics.jsonl", [2, 3])]:
        codes, log = launch(ranks, victims.disk_full, step, room, model=tiny(), **settings)

        errors = [
            line for line in log.splitlines() if line.startswith(f"error: cannot write {Path.cwd()}/run/")
        ]
        assert (codes, len(errors)) == ([2] * ranks, ranks), log
        assert all(place in error and "File too large" in error for error in errors)
        assert (saved(), litter()) == (kept, [])
    assert len(metrics_of("run")) == 3
    finish(ranks, model=tiny(), **settings)

    assert outcome("run") == outcome(unbroken(ranks, **settings))
