"""Labels and logged predictions in one numbering, so that equal answers get equal numbers."""

import dataclasses
import decimal
from typing import NamedTuple

import numpy as np

from jaxreject._policy.outputs import is_blank
from jaxreject.workflow._formats.lazy import in_memory
from jaxreject.workflow._inputs import labels, names
from jaxreject.workflow._inputs.labels import IGNORED
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source


class Numbered(NamedTuple):
    """By input: a number for each row, and -1 for an ignored label or a blank prediction."""

    numbers: dict[str, np.ndarray]
    unsure_base: bool = False  # nothing says that the labels count from 0


def number(sources: dict[str, Source], classes: Source | None, options: ReadOptions) -> Numbered:
    """Number the labels and logs among `sources`, by the `classes` of a distribution if any."""
    given = {name: x for name, x in sources.items() if name == "labels" or _predicts(x)}
    if classes is None:
        return _by_spelling(given, sources["model"], options)
    ignore, base = options.get("ignore_label"), options.get("label_base")
    found, sure = {}, True
    if "labels" in given:
        found["labels"], sure = labels.class_indices(given.pop("labels"), classes, ignore, base)
    ignored = found.get("labels", np.zeros(classes.rows)) == IGNORED
    for name, log in given.items():
        values = _predictions(log)
        blank = is_blank(values) | ignored
        filled = in_memory(log.name, np.where(blank, values[blank.argmin()], values))
        found[name] = np.full(values.size, -1, np.int32)
        if not blank.all():
            column = Source.of(filled, lines=log.lines)
            own_base = None if (values == 0).any() else base
            found[name][~blank] = labels.class_indices(column, classes, None, own_base)[0][~blank]
    return Numbered(found, not sure)


def _predicts(source: Source) -> bool:
    return source.log is not None and "prediction" in source.log.values


def _predictions(source: Source) -> np.ndarray:
    return source.whole().ravel() if source.log is None else source.log.values["prediction"]


def _by_spelling(given: dict[str, Source], model: Source, options: ReadOptions) -> Numbered:
    """With no list of classes, any answer may occur: a word, a number or a sentence."""
    if "labels" in given:
        labels.check_one_a_row(given["labels"], model)
    spelled = {name: _spellings(_predictions(x)) for name, x in given.items()}
    if "labels" in spelled:
        words, inverse = spelled["labels"]
        predicted = {x for name in spelled if name != "labels" for x in spelled[name][0]}
        spelled["labels"] = _label_words(words, predicted, given["labels"], options), inverse
    _check_shared(given, {name: set(words) - {""} for name, (words, _) in spelled.items()})
    every = {x for words, _ in spelled.values() for x in words} - {""}
    counted = bool(every) and all(x.isdecimal() and len(x) < 7 for x in every)
    position = {x: int(x) if counted else i for i, x in enumerate(sorted(every))} | {"": -1}
    numbers = {
        name: np.array([position[x] for x in words], np.int32)[inverse]
        for name, (words, inverse) in spelled.items()
    }
    return Numbered(numbers, counted and options.get("label_base") is None)


def _spellings(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Each distinct value in a standard spelling, and each row's place among them."""
    if values.dtype.kind in "biuf":
        distinct, inverse = np.unique(values, return_inverse=True)
        return ["" if x != x else _spelling(str(x)) for x in distinct.tolist()], inverse
    position: dict[str | bytes, int] = {}
    inverse = np.array([position.setdefault(x, len(position)) for x in values.tolist()])
    return [_spelling(x.decode() if isinstance(x, bytes) else str(x)) for x in position], inverse


def _spelling(text: str) -> str:
    word = names.folded(text)
    try:
        value = decimal.Decimal({"false": "0", "true": "1"}.get(word, text))
    except decimal.InvalidOperation:
        return word
    if not value.is_finite() or abs(value.adjusted()) > 100 or "_" in word:
        return word
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _label_words(
    words: list[str], predicted: set[str], source: Source, options: ReadOptions
) -> list[str]:
    if "" in words:
        raise ValueError(f"{source.name} has a row with no label")
    words = ["" if x == str(options.get("ignore_label")) else x for x in words]
    if not any(words):
        raise ValueError(f"every label in {source.name} is the ignored label")
    if "-100" in words and "-100" not in predicted:
        raise ValueError(f"{source.name} has label -100; to leave it out, give --ignore-label -100")
    if options.get("label_base") == 1 and "0" in predicted:
        return [str(int(x) - 1) if x.isdecimal() else x for x in words]
    return words


def _check_shared(given: dict[str, Source], words: dict[str, set[str]]) -> None:
    """Names on one side and numbers on the other would count every answer as wrong."""
    first, *others = given or [""]
    for other in others:
        one, two = words[first], words[other]
        numeric = [all(x.isdecimal() for x in side) for side in (one, two)]
        if (
            one
            and two
            and not one & two
            and (given[first].rows >= ENOUGH_ROWS or sum(numeric) == 1)
        ):
            raise ValueError(
                f"{given[first].name} and {given[other].name} share no answer (they have "
                f"{min(one)!r:.30} and {min(two)!r:.30}); if one gives classes by number, name "
                "them with --classes A,B,..."
            )


def as_classes(model: Source, titles: tuple[str, ...]) -> Source:
    """A stand-in distribution for a log whose classes the user has named."""
    return dataclasses.replace(model, shape=(*model.leading, len(titles)), titles=titles)
