"""Scored rows: each score, and each model's prediction and loss."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import losses
from jaxreject._policy.batch import COSTS, Batch, Settings, loss_table
from jaxreject._policy.policy import Policy, calibrated, predict
from jaxreject.workflow._inputs.dataset import Dataset, Model
from jaxreject.workflow._scoring.chunked import batch_rows, over_rows
from jaxreject.workflow._scoring.columns import MOST_HELD, Columns, OnDisk

_WORST = {"zero_one": 1.0, "brier": 2.0, "log_loss": np.inf}


class Outcome(NamedTuple):
    """How a model did on each row, as far as is known. `error` is from 0 to 1."""

    prediction: np.ndarray | None = None
    error: np.ndarray | None = None
    loss: np.ndarray | None = None


class ScoredRows(NamedTuple):
    scores: Columns
    model: Outcome
    reference: Outcome
    labels: np.ndarray | None
    weights: np.ndarray | None = None

    def at(self, positions: np.ndarray) -> "ScoredRows":
        def taken(outcome: Outcome) -> Outcome:
            return jax.tree.map(lambda x: x[positions], outcome)

        scores = Columns({name: x[positions] for name, x in self.scores.items()})
        rest = jax.tree.map(lambda x: x[positions], (self.labels, self.weights))
        return ScoredRows(scores, taken(self.model), taken(self.reference), *rest)

    def mean(self, values: np.ndarray) -> float:
        if self.weights is None:
            return float(values.mean(dtype=np.float64))
        return float(np.average(values, weights=self.weights))

    def accuracy(self, outcome: Outcome) -> float | None:
        return None if outcome.error is None else 1 - self.mean(outcome.error)

    @property
    def regret(self) -> np.ndarray | None:
        """What accepting each row costs over handing it to the reference."""
        own, other = self.model.loss, self.reference.loss
        return None if own is None or other is None else own.astype(np.float32) - other

    @property
    def disagreement(self) -> np.ndarray | None:
        own, other = self.model.prediction, self.reference.prediction
        return None if own is None or other is None else _wrong(own, other)


def score_rows(
    data: Dataset, policies: Mapping[str, Policy], settings: Settings, at: np.ndarray | None = None
) -> ScoredRows:
    """Each policy's score, and the loss that `settings` names, at some rising positions or all."""

    def measure(batch: Batch, positions: np.ndarray) -> Any:
        scores = [policy.score(batch) for policy in policies.values()]
        return scores, _outcomes(data, batch, positions, settings)

    held = len(policies) * (data.rows if at is None else at.size)
    empty = OnDisk if held > MOST_HELD else np.empty
    scores, outcomes = over_rows(measure, data, at, batch_rows(data, *policies.values()), empty)
    model, reference = jax.tree.map(np.asarray, outcomes)
    if at is None:
        data.check_reading(model.prediction if settings.costs is None else None)
    _check_finite(data, model.loss, at)
    if reference.loss is not None and not np.isfinite(reference.loss).all():
        reference = reference._replace(loss=None)
    rest = jax.tree.map(lambda x: x if at is None else x[at], (data.labels, data.weights))
    return ScoredRows(Columns(zip(policies, scores, strict=True)), model, reference, *rest)


def worst(settings: Settings) -> Any:
    """The most that the loss can be, which is what a row that is no distribution is given."""
    return settings.costs.max() if settings.loss == COSTS else _WORST[settings.loss]


def loss_name(data: Dataset, settings: Settings) -> str:
    """The loss that the rows are given: a log's own column goes before the one that is named."""
    return "logged" if data.model.loss is not None else settings.loss


def with_loss(data: Dataset, settings: Settings) -> Settings:
    """The settings with the dataset's costs, if its rows can be given their loss."""
    loss = settings.loss
    if data.costs is not None:
        if loss != "zero_one":
            raise ValueError("--costs sets the loss; leave out --loss")
        if data.model.is_graded or not data.model.predicts:
            raise ValueError(
                "--costs needs a log's prediction and --labels, and no grades of its own"
            )
        return dataclasses.replace(settings, loss=COSTS, costs=data.costs)
    if loss != "zero_one" and data.model.is_log:
        raise ValueError(
            f"the {loss} loss needs a value for every class, which a log does not have; give the "
            "log its own loss as FILE:confidence=A,loss=B"
        )
    return settings


def _outcomes(
    data: Dataset, batch: Batch, positions: np.ndarray, settings: Settings
) -> tuple[Outcome, Outcome]:
    name = loss_name(data, settings)
    # A reference that stands for the truth gives its most probable class, whatever the costs.
    plain = Settings(loss=name, costs=None if data.judged_by == "reference" else settings.costs)
    model = _predicted(data.model, batch.logits, positions, settings)
    reference = _predicted(data.reference, batch.reference, positions, plain)
    truth = None if data.labels is None else data.labels[positions]
    if data.judged_by == "reference":
        truth, reference = reference.prediction, Outcome(reference.prediction)
    model = _judged(model, truth, name, batch, settings)
    reference = _judged(reference, truth, name, Batch(batch.reference), plain)
    if data.judged_by == "reference" and truth is not None:
        reference = reference._replace(error=np.zeros(truth.size, bool))
    return model, reference


def _predicted(
    model: Model | None, logits: Array | None, positions: np.ndarray, settings: Settings
) -> Outcome:
    if model is None:
        return Outcome()
    if logits is not None:
        return Outcome(np.asarray(predict(Batch(logits), settings)))
    return jax.tree.map(lambda x: x[positions], Outcome(model.prediction, model.error, model.loss))


def _judged(
    outcome: Outcome, truth: np.ndarray | None, name: str, batch: Batch, settings: Settings
) -> Outcome:
    """With the error and the loss that the truth gives, where the log has none of its own."""
    if outcome.error is None and outcome.prediction is not None and truth is not None:
        outcome = outcome._replace(error=_wrong(outcome.prediction, truth))
    if name == "zero_one":
        return outcome._replace(loss=outcome.loss if outcome.error is None else outcome.error)
    if name == COSTS and truth is not None and outcome.prediction is not None:
        said = outcome.prediction
        loss = np.where((said < 0) | (truth < 0), worst(settings), settings.costs[truth, said])
        return outcome._replace(loss=loss)
    if name == "logged" or batch.logits is None or truth is None:
        return outcome
    return outcome._replace(loss=np.asarray(_loss_at(batch.logits, truth, settings)))


def _wrong(prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """No answer is a wrong one, even where the other side has none either."""
    return np.asarray((prediction != truth) | (prediction < 0))


@jax.jit
def _loss_at(logits: Array, truth: Array, settings: Settings) -> Array:
    table = loss_table(calibrated(Batch(logits), settings).logits, settings)
    loss = losses.at_labels(table, truth)
    return jnp.where(jnp.isnan(loss), worst(settings), loss)


def _check_finite(data: Dataset, loss: np.ndarray | None, at: np.ndarray | None) -> None:
    if loss is None or np.isfinite(loss).all():
        return
    first = int(np.isfinite(loss).argmin())
    place = data.model.source.place(data.kept[first if at is None else at[first]])
    raise ValueError(
        f"{place}: the loss is infinite, as the row holds NaN or gives its true class "
        "probability 0; mend such rows, or give --loss brier"
    )
