"""A learned score's weights as plain lists, and back."""

from typing import Any

import numpy as np

from jaxreject._policy.batch import Network


def to_plain(network: Network) -> dict[str, Any]:
    return {name: np.asarray(x).tolist() for name, x in network._asdict().items() if x is not None}


def from_plain(plain: dict[str, Any]) -> Network:
    arrays: dict[str, Any] = {
        name: np.asarray(x, np.float32) for name, x in plain.items() if x is not None
    }
    return Network(**arrays)


def fits(plain: dict[str, Any], width: int, logged: bool) -> bool:
    """Whether the weights are those of a network with `width` inputs, for a log or not."""
    try:
        network = from_plain(plain)
    except ValueError:
        return False
    units = len(network.hidden_bias)
    shapes = [(width,), (width,), (width,), (width, units), (units,), (units, 1), (1,)]
    rising = network.knots is None or bool((np.diff(network.knots) > 0).all())
    shaped = [x.shape for x in network[:-1] if x is not None] == shapes
    return shaped and rising and (network.knots is not None) == logged
