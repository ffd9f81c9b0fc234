"""Opening a command's inputs. Each file is read once, however often its contents are asked for."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

import numpy as np

from jaxreject.workflow._formats import locating, opening
from jaxreject.workflow._formats.arrays import Archive, Lazy, NoRows
from jaxreject.workflow._formats.hints import Hints
from jaxreject.workflow._inputs import alignment, costs, kinds, names
from jaxreject.workflow._inputs.source import Source, Sources
from jaxreject.workflow._inputs.spec import MARKS, ReadOptions, Spec, is_model, purpose

if TYPE_CHECKING:  # arrays need no Arrow, which is slow to import
    from typing_extensions import TypeIs

    from jaxreject.workflow._formats.table import Table

T = TypeVar("T")
Arrays: TypeAlias = Lazy | Archive | Mapping[str, object]  # one, a file of them, or a dict by role
Contents: TypeAlias = "Arrays | Table"

_NOTHING_FITTED = Spec(models={})


class Memo:
    """Costly work on one input, which inferring and reading would otherwise both do."""

    def __init__(self) -> None:
        self._results: dict[Hashable, object] = {}

    def get(self, what: Hashable, make: Callable[[], T]) -> T:
        if what not in self._results:
            self._results[what] = make()
        return cast(T, self._results[what])


@dataclasses.dataclass
class Input:
    """One input, which is opened when its contents are first asked for."""

    name: str
    open: Callable[[], list[Contents]]
    key: str | None = None  # what follows the colon
    stem: str = ""  # of its file's name
    # The keys of the other inputs that are read from its file.
    sharing: dict[str, str | None] = dataclasses.field(default_factory=dict)
    id_column: str | None = None
    memo: Memo = dataclasses.field(default_factory=Memo)

    @property
    def purpose(self) -> str:
        return purpose(self.name)

    def saved_key(self, spec: Spec) -> str | None:
        """What followed the colon at fit, unless a key is given now."""
        return None if self.key else spec.reading.keys.get(self.name)

    def summary(self, source: Source, keep: np.ndarray) -> kinds.Summary:
        """Of this input's distribution. It takes a pass over every row, so it is made once."""
        return self.memo.get("summary", lambda: kinds.summarise(source, keep))

    @functools.cached_property
    def readings(self) -> list[Contents]:
        """The likeliest first. Only a text file has several, as with and without a header."""
        return self.open()


Pick = Callable[[Input, Contents], Source]  # takes from some contents what the input is there for


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The models come first. Each of the others is named after its flag."""

    by_name: dict[str, Input]
    costs: costs.Matrix | None
    independent: bool  # whether the user says that the rows form no clusters
    new_id_column: str | None  # one that is named for these inputs, so that some input must have it

    def sources(self, pick: Pick, partial: bool = False, may_lack_labels: bool = False) -> Sources:
        """What `pick` takes from each input, in readings whose numbers of rows agree if any do.

        If every input is empty it raises NoRows. If they are `partial`, a model may have fewer
        rows than the others, or none.
        """
        choices, empty = {}, {}
        for name, entry in self.by_name.items():
            try:
                choices[name] = _Choice(entry, pick)
            except NoRows as error:
                empty[name] = error
        if not choices:
            raise next(iter(empty.values()))
        for name, fault in empty.items():
            has_no_label_yet = may_lack_labels and name == "labels"
            if not (has_no_label_yet or (partial and is_model(name))):
                raise ValueError(fault)

        self._check_id_column([choice.entry for choice in choices.values()])
        if partial:
            return {name: _agree([choice])[0] for name, choice in choices.items()}
        return dict(zip(choices, _agree(list(choices.values())), strict=True))

    def _check_id_column(self, entries: list[Input]) -> None:
        def root(title: str) -> str:
            return names.folded(title).partition(".")[0]

        if not self.new_id_column:
            return
        titles = [x for entry in entries for contents in entry.readings for x in _titles(contents)]
        if root(self.new_id_column) not in map(root, titles):
            raise ValueError(
                f"no input has a column {self.new_id_column!r}; fix --id-column, or leave it out"
            )


class _Choice:
    """The sources that an input's readings give. The unlikelier are picked only if asked for."""

    def __init__(self, entry: Input, pick: Pick) -> None:
        self.entry = entry
        self._origins: list[tuple[Source, Contents]] = []
        self.others = self._each(pick)
        self.likeliest = next(self.others)

    def _each(self, pick: Pick) -> Iterator[Source]:
        errors = []
        for contents in self.entry.readings:
            try:
                source = pick(self.entry, contents)
            except ValueError as error:
                errors.append(error)
                continue
            self._origins.append((source, contents))
            yield source
        if not self._origins:
            raise errors[0]

    def settle(self, chosen: Source) -> None:
        """Drop the other readings, so that the rows that are read are those that were inferred."""
        self.entry.readings = [contents for source, contents in self._origins if source is chosen]


def _agree(choices: list[_Choice]) -> list[Source]:
    sources = alignment.agree([(choice.likeliest, choice.others) for choice in choices])
    for choice, source in zip(choices, sources, strict=True):
        choice.settle(source)
    return sources


def is_arrays(contents: Contents) -> "TypeIs[Arrays]":
    """Or else it is a table."""
    return isinstance(contents, Lazy | Archive | Mapping)


def _titles(contents: Contents) -> list[str]:
    if isinstance(contents, Source):
        return [contents.id_title] if contents.id_title else []
    if isinstance(contents, Lazy):
        return []
    if isinstance(contents, Archive):
        return list(contents.keys)
    if isinstance(contents, Mapping):
        return list(map(str, contents))
    return contents.names or []


def open_inputs(
    given: Mapping[str, object], options: ReadOptions, fitted: Spec = _NOTHING_FITTED
) -> Inputs:
    """Of those that are not None. The titles that were `fitted` help to find a table's header."""
    present = {name: x for name, x in given.items() if x is not None or name == "model"}
    independent = present.get("clusters") is False
    if independent:
        del present["clusters"]
    matrix = None
    if "costs" in present:
        matrix = costs.read(present.pop("costs"), options)

    files = {name: locating.locate(x) for name, x in present.items() if locating.is_path(x)}
    keys = {name: file.key for name, file in files.items()}
    id_column = options.get("id_column")
    hints = hints_for({name: keys.get(name) for name in present}, options, fitted)
    open_file = functools.cache(functools.partial(_from_file, hints=hints))

    by_name = {}
    for name, held in present.items():
        by_name[name] = Input(
            name=name,
            open=functools.partial(from_memory, held, name, hints),
            id_column=id_column,
        )
    for name, file in files.items():
        by_name[name] = dataclasses.replace(
            by_name[name],
            open=functools.partial(open_file, file.name, file.paths),
            key=file.key,
            stem=file.paths[0].stem,
            sharing=_sharing(name, files, fitted),
        )
    return Inputs(
        by_name=by_name,
        costs=matrix,
        independent=independent,
        new_id_column=None if id_column == fitted.reading.id_column else id_column,
    )


def _sharing(name: str, files: dict[str, locating.Located], fitted: Spec) -> dict[str, str | None]:
    path = files[name].paths[0]
    return {
        other: file.key or fitted.reading.keys.get(other)
        for other, file in files.items()
        if other != name and file.paths[0].samefile(path)
    }


def _from_file(name: str, paths: tuple[Path, ...], hints: Hints) -> list[Contents]:
    contents = opening.from_files(name, paths, hints)
    if isinstance(contents, Archive):
        return [
            Archive(name=contents.name, keys=contents.keys, read=functools.cache(contents.read))
        ]
    return _listed(contents)


def from_memory(held: object, name: str, hints: Hints) -> list[Contents]:
    if isinstance(held, Mapping | Source):
        return [held]
    if name == "groups" and hasattr(held, "iloc"):  # pandas' intervals go by their text
        held = held.astype(str).where(held.notna())  # type: ignore[attr-defined]
    return _listed(opening.from_memory(held, name, hints))


def _listed(contents: opening.Opened) -> list[Contents]:
    return list(contents) if isinstance(contents, list) else [contents]


def hints_for(keys: Mapping[str, str | None], options: ReadOptions, fitted: Spec) -> Hints:
    """For opening the inputs of these names, each with its key if it has one."""
    id_column = options.get("id_column")
    asked = _asked_titles(keys, fitted) | {id_column or "id"}
    class_titles = filter(None, (fitted.expected(name).titles for name in keys))

    def is_title(cell: str) -> bool:
        return names.is_label(cell) or names.is_id(cell) or cell in asked

    def is_id(title: str) -> bool:
        return names.is_id(title) or title == id_column

    def is_verbatim(title: str) -> bool:
        is_asked = names.folded(title) in set(map(names.folded, asked))
        is_answer = names.is_answer(title) or title.lower().endswith("prediction")
        return is_asked or is_answer or names.is_label(title) or names.is_id(title)

    return Hints(
        is_title=is_title,
        fitted=next(class_titles, ()),
        header=options.get("header"),
        decimal=options.get("decimal"),
        is_id=is_id,
        fitted_header=fitted.reading.header,
        is_verbatim=is_verbatim,
    )


def _asked_titles(keys: Mapping[str, str | None], fitted: Spec) -> set[str]:
    """Those that a key names, that a log was fitted with, or that a flag looks for."""
    titles = set()
    for name, key in keys.items():
        titles |= names.in_key(key or fitted.reading.keys.get(name))
        titles |= {title or role for role, title in fitted.expected(name).roles.items()}
        if name in MARKS:
            titles |= {name, name.removesuffix("s")}
    return titles
