"""Signs that scores or predictions would mislead, each as a sentence."""

from collections.abc import Collection, Mapping

import numpy as np

from jaxreject._core import inference
from jaxreject._core.groups import Groups
from jaxreject._core.text import listed
from jaxreject.metrics._breakdown import Decided
from jaxreject.policies._judging import Scored


def about_learning(wins: dict[str, bool], scored: Scored) -> list[str]:
    lost = [name for name, won in wins.items() if not won]
    if not lost:
        return []
    baseline = next(iter(scored.scores))
    job = "ranking errors" if scored.reference.loss is None else "deferring to the reference"
    verb = "does" if len(lost) == 1 else "do"
    return [f"{' and '.join(lost)} {verb} not beat {baseline} at {job}, on rows not trained on"]


def about_predictions(scored: Scored, judged_by: str | None) -> list[str]:
    """Signs that the inputs' rows are out of order, or that the reference is of no help."""
    if scored.labelling is not None:
        # Labels may fall mostly on doubtful rows, so each must count for those that it stands for.
        weights = scored.labelling.weighing(scored.weights)
        if not weights.any():
            return []
        scored = scored._replace(weights=weights).at(np.flatnonzero(weights))
    warnings = []
    if judged_by != "reference":
        warnings += _about_labels(scored)
    return warnings + _about_reference(scored)


def _about_labels(scored: Scored) -> list[str]:
    warnings = []
    baseline = next(iter(scored.scores.values()))
    if inference.agree_by_chance(scored.model.prediction, scored.truth, baseline):
        warnings.append("the model matches the labels only at chance level; are the rows in order?")
    own, other = scored.accuracy(scored.model), scored.accuracy(scored.reference)
    if own is not None and other is not None and other <= own:
        warnings.append(
            f"the reference is no better than the model ({other:.2%} right against {own:.2%}), "
            "so disagreeing with it says little about errors"
        )
    return warnings


def _about_reference(scored: Scored) -> list[str]:
    model, reference = scored.model, scored.reference
    warnings = []
    baseline = next(iter(scored.scores.values()))
    if inference.agree_by_chance(model.prediction, reference.prediction, baseline):
        agreement = 1 - np.mean(np.asarray(scored.disagreement))
        warnings.append(
            f"model and reference agree only at chance level ({agreement:.1%} of rows); "
            "are their rows and classes in the same order?"
        )
    blank = 0 if reference.prediction is None else int((reference.prediction < 0).sum())
    if blank:
        warnings.append(f"the reference has no answer in {blank} rows, which count as errors")
    if reference.error is not None and reference.loss is None and model.loss is not None:
        warnings.append("the reference's loss is unknown or infinite, so the cascade's is left out")
    return warnings


def about_missing(scores: Mapping[str, np.ndarray]) -> list[str]:
    """One warning for all the scores that are NaN, or infinite, in the same number of rows."""
    warnings = []
    for is_odd, what, why in (
        (np.isnan, "NaN", "whose inputs hold NaN, no probability at all, or no answer"),
        (np.isposinf, "infinite", "as where the model rules out a class that the reference holds"),
    ):
        counts = {name: int(is_odd(x).sum()) for name, x in scores.items()}
        for count in sorted(set(counts.values()) - {0}):
            first, *more = (name for name in counts if counts[name] == count)
            others = f" (so are {', '.join(more)})" if more else ""
            warnings.append(
                f"{first} is {what} in {count} of {scores[first].size} rows{others}, {why}; "
                "they are rejected first"
            )
    return warnings


def about_ties(scores: Mapping[str, np.ndarray], can_underflow: Collection[str]) -> list[str]:
    """A warning for the first score that is heavily tied, naming any others."""
    ties = {name: inference.largest_tie(score) for name, score in scores.items()}
    heavy = {name: tie for name, tie in ties.items() if tie is not None}
    if not heavy:
        return []
    first, *more = heavy
    value, share = heavy[first]
    others = f"; so are {', '.join(more)}" if more else ""
    warning = (
        f"{first} is heavily tied ({share:.0%} of rows share one value{others}), so no threshold "
        "reaches some coverages"
    )
    if first in can_underflow and value == 0:
        warning += "; error_log_odds tells apart rows so confident that it rounds to 0"
    return [warning]


def about_unequal(rows: Decided, groups: Groups | None, kind: str) -> list[str]:
    whole, far = rows.unequal(groups)
    if not far:
        return []
    named = listed([f"{name} ({error:.1%})" for name, error in far.items()])
    return [
        f"the error among accepted rows is {whole:.1%} overall, but far higher for {kind} {named}"
    ]
