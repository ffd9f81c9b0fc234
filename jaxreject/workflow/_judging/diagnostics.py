"""Warnings about data on which a comparison or a rejector would mislead."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxreject.workflow._scoring.scored import ScoredRows

_LEAST_KAPPA = 0.05  # Cohen's kappa below this is agreement by chance
_MOST_TIES = 0.01  # the chance that two rows share a score
_CLEAR = 2.5  # standard errors
_GLANCE = 200_000  # rows


def about_predictions(scored: ScoredRows, judged_by: str | None) -> list[str]:
    found, (model, reference) = [], (scored.model, scored.reference)
    baseline = next(iter(scored.scores.values()))
    if by_chance(model.prediction, scored.labels, baseline):
        found.append("the model matches the labels only at chance level; are the rows in order?")
    own, other = scored.accuracy(model), scored.accuracy(reference)
    if judged_by != "reference" and own is not None and other is not None and other <= own:
        found.append(
            f"the reference is no better than the model ({other:.2%} right against {own:.2%}), "
            "so disagreeing with it says little about errors"
        )
    differs = scored.disagreement
    if differs is not None and by_chance(model.prediction, reference.prediction, baseline):
        found.append(
            f"model and reference agree only at chance level ({1 - differs.mean():.1%} of rows); "
            "are their rows and classes in the same order?"
        )
    if reference.prediction is not None and (blank := int((reference.prediction < 0).sum())):
        found.append(f"the reference has no answer in {blank} rows, which count as errors")
    if reference.error is not None and reference.loss is None and model.loss is not None:
        found.append("the reference's loss is unknown or infinite, so the cascade's is left out")
    return found


def about_missing(scores: Mapping[str, np.ndarray]) -> list[str]:
    """One warning for all the scores that are NaN, or infinite, in the same number of rows."""
    found = []
    for is_odd, what, why in (
        (np.isnan, "NaN", "whose inputs hold NaN, no probability at all, or no answer"),
        (np.isposinf, "infinite", "as where the model rules out a class that the reference holds"),
    ):
        counts = {name: int(is_odd(x).sum()) for name, x in scores.items()}
        for count in sorted(set(counts.values()) - {0}):
            first, *more = (name for name in counts if counts[name] == count)
            others = f" (so are {', '.join(more)})" if more else ""
            found.append(
                f"{first} is {what} in {count} of {scores[first].size} rows{others}, {why}; "
                "they are rejected first"
            )
    return found


def about_ties(scores: Mapping[str, np.ndarray], can_underflow: Collection[str]) -> list[str]:
    """A warning for the first score that is heavily tied, naming any others."""
    tied = {name: x for name, score in scores.items() if (x := _largest_tie(score))}
    if not tied:
        return []
    (first, (value, share)), *more = tied.items()
    others = f"; so are {', '.join(name for name, _ in more)}" if more else ""
    underflow = first in can_underflow and value == 0
    return [
        f"{first} is heavily tied ({share:.0%} of rows share one value{others}), so no threshold "
        "reaches some coverages"
        + ("; error_log_odds tells apart rows so sure that it rounds to 0" if underflow else "")
    ]


def about_direction(scores: Mapping[str, np.ndarray], loss: np.ndarray | None) -> list[str]:
    """A user's own score may have been given the wrong way up."""
    return [
        f"{name} ranks errors worse than chance; a confidence must be higher where the model is "
        "surer, and a score where it is more doubtful: give the role as FILE:confidence=COLUMN "
        "or FILE:score=COLUMN"
        for name, score in scores.items()
        if loss is not None and _association(score, loss) < -_CLEAR
    ]


def about_range(score: np.ndarray, fitted: Sequence[float] | None) -> list[str]:
    """A log has any scale, so a change of scale shows only against the scores that were fitted."""
    if not fitted:
        return []
    low, high = fitted
    outside = (score < low - (high - low) / 2) | (score > high + (high - low) / 2)
    if outside.mean() <= 0.5:
        return []
    return [
        f"{outside.sum()} of {score.size} scores lie far outside the fitted range, {low:.4g} to "
        f"{high:.4g}; is the log on the same scale?"
    ]


def _largest_tie(score: np.ndarray) -> tuple[float, float] | None:
    """Its value and its share of the rows, if ties are heavy."""
    values, counts = np.unique(score[score < np.inf], return_counts=True)
    if (counts * (counts - 1.0)).sum() <= _MOST_TIES * score.size * (score.size - 1):
        return None
    return float(values[counts.argmax()]), counts.max() / score.size


def _association(score: np.ndarray, loss: np.ndarray) -> float:
    """How far higher scores go with higher losses, in standard errors of their rank correlation."""
    step = max(1, score.size // _GLANCE)
    _, tie, counts = np.unique(score[::step], return_inverse=True, return_counts=True)
    rank, loss = (counts.cumsum() - counts / 2)[tie], loss[::step].astype(np.float64)
    if np.ptp(rank) == 0 or np.ptp(loss) == 0:
        return 0.0
    return float(np.corrcoef(rank, loss)[0, 1] * np.sqrt(rank.size))


def by_chance(prediction: np.ndarray | None, truth: np.ndarray | None, score: np.ndarray) -> bool:
    if prediction is None or truth is None:
        return False
    size = max(prediction.max(), truth.max()) + 2
    own, other = (np.bincount(x + 1, minlength=size) / x.size for x in (prediction, truth))
    chance = float(own @ other)
    # Allow for sampling noise, but not so much that a small, well-matched file is flagged.
    noise = min(2 * np.sqrt(chance / max(1 - chance, 1e-9) / truth.size), 0.25)
    if (prediction == truth).mean() - chance >= max(_LEAST_KAPPA, noise) * (1 - chance):
        return False
    # A good model of a rare class seldom predicts it, but is less sure where it occurs.
    usual = prediction == own.argmax() - 1
    return _association(score[usual], (prediction != truth)[usual]) < _CLEAR
