"""The columns of a table that may hold data, and picking some of them by the user's key."""

import dataclasses
import fnmatch
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jaxreject.workflow._formats.arrays import NoRows
from jaxreject.workflow._formats.table import Table, is_vector, listed_lines
from jaxreject.workflow._inputs import names, row_names
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source

_MOST_LISTED = 12  # titles in a message


class Sheet(NamedTuple):
    """A table, the columns of it that may hold data, and its rows' ids and index (`order`)."""

    table: Table
    data: list[int]
    ids: np.ndarray | None = None
    order: np.ndarray | None = None
    classes: Collection[str] = ()  # titles that were fitted as classes, whatever they hold now
    spare: Sequence[int] = ()  # the columns that are known to be out of use
    id_title: str | None = None

    @property
    def titles(self) -> list[str]:
        """Without a header, columns go by number from 1."""
        if self.table.names:
            return self.table.names
        return [str(i + 1) for i in range(len(self.table.columns))]

    def listed(self, columns: Sequence[int]) -> str:
        """These columns' titles, for a message."""
        shown = [self.table.title(i) for i in columns[:_MOST_LISTED]]
        if len(columns) > _MOST_LISTED:
            shown.append("...")
        return ", ".join(shown)

    def pick(self, key: str) -> list[int]:
        """Columns by name, list or pattern; without a header, by number or range of numbers."""
        picked = []
        for part in names.parts_of(key, self.titles):
            picked += self._matching(part)
        return list(dict.fromkeys(picked))

    def columns_in(self, key: str | None) -> list[int]:
        """All that a key reads, whether or not it gives roles; none unless the table has each."""
        if not key:
            return []
        try:
            roles = names.stated_roles(key, self.titles, self.table.name)
            if roles is None:
                return self.pick(key)
            return [i for title in roles.values() if title for i in self.pick(title)]
        except ValueError:
            return []

    def _matching(self, part: str) -> list[int]:
        """The columns that one part of a key picks, by the first way that finds any."""
        for way in (self.titled, self._by_pattern, self._by_range):
            picked = way(part)
            if picked:
                return picked
        known = self.listed(range(len(self.titles)))
        raise ValueError(f"{self.table.name} has no column {part!r}; it has {known}")

    def titled(self, wanted: str) -> list[int]:
        """The one column of this title, if any; failing that, one in another case or spacing."""
        picked = [i for i, title in enumerate(self.titles) if title == wanted]
        if not picked:
            folded = names.folded(wanted)
            picked = [i for i, title in enumerate(self.titles) if names.folded(title) == folded]
        if len(picked) > 1:
            raise ValueError(f"{self.table.name} has several columns named {wanted!r}")
        return picked

    def _by_pattern(self, pattern: str) -> list[int]:
        titles = self.titles
        return [i for i in self.data if fnmatch.fnmatchcase(titles[i], pattern)]

    def _by_range(self, part: str) -> list[int]:
        span = re.fullmatch(r"(\d+)-(\d+)", part)
        if span is None or self.table.names is not None:
            return []
        first, last = int(span[1]), int(span[2])
        if not 1 <= first <= last <= len(self.table.columns):
            return []
        return list(range(first - 1, last))

    def beside(self, used: Sequence[int]) -> "Sheet":
        """Once the columns in use are known, one titled as an id is no class, whatever it holds."""
        unused = sorted(set(self.data) - set(used))
        spare = [i for i in unused if not is_vector(self.table.columns[i])]
        titled_as_ids = [i for i in spare if names.is_id(self.titles[i])]
        if self.ids is not None or not titled_as_ids:
            return self._replace(spare=spare)
        id_column = titled_as_ids[0]
        return self._replace(
            data=[i for i in self.data if i != id_column],
            ids=row_names.joined_cells(self.table, [id_column]),
            id_title=self.titles[id_column],
        )

    def describe(self, source: Source, key: str | None, unused: Sequence[int] = ()) -> Source:
        """The source, with what the table knows of its rows."""
        table = self.table
        notes = [*table.notes, *source.notes]
        if table.skipped:
            notes.insert(0, f"{listed_lines(table.skipped)} skipped")
        if unused:
            notes.append(f"columns {self.listed(unused)} left out")

        serials = []
        if table.names and source.rows >= ENOUGH_ROWS:
            serials = [table.columns[i] for i in self.spare if row_names.is_unique(table, i)]

        return dataclasses.replace(
            source,
            name=f"{table.name}:{key}" if key else table.name,
            is_table=True,
            ids=self.ids,
            id_title=self.id_title,
            index=self.order,
            serials=serials,
            lines=table.lines,
            notes=tuple(notes),
            warnings=(*table.warnings, *source.warnings),
            doubt=table.doubt,
        )


def sheet_of(
    table: Table, id_column: str | None, classes: Collection[str], picked: Collection[str | None]
) -> Sheet:
    """The table, with the columns that name its rows set apart from those that may hold data.

    `classes` are the titles that were fitted as classes; `picked`, those that keys ask for.
    """
    if not table.columns or len(table.columns[0]) == 0:
        if table.partial:
            raise ValueError(f"{table.name}: its records share no key")
        raise NoRows(f"{table.name} holds no rows")
    if len(table.columns) == 1:
        return Sheet(table=table, data=[0])
    found = row_names.find(table, id_column, classes, picked)
    return Sheet(
        table=table,
        data=found.data,
        ids=found.ids,
        id_title=found.id_title,
        order=found.order,
        classes=classes,
    )


def is_titled_label(sheet: Sheet, index: int) -> bool:
    """Beside a column x, y is a class like any other and not the labels."""
    title = sheet.titles[index]
    return names.is_label(title) and "x" not in sheet.titles and title not in sheet.classes
