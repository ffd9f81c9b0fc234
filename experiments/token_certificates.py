"""Certifying distilgpt2's next tokens by paragraph, and by token as if those were independent."""

from pathlib import Path

import jax
import jax.numpy as jnp
import language
import numpy as np
import running

import jaxreject as jr

DELTA, DRAWS = 0.1, 200
CASES = ((300, 0.3), (300, 0.5), (1000, 0.3), (1000, 0.5))


def trial(
    score: jax.Array,
    error: jax.Array,
    mask: jax.Array,
    size: int,
    risk: float,
    clusters: bool | None,
    draws: int,
) -> np.ndarray:
    """The mean coverage, and the share of the draws that broke."""

    def one_draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Drawing with replacement makes these paragraphs the population, so true risks are known.
        for_rows, for_fit = jax.random.split(key)
        own = jax.random.randint(for_rows, (size,), 0, len(score))
        options = {"key": for_fit, "weights": mask[own], "clusters": clusters}
        certificate = jr.thresholds.certify(score[own], error[own], risk, DELTA, **options)
        kept = mask & (score < certificate.threshold)
        return kept.sum() / mask.sum(), (kept & error).sum() > risk * kept.sum()

    return running.mean_over_draws(one_draw, draws)


def main(text: Path | None, limit: int, quick: bool) -> None:
    parts = [
        (
            np.asarray(jr.scores.least_confidence(x["model"])),
            x["model"].argmax(-1) != x["labels"],
            x["labels"] != language.IGNORED,
        )
        for x in language.outputs(language.paragraphs(text, 24 if quick else limit, 24), False)
    ]
    score, error, mask = map(jnp.concatenate, zip(*parts, strict=True))
    print(f"{len(score)} paragraphs, {mask.sum()} tokens, {error[mask].mean():.1%} of them wrong\n")
    rows = []
    for size, risk in CASES:
        found = (
            trial(score, error, mask, size, risk, x, 2 if quick else DRAWS) for x in (None, False)
        )
        rows.append([str(size), str(risk), *(f"{x:.3f}" for x in np.concatenate([*found]))])
    figures = [f"{x}, by {y}" for y in ("paragraph", "token") for x in ("Coverage", "Broken")]
    print(running.table(["Paragraphs", "Risk", *figures], rows))


if __name__ == "__main__":
    main(**vars(language.parser(__doc__, 900).parse_args()))
