"""These tests run on the GPU if there is one, and otherwise on a CPU that passes for one (rehearsal.py).

`make test-gpu` loads no other conftest.py, so that it needs only pytest and the trainer's own libraries.
"""

import os
from contextlib import nullcontext

import pytest
import torch

from grpo.runtime.world import joined
from tests.gpu.rehearsal import Trap, rehearsed
from tests.support.models import save_tiny

REAL = torch.cuda.is_available()


def pytest_sessionstart():
    if os.environ.get("REQUIRE_GPU") and not REAL:
        pytest.exit(f"torch {torch.__version__} finds no GPU. `make test` rehearses these tests on a CPU.", 1)


@pytest.fixture(autouse=True)
def in_scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """With a head size that real models have, and fewer key heads than query heads."""
    sizes = {"hidden_size": 64, "head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    return str(save_tiny(tmp_path_factory.mktemp("model"), "qwen3", initializer_range=0.1, **sizes))


@pytest.fixture
def gpu():
    with nullcontext() if REAL else rehearsed():
        yield


@pytest.fixture
def world(gpu):
    with joined() as world:
        yield world


@pytest.fixture
def placed():
    """A block in which a tensor on the wrong device is an error."""
    return nullcontext if REAL else Trap
