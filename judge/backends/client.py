"""Calls to one API model. This is the only retry loop: the SDK's own is off."""

import os
import random
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Generic, TypeVar

import openai

from judge.backends.endpoints import address_of, connect
from judge.backends.pacing import Pacer, Prefix
from judge.backends.replies import Reply, reply_of
from judge.spend.account import Account
from judge.spend.costs import Usage, chat_tokens
from judge.types import GradingFailed, JudgeError, Refused

T = TypeVar("T")

FIRST_WAIT = 1.0
LONGEST_WAIT = 120.0
"""Seconds. A server that asks for more fails the grading instead of holding up every rank."""
MOST_WAITING = 360.0
"""Seconds between the tries of one call, in all, whatever --judge-attempts is."""


class Retry(GradingFailed):
    def __init__(self, reason: str, wait: float | None = None, *, limited: bool = False) -> None:
        super().__init__(reason)
        self.wait, self.limited = wait, limited


class Rejected(Refused):
    """The server found fault with the request itself."""


@dataclass(frozen=True)
class Call(Generic[T]):
    body: dict[str, Any]
    read: Callable[[Reply], T]
    """Raises Retry if asking again may help, and GradingFailed if not."""
    purpose: str
    likely_tokens: int
    """Of the reply. A call that times out is entered with these, since it may well be billed."""
    verdicts: int = 0
    prefix: Prefix | None = None


class Client:
    def __init__(self, name: str, account: Account, pacer: Pacer, *, dry: bool = False) -> None:
        self.name, self.account, self.pacer, self.config, self.dry = name, account, pacer, account.config, dry
        kind, _, self.model = name.partition(":")
        if not (kind in ("openai", "azure") and self.model):
            raise JudgeError(f"{name} is no API model: write openai:MODEL or azure:DEPLOYMENT.")
        self.sdk, self.key_name = connect(kind, self.config.judge_timeout, dry=dry)
        self.endpoint = address_of(self.sdk)

    def ask(self, call: Call[T]) -> T:
        if self.dry:
            raise JudgeError("a dry run makes no calls.")
        # Azure counts a reply's whole limit against the quota, used or not.
        tokens = chat_tokens(call.body["messages"]) + call.body.get(
            "max_completion_tokens", call.likely_tokens
        )
        attempt, waited = 1, 0.0
        while True:
            self.account.allow(self.name)  # So that a long queue is not waited out in vain.
            with call.prefix.turn() if call.prefix else nullcontext(), self.pacer.turn(tokens):
                self.account.allow(self.name)
                try:
                    return self._try(call)
                except Retry as failure:
                    wait = self._wait_after(failure, attempt, waited)
            self.pacer.sleep(wait)
            attempt, waited = attempt + 1, waited + wait

    def offer(self, call: Call[None]) -> None:
        """One try at a call that nothing depends on."""
        tokens = chat_tokens(call.body["messages"]) + call.likely_tokens
        with suppress(GradingFailed), call.prefix.turn() if call.prefix else nullcontext():
            with self.pacer.turn(tokens):
                self.account.allow(self.name)
                self._try(call)

    def _wait_after(self, failure: Retry, attempt: int, waited: float) -> float:
        wait = failure.wait
        if wait is None:
            wait = min(FIRST_WAIT * 2 ** min(attempt - 1, 30) * random.uniform(1, 1.5), LONGEST_WAIT)
        elif wait > LONGEST_WAIT:
            raise GradingFailed(f"{failure}, and the server asks to wait {wait:.0f} s") from None
        elif failure.limited:
            self.pacer.hold(wait)
        if attempt == self.config.judge_attempts or waited + wait > MOST_WAITING:
            raise GradingFailed(f"{failure} (tried {attempt} times)") from None
        return wait

    def _try(self, call: Call[T]) -> T:
        self.account.count("calls", 1)
        sent = chat_tokens(call.body["messages"])
        problem = "the server's reply is not a chat completion"
        try:
            reply = reply_of(self.sdk.chat.completions.create(**call.body), sent)
        except openai.APIStatusError as error:
            raise self._meaning_of(error) from None
        except openai.APIConnectionError as error:
            timed_out = isinstance(error, openai.APITimeoutError)
            if not timed_out or type(error.__cause__).__name__ == "ConnectTimeout":
                raise Retry("the server cannot be reached") from None
            reply, problem = None, f"no reply within --judge-timeout {self.config.judge_timeout:g} s"
        except (openai.APIError, ValueError):
            reply = None

        if call.prefix:
            call.prefix.was_read()
        usage, used = reply.usage if reply else Usage(sent, call.likely_tokens, estimated=True), False
        try:
            if reply is None:
                raise Retry(problem)
            if reply.filtered:
                raise self._filtered()
            result, used = call.read(reply), True
            return result
        finally:
            self.account.pay(
                self.name, reply.model if reply else "", call.purpose, usage, call.verdicts, used
            )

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
            return Retry(f"HTTP {status}", retry_after(error.response.headers), limited=status == 429)
        words = str(error.body.get("message", "") if isinstance(error.body, dict) else error.body or "")
        if key := os.environ.get(self.key_name, "").strip():
            words = words.replace(key, "***")
        return Rejected(f"HTTP {status}: {' '.join(words.split())[:300].rstrip('.')}")

    def _filtered(self) -> GradingFailed:
        self.account.count("filtered", 1)
        return Refused("the provider filtered or refused the content")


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
