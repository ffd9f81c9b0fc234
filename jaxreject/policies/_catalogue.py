"""Every score that has a name. Flags, tables, plots and saved files follow from this.

A new score is one function and one entry. The command's help lists them, so the functions are given
by name, and they and JAX are imported only when called.
"""

import inspect
from collections.abc import Callable, Set
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike

# A name; or a function of the logits, or of the reference and the logits.
Score = str | Callable[["Array"], "ArrayLike"] | Callable[["Array", "Array"], "ArrayLike"]

OWN = "own"  # the name of a user's function that has no other

# What a score can need, and what to say when it is missing. A `Frontend` spells the options.
NEEDS = {
    "logits": "a value for every class, which a prediction log lacks",
    "raw logits": "the model's own logits, with a column for each class",
    "three classes": "three classes or more; with two it is constant",
    "confidence": "a prediction log with a confidence, as `confidence=COLUMN`",
    "score": "a prediction log with a score, as `score=COLUMN`",
    "reference": "a reference with a value for every class; give `reference`",
    "costs": "a matrix of costs; give `costs`",
    "losses": "to know when the model is wrong; give `labels` or `reference`, or name a log's "
    "columns, as `confidence=A,correct=B`",
    "more to learn from": "a reference or features; give `reference` or `features`",
    "two predictions": "a reference, and the prediction of each model; give `reference`",
}


class Entry(NamedTuple):
    """A score: a `function` of the package, and the inputs that it `takes`, in order.

    `_scoring._named_score` says what each input is. A score that learns has a function that says,
    from some examples, what it is `trained_on`.
    """

    function: str
    takes: tuple[str, ...]
    needs: tuple[str, ...]
    trained_on: str | None = None
    needs_to_fit: tuple[str, ...] = ()

    def lacks(self, at_hand: Set[str], fitting: bool = True) -> str | None:
        """What this score needs and cannot have, if anything."""
        needs = (*self.needs, *self.needs_to_fit) if fitting else self.needs
        return next((NEEDS[x] for x in needs if x not in at_hand), None)

    def uses_reference(self, has_reference: bool) -> bool:
        return "reference" in self.takes or ("belief" in self.takes and has_reference)


_LOGITS, _BOTH = ("logits",), ("reference", "logits")
_LEARNED = "policies._learned:score", ("logits", "logged", "features", "costs", "learned"), ()
# The first that applies is the baseline, and of two that rank alike the earlier is shown.
CATALOGUE = {
    "expected_cost": Entry(
        "policies._scoring:least_cost", ("logits", "costs"), ("logits", "costs")
    ),
    "least_confidence": Entry("scores:least_confidence", _LOGITS, _LOGITS),
    "confidence": Entry("policies._scoring:own_score", ("logged",), ("confidence",)),
    "score": Entry("policies._scoring:own_score", ("logged",), ("score",)),
    "entropy": Entry("scores:entropy", _LOGITS, _LOGITS),
    "margin": Entry("scores:margin", _LOGITS, _LOGITS),
    "gini": Entry("scores:gini", _LOGITS, _LOGITS),
    "error_log_odds": Entry("scores:error_log_odds", _LOGITS, _LOGITS),
    "logit_margin": Entry("scores:logit_margin", _LOGITS, _LOGITS),
    "energy": Entry("scores:energy", _LOGITS, ("logits", "raw logits")),
    "max_logit_pnorm": Entry("scores:max_logit_pnorm", _LOGITS, ("logits", "three classes")),
    "kl": Entry("scores:kl", _BOTH, ("logits", "reference")),
    "bhattacharyya": Entry("scores:bhattacharyya", (*_BOTH, "lam"), ("logits", "reference")),
    "expected_error": Entry("scores:expected_error", _BOTH, ("logits", "reference")),
    "marginal": Entry("scores:marginal", ("belief", "loss"), _LOGITS),
    "joint": Entry("scores:joint", ("belief", "loss", "lam"), _LOGITS),
    "learned": Entry(*_LEARNED, "policies._learned:by_losses", ("more to learn from", "losses")),
    "learned_reference": Entry(*_LEARNED, "policies._learned:by_reference", ("two predictions",)),
}


# These stand for a user's functions.
_OWN = Entry("", _LOGITS, _LOGITS)
_OWN_WITH_REFERENCE = Entry("", _BOTH, ("logits", "reference"))


def entry_of(score: Score) -> Entry:
    if isinstance(score, str):
        return CATALOGUE[score]
    for entry in (_OWN, _OWN_WITH_REFERENCE):
        if can_take(score, entry.takes):
            return entry
    taken = ", ".join(inspect.signature(score).parameters)
    raise ValueError(
        f"score must be a function of (logits) or of (reference, logits), but {name_of(score)} "
        f"takes ({taken}); fix the others with functools.partial"
    )


def can_take(function: Callable[..., object], arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def name_of(score: Score) -> str:
    return score if isinstance(score, str) else getattr(score, "__name__", OWN)


def score_names() -> tuple[str, ...]:
    """The names that `fit` takes as its `score`.

    Examples:
        >>> score_names()[:3]
        ('expected_cost', 'least_confidence', 'confidence')
    """
    return (*CATALOGUE, "auto")


def available(at_hand: Set[str]) -> dict[str, Entry]:
    return {name: x for name, x in CATALOGUE.items() if not x.lacks(at_hand)}


def learns(score: object) -> bool:
    return isinstance(score, str) and score in CATALOGUE and bool(CATALOGUE[score].trained_on)


def offered_by(classes: int, raw: bool) -> set[str]:
    """The needs that a distribution meets. It is `raw` if those are the model's own logits."""
    met = {"logits": True, "raw logits": raw, "three classes": classes > 2}
    return {need for need, holds in met.items() if holds}
