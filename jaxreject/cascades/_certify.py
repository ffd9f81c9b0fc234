"""The cheapest cascade with a guarantee on its loss. docs/proofs.md gives the argument."""

import math
from typing import Literal, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import betting, checks, copies, inference
from jaxreject._core import clusters as clustering
from jaxreject._core.choices import DELTA
from jaxreject._core.clusters import ClusterIds
from jaxreject._core.outputs import PYTHON, Frontend
from jaxreject.cascades import _batch, _judging, _problem, _watching
from jaxreject.cascades._batch import Batch
from jaxreject.cascades._cascade import Cascade
from jaxreject.cascades._fit import setting
from jaxreject.cascades._problem import Problem
from jaxreject.cascades._search import ROUNDING, Candidate, Search
from jaxreject.cascades._stages import Stages
from jaxreject.monitoring import Profile

_FITTING_SHARE = 0.4
_BUDGETS = 80
_LARGEST_STAKE = 0.9  # of all that is held


class Certificate(NamedTuple):
    """The result of `certify`. The figures are means over the `rows` that were kept for testing.

    It claims, with a chance `delta` of being wrong, that the mean loss is at most `within` above
    that of the stage `baseline`, or above 0 if that is None. `evaluate` tests the claim.

    When not `feasible`, nothing cheaper than the baseline passed, and `cascade` is the baseline
    alone; without a baseline it is the best that was found, and carries no guarantee.
    `price_interval` holds the expected price with about 95% confidence. Without a baseline,
    `baseline_price` and `baseline_loss` are None.

    `clusters` is how many there were in all, or None for independent rows. The loss that is bounded
    is `per` "row" of clusters of up to `length` rows, or `per` "cluster" if it is that of a random
    row of a random cluster.

    New rows are tested for drift against the `profile`. It has the share of the rows that was sent
    to each stage, and the outputs of the `watched` stage, which sees every row, if there is one.
    For each stage, `failed` is the share of its calls that did, and `logged` says that its loss was
    no count of errors.
    """

    cascade: Cascade
    feasible: bool
    price: float
    price_interval: tuple[float, float]
    loss: float
    baseline_price: float | None
    baseline_loss: float | None
    rows: int
    clusters: int | None
    per: Literal["row", "cluster"]
    length: int
    within: float
    delta: float
    baseline: int | None
    profile: Profile | None = None
    watched: int | None = None
    failed: tuple[float, ...] = ()
    logged: tuple[bool, ...] = ()


class _Claim(NamedTuple):
    """That a cascade loses at most `within` more than the `baseline`, or than nothing."""

    within: float
    delta: float
    baseline: Cascade | None


class _Sample(NamedTuple):
    """Some rows, and the `floor` that a claim measures each one's loss from."""

    problem: Problem
    floor: np.ndarray

    @classmethod
    def of(cls, problem: Problem, claim: _Claim) -> "_Sample":
        if claim.baseline is None:
            return cls(problem, floor=np.zeros(problem.rows))
        return cls(problem, floor=problem.outcome(claim.baseline).loss)


def certify(
    stages: Stages,
    loss: ArrayLike,
    within: float,
    delta: float = DELTA,
    *,
    key: Array,
    baseline: int | None = -1,
    clusters: ClusterIds = None,
    max_loss: float = 1.0,
    per: str | None = None,
) -> Certificate:
    r"""The cheapest cascade that is shown to lose little more than a baseline on new rows.

    $$
    P\left( E[\ell - \ell_{\text{baseline}}] \le \text{within} \right) \ge 1 - \delta
    $$

    The rows, or their clusters, must be independent draws from the same source as the new ones: 40%
    of them fit the candidates, and the rest test them. It runs on the host.

    Args:
        stages: The models' outputs, with scores of shape `[rows, stages]`.
        loss: Each stage's, from 0 to `max_loss`, `[rows, stages]`. Without labels, give
            disagreement with the baseline.
        within: The most that the mean loss may exceed the baseline's.
        delta: The chance that the certificate is wrong.
        key: A JAX random key.
        baseline: A stage's position. With None, `within` bounds the mean loss itself.
        clusters: An id for each row, `[rows]`, equal for rows that depend on one another. For
            scores of shape `[documents, tokens, stages]` the default is the document. False
            declares all rows independent, which must be said of rows whose features are copies.
        max_loss: The most that any row could lose, known before these rows were seen. A row on
            which every call fails loses that.
        per: "row" or "cluster", to say which counts equally. By default that is the cluster if it
            has an id, unless the rows' plain average passes the target: then it must be given. With
            ids, "row" is for clusters no larger than the largest here.

    Returns:
        The `cascade`, and whether it is `feasible`, in a `Certificate`.

    Examples:
        >>> import jax
        >>> score = np.c_[np.linspace(0, 1, 2000), np.zeros(2000)]
        >>> certificate = certify(Stages(score, [1, 10]), score > 0.8, 0.02, key=jax.random.key(0))
        >>> print(certificate.feasible, round(certificate.price))
        True 3
    """
    rows = _batch.batch(stages, loss, clusters=clusters, per=per)
    if clusters is None:
        check_not_copied(rows, PYTHON)
    losses = np.reshape(loss, rows.known.shape)
    problem = _problem.problem(rows.stages, losses, key, rows.clusters, checks.max_loss(max_loss))
    if baseline is not None:
        baseline = stage_position(baseline, problem.stage_count)
    certificate = certified(problem, within, delta, baseline, PYTHON)
    _, testing = split(problem)
    profile, watched = _watching.profile(
        rows=rows,
        names=_watching.numbered_names(problem.stage_count),
        problem=problem,
        measured=testing.walk(certificate.cascade),
    )
    return certificate._replace(
        profile=profile, watched=watched, logged=_judging.logged_at_fit(rows)
    )


def stage_position(baseline: int, count: int) -> int:
    """From 0, where a negative one counts from the end."""
    is_whole = np.ndim(baseline) == 0 and np.asarray(baseline).dtype.kind in "iu"
    if not is_whole or not -count <= baseline < count:
        raise ValueError(
            f"baseline must be a stage from 0 to {count - 1}, or None, not {baseline!r}"
        )
    return int(baseline) % count


def check_not_copied(rows: Batch, frontend: Frontend) -> None:
    """For rows of which the caller has not said whether they depend on one another."""
    if rows.clusters is None and rows.stages.features is not None:
        most_telling = max(rows.stages.score.T, key=lambda score: np.unique(score).size)
        copies.check_not_copied(rows.stages.features, most_telling, frontend)


def split(problem: Problem) -> tuple[Problem, Problem]:
    """The rows that fit, and those that test."""
    if problem.draws < 2:
        unit = "row" if problem.clusters is None else "cluster"
        raise ValueError(f"one {unit} cannot be split between fitting and testing; give more")
    cut = np.searchsorted(problem.draw, math.ceil(_FITTING_SHARE * problem.draws))
    return problem.at(slice(cut)), problem.at(slice(cut, None))


def certified(
    problem: Problem, within: float, delta: float, baseline: int | None, frontend: Frontend
) -> Certificate:
    """All of the certificate but what needs the rows as they were given."""
    max_loss = problem.worst
    within, delta = setting("within", within), setting("delta", delta)
    checks.values("within", within, lambda v: v < max_loss, f"below {max_loss:g}")
    checks.open_share("delta", delta)
    # The search and the tests take losses as shares of the most that one can be.
    in_shares = problem._replace(loss=checks.loss_shares(problem.loss, max_loss), worst=1.0)
    fitting, testing = split(in_shares)
    search = Search(fitting)
    alone = None if baseline is None else search.problem.alone(baseline)
    claim = _Claim(within=within / max_loss, delta=delta, baseline=alone)

    seen, new = _Sample.of(search.problem, claim), _Sample.of(testing, claim)
    candidates = _candidates(search, claim, seen, baseline)
    # Testing in a fixed order, up to the first failure, needs no share of delta for each.
    chosen, feasible = alone, False
    for cascade in candidates:
        if not _passes(cascade, claim, seen, new):
            break
        chosen, feasible = cascade, True
    if chosen is None:
        chosen = search.for_tradeoff(0.0).cascade
    if feasible and _has_two_averages(problem):
        plain = max(_plain_excess(chosen, x) for x in (new, _Sample.of(in_shares, claim)))
        what = "the loss" if alone is None else "the loss beyond the baseline's"
        clustering.check_average(problem.clusters, what, max_loss * plain, within, frontend.worded)

    outcome = testing.outcome(chosen)
    # These rows chose the cascade too, so the interval is one that holds for every candidate.
    price_interval = testing.price_interval(outcome.price, inference.TAIL / (len(candidates) + 1))
    baseline_price = baseline_loss = None
    if alone is not None:
        baseline_price = float(testing.outcome(alone).price.mean())
        baseline_loss = max_loss * float(new.floor.mean())
    return Certificate(
        cascade=chosen._replace(worst_loss=max_loss),
        feasible=feasible,
        price=float(outcome.price.mean()),
        price_interval=price_interval,
        loss=max_loss * float(outcome.loss.mean()),
        baseline_price=baseline_price,
        baseline_loss=baseline_loss,
        rows=testing.rows,
        clusters=problem.cluster_count,
        per=problem.per,
        length=problem.length,
        within=within,
        delta=delta,
        baseline=baseline,
        failed=tuple(testing.failed.mean(0).tolist()),
    )


def _has_two_averages(problem: Problem) -> bool:
    """Over clusters of one size, that by row and that by cluster are the same."""
    return bool(np.ptp(np.bincount(problem.draw)) > 0)


def _plain_excess(cascade: Cascade, sample: _Sample) -> float:
    """With each row counting equally."""
    return float((sample.problem.outcome(cascade).loss - sample.floor).mean())


def _candidates(
    search: Search, claim: _Claim, seen: _Sample, baseline: int | None
) -> list[Cascade]:
    """From dearest to cheapest, and from likeliest to pass to least likely."""
    if claim.baseline is None:
        dearest = search.for_tradeoff(0.0).price * ROUNDING
    else:
        dearest = seen.problem.outcome(claim.baseline).price.mean() / ROUNDING**2
    steps = np.linspace(0, 1, _BUDGETS) ** 1.5
    budgets = search.least_price + (dearest - search.least_price) * steps
    found = [search.near_budget(budget) for budget in budgets]
    if baseline is not None:  # these differ from the baseline in few rows, so they pass easily
        found += search.ending_in(baseline, budgets)

    by_figures = {(x.loss, x.price): x for x in found if x.price <= dearest}
    distinct = list(by_figures.values())
    prices = np.array([candidate.price for candidate in distinct])
    doubts = np.array([_doubt(candidate, claim, seen, dearest) for candidate in distinct])
    cheapest_first = _problem.undominated(prices, doubts)
    return [distinct[i].cascade for i in cheapest_first[::-1]]


def _doubt(candidate: Candidate, claim: _Claim, seen: _Sample, dearest: float) -> float:
    """By how many of its spreads a candidate's loss is likely to pass what the claim allows."""
    fitting = seen.problem
    gaps = fitting.outcome(candidate.cascade).loss - seen.floor
    fill = fitting.by_draw(np.ones(fitting.rows)).mean()  # below 1 for padded clusters
    totals = fitting.by_draw(gaps) / fill
    # Of two that erred alike, the dearer has fewer rows in which to err unseen.
    unseen = 1.01 - min(candidate.price / dearest, 1) if dearest else 1
    spread = _spread(totals, unseen)

    excess = float(candidate.loss - seen.floor.mean())
    if fitting.clusters is not None:  # the claim's mean counts the rows otherwise
        excess += float(totals.mean() - gaps.mean())
    if excess < 0:
        # A small lead over the baseline is likely luck, and must not displace safer candidates.
        excess = min(excess + 2 * spread / math.sqrt(fitting.draws), 0)
    return (excess - claim.within) / spread


def _spread(excess: np.ndarray, unseen: float = 1) -> float:
    """With a little more loss than was seen, so that it is never 0."""
    return math.sqrt(excess.var() + unseen / excess.size)


def _passes(cascade: Cascade, claim: _Claim, seen: _Sample, new: _Sample) -> bool:
    """The `seen` rows choose the test, and the `new` ones take it."""
    seen_loss = seen.problem.outcome(cascade).loss
    new_loss = new.problem.outcome(cascade).loss
    counts_errors = not seen.floor.any() and np.isin(seen_loss, (0, 1)).all()
    if counts_errors and claim.within > 0 and new.problem.clusters is None:
        # The loss, rounded up, is at least the excess, so its exact test holds for that too.
        chance = inference.binomial_tail(np.ceil(new_loss).sum(), new_loss.size, claim.within)
        return bool(chance <= claim.delta)

    spread = _spread(seen.problem.by_draw(seen_loss - seen.floor))
    bet = min(
        betting.bet_suiting(new.problem.draws, spread, claim.delta),
        betting.bet_staking(_LARGEST_STAKE, worst_loss=1 - claim.within),
    )
    gains = new.problem.by_draw(claim.within - (new_loss - new.floor))
    log_wealth = betting.log_factors(bet, gains).cumsum()
    clusters = new.problem.clusters
    if clusters is None or not clusters.is_longest_seen:
        return bool(log_wealth.max() >= betting.log_needed(claim.delta))
    # A length that the sample set allows only the final wealth, and at a smaller level.
    largest_gain = claim.within if claim.baseline is None else claim.within + 1
    level = betting.level(
        claim.delta, clusters.is_longest_seen, largest_factor=1 + bet * largest_gain
    )
    return bool(log_wealth[-1] >= betting.log_needed(level))
