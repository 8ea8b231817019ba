"""The main job in short: two ranks, real vLLM, a real small model, real data, real judges."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from peft import AutoPeftModelForCausalLM

from tests.support import NLI, ROOT, SMOL, groups_of, launch, metrics_of, read_lines, write_lines

pytestmark = pytest.mark.vllm

TRAIN = [ROOT / "train.py", "--reward", "functional", "--model", SMOL, "--lora-rank", 16, "--lr", 1e-3]
TRAIN += ["--warmup-steps", 0, "--prompts-per-step", 2, "--num-generations", 4, "--out", "run"]


def test_two_ranks_train_with_vllm_and_the_run_evaluates(samples):
    # The local judge takes minutes over HealthBench's longest rows.
    rows = [
        row for row in read_lines(samples / "healthbench/oss_eval.jsonl.gz") if row["ideal_completions_data"]
    ]
    rows.sort(key=lambda row: len(row["rubrics"]) * len(str(row["ideal_completions_data"])))
    files = {
        "healthbench": write_lines("short.jsonl", rows[: len(rows) // 5]),
        "medqa": samples / "medqa/phrases_no_exclude_test.jsonl",
        "medmcqa": samples / "medmcqa/dev.json",
    }
    data = [f"{name}={file}" for name, file in files.items()]
    short = ["--steps", 2, "--max-new-tokens", 40, "--max-prompt-tokens", 320, "--phases", "3:1:1"]

    output = launch(*TRAIN, *short, "--rollout", "vllm", "--judge", NLI, "--data", *data, ranks=2)
    table = launch(ROOT / "eval.py", "--split", "holdout", "--limit", 2, "--dataset-name", "medqa", "medmcqa")

    assert "on 2 x" in output
    assert "Traceback" not in output  # The engine must shut down before the process group does.
    assert "sampling with vLLM" in output
    first, second = metrics_of("run")
    assert max(first["logprob_gap"], second["logprob_gap"]) < 1e-3
    assert second["kl"] > 1e-3  # The policy moved, so a stale engine would have shown.
    groups = groups_of("run")
    assert {group["stratum"] for group in groups} == set(files)
    assert any(len({part["spearman"] for part in group["parts"] if part["valid"]}) > 1 for group in groups)
    assert "medqa: 1 questions" in table
    adapter = AutoPeftModelForCausalLM.from_pretrained("run/final")
    assert all(tensor.any() for name, tensor in adapter.named_parameters() if "lora_B" in name)


@pytest.fixture
def judge_server(monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", SMOL, "--enforce-eager"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--dtype", "float32", "--max-model-len", "4096"]
    command += [
        "--structured-outputs-config",
        json.dumps({"backend": "xgrammar", "disable_any_whitespace": True}),
    ]
    with Path("server.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, Path("server.log").read_text()[-4000:]
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.5)
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
            yield
        finally:
            server.terminate()


def test_a_vllm_server_as_the_judge(samples, judge_server):
    short = ["--steps", 1, "--prompts-per-step", 1, "--max-new-tokens", 24, "--rollout", "local"]

    launch(*TRAIN, *short, "--judge", f"openai:{SMOL}", "--data", f"medmcqa={samples / 'medmcqa/dev.json'}")

    (row,) = metrics_of("run")
    assert row["judge/gradings"] >= 3
    assert (row["judge/failures"], row["unscored_share"]) == (0, 0)
    assert row["judge/output_tokens"] > 10 * row["judge/calls"]
