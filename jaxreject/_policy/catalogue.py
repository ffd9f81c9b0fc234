"""Every score that the commands know. Flags, tables, plots and saved files follow from this."""

from collections.abc import Callable, Set
from typing import NamedTuple

from jax import Array

from jaxreject import scores
from jaxreject._policy import learned
from jaxreject._policy.batch import Batch, Network, Settings, expected_costs, loss_table

# What a score can need, and what to say when it is missing.
NEEDS = {
    "logits": "a value for every class, which a log does not have",
    "raw logits": "the model's own logits, with a column for each class",
    "three classes": "three classes or more; with two it is constant",
    "confidence": "a log with a confidence, as FILE:confidence=COLUMN",
    "score": "a log with a score, as FILE:score=COLUMN",
    "reference": "a reference with a value for every class; give --reference",
    "costs": "a matrix of costs; give --costs",
    "losses": "to know when the model is wrong; give --labels or --reference",
    "more to learn from": "a reference or features; give --reference or --features",
    "two predictions": "a reference, and the prediction of each model; give --reference",
}


class Entry(NamedTuple):
    """A score. One that `prefers_reference` takes the model as its own reference without one."""

    name: str
    needs: tuple[str, ...]
    compute: Callable[[Batch, Settings], Array]
    prefers_reference: bool = False
    uses_loss: bool = False
    fit: Callable[[learned.Examples, Settings, bool, Array], Network] | None = None
    needs_to_fit: tuple[str, ...] = ()

    def lacks(self, at_hand: Set[str], fitting: bool = True) -> str | None:
        """Why this score cannot be had, if it cannot."""
        needs = (*self.needs, *self.needs_to_fit) if fitting else self.needs
        missing = [need for need in needs if need not in at_hand]
        return f"the {self.name} score needs {NEEDS[missing[0]]}" if missing else None

    def uses_reference(self, has_reference: bool) -> bool:
        return "reference" in self.needs or (self.prefers_reference and has_reference)


def _of_logits(score: Callable[[Array], Array], *needs: str) -> Entry:
    return Entry(score.__name__, ("logits", *needs), lambda batch, _: score(batch.logits))


def _of_both(score: Callable[[Array, Array], Array]) -> Entry:
    return Entry(score.__name__, _BOTH, lambda batch, _: score(batch.reference, batch.logits))


def _bhattacharyya(batch: Batch, settings: Settings) -> Array:
    return scores.bhattacharyya(batch.reference, batch.logits, settings.lam)


def _belief_and_loss(batch: Batch, settings: Settings) -> tuple[Array, Array]:
    belief = batch.logits if batch.reference is None else batch.reference
    return belief, loss_table(batch.logits, settings)


def _marginal(batch: Batch, settings: Settings) -> Array:
    return scores.marginal(*_belief_and_loss(batch, settings))


def _joint(batch: Batch, settings: Settings) -> Array:
    return scores.joint(*_belief_and_loss(batch, settings), settings.lam)


def _expected_cost(batch: Batch, settings: Settings) -> Array:
    return expected_costs(batch.logits, settings.costs).min(-1)


def _logged(batch: Batch, _: Settings) -> Array:
    return batch.logged


_BOTH = ("logits", "reference")
# The first that applies is the baseline, and of two that rank alike the earlier is shown.
_ENTRIES = (
    Entry("expected_cost", ("logits", "costs"), _expected_cost),
    _of_logits(scores.least_confidence),
    Entry("confidence", ("confidence",), _logged),
    Entry("score", ("score",), _logged),
    _of_logits(scores.entropy),
    _of_logits(scores.margin),
    _of_logits(scores.gini),
    _of_logits(scores.error_log_odds),
    _of_logits(scores.energy, "raw logits"),
    _of_logits(scores.max_logit_pnorm, "three classes"),
    _of_both(scores.kl),
    Entry("bhattacharyya", _BOTH, _bhattacharyya),
    _of_both(scores.expected_error),
    Entry("marginal", ("logits",), _marginal, prefers_reference=True, uses_loss=True),
    Entry("joint", ("logits",), _joint, prefers_reference=True, uses_loss=True),
    Entry(
        "learned",
        (),
        learned.score,
        fit=learned.fit_to_losses,
        needs_to_fit=("more to learn from", "losses"),
    ),
    Entry(
        "learned_reference",
        (),
        learned.score,
        fit=learned.fit_to_reference,
        needs_to_fit=("two predictions",),
    ),
)
CATALOGUE = {entry.name: entry for entry in _ENTRIES}


def available(at_hand: Set[str]) -> list[Entry]:
    return [entry for entry in CATALOGUE.values() if not entry.lacks(at_hand)]


def offered_by(kind: str, classes: int, columns: int) -> set[str]:
    """The needs that a model's distribution meets."""
    met = {"raw logits": kind == "logits" and columns > 1, "three classes": classes > 2}
    return {"logits", *(need for need, holds in met.items() if holds)}
