"""Every score that the commands know. Flags, tables, plots and saved files follow from this.

The command's help lists them, so their functions, and JAX, are imported only when called.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Set
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jax import Array

    from jaxreject._policy import learned
    from jaxreject._policy.batch import Batch, Network, Settings

# What a score can need, and what to say when it is missing.
NEEDS = {
    "logits": "a value for every class, which a log does not have",
    "raw logits": "the model's own logits, with a column for each class",
    "three classes": "three classes or more; with two it is constant",
    "confidence": "a log with a confidence, as FILE:confidence=COLUMN",
    "score": "a log with a score, as FILE:score=COLUMN",
    "reference": "a reference with a value for every class; give --reference",
    "costs": "a matrix of costs; give --costs",
    "losses": "to know when the model is wrong; give --labels or --reference, or name a log's "
    "columns, as FILE:confidence=A,correct=B",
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


@functools.cache  # scores that share a function then share its compiled code
def _function(name: str) -> Callable[..., Any]:
    return lambda *arguments: pkgutil.resolve_name(f"jaxreject.{name}")(*arguments)


def _of_logits(name: str, *needs: str) -> Entry:
    score = _function(f"scores:{name}")
    return Entry(name, ("logits", *needs), lambda batch, _: score(batch.logits))


def _of_both(name: str) -> Entry:
    score = _function(f"scores:{name}")
    return Entry(name, _BOTH, lambda batch, _: score(batch.reference, batch.logits))


def _with_settings(name: str, needs: tuple[str, ...], **traits: Any) -> Entry:
    return Entry(name, needs, _function(f"_policy.formulas:{name}"), **traits)


def _learned(name: str, fit: str, *needs_to_fit: str) -> Entry:
    score, train = (_function(f"_policy.learned:{x}") for x in ("score", fit))
    return Entry(name, (), score, fit=train, needs_to_fit=needs_to_fit)


def _logged(batch: Batch, _: Settings) -> Array:
    return batch.logged


_BOTH = ("logits", "reference")
# The first that applies is the baseline, and of two that rank alike the earlier is shown.
_ENTRIES = (
    _with_settings("expected_cost", ("logits", "costs")),
    _of_logits("least_confidence"),
    Entry("confidence", ("confidence",), _logged),
    Entry("score", ("score",), _logged),
    _of_logits("entropy"),
    _of_logits("margin"),
    _of_logits("gini"),
    _of_logits("error_log_odds"),
    _of_logits("energy", "raw logits"),
    _of_logits("max_logit_pnorm", "three classes"),
    _of_both("kl"),
    _with_settings("bhattacharyya", _BOTH),
    _of_both("expected_error"),
    _with_settings("marginal", ("logits",), prefers_reference=True, uses_loss=True),
    _with_settings("joint", ("logits",), prefers_reference=True, uses_loss=True),
    _learned("learned", "fit_to_losses", "more to learn from", "losses"),
    _learned("learned_reference", "fit_to_reference", "two predictions"),
)
CATALOGUE = {entry.name: entry for entry in _ENTRIES}


def score_names() -> tuple[str, ...]:
    return (*CATALOGUE, "auto")


def available(at_hand: Set[str]) -> list[Entry]:
    return [entry for entry in CATALOGUE.values() if not entry.lacks(at_hand)]


def offered_by(kind: str, classes: int, columns: int) -> set[str]:
    """The needs that a model's distribution meets."""
    met = {"raw logits": kind == "logits" and columns > 1, "three classes": classes > 2}
    return {"logits", *(need for need, holds in met.items() if holds)}
