"""The rows that a cascade is fitted or tested on, as arrays on the host."""

import functools
from typing import Literal, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks, inference, logs, seeding
from jaxreject._core import clusters as clustering
from jaxreject._core.clusters import ClusterIds, Clusters
from jaxreject._core.groups import Groups
from jaxreject._core.numerics import working_dtype
from jaxreject.cascades import _cascade, _stages
from jaxreject.cascades._cascade import Cascade, Walk
from jaxreject.cascades._chain import Chain
from jaxreject.cascades._learned_router import Learned
from jaxreject.cascades._stages import Stages

MOST_STAGES = 16
_ROUNDING = 1 + 1e-6  # of a loss in float32


class Outcome(NamedTuple):
    """What each row lost and cost."""

    loss: np.ndarray
    price: np.ndarray


class Problem(NamedTuple):
    """Rows, or whole clusters of them, in a random order, so that any slice is a sample."""

    stages: Stages  # as a rule reads them
    loss: np.ndarray  # [rows, stages]; `worst` where the call failed
    worst: float  # the loss of a row without an answer
    scoreless: np.ndarray  # [stages]
    origin: np.ndarray | None  # [stages]: what was taken from the scores
    quoted: bool  # whether each row's own prices are known before a call
    abstains: bool = False  # whether the last stage is no model, and so the last resort
    clusters: Clusters | None = None

    @property
    def rows(self) -> int:
        return len(self.loss)

    @property
    def stage_count(self) -> int:
        return int(self.loss.shape[1])

    @property
    def failed(self) -> np.ndarray:
        return np.asarray(np.isnan(self.stages.score))

    @property
    def member(self) -> np.ndarray | None:
        return None if self.clusters is None else self.clusters.member

    @property
    def draw(self) -> np.ndarray:
        """For each row, which of the independent draws it belongs to, in rising order from 0."""
        return np.arange(self.rows) if self.clusters is None else self.clusters.member

    @property
    def draws(self) -> int:
        return self.rows if self.clusters is None else int(self.clusters.member[-1]) + 1

    @property
    def cluster_count(self) -> int | None:
        return None if self.clusters is None else self.draws

    @property
    def per(self) -> Literal["row", "cluster"]:
        return "row" if self.clusters is None else self.clusters.per

    @property
    def length(self) -> int:
        """The most rows of a cluster that a mean over rows is about."""
        limit = None if self.clusters is None else self.clusters.limit
        return 1 if limit is None else limit

    def by_draw(self, values: np.ndarray) -> np.ndarray:
        return values if self.clusters is None else self.clusters.totals(values)

    def at(self, rows: slice | np.ndarray) -> "Problem":
        return self._replace(
            stages=jax.tree.map(lambda x: x[rows], self.stages),
            loss=self.loss[rows],
            clusters=None if self.clusters is None else self.clusters.at(rows),
        )

    def price_interval(
        self, price: np.ndarray, tail: float = inference.TAIL
    ) -> tuple[float, float]:
        means = Groups.one(self.rows).means(price, True, None, self.clusters)
        standard_error = means.spread[0] / means.size[0] ** 0.5
        low, high = inference.normal_interval(float(means.mean[0]), float(standard_error), tail)
        return max(low, 0.0), high

    def fallback(self) -> np.ndarray:
        """The stages from the least mean loss up, and of two equal ones the cheaper first."""
        loss = self.loss.mean(0)
        if self.abstains:
            loss[-1] = np.inf
        return np.lexsort((self.stages.price.mean(0), loss)).astype(np.int32)

    def best_stage(self) -> int:
        return int(self.fallback()[0])

    def cascade(self, rule: Chain | Learned) -> Cascade:
        return Cascade(
            rule=rule,
            fallback=self.fallback(),
            scoreless=self.scoreless,
            origin=self.origin,
            worst_loss=self.worst,
        )

    def alone(self, stage: int) -> Cascade:
        """The cascade that keeps one stage's answer, unless its call fails."""
        return self.cascade(Chain.only(stage, self.stages.score.dtype))

    def walk(self, cascade: Cascade) -> Walk:
        return _cascade.walk_on_host(cascade, self.stages, np.ones(self.loss.shape, bool))

    def outcome(self, cascade: Cascade) -> Outcome:
        """By the very functions that will route and evaluate new rows."""
        walk = self.walk(cascade)
        loss = _cascade.kept_loss(cascade, walk, self.loss)
        return Outcome(loss=loss, price=walk.total(self.stages.price))

    def closing(self) -> Outcome:
        """[rows, stages]: the outcome of asking a stage last, the fallback's part included."""
        price = self.stages.price.astype(np.float64)
        failed, order = self.failed, self.fallback()
        # The fallback asks each stage in its order, until one has not failed.
        asked = np.ones_like(failed)
        asked[:, order[1:]] = np.logical_and.accumulate(failed[:, order[:-1]], -1)
        rescuer = order[failed[:, order].argmin(-1)]
        rescued_loss = self.loss[np.arange(self.rows), rescuer, None]
        surcharge = (price * asked).sum(-1, keepdims=True) - price * asked  # none is paid twice
        return Outcome(
            loss=np.where(failed, rescued_loss, self.loss), price=price + failed * surcharge
        )


def problem(
    stages: Stages, loss: ArrayLike, key: Array, clusters: ClusterIds, max_loss: float | None = None
) -> Problem:
    """Checked and shuffled."""
    check_on_host(stages, loss, key)
    given = _stages.checked(stages)
    check_shape(given, loss)
    clustered = clustering.of(clusters, given.score.shape[:-1])
    given = _stages.as_table(given)

    dtype = working_dtype(given.score, given.price)
    origin = _origin(given.score, dtype)
    scoreless = np.isnan(given.score).all(0)
    in_use = _stages.in_precision(given, dtype, origin)
    in_use = in_use._replace(score=_cascade.comparable(in_use.score, scoreless))

    failed = np.isnan(in_use.score)
    loss = np.asarray(loss, np.float64).reshape(failed.shape)
    checks.finite("loss", loss[~failed])
    bound = _bound(loss[~failed], max_loss)
    worst = float(loss[~failed].max()) if bound is None else bound
    unshuffled = Problem(
        stages=in_use,
        loss=np.where(failed, worst, loss),
        worst=worst,
        scoreless=scoreless,
        origin=origin,
        quoted=bool(np.ptp(in_use.price, axis=0).any()),
        clusters=clustered,
    )
    hashed_loss = unshuffled.loss if bound is None else seeding.coarse(unshuffled.loss / bound)
    return _shuffled(unshuffled, key, hashed_loss, np.nan_to_num(in_use.score))


def undominated(price: np.ndarray, loss: np.ndarray) -> np.ndarray:
    """The positions, by rising price, of the points that lose less than every cheaper one."""
    order = np.lexsort((loss, price))
    least_before = np.minimum.accumulate(np.r_[np.inf, loss[order][:-1]])
    return order[loss[order] < least_before - 1e-12]


def check_on_host(*arguments: object) -> None:
    leaves = jax.tree.leaves(arguments, is_leaf=lambda x: isinstance(x, list))
    if not checks.is_readable(leaves):
        raise ValueError(
            "a cascade is fitted and evaluated on the host: call this outside jit, vmap and grad"
        )


def check_shape(stages: Stages, loss: ArrayLike | None) -> None:
    """Of checked stages, and of their losses if there are any."""
    shape = stages.score.shape
    if loss is not None and np.shape(loss) != shape:
        raise ValueError(
            f"score has shape {shape} and loss has shape {np.shape(loss)}; give them the same shape"
        )
    if len(shape) < 2:
        raise ValueError(f"score has shape {shape}; give [rows, stages]")
    if stages.score.size == 0:
        raise ValueError("score is empty; give at least one row")
    if shape[-1] > MOST_STAGES:
        raise ValueError(
            f"{shape[-1]} stages are more than the limit of {MOST_STAGES}; leave some out, or "
            "check that stages are on the last axis"
        )


def are_within(loss: np.ndarray, most: float) -> bool:
    return bool(loss.min() >= 0 and loss.max() <= most * _ROUNDING)


def _bound(loss: np.ndarray, max_loss: float | None) -> float | None:
    """The most that a row could lose: what the caller says, or 1 if the losses look like errors."""
    if max_loss is not None:
        return max_loss
    return 1.0 if are_within(loss, 1.0) else None


def _origin(score: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """For each stage whose scores this precision would tie, the least of them; for others, 0."""
    if score.dtype.itemsize <= dtype.itemsize:
        return None
    origin = np.zeros(score.shape[1])
    for stage, column in enumerate(score.T.astype(np.float64)):
        if logs.needs_float64(column):
            origin[stage] = column[np.isfinite(column)].min()
    return origin if origin.any() else None


def _shuffled(problem: Problem, key: Array, *contents: np.ndarray) -> Problem:
    """The independent draws are shuffled, and a cluster's rows keep their order."""
    count = int(problem.draw.max()) + 1
    seed = functools.reduce(seeding.with_rows, contents, seeding.seed(key))
    order = seeding.shuffled(seed, count)
    if problem.clusters is None:
        return problem.at(order)
    ranked = problem.clusters._replace(member=order[problem.clusters.member])
    return problem._replace(clusters=ranked).at(np.argsort(ranked.member, kind="stable"))
