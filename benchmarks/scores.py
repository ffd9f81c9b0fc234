"""Times KL and Bhattacharyya against the textbook formulas and SciPy."""

import statistics

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special
from timing import race

from jaxreject import scores

SHAPES = ((2097152, 10), (32768, 1000), (512, 50257))


@jax.jit
def textbook(p: jax.Array, q: jax.Array) -> tuple[jax.Array, jax.Array]:
    a, b = jax.nn.log_softmax(p), jax.nn.log_softmax(q)
    return (jnp.exp(a) * (a - b)).sum(-1), -jax.nn.logsumexp((a + b) / 2, -1)


def with_scipy(p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b = special.log_softmax(p, -1), special.log_softmax(q, -1)
    return (np.exp(a) * (a - b)).sum(-1), -special.logsumexp((a + b) / 2, -1)


def measure(shape: tuple[int, int]) -> dict[str, float]:
    noise = np.random.default_rng(0).standard_normal((2, *shape), dtype=np.float32)
    host = 3 * noise[0], 3 * noise[0] + noise[1]
    p, q = map(jnp.asarray, host)
    times = race(
        {
            "jaxreject": lambda: scores.kl_and_bhattacharyya(p, q, 2.0),
            "textbook": lambda: textbook(p, q),
            "scipy": lambda: with_scipy(*host),
        },
        rounds=3,
    )
    memory = jax.jit(scores.kl_and_bhattacharyya).lower(p, q, 2.0).compile().memory_analysis()
    print(shape, times, f"scratch {memory.temp_size_in_bytes / 1e6:.0f} MB")
    return times


if __name__ == "__main__":
    results = [measure(shape) for shape in SHAPES]
    for peer in ("textbook", "scipy"):
        print(peer, statistics.geometric_mean(x[peer] / x["jaxreject"] for x in results))
