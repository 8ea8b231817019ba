"""Caches on disk, in SQLite. That of the verdicts holds hashes and verdicts only: no text and no key."""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from judge.types import JudgeError, Verdicts

FORMAT = 1


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([FORMAT, *parts], sort_keys=True).encode()).hexdigest()


def folder_of(cache_dir: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "glass-grpo")
    return Path(cache_dir or default).expanduser().absolute()


def stamps(folder: Path) -> list[list[Any]]:
    """Identify a model's folder in a key. Its name is not enough, because it can be overwritten."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in files]


class Store:
    """JSON values by key. Safe across threads and processes: each access has its own connection."""

    table: str
    columns = "(key TEXT PRIMARY KEY, value TEXT)"
    what: str
    """Its name in error messages."""

    def __init__(self, folder: str) -> None:
        self.path = folder_of(folder) / f"{self.table}.sqlite"
        self._lock = threading.Lock()  # SQLite makes threads that meet sleep for up to 0.1 s each.
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def turn(self, key: str) -> threading.Semaphore:
        """Hold it while paying for a value. An identical request then waits, and finds the value here."""
        with self._lock:
            return self._turns.setdefault(key, threading.Semaphore())

    @contextmanager
    def lookups(self) -> Iterator[Callable[[str], bool]]:
        """A test of whether a key is held, for very many keys: it keeps one connection, and no lock."""
        with self._connected() as connection:
            statement = f"SELECT 1 FROM {self.table} WHERE key = ?"
            yield lambda key: bool(connection.execute(statement, (key,)).fetchall())

    def _get(self, key: str) -> Any:
        row = self._run(f"SELECT value FROM {self.table} WHERE key = ?", key)
        return row and json.loads(row[0])

    def _put(self, key: str, value: Any) -> None:
        self._run(f"INSERT OR IGNORE INTO {self.table} VALUES (?, ?)", key, json.dumps(value))

    def _run(self, statement: str, *values: str) -> Any:
        with self._lock, self._connected() as connection:
            return connection.execute(statement, values).fetchone()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as connection:
                (found,) = connection.execute("PRAGMA user_version").fetchone()
                if found > FORMAT:
                    raise JudgeError(
                        f"{self.path} has format {found}, and this release reads {FORMAT}. Upgrade."
                    )
                if not found:
                    connection.execute(f"CREATE TABLE IF NOT EXISTS {self.table} {self.columns}")
                    connection.execute(f"PRAGMA user_version = {FORMAT}")
                yield connection
        except (OSError, sqlite3.Error) as error:
            raise JudgeError(
                f"cannot use the {self.what} {self.path}: {error}. Change --cache-dir."
            ) from error


class Cache(Store):
    table, what = "verdicts", "judge cache"
    columns = f"{Store.columns} WITHOUT ROWID"

    def get(self, key: str) -> Verdicts | None:
        rows = self._get(key)
        return rows and [[mark == "1" for mark in marks] for marks in rows]

    def put(self, key: str, verdicts: Verdicts) -> Verdicts:
        """Store verdicts and return the stored ones, which are another process's if it came first."""
        self._put(key, ["".join("01"[met] for met in row) for row in verdicts])
        return self.get(key) or verdicts
