"""What a column's title says: its role, and when two titles mean the same class."""

import fnmatch
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from jaxreject.policies._logs import ROLES, check_roles

_LABEL = re.compile(
    r"((true|gold|actual)_?)?(labels?|targets?|class)(_?(id|name|true))?|y|y_?true|truth|ground_?truth"
)
_PREDICTION = re.compile(r"(y_?)?pred(icted|iction)?s?(_?(label|class))?")
_INDEX = re.compile(r"|#|index|idx|row|unnamed:_\d+|__index_level_\d+__")
_NUMBER = re.compile(r"-?\d+(\.0)?")
_ID = re.compile(r"(.*_)?(id|uid|uuid)|file_?(name|path)")
_OUTPUT = re.compile(r"(p|probs?|proba|probability|logits?|score)(_.+|\d+)")
_OF_CLASS = re.compile(
    r"(\.?pred|p|probs?|proba|probability|logits?|score|class)(_class)?"
    r"([_.](?P<word>.+)|(?P<number>\d+)|\((\w+_?=_?)?(?P<bracket>.+)\))"
)
_CONFIDENCE = re.compile(r"(.*[_.])?(confidence|conf|certainty|(max|top1?)_?(prob\w*|score))s?")
_PLAIN_SCORE = re.compile(r"(score|prob|proba|probability|log_?prob)s?")
_CORRECT = re.compile(r"(.*[_.])?(correct|correctness)")
_GRADE = re.compile(
    r"(.*[_.])?(right|wrong|incorrect|error|em|match(es|ed)?|graded?|pass(ed)?|success|solved"
    r"|hit|ok|acc|accuracy|accurate)(@?\d+)?"
)
_ANSWER = re.compile(r"(.*[_.])?(pred(icted|iction)?s?(_?(label|class))?|answers?)")
_SUMMARY = re.compile(r"(.*_)?(loss|confidence|conf|entropy|margin|uncertainty|weight|max_prob)")
_BY_TITLE = ("confidence", "prediction", "correct")


def folded(name: str) -> str:
    """A name without its letter case, spacing or way of writing accents."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(re.sub(r"\s+", "_", name.strip().casefold())))


def is_label(name: str) -> bool:
    return _matches(_LABEL, name)


def is_prediction(name: str) -> bool:
    return _matches(_PREDICTION, name)


def is_answer(name: str) -> bool:
    """A prediction under any model's prefix."""
    return is_prediction(name) or _matches(_ANSWER, name)


def is_confidence(name: str) -> bool:
    return _matches(_CONFIDENCE, name)


def may_be_confidence(name: str) -> bool:
    """A title that names no class, as that of a top-1 log's score does not."""
    return is_confidence(name) or _matches(_PLAIN_SCORE, name)


def is_correctness(name: str) -> bool:
    return _matches(_CORRECT, name)


def may_be_correctness(name: str) -> bool:
    """A title that may grade the model's answer, but may also be a true label's."""
    return is_correctness(name) or _matches(_GRADE, name)


def is_id(name: str) -> bool:
    camel = re.sub(r"(?<=[a-z])(Id|ID)$", "_id", name)
    return _matches(_ID, camel) and not is_label(camel)


def is_index(name: str) -> bool:
    return _matches(_INDEX, name) and not is_id(name)


def odd_one_out(titles: Sequence[str]) -> str | None:
    """A title that does not look like one of the classes beside it."""
    marked = [x for x in titles if _matches(_OUTPUT, x)]
    odd = [x for x in titles if x not in marked and (len(marked) > 1 or _matches(_SUMMARY, x))]
    return odd[0] if odd and len(titles) > 1 else None


def class_in(title: str) -> str | None:
    """The class that a title such as .pred_0, prob_cat or P(y=1) names after its prefix."""
    match = _OF_CLASS.fullmatch(folded(title))
    return match and (match["word"] or match["number"] or match["bracket"])


def names_class(title: str, name: str) -> bool:
    """Whether a lone column, such as spam or prob_spam, is titled after this class."""
    title, name = folded(title), folded(name)
    first, _, rest = title.partition("_")
    return name in (title, class_in(title)) or (name == rest and first not in ("no", "not", "non"))


def classes(titles: Sequence[str]) -> tuple[str, ...]:
    """Titles less the words they share: p_cat, p_dog give cat, dog; and p0, p1 give 0, 1."""
    if len(titles) < 2 or all(_NUMBER.fullmatch(x) for x in titles):
        return tuple(titles)
    start = _shared_start(titles).rstrip("0123456789")
    if not all(x[len(start) :].isdigit() for x in titles):
        start = re.sub(r"[^\W_]+$", "", start)
    end = re.sub(r"^[^\W_]+", "", _shared_start([x[len(start) :][::-1] for x in titles])[::-1])
    return tuple(x[len(start) : len(x) - len(end)] for x in titles)


def keys(titles: Sequence[str]) -> list[str]:
    """What classes are matched by: their folded names, unless only case tells them apart."""
    short = list(map(str, numbers(titles) or classes(titles)))
    simple = list(map(folded, short))
    return simple if len(set(simple)) == len(simple) else short


def find(wanted: Iterable[str], titles: Sequence[str]) -> np.ndarray:
    """Where each name stands among the titles, or -1. Letter case counts only if it must."""
    exact = {x: i for spelling in (classes(titles), titles) for i, x in enumerate(spelling)}
    loose = {folded(x): i for x, i in exact.items()}
    loose = loose if len(set(loose.values())) == len(titles) else {}
    return np.array([exact.get(x, loose.get(folded(x), -1)) for x in wanted], np.int64)


def numbers(titles: Sequence[str] | None) -> list[int] | None:
    """The classes' own numbers, if that is what their titles are."""
    short = [{"false": "0", "true": "1"}.get(folded(x), x) for x in classes(titles or ())]
    return (
        [int(x.partition(".")[0]) for x in short]
        if short and all(map(_NUMBER.fullmatch, short))
        else None
    )


def shared_prefix(titles: Sequence[str]) -> str:
    """The whole words that several titles start with."""
    return re.sub(r"[^\W_]+$", "", _shared_start(titles)) if len(titles) > 1 else ""


def _shared_start(texts: Sequence[str]) -> str:
    letters = itertools.takewhile(lambda x: len(set(x)) == 1, zip(*texts, strict=False))
    return "".join(x[0] for x in letters)


def stated_roles(key: str | None, titles: Sequence[str], name: str) -> dict[str, str] | None:
    """The columns of a key such as confidence=A,correct=B, by role."""
    if key is None or key in titles:
        return None
    parts = [part.partition("=") for part in key.split(",")]
    if not any(equals and (role.strip() in ROLES or x in titles) for role, equals, x in parts):
        return None
    columns = {role.strip(): x if equals else role for role, equals, x in parts}
    if len(columns) < len(parts):
        raise ValueError(f"{name}:{key} gives one role twice")
    check_roles(columns, name)
    return columns


def titled_roles(key: str | None, titles: Sequence[str]) -> dict[str, str]:
    """The columns titled as roles, among those that the key picks and after its prefix."""
    prefix = ""
    if key is not None:
        parts = [key] if key in titles else key.split(",")
        titles = [x for x in titles if any(x == y or fnmatch.fnmatchcase(x, y) for y in parts)]
        prefix = key[:-1] if key.endswith("*") else shared_prefix(titles)
    bare = [re.sub(r"^[\W_]+", "", folded(x.removeprefix(prefix))) for x in titles]
    return {role: titles[bare.index(role)] for role in _BY_TITLE if bare.count(role) == 1}


def in_key(key: str | None) -> set[str]:
    """Every title that the key could name."""
    parts = (key or "").split(",")
    return {key or "", *parts, *(x.partition("=")[2] for x in parts)} - {""}
