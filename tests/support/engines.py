"""What the tests against real vLLM share: a model that it can run, a server, and a run of large updates."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

from tests.support import metrics_of, write_lines
from tests.support.models import PROMPTS

SIZES = {"hidden_size": 128, "head_dim": 64, "num_attention_heads": 2, "initializer_range": 0.08}
"""The least that the CPU build's attention takes, with a head for each of two slices."""

CPU_ENGINE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


@contextmanager
def serving(model, log, *flags, **variables):
    """Gives the address of a vLLM server on loopback, and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.openai.api_server",
        "--model",
        model,
        "--enforce-eager",
    ]
    command += ["--host", "127.0.0.1", "--port", str(port), "--dtype", "float32", *flags]
    with log.open("w") as file:
        with subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | variables) as server:
            try:
                for _ in range(1200):
                    assert server.poll() is None, log.read_text()[-4000:]
                    try:
                        urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                        break
                    except OSError:
                        time.sleep(0.5)
                else:
                    raise AssertionError(f"no server after ten minutes: {log.read_text()[-4000:]}")
                yield f"http://127.0.0.1:{port}", server
            finally:
                server.terminate()


def varied(completions):
    return [text.count("a") + len(set(text)) / 10 for text in completions]


def large_updates(model, lora_rank, out="run"):
    """Flags for five such updates and a sixth step, on prompts of several blocks of the prefix cache."""
    write_lines("prompts.jsonl", [{"prompt": f"{prompt} " * (300 // len(prompt))} for prompt in PROMPTS[:3]])
    line = (
        f"--reward {__file__}:varied --data prompts.jsonl --model {model} --lora-rank {lora_rank} --steps 6"
    )
    line += " --prompts-per-step 3 --num-generations 4 --max-new-tokens 12 --temperature 0.7"
    return f"{line} --max-prompt-tokens 500 --lr {0.01 if lora_rank else 0.002} --out {out}"


def assert_followed(run):
    rows = metrics_of(run)
    gap, kl = max(row["logprob_gap"] for row in rows), min(row["kl"] for row in rows[1:])
    print(f"\nlargest logprob_gap {gap:.1e}; KL from the start at least {kl:.2g}")
    assert [row["updates"] for row in rows] == [1] * 6
    assert gap < 1e-3
    assert kl > 0.01  # The policy moved, so an engine that stayed behind would have shown.
