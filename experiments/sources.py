"""The experiments' data: simulated, unless the real files of docs/experiments.md are given."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.datasets import make_classification

_FILES = ("labels", "human_counts", "weak_probs", "resnet110_probs", "densenet_probs")


class Classifiers(NamedTuple):
    """Labels of ten classes, votes on each row, and three models' probabilities."""

    labels: np.ndarray
    votes: np.ndarray
    weak: np.ndarray
    middle: np.ndarray
    strong: np.ndarray


def classifiers(folder: Path | None, quick: bool = False) -> Classifiers:
    if folder is None:
        found = simulated_classifiers()
    else:
        found = Classifiers(*(np.load(folder / f"{x}.npy") for x in _FILES))
    return Classifiers(*(x[:1500] for x in found)) if quick else found


def simulated_classifiers(rows: int = 10_000, signal: float = 4.0) -> Classifiers:
    """Each model sees Gaussian evidence through noise of its own, and 50 voters see it plainly."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=rows)
    evidence = signal * np.eye(10)[labels] + rng.standard_normal((rows, 10))

    def posterior(noise: float) -> np.ndarray:
        seen = evidence + noise * rng.standard_normal(evidence.shape)
        return special.softmax(signal * seen / (1 + noise**2), -1)

    votes = rng.multinomial(50, posterior(0.0))
    return Classifiers(labels, votes, *(np.float32(posterior(x)) for x in (0.95, 0.7, 0.45)))


def two_classes(magic: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Ten features a row, and whether it is positive."""
    if magic is None:
        x, y = make_classification(19_000, 10, n_informative=6, weights=[0.35], random_state=0)
        return x, y == 1
    table = np.loadtxt(magic, str, delimiter=",")
    return table[:, :-1].astype(float), table[:, -1] == "g"
