"""The file in which `evaluate` carries its monitor from batch to batch: an SQLite database."""

import contextlib
import functools
import hashlib
import json
import os
import sqlite3
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import msgspec

from jaxreject.monitoring import History
from jaxreject.workflow._formats.writing import atomic
from jaxreject.workflow._saved import files

Content = dict[str, Any]  # of a saved rejector or cascade
_WAIT = 600  # seconds, for another check to finish
_IDENTITY_IN_3 = ("score", "threshold", "thresholds", "rule", "fallback")


class _BatchIn3(TypedDict):
    rows: Annotated[int, msgspec.Meta(gt=0)]
    first: Annotated[int, msgspec.Meta(ge=0)]
    in_order: str
    ties: Annotated[int, msgspec.Meta(ge=0)]
    scores: str
    ids: str
    values: str


class _HistoryIn3(TypedDict):
    batches: list[_BatchIn3]
    evidence: list[float]
    log_wealth: dict[str, list[float]]
    contradictions: dict[str, str]
    length: int
    reuses_ids: bool


class _StateIn3(msgspec.Struct, forbid_unknown_fields=True):
    format_version: Literal[3]
    type: Literal["monitor"]
    owner: str
    history: _HistoryIn3


@contextlib.contextmanager
def opened(path: str | os.PathLike[str] | None, saved: Content) -> Iterator[History | None]:
    """For the rejector or cascade with this content. The file is made when it is first needed."""
    if path is None:
        yield None
        return
    try:
        if _is_other_file(path):
            _migrate(path, saved)
        yield History(functools.partial(_connect, path), owner=saved)
    except sqlite3.OperationalError as error:
        raise OSError(f"{path} could not be updated: {error}") from error
    except sqlite3.DatabaseError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _connect(path: str | os.PathLike[str]) -> sqlite3.Connection:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return sqlite3.connect(Path(path).absolute(), timeout=_WAIT)  # so that :memory: is a file too


def _is_other_file(path: str | os.PathLike[str]) -> bool:
    """Whether it is there, and no database. SQLite is asked: opening it would drop its locks."""
    if not os.path.exists(path):
        return False
    # Another process may put a database in its place meanwhile, and write to that. A connection to
    # the old file that could write would take that journal for an abandoned one, and delete it.
    name = urllib.parse.quote(bytes(Path(path).absolute()), safe="")
    read_only = f"file:{name}?mode=ro"
    with contextlib.closing(sqlite3.connect(read_only, timeout=_WAIT, uri=True)) as connection:
        try:
            connection.execute("PRAGMA user_version")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                return True
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
                return False  # only a database has a journal
            raise
    return False


def _migrate(path: str | os.PathLike[str], saved: Content) -> None:
    """From format 3, which is JSON. Only one process may replace it, or a batch could be lost.

    The lock's file goes only once nobody can migrate, since a new one would let a second in.
    """
    lock_file = Path(f"{Path(path).resolve()}.lock")
    try:
        with contextlib.closing(_connect(lock_file)) as lock:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN IMMEDIATE")
            if _is_other_file(path):
                _replace_if_own(path, saved)
    except ValueError:  # it is no state, so whoever waits for the lock fails alike
        lock_file.unlink(missing_ok=True)
        raise
    if _is_other_file(path):
        raise ValueError(f"{path} monitors another rejector or cascade; give --state a new file")
    lock_file.unlink(missing_ok=True)


def _replace_if_own(path: str | os.PathLike[str], saved: Content) -> None:
    def build(content: Content) -> tuple[str, History]:
        state = files.checked(content, _StateIn3)
        return state.owner, History.from_format_3(state.history, owner=saved)

    owner, history = files.load(path, "monitor", build)
    if owner in (_owner_in_3(saved), _owner_in_3(_with_whole_weight(saved))):
        with atomic(path) as file:
            file.write(history.to_bytes())


def _with_whole_weight(saved: Content) -> Content:
    """A file of format 3 may write its max_weight as 2, and its states then know it so."""
    target = saved["fitted"].get("target", {})
    if target.get("max_weight", 0.5) % 1:
        return saved
    target = target | {"max_weight": int(target["max_weight"])}
    return saved | {"fitted": saved["fitted"] | {"target": target}}


def _owner_in_3(saved: Content) -> str:
    held = [*map(saved.get, _IDENTITY_IN_3), *map(saved["fitted"].get, ("target", "rows"))]
    return hashlib.sha256(json.dumps(held, sort_keys=True).encode()).hexdigest()
