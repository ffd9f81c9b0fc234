"""How often the 95% intervals of `compare` hold the true difference between two scores."""

import numpy as np
import running

from jaxreject import workflow

KEYS = ("aurc", "augrc", "risk@0.5", "risk@0.8", "risk@0.9")
CASES = ((2000, 0.1), (2000, 0.003), (50_000, 0.1), (50_000, 0.0002), (10**6, 0.001))


def draw(rng: np.random.Generator, rows: int, rate: float) -> tuple[np.ndarray, ...]:
    """Two noisy views of each row's chance of an error, and that chance, of mean near `rate`."""
    doubt = rng.standard_normal(rows)
    chance = np.minimum(rate * np.exp(1.2 * doubt - 0.72), 1)
    return doubt + rng.standard_normal(rows), doubt + 0.6 * rng.standard_normal(rows), chance


def figures(score: np.ndarray, loss: np.ndarray) -> np.ndarray:
    total = loss[np.argsort(score)].cumsum()
    risk = total / np.arange(1, loss.size + 1)
    at = [round(x * loss.size) - 1 for x in (0.5, 0.8, 0.9)]
    return np.array([risk.mean(), total.mean() / loss.size, *risk[at]])


def coverage(rows: int, rate: float, draws: int, resamples: int = 1000) -> np.ndarray:
    rng = np.random.default_rng(0)
    first, second, chance = draw(rng, 4_000_000, rate)
    true, held = figures(second, chance) - figures(first, chance), []
    for seed in range(draws):
        first, second, chance = draw(rng, rows, rate)
        log = {"score": first, "loss": rng.random(rows) < chance}
        found = workflow.compare(log, extra={"other": second}, resamples=resamples, seed=seed)
        bounds = found.scores["other"].versus_baseline
        held.append(
            [bounds[k]["low"] <= x <= bounds[k]["high"] for k, x in zip(KEYS, true, strict=True)]
        )
    return np.mean(held, 0)


if __name__ == "__main__":
    parser = running.parser(__doc__)
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    draws = 1 if arguments.quick else arguments.draws
    print("| Rows | Errors |", *(f"{key} |" for key in KEYS), "\n" + "|---" * 7 + "|")
    for rows, rate in CASES[:1] if arguments.quick else CASES:
        print(
            f"| {rows:,} | {rate:.2%} |",
            *(f"{x:.3f} |" for x in coverage(rows, rate, draws)),
            flush=True,
        )
