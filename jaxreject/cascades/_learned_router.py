"""A learned router: after each call, take the option whose estimated cost is least.

Having called the set S, at a trade-off t, the expected cost is

    V(S) = min(min over j in S of E[loss_j],  min over k not in S of t price_k + E[V(S + k)])

Each expectation is a ridge regression on the scores' ranks, the 16 commonest answers, the models'
agreement and the user's features.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreject._core import sharding
from jaxreject._core.numerics import matmul
from jaxreject.cascades import _basis
from jaxreject.cascades._basis import Basis
from jaxreject.cascades._calls import Calls
from jaxreject.cascades._stages import AnyArray, Stages


class Learned(NamedTuple):
    """For each set of `stages` that a row may have `seen`, an estimate of each option's cost.

    There is one option for each stage: to keep its answer if it was seen, and otherwise to call
    it. The sets rise in size. `price_weight` is the trade-off if prices are known by row, else 0.
    """

    stages: AnyArray  # [used]
    basis: Basis
    seen: AnyArray  # [sets, used]
    allowed: AnyArray  # [sets, used]
    weights: AnyArray  # [sets, columns, used]
    price_weight: AnyArray

    @property
    def dtype(self) -> np.dtype:
        return self.weights.dtype

    def follow(self, stages: Stages, calls: Calls) -> Calls:
        """Each row takes its cheapest option, until it keeps an answer or a call fails."""
        cheapest = self._cheapest_options(stages)
        failed = jnp.isnan(stages.score[:, self.stages])
        every_stage = jnp.arange(stages.score.shape[1])

        def step(_: int, calls: Calls) -> Calls:
            called = calls.turn[:, self.stages] > 0
            goes_on = ~(called & failed).any(-1)
            is_in_set = (called[:, None] == self.seen[None]).all(-1)
            option = jnp.where(is_in_set, cheapest, 0).max(-1)
            stage = self.stages[option]
            is_chosen = goes_on[:, None] & (stage[:, None] == every_stage[None])
            keeps = (is_chosen & (calls.turn > 0)).any(-1)  # and does so again in each later step
            return calls.calling(is_chosen, place=every_stage).keeping(stage, keeps)

        steps = len(self.stages) + 1  # at most a call to each, and then an answer
        start = sharding.varying_like(calls, lambda: cheapest)
        return lax.fori_loop(0, steps, step, start)

    def _cheapest_options(self, stages: Stages) -> Array:
        """[rows, sets]: what each row would do, if it had seen each set."""
        sets, columns, used = self.weights.shape
        weights = jnp.transpose(self.weights, (1, 0, 2)).reshape(columns, sets * used)
        estimates = matmul(self._design(stages), weights).reshape(stages.score.shape[0], sets, used)
        quotes = self.price_weight * stages.price[:, self.stages]
        cost = estimates + jnp.where(self.seen[None], 0, quotes[:, None])
        return jnp.where(self.allowed[None], cost, jnp.inf).argmin(-1)

    def _design(self, stages: Stages) -> Array:
        prediction = hints = None
        if self.basis.classes is not None:
            prediction = stages.prediction[:, self.stages]
        if self.basis.hints is not None:
            hints = self.basis.hints.estimates(stages.features)
        score = stages.score[:, self.stages]
        return jnp.asarray(_basis.design(self.basis, score, prediction, hints))
