"""Naming a distribution's classes, and putting them in the order of another's."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxreject.workflow._inputs import listings, names
from jaxreject.workflow._inputs.source import Source


class Owner(NamedTuple):
    """Whose classes are to be followed: the model's, or a saved rejector's."""

    name: str
    titles: Sequence[str] | None
    column_class: int = 1


REJECTOR = "the rejector"
_NOBODY = Owner("", None)


def arranged(
    source: Source, titles: Sequence[str] | None, label_base: int | None, owner: Owner | None
) -> Source:
    """The source with the `titles` that the user gave, and its classes in the owner's order."""
    if source.listing and _lists_any(source, titles):
        source = listings.over(source, titles or ())
    elif source.width == 1 and not _lists_any(source, owner and owner.titles):
        return _lone(source, titles, label_base, owner or _NOBODY)
    elif titles:
        check_ordered(source, "--classes names none of them")
        source = _titled(source, titles)
    return _matched(source, owner) if owner else source


def as_fitted(model: Source, titles: Sequence[str] | None) -> Source:
    """Outputs in the fitted order that name no classes, with the fitted names, for their labels."""
    own = model.titles or ()
    unnamed = len(own) != model.classes or names.numbers(own) == list(range(model.classes))
    return _titled(model, titles) if unnamed and titles and len(titles) == model.classes else model


def numbered(model: Source, titles: Sequence[str]) -> Owner:
    """A model without names has classes 0, 1 and so on, which the reference's must then be."""
    counting = list(range(model.classes))
    if sorted(names.numbers(titles) or ()) != counting:
        raise ValueError(
            f"{model.name} does not name its classes; give --classes too, or give "
            "--reference-classes as its class numbers, from 0"
        )
    return Owner(model.name, list(map(str, counting)), model.column_class)


def check_ordered(source: Source, problem: str) -> None:
    if source.listing and not source.listing.ordered:
        raise ValueError(
            f"{source.name} lists its classes in no fixed order, and {problem}; give their order "
            "as --classes A,B,..."
        )


def _lists_any(source: Source, titles: Sequence[str] | None) -> bool:
    if not source.listing or not titles or len(titles) < 2:
        return False
    return bool((listings.find(source.titles or (), titles) >= 0).any())


def _titled(source: Source, titles: Sequence[str]) -> Source:
    if len(titles) != source.classes:
        raise ValueError(f"classes must be {source.classes} different names, as in {source.name}")
    return dataclasses.replace(source, titles=tuple(titles))


def _matched(source: Source, owner: Owner) -> Source:
    titles = owner.titles or ()
    if _lists_any(source, titles):
        return listings.over(source, titles, owner.name)
    if len(titles) == 1 and source.width == 2 and source.titles:
        other = names.classes(source.titles)[1 - owner.column_class]
        if names.names_class(titles[0], other):
            return _reordered(source, [1, 0])
        if names.names_class(titles[0], names.classes(source.titles)[owner.column_class]):
            return source
    if source.titles and len(titles) == source.width:
        return _by_name(source, source.titles, titles, owner.name)
    check_ordered(source, f"{owner.name} does not name its classes")
    return source


def _lone(
    source: Source, titles: Sequence[str] | None, label_base: int | None, owner: Owner
) -> Source:
    """One column for two classes. It is the second's, unless its title names the first."""
    fitted = list(owner.titles or ())
    if not source.titles or list(source.titles) == fitted:
        of_first = owner.column_class == 0
    elif titles:
        # Counting names say how to read a column whose title only numbers a network's output.
        of_first = titles[0] not in ("0", "1") and names.names_class(source.title, titles[0])
    elif len(fitted) == 2:
        of_first = _names_owners_first(source, fitted, owner.name)
    else:
        of_first = names.class_in(source.title) in (("1",) if label_base else ("0", "false"))
    renamed = source.titles and len(fitted) == 1 and names.keys(source.titles) != names.keys(fitted)
    if renamed and owner.name == REJECTOR:
        source = source.warning(
            f"{source.name}: its one column is {source.title!r}, but the rejector's was "
            f"{fitted[0]!r}; is it the same class?"
        )
    if titles and len(fitted) == 2 and names.keys(titles) == names.keys(fitted)[::-1]:
        titles, of_first = fitted, not of_first
    if of_first:
        source = dataclasses.replace(source, column_class=0)
        source = source.noting("its one column belongs to the first class")
    return _titled(source, titles) if titles else source


def _names_owners_first(source: Source, titles: Sequence[str], owner: str) -> bool:
    first = names.classes(titles)[0]
    if source.title == "0":  # pandas' title for any lone column
        return False
    if source.title != titles[0] and first == "0" and names.names_class(source.title, first):
        raise ValueError(
            f"{source.name}: its one column, {source.title!r}, may be class 0 or class 1 of "
            f"{owner}; give a column for each class"
        )
    return source.title == titles[0] or names.names_class(source.title, first)


def _by_name(source: Source, own: Sequence[str], titles: Sequence[str], owner: str) -> Source:
    keys, wanted = names.keys(own), names.keys(titles)
    if keys == wanted:
        return source
    if set(keys) == set(wanted):
        position = {x: i for i, x in enumerate(keys)}
        return _reordered(source, [position[x] for x in wanted])
    check_ordered(source, f"{owner} has other names")
    if _is_counting(own) or _is_counting(titles):
        return source
    if set(keys) & set(wanted):
        odd = ", ".join(sorted(set(keys) ^ set(wanted))[:6])
        raise ValueError(
            f"{source.name} and {owner} differ in these class names: {odd}; rename them"
        )
    return source.warning(
        f"{source.name} and {owner} share no class name, so classes are matched by position"
    )


def _reordered(source: Source, order: list[int]) -> Source:
    return dataclasses.replace(
        source,
        take=lambda picked: source.take(picked)[:, order],
        titles=source.titles and tuple(source.titles[i] for i in order),
    ).noting("classes matched by name")


def _is_counting(titles: Sequence[str]) -> bool:
    return names.numbers(titles) in (list(range(len(titles))), list(range(1, len(titles) + 1)))
