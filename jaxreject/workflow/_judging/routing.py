"""The cascade for a target, and how it does on rows that did not choose it."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreject.cascades import Cascade, Frontier, Stages, _certify, _fit, _problem
from jaxreject.cascades._cascade import walk_in_chunks
from jaxreject.cascades._problem import Problem
from jaxreject.workflow._judging.targets import UnreachableTarget
from jaxreject.workflow._progress import track

_WITHIN = 0.01  # with no target given


class Target(NamedTuple):
    name: str
    value: float
    delta: float

    def record(self) -> dict[str, float]:
        return {self.name: self.value} | ({} if self.name == "budget" else {"delta": self.delta})


class Choice(NamedTuple):
    """`price` and the shares are over the rows that were `measured`; `loss` is held out."""

    cascade: Cascade
    frontier: Frontier
    measured: Problem
    baseline: int
    loss: float
    price: float
    price_interval: tuple[float, float]
    certified: bool


def one_of(
    budget: float | None, within: float | None, risk: float | None, delta: float | None
) -> Target:
    named = {"budget": budget, "within": within, "risk": risk}
    given = [(name, float(x)) for name, x in named.items() if x is not None]
    if len(given) > 1:
        raise ValueError("give at most one of budget, within and risk")
    if delta is not None and budget is not None:
        raise ValueError("delta goes with within or risk, not with a budget")
    name, value = given[0] if given else ("within", _WITHIN)
    if not 0 <= value < (1e38 if name == "budget" else 1):
        wanted = "finite and at least 0" if name == "budget" else "a share below 1, such as 0.01"
        raise ValueError(f"{name} must be {wanted}, not {value:g}")
    if delta is not None and not 0 < delta < 1:
        raise ValueError(f"delta must be strictly between 0 and 1, not {delta:g}")
    return Target(name, value, 0.05 if delta is None else float(delta))


def problem(stages: Stages, loss: np.ndarray, target: Target, abstains: bool, seed: int) -> Problem:
    if len(loss) < _fit.FOLDS:
        raise ValueError(f"a cascade needs at least {_fit.FOLDS} rows, not {len(loss)}")
    answered = loss[~np.isnan(stages.score)]
    bounded = answered.min() >= 0 and answered.max() <= 1
    if not bounded and target.name != "budget":
        raise ValueError("a guarantee needs losses from 0 to 1; rescale them, or give --budget")
    found = _problem.problem(stages, loss, jax.random.key(seed), 1.0 if bounded else None)
    # A price that comes from a model's log is not known until the model has been called.
    return found._replace(quoted=False, abstains=abstains)


def choose(problem: Problem, target: Target, baseline: int | None) -> Choice:
    """Without a `baseline`, it is the model with the least loss."""
    if target.name == "budget":
        best = int(problem.fallback()[0]) if baseline is None else baseline
        return _for_budget(problem, target.value, best)
    # The rows that test the guarantee must have no say in what it is about.
    fitting, testing = _certify.split(problem)
    best = int(fitting.fallback()[0]) if baseline is None else baseline
    against = best if target.name == "within" else None
    found = _certify.certified(problem, target.value, target.delta, against)
    if not found.feasible and against is None:
        raise UnreachableTarget(
            f"risk {target.value:g} cannot be certified at delta {target.delta:g}: the best "
            f"cascade loses {found.loss:.4g} on the {found.rows} rows kept for testing; raise "
            "--risk, or give more rows or --abstain",
            least_loss=found.loss,
        )
    frontier = _fit.undominated(_held_out(problem, _fit.budgets(problem)))
    figures = found.loss, found.price, found.price_interval, found.feasible
    return Choice(found.cascade, frontier, testing, best, *figures)


def _for_budget(problem: Problem, budget: float, baseline: int) -> Choice:
    try:
        cascade = _fit.within_budget(problem, budget)
    except _fit.BudgetTooSmall as error:
        raise UnreachableTarget(str(error), least_price=error.least) from error
    points = _held_out(problem, np.r_[_fit.budgets(problem), budget])
    price = problem.outcome(cascade).price
    mean, reach = float(price.mean()), 1.96 * float(price.std()) / math.sqrt(price.size)
    figures = float(points.loss[-1]), mean, (max(mean - reach, 0.0), mean + reach), False
    return Choice(cascade, _fit.undominated(points), problem, baseline, *figures)


def _held_out(problem: Problem, budgets: np.ndarray) -> Frontier:
    return _fit.cross_fitted(problem, budgets, track(range(_fit.FOLDS), "Testing budgets"))


def record(choice: Choice, problem: Problem, names: list[str]) -> dict[str, Any]:
    """The figures, with each stage's by its name."""
    measured = choice.measured
    alone = measured.outcome(_certify.alone(measured, choice.baseline))
    answered_by, turn = walk_in_chunks(choice.cascade, measured.stages)
    by_stage = {
        "price": problem.stages.price.mean(0, dtype=float),
        "loss": problem.loss.mean(0),
        "failed": problem.failed.mean(0),
        "first": (turn == 1).mean(0),
        "called": (turn > 0).mean(0),
        "answered": (answered_by[:, None] == np.arange(len(names))).mean(0),
    }
    return {
        "rows": problem.rows,
        "measured_rows": measured.rows,
        "certified": choice.certified,
        "loss": choice.loss,
        "price": choice.price,
        "price_interval": list(choice.price_interval),
        "baseline": names[choice.baseline],
        "baseline_loss": float(alone.loss.mean()),
        "baseline_price": float(alone.price.mean()),
        "stages": {
            name: {key: float(x[i]) for key, x in by_stage.items()} for i, name in enumerate(names)
        },
        "frontier": [
            dict(zip(Frontier._fields, map(float, point), strict=True))
            for point in zip(*choice.frontier, strict=True)
        ],
    }
