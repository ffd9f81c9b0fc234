"""`apply`: a policy's decisions on a batch, with a warning if its rows are not like the fit's."""

import math
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import logs
from jaxreject._core.chunks import LazyRows
from jaxreject._core.clusters import ClusterIds
from jaxreject._core.groups import Groups
from jaxreject._core.outputs import Model
from jaxreject._core.text import listed
from jaxreject.monitoring import Profile, _drift, _profile
from jaxreject.policies import _arrays, _diagnostics
from jaxreject.policies._arrays import ClassNames
from jaxreject.policies._grouping import GroupIds
from jaxreject.policies._policy import Decision, Policy
from jaxreject.policies._rows import Rows

_ENOUGH_ROWS = 10  # at fit or now, to tell another scale from a few odd scores
_CLEARLY_PAST = 0.5  # the end of a scale, so that even one such row is not on it
_FAR = 10  # times the fitted range of a log's scores


class Decisions(NamedTuple):
    """The result of `apply`: one entry a row, in the leading shape of the model's outputs.

    `prediction` is the model's class, from 0, whether or not the row is rejected; it is -1 for a
    row that is no distribution. A log's predictions come back as given, or as -1 if it has none.
    `inputs` says what the command took each of its inputs to be. So many rows are `absent`, as
    padding is; they are marked as rejected, and the summary leaves them out.
    """

    prediction: np.ndarray
    score: np.ndarray
    rejected: np.ndarray
    inputs: dict[str, Any]
    warnings: list[str]
    absent: int = 0

    def among(self, shape: tuple[int, ...], positions: np.ndarray | None) -> "Decisions":
        """The same for an array in which other rows are absent, and so rejected.

        Args:
            shape: That of its rows.
            positions: Where these decisions' rows stand once it is flattened; None if they are all.

        Returns:
            `Decisions` of that shape.
        """
        no_answer = "" if logs.is_text(self.prediction) else -1
        added = 0 if positions is None else math.prod(shape) - positions.size
        return self._replace(
            absent=self.absent + added,
            prediction=_spread(self.prediction, no_answer, shape, positions),
            score=_spread(self.score, np.nan, shape, positions),
            rejected=_spread(self.rejected, True, shape, positions),
        )

    def to_dict(self) -> dict[str, Any]:
        """The summary that `--json` prints."""
        rows = self.rejected.size - self.absent
        rejected = int(self.rejected.sum()) - self.absent
        return {
            "rows": rows,
            "rejected": rejected,
            "coverage": (rows - rejected) / rows if rows else None,
            "inputs": self.inputs,
            "warnings": self.warnings,
        }


class Inspected(NamedTuple):
    """A decision on the host, and what was noticed about its rows."""

    decision: Decision
    groups: Groups | None  # by which the thresholds were chosen, under the user's names
    drifts: list[str] | None  # None if drift was not tested
    warnings: list[str]


def apply(
    policy: Policy,
    model: Model,
    reference: Model | None = None,
    *,
    features: ArrayLike | LazyRows | None = None,
    groups: GroupIds | None = None,
    weights: ArrayLike | None = None,
    clusters: ClusterIds = None,
    max_rejected: int | None = None,
    class_names: ClassNames | None = None,
) -> Decisions:
    """Decide on a batch as `Policy.decide` does, and warn if it has drifted from the rows at fit.

    It runs on the host, and compiles nothing for a new number of rows.

    Args:
        policy: From `fit`.
        model: Logits, `[..., classes]`, or a log as a dict by role.
        reference: Logits, `[..., classes]`, if the score needs them.
        features: `[..., width]`, if the policy was fitted with them.
        groups: Each row's, `[...]`, if the policy was fitted with groups.
        weights: Not negative, `[...]`, for the test of drift. A row of weight 0, such as padding,
            is absent: it has no prediction or score, and is marked as rejected.
        clusters: As for `fit`. They bear only on the test for drift.
        max_rejected: Reject only so many of the most uncertain rows, and any without a score.
        class_names: For the warnings.

    Returns:
        The `Decisions`.

    Examples:
        >>> policy = Policy("least_confidence", threshold=0.2)
        >>> print(apply(policy, np.array([[3.0, -1.0], [0.2, -0.1]])).rejected)
        [False  True]
    """
    is_count = isinstance(max_rejected, int | np.integer) and max_rejected >= 0
    if max_rejected is not None and not is_count:
        raise ValueError(f"max_rejected must be a whole number, 0 or more, not {max_rejected}")
    given = _arrays.Arguments(
        model=model,
        reference=reference,
        features=features,
        weights=weights,
        groups=groups,
        clusters=clusters,
        class_names=class_names,
    )
    rows, layout = _arrays.on_host("apply", given, policy)
    policy._check_given(reference is not None, features is not None, groups is not None)
    inspected = decide_and_inspect(policy, rows)
    prediction, score, rejected = inspected.decision
    warnings = inspected.warnings
    if max_rejected is not None and rejected.sum() > max_rejected:
        released = _beyond(max_rejected, score, rejected)
        rejected[released] = False
        warnings += _about_cap(policy, rows, released.size, np.isnan(score).sum(), max_rejected)
    decisions = Decisions(prediction, score, rejected, inputs={}, warnings=warnings)
    return decisions.among(layout.shape, layout.kept)


def _spread(
    values: np.ndarray, fill: str | float, shape: tuple[int, ...], positions: np.ndarray | None
) -> np.ndarray:
    if positions is None or positions.size == math.prod(shape):
        return values.reshape(shape)
    dtype = np.int64 if fill == -1 and values.dtype.kind in "bu" else values.dtype
    every = np.full(shape, fill, dtype)
    every.flat[positions] = values
    return every


def decide_and_inspect(policy: Policy, rows: Rows) -> Inspected:
    """The policy's decisions on these rows, of whose inputs it is given those that it uses."""
    if not callable(policy.score):  # a function of the user's sees an array whole, as at fit
        rows = _arrays.in_parts(rows)
    decision = policy.decide(
        rows.model,
        rows.reference if policy.needs_reference else None,
        features=rows.features,
        group=rows.groups if policy.grouped_by == "group" else None,
    )
    decision = Decision(*map(np.array, decision))
    _check_scale(policy, decision.score, rows.model.name)

    warnings = _diagnostics.about_missing({policy.name: decision.score})
    if policy.profile is not None:
        warnings += _drift.about_range(decision.score, policy.profile.score_range)
    groups = None
    if policy.grouped_by is not None:
        groups, notes = _groups_met(policy, rows, decision.prediction)
        warnings += notes
    drifts = None
    if policy.profile is not None and policy.profile.padded and rows.may_hide_padding:
        message = "the fit left out padding, so these rows were not compared with its own; "
        warnings.append(
            message + rows.worded("give `weights` of 0 for padding, and 1 for the rest")
        )
    elif _profile.has_rows(policy.profile):
        drifts = _drifts(policy.profile, rows, decision)
    warnings += _drift.about_drift(drifts or [])
    return Inspected(decision=decision, groups=groups, drifts=drifts, warnings=warnings)


def _drifts(profile: Profile, rows: Rows, decision: Decision) -> list[str]:
    drift = _drift.test(
        profile,
        rows.observed(decision.score, decision.prediction, decision.rejected),
        class_names=rows.prediction_names,
        lacks_clusters=rows.lacks_clusters,
    )
    whose = " of the weighted rows" if profile.weighted else ""
    return [f"{change}{whose}" for change in drift.changes]


def _groups_met(policy: Policy, rows: Rows, prediction: np.ndarray) -> tuple[Groups, list[str]]:
    """The rows' groups under the user's names, and warnings about those that are rejected whole."""
    kind, thresholds = policy.grouped_by, policy.thresholds or {}
    groups = rows.groups if kind == "group" else rows.predicted(prediction)
    assert groups is not None
    named = groups if kind == "group" else groups.renamed(rows.prediction_names)
    counts = groups.totals()
    present = np.flatnonzero(counts[:-1])

    warnings = []
    for why, threshold in (("was not seen at fit", None), ("accepts no row", -math.inf)):
        shut = [place for place in present if thresholds.get(groups.names[place]) == threshold]
        if shut:
            names = listed([named.names[place] for place in shut])
            warnings.append(
                f"{counts[shut].sum()} rows are rejected as their {kind} {why}: {names}"
            )
    if counts[-1] and kind == "group":
        warnings.append(f"{counts[-1]} rows are rejected as they have no group")
    return named, warnings


def _check_scale(policy: Policy, score: np.ndarray, name: str) -> None:
    """Percentages in place of shares would all be accepted."""
    if policy.profile is None or policy.profile.score_range is None:
        return
    low, high = policy.profile.score_range
    fitted_rows = float(np.asarray(policy.profile.rows))

    end = logs.end_of_scale(policy.role, low, high)
    is_far = score < end - logs.SCALE_ROUNDING
    if max(score.size, fitted_rows) >= _ENOUGH_ROWS and high > low:
        # An infinite score says nothing of its scale.
        is_far |= np.isfinite(score) & (score < low - _FAR * (high - low))

    # A scale without an end may have a long tail, so there it takes most of the rows.
    is_mixed = fitted_rows >= _ENOUGH_ROWS and (score < end - _CLEARLY_PAST).any()
    if is_mixed or is_far.sum() > score.size / 2:
        raise ValueError(
            f"{name} is far more confident than any row at fit in {is_far.sum()} of {score.size} "
            "rows, as if on another scale such as percent; give it on the fitted scale, or fit "
            "again"
        )


def _beyond(most: int, score: np.ndarray, rejected: np.ndarray) -> np.ndarray:
    """The rejected rows past the `most` doubtful; of equal ones, the last. NaN is never one."""
    is_missing = np.isnan(score)
    scored = np.flatnonzero(rejected & ~is_missing)
    by_doubt = scored[np.argsort(-score[scored], kind="stable")]
    return by_doubt[max(most - is_missing.sum(), 0) :]


def _about_cap(policy: Policy, rows: Rows, released: int, missing: int, most: int) -> list[str]:
    option = rows.worded("`max_rejected`")
    warnings = []
    if released:
        void = ", which voids its guarantee" if "delta" in policy.target else ""
        warnings.append(f"{option} accepts {released} rows that the rejector would not{void}")
    if missing > most:
        warnings.append(f"{missing} rows have no score, and stay rejected despite {option}")
    return warnings
