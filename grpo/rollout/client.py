"""HTTP calls to a vLLM server, and the check that it was started as training needs it."""

import json
import os
import re
import shlex
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch

from grpo.config import Config
from grpo.rollout.engine import capacity
from grpo.run import origin
from grpo.types import RunError

KEY = "VLLM_API_KEY"
"""The variable from which the server, too, takes its key."""

DEV_MODE, ADAPTERS = "VLLM_SERVER_DEV_MODE=1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
PROCESSED, NO_DEFAULTS = "--logprobs-mode processed_logprobs", "--generation-config vllm"
WHOLE = "--no-enable-chunked-prefill"


class Client:
    def __init__(self, config: Config) -> None:
        self.url, self.config = config.rollout.rstrip("/").removesuffix("/v1"), config
        self.key = os.environ.get(KEY, "").strip()
        self.timeout = config.stall_timeout
        self.advice = "See its log, and start it again."
        if not (self.key.isascii() and self.key.isprintable()):
            raise RunError(f"{KEY} holds a line break or another character that no key has. Set it again.")

    def call(
        self, path: str, body: Any = None, *, patient: bool = False, optional: bool = False, advice: str = ""
    ) -> Any:
        """POST the body, or GET. An `optional` path that is not there gives None."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        if self.key:
            request.add_unredirected_header("Authorization", f"Bearer {self.key}")
        try:
            with urllib.request.urlopen(request, timeout=None if patient else self.timeout) as r:
                # The calls that load an adapter answer in prose.
                return json.load(r) if r.headers.get_content_type() == "application/json" else None
        except urllib.error.HTTPError as error:
            with error:
                if error.code == 404 and optional:
                    return None
                if error.code in (401, 403):
                    raise self.fault("asks for another key", f"Set {KEY} to its key.") from None
                what = f"answered {path} with {error.code} {error.read(2**16).decode(errors='replace')}"
        except (OSError, HTTPException, ValueError, OverflowError) as error:
            if isinstance(reason := getattr(error, "reason", error), TimeoutError):
                raise self.stalled() from None
            what = f"gave no answer to {path} ({reason})"
        raise self.fault(what, advice)

    def stalled(self) -> RunError:
        return self.fault(f"made no progress for {self.timeout:g} s (--stall-timeout)")

    def fault(self, what: str, advice: str = "") -> RunError:
        what = " ".join((what.replace(self.key, "***") if self.key else what).split())
        return RunError(f"the vLLM server at {self.url} {what[:500]}. {advice or self.advice}")

    def check(self, source: str, dtype: torch.dtype, context: int) -> tuple[dict[str, Any], bool]:
        """Refuse a server that lacks anything. Gives its model's card, and whether it runs on a CPU."""
        usual, rank = self.advice, self.config.lora_rank
        self.advice = f"Start it with: {self._command(source, dtype, context)}"
        listed = self.call("/v1/models")
        info = self.call("/server_info?config_format=json", optional=True)
        try:
            card = next(card for card in listed["data"] if not card["parent"])
            names = {card["id"], card["root"], str(Path(card["root"]).resolve())}
            # A run loads its own copy of a checkpoint, and the server may have the original.
            same = source in names or origin.same_weights(source, card["root"])
            has = {f"the model {source} (it has {card['root']})": same, DEV_MODE: bool(info)}
            has[f"--max-model-len {context}"] = card["max_model_len"] >= context
            if info:
                has |= _settings(info, dtype, rank)
        except (LookupError, TypeError, StopIteration):
            raise self.fault("does not answer as vLLM 0.32 does") from None
        if lacks := [what for what, there in has.items() if not there]:
            raise self.fault(f"lacks {', '.join(lacks)}", self.advice + (f" {WHOLE}" if WHOLE in has else ""))
        self.advice = usual
        return card, WHOLE in has

    def _command(self, source: str, dtype: torch.dtype, context: int) -> str:
        port = re.search(r":(\d+)(/|$)", self.url)
        line = f"{DEV_MODE} vllm serve {shlex.quote(source)} --port {port[1] if port else 8000} "
        line += f"{_dtype_flag(dtype)} --max-model-len {context} {PROCESSED} {NO_DEFAULTS}"
        if rank := self.config.lora_rank:
            return f"{ADAPTERS} {line} --enable-lora --max-lora-rank {capacity(rank)}"
        return line


def _settings(info: dict[str, Any], dtype: torch.dtype, rank: int) -> dict[str, bool]:
    """Each thing that is needed, and whether the server has it."""
    config = info["vllm_config"]
    model, parallel, lora = (config[f"{part}_config"] for part in ("model", "parallel", "lora"))
    has = {
        _dtype_flag(dtype): model["dtype"] == str(dtype),
        "weights that are not quantised": not model["quantization"],
        PROCESSED: model["logprobs_mode"] == "processed_logprobs",
        NO_DEFAULTS: model["generation_config"] == "vllm",
        # A sync would reach one replica only.
        "--data-parallel-size 1": parallel["data_parallel_size"] == 1,
        "--api-server-count 1": parallel["_api_process_count"] == 1,
    }
    if rank:
        has[ADAPTERS] = info["vllm_env"]["VLLM_ALLOW_RUNTIME_LORA_UPDATING"]
        has["--enable-lora"] = bool(lora)
        has[f"--max-lora-rank {capacity(rank)}"] = bool(lora) and lora["max_lora_rank"] >= rank
    if config["device_config"]["device"] == "cpu":  # It fails on a seeded prompt that it reads in pieces.
        has[WHOLE] = not config["scheduler_config"]["enable_chunked_prefill"]
    return has


def _dtype_flag(dtype: torch.dtype) -> str:
    return f"--dtype {str(dtype).removeprefix('torch.')}"
