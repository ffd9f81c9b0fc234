"""How the time to fit a cascade of twelve models grows with the rows."""

import argparse
import resource
import time

import jax
import numpy as np

from jaxreject import cascades, workflow

MODELS, CLASSES = 12, 10
PRICE = np.geomspace(0.1, 10, MODELS)


def simulate(rows: int) -> tuple[cascades.Stages, np.ndarray]:
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=(rows, 1))
    doubt = rng.standard_normal((rows, 1)) + rng.standard_normal((rows, MODELS))
    wrong = doubt + rng.logistic(size=doubt.shape) > np.linspace(0, 3, MODELS)
    prediction = (labels + wrong * rng.integers(1, CLASSES, doubt.shape)) % CLASSES
    return cascades.Stages(doubt, PRICE, prediction), wrong


def seconds(rows: int) -> list[float]:
    (stages, wrong), key, found = simulate(rows), jax.random.key(0), []
    logs = [
        {"score": score, "prediction": said, "correct": ~x}
        for score, said, x in zip(stages.score.T, stages.prediction.T, wrong.T, strict=True)
    ]
    for job in (
        lambda: cascades.fit(stages, wrong, 0.02, key=key),
        lambda: cascades.for_budget(stages, wrong, 3, key=key),
        lambda: cascades.certify(stages, wrong, 0.01, key=key),
        lambda: workflow.cascade([(f"m{i}", PRICE[i], x) for i, x in enumerate(logs)]),
    ):
        start = time.perf_counter()
        job()
        found.append(time.perf_counter() - start)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6000)
    rows = parser.parse_args().rows
    print("| Rows | fit | for_budget | certify | The command | Peak GB |\n" + "|---" * 6 + "|")
    times = []
    for size in (rows, 10 * rows):
        times.append(seconds(size))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"| {size:,} |", *(f"{x:.1f} s |" for x in times[-1]), f"{peak:.1f} |", flush=True)
    print("| Ratio |", *(f"{y / x:.1f} |" for x, y in zip(*times, strict=True)), "|")
