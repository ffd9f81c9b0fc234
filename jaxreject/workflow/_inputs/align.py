"""Putting one input's rows in the order of another's."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from jaxreject.workflow._inputs.source import Source


def agree(readings: Sequence[Iterator[Source]]) -> list[Source]:
    """One reading of each input, chosen so that their numbers of rows match."""
    likeliest = [next(x) for x in readings]
    if len({x.rows for x in likeliest}) == 1 and not any(x.doubt for x in likeliest):
        return likeliest
    every = [[first, *rest] for first, rest in zip(likeliest, readings, strict=True)]
    shared = [x.rows for x in every[0] if all(x.rows in {y.rows for y in ys} for ys in every)]
    chosen = [next((x for x in xs if x.rows in shared[:1]), xs[0]) for xs in every]
    for source, own in zip(chosen, every, strict=True):
        settled = len(set(shared)) == 1 or len({x.rows for x in own}) == 1
        if source.doubt and not settled:
            raise ValueError(source.doubt)
    return chosen


def shared(sources: dict[str, Source]) -> dict[str, Source]:
    """Only the rows whose ids every input has. One without ids follows the model's rows."""
    model = sources["model"]
    ids = {name: x.index if x.ids is None else x.ids for name, x in sources.items()}
    marked = {name: x for name, x in ids.items() if x is not None}
    if "model" not in marked or len(marked) < 2:
        raise ValueError("--align shared needs ids for the model and for another input")
    common = set.intersection(*map(set, marked.values()))
    if not common:
        raise ValueError(f"no id of {model.name} is in every other input")
    found = {}
    for name, source in sources.items():
        own = marked.get(name, marked["model"])
        if source.rows != own.size:
            raise ValueError(f"{source.name} has no ids, so it needs the rows of {model.name}")
        kept = np.flatnonzero([x in common for x in own])
        found[name] = source.at(kept)
        if lost := source.rows - kept.size:
            left_out = (
                f"{lost} of its {source.rows} rows left out, as another input lacks their ids"
            )
            found[name] = found[name].noting(left_out).warning(f"{source.name}: {left_out}")
    return found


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
        problem = f"{holder.name}: id {value!r} occurs {count} times"
        cure = "mend the ids, or give --id-column or --align position"
        if lost is not None:
            problem = f"{holder.place(lost)}: id {ids[lost]!r} is not in {partner.name}"
            cure = f"{cure}, or --align shared to keep the rows that both have"
        raise ValueError(f"{problem}; {cure}")
