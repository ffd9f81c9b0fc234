"""Rejecting inputs of unknown classes: a fit with `known`, beside the usual scores."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import running
from matplotlib.figure import Figure
from scipy import special
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from jaxreject import metrics, plots, policies, scores

UNKNOWN, NEIGHBOURS, RISK, DELTA = -1, 5, 0.1, 0.1
TASKS = ("Recurring", "Scattered", "None")
DRAWN = ("Confidence", "Nearest neighbours", "Known, 300 labels", "Told which are unknown")


class Rows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray

    def where(self, is_kept: np.ndarray) -> "Rows":
        return Rows(self.features[is_kept], self.labels[is_kept])


class Task(NamedTuple):
    model: LogisticRegression
    known: Rows
    new: Rows  # labelled as the model numbers its classes
    logits: np.ndarray


def intents(folder: Path | None) -> tuple[Rows, Rows]:
    """The training rows and the test rows. Some of those are out of scope."""
    if folder is not None:
        train, test = (
            Rows(
                np.load(folder / f"{x}_embeddings.npy").astype(np.float32),
                np.load(folder / f"{x}_labels.npy"),
            )
            for x in ("train", "test")
        )
        return train, test
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((20, 24))

    def drawn(labels: np.ndarray) -> Rows:
        around = np.where(labels[:, None] == UNKNOWN, 0, centres[labels])
        return Rows(np.float32(normalize(around + 1.1 * rng.standard_normal(around.shape))), labels)

    return drawn(rng.integers(20, size=1000)), drawn(rng.integers(-4, 20, size=1600).clip(UNKNOWN))


def task(name: str, train: Rows, test: Rows) -> Task:
    if name == "Recurring":  # a quarter of the intents are new to the model
        train = train.where(train.labels % 4 != 3)
    if name != "Scattered":
        test = test.where(test.labels != UNKNOWN)
    model = LogisticRegression(C=20, max_iter=300).fit(*train)
    is_known = np.isin(test.labels, model.classes_)
    labels = np.where(is_known, np.searchsorted(model.classes_, test.labels), UNKNOWN)
    logits = np.float32(model.decision_function(test.features))
    return Task(model, train, Rows(test.features, labels), logits)


def mahalanobis(known: Rows, features: np.ndarray) -> np.ndarray:
    """Lee and others': to the nearest class's mean, under one covariance. No input is perturbed."""
    classes, member = np.unique(known.labels, return_inverse=True)
    means = np.array([known.features[member == x].mean(0) for x in range(classes.size)], np.float64)
    precision = EmpiricalCovariance().fit(known.features - means[member]).precision_
    return np.min([((gap := features - x) @ precision * gap).sum(-1) for x in means], 0)


def kth_distances(known: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sun and others': between rows of length 1. Of the known rows, each left out; and of these."""
    search = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(normalize(known))
    return search.kneighbors()[0][:, -1], search.kneighbors(normalize(features))[0][:, -1]


def residuals(own: Task) -> tuple[np.ndarray, np.ndarray]:
    """The length of a row outside the known rows' main half of the directions, as ViM has it."""
    origin = -np.linalg.pinv(own.model.coef_) @ own.model.intercept_
    known, new = own.known.features - origin, own.new.features - origin
    minor = np.linalg.eigh(known.T @ known)[1][:, : known.shape[1] // 2]
    return np.linalg.norm(known @ minor, axis=-1), np.linalg.norm(new @ minor, axis=-1)


def sirc(logits: np.ndarray, on_known: np.ndarray, on_new: np.ndarray) -> np.ndarray:
    """Xia and Bouganis's: the doubt, raised where a second score is 3 deviations above its mean."""
    log_doubt = special.log_expit(np.asarray(scores.error_log_odds(logits)))
    return log_doubt + np.logaddexp(0, (on_new - on_known.mean()) / on_known.std() - 3)


def without_labels(own: Task) -> dict[str, np.ndarray]:
    confidence = np.asarray(scores.least_confidence(own.logits))
    distances = kth_distances(own.known.features, own.new.features)
    return {
        "Confidence": confidence,
        "Energy": np.asarray(scores.energy(own.logits)),
        "Nearest neighbours": distances[1],
        "Mahalanobis": mahalanobis(own.known, own.new.features),
        "SIRC, with the residual": sirc(own.logits, *residuals(own)),
        "SIRC, with neighbours": sirc(own.logits, *distances),
        "Told which are unknown": confidence + (own.new.labels == UNKNOWN),
    }


def fitted(own: Task, rows: np.ndarray, labels: int, seed: int, **target: float) -> policies.Policy:
    return policies.fit(
        own.logits[rows],
        own.new.labels[rows],
        key=jax.random.key(seed),
        features=own.new.features[rows],
        known=own.known.features,
        other_label=UNKNOWN,
        labelled=np.arange(rows.size) < labels,
        clusters=False,
        **target,
    )


def areas(own: Task, splits: int, figure: Figure | None) -> dict[str, float]:
    """Half of the rows are fitted, and the other half measured. The figure shows the last split."""
    error, plain = own.logits.argmax(-1) != own.new.labels, without_labels(own)
    found = []
    for seed in range(splits):
        fit, held = np.array_split(np.random.default_rng(seed).permutation(error.size), 2)
        each = {name: score[held] for name, score in plain.items()}
        for labels in (60, 300):
            policy = fitted(own, fit, labels, seed, coverage=0.7)
            decision = policy.decide(own.logits[held], features=own.new.features[held])
            each[f"Known, {labels} labels"] = decision.score
        found.append([metrics.aurc(score, error[held]) for score in each.values()])
    if figure is not None:
        axes = plots.risk_coverage({x: each[x] for x in DRAWN}, error[held], ax=figure.subplots())
        axes.set(ylabel="Error among accepted rows", title="A quarter of the intents are unknown")
    return dict(zip(each, np.mean(found, 0), strict=True))


def certificates(own: Task, draws: int, rows: int = 1200) -> np.ndarray:
    """Mean coverage, and the share that broke. Rows are drawn with replacement, half labelled."""
    error, found = own.logits.argmax(-1) != own.new.labels, []
    for seed in range(draws):
        drawn = np.random.default_rng(seed).integers(error.size, size=rows)
        try:
            policy = fitted(own, drawn, rows // 2, seed, risk=RISK, delta=DELTA)
        except policies.UnreachableTarget:
            found.append([0, False])
            continue
        kept = ~policies.apply(policy, own.logits, features=own.new.features).rejected
        found.append([kept.mean(), kept @ (error - RISK) > 0])
    return np.mean(found, 0)


def main(data: Path | None, out: Path, quick: bool) -> None:
    figure = Figure(figsize=(5.4, 3.4), layout="constrained")
    tasks = [task(name, *intents(data)) for name in TASKS[: 1 if quick else None]]
    columns = [areas(x, 1 if quick else 10, figure if x is tasks[0] else None) for x in tasks]
    lines = ([name, *(f"{own[name]:.4f}" for own in columns)] for name in columns[0])
    coverage, broken = certificates(tasks[0], 1 if quick else 200)
    text = running.table(["AURC", *TASKS[: len(tasks)]], lines)
    text += f"\n\nAt a risk of {RISK}, certificates covered {coverage:.3f} and {broken:.3f} broke"
    running.report(out / "unknown_classes", text, figure)


if __name__ == "__main__":
    main(**vars(running.parser(__doc__, "the clinc folder", draws=True).parse_args()))
