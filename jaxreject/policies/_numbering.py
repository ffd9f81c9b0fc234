"""Labels and a log's predictions, as the numbers of their classes."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks, logs, spelling
from jaxreject._core.logs import Values

Labels = ArrayLike | Sequence[object]
OtherLabels = str | int | Sequence[str | int] | None
_OTHER = -2  # the number of a label that is in no class; -1 is for none
AS_A_LOG = "for regression or several labels a row, give a prediction log, dict(score=A, loss=B)"
_MOST_NUMBERED = 2**24  # classes of a log; float32 holds each of their numbers


class Answers(NamedTuple):
    """The labels and the logs' predictions, by their inputs' names, from 0 and with -1 for none."""

    numbers: dict[str, Values]
    names: dict[int, str]
    is_broken: Values | bool = False


def other_labels(given: OtherLabels, labels: Values | None, classes: int | None) -> tuple[str, ...]:
    """In a standard spelling."""
    if given is None:
        return ()
    if labels is None:
        raise ValueError("other_label goes with labels; give both")
    words = tuple(spelling.spelling(str(label)) for label in np.ravel(given).tolist())
    for word in words:
        if word.isdecimal() and int(word) < (classes or 0):
            raise ValueError(f"other_label is {word}, but that is one of the {classes} classes")
    return words


def with_labels(
    labels: Values | None,
    is_unlabelled: Values | bool,
    other_label: tuple[str, ...],
    said: dict[str, Values],
    classes: int | None,
    absent: Values | bool,
) -> Answers:
    """The labels join what the logs `said`. A row without one gets -1, whatever it holds."""
    if labels is None or (is_unlabelled is False and not other_label):
        return _numbered(said if labels is None else said | {"labels": labels}, classes, absent)
    xp = checks.namespace(labels, is_unlabelled, absent)
    is_other = _is_among(labels, other_label)
    is_unread = is_unlabelled | is_other | absent
    if xp is not np:
        said = said | {"labels": xp.where(is_unread, 0, checks.array("labels", labels))}
    elif not is_unread.all():  # a labelled row's stands in, which adds no answer of its own
        stand_in = np.where(is_unread, is_unread.argmin(), np.arange(labels.size))
        said = said | {"labels": _as_numbers_if_they_are(labels[stand_in], classes)}
    answers = _numbered(said, classes, absent)
    xp = checks.namespace(is_unread, answers.numbers.get("labels"))  # under jit, even constants
    numbers = xp.where(is_other, _OTHER, answers.numbers.get("labels", -1))
    numbers = xp.where(is_unlabelled, -1, numbers).astype(np.int32)
    return answers._replace(numbers=answers.numbers | {"labels": numbers})


def _is_among(labels: Values, words: tuple[str, ...]) -> Values:
    if checks.is_readable(labels):
        spelled, inverse = spelling.spellings(labels)
        return np.isin(spelled, words)[inverse]
    numbers = [int(word) for word in words if word.removeprefix("-").isdecimal()]
    return cast(Values, jnp.isin(labels, np.array(numbers)))


def _as_numbers_if_they_are(labels: np.ndarray, classes: int | None) -> np.ndarray:
    """Class numbers become text in an array that also holds a word for the other rows."""
    if classes is None or not logs.is_text(labels):
        return labels
    texts = labels.astype(str)
    return texts.astype(int) if np.char.isdecimal(texts).all() else labels


def _numbered(said: dict[str, Values], classes: int | None, absent: Values | bool) -> Answers:
    """By their own numbers if there are `classes`, or if they are traced. Else any equal match."""
    if classes is None and said and checks.is_readable(list(said.values())):
        said, names = _by_equality(said)
    else:
        names = {}
    numbers = {}
    is_broken: Values | bool = False
    for name, answers in said.items():
        numbers[name], is_wrong = _as_classes(name, answers, classes, absent)
        is_broken = is_broken | is_wrong
    return Answers(numbers=numbers, names=names, is_broken=is_broken)


def _by_equality(said: dict[str, Values]) -> tuple[dict[str, Values], dict[int, str]]:
    """Numbers for answers of any sort, with NaN for a blank; and the answer of each number."""
    if len(set(map(logs.is_text, said.values()))) > 1:
        raise ValueError("give the labels and the predictions all as text, or all as numbers")
    every = np.stack(list(said.values()))
    is_blank = logs.is_blank(every)
    distinct, inverse = np.unique(every[~is_blank], return_inverse=True)
    number = np.arange(distinct.size)
    if not logs.is_text(every) and _is_class(distinct * 1, _MOST_NUMBERED).all():
        number = distinct.astype(int)  # which a miss rate or a class's name may refer to
    numbers = np.full(every.shape, np.nan)
    numbers[~is_blank] = number[inverse]
    names = distinct.tolist() if logs.is_text(every) else spelling.spellings(distinct)[0]
    return dict(zip(said, numbers, strict=True)), dict(zip(number.tolist(), names, strict=True))


def _as_classes(
    name: str, answers: Values, classes: int | None, absent: Values | bool
) -> tuple[Values, Values]:
    """Whole numbers, with -1 for a blank prediction; and whether any that is traced is wrong."""
    if logs.is_text(answers):
        raise ValueError(f"{name} must give classes by number from 0, not as text")
    is_blank = name != "labels" and logs.is_blank(answers)
    unread = is_blank | absent
    last = "" if classes is None else f" to {classes - 1}"
    checked = checks.values(
        name if name == "labels" else f"{name}'s prediction",
        checks.namespace(answers, unread).where(unread, 0, answers * 1),
        lambda values: _is_class(values, classes or _MOST_NUMBERED),
        f"whole numbers from 0{last} (give padding a weight of 0, mark the rows that have a "
        f"label as labelled, and give one that is in no class as other_label; {AS_A_LOG})",
    )
    numbers = checks.on_host(checked)
    is_wrong = numbers != numbers  # a wrong traced value has become NaN
    xp = np if checks.is_readable([numbers, is_blank]) else jnp
    return xp.where(is_blank | is_wrong, -1, numbers).astype(np.int32), is_wrong.any()


def _is_class(values: Values, classes: int) -> Values:
    return (values >= 0) & (values < classes) & (values % 1 == 0)
