"""The stages that a user names, checked before any file is read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxreject.cascades._problem import MOST_STAGES
from jaxreject.workflow._inputs.options import ReadOptions, check

ABSTAIN = "abstain"
_DEAREST = 1e30  # sums of prices must fit in float32


class Offer(NamedTuple):
    """A model, the price of a call, and its outputs or log."""

    name: str
    price: float
    given: Any


def priced(stage: Any, abstains: bool) -> list[Offer]:
    entries = _entries(stage, "NAME PRICE SOURCE")
    offers = [Offer(name, price(f"the price of {name}", x), given) for name, x, given in entries]
    if len(offers) + abstains > MOST_STAGES:
        raise ValueError(
            f"{len(offers) + abstains} stages are more than the limit of {MOST_STAGES}; leave "
            "some out"
        )
    if not offers or len(offers) + abstains < 2:
        raise ValueError("a cascade needs two stages, or one and --abstain; give --stage again")
    if abstains and ABSTAIN in (x.name for x in offers):
        raise ValueError(f"with --abstain, no stage can be named {ABSTAIN}; rename it")
    return offers


def named(stage: Any, known: Sequence[str]) -> dict[str, Any]:
    """New outputs of some of the `known` stages."""
    found = {name: given for name, given in _entries(stage, "NAME SOURCE") if given is not None}
    if unknown := [x for x in found if x not in known]:
        raise ValueError(f"the cascade has no model {unknown[0]!r}; it has {', '.join(known)}")
    return found


def price(what: str, given: Any) -> float:
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.nan
    if not 0 <= value <= _DEAREST:
        raise ValueError(f"{what} must be a plain number from 0 to {_DEAREST:g}, not {given!r:.40}")
    return value


def check_options(options: ReadOptions) -> None:
    check(options)
    for name in ("reference_kind", "reference_classes"):
        if options.get(name) is not None:
            raise ValueError(f"a cascade has no reference; leave out {name}")


def _entries(stage: Any, form: str) -> list[tuple[Any, ...]]:
    size = len(form.split())
    if isinstance(stage, Mapping):
        stage = [
            (name, *x) if size > 2 and isinstance(x, list | tuple) else (name, x)
            for name, x in stage.items()
        ]
    listed = isinstance(stage, list | tuple)
    if not listed or not all(isinstance(x, list | tuple) and len(x) == size for x in stage):
        raise ValueError(f"give the stages as a list of ({', '.join(form.lower().split())})")
    names = [x[0] for x in stage]
    for name in names:
        if not isinstance(name, str) or not name.strip() or "+" in name:
            raise ValueError(f"a stage's name must be text, without a +, not {name!r:.40}")
    if len(set(names)) < len(names):
        twice = next(x for x in names if names.count(x) > 1)
        raise ValueError(f"two stages are named {twice!r}; give each a name of its own")
    return [tuple(x) for x in stage]
