"""Coverage of `thresholds.certify`, beside SGR with its ties mended."""

import math
from pathlib import Path

import jax
import numpy as np
import running
import sources
from scipy import stats

import jaxreject as jr

ROWS, DELTA, DRAWS = 3000, 0.1, 200
certify_each = jax.jit(jax.vmap(jr.thresholds.certify, (0, 0, None, None)))


def sgr(score: np.ndarray, error: np.ndarray, risk: float) -> float:
    """Geifman and El-Yaniv's binary search, testing only sets that a threshold can accept."""
    ordered, steps = np.sort(score), math.ceil(math.log2(score.size))
    low, high, best = 0, score.size, -np.inf
    for _ in range(steps):
        middle = (low + high + 1) // 2
        threshold = np.nextafter(ordered[middle - 1], np.float32(np.inf))
        kept = error[score < threshold]
        if stats.binom.cdf(kept.sum(), kept.size, risk) <= DELTA / steps:
            low, best = middle, max(best, threshold)
        else:
            high = middle
    return best


def main(data: Path | None, quick: bool) -> None:
    models, draws = sources.classifiers(data), 3 if quick else DRAWS
    print("| Model | Risk | Coverage, certify | Coverage, SGR | Broken, certify | Broken, SGR |")
    print("|---" * 6 + "|")
    for name, risk in (
        ("middle", 0.025),
        ("middle", 0.01),
        ("weak", 0.025),
        ("strong", 0.01),
    ):
        logits = jr.logits_from_probs(getattr(models, name))
        score = np.asarray(jr.scores.least_confidence(logits))
        error = np.asarray(logits.argmax(-1)) != models.labels
        # Drawing with replacement makes the 10,000 rows the population, so true risks are known.
        rows = np.random.default_rng(0).integers(score.size, size=(draws, ROWS))
        ours = certify_each(score[rows], error[rows], risk, DELTA).threshold
        theirs = [sgr(score[own], error[own], risk) for own in rows]
        kept = score < np.array([ours, theirs])[..., None]
        is_broken = (kept & error).sum(-1) > risk * kept.sum(-1)
        found = *kept.mean((1, 2)), *is_broken.mean(1)
        print(f"| {name} | {risk} |", *(f"{x:.3f} |" for x in found))


if __name__ == "__main__":
    main(**vars(running.parser(__doc__, "the CIFAR-10H folder").parse_args()))
