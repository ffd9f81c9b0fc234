"""A history's tables in SQLite. docs/saved.md describes them."""

import contextlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject.monitoring._standing import Gains, Standing

_APPLICATION = int.from_bytes(b"jxrj")
_VERSION = 4
_ASKED_AT_ONCE = 500  # ids; older versions of SQLite take under a thousand parameters
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {_VERSION}",
    "CREATE TABLE monitor (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE batches (
        number INTEGER PRIMARY KEY, labelled INTEGER NOT NULL, evidence REAL NOT NULL,
        digest TEXT, gains TEXT
    )""",
    "CREATE INDEX by_digest ON batches (digest)",
    "CREATE TABLE rows (id INTEGER PRIMARY KEY, batch INTEGER NOT NULL, score REAL, loss REAL)",
    """CREATE TABLE sketches (
        batch INTEGER PRIMARY KEY, rows INTEGER, first INTEGER, digest TEXT,
        ties INTEGER, sampled INTEGER, has_ids INTEGER
    )""",
    "CREATE INDEX by_first ON sketches (first)",
    "CREATE TABLE scores (hash INTEGER, batch INTEGER, PRIMARY KEY (hash, batch)) WITHOUT ROWID",
)


class Counted(NamedTuple):
    """For each of some ids, what it was counted with. Its `batch` is 0 if it never was."""

    batch: np.ndarray
    score: np.ndarray
    loss: np.ndarray  # NaN for a row that a state of format 3 had sampled


class Batch(NamedTuple):
    number: int
    labelled: int
    evidence: float
    digest: str | None = None  # of its scores, if it had no ids
    gains: Mapping[str, Gains] | None = None  # a state of format 3 did not keep them


class Sketch(NamedTuple):
    """A batch of format 3: the hash of its `first` row, and a `digest` of all in their order."""

    batch: int
    rows: int
    first: int
    digest: str
    ties: int  # pairs of rows with one score
    sampled: int  # how many of its scores it kept
    has_ids: bool  # that no other row had


@contextlib.contextmanager
def opened(connection: sqlite3.Connection) -> Iterator["Ledger"]:
    """One transaction, which no other writer can enter, and which counts whole or not at all."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        ledger = Ledger(connection)
        ledger.prepare()
        yield ledger


class Ledger:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self._run_each = connection.executemany

    def prepare(self) -> None:
        (application,) = self._run("PRAGMA application_id").fetchone()
        (version,) = self._run("PRAGMA user_version").fetchone()
        if not application and not self._run("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                self._run(statement)
        elif application != _APPLICATION:
            raise ValueError("the state is another program's database; name a new file for it")
        elif version > _VERSION:
            raise ValueError(f"the state has the newer format version {version}; upgrade jaxreject")

    def get(self, name: str) -> object:
        """None if it was never set."""
        found = self._run("SELECT value FROM monitor WHERE name = ?", (name,)).fetchone()
        return None if found is None else json.loads(found[0])

    def set(self, name: str, value: object) -> None:
        self._run("REPLACE INTO monitor VALUES (?, ?)", (name, json.dumps(value)))

    def standing(self, name: str = "standing") -> Standing:
        held = self.get(name)
        return Standing(*held) if isinstance(held, list) else Standing()

    def counted(self, ids: np.ndarray) -> Counted:
        """The ids are distinct."""
        order = np.argsort(ids)
        found = self._among("SELECT * FROM rows WHERE id", ids[order])
        places = order[np.searchsorted(ids, np.array([row[0] for row in found], int), sorter=order)]
        table = np.zeros((ids.size, 3))
        table[places] = np.array([row[1:] for row in found], float).reshape(-1, 3)
        return Counted(batch=table[:, 0].astype(int), score=table[:, 1], loss=table[:, 2])

    def count(self, ids: np.ndarray, rows: Counted) -> None:
        order = np.argsort(ids)  # so that each page is written once
        columns = (values[order].tolist() for values in (ids, *rows))
        self._run_each("REPLACE INTO rows VALUES (?, ?, ?, ?)", zip(*columns, strict=True))

    def forget(self, batch: int) -> int:
        """Its rows, and how many they were. That is rare, so adding rows keeps no index for it."""
        return self._run("DELETE FROM rows WHERE batch = ?", (batch,)).rowcount

    def put(self, batch: Batch) -> None:
        gains = None if batch.gains is None else json.dumps(batch.gains)
        self._run("REPLACE INTO batches VALUES (?, ?, ?, ?, ?)", (*batch[:4], gains))

    def batch(self, number: int) -> Batch:
        *figures, written = self._run(
            "SELECT * FROM batches WHERE number = ?", (number,)
        ).fetchone()
        if written is None:
            return Batch(*figures)
        gains = {name: Gains(*own) for name, own in json.loads(written).items()}
        return Batch(*figures)._replace(gains=gains)

    def with_digest(self, digest: str) -> int | None:
        """The number of such a batch."""
        found = self._run("SELECT number FROM batches WHERE digest = ?", (digest,)).fetchone()
        return None if found is None else int(found[0])

    def evidence(self, numbers: Sequence[int]) -> list[float]:
        """After each of these rising batches."""
        marks = ",".join("?" * len(numbers))
        query = f"SELECT evidence FROM batches WHERE number IN ({marks}) ORDER BY number"
        return [evidence for (evidence,) in self._run(query, numbers)]

    def put_sketch(self, sketch: Sketch) -> None:
        self._run("INSERT INTO sketches VALUES (?, ?, ?, ?, ?, ?, ?)", sketch)

    def sketches_starting_with(self, first: int) -> list[Sketch]:
        found = self._run("SELECT * FROM sketches WHERE first = ? ORDER BY rows DESC", (first,))
        return [Sketch(*row) for row in found]

    def put_scores(self, batch: int, hashes: np.ndarray) -> None:
        self._run_each("REPLACE INTO scores VALUES (?, ?)", ((x, batch) for x in hashes.tolist()))

    def sketches_sharing(self, hashes: np.ndarray) -> Counter[Sketch]:
        """How many of these distinct scores each batch of format 3 has in its sample."""
        found = self._among(
            "SELECT sketches.* FROM scores JOIN sketches USING (batch) WHERE hash", hashes
        )
        return Counter(Sketch(*row) for row in found)

    def _among(self, query: str, keys: np.ndarray) -> list[tuple[Any, ...]]:
        """The rows of a query whose last column is to be one of the keys."""
        found = []
        for start in range(0, keys.size, _ASKED_AT_ONCE):
            asked = keys[start : start + _ASKED_AT_ONCE].tolist()
            marks = ",".join("?" * len(asked))
            found += self._run(f"{query} IN ({marks})", asked).fetchall()
        return found
