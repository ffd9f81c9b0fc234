"""Random draws that give a chance of 1e-9 its true rate, in float32.

One uniform float32 has steps of 1e-7, so it cannot. Each draw here is the largest of some
log-weights plus Gumbel noise, whose upper tail JAX resolves to 1e-14 in its "high" mode.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxreject._core.numerics import growth, is_above

_BLOCK = 256  # words


def happens(log_chance: Array, key: Array) -> Array:
    """True with this chance, and always if it is 1 or more."""
    log_chance = jnp.minimum(log_chance, 0)
    return _drawn(jnp.stack([_log_complement(log_chance), log_chance], -1), key) == 1


def from_the_rest(log_pi: Array, log_q: Array, key: Array) -> Array:
    """A word in proportion to the positive part of pi - q: first a block, and then one in it."""
    log_pi, log_q = _in_blocks(log_pi), _in_blocks(log_q)
    masses = _rest(log_pi, log_q).sum(-1)
    # Rounding can reject a draft where the two are equal and nothing remains. Then pi is drawn.
    is_empty = ~(masses > 0).any(-1, keepdims=True)
    masses = jnp.where(is_empty, jnp.exp(log_pi).sum(-1), masses)

    block_key, word_key = jax.random.split(key)
    block = _drawn(jnp.log(masses), block_key)
    at = block[..., None, None]
    log_pi, log_q = (jnp.take_along_axis(x, at, -2)[..., 0, :] for x in (log_pi, log_q))
    word = _drawn(jnp.where(is_empty, log_pi, jnp.log(_rest(log_pi, log_q))), word_key)
    return block * log_pi.shape[-1] + word


def _rest(log_pi: Array, log_q: Array) -> Array:
    return jnp.where(log_pi > log_q, -growth(jnp.exp(log_pi), jnp.exp(log_q), log_q - log_pi), 0)


def _log_complement(log_chance: Array) -> Array:
    return jnp.log(-jnp.expm1(log_chance))


def _in_blocks(log_probs: Array) -> Array:
    """As [..., blocks, words], filled up with words of probability 0."""
    *rows, words = log_probs.shape
    if not is_above(words, _BLOCK):
        return log_probs[..., None, :]
    blocks = math.ceil(words / _BLOCK)
    padding = [(0, 0)] * len(rows) + [(0, blocks * _BLOCK - words)]
    return jnp.pad(log_probs, padding, constant_values=-jnp.inf).reshape(*rows, blocks, _BLOCK)


def _drawn(log_weights: Array, key: Array) -> Array:
    # In `shard_map`, `categorical` refuses a key that does not vary just as the logits do.
    noise = jax.random.gumbel(key, log_weights.shape, log_weights.dtype, mode="high")
    return (log_weights + noise).argmax(-1).astype(jnp.int32)
