"""`audit`: a certified policy from as few labels as it can ask for."""

import dataclasses
import math

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import thresholds
from jaxreject._core.choices import DELTA
from jaxreject._core.outputs import Model
from jaxreject.policies import (
    _arrays,
    _catalogue,
    _certified,
    _fitting,
    _goal,
    _grouping,
    _scoring,
    _tuning,
)
from jaxreject.policies._catalogue import Score
from jaxreject.policies._guarantee import Guarantee, Target
from jaxreject.policies._judging import score_rows
from jaxreject.policies._numbering import Labels, OtherLabels
from jaxreject.policies._policy import Policy
from jaxreject.policies._scoring import Loss


def audit(
    model: Model,
    labels: Labels | None,
    labelled: ArrayLike,
    *,
    risk: float,
    key: Array,
    delta: float = DELTA,
    count: int = 10,
    reference: Model | None = None,
    score: Score | None = None,
    lam: float = 2.0,
    loss: Loss = "zero_one",
    costs: ArrayLike | None = None,
    max_loss: float | None = None,
    other_label: OtherLabels = None,
) -> tuple[Policy, np.ndarray]:
    """The policy that the labels so far can certify, and the rows to label next.

    This is `thresholds.audit` on a model's outputs. It keeps no state: call it again with the same
    rows and key, and more labels. You may stop at any time. It runs on the host.

    Args:
        model: Logits, `[rows, classes]`, or a log, as for `fit`. The rows must be independent.
        labels: The true classes, `[rows]`; or None if a log's grades or the reference tell.
        labelled: A mask of the rows that have one, `[rows]`. The others may hold anything.
        risk: Certify a mean loss of at most this among accepted rows.
        key: A JAX random key, for the order of the rows.
        delta: The chance that any certificate along the way is wrong.
        count: The most rows to ask for.
        reference: As for `fit`.
        score: As for `fit`, but neither learned nor "auto", as those would spend labels.
        lam: Sets the Bhattacharyya skew; above 1.
        loss: "zero_one", "brier", or a function as for `fit`.
        costs: `[classes, classes]`, as for `fit`.
        max_loss: As for `fit`.
        other_label: As for `fit`.

    Returns:
        The `Policy`, which rejects every row until its certificate is `feasible`; and the
        positions to label next, of which there are none once more labels cannot help.

    Examples:
        >>> logits, labels = np.c_[np.linspace(1, 5, 1000), np.zeros(1000)], np.zeros(1000)
        >>> labelled, key = np.zeros(1000, bool), jax.random.key(0)
        >>> policy, wanted = audit(logits, labels, labelled, risk=0.1, key=key)
        >>> print(policy.certificate.feasible, wanted.size)
        False 10
    """
    goal = _goal.goal({"risk": risk}, delta, max_weight=None, max_loss=max_loss)
    given = _arrays.Arguments(
        model=model,
        labels=labels,
        reference=reference,
        costs=costs,
        labelled=labelled,
        other_label=other_label,
    )
    rows, layout = _arrays.on_host("audit", given, jax.random.key_data(key), goal, lam)
    if len(layout.shape) != 1:
        raise ValueError(f"the rows have shape {layout.shape}; give independent ones on one axis")
    if not callable(score):
        rows = _arrays.in_parts(rows)
    rows = dataclasses.replace(rows, max_loss=goal.max_loss)
    _fitting.check_goal(goal, rows, loss, per_class=False)
    start = rows.baseline(_scoring.checked_settings(lam, loss), loss)
    choices = _tuning.candidates(rows, score)
    if score == "auto" or _catalogue.learns(choices[0]):
        raise ValueError("an audit needs a score that is chosen beforehand; name one")
    policy, remaining, _ = _tuning.tune(rows, start, choices, False, certified=True, key=key)

    scored = score_rows(rows, {policy.name: policy}, policy)
    scored.check_reference_answers(rows.judged_by)
    scores = scored.scores[policy.name]
    losses = np.where(np.asarray(labelled, bool), scored.model.loss, math.nan)
    worst = _certified.bounded(_scoring.worst_loss(policy.loss, policy.costs, goal.max_loss))
    certificate, wanted = thresholds.audit(
        scores, losses, goal.value, goal.delta, key=key, count=count, max_loss=worst
    )

    guarantee = Guarantee(
        target=Target.of(goal.settings, {}),
        bound=np.asarray(certificate.bound),
        coverage=np.asarray(certificate.coverage),
        length=1.0,
        judged_by=rows.judged_by,
    )
    threshold = np.asarray(certificate.threshold, scores.dtype)
    policy = dataclasses.replace(policy, threshold=threshold, guarantee=guarantee)
    rejected = _grouping.rejects(scores, threshold, None, policy.float64)
    policy = _fitting.with_profile(policy, rows, scored, remaining, rejected)
    return _fitting.finished(policy, is_broken=False), wanted
