"""Whether a solver ever says that it has converged on a wrong answer, in float32."""

import jax
import numpy as np
import running
from scipy import optimize

from jaxreject import ideal

CELLS, WRONG = 24, 1e-2


def problem(seed: int) -> tuple[np.ndarray, np.ndarray, float, float]:
    """log P, the loss, lam and alpha. Unused cells are zeros of P, so that one shape serves all."""
    rng = np.random.default_rng(seed)
    log_p = rng.choice([0.3, 2, 10]) * rng.standard_normal(CELLS)
    log_p[rng.integers(2, CELLS + 1) :] = -np.inf
    loss = rng.choice([0.1, 1, 10]) * rng.random(CELLS)
    loss = loss.round(1) if rng.random() < 0.3 else loss
    alpha = rng.choice([-1, 0, 0.5, 1, 1.5, 2, 3]) if rng.random() < 0.5 else rng.uniform(-1, 3)
    lam, alpha = np.float32([10 ** rng.uniform(-2, 2), alpha]).tolist()
    return log_p.astype(np.float32), loss.astype(np.float32), lam, alpha


def exact(log_p: np.ndarray, loss: np.ndarray, lam: float, alpha: float) -> np.ndarray:
    """log(Q / P) from the optimality conditions, by SciPy's root finder in float64."""
    held = log_p > -np.inf
    log_p = np.float64(log_p[held]) - np.logaddexp.reduce(np.float64(log_p[held]))
    gap, rate = (np.float64(loss[held]) - loss[held].min()) / lam, alpha - 1

    def ratios(top: float) -> np.ndarray:
        if rate == 0:
            return top - gap
        with np.errstate(divide="ignore"):
            base = np.maximum(np.exp(rate * top) - rate * gap, 0)
            return np.where(gap == 0, top, np.log(base) / rate)

    def log_mass(top: float) -> float:
        return np.logaddexp.reduce(log_p + ratios(top))

    top = optimize.brentq(log_mass, -1e-9, 1 - log_p[gap == 0].max(), xtol=1e-15, maxiter=500)
    found = np.full(held.size, -np.inf)
    found[held] = ratios(top)
    return found


def error(found: np.ndarray, true: np.ndarray) -> float:
    """The largest error of a log-ratio; where either ratio is zero, the other ratio itself."""
    with np.errstate(invalid="ignore", over="ignore"):
        zero = np.isneginf(found) | np.isneginf(true)
        gap = np.abs(found - true) / np.maximum(1, 1e-3 * np.abs(true))
        return float(np.where(zero, np.exp(np.maximum(found, true)), gap).max())


def survey(problems: int) -> dict[str, tuple[int, int, float]]:
    """For each solver: how often it converged, how often wrongly, and its worst error then."""
    found = {}
    for solver in (ideal.descend, ideal.bisect, ideal.newton):
        solve = jax.jit(lambda *x, s=solver: s(*x[:3], divergence=ideal.alpha_divergence(x[3])))
        answers = ((solve(*x), x) for x in map(problem, range(problems)))
        errors = np.array(
            [error(np.asarray(a.log_ratio), exact(*x)) for a, x in answers if a.converged]
        )
        found[solver.__name__] = errors.size, int((~(errors <= WRONG)).sum()), errors.max()
    return found


if __name__ == "__main__":
    parser = running.parser(__doc__)
    parser.add_argument("--problems", type=int, default=5000)
    arguments = parser.parse_args()
    print("| Solver | Converged | And wrong | Worst error when converged |\n|---|---|---|---|")
    for name, (converged, wrong, worst) in survey(
        20 if arguments.quick else arguments.problems
    ).items():
        print(f"| {name} | {converged} | {wrong} | {worst:.0e} |")
