"""The catalogue's scores that take settings, each from a batch."""

from jax import Array

from jaxreject import scores
from jaxreject._policy.batch import Batch, Settings, expected_costs, loss_table


def bhattacharyya(batch: Batch, settings: Settings) -> Array:
    return scores.bhattacharyya(batch.reference, batch.logits, settings.lam)


def _belief_and_loss(batch: Batch, settings: Settings) -> tuple[Array, Array]:
    belief = batch.logits if batch.reference is None else batch.reference
    return belief, loss_table(batch.logits, settings)


def marginal(batch: Batch, settings: Settings) -> Array:
    return scores.marginal(*_belief_and_loss(batch, settings))


def joint(batch: Batch, settings: Settings) -> Array:
    return scores.joint(*_belief_and_loss(batch, settings), settings.lam)


def expected_cost(batch: Batch, settings: Settings) -> Array:
    return expected_costs(batch.logits, settings.costs).min(-1)
