"""How often a certificate breaks at its boundary, whatever the order of the rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import running

from jaxreject import policies

RISK, DELTA, POPULATION, GROUPS, COPIES = 0.1, 0.05, 2000, 3, 4
ORDERS = ("shuffled", "by label", "by score")
CASES = (("flat", 100), ("flat", 400), ("tied", 1000))
CHOICES = ("plain", "calibrate", "auto", "both", "groups", "clusters")


def world(name: str) -> tuple[jax.Array, jax.Array]:
    """Logits that all predict class 0, and each row's chance that its label is 1."""
    place = np.linspace(0, 1, POPULATION)
    chance = np.full(POPULATION, RISK + 0.0001)  # so that every certificate is false
    if name == "tied":  # nine large ties, of which the fifth takes the risk just over the target
        place = np.round(8 * place) / 8
        chance = 0.0168 + 0.3 * place
    return jnp.asarray(np.c_[3 - 2 * place, 0 * place]), jnp.asarray(chance)


def options(choice: str, rows: int) -> dict[str, Any]:
    return {
        "plain": {},
        "calibrate": {"calibrate": True},
        "auto": {"score": "auto"},
        "both": {"calibrate": True, "score": "auto"},
        "groups": {"groups": np.arange(GROUPS).repeat(rows)},
        "clusters": {"clusters": np.arange(rows).repeat(COPIES), "per": "cluster"},
    }[choice]


def broken(name: str, rows: int, choice: str, draws: int) -> np.ndarray:
    """The share of the draws, in each of the ORDERS. Each group has so many rows of its own."""
    logits, chance = world(name)
    shape = (GROUPS if choice == "groups" else 1, rows)

    def is_broken(drawn: jax.Array, labels: jax.Array, sorted_by: jax.Array) -> jax.Array:
        order = jnp.argsort(sorted_by)
        drawn, labels = (jnp.take_along_axis(x, order, 1).ravel() for x in (drawn, labels))
        if choice == "clusters":
            drawn, labels = drawn.repeat(COPIES), labels.repeat(COPIES)
        # One key serves every draw, as it does for a user who never changes the seed.
        target = {"key": jax.random.key(0), "risk": RISK, "delta": DELTA}
        policy = policies.fit(logits[drawn], labels, **target, **options(choice, rows))
        score = policy.decide(logits, group=0 if choice == "groups" else None).score
        kept = score < policy.threshold.reshape(-1, 1)
        return (kept @ (chance - RISK) > 0).any()

    def trial(key: jax.Array) -> list[jax.Array]:
        for_rows, for_labels = jax.random.split(key)
        drawn = jax.random.randint(for_rows, shape, 0, POPULATION)
        labels = jax.random.bernoulli(for_labels, chance[drawn]).astype(int)
        orders = jnp.stack([0 * drawn, labels, drawn])
        return list(jax.vmap(is_broken, (None, None, 0))(drawn, labels, orders))

    return running.mean_over_draws(trial, draws)


if __name__ == "__main__":
    quick = running.parser(__doc__).parse_args().quick
    print(running.table(["Scores", "Rows", "Fit", *ORDERS], []))
    for name, rows in CASES[:1] if quick else CASES:
        for choice in CHOICES[:1] if quick else CHOICES:
            found = broken(name, rows, choice, 2 if quick else 5000)
            print(f"| {name} | {rows} | {choice} |", *(f"{x:.4f} |" for x in found), flush=True)
