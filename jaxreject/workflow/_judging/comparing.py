"""Scored rows as a comparison of their scores."""

from typing import NamedTuple

import numpy as np

from jaxreject.workflow._judging import advice, diagnostics, figures
from jaxreject.workflow._results import Comparison, ScoreFigures, comparison_of
from jaxreject.workflow._scoring.scored import ScoredRows


class About(NamedTuple):
    """Which scores need the reference, were trained or are the user's own; and the loss."""

    with_reference: list[str]
    trained: list[str]
    given: list[str]
    loss: str
    judged_by: str


class _Cascades(NamedTuple):
    curves: dict[str, np.ndarray]
    accuracy: dict[str, dict[str, float]]
    loss: dict[str, dict[str, float]]


def compare(scored: ScoredRows, about: About, resamples: int, seed: int) -> Comparison:
    """All of a comparison that the rows can tell; what the inputs were is left blank."""
    loss = scored.model.loss
    assert loss is not None
    found = figures.abstaining(scored.scores, loss, resamples, seed, scored.weights)
    cascades = _cascades(scored, about.loss)
    scores = {
        name: ScoreFigures(*x[:4], name in about.with_reference, cascades.accuracy.get(name, {}))
        for name, x in found.items()
    }
    alike = _alike(scored, scores, about)
    wins = advice.learning_wins(scored, about.trained, resamples, seed)
    winners = [name for name in wins if wins[name] and name in cascades.loss]
    for_cascade = min(winners, key=lambda x: sum(cascades.loss[x].values()), default=None)
    recommended, recommendation = advice.recommend(scores, alike, for_cascade)
    return comparison_of(
        rows=loss.size,
        ignored_rows=0,
        classes=None,
        accuracy=scored.accuracy(scored.model),
        reference_accuracy=None
        if about.judged_by == "reference"
        else scored.accuracy(scored.reference),
        lam=np.nan,
        inputs={},
        scores=scores,
        warnings=_warnings(scored, about, alike) + advice.about_learning(wins, scored),
        curves={name: x.curve for name, x in found.items()},
        cascades=cascades.curves,
        loss=about.loss,
        judged_by=about.judged_by,
        mean_loss=scored.mean(loss),
        cascade_loss=cascades.loss,
        alike=alike,
        recommended=recommended,
        recommendation=recommendation,
    )


def _cascades(scored: ScoredRows, loss: str) -> _Cascades:
    model, reference, found = scored.model, scored.reference, _Cascades({}, {}, {})
    for name, score in scored.scores.items():
        if model.loss is not None and reference.loss is not None:
            found.curves[name], found.loss[name] = figures.deferring(
                score, model.loss, reference.loss, scored.weights
            )
        if model.error is None or reference.error is None:
            continue
        if loss == "zero_one" and name in found.loss:
            curve, error = found.curves[name], found.loss[name]
        else:
            curve, error = figures.deferring(score, model.error, reference.error, scored.weights)
        found.accuracy[name] = {share: float(1 - np.float32(x)) for share, x in error.items()}
        if loss == "zero_one":
            found.curves[name] = np.stack([curve[0], 1 - curve[1]])
    return found


def _alike(scored: ScoredRows, scores: dict[str, ScoreFigures], about: About) -> dict[str, str]:
    """Among the library's plain scores. One that needs the reference hides none that does not."""
    asked = {*about.trained, *about.given}
    plain = sorted(
        set(scores) - asked, key=lambda x: (scores[x].needs_reference, [*scores].index(x))
    )
    areas = {name: x.aurc for name, x in scores.items()}
    return figures.alike(scored.scores.only(plain), areas) if plain else {}


def _warnings(scored: ScoredRows, about: About, alike: dict[str, str]) -> list[str]:
    shown = scored.scores.only(x for x in scored.scores if x not in alike)
    plain = set(shown) - {*about.given, *about.trained, *about.with_reference}
    return [
        *diagnostics.about_predictions(scored, about.judged_by),
        *diagnostics.about_missing(shown),
        *diagnostics.about_ties(shown, plain),
        *diagnostics.about_direction(shown.only(about.given), scored.model.loss),
    ]
