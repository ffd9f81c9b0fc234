"""Coverage and risk with their intervals: over all rows, by true class and by group."""

from typing import NamedTuple, cast

import numpy as np

from jaxreject._core import inference
from jaxreject._core.clusters import Clusters
from jaxreject._core.groups import Figures, Groups, Means
from jaxreject._core.labelling import Strata

_MOST_CLASSES = 100
_LEAST_CLASS_ROWS = 10  # where there are more classes than that
_FAR = 2  # times the overall error
_FALSE_ALARMS = 0.05  # the chance that any group is wrongly called worse than the whole


class Decided(NamedTuple):
    """`counted` marks the rows whose mean loss is the risk; for a rejector, the accepted ones."""

    accepted: np.ndarray
    counted: np.ndarray | bool  # a mask, or True for all
    loss: np.ndarray | None
    error: np.ndarray | None
    weights: np.ndarray | None
    clusters: Clusters | None = None
    strata: Strata | None = None  # if only some rows have a loss

    @property
    def has_label(self) -> np.ndarray:
        if self.strata is None:
            return np.full(self.accepted.size, self.loss is not None)
        return self.strata.labelling.labelled

    def tells_of(self, rows: np.ndarray | bool) -> bool:
        """Whether the labels can stand for all of these rows."""
        return self.strata is None or self.strata.worth(rows) is not None

    def overall(self) -> Figures:
        return self.by_group(Groups.one(self.accepted.size))["all"]

    def by_group(self, groups: Groups, **more: Means) -> dict[str, Figures]:
        """Groups without rows are left out."""
        coverage = groups.means(self.accepted, True, self.weights, self.clusters)
        parts = {"coverage": coverage} | more
        if self.loss is not None:
            parts["risk"] = self._means(groups, self.loss, self.counted)

        rows = groups.totals().tolist()
        figures: list[dict[str, object]] = [{"rows": rows[i]} for i in range(len(groups.names))]
        for key, part in parts.items():
            for own, mean, interval in zip(figures, part.listed(), part.intervals(), strict=True):
                own[key] = mean
                own[f"{key}_interval"] = interval
        named = zip(groups.names, figures, strict=True)
        return {name: cast(Figures, own) for name, own in named if own["rows"]}

    def by_class(self, classes: Groups | None) -> dict[str, Figures] | None:
        """For the commonest true classes."""
        if classes is None or self.error is None or not self.tells_of(True):
            return None
        figures = self.by_group(
            classes,
            coverage=self._means(classes, self.accepted, True),
            error=self._means(classes, self.error, self.accepted),
            miss_rate=self._means(classes, self.error * self.accepted, True),
        )
        if len(figures) <= _MOST_CLASSES:
            return figures
        common = sorted(figures, key=lambda name: -figures[name]["rows"])[:_MOST_CLASSES]
        return {x: figures[x] for x in common if figures[x]["rows"] >= _LEAST_CLASS_ROWS}

    def unequal(self, groups: Groups | None) -> tuple[float, dict[str, float]]:
        """The error among accepted rows; and the groups, worst first, where it is far higher."""
        if groups is None or not groups.names:
            return np.nan, {}
        if self.error is None or not self.accepted.any() or not self.tells_of(self.accepted):
            return np.nan, {}
        everyone = Groups.one(self.error.size)
        (overall,) = self._replace(clusters=None)._means(everyone, self.error, self.accepted).mean
        errors = self._means(groups, self.error, self.accepted)

        tail = _FALSE_ALARMS / len(groups.names)
        least, _ = inference.binomial_interval(errors.mean, errors.size, tail)
        far = np.flatnonzero((least > overall) & (errors.mean > _FAR * overall))
        worst_first = far[np.argsort(-errors.mean[far])]
        return overall, {groups.names[i]: errors.mean[i] for i in worst_first}

    def _means(self, groups: Groups, values: np.ndarray, rows: np.ndarray | bool) -> Means:
        """Of values, or over groups, that only the labels tell. What they cannot is NaN."""
        if self.strata is None:
            return groups.means(values, rows, self.weights, self.clusters)
        worth = self.strata.worth(rows)
        if worth is None:
            worth = np.zeros(values.size)
        return groups.means(values, rows, self.weights, self.clusters, worth)
