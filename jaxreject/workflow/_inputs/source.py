"""An input's values, with what its table knows about them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from jaxreject._core.chunks import positions
from jaxreject.workflow._formats.arrays import Lazy, in_memory
from jaxreject.workflow._inputs.spec import purpose

if TYPE_CHECKING:
    import pyarrow as pa

ENOUGH_ROWS = 10  # to tell a column's nature from its values
SUM_SLACK = 0.03  # rows rounded to two decimals still count as probabilities
AS_A_LOG = "For regression or several labels a row, give a prediction log: FILE:score=A,loss=B"


class Log(NamedTuple):
    """One array for each role, with one value a row, and the title of the column it came from."""

    values: dict[str, np.ndarray]
    titles: dict[str, str | None]

    def at(self, rows: np.ndarray) -> "Log":
        return Log({role: values[rows] for role, values in self.values.items()}, self.titles)


class Listing(NamedTuple):
    """Rows that list names with values: row i holds the entries from ends[i] to ends[i + 1]."""

    ends: np.ndarray
    column: np.ndarray  # of each entry, as a position among the titles
    value: np.ndarray
    kind: str | None  # if the entries say what they hold
    are_tokens: bool = False  # whether the names are a vocabulary's, of which few are classes
    is_mapping: bool = False  # or else a list, which is cut at a length
    has_strays: np.ndarray | bool = False  # whether each row listed names that were left out


@dataclasses.dataclass(frozen=True)
class Source(Lazy):
    titles: tuple[str, ...] | None = None
    is_table: bool = False  # whether a NaN may stand for a blank cell
    of_records: bool = False  # whether the titles are the keys of records, and no header
    ordered: bool = True  # whether the titles' order is the user's own
    aliases: dict[str, str] | None = None  # what the user's option renamed the columns to
    ids: np.ndarray | None = None
    id_title: str | None = None
    index: np.ndarray | None = None
    serials: Sequence["pa.Array"] = ()  # columns that differ in every row, and so may be ids too
    lines: np.ndarray | None = None
    origin: np.ndarray | None = None  # each row's place in its file, if the rows were moved
    called: str = ""  # the key or the file's name, which is all the title that an array has
    lone_title: str = ""  # a single column's own, once the titles are its two classes
    column_class: int = 1  # the class that a single column belongs to
    log: Log | None = None
    listing: Listing | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubt: str | None = None

    @classmethod
    def of(cls, array: Lazy, **fields: Any) -> Self:
        return cls(name=array.name, shape=array.shape, dtype=array.dtype, take=array.take, **fields)

    @property
    def classes(self) -> int:
        """One column stands for two classes."""
        return max(self.width, 2)

    @property
    def title(self) -> str:
        """What a single column is called."""
        return self.titles[0] if self.titles and len(self.titles) == 1 else self.called

    @property
    def marks(self) -> np.ndarray | None:
        return self.index if self.ids is None else self.ids

    @property
    def is_real(self) -> bool:
        return is_real(self.dtype)

    @property
    def roles(self) -> dict[str, np.ndarray]:
        """A log's values by role. A distribution has none."""
        return self.log.values if self.log else {}

    def place(self, row: int) -> str:
        if self.lines is not None:
            return f"{self.name}, line {self.lines[row]}"
        if self.origin is not None:
            row = self.origin[row]
        return f"{self.name}, row {row} (counted from 0)"

    def is_one_a_row(self, like: "Source") -> bool:
        return self.shape in (like.leading, (*like.leading, 1), (like.rows,), (like.rows, 1))

    def check_one_a_row(self, like: "Source") -> None:
        if self.is_one_a_row(like):
            return
        message = (
            f"{self.name} has shape {self.shape}, but {like.name} has {like.rows} rows "
            f"(shape {like.shape})"
        )
        if like.width == self.rows * self.width > 1:
            message += "; is it transposed? Classes go last"
        if self.index is not None and like.marks is not None and self.rows < like.rows:
            message += "; to match its rows by their index, give --align id"
        elif self.titles:
            message += "; pick one column as FILE:COLUMN"
        raise ValueError(message)

    def noting(self, note: str) -> Self:
        return dataclasses.replace(self, notes=(*self.notes, note))

    def warning(self, warning: str) -> Self:
        return dataclasses.replace(self, warnings=(*self.warnings, warning))

    def at(self, order: np.ndarray) -> Self:
        """These rows, in this order."""

        def moved(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[order]

        return dataclasses.replace(
            self,
            shape=(order.size, self.width) if len(self.shape) > 1 else (order.size,),
            take=lambda picked: self.take(order[picked]),
            log=None if self.log is None else self.log.at(order),
            serials=[column.take(order) for column in self.serials],
            ids=moved(self.ids),
            index=moved(self.index),
            lines=moved(self.lines),
            origin=order if self.origin is None else self.origin[order],
        )

    def filled(self, present: np.ndarray, model_row: int | None = None) -> Self:
        """Labels or a log, with a present row's answer in the absent rows, whatever they held."""
        if model_row is None:
            model_row = int(present.argmax())
        stand_in = np.where(present, np.arange(present.size), model_row)
        if self.log:
            values = dict(self.log.values)
            if "prediction" in values:
                values["prediction"] = values["prediction"][stand_in]
            return dataclasses.replace(self, log=Log(values, self.log.titles))
        if self.rows == present.size:
            return dataclasses.replace(self, take=lambda at: self.take(stand_in[positions(at)]))
        if self.rows * self.width != present.size:
            return self  # whatever uses it will say what shape it needs
        # Labels on several axes, such as a text's tokens.
        filled = in_memory(self.name, self.whole().ravel()[stand_in].reshape(self.shape))
        return dataclasses.replace(self, take=filled.take)


Sources = dict[str, Source]  # by the input's name


def is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" or dtype.name == "bfloat16"


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    """A fault in a stage's file is said to be that stage's."""
    try:
        yield
    except ValueError as error:
        if purpose(name) != "stage" or str(error).startswith(name):
            raise
        raise ValueError(f"{name}: {error}") from error
