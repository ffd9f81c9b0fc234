"""Putting the rows of all inputs in one order, by their ids where they have them.

`how` is the user's --align throughout: "id", "position", "shared", or None if it was not given.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from jaxreject._core.spelling import without_point
from jaxreject.workflow._formats.writing import unescaped
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._inputs.spec import is_model

_FIX_IDS = "fix the ids, or give --id-column or --align position"


def agree(readings: Sequence[tuple[Source, Iterator[Source]]]) -> list[Source]:
    """Each input's likeliest reading or another, chosen so that their numbers of rows match."""
    likeliest = [first for first, _ in readings]
    if len(_row_counts(likeliest)) == 1 and not any(source.doubt for source in likeliest):
        return likeliest

    candidates = [[first, *others] for first, others in readings]
    common_counts = set.intersection(*map(_row_counts, candidates))
    # Among the counts that every input can have, the first input's likeliest wins.
    rows = next((x.rows for x in candidates[0] if x.rows in common_counts), None)
    return [_reading_with(rows, sources, len(common_counts) == 1) for sources in candidates]


def _row_counts(sources: Sequence[Source]) -> set[int]:
    return {source.rows for source in sources}


def _reading_with(rows: int | None, readings: Sequence[Source], is_only_count: bool) -> Source:
    """The first with this many rows, or else the likeliest. A doubt that stays is an error."""
    chosen = next((source for source in readings if source.rows == rows), readings[0])
    is_settled = is_only_count or len(_row_counts(readings)) == 1
    if chosen.doubt and not is_settled:
        raise ValueError(chosen.doubt)
    return chosen


def with_blank_labels(sources: dict[str, Source], how: str | None) -> dict[str, Source]:
    """Labels that have ids may lack some of the model's rows, which then get a blank."""
    labels = sources.get("labels")
    models = [source for name, source in sources.items() if is_model(name)]
    if labels is None or not models or how == "position":
        return sources
    whole = max(models, key=lambda source: source.rows)
    own, every = (source.ids if how is None else source.marks for source in (labels, whole))
    if own is None or every is None or len(whole.leading) > 1:
        return sources
    every_id = _comparable(every)
    ids, known = _comparable(own), set(every_id)
    if known <= set(ids):
        return sources
    if how == "shared":
        labels = _rows_among(labels, ids, known)
        ids = [name for name in ids if name in known]

    _check_distinct(whole, every_id, "give every row's label, blank if it has none")
    _check_distinct(labels, ids, "give each row one label")
    places = _positions(labels, ids, whole, every_id)
    return sources | {"labels": _among_blanks(labels, places, whole).noting("rows matched by id")}


def _among_blanks(labels: Source, places: np.ndarray, whole: Source) -> Source:
    """A row for each of `whole`, with the labels at their `places`."""
    shape = (whole.rows, labels.width)
    values = np.full(shape, np.nan) if labels.is_real else np.full(shape, "", object)
    values[places] = labels.whole().reshape(-1, labels.width)

    # A message about a label must still name its line in the labels' own file.
    line = np.zeros(whole.rows, int)
    line[places] = np.arange(labels.rows)
    placed = (
        labels.at(line) if labels.rows else dataclasses.replace(labels, lines=None, origin=None)
    )
    return dataclasses.replace(
        placed,
        shape=(whole.rows, *labels.shape[1:]),
        dtype=values.dtype,
        take=values.__getitem__,
        ids=whole.ids,
        index=whole.index,
        serials=(),
    )


def in_one_order(sources: dict[str, Source], how: str | None) -> tuple[Source, dict[str, Source]]:
    """The first input, and every input in its order. The models must have the same rows."""
    if how == "shared":
        sources = _shared_rows(sources, partial=())
    (first, anchor), *rest = sources.items()
    others = {name: _in_order_of(source, anchor, how) for name, source in rest}

    marked = [source for source in others.values() if source.marks is not None]
    for other in marked[1:]:
        if _order(other, marked[0], how) is not None:
            raise ValueError(
                f"{marked[0].name} and {other.name} list their ids in different orders, and "
                f"{anchor.name} has none to match them to; add its ids, or give --align position"
            )
    _check_shapes([anchor, *(source for name, source in others.items() if is_model(name))])
    return anchor, {first: anchor, **others}


def _check_shapes(models: Sequence[Source]) -> None:
    """All have the first one's rows, and all but the logs have the same number of classes."""
    anchor = models[0]
    with_classes = next((model for model in models if not model.log), anchor)
    for model in models:
        if not _has_same_rows(model, anchor):
            raise _mismatch(model, f"{model.rows} rows", anchor, anchor.rows)
        if not model.log and model.classes != with_classes.classes:
            raise _mismatch(model, f"{model.classes} classes", with_classes, with_classes.classes)


def _has_same_rows(model: Source, other: Source) -> bool:
    """A flat list of rows matches any leading axes that hold as many."""
    either_is_flat = len(model.leading) == 1 or len(other.leading) == 1
    return model.rows == other.rows and (either_is_flat or model.leading == other.leading)


def _mismatch(model: Source, model_has: str, other: Source, other_has: int) -> ValueError:
    if other.shape == model.shape[::-1]:
        advice = "one of them is transposed"
    else:
        advice = "they need the same rows and classes"
    return ValueError(
        f"{model.name} has {model_has}, but {other.name} has {other_has} (shapes {model.shape} "
        f"and {other.shape}); {advice}"
    )


def spread(
    sources: dict[str, Source], how: str | None
) -> tuple[Source, dict[str, Source], dict[str, np.ndarray]]:
    """The input that has every row; every input in its order; and the rows that each model has.

    A model may hold only some rows, in any order. Its first row stands in for the others.
    """
    if how == "shared":
        longest_first = sorted(filter(is_model, sources), key=lambda name: -sources[name].rows)
        sources = _shared_rows(sources, partial=longest_first[1:])
    candidates = [x for name, x in sources.items() if is_model(name) or name == "features"]
    if not candidates:
        raise ValueError("the stages hold no rows")
    whole = max(candidates, key=lambda source: (source.rows, source.ids is not None))

    aligned = dict(sources)
    covered = {}
    for name, source in sources.items():
        if source.rows != whole.rows and not is_model(name):
            continue  # whatever uses it will say what shape it needs
        order = np.full(whole.rows, -1)
        order[_places_in(source, whole, how)] = np.arange(source.rows)
        covered[name] = order >= 0
        if not np.array_equal(order, np.arange(whole.rows)):
            aligned[name] = source.at(np.maximum(order, 0))
    return whole, aligned, covered


def names_of_rows(source: Source) -> np.ndarray:
    """Its ids; or a frame's index of distinct numbers; or else its rows' numbers."""
    if source.ids is not None:
        return source.ids
    index = () if source.index is None else source.index
    if len(set(index)) == source.rows and all(name.isdecimal() for name in index):
        return np.asarray(index)
    return np.arange(source.rows).astype(str).astype(object)


def _shared_rows(sources: dict[str, Source], partial: Sequence[str]) -> dict[str, Source]:
    """Only the rows whose ids all inputs have, but the `partial`. One without follows the model."""
    model = next(name for name in sources if name not in partial)
    ids = {name: _comparable(x.marks) for name, x in sources.items() if x.marks is not None}
    if model not in ids or len(ids) < 2:
        raise ValueError("--align shared needs ids for the model and for another input")
    common = set.intersection(*(set(ids[name]) for name in ids if name not in partial))
    if not common:
        raise ValueError(f"no id of {sources[model].name} is in every other input")
    return {
        name: _rows_among(source, ids.get(name, ids[model]), common)
        for name, source in sources.items()
    }


def _rows_among(source: Source, ids: list[str], wanted: set[str]) -> Source:
    if source.rows != len(ids):
        raise ValueError(f"{source.name} has no ids, so it needs the model's rows")
    kept = source.at(np.flatnonzero([name in wanted for name in ids]))
    lost = source.rows - kept.rows
    if lost == 0:
        return kept
    note = f"{lost} of its {source.rows} rows left out, as another input lacks their ids"
    return kept.noting(note).warning(f"{source.name}: {note}")


def _comparable(ids: np.ndarray) -> list[str]:
    """Without what saving or merging a table may add, so that an id matches its written form."""
    return [without_point(unescaped(name)) for name in ids]


def _in_order_of(source: Source, like: Source, how: str | None) -> Source:
    """`source` in the row order of `like`, by their ids if both have them."""
    order = _order(source, like, how)
    if order is None:
        return source
    return dataclasses.replace(source.at(order), ids=like.marks).noting("rows matched by id")


def _order(source: Source, like: Source, how: str | None) -> np.ndarray | None:
    """For each row of `like`, its position in `source`. None if the rows stay as they are."""
    if how == "position":
        return None
    if source.marks is None or like.marks is None or np.array_equal(source.marks, like.marks):
        _check_serials(source, like)
        return None

    source_ids, like_ids = _comparable(source.marks), _comparable(like.marks)
    # An index, unlike an id, is used for matching only if the user asks.
    is_only_index = how is None and (source.ids is None or like.ids is None)
    are_unrelated = is_only_index and set(source_ids) != set(like_ids)
    if source_ids == like_ids or are_unrelated:
        _check_serials(source, like)
        return None
    if is_only_index:
        raise ValueError(
            f"{source.name} and {like.name} name the same rows in different orders; "
            "give --align id to match them, or --align position to leave them"
        )
    order = _positions(like, like_ids, source, source_ids)
    _positions(source, source_ids, like, like_ids)  # refuses an id that only the source has
    return order


def _check_serials(source: Source, other: Source) -> None:
    """Rows that stay as they are must not be named, under any title, in different orders."""
    if source.ids is not None and other.ids is not None:
        return
    if not (_has_namings(source) and _has_namings(other)):
        return
    pairs = list(itertools.product(_namings(source), _namings(other)))
    if any(left == right for left, right in pairs):
        return
    if any(set(left) == set(right) for left, right in pairs):
        raise ValueError(
            f"{source.name} and {other.name} name the same rows in different orders; give "
            "that column one title and name it with --id-column, or give --align position"
        )


def _has_namings(source: Source) -> bool:
    return source.ids is not None or bool(source.serials)


def _namings(source: Source) -> list[list[str]]:
    """Each column that may name the rows: the ids, or else all that differ in every row."""
    if source.ids is not None:
        return [list(source.ids)]
    return [list(map(str, column.to_pylist())) for column in source.serials]


def _places_in(source: Source, whole: Source, how: str | None) -> np.ndarray:
    """Where each row stands in `whole`, of which the source may hold only some, in any order."""
    every_id = _comparable(names_of_rows(whole))
    marks = source.marks if how == "id" else source.ids
    ids = [] if marks is None else _comparable(marks)
    names_every_row = len(set(ids)) == len(every_id) and set(ids) == set(every_id)
    if source.rows == whole.rows and (how == "position" or not names_every_row):
        order = _order(source, whole, how)
        if order is None:
            return np.arange(whole.rows)
        return np.argsort(order)
    if not ids:
        raise ValueError(
            f"{source.name} has {source.rows} of the {whole.rows} rows of {whole.name}, and no ids "
            "to say which; add the column id from the routes, or give --id-column or --align id"
        )
    return _positions(source, ids, whole, every_id, "give each row its own id from the routes")


def _positions(
    holder: Source, ids: list[str], partner: Source, known: list[str], cure: str | None = None
) -> np.ndarray:
    """Of the holder's ids among those of its partner. Each must occur once on either side."""
    position = {name: row for row, name in enumerate(known)}
    for row, name in enumerate(ids):
        if name not in position:
            if cure is None:
                cure = f"{_FIX_IDS}, or --align shared to leave out such rows"
            raise ValueError(f"{holder.place(row)}: id {name!r} is not in {partner.name}; {cure}")
    if cure is None:
        cure = _FIX_IDS
    _check_distinct(holder, ids, cure)
    _check_distinct(partner, known, cure)
    return np.array([position[name] for name in ids], int)


def _check_distinct(source: Source, ids: list[str], cure: str) -> None:
    if len(set(ids)) < len(ids):
        name, count = Counter(ids).most_common(1)[0]
        raise ValueError(f"{source.name}: id {name!r} occurs {count} times; {cure}")
