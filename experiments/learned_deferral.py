"""Learned deferral beside the surrogates, regression and confidence, on held-out halves."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import running
import sources
from matplotlib.figure import Figure

import jaxreject as jr
from jaxreject import surrogates

LAM, DEFERRED, NOISE, PAYOFF = 2.0, 0.3, 0.3, 2.0
HIDDEN, BATCH, ROUND = 32, 256, 20
SETTINGS = ("Plain expert", "Specialist", "Plain, noisy labels", "Specialist, noisy labels")


class Rows(NamedTuple):
    features: jax.Array
    logits: jax.Array
    expert: jax.Array
    labels: jax.Array

    def at(self, index: jax.Array | slice) -> "Rows":
        return Rows(*(x[index] for x in self))

    @property
    def errors(self) -> tuple[jax.Array, jax.Array]:
        """The model's and the expert's."""
        return tuple(1.0 * (x.argmax(-1) != self.labels) for x in (self.logits, self.expert))


def network(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    """An output for each class, and a last one for deferring."""
    return jax.nn.silu(x @ params["first"] + params["bends"]) @ params["last"] + params["bias"]


def trained(loss: Callable, rows: Rows, key: jax.Array, steps: int) -> dict[str, jax.Array]:
    """By the recipe of `ratio.fit`: its network, Adam, averaging, and 20% of the rows held out."""
    start_key, key = jax.random.split(key)
    width, outputs, cut = rows.features.shape[1], rows.logits.shape[1] + 1, len(rows.labels) // 5
    drawn = 2 * jax.random.normal(start_key, (width + 1, HIDDEN))
    start = {"first": drawn[1:] / width**0.5, "bends": drawn[0]}
    start |= {"last": jnp.zeros((HIDDEN, outputs)), "bias": jnp.zeros(outputs)}
    optimizer = optax.adam(1e-2)

    def risk(params: dict, rows: Rows) -> jax.Array:
        return loss(network(params, rows.features), rows).mean()

    def step(carry: tuple, batch: jax.Array) -> tuple[tuple, None]:
        params, state, average = carry
        updates, state = optimizer.update(jax.grad(risk)(params, rows.at(batch)), state)
        params = optax.apply_updates(params, updates)
        return (params, state, optax.incremental_update(params, average, 0.02)), None

    def look(carry: tuple, batches: jax.Array) -> tuple[tuple, tuple]:
        carry, _ = jax.lax.scan(step, carry, batches)
        return carry, (carry[2], risk(carry[2], rows.at(slice(cut))))

    batches = jax.random.randint(key, (steps // ROUND, ROUND, BATCH), cut, len(rows.labels))
    _, (averages, risks) = jax.lax.scan(look, (start, optimizer.init(start), start), batches)
    return jax.tree.map(lambda x: x[risks.argmin()], averages)


def last(outputs: jax.Array, _: Rows) -> jax.Array:
    return outputs[:, -1]


def gain(chances: jax.Array, rows: Rows) -> jax.Array:
    """The expert's estimated chance of being right, less the model's."""
    return chances[:, -1] - jr.losses.at_labels(chances[:, :-1], rows.logits.argmax(-1))


# For each: the loss of the network's outputs g on rows x, and the score that it gives them.
BASELINES = {
    "Regression": (lambda g, x: (g[:, -1] - (x.errors[0] - x.errors[1])) ** 2, last),
    "Two-stage": (lambda g, x: surrogates.two_stage(g[:, -1], *x.errors), last),
    "Softmax": (
        lambda g, x: surrogates.softmax(g, x.labels, 1 - x.errors[1]),
        lambda g, x: gain(jnp.exp(g - jax.nn.logsumexp(g[:, :-1], -1, keepdims=True)), x),
    ),
    "One-vs-all": (
        lambda g, x: surrogates.one_vs_all(g, x.labels, 1 - x.errors[1]),
        lambda g, x: gain(jax.nn.sigmoid(g), x),
    ),
    "Gambler": (
        lambda g, x: surrogates.gambler(g, x.labels, PAYOFF),
        lambda g, x: last(jax.nn.log_softmax(g), x),
    ),
    "SelectiveNet": (
        lambda g, x: surrogates.selective_net(g[:, -1], x.errors[0], 1 - DEFERRED),
        last,
    ),
}
METHODS = ("fit_to_expert", "fit_to_reference", "Confidence", *BASELINES)


def scores(train: Rows, test: Rows, key: jax.Array, steps: int) -> dict[str, jax.Array]:
    """Each method only chooses what to defer: the model's predictions stay as they are."""
    options = {"key": key, "max_steps": steps}
    to_expert = jr.deferral.fit_to_expert(train.features, *train.errors, LAM, **options)
    to_reference = jr.deferral.fit_to_reference(
        train.features, train.expert, train.logits, LAM, **options
    )
    found = {
        "fit_to_expert": to_expert.score(test.features),
        "fit_to_reference": to_reference.score(test.features),
        "Confidence": jr.scores.least_confidence(test.logits),
    }
    for name, (loss, score) in BASELINES.items():
        found[name] = score(network(trained(loss, train, key, steps), test.features), test)
    return found


@functools.partial(jax.jit, static_argnames=("seeds", "steps"))
def sweep(
    logits: jax.Array, experts: jax.Array, labels: jax.Array, seeds: int, steps: int
) -> jax.Array:
    """The cascade's error, as [setting, seed, method, rows deferred]."""
    x = jr.deferral.features(logits)
    x = (x - x.mean(0)) / x.std(0)

    def curves(setting: jax.Array, seed: jax.Array) -> jax.Array:
        split_key, flip_key, label_key, key = jax.random.split(jax.random.key(seed), 4)
        rows = Rows(x, logits, experts[setting % 2], labels)
        train, test = map(
            rows.at, jnp.array_split(jax.random.permutation(split_key, labels.size), 2)
        )
        flipped = jax.random.bernoulli(flip_key, NOISE * (setting >= 2), train.labels.shape)
        guesses = jax.random.randint(label_key, train.labels.shape, 0, logits.shape[1])
        found = scores(
            train._replace(labels=jnp.where(flipped, guesses, train.labels)), test, key, steps
        )
        return jnp.stack(
            [jr.metrics.deferral_curve(found[name], *test.errors).risk for name in METHODS]
        )

    grid = jnp.meshgrid(jnp.arange(len(SETTINGS)), jnp.arange(seeds), indexing="ij")
    found = jax.lax.map(lambda pair: curves(*pair), [x.ravel() for x in grid])
    return found.reshape(len(SETTINGS), seeds, *found.shape[1:])


def tabulate(curves: np.ndarray) -> str:
    """A star marks a difference from the first method of over two standard deviations."""
    accuracy = 100 * (1 - curves[..., round(DEFERRED * (curves.shape[-1] - 1))])

    def cell(own: np.ndarray, first: np.ndarray) -> str:
        clear = abs(np.mean(own - first)) > 2 * np.std(own - first, ddof=1)
        return f"{own.mean():.2f} ± {own.std(ddof=1):.2f}{' *' if clear else ''}"

    rows = [[name, *(cell(x[:, i], x[:, 0]) for x in accuracy)] for i, name in enumerate(METHODS)]
    return running.table(["Score", *SETTINGS], rows)


def draw(curves: np.ndarray) -> Figure:
    figure, deferred = (
        Figure(figsize=(11, 8.5), layout="constrained"),
        np.linspace(0, 1, curves.shape[-1]),
    )
    for ax, title, means in zip(figure.subplots(2, 2).flat, SETTINGS, curves.mean(1), strict=True):
        ready = {
            name: jr.metrics.DeferralCurve(deferred, x)
            for name, x in zip(METHODS, means, strict=True)
        }
        jr.plots.deferral(ready, ax=ax).get_legend().remove()
        ax.set(title=title, ylabel="The cascade's error", xlim=(0, 0.6))
        ax.set_ylim(top=min(means.max(), 2 * means[0, 0]))
    figure.legend(handles=figure.axes[0].lines, loc="outside lower center", ncols=5)
    return figure


def main(data: Path | None, out: Path, quick: bool) -> None:
    labels, _, weak, _, strong = sources.classifiers(data, quick)
    guesses = np.random.default_rng(0).dirichlet(np.ones(10), labels.size)
    experts = np.stack([strong, np.where(labels[:, None] < 5, strong, guesses)])
    seeds, steps = (2, 100) if quick else (10, 3000)
    logits, experts = jr.logits_from_probs(weak), jr.logits_from_probs(experts)
    curves = np.asarray(sweep(logits, experts, labels, seeds, steps))
    running.report(out / "learned_deferral", tabulate(curves), draw(curves))


if __name__ == "__main__":
    main(**vars(running.parser(__doc__, "the CIFAR-10H folder", draws=True).parse_args()))
