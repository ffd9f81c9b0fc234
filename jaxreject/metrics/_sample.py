"""The rows that are resampled: some scores, the losses that each of them ranks, and weights."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxreject._core import checks, weighting
from jaxreject._core.clusters import Clusters
from jaxreject.metrics._trials import Losses

GivenLoss = ArrayLike | tuple[ArrayLike, ...]


class System(NamedTuple):
    """A score and its losses, with 0 in the absent rows."""

    score: Array
    losses: Losses
    weights: Array | None  # scaled


class Sample:
    """The checked rows. A score is read only when it is asked for, since it may lie on disk."""

    def __init__(
        self,
        scores: Mapping[str, ArrayLike],
        loss: GivenLoss | Mapping[str, GivenLoss],
        weights: ArrayLike | None,
    ) -> None:
        self.names = list(scores)
        self.given_weights = weights
        self._scores = scores
        self._losses = _by_name(loss, self.names)
        self.shape = self.system(self.names[0]).score.shape
        if not self.shape:
            raise ValueError("loss is one number; give one for each row")
        self._check_paired()

    def system(self, name: str) -> System:
        score = self._scores[name]
        arrays = {f"the score {name!r}": score} | _named_parts(self._losses[name], score)
        checked, *losses, weights = weighting.with_arrays(self.given_weights, **arrays)
        return System(score=checked, losses=tuple(losses), weights=weights)

    def have_one_loss(self, one: str, other: str) -> bool:
        """Whether the two scores were given the very same, and so rank one model's errors."""
        return self._losses[one] is self._losses[other]

    def names_by_loss(self) -> list[list[str]]:
        by_identity: dict[int, list[str]] = {}
        for name in self.names:
            by_identity.setdefault(id(self._losses[name]), []).append(name)
        return list(by_identity.values())

    def has_finite_vectors(self) -> bool:
        """Whether each score has one loss, which is a concrete vector of finite numbers."""
        for name, *_ in self.names_by_loss():
            losses = self.system(name).losses
            is_vector = len(losses) == 1 and len(self.shape) == 1
            if not (is_vector and checks.is_readable(losses) and np.isfinite(losses[0]).all()):
                return False
        return True

    def count_present(self, clusters: Clusters) -> int:
        """The clusters that have some weight, as far as that can be seen."""
        if self.given_weights is None or not checks.is_readable(self.given_weights):
            return clusters.count
        by_row = np.asarray(self.given_weights).reshape(self.shape[0], -1)
        return clusters.at(by_row.any(-1)).count

    def _check_paired(self) -> None:
        for name, *_ in self.names_by_loss()[1:]:
            shape = self.system(name).score.shape
            if shape != self.shape:
                raise ValueError(
                    f"the score {name!r} has shape {shape}, and {self.names[0]!r} has "
                    f"{self.shape}; give all of them the same rows"
                )


def _by_name(loss: GivenLoss | Mapping[str, GivenLoss], names: list[str]) -> dict[str, GivenLoss]:
    if not isinstance(loss, Mapping):
        return dict.fromkeys(names, loss)
    if set(loss) != set(names):
        raise ValueError(f"loss has the keys {list(loss)}; give one for each score, {names}")
    return dict(loss)


def _named_parts(loss: GivenLoss, score: ArrayLike) -> dict[str, GivenLoss]:
    """A tuple or a list holds several losses if each has the score's axes, or else one's rows."""
    if isinstance(loss, tuple | list) and loss and np.ndim(loss[0]) == np.ndim(score):
        return {f"loss[{position}]": part for position, part in enumerate(loss)}
    return {"loss": loss}
