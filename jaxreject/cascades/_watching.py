"""What is kept of a cascade's fitted rows, and the signs that new ones are not like them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxreject._core import spelling
from jaxreject.cascades import _blanks
from jaxreject.cascades._batch import Batch
from jaxreject.cascades._cascade import Cascade, Walk
from jaxreject.cascades._problem import Problem
from jaxreject.cascades._stages import Stages
from jaxreject.monitoring import Profile, _drift, _profile
from jaxreject.monitoring._profile import Observed


class Watch(NamedTuple):
    """A cascade, and what its new rows are checked against."""

    cascade: Cascade
    names: Sequence[str]
    profile: Profile | None = None
    watched: int | None = None  # the stage whose outputs the profile has
    measured_rows: int = 0  # on which the profile's calls were counted
    clusters: int | None = None  # how many the profile's rows were in
    score_ranges: Mapping[str, Sequence[float]] = {}
    predicts: Sequence[bool] | None = None  # whose predictions the cascade was fitted with


class Followed(NamedTuple):
    """How far some rows got, and what is odd about them."""

    walk: Walk
    drifts: list[str] | None  # None if there was nothing to test them against
    warnings: list[str]


def numbered_names(count: int) -> list[str]:
    return [f"stage {number}" for number in range(count)]


def check_names(mentioned: Iterable[str], names: Sequence[str]) -> None:
    for name in mentioned:
        if name not in names:
            raise ValueError(f"{name!r} is not a stage; the stages are {', '.join(names)}")


def profile(
    rows: Batch, names: Sequence[str], problem: Problem, measured: Walk
) -> tuple[Profile, int | None]:
    """Of the fitted rows, with the calls of those that were `measured`; and the watched stage."""
    calls = (measured.turn > 0).mean(0)
    # Only a stage that sees every row is watched. The others see only what it passes on.
    is_always_first = (measured.turn == 1).all(0)
    if problem.abstains:
        is_always_first[-1] = False
    if is_always_first.any():
        watched = int(is_always_first.argmax())
        observed = _outputs(rows, watched, names)
    else:
        watched = None
        observed = Observed(called=rows.known)  # which tells only how many rows there were
    kept = _profile.profile(observed._replace(clusters=rows.clusters))
    return dataclasses.replace(kept, calls=calls), watched


def follow(
    watch: Watch, rows: Batch, class_names: Mapping[int, str] | None, lacks_clusters: bool
) -> Followed:
    """Send each row through the cascade, and see whether the rows are like those at fit."""
    check_names(rows.answers, watch.names)
    walk = watch.cascade.walk(_as_fitted(watch, rows.stages), rows.known)
    drifts = _drifts(watch, rows, walk, class_names or {}, lacks_clusters)
    warnings = _about_outputs(watch, rows, walk) + _drift.about_drift(drifts or [])
    return Followed(walk=walk, drifts=drifts, warnings=warnings)


def _as_fitted(watch: Watch, stages: Stages) -> Stages:
    """A cascade that learned from predictions must see those that it saw at fit, and no others."""
    if watch.predicts is None or stages.prediction is None:
        return stages
    return stages._replace(prediction=np.where(watch.predicts, stages.prediction, np.nan))


def _about_outputs(watch: Watch, rows: Batch, walk: Walk) -> list[str]:
    warnings = []
    failed_calls = _blanks.failed_calls(watch.cascade, rows, walk)
    for stage, name in enumerate(watch.names):
        score = rows.stages.score[rows.known[:, stage], stage]
        for warning in _drift.about_range(score, watch.score_ranges.get(name)):
            warnings.append(f"{name}: {warning}")
        failed = failed_calls[:, stage].sum()
        if failed and rows.audited is None:  # a router's own log leaves no doubt that they failed
            warnings.append(
                f"{name} is blank or NaN in {failed} rows that reached it, which were sent on as "
                "failed calls; leave out any row that it has not been run on yet"
            )
    lost = ((walk.answered_by < 0) & (walk.wanted < 0)).sum()
    if lost:
        warnings.append(f"every model failed on {lost} rows")
    return warnings


def _drifts(
    watch: Watch, rows: Batch, walk: Walk, class_names: Mapping[int, str], lacks_clusters: bool
) -> list[str] | None:
    """In the watched stage's outputs; and once every row is finished, in where the rows go."""
    if watch.profile is None:
        return None
    observed, shown = Observed(), {}
    if watch.watched is not None and rows.known[:, watch.watched].all():
        observed = _outputs(rows, watch.watched, watch.names)
        if watch.names[watch.watched] not in rows.answers:
            shown = {str(number): name for number, name in class_names.items()}
    if (walk.wanted < 0).all():
        observed = observed._replace(called=walk.turn > 0)
    if observed.score is None and observed.called is None:
        return None
    drift = _drift.test(
        _as_measured(watch.profile, watch),
        observed._replace(weights=rows.weights, clusters=rows.clusters),
        class_names=shown,
        stage_names=watch.names,
        lacks_clusters=lacks_clusters,
    )
    return [str(change) for change in drift.changes]


def _as_measured(fitted: Profile, watch: Watch) -> Profile:
    """With every share taken to rest on as few rows as the calls do, and a cluster as one row."""
    worth = 1.0 if watch.clusters is None else watch.clusters / float(np.asarray(fitted.rows))
    rows = watch.measured_rows
    return dataclasses.replace(fitted, rows=rows, independent_rows=worth * rows)


def _outputs(rows: Batch, stage: int, names: Sequence[str]) -> Observed:
    """One stage's. Answers that are given as written go by that, which holds in every file."""
    observed = Observed(score=rows.stages.score[:, stage])
    if names[stage] in rows.answers:
        return observed.answering(spelling.groups_by_answer(rows.answers[names[stage]]))
    classes = rows.classes(stage)
    return observed._replace(prediction=None if classes is None else classes.clip(-1))
