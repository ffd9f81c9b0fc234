"""What was read, as the keywords of the library's functions."""

from typing import Any

import numpy as np

from jaxreject._core.clusters import ClusterIds
from jaxreject.workflow._inputs.dataset import Dataset


def to_decide(data: Dataset) -> dict[str, Any]:
    return {
        "model": data.models["model"]._replace(shape=data.anchor.leading),
        "reference": data.models.get("reference"),
        "features": data.features,
        "groups": data.groups,
        "weights": data.weights,
        "clusters": clusters(data),
        "class_names": data.vocabulary.names(),
    }


def to_judge(data: Dataset) -> dict[str, Any]:
    return to_decide(data) | {"labels": data.labels}


def labelling(data: Dataset) -> dict[str, Any]:
    labelled = data.labelled
    if labelled is None and data.label_chance is not None:
        labelled = np.ones(data.kept.size, bool)
    return {"labelled": labelled, "label_chance": data.label_chance}


def clusters(data: Dataset) -> ClusterIds:
    """False if the rows are known to be independent, and None if nothing says so."""
    if data.clusters is not None:
        return data.clusters
    is_declared = data.independent or "clusters" in data.sources
    shows_none = data.spec.reading.clusters is not None and not data.lacks_clusters
    return False if is_declared or shows_none else None
