"""The learned routers worth having: which stages they use, and which is best for a target."""

import bisect
import itertools
from typing import NamedTuple

import numpy as np

from jaxreject.cascades import _learning
from jaxreject.cascades._bins import Bins
from jaxreject.cascades._learning import Hinted, Learner, Seen
from jaxreject.cascades._problem import Outcome, Problem
from jaxreject.cascades._rules import Learned

_MOST_CALLS = 3  # a row; a fourth added more noise than it gained
_MOST_USED = 6
_STRIDE = 16  # trade-offs between those of the coarse search
_TRADEOFFS = 64 * _STRIDE + 1
_GLANCE = 10_000  # rows, for choosing among many stages


class Router(NamedTuple):
    """Mean price and loss, with each row routed by estimates that left it out."""

    price: float
    loss: float
    first: int | None
    tradeoff: float
    weights: dict[Seen, np.ndarray]


class Routers:
    def __init__(self, problem: Problem, bins: Bins) -> None:
        hints = _learning.hints(problem)
        stages = _shortlist(problem, bins, hints)
        self._learner = Learner(_learning.evidence(problem, bins, stages, hints), _MOST_CALLS)
        self._tradeoffs = _tradeoffs(problem, _TRADEOFFS)
        self._found: dict[float, list[Router]] = {}

    def at(self, tradeoff: float) -> list[Router]:
        if tradeoff not in self._found:
            self._found[tradeoff] = _routers(self._learner, tradeoff)
        return self._found[tradeoff]

    def within(self, budget: float) -> list[Router]:
        """For each first stage, the router at the least trade-off that keeps to the budget.

        One trade-off for all would leave wide gaps in price where the best first stage changes.
        """
        cheapest, last = self._rung(_TRADEOFFS - 1), _TRADEOFFS - 1
        starts = [i for i, x in enumerate(cheapest) if x.price <= budget]
        rungs = {i: self._first_within(budget, i, range(0, last + 1, _STRIDE)) for i in starts}

        def promise(start: int) -> float:
            ends = [self._rung(x)[start] for x in (rungs[start], max(rungs[start] - _STRIDE, 0))]
            return float(np.interp(budget, [x.price for x in ends], [x.loss for x in ends]))

        # A fine search is dear, so only the likeliest first stage gets one.
        if (best := min(starts, key=promise, default=None)) is not None:
            finer = range(max(rungs[best] - _STRIDE + 1, 0), rungs[best] + 1)
            rungs[best] = self._first_within(budget, best, finer)
        return [self._rung(x)[start] for start, x in rungs.items()]

    def _rung(self, position: int) -> list[Router]:
        return self.at(self._tradeoffs[position])

    def _first_within(self, budget: float, start: int, rungs: range) -> int:
        """The last of the rungs is known to keep to the budget."""

        def keeps_to_it(position: int) -> bool:
            return self._rung(position)[start].price <= budget

        return rungs[bisect.bisect_left(rungs, True, hi=len(rungs) - 1, key=keeps_to_it)]

    def rule(self, router: Router) -> Learned:
        return self._learner.rule(router.weights, router.first, router.tradeoff)


def _routers(learner: Learner, tradeoff: float) -> list[Router]:
    """One for each first stage and, if anything is known before a call, one that chooses it."""
    steps, evidence = learner.steps(tradeoff), learner.evidence
    outcomes: dict[int | None, Outcome] = {
        first: learner.calling(first, Seen(), steps) for first in range(len(evidence.stages))
    }
    if evidence.quoted or evidence.basis.hints:
        outcomes[None] = steps[Seen()].outcome
    weights = {seen: step.weights for seen, step in steps.items()}
    return [
        Router(price.mean(dtype=float), loss.mean(dtype=float), first, tradeoff, weights)
        for first, (loss, price) in outcomes.items()
    ]


def _tradeoffs(problem: Problem, count: int) -> list[float]:
    """From one at which the dearest call is all but free, to one at which no call pays."""
    price, span = problem.stages.price.mean(0, dtype=float), np.ptp(problem.loss) or 1.0
    paid = price[price > 0] if price.any() else np.ones(1)
    least = max(paid.min(), 1e-6 * paid.max())
    return list(np.geomspace(1e-3 * span / paid.max(), span / least, count).tolist())


def _shortlist(problem: Problem, bins: Bins, hints: Hinted | None) -> np.ndarray:
    """The stages that make the best pairs, taken greedily over a range of trade-offs."""
    count = problem.loss.shape[1]
    if count <= _MOST_USED:
        return np.arange(count)
    sample, tradeoffs = problem.at(slice(_GLANCE)), _tradeoffs(problem, 12)
    hints = hints and (hints[0], hints[1][:_GLANCE])
    costs = {}
    for pair in itertools.combinations(range(count), 2):
        learner = Learner(_learning.evidence(sample, bins, np.array(pair), hints), 2)
        costs[pair] = [min(x.loss + t * x.price for x in _routers(learner, t)) for t in tradeoffs]

    def cost(stages: tuple[int, ...]) -> float:
        """The best pair counts most, but a stage that makes a good second best has its use."""
        ranked = np.sort([costs[x] for x in itertools.combinations(sorted(stages), 2)], 0)
        return float(0.3 ** np.arange(len(ranked)) @ ranked.sum(-1))

    chosen: tuple[int, ...] = min(costs, key=cost)
    while len(chosen) < _MOST_USED:
        chosen = min(((*chosen, x) for x in range(count) if x not in chosen), key=cost)
    return np.sort(chosen)
