"""`compare`: which score ranks a model's errors best."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks, logs
from jaxreject._core.chunks import LazyRows, only
from jaxreject._core.clusters import ClusterIds
from jaxreject._core.groups import Figures
from jaxreject._core.outputs import Model
from jaxreject.metrics import _alike, _summary
from jaxreject.metrics._direction import about_direction
from jaxreject.policies import (
    _arrays,
    _catalogue,
    _diagnostics,
    _learned,
    _scoring,
    _targets,
    _tuning,
    _versus,
)
from jaxreject.policies._arrays import ClassNames
from jaxreject.policies._catalogue import learns
from jaxreject.policies._comparison import Comparison, ScoreFigures, recommend
from jaxreject.policies._grouping import GroupIds
from jaxreject.policies._judging import Scored, score_rows
from jaxreject.policies._numbering import Labels, OtherLabels
from jaxreject.policies._policy import Policy
from jaxreject.policies._rows import Rows
from jaxreject.policies._scoring import Loss

_Extra = Mapping[str, ArrayLike | Callable[..., ArrayLike]]
_GROUP_COVERAGE = 0.8  # at which the groups' figures are given


class _Sorts(NamedTuple):
    """The names of the scores, by what sets them apart."""

    referring: list[str]  # that need the reference
    trained: list[str]
    own: list[str]  # that the user gave, and which may be the wrong way up
    plain: list[str]  # that are none of the last two; the referring ones come last


class _Deferring(NamedTuple):
    """What one score does in a cascade with the reference, by the share that is deferred."""

    loss: dict[str, float]
    accuracy: dict[str, float]
    curve: np.ndarray | None


class _Measured(NamedTuple):
    """Each by score. The last two are empty without a reference."""

    figures: dict[str, ScoreFigures]
    versus: dict[str, _versus.Differences]
    curves: dict[str, np.ndarray]
    cascades: dict[str, np.ndarray]
    cascade_loss: dict[str, dict[str, float]]


def compare(
    model: Model,
    labels: Labels | None = None,
    reference: Model | None = None,
    *,
    key: Array,
    lam: float = 2.0,
    learn: bool = True,
    resamples: int = 1000,
    score: Callable[..., ArrayLike] | None = None,
    loss: Loss = "zero_one",
    features: ArrayLike | LazyRows | None = None,
    extra: _Extra | None = None,
    weights: ArrayLike | None = None,
    groups: GroupIds | None = None,
    per_class: bool = False,
    costs: ArrayLike | None = None,
    clusters: ClusterIds = None,
    class_names: ClassNames | None = None,
    other_label: OtherLabels = None,
) -> Comparison:
    """Rank the model's errors by every score that applies, against its own confidence.

    It runs on the host, so not under `jit`, `vmap` or `grad`.

    Args:
        model: Logits, `[..., classes]`, or a log, as for `fit`.
        labels: `[...]`. Without labels or a log's own grades, an error is disagreement with the
            reference.
        reference: Logits of a stronger model or of people's votes, `[..., classes]`, or their log.
        key: A JAX random key, for the folds and the resamples.
        lam: Sets the Bhattacharyya skew; above 1.
        learn: Whether learned scores join in, given a reference or features. They are cross-fitted
            over five folds.
        resamples: For the intervals.
        score: A function of your own, as for `fit`. It joins the others under its own name, or as
            "own" if a built-in score has that.
        loss: "zero_one", "log_loss" or "brier"; or a function, as for `fit`.
        features: To learn a score from, `[..., width]`.
        extra: More scores by name, each such a function or its values, `[...]`. They are higher
            where more uncertain.
        weights: `[...]`. They weigh the rows in every figure, and 0 leaves one out.
        groups: Each row's, `[...]`, to report how one threshold treats each group.
        per_class: Whether to group the rows by their predicted class.
        costs: `[classes, classes]`, as `costs[true, predicted]`. They set the prediction, the
            baseline score and the loss.
        clusters: As for `fit`.
        class_names: For the figures by class.
        other_label: As for `fit`.

    Returns:
        The `Comparison`.

    Examples:
        >>> import jax
        >>> logits = np.array([[3.0, -1.0], [0.2, -0.1], [-2.0, 2.5]])
        >>> result = compare(logits, [0, 1, 1], key=jax.random.key(0))
        >>> print(f"{result.scores['least_confidence'].aurc:.4f}")
        0.1111
    """
    lam = _scoring.checked_settings(lam, loss)
    checks.count("resamples", resamples)
    given = _arrays.Arguments(
        model=model,
        labels=labels,
        reference=reference,
        features=features,
        weights=weights,
        costs=costs,
        groups=groups,
        clusters=clusters,
        class_names=class_names,
        other_label=other_label,
    )
    rows, layout = _arrays.on_host("compare", given, key)
    if features is not None and not learn:
        message = "only a learned score uses features; leave out `features` or `no_learn`"
        raise ValueError(rows.worded(message))
    baseline = rows.baseline(lam, loss)
    rows.require("compare", "losses")
    if per_class:
        rows.check_per_class()
    own = _own_scores(score, extra or {})
    extra_scores = {name: _ranks(name, x, rows, layout, baseline) for name, x in own.items()}
    rows = _arrays.in_parts(rows)  # only now, as a user's function may not treat each row alone

    names = [name for name in _catalogue.available(rows.at_hand) if learn or not learns(name)]
    scored = _learned.cross_fitted(rows, names, baseline, key)
    scored.check_reference_answers(rows.judged_by)
    if baseline.float64:  # the figures are computed in float32, which the ranks survive
        scored.scores[baseline.name] = logs.ranks(scored.scores[baseline.name])
    scored.scores.update(extra_scores)
    sorts = _sorted_out(scored, rows, own)
    measured = _measured(scored, sorts, baseline.loss == "zero_one", resamples, key)

    areas = {name: figures.aurc for name, figures in measured.figures.items()}
    alike = _alike.twins(only(scored.scores, sorts.plain), areas)
    wins = _versus.learning_wins(scored, sorts.trained, resamples, key, measured.versus)
    for_cascade = _best_for_cascade(wins, measured.cascade_loss)
    recommended, recommendation = recommend(measured.figures, alike, for_cascade)

    warnings = _about_unlearned(names, sorts, rows)
    warnings += _about_scores(scored, rows, sorts, alike)
    warnings += _diagnostics.about_learning(wins, scored)
    is_truth = rows.judged_by == "reference"
    return Comparison(
        rows=rows.count,
        ignored_rows=math.prod(rows.model.shape or layout.shape) - rows.count,
        classes=rows.classes,
        accuracy=scored.accuracy(scored.model),
        reference_accuracy=None if is_truth else scored.accuracy(scored.reference),
        lam=lam,
        inputs={},
        scores=measured.figures,
        warnings=warnings,
        curves=measured.curves,
        cascades=measured.cascades,
        loss=_scoring.loss_name(baseline.loss),
        judged_by=str(rows.judged_by),
        mean_loss=scored.mean(scored.model.loss),
        cascade_loss=measured.cascade_loss,
        alike=alike,
        recommended=recommended,
        recommendation=recommendation,
        weighted=rows.weights is not None,
        by_group=_by_group(scored, rows, recommended, per_class),
        clusters=None if rows.clusters is None else rows.clusters.count,
    )


def _measured(
    scored: Scored, sorts: _Sorts, is_zero_one: bool, resamples: int, key: Array
) -> _Measured:
    loss = scored.model.loss.astype(np.float32, copy=False)
    versus = _versus.differences(scored.scores, loss, scored, resamples, key)
    measured = _Measured(figures={}, versus=versus, curves={}, cascades={}, cascade_loss={})
    for name, score in scored.scores.items():
        (aurc, augrc, *risks), curve = _summary.abstaining(score, loss, scored.weights)
        deferring = _deferring(score, scored, is_zero_one)
        measured.curves[name] = curve
        measured.figures[name] = ScoreFigures(
            aurc=float(aurc),
            augrc=float(augrc),
            risk=dict(zip(map(str, _summary.COVERAGES), map(float, risks), strict=True)),
            versus_baseline=versus[name],
            needs_reference=name in sorts.referring,
            cascade_accuracy=deferring.accuracy,
        )
        if deferring.curve is not None:
            measured.cascades[name] = deferring.curve
        if deferring.loss:
            measured.cascade_loss[name] = deferring.loss
    return measured


def _own_scores(score: Callable[..., ArrayLike] | None, extra: _Extra) -> _Extra:
    for name in extra:
        if name in _catalogue.CATALOGUE:
            raise ValueError(
                f"there is already a score named {name!r}; give the extra another name"
            )
    if score is None:
        return extra
    if not callable(score):
        raise ValueError("score must be a function; compare tries every named one that applies")
    name = _catalogue.name_of(score)
    if name in _catalogue.CATALOGUE:
        name = _catalogue.OWN
    if name in extra:
        raise ValueError(f"score is also called {name!r}; give the extra another name")
    return {name: score, **extra}


def _ranks(
    name: str,
    given: ArrayLike | Callable[..., ArrayLike],
    rows: Rows,
    layout: _arrays.Layout,
    baseline: Policy,
) -> np.ndarray:
    """Of a user's score. They keep the order of float64."""
    if callable(given):
        _tuning.check_available(rows, given)
        policy = dataclasses.replace(baseline, score=given)
        return logs.ranks(score_rows(rows, {name: policy}, baseline).scores[name])
    checks.array(f"the extra score {name}", given)
    return logs.ranks(layout.flat(f"the extra score {name}", np.asarray(given, np.float64)))


def _sorted_out(scored: Scored, rows: Rows, extra: _Extra) -> _Sorts:
    named = [name for name in scored.scores if name not in extra]
    entries = {name: _catalogue.entry_of(name) for name in named}
    entries |= {name: _catalogue.entry_of(x) for name, x in extra.items() if callable(x)}
    has_reference = "reference" in rows.at_hand
    referring = [name for name, entry in entries.items() if entry.uses_reference(has_reference)]
    trained = list(filter(learns, named))
    own = [name for name in named if name in logs.SCORES] + list(extra)
    # Only plain scores can be alike, and one that needs the reference must hide none that does not.
    plain = [name for name in named if name not in trained + own]
    plain.sort(key=referring.__contains__)
    return _Sorts(referring=referring, trained=trained, own=own, plain=plain)


def _deferring(score: np.ndarray, scored: Scored, is_zero_one: bool) -> _Deferring:
    """The curve is of the accuracy if the loss is the error, and otherwise of the mean loss."""
    model, reference = scored.model, scored.reference
    loss: dict[str, float] = {}
    curve = None
    if reference.loss is not None:
        loss, curve = _summary.deferring(score, model.loss, reference.loss, scored.weights)
    if model.error is None or reference.error is None:
        return _Deferring(loss=loss, accuracy={}, curve=curve)

    if is_zero_one and curve is not None:
        error, error_curve = loss, curve
    else:
        error, error_curve = _summary.deferring(score, model.error, reference.error, scored.weights)
    if is_zero_one:
        curve = np.stack([error_curve[0], 1 - error_curve[1]])
    accuracy = {share: float(1 - np.float32(value)) for share, value in error.items()}
    return _Deferring(loss=loss, accuracy=accuracy, curve=curve)


def _best_for_cascade(
    wins: Mapping[str, bool], cascade_loss: Mapping[str, dict[str, float]]
) -> str | None:
    """Of the learned scores that beat the baseline at deferring, the one that loses least."""
    winners = [name for name in wins if wins[name] and name in cascade_loss]
    return min(winners, key=lambda name: sum(cascade_loss[name].values()), default=None)


def _about_unlearned(wanted: list[str], sorts: _Sorts, rows: Rows) -> list[str]:
    if sorts.trained or not any(map(learns, wanted)):
        return []
    spread = " in five clusters" if rows.clusters else ""
    return [f"no score was learned: that needs {_learned.LEAST_ROWS} usable rows{spread}"]


def _about_scores(scored: Scored, rows: Rows, sorts: _Sorts, alike: Mapping[str, str]) -> list[str]:
    shown = only(scored.scores, [name for name in scored.scores if name not in alike])
    return [
        *_diagnostics.about_predictions(scored, rows.judged_by),
        *_diagnostics.about_missing(shown),
        *_diagnostics.about_ties(shown, can_underflow=set(sorts.plain) - set(sorts.referring)),
        *about_direction(only(shown, sorts.own), scored.model.loss, rows.model.frontend),
    ]


def _by_group(scored: Scored, rows: Rows, name: str, per_class: bool) -> dict[str, Figures] | None:
    """How one threshold on this score treats each group."""
    groups = rows.predicted(scored.model.prediction) if per_class else rows.groups
    if groups is None:
        return None
    if per_class:
        groups = groups.renamed(rows.prediction_names)
    score = scored.scores[name]
    edge = np.asarray(_targets.edge_for_coverage(score, _GROUP_COVERAGE, scored.weights))
    return scored.decided(~(score < edge)).by_group(groups)
