"""What is kept of the fitted rows, so that new ones can be tested for drift."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.clusters import Clusters, effective_count
from jaxreject._core.groups import Groups, are_small_numbers
from jaxreject._core.logs import Values
from jaxreject.thresholds import _gaps

_DECILES = np.arange(1, 10) / 10
_MOST_ANSWERS = 20  # that are watched
_LEAST_SHARE = 0.005  # of an answer that is watched
_GLANCE = 200_000  # rows, for placing the edges
_STATIC = {"static": True}


class Observed(NamedTuple):
    """What is known of some rows."""

    score: Values | None = None
    prediction: Values | None = None  # a class, or else a position among the `words`; -1 for none
    words: tuple[str, ...] = ()
    rejected: Values | None = None
    called: Values | None = None  # [rows, stages]
    weights: Values | None = None
    clusters: Clusters | None = None

    def answering(self, answers: Groups | None) -> "Observed":
        """With a log's answers as the predictions."""
        if answers is None:
            return self
        if are_small_numbers(answers.names):
            return self._replace(prediction=answers.by_number().member)
        return self._replace(prediction=answers.member, words=answers.names)

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(next(x for x in (self.score, self.called) if x is not None))

    def share(self, mask: Values) -> Values:
        """Of the rows, or of their weight, along the first axis."""
        xp = checks.namespace(mask, self.weights)
        return xp.average(mask, axis=0, weights=self.weights)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Profile:
    """The shares of the fitted rows that `drift` watches. It is a pytree of floats.

    The `rows` are worth `independent_rows` equal and independent ones. `coverage` is the share that
    was accepted, and `below` that under each of the `edges`, which are the scores' deciles.
    `shares` are those of the commonest `answers`: classes, or else positions among the `words`.
    `calls` has the share that was sent to each stage of a cascade. A log's scores ran from `low` to
    `high`. `padded` is 1 if padding was left out of an array with several axes of rows. What is
    not known is NaN or None.
    """

    rows: ArrayLike
    independent_rows: ArrayLike
    coverage: ArrayLike = math.nan
    edges: Values | None = None
    below: Values | None = None
    answers: Values | None = None
    shares: Values | None = None
    calls: Values | None = None
    low: ArrayLike = math.nan
    high: ArrayLike = math.nan
    padded: ArrayLike = 0.0
    words: tuple[str, ...] = dataclasses.field(default=(), metadata=_STATIC)
    weighted: bool = dataclasses.field(default=False, metadata=_STATIC)
    clustered: bool = dataclasses.field(default=False, metadata=_STATIC)

    @property
    def deciles(self) -> list[tuple[float, float]]:
        """Each distinct edge, with the share of the rows below it."""
        return _known_pairs(self.edges, self.below)

    @property
    def predicted(self) -> dict[str, float]:
        """The share of each watched answer, by its name."""
        pairs = _known_pairs(self.answers, self.shares)
        return {answer_name(int(answer), self.words): share for answer, share in pairs}

    @property
    def score_range(self) -> list[float] | None:
        """The least and the greatest of a log's finite scores."""
        ends = np.array([self.low, self.high], float)
        return ends.tolist() if np.isfinite(ends).all() else None

    def to_dict(self) -> dict[str, Any] | None:
        """The shares by score and by answer, as a saved file lists them; None if it has none."""
        if self.edges is None:
            return None
        return {
            "rows": float(np.asarray(self.independent_rows)),
            "edges": [edge for edge, _ in self.deciles],
            "below": [share for _, share in self.deciles],
            "predicted": self.predicted,
        }

    def with_dict(self, shares: Mapping[str, Any] | None) -> "Profile":
        """Undo `to_dict`.

        Args:
            shares: What it gave.

        Returns:
            This profile with those shares.
        """
        if shares is None:
            return self
        if len(shares["edges"]) != len(shares["below"]):
            raise ValueError("a profile needs one share below each of its edges")
        names = tuple(shares["predicted"])
        is_numbered = are_small_numbers(names)
        answers = list(map(int, names)) if is_numbered else range(len(names))
        return dataclasses.replace(
            self,
            independent_rows=float(shares["rows"]),
            edges=_at_least(_DECILES.size, np.array(shares["edges"], float)),
            below=_at_least(_DECILES.size, np.array(shares["below"], float)),
            answers=_at_least(_MOST_ANSWERS, np.array(answers, float)),
            shares=_at_least(_MOST_ANSWERS, np.array(list(shares["predicted"].values()), float)),
            words=() if is_numbered else names,
        )


def has_rows(profile: Profile | None) -> TypeGuard[Profile]:
    """A traced fit cannot refuse rows that are all absent, and its profile is then of none."""
    return profile is not None and bool(np.asarray(profile.rows) > 0)


def answer_name(answer: int, words: Sequence[str]) -> str:
    return words[answer] if words else str(answer)


def profile(rows: Observed, has_own_scale: bool = False) -> Profile:
    """Of rows that may be traced. A log's scores have their own scale, which is then kept too."""
    rows = rows._replace(score=_held(rows.score), weights=_held(rows.weights))
    count = rows.count if rows.weights is None else (rows.weights > 0).sum()
    result = Profile(
        rows=1.0 * count,
        independent_rows=1.0 * effective_count(rows.count, rows.weights, rows.clusters),
        weighted=rows.weights is not None,
        clustered=rows.clusters is not None,
    )
    if rows.rejected is not None:
        result = dataclasses.replace(result, coverage=rows.share(~rows.rejected))
    if rows.called is not None:
        result = dataclasses.replace(result, calls=rows.share(rows.called))
    if rows.score is None:
        return result

    score = rows.score
    xp = checks.namespace(score, rows.weights)
    if rows.weights is not None:
        score = xp.where(rows.weights > 0, score, np.nan)
    edges = _decile_edges(score[:: 1 + score.size // _GLANCE])
    below = xp.stack([rows.share(score < edge) for edge in edges])
    below = xp.where(xp.isnan(edges), np.nan, below)
    result = dataclasses.replace(result, edges=edges, below=below)
    if has_own_scale:
        low = xp.where(xp.isfinite(score), score, np.inf).min()
        high = xp.where(xp.isfinite(score), score, -np.inf).max()
        result = dataclasses.replace(result, low=xp.asarray(low), high=xp.asarray(high))

    if rows.prediction is None:
        return result
    # An answer that was given once may be any text of the user's, so it is never kept.
    least = checks.namespace(count).maximum(_LEAST_SHARE, 1.5 / count)
    answers, shares = _commonest(rows.prediction, rows.weights, least)
    result = dataclasses.replace(result, answers=answers, shares=shares, words=rows.words)
    return result.with_dict(result.to_dict()) if rows.words else result  # drops the other words


def _held(values: Values | None) -> Values | None:
    """A profile only describes the rows, so no gradient flows through it."""
    return jax.lax.stop_gradient(values) if checks.is_traced(values) else values


def _decile_edges(score: Values) -> Values:
    """Rising cuts in the gaps above the deciles, and then NaN for those that would repeat one.

    A tie that holds several deciles is cut below too, or no fall from it would show.
    """
    xp = checks.namespace(score)
    score = xp.where(score < np.inf, score, np.nan)
    even = _gaps.without_rounding(score)
    last = xp.maximum((~xp.isnan(score)).sum() - 1, 0)
    deciles = xp.sort(even)[xp.round(last * _DECILES).astype(np.int32)]
    is_tied = _repeats(deciles)
    cuts = [
        _gaps.between(score, (even < decile) | ((even == decile) & ~tied))
        for decile, tied in zip(deciles, is_tied, strict=True)
    ]
    edges = xp.sort(xp.stack(cuts))
    return xp.sort(xp.where(xp.isfinite(edges) & ~_repeats(edges), edges, np.nan))


def _repeats(values: Values) -> Values:
    """Whether each equals the one before it."""
    return checks.namespace(values).pad(values[1:] == values[:-1], (1, 0))


def _commonest(prediction: Values, weights: Values | None, least: Values) -> tuple[Values, Values]:
    """The answers with at least this share of the rows, and their shares; NaN after the last."""
    xp = checks.namespace(prediction, weights)
    answers, shares = answer_shares(prediction, weights)
    order = xp.argsort(-shares, stable=True)[:_MOST_ANSWERS]
    is_common = shares[order] >= least
    answers = xp.where(is_common, answers[order], np.nan)
    shares = xp.where(is_common, shares[order], np.nan)
    return _at_least(_MOST_ANSWERS, answers), _at_least(_MOST_ANSWERS, shares)


def answer_shares(prediction: Values, weights: Values | None) -> tuple[Values, Values]:
    """The distinct answers, and the share of the rows that gave each. That of -1 is 0."""
    answers: Any
    totals: Any
    if checks.is_readable([prediction, weights]):
        totals = np.bincount(prediction + 1, weights)
        answers = np.arange(totals.size) - 1
    else:  # the largest answer is not known while tracing
        answers, inverse = jnp.unique(prediction, return_inverse=True, size=prediction.size)
        totals = jnp.bincount(inverse, weights, length=prediction.size)
    xp = checks.namespace(answers, totals)
    return answers, xp.where(answers < 0, 0, totals / totals.sum())


def _at_least(size: int, values: Values) -> Values:
    """Filled up with NaN, so that the profiles of different fits can be stacked."""
    missing = max(size - values.size, 0)
    return checks.namespace(values).pad(values, (0, missing), constant_values=np.nan)


def _known_pairs(keys: Values | None, values: Values | None) -> list[tuple[float, float]]:
    if keys is None or values is None:
        return []
    pairs = zip(np.asarray(keys).tolist(), np.asarray(values).tolist(), strict=True)
    return [(key, value) for key, value in pairs if not math.isnan(key)]
