"""Cascades of priced models beside the best single model, random mixing and chains of thresholds.

Every figure is from the held-out half of the rows, and a mean over the splits.
"""

import csv
import itertools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import running
import sources

import jaxreject as jr
from jaxreject import cascades

BUDGETS, QUANTILES, FEW_ROWS, DELTA = 12, 20, 300, 0.1
TASKS = ("rafdb", "imdb", "yelp", "mmlu", "arc", "cifar10h")
PAIRS = {
    "imdb": ["amazon", "google"],
    "rafdb": ["github_cnn", "microsoft"],
    "simulated": ["weak", "strong"],
}


class Task(NamedTuple):
    """Each array but the prices is [rows, models]."""

    names: list[str]
    score: np.ndarray
    price: np.ndarray
    prediction: np.ndarray | None
    error: np.ndarray

    def at(self, rows: np.ndarray) -> "Task":
        prediction = None if self.prediction is None else self.prediction[rows]
        return Task(self.names, self.score[rows], self.price, prediction, self.error[rows])

    @property
    def stages(self) -> cascades.Stages:
        return cascades.Stages(self.score, self.price, self.prediction)

    @property
    def best(self) -> int:
        return int(self.error.mean(0).argmin())


def of_classifiers(models: sources.Classifiers) -> Task:
    probs = np.stack([models.weak, models.middle, models.strong], 1)
    score = np.asarray(jr.scores.error_log_odds(jr.logits_from_probs(probs)))
    error = 1.0 * (probs.argmax(-1) != models.labels[:, None])
    return Task(
        ["weak", "middle", "strong"], score, np.array([1.0, 5, 25]), probs.argmax(-1), error
    )


def load(folder: Path, name: str) -> Task:
    if name == "cifar10h":
        return of_classifiers(sources.classifiers(folder / name))
    with open(folder / "priced/prices.csv") as file:
        prices = {x["model"]: float(x["price"]) for x in csv.DictReader(file) if x["task"] == name}
    table = np.genfromtxt(folder / f"priced/{name}.csv", delimiter=",", names=True)

    def columns(role: str) -> np.ndarray:
        return np.stack([table[f"{x}_{role}"] for x in prices], -1)

    prediction = columns("prediction") if "label" in table.dtype.names else None
    right = columns("correct") if prediction is None else prediction == table["label"][:, None]
    price = np.array(list(prices.values()))
    return Task(list(prices), -columns("confidence"), price, prediction, 1.0 - right)


def halves(task: Task, seed: int) -> list[Task]:
    order = np.random.default_rng(seed).permutation(len(task.error))
    return [task.at(rows) for rows in np.array_split(order, 2)]


def routed(cascade: cascades.Cascade, task: Task) -> tuple[float, float]:
    """Mean price and error."""
    answered_by, _, price = cascade.route(task.stages)
    return float(price.mean()), task.error[np.arange(len(task.error)), answered_by].mean()


def learned(train: Task, test: Task, budgets: np.ndarray, seed: int) -> np.ndarray:
    found = [
        cascades.for_budget(train.stages, train.error, x, key=jax.random.key(seed)) for x in budgets
    ]
    return np.array([routed(x, test) for x in found])


def every_chain(task: Task, cuts: np.ndarray) -> np.ndarray:
    """Price and error of each chain of up to three models, [2, chains], by brute force."""
    passes = [1.0 * (x[:, None] >= y) for x, y in zip(task.score.T, cuts.T, strict=True)]
    found, error, rows = [], task.error.T, len(task.error)
    for a, b, c in itertools.permutations(range(len(task.price)), 3):
        second, third = passes[a].mean(0)[:, None], passes[a].T @ passes[b] / rows
        price = task.price[a] + second * task.price[b] + third * task.price[c]
        loss = error[a].mean() + ((error[b] - error[a]) @ passes[a])[:, None] / rows
        loss = loss + (passes[a].T * (error[c] - error[b])) @ passes[b] / rows
        found.append([price.ravel(), loss.ravel()])
    return np.concatenate(found, -1)


def thresholds(train: Task, test: Task, budgets: np.ndarray) -> np.ndarray:
    cuts = np.quantile(train.score, np.arange(1, QUANTILES) / QUANTILES, axis=0)
    cuts = np.vstack([cuts, np.full(cuts.shape[1], np.inf)])  # shorter chains pass nothing on
    price, error = every_chain(train, cuts)
    chosen = [np.where(price <= x + 1e-9, error + 1e-9 * price, np.inf).argmin() for x in budgets]
    return every_chain(test, cuts)[:, chosen].T


def mixing(train: Task, test: Task, budgets: np.ndarray) -> np.ndarray:
    """Each row goes at random to one of two models."""
    from scipy.optimize import linprog

    ones = np.ones((1, len(train.price)))
    shares = [linprog(train.error.mean(0), [train.price], [x], ones, [1]).x for x in budgets]
    return np.array(shares) @ np.c_[test.price, test.error.mean(0)]


def mean_accuracy(points: np.ndarray, budgets: np.ndarray) -> float:
    """Interpolated at the prices that were really paid, so that overspending gains nothing."""
    price, error = points[np.argsort(points[:, 0])].T
    return 100 * (1 - np.interp(budgets, price, error).mean())


def frontier_row(task: Task, seed: int) -> list[float]:
    train, test = halves(task, seed)
    few = train.at(np.arange(FEW_ROWS))
    budgets = np.linspace(task.price.min(), task.price[task.best], BUDGETS)
    found = [
        mixing(train, test, budgets),
        thresholds(train, test, budgets),
        learned(train, test, budgets, seed),
        thresholds(few, test, budgets),
        learned(few, test, budgets, seed),
    ]
    alone = 100 * (1 - test.error[:, train.best].mean())
    return [alone, *(mean_accuracy(x, budgets) for x in found)]


def frontiers(tasks: dict[str, Task], seeds: range) -> None:
    print("| Task | Best model | Mixing | Thresholds | Router | Thresholds, 300 | Router, 300 |")
    print("|---" * 7 + "|")
    for name, task in tasks.items():
        found = np.mean([frontier_row(task, x) for x in seeds], 0)
        print(f"| {name} |", *(f"{x:.2f} |" for x in found), flush=True)


def budgets(tasks: dict[str, Task], seeds: range) -> None:
    given, (name, task) = np.array([2.5, 5, 10]), next(iter(tasks.items()))
    found = np.array([learned(*halves(task, x), given, x) for x in seeds])
    print(f"| Budget on {name} | Accuracy | Price | Most in one split |\n|---|---|---|---|")
    for budget, (price, error) in zip(given, found.transpose(1, 2, 0), strict=True):
        figures = 100 * (1 - error.mean()), price.mean(), price.max()
        print(f"| {budget:g} |", *(f"{x:.2f} |" for x in figures))


def certificates(tasks: dict[str, Task], seeds: range) -> None:
    print("| Task | Certified in | Share of the best model's price |\n|---|---|---|")
    for name, task in tasks.items():
        found = [
            cascades.certify(
                task.stages, task.error, 0.01, DELTA, key=jax.random.key(x), baseline=task.best
            )
            for x in seeds
        ]
        share = np.mean([x.price / x.baseline_price for x in found])
        print(f"| {name} | {sum(x.feasible for x in found)} of {len(seeds)} | {share:.3f} |")


def avoided(task: Task, pair: list[str], seed: int) -> tuple[float, float]:
    """The share of all calls to the second model that are avoided, and agreement on the rest."""
    used = [task.names.index(x) for x in pair]
    prediction = task.prediction[:, used]
    differs = 1.0 * (prediction != prediction[:, 1:])
    task = Task(pair, task.score[:, used], task.price[used], prediction, differs)
    order = np.random.default_rng(seed).permutation(len(differs))
    asked, rest = task.at(order[:1000]), task.at(order[1000:])
    found = cascades.certify(asked.stages, asked.error, 0.1, DELTA, key=jax.random.key(seed))
    called = found.cascade.route(rest.stages).called[:, 1]
    return float((~called).sum() / order.size), 1 - routed(found.cascade, rest)[1]


def agreement(tasks: dict[str, Task], seeds: range) -> None:
    print("| Task | From | To | Calls avoided | Agreement |\n|---|---|---|---|---|")
    for name, pair in ((x, PAIRS[x]) for x in PAIRS if x in tasks):
        found = np.mean([avoided(tasks[name], pair, x) for x in seeds], 0)
        print("|", *(f"{x} |" for x in (name, *pair)), *(f"{x:.1%} |" for x in found))


TABLES = {x.__name__: x for x in (frontiers, budgets, certificates, agreement)}

if __name__ == "__main__":
    parser = running.parser(__doc__, "the folder of priced/ and cifar10h/")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--splits", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.data is None:
        loaded = {"simulated": of_classifiers(sources.classifiers(None, arguments.quick))}
    else:
        loaded = {name: load(arguments.data, name) for name in TASKS}
    for table in arguments.tables:
        TABLES[table](loaded, range(1 if arguments.quick else arguments.splits))
        print(flush=True)
