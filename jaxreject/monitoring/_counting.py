"""Adding a batch to a history, so that each row counts once, when its label first arrives."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jaxreject._core import ordering, spelling
from jaxreject._core.clusters import Clusters
from jaxreject._core.text import listed
from jaxreject.monitoring import _format_3
from jaxreject.monitoring._claims import Verdict
from jaxreject.monitoring._history import History
from jaxreject.monitoring._ledger import Batch, Counted, Ledger
from jaxreject.monitoring._standing import Gains

_POINTS = 200  # on the curve of the evidence, so that a long history takes no longer to show
_DISTINCT = 20  # scores, for two batches that have the same to be one batch
_OTHER_ROWS = 0.1  # the share of known ids that may have far other scores


class Watch(NamedTuple):
    """What the caller says of a batch's place in a `history`."""

    history: History | None = None
    ids: np.ndarray | None = None
    new_rows: bool = False
    replace: int | None = None

    def check(self, worded: Callable[[str], str]) -> None:
        if self.history is None and self.ids is not None:
            raise ValueError("ids go with a history; give both")
        if self.history is None and (self.new_rows or self.replace is not None):
            raise ValueError(
                worded("`new_rows` and `replace` are for a history to count; give `history`")
            )
        if self.new_rows and self.ids is not None:
            raise ValueError("give ids or new_rows, not both")

    def check_can_count(self, worded: Callable[[str], str]) -> None:
        if self.ids is None and not self.new_rows and self.replace is None:
            message = (
                "these rows have no ids, so they could be counted twice; give each an id, or "
                "`new_rows` if none of them was given before"
            )
            raise ValueError(worded(message))


class Arrival(NamedTuple):
    """The rows of a batch, as far as they are remembered."""

    score: np.ndarray
    loss: np.ndarray
    labelled: np.ndarray
    accepted: np.ndarray
    clusters: Clusters | None


# From the labelled rows that must not count again, to what the others do to each test.
Test = Callable[[np.ndarray], Mapping[str, Gains]]


def add(ledger: Ledger, watch: Watch, rows: Arrival, test: Test, tests: int) -> list[str]:
    """Its warnings and errors have options between backticks."""
    number = ledger.standing().batches + 1
    ids = None if watch.ids is None else _hashed_ids(watch.ids)
    if watch.replace is not None:
        number = _forgotten(ledger, watch.replace, ids)

    digest = None
    if ids is None:
        digest = _digest(rows.score)
        if digest is not None:
            _format_3.check_no_retry(ledger, rows.score, rows.loss)
        is_old, warnings = _old_by_digest(ledger, rows, digest, number)
    else:
        is_old, warnings = _old_by_id(ledger, rows, ids, np.asarray(watch.ids))
    is_late = _in_counted_clusters(rows, is_old)
    if is_late.any():
        warnings.append(
            f"{is_late.sum()} new labels are in clusters that were counted before, and so are left "
            "out; send a cluster when all its labels have come"
        )

    is_new = rows.labelled & ~is_old & ~is_late
    _format_3.check_not_counted(ledger, rows.score[is_new], has_ids=ids is not None)
    gains = test(is_old | is_late) if is_new.any() else {}
    if not gains and watch.replace is None:
        return warnings  # and labels that tested nothing may still do so, once others have come
    if ids is not None:
        _remember(ledger, ids, rows, np.where(is_new, number, 0))
    batch = Batch(number, labelled=int(is_new.sum()), evidence=1.0, digest=digest, gains=gains)
    if watch.replace is not None:
        return warnings + _replace(ledger, batch, tests)
    standing = ledger.standing().after(gains, tests)
    ledger.put(batch._replace(evidence=standing.evidence(tests)))
    ledger.set("standing", standing)
    return warnings


def so_far(ledger: Ledger) -> Verdict:
    standing = ledger.standing()
    spread = np.linspace(1, standing.batches, min(standing.batches, _POINTS))
    steps = spread.round().astype(int).tolist()
    return Verdict(list(standing.contradictions.values()), steps, ledger.evidence(steps))


def _forgotten(ledger: Ledger, number: int, ids: np.ndarray | None) -> int:
    """The number of a batch that is to be replaced, whose rows may now count again."""
    first, last = ledger.standing("carried").batches + 1, ledger.standing().batches
    if not isinstance(number, int | np.integer) or not 1 <= number <= last:
        raise ValueError(f"there is no batch {number} to replace; {last} have been counted")
    if number < first:
        raise ValueError(f"batch {number} was counted in format 3, and so cannot be replaced")
    found = None if ids is None else int((ledger.counted(ids).batch == number).sum())
    forgotten = ledger.forget(int(number))
    # A sliding week shares some rows with many batches. The error undoes the forgetting.
    if found is not None and found < forgotten / 2:
        raise ValueError(
            f"these rows hold only {found} of the {forgotten} that batch {number} counted; correct "
            "`replace`, or if that batch had the wrong ids, give `new_rows` in place of ids"
        )
    return int(number)


def _replace(ledger: Ledger, batch: Batch, tests: int) -> list[str]:
    """The evidence and the alarms become what they would have been with this batch all along."""
    before, last = ledger.batch(batch.number), ledger.standing().batches
    standing = ledger.standing("carried")
    for number in range(standing.batches + 1, last + 1):
        own = batch if number == batch.number else ledger.batch(number)
        standing = standing.after(own.gains or {}, tests)
        if number >= batch.number:
            ledger.put(own._replace(evidence=standing.evidence(tests)))
    ledger.set("standing", standing)
    if batch.labelled >= before.labelled:
        return []
    return [f"batch {batch.number} had {before.labelled} labels, and now has {batch.labelled}"]


def _old_by_digest(
    ledger: Ledger, rows: Arrival, digest: str | None, number: int
) -> tuple[np.ndarray, list[str]]:
    """Rows that are said to be new may still be a whole batch again, as when a job is retried."""
    same = None if digest is None else ledger.with_digest(digest)
    if same in (None, number):
        return np.zeros(rows.score.size, bool), []
    warning = (
        f"these rows have the very scores of batch {same}, and were not counted again; if their "
        f"labels have changed, give `replace` {same}"
    )
    return rows.labelled, [warning]


def _old_by_id(
    ledger: Ledger, rows: Arrival, ids: np.ndarray, as_given: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    if ledger.standing("carried").batches:
        _recognise_format_3(ledger, rows, ids, as_given)
    then = ledger.counted(ids[rows.labelled])
    is_known = then.batch > 0
    is_old = np.zeros(ids.size, bool)
    is_old[rows.labelled] = is_known
    if not is_old.any():
        return is_old, []

    then = Counted(*(values[is_known] for values in then))
    _check_same_rows(then, rows.score[is_old], spread=_finite(rows.score).std())
    total = f"{rows.labelled.sum()} {'rows' if rows.labelled.all() else 'labelled rows'}"
    warnings = [f"{is_old.sum()} of these {total} were counted before, and not again"]
    has_changed = ~np.isclose(then.loss, rows.loss[is_old], rtol=1e-3, atol=1e-6)
    if has_changed.any():
        numbers = np.unique(then.batch[has_changed]).tolist()
        warnings.append(
            f"{has_changed.sum()} of them have other labels than when they were counted, in batch "
            f"{listed(list(map(str, numbers)))}; to correct that, give all of such a batch "
            f"with `replace` {numbers[0]}"
        )
    return is_old, warnings


def _check_same_rows(then: Counted, score: np.ndarray, spread: float) -> None:
    """Ids that start again with each batch would hide every later row. Rounding is allowed."""
    differs = ~np.isclose(then.score, _finite(score), rtol=1e-3, atol=spread / 5 + 1e-9)
    if differs.mean() > _OTHER_ROWS:
        raise ValueError(
            f"{differs.sum()} ids were counted before with other scores, first in batch "
            f"{then.batch[differs].min()}; give each row an id of its own, `new_rows` if the ids "
            "start again with each batch, or `replace` with the number of a batch that was wrong"
        )


def _recognise_format_3(
    ledger: Ledger, rows: Arrival, ids: np.ndarray, as_given: np.ndarray
) -> None:
    """Its batches get their ids if the rows begin with them. Any other overlap is refused."""
    plain = _format_3.hashed_ids(as_given)
    batch = _format_3.batches_at_start(rows.score, rows.loss, plain, ledger.sketches_starting_with)
    _remember(ledger, ids, rows, batch)

    unknown = np.flatnonzero(rows.labelled & (ledger.counted(ids).batch == 0))
    distinct, first = np.unique(plain[unknown], return_index=True)
    then = ledger.counted(distinct)
    is_sampled = then.batch > 0
    if is_sampled.any():
        then = Counted(*(values[is_sampled] for values in then))
        _check_same_rows(then, rows.score[unknown[first[is_sampled]]], _finite(rows.score).std())
        raise _format_3.overlap(int(then.batch.min()))


def _in_counted_clusters(rows: Arrival, is_old: np.ndarray) -> np.ndarray:
    """The new labels that depend on some which have been bet on."""
    if rows.clusters is None:
        return np.zeros(is_old.size, bool)
    member = rows.clusters.member
    return np.isin(member, member[is_old & rows.accepted]) & rows.labelled & ~is_old


def _remember(ledger: Ledger, ids: np.ndarray, rows: Arrival, batch: np.ndarray) -> None:
    """Those whose batch is not 0."""
    kept = batch > 0
    loss = rows.loss[kept].astype(float)
    ledger.count(ids[kept], Counted(batch[kept], _finite(rows.score[kept]), loss))


def _finite(score: np.ndarray) -> np.ndarray:
    return np.nan_to_num(score.astype(float), posinf=0, neginf=0)


def _hashed_ids(ids: np.ndarray) -> np.ndarray:
    """Rows that share an id are told apart by their order."""
    texts, inverse = spelling.written(ids)
    if "" in texts:
        raise ValueError("a row has a blank id; give each row an id, or `new_rows` in their place")
    plain = map(spelling.without_point, texts)
    # Ids that differ only at their end share the top bits. So a batch of ids that count up is kept
    # on a few pages of the database, and not scattered over them all.
    near = functools.cache(functools.partial(_hashed, size=2))
    digests = (_hashed(text, size=6) + near(text[:-3]) for text in plain)
    hashes = np.frombuffer(b"".join(digests), "<i8")[inverse]
    order = np.argsort(hashes, kind="stable")
    repeats = np.arange(order.size) - ordering.tie_starts(hashes[order])
    return hashes + ordering.undone(order, repeats)


def _hashed(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=size).digest()


def _digest(score: np.ndarray) -> str | None:
    """None for scores so alike that another batch could have them by chance."""
    ranked = np.sort(_finite(score))
    if np.unique(ranked).size < _DISTINCT:
        return None
    return hashlib.blake2b(ranked.tobytes(), digest_size=16).hexdigest()
