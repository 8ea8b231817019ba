"""The `openai:` and `azure:` back end: the requests for verdicts, and for plain text."""

import threading
from collections.abc import Sequence
from itertools import product
from typing import Any
from weakref import WeakValueDictionary

from judge.backends import messages
from judge.backends.client import Call, Client, Rejected, Retry
from judge.backends.pacing import PREFIX_LIFE, Prefix
from judge.backends.replies import Reply
from judge.cache import key_of
from judge.spend.costs import SHORT_REPLY, WORTH_LEADING, Chat, reply_tokens, tokens_in
from judge.types import GradingFailed, JudgeError, Request, Verdicts


class ApiBackend:
    deterministic = False

    def __init__(self, client: Client) -> None:
        self.client, self.config = client, client.config
        self.structured, self.routed = self.config.judge_schema, False
        """Whether the server takes a JSON schema, and prompt_cache_key."""
        self._prefixes: WeakValueDictionary[str, Prefix] = WeakValueDictionary()
        self._warmed: dict[str, Prefix] = {}
        self._lock = threading.Lock()

    def check(self) -> None:
        """One small call, never cached. It also finds out which optional fields the server takes."""
        schemas = (True, False) if self.config.judge_schema else (False,)
        for structured, routed in product(schemas, (True, False)):
            self.structured, self.routed = structured, routed
            try:
                self.send(self.request("What colour is snow?", ["White."], ["Says white."]), 1, 1, "trial")
                return
            except GradingFailed as failure:
                if not (isinstance(failure, Rejected) and (structured or routed)):
                    place = f"{self.client.name} at {self.client.endpoint}"
                    raise JudgeError(f"a trial call to {place} failed: {failure}.") from None

    def warm(self, question: str, answers: Sequence[str]) -> None:
        body = self.request(question, answers, ["Is empty."])["body"] | {"max_completion_tokens": SHORT_REPLY}
        shared = messages.shared_part(body["messages"])
        if tokens_in(shared) < WORTH_LEADING:
            return
        name = key_of(shared)[:32]
        with self._lock:
            prefix = self._prefixes.setdefault(name, Prefix())
            self._warmed = {n: p for n, p in self._warmed.items() if p.age() < PREFIX_LIFE}
        if prefix.age() > PREFIX_LIFE / 2:
            body |= {"prompt_cache_key": name} if self.routed else {}
            self.client.offer(Call(body, lambda reply: None, "warm-up", SHORT_REPLY, prefix=prefix))
            with self._lock:
                self._warmed[name] = prefix

    def request(self, question: str, answers: Sequence[str], items: Sequence[str]) -> Request:
        body: dict[str, Any] = {
            "model": self.client.model,
            "messages": messages.conversation(question, answers, items),
        }
        if limit := self.config.reply_limit(len(answers) * len(items)):
            body["max_completion_tokens"] = limit
        if self.config.judge_temperature is not None:
            body["temperature"] = self.config.judge_temperature
        if self.config.judge_effort:
            body["reasoning_effort"] = self.config.judge_effort
        if self.structured:
            body["response_format"] = messages.response_format(len(answers), len(items))
        return {"endpoint": self.client.endpoint, "query": dict(self.client.sdk.default_query), "body": body}

    def send(self, request: Request, answers: int, items: int, purpose: str) -> Verdicts:
        body = request["body"]

        def read(reply: Reply) -> Verdicts:
            if reply.cut_off:
                raise GradingFailed("the reply was cut off; raise --judge-max-tokens")
            try:
                return messages.read_verdicts(reply.text, answers, items, body["messages"][-1]["content"])
            except GradingFailed as failure:
                raise Retry(str(failure), wait=0) from None

        shared = messages.shared_part(body["messages"])
        name, prefix = key_of(shared)[:32], None
        if self.routed:
            body = body | {"prompt_cache_key": name}
        if tokens_in(shared) >= WORTH_LEADING:
            with self._lock:
                prefix = self._prefixes.setdefault(name, Prefix())
        likely = reply_tokens(answers, items, self.config.judge_effort)
        verdicts = 0 if purpose == "trial" else answers * items
        return self.client.ask(Call(body, read, purpose, likely, verdicts, prefix))


def write(client: Client, chat: Chat, max_tokens: int, purpose: str) -> tuple[str, bool]:
    def read(reply: Reply) -> tuple[str, bool]:
        if reply.text.strip():
            return reply.text, reply.cut_off
        if reply.cut_off:
            raise GradingFailed(f"the reply was cut off at {max_tokens} tokens, before any text")
        raise Retry("the reply is empty", wait=0)

    body = {"model": client.model, "messages": list(chat), "max_completion_tokens": max_tokens}
    return client.ask(Call(body, read, purpose, max_tokens))
