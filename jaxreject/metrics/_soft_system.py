"""The mean loss of a model and an expert, with a sigmoid between them that meets a coverage.

Its derivative is that of the Lagrangian at a fixed threshold, so no tangent passes through the root
finder. The multiplier is what deferring costs at the margin.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject._core import relaxing
from jaxreject._core.numerics import finite_or_zero
from jaxreject.metrics._risks import rejection_risk


class System(NamedTuple):
    score: Array
    loss: Array
    expert_loss: Array
    coverage: Array
    temperature: Array  # in the score's units
    weights: Array | None

    def threshold(self) -> Array:
        return relaxing.threshold(self.score, self.coverage, self.temperature, self.weights)

    def lagrangian(self, threshold: Array, price: Array | float) -> Array:
        """The risk, with a rebate of `price` for each row that is deferred beyond the share."""
        deferred = relaxing.rejected(self.score, threshold, self.temperature)
        models_part = rejection_risk(deferred, self.loss, 0.0, weights=self.weights)
        experts_part = rejection_risk(
            1 - deferred, self.expert_loss - price, 0.0, weights=self.weights
        )
        total = models_part + experts_part + price * (1 - self.coverage)
        return jnp.where(jnp.isnan(threshold), jnp.nan, total)


@jax.custom_jvp
def risk(system: System) -> Array:
    return system.lagrangian(system.threshold(), price=0.0)


@risk.defjvp
def _risk_jvp(primals: tuple[System], tangents: tuple[System]) -> tuple[Array, Array]:
    (system,) = primals
    threshold = system.threshold()
    extra_loss = finite_or_zero(system.expert_loss - system.loss)
    price = relaxing.mean_at_the_margin(
        extra_loss, system.score, threshold, system.temperature, system.weights
    )
    _, tangent = jax.jvp(lambda x: x.lagrangian(threshold, price), primals, tangents)
    return risk(system), tangent
