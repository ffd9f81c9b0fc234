"""The batches of a state of format 3, which kept digests and a sample of each, and not every id.

Its users could check a file that grows, so those batches must still be known again.
"""

import base64
import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxreject._core import inference
from jaxreject.monitoring._ledger import Ledger, Sketch

_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which scatters bits well
_CHANCE = 1e-5  # a likeness between two batches' scores that is rarer than this is no coincidence


class Sampled(NamedTuple):
    """The hashes of some of a batch's ids, and those rows' scores."""

    ids: np.ndarray
    score: np.ndarray


def sketch(number: int, batch: Mapping[str, Any], reuses_ids: bool) -> Sketch:
    first = np.array(batch["first"], np.uint64).view(np.int64).item()
    return Sketch(
        batch=number,
        rows=batch["rows"],
        first=first,
        digest=batch["in_order"],
        ties=batch["ties"],
        sampled=sampled_scores(batch).size,
        has_ids=bool(batch["ids"]) and not reuses_ids,
    )


def sampled_scores(batch: Mapping[str, Any]) -> np.ndarray:
    """The hashes of some of a batch's distinct scores."""
    return np.frombuffer(base64.b64decode(batch["scores"], validate=True), "<i8")


def check_not_counted(ledger: Ledger, score: np.ndarray, has_ids: bool) -> None:
    """Unless both sides have ids, only the scores can show that rows were counted before."""
    carried = ledger.standing("carried").batches
    if not carried:
        return
    hashes, counts = np.unique(_hashed(score).view(np.int64), return_counts=True)
    for old, shared in sorted(ledger.sketches_sharing(hashes).items()):
        if not (has_ids and old.has_ids) and _overlaps(old, shared, counts, carried):
            raise overlap(old.batch)


def check_no_retry(ledger: Ledger, score: np.ndarray, loss: np.ndarray) -> None:
    """Scores with many ties show no overlap by their values, but still do by their order."""
    if not ledger.standing("carried").batches:
        return
    no_ids = np.zeros(score.size, np.int64)
    batch = batches_at_start(score, loss, no_ids, ledger.sketches_starting_with)
    if batch[0]:
        raise overlap(int(batch[0]))


def overlap(batch: int) -> ValueError:
    return ValueError(
        f"these rows overlap batch {batch}, of which format 3 kept only a sample; leave out its "
        "rows, or give them first, with ids, and scored by the same kernel and hardware as then"
    )


def _overlaps(old: Sketch, shared: int, counts: np.ndarray, batches: int) -> bool:
    """Whether new rows have more of a batch's sampled scores than ties can explain.

    They have `shared` of those, and each of their own distinct scores so many times (`counts`).
    Rows that are all different ones tie across two batches as often as within them.
    """
    rows = int(counts.sum())
    pairs_across = old.sampled * rows
    pairs_within = math.comb(old.rows, 2) + math.comb(rows, 2)
    ties_within = old.ties + int((counts * (counts - 1)).sum() // 2)
    share_within = pairs_within / (pairs_within + pairs_across)
    chance = inference.binomial_tail(ties_within, ties_within + shared, share_within)
    return bool(chance < _CHANCE / batches)


def sampled(batch: Mapping[str, Any]) -> Sampled:
    ids, score = (base64.b64decode(batch[field], validate=True) for field in ("ids", "values"))
    if len(ids) != len(score):
        raise ValueError("a batch needs a score for each of its ids")
    return Sampled(ids=np.frombuffer(ids, "<i8"), score=np.frombuffer(score, "<f8"))


def hashed_ids(ids: np.ndarray) -> np.ndarray:
    digests = (hashlib.blake2b(str(x).encode(), digest_size=8).digest() for x in ids)
    return np.frombuffer(b"".join(digests), "<i8")


def batches_at_start(
    score: np.ndarray,
    loss: np.ndarray,
    ids: np.ndarray,
    starting_with: Callable[[int], Iterable[Sketch]],
) -> np.ndarray:
    """For each row, its batch if the rows begin with whole ones in their order; and otherwise 0."""
    without_ids = _hashed(loss, salt=_hashed(score))
    with_ids = _mixed(without_ids + ids.view(np.uint64))
    batch = np.zeros(score.size, int)

    def found_at(place: int) -> Sketch | None:
        # The ids may have been added to the file since it was counted.
        for hashes in (with_ids, without_ids):
            for known in starting_with(hashes.view(np.int64)[place].item()):
                if _digest(hashes[place : place + known.rows]) == known.digest:
                    return known
        return None

    place = 0
    while place < score.size and (known := found_at(place)) is not None:
        batch[place : place + known.rows] = known.batch
        place += known.rows
    return batch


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
