"""Error and time of five ways to solve Eq. 7 under KL, and the accuracy of ours in float32."""

import time
import warnings
from collections.abc import Callable

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

from jaxreject import ideal

LAMS = (0.05, 0.5, 2.0, 100.0)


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
        return u - jax.nn.logsumexp(log_p + u)

    return solve


def with_cvxpy(log_p: np.ndarray, loss: np.ndarray, lam: float) -> np.ndarray:
    support = log_p > -np.inf
    q, u = cp.Variable(support.sum()), np.full(loss.shape, np.nan)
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
    held = exact > -np.inf
    return np.abs(found[held] - exact[held]).max()


def descend(log_p: np.ndarray, loss: np.ndarray, lam: float) -> jax.Array:
    return ideal.descend(log_p, loss, lam).log_ratio


def bisect(log_p: np.ndarray, loss: np.ndarray, lam: float) -> jax.Array:
    return ideal.bisect(log_p, loss, lam).log_ratio


def main() -> None:
    log_p, loss = grid(4096)
    methods = {
        "Adam on softmax parameters, 1000 steps": on_softmax(optax.adam(0.1), 1000),
        "L-BFGS on softmax parameters, 50 steps": on_softmax(optax.lbfgs(), 50),
        "cvxpy (Clarabel)": with_cvxpy,
        "descend": descend,
        "bisect": bisect,
        "descend, float32": lambda p, x, lam: descend(np.float32(p), np.float32(x), lam),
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
    for rows in (4096, 40960, 409600):
        cells = *map(jnp.asarray, grid(rows)), 2.0
        compiled = jax.jit(descend).lower(*cells).compile()
        scratch = compiled.memory_analysis().temp_size_in_bytes / 1e6
        print(
            f"descend, {rows} x 10: {timed(compiled, *cells, repeats=5)[1]:.3f} s, {scratch:.1f} MB"
        )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
