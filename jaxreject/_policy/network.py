"""Training the learned scores' one network, on the host.

The recipe is that of `ratio.fit(model="mlp")`. Compiling that takes longer than all of a
comparison's ten fits do here, and would be paid again for each number of rows.
"""

from typing import NamedTuple

import numpy as np

from jaxreject.ratio import _models

_BATCH, _HELD_OUT = 256, 0.2
_ROUND, _PATIENCE, _MOST_STEPS = 20, 10, 3000
_RATE, _PACE = 1e-2, 0.02  # of Adam, and of the running average that is judged


class Sample(NamedTuple):
    """Standardised rows, and each one's weight in the ratio's numerator and in its denominator."""

    x: np.ndarray
    positive: np.ndarray
    negative: np.ndarray

    def at(self, rows: np.ndarray) -> "Sample":
        return Sample(*(values[rows] for values in self))


def layers(params: np.ndarray) -> list[np.ndarray]:
    """Views of one vector: the hidden weights and bias, then the output's."""
    size = _models.HIDDEN
    hidden = params[: -size - 1].reshape(-1, size)
    return [hidden[1:], hidden[0], params[-size - 1 : -1, None], params[-1:]]


def loss(params: np.ndarray, sample: Sample) -> float:
    """The logistic loss of the network's log-ratios."""
    z = _forward(params, sample.x)[2]
    each = sample.positive * np.logaddexp(0, -z) + sample.negative * np.logaddexp(0, z)
    return float(each.mean(dtype=np.float64))


def gradient(params: np.ndarray, sample: Sample) -> np.ndarray:
    gate, hidden, z = _forward(params, sample.x)
    by_z = ((sample.positive + sample.negative) * _sigmoid(z) - sample.positive) / len(z)
    by_sum = (gate + hidden * (1 - gate)) * np.outer(by_z, layers(params)[2])
    parts = by_sum.sum(0), (sample.x.T @ by_sum).ravel(), by_z @ hidden, by_z.sum(keepdims=True)
    return np.concatenate(parts)


def train(sample: Sample, rng: np.random.Generator) -> list[np.ndarray]:
    """The layers that did best on held-out rows. If none beats the start, they give a constant."""
    rows, width = sample.x.shape
    order, cut = rng.permutation(rows), max(1, int(_HELD_OUT * rows))
    # Too few rows to spare any are both trained on and watched.
    kept = order[cut:] if rows >= 10 else order
    watched, training = sample.at(order[:cut] if rows >= 10 else order), sample.at(kept)
    now = _Adam.at(_start(width, rng))
    best, least, idle = now.average, loss(now.average, watched), 0
    while idle < _PATIENCE and now.steps < _MOST_STEPS:
        for picked in rng.integers(kept.size, size=(_ROUND, _BATCH)):
            batch = training if kept.size <= _BATCH else training.at(picked)
            now = now.after(gradient(now.params, batch))
        value = loss(now.average, watched)
        idle = 0 if least - value > 1e-7 * abs(value) else idle + 1
        if value < least:
            best, least = now.average, value
    return layers(best)


class _Adam(NamedTuple):
    params: np.ndarray
    average: np.ndarray
    mean: np.ndarray
    square: np.ndarray
    steps: int

    @classmethod
    def at(cls, params: np.ndarray) -> "_Adam":
        return cls(params, params, 0 * params, 0 * params, 0)

    def after(self, grad: np.ndarray) -> "_Adam":
        steps = self.steps + 1
        mean, square = 0.9 * self.mean + 0.1 * grad, 0.999 * self.square + 0.001 * grad**2
        direction = mean / (1 - 0.9**steps) / (np.sqrt(square / (1 - 0.999**steps)) + 1e-8)
        params = self.params - _RATE * direction
        return _Adam(params, self.average + _PACE * (params - self.average), mean, square, steps)


def _start(width: int, rng: np.random.Generator) -> np.ndarray:
    drawn = 2 * rng.standard_normal((width + 1, _models.HIDDEN), np.float32)
    drawn[1:] /= width**0.5
    return np.concatenate([drawn.ravel(), np.zeros(_models.HIDDEN + 1, np.float32)])


def _forward(params: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    weights, bias, output, output_bias = layers(params)
    summed = x @ weights + bias
    gate = _sigmoid(summed)
    hidden = summed * gate
    return gate, hidden, hidden @ output[:, 0] + output_bias


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)
