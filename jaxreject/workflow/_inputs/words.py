"""Numbering answers by their spelling. With no list of classes, any may occur: even a sentence."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from jaxreject._core.spelling import spelling, written
from jaxreject.workflow._inputs import names
from jaxreject.workflow._inputs.answers import (
    Numbered,
    Sides,
    Vocabulary,
    counted_on,
    is_count,
    is_number,
    raw_answers,
)
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source
from jaxreject.workflow._inputs.spec import is_model

_MOST_DIGITS = 6  # of an answer that serves as its own number


class Spelled(NamedTuple):
    """One side's answers in a standard spelling, in which a blank or ignored one is empty."""

    source: Source
    words: list[str]  # one for each answer that differs as it is written
    inverse: np.ndarray  # each row's place among those
    is_numeric: bool


def spell(
    sides: Sides,
    anchor: Source,
    texts: Collection[str] = (),
    by_value: bool = False,
    beside_numbers: bool = False,
) -> dict[str, Spelled]:
    """A side that holds only numbers goes by their values, unless it is among the `texts`.

    With `by_value`, every number does. `beside_numbers` says that a numeric side is not at hand.
    """
    if "labels" in sides.sources:
        sides.sources["labels"].check_one_a_row(anchor)
    as_written, numeric = {}, set()
    for name, source in sides.sources.items():
        answers = raw_answers(source)
        as_written[name] = written(answers)
        is_text = name in texts and answers.dtype == object
        if not is_text and all(map(is_number, as_written[name][0])):
            numeric.add(name)
    beside_numbers = beside_numbers or bool(numeric)

    spelled = {}
    for name, (distinct, inverse) in as_written.items():
        source = sides.sources[name]
        words = [_word(text, by_value or name in numeric, beside_numbers) for text in distinct]
        if name == "labels":
            words = _label_words(source, words, sides.ignored_label)
        else:
            words = _without(words, sides.padding)
        spelled[name] = Spelled(source, words, inverse, is_numeric=name in numeric)
    _check_padding(spelled)
    return spelled


def _word(text: str, by_value: bool, beside_numbers: bool) -> str:
    """Text stays text, unless it is a plain number that is set against a column of numbers."""
    word = names.folded(text)
    is_plain_number = beside_numbers and is_number(text) and "e" not in word
    if by_value or is_plain_number or word in ("true", "false"):
        return spelling(text)
    return word


def _label_words(labels: Source, words: list[str], ignored: int | None) -> list[str]:
    words = _without(words, ignored)
    if not any(words):
        raise ValueError(f"every label in {labels.name} is the ignored label")
    return words


def _without(words: list[str], ignored: int | None) -> list[str]:
    if ignored is None:
        return words
    return ["" if word == str(ignored) else word for word in words]


def _check_padding(spelled: dict[str, Spelled]) -> None:
    """A truth of -100 or -1 that the model never answers is more likely padding than an error."""
    truth = spelled.get("labels", spelled.get("reference"))
    if truth is None:
        return
    answered = next((side.words for name, side in spelled.items() if is_model(name)), [])
    for word in ("-100", "-1"):
        if word in truth.words and word not in answered:
            raise ValueError(
                f"{truth.source.name} has label {word}, which the model never answers; to leave it "
                f"out, give --ignore-label {word}, or to count it as an error, --other-label={word}"
            )


def without_zero(spelled: dict[str, Spelled]) -> list[str]:
    """The sides that --label-base 1 is about: those without a 0, if another side has one."""
    lacking = [name for name, side in spelled.items() if "0" not in side.words]
    return lacking if len(lacking) < len(spelled) else []


def numbered_afresh(
    spelled: dict[str, Spelled], from_one: Collection[str], label_base: int | None
) -> Numbered:
    """Answers that are all counts keep their values, and others go by the alphabet."""
    spelled = _from_zero(spelled, from_one)
    _check_shared(list(spelled.values()))
    every = _distinct(spelled)
    if _are_counts(every):
        numbers = {word: int(word) for word in every}
    else:
        numbers = {word: i for i, word in enumerate(every)}
    # Answers are shown as the labels count them.
    shown_from_one = "labels" in from_one if "labels" in spelled else bool(from_one)
    vocabulary = Vocabulary(words=numbers | {"": -1}, base=int(shown_from_one))
    return _numbered(spelled, from_one, vocabulary, label_base)


def numbered_as(
    spelled: dict[str, Spelled],
    from_one: Collection[str],
    label_base: int | None,
    saved: Mapping[str, int],
    saved_base: int,
) -> Numbered:
    """Answers keep their `saved` numbers, and new ones come after those."""
    spelled = _from_zero(spelled, from_one)
    start = max(saved.values(), default=-1) + 1
    numbers = {word: start + i for i, word in enumerate(_distinct(spelled))}
    vocabulary = Vocabulary(words={**numbers, **saved, "": -1}, base=saved_base)
    return _numbered(spelled, from_one, vocabulary, label_base)


def _numbered(
    spelled: dict[str, Spelled],
    from_one: Collection[str],
    vocabulary: Vocabulary,
    label_base: int | None,
) -> Numbered:
    assert vocabulary.words is not None
    numbers = {}
    for name, side in spelled.items():
        distinct = np.array([vocabulary.words[word] for word in side.words], np.int32)
        numbers[name] = distinct[side.inverse]
    is_unsaid = "labels" in spelled and label_base is None
    return Numbered(
        numbers=numbers,
        vocabulary=vocabulary,
        bases=dict.fromkeys(from_one, 1),
        unsure_base=is_unsaid and _are_counts(_distinct(spelled)),
    )


def _from_zero(spelled: dict[str, Spelled], from_one: Collection[str]) -> dict[str, Spelled]:
    moved = dict(spelled)
    for name in from_one:
        words = [counted_on(word, -1) for word in spelled[name].words]
        moved[name] = spelled[name]._replace(words=words)
    return moved


def _distinct(spelled: dict[str, Spelled]) -> list[str]:
    return sorted({word for side in spelled.values() for word in side.words} - {""})


def _are_counts(words: list[str]) -> bool:
    return bool(words) and all(is_count(word) and len(word) <= _MOST_DIGITS for word in words)


def _check_shared(sides: list[Spelled]) -> None:
    """Names on one side and numbers on the other would count every answer as wrong."""
    for other in sides[1:]:
        first = sides[0]
        one, two = set(first.words) - {""}, set(other.words) - {""}
        if not one or not two or one & two:
            continue
        are_unlike = all(map(str.isdecimal, one)) != all(map(str.isdecimal, two))
        if are_unlike or first.source.rows >= ENOUGH_ROWS:
            raise ValueError(
                f"{first.source.name} and {other.source.name} share no answer (they have "
                f"{min(one)!r:.30} and {min(two)!r:.30}); if one gives classes by number, name "
                "them with --classes A,B,..."
            )
