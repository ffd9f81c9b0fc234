"""An evaluation on new rows in sentences of plain text, for any medium."""

from jaxreject.monitoring import Evaluation
from jaxreject.workflow._reports import words

_SHOWN = 10  # contradictions


def summary(result: Evaluation) -> list[str]:
    coverage = words.with_interval(result.coverage, result.coverage_interval, percent=True)
    rows = words.counted(result.rows, result.clusters)
    if 0 < result.labelled < result.rows:
        rows += f", of which {result.labelled} have labels"
    lines = [
        f"{rows}, with 95% intervals",
        f"Coverage: {coverage}",
    ]
    if result.risk is not None:
        loss = words.capitalised(words.loss_words(result.loss, result.judged_by))
        rows = "among accepted rows" if result.price is None else "over all rows"
        risk = words.with_interval(result.risk, result.risk_interval, result.loss == "zero_one")
        lines.append(f"{loss} {rows}: {risk}")
    if result.price is not None:
        price = words.with_interval(result.price, result.price_interval, percent=False)
        lines.append(f"Price a row: {price}")
    return lines


def recommendation(result: Evaluation, kind: str) -> str:
    """`kind` is "rejector" or "cascade"."""
    if result.contradicted:
        return f"Fit this {kind} again: these rows contradict its certificate."
    if result.drift:
        return f"Fit this {kind} again, or keep watching it: these rows differ from those at fit."
    if result.drift is None:
        return f"Drift was not tested, so judge this {kind} by the figures below."
    if result.risk is None:
        return f"No drift was found, but these rows cannot show this {kind}'s risk."
    if result.contradicted is False:
        return f"Keep this {kind}: no drift was found, and its certificate is not contradicted."
    return f"No drift was found: keep this {kind} if the figures below meet your needs."


def verdict(result: Evaluation) -> list[str]:
    """What was found on drift, and then on the certificate."""
    lines = [f"Drifted: {drift}" for drift in result.drifts]
    if result.drift is None:
        lines.append("Drift was not tested.")
    elif not result.drifts:
        lines.append("No drift was found in the outputs.")
    lines += [f"Contradicted: {claim}" for claim in result.contradictions[:_SHOWN]]
    return [*lines, *_evidence(result), *_without_contradiction(result)]


def _evidence(result: Evaluation) -> list[str]:
    lines = []
    if result.evidence is not None:
        when = f" after batch {result.batches}" if result.batches else ""
        lines.append(
            f"Evidence against the certificate{when}: {result.evidence:.3g}; the alarm is at 100."
        )
    if result.contradicted and result.batches:
        lines.append("The alarm stays on even if the evidence falls. Refit, with a new --state.")
    return lines


def _without_contradiction(result: Evaluation) -> list[str]:
    """Not tested is not passed, so it says which of the two it was."""
    if not result.labelled and (result.judged_by is None or result.risk is None):
        return ["Without labels the risk is unknown, and can change with no drift to see."]
    if result.contradicted:
        return []
    if not _has_certificate(result):
        return ["There is no certificate to test."]
    if result.contradicted is None:
        return ["The certificate was not tested on these rows."]
    return ["These rows do not contradict the certificate."]


def _has_certificate(result: Evaluation) -> bool:
    return "delta" in result.target
