"""Putting one input's rows in the order of another's."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxreject.workflow._inputs.source import Source


def agree(readings: Sequence[list[Source]]) -> list[Source]:
    """One reading of each input, chosen so that their numbers of rows match."""
    shared = [x.rows for x in readings[0] if all(x.rows in {y.rows for y in ys} for ys in readings)]
    chosen = [next((x for x in xs if x.rows in shared[:1]), xs[0]) for xs in readings]
    for source in chosen:
        if source.doubt and len(set(shared)) > 1:
            raise ValueError(source.doubt)
    return chosen


def rows(source: Source, like: Source, how: str | None) -> Source:
    """`source` in the row order of `like`, by their ids if both have them."""
    if how == "position":
        return source
    own, other = source.ids, like.ids
    if own is None or other is None:
        own, other = (x.index if x.ids is None else x.ids for x in (source, like))
        if own is None or other is None or np.array_equal(own, other):
            return source
        if how is None and set(own) != set(other):
            return source
        if how is None:
            raise ValueError(
                f"{source.name} and {like.name} name the same rows in different orders; "
                "give --align id to match them, or --align position to leave them"
            )
    if np.array_equal(own, other):
        return source
    _check_ids(like, other, source, set(own))
    _check_ids(source, own, like, set(other))
    position = {x: i for i, x in enumerate(own)}
    matched = source.at(np.array([position[x] for x in other]))
    return dataclasses.replace(matched, ids=other).noting("rows matched by id")


def _check_ids(holder: Source, ids: np.ndarray, partner: Source, known: set[str]) -> None:
    value, count = Counter(ids).most_common(1)[0]
    lost = next((i for i, x in enumerate(ids) if x not in known), None)
    if count > 1 or lost is not None:
        problem = (
            f"{holder.name}: id {value!r} occurs {count} times"
            if lost is None
            else f"{holder.place(lost)}: id {ids[lost]!r} is not in {partner.name}"
        )
        raise ValueError(f"{problem}; mend the ids, or give --id-column or --align position")
