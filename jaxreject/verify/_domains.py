"""Grids on which the posterior is known."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike


class Domain(NamedTuple):
    """Inputs with a known posterior. Build one from your own grid to check the statements on it.

    `log_weights` is log P(x), in the grid's shape, which may have any number of axes. `reference`
    and `logits` are the true posterior and the model, in that shape and then classes. None needs
    to be normalised, and -inf is an exact zero. `points`, the inputs' coordinates, is only for
    drawing.
    """

    log_weights: ArrayLike
    reference: ArrayLike
    logits: ArrayLike
    points: ArrayLike | None = None

    @property
    def log_joint(self) -> np.ndarray:
        """log P(x, y), normalised, in float64 and in the shape of `reference`."""
        weights, reference = (np.asarray(x, np.float64) for x in self[:2])
        held = (weights > -np.inf)[..., None]
        reference = np.where(held, reference, 0)  # an input without mass needs no posterior
        posterior = reference - np.logaddexp.reduce(reference, -1, keepdims=True)
        return np.asarray(weights - np.logaddexp.reduce(weights, None))[..., None] + posterior


def gaussian_mixture(
    dimensions: int = 1, size: int = 576, *, extent: float = 12.0, zeros: bool = True
) -> Domain:
    """Three Gaussian classes on a grid, and a model that is misspecified.

    The model is linear, with shifted means and no priors.

    Args:
        dimensions: Of the inputs.
        size: About how many points the grid has.
        extent: It spans [-extent, extent] on each axis. At the default, P spans more than 30 orders
            of magnitude.
        zeros: Whether class 0 is impossible right of 3, class 2 left of -3 and class 1 left of -6,
            and the first input has no mass.

    Returns:
        A `Domain` of NumPy float64 arrays, whose logits are `[points, 3]`.

    Examples:
        >>> gaussian_mixture(2, 400).reference.shape
        (400, 3)
    """
    if dimensions not in (1, 2) or size < 4 or not extent > 0:
        raise ValueError("dimensions must be 1 or 2, size at least 4, and extent positive")
    axis = np.linspace(-extent, extent, round(size ** (1 / dimensions)))
    points = np.stack(np.meshgrid(*[axis] * dimensions, indexing="ij"), -1).reshape(-1, dimensions)
    means = np.array([[-1.5, -0.8], [0.0, 1.2], [1.8, -0.6]])[:, :dimensions]
    widths, priors = np.array([0.8, 0.6, 0.9]), np.array([0.4, 0.35, 0.25])

    def squared_distance(centres: np.ndarray) -> np.ndarray:
        return ((points[:, None] - centres) ** 2).sum(-1)

    joint = np.log(priors / widths**dimensions) - squared_distance(means) / (2 * widths**2)
    if zeros:
        x = points[:, 0]
        joint[np.stack([x > 3, x < -6, x < -3], -1)] = -np.inf
    log_weights = np.logaddexp.reduce(joint, -1)
    reference = joint - log_weights[:, None]
    if zeros:
        log_weights[0] = -np.inf
    logits = -squared_distance(0.8 * means + 0.45) / 2
    return Domain(log_weights - np.logaddexp.reduce(log_weights), reference, logits, points)
