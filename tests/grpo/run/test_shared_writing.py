"""Three real ranks gather adapters, and write checkpoints together."""

from contextlib import chdir
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM

from grpo.run import checkpoint
from tests.support import launch
from tests.support.models import make_learner
from tests.support.saving import LORA_RANKS, RANKS, state_of

assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)


@pytest.fixture(scope="module")
def model(tiny):
    return tiny("qwen3", tie_word_embeddings=True)


@pytest.fixture(scope="module")
def place(model, tmp_path_factory):
    with chdir(place := tmp_path_factory.mktemp("saving")), pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        launch("-m", "tests.support.saving", model)
    return place


@pytest.fixture(scope="module")
def ranks(place):
    return [torch.load(place / f"found-{rank}.pt") for rank in range(RANKS)]


@pytest.mark.parametrize("lora_rank", LORA_RANKS)
def test_an_adapter_is_gathered_in_one_collective_as_it_is_tensor_by_tensor(ranks, lora_rank):
    for collectives, at_once, plain in (found[lora_rank] for found in ranks):
        assert (collectives, len(plain)) == (1, 28)
        assert_equal(at_once, plain)


def test_each_rank_writes_its_own_part_of_the_weights_and_of_adamw(ranks, place):
    on_disk = {path.name: path.stat().st_size for path in (place / "run").rglob("*.safetensors")}

    assert sorted(name for found in ranks for name in found["shared"]) == sorted(on_disk)
    for found in ranks:
        assert {name.split("-")[0] for name in found["shared"]} == {"model", "adamw"}
        assert 0.25 < sum(on_disk[name] for name in found["shared"]) / sum(on_disk.values()) < 0.42
        assert_equal(found["resumed"], found["state"])


@pytest.mark.parametrize(
    ("run", "lora_rank", "state"),
    [("run", 0, "state"), ("apart", 0, "state"), ("adapted", 4, "adapter's state")],
)
def test_one_process_resumes_from_it(model, ranks, place, run, lora_rank, state):
    learner = make_learner(model, lora_rank=lora_rank)

    checkpoint.load(learner, place / run / "checkpoints/step-000001")

    assert_equal(state_of(learner), ranks[0][state])


def test_plain_transformers_loads_it(ranks, place):
    loaded = dict(
        AutoModelForCausalLM.from_pretrained(place / "run/checkpoints/step-000001").named_parameters()
    )

    assert_equal(loaded, {name: tensor for name, tensor in ranks[0]["state"].items() if ":" not in name})


def test_a_rank_with_another_disk_leaves_the_writing_to_the_others(ranks, place):
    assert [bool(found["unshared"]) for found in ranks] == [True, False, True]
    assert {path.suffix for path in (place / "apart").rglob("*") if path.is_file()} == {
        ".json",
        ".safetensors",
    }


@pytest.mark.parametrize(("fault", "cause"), [("lost", "which rank 1 has"), ("full", "File too large")])
def test_a_fault_on_another_rank_stops_all_and_leaves_only_the_last_checkpoint(ranks, place, fault, cause):
    assert all(cause in found[fault] for found in ranks)
    assert [path.name for path in (place / "run/checkpoints").iterdir()] == ["step-000001"]
