"""Certificates under shift, by group and on a miss rate; unequal costs; and monitoring."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import running
import sources

import jaxreject as jr
from jaxreject import workflow

DELTA, POPULATION = 0.1, 3000
COSTS = np.array([[0, 5], [50, 0]])  # a false alarm and a miss, where a review costs 1


certify = jax.jit(jr.thresholds.certify)


def simulated(kind: str, draws: int, rows: int = 6000) -> np.ndarray:
    """The share of broken certificates, and mean coverage, where the true errors are known."""
    doubt, group = jnp.linspace(0, 1, POPULATION), np.arange(POPULATION) % 5
    wrong = (0.02 + 0.3 * doubt) * (1 + (group == 0))  # the chance that the label is 1
    weights = jnp.where(group == 0, 4.0, 1.0)
    own_group = np.arange(rows) % 5  # groups cannot be traced, so each has a fifth of the rows

    def trial(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        for_rows, for_labels, for_fit = jax.random.split(key, 3)
        drawn = jax.random.randint(for_rows, (rows,), 0, POPULATION)
        if kind == "groups":
            drawn = drawn // 5 * 5 + own_group
        labels = jax.random.bernoulli(for_labels, wrong[drawn]).astype(int)
        target = {
            "shift": {"risk": 0.15, "weights": weights[drawn], "max_weight": 4},
            "groups": {"risk": 0.15, "groups": own_group},
            "miss rate": {"miss_rate": {1: 0.15}},
        }[kind]
        log = {"score": doubt[drawn], "prediction": 0 * labels}
        policy = jr.policies.fit(log, labels, key=for_fit, delta=DELTA, **target)
        kept = ~policy.decide(doubt, group=group if kind == "groups" else None).rejected
        excess = {
            "shift": weights * kept @ (wrong - 0.15),
            "groups": (kept * (wrong - 0.15)).reshape(-1, 5).sum(0),
            "miss rate": wrong @ (kept - 0.15),
        }[kind]
        return (excess > 0).any(), kept.mean()

    return running.mean_over_draws(trial, draws)


def certificates(_: Path | None, draws: int) -> None:
    print("| Certificate | Broken | Coverage |\n|---|---|---|")
    for kind in ("shift", "groups", "miss rate"):
        print(f"| {kind} |", *(f"{x:.3f} |" for x in simulated(kind, 25 * draws)))


def shift(folder: Path | None, draws: int, rows: int = 5000, risk: float = 0.04) -> None:
    """In the target, classes 2, 3 and 5 are four times as common."""
    labels, _, probs, _, _ = sources.classifiers(folder and folder / "cifar10h")
    logits, error = jr.logits_from_probs(probs), probs.argmax(-1) != labels
    score, x = np.asarray(jr.scores.least_confidence(logits)), probs.astype(np.float32)
    true = np.where(np.isin(labels, (2, 3, 5)), 4.0, 1.0)
    found: dict[str, list] = {"None": [], "True": [], "Estimated": []}
    for seed in range(draws):
        rng, key = np.random.default_rng(seed), jax.random.key(seed)
        labelled, source = rng.integers(labels.size, size=(2, rows))
        target = rng.choice(labels.size, rows, p=true / true.sum())
        estimate = jr.ratio.fit(x[target], x[source], key=key)
        most = float(estimate.ratio(x[source]).max())  # from other rows than those that certify
        estimated = np.minimum(estimate.ratio(x[labelled]), most)
        for name, weights, top in (
            ("None", None, None),
            ("True", true[labelled], 4),
            ("Estimated", estimated, most),
        ):
            sample = score[labelled], error[labelled]
            cut = certify(*sample, risk, DELTA, key=key, weights=weights, max_weight=top)
            kept = true * (score < cut.threshold)
            area = jr.metrics.aurc(*sample, weights=weights)
            found[name].append([area, kept.sum() / true.sum(), kept @ error > risk * kept.sum()])
    print(f"The target's own AURC is {jr.metrics.aurc(score, error, weights=true):.4f}.\n")
    print("| Weights | Estimated AURC | Coverage | Broken |\n|---|---|---|---|")
    for name, values in found.items():
        area, coverage, broken = np.mean(values, 0)
        print(f"| {name} | {area:.4f} | {coverage:.3f} | {broken:.3f} |")


def held_out_costs(x: np.ndarray, positive: np.ndarray, seed: int) -> list[float]:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rng, found = np.random.default_rng(seed), []
    few = rng.permutation(np.flatnonzero(positive))[: round((~positive).sum() * 0.03 / 0.97)]
    train, tune, test = np.array_split(rng.permutation(np.r_[few, np.flatnonzero(~positive)]), 3)
    y = positive.astype(int)
    for model in (
        make_pipeline(StandardScaler(), LogisticRegression()),
        HistGradientBoostingClassifier(random_state=0),
    ):
        probs = model.fit(x[train], y[train]).predict_proba(x)
        rejector = workflow.fit(probs[tune], y[tune], costs=COSTS, cost=1)
        prediction, _, rejected = workflow.apply(rejector, probs[test])[:3]
        expected = probs[test] @ COSTS
        for said, reviewed in (
            (expected.argmin(-1), expected.min(-1) >= 1),
            (prediction, rejected),
        ):
            found.append(np.where(reviewed, 1, COSTS[y[test], said]).mean())
    return found


def costs(folder: Path | None, draws: int) -> None:
    x, positive = sources.two_classes(folder and folder / "magic/magic.csv")
    found = np.mean(
        [held_out_costs(x, positive, seed) for seed in range(min(draws, 10))], 0
    ).reshape(2, 2)
    print("| Model | Chow's rule | Fitted rejector |\n|---|---|---|")
    for name, (chow, own) in zip(("Logistic regression", "Boosted trees"), found, strict=True):
        print(f"| {name} | {chow:.3f} | {own:.3f} |")


def logs(folder: Path | None) -> list[dict[str, np.ndarray]]:
    """One model's answers at home and abroad: amazon's on yelp and imdb, or on weaker evidence."""
    if folder is None:
        worlds = [sources.simulated_classifiers(signal=x) for x in (4.0, 3.0)]
        answers = [(x.weak.max(-1), x.weak.argmax(-1), x.labels) for x in worlds]
    else:
        paths = (folder / f"priced/{x}.csv" for x in ("yelp", "imdb"))
        tables = [np.genfromtxt(x, delimiter=",", names=True) for x in paths]
        answers = [(x["amazon_confidence"], x["amazon_prediction"], x["label"]) for x in tables]
    return [{"confidence": x, "prediction": said, "correct": said == y} for x, said, y in answers]


def monitoring(folder: Path | None, draws: int) -> None:
    (home, abroad), alarms = logs(folder), []
    for seed in range(draws):
        order = np.random.default_rng(seed).permutation(home["correct"].size)
        one, other = ({role: x[rows] for role, x in home.items()} for rows in np.split(order, 2))
        found = workflow.evaluate(workflow.fit(one, risk=0.05), other)
        alarms.append([found.drift, found.contradicted])
    print("False alarms of drift and of contradiction:", np.sum(alarms, 0), f"of {draws}")
    found = workflow.evaluate(workflow.fit(home, risk=0.05), abroad)
    print("On other data:", *found.drifts, *found.contradictions, sep="\n- ")


TABLES = {x.__name__: x for x in (certificates, shift, costs, monitoring)}

if __name__ == "__main__":
    parser = running.parser(__doc__, "the folder of cifar10h/, magic/ and priced/")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    for name in arguments.tables:
        TABLES[name](arguments.data, 1 if arguments.quick else arguments.draws)
        print(flush=True)
