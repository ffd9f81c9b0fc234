"""The compiled parts of deciding: each row's score, its prediction and its loss.

Each is compiled apart from the others, so that fitting and deciding get the same bits.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import calibration, losses, rejectors
from jaxreject._core import checks
from jaxreject._core.choices import LOSSES
from jaxreject._core.numerics import matmul, promote, softmax_parts
from jaxreject.policies._boosted_score import Stack
from jaxreject.policies._catalogue import OWN, Score, can_take, entry_of
from jaxreject.policies._choice import AUTO, Choice
from jaxreject.policies._network import Network
from jaxreject.policies._novelty import Novelty

Loss = str | Callable[[Array], ArrayLike]  # a name, or a function from logits to a loss table

COSTS = "costs"  # the name of the loss that a matrix of costs gives
LOGGED = "logged"  # that of a loss which a log states itself
_WORST = {"zero_one": 1.0, "brier": 2.0, "log_loss": np.inf, LOGGED: 1.0, OWN: np.inf}


class Batch(NamedTuple):
    """What a score is computed from. A model gives `logits`, or else a `logged` score."""

    logits: Any = None  # [..., classes]
    reference: Any = None  # [..., classes]
    features: Any = None  # [..., width]
    logged: Any = None  # [...]: a log's score, or minus its confidence


class Parameters(NamedTuple):
    """The arrays of a policy that scores depend on. Policies that share them share their code."""

    temperature: ArrayLike | None  # None for 1, which saves a pass over the logits
    lam: ArrayLike
    costs: ArrayLike | None
    learned: Stack | Network | Novelty | Choice | None

    def calibrated(self, logits: Array) -> Array:
        if self.temperature is None or logits is None:
            return logits
        return calibration.apply_temperature(logits, self.temperature)


def score_of(score: Score, loss: Loss, parameters: Parameters, batch: Batch) -> Array:
    if isinstance(parameters.learned, Choice) and score == AUTO:
        return _chosen_score(parameters.learned, loss, parameters._replace(learned=None), batch)
    entry = entry_of(score)
    if isinstance(score, str):
        return _named_score(entry.function, entry.takes, loss, parameters, batch)
    inputs = {"reference": batch.reference, "logits": parameters.calibrated(batch.logits)}
    values = checks.array("the score", score(*(inputs[name] for name in entry.takes)))
    if values.shape != batch.logits.shape[:-1]:
        raise ValueError(
            f"the score must give one number a row, but gave shape {values.shape} for logits of "
            f"shape {batch.logits.shape}"
        )
    return promote(values)[0]


def predict(parameters: Parameters, logits: Array | None) -> Array | None:
    """The most probable or least costly class; -1 for a row that is no distribution."""
    if logits is None:
        return None
    if parameters.costs is None:
        return _likeliest(logits)
    return _cheapest(parameters._replace(learned=None), logits)


def checked_settings(lam: ArrayLike, loss: Loss) -> Any:
    """`lam` as a float, unless it is traced."""
    is_function = callable(loss) and can_take(loss, ("logits",))
    if not is_function and not (isinstance(loss, str) and loss in LOSSES):
        raise ValueError(
            f"loss must be one of {', '.join(LOSSES)}, or a function from logits alone to a loss "
            f"table, [..., classes], not {loss!r}"
        )
    wanted = (
        "finite and above 1 for the Bhattacharyya score (at 1 it cannot tell models apart, and "
        "below 1 it can prefer the worse one)"
    )
    return checks.setting("lam", lam, lambda v: (v > 1) & (v < np.inf), wanted)


def loss_name(loss: Loss) -> str:
    return loss if isinstance(loss, str) else OWN


def worst_loss(loss: Loss, costs: ArrayLike | None, max_loss: ArrayLike | None) -> ArrayLike:
    """The most that the loss can be, which is what a row that is no distribution is given."""
    if max_loss is not None:
        return max_loss
    if loss == COSTS:
        return checks.on_host(costs).max()
    return _WORST[loss_name(loss)]


@functools.partial(jax.jit, static_argnames="loss")
def loss_at(
    loss: Loss, parameters: Parameters, max_loss: ArrayLike | None, logits: Array, truth: Array
) -> Array:
    table = _loss_table(loss, parameters.calibrated(logits), parameters.costs)
    values = losses.at_labels(table, truth)
    return jnp.where(jnp.isnan(values), worst_loss(loss, parameters.costs, max_loss), values)


def own_score(logged: Array) -> Array:
    return logged


def least_cost(logits: Array, costs: ArrayLike) -> Array:
    return _expected_costs(logits, costs).min(-1)


def resolve(function: str) -> Callable[..., Any]:
    """A function that the catalogue names."""
    return pkgutil.resolve_name(f"jaxreject.{function}")


@functools.partial(jax.jit, static_argnames=("function", "takes", "loss"))
def _named_score(
    function: str, takes: tuple[str, ...], loss: Loss, parameters: Parameters, batch: Batch
) -> Array:
    logits = parameters.calibrated(batch.logits)
    inputs = batch._asdict() | parameters._asdict()
    inputs["logits"] = logits
    inputs["belief"] = logits if batch.reference is None else batch.reference
    if "loss" in takes:
        inputs["loss"] = _loss_table(loss, logits, parameters.costs)
    return resolve(function)(*(inputs[name] for name in takes))


@functools.partial(jax.jit, static_argnames="loss")
def _chosen_score(choice: Choice, loss: Loss, parameters: Parameters, batch: Batch) -> Array:
    each = [functools.partial(score_of, name, loss) for name in choice.names]
    return jax.lax.switch(jnp.asarray(choice.place, int), each, parameters, batch)


def _loss_table(loss: Loss, logits: Array, costs: ArrayLike | None) -> Array:
    """The loss if each class were the true one."""
    if not isinstance(loss, str):
        return _own_loss_table(loss, logits)
    if loss != COSTS:
        return getattr(losses, loss)(logits)
    expected = _expected_costs(logits, costs)
    table = jnp.asarray(costs).T[expected.argmin(-1)]
    return jnp.where(jnp.isnan(expected), jnp.nan, table)


def _own_loss_table(loss: Callable[[Array], ArrayLike], logits: Array) -> Array:
    table = checks.array("the loss", loss(logits))
    if table.shape != logits.shape:
        raise ValueError(
            "the loss must give a table in the shape of the logits, with the loss if each class "
            f"were the true one, but gave shape {table.shape} for {logits.shape}"
        )
    return promote(table)[0]


def _expected_costs(logits: Array, costs: ArrayLike | None) -> Array:
    """Of each prediction, [..., classes], by the model's own probabilities."""
    parts = softmax_parts(logits)
    return parts.or_nan(matmul(jnp.exp(parts.log_probs), jnp.asarray(costs, parts.gaps.dtype)))


@jax.jit
def _likeliest(logits: Array) -> Array:
    return rejectors.predict(logits, False).astype(jnp.int32)


@jax.jit
def _cheapest(parameters: Parameters, logits: Array) -> Array:
    expected = _expected_costs(parameters.calibrated(logits), parameters.costs)
    return jnp.where(jnp.isnan(expected[..., 0]), -1, expected.argmin(-1)).astype(jnp.int32)
