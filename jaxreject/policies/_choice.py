"""The score that "auto" took in a traced fit, where its name cannot be known."""

import dataclasses

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks

AUTO = "auto"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    place: ArrayLike  # among the names; a float, as every leaf of a policy is
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @property
    def name(self) -> str:
        """The one that was taken; or "auto" while that is traced, and for a stack of choices."""
        if not checks.is_readable(self.place) or np.ndim(self.place):
            return AUTO
        return self.names[int(np.asarray(self.place))]
