"""Fitting a log-ratio model by minimising a proper loss."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, sharding
from jaxreject.ratio import _models, _samples
from jaxreject.ratio._linear import check_ridge
from jaxreject.ratio._losses import LOGISTIC, ProperLoss

_ROUND = 20  # steps between looks at the loss
_SLACK = 1e-2  # the fall in a noisy loss that a converged fit may leave unclaimed
_PROBE_ROWS = 4096
_REACH = 40.0  # log-ratios are clipped to this in training, where exp(2 z) must stay a float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Estimate:
    """A trained model of the log-ratio.

    `converged` says that it learned something, and that its loss had stopped falling and would not
    fall by a step down the gradient either.
    """

    scaler: _samples.Scaler
    params: Any
    state: Any
    steps: Array
    converged: Array
    apply: _models.Apply = dataclasses.field(metadata={"static": True})

    def log_ratio(self, x: ArrayLike) -> Array:
        """log(p / q) at each row of x."""
        return _outputs(self.apply, self.params, self.state, self.scaler(x))

    def ratio(self, x: ArrayLike) -> Array:
        """p / q at each row of x."""
        return jnp.exp(self.log_ratio(x))


_outputs = jax.jit(_models.outputs, static_argnums=0)


class _Plan(NamedTuple):
    apply: _models.Apply
    loss: ProperLoss
    optimizer: optax.GradientTransformation | None
    linear: bool
    batch_size: int | None
    validation: float


def fit(
    numerator: ArrayLike,
    denominator: ArrayLike,
    *,
    key: Array,
    loss: ProperLoss = LOGISTIC,
    model: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    numerator_weights: ArrayLike | None = None,
    denominator_weights: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    batch_size: int | None = None,
    validation: float | None = None,
    patience: int = 10,
    max_steps: int = 3000,
) -> Estimate:
    """Estimate p / q by minimising E_p[positive loss] + E_q[negative loss].

    `model` is "linear" (the default), "mlp", or a flax nnx or linen module, run in evaluation
    mode. Whatever the loss, it is given standardised features and outputs the log-ratio. Rows
    with several axes, such as images, keep their shape and are standardised by channel. Linear
    models default to L-BFGS on all rows with a `ridge` of 1e-5; others to Adam on batches of 256,
    with no ridge and 20% of the rows held out as `validation`. The loss, on those rows if any, is
    looked at every 20 steps; training stops after `patience` looks without progress and keeps the
    best parameters. It works under `jit` and `vmap`; the training itself has no gradient.

    >>> found = fit([0.0, 1.0, 1.0, 1.0], [0.0, 1.0], key=jax.random.key(0))
    >>> print(f"{found.ratio(1.0):.2f}")
    1.50
    """
    if not isinstance(loss, ProperLoss):
        raise ValueError(f"loss must be a ProperLoss such as ratio.LOGISTIC, not {loss!r}")
    *flat, shape = _samples.as_rows(numerator, denominator)
    scaler, p, q = _samples.prepare(*flat)
    if shape:
        p, q = p.reshape(-1, *shape), q.reshape(-1, *shape)
    linear = _models.is_linear(model)
    ridge = (1e-5 if linear else 0.0) if ridge is None else ridge
    if batch_size is None and not linear:
        batch_size = 256
    if validation is None:
        validation = 0.0 if linear or min(len(p), len(q)) < 10 else 0.2
    if not 0 <= validation < 1 or (validation and min(len(p), len(q)) < 2):
        raise ValueError("validation must be a share in [0, 1), of at least two rows a sample")
    if batch_size is not None:
        checks.count("batch_size", batch_size)
    init_key, key = jax.random.split(key)
    apply, params, state = _models.start(model, init_key, p)
    samples = (
        (p, _samples.weights("numerator_weights", numerator_weights, p)),
        (q, _samples.weights("denominator_weights", denominator_weights, q)),
    )
    limits = checks.count("patience", patience), checks.count("max_steps", max_steps)
    plan = _Plan(apply, loss, optimizer, linear, batch_size, validation)
    params, steps, converged = _train(
        plan, params, state, samples, key, check_ridge(ridge), *limits
    )
    return Estimate(scaler, params, state, steps, converged, apply)


class _Progress(NamedTuple):
    params: Any
    optimizer_state: Any
    average: Any
    best_params: Any
    best: Array
    idle: Array
    steps: Array
    healthy: Array


def _hold_out(samples: Any, share: float, key: Array) -> tuple[Any, Any]:
    """Both samples use one key, so two weightings of the same rows are split alike."""
    if not share:
        return samples, samples

    def part(held: bool, x: Array) -> Array:
        order, cut = jax.random.permutation(key, len(x)), max(1, int(share * len(x)))
        return x[order[:cut] if held else order[cut:]]

    return tuple(jax.tree.map(functools.partial(part, held), samples) for held in (False, True))


@functools.partial(jax.jit, static_argnames="plan")
def _train(
    plan: _Plan,
    params: Any,
    state: Any,
    samples: Any,
    key: Array,
    ridge: Array,
    patience: Array,
    max_steps: Array,
) -> tuple[Any, Array, Array]:
    split_key, batch_key = jax.random.split(key)
    training, watched = _hold_out(samples, plan.validation, split_key)
    exact = plan.linear and plan.batch_size is None
    default = optax.lbfgs() if exact else optax.adam(1e-2)
    optimizer = optax.with_extra_args_support(plan.optimizer or default)

    def risk(params: Any, data: Any) -> Array:
        total = jnp.zeros((), samples[0][0].dtype)
        for (x, w), partial in zip(data, (plan.loss.positive, plan.loss.negative), strict=True):
            z = jnp.clip(_models.outputs(plan.apply, params, state, x), -_REACH, _REACH)
            total += (w * partial(plan.loss.score(z))).sum() / jnp.where(w.any(), w.sum(), 1)
        return total

    def objective(params: Any, data: Any) -> Array:
        size = sum((x**2).sum() for x in jax.tree.leaves(params) if x.ndim > 1)
        return risk(params, data) + ridge.astype(samples[0][0].dtype) * size / 2

    def step(index: Array, carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        def batch(x: Array) -> Array:
            if plan.batch_size is None or plan.batch_size >= len(x):
                return x
            return x[
                jax.random.randint(
                    jax.random.fold_in(batch_key, index), (plan.batch_size,), 0, len(x)
                )
            ]

        fn = functools.partial(objective, data=jax.tree.map(batch, training))
        value, grad = jax.value_and_grad(fn)(carry[0])
        updates, after = optimizer.update(
            grad, carry[1], carry[0], value=value, grad=grad, value_fn=fn
        )
        params = optax.apply_updates(carry[0], updates)
        # Judging a running average keeps the noise of minibatches from ending training early.
        pace = 1.0 if plan.batch_size is None else 0.02
        return params, after, optax.incremental_update(params, carry[2], pace)

    watch = risk if plan.validation else objective

    def advance(now: _Progress) -> _Progress:
        end = jnp.minimum(now.steps + _ROUND, max_steps).astype(jnp.int32)
        params, after, average = lax.fori_loop(now.steps, end, step, now[:3])
        value = watch(average, watched)
        better = jnp.isfinite(value) & (value < now.best)
        kept = optax.tree.where(better, average, now.best_params)
        idle = jnp.where(better & (now.best - value > 1e-7 * jnp.abs(value)), 0, now.idle + 1)
        return _Progress(
            params,
            after,
            average,
            kept,
            jnp.where(better, value, now.best),
            idle,
            end,
            jnp.isfinite(value),
        )

    # A line search makes progress at every step until there is none left to make.
    wait = 1 if exact and plan.optimizer is None and not plan.validation else patience
    first, zero = watch(params, watched), jnp.int32(0)
    start = _Progress(
        params, optimizer.init(params), params, params, first, zero, zero, jnp.isfinite(first)
    )
    end = lax.while_loop(
        lambda now: now.healthy & (now.idle < wait) & (now.steps < max_steps),
        advance,
        sharding.varying_like(start, lambda: (samples, key, ridge)),
    )
    # Some losses have no minimum on some samples, and run to the clip instead.
    reach = jnp.abs(_models.outputs(plan.apply, end.best_params, state, training[0][0]))
    runaway = (reach >= _REACH).any() & (end.best < first - 1e3)
    # An optimizer with too long or too short a step also stops making progress.
    seen = training if plan.batch_size is None else jax.tree.map(_spread, training)
    downhill = jax.grad(objective)(end.best_params, seen)
    gain = end.best - _least_along(lambda x: watch(x, watched), end.best_params, downhill)
    settled = ~(gain > (_SLACK if plan.batch_size or plan.validation else _SLACK / 100))
    # On held-out rows, a start that was never bettered is no fit: it is the same for any data.
    learned = (end.best < first) | (optax.tree.norm(downhill) < 1e-6) | (not plan.validation)
    converged = end.healthy & (end.idle >= wait) & ~runaway & settled & learned
    return end.best_params, end.steps, converged


def _spread(x: Array) -> Array:
    return x[:: 1 + len(x) // _PROBE_ROWS]


def _least_along(fn: Callable[[Any], Array], params: Any, gradient: Any) -> Array:
    """The least value of `fn` over steps of many lengths against the gradient."""
    size = optax.tree.norm(gradient)
    lengths = jnp.logspace(-3, 0.5, 8, dtype=size.dtype) / jnp.where(size > 0, size, 1)
    return jnp.nanmin(lax.map(lambda t: fn(optax.tree.add_scale(params, -t, gradient)), lengths))
