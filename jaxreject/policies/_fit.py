"""`fit`, and the same with a report."""

from collections.abc import Mapping
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks
from jaxreject._core.choices import DELTA
from jaxreject._core.clusters import ClusterIds
from jaxreject._core.outputs import Model
from jaxreject.policies import _arrays, _fitting, _report
from jaxreject.policies._catalogue import Score
from jaxreject.policies._grouping import GroupIds
from jaxreject.policies._numbering import Labels, OtherLabels
from jaxreject.policies._policy import Policy
from jaxreject.policies._scoring import Loss


def fit(
    model: Model,
    labels: Labels | None = None,
    reference: Model | None = None,
    *,
    key: Array,
    coverage: ArrayLike | None = None,
    cost: ArrayLike | None = None,
    risk: ArrayLike | None = None,
    miss_rate: Mapping[Any, ArrayLike] | None = None,
    delta: ArrayLike = DELTA,
    score: Score | None = None,
    calibrate: bool = False,
    lam: ArrayLike = 2.0,
    loss: Loss = "zero_one",
    costs: ArrayLike | None = None,
    features: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    max_weight: ArrayLike | None = None,
    groups: GroupIds | None = None,
    per_class: bool = False,
    clusters: ClusterIds = None,
    max_loss: ArrayLike | None = None,
    per: str | None = None,
    labelled: ArrayLike | None = None,
    label_chance: ArrayLike | None = None,
    other_label: OtherLabels = None,
    known: ArrayLike | None = None,
) -> Policy:
    """Fit a rejector to one of `coverage`, `cost`, `risk` and `miss_rate`.

    It works under `jit`, `vmap` and `scan`, with any score but a learned one. A target that cannot
    be met raises UnreachableTarget. If it is traced, the policy rejects every row instead, and its
    certificate is not `feasible`; a coverage that needs NaN or infinite scores falls short.

    Args:
        model: Logits, `[..., classes]`; or a log, as a dict of `[...]` arrays by role: "confidence"
            or "score", and any of "prediction" and "correct" or "loss".
        labels: The true classes from 0, `[...]`. Beside a log's predictions they may be any
            answers. Without labels or a log's own grades, an error is disagreement with the
            reference. A coverage needs none of these.
        reference: Logits of a stronger model or of people's votes, `[..., classes]`, or their log.
        key: A JAX random key, for splitting rows, training and ordering ties.
        coverage: The share of rows to accept.
        cost: Of rejecting a row, in units of the loss.
        risk: Certify a mean loss of at most this among accepted rows.
        miss_rate: As {class: rate}. Certify the share of a true class that is accepted and wrong.
        delta: The chance that a certificate is wrong.
        score: A name such as "entropy"; or a function of (logits) or of (reference, logits), which
            gives one number a row.
            By default it is "learned" with `features`, "bhattacharyya" with labels and a
            reference's logits, and otherwise the model's confidence. "auto" takes the lowest AURC.
            A learned score is trained on a separate half of the rows, and then needs no reference.
        calibrate: Whether to fit a temperature first. It is 1 if none minimises the log-loss.
            Before a certificate, this and "auto" use a separate 30% of the rows.
        lam: Sets the Bhattacharyya skew; above 1.
        loss: "zero_one", "log_loss" or "brier"; or a JAX function from logits to a loss table in
            their shape, which treats each row alone.
        costs: `[classes, classes]`, as `costs[true, predicted]`. They set the prediction, the
            default score and the loss.
        features: To learn a score from, `[..., width]`.
        weights: Not negative, `[...]`. A row of weight 0 is absent, and a certificate is for the
            rows as the weights describe them.
        max_weight: The most that any row could weigh. A certificate needs it, unless the weights
            are 0 and 1.
        groups: Numbers or names, `[...]`, which cannot be traced. Each group gets its own
            threshold, under one guarantee. That of a group too small to certify is -inf.
        per_class: Whether to group the rows by their predicted class.
        clusters: An id for each row, `[...]`, equal for rows that depend on one another; it cannot
            be traced. Splits keep a cluster whole, and a certificate counts each equally. By
            default the first of several axes is the cluster, and each row counts equally. False
            declares all rows independent.
        max_loss: The most that the loss could be, for a `risk`. Your own function needs it. For a
            log's own losses it is 1 by default.
        per: "row" or "cluster", to say which counts equally in a certificate on clusters. With ids,
            "row" is for clusters no larger than the largest here. It must be given if the rows'
            plain average passes the target.
        labelled: A mask of the rows that have a label or a grade, `[...]`. The others have no loss,
            whatever they hold, but count for a coverage and for drift.
        label_chance: Each row's chance of getting a label, `[...]`, fixed before that was seen.
            Without it the labels must have fallen at random, and are refused if the scores show
            otherwise.
        other_label: The label of rows that are in none of the classes, or several such. Every
            answer to them is an error.
        known: The features of rows that are all in the classes, such as the training set's,
            `[rows, width]`. The learned score then also sees the distance to them, and their
            density ratio to these rows. The policy keeps up to 10,000 rows of each.

    Returns:
        The `Policy`. Those that differ only in their target have the same tree structure.

    Examples:
        >>> logits = jax.numpy.array([[3.0, -1.0], [0.2, -0.1]])
        >>> policy = fit(logits, key=jax.random.key(0), coverage=0.5)
        >>> print(policy.decide(logits).rejected)
        [False  True]
    """
    given = _arrays.Arguments(
        model=model,
        labels=labels,
        reference=reference,
        features=features,
        weights=weights,
        costs=costs,
        groups=groups,
        clusters=clusters,
        per=per,
        labelled=labelled,
        label_chance=label_chance,
        other_label=other_label,
        known=known,
    )
    options = _fitting.Options(
        coverage=coverage,
        cost=cost,
        risk=risk,
        miss_rate=miss_rate,
        delta=delta,
        max_weight=max_weight,
        max_loss=max_loss,
        score=score,
        calibrate=calibrate,
        lam=lam,
        loss=loss,
        per_class=per_class,
    )
    return _fitting.fitted(given, options, key).policy


def fit_and_report(
    model: Model,
    labels: Labels | None = None,
    reference: Model | None = None,
    *,
    key: Array,
    **options: Any,
) -> tuple[Policy, dict[str, Any]]:
    """Fit as `fit` does, on the host, and say how the policy does on the rows that set it.

    Args:
        model: As for `fit`.
        labels: As for `fit`.
        reference: As for `fit`.
        key: A JAX random key.
        **options: Any other keywords of `fit`; and `class_names`, for the figures by class.

    Returns:
        The `Policy`, and a dict of the figures that the command `fit` shows: "risk", "accuracy",
        "by_class", "by_group", the "separate_rows" that tuning took, how many of the others were
        "labelled", and "warnings". With a reference it has that one's figures too, and those of
        deferring to it.

    Examples:
        >>> logits = jax.numpy.array([[3.0, -1.0], [0.2, -0.1]])
        >>> policy, figures = fit_and_report(logits, [0, 1], key=jax.random.key(0), coverage=0.5)
        >>> figures["accuracy"], figures["risk"]
        (0.5, 0.0)
    """
    about_rows = {name: options.pop(name) for name in _arrays.Arguments._fields if name in options}
    given = _arrays.Arguments(model=model, labels=labels, reference=reference, **about_rows)
    fitted = _fitting.fitted(given, _fitting.Options(**options), key)
    if not checks.is_readable(jax.tree.leaves(fitted.policy)):
        raise ValueError("fit_and_report runs on the host: call it outside jit, vmap and grad")
    return fitted.policy, _report.figures(fitted, key)
