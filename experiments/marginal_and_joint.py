"""Marginal (KL) against joint (Bhattacharyya) rejection on CIFAR-10H, in float32 and float16."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxreject as jr

LAMS = (1.1, 2.0, 5.0, 20.0, 1000.0)


@jax.jit
def sweep(reference: jax.Array, logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, ...]:
    """For each lam: the AURC of KL and of Bhattacharyya, and the share of infinite KL."""
    error = jr.losses.at_labels(jr.losses.zero_one(logits), labels)

    def at(lam: jax.Array) -> tuple[jax.Array, ...]:
        kl, joint = jr.scores.kl_and_bhattacharyya(reference, logits, lam)
        return jr.metrics.aurc(kl, error), jr.metrics.aurc(joint, error), jnp.isinf(kl).mean()

    return jax.vmap(at)(jnp.array(LAMS))


def main(folder: Path) -> None:
    labels, probs = np.load(folder / "labels.npy"), np.load(folder / "weak_probs.npy")
    print("| Reference | Model | KL infinite | KL |", *(f"lam {lam:g} |" for lam in LAMS))
    print("|---" * (4 + len(LAMS)) + "|")
    for name in ("human_counts", "densenet_probs"):
        reference = jr.logits_from_probs(np.load(folder / f"{name}.npy"))
        for dtype in ("float32", "float16"):
            kl, joint, infinite = sweep(
                reference, jr.logits_from_probs(probs.astype(dtype)), labels
            )
            cells = (f"{x:.5f} |" for x in (kl[0], *joint))
            print(f"| {name} | {dtype} | {infinite[0]:.0%} |", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the CIFAR-10H files; see docs/experiments.md")
    main(parser.parse_args().folder)
