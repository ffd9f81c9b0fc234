"""A paired interval for the difference in AURC between two scores, against SciPy's bootstrap."""

import jax
import numpy as np
from scipy import stats
from timing import processor, race

from jaxreject import metrics

ROWS, RESAMPLES = 10_000, 1000


def difference(first: np.ndarray, second: np.ndarray, loss: np.ndarray) -> float:
    """A plain AURC, which takes no care over ties."""
    risks = [loss[np.argsort(x)].cumsum() / np.arange(1, loss.size + 1) for x in (first, second)]
    return float(risks[1].mean() - risks[0].mean())


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    first, noise, chance = rng.random((3, ROWS), np.float32)
    scores, loss = {"first": first, "second": first + noise}, np.float32(chance < 0.3 * first)
    times = race(
        {
            "metrics.bootstrap": lambda: metrics.bootstrap(
                metrics.aurc,
                scores,
                loss,
                key=jax.random.key(0),
                baseline="first",
                resamples=RESAMPLES,
            ),
            "scipy.stats.bootstrap": lambda: stats.bootstrap(
                (*scores.values(), loss),
                difference,
                n_resamples=RESAMPLES,
                paired=True,
                method="percentile",
            ),
        }
    )
    print(processor(), "\n\n| Function | Seconds | Over ours |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.2f} | {seconds / times['metrics.bootstrap']:.2f} |")
