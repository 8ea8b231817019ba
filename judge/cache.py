"""Verdicts on disk, in SQLite. It holds hashes and verdicts only: no text and no key."""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from judge.types import JudgeError, Verdicts

FORMAT = 1
FILE = "verdicts.sqlite"


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([FORMAT, *parts], sort_keys=True).encode()).hexdigest()


def folder_of(cache_dir: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "glass-grpo")
    return Path(cache_dir or default).expanduser().absolute()


class Cache:
    """Safe across threads and processes: each access is one transaction on its own connection."""

    def __init__(self, folder: str) -> None:
        self.path = folder_of(folder) / FILE
        self._lock = threading.Lock()  # SQLite makes threads that meet sleep for up to 0.1 s each.
        (found,) = self._run("PRAGMA user_version")
        if found > FORMAT:
            raise JudgeError(f"{self.path} has format {found}, and this release reads {FORMAT}. Upgrade.")
        if not found:
            self._run("CREATE TABLE IF NOT EXISTS verdicts (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
            self._run(f"PRAGMA user_version = {FORMAT}")

    def get(self, key: str) -> Verdicts | None:
        row = self._run("SELECT value FROM verdicts WHERE key = ?", key)
        return [[mark == "1" for mark in marks] for marks in json.loads(row[0])] if row else None

    def put(self, key: str, verdicts: Verdicts) -> Verdicts:
        """Store verdicts and return the stored ones, which are another process's if it came first."""
        value = json.dumps(["".join("01"[met] for met in row) for row in verdicts])
        self._run("INSERT OR IGNORE INTO verdicts VALUES (?, ?)", key, value)
        return self.get(key) or verdicts

    @contextmanager
    def lookups(self) -> Iterator[Callable[[str], bool]]:
        """A test of whether a key is held, for very many keys: it keeps one connection, and no lock."""
        with self._connected() as connection:
            statement = "SELECT 1 FROM verdicts WHERE key = ?"
            yield lambda key: bool(connection.execute(statement, (key,)).fetchall())

    def _run(self, statement: str, *values: str) -> Any:
        with self._lock, self._connected() as connection:
            return connection.execute(statement, values).fetchone()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as connection:
                yield connection
        except (OSError, sqlite3.Error) as error:
            raise JudgeError(
                f"cannot use the judge cache {self.path}: {error}. Change --cache-dir."
            ) from error
