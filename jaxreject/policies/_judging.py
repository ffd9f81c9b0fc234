"""Each policy's score on the rows, and how the model and its reference did on them."""

import dataclasses
import functools
from collections.abc import Mapping, MutableMapping
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax import Array

from jaxreject._core import checks, logs
from jaxreject._core.chunks import Stored
from jaxreject._core.clusters import Clusters
from jaxreject._core.groups import Groups
from jaxreject._core.labelling import Labelling, Strata, Stratified, stratified
from jaxreject._core.logs import Values
from jaxreject._core.outputs import Outputs
from jaxreject.metrics._breakdown import Decided
from jaxreject.policies import _scoring
from jaxreject.policies._policy import Policy
from jaxreject.policies._rows import Rows
from jaxreject.policies._scoring import COSTS, LOGGED, Batch

MOST_HELD = 2**24  # scores; past this, they wait wherever the caller has room


class Outcome(NamedTuple):
    """How a model did on each row, as far as is known. `error` is from 0 to 1."""

    prediction: Any = None
    error: Any = None
    loss: Any = None


class Scored(NamedTuple):
    """`truth` is each row's class by the labels, or else by a reference that stands for them."""

    scores: MutableMapping[str, Values]
    model: Outcome
    reference: Outcome
    truth: Values | None
    weights: Values | None
    clusters: Clusters | None
    labelling: Labelling | None = None  # a row without a label has no error or loss, and truth -1

    def at(self, positions: np.ndarray | None) -> "Scored":
        if positions is None:
            return self
        return Scored(
            scores={name: score[positions] for name, score in self.scores.items()},
            model=_at(self.model, positions),
            reference=_at(self.reference, positions),
            truth=_at(self.truth, positions),
            weights=_at(self.weights, positions),
            clusters=None if self.clusters is None else self.clusters.at(positions),
            labelling=None if self.labelling is None else self.labelling.at(positions),
        )

    @property
    def labelled(self) -> int:
        """How many rows have a loss."""
        if self.model.loss is None:
            return 0
        return (
            self.model.loss.size if self.labelling is None else int(self.labelling.labelled.sum())
        )

    def stratified(self, rejected: np.ndarray, groups: Groups | None) -> Stratified:
        """How far the labels can stand for the accepted rows, and for these."""
        *_, score = self.scores.values()
        group = None if groups is None else groups.member
        columns = score, self.model.prediction, group, self.weights
        return stratified(self.labelling, ~rejected, columns, self.clusters)

    def check_reference_answers(self, judged_by: str | None) -> Values | bool:
        """One that stands in for the labels cannot make a row wrong by giving no answer.

        Traced rows cannot be refused, so it says whether they would have been.
        """
        if judged_by != "reference" or self.truth is None:
            return False
        is_blank = self.truth < 0
        if self.labelling is not None:
            is_blank = is_blank & self.labelling.labelled
        if self.weights is not None:
            is_blank = is_blank & (self.weights > 0)
        if checks.is_readable(is_blank) and is_blank.any():
            raise ValueError(
                f"the reference stands in for the labels, but has no answer in {is_blank.sum()} "
                "rows; mark only the others as labelled, or give these a weight of 0"
            )
        return cast(Values, is_blank.any())

    def graded(self, strata: Strata | None) -> "Scored | None":
        """The labelled rows, weighted to stand for all; or None if they cannot."""
        if strata is None:
            return self
        worth = strata.worth(True)
        if worth is None:
            return None
        weights = worth if self.weights is None else worth * self.weights
        return self._replace(weights=weights, labelling=None).at(np.flatnonzero(worth))

    def mean(self, values: np.ndarray) -> float:
        if self.weights is None:
            return float(values.mean(dtype=np.float64))
        return float(np.average(values, weights=self.weights))

    def accuracy(self, outcome: Outcome) -> float | None:
        return None if outcome.error is None else 1 - self.mean(outcome.error)

    def decided(self, rejected: np.ndarray, strata: Strata | None = None) -> Decided:
        """For the figures of these decisions. A rejector's risk counts the accepted rows."""
        return Decided(
            accepted=~rejected,
            counted=~rejected,
            loss=self.model.loss,
            error=self.model.error,
            weights=self.weights,
            clusters=self.clusters,
            strata=strata,
        )

    @property
    def disagreement(self) -> np.ndarray | None:
        own, other = self.model.prediction, self.reference.prediction
        return None if own is None or other is None else _is_wrong(own, other)


def score_rows(
    rows: Rows, policies: Mapping[str, Policy], judge: Policy, at: np.ndarray | None = None
) -> Scored:
    """At some rising positions, or all. The `judge` gives the predictions and names the loss."""
    computed = {name: x for name, x in policies.items() if x.score not in logs.SCORES}
    parameters = {name: policy._parameters for name, policy in computed.items()}
    predictor = judge._parameters

    def measure(batch: Batch) -> tuple[list[Array], Array | None]:
        scores = [
            _scoring.score_of(policy.score, policy.loss, parameters[name], batch)
            for name, policy in computed.items()
        ]
        return scores, _scoring.predict(predictor, batch.logits)

    values, prediction = [], None
    if computed or not rows.model.is_log:
        held = len(computed) * (rows.count if at is None else at.size)
        empty = rows.model.frontend.spill if held > MOST_HELD else np.empty
        values, prediction = rows.map(measure, rows.tables, at, empty)

    measured = dict(zip(computed, values, strict=True))
    scores = Stored()
    for name, policy in policies.items():
        if name in measured:
            scores[name] = measured[name]
        else:
            scores[name] = logs.in_precision(_at(rows.model.score, at), policy.float64)
    prediction = None if prediction is None else checks.on_host(prediction)
    return judged(rows, judge, scores, prediction, at)


def judged(
    rows: Rows,
    judge: Policy,
    scores: MutableMapping[str, Values],
    prediction: Values | None,
    at: np.ndarray | None = None,
) -> Scored:
    """With the errors and the losses. The `prediction` is that of the model's logits, if any."""
    model = _logged(rows.model, at) if rows.model.is_log else Outcome(prediction=prediction)
    truth, reference = _at(rows.labels, at), Outcome()
    if rows.reference is not None:
        truth, reference = _judged_reference(rows, rows.reference, judge, truth, at)
    model = _if_labelled(_against(truth, model, rows.model, rows, judge, at), rows, at)
    if _has_infinite_loss(model):
        first = int(np.isfinite(model.loss).argmin())
        raise ValueError(
            f"{rows.model.place(first if at is None else at[first])}: the loss is infinite, as the "
            "row holds NaN or gives its true class probability 0; "
            + rows.worded("fix such rows, or give `loss` brier")
        )

    clusters = rows.clusters
    if clusters is not None and at is not None:
        clusters = clusters.at(at)
    return Scored(
        scores=scores,
        model=model,
        reference=reference,
        truth=truth,
        weights=_at(rows.weights, at),
        clusters=clusters,
        labelling=_at(rows.labelling, at),
    )


def _judged_reference(
    rows: Rows, reference: Outputs, judge: Policy, labels: Values | None, at: np.ndarray | None
) -> tuple[Values | None, Outcome]:
    """The truth, which is the reference's own answer if nothing else tells it; and how that did."""
    is_truth = rows.judged_by == "reference"
    judge = dataclasses.replace(judge, temperature=1.0)  # the temperature is the model's
    if reference.is_log:
        outcome = _logged(reference, at)
    else:
        # What stands for the truth is its most probable class, whatever the costs.
        parameters = judge._parameters._replace(costs=None if is_truth else judge.costs)
        predict = functools.partial(_scoring.predict, parameters)
        outcome = Outcome(prediction=rows.map(predict, cast(Array, reference.logits), at))

    truth = labels
    if is_truth:
        truth = outcome.prediction
        outcome = Outcome(prediction=truth)
        if rows.labelling is not None:
            labelled = _at(rows.labelling.labelled, at)
            truth = checks.namespace(labelled, truth).where(labelled, truth, -1)
    outcome = _if_labelled(_against(truth, outcome, reference, rows, judge, at), rows, at)
    if is_truth:
        outcome = outcome._replace(error=np.zeros(outcome.prediction.size, bool))
    if _has_infinite_loss(outcome):
        outcome = outcome._replace(loss=None)
    return truth, outcome


def _if_labelled(outcome: Outcome, rows: Rows, at: np.ndarray | None) -> Outcome:
    """With 0 for the error and the loss of any other row, so that they draw no refusal."""
    if rows.labelling is None:
        return outcome
    labelled = _at(rows.labelling.labelled, at)

    def cleared(values: Values) -> Values:
        return checks.namespace(labelled, values).where(labelled, values, values.dtype.type(0))

    error, loss = jax.tree.map(cleared, (outcome.error, outcome.loss))
    return outcome._replace(error=error, loss=loss)


def _logged(log: Outputs, at: np.ndarray | None) -> Outcome:
    return _at(Outcome(prediction=log.prediction, error=log.error, loss=log.loss), at)


def _against(
    truth: Values | None,
    outcome: Outcome,
    model: Outputs,
    rows: Rows,
    judge: Policy,
    at: np.ndarray | None,
) -> Outcome:
    """With the error and the loss that the truth gives, where a log has none of its own."""
    is_comparable = outcome.prediction is not None and truth is not None
    if outcome.error is None and is_comparable:
        outcome = outcome._replace(error=_is_wrong(outcome.prediction, truth))

    if judge.loss == "zero_one" and outcome.error is not None:
        return outcome._replace(loss=outcome.error)
    if judge.loss in ("zero_one", LOGGED) or truth is None or not is_comparable:
        return outcome
    if judge.loss == COSTS:
        return outcome._replace(loss=_paid(judge.costs, truth, outcome.prediction))
    if model.logits is None:
        return outcome

    # Any other loss needs the whole distribution, and so another pass over it.
    parameters = judge._parameters._replace(learned=None)
    truth_by_row = truth
    if at is not None:
        truth_by_row = np.zeros(rows.count, truth.dtype)
        truth_by_row[at] = truth
    loss = rows.map(
        lambda batch: _scoring.loss_at(judge.loss, parameters, rows.max_loss, *batch),
        (model.logits, truth_by_row),
        at,
    )
    return outcome._replace(loss=loss)


def _paid(costs: Values, truth: Values, prediction: Values) -> Values:
    """A row with no answer, or in no class, costs the most."""
    xp = checks.namespace(prediction, truth, costs)
    costs = xp.asarray(costs)
    return xp.where((prediction < 0) | (truth < 0), costs.max(), costs[truth, prediction])


def _is_wrong(prediction: Values, truth: Values | None) -> Values:
    """No answer is a wrong one, even where the other side has none either."""
    return (prediction != truth) | (prediction < 0)


def _has_infinite_loss(outcome: Outcome) -> bool:
    loss = outcome.loss
    return loss is not None and checks.is_readable(loss) and not np.isfinite(loss).all()


def _at(arrays: Any, positions: np.ndarray | None) -> Any:
    """Some rows of each array in a pytree, or all of them."""
    if positions is None:
        return arrays
    return jax.tree.map(lambda values: values[positions], arrays)
