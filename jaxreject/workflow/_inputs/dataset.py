"""A command's inputs, checked and aligned."""

import dataclasses
from typing import Any

import numpy as np

from jaxreject._core.chunks import LazyRows
from jaxreject._core.clusters import Clusters
from jaxreject._core.groups import Groups
from jaxreject._core.outputs import Outputs
from jaxreject.workflow._inputs.answers import Vocabulary
from jaxreject.workflow._inputs.source import Source, Sources
from jaxreject.workflow._inputs.spec import Spec


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Each dict is by the input's name. All arrays but the sources' are for the `kept` rows."""

    spec: Spec  # that it was read by
    sources: Sources
    anchor: Source  # the one that sets the rows
    kept: np.ndarray
    models: dict[str, Outputs]  # each on the rows where it is `known`
    known: dict[str, np.ndarray]
    kinds: dict[str, str]
    vocabulary: Vocabulary
    labels: np.ndarray | None  # -1 for none
    labelled: np.ndarray | None  # if some rows may have no label or grade
    label_chance: np.ndarray | None
    unsure_base: bool  # whether nothing says that the labels count from 0
    weights: np.ndarray | None
    groups: Groups | None
    clusters: Clusters | None
    independent: bool  # whether the user said so
    costs: np.ndarray | None
    features: LazyRows | None
    extra: dict[str, np.ndarray]  # the user's own scores
    warnings: list[str]

    @property
    def ids(self) -> np.ndarray | None:
        return None if self.anchor.ids is None else self.anchor.ids[self.kept]

    @property
    def lacks_clusters(self) -> bool:
        """Whether the fit had clusters, and nothing says which these rows are in."""
        if self.clusters or self.independent or "clusters" in self.sources:
            return False
        if self.spec.reading.clusters == "shown":
            has_ids = any(source.ids is not None for source in self.sources.values())
            return not has_ids and len(self.anchor.leading) == 1
        return self.spec.reading.clusters == "given"

    def inputs(self, named: bool = True) -> dict[str, Any]:
        """What each input was taken to be. A saved file is no place for the files' own names."""
        read_as = dict(self.kinds)
        if self.features is not None:
            read_as["features"] = f"{self.features.width} a row"
        for name, source in self.sources.items():
            if source.notes:  # the others are listed only with something to report
                read_as.setdefault(name, "one a row")
        return {
            name: {
                "name": self.sources[name].name if named else name,
                "kind": kind,
                "notes": "; ".join(self.sources[name].notes),
            }
            for name, kind in read_as.items()
        }
