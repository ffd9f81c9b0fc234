"""Whether new rows are distributed otherwise than at fit, beyond chance and enough to matter."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxreject._core.text import shortened
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._judging import gaps

_LEVEL = 0.01  # the chance of a false alarm, over all the shares
_MATTERS = 0.2  # Cohen's h: 50% against 60%, or 3% against 7%
_MOST_CLASSES = 20
_LEAST_SHARE = 0.005  # of a class that is watched
_GLANCE = 200_000  # rows, for placing the edges


class Share(NamedTuple):
    """Of the rows that are `what`: at fit, and now. Only a `topic`'s largest change is told."""

    topic: str
    what: str
    before: float
    now: float

    @property
    def effect(self) -> float:
        before, now = (math.asin(math.sqrt(min(max(x, 0), 1))) for x in (self.before, self.now))
        return 2 * abs(before - now)


def size(rows: int, weights: np.ndarray | None) -> float:
    """The number of equally weighted rows that would tell as much."""
    scaled = np.ones(1) if weights is None else weights / weights.max()
    return rows if weights is None else float(scaled.sum() ** 2 / (scaled**2).sum())


def profile(
    score: np.ndarray, predicted: Groups | None, weights: np.ndarray | None
) -> dict[str, Any]:
    """What is saved: the shares below the scores' deciles, and of the commonest predictions."""
    seen = score[:: 1 + score.size // _GLANCE]
    seen = seen[seen < np.inf]
    edges: set[float] = set()
    if seen.size:
        even = gaps.without_rounding(seen)
        deciles = np.quantile(even, np.arange(1, 10) / 10, method="nearest")
        edges = {gaps.between(seen, even <= x) for x in deciles}
    kept = sorted(filter(math.isfinite, edges))
    shares = _predicted(predicted, weights)
    common = sorted(shares, key=lambda x: -shares[x])[:_MOST_CLASSES]
    least = max(_LEAST_SHARE, 1.5 / score.size)  # an answer that was given once may be any text
    return {
        "rows": size(score.size, weights),
        "edges": kept,
        "below": [float(np.average(score < x, weights=weights)) for x in kept],
        "predicted": {x: shares[x] for x in common if shares[x] >= least},
    }


def against(
    saved: Mapping[str, Any],
    score: np.ndarray,
    predicted: Groups | None,
    weights: np.ndarray | None,
    names: Mapping[str, str],
) -> list[Share]:
    """The shares of a saved profile, beside those of new rows. `names` are the classes' own."""
    found = [
        Share("scores", f"scored above the fitted {before:.0%} quantile", 1 - before, 1 - now)
        for edge, before in zip(saved["edges"], saved["below"], strict=True)
        for now in [float(np.average(score < edge, weights=weights))]
    ]
    shares = _predicted(predicted, weights)
    fitted = saved["predicted"] if predicted else {}
    short = shortened((names.get(x, x) for x in fitted), 60)
    return found + [
        Share("classes", f"predicted as {short[names.get(x, x)]}", before, shares.get(x, 0.0))
        for x, before in fitted.items()
    ]


def changes(shares: list[Share], rows_before: float, rows_now: float) -> list[str]:
    """Each is judged by Fisher's exact test."""
    large = sorted((x for x in shares if x.effect >= _MATTERS), key=lambda x: -x.effect)
    sizes, found = (max(1, round(rows_before)), max(1, round(rows_now))), {}
    for x in large:
        if x.topic not in found and _chance(x, *sizes) <= _LEVEL / len(shares):
            found[x.topic] = f"{x.now:.1%} are {x.what}, against {x.before:.1%}"
    return list(found.values())


def warning(changed: list[str]) -> list[str]:
    if not changed:
        return []
    return [
        f"these rows have drifted from those at fit, so its figures and any guarantee may not "
        f"hold: {'; '.join(changed)}"
    ]


def _chance(share: Share, before: int, now: int) -> float:
    from scipy.stats import hypergeom

    seen = round(share.now * now)
    law = hypergeom(before + now, round(share.before * before) + seen, now)
    return float(2 * min(law.cdf(seen), law.sf(seen - 1)))


def _predicted(groups: Groups | None, weights: np.ndarray | None) -> dict[str, float]:
    if groups is None:
        return {}
    totals = np.bincount(groups.member + 1, weights, len(groups.names) + 1)
    return dict(zip(groups.names, (totals[1:] / totals.sum()).tolist(), strict=True))
