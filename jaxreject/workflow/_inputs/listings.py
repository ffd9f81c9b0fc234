"""Lists of names with values as a distribution, in which a class left out has probability 0."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from jaxreject._core.probabilities import LOGARITHMIC, ROUNDING
from jaxreject.workflow._formats.arrays import Picked, positions
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.kinds import SUM_SLACK
from jaxreject.workflow._inputs.source import Listing, Source

MAX_CELLS = 2**33  # rows times the names that any row lists


def source(
    name: str,
    lengths: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    title: str,
    order: Sequence[str] | None = None,
) -> Source:
    """Row i has the next lengths[i] entries. `title` is the values' own; `order` the classes'."""
    # A tokenizer has "A" and " A", which are one answer.
    spelled = [x.strip() or x for x in keys]
    row = np.repeat(np.arange(lengths.size), lengths)
    titles = list(dict.fromkeys((x.strip() or x for x in order) if order else spelled))
    repeats = (
        lengths.size * titles == spelled if len(spelled) == lengths.size * len(titles) else False
    )
    ordered = order is not None or (repeats and not is_ranked(row, values))
    if not ordered:
        numbered = names.numbers(titles)
        titles = [x for _, x in sorted(zip(numbered or titles, titles, strict=True))]
        ordered = numbered is not None
    position = {x: i for i, x in enumerate(titles)}
    column = np.array([position[x] for x in spelled], np.int64)
    kind = _kind(title, row, values, partial=bool((lengths < len(titles)).any()))
    if lengths.max() == 1 and _mass(row, values, kind).min() < 1 - SUM_SLACK and order is None:
        raise ValueError(
            f"{name} lists one class a row, so it is a top-1 log; save the name and the value as "
            "columns, and give FILE:prediction=COLUMN,confidence=COLUMN"
        )
    listing = Listing(np.r_[0, lengths.cumsum()], column, values, kind, ordered)
    empty = Source(name, (lengths.size, 0), values.dtype, values.__getitem__)
    return _dense(empty, listing, titles)


def is_ranked(row: np.ndarray, values: np.ndarray) -> bool:
    """Whether every row lists its values from the highest down."""
    return values.size == row.size and bool((values[1:] <= values[:-1])[np.diff(row) == 0].all())


def is_partial(listed: Source) -> bool:
    return listed.listing is not None and bool((np.diff(listed.listing.ends) < listed.width).any())


def over(listed: Source, titles: Sequence[str], owner: str | None = None) -> Source:
    """The rows over just these classes. Any other is refused as unknown to `owner`, or dropped."""
    listing, own = listed.listing, listed.titles or ()
    assert listing is not None
    moved = find(own, titles)
    other = [x for x, i in zip(own, moved, strict=True) if i < 0]
    if other and owner:
        raise ValueError(
            f"{listed.name} lists {', '.join(map(repr, other[:6]))}, unknown to {owner}; "
            "to keep only some names, give them as --classes A,B,..."
        )
    column = moved[listing.column]
    kept = column >= 0
    ends = np.r_[0, kept.cumsum()][listing.ends]
    kind = listing.kind
    if other:
        row = np.repeat(np.arange(listed.rows), np.diff(listing.ends))
        kind = kind or _kind("", row, listing.value, partial=True)
        listed = listed.noting(f"{len(other)} names outside the classes left out")
    return _dense(listed, Listing(ends, column[kept], listing.value[kept], kind, True), titles)


def widened(listed: Source, labels: Source | None, models: Sequence[Source]) -> Source:
    """With the classes that a model's top few never reach: the labels', and the other models'."""
    titles, listing = listed.titles or (), listed.listing
    more = list(dict.fromkeys(title for x in models if x.width > 1 for title in x.titles or ()))
    if labels and not labels.is_real:
        words = sorted({str(x).strip() for x in labels.whole().ravel().tolist()})
        if (find(words, titles) >= 0).any():
            more += [x for x in words if x not in more]
    assert listing is not None
    new = [x for x, i in zip(more, find(more, titles), strict=True) if i < 0]
    return _dense(listed, listing, [*titles, *new]) if new else listed


def as_kind(listed: Source, kind: str | None) -> Source:
    """With the kind that the user gave, which says what stands for probability 0."""
    if kind is None or listed.listing is None:
        return listed
    return _dense(listed, listed.listing._replace(kind=kind), listed.titles or ())


def find(wanted: Sequence[str], titles: Sequence[str]) -> np.ndarray:
    """Where each name stands among the titles, with or without the words that all share; or -1."""
    whole = names.find(wanted, titles)
    return np.where(whole < 0, names.find(names.classes(wanted), titles), whole)


def about_mass(listed: Source) -> list[str]:
    """A warning if renormalising adds much to what the rows list."""
    listing = listed.listing
    if listing is None or listing.kind not in ("probabilities", "log-probabilities"):
        return []
    lengths = np.diff(listing.ends)
    mass = _mass(np.repeat(np.arange(lengths.size), lengths), listing.value, listing.kind)
    short = int((mass < 1 - SUM_SLACK).sum())
    if not short:
        return []
    return [
        f"{listed.name}: in {short} of {lengths.size} rows the listed classes hold as little as "
        f"{np.nanmin(mass):.0%} of the probability; they are renormalised, so they look surer"
    ]


def _mass(row: np.ndarray, values: np.ndarray, kind: str | None) -> np.ndarray:
    """The probability that each row with an entry lists."""
    shares = np.exp(np.minimum(values, 1)) if kind in LOGARITHMIC else values
    return np.bincount(row, shares)[np.unique(row)]


def _kind(title: str, row: np.ndarray, values: np.ndarray, partial: bool) -> str | None:
    """None leaves the kind to be found from the values, as for any other file."""
    if re.search(r"log_?prob|logit", names.folded(title)):
        return "logits" if "logit" in names.folded(title) else "log-probabilities"
    if not partial:
        return None
    if (values < -ROUNDING).any():
        fits = not (_mass(row, values, "log-probabilities") > 1 + SUM_SLACK).any()
        return "log-probabilities" if fits else "logits"
    if not (_mass(row, values, None) > 1 + SUM_SLACK).any():
        return "probabilities"
    return None


def _dense(like: Source, listing: Listing, titles: Sequence[str]) -> Source:
    if like.rows * len(titles) > MAX_CELLS:
        raise ValueError(
            f"{like.name} lists {len(titles)} names over {like.rows} rows, past the limit of "
            f"{MAX_CELLS} cells; log only the names that are classes, or give a confidence"
        )
    zero, add = (-np.inf, np.logaddexp) if listing.kind in LOGARITHMIC else (0.0, np.add)

    def take(picked: Picked) -> np.ndarray:
        starts, stops = listing.ends[positions(picked)], listing.ends[positions(picked) + 1]
        row = np.repeat(np.arange(starts.size), stops - starts)
        entry = np.arange(row.size) + (stops - (stops - starts).cumsum())[row]
        values = np.full((starts.size, len(titles)), zero)
        with np.errstate(invalid="ignore"):
            add.at(values, (row, listing.column[entry]), listing.value[entry])
        return values

    return dataclasses.replace(
        like, shape=(like.rows, len(titles)), take=take, titles=tuple(titles), listing=listing
    )
