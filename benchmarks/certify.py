"""Certifying many samples in one compiled call, beside a loop and beside sorting their scores.

Run it in an earlier checkout with --loop-only, to time that one's loop against the same sort.
"""

import argparse
import itertools

import jax
import numpy as np
import timing

from jaxreject import thresholds

SAMPLES, ROWS, RISK = 500, 3000, 0.05


def main(loop_only: bool) -> None:
    rng = np.random.default_rng(0)
    score = rng.random((SAMPLES, ROWS), np.float32)
    error = rng.random(score.shape) < 0.3 * score**2
    sizes = itertools.count(ROWS - 1, -1)

    def loop() -> list[thresholds.Certificate]:
        return [thresholds.certify(*own, RISK) for own in zip(score, error, strict=True)]

    def new_sizes() -> list[thresholds.Certificate]:
        cut = itertools.islice(sizes, 100)
        return [thresholds.certify(score[0, :rows], error[0, :rows], RISK) for rows in cut]

    contenders = {
        "NumPy's stable sort": lambda: np.argsort(score, kind="stable"),
        "A loop": loop,
        "100 new numbers of rows": new_sizes,
    }
    if not loop_only:
        compiled = jax.jit(jax.vmap(thresholds.certify, (0, 0, None)))
        contenders["One vmap"] = lambda: compiled(score, error, RISK)
    times = timing.race(contenders)
    print(f"{SAMPLES} samples of {ROWS} rows, on {timing.processor()}")
    for name, seconds in times.items():
        print(
            f"{name}: {1e3 * seconds:.0f} ms, {seconds / min(times.values()):.1f} times the least"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop-only", action="store_true")
    main(**vars(parser.parse_args()))
