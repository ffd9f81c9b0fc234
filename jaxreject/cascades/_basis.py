"""The columns from which a learned router estimates what each of its options will cost."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject._core.numerics import matmul

_HATS = 5
_PAIRED = 8  # each two of the commonest classes have a column for two stages' answers
_FARTHEST = 5.0  # standard deviations; a wilder feature must not outvote the models


class Hints(NamedTuple):
    """A linear estimate of each stage's loss, less its mean, from a user's features."""

    mean: Any  # [width]
    factor: Any  # [width]
    weights: Any  # [width, stages]


class Basis(NamedTuple):
    """A score past i of its stage's `edges` has that stage's `place[i]`, from 0 to 1."""

    edges: Any  # [stages, bins - 1]
    place: Any  # [stages, bins]
    classes: Any  # [classes]: the commonest predictions, from the top; None without any
    hints: Hints | None


def standardised(features: Any, mean: Any, factor: Any) -> Array:
    """A missing value counts as the mean."""
    return jnp.clip(jnp.nan_to_num((features - mean) * factor), -_FARTHEST, _FARTHEST)


def hinted(hints: Hints, features: Array) -> Array:
    scaled = standardised(features, hints.mean, hints.factor)
    return matmul(scaled, hints.weights)


@jax.jit
def design(basis: Basis, score: Array, prediction: Array | None, hints: Array | None) -> Array:
    """[rows, columns], all finite, so that a weight of 0 removes every trace of a column."""
    rows, stages = score.shape
    bins = (score[..., None] >= basis.edges[None]).sum(-1)
    place = basis.place[jnp.arange(stages)[None], bins]
    peaks = jnp.arange(_HATS, dtype=place.dtype)[None, None]
    hats = jnp.maximum(0, 1 - jnp.abs((_HATS - 1) * place[..., None] - peaks))
    slope = 2 * place[..., None] - 1
    own, pairs = [hats, 2 * slope], []
    if prediction is not None:
        said = (prediction[..., None] == basis.classes[None, None]).astype(place.dtype)
        own += [said, said * slope]
        one, other = np.triu_indices(stages, 1)
        agree = (prediction[:, one] == prediction[:, other]).astype(place.dtype)[..., None]
        top = said[..., :_PAIRED]
        both = top[:, one][..., None] * top[:, other][:, :, None]
        both = both.reshape(rows, one.size, both.shape[-1] ** 2)
        pairs = [agree, agree * slope[:, one], agree * slope[:, other], both]
    blocks = [jnp.ones((rows, 1), place.dtype), *([] if hints is None else [hints])]
    for group in filter(None, (own, pairs)):
        joined = jnp.concatenate(group, -1)
        blocks.append(joined.reshape(rows, joined.shape[1] * joined.shape[2]))
    return jnp.concatenate(blocks, -1)


def known_columns(basis: Basis, seen: np.ndarray) -> np.ndarray:
    """Which columns of the design can be had once the stages in the mask `seen` have answered."""
    common = np.ones(1 + (0 if basis.hints is None else seen.size), bool)
    if basis.classes is None:
        return np.r_[common, np.repeat(seen, _HATS + 1)]
    one, other = np.triu_indices(seen.size, 1)
    own = np.repeat(seen, _HATS + 1 + 2 * len(basis.classes))
    pairs = np.repeat(seen[one] & seen[other], 3 + min(len(basis.classes), _PAIRED) ** 2)
    return np.r_[common, own, pairs]
