"""The divergence rejectors for a continuous label, on a grid fine enough to stand for the line."""

import numpy as np

from jaxreject import divergences
from jaxreject.verify import _case
from jaxreject.verify._domains import Domain

_X = np.linspace(-3, 3, 25)
_Y = np.linspace(-20, 20, 401)
_LOG_WEIGHTS = -2 * _X**2
# A mean and a scale for each input: a noisy sine, and a line with constant noise.
_REFERENCE = 2 * np.sin(_X), 1 + np.cos(2 * _X) / 2
_MODEL = _X / 2, np.full_like(_X, 0.9)
_LAMS = (1.5, 2.0, 20.0)  # below 1 the coefficient's integral need not exist


def theorem_4_1() -> float:
    def error(lam: float) -> float:
        case = _gridded(lam)
        distance = divergences.normal_bhattacharyya(*_REFERENCE, *_MODEL, 1 - 1 / lam)
        return _off(case, np.asarray(distance), case.solved_joint(case.relative_loss)[1])

    return float(np.max([error(lam) for lam in _LAMS]))


def corollary_1() -> float:
    def error(lam: float) -> float:
        case, kl = _gridded(lam), np.asarray(divergences.normal_kl(*_REFERENCE, *_MODEL))
        return _off(case, kl / lam, case.solved_marginal(case.relative_loss))

    return float(np.max([error(lam) for lam in _LAMS]))


def _gridded(lam: float) -> _case.Case:
    def logits(mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return -(((_Y - mean[:, None]) / scale[:, None]) ** 2) / 2

    return _case.from_domain(Domain(_LOG_WEIGHTS, logits(*_REFERENCE), logits(*_MODEL)), lam)


def _off(case: _case.Case, distance: np.ndarray, solved: np.ndarray) -> float:
    """How far the solver's ratio is from exp(-distance), normalised."""
    return _case.gap(-distance - np.logaddexp.reduce(case.log_weights - distance), solved)
