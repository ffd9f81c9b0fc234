"""Marginal against joint rejection, over lam, alpha and the loss, on resamples of the rows."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import running
import sources
from matplotlib.figure import Figure

import jaxreject as jr

LAMS, ALPHAS = (0.2, 0.5, 2.0, 5.0, 20.0), (0.5, 1.0, 2.0)
COLOURS = ("#E69F00", "#000000", "#0072B2")
LOSSES = ("0-1", "Brier", "log", "relative log")
# The loss in the objective, and the loss whose AURC judges the ranking.
CASES = (*((x, "0-1") for x in LOSSES), ("Brier", "Brier"), ("log", "log"))


@functools.partial(jax.jit, static_argnames="seeds")
def sweep(reference: jax.Array, logits: jax.Array, labels: jax.Array, seeds: int) -> jax.Array:
    """AURC, as [seed, loss, alpha, lam, (marginal, joint), judging loss]."""
    plain = [f(logits) for f in (jr.losses.zero_one, jr.losses.brier, jr.losses.log_loss)]
    tables = jnp.stack([*plain, jr.losses.relative_log_loss(reference, logits)])
    judges = jnp.stack([jr.losses.at_labels(x, labels) for x in plain])

    def areas(setting: tuple[jax.Array, ...]) -> jax.Array:
        seed, loss, alpha, lam = setting
        rows = jax.random.randint(jax.random.key(seed), labels.shape, 0, labels.size)
        problem, divergence = (
            (reference[rows], tables[loss][rows], lam),
            jr.ideal.alpha_divergence(alpha),
        )
        ratios = (jr.ideal.marginal_log_ratio, jr.ideal.joint_log_ratio)
        scores = [-ratio(*problem, divergence=divergence) for ratio in ratios]
        return jnp.array([[jr.metrics.aurc(x, y[rows]) for y in judges] for x in scores])

    axes = jnp.arange(seeds), jnp.arange(len(LOSSES)), jnp.array(ALPHAS), jnp.array(LAMS)
    grid = jnp.meshgrid(*axes, indexing="ij")
    return jax.lax.map(areas, [x.ravel() for x in grid]).reshape(*grid[0].shape, 2, len(judges))


def cell(areas: np.ndarray) -> str:
    """From [seed, (marginal, joint)], with a star where they differ by two standard deviations."""
    change = areas[:, 1] / areas[:, 0] - 1
    clear = abs(change.mean()) > max(2 * change.std(ddof=1), 0.005)
    return f"{change.mean():+z.0%}{' *' if clear else ''}"


def tabulate(found: dict[tuple[str, str], np.ndarray]) -> str:
    rows = [
        [*case, f"{alpha:g}", *(cell(areas[:, i, j]) for j in range(len(LAMS)))]
        for case, areas in found.items()
        for i, alpha in enumerate(ALPHAS)
    ]
    changes = running.table(["Loss", "Judged by", "alpha", *(f"lam {x:g}" for x in LAMS)], rows)
    under_kl = {case: areas[:, ALPHAS.index(1)].mean(0) for case, areas in found.items()}
    rows = [[*case, *(f"{x:.5f}" for x in areas.min(0))] for case, areas in under_kl.items()]
    levels = running.table(["Loss", "Judged by", "Marginal", "Joint, at its best lam"], rows)
    return f"{changes}\n\n{levels}"


def draw(found: dict[tuple[str, str], np.ndarray]) -> Figure:
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    for ax, ((loss, judge), areas) in zip(figure.subplots(2, 3).flat, found.items(), strict=True):
        for alpha, colour, mean in zip(ALPHAS, COLOURS, areas.mean(0), strict=True):
            ax.plot(LAMS, mean[:, 0], "x--", color=colour, label=f"Marginal, alpha {alpha:g}")
            ax.plot(LAMS, mean[:, 1], ".-", color=colour, label=f"Joint, alpha {alpha:g}")
        ax.set(xscale="log", xlabel="λ", ylabel=f"AURC of the {judge} loss (lower is better)")
        ax.set_title(f"Objective with the {loss} loss")
        ax.set_yscale("log" if areas.max() > 10 * areas.min() else "linear")
    figure.legend(handles=figure.axes[0].lines, loc="outside lower center", ncols=len(ALPHAS))
    return figure


def main(data: Path | None, out: Path, quick: bool) -> None:
    labels, votes, weak, _, _ = sources.classifiers(data, quick)
    with jax.enable_x64(True):  # in float32, the ratios of confident rows would tie
        reference, logits = (jr.logits_from_probs(np.float64(x)) for x in (votes, weak))
        areas = np.asarray(sweep(reference, logits, labels, 2 if quick else 20))
    found = {(x, y): areas[:, LOSSES.index(x), ..., LOSSES.index(y)] for x, y in CASES}
    running.report(out / "marginal_and_joint", tabulate(found), draw(found))


if __name__ == "__main__":
    main(**vars(running.parser(__doc__, "the CIFAR-10H folder", draws=True).parse_args()))
