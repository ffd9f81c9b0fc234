"""Which score to use, in a sentence, and whether learning one was worth it."""

from collections.abc import Collection

import numpy as np

from jaxreject.workflow._judging import figures
from jaxreject.workflow._results import ScoreFigures
from jaxreject.workflow._scoring.scored import ScoredRows


def learning_wins(
    scored: ScoredRows, trained: Collection[str], resamples: int, seed: int
) -> dict[str, bool]:
    """Whether each trained score clearly beats the baseline at the job that it was trained for.

    With a reference that is handing over, and the area under the cascade's loss is, but for a
    constant, the AUGRC of the regret.
    """
    regret = scored.regret
    loss, key = (scored.model.loss, "aurc") if regret is None else (regret, "augrc")
    if not trained or loss is None:
        return {}
    scores = scored.scores.only((next(iter(scored.scores)), *trained))
    found = figures.abstaining(scores, loss, resamples, seed, scored.weights)
    return {x: figures.verdict(found[x].versus_baseline[key]) == "better" for x in trained}


def about_learning(wins: dict[str, bool], scored: ScoredRows) -> list[str]:
    lost, baseline = [name for name, won in wins.items() if not won], next(iter(scored.scores))
    if not lost:
        return []
    flat = [x for x in lost if np.unique(scored.scores[x][~np.isnan(scored.scores[x])]).size < 2]
    if flat == lost:
        return [f"nothing was learned for {' or '.join(flat)}: every row gets the same score"]
    job = "ranking errors" if scored.regret is None else "handing over to the reference"
    verb = "does" if len(lost) == 1 else "do"
    return [f"{' and '.join(lost)} {verb} not beat {baseline} at {job}, on rows not trained on"]


def recommend(
    scores: dict[str, ScoreFigures], alike: Collection[str], for_cascade: str | None
) -> tuple[str, str]:
    """A score that needs no reference, and a sentence. A better one that does is only mentioned."""
    baseline = next(iter(scores))
    better = [
        name
        for name, x in scores.items()
        if name not in alike and figures.verdict(x.versus_baseline["aurc"]) == "better"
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
