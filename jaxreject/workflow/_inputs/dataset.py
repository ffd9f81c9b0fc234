"""A command's inputs, checked against one another and ready to be scored."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxreject._policy import catalogue, outputs
from jaxreject._policy.batch import Batch
from jaxreject.workflow._formats.arrays import Picked
from jaxreject.workflow._inputs import grouping, kinds, labels, roles
from jaxreject.workflow._inputs.grouping import Groups
from jaxreject.workflow._inputs.source import ENOUGH_ROWS, Source
from jaxreject.workflow._inputs.vocabulary import Vocabulary

_NO_CLASSES = Vocabulary()


class Model(NamedTuple):
    """A model's outputs. A log's arrays are for the kept rows, and None where it has none."""

    source: Source
    kind: str
    prediction: np.ndarray | None = None  # in the labels' numbering
    error: np.ndarray | None = None
    loss: np.ndarray | None = None
    told: bool = False  # whether the user gave the kind

    @property
    def is_log(self) -> bool:
        return self.kind == outputs.LOG

    @property
    def predicts(self) -> bool:
        return not self.is_log or self.prediction is not None

    @property
    def is_graded(self) -> bool:
        """Whether the log itself says how the model did."""
        return self.error is not None or self.loss is not None

    @property
    def score_role(self) -> str | None:
        log = self.source.log
        return next((x for x in roles.SCORES if log and x in log.values), None)

    def logits(self, picked: Picked) -> np.ndarray | None:
        return None if self.is_log else kinds.to_logits(self.source, self.kind, picked)

    def logged(self, picked: Picked) -> np.ndarray | None:
        log, role = self.source.log, self.score_role
        if log is None or role is None:
            return None
        return outputs.logged({name: x[picked] for name, x in log.values.items()}, role)


@dataclasses.dataclass(frozen=True)
class Dataset:
    model: Model
    reference: Model | None
    features: Source | None
    kept: np.ndarray  # the positions in the files of the rows that are not ignored
    labels: np.ndarray | None  # of the kept rows
    unsure_base: str | None  # the labels' name, if nothing says that they count from 0
    extra: dict[str, np.ndarray]  # the user's own scores, of the kept rows
    others: dict[str, Source]  # where the labels, those scores, weights and groups were read
    classes: int | None
    warnings: list[str]
    vocabulary: Vocabulary = _NO_CLASSES
    weights: np.ndarray | None = None  # of the kept rows, as are the groups
    groups: Groups | None = None
    costs: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return self.kept.size

    @property
    def width(self) -> int:
        """The most values that one input has in a row."""
        reference = self.reference and self.reference.source
        return max(x.width for x in (self.model.source, reference, self.features) if x)

    @property
    def judged_by(self) -> str | None:
        """What says whether the model is right: "log", "labels", "reference" or nothing."""
        if self.model.is_graded:
            return "log"
        if self.labels is not None:
            return "labels"
        return "reference" if "two predictions" in self._offers() else None

    @property
    def at_hand(self) -> set[str]:
        """The needs of the catalogue that these inputs meet."""
        return self._offers() | ({"losses"} if self.judged_by else set())

    def _offers(self) -> set[str]:
        model, reference = self.model, self.reference
        met = {
            "reference": reference and not reference.is_log,
            "costs": self.costs is not None,
            "more to learn from": reference or self.features,
            "two predictions": reference and reference.predicts and model.predicts,
        }
        own = catalogue.offered_by(model.kind, model.source.classes, model.source.width)
        return ({model.score_role or ""} if model.is_log else own) | {x for x in met if met[x]}

    def batch(self, at: np.ndarray) -> Batch:
        """The kept rows at these positions, which must rise."""
        places = self.kept[at]
        together = places[-1] - places[0] == places.size - 1
        picked = slice(places[0], places[-1] + 1) if together else places
        with np.errstate(over="ignore"):
            features = self.features and self.features.take(picked).astype(np.float32)
        reference = self.reference and self.reference.logits(picked)
        return Batch(self.model.logits(picked), reference, features, self.model.logged(picked))

    def predicted(self, prediction: np.ndarray | None) -> Groups | None:
        """The kept rows by their `prediction`, under names that hold from one file to the next."""
        log = self.model.source.log
        if log:
            said = log.values.get("prediction")
            return None if said is None else grouping.answered(said[self.kept])
        return None if prediction is None else grouping.numbered(prediction)

    def inputs(self) -> dict[str, dict[str, str]]:
        """What each input was taken to be."""
        found: dict[str, Any] = {"model": self.model, "reference": self.reference}
        found["features"] = self.features and (self.features, f"{self.features.width} a row")
        # These are listed only with something to report, such as skipped lines.
        found |= {name: (x, "one a row") for name, x in self.others.items() if x.notes}
        return {
            role: {"name": x[0].name, "kind": x[1], "notes": "; ".join(x[0].notes)}
            for role, x in found.items()
            if x
        }

    def insisted(self) -> list[str]:
        """The models whose values do not look like the kind that they were said to be."""
        keep = np.zeros(self.model.source.rows, bool)
        keep[self.kept] = True
        models = {"model": self.model, "reference": self.reference}
        return [
            name
            for name, x in models.items()
            if x and x.told and not kinds.looks_like(x.source, keep, x.kind)
        ]

    def check_reading(self, prediction: np.ndarray | None) -> None:
        """Stop where the labels show, given every kept row's prediction, that a guess was wrong."""
        if self.labels is None or prediction is None:
            return
        if self.unsure_base:
            labels.check_base(self.unsure_base, self.labels, prediction)
        source = self.model.source
        flipped = source.width == 1 and source.column_class == 0 and self.rows >= ENOUGH_ROWS
        if flipped and (prediction == 1 - self.labels).mean() > 0.5:
            raise ValueError(
                f"{source.name} is titled after the first class, but fits the labels as the "
                "second; give --classes 0,1 if it is class 1, or a column for each class"
            )
