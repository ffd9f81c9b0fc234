"""Training through the threshold on small batches: which temperature each size of batch needs."""

import functools
import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import running
import sources
from jax import Array
from through_the_threshold import (
    COVERAGE,
    Rows,
    System,
    hard_error,
    logistic_regression,
    soft_error,
    split,
)

import jaxreject as jr

BATCHES, TEMPERATURES = (8, 16, 64, 512), (0.05, 0.15, 0.3, 0.6, 1.0)
SPLITS, STEPS, RATES = 10, 2000, (0.01, 0.03)
SYSTEM = System(classes=2)


def held_out_error(params: Any, rows: Rows) -> Array:
    out = SYSTEM.apply(params, rows.x)
    curve = jr.metrics.deferral_curve(out.score, hard_error(out, rows), rows.expert_error)
    return 100 * jnp.interp(1 - COVERAGE, *curve)


def trained(
    params: Any, rows: Rows, batch: int, steps: int, rate: Array, temperature: Array | None
) -> Any:
    optimizer = optax.adam(rate)

    def objective(params: Any, some: Rows) -> Array:
        out = SYSTEM.apply(params, some.x)
        return jr.metrics.soft_deferral_risk(
            out.score, soft_error(out, some), some.expert_error, COVERAGE, temperature
        )

    def step(state: tuple, key: Array) -> tuple[tuple, None]:
        params, moments = state
        drawn = jax.random.randint(key, (batch,), 0, len(rows.x))
        gradient = jax.grad(objective)(params, jax.tree.map(lambda x: x[drawn], rows))
        update, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(params, update), moments), None

    keys = jax.random.split(jax.random.key(0), steps)
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), keys)
    return params


@functools.partial(jax.jit, static_argnames=("batch", "steps"))
def errors(
    starts: Any,
    train: Rows,
    test: Rows,
    batch: int,
    steps: int,
    rate: Array,
    temperature: Array | None,
) -> Array:
    """For each split."""

    def one(start: Any, train: Rows, test: Rows) -> Array:
        return held_out_error(trained(start, train, batch, steps, rate, temperature), test)

    return jax.vmap(one)(starts, train, test)


def main(data: Path | None, quick: bool) -> None:
    x, positive = sources.two_classes(data and data / "magic/magic.csv")
    rows, steps = (900, 5) if quick else (None, STEPS)
    splits = [split(x[:rows], 1 * positive[:rows], None, i) for i in range(2 if quick else SPLITS)]
    train, _, test = jax.tree.map(lambda *each: np.stack(each), *splits)
    starts = logistic_regression(SYSTEM, 5 if quick else 300, train)
    confidence = jax.vmap(held_out_error)(starts, test)

    lines = []
    for rate, batch in itertools.product(RATES, BATCHES[: 1 if quick else None]):
        run = functools.partial(errors, starts, train, test, batch, steps, rate)
        *fixed, default = map(run, (*TEMPERATURES, None))
        means = (f"{x.mean():.2f}" for x in (*fixed, default))
        wins = f"{(default < confidence).sum()} of {len(splits)}"
        lines.append([str(rate), str(batch), *means, wins])
    titles = ["Learning rate", "Batch", *map(str, TEMPERATURES), "Default", "Beats confidence"]
    print(running.table(titles, lines))
    print(f"\nConfidence has {confidence.mean():.2f}% error")


if __name__ == "__main__":
    main(**vars(running.parser(__doc__, "the folder of magic").parse_args()))
