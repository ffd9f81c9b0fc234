"""`ratio.ulsif` against the densratio package, both cross-validated, and at a million rows."""

import resource
import warnings

import jax
import numpy as np
from timing import once

from jaxreject import ratio

SHIFT = np.array([0.5, 0.5, 0, 0, 0])


def samples(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    noise = np.random.default_rng(seed).standard_normal((2, rows, 5))
    return noise[0] + SHIFT, noise[1]


def side_by_side(seed: int) -> list[float]:
    from densratio import densratio

    p, q = samples(2000, seed)
    fits = []
    np.random.seed(seed)  # densratio draws its centres from the global generator
    ours = once(lambda: fits.append(ratio.ulsif(p, q, key=jax.random.key(seed))) or fits[0])
    with warnings.catch_warnings(action="ignore"):
        theirs = once(lambda: fits.append(densratio(p, q, verbose=False)))
    test = samples(20_000, 1000 + seed)[1]
    true = np.exp(test @ SHIFT - SHIFT @ SHIFT / 2)
    found = fits[0].ratio(test), fits[1].compute_density_ratio(test)
    return [ours, theirs, *(np.mean((x - true) ** 2) for x in found)]


if __name__ == "__main__":
    large = samples(1_000_000, 0)
    seconds = once(lambda: ratio.ulsif(*large, key=jax.random.key(0)).log_ratio(large[1]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"1,000,000 + 1,000,000 rows: {seconds:.1f} s with compiling, peak {peak:.2f} GB")
    jax.block_until_ready(ratio.ulsif(*samples(2000, 0), key=jax.random.key(0)))
    ours, theirs, error, peer_error = np.mean([side_by_side(seed) for seed in range(5)], 0)
    print(f"ulsif {ours:.3f} s, densratio {theirs:.1f} s: {theirs / ours:.0f} times as fast")
    print(
        f"Mean squared error {error:.4f} against {peer_error:.4f}: {error / peer_error:.2f} times"
    )
