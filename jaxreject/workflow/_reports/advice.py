"""Which score to use, and warnings about rows on which a result would mislead, as sentences."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxreject._core import inference
from jaxreject._core.groups import Groups
from jaxreject._core.text import shortened
from jaxreject.cascades._columns import Column, is_unrelated
from jaxreject.metrics._breakdown import Decided
from jaxreject.monitoring._drift import far_outside
from jaxreject.policies._comparing import ScoreFigures, verdict
from jaxreject.policies._scoring import Scored

_MOST_NAMED = 6


def recommend(
    scores: dict[str, ScoreFigures], alike: Collection[str], for_cascade: str | None
) -> tuple[str, str]:
    """A score that needs no reference, and a sentence. A better one that does is only mentioned."""
    baseline = next(iter(scores))
    better = [
        name
        for name, x in scores.items()
        if name not in alike and verdict(x.versus_baseline["aurc"]) == "better"
    ]
    better.sort(key=lambda name: scores[name].aurc)
    best = next((x for x in better if not scores[x].needs_reference), baseline)
    area = scores[best].aurc
    if best != baseline:
        reason = f"it beats {baseline} (AURC {area:.4g} against {scores[baseline].aurc:.4g})"
    elif len(scores) == 1:
        reason = "it is the only score at hand"
    else:
        alone = " without the reference" if any(x.needs_reference for x in scores.values()) else ""
        reason = f"no other score is clearly better{alone}"
    clauses = [f"Use {best}: {reason}"]
    if for_cascade not in (None, best):
        clauses.append(f"to hand over to the reference, use {for_cascade}")
    if better and better[0] != best:
        clauses.append(
            f"{better[0]} is better (AURC {scores[better[0]].aurc:.4g} against {area:.4g}), but "
            "needs the reference on every row"
        )
    return best, "; ".join(clauses) + "."


def about_learning(wins: dict[str, bool], scored: Scored) -> list[str]:
    lost, baseline = [name for name, won in wins.items() if not won], next(iter(scored.scores))
    if not lost:
        return []
    flat = [x for x in lost if np.unique(scored.scores[x][~np.isnan(scored.scores[x])]).size < 2]
    if flat == lost:
        return [f"nothing was learned for {' or '.join(flat)}: every row gets the same score"]
    job = "ranking errors" if scored.reference.loss is None else "handing over to the reference"
    verb = "does" if len(lost) == 1 else "do"
    return [f"{' and '.join(lost)} {verb} not beat {baseline} at {job}, on rows not trained on"]


def about_predictions(scored: Scored, judged_by: str | None) -> list[str]:
    warnings, (model, reference) = [], (scored.model, scored.reference)
    baseline = next(iter(scored.scores.values()))
    labels = None if judged_by == "reference" else scored.truth
    if inference.agree_by_chance(model.prediction, labels, baseline):
        warnings.append("the model matches the labels only at chance level; are the rows in order?")
    own, other = scored.accuracy(model), scored.accuracy(reference)
    if judged_by != "reference" and own is not None and other is not None and other <= own:
        warnings.append(
            f"the reference is no better than the model ({other:.2%} right against {own:.2%}), "
            "so disagreeing with it says little about errors"
        )
    differs = scored.disagreement
    if differs is not None and inference.agree_by_chance(
        model.prediction, reference.prediction, baseline
    ):
        warnings.append(
            f"model and reference agree only at chance level ({1 - differs.mean():.1%} of rows); "
            "are their rows and classes in the same order?"
        )
    if reference.prediction is not None and (blank := int((reference.prediction < 0).sum())):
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
    tied = {name: x for name, score in scores.items() if (x := inference.largest_tie(score))}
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
        if loss is not None and inference.association(score, loss) < -inference.CLEAR
    ]


def about_range(score: np.ndarray, fitted: Sequence[float] | None) -> list[str]:
    """A log has any scale, so a change of scale shows only against the scores that were fitted."""
    if not fitted or (far := far_outside(score, *fitted)) <= score.size / 2:
        return []
    return [
        f"{far} of {score.size} scores lie far outside the fitted range, {fitted[0]:.4g} to "
        f"{fitted[1]:.4g}; is the log on the same scale?"
    ]


def about_drift(changes: list[str]) -> list[str]:
    if not changes:
        return []
    return [
        f"these rows have drifted from those at fit, so its figures and any guarantee may not "
        f"hold: {'; '.join(changes)}"
    ]


def about_unequal(rows: Decided, groups: Groups | None, kind: str) -> list[str]:
    whole, far = rows.unequal(groups)
    if not far:
        return []
    named = listed([f"{name} ({error:.1%})" for name, error in far.items()])
    return [
        f"the error among accepted rows is {whole:.1%} overall, but far higher for {kind} {named}"
    ]


def about_fitted_groups(groups: Groups, thresholds: np.ndarray, certified: bool) -> list[str]:
    warnings = []
    if shut := [x for x, y in zip(groups.names, thresholds, strict=True) if y == -math.inf]:
        why = ", with too few rows or too many errors to certify" if certified else ""
        count = f"{len(shut)} of {len(groups.names)}"
        warnings.append(f"{count} groups are rejected whole{why}: {listed(shut)}")
    if blank := groups.totals()[-1]:
        warnings.append(f"{blank} rows have no group, and are rejected")
    return warnings


def about_new_groups(groups: Groups, thresholds: list[float | None], kind: str) -> list[str]:
    """A group that was not seen at fit has no threshold."""
    warnings, counts = [], groups.totals()
    for why, threshold in (("was not seen at fit", None), ("accepts no row", -math.inf)):
        if own := [i for i, x in enumerate(thresholds) if x == threshold and counts[i]]:
            named = listed([groups.names[i] for i in own])
            warnings.append(f"{counts[own].sum()} rows are rejected as their {kind} {why}: {named}")
    if counts[-1] and kind == "group":
        warnings.append(f"{counts[-1]} rows are rejected as they have no group")
    return warnings


def about_cap(released: int, score: np.ndarray, most: int, certified: bool) -> list[str]:
    warnings = []
    if released:
        void = ", which voids its guarantee" if certified else ""
        warnings.append(f"--max-rejected accepts {released} rows that the rejector would not{void}")
    if (missing := np.isnan(score).sum()) > most:
        warnings.append(f"{missing} rows have no score, and stay rejected despite --max-rejected")
    return warnings


def about_stages(
    columns: Mapping[str, Column], logs: Sequence[str], labels: np.ndarray | None
) -> list[str]:
    """Failed calls, stages that look misaligned, and `logs` whose score is the wrong way up."""
    answered = {name: ~np.isnan(x.score) for name, x in columns.items()}
    warnings = [
        f"{name} is blank or NaN in {(~rows).sum()} of {rows.size} rows, which are taken as "
        "failed calls: paid for, and sent on"
        for name, rows in answered.items()
        if not rows.all()
    ]
    if odd := [name for name in columns if is_unrelated(name, columns, labels)]:
        warnings.append(
            f"{' and '.join(odd)} {'looks' if len(odd) == 1 else 'look'} misaligned, matching the "
            "other inputs only at chance level; are the rows in the same order? A model that only "
            "guesses looks the same"
        )
    for name in logs:
        own = columns[name].at(answered[name])
        warnings += about_direction({name: own.score}, own.loss)
    return warnings


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(shortened(names[:_MOST_NAMED], 60).values()) + more
