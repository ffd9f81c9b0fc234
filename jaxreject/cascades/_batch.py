"""The rows that `choose` or `evaluate` is given: on the host, on one axis, and in their order."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import clusters as clustering
from jaxreject._core import labelling, spelling, weighting
from jaxreject._core.clusters import ClusterIds, Clusters
from jaxreject._core.groups import Groups
from jaxreject._core.labelling import Labelling
from jaxreject.cascades import _problem, _stages
from jaxreject.cascades._stages import Stages


class Batch(NamedTuple):
    stages: Stages
    known: np.ndarray  # [rows, stages]: whose output is at hand
    loss: np.ndarray | None  # [rows, stages], as it was given
    errors: np.ndarray | None  # likewise
    labels: np.ndarray | None
    weights: np.ndarray | None
    ids: np.ndarray | None
    answers: dict[str, np.ndarray]  # by stage: its predictions as they were written
    groups: Groups | None
    clusters: Clusters | None
    labelling: Labelling | None = None  # if only some rows have a label or a grade
    audited: np.ndarray | None = None  # those drawn at random for the baseline, if not all were

    @property
    def rows(self) -> int:
        return len(self.known)

    def at(self, rows: np.ndarray) -> "Batch":
        arrays = self._replace(groups=None, clusters=None)
        picked: Batch = jax.tree.map(lambda values: values[rows], arrays)
        return picked._replace(
            groups=None if self.groups is None else self.groups.at(rows),
            clusters=None if self.clusters is None else self.clusters.at(rows),
        )

    def classes(self, stage: int) -> np.ndarray | None:
        """A stage's predictions as integers, with -1 for none; or None if it never gives one."""
        if self.stages.prediction is None:
            return None
        prediction = self.stages.prediction[:, stage]
        is_blank = np.isnan(prediction)
        return None if is_blank.all() else np.where(is_blank, -1, prediction).astype(int)


def batch(
    stages: Stages,
    loss: ArrayLike | None = None,
    *,
    errors: ArrayLike | None = None,
    known: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    answers: Mapping[str, ArrayLike] | None = None,
    groups: ArrayLike | Groups | None = None,
    clusters: ClusterIds = None,
    per: str | None = None,
    labelled: ArrayLike | None = None,
    label_chance: ArrayLike | None = None,
    audited: ArrayLike | None = None,
) -> Batch:
    """Checked, and without the rows of weight 0."""
    _problem.check_on_host(stages, loss, errors, known, labels, weights)
    stages = _stages.checked(stages)
    _problem.check_shape(stages, loss)
    shape = stages.score.shape
    leading = shape[:-1]
    table = _stages.as_table(stages)
    if known is None:
        known = np.ones(shape, bool)
    if not isinstance(groups, Groups | None):
        groups = spelling.groups_by_text(_flat("groups", groups, leading))
    partly = labelling.checked(
        labelled, label_chance, leading, functools.partial(_flat, shape=leading)
    )
    every = Batch(
        stages=table,
        known=_flat("known", known, shape).reshape(table.score.shape).astype(bool),
        loss=None if loss is None else _table("loss", loss, shape),
        errors=None if errors is None else _table("errors", errors, shape),
        labels=None if labels is None else _labels(labels, leading, partly),
        weights=None,
        ids=None if ids is None else _flat("ids", ids, leading),
        answers={name: _flat("answers", x, leading) for name, x in (answers or {}).items()},
        groups=groups,
        clusters=clustering.of(clusters, leading, per=per),
        labelling=partly,
        audited=None if audited is None else _flat("audited", audited, leading).astype(bool),
    )
    if weights is None:
        return every
    weights = weighting.on_host(_flat("weights", weights, leading), "weights")
    return every._replace(weights=weights).at(weights > 0)


def _table(name: str, given: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    return _flat(name, given, shape).reshape(-1, shape[-1]).astype(np.float64)


def _flat(name: str, given: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(given)
    if values.shape != shape:
        raise ValueError(f"{name} has shape {values.shape}; give {shape}, to go with score")
    return values.ravel()


def _labels(given: ArrayLike, shape: tuple[int, ...], partly: Labelling | None) -> np.ndarray:
    labels = _flat("labels", given, shape)
    if partly is not None and labels.dtype.kind in "biuf":
        labels = np.where(partly.labelled, labels * 1.0, -1)
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all() or (labels % 1).any():
        raise ValueError("labels must be whole numbers, as the stages' predictions are")
    return labels.astype(int)
