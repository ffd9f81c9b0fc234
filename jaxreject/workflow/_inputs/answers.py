"""Labels and logged predictions in one numbering, so that equal answers get equal numbers.

This module numbers them by a list of classes. Where there is none, `words` does it by spelling.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxreject._core.logs import GRADES, is_blank
from jaxreject._core.spelling import spelling, spellings, written
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._inputs import labels, names
from jaxreject.workflow._inputs.source import Source, Sources
from jaxreject.workflow._inputs.spec import ReadOptions, is_model, listed

Answer = str | int | float

_COUNT = re.compile(r"0|[1-9]\d*")
_NUMBER_OR_BLANK = re.compile(
    r"\s*[+-]?(0|[1-9]\d*(,\d\d\d)*)?(\.\d*)?((?<=[\d.])[eE][+-]?\d+)?\s*"
)


class Vocabulary(NamedTuple):
    """Either a number of `classes` with their `titles`, or each answer's number in `words`."""

    classes: int | None = None
    titles: Sequence[str] = ()
    words: dict[str, int] | None = None
    base: int = 0  # what to add to a number to count it as the labels do
    column_class: int = 1

    def names(self) -> dict[int, str]:
        """Each answer as the user knows it, by its number."""
        if self.classes is None:
            words = self.words or {}
            return {number: counted_on(word, self.base) for word, number in words.items() if word}
        counted: Sequence[int] = range(self.base, self.base + self.classes)
        if len(self.titles) == self.classes:
            titled = names.numbers(self.titles)
            if titled is None:
                return dict(enumerate(names.classes(self.titles)))
            if not self.base:
                counted = titled
        return dict(enumerate(map(str, counted)))

    def typed_names(self) -> dict[int, Answer]:
        """Of the classes: as numbers, if they all are."""
        texts = self.names()
        if all(isinstance(_typed(text), int) for text in texts.values()):
            return {number: int(text) for number, text in texts.items()}
        return dict(texts)

    def number(self, text: str) -> int | None:
        """Of the class with this name, or else with this number."""
        numbers = {str(number + self.base): number for number in range(self.classes or 0)}
        if self.classes == 2 and len(self.titles) == 1 and names.names_class(self.titles[0], text):
            numbers[spelling(text)] = self.column_class
        numbers |= {spelling(name): number for number, name in self.names().items()}
        return numbers.get(spelling(text))


class Sides(NamedTuple):
    """The inputs that give an answer for each row: the labels, and the logs with a prediction."""

    sources: Sources
    ignored_label: int | None = None
    padding: int | None = None  # a prediction that stands for none
    out_of_scope: np.ndarray | None = None  # the rows whose label is among the other labels


class Numbered(NamedTuple):
    numbers: dict[str, np.ndarray]  # of each side; -1 for an ignored label or a blank prediction
    vocabulary: Vocabulary
    bases: dict[str, int | None]  # what each side was counted from, if that had to be said
    unsure_base: bool  # whether nothing says that the labels count from 0


def sides_of(sources: Sources, anchor: Source, options: ReadOptions) -> Sides:
    """A prediction that is the ignored label is blank for a rejector, and wrong for a cascade."""
    sides = {
        name: source
        for name, source in sources.items()
        if name == "labels" or (is_model(name) and "prediction" in source.roles)
    }
    out_of_scope, other_labels = None, listed(options.get("other_label"))
    if other_labels and "labels" in sides:
        sides["labels"].check_one_a_row(anchor)
        out_of_scope = _is_among(sides["labels"], other_labels)
        sides["labels"] = sides["labels"].filled(~out_of_scope)
    ignored = options.get("ignore_label")
    return Sides(
        sources=sides,
        ignored_label=ignored,
        padding=ignored if "model" in sources else None,
        out_of_scope=out_of_scope,
    )


def by_class(
    sides: Sides, classes: Source, label_base: int | None, bases: Mapping[str, int | None]
) -> Numbered:
    """Each log counts from its entry in `bases`, unless it holds a 0."""
    numbers, counted_from, unsure_base = {}, {}, False
    is_ignored = np.zeros(classes.rows, bool)
    if "labels" in sides.sources:
        truth = labels.indices(sides.sources["labels"], classes, sides.ignored_label, label_base)
        numbers["labels"], unsure_base = truth.values, truth.unsure_base
        is_ignored = truth.values == labels.IGNORED

    for name in filter(is_model, sides.sources):
        log = sides.sources[name]
        said = raw_answers(log)
        blank = is_blank(said) | is_ignored | _is_among(log, listed(sides.padding))
        if blank.all():
            numbers[name] = np.full(said.size, -1, np.int32)
            continue
        has_zero = "0" in spellings(said[~blank])[0]
        counted_from[name] = None if has_zero else bases[name]
        numbers[name] = _class_indices(log, blank, classes, counted_from[name])

    vocabulary = Vocabulary(
        classes=classes.classes,
        titles=classes.titles or (),
        base=label_base or 0,
        column_class=classes.column_class,
    )
    return Numbered(
        numbers=numbers, vocabulary=vocabulary, bases=counted_from, unsure_base=unsure_base
    )


def _class_indices(log: Source, blank: np.ndarray, classes: Source, base: int | None) -> np.ndarray:
    """Predictions are read as labels are. Those have no blanks, so another row's stands in."""
    said = raw_answers(log)
    filled = in_memory(log.name, np.where(blank, said[blank.argmin()], said))
    column = Source.of(filled, lines=log.lines, origin=log.origin)
    indices = labels.indices(column, classes, None, base).values
    indices[blank] = -1
    return indices


def true_labels(sides: Sides, numbered: Numbered) -> np.ndarray | None:
    """With the indices IGNORED and OTHER where they apply."""
    truth = numbered.numbers.get("labels")
    if truth is None or sides.out_of_scope is None:
        return truth
    return np.where(sides.out_of_scope, labels.OTHER, truth)


def not_ignored(sides: Sides, numbered: Numbered, anchor: Source) -> np.ndarray:
    """The rows whose truth is not the ignored label. A reference's answers may be that truth."""
    truth = true_labels(sides, numbered)
    if truth is not None:
        return np.asarray(truth != labels.IGNORED)
    reference = sides.sources.get("reference")
    if reference is None or anchor.roles.keys() & set(GRADES):
        return np.ones(anchor.rows, bool)
    is_ignored = _is_among(reference, listed(sides.ignored_label))
    if is_ignored.all():
        raise ValueError(f"every answer in {reference.name} is the ignored label")
    return ~is_ignored


def _is_among(source: Source, texts: Collection[str] | None) -> np.ndarray:
    if not texts:
        return np.zeros(source.rows, bool)
    words, inverse = spellings(raw_answers(source))
    return np.isin(words, list(map(spelling, texts)))[inverse]


def raw_answers(side: Source) -> np.ndarray:
    """The labels, or a log's predictions, before they are numbered."""
    return side.roles["prediction"] if side.log else side.whole().ravel()


def as_given(log: Source, step: int, are_numbers: bool) -> np.ndarray:
    """Words as they were written, and numbers moved by `step`. Text may be known to be numbers."""
    said = raw_answers(log)
    texts, inverse = written(said)
    are_numbers = are_numbers or said.dtype != object
    return np.array([_moved(text, step, are_numbers) for text in texts], object)[inverse]


def _moved(text: str, step: int, may_be_number: bool) -> Answer:
    word = counted_on(spelling(text), step)
    if may_be_number and (is_number(text) or text in ("True", "False")):
        return _typed(word)
    return word if step else text


def _typed(word: str) -> Answer:
    """A number in its standard spelling as that number."""
    if re.fullmatch(r"-?\d+", word):
        return int(word)
    if re.fullmatch(r"-?\d+\.\d+", word):
        return float(word)
    return word


def is_number(text: str) -> bool:
    """A blank counts as one, and a code such as 007 does not."""
    return bool(_NUMBER_OR_BLANK.fullmatch(text))


def is_count(word: str) -> bool:
    return bool(_COUNT.fullmatch(word))


def counted_on(word: str, step: int) -> str:
    return str(int(word) + step) if is_count(word) else word
