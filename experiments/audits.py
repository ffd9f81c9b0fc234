"""Labels on only some rows: choosing which to label, checking by an audit, and late labels."""

import argparse
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import running
import sources

import jaxreject as jr
from jaxreject import monitoring, policies, thresholds, workflow

DELTA, BUDGETS, AUDITED = 0.05, (300, 1000), 0.05
POPULATION = 2000
DOUBT = np.linspace(0, 1, POPULATION)
WRONG = 0.02 + 0.4 * DOUBT**2  # each level's chance that the label is 1; the model always says 0


def pools(folder: Path | None) -> list[tuple[str, np.ndarray, np.ndarray, float]]:
    """Each with its scores, its errors and a target."""
    weak = sources.classifiers(folder and folder / "cifar10h")
    found = {"cifar10h": (1 - weak.weak.max(-1), weak.weak.argmax(-1) != weak.labels, (0.05, 0.02))}
    if folder is not None:
        logits, labels = (
            np.load(folder / f"cifar100/{x}.npy") for x in ("resnet20_logits", "labels")
        )
        score = np.asarray(jr.scores.least_confidence(logits))
        found["cifar100"] = score, logits.argmax(-1) != labels, (0.1, 0.05)
        probs, labels = (np.load(folder / f"imdb/{x}.npy") for x in ("probs", "labels"))
        found["reviews"] = 1 - probs.max(-1), probs.argmax(-1) != labels, (0.05, 0.02)
    return [(name, s, e, risk) for name, (s, e, risks) in found.items() for risk in risks]


def thresholds_on_the_way(
    score: np.ndarray, error: np.ndarray, risk: float, seed: int, budget: int, count: int = 10
) -> np.ndarray:
    """After 0, `count`, ... labels, up to the budget."""
    loss, key, found = np.full(score.size, np.nan), jax.random.key(seed), []
    for _ in range(budget // count + 1):
        certificate, wanted = thresholds.audit(score, loss, risk, DELTA, key=key, count=count)
        loss[wanted] = error[wanted]
        found.append(certificate.threshold)
    return np.array(found)


def choosing(folder: Path | None, draws: int) -> None:
    """Pools are drawn with replacement, so true risks are known."""
    lines = []
    for name, score, error, risk in pools(folder):
        results = []
        for seed in range(draws):
            pool = np.random.default_rng(seed).integers(score.size, size=10_000)
            path = thresholds_on_the_way(score[pool], error[pool], risk, seed, max(BUDGETS), 20)
            at_random = [
                thresholds.certify(score[pool[:x]], error[pool[:x]], risk, DELTA).threshold
                for x in BUDGETS
            ]
            cuts = [*(path[x // 20] for x in BUDGETS), *at_random]
            is_broken = any((error - risk) @ (score < cut) > 0 for cut in set(path))
            results.append([*((score < cut).mean() for cut in cuts), is_broken])
        lines.append((f"{name} at {risk}", np.mean(results, 0)))
    lines.append(("Mean", np.mean([figures for _, figures in lines], 0)))
    header = [f"{x}, {y}" for x in ("Audit", "Random") for y in BUDGETS]
    cells = ([name, *(f"{x:.3f}" for x in figures)] for name, figures in lines)
    print(running.table(["Pool", *header, "Ever broken"], cells))


def audit_ever_breaks(draws: int) -> float:
    """With the risk just above the target everywhere, and a user who stops at the first success."""
    broken = 0
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        score, error = np.sort(rng.random(3000)), rng.random(3000) < 0.1001
        # Labels count only as they would have been asked for, so this is the whole path at once.
        broken += thresholds.audit(score, error, 0.1, DELTA, key=jax.random.key(0))[0].feasible
    return broken / draws


class Day(NamedTuple):
    log: dict[str, np.ndarray]
    labels: np.ndarray
    labelled: np.ndarray
    chance: np.ndarray


def day(rng: np.random.Generator, rows: int, threshold: float = np.inf) -> Day:
    """People label every rejected row, and audit the others."""
    level = rng.integers(POPULATION, size=rows)
    chance = np.where(DOUBT[level] < threshold, AUDITED, 1)
    log = {"score": DOUBT[level], "prediction": np.zeros(rows, int)}
    return Day(log, 1 * (rng.random(rows) < WRONG[level]), rng.random(rows) < chance, chance)


def true_figures(threshold: float) -> tuple[float, float]:
    """The risk, and the miss rate of class 1."""
    missed = WRONG[threshold > DOUBT]
    return missed.mean(), missed.sum() / WRONG.sum()


def at_its_boundary(target: str) -> policies.Policy:
    """A policy whose certificate is true, but only just."""
    given = day(np.random.default_rng(0), 20_000)
    content = policies.fit(given.log, given.labels, key=jax.random.key(0), risk=0.1).to_dict()
    risk, miss_rate = true_figures(content["threshold"])
    claim = {"risk": risk} if target == "risk" else {"miss_rate": {"1": miss_rate}}
    content["fitted"] |= {"target": claim | {"delta": DELTA}, "missed": {"1": 1}}
    return policies.Policy.from_dict(content)


def is_refit_broken(
    log: dict[str, np.ndarray],
    labels: np.ndarray,
    labelled: np.ndarray,
    chance: np.ndarray,
    seed: int,
) -> bool:
    marks = {"labelled": labelled, "label_chance": chance}
    try:
        refit = policies.fit(log, labels, key=jax.random.key(seed), risk=0.1, **marks)
    except policies.UnreachableTarget:
        return False
    return bool(true_figures(float(refit.threshold))[0] > 0.1)


def checking(draws: int, with_chances: bool, rows: int = 10_000) -> dict[str, float]:
    """Shares of the draws, for one day's check and a refit on that day."""
    policy, on_misses = at_its_boundary("risk"), at_its_boundary("miss rate")
    risk, miss_rate = true_figures(float(policy.threshold))
    found = []
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        log, labels, labelled, chance = day(rng, rows, float(policy.threshold))
        marks = {"labelled": labelled, "label_chance": chance if with_chances else None}
        result = policies.evaluate(policy, log, labels, **marks)
        low, high = result.by_class["1"]["miss_rate_interval"]
        found.append(
            {
                "Coverage is exact": result.coverage == (chance < 1).mean(),
                "The risk is in its interval": np.digitize(risk, result.risk_interval) == 1,
                "The miss rate is in its interval": low <= miss_rate <= high,
                "False drift": result.drift,
                "False alarm on the risk": result.contradicted,
                "False alarm on a miss rate": policies.evaluate(
                    on_misses, log, labels, **marks
                ).contradicted,
                "A refit is broken": is_refit_broken(log, labels, labelled, chance, seed),
            }
        )
    return {name: float(np.mean([own[name] for own in found])) for name in found[0]}


def falsely_alarmed_by_late_labels(target: str, draws: int, days: int = 30) -> float:
    """Each day the last seven are sent again. An audit's label is up to five days late."""
    policy, alarms, rows = at_its_boundary(target), 0, 1000
    ids = np.arange(days * rows)
    for seed in range(draws):
        rng, history = np.random.default_rng(seed), monitoring.History()
        log, labels, labelled, chance = day(rng, ids.size, float(policy.threshold))
        arrival = ids // rows + np.where(chance < 1, rng.integers(6, size=ids.size), 0)
        for today in range(days):
            sent = slice(max(today - 6, 0) * rows, (today + 1) * rows)
            result = policies.evaluate(
                policy,
                {role: values[sent] for role, values in log.items()},
                labels[sent],
                labelled=(labelled & (arrival <= today))[sent],
                history=history,
                ids=ids[sent],
            )
        alarms += bool(result.contradicted)
    return alarms / draws


def router_contradicted(worse: float, draws: int, requests: int = 10_000) -> float:
    """From its own log, with labels on the audited requests. The small model errs so much more."""

    def world(rng: np.random.Generator, rows: int, worse: float) -> list[np.ndarray]:
        sure, truth = rng.random(rows), rng.integers(2, size=rows)
        small = truth ^ (rng.random(rows) < 0.3 * (1 - sure) + worse)
        return [sure, small, truth ^ (rng.random(rows) < 0.03), truth]

    sure, small, large, truth = world(np.random.default_rng(0), 20_000, 0)
    stages = [("small", 1, {"confidence": sure, "prediction": small}), ("large", 10, large)]
    router = workflow.cascade(stages, truth, within=0.02).with_audit(AUDITED, seed=0)

    # Serving is the slow part, so each draw takes its requests from one large log.
    sure, small, large, truth = world(np.random.default_rng(1), 10 * requests, worse)
    models = {
        "small": lambda i: {"confidence": sure[i], "prediction": small[i]},
        "large": lambda i: large[i],
    }
    log = [router.run(models, i).record for i in range(truth.size)]
    found = 0
    for seed in range(draws):
        drawn = np.random.default_rng(seed).integers(truth.size, size=requests)
        labels = [truth[i] if log[i]["audited"] else None for i in drawn]
        found += bool(workflow.evaluate(router, [log[i] for i in drawn], labels).contradicted)
    return found / draws


def in_use(draws: int) -> None:
    told, counted = (checking(draws, with_chances) for with_chances in (True, False))
    cells = ([name, f"{told[name]:.3f}", f"{counted[name]:.3f}"] for name in told)
    print(running.table(["Share of the draws", "With chances", "Without"], cells))
    print(f"\nAn audit at its boundary ever broke in {audit_ever_breaks(25 * draws):.3f}")
    for target in ("risk", "miss rate"):
        share = falsely_alarmed_by_late_labels(target, draws, 30 if draws > 1 else 3)
        print(f"Late labels raised a false alarm on the {target} in {share:.3f}")
    for worse in (0, 0.15, 0.3):
        share = router_contradicted(worse, draws, 10_000 if draws > 1 else 200)
        print(f"A router whose small model errs {worse} more was contradicted in {share:.3f}")


def main(arguments: argparse.Namespace) -> None:
    draws = 1 if arguments.quick else 200
    choosing(arguments.data, draws)
    print(flush=True)
    in_use(draws)


if __name__ == "__main__":
    main(running.parser(__doc__, "the folder of cifar10h/, cifar100/ and imdb/").parse_args())
