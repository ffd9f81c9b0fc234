"""The learned scores: what they are given, what they are trained on, and cross-fitting."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject import deferral, scores
from jaxreject._core import chunks, seeding
from jaxreject._core.clusters import Clusters
from jaxreject.policies import (
    _boosted_fit,
    _boosted_score,
    _network,
    _novelty,
    _novelty_fit,
    _scoring,
)
from jaxreject.policies._boosted_score import Stack
from jaxreject.policies._catalogue import CATALOGUE, learns
from jaxreject.policies._judging import Scored, score_rows
from jaxreject.policies._network import Network
from jaxreject.policies._novelty import Novelty
from jaxreject.policies._policy import Policy
from jaxreject.policies._rows import Rows
from jaxreject.policies._scoring import Batch, Parameters

LEAST_ROWS = 50
MOST_ROWS = 20_000
_FOLDS = 5


class Examples(NamedTuple):
    """Rows to learn from. `distance` is the Bhattacharyya divergence from the reference."""

    inputs: np.ndarray
    distance: np.ndarray | None
    loss: np.ndarray
    reference_loss: np.ndarray | None
    disagreement: np.ndarray
    weights: np.ndarray | None
    cluster: np.ndarray | None

    def at(self, rows: np.ndarray) -> "Examples":
        return jax.tree.map(lambda values: values[rows], self)


class Lesson(NamedTuple):
    """What a score learns to predict; and whether it is for abstaining, or else for deferring."""

    target: np.ndarray
    abstaining: bool


def score(
    logits: Array | None,
    logged: Array | None,
    features: Array | None,
    costs: Array | None,
    learned: Stack | Network | Novelty,
) -> Array:
    inputs = _inputs(logits, logged, features, costs)
    if isinstance(learned, Network):
        return _network.score(inputs, learned)
    if isinstance(learned, Novelty):
        return _novelty.score(inputs, learned)
    return _boosted_score.score(inputs, learned)


def width(classes: int | None, features: int) -> int:
    """The number of inputs for a model of so many classes; a log has None."""
    logits = jax.ShapeDtypeStruct((classes or 1,), np.float32)
    return 1 + features + (jax.eval_shape(deferral.features, logits).size if classes else 0)


def by_losses(examples: Examples) -> Lesson:
    """What handing over would gain. Abstaining gains the whole loss."""
    if examples.reference_loss is None:
        return Lesson(target=examples.loss, abstaining=True)
    return Lesson(target=examples.loss - examples.reference_loss, abstaining=False)


def by_reference(examples: Examples) -> Lesson:
    """1 less the Bhattacharyya coefficient, whose mean gives the joint ratio; or disagreement."""
    if examples.distance is None:
        return Lesson(target=examples.disagreement, abstaining=False)
    return Lesson(target=-np.expm1(-examples.distance), abstaining=False)


def examples(rows: Rows, policy: Policy, at: np.ndarray) -> Examples:
    """The rows at these rising positions, as a learned score sees them."""
    parameters = policy._parameters
    inputs, distance = rows.map(lambda batch: _describe(parameters, batch), rows.tables, at)
    scored = score_rows(rows, {}, policy, at)
    losses = scored.model.loss, scored.reference.loss, scored.disagreement
    loss, reference_loss, disagreement = jax.tree.map(np.float32, losses)
    return Examples(
        inputs=inputs,
        distance=distance,
        loss=loss,
        reference_loss=reference_loss,
        disagreement=disagreement,
        weights=scored.weights,
        cluster=None if scored.clusters is None else scored.clusters.member,
    )


def trained(policy: Policy, name: str, seen: Examples, key: Array) -> Policy:
    """The policy with this score."""
    target, abstaining = _scoring.resolve(str(CATALOGUE[name].trained_on))(seen)
    usable = ~(np.isnan(seen.inputs).any(-1) | np.isnan(target))
    if not usable.any():
        raise ValueError("no row can be learned from: each has a NaN")
    weights = np.ones(target.size) if seen.weights is None else seen.weights
    cluster = np.arange(target.size) if seen.cluster is None else seen.cluster
    units = Clusters(cluster).at(usable)
    unit = seeding.split(seeding.seed(key), units.member.size, units).rank
    inputs = np.asarray(seen.inputs[usable], np.float32)
    stack = _boosted_fit.fit(inputs, target[usable], weights[usable], unit, abstaining)
    return dataclasses.replace(policy, score=name, learned=stack)


def trained_with_known(
    policy: Policy, name: str, seen: Examples, spare: np.ndarray, known: np.ndarray, key: Array
) -> Policy:
    """The same, with distances to the `known` rows, and to the rows whose inputs are `spare`."""
    width = known.shape[1]
    landmarks = _novelty_fit.landmarks(known, spare[:, -width:], key)
    on_device = jax.device_put(landmarks)
    distances = chunks.map_rows(
        lambda features: _distances(features, on_device), seen.inputs[:, -width:], in_parts=True
    )

    target, _ = _scoring.resolve(str(CATALOGUE[name].trained_on))(seen)
    own = np.c_[seen.inputs[:, 0], distances]
    usable = np.isfinite(own).all(-1) & ~np.isnan(target)
    if not usable.any():
        raise ValueError("no row can be learned from: each has a NaN")
    weights = np.ones(target.size) if seen.weights is None else seen.weights
    blend = _novelty_fit.blend(spare[:, 0], own[usable], target[usable], weights[usable])

    blended = functools.partial(_with_distances, blend=blend)
    inputs = chunks.map_rows(lambda both: blended(*both), (seen.inputs, distances), in_parts=True)
    stack = trained(policy, name, seen._replace(inputs=inputs), key).learned
    assert isinstance(stack, Stack)
    if blend.fallback and stack.fallback:  # the plain score needs no rows to be kept
        return dataclasses.replace(policy, score=name, learned=_without_distances(stack))
    return dataclasses.replace(policy, score=name, learned=Novelty(landmarks, blend, stack))


def _without_distances(stack: Stack) -> Stack:
    own = slice(-_novelty.DISTANCES)
    return stack._replace(low=stack.low[own], high=stack.high[own], slopes=stack.slopes[own])


_distances = jax.jit(_novelty.distances)
_with_distances = jax.jit(_novelty.with_distances)


def cross_fitted(rows: Rows, names: Sequence[str], policy: Policy, key: Array) -> Scored:
    """Every row's scores. A learned one comes from a fit on the other four fifths of the rows.

    With under LEAST_ROWS usable rows, or a cluster for each fold, the learned scores are left out.
    """
    policies = {name: dataclasses.replace(policy, score=name) for name in names if not learns(name)}
    learners = list(filter(learns, names))
    if not learners:
        return score_rows(rows, policies, policy)
    order, rank = rows.shuffled(key)
    fold = rank % _FOLDS
    at = np.sort(order[: MOST_ROWS * _FOLDS // (_FOLDS - 1)])
    seen = examples(rows, policy, at)
    if _usable_rows(seen) < LEAST_ROWS or rank.max() < _FOLDS - 1:
        return score_rows(rows, policies, policy)

    by_fold = {name: _trained_by_fold(policy, name, seen, fold[at], key) for name in learners}
    policies |= {name: each[0] for name, each in by_fold.items()}
    scored = score_rows(rows, policies, policy)

    # Every row has the first fold's score so far. An independent row that no fit saw may keep it.
    needs_own = np.ones(rows.count, bool) if rows.clusters else np.isin(np.arange(rows.count), at)
    differing = {name: each for name, each in by_fold.items() if len(each) > 1}
    _rescore_by_fold(scored, rows, differing, np.where(needs_own, fold, 0))
    return scored


def _rescore_by_fold(
    scored: Scored, rows: Rows, fits: dict[str, list[Policy]], fold: np.ndarray
) -> None:
    """Give the rows of each fold but the first the scores of the fit that left that fold out."""
    if not fits:
        return
    scores = {name: np.array(scored.scores[name]) for name in fits}
    for held in range(1, _FOLDS):
        at = np.flatnonzero(fold == held)
        own = {name: each[held] for name, each in fits.items()}
        judge = next(iter(own.values()))
        for name, values in score_rows(rows, own, judge, at).scores.items():
            scores[name][at] = values
    scored.scores.update(scores)


def _usable_rows(seen: Examples) -> int:
    usable = ~np.isnan(seen.inputs).any(-1)
    if seen.distance is not None:
        usable &= np.isfinite(seen.distance)
    return int(usable.sum())


def _trained_by_fold(
    policy: Policy, name: str, seen: Examples, fold: np.ndarray, key: Array
) -> list[Policy]:
    """For each fold, a fit on the others; or just one, if the plain score is to serve them all."""
    each = [trained(policy, name, seen.at(fold != held), key) for held in range(_FOLDS)]
    stacks = [cast(Stack, own.learned) for own in each]
    # The plain score has a scale of its own, so the folds fall back to it all or none.
    falling_back = [own for own, stack in zip(each, stacks, strict=True) if stack.fallback]
    if len(falling_back) > _FOLDS / 2:
        return falling_back[:1]
    stacks = [stack._replace(fallback=np.float32(0)) for stack in stacks]
    return [dataclasses.replace(each[0], learned=stack) for stack in stacks]


@jax.jit
def _describe(parameters: Parameters, batch: Batch) -> tuple[Array, Array | None]:
    """Each row's inputs, and its distance from the reference."""
    logits = parameters.calibrated(batch.logits)
    inputs = _inputs(logits, batch.logged, batch.features, parameters.costs)
    if logits is None or batch.reference is None:
        return inputs, None
    return inputs, scores.bhattacharyya(batch.reference, logits, parameters.lam)


def _inputs(
    logits: Array | None, logged: Array | None, features: Array | None, costs: ArrayLike | None
) -> Array:
    """The plain score, then the logits' own features, then the user's."""
    if logits is None:
        own = jnp.asarray(logged)[..., None]
    else:
        if costs is None:
            plain = scores.least_confidence(logits)
        else:
            plain = _scoring.least_cost(logits, costs)
        own = jnp.concatenate([plain[..., None], deferral.features(logits)], -1)
    if features is None:
        return own
    features = features.astype(own.dtype)
    return jnp.concatenate([own, jnp.where(jnp.isfinite(features), features, jnp.nan)], -1)
