"""A model's outputs, labels and reference, opened and checked against one another."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np

from jaxreject.workflow import _kinds, _labels
from jaxreject.workflow._read import read
from jaxreject.workflow._source import Source


class ReadOptions(TypedDict, total=False):
    """Keyword arguments that settle how inputs are read; each is also a flag of the command.

    kind, reference_kind: "logits", "log-probabilities", "probabilities", "percentages" or
        "counts"; found from the values by default.
    label_base: the number of the first class, 0 or 1.
    ignore_label: rows with this label, such as padding, are left out.
    """

    kind: str | None
    reference_kind: str | None
    label_base: int | None
    ignore_label: int | None


class Outputs(NamedTuple):
    source: Source
    kind: str


class Expected(NamedTuple):
    """What a saved rejector was fitted on."""

    classes: int
    kind: str
    reference_kind: str | None


@dataclass(frozen=True)
class Dataset:
    model: Outputs
    reference: Outputs | None
    labels: np.ndarray | None  # of the kept rows
    labels_name: str
    keep: np.ndarray  # false at ignored rows
    options: ReadOptions
    warnings: list[str]

    @property
    def classes(self) -> int:
        return max(self.model.source.width, 2)

    def true_labels(self) -> np.ndarray:
        if self.labels is None:
            raise ValueError("labels are needed; give the true class of each row")
        return self.labels

    def inputs(self) -> dict[str, dict[str, str]]:
        """What each input was taken to be."""
        both = {"model": self.model, "reference": self.reference}
        return {role: {"name": x.source.name, "kind": x.kind} for role, x in both.items() if x}


def load(
    model: Any, labels: Any, reference: Any, options: ReadOptions, expected: Expected | None = None
) -> Dataset:
    _check_options(options)
    warnings: list[str] = []
    source = _numeric(read(model, "model"))
    if expected and expected.classes != max(source.width, 2):
        raise ValueError(
            f"{source.name} has {max(source.width, 2)} classes (shape {source.shape}), but the "
            f"rejector was fitted on {expected.classes}"
        )
    keep, indices, labels_name = np.ones(source.rows, bool), None, ""
    if labels is not None:
        given = read(labels, "labels")
        indices = _labels.class_indices(
            given, source, options.get("ignore_label"), options.get("label_base")
        )
        keep, labels_name = indices != _labels.IGNORED, given.name
        indices = indices[keep]
    second = None
    if reference is not None:
        other = _numeric(read(reference, "reference"))
        _check_pair(source, other)
        before = expected.reference_kind if expected else None
        kind = options.get("reference_kind")
        second = Outputs(
            other, kind or _kinds.settle(other, keep, before, "--reference-kind", warnings)
        )
    before, kind = expected.kind if expected else None, options.get("kind")
    first = Outputs(source, kind or _kinds.settle(source, keep, before, "--kind", warnings))
    return Dataset(first, second, indices, labels_name, keep, options, warnings)


def _check_options(options: ReadOptions) -> None:
    for name in options.keys() - ReadOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    for name, allowed in (
        ("kind", _kinds.KINDS),
        ("reference_kind", _kinds.KINDS),
        ("label_base", (0, 1)),
    ):
        if options.get(name) not in (None, *allowed):
            raise ValueError(f"{name} must be one of {allowed}, not {options.get(name)!r}")


def _numeric(source: Source) -> Source:
    if source.dtype.kind not in "biuf" and source.dtype.name != "bfloat16":
        raise ValueError(f"{source.name} must hold real numbers, not {source.dtype}")
    return source


def _check_pair(model: Source, reference: Source) -> None:
    flat = 1 in (len(model.leading), len(reference.leading))
    same_rows = model.rows == reference.rows if flat else model.leading == reference.leading
    if not same_rows or max(model.width, 2) != max(reference.width, 2):
        flipped = model.shape == reference.shape[::-1]
        raise ValueError(
            f"{reference.name} has shape {reference.shape}, but {model.name} has {model.shape}; "
            + ("one of them is transposed" if flipped else "they need the same rows and classes")
        )
