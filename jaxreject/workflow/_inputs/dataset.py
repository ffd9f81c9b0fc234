"""A model's outputs, labels and reference, opened and checked against one another."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreject.workflow._inputs import align, kinds, names
from jaxreject.workflow._inputs.labels import IGNORED, class_indices
from jaxreject.workflow._inputs.options import ReadOptions, check
from jaxreject.workflow._inputs.read import read
from jaxreject.workflow._inputs.source import Source


class Outputs(NamedTuple):
    source: Source
    kind: str


class Expected(NamedTuple):
    """What a saved rejector was fitted on."""

    classes: int | None = None
    titles: Sequence[str] | None = None
    kind: str | None = None
    reference_kind: str | None = None


@dataclasses.dataclass(frozen=True)
class Dataset:
    model: Outputs
    reference: Outputs | None
    labels: np.ndarray | None  # of the kept rows
    unsure_base: str | None  # the labels' name, if nothing says that they count from 0
    keep: np.ndarray  # false at ignored rows
    warnings: list[str]

    @property
    def classes(self) -> int:
        return self.model.source.classes

    def true_labels(self) -> np.ndarray:
        if self.labels is None:
            raise ValueError("labels are needed; give the true class of each row")
        return self.labels

    def inputs(self) -> dict[str, dict[str, str]]:
        """What each input was taken to be."""
        return {
            role: {"name": x.source.name, "kind": x.kind, "notes": "; ".join(x.source.notes)}
            for role, x in (("model", self.model), ("reference", self.reference))
            if x
        }


def load(
    model: Any, labels: Any, reference: Any, options: ReadOptions, expected: Expected
) -> Dataset:
    check(options)
    warnings: list[str] = []
    sources = _open(
        {"model": model, "labels": labels, "reference": reference}, options, expected.titles
    )
    first = _named(sources.pop("model"), options.get("classes"))
    if expected.classes not in (None, first.classes):
        raise ValueError(
            f"{first.name} has {first.classes} classes (shape {first.shape}), but the rejector "
            f"was fitted on {expected.classes}; outputs are [rows, classes], even for one row"
        )
    first = align.classes(first, expected.titles, "the rejector", warnings)
    for role, source in sources.items():
        source = align.rows(source, first, options.get("align"))
        sources[role] = align.classes(source, first.titles, first.name, warnings)
    pair = list(sources.values())
    if len(pair) == 2 and align.rows(pair[0], pair[1], options.get("align")) is not pair[0]:
        raise ValueError(
            f"the labels and the reference list their ids in different orders, and {first.name} "
            "has none to match them to; add its ids, or give --align position"
        )

    keep, indices, unsure = np.ones(first.rows, bool), None, None
    if "labels" in sources:
        given = sources["labels"]
        indices, sure = class_indices(
            given, first, options.get("ignore_label"), options.get("label_base")
        )
        keep, unsure = indices != IGNORED, None if sure else given.name
        indices = indices[keep]

    def outputs(source: Source, given: str | None, before: str | None, flag: str) -> Outputs:
        if source.dtype.kind not in "biuf" and source.dtype.name != "bfloat16":
            raise ValueError(f"{source.name} must hold real numbers, not {source.dtype}")
        return Outputs(source, given or kinds.settle(source, keep, before, flag, warnings))

    second = None
    if "reference" in sources:
        _check_pair(first, sources["reference"])
        second = outputs(
            sources["reference"],
            options.get("reference_kind"),
            expected.reference_kind,
            "--reference-kind",
        )
    own = outputs(first, options.get("kind"), expected.kind, "--kind")
    return Dataset(own, second, indices, unsure, keep, warnings)


def _open(
    given: dict[str, Any], options: ReadOptions, known: Sequence[str] | None
) -> dict[str, Source]:
    roles = [role for role, x in given.items() if x is not None or role == "model"]
    readings = [read(given[role], role, options, given["labels"], known) for role in roles]
    return dict(zip(roles, align.agree(readings), strict=True))


def _named(source: Source, classes: Sequence[Any] | None) -> Source:
    if classes is None:
        if source.width == 1 and source.titles and names.is_class_zero(source.titles[0]):
            raise ValueError(
                f"{source.name}: its one column, {source.titles[0]!r}, may be class 0 or class 1; "
                "give --classes 1,0 if it is class 0, or --classes 0,1"
            )
        return source
    titles = tuple(
        str(x).strip() for x in (classes.split(",") if isinstance(classes, str) else classes)
    )
    if len(set(titles)) != len(titles) or len(titles) != source.classes:
        raise ValueError(f"classes must be {source.classes} different names, as in {source.name}")
    return dataclasses.replace(source, titles=titles)


def _check_pair(model: Source, reference: Source) -> None:
    flat = 1 in (len(model.leading), len(reference.leading))
    same_rows = model.rows == reference.rows if flat else model.leading == reference.leading
    if not same_rows or model.classes != reference.classes:
        flipped = model.shape == reference.shape[::-1]
        raise ValueError(
            f"{reference.name} has shape {reference.shape}, but {model.name} has {model.shape}; "
            + ("one of them is transposed" if flipped else "they need the same rows and classes")
        )
