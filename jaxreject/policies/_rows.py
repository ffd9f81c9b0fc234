"""The rows that a policy is fitted or judged on: each model's outputs, and how it did."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np
from jax import Array

from jaxreject._core import checks, chunks, logs, outputs, seeding, spelling, weighting
from jaxreject._core.clusters import Clusters
from jaxreject._core.groups import Groups
from jaxreject._core.labelling import Labelling
from jaxreject._core.logs import Values
from jaxreject._core.outputs import JudgedBy, Outputs
from jaxreject.monitoring._profile import Observed
from jaxreject.policies import _catalogue
from jaxreject.policies._policy import Policy
from jaxreject.policies._scoring import COSTS, LOGGED, Batch, Loss, loss_name

T = TypeVar("T")
_GLANCE_ROWS, _GLANCE_VALUES = 1024, 2**20  # of the outputs, for seeding a split


@dataclasses.dataclass(frozen=True)
class Rows:
    """On one axis, without those of weight 0 unless the weights are traced."""

    model: Outputs
    reference: Outputs | None = None
    features: chunks.Table | None = None  # [rows, width]
    known: np.ndarray | None = None  # the features of other rows, which are all in the classes
    labels: Values | None = None  # numbered from 0; a negative one is in no class
    weights: Values | None = None
    other_label: tuple[str, ...] = ()  # the labels that were in no class, as they were given
    costs: Values | None = None
    max_loss: Values | float | None = None  # the user's bound on a loss of their own
    labelling: Labelling | None = None  # if only some rows have a loss
    clusters: Clusters | None = None
    groups: Groups | None = None
    class_names: Mapping[int, str] = dataclasses.field(default_factory=dict)
    lacks_clusters: bool = False  # whether nothing says that the rows are dependent, or are not
    in_parts: bool = False  # whether compiled functions are given a few rows at a time

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.model.count

    @property
    def classes(self) -> int | None:
        """Their number, if any input has a value for each."""
        tables = self.tables.logits, self.tables.reference, self.costs
        return next((table.shape[-1] for table in tables if table is not None), None)

    @property
    def width(self) -> int:
        """The most values that one input has in a row."""
        tables = self.tables.logits, self.tables.reference, self.features
        return max((table.shape[-1] for table in tables if table is not None), default=1)

    @functools.cached_property
    def tables(self) -> Batch:
        return Batch(
            logits=self.model.logits,
            reference=None if self.reference is None else self.reference.logits,
            features=self.features,
            logged=None if self.model.score is None else logs.narrowed(self.model.score),
        )

    @property
    def has_padding(self) -> Values | bool:
        """Whether some rows of an array with several axes are absent."""
        if len(self.model.shape) < 2:
            return False
        if self.weights is not None and checks.is_traced(self.weights):
            return (self.weights == 0).any()
        return self.count < math.prod(self.model.shape)

    @property
    def may_hide_padding(self) -> bool:
        """Whether they are on several axes, and neither weights nor labels could mark any."""
        return len(self.model.shape) > 1 and self.weights is None and self.labels is None

    @property
    def judged_by(self) -> JudgedBy | None:
        """What says whether the model is right, if anything does."""
        return outputs.judged_by(self.model, self.reference, has_labels=self.labels is not None)

    @property
    def at_hand(self) -> set[str]:
        """The needs of the catalogue that these rows meet."""
        is_met = {
            "reference": self.tables.reference is not None,
            "costs": self.costs is not None,
            "losses": self.judged_by is not None,
            "more to learn from": self.reference is not None or self.features is not None,
            "two predictions": outputs.both_predict(self.model, self.reference),
        }
        needs = {need for need in is_met if is_met[need]}
        if self.model.classes is None:
            return needs | {self.model.role or ""}
        return needs | _catalogue.offered_by(self.model.classes, self.model.raw)

    @property
    def prediction_names(self) -> dict[str, str]:
        """The user's name for each group of `predicted`. A log's answers are their own names."""
        return {} if self.model.is_log else self._names_by_numeral

    @property
    def _names_by_numeral(self) -> dict[str, str]:
        return {str(number): name for number, name in self.class_names.items()}

    def predicted(self, prediction: Values | None) -> Groups | None:
        """The rows by what the model predicts, under names that hold for any other rows too."""
        if not self.model.is_log:
            return None if prediction is None else Groups.numbered(prediction)
        answers = self.model.answer
        return None if answers is None else spelling.groups_by_answer(np.asarray(answers))

    def true_classes(self, truth: Values | None) -> Groups | None:
        """The rows by their true class, under the user's names."""
        return None if truth is None else Groups.of_classes(truth, self.class_names)

    def class_number(self, name: str) -> int | None:
        """Of the class with this name, whatever its letter case."""
        exact = {own: number for number, own in self.class_names.items()}
        loose = {spelling.spelling(own): number for own, number in exact.items()}
        return exact.get(name, loose.get(spelling.spelling(name)))

    def observed(
        self, score: Values, prediction: Values, rejected: Values, at: np.ndarray | None = None
    ) -> Observed:
        """What drift is tested on. The arrays are for the rows `at` some positions, or for all."""
        picked = slice(None) if at is None else at
        observed = Observed(
            score=score,
            prediction=prediction,
            rejected=rejected,
            weights=None if self.weights is None else self.weights[picked],
            clusters=self.clusters if self.clusters is None or at is None else self.clusters.at(at),
        )
        if not self.model.is_log or not checks.is_readable(self.model.answer):
            return observed
        answers = self.predicted(prediction)
        return observed.answering(None if answers is None else answers.at(picked))

    def is_concrete(self, *more: object) -> bool:
        """Whether all this can be worked on the host. Under `jit`, a key's data never can."""
        held = self.model, self.reference, self.features, self.labels, self.weights, self.costs
        return checks.is_readable(jax.tree.leaves((held, self.labelling, more)))

    def map(
        self,
        function: Callable[[T], Any],
        tables: T,
        at: np.ndarray | None = None,
        empty: chunks.Empty = np.empty,
    ) -> Any:
        """As `chunks.map_rows`. What is not traced comes back on the host."""
        track = self.model.frontend.track
        results = chunks.map_rows(
            function, tables, at, in_parts=self.in_parts, track=track, empty=empty
        )
        return results if self.in_parts else jax.tree.map(checks.on_host, results)

    def worded(self, message: str) -> str:
        """With each option that stands between backticks as the caller would give it."""
        return self.model.frontend.worded(message)

    def require(self, subject: str, need: str) -> None:
        if need not in self.at_hand:
            raise ValueError(f"{subject} needs {self.worded(_catalogue.NEEDS[need])}")

    def check(self) -> None:
        """The model must have a score, and labels and a reference must be of use."""
        model, reference = self.model, self.reference
        if model.is_log and model.role is None:
            raise ValueError(f"{model.name} needs the role confidence or score")
        models = [model] if reference is None else [model, reference]
        outputs.check_judged(models, self.labels, graded=self.judged_by in ("log", "labels"))
        has_labels = self.labelling is not None and self.labelling.may_have_any
        if has_labels and self.judged_by is None:
            raise ValueError(
                self.worded("some rows are marked as labelled; give `labels`, or a log's grades")
            )
        if reference is not None and self.judged_by is None:
            cure = self.worded("give both a prediction, or give `labels` or the role correct")
            raise ValueError(f"{model.name} and {reference.name} cannot be compared; {cure}")

    def check_per_class(self) -> None:
        if self.groups is not None:
            raise ValueError(self.worded("give `groups` or `per_class`, not both"))
        if not self.model.predicts:
            raise ValueError(self.worded("`per_class` needs a log's prediction; add that role"))

    def baseline(self, lam: Values | float = 2.0, loss: Loss = "zero_one") -> Policy:
        """A policy for these rows, with the plainest score and no threshold yet."""
        model = self.model
        return Policy(
            score=next(iter(_catalogue.available(self.at_hand))),
            lam=lam,
            costs=self.costs,
            loss=self._loss(loss),
            other_label=self.other_label,
            classes=model.classes,
            role=model.role,
            float64=model.score is not None and logs.keeps_float64(model.score),
        )

    def _loss(self, asked: Loss) -> Loss:
        model = self.model
        if self.costs is not None:
            if asked != "zero_one":
                raise ValueError(self.worded("`costs` sets the loss; leave out `loss`"))
            if model.is_graded or not model.predicts:
                message = "`costs` needs a log's prediction and `labels`, and no grades of its own"
                raise ValueError(self.worded(message))
            return COSTS
        if asked != "zero_one" and model.is_log:
            raise ValueError(
                f"the {loss_name(asked)} loss needs a value for every class, which a prediction "
                "log lacks; "
                + self.worded("leave out `loss`, and give the log its own as `confidence=A,loss=B`")
            )
        return asked if model.loss is None else LOGGED

    @property
    def present(self) -> Values | None:
        """Which rows are, if that is traced. Otherwise all of these are."""
        return (
            None if self.weights is None or checks.is_readable(self.weights) else self.weights > 0
        )

    def by_chance(self) -> "Rows":
        """Weighted so that the labelled ones describe them all."""
        if self.labelling is None:
            return self
        return dataclasses.replace(self, weights=self.labelling.weighing(self.weights))

    def part(self, is_kept: Values) -> "Part":
        if checks.is_readable(is_kept):
            return Part(rows=self, at=np.flatnonzero(is_kept))
        masked = dataclasses.replace(
            self,
            weights=weighting.masked(self.weights, is_kept),
            clusters=None if self.clusters is None else self.clusters.at(is_kept),
        )
        return Part(rows=masked)

    def shuffled(self, key: Array) -> seeding.Shuffle:
        """A random order of the rows, which is seeded by the key and by the rows themselves."""
        seed = seeding.seed(key)
        by_row = [self.labels]
        for model in filter(None, (self.model, self.reference)):
            table = model.score if model.is_log else model.logits
            if table is not None:
                seed = seeding.with_rows(seed, *self._glance(table))
            by_row += [model.prediction, model.error, self._in_no_unit(model.loss)]
        for values in by_row:
            if values is not None:
                seed = seeding.with_rows(seed, values, self.present)
        return seeding.split(seed, self.count, self.clusters, self.present)

    def _glance(self, table: chunks.Table) -> tuple[Values, Values | None]:
        """A few evenly spread rows; or all of them, with a traced mask of those."""
        most = min(_GLANCE_ROWS, max(1, _GLANCE_VALUES // self.width))
        if self.present is None:
            return table[np.arange(0, self.count, self.count // most + 1)], None
        place = self.present.cumsum() - 1
        stride = self.present.sum() // most + 1
        return cast(Values, table), self.present & (place % stride == 0)

    def _in_no_unit(self, loss: Values | None) -> Values | None:
        if loss is None:
            return None
        xp = checks.namespace(loss, self.present)
        largest = xp.where(True if self.present is None else self.present, abs(loss), 0).max()
        return seeding.coarse(loss / xp.where(largest > 0, largest, 1))


class Part(NamedTuple):
    """Some of the `rows`: those `at` rising positions, or all that have a weight if that is None.

    Traced rows cannot be picked out, so there the others are given a weight of 0.
    """

    rows: Rows
    at: np.ndarray | None = None
