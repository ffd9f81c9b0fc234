"""Where the evidence against a certificate is carried from batch to batch."""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxreject.monitoring import _format_3, _ledger
from jaxreject.monitoring._ledger import Batch, Counted, Ledger
from jaxreject.monitoring._standing import Standing


class _InMemory:
    """It lives in its one connection, so threads take turns."""

    place = "memory"

    def __init__(self) -> None:
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            yield self._connection


class _Lent:
    """Each use has a connection of its own, and SQLite's locks keep them apart."""

    place = "a database"

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect

    def connection(self) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(self._connect())


class History:
    """What `evaluate` has counted for one policy or cascade. Each call adds its batch to it.

    It is an SQLite database of the evidence, and of each labelled row's hashed id, score and loss.
    Threads and processes may share one, and a call that fails or is killed leaves it as it was.

    Args:
        connect: Opens that database, as `lambda: sqlite3.connect(path, timeout=600)` does. By
            default it is in memory, and is pickled whole.
        owner: Plain data that says what is monitored. By default it is the first policy or cascade.

    Examples:
        >>> History().batches
        0
    """

    def __init__(
        self, connect: Callable[[], sqlite3.Connection] | None = None, owner: object = None
    ) -> None:
        self._database = _InMemory() if connect is None else _Lent(connect)
        self._owner = owner

    @property
    def batches(self) -> int:
        """How many it has counted."""
        with self._opened() as ledger:
            return ledger.standing().batches

    def to_bytes(self) -> bytes:
        """The database, as its file would hold it."""
        with self._database.connection() as connection:
            with _ledger.opened(connection):
                pass  # a new one gets its tables
            return connection.serialize()

    @classmethod
    def from_format_3(cls, content: Mapping[str, Any], owner: object = None) -> "History":
        """A history in memory, with the evidence and the alarms of a state file of format 3.

        Args:
            content: What that file has as its "history".
            owner: As for `History`.

        Returns:
            The history.
        """
        batches, evidence = content["batches"], content["evidence"]
        if len(batches) != len(evidence) or not all(0 < x < np.inf for x in evidence):
            raise ValueError("its batches and its evidence do not go together")
        standing = Standing(len(batches), content["log_wealth"], content["contradictions"])
        standing.check()

        history = cls(owner=owner)
        with history._opened() as ledger:
            for name in ("standing", "carried"):
                ledger.set(name, standing)
            ledger.set("length", content["length"])
            ledger.set("owner", owner)
            for number, batch in enumerate(batches, 1):
                ledger.put(Batch(number, labelled=batch["rows"], evidence=evidence[number - 1]))
                ledger.put_sketch(_format_3.sketch(number, batch, content["reuses_ids"]))
                ledger.put_scores(number, _format_3.sampled_scores(batch))
                ids, score = _format_3.sampled(batch)
                ledger.count(ids, Counted(np.full(ids.size, number), score, np.nan * score))
        return history

    def __repr__(self) -> str:
        return f"<History in {self._database.place}>"

    def __reduce__(self) -> tuple[Callable[[bytes, object], "History"], tuple[bytes, object]]:
        return _in_memory, (self.to_bytes(), self._owner)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Ledger]:
        with self._database.connection() as connection, _ledger.opened(connection) as ledger:
            yield ledger

    @contextlib.contextmanager
    def _owned(self, rule: Callable[[], object], refusal: str) -> Iterator[Ledger]:
        """Evidence against one certificate says nothing of another."""
        owner = json.loads(json.dumps(rule() if self._owner is None else self._owner))
        with self._opened() as ledger:
            known = ledger.get("owner")
            if known is None:
                ledger.set("owner", owner)
            elif known != owner:
                raise ValueError(refusal)
            yield ledger


def _in_memory(content: bytes, owner: object) -> History:
    history = History(owner=owner)
    with history._database.connection() as connection:
        connection.deserialize(content)
    return history
