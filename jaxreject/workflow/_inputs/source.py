"""An input's values, with what its table knows about them."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from jaxreject.workflow._formats.arrays import Lazy

ENOUGH_ROWS = 10  # to tell a column's nature from its values


class Log(NamedTuple):
    """One array for each role, with one value a row, and the title of the column it came from."""

    values: dict[str, np.ndarray]
    titles: dict[str, str | None]


class Listing(NamedTuple):
    """Rows that list names with values: row i holds the entries from ends[i] to ends[i + 1]."""

    ends: np.ndarray
    column: np.ndarray  # of each entry, as a position among the titles
    value: np.ndarray
    kind: str | None  # if the entries say what they hold
    ordered: bool  # whether the titles' order is the user's own


@dataclasses.dataclass(frozen=True)
class Source(Lazy):
    titles: tuple[str, ...] | None = None
    ids: np.ndarray | None = None
    index: np.ndarray | None = None
    lines: np.ndarray | None = None
    called: str = ""  # the key or the file's name, which is all the title that an array has
    column_class: int = 1  # the class that a lone column belongs to
    log: Log | None = None
    listing: Listing | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubt: str | None = None

    @classmethod
    def of(cls, array: Lazy, **known: Any) -> Self:
        return cls(array.name, array.shape, array.dtype, array.take, **known)

    @property
    def classes(self) -> int:
        """One column stands for two classes."""
        return max(self.width, 2)

    @property
    def title(self) -> str:
        """What a lone column is called."""
        return self.titles[0] if self.titles and len(self.titles) == 1 else self.called

    @property
    def is_real(self) -> bool:
        return self.dtype.kind in "biuf" or self.dtype.name == "bfloat16"

    def place(self, row: int) -> str:
        if self.lines is not None:
            return f"{self.name}, line {self.lines[row]}"
        return f"{self.name}, row {row} (counted from 0)"

    def noting(self, note: str) -> Self:
        return dataclasses.replace(self, notes=(*self.notes, note))

    def warning(self, warning: str) -> Self:
        return dataclasses.replace(self, warnings=(*self.warnings, warning))

    def at(self, order: np.ndarray) -> Self:
        """These rows, in this order."""

        def reordered(x: np.ndarray | None) -> np.ndarray | None:
            return None if x is None else x[order]

        log = self.log and self.log._replace(
            values={role: x[order] for role, x in self.log.values.items()}
        )
        return dataclasses.replace(
            self,
            shape=(order.size, self.width) if len(self.shape) > 1 else (order.size,),
            take=lambda picked: self.take(order[picked]),
            ids=reordered(self.ids),
            index=reordered(self.index),
            lines=reordered(self.lines),
            log=log,
        )
