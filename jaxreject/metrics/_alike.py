"""Which scores rank the rows so alike that only one of them need be shown or tried."""

from collections.abc import Mapping

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks, inference
from jaxreject._core.logs import Values

_ROWS = 20_000  # that are enough to tell
_RANKS = 0.995  # Spearman's correlation
_AREAS = 0.01  # relative


def twins(scores: Mapping[str, np.ndarray], aurc: Mapping[str, float]) -> dict[str, str]:
    """For each score that ranks the rows much as an earlier one does, that one's name."""
    names = list(scores)
    firsts = [names[place] for place in first_alike(scores, aurc)] if names else []
    return {name: first for name, first in zip(names, firsts, strict=True) if first != name}


def first_alike(
    scores: Mapping[str, Values], aurc: Mapping[str, ArrayLike], present: Values | None = None
) -> Values:
    """The same by position, and its own for a score that has no twin. All may be traced."""
    xp = checks.namespace(list(aurc.values()), present)

    def ranked(score: Values) -> Values:
        glanced = slice(None, None, max(1, score.size // _ROWS))
        return inference.centred_ranks(score[glanced], present is None or present[glanced], xp)

    ranks = xp.stack([ranked(score) for score in scores.values()])
    areas = xp.asarray([aurc[name] for name in scores])
    spread = xp.linalg.norm(ranks, axis=1)

    firsts = xp.zeros(0, np.int32)
    for place in range(len(ranks)):
        together = (ranks * ranks[place]).sum(1) > _RANKS * spread * spread[place]
        equal = (ranks == ranks[place]).all(1)
        close = abs(areas[place] - areas) <= _AREAS * abs(areas)
        is_twin = ((together | equal) & close)[:place] & (firsts == np.arange(place))
        firsts = xp.append(firsts, xp.append(is_twin, True).argmax())
    return firsts
