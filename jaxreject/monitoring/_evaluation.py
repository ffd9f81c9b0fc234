"""From what a policy or a cascade did on new rows to figures, and a verdict on its certificate."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxreject._core.clusters import Clusters
from jaxreject._core.groups import Figures, Groups
from jaxreject._core.outputs import PYTHON, Frontend
from jaxreject.metrics._breakdown import Decided
from jaxreject.monitoring import _claims, _counting
from jaxreject.monitoring._claims import Claim, Sample, Verdict
from jaxreject.monitoring._counting import Arrival, Watch
from jaxreject.monitoring._history import History
from jaxreject.monitoring._ledger import Ledger
from jaxreject.thresholds._thinning import chances

Curve = list[list[float | None]]  # [x values, y values]


class Evaluation(NamedTuple):
    """The result of `evaluate`. Intervals are of 95%, and what the rows cannot tell is None.

    A rejector's `risk` is the mean `loss` among accepted rows; a cascade's is that of all rows, and
    only it has a `price`. `drift` says that the rows are distributed otherwise than at fit, as the
    `drifts` tell. `contradicted` says that they refute the certificate for the fitted `target`, as
    the `contradictions` tell. Each is None if it was not tested. `by_class` is by true class. Given
    labels, `curves` holds a rejector's "risk_coverage" on these rows, as [coverages, risks]; a
    router's holds its "fitted_frontier", as [prices, losses]. `inputs` says what the command took
    each of its inputs to be.

    The certificate is contradicted when the `evidence` against it reaches 100. With a `history`,
    that is over so many `batches`, and stays so. The curve "evidence" has it by batch, or else by
    row. `clusters` is how many there were, or None for independent rows. So many of the `rows`
    were `labelled`, and those in a class's figures are only such.
    """

    rows: int
    coverage: float
    coverage_interval: list[float]
    risk: float | None
    risk_interval: list[float] | None
    price: float | None
    price_interval: list[float] | None
    loss: str
    judged_by: str | None
    target: dict[str, Any]
    drift: bool | None
    drifts: list[str]
    contradicted: bool | None
    contradictions: list[str]
    by_class: dict[str, Figures] | None
    by_group: dict[str, Figures] | None
    inputs: dict[str, Any]
    warnings: list[str]
    curves: dict[str, Curve] | None = None
    clusters: int | None = None
    evidence: float | None = None
    batches: int | None = None
    history: History | None = None
    labelled: int = 0

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {name: value for name, value in self._asdict().items() if name != "history"}


class Outcomes(NamedTuple):
    """What a policy or a cascade did on each row."""

    decided: Decided
    score: np.ndarray  # by which an id that comes again is known to be the same row
    labelled: int
    exposed: np.ndarray  # the rows whose labels could speak against a claim
    loss_name: str
    judged_by: str | None
    classes: Groups | None  # the true ones, under the user's names
    groups: Groups | None
    drifts: list[str] | None  # None if there was nothing to test the rows against
    warnings: list[str]
    curves: dict[str, Curve]
    price: np.ndarray | None = None


class Terms(NamedTuple):
    """What was certified, and the `claims` of it that these rows can test, which may be none."""

    target: dict[str, Any]  # as a saved file has it
    claims: list[Claim]
    groups: Groups | None = None  # in each of which the claims hold too
    tests: int = 1  # that any rows could ever be put to, and which share the level
    per: str | None = None  # what counts equally, if the fitted rows were in clusters
    length: int = 1  # the most rows of a cluster that a certificate per row is for
    rule: Callable[[], object] = dict  # gives what decides as plain data, which owns a history


def evaluation(
    outcomes: Outcomes,
    terms: Terms,
    *,
    max_weight: float | None,
    watch: Watch,
    frontend: Frontend = PYTHON,
) -> Evaluation:
    """It adds the rows to the history, if there is one."""
    decided = outcomes.decided
    watch.check(frontend.worded)
    sample, notes = _sample(decided, terms, max_weight, frontend)
    verdict = batches = None
    if watch.history is not None:
        verdict, batches, more = _monitored(outcomes, terms, sample, watch, frontend)
        notes += more
    elif sample is not None:
        clusters = _claims.counted_as(decided.clusters, terms.per, terms.length)
        verdict = _claims.on_one_file(terms.claims, sample._replace(clusters=clusters))

    curves = dict(outcomes.curves)
    evidence = None
    if verdict is not None and verdict.evidence:
        curves["evidence"] = [verdict.steps, verdict.evidence]
        evidence = verdict.evidence[-1]

    price, price_interval = _mean_price(outcomes)
    overall = decided.overall()
    return Evaluation(
        rows=overall["rows"],
        coverage=overall["coverage"],
        coverage_interval=overall["coverage_interval"] or [],
        risk=overall.get("risk"),
        risk_interval=overall.get("risk_interval"),
        price=price,
        price_interval=price_interval,
        loss=outcomes.loss_name,
        judged_by=outcomes.judged_by,
        target=terms.target,
        drift=None if outcomes.drifts is None else bool(outcomes.drifts),
        drifts=outcomes.drifts or [],
        contradicted=None if verdict is None else bool(verdict.contradictions),
        contradictions=[] if verdict is None else verdict.contradictions,
        by_class=decided.by_class(outcomes.classes),
        by_group=None if outcomes.groups is None else decided.by_group(outcomes.groups),
        inputs={},
        warnings=outcomes.warnings + notes,
        curves=curves,
        clusters=None if decided.clusters is None else decided.clusters.count,
        evidence=evidence,
        batches=batches,
        history=watch.history,
        labelled=outcomes.labelled,
    )


def about_another_loss(cure: str = "the labels or grades that it was fitted with") -> str:
    return f"the certificate is about another loss, so it was not tested; give {cure}"


def _mean_price(outcomes: Outcomes) -> tuple[float | None, list[float] | None]:
    """With its interval."""
    if outcomes.price is None:
        return None, None
    decided, everyone = outcomes.decided, Groups.one(outcomes.price.size)
    means = everyone.means(outcomes.price, True, decided.weights, decided.clusters)
    means = means._replace(binary=False)  # prices of 0 and 1 are still no shares
    return means.listed()[0], means.intervals()[0]


def _sample(
    decided: Decided, terms: Terms, max_weight: float | None, frontend: Frontend
) -> tuple[Sample | None, list[str]]:
    """How the rows count, or None if they can test nothing; with warnings."""
    weights, count = decided.weights, decided.accepted.size
    # A wrong max_weight of the caller's own is an error, whether or not anything is tested.
    chance = None if max_weight is None else chances(weights, max_weight, (count,))
    if not terms.claims:
        return None, []
    if not any(np.any(claim.rows & claim.counted & decided.has_label) for claim in terms.claims):
        return None, ["no row with a known loss was accepted, so nothing was tested"]
    if any(claim.worth(decided.strata) is None for claim in terms.claims):
        return None, [
            "the certificate was not tested, as that needs labels that can stand for the accepted "
            "rows and for the rejected ones"
        ]
    if max_weight is None and weights is not None:
        try:
            chance = chances(weights, terms.target.get("max_weight"), (count,))
        except ValueError:
            warning = frontend.worded(
                "the certificate was not tested, as these weights need `max_weight`: the most that "
                "any row could weigh"
            )
            return None, [warning]
    sample = Sample(
        chance=chance,
        groups=terms.groups,
        clusters=decided.clusters,
        tests=terms.tests,
        strata=decided.strata,
    )
    return sample, _about_longer(decided.clusters, terms)


def _monitored(
    outcomes: Outcomes, terms: Terms, sample: Sample | None, watch: Watch, frontend: Frontend
) -> tuple[Verdict | None, int, list[str]]:
    """The verdict on these rows and the earlier ones, the number of batches, and warnings."""
    assert watch.history is not None
    if "delta" not in terms.target:
        raise ValueError(frontend.worded("`history` needs a certificate to monitor"))
    if sample is not None:
        watch.check_can_count(frontend.worded)
    elif watch.replace is not None:
        raise ValueError("these rows test nothing, so they cannot replace a batch")

    refusal = "`history` monitors another rejector or cascade; give `history` a new one"
    try:
        with watch.history._owned(lambda: [terms.target, terms.rule()], refusal) as ledger:
            warnings = [] if sample is None else _add(ledger, outcomes, terms, sample, watch)
            verdict, batches = _counting.so_far(ledger), ledger.standing().batches
    except ValueError as error:
        raise ValueError(frontend.worded(str(error))) from error
    # An alarm stays on, even through a batch that tests nothing.
    is_tested = sample is not None or bool(verdict.contradictions)
    return verdict if is_tested else None, batches, list(map(frontend.worded, warnings))


def _add(
    ledger: Ledger, outcomes: Outcomes, terms: Terms, sample: Sample, watch: Watch
) -> list[str]:
    decided, length = outcomes.decided, ledger.get("length")
    longest = max(terms.length, length if isinstance(length, int) else 1)
    clusters = _claims.counted_as(decided.clusters, terms.per, longest)
    if clusters is not None and clusters.limit is not None:
        ledger.set("length", clusters.limit)

    rows = Arrival(
        score=outcomes.score,
        loss=terms.claims[0].values,
        labelled=decided.has_label,
        accepted=outcomes.exposed,
        clusters=clusters,
    )
    sample = sample._replace(clusters=clusters)
    test = functools.partial(_claims.on_new_rows, terms.claims, sample, outcomes.exposed)
    return _counting.add(ledger, watch, rows, test, terms.tests)


def _about_longer(clusters: Clusters | None, terms: Terms) -> list[str]:
    if clusters is None or terms.per != "row" or clusters.longest <= terms.length:
        return []
    return [
        f"a cluster has {clusters.longest} rows, but the certificate covers only those of up to "
        f"{terms.length}; its target was tested on all of them"
    ]
