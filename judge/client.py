"""The `openai:` and `azure:` back ends. This is the only retry loop: the SDK's own is off."""

import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from judge import messages
from judge.types import GradingFailed, JudgeConfig, JudgeError, Request, Verdicts

FIRST_WAIT = 1.0
LONGEST_WAIT = 120.0
"""Seconds. A server that asks for more fails the grading instead of holding up every rank."""


class _Retry(GradingFailed):
    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait


class _Rejected(GradingFailed):
    """The server found fault with the request itself."""


class ApiBackend:
    deterministic = False

    def __init__(self, name: str, config: JudgeConfig, count: Callable[[str, int], None]) -> None:
        self.name, self.config, self.count = name, config, count
        kind, _, self.model = name.partition(":")
        options = {"max_retries": 0, "timeout": config.judge_timeout}
        self.client, self.key_name = _azure(options) if kind == "azure" else _openai(options)
        self.endpoint = re.sub(
            r"//[^/]*@|\?.*", lambda m: "//" * m[0].endswith("@"), str(self.client.base_url)
        )
        self.structured = True
        self.slots = threading.Semaphore(config.judge_concurrency)

    def check(self) -> None:
        """One small call, never cached. It also finds out whether the server takes a JSON schema."""
        for structured in (True, False):
            self.structured = structured
            try:
                self.send(self.request("What colour is snow?", ["White."], ["Says white."]), 1, 1)
                return
            except GradingFailed as failure:
                if not (self.structured and isinstance(failure, _Rejected)):
                    raise JudgeError(
                        f"a trial call to {self.name} at {self.endpoint} failed: {failure}."
                    ) from None

    def request(self, question: str, answers: Sequence[str], items: Sequence[str]) -> Request:
        body: dict[str, Any] = {
            "model": self.model,
            "messages": messages.conversation(question, answers, items),
        }
        limit = self.config.judge_max_tokens
        if limit != 0:
            body["max_completion_tokens"] = limit or 2048 + 10 * len(answers) * len(items)
        if self.config.judge_temperature is not None:
            body["temperature"] = self.config.judge_temperature
        if self.structured:
            body["response_format"] = messages.response_format(len(answers), len(items))
        return {"endpoint": self.endpoint, "query": dict(self.client.default_query), "body": body}

    def send(self, request: Request, answers: int, items: int) -> Verdicts:
        attempt = 1
        with self.slots:
            while True:
                try:
                    return self._try(request["body"], answers, items)
                except _Retry as failure:
                    backoff = min(FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(1, 1.5), LONGEST_WAIT)
                    wait = backoff if failure.wait is None else failure.wait
                    if wait > LONGEST_WAIT:
                        raise GradingFailed(f"{failure}, and the server asks to wait {wait:.0f} s") from None
                    if attempt == self.config.judge_attempts:
                        raise GradingFailed(f"{failure} (tried {attempt} times)") from None
                    time.sleep(wait)
                    attempt += 1

    def _try(self, body: dict[str, Any], answers: int, items: int) -> Verdicts:
        self.count("calls", 1)
        try:
            response = self.client.chat.completions.create(**body)
        except openai.APIStatusError as error:
            raise self._meaning_of(error) from None
        except openai.APITimeoutError:
            raise _Retry(f"no reply within --judge-timeout {self.config.judge_timeout:g} s") from None
        except openai.APIConnectionError:
            raise _Retry("the server cannot be reached") from None
        except (openai.APIError, ValueError):
            raise _Retry("the server's reply is not a chat completion") from None

        usage = getattr(response, "usage", None)
        self.count("input_tokens", getattr(usage, "prompt_tokens", None) or 0)
        self.count("output_tokens", getattr(usage, "completion_tokens", None) or 0)
        choice = (getattr(response, "choices", None) or [None])[0]
        if choice is None:
            raise _Retry("the server's reply is not a chat completion")
        if choice.finish_reason == "content_filter" or getattr(choice.message, "refusal", None):
            raise self._filtered()
        if choice.finish_reason == "length":
            raise GradingFailed("the reply was cut off; raise --judge-max-tokens")
        try:
            return messages.read_verdicts(str(getattr(choice.message, "content", "")), answers, items)
        except GradingFailed as failure:
            raise _Retry(str(failure), wait=0) from None

    def _meaning_of(self, error: openai.APIStatusError) -> Exception:
        status, place = error.status_code, f"{self.name} at {self.endpoint}"
        if status in (401, 403):  # The server's own words may quote part of the key.
            return JudgeError(f"{place} refuses the key (HTTP {status}). Check {self.key_name}.")
        if status == 404:
            return JudgeError(
                f"{place} was not found (HTTP 404). Check the address and the name {self.model}."
            )
        if error.code == "insufficient_quota":
            return JudgeError(f"{place} says that the account is out of quota.")
        if error.code == "content_filter":
            return self._filtered()
        if status in (408, 409, 429) or status >= 500:
            return _Retry(f"HTTP {status}", retry_after(error.response.headers))
        words = str(error.body.get("message", "") if isinstance(error.body, dict) else error.body or "")
        if key := os.environ.get(self.key_name, "").strip():
            words = words.replace(key, "***")
        return _Rejected(f"HTTP {status}: {' '.join(words.split())[:300].rstrip('.')}")

    def _filtered(self) -> GradingFailed:
        self.count("filtered", 1)
        return GradingFailed("the provider filtered or refused the content")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks us to wait, if it says."""
    readers: list[tuple[str, Callable[[str], float]]] = [
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: parsedate_to_datetime(value).timestamp() - time.time()),
    ]
    for name, read in readers:
        with suppress(KeyError, ValueError):
            return max(0.0, read(headers[name]))
    return None


def _openai(options: dict[str, Any]) -> tuple[openai.OpenAI, str]:
    key, address = _variable("OPENAI_API_KEY"), _variable("OPENAI_BASE_URL")
    if not (key or address):
        raise JudgeError("--judge openai: needs OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own.")
    address = address or "https://api.openai.com/v1"
    return openai.OpenAI(api_key=key or "none", base_url=address, **options), "OPENAI_API_KEY"


def _azure(options: dict[str, Any]) -> tuple[openai.OpenAI, str]:
    """Azure's v1 API, or its dated one where an API version is set."""
    key_name = "AZURE_OPENAI_API_KEY" if _variable("AZURE_OPENAI_API_KEY") else "AZURE_OPENAI_AD_TOKEN"
    key, endpoint = _variable(key_name), _variable("AZURE_OPENAI_ENDPOINT")
    if not (key and endpoint):
        raise JudgeError(
            "--judge azure: needs AZURE_OPENAI_ENDPOINT, and AZURE_OPENAI_API_KEY or AZURE_OPENAI_AD_TOKEN."
        )
    endpoint = re.sub(r"/openai(/.*)?$", "", endpoint.rstrip("/"))
    version = _variable("AZURE_OPENAI_API_VERSION") or _variable("OPENAI_API_VERSION")
    if version in ("", "v1"):
        return openai.OpenAI(api_key=key, base_url=f"{endpoint}/openai/v1/", **options), key_name
    options = options | {"api_key" if key_name.endswith("KEY") else "azure_ad_token": key}
    return openai.AzureOpenAI(azure_endpoint=endpoint, api_version=version, **options), key_name


def _variable(name: str) -> str:
    value = os.environ.get(name, "").strip()
    if name.endswith(("URL", "ENDPOINT")) and value and not re.match(r"https?://[^/\s]", value):
        raise JudgeError(f"{name} must begin with https:// or http://.")
    if name.endswith(("KEY", "TOKEN")) and not (value.isascii() and value.isprintable()):
        raise JudgeError(f"{name} holds a character that no key has. Copy it again.")
    return value
