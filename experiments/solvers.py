"""Error and time of six ways to solve Eq. 7 under KL, and of ours under other divergences."""

import functools
import time
import warnings
from collections.abc import Callable

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import running
from scipy import optimize, special

from jaxreject import ideal

LAMS = (0.05, 0.5, 2.0, 100.0)
JENSEN_SHANNON = ideal.f_divergence(lambda t: t * jnp.log(t) - (1 + t) * jnp.log((1 + t) / 2))


def grid(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """rows x 10 cells, with P over some 70 orders of magnitude and 5% exact zeros."""
    rng = np.random.default_rng(0)
    reference, logits = special.log_softmax(2 * rng.standard_normal((2, rows, 10)), -1)
    log_p = reference - np.linspace(-17, 17, rows)[:, None] ** 2 / 2
    log_p[rng.random(log_p.shape) < 0.05] = -np.inf
    return log_p - special.logsumexp(log_p), -logits


def on_softmax(optimizer: optax.GradientTransformation, steps: int) -> Callable:
    optimizer = optax.with_extra_args_support(optimizer)

    @jax.jit
    def solve(log_p: jax.Array, loss: jax.Array, lam: float) -> jax.Array:
        def objective(u: jax.Array) -> jax.Array:
            return ideal.objective(log_p + u, log_p, loss, lam)

        def step(_: int, carry: tuple) -> tuple:
            u, state = carry
            value, grad = jax.value_and_grad(objective)(u)
            updates, state = optimizer.update(
                grad, state, u, value=value, grad=grad, value_fn=objective
            )
            return u + updates, state

        start = jnp.zeros_like(loss)
        u, _ = jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))
        return jnp.where(log_p > -jnp.inf, u - jax.nn.logsumexp(log_p + u), -jnp.inf)

    return solve


def with_cvxpy(log_p: np.ndarray, loss: np.ndarray, lam: float) -> np.ndarray:
    support = log_p > -np.inf
    q, u = cp.Variable(support.sum()), np.where(support, np.nan, -np.inf)
    cost = q @ (loss[support] - lam * log_p[support]) - lam * cp.sum(cp.entr(q))
    with warnings.catch_warnings(action="ignore"):
        try:
            cp.Problem(cp.Minimize(cost), [cp.sum(q) == 1]).solve(cp.CLARABEL)
        except cp.SolverError:
            return u
        u[support] = np.log(np.maximum(q.value, 0)) - log_p[support]
    return u


def timed(fn: Callable, *arguments: object, repeats: int = 1) -> tuple[np.ndarray, float]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = np.asarray(fn(*arguments))
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def error(found: np.ndarray, exact: np.ndarray) -> float:
    """Equal zeros agree."""
    differ = found != exact
    return np.abs(found[differ] - exact[differ]).max(initial=0)


def descend(log_p: np.ndarray, loss: np.ndarray, lam: float) -> jax.Array:
    return ideal.descend(log_p, loss, lam).log_ratio


def bisect(log_p: np.ndarray, loss: np.ndarray, lam: float) -> jax.Array:
    return ideal.bisect(log_p, loss, lam).log_ratio


def newton(log_p: np.ndarray, loss: np.ndarray, lam: float) -> jax.Array:
    return ideal.newton(log_p, loss, lam).log_ratio


def under_kl(rows: int) -> None:
    log_p, loss = grid(rows)
    methods = {
        "Adam on softmax parameters, 1000 steps": on_softmax(optax.adam(0.1), 1000),
        "L-BFGS on softmax parameters, 50 steps": on_softmax(optax.lbfgs(), 50),
        "cvxpy (Clarabel)": with_cvxpy,
        "descend": descend,
        "newton": newton,
        "bisect": bisect,
        "descend, float32": lambda p, x, lam: descend(np.float32(p), np.float32(x), lam),
        "newton, float32": lambda p, x, lam: newton(np.float32(p), np.float32(x), lam),
        "bisect, float32": lambda p, x, lam: bisect(np.float32(p), np.float32(x), lam),
    }
    exact = [np.asarray(ideal.log_ratio(log_p, loss, lam)) for lam in LAMS]
    print(
        "| Method |", *(f"lam {lam:g} |" for lam in LAMS), "Seconds at lam 2 |\n" + "|---" * 6 + "|"
    )
    for name, solve in methods.items():
        timed(solve, log_p, loss, 2.0)
        runs = [timed(solve, log_p, loss, lam) for lam in LAMS]
        seconds = timed(solve, log_p, loss, 2.0, repeats=5)[1]
        errors = (f"{error(u, true):.0e} |" for (u, _), true in zip(runs, exact, strict=True))
        print(f"| {name} |", *errors, f"{seconds:.3f} |", flush=True)


def jensen_shannon(log_p: np.ndarray, loss: np.ndarray, lam: float) -> np.ndarray:
    """By SciPy's root finder, and the inverse of f'(t) = log 2 - log(1 + 1/t)."""
    gap = np.where(log_p > -np.inf, loss - loss[log_p > -np.inf].min(), np.inf) / lam

    def ratio(log_distance: float) -> np.ndarray:
        return -np.log(np.expm1(np.exp(log_distance) + gap))

    return ratio(optimize.brentq(lambda x: special.logsumexp(log_p + ratio(x)), -400, 2))


def side_by_side(
    log_p: jax.Array, loss: jax.Array, lam: float, divergence: ideal.Divergence
) -> list[float]:
    """newton's steps, each solver's error, and each one's seconds."""
    if divergence is JENSEN_SHANNON:
        exact = jensen_shannon(np.asarray(log_p), np.asarray(loss), lam)
    else:
        exact = np.asarray(ideal.log_ratio(log_p, loss, lam, divergence=divergence))
    errors, seconds = [], []
    for solver in (ideal.newton, ideal.bisect):
        solve = functools.partial(solver, log_p, loss, lam, divergence=divergence)
        errors.append(error(np.asarray(solve().log_ratio), exact))
        seconds.append(timed(lambda solve=solve: solve().log_ratio, repeats=3)[1])
    return [ideal.newton(log_p, loss, lam, divergence=divergence).steps, *errors, *seconds]


def under_other_divergences(rows: int) -> None:
    cells, lines, gains = list(map(jnp.asarray, grid(rows))), [], []
    named = {
        f"alpha {x:g}": ideal.alpha_divergence(x) for x in (-1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0)
    }
    for name, divergence in (named | {"Jensen-Shannon": JENSEN_SHANNON}).items():
        steps, own, other, quick, slow = np.array(
            [side_by_side(*cells, lam, divergence) for lam in LAMS]
        ).T
        gains += list(slow / quick)
        errors = f"{own.max():.0e}", f"{other.max():.0e}"
        lines.append([name, f"{steps.max():.0f}", *errors, f"{np.median(slow / quick):.1f}"])
    header = ["Divergence", "Most steps", "Error, newton", "Error, bisect", "Times as fast"]
    print(f"\n{running.table(header, lines)}\n")
    print(f"Times as fast: {np.median(gains):.1f} at the median, and at least {min(gains):.1f}.")


def scaling(least_rows: int) -> None:
    for rows in (least_rows, 10 * least_rows, 100 * least_rows):
        cells = *map(jnp.asarray, grid(rows)), 2.0
        compiled = jax.jit(descend).lower(*cells).compile()
        scratch = compiled.memory_analysis().temp_size_in_bytes / 1e6
        print(
            f"descend, {rows} x 10: {timed(compiled, *cells, repeats=5)[1]:.3f} s, {scratch:.1f} MB"
        )


if __name__ == "__main__":
    size = 8 if running.parser(__doc__).parse_args().quick else 4096
    with jax.enable_x64(True):
        for part in (under_kl, under_other_divergences, scaling):
            part(size)
