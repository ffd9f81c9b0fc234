"""Labels and logged predictions in one numbering, so that equal answers get equal numbers."""

import decimal
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject._core.groups import Groups
from jaxreject.policies._logs import GRADES, is_blank, is_missing
from jaxreject.workflow._formats.arrays import in_memory
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.classes import IGNORED, label_indices
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source
from jaxreject.workflow._inputs.spec import ReadOptions, Spec, is_model


class Vocabulary(NamedTuple):
    """Either a number of `classes` with their `titles`, or each answer's number in `words`."""

    classes: int | None = None
    titles: Sequence[str] = ()
    words: dict[str, int] | None = None
    base: int = 0  # what to add to a number to count it as the labels do
    column_class: int = 1

    def names(self) -> dict[int, str]:
        if self.classes is None:
            words = {x: word for word, x in (self.words or {}).items() if word}
            return dict(zip(words, counted_on([*words.values()], self.base), strict=True))
        own = names.numbers(self.titles) if len(self.titles) == self.classes else []
        if own is None:
            return dict(enumerate(names.classes(self.titles)))
        counted = own if own and not self.base else range(self.base, self.base + self.classes)
        return dict(enumerate(map(str, counted)))

    def as_text(self, numbers: np.ndarray) -> np.ndarray:
        """Blank for no answer."""
        known, (distinct, inverse) = self.names(), np.unique(numbers, return_inverse=True)
        return np.array([known.get(x, "") for x in distinct.tolist()], object)[inverse]

    def number(self, text: str) -> int | None:
        """Of the class with this name, or else with this number."""
        numbers = {str(x + self.base): x for x in range(self.classes or 0)}
        if self.classes == 2 and len(self.titles) == 1 and names.names_class(self.titles[0], text):
            numbers[spelling(text)] = self.column_class
        numbers |= {spelling(name): x for x, name in self.names().items()}
        return numbers.get(spelling(text))


class Numbered(NamedTuple):
    """By input: a number for each row, and -1 for an ignored label or a blank prediction."""

    numbers: dict[str, np.ndarray]
    keep: Any  # the rows whose truth is not the ignored label
    vocabulary: Vocabulary
    bases: dict[str, int | None]  # what each log's predictions were counted from
    unsure_base: bool  # nothing says that the labels count from 0
    warnings: tuple[str, ...] = ()


def number(
    sources: dict[str, Source],
    anchor: Source,
    classes: Source | None,
    options: ReadOptions,
    spec: Spec | None,
    graded: bool,
) -> Numbered:
    """Number the labels and the logs, by the `classes` of a distribution if there is one.

    For a rejector, a prediction that is the ignored label is blank; for a cascade it is wrong.
    """
    given = {
        name: x
        for name, x in sources.items()
        if name == "labels" or (is_model(name) and x.log and "prediction" in x.log.values)
    }
    ignore, base = options.get("ignore_label"), options.get("label_base")
    padding, router = (
        ignore if "model" in sources else None,
        spec if spec and spec.is_cascade else None,
    )
    bases: dict[str, Any] = dict.fromkeys(given, base)
    if router:
        # Answers that the cascade was not fitted on are only passed on, or set against the labels.
        fitted = {name: x for name, x in router.models.items() if "prediction" in x.roles}
        given = {name: x for name, x in given.items() if graded or name in fitted}
        bases = {name: fitted[name].label_base if name in fitted else base for name in given}
    if classes:
        numbered = _by_class(given, classes, ignore, padding, bases, base)
    else:
        if labels := given.get("labels"):
            labels.check_one_a_row(anchor)
        numbered = _by_spelling(given, options, padding, bases, router)

    keep, log = np.ones(anchor.rows, bool), anchor.log
    if "labels" in given:
        keep = numbered.numbers["labels"] != IGNORED
    elif "reference" in given and not (log and log.values.keys() & set(GRADES)):
        keep = ~_is_ignored(given["reference"], ignore)
        if not keep.any():
            raise ValueError(f"every answer in {given['reference'].name} is the ignored label")
    return numbered._replace(keep=keep, unsure_base=numbered.unsure_base and router is None)


def _by_class(
    given: dict[str, Source],
    classes: Source,
    ignore: int | None,
    padding: int | None,
    bases: dict[str, int | None],
    base: int | None,
) -> Numbered:
    numbers, counted_from, sure = {}, {}, True
    if "labels" in given:
        numbers["labels"], sure = label_indices(given["labels"], classes, ignore, base)
    ignored = numbers.get("labels", np.zeros(classes.rows)) == IGNORED
    for name, log in ((name, x) for name, x in given.items() if name != "labels"):
        values = _predictions(log)
        blank = is_blank(values) | ignored | _is_ignored(log, padding)
        filled = in_memory(log.name, np.where(blank, values[blank.argmin()], values))
        numbers[name] = np.full(values.size, -1, np.int32)
        if not blank.all():
            column = Source.of(filled, lines=log.lines, origin=log.origin)
            counted_from[name] = None if "0" in spellings(values[~blank])[0] else bases[name]
            indices = label_indices(column, classes, None, counted_from[name])[0]
            numbers[name][~blank] = indices[~blank]
    titles = classes.titles or ()
    vocabulary = Vocabulary(classes.classes, titles, None, base or 0, classes.column_class)
    return Numbered(numbers, None, vocabulary, counted_from, not sure)


def _by_spelling(
    given: dict[str, Source],
    options: ReadOptions,
    padding: int | None,
    bases: dict[str, int | None],
    router: Spec | None,
) -> Numbered:
    """With no list of classes, any answer may occur: a word, a number or a sentence."""
    spelled = {name: spellings(_predictions(x)) for name, x in given.items()}
    if "" in spelled.get("labels", [()])[0]:
        raise ValueError(f"{given['labels'].name} has a row with no label")
    words = {}
    for name, (distinct, _) in spelled.items():
        ignored = options.get("ignore_label") if name == "labels" else padding
        words[name] = ["" if ignored is not None and x == str(ignored) else x for x in distinct]
    if not any(words.get("labels", "?")):
        raise ValueError(f"every label in {given['labels'].name} is the ignored label")

    # At fit, the sides that count from 1 are those without a 0, if another side has one.
    shifted = [name for name in words if bases[name] == 1]
    if router is None:
        from_zero = {name for name, side in words.items() if "0" in side}
        shifted = [name for name in shifted if from_zero and name not in from_zero]
    elif "labels" in given and (
        options.get("classes") is not None or (options.get("label_base") or 0) != router.label_base
    ):
        raise ValueError(
            "this cascade has no list of classes, so give the labels as route gives its "
            "predictions, without --classes or --label-base"
        )
    words |= {name: counted_on(words[name], -1) for name in shifted}
    every = sorted({x for side in words.values() for x in side} - {""})
    counted = bool(every) and all(x.isdecimal() and len(x) < 7 for x in every)
    if router is None:
        _check_shared(given, {name: set(x) - {""} for name, x in words.items()})
        position = {x: int(x) if counted else i for i, x in enumerate(every)}
        base = int("labels" in shifted if "labels" in given else bool(shifted))
    else:
        start, base = max(router.answers.values(), default=-1) + 1, router.label_base
        position = {x: start + i for i, x in enumerate(every)} | router.answers
    position[""] = -1
    numbers = {
        name: np.array([position[x] for x in words[name]], np.int32)[inverse]
        for name, (_, inverse) in spelled.items()
    }
    return Numbered(
        numbers,
        None,
        Vocabulary(words=position, base=base),
        dict.fromkeys(shifted, 1),
        counted and "labels" in given and options.get("label_base") is None,
        _about_padding(given, words),
    )


def _about_padding(given: dict[str, Source], words: dict[str, list[str]]) -> tuple[str, ...]:
    """A truth of -100 or -1 that the model never answers is more likely padding than an error."""
    truth = "labels" if "labels" in words else "reference"
    unanswered = set(words.get(truth, ())) - set(
        next((x for name, x in words.items() if is_model(name)), ())
    )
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


def _is_ignored(log: Source, ignore: int | None) -> np.ndarray:
    if ignore is None:
        return np.zeros(log.rows, bool)
    words, inverse = spellings(_predictions(log))
    return np.array([x == str(ignore) for x in words])[inverse]


def _predictions(source: Source) -> np.ndarray:
    return source.whole().ravel() if source.log is None else source.log.values["prediction"]


def as_text(log: Source, step: int) -> np.ndarray:
    """Words as they were written, and numbers moved by `step`."""
    values = _predictions(log)
    if values.dtype == object and not step:
        return values
    spelled, inverse = spellings(values)
    return np.array(counted_on(spelled, step), object)[inverse]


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


def counted_on(side: list[str], step: int) -> list[str]:
    return [str(int(x) + step) if x.isdecimal() else x for x in side]


def groups_by_text(values: Any) -> Groups:
    """By their text, whatever its type: 7, 7.0 and "7" are one group. A blank is none."""
    values = np.asarray(values)
    if values.dtype == object:
        values = np.array(["" if is_missing(x) else str(x) for x in values.tolist()], object)
        position: dict[str, int] = {}
        inverse = np.array([position.setdefault(x, len(position)) for x in values], int)
        return Groups.of(list(map(_group_name, position)), inverse)
    distinct, inverse = np.unique(values, return_inverse=True)
    texts = np.where(distinct != distinct, "", distinct.astype(str))
    return Groups.of(list(map(_group_name, texts.tolist())), inverse)


def _group_name(text: str) -> str:
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", text.strip())
    return text.capitalize() if text.lower() in ("true", "false") else text


def groups_by_answer(values: np.ndarray) -> Groups:
    """By answer, whatever its letter case and spacing."""
    return Groups.of(*spellings(values))
