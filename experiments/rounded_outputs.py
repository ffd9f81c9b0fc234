"""KL against Bhattacharyya rejection, with the model stored in float32 and in float16."""

from pathlib import Path

import jax
import jax.numpy as jnp
import running
import sources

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


def main(data: Path | None, quick: bool) -> None:
    labels, votes, probs, _, strong = sources.classifiers(data, quick)
    print("| Reference | Model | KL infinite | KL |", *(f"lam {lam:g} |" for lam in LAMS))
    print("|---" * (4 + len(LAMS)) + "|")
    for name, given in (("votes", votes), ("strong", strong)):
        reference = jr.logits_from_probs(given)
        for dtype in ("float32", "float16"):
            kl, joint, infinite = sweep(
                reference, jr.logits_from_probs(probs.astype(dtype)), labels
            )
            cells = (f"{x:.5f} |" for x in (kl[0], *joint))
            print(f"| {name} | {dtype} | {infinite[0]:.0%} |", *cells)


if __name__ == "__main__":
    main(**vars(running.parser(__doc__, "the CIFAR-10H folder").parse_args()))
