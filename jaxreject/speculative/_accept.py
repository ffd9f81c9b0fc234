"""Verifying a block of drafts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxreject._core import checks, peaks
from jaxreject._core.numerics import promote
from jaxreject.speculative import _drawing


class Verified(NamedTuple):
    """The first `accepted` of the `tokens` are drafts, the next is new, and the rest are -1."""

    tokens: Array
    accepted: Array


jax.export.register_namedtuple_serialization(Verified, serialized_name="jaxreject.Verified")


class _Faults(NamedTuple):
    """Whether any draft is wrong in each of these ways."""

    follows_padding: Array
    is_impossible: Array


def accept(target: ArrayLike, logits: ArrayLike, draft: ArrayLike, *, key: Array) -> Verified:
    r"""Keep drafts up to the first rejection and add one token, so that all follow the target.

    $$
    P(\text{keep } x) = \min\left( 1, \frac{\pi(x)}{q(x)} \right)
    $$

    The token after a rejection is drawn from $(\pi - q)_+$, and that after a whole block from the
    last target. This is the scheme of Leviathan and others, and of Chen and others.

    Args:
        target: Logits before each draft and after the last, `[..., k + 1, V]`.
        logits: Those that the drafts were drawn from, after any temperature or cut, `[..., k, V]`.
        draft: The tokens, from 0, `[..., k]`. Pad a shorter block with -1 at its end. Sample them
            from float32 logits, since JAX draws another distribution from half-precision ones.
        key: A JAX random key, other than the one that sampled the drafts. In `shard_map`, give each
            shard its own.

    Returns:
        The `tokens`, `[..., k + 1]`, and the number of drafts `accepted`, `[...]`. If a position
        that is reached is no distribution, or under `jit` has no valid draft, its token is -1. A
        draft that has probability 0 is not valid.

    Examples:
        >>> target = jnp.log(jnp.array([[0.5, 0.5], [1.0, 0.0], [0.5, 0.5]]))
        >>> print(*accept(target, jnp.zeros((2, 2)), [1, 1], key=jax.random.key(0)))
        [ 1  0 -1] 1
    """
    (target,), (logits,) = checks.tables(target=target), checks.tables(logits=logits)
    words = target.shape[-1]
    draft = checks.values(
        "draft",
        draft,
        lambda v: (v * 1.0 >= -1) & (v < words) & (v % 1 == 0),
        f"whole numbers from 0 to {words - 1}, or -1 for padding",
    )
    block = draft.shape[-1] if draft.ndim else -1
    if (target.shape[-2:], logits.shape[-2:]) != ((block + 1, words), (block, words)):
        raise ValueError(
            f"target, logits and draft have shapes {target.shape}, {logits.shape} and "
            f"{draft.shape}; give [..., k + 1, V], [..., k, V] and [..., k]"
        )
    rows = checks.broadcast_shape(
        target=target.shape[:-2], logits=logits.shape[:-2], draft=draft.shape[:-1]
    )
    target, logits = (jnp.broadcast_to(x, (*rows, *x.shape[-2:])) for x in (target, logits))
    verified, faults = _accept(target, logits, jnp.broadcast_to(draft, (*rows, block)), key)
    if checks.is_readable(faults):
        _refuse(faults)
    return verified


def _refuse(faults: _Faults) -> None:
    if faults.follows_padding:
        raise ValueError("draft has a token after a -1; put the padding at the end of each block")
    if faults.is_impossible:
        raise ValueError(
            "draft has a token whose probability under logits is 0; give the logits that it was "
            "drawn from, and pad a shorter block with -1"
        )


@jax.jit
def _accept(target: Array, logits: Array, draft: Array, key: Array) -> tuple[Verified, _Faults]:
    # Until the position of the new token is known, only each row's normaliser is computed.
    target, logits = lax.stop_gradient(promote(target, logits))
    if not draft.shape[-1]:  # a place that is never read, so that there is one to look up
        logits = jnp.zeros_like(target)
    wanted, drafted = peaks.of(target), peaks.of(logits)

    def longer(x: Array, fill: ArrayLike) -> Array:
        """With a place after the last draft."""
        padding = [(0, 0)] * (x.ndim - 1) + [(0, target.shape[-2] - x.shape[-1])]
        return jnp.pad(x, padding, constant_values=fill)

    # The place after the last draft is padding too. A traced draft that is no token has become NaN.
    is_number = longer(draft == draft, True)
    draft = longer(jnp.nan_to_num(draft).astype(jnp.int32), -1)
    is_padding = draft == -1
    own = _log_prob(target, wanted, draft)
    other = longer(_log_prob(logits, drafted, draft[..., : logits.shape[-2]]), -jnp.inf)

    is_impossible = ~is_padding & (other == -jnp.inf)
    is_before_a_token = lax.cummax(jnp.int32(~is_padding), draft.ndim - 1, reverse=True) == 1
    is_gap = is_padding & is_before_a_token
    is_drawn = is_number & longer(drafted.valid[..., 0], False) & ~is_impossible
    valid = wanted.valid[..., 0] & jnp.where(is_padding, ~is_gap, is_drawn)

    keeping, drawing = jax.random.split(key)
    is_kept = _drawing.happens(own - other, keeping)
    accepted = (is_kept & valid & ~is_padding).argmin(-1).astype(jnp.int32)

    at = accepted[..., None]
    log_pi, log_q = _log_probs_at(target, wanted, at), _log_probs_at(logits, drafted, at)
    # Where nothing was drafted, all of the target is what remains.
    log_q = jnp.where(jnp.take_along_axis(is_padding, at, -1), -jnp.inf, log_q)
    new = _drawing.from_the_rest(log_pi, log_q, drawing)[..., None]

    place = lax.broadcasted_iota(jnp.int32, draft.shape, draft.ndim - 1)
    tokens = jnp.where(place < at, draft, jnp.where((place == at) & valid, new, -1))
    faults = _Faults(follows_padding=is_gap.any(), is_impossible=is_impossible.any())
    return Verified(tokens=tokens, accepted=accepted), faults


def _log_prob(logits: Array, peak: peaks.Peak, tokens: Array) -> Array:
    """Of one token at each position."""
    return peak.log_probs(jnp.take_along_axis(logits, tokens[..., None], -1))[..., 0]


def _log_probs_at(logits: Array, peak: peaks.Peak, position: Array) -> Array:
    """Of every word, at one position of each text; or at the last, if there is no such."""

    def picked(x: Array) -> Array:
        return jnp.take_along_axis(x, position[..., None], -2, mode="clip")[..., 0, :]

    return peaks.Peak(*map(picked, peak)).log_probs(picked(logits))
