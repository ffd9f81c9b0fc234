"""How often the certificate of `workflow.fit` breaks, whatever the order of the file's rows."""

from typing import Any

import numpy as np
import running

from jaxreject import workflow

RISK, DELTA, POPULATION = 0.1, 0.05, 2000
ORDERS = ("shuffled", "by label", "by score")
CASES = (("flat", 100), ("flat", 400), ("tied", 400), ("tied", 3000))
CHOICES = {
    "plain": {},
    "calibrate": {"calibrate": True},
    "auto": {"score": "auto"},
    "both": {"calibrate": True, "score": "auto"},
}


def world(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Logits that all predict class 0, and each row's chance that its label is 1."""
    place = np.linspace(0, 1, POPULATION)
    if name == "flat":  # just over the target everywhere, so that every certificate is false
        return np.c_[3 - 2 * place, 0 * place], np.full(POPULATION, RISK + 0.001)
    place = np.round(8 * place) / 8  # nine large ties
    return np.c_[3 - 2 * place, 0 * place], 0.03 + 0.3 * place


def broken(name: str, rows: int, order: str, draws: int, **choices: Any) -> float:
    (logits, chance), count = world(name), 0
    for seed in range(draws):
        rng = np.random.default_rng([seed, rows])
        drawn = rng.integers(POPULATION, size=rows)
        labels = (rng.random(rows) < chance[drawn]).astype(int)
        key = {"shuffled": np.zeros(rows), "by label": labels, "by score": drawn}[order]
        at = np.argsort(key, kind="stable")
        try:
            rejector = workflow.fit(
                logits[drawn[at]], labels[at], risk=RISK, delta=DELTA, kind="logits", **choices
            )
        except workflow.UnreachableTarget:
            continue
        count += chance[~np.asarray(rejector.decide(logits)[2])].mean() > RISK
    return count / draws


if __name__ == "__main__":
    parser = running.parser(__doc__)
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    draws = 1 if arguments.quick else arguments.draws
    print("| Scores | Rows | Order |", *(f"{x} |" for x in CHOICES), "\n" + "|---" * 7 + "|")
    for name, rows in CASES[:1] if arguments.quick else CASES:
        for order in ORDERS:
            found = (broken(name, rows, order, draws, **x) for x in CHOICES.values())
            print(f"| {name} | {rows} | {order} |", *(f"{x:.3f} |" for x in found), flush=True)
