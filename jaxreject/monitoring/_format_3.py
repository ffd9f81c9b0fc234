"""What a monitor has seen, kept in a few kilobytes a batch, so that no row is counted twice.

A new batch must never be mistaken for an old one: that would drop batches by their losses.
"""

import dataclasses
import hashlib
import math
from typing import NamedTuple

import numpy as np

from jaxreject._core import inference
from jaxreject.monitoring._monitor import STAKES

_SKETCH = 256  # hashes
_ENOUGH = 20  # unequal scores, for a likeness between two lists to mean something
_CHANCE = 1e-5  # a likeness that is rarer than this is no coincidence
_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which scatters bits well


@dataclasses.dataclass
class Batch:
    """Digests of its first row, of all in order, and in any order; and a sample of its rows.

    The sample is the least hashes of its `scores` and of its `ids`, and those ids' own
    scores as `values`. `ties` counts its pairs of rows with one score.
    """

    rows: int
    first: int
    in_order: str
    in_any_order: str
    ties: int
    scores: bytes
    ids: bytes
    values: bytes

    def is_sound(self) -> bool:
        sizes = len(self.scores), len(self.ids), len(self.values)
        if any(size % 8 for size in sizes):
            return False
        is_whole = len(self.scores) > 0 and len(self.ids) == len(self.values)
        return is_whole and self.rows > 0 and 0 <= self.first < 2**64 and self.ties >= 0


class _Rows(NamedTuple):
    """Some rows' scores, and hashes by which to know them again."""

    score: np.ndarray
    score_hashes: np.ndarray
    id_hashes: np.ndarray  # empty without ids
    hashes: np.ndarray  # of the score, the loss and the id together

    def after(self, count: int) -> "_Rows":
        return _Rows(*(x[count:] for x in self))


class _Contents(NamedTuple):
    """The distinct hashes of some rows, in rising order. A `Batch` keeps the first of each."""

    scores: np.ndarray
    ids: np.ndarray
    values: np.ndarray  # each id's score

    @classmethod
    def of(cls, rows: _Rows) -> "_Contents":
        ids, first = np.unique(rows.id_hashes, return_index=True)
        values = np.nan_to_num(rows.score[first].astype("<f8"), posinf=0, neginf=0)
        return cls(scores=np.unique(rows.score_hashes), ids=ids, values=values)


@dataclasses.dataclass
class History:
    """`evidence` has an entry for each batch, and the dicts one for each test, by name."""

    batches: list[Batch] = dataclasses.field(default_factory=list)
    evidence: list[float] = dataclasses.field(default_factory=list)
    log_wealth: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    contradictions: dict[str, str] = dataclasses.field(default_factory=dict)
    length: int = 1  # the most that any cluster was padded to
    reuses_ids: bool = False  # whether an id has come again with another score
    owner: str | None = None  # a digest of what decided, and of what was certified

    def __post_init__(self) -> None:
        sound = [
            len(self.evidence) == len(self.batches),
            *(0 < x < np.inf for x in self.evidence),
            *(len(x) == STAKES.size and np.isfinite(x).all() for x in self.log_wealth.values()),
            *(x.is_sound() for x in self.batches),
        ]
        if not all(sound):
            raise ValueError("its batches and its evidence do not go together")

    def _admit(self, score: np.ndarray, loss: np.ndarray, ids: np.ndarray | None) -> int:
        """Record the new rows as a batch, and give the number of old ones that come before them.

        The rows may start with earlier batches, as a file that grows does, or be one of them in
        another order. Any other overlap that shows is refused.
        """
        rows = _hashed_rows(score, loss, ids)
        by_id = not (ids is None or self.reuses_ids or _are_row_numbers(ids))
        old = self._repeated(rows.hashes)
        if not by_id and _chance_of_pair(score, loss) ** old > _CHANCE:
            # The likeness could be chance, so the rows count as new.
            if old == score.size:
                raise ValueError(
                    "these rows are just like earlier ones, but too few or too alike to tell "
                    "whether they are the same; give each row an id that no other batch has"
                )
            old = 0

        new = rows.after(old)
        if not new.score.size or self._is_reordered(new.hashes, by_id):
            return score.size
        contents = _Contents.of(new)
        batch = _sketched(new, contents)
        self._refuse_overlap(batch, contents, by_id)
        self.batches.append(batch)
        return old

    def _repeated(self, hashes: np.ndarray) -> int:
        """The most rows, from the first on, that are earlier batches in their order."""

        def is_at(batch: Batch, place: int) -> bool:
            run = hashes[place : place + batch.rows]
            if run.size < batch.rows or run[0] != batch.first:
                return False
            return _digest(run) == batch.in_order

        most = 0
        for start, first in enumerate(self.batches):
            if not is_at(first, 0):
                continue
            end = 0
            for batch in self.batches[start:]:
                if is_at(batch, end):
                    end += batch.rows
            most = max(most, end)
        return int(most)

    def _is_reordered(self, hashes: np.ndarray, by_id: bool) -> bool:
        """Whether the rows are those of an earlier batch, and not by chance."""
        in_any_order = _digest(np.sort(hashes))
        if all(batch.in_any_order != in_any_order for batch in self.batches):
            return False
        return by_id or _chance_of_counts(hashes) < _CHANCE

    def _refuse_overlap(self, new: Batch, contents: _Contents, by_id: bool) -> None:
        """It also notes an id that has come again with another score, and then trusts no ids."""
        for number, batch in enumerate(self.batches, 1):
            came_again, places = _found(batch.ids, contents.ids)
            then = np.frombuffer(batch.values, "<f8")[came_again]
            now = contents.values[places]
            self.reuses_ids |= bool((now != then).any())

            if by_id and batch.ids and not self.reuses_ids:
                shares_rows = bool(came_again.any())
            else:
                _, shared = _found(batch.scores, contents.scores)
                chance = _chance_of_sharing(shared.size, batch, new)
                shares_rows = chance < _CHANCE / len(self.batches)
            if shares_rows or _are_rounded_copies(then, now):
                raise ValueError(
                    f"these rows overlap batch {number}, which was counted already; give only new "
                    "rows, or add them at the end of the earlier ones and leave those as they were"
                )


def _hashed_rows(score: np.ndarray, loss: np.ndarray, ids: np.ndarray | None) -> _Rows:
    score_hashes = _hashed(score)
    hashes = _hashed(loss, salt=score_hashes)
    id_hashes = np.empty(0, np.uint64)
    if ids is not None:
        digests = (hashlib.blake2b(str(x).encode(), digest_size=8).digest() for x in ids)
        id_hashes = _hashes(b"".join(digests))
        hashes = _mixed(hashes + id_hashes)
    return _Rows(score=score, score_hashes=score_hashes, id_hashes=id_hashes, hashes=hashes)


def _sketched(rows: _Rows, contents: _Contents) -> Batch:
    return Batch(
        rows=rows.hashes.size,
        first=int(rows.hashes[0]),
        in_order=_digest(rows.hashes),
        in_any_order=_digest(np.sort(rows.hashes)),
        ties=_ties(rows.score_hashes),
        scores=contents.scores[:_SKETCH].astype("<u8").tobytes(),
        ids=contents.ids[:_SKETCH].astype("<u8").tobytes(),
        values=contents.values[:_SKETCH].tobytes(),
    )


def _are_rounded_copies(then: np.ndarray, now: np.ndarray) -> bool:
    """Scores that were rounded anew are still far nearer to their own than to another's."""
    from_own = np.abs(now - then)
    from_another = np.abs(now - np.roll(then, 1))
    if np.count_nonzero(from_another) < _ENOUGH:
        return False
    return bool(from_own.sum() < from_another.sum() / 5)


def _are_row_numbers(ids: np.ndarray) -> bool:
    """Such ids may start again with each batch."""
    own = set(map(str, ids))
    return any(own == set(map(str, range(x, x + len(own)))) for x in (0, 1))


def _chance_of_pair(score: np.ndarray, loss: np.ndarray) -> float:
    """That two rows have one score and one loss. One more such pair is assumed, so it is not 0."""
    alike = _ties(_hashed(loss, salt=_hashed(score)))
    return (alike + 1) / (math.comb(score.size, 2) + 1)


def _chance_of_counts(rows: np.ndarray) -> float:
    """Roughly, that another batch like this one would hold each value just as often."""
    spreads = np.log(4 * np.pi * np.unique(rows, return_counts=True)[1])
    return math.exp((math.log(4 * np.pi * rows.size) - spreads.sum()) / 2)


def _chance_of_sharing(shared: int, old: Batch, new: Batch) -> float:
    """That so many sampled scores recur, if rows tie across batches as they do within them."""
    across = len(old.scores) // 8 * new.rows
    within = math.comb(old.rows, 2) + math.comb(new.rows, 2)
    ties = old.ties + new.ties
    return float(inference.binomial_tail(ties, ties + shared, within / (within + across)))


def _ties(values: np.ndarray) -> int:
    """The number of pairs that are equal."""
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1)).sum() // 2)


def _found(sketch: bytes, rising: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the sketch's hashes are among these, and where."""
    own = _hashes(sketch)
    places = np.searchsorted(rising, own)
    found = np.searchsorted(rising, own, "right") > places
    return found, places[found]


def _hashes(packed: bytes) -> np.ndarray:
    return np.frombuffer(packed, "<u8")


def _hashed(values: np.ndarray, salt: np.ndarray | int = 1) -> np.ndarray:
    # Equal values must have equal bits: all NaNs become one number, and adding 0 turns -0 into 0.
    plain = np.nan_to_num(np.asarray(values, np.float64), nan=-1.0) + 0.0
    return _mixed(plain.view(np.uint64) + salt)


def _mixed(bits: np.ndarray) -> np.ndarray:
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _MIX
    return bits


def _digest(rows: np.ndarray) -> str:
    return hashlib.blake2b(rows.astype("<u8").tobytes(), digest_size=16).hexdigest()
