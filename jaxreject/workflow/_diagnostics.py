"""Warnings about data on which a comparison or a rejector would mislead."""

import numpy as np

_LEAST_KAPPA = 0.05  # Cohen's kappa below this is agreement by chance
_MOST_TIES = 0.01  # the chance that two rows share a score


def about_predictions(labels: np.ndarray, rows: dict[str, np.ndarray]) -> list[str]:
    found, prediction = [], rows["prediction"]
    reference_prediction = rows.get("reference_prediction")
    if _by_chance(prediction, labels):
        found.append("the model matches the labels only at chance level; are the rows in order?")
    if reference_prediction is None:
        return found
    own, other = (prediction == labels).mean(), (reference_prediction == labels).mean()
    if other <= own:
        found.append(
            f"the reference is no better than the model ({other:.2%} right against {own:.2%}), "
            "so disagreeing with it says little about errors"
        )
    if _by_chance(prediction, reference_prediction):
        found.append(
            "model and reference agree only at chance level "
            f"({(prediction == reference_prediction).mean():.1%} of rows); "
            "are their rows and classes in the same order?"
        )
    return found


def about_missing(name: str, score: np.ndarray) -> list[str]:
    found, rows = [], score.size
    if missing := int(np.isnan(score).sum()):
        found.append(
            f"{name} is NaN in {missing} of {rows} rows, whose outputs hold NaN or no "
            "probability at all; they are rejected first"
        )
    if infinite := int(np.isinf(score).sum()):
        found.append(
            f"{name} is infinite in {infinite} of {rows} rows, where the model gives probability "
            "0 to a class that the reference does not; they are tied and rejected first"
        )
    return found


def about_score(name: str, score: np.ndarray) -> list[str]:
    found, rows = about_missing(name, score), score.size
    counts = np.unique(score[np.isfinite(score)], return_counts=True)[1].astype(np.float64)
    if (counts * (counts - 1)).sum() > _MOST_TIES * rows * (rows - 1):
        found.append(
            f"{name} is heavily tied ({counts.max() / rows:.0%} of rows share one value), "
            "so no threshold reaches some coverages"
        )
    return found


def _by_chance(a: np.ndarray, b: np.ndarray) -> bool:
    size = max(a.max(), b.max()) + 2
    share_a, share_b = (np.bincount(x + 1, minlength=size) / x.size for x in (a, b))
    chance = float(share_a @ share_b)
    # Allow for sampling noise, but not so much that a small, well-matched file is flagged.
    noise = min(2 * np.sqrt(chance / max(1 - chance, 1e-9) / a.size), 0.25)
    return bool((a == b).mean() - chance < max(_LEAST_KAPPA, noise) * (1 - chance))
