"""How often certificates break on dependent rows, tested by cluster and as if independent."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import running
from jax import Array
from scipy import special

from jaxreject import cascades, policies, thresholds

POPULATION, LENGTH, DELTA, RISK, MISS_RATE, WITHIN = 4000, 40, 0.1, 0.18, 0.1, 0.03
DRAWS, CASCADE_DRAWS = 1000, 200
Result = tuple[Array, Array]  # the coverage, and whether the certificate broke


class World(NamedTuple):
    """[clusters, LENGTH] arrays. Samples are drawn from these, so true risks are known."""

    score: Array
    error: Array
    present: Array
    group: Array
    expert_error: Array


def world(sizes: str) -> World:
    rng = np.random.default_rng(0)
    score, hardness = (
        rng.standard_normal((POPULATION, LENGTH)),
        rng.standard_normal((POPULATION, 1)),
    )
    error = rng.random(score.shape) < special.expit(-2.4 + 1.4 * score + 2 * hardness)
    expert = rng.random(score.shape) < special.expit(-3.5 + hardness)
    size = np.full((POPULATION, 1), LENGTH)
    if sizes in ("hard are large", "hard are small"):
        size = np.ceil(LENGTH * special.expit(hardness * (1 if "large" in sizes else -1)))
    if sizes == "copies":
        size = np.full((POPULATION, 1), 10)
        score, error, expert = (np.repeat(x[:, :1], LENGTH, 1) for x in (score, error, expert))
    group = (rng.random(score.shape) < rng.random((POPULATION, 1))).astype(int)
    return World(*map(jnp.asarray, (score, error, np.arange(LENGTH) < size, group, expert)))


def is_broken(excess: Array, rows: Array, per: str) -> Array:
    """Whether `excess` has a mean above 0 over these rows of the population."""
    totals = (excess * rows).sum(-1)
    return (totals / jnp.maximum(rows.sum(-1), 1) if per == "cluster" else totals).sum() > 0


def judged(every: World, kept: Array, broken: Array) -> Result:
    return (kept & every.present).sum() / every.present.sum(), broken


def counted(by_cluster: bool, per: str = "cluster") -> dict[str, Any]:
    """The first axis is the cluster, unless the rows are taken as independent."""
    return {"per": per} if by_cluster else {"clusters": False}


def plain(every: World, own: World, by_cluster: bool, key: Array, per: str = "cluster") -> Result:
    options = {"key": key, "weights": own.present, **counted(by_cluster, per)}
    certificate = thresholds.certify(own.score, own.error, RISK, DELTA, **options)
    kept = every.score < certificate.threshold
    excess = kept * (every.error - RISK)
    return judged(every, kept, is_broken(excess, every.present, certificate.per))


def weighted(every: World, own: World, by_cluster: bool, key: Array) -> Result:
    options = {"key": key, "weights": 1 + own.group, "max_weight": 2, **counted(by_cluster)}
    certificate = thresholds.certify(own.score, own.error, RISK, DELTA, **options)
    kept = every.score < certificate.threshold
    excess = kept * (1 + every.group) * (every.error - RISK)
    return judged(every, kept, is_broken(excess, every.present, certificate.per))


def in_groups(every: World, own: World, by_cluster: bool, key: Array) -> Result:
    """Groups cannot be traced, so each is a predicted class, whose logit tells the score too."""
    logits = jnp.exp(-own.score / 2)[..., None] * jax.nn.one_hot(own.group, 2)
    options = {"key": key, "risk": RISK, "delta": DELTA, **counted(by_cluster)}
    policy = policies.fit(logits, own.group ^ own.error, per_class=True, **options)
    logits = jnp.exp(-every.score / 2)[..., None] * jax.nn.one_hot(every.group, 2)
    kept = ~policy.decide(logits).rejected
    each = [is_broken(kept * (every.error - RISK), every.group == x, policy.per) for x in (0, 1)]
    return judged(every, kept, each[0] | each[1])


def miss_rate(every: World, own: World, by_cluster: bool, key: Array) -> Result:
    log = {"score": own.score, "prediction": own.group ^ own.error}
    options = {"key": key, "miss_rate": {1: MISS_RATE}, "delta": DELTA, **counted(by_cluster)}
    policy = policies.fit(log, own.group, **options)
    kept = every.score < policy.threshold
    excess = kept * every.error - MISS_RATE
    return judged(every, kept, is_broken(excess, every.group == 1, policy.per))


def cascade(every: World, own: World, by_cluster: bool, key: Array) -> Result:
    """Its coverage is the share of the rows that the cheap model answers. It runs on the host."""

    def stages(score: Array) -> cascades.Stages:
        return cascades.Stages(np.stack([score, 0 * score], -1), np.array([1.0, 10]))

    score, error, _, _, expert = (np.asarray(x)[own.present] for x in own)
    ids = np.nonzero(own.present)[0] if by_cluster else False
    options = {"key": key, "clusters": ids, "per": "cluster"}
    try:
        certificate = cascades.certify(
            stages(score), np.c_[error, expert], WITHIN, DELTA, **options
        )
    except policies.UnreachableTarget:
        return jnp.zeros(()), jnp.zeros((), bool)
    kept = certificate.cascade.route(stages(every.score)).answered_by == 0
    excess = kept * (1.0 * every.error - every.expert_error) - WITHIN
    return judged(every, kept, is_broken(excess, every.present, certificate.per))


CASES: dict[str, tuple[Callable[..., Result], str, int]] = {
    "Equal sizes": (plain, "equal", 250),
    "Equal sizes, more of them": (plain, "equal", 1000),
    "Hard clusters are large": (plain, "hard are large", 250),
    "Hard clusters are small": (plain, "hard are small", 250),
    "Hard clusters are large, by row": (functools.partial(plain, per="row"), "hard are large", 250),
    "Ten exact copies": (plain, "copies", 250),
    "Weights of 1 and 2": (weighted, "equal", 250),
    "Two groups": (in_groups, "equal", 250),
    "A miss rate": (miss_rate, "equal", 250),
    "Cascade, equal sizes": (cascade, "equal", 250),
    "Cascade, hard clusters are large": (cascade, "hard are large", 250),
    "Cascade, ten exact copies": (cascade, "copies", 250),
}


def trial(name: str, draws: int, by_cluster: bool = True) -> np.ndarray:
    """The mean coverage, and the share of the draws in which the certificate broke."""
    certify, sizes, count = CASES[name]
    every = world(sizes)

    def one_draw(key: Array) -> Result:
        for_rows, for_fit = jax.random.split(key)
        drawn = jax.random.randint(for_rows, (count,), 0, POPULATION)
        return certify(every, World(*(x[drawn] for x in every)), by_cluster, for_fit)

    if certify is cascade:
        keys = jax.random.split(jax.random.key(0), min(draws, CASCADE_DRAWS))
        return np.mean([one_draw(key) for key in keys], 0)
    return running.mean_over_draws(one_draw, draws)


if __name__ == "__main__":
    quick = running.parser(__doc__).parse_args().quick
    figures = [f"{x}, by {y}" for y in ("cluster", "row") for x in ("Coverage", "Broken")]
    print(running.table(["Rows", "Clusters", *figures], []))
    for name in list(CASES)[::11] if quick else CASES:
        both = np.concatenate([trial(name, 1 if quick else DRAWS, x) for x in (True, False)])
        print(f"| {name} | {CASES[name][2]} |", *(f"{x:.3f} |" for x in both), flush=True)
