"""Held-out accuracy of a CIFAR-10 cascade that defers 30% of its inputs, over ten splits."""

import argparse
from pathlib import Path

import jax
import numpy as np

import jaxreject as jr

LAM, DEFERRED = 2.0, 0.3


def accuracies(weak: np.ndarray, expert: np.ndarray, labels: np.ndarray, seed: int) -> list[float]:
    logits, reference = jr.logits_from_probs(weak), jr.logits_from_probs(expert)
    error, expert_error = weak.argmax(-1) != labels, expert.argmax(-1) != labels
    train, test = np.array_split(np.random.default_rng(seed).permutation(labels.size), 2)
    x, key = jr.deferral.features(logits), jax.random.key(seed)
    learned = (
        jr.deferral.fit_to_reference(x[train], reference[train], logits[train], LAM, key=key),
        jr.deferral.fit_to_expert(x[train], error[train], expert_error[train], LAM, key=key),
    )
    scores = [jr.scores.least_confidence(logits[test]), *(r.score(x[test]) for r in learned)]
    curves = (jr.metrics.deferral_curve(s, error[test], expert_error[test]) for s in scores)
    return [100 * (1 - curve.risk[round(DEFERRED * test.size)]) for curve in curves]


def main(folder: Path) -> None:
    weak, dense, labels = (
        np.load(folder / f"{x}.npy") for x in ("weak_probs", "densenet_probs", "labels")
    )
    guesses = np.random.default_rng(0).dirichlet(np.ones(10), labels.size)
    experts = {"densenet": dense, "specialist": np.where(labels[:, None] < 5, dense, guesses)}
    print("| Expert | Confidence | To the reference | To the expert |\n|---|---|---|---|")
    for name, expert in experts.items():
        found = np.array([accuracies(weak, expert, labels, seed) for seed in range(10)])
        print(f"| {name} |", *(f"{x.mean():.2f} ± {x.std(ddof=1):.2f} |" for x in found.T))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the CIFAR-10H files; see docs/experiments.md")
    main(parser.parse_args().folder)
