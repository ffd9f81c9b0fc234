"""Which columns of a table are the outputs, the labels and the ids."""

import dataclasses
import fnmatch
from collections.abc import Sequence

import numpy as np

from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.source import Source, in_memory
from jaxreject.workflow._inputs.table import (
    Table,
    from_true_and_false,
    is_text,
    is_vector,
    numbers,
    parse,
    texts,
    vectors,
)

_ENOUGH_ROWS = 10  # to tell a column's nature from its values


def outputs(
    table: Table,
    key: str | None,
    label_key: str | None,
    id_column: str | None,
    known: Sequence[str] | None,
) -> Source:
    """`label_key` picks the labels, if they are in this same table; `known` are fitted titles."""
    rest, marks = _row_marks(table, id_column)
    if not key and known and table.names and set(known) <= set(table.names):
        # Such columns are labels or the like; a further class must still be noticed.
        spare = [i for i in rest if table.names[i] not in known and not is_vector(table.columns[i])]
        if not all(_is_discrete(table, i) for i in rest if table.names[i] in known):
            rest = [i for i in rest if i not in spare or not _is_varied_and_discrete(table, i)]
    chosen, notes = (_pick(table, key, rest), ()) if key else _guess_outputs(table, rest, label_key)
    source = _as_numbers(table, chosen)
    if not key:
        _check_alike(table, chosen, source)
    return _described(source, table, key, marks, notes)


def labels(table: Table, key: str | None, id_column: str | None) -> Source:
    rest, marks = _row_marks(table, id_column)
    named = [i for i in rest if table.names and names.is_label(table.names[i])]
    likely = named if named and not _is_alphabet(table) else rest
    chosen = _pick(table, key, rest) if key else likely
    if len(chosen) == 1 and not is_vector(table.columns[chosen[0]]):
        values, wrong = parse(table.columns[chosen[0]], table.decimal)
        if wrong.any() or np.isnan(values).any():
            values = texts(table.columns[chosen[0]])
            if (values == "").any():
                raise ValueError(
                    f"{table.place(int((values == '').argmax()), chosen[0])}: no label"
                )
        return _described(in_memory(table.name, values), table, key, marks, ())
    if len(chosen) > 1 and all(_is_words(table, i) for i in chosen):
        table = dataclasses.replace(table, columns=list(map(from_true_and_false, table.columns)))
    if not key and (len(named) > 1 or any(_is_words(table, i) for i in chosen) or not chosen):
        raise ValueError(
            f"{table.name}: pick the labels as FILE:COLUMN from {_listed(table, rest)}"
        )
    return _described(_as_numbers(table, chosen), table, key, marks, ())


def _is_alphabet(table: Table) -> bool:
    """Beside a column x, y is a class like any other and not the labels."""
    return "x" in (table.names or ())


def _listed(table: Table, columns: Sequence[int]) -> str:
    return ", ".join(table.title(i) for i in columns[:12]) + ", ..." * (len(columns) > 12)


def _pick(table: Table, key: str, rest: list[int]) -> list[int]:
    """Columns by name, list, or pattern; without a header, by number from 1."""
    titles = table.names or [str(i + 1) for i in range(len(table.columns))]
    chosen = []
    for part in [key] if key in titles else key.split(","):
        found = [i for i, x in enumerate(titles) if x == part]
        found = found or [i for i, x in enumerate(titles) if names.folded(x) == names.folded(part)]
        if len(found) > 1:
            raise ValueError(f"{table.name} has several columns named {part!r}")
        found = found or [i for i in rest if fnmatch.fnmatchcase(titles[i], part)]
        if not found:
            known = _listed(table, range(len(titles)))
            raise ValueError(f"{table.name} has no column {part!r}; it has {known}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _is_words(table: Table, index: int) -> bool:
    """Whether the column is mostly text; a stray word among numbers is an error, not this."""
    return bool(parse(table.columns[index][:1000], table.decimal)[1].mean() > 0.5)


def _is_discrete(table: Table, index: int) -> bool:
    values, _ = parse(table.columns[index], table.decimal)
    return bool((values == np.round(values))[~np.isnan(values)].all())


def _is_varied_and_discrete(table: Table, index: int) -> bool:
    return _is_discrete(table, index) and len(table.columns[index].unique()) > 1


def _row_marks(table: Table, id_column: str | None) -> tuple[list[int], dict[str, np.ndarray]]:
    """The columns that may hold data, and the rows' `ids` and pandas `index` if there are any."""
    if not table.columns or len(table.columns[0]) == 0:
        raise ValueError(f"{table.name} holds no rows")
    every = list(range(len(table.columns)))
    if len(every) == 1:
        return every, {}
    if table.names is None:
        first = parse(table.columns[0], table.decimal)[0]
        counts = first.size >= _ENOUGH_ROWS and first[0] in (0, 1) and (np.diff(first) == 1).all()
        unique = _is_words(table, 0) and len(set(texts(table.columns[0]))) == first.size
        ids, index = [0] * (unique and first.size >= _ENOUGH_ROWS), [0] * bool(counts)
    else:
        ids = [i for i in every if table.names[i] == id_column]
        like = [i for i in every if names.is_id(table.names[i]) and _is_discrete(table, i)]
        ids += sorted(like, key=lambda i: len(table.names[i]))  # type: ignore[index]
        index = [i for i in every if names.is_index(table.names[i]) and _is_discrete(table, i)]
    marks = {}
    for role, found in (("ids", ids + [i for i in index if _is_words(table, i)]), ("index", index)):
        if found:
            marks[role] = texts(table.columns[found[0]])
    rest = [i for i in every if i not in ids + index]
    # Text that differs in every row may name the rows, so a change in its order must not pass.
    for i in rest if len(table.columns[0]) >= _ENOUGH_ROWS else ():
        if (
            is_text(table.columns[i])
            and _is_words(table, i)
            and len(table.columns[i].unique()) == len(table.columns[i])
        ):
            return rest, marks | {"index": texts(table.columns[i])}
    return rest, marks


def _guess_outputs(
    table: Table, rest: list[int], label_key: str | None
) -> tuple[list[int], tuple[str, ...]]:
    def is_aside(i: int) -> bool:
        title = table.names[i] if table.names else ""
        known = (names.is_label(title) and not _is_alphabet(table)) or names.is_prediction(title)
        if is_vector(table.columns[i]):
            return names.is_label(title)
        return _is_words(table, i) or (known and len(rest) > 1 and _is_discrete(table, i))

    label_columns = _pick(table, label_key, rest) if label_key else []
    chosen = [i for i in rest if i not in label_columns and not is_aside(i)]
    lists = [i for i in chosen if is_vector(table.columns[i])]
    if len(lists) > 1 or not chosen:
        problem = "has several vectors" if lists else "has no column of numbers"
        raise ValueError(
            f"{table.name} {problem}; pick one as FILE:COLUMN from {_listed(table, lists or rest)}"
        )
    chosen = lists or chosen
    unused = sorted(set(rest) - set(chosen))
    return chosen, (f"columns {_listed(table, unused)} left out",) * bool(unused)


def _check_alike(table: Table, chosen: list[int], source: Source) -> None:
    """Labels, ids or a loss under an unknown name must not pass for one more class."""
    values, odd = source.whole(), names.stranger(source.titles or ())
    values = values[np.isfinite(values).all(-1)]
    total, problem = values.sum(-1, keepdims=True), None
    if len(chosen) < 2 or (len(values) and np.abs(total - 1).max() < 0.01):
        return
    if odd:
        problem = f"{odd!r} is named unlike the classes"
    elif len(values) >= _ENOUGH_ROWS and np.ptp(total) > 0.05:
        whole = (values == np.round(values)).all(0)
        discrete = whole & (np.ptp(values, axis=0) > 0) & ~whole.all()
        surplus = (np.abs(total - values - 1) < 0.01).all(0)
        if discrete.any():
            problem = (
                f"{table.title(chosen[discrete.argmax()])} holds whole numbers, unlike the rest"
            )
        elif surplus.any():
            problem = f"{table.title(chosen[surplus.argmax()])} stands beside others that sum to 1"
    if problem:
        raise ValueError(
            f"{table.name}: column {problem}; name the outputs as FILE:A,B or FILE:PREFIX*, "
            "or all as FILE:*"
        )


def _as_numbers(table: Table, chosen: list[int]) -> Source:
    if len(chosen) == 1 and is_vector(table.columns[chosen[0]]):
        values, titles = vectors(table, chosen[0])
    else:
        values, titles = numbers(table, chosen), table.names and [table.names[i] for i in chosen]
    if titles and len(set(titles)) < len(titles):
        raise ValueError(f"{table.name} has two columns of one name, so its classes are unclear")
    return dataclasses.replace(
        in_memory(table.name, values), titles=(titles and tuple(titles)) or None
    )


def _described(
    source: Source,
    table: Table,
    key: str | None,
    marks: dict[str, np.ndarray],
    notes: tuple[str, ...],
) -> Source:
    return dataclasses.replace(
        source,
        name=f"{table.name}:{key}" if key else table.name,
        ids=marks.get("ids"),
        index=marks.get("index"),
        lines=table.lines,
        notes=table.notes + notes,
        doubt=table.doubt,
    )
