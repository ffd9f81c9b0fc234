"""How the answers are numbered: which sides are text, and which count from 1."""

from typing import Literal, NamedTuple

from jaxreject.workflow._inputs import answers, words
from jaxreject.workflow._inputs.answers import Numbered, Sides
from jaxreject.workflow._inputs.lineup import Lineup
from jaxreject.workflow._inputs.spec import is_model


class Numbering(NamedTuple):
    numbered: Numbered
    texts: list[str]  # the sides whose answers are text, even where a batch holds only numbers
    bases: dict[str, Literal[0, 1]]  # what each side of a rejector counts from


def settle(sides: Sides, lineup: Lineup, label_base: int | None) -> Numbering:
    logs = filter(is_model, sides.sources)
    texts = {name for name in logs if answers.raw_answers(sides.sources[name]).dtype == object}
    if lineup.classes:
        bases = dict.fromkeys(sides.sources, label_base)
        numbered = answers.by_class(sides, lineup.classes, label_base, bases)
    else:
        spelled = words.spell(sides, lineup.anchor)
        from_one = words.without_zero(spelled) if label_base else []
        numbered = words.numbered_afresh(spelled, from_one, label_base)
        # A text file's fractions are held as they were written, but match by value. A rejector's
        # file has only this list to say how its model's are held.
        texts &= {"model"}
        texts |= {name for name, side in spelled.items() if not side.is_numeric}
    return Numbering(
        numbered=numbered,
        texts=sorted(texts),
        bases=_bases(lineup, numbered) if label_base else {},
    )


def _bases(lineup: Lineup, numbered: Numbered) -> dict[str, Literal[0, 1]]:
    """A cascade keeps them with its stages. Without labels, they are not settled yet."""
    if "model" not in lineup.sources or "labels" not in lineup.sources:
        return {}
    sides = ["labels", *filter(is_model, lineup.sources)]
    return {name: 1 if numbered.bases.get(name) else 0 for name in sides}
