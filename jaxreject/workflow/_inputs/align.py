"""Putting one input's rows and classes in the order of another's."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxreject.workflow._inputs import names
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
    for ids, holder, partner, known in (
        (other, like, source, set(own)),
        (own, source, like, set(other)),
    ):
        value, count = Counter(ids).most_common(1)[0]
        lost = next((i for i, x in enumerate(ids) if x not in known), None)
        if count > 1 or lost is not None:
            problem = (
                f"{holder.name}: id {value!r} occurs {count} times"
                if lost is None
                else f"{holder.place(lost)}: id {ids[lost]!r} is not in {partner.name}"
            )
            raise ValueError(f"{problem}; mend the ids, or give --id-column or --align position")
    position = {x: i for i, x in enumerate(own)}
    order = np.array([position[x] for x in other])
    values = source.whole()[order].reshape(order.size, -1)
    return dataclasses.replace(
        source,
        take=values.__getitem__,
        ids=other,
        lines=None if source.lines is None else source.lines[order],
        notes=(*source.notes, "rows matched by id"),
    )


def classes(
    source: Source, titles: Sequence[str] | None, owner: str, warnings: list[str]
) -> Source:
    """`source` with its columns in the order of `titles`, if both name their classes."""
    if not titles or not source.titles:
        return source
    if len(titles) == 1 and source.width == 2:  # a lone column is the second class
        first = names.names_class(titles[0], names.classes(source.titles)[0])
        return _reordered(source, [1, 0]) if first else source
    if source.width == 1 and len(titles) == 2:
        second = names.classes(source.titles)[-1]
        if names.names_class(second, names.classes(titles)[0]) and source.titles != ("0",):
            raise ValueError(
                f"{source.name} has one column, for the first class of {owner}, but a lone "
                "column stands for the second; give a column for each class"
            )
    if len(titles) != source.width or source.width == 1:
        return source
    own, other = names.keys(source.titles), names.keys(titles)
    if own == other:
        return source
    if set(own) == set(other):
        return _reordered(source, [own.index(x) for x in other])
    counted = [_is_counting(x) for x in (source.titles, titles)]
    if any(counted):
        return source
    if set(own) & set(other):
        odd = ", ".join(sorted(set(own) ^ set(other))[:6])
        raise ValueError(
            f"{source.name} and {owner} differ in these class names: {odd}; rename them"
        )
    warnings.append(
        f"{source.name} and {owner} share no class name, so classes are matched by position"
    )
    return source


def _reordered(source: Source, order: list[int]) -> Source:
    return dataclasses.replace(
        source,
        take=lambda rows: source.take(rows)[:, order],
        titles=source.titles and tuple(source.titles[i] for i in order),
        notes=(*source.notes, "classes matched by name"),
    )


def _is_counting(titles: Sequence[str]) -> bool:
    return names.numbers(titles) in (list(range(len(titles))), list(range(1, len(titles) + 1)))
