"""A table as one input sees it: with that input's key, and without the other inputs' columns."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jaxreject.workflow._formats import nested
from jaxreject.workflow._formats.table import Table
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.data_columns import Sheet, is_titled_label, sheet_of
from jaxreject.workflow._inputs.opened import Input, Memo
from jaxreject.workflow._inputs.source import Source
from jaxreject.workflow._inputs.spec import MARKS


class Page(NamedTuple):
    sheet: Sheet
    key: str | None
    taken: Collection[int]  # the columns that another input reads
    memo: Memo

    @property
    def table(self) -> Table:
        return self.sheet.table

    @property
    def titles(self) -> list[str]:
        return self.sheet.titles

    @property
    def free(self) -> list[int]:
        """The columns of data that no other input reads."""
        return [i for i in self.sheet.data if i not in self.taken]

    def picked_or(self, others: list[int]) -> list[int]:
        """The columns that the key picks, or without a key the `others`."""
        return self.sheet.pick(self.key) if self.key else others

    def described(self, source: Source, used: Sequence[int], report_rest: bool = False) -> Source:
        """The source of the `used` columns, with what the table knows of its rows.

        With `report_rest`, and no key to say that it is meant, it notes the columns left out.
        """
        sheet = self.sheet.beside(used)
        unused = []
        if report_rest and not self.key:
            unused = [i for i in sheet.data if i not in used]
        return sheet.describe(source, self.key, unused)


def page_of(
    entry: Input,
    table: Table,
    *,
    saved_key: str | None = None,
    saved_titles: Iterable[str | None] = (),
    class_titles: Iterable[Collection[str]] = (),
    spare_titles: Collection[str] = (),
) -> Page:
    """The keywords say what is known of the table beforehand.

    The `saved_key` is used if the table has its columns. Like any key, the `saved_titles` may be
    dotted paths. The first set of `class_titles` that the table has are classes, whatever they
    hold. The `spare_titles` belong to other inputs.
    """
    memo = entry.memo.get(id(table), Memo)  # each reading of a file has its own columns
    own_keys = [entry.key, *entry.sharing.values()]
    keys = [*own_keys, saved_key, entry.id_column, *saved_titles]
    table = nested.with_paths(table, (path for key in keys for path in names.in_key(key)))

    at_hand = set(table.names or ())
    classes = next((titles for titles in class_titles if titles and set(titles) <= at_hand), ())
    sheet = sheet_of(table, entry.id_column, classes, own_keys)

    taken = {i for i in sheet.data if sheet.titles[i] in spare_titles}
    for other, key in entry.sharing.items():
        taken.update(_read_by(other, key, sheet))
    key = saved_key if sheet.columns_in(saved_key) else entry.key
    return Page(sheet=sheet, key=key, taken=taken, memo=memo)


def _read_by(name: str, key: str | None, sheet: Sheet) -> list[int]:
    """The columns that another input, of this name and key, takes from the same table."""
    picked = sheet.columns_in(key)
    if picked:
        return picked
    if name == "labels":
        return [i for i in sheet.data if is_titled_label(sheet, i)]
    if name in MARKS:
        return [i for i in sheet.data if is_titled_as(sheet.titles[i], name)]
    return []


def is_titled_as(title: str, mark: str) -> bool:
    """Whether it is the name of one of the MARKS, in the singular or the plural."""
    return names.folded(title) in (mark, mark.removesuffix("s"), mark.removeprefix("label_"))
