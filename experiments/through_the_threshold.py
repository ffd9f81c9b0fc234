"""Gradients through rejection: learning lam and a threshold, and training a classifier."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import running
import sources
from flax import linen
from sklearn.datasets import load_digits

import jaxreject as jr

SEEDS, COST, COVERAGE = 10, 0.3, 0.7


def minimise(fn: Callable, params: Any, optimizer: optax.GradientTransformation, steps: int) -> Any:
    def step(_: int, carry: tuple) -> tuple:
        params, state = carry
        updates, state = optimizer.update(jax.grad(fn)(params), state, params)
        return optax.apply_updates(params, updates), state

    return jax.lax.fori_loop(0, steps, step, (params, optimizer.init(params)))[0]


@jax.jit
def choose_lam(train: tuple, test: tuple) -> dict[str, jax.Array]:
    """Held-out rejection risk (Eq. 2) for each way to choose lam and the threshold."""

    def risk(rows: tuple, lam: jax.Array, threshold: jax.Array) -> jax.Array:
        reference, logits, error = rows
        rejected = jr.rejectors.bhattacharyya(reference, logits, lam, threshold)
        return jr.metrics.rejection_risk(rejected, error, COST)

    def exact_threshold(lam: jax.Array) -> jax.Array:
        return jr.thresholds.for_cost(jr.scores.bhattacharyya(*train[:2], lam), train[2], COST)

    def relaxed(x: jax.Array) -> jax.Array:
        log_score = jnp.log(jr.scores.bhattacharyya(*train[:2], 1 + jnp.exp(x[0])) + 1e-6)
        return jr.metrics.rejection_risk(jr.rejectors.soft(log_score, x[1], 0.1), train[2], COST)

    x = jnp.exp(minimise(relaxed, jnp.array([0.0, -2.0]), optax.adam(0.03), 300))
    lams = 1 + jnp.logspace(-1.5, 2, 15)
    cuts = jax.vmap(exact_threshold)(lams)
    best = jax.vmap(risk, (None, 0, 0))(train, lams, cuts).argmin()
    return {
        "Gradient descent": risk(test, 1 + x[0], x[1]),
        "Grid of 15 lam, exact threshold": risk(test, lams[best], cuts[best]),
        "lam 2, exact threshold": risk(test, 2.0, exact_threshold(2.0)),
    }


@jax.jit
def train_classifier(key: jax.Array, images: jax.Array, labels: jax.Array) -> dict[str, jax.Array]:
    """Held-out error on the most confident 70% of rows, after equally many steps."""
    network = linen.Sequential([linen.Dense(16), linen.relu, linen.Dense(10)])
    params = network.init(key, images[:1])
    optimizer = optax.adamw(1e-2, weight_decay=0.1)

    def objective(params: Any, selective: float) -> jax.Array:
        logits = network.apply(params, images[:900])
        loss = jr.losses.at_labels(jr.losses.log_loss(logits), labels[:900])
        score = jr.scores.least_confidence(logits)
        threshold = jr.thresholds.soft_for_coverage(score, COVERAGE, 0.05)
        kept = jr.metrics.selective_risk(jr.rejectors.soft(score, threshold, 0.05), loss)
        return selective * kept + (1 - selective) * loss.mean()

    def held_out(selective: float) -> jax.Array:
        tuned = minimise(lambda p: objective(p, selective), params, optimizer, 150)
        logits = network.apply(tuned, images[900:])
        score = jr.scores.least_confidence(logits)
        rejected = jr.rejectors.reject(score, jr.thresholds.for_coverage(score, COVERAGE))
        return jr.metrics.selective_risk(rejected, logits.argmax(-1) != labels[900:])

    params = minimise(lambda p: objective(p, 0.0), params, optimizer, 150)
    return {"Through the threshold": held_out(0.5), "Post-hoc rejector": held_out(0.0)}


def report(title: str, runs: list[dict[str, jax.Array]]) -> None:
    print(f"\n| Method | {title} |\n|---|---|")
    for name in runs[0]:
        values = np.array([run[name] for run in runs])
        print(f"| {name} | {values.mean():.4f} ± {values.std(ddof=1) / len(runs) ** 0.5:.4f} |")


def main(data: Path | None, quick: bool) -> None:
    models = sources.classifiers(data, quick)
    reference, logits = jr.logits_from_probs(models.votes), jr.logits_from_probs(models.weak)
    rows = reference, logits, logits.argmax(-1) != models.labels
    images, labels = load_digits(return_X_y=True)
    first, second = [], []
    for seed in range(2 if quick else SEEDS):
        rng = np.random.default_rng(seed)
        halves = np.array_split(rng.permutation(len(logits)), 2)
        first.append(choose_lam(*(tuple(x[half] for x in rows) for half in halves)))
        order = rng.permutation(len(labels))
        second.append(
            train_classifier(jax.random.key(seed), images[order, :32] / 16, labels[order])
        )
    report(f"Rejection risk at cost {COST}", first)
    report(f"Error at coverage {COVERAGE}", second)


if __name__ == "__main__":
    main(**vars(running.parser(__doc__, "the CIFAR-10H folder").parse_args()))
