"""Which loss to estimate a ratio with: covariate shift, a step weight, and ranking."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import running
import sources
from sklearn.metrics import average_precision_score, roc_auc_score

from jaxreject import ratio

KEY = jax.random.key(0)
LOSSES = (
    ratio.LOGISTIC,
    ratio.EXPONENTIAL,
    ratio.SQUARE,
    ratio.KLIEP,
    ratio.LSIF,
    ratio.power(0.5),
    ratio.p_classification(3),
)


def covariate_shift(seeds: int, losses: tuple[ratio.ProperLoss, ...]) -> None:
    """A line fitted to y = x^3 - x, trained on N(0.5, 0.5^2) and tested on N(0, 0.3^2)."""
    errors: dict[str, list[float]] = {}
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        train, test = rng.normal(0.5, 0.5, 200), rng.normal(0, 0.3, 200)
        y = train**3 - train + rng.normal(0, 0.3, 200)
        p, q = np.c_[test, test**2], np.c_[train, train**2]
        weights = {
            "none": np.ones(200),
            "true ratio": np.exp(2 * (train - 0.5) ** 2 - train**2 / 0.18),
        }
        weights |= {loss.name: ratio.fit(p, q, key=KEY, loss=loss).ratio(q) for loss in losses}
        weights |= {
            f.__name__: f(test, train, key=KEY).ratio(train) for f in (ratio.ulsif, ratio.kliep)
        }
        for name, w in weights.items():
            line = np.polyfit(train, y, 1, w=np.sqrt(np.float64(w) / np.max(w)))
            errors.setdefault(name, []).append(
                np.mean((np.polyval(line, test) - test**3 + test) ** 2)
            )
    print("| Weights | Median excess test error | Worst |\n|---|---|---|")
    for name, values in errors.items():
        print(f"| {name} | {np.median(values):.4f} | {np.max(values):.4f} |")


def step_weight(seeds: int) -> None:
    """A log-linear model of a ratio that is not log-linear, judged where the ratio is near 1/2."""
    step = ratio.from_weight(
        lambda r: jnp.where((r > 0.4) & (r < 0.625), 50.0, 1.0) / (r * (1 + r))
    )
    print("\n| Loss | Log-ratio error near 1/2 | Everywhere |\n|---|---|---|")
    for name, loss in (("logistic", ratio.LOGISTIC), ("logistic, 50 times near 1/2", step)):
        errors = []
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            p, q = rng.beta(4, 1, 5000), rng.random(5000)
            x = rng.random(5000)
            true = np.log(4 * x**3)
            miss = np.abs(ratio.fit(p, q, key=KEY, loss=loss).log_ratio(x) - true)
            errors.append([miss[np.abs(true - np.log(0.5)) < 0.2].mean(), miss.mean()])
        print(f"| {name} |", *(f"{x:.3f} |" for x in np.mean(errors, 0)))


def ranking(x: np.ndarray, positive: np.ndarray, splits: int) -> None:
    figures: dict[str, list] = {"logistic": [], "linear LSIF": []}
    for seed in range(splits):
        train, test = np.split(np.random.default_rng(seed).permutation(len(x)), [2 * len(x) // 3])
        samples = x[train][positive[train]], x[train][~positive[train]]
        scores = (
            ratio.fit(*samples, key=KEY).log_ratio(x[test]),
            ratio.linear_lsif(*samples).ratio(x[test]),
        )
        for name, score in zip(figures, scores, strict=True):
            figures[name].append(
                [f(positive[test], score) for f in (roc_auc_score, average_precision_score)]
            )
    print("\n| Loss | AUC | Average precision |\n|---|---|---|")
    for name, values in figures.items():
        print(f"| {name} |", *(f"{x:.4f} |" for x in np.mean(values, 0)))


def main(data: Path | None, quick: bool) -> None:
    seeds, splits, losses = (1, 1, LOSSES[:1]) if quick else (20, 10, LOSSES)
    covariate_shift(seeds, losses)
    step_weight(seeds)
    ranking(*sources.two_classes(data), splits)


if __name__ == "__main__":
    main(**vars(running.parser(__doc__, "magic.csv").parse_args()))
