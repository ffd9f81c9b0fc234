"""What a fitted cascade says of new rows, in one form however it was fitted."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxreject.cascades import _choice, _watching
from jaxreject.cascades._blanks import Failures
from jaxreject.cascades._cascade import Cascade
from jaxreject.cascades._certify import Certificate
from jaxreject.cascades._choice import Choice
from jaxreject.cascades._judging import Standard
from jaxreject.cascades._watching import Watch
from jaxreject.monitoring import _evaluation


class Promise(NamedTuple):
    """What a `Choice`, a `Certificate` or a bare `Cascade` says of new rows."""

    watch: Watch
    terms: _evaluation.Terms  # with no claims yet
    standard: Standard
    failures: Failures
    certified: bool = False
    baseline: int | None = None
    curves: Mapping[str, _evaluation.Curve] = {}


def of(fitted: Certificate | Choice | Cascade) -> Promise:
    if isinstance(fitted, Choice):
        return _of_choice(fitted)
    if isinstance(fitted, Certificate):
        return _of_certificate(fitted)
    if not isinstance(fitted, Cascade):
        raise ValueError("fitted must be a Certificate, a Choice or a Cascade")
    count = len(fitted.fallback)
    return Promise(
        watch=Watch(cascade=fitted, names=_watching.numbered_names(count)),
        terms=_evaluation.Terms(target={}, claims=[]),
        standard=Standard(logged=[False] * count),
        failures=Failures(share=[0.0] * count, rows=0),
    )


def _of_choice(choice: Choice) -> Promise:
    curves = {}
    if choice.frontier.price.size:
        curves["fitted_frontier"] = [choice.frontier.price.tolist(), choice.frontier.loss.tolist()]
    return Promise(
        watch=_choice.watch_of(choice),
        terms=_terms(choice, choice.target),
        certified=choice.certified,
        baseline=choice.baseline,
        standard=Standard(
            logged=choice.logged,
            agrees_with=choice.baseline if choice.judged_by == "baseline" else None,
            abstains=choice.abstains,
        ),
        failures=Failures(share=[x["failed"] for x in choice.stages.values()], rows=choice.rows),
        curves=curves,
    )


def _of_certificate(certificate: Certificate) -> Promise:
    cascade = certificate.cascade
    bounded = "risk" if certificate.baseline is None else "within"
    target = {bounded: certificate.within, "delta": certificate.delta}
    if cascade.worst_loss != 1:
        target["max_loss"] = cascade.worst_loss
    watch = Watch(
        cascade=cascade,
        names=_watching.numbered_names(len(cascade.fallback)),
        profile=certificate.profile,
        watched=certificate.watched,
        measured_rows=certificate.rows,
        clusters=certificate.clusters,
    )
    return Promise(
        watch=watch,
        terms=_terms(certificate, target),
        certified=certificate.feasible,
        baseline=certificate.baseline,
        standard=Standard(logged=certificate.logged),
        failures=Failures(share=certificate.failed, rows=certificate.rows),
    )


def _terms(fitted: Certificate | Choice, target: dict[str, float]) -> _evaluation.Terms:
    per = None if fitted.clusters is None else fitted.per
    return _evaluation.Terms(
        target=target,
        claims=[],
        per=per,
        length=fitted.length,
        rule=fitted.cascade.to_dict,
    )
