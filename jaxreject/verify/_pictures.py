"""Pictures of the solver, the closed forms and the rejection regions."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxreject import ideal, losses, rejectors
from jaxreject.verify._domains import Domain, gaussian_mixture

_LAMS = (0.5, 2.0, 20.0)
_STYLES = ("-", "--", ":")


def pictures(colours: Sequence[str]) -> dict[str, Figure]:
    with jax.enable_x64(True):
        return {
            "convergence": _convergence(colours),
            "solver_and_closed_form": _solver_and_closed_form(colours),
            "regions": _regions(colours),
        }


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _cells() -> tuple[Domain, np.ndarray, jax.Array]:
    domain = gaussian_mixture(1, zeros=False)
    log_p = np.asarray(domain.log_weights)[:, None] + np.asarray(domain.reference)
    return domain, log_p, losses.log_loss(domain.logits)


def _convergence(colours: Sequence[str]) -> Figure:
    _, log_p, loss = _cells()
    figure = _figure(6.5, 4.2)
    axes = figure.subplots()
    for lam, colour, style in zip(_LAMS, colours[3:], _STYLES, strict=False):
        exact = np.asarray(ideal.log_ratio(log_p, loss, lam))
        runs = [ideal.descend(log_p, loss, lam, max_steps=n, tol=0.0).log_ratio for n in range(65)]
        error = np.abs(np.array(runs) - exact).max((1, 2))
        axes.semilogy(error, style, color=colour, label=f"λ = {lam:g}")
    axes.set(xlabel="Step", ylabel="Largest error in log(Q / P), over all cells")
    axes.set_title("Mirror descent reaches the closed form")
    axes.legend()
    return figure


def _solver_and_closed_form(colours: Sequence[str]) -> Figure:
    domain, log_p, loss = _cells()
    x, reference = np.asarray(domain.points)[:, 0], np.asarray(domain.reference)
    figure = _figure(6.5, 4.2)
    axes = figure.subplots()
    for lam, colour, style in zip(_LAMS, colours[3:], _STYLES, strict=False):
        exact = ideal.joint_log_ratio(reference, loss, lam, log_weights=domain.log_weights)
        solved = np.logaddexp.reduce(reference + ideal.descend(log_p, loss, lam).log_ratio, -1)
        axes.plot(x, np.exp(exact), style, color=colour, label=f"Closed form, λ = {lam:g}")
        axes.plot(x[::8], np.exp(solved[::8]), "o", color=colour, markersize=3.5, fillstyle="none")
    axes.plot([], [], "ok", markersize=3.5, fillstyle="none", label="Solver")
    axes.set(xlabel="Input x", ylabel="Joint density ratio", title="Theorem 3.1 on a grid")
    axes.legend()
    return figure


def _regions(colours: Sequence[str]) -> Figure:
    domain = gaussian_mixture(2, 200**2, extent=4.0, zeros=False)
    loss = losses.relative_log_loss(domain.reference, domain.logits)
    colours = ("#F2F2F2", colours[1], colours[3])
    figure = _figure(10, 4.6)
    for axes, lam in zip(figure.subplots(1, 3, sharey=True), (1.2, 2.0, 10.0), strict=True):
        marginal = rejectors.kl(domain.reference, domain.logits, 0.3)
        # At tau matched by Lemma 1, the joint score meets the same cost as the marginal one.
        b = ideal.joint_normalizer(domain.reference, loss, lam)
        kappa = ideal.kappa_from_tau(ideal.tau_from_cost(0.3, lam, b), lam, b, joint=True)
        joint = rejectors.bhattacharyya(domain.reference, domain.logits, lam, kappa)
        image = (np.asarray(marginal, int) + np.asarray(joint, int)).reshape(200, 200).T
        axes.imshow(
            image,
            ListedColormap(colours),
            vmin=0,
            vmax=2,
            origin="lower",
            extent=(-4, 4, -4, 4),
            interpolation="nearest",
        )
        axes.set(xlabel="x₁", title=f"λ = {lam:g}")
    figure.axes[0].set_ylabel("x₂")
    names = ("Accepted by both", "Rejected by marginal (KL) only", "Rejected by both")
    patches = [
        Patch(facecolor=c, edgecolor="k", label=n) for c, n in zip(colours, names, strict=True)
    ]
    figure.legend(handles=patches, loc="outside lower center", ncols=3)
    figure.suptitle("At matched thresholds, the joint rejector rejects less (cost 0.3)")
    return figure
