"""From rows and a target to a policy: its score, then its thresholds, then its profile."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks, copies, labelling
from jaxreject._core.groups import MOST_GROUPS, Groups, are_small_numbers
from jaxreject._core.logs import Values
from jaxreject.monitoring import _profile
from jaxreject.monitoring._profile import Observed
from jaxreject.policies import _arrays, _catalogue, _goal, _grouping, _scoring, _targets, _tuning
from jaxreject.policies._catalogue import Score
from jaxreject.policies._goal import Goal
from jaxreject.policies._guarantee import Guarantee, Target
from jaxreject.policies._judging import Scored, score_rows
from jaxreject.policies._policy import Policy
from jaxreject.policies._rows import Part, Rows
from jaxreject.policies._scoring import Loss


class Options(NamedTuple):
    """The keywords of `fit` that are not about the rows."""

    coverage: ArrayLike | None = None
    cost: ArrayLike | None = None
    risk: ArrayLike | None = None
    miss_rate: Mapping[Any, ArrayLike] | None = None
    delta: ArrayLike | None = None
    max_weight: ArrayLike | None = None
    max_loss: ArrayLike | None = None
    score: Score | None = None
    calibrate: bool = False
    lam: ArrayLike = 2.0
    loss: Loss = "zero_one"
    per_class: bool = False


class Fitted(NamedTuple):
    """A policy, and what was seen on the way to it."""

    policy: Policy
    rows: Rows
    scored: Scored  # every row; the first score is the baseline's, and the last the policy's
    remaining: np.ndarray | None  # the positions of the rows that set the thresholds; None for all
    groups: Groups | None  # of those rows
    rejected: Values  # among those rows
    converged: Values | bool  # false if no temperature minimises the log-loss, and one was wanted


def fitted(given: _arrays.Arguments, options: Options, key: Array) -> Fitted:
    targets = {name: getattr(options, name) for name in ("coverage", "cost", "risk", "miss_rate")}
    goal = _goal.goal(targets, options.delta, options.max_weight, options.max_loss)
    lam = _scoring.checked_settings(options.lam, options.loss)
    rows, _, is_broken = _arrays.lay_out(given)
    rows.check()
    rows = dataclasses.replace(rows, max_loss=goal.max_loss)
    is_traced = not rows.is_concrete(jax.random.key_data(key), lam, goal)
    if is_traced:
        rows = _arrays.narrowed(rows)
    elif not callable(options.score):  # a user's function may not treat each row alone
        rows = _arrays.in_parts(rows)
    start = rows.baseline(lam, options.loss)
    choices = _tuning.candidates(rows, options.score)
    if is_traced and _catalogue.learns(choices[0]):
        raise ValueError(
            "a learned score is fitted on the host: call fit outside jit, vmap and grad"
        )
    check_goal(goal, rows, options.loss, options.per_class)
    _check_clusters(goal, given, rows, start)
    if goal.name == "miss_rate":
        goal = goal._replace(classes={name: _class_number(name, rows) for name in goal.value})

    policy, remaining, converged = _tuning.tune(
        rows, start, choices, options.calibrate, goal.is_certified, key
    )
    baseline = dataclasses.replace(policy, score=start.score, float64=start.float64)
    scored = score_rows(remaining.rows, {start.name: baseline, policy.name: policy}, policy)

    if goal.name != "coverage":
        is_broken |= scored.check_reference_answers(rows.judged_by)
    if goal.name != "coverage" or _tuning.looks_at_losses(choices, options.calibrate):
        is_broken |= _are_labels_refused(rows, scored.scores[start.name], scored.model.prediction)

    groups = _by_prediction(rows, scored.model.prediction) if options.per_class else rows.groups
    if groups is not None and remaining.at is not None:
        groups = groups.at(remaining.at)
    setting = scored.at(remaining.at)
    policy, rejected = _with_thresholds(policy, goal, rows, setting, groups, options.per_class, key)
    policy = with_profile(policy, rows, setting, remaining, rejected)
    policy = finished(policy, is_broken)
    return Fitted(
        policy=policy,
        rows=rows,
        scored=scored,
        remaining=remaining.at,
        groups=groups,
        rejected=rejected,
        converged=converged,
    )


def check_goal(goal: Goal, rows: Rows, loss: Loss, per_class: bool) -> None:
    """The rows must have all that the target needs."""
    if goal.name != "coverage":
        rows.require(f"a {goal.words}", "losses")
    if goal.name == "miss_rate":
        if rows.labels is None and rows.judged_by != "reference":
            raise ValueError(rows.worded("a miss rate needs each row's true class; give `labels`"))
        if per_class:
            raise ValueError(rows.worded("`per_class` does not go with `miss_rate`"))
    if per_class:
        rows.check_per_class()
    _check_max_weight(goal, rows)
    if not callable(loss):
        _check_max_loss(goal, rows)
    elif goal.name == "risk" and goal.max_loss is None:
        raise ValueError("a certificate on your own loss needs max_loss: the most a row can lose")


def _check_max_weight(goal: Goal, rows: Rows) -> None:
    if rows.weights is None:
        if goal.max_weight is not None:
            raise ValueError(rows.worded("`max_weight` goes with `weights`"))
        return
    # Traced weights are checked where they are used, and wrong ones give NaN.
    must_be_mask = goal.is_certified and goal.max_weight is None and rows.present is None
    if must_be_mask and not np.isin(rows.weights, (0, 1)).all():
        raise ValueError(
            rows.worded(
                "a certificate with `weights` needs `max_weight`: the most that any row could "
                "weigh, known before these rows were seen"
            )
        )


def _check_max_loss(goal: Goal, rows: Rows) -> None:
    loss = rows.model.loss
    if loss is None:
        if goal.max_loss is not None:
            message = "`max_loss` bounds a column of losses; give `score=A,loss=B`"
            raise ValueError(rows.worded(message))
    elif goal.name == "risk" and checks.is_readable([loss, rows.weights, goal.max_loss]):
        most = goal.max_loss or 1
        is_bounded = (loss >= 0) & (loss <= most * (1 + 1e-6))  # float32 may have rounded it up
        wanted = f"from 0 to {most:g} for a certificate; a bounded loss needs its `max_loss`"
        checks.each_row("loss", loss, is_bounded, rows.worded(wanted), rows.model.place)


def _check_clusters(goal: Goal, given: _arrays.Arguments, rows: Rows, baseline: Policy) -> None:
    """Only a certificate counts on independent rows, which copies of one another are not."""
    if not goal.is_certified:
        if given.per is not None:
            raise ValueError(rows.worded("`per` goes with `risk` or `miss_rate` only"))
        return
    is_taken_as_independent = given.clusters is None and rows.clusters is None
    if is_taken_as_independent and rows.features is not None:
        score = score_rows(rows, {baseline.name: baseline}, baseline).scores[baseline.name]
        copies.check_not_copied(rows.features, score, rows.model.frontend)


def _are_labels_refused(rows: Rows, score: Values, prediction: Values | None) -> Values | bool:
    """If they cannot have fallen by their chances. Unless that is traced, it raises."""
    partly = rows.labelling
    if partly is None:
        return False
    present = np.ones(rows.count, bool) if rows.present is None else rows.present
    group = None if rows.groups is None else rows.groups.member
    columns = score, prediction, group, rows.weights
    has_too_many = labelling.has_too_many(partly, present, rows.clusters)
    is_refuted = labelling.is_refuted(partly, columns, present, rows.clusters)
    if not checks.is_readable([has_too_many, is_refuted]):
        return has_too_many | is_refuted | jnp.isnan(partly.chances).any()
    if not partly.labelled.any():
        raise ValueError("no row has a label")
    if has_too_many:
        raise ValueError(rows.worded(labelling.TOO_MANY))
    if is_refuted:
        raise ValueError(rows.worded(labelling.refusal(partly, "these rows")))
    return False


def _class_number(name: str, rows: Rows) -> int:
    """Of a miss rate's class, which is given by its name, or else by its number."""
    number = rows.class_number(name)
    if number is not None:
        return number
    # A traced log's answers are classes by number, and nothing says how many there are.
    has_any_number = rows.classes is None and not rows.class_names
    if name.isdecimal() and (has_any_number or int(name) < (rows.classes or 0)):
        return int(name)
    raise ValueError(f"miss_rate's keys must be classes from 0, or the labels' own, not {name!r}")


def _by_prediction(rows: Rows, prediction: Values) -> Groups:
    if rows.model.classes is not None:  # every class, as traced predictions cannot be counted
        return Groups(names=tuple(map(str, range(rows.model.classes))), member=prediction)
    if not checks.is_readable(rows.model.answer):
        raise ValueError("per_class needs a log's predictions to be concrete, to count classes")
    groups = rows.predicted(prediction)
    assert groups is not None
    if len(groups.names) > MOST_GROUPS:
        message = f"`per_class` takes at most {MOST_GROUPS} different answers"
        raise ValueError(rows.worded(message))
    return groups


def _with_thresholds(
    policy: Policy,
    goal: Goal,
    rows: Rows,
    setting: Scored,
    groups: Groups | None,
    per_class: bool,
    key: Array,
) -> tuple[Policy, Values]:
    """With its guarantee too; and which of the rows in `setting` it rejects."""
    sample = _goal.Sample(
        score=setting.scores[policy.name],
        loss=setting.model.loss,
        error=setting.model.error,
        truth=setting.truth,
        weights=setting.weights,
        clusters=setting.clusters,
        labelling=setting.labelling,
    )
    context = _goal.Context(
        worst=_scoring.worst_loss(policy.loss, policy.costs, goal.max_loss),
        frontend=rows.model.frontend,
        computed=not rows.model.is_log,
        key=key,
    )
    if groups is None:
        cut = _targets.cut(goal, sample, context)
        rejected = _grouping.rejects(sample.score, cut.threshold, None, policy.float64)
        coverage = Observed(weights=sample.weights).share(~rejected)
    else:
        # The thresholds are an array with a slot for each group. Classes and small whole numbers
        # are their own positions in it, so that a compiled `decide` needs no table of names.
        has_every_class = per_class and not rows.model.is_log
        slots = groups if has_every_class else _as_slots(groups)
        is_numbered = has_every_class or are_small_numbers(slots.names)
        if checks.is_readable(slots.member) and (slots.member < 0).all():
            raise ValueError("no row has a group")
        cut = _targets.cut_by_group(goal, sample, slots, context)
        rejected = _grouping.rejects(sample.score, cut.threshold, slots.member, policy.float64)
        seen, coverage = _coverage_by_group(slots, rejected, sample.weights)
        policy = dataclasses.replace(
            policy,
            grouped_by="class" if per_class else "group",
            groups=None if is_numbered else slots.names,
            seen=seen,
        )

    # A log's answers are numbered anew in each batch, so a class's number holds for the next only
    # if it is also the class's name.
    classes = {
        name: number
        for name, number in goal.classes.items()
        if not rows.model.is_log or name == str(number)
    }
    limit = None if rows.clusters is None else rows.clusters.limit
    guarantee = Guarantee(
        target=Target.of(goal.settings, classes),
        bound=checks.on_host(cut.bound),
        coverage=coverage,
        length=1.0 if limit is None else 1.0 * limit,
        judged_by=rows.judged_by,
    )
    return dataclasses.replace(policy, threshold=cut.threshold, guarantee=guarantee), rejected


def _as_slots(groups: Groups) -> Groups:
    """The groups that have rows, each at the position that its threshold will have."""
    present = groups.present()
    return present.by_number() if are_small_numbers(present.names) else present


def _coverage_by_group(
    groups: Groups, rejected: Values, weights: Values | None
) -> tuple[Values, Values]:
    """1 for each group that has rows; and the share of those that is accepted, or else NaN."""
    xp = checks.namespace(groups.member, rejected, weights)
    mass = xp.ones(rejected.shape) if weights is None else weights
    total = groups.totals(mass)[:-1]
    accepted = groups.totals(xp.where(rejected, 0, mass))[:-1]
    return 1.0 * (total > 0), accepted / xp.where(total > 0, total, np.nan)


def with_profile(
    policy: Policy, rows: Rows, setting: Scored, remaining: Part, rejected: Values
) -> Policy:
    observed = remaining.rows.observed(
        setting.scores[policy.name], setting.model.prediction, rejected, remaining.at
    )
    profile = _profile.profile(observed, has_own_scale=rows.model.is_log)
    profile = dataclasses.replace(
        profile, padded=1.0 * rows.has_padding, weighted=rows.weights is not None
    )
    policy = dataclasses.replace(policy, profile=profile)
    if rows.clusters is None:
        return policy
    return dataclasses.replace(policy, clusters=1.0 * rows.clusters.count, per=rows.clusters.per)


def finished(policy: Policy, is_broken: Values | bool) -> Policy:
    """With what decides on the device, but for a float64 threshold that JAX would round."""
    threshold = checks.namespace(is_broken, policy.threshold).where(
        is_broken, np.nan, policy.threshold
    )
    dtype = jax.dtypes.canonicalize_dtype(threshold.dtype)
    if dtype == threshold.dtype:
        threshold = jnp.asarray(threshold)
    temperature, costs, learned = jax.tree.map(
        lambda x: jnp.asarray(x, dtype), (policy.temperature, policy.costs, policy.learned)
    )
    policy = dataclasses.replace(
        policy, threshold=threshold, temperature=temperature, costs=costs, learned=learned
    )
    return policy._sealed()
