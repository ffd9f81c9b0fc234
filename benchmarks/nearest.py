"""`scores.nearest` beside scikit-learn's brute-force search, and its scratch memory."""

import functools

import jax
import numpy as np
import timing
from sklearn.neighbors import NearestNeighbors

from jaxreject import scores

ROWS, WIDTH, MANY = 8000, 384, 100_000


def peer(rows: np.ndarray, known: np.ndarray, metric: str) -> np.ndarray:
    search = NearestNeighbors(n_neighbors=5, algorithm="brute", metric=metric).fit(known)
    return search.kneighbors(rows)[0].mean(-1)


if __name__ == "__main__":
    rows, known = np.random.default_rng(0).standard_normal((2, ROWS, WIDTH), np.float32)
    many = jax.ShapeDtypeStruct((MANY, WIDTH), np.float32)
    print(f"{ROWS} by {ROWS} rows of width {WIDTH}, on {timing.processor()}")
    for metric in ("cosine", "euclidean"):
        ours = functools.partial(scores.nearest, metric=metric)
        contenders = {
            "ours": functools.partial(ours, rows, known),
            "peer": functools.partial(peer, rows, known, metric),
        }
        times = timing.race(contenders)
        gap = np.abs(contenders["ours"]() / contenders["peer"]() - 1).max()
        scratch = jax.jit(ours).lower(many, many).compile().memory_analysis().temp_size_in_bytes
        print(
            f"{metric}: {times['ours']:.2f} s, {times['peer'] / times['ours']:.1f} times as fast, "
            f"within {gap:.0e}; {scratch / 1e6:.0f} MB of scratch for {MANY} by {MANY}"
        )
