"""Finding a table's columns: by the user's key, by their nature, and those that name the rows."""

import dataclasses
import fnmatch
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreject.workflow._formats.table import Table, is_text, parse, texts
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source


class Sheet(NamedTuple):
    """A table, the columns of it that may hold data, and its rows' ids and index (`order`)."""

    table: Table
    data: list[int]
    ids: np.ndarray | None = None
    order: np.ndarray | None = None

    @property
    def titles(self) -> list[str]:
        """Without a header, columns go by number from 1."""
        return self.table.names or [str(i + 1) for i in range(len(self.table.columns))]

    def listed(self, columns: Sequence[int]) -> str:
        shown = [self.table.title(i) for i in columns[:12]]
        return ", ".join([*shown, "..."] if len(columns) > 12 else shown)

    def pick(self, key: str) -> list[int]:
        """Columns by name, list or pattern."""
        parts = [key] if key in self.titles else key.split(",")
        return list(dict.fromkeys(i for part in parts for i in self._matching(part)))

    def _matching(self, part: str) -> list[int]:
        titles = self.titles
        found = [i for i, x in enumerate(titles) if x == part]
        found = found or [i for i, x in enumerate(titles) if names.folded(x) == names.folded(part)]
        if len(found) > 1:
            raise ValueError(f"{self.table.name} has several columns named {part!r}")
        found = found or [i for i in self.data if fnmatch.fnmatchcase(titles[i], part)]
        if not found:
            known = self.listed(range(len(titles)))
            raise ValueError(f"{self.table.name} has no column {part!r}; it has {known}")
        return found

    def describe(self, source: Source, key: str | None, unused: Sequence[int] = ()) -> Source:
        """The source, with what the table knows of its rows."""
        left_out = [f"columns {self.listed(unused)} left out"] if unused else []
        return dataclasses.replace(
            source,
            name=f"{self.table.name}:{key}" if key else self.table.name,
            ids=self.ids,
            index=self.order,
            lines=self.table.lines,
            notes=(*self.table.notes, *source.notes, *left_out),
            doubt=self.table.doubt,
        )


def is_words(table: Table, index: int) -> bool:
    """Whether the column is mostly text; a stray word among numbers is an error, not this."""
    return bool(parse(table.columns[index][:1000], table.decimal)[1].mean() > 0.5)


def is_discrete(table: Table, index: int) -> bool:
    """Whether every number in the column is whole."""
    column = table.columns[index]
    parts = (parse(x, table.decimal)[0] for x in (column[:1000], column))
    return all((x == np.round(x))[~np.isnan(x)].all() for x in parts)


def sheet(table: Table, id_column: str | None) -> Sheet:
    if not table.columns or len(table.columns[0]) == 0:
        raise ValueError(f"{table.name} holds no rows")
    every = list(range(len(table.columns)))
    if len(every) == 1:
        return Sheet(table, every)
    ids, index = _titled_marks(table, table.names, id_column) if table.names else _bare_marks(table)
    data = [i for i in every if i not in ids + index]
    ids += [i for i in index if is_words(table, i)]
    # Text that differs in every row may name the rows, so a change in its order must not pass.
    index = [i for i in data if _is_unique_text(table, i)] + index
    return Sheet(table, data, *(texts(table.columns[x[0]]) if x else None for x in (ids, index)))


def _titled_marks(
    table: Table, titles: list[str], id_column: str | None
) -> tuple[list[int], list[int]]:
    chosen = [i for i, x in enumerate(titles) if x == id_column]
    alike = [i for i, x in enumerate(titles) if names.is_id(x) and is_discrete(table, i)]
    index = [i for i, x in enumerate(titles) if names.is_index(x) and is_discrete(table, i)]
    return chosen + sorted(alike, key=lambda i: len(titles[i])), index


def _bare_marks(table: Table) -> tuple[list[int], list[int]]:
    first = parse(table.columns[0], table.decimal)[0]
    counts = first.size >= ENOUGH_ROWS and first[0] in (0, 1) and (np.diff(first) == 1).all()
    return [0] if _is_unique_text(table, 0) else [], [0] if counts else []


def _is_unique_text(table: Table, index: int) -> bool:
    column = table.columns[index]
    return (
        len(column) >= ENOUGH_ROWS
        and is_text(column)
        and is_words(table, index)
        and len(column.unique()) == len(column)
    )
