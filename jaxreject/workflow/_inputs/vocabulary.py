"""Between the numbers that classes are given, and the names that a user knows them by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreject.workflow._inputs import answers, names
from jaxreject.workflow._inputs.options import ReadOptions
from jaxreject.workflow._inputs.source import Source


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
            return dict(zip(words, answers.counted_on([*words.values()], self.base), strict=True))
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
        found = {str(x + self.base): x for x in range(self.classes or 0)}
        if self.classes == 2 and len(self.titles) == 1 and names.names_class(self.titles[0], text):
            found[answers.spelling(text)] = self.column_class
        found |= {answers.spelling(name): x for x, name in self.names().items()}
        return found.get(answers.spelling(text))


def of(known: Source | None, numbered: answers.Numbered, options: ReadOptions) -> Vocabulary:
    if known:
        base = options.get("label_base") or 0
        return Vocabulary(known.classes, known.titles or (), None, base, known.column_class)
    shifted = numbered.bases or {}
    base = "labels" in shifted if "labels" in numbered.numbers else bool(shifted)
    return Vocabulary(words=numbered.words, base=int(base))
