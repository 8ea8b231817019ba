"""A fixed model that writes texts, such as answers to rank or zero-shot rubrics. Each is written once."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from judge.backends.local_author import LocalAuthor
from judge.cache import Store, key_of
from judge.grading import FAILURE_WINDOW, Judge
from judge.spend.costs import Chat
from judge.spend.projection import Work
from judge.types import GradingFailed, JudgeError, Text

if TYPE_CHECKING:
    from judge.backends.api import ApiWriter


class TextCache(Store):
    """The first `put` makes its file."""

    table, what = "texts", "text cache"

    def get(self, key: str) -> Text | None:
        found = self.path.exists() and self._get(key)
        return Text(*found) if found else None

    def put(self, key: str, text: str, cut_off: bool) -> Text:
        """Store a text and return the stored one, which is another process's if it came first."""
        self._put(key, [text, cut_off])
        return self.get(key) or Text(text, cut_off)


class Author:
    """Safe to call from many threads. An API model shares the judge's retries, limits, ledger and cap."""

    def __init__(self, name: str, judge: Judge) -> None:
        self.name, self.judge = judge.name if name == "judge" else name, judge
        kind, _, model = self.name.partition(":")
        if not (kind in ("azure", "openai", "local") and model):
            raise JudgeError(
                f"{name} is not a model: write azure:DEPLOYMENT, openai:MODEL, local:MODEL or judge."
            )
        self.model = LocalAuthor(model) if kind == "local" else judge.writer(self.name)
        self.local = self.model if isinstance(self.model, LocalAuthor) else None
        self._identity = self.model.identity
        self.cache = TextCache(judge.config.cache_dir)
        self.last_failure = ""
        self._failed: deque[bool] = deque(maxlen=FAILURE_WINDOW)
        self._lock = threading.Lock()

    def check(self) -> None:
        """Open the cache, and load the model or find its prices, before hours depend on them."""
        self.cache.get("")
        self.model.check()

    def write(self, chats: Sequence[Chat], max_tokens: int, purpose: str) -> list[Text | None]:
        """The reply to each chat; None where that failed."""
        if isinstance(model := self.model, LocalAuthor):
            return self._write_here(model, chats, max_tokens)
        pool = ThreadPoolExecutor(self.judge.config.judge_concurrency)
        try:
            return list(pool.map(lambda chat: self._ask(model, chat, max_tokens, purpose), chats))
        finally:
            pool.shutdown(cancel_futures=True)

    def kept(self, chats: Sequence[Chat], max_tokens: int) -> list[Text | None]:
        """The cached replies; None where there is none."""
        return [self.cache.get(self._key(chat, max_tokens)) for chat in chats]

    def work(self, chats: Sequence[Chat], max_tokens: int, purpose: str) -> list[Work]:
        """The calls that `write` would pay for."""
        missing = {} if self.local else self._missing(chats, max_tokens)
        return [Work.writing(self.name, chat, max_tokens, purpose=purpose) for chat in missing.values()]

    def _ask(self, model: "ApiWriter", chat: Chat, max_tokens: int, purpose: str) -> Text | None:
        key = self._key(chat, max_tokens)
        with self.cache.turn(key):
            if written := self.cache.get(key):
                return written
            if (failures := self._failed.count(True)) > self.judge.config.max_judge_failures * FAILURE_WINDOW:
                raise JudgeError(
                    f"{failures} of the last {len(self._failed)} texts by {self.name} failed, which is over "
                    f"--max-judge-failures. The last one: {self.last_failure}."
                )
            try:
                written = self.cache.put(key, *model.write(chat, max_tokens, purpose))
            except GradingFailed as failure:
                self.last_failure = str(failure)
            self._failed.append(written is None)
            return written

    def _write_here(self, model: LocalAuthor, chats: Sequence[Chat], max_tokens: int) -> list[Text | None]:
        with self._lock:
            self.judge.waits.check()
            missing = self._missing(chats, max_tokens)
            keys = list(missing)
            for index, written in model.write(list(missing.values()), max_tokens):
                if written:
                    self.cache.put(keys[index], *written)
                else:
                    self.last_failure = (
                        f"the prompt and {max_tokens} new tokens pass the context of {self.name}"
                    )
        return self.kept(chats, max_tokens)

    def _missing(self, chats: Sequence[Chat], max_tokens: int) -> dict[str, Chat]:
        keyed = {self._key(chat, max_tokens): chat for chat in chats}
        return {key: chat for key, chat in keyed.items() if not self.cache.get(key)}

    def _key(self, chat: Chat, max_tokens: int) -> str:
        return key_of("text", self._identity, [dict(message) for message in chat], max_tokens)
