"""Labels and logged predictions in one numbering, so that equal answers get equal numbers."""

import dataclasses
import decimal
import re
from typing import NamedTuple

import numpy as np

from jaxreject._policy.outputs import is_blank
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._inputs import labels, names
from jaxreject.workflow._inputs.labels import IGNORED
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source


class Numbered(NamedTuple):
    """By input: a number for each row, and -1 for an ignored label or a blank prediction."""

    numbers: dict[str, np.ndarray]
    unsure_base: bool = False  # nothing says that the labels count from 0
    warnings: tuple[str, ...] = ()
    words: dict[str, int] | None = None  # each answer's number, where no classes are known
    bases: dict[str, int | None] | None = None  # what each log's predictions were counted from


def number(
    sources: dict[str, Source], classes: Source | None, options: ReadOptions, padded: bool = True
) -> Numbered:
    """Number the labels and logs among `sources`, by the `classes` of a distribution if any.

    If logs may be `padded`, a prediction that is the ignored label counts as blank.
    """
    given = {name: x for name, x in sources.items() if name == "labels" or _predicts(x)}
    if classes is None:
        return _by_spelling(given, sources["model"], options, padded)
    ignore, base = options.get("ignore_label"), options.get("label_base")
    found, bases, sure = {}, {}, True
    if "labels" in given:
        found["labels"], sure = labels.class_indices(given.pop("labels"), classes, ignore, base)
    ignored = found.get("labels", np.zeros(classes.rows)) == IGNORED
    for name, log in given.items():
        values = _predictions(log)
        blank = is_blank(values) | ignored | _is_ignored(log, ignore if padded else None)
        filled = in_memory(log.name, np.where(blank, values[blank.argmin()], values))
        found[name] = np.full(values.size, -1, np.int32)
        if not blank.all():
            column = Source.of(filled, lines=log.lines)
            bases[name] = None if "0" in spellings(values[~blank])[0] else base
            indices = labels.class_indices(column, classes, None, bases[name])[0]
            found[name][~blank] = indices[~blank]
    return Numbered(found, not sure, bases=bases)


def renumber(log: Source, base: int | None, words: dict[str, int]) -> np.ndarray:
    """A new log's answers by the numbers in `words`, which gains a number for each other answer."""
    spelled, inverse = spellings(_predictions(log))
    spelled = counted_on(spelled, -1) if base == 1 else spelled
    numbers = [words.setdefault(x, -2 - len(words)) if x else -1 for x in spelled]
    return np.array(numbers)[inverse]


def as_text(log: Source, step: int) -> np.ndarray:
    """Words as they were written, and numbers moved by `step`."""
    values = _predictions(log)
    if values.dtype == object and not step:
        return values
    spelled, inverse = spellings(values)
    return np.array(counted_on(spelled, step), object)[inverse]


def kept(sources: dict[str, Source], numbered: Numbered, options: ReadOptions) -> np.ndarray:
    """Which rows' truth is not the ignored label. Without labels, the reference's answers are."""
    if "labels" in numbered.numbers:
        return np.asarray(numbered.numbers["labels"] != IGNORED)
    model = sources["model"]
    graded = model.log and model.log.values.keys() & {"correct", "loss"}
    if graded or "reference" not in numbered.numbers:
        return np.ones(model.rows, bool)
    ignored = _is_ignored(sources["reference"], options.get("ignore_label"))
    if ignored.all():
        raise ValueError(f"every answer in {sources['reference'].name} is the ignored label")
    return ~ignored


def _is_ignored(log: Source, ignore: int | None) -> np.ndarray:
    if ignore is None:
        return np.zeros(log.rows, bool)
    words, inverse = spellings(_predictions(log))
    return np.array([x == str(ignore) for x in words])[inverse]


def _predicts(source: Source) -> bool:
    return source.log is not None and "prediction" in source.log.values


def _predictions(source: Source) -> np.ndarray:
    return source.whole().ravel() if source.log is None else source.log.values["prediction"]


def _by_spelling(
    given: dict[str, Source], model: Source, options: ReadOptions, padded: bool
) -> Numbered:
    """With no list of classes, any answer may occur: a word, a number or a sentence."""
    if "labels" in given:
        labels.check_one_a_row(given["labels"], model)
    spelled = {name: spellings(_predictions(x)) for name, x in given.items()}
    words = _unpadded({name: x for name, (x, _) in spelled.items()}, given, options, padded)
    shifts = _shifted(words, options)
    words |= {name: counted_on(words[name], -1) for name in shifts}
    _check_shared(given, {name: set(x) - {""} for name, x in words.items()})
    every = {x for side in words.values() for x in side} - {""}
    counted = bool(every) and all(x.isdecimal() and len(x) < 7 for x in every)
    position = {x: int(x) if counted else i for i, x in enumerate(sorted(every))} | {"": -1}
    numbers = {
        name: np.array([position[x] for x in words[name]], np.int32)[inverse]
        for name, (_, inverse) in spelled.items()
    }
    unsure = counted and options.get("label_base") is None
    bases: dict[str, int | None] = dict.fromkeys(shifts, 1)
    return Numbered(numbers, unsure, _about_padding(given, words), position, bases)


def spellings(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Each distinct value in a standard spelling, and each row's place among them."""
    if values.dtype.kind in "biuf":
        distinct, inverse = np.unique(values, return_inverse=True)
        return ["" if x != x else spelling(str(x)) for x in distinct.tolist()], inverse
    position: dict[str | bytes, int] = {}
    inverse = np.array([position.setdefault(x, len(position)) for x in values.tolist()])
    return [spelling(x.decode() if isinstance(x, bytes) else str(x)) for x in position], inverse


def spelling(text: str) -> str:
    word = names.folded(text)
    if re.fullmatch(r"-?[1-9]\d?\d?(,\d\d\d)+(\.\d+)?", word):
        text = word.replace(",", "")
    try:
        value = decimal.Decimal({"false": "0", "true": "1"}.get(word, text))
    except decimal.InvalidOperation:
        return word
    if not value.is_finite() or abs(value.adjusted()) > 100 or "_" in word:
        return word
    digits = f"{value:f}" if value else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _unpadded(
    words: dict[str, list[str]], given: dict[str, Source], options: ReadOptions, padded: bool
) -> dict[str, list[str]]:
    """With a blank for the ignored label."""
    if "" in words.get("labels", ()):
        raise ValueError(f"{given['labels'].name} has a row with no label")
    ignore = str(options.get("ignore_label"))
    sides = [name for name in words if padded or name == "labels"]
    words = words | {name: ["" if x == ignore else x for x in words[name]] for name in sides}
    if not any(words.get("labels", "?")):
        raise ValueError(f"every label in {given['labels'].name} is the ignored label")
    return words


def _shifted(words: dict[str, list[str]], options: ReadOptions) -> list[str]:
    """The sides that count from 1 while another counts from 0."""
    if options.get("label_base") != 1 or not any("0" in side for side in words.values()):
        return []
    return [name for name, side in words.items() if "0" not in side]


def counted_on(side: list[str], step: int) -> list[str]:
    return [str(int(x) + step) if x.isdecimal() else x for x in side]


def _about_padding(given: dict[str, Source], words: dict[str, list[str]]) -> tuple[str, ...]:
    """A truth of -100 or -1 that the model never answers is more likely padding than an error."""
    truth = "labels" if "labels" in words else "reference"
    unanswered = set(words.get(truth, ())) - set(words.get("model", words.get("reference", ())))
    if "-100" in unanswered:
        name = given[truth].name
        raise ValueError(f"{name} has label -100; to leave it out, give --ignore-label -100")
    if "-1" not in unanswered:
        return ()
    return (
        f"{given[truth].name} has label -1, which the model never answers, so those rows count "
        "as errors; if they are padding, give --ignore-label -1",
    )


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
