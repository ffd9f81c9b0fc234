"""Whether new rows are distributed otherwise than at fit, beyond chance and enough to matter."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks, inference, logs, spelling, weighting
from jaxreject._core import clusters as clustering
from jaxreject._core.clusters import ClusterIds, effective_count
from jaxreject._core.groups import Groups
from jaxreject._core.text import shortened
from jaxreject.monitoring import _profile
from jaxreject.monitoring._profile import Observed, Profile

_LEVEL = 0.01  # the chance of a false alarm, over all the shares
_MATTERS = 0.2  # Cohen's h: 50% against 60%, or 3% against 7%

Seen = ArrayLike | tuple[ArrayLike, ...]  # scores, a policy's Decision or a cascade's Route


class Change(NamedTuple):
    """The share of the rows that are `what`: `before`, at fit, and `now`.

    The `topic` is "coverage", "scores", "classes" or "calls". `str` gives it as a sentence.
    """

    topic: str
    what: str
    before: float
    now: float

    def __str__(self) -> str:
        return f"{self.now:.1%} are {self.what}, against {self.before:.1%}"


class Drift(NamedTuple):
    """Whether the rows have `drifted`, and the largest of the `changes` in each topic."""

    drifted: bool
    changes: tuple[Change, ...]


def drift(
    fitted: Profile | Seen,
    new: Seen,
    *,
    fitted_weights: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    fitted_clusters: ClusterIds = None,
    clusters: ClusterIds = None,
) -> Drift:
    """Test whether new rows differ from those at fit. It needs no labels, and runs on the host.

    It compares shares of the rows: those below each decile of the fitted scores, those accepted,
    those given each of the 20 commonest predictions, and those sent to each stage. A share has
    changed if Fisher's exact test says so, at 1% over all the shares, and Cohen's h is at least
    0.2, as from 50% to 60%. Errors can rise with no drift to see.

    Args:
        fitted: A policy's `profile`. Or for the rows at fit, a policy's `Decision`, a cascade's
            `Route`, or scores, `[...]`.
        new: One of those three, for any number of new rows.
        fitted_weights: Not negative, `[...]`. With weights the test uses the effective number of
            rows, and is approximate.
        weights: The same, for the new rows.
        fitted_clusters: As for `thresholds.certify`. To be cautious, each counts as one row.
        clusters: The same, for the new rows.

    Returns:
        The `Drift`.

    Examples:
        >>> score = np.linspace(0, 1, 1000)
        >>> print(drift(score, score[::3]).drifted, *drift(score, score + 0.35).changes)
        False 100.0% are scored above the fitted 30% quantile, against 69.9%
    """
    if not checks.is_readable(jax.tree.leaves((fitted, new, fitted_weights, weights))):
        raise ValueError("drift runs on the host: call it outside jit, vmap and grad")
    if fitted is None:
        raise ValueError("fitted is None, as the profile of a policy that was made by hand is")
    if isinstance(fitted, Profile):
        if not _profile.has_rows(fitted):
            raise ValueError("fitted is the profile of no rows, as every weight was 0")
        if fitted_weights is not None or fitted_clusters is not None:
            raise ValueError("a profile holds the fit's weights and clusters; leave them out")
        kept = fitted
        after = _observed("new", new, weights, clusters, kept.words)
    else:
        before = _observed("fitted", fitted, fitted_weights, fitted_clusters)
        after = _observed("new", new, weights, clusters)
        if (before.rejected is None) != (after.rejected is None):
            raise ValueError("fitted and new must both be a Decision, both a Route, or both scores")
        kept = _profile.profile(before)
    if (kept.calls is None) != (after.called is None):
        raise ValueError("fitted and new must both be a Decision, both a Route, or both scores")
    if after.called is not None and after.called.shape[1] != np.asarray(kept.calls).size:
        raise ValueError("fitted and new must be routes through the same stages")
    return test(kept, after, lacks_clusters=clusters is None and after.clusters is None)


def test(
    fitted: Profile,
    new: Observed,
    *,
    class_names: Mapping[str, str] | None = None,
    stage_names: Sequence[str] | None = None,
    lacks_clusters: bool = False,
) -> Drift:
    """New rows against the fitted ones, in whatever is known of both.

    If nothing says which clusters the new rows are in, each is worth as much as a fitted one was.
    """
    shares = [
        *_accepted(fitted, new),
        *_scored(fitted, new),
        *_predicted(fitted, new, class_names or {}),
        *_called(fitted, new, stage_names),
    ]
    fitted_rows = float(np.asarray(fitted.independent_rows))
    new_rows = effective_count(new.count, new.weights, new.clusters)
    if lacks_clusters and fitted.clustered:
        new_rows *= fitted_rows / float(np.asarray(fitted.rows))
    then, size = max(1, round(fitted_rows)), max(1, round(new_rows))

    # The predictions have half of the level, and the other shares split the rest.
    level = _LEVEL if new.prediction is None else _LEVEL / 2
    others = sum(change.topic != "classes" for change in shares)
    largest: dict[str, Change] = {}
    for change in sorted(shares, key=_effect, reverse=True):
        if change.topic in largest or _effect(change) < _MATTERS:
            continue
        if change.topic == "classes":
            # They are watched for having been common at fit, which may be luck. So all classes
            # share the level, in proportion to their rows in both samples.
            part = (change.before * then + change.now * size) / (then + size)
        else:
            part = 1 / others
        if inference.fisher_test(change.before, then, change.now, size) <= level * part:
            largest[change.topic] = change
    return Drift(drifted=bool(largest), changes=tuple(largest.values()))


def _accepted(fitted: Profile, new: Observed) -> list[Change]:
    before = float(np.asarray(fitted.coverage))
    if new.rejected is None or math.isnan(before):
        return []
    return [Change("coverage", "accepted", before, float(new.share(~new.rejected)))]


def _scored(fitted: Profile, new: Observed) -> list[Change]:
    if new.score is None:
        return []
    changes = []
    for edge, before in fitted.deciles:
        now = float(new.share(new.score < edge))
        what = f"scored above the fitted {before:.0%} quantile"
        changes.append(Change("scores", what, 1 - before, 1 - now))
    return changes


def _predicted(fitted: Profile, new: Observed, class_names: Mapping[str, str]) -> list[Change]:
    # A log need not give its answers again, and then each is -1.
    if new.prediction is None or (new.prediction < 0).all():
        return []
    answers, shares = _profile.answer_shares(new.prediction, new.weights)
    now = {
        _profile.answer_name(answer, new.words): share
        for answer, share in zip(answers[shares > 0].tolist(), shares[shares > 0], strict=True)
    }
    shown = {name: class_names.get(name, name) for name in fitted.predicted}
    short = shortened(shown.values(), 60)
    return [
        Change("classes", f"predicted as {short[shown[name]]}", before, float(now.get(name, 0)))
        for name, before in fitted.predicted.items()
    ]


def _called(fitted: Profile, new: Observed, names: Sequence[str] | None) -> list[Change]:
    if fitted.calls is None or new.called is None:
        return []
    if names is None:
        names = [f"stage {number}" for number in range(len(fitted.calls))]
    shares = zip(names, fitted.calls.tolist(), new.share(new.called).tolist(), strict=True)
    return [Change("calls", f"sent to {name}", before, now) for name, before, now in shares]


def _effect(change: Change) -> float:
    """Cohen's h."""
    before, now = np.arcsin(np.sqrt(np.clip([change.before, change.now], 0, 1)))
    return float(2 * abs(before - now))


def _observed(
    name: str,
    given: Seen,
    weights: ArrayLike | None,
    clusters: ClusterIds,
    words: Sequence[str] = (),
) -> Observed:
    """The rows of weight above 0, on one axis. `words` are the answers that were seen at fit."""
    prediction = score = rejected = None
    called = getattr(given, "called", None)
    if called is not None:
        shape = called.shape[:-1]
    else:
        if hasattr(given, "rejected") or _is_exported_decision(given):
            prediction, given, rejected = given[:3]  # type: ignore[index]
        shape = checks.same_shape(**{name: given})[0].shape
        score = np.asarray(given)
        if score.dtype != np.float64:
            score = logs.narrowed(score)

    weighting.checked(weights, shape, f"the weights of {name}")
    kept = np.arange(math.prod(shape)) if weights is None else np.flatnonzero(weights)

    def by_row(values: ArrayLike | None) -> np.ndarray | None:
        if values is None:
            return None
        array = np.asarray(values)
        return array.reshape(-1, *array.shape[len(shape) :])[kept]

    rows = Observed(
        score=by_row(score),
        rejected=by_row(rejected),
        called=by_row(called),
        weights=by_row(None if weights is None else np.asarray(weights, np.float64)),
        clusters=clustering.of(clusters, shape, kept),
    )
    answers = by_row(prediction)
    return rows if answers is None else rows.answering(_answers(answers, words))


def _is_exported_decision(given: Seen) -> bool:
    """An exported rejector gives the plain tuple (prediction, score, rejected)."""
    return type(given) is tuple and len(given) == 3 and np.asarray(given[2]).dtype == bool


def _answers(predictions: np.ndarray, words: Sequence[str]) -> Groups | None:
    """None if no row has one. A decision marks such a row by -1, unless that is a log's answer."""
    names, inverse = spelling.spellings(predictions)
    if "-1" not in words:
        names = ["" if name == "-1" else name for name in names]
    return Groups.of(names, inverse) if any(names) else None


def about_range(score: np.ndarray, fitted: Sequence[float] | None) -> list[str]:
    """A log has any scale, so a change of scale shows only against the scores that were fitted."""
    if not fitted:
        return []
    far = int((np.abs(score - np.mean(fitted)) > np.ptp(fitted)).sum())
    if far <= score.size / 2:
        return []
    return [
        f"{far} of {score.size} scores lie far outside the fitted range, {fitted[0]:.4g} to "
        f"{fitted[1]:.4g}; are they on the same scale?"
    ]


def about_drift(changes: list[str]) -> list[str]:
    if not changes:
        return []
    return [
        f"these rows have drifted from those at fit, so its figures and any guarantee may not "
        f"hold: {'; '.join(changes)}"
    ]
