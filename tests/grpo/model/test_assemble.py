"""What is decided or refused before training starts. A GPU is only described here, never used."""

import pytest
import torch

from grpo.model import assemble
from grpo.model.tokens import Codec
from grpo.rollout.colocated import GIB, memory_share
from grpo.runtime.world import World
from grpo.types import RunError
from tests.support.models import tiny_config

GPU = World(device=torch.device("cuda"))


@pytest.mark.parametrize(("total", "free", "given"), [(80, 76, 24), (40, 36, 24), (24, 21, 20)])
def test_vllms_memory_holds_16_gib_of_weights_on_any_card_with_room(total, free, given):
    assert memory_share(None, 24 * GIB, 16 * GIB, free * GIB, total * GIB) * total == pytest.approx(given)


@pytest.mark.parametrize(("asked", "free"), [(0.35, 36), (0.95, 36), (None, 12)])
def test_a_share_that_cannot_work_is_refused(asked, free):
    with pytest.raises(RunError, match=r"weights alone take 16\.0 GiB"):
        memory_share(asked, 24 * GIB, 16 * GIB, free * GIB, 40 * GIB)


def test_vllm_on_a_gpu_needs_bfloat16(tiny, monkeypatch):
    monkeypatch.setattr(assemble, "find_spec", lambda _: object())

    assert assemble.uses_vllm(tiny_config(tiny(), dtype="bfloat16"), GPU)
    assert not assemble.uses_vllm(tiny_config(tiny(), dtype="float32"), GPU)
    with pytest.raises(RunError, match="bfloat16 only"):
        assemble.check(Codec(tiny_config(tiny(), dtype="float32", rollout="vllm")), GPU)
