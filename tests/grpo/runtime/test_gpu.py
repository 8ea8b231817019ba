"""Stand-ins for a machine's device files, and for what torch makes of them."""

from pathlib import Path

import pytest
import torch

from grpo.runtime import gpu
from grpo.types import RunError
from tests.support import write_lines

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver by "
    "downloading and installing a new version from the URL: http://www.nvidia.com/Download/index.aspx"
)


@pytest.fixture(autouse=True)
def old_driver(monkeypatch):
    def init():
        raise RuntimeError(OLD_DRIVER)

    Path("dev").mkdir()
    for name in ("nvidiactl", "nvidia-uvm", "nvidia3"):
        Path("dev", name).touch()
    monkeypatch.setattr(gpu, "DEVICES", Path("dev"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)


def test_an_old_driver_is_refused_with_the_cause_and_the_ways_out():
    with pytest.raises(RunError, match=r'too old \(found version 12040\).*CUDA 13\.0.*VISIBLE_DEVICES=""'):
        gpu.check_usable()


def test_a_torch_without_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)

    with pytest.raises(RunError, match=r"built without CUDA.*Install a CUDA build"):
        gpu.check_usable()


def test_a_choice_of_gpus_is_named_since_it_may_be_the_cause(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")

    with pytest.raises(RunError, match="CUDA_VISIBLE_DEVICES is 7"):
        gpu.check_usable()


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda patch: patch.setenv("CUDA_VISIBLE_DEVICES", ""), id="hidden"),
        pytest.param(lambda patch: patch.setenv("CUDA_VISIBLE_DEVICES", "-1"), id="hidden by -1"),
        pytest.param(lambda patch: patch.setattr(torch.cuda, "is_available", lambda: True), id="usable"),
        pytest.param(lambda patch: Path("dev/nvidia3").unlink(), id="a driver but no GPU"),
        pytest.param(lambda patch: patch.setattr("os.access", lambda *_: False), id="another job's"),
    ],
)
def test_other_machines_pass(monkeypatch, change):
    change(monkeypatch)

    assert gpu.check_usable() is None


def test_a_debug_run_passes():
    assert gpu.check_usable(debug=True) is None


def test_neither_training_nor_evaluation_starts_there(tiny, command):
    write_lines("sums.jsonl", [{"question": f"{n} and one", "answer": f"#### {n + 1}"} for n in range(9)])
    given = f"--model {tiny()} --data gsm8k=sums.jsonl --max-new-tokens 4"

    assert "cannot use it" in command(f"train.py --reward verifiable {given} --out run", fails=True)
    assert "cannot use it" in command(f"eval.py --benchmarks gsm8k {given}", fails=True)
    assert not Path("run").exists()
