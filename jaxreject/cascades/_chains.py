"""Every chain of up to three stages, with every pair of thresholds, cut down to the best."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxreject.cascades._bins import BINS, Bins
from jaxreject.cascades._problem import Outcome, Problem, undominated
from jaxreject.cascades._rules import Chain

_BANDWIDTH = 0.5  # times rows ** -0.2, on the scale of the bins' bounds


class Chains(NamedTuple):
    """Chains by rising price and falling loss. A stage keeps the rows of its first `kept` bins."""

    price: np.ndarray
    loss: np.ndarray
    order: np.ndarray  # [chains, 3]
    kept: np.ndarray  # [chains, 3]

    def at(self, positions: np.ndarray) -> "Chains":
        return Chains(*(x[positions] for x in self))


class _Rows(NamedTuple):
    problem: Problem
    bins: Bins
    closing: Outcome
    smoothers: list[np.ndarray]
    choices: list[np.ndarray]  # for each stage, the numbers of bins that it may keep
    luck: float  # about the most that chance moves a loss between nearby thresholds
    floor: float  # the loss of always keeping the best answer


def search(problem: Problem, bins: Bins, last: int | None = None) -> Chains:
    """The chains that no other beats in both price and loss, among those that end in `last`."""
    closing, every = problem.closing(), range(problem.loss.shape[1])
    # To keep no row, or every row, only repeats a shorter chain, unless some calls fail.
    choices = [np.arange(1, bins.used(x) + problem.failed[:, x].any()) for x in every]
    luck = problem.loss.std(0).mean() / np.sqrt(problem.rows)
    smoothers, floor = [_smoother(bins, x) for x in every], problem.loss.min(-1).mean()
    rows = _Rows(problem, bins, closing, smoothers, choices, luck, floor)
    ends = np.array(every if last is None else [last])
    alone = np.repeat(ends[:, None], 3, -1)
    price, loss = closing.price.mean(0)[ends], closing.loss.mean(0)[ends]
    best = _undominated(Chains(price, loss, alone, np.full_like(alone, BINS)))
    for first, second in itertools.permutations(every, 2):
        for others in _starting_with(rows, first, second, ends[ends != first]):
            best = _merged(best, others)
    return best


def rule(chains: Chains, position: int, bins: Bins) -> Chain:
    order = chains.order[position]
    ends = [(0, 0), (1, 1)]
    thresholds = np.pad(bins.edges, ends, constant_values=np.inf)[order, chains.kept[position]]
    return Chain(order.astype(np.int32), thresholds)


def _starting_with(rows: _Rows, first: int, second: int, ends: np.ndarray) -> Iterator[Chains]:
    """Its tables are [bins kept by the first, bins kept by the second]."""
    own, price, closing = rows.problem.loss, rows.problem.stages.price, rows.closing
    cell = rows.bins.of_row[:, first] * (BINS + 1) + rows.bins.of_row[:, second]

    def passed_on(values: np.ndarray) -> np.ndarray:
        """The total over the rows that both stages pass on, divided by all rows."""
        table = np.bincount(cell, values, (BINS + 1) ** 2).reshape(BINS + 1, BINS + 1)
        return table[::-1, ::-1].cumsum(0).cumsum(1)[::-1, ::-1] / len(own)

    start = Outcome(own[:, first].mean(), price[:, first].mean(dtype=float))
    two_losses = start.loss + passed_on(own[:, second] - own[:, first])[:, :1]
    two_prices = start.price + passed_on(price[:, second])[:, :1]
    for end in ends:
        if end == second:
            loss = start.loss + passed_on(closing.loss[:, end] - own[:, first])[:, [0] * (BINS + 1)]
            paid = start.price + passed_on(closing.price[:, end])[:, [0] * (BINS + 1)]
        else:
            loss = two_losses + passed_on(closing.loss[:, end] - own[:, second])
            paid = two_prices + passed_on(closing.price[:, end])
        loss = _smoothed(loss, rows, first, second)
        later = [BINS] if end == second else rows.choices[second]
        one, two = (x.ravel() for x in np.meshgrid(rows.choices[first], later))
        kept = np.stack([one, two, np.full_like(one, BINS)], -1)
        order = np.broadcast_to([first, second, end], kept.shape)
        yield Chains(paid[one, two], loss[one, two], order, kept)


def _smoothed(loss: np.ndarray, rows: _Rows, first: int, second: int) -> np.ndarray:
    """So that no threshold is chosen for its luck. A real bend or a perfect chain survives."""
    smooth = rows.smoothers[first] @ loss @ rows.smoothers[second].T
    smooth = np.clip(
        smooth, (loss + np.maximum(loss - rows.luck, rows.floor)) / 2, loss + rows.luck / 2
    )
    return np.where(loss <= rows.floor + 1e-12, rows.floor, smooth)


def _smoother(bins: Bins, stage: int) -> np.ndarray:
    """The matrix of a local linear fit across a stage's thresholds. It leaves both ends alone."""
    index, used = bins.of_row[:, stage], bins.used(stage) + 1
    kept = np.r_[0, np.bincount(index, minlength=BINS).cumsum()][:used] / index.size
    at = bins.bounds[stage, :used, None].astype(float)
    width = _BANDWIDTH * index.size**-0.2 * np.clip(4 * np.minimum(at, 1 - at), 1e-9, 1)
    weight = np.exp(-0.5 * ((at.T - at) / width) ** 2)
    weight /= weight.sum(-1, keepdims=True)
    centre = weight @ kept[:, None]
    spread = (weight * (kept - centre) ** 2).sum(-1, keepdims=True)
    slope = np.divide(kept[:, None] - centre, spread, where=spread > 1e-18, out=0 * spread)
    matrix = np.eye(BINS + 1)
    matrix[:used, :used] = weight * (1 + slope * (kept - centre))
    return matrix


def _merged(best: Chains, others: Chains) -> Chains:
    cheaper = np.searchsorted(best.price, others.price, "right")
    others = others.at(np.flatnonzero(others.loss < np.r_[np.inf, best.loss][cheaper]))
    if not others.price.size:
        return best
    return _undominated(Chains(*map(np.concatenate, zip(best, others, strict=True))))


def _undominated(chains: Chains) -> Chains:
    return chains.at(undominated(chains.price, chains.loss))
