"""Each stage's dataset as one column of what a cascade takes."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxreject._policy.batch import Settings
from jaxreject._policy.policy import Policy
from jaxreject.cascades import Stages
from jaxreject.workflow._inputs import panel
from jaxreject.workflow._inputs.dataset import Dataset
from jaxreject.workflow._scoring.scored import score_rows

SCORE = "error_log_odds"  # of a stage that gives every class


class Column(NamedTuple):
    """One stage on each row. `score` is NaN where the call failed, and `prediction` -1."""

    score: np.ndarray
    prediction: np.ndarray | None
    price: np.ndarray
    loss: np.ndarray | None

    def at(self, rows: np.ndarray) -> "Column":
        return jax.tree.map(lambda x: x[rows], self)


def column(data: Dataset, price: float) -> Column:
    model = data.model
    name = model.score_role if model.is_log else SCORE
    policies = {name: Policy(name, Settings())} if name else {}
    scored = score_rows(data, policies, Settings())
    score = scored.scores[name] if name else np.zeros(data.rows, np.float32)
    prediction, multiple = scored.model.prediction, panel.price_multiples(model.source)
    failed = panel.unanswered(model.source)[data.kept] if model.is_log else np.isnan(score)
    if prediction is not None:
        prediction = np.where(failed, -1, prediction)
    prices = np.full(data.rows, price) if multiple is None else price * multiple[data.kept]
    loss = scored.model.loss if model.loss is None else model.loss
    return Column(np.where(failed, np.float32("nan"), score), prediction, prices, loss)


def judged_by(columns: dict[str, Column], baseline: str) -> dict[str, Column]:
    """With disagreement as the loss."""
    truth = columns[baseline].prediction
    return {name: x._replace(loss=np.asarray(x.prediction != truth)) for name, x in columns.items()}


def abstaining(rows: int, price: float) -> Column:
    """It never fails, and never errs."""
    return Column(np.zeros(rows, np.float32), None, np.full(rows, price), np.zeros(rows))


def side_by_side(columns: Sequence[Column], features: np.ndarray | None) -> Stages:
    """In float32 whatever JAX's setting, so that a saved cascade routes alike everywhere."""
    predicts = any(x.prediction is not None for x in columns)
    said = [np.full(x.score.size, -1) if x.prediction is None else x.prediction for x in columns]
    prediction = np.stack(said, -1, dtype=np.float32)
    with np.errstate(over="ignore"):
        return Stages(
            np.stack([x.score for x in columns], -1, dtype=np.float32),
            np.stack([x.price for x in columns], -1, dtype=np.float32),
            np.where(prediction == -1, np.float32("nan"), prediction) if predicts else None,
            None if features is None else features.astype(np.float32),
        )
