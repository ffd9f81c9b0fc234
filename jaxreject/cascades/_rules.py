"""The two kinds of rule, a chain of thresholds and a learned router, and how a row walks each."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreject._core import sharding
from jaxreject._core.numerics import matmul
from jaxreject.cascades import _basis
from jaxreject.cascades._basis import Basis
from jaxreject.cascades._stages import Stages


class Walk(NamedTuple):
    """Where each row's walk ended."""

    answered_by: Array  # [rows]: -1 while no answer is kept
    turn: Array  # [rows, stages]: 1 for the first stage called, and so on; 0 if not called

    def calling(self, chosen: Array) -> "Walk":
        """After a call to the stage that `chosen` marks in each row, unless made already."""
        later = self.turn.max(-1, keepdims=True) + 1
        return self._replace(turn=jnp.where(chosen & (self.turn == 0), later, self.turn))


class Chain(NamedTuple):
    """Ask the stages in `order`, and keep the first answer whose score is below its threshold."""

    order: Any  # [calls]
    thresholds: Any  # [calls]


class Learned(NamedTuple):
    """For each set of `stages` that a row may have `seen`, an estimate of each option's cost.

    There is one option for each stage: to keep its answer if it was seen, and otherwise to call
    it. The sets rise in size. `price_weight` is the trade-off if prices are known by row, else 0.
    """

    stages: Any  # [used]
    basis: Basis
    seen: Any  # [sets, used]
    allowed: Any  # [sets, used]
    weights: Any  # [sets, columns, used]
    price_weight: Any


def start(score: Array) -> Walk:
    turn = jnp.zeros(score.shape, jnp.int32)
    return sharding.varying_like(Walk(turn[:, 0] - 1, turn), lambda: score)


def along(chain: Chain, score: Array, walk: Walk) -> Walk:
    """Rows that have no answer yet go down the chain."""

    def step(walk: Walk, link: Chain) -> tuple[Walk, None]:
        waiting = walk.answered_by < 0
        walk = walk.calling(waiting[:, None] & (jnp.arange(score.shape[1]) == link.order)[None])
        kept = waiting & (score[:, link.order] < link.thresholds)
        return walk._replace(answered_by=jnp.where(kept, link.order, walk.answered_by)), None

    return lax.scan(step, walk, chain)[0]


def through(rule: Learned, stages: Stages, walk: Walk) -> Walk:
    """Each row takes its cheapest option, until it keeps an answer or a call fails."""
    score, price = stages.score[:, rule.stages], stages.price[:, rule.stages]
    prediction = None if rule.basis.classes is None else stages.prediction[:, rule.stages]
    hints = rule.basis.hints and _basis.hinted(rule.basis.hints, stages.features)
    columns = _basis.design(rule.basis, score, prediction, hints)

    def step(walk: Walk, node: tuple[Array, Array, Array]) -> tuple[Walk, None]:
        seen, allowed, weights = node[0][None], node[1][None], node[2]
        called = walk.turn[:, rule.stages] > 0
        here = (called == seen).all(-1) & ~(called & jnp.isnan(score)).any(-1)
        cost = matmul(columns, weights)
        cost += jnp.where(seen, 0, rule.price_weight * price)
        option = jnp.where(allowed, cost, jnp.inf).argmin(-1)
        stage, stops = rule.stages[option], here & seen[0, option]
        walk = walk.calling(here[:, None] & jax.nn.one_hot(stage, walk.turn.shape[1], dtype=bool))
        return walk._replace(answered_by=jnp.where(stops, stage, walk.answered_by)), None

    return lax.scan(step, walk, (rule.seen, rule.allowed, rule.weights))[0]
