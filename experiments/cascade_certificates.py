"""How often the certificate of `cascades.certify` breaks, on models whose true losses are known."""

from typing import NamedTuple

import jax
import numpy as np
import running

from jaxreject import cascades

POPULATION, DELTA, PRICE = 20_000, 0.1, np.array([1.0, 3, 10])


class Case(NamedTuple):
    rows: int
    within: float
    baseline: int | None = -1
    blind: bool = False  # the scores say nothing, and the cheap models only just miss the target
    graded: bool = False  # losses anywhere from 0 to 1
    by_loss: bool = False  # the rows come sorted


CASES = {
    "Gap 0.02": Case(1500, 0.02),
    "Gap 0.05, graded losses": Case(300, 0.05, graded=True),
    "Risk 0.2": Case(600, 0.2, baseline=None),
    "Gap 0.05, blind scores, sorted": Case(200, 0.05, blind=True, by_loss=True),
}


def world(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Each model's score and mean loss on each row of the population."""
    rng = np.random.default_rng(0)
    hardness = rng.standard_normal((POPULATION, 1)) + rng.standard_normal((POPULATION, 3))
    mean = 1 / (1 + np.exp(np.array([1.0, 2, 3]) - hardness))
    if case.blind:
        mean = np.broadcast_to(0.1 + (case.within + 0.001) * np.array([1, 1, 0]), mean.shape)
    return hardness + rng.standard_normal(hardness.shape) / 2, mean


def trial(case: Case, draws: int) -> np.ndarray:
    """The shares of the draws that were certified and broken, and whose interval held the price."""
    (score, mean), found = world(case), []
    floor = 0 if case.baseline is None else mean[:, case.baseline].mean()
    for seed in range(draws):
        rng = np.random.default_rng([seed, case.rows])
        rows = rng.integers(POPULATION, size=case.rows)
        chance = mean[rows]
        loss = rng.beta(chance, 1 - chance) if case.graded else rng.random((case.rows, 1)) < chance
        order = np.argsort(loss[:, 0], kind="stable") if case.by_loss else np.arange(case.rows)
        stages, key = cascades.Stages(score[rows[order]], PRICE), jax.random.key(0)
        result = cascades.certify(
            stages, loss[order], case.within, DELTA, key=key, baseline=case.baseline
        )
        answered_by, _, price = map(np.asarray, result.cascade.route(cascades.Stages(score, PRICE)))
        broken = mean[np.arange(POPULATION), answered_by].mean() - floor > case.within
        low, high = result.price_interval
        found.append([result.feasible, result.feasible and broken, low <= price.mean() <= high])
    return np.mean(found, 0)


if __name__ == "__main__":
    parser = running.parser(__doc__)
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    draws = 1 if arguments.quick else arguments.draws
    print("| Target | Rows | Certified | Broken | Price in its interval |\n|---|---|---|---|---|")
    for name, case in list(CASES.items())[: 1 if arguments.quick else None]:
        print(f"| {name} | {case.rows} |", *(f"{x:.3f} |" for x in trial(case, draws)), flush=True)
