"""Two torchrun agents on loopback as two nodes: the same numbers as one process, and no hang."""

import time
from contextlib import chdir
from pathlib import Path

import pytest

from tests.support import ROOT, groups_of, metrics_of, write_lines
from tests.support.cluster import RUNS, flags, nodes
from tests.support.models import PROMPTS, assert_same, saved_weights

long = pytest.mark.long


def write_prompts():
    write_lines("prompts.jsonl", [{"prompt": prompt} for prompt in PROMPTS])


@pytest.fixture(scope="module", params=[(1, 1), pytest.param((2, 2), marks=long)], ids=str)
def cluster(request, tiny, tmp_path_factory):
    """One launch does every run, and then the first rank of the second node is killed."""
    folder, victim = tmp_path_factory.mktemp("cluster"), request.param[0]
    with chdir(folder):
        write_prompts()
        with nodes(request.param, "-m", "tests.support.cluster", tiny(), FAULT=f"{victim} SIGKILL") as result:
            ends = [result(0), result(1)]
        assert Path("fault").exists(), ends
    return folder, victim, ends


@pytest.mark.parametrize("name", RUNS)
def test_two_nodes_train_as_one_process_does(cluster, tiny, command, name):
    theirs = cluster[0] / name
    write_prompts()
    command(f"train.py {flags(tiny(), name).replace('--cpu-offload', '')}")

    assert [g["texts"] for g in groups_of(theirs)] == [g["texts"] for g in groups_of(name)]
    for metric in ("loss", "kl", "grad_norm", "entropy", "trained_tokens"):
        expected = [row[metric] for row in metrics_of(name)]
        assert [row[metric] for row in metrics_of(theirs)] == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert_same(saved_weights(theirs / "final"), saved_weights(f"{name}/final"), 1e-4)
    moments = "checkpoints/step-000002/optimizer"
    assert_same(saved_weights(theirs / moments), saved_weights(f"{name}/{moments}"), 1e-5)


def test_a_rank_killed_on_the_other_node_ends_the_job_with_its_number(cluster):
    folder, victim, ((status, output), (other_status, _)) = cluster

    assert (status, other_status) == (1, 1)
    assert output.count(f"error: rank {victim} died.") == 1
    assert "--resume" in output
    assert "[rank" not in output  # What torch puts before each line of a rank's traceback.
    assert (folder / "faulty/checkpoints/step-000002/state.json").exists()


@long
@pytest.mark.parametrize(
    ("sizes", "fault", "said"),
    [
        ((2, 2), "0 SIGKILL", "rank 0 died"),
        ((1, 2), "1 SIGKILL", "rank 1 died"),
        ((1, 2), "2 SIGSTOP", "rank 2 has been silent for 15 s"),
        ((1, 1), "1 stuck", "no progress for 15 s (--stall-timeout): rank 1 is in "),
    ],
)
def test_a_fault_ends_both_nodes_and_the_run_resumes(tiny, command, sizes, fault, said):
    write_prompts()
    line = f"{flags(tiny(), 'lora')} --steps 4"

    with nodes(sizes, str(ROOT / "train.py"), *line.split(), "--stall-timeout=15", FAULT=fault) as result:
        statuses, outputs = zip(result(0), result(1), strict=True)
    seconds = time.time() - Path("fault").stat().st_mtime

    assert statuses == (1, 1)
    assert f"error: {said}" in outputs[0]
    assert "[rank" not in "".join(outputs)
    command(f"train.py {line} --resume")
    assert [row["step"] for row in metrics_of("lora")] == [1, 2, 3, 4]
    print(f"{fault}: both agents ended after {seconds:.0f} s")
