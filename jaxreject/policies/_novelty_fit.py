"""Fitting a `Novelty` on the host: its landmarks, and how far the labels trust each distance."""

import numpy as np
from jax import Array

from jaxreject._core import inference, seeding
from jaxreject.policies._boosted_score import Stack
from jaxreject.policies._novelty import NEIGHBOURS, Landmarks, in_steps
from jaxreject.policies._trees import Trees

_MOST_ROWS, _MOST_VALUES = 10_000, 2**23  # of the known rows, and as many of the fitted
_ROWS_STEP = 256
_KNOTS = 129
_PENALTIES = np.array([0.1, 1, 1])  # on the standardised weights of the score and the distances
_CLEAR = 1.0  # in log-likelihood, by which the distances must help


def most_rows(width: int) -> int:
    """That are kept of each kind."""
    return max(NEIGHBOURS + 1, min(_MOST_ROWS, _MOST_VALUES // width))


def landmarks(known: np.ndarray, fitted: np.ndarray, key: Array) -> Landmarks:
    """`fitted` is already few enough. Directions are from the known rows' mean."""
    drawn = seeding.shuffled(seeding.seed(key), len(known))[: most_rows(known.shape[1])]
    known = np.asarray(known[np.sort(drawn)], np.float32)
    known = known[np.isfinite(known).all(-1)]
    centre = known.sum(0, dtype=np.float64) / max(len(known), 1)

    def kept(name: str, rows: np.ndarray) -> np.ndarray:
        rows = rows - np.float32(centre)
        rows = rows[np.isfinite(rows).all(-1) & rows.any(-1)]
        if len(rows) <= NEIGHBOURS:
            raise ValueError(
                f"{name} needs over {NEIGHBOURS} rows that are finite and not all alike"
            )
        # A row of zeros is no neighbour. With some added, fits of like size share compiled code.
        filler = min(-len(rows) % _ROWS_STEP, most_rows(rows.shape[1]) - len(rows))
        return np.pad(in_steps(rows), [(0, filler), (0, 0)])

    return Landmarks(
        centre=centre.astype(np.float32),
        known=kept("known", known),
        fitted=kept("features", fitted),
    )


def blend(
    every_plain: np.ndarray, inputs: np.ndarray, target: np.ndarray, weights: np.ndarray
) -> Stack:
    """A logistic regression of the target on the `inputs`: the plain score and the distances.

    The score enters by the normal quantile of its rank among `every_plain`, which suits any scale.
    No weight is negative, and the result is the plain score unless the distances clearly help.
    """
    knots, levels = _normal_quantiles(every_plain)
    columns = np.c_[np.interp(inputs[:, 0], knots, levels), inputs[:, 1:]]
    spread = np.where(columns.std(0) > 0, columns.std(0), 1)
    standardised = (columns - columns.mean(0)) / spread
    gain = target.clip(0)
    chance = gain / gain.max() if gain.any() else gain
    # Unequal weights tell only as much as fewer equal ones.
    weights = weights * weights.sum() / (weights**2).sum()

    slopes, loss = _logistic(standardised, chance, weights)
    _, plain_loss = _logistic(standardised[:, :1], chance, weights)
    slopes = slopes / spread
    # Far beyond the labelled rows a distance goes on counting, for as long as float32 resolves it.
    reach = 10 * spread
    return Stack(
        fallback=np.float32(plain_loss - loss <= _CLEAR),
        knots=knots,
        levels=np.asarray(slopes[0] * levels, np.float32),
        low=np.asarray(columns.mean(0) - reach, np.float32),
        high=np.asarray(columns.mean(0) + reach, np.float32),
        slopes=np.asarray(np.r_[0, slopes[1:]], np.float32),
        **Trees.none()._asdict(),
    )


def _normal_quantiles(plain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At least two rising knots across these scores, and the quantile of each one's rank."""
    from scipy import special

    ranked = np.sort(plain[np.isfinite(plain)])
    if not ranked.size or ranked[0] == ranked[-1]:
        return np.array([0, 1], np.float32), np.zeros(2)
    knots, places = np.unique(ranked, return_index=True)
    shares = inference.centred_ranks(ranked)[places] / ranked.size + 0.5
    levels = special.ndtri(shares)
    # Their number is fixed, as far as float32 tells them apart, so that fits share compiled code.
    wanted = np.linspace(levels[0], levels[-1], _KNOTS)
    chosen = np.unique(np.interp(wanted, levels, knots).astype(np.float32))
    return chosen, np.interp(chosen, knots, levels)


def _logistic(
    columns: np.ndarray, chance: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """The slopes, none of them negative, and their penalised loss."""
    from scipy import optimize, special

    count = columns.shape[1]
    design = np.c_[np.ones(len(columns)), columns]
    penalty = np.r_[0, _PENALTIES[:count]]

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        logit = design @ line
        loss = weights @ (np.logaddexp(0, logit) - chance * logit) + penalty @ line**2 / 2
        return loss, design.T @ (weights * (special.expit(logit) - chance)) + penalty * line

    bounds = [(None, None), *[(0, None)] * count]
    found = optimize.minimize(loss_and_gradient, np.zeros(1 + count), jac=True, bounds=bounds)
    return found.x[1:], float(found.fun)
