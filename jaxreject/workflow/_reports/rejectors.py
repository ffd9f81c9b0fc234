"""A fitted rejector in sentences of plain text, for any medium."""

import msgspec
import numpy as np
from msgspec import UNSET

from jaxreject.workflow._reports import words
from jaxreject.workflow._saved.records import RejectorRecord, Target
from jaxreject.workflow._saved.rejector import Rejector

_FOR_EACH = {"group": " in every group", "class": " for every predicted class"}


def summary(rejector: Rejector) -> list[str]:
    """Its inputs, its rule, its figures at fit, its certificate, and what applying it needs."""
    fitted = rejector._record
    lines = [*words.inputs(fitted.inputs), *words.about_truth(fitted.judged_by)]
    lines.append(f"Reject when {_rule(rejector)} (target: {_target(fitted.target)})")
    if rejector.temperature != 1:
        lines.append(f"Temperature {words.four_digits(rejector.temperature)}")
    if fitted.separate_rows:
        lines.append(f"Tuned on {fitted.separate_rows} separate rows")
    lines.append(_acceptance(fitted))
    lines += _with_reference(fitted)
    lines += guarantee(rejector)
    lines.append(f"Applying it needs {_needs(rejector)}")
    return lines


def _rule(rejector: Rejector) -> str:
    score = rejector.policy.name
    if rejector.thresholds:
        kind = "predicted class" if rejector.grouped_by == "class" else "group"
        return f"{score} is past the threshold of the row's {kind}"
    if rejector.score == "confidence":
        # The score is minus the confidence. Subtracting from 0 never prints -0.
        return f"confidence <= {0 - rejector.threshold:.9g}"
    return f"{score} >= {rejector.threshold:.6g}"


def _target(target: Target) -> str:
    settings = msgspec.to_builtins(target)  # only those that were set
    miss_rates = settings.pop("miss_rate", {})
    parts = [f"miss rate of {name} {rate:g}" for name, rate in miss_rates.items()]
    parts += [f"{name.replace('_', ' ')} {value:g}" for name, value in settings.items()]
    return ", ".join(parts)


def _acceptance(fitted: RejectorRecord) -> str:
    rows = "weighted rows" if fitted.weighted else "rows"
    line = f"It accepts {fitted.coverage:.2%} of the {fitted.rows} {rows} that set it"
    if fitted.risk is not None:
        risk = words.amount(fitted.risk, percent=fitted.loss == "zero_one")
        line += f", with {words.loss_words(fitted.loss, fitted.judged_by)} {risk}"
    if fitted.labelled is not UNSET and 0 < fitted.labelled < fitted.rows:
        line += f"; {fitted.labelled} of them have labels"
    return line


def _with_reference(fitted: RejectorRecord) -> list[str]:
    """The figures if the reference answers the rejected rows."""
    lines = []
    has_accuracy = fitted.cascade_accuracy is not UNSET
    if has_accuracy:
        lines.append(
            f"With the rest handed to the reference, {words.accuracy_words(fitted.judged_by)} is "
            f"{fitted.cascade_accuracy:.2%} (model alone {fitted.accuracy:.2%}, "
            f"reference {fitted.reference_accuracy:.2%})"
        )
    accuracy_says_it = has_accuracy and fitted.loss == "zero_one"
    if fitted.cascade_loss is not UNSET and not accuracy_says_it:
        lines.append(f"Together, their mean loss is {words.four_digits(fitted.cascade_loss)}")
    return lines


def _needs(rejector: Rejector) -> str:
    needs = []
    if rejector.features:
        needs.append("the features")
    if rejector.grouped_by == "group":
        needs.append("the groups")
    needs.append("the reference" if rejector.needs_reference else "no reference")
    return " and ".join(needs)


def guarantee(rejector: Rejector) -> list[str]:
    """What its certificate says; nothing if it has none."""
    fitted = rejector._record
    claims = _claims(fitted)
    if fitted.target.delta is None or not np.any(rejector.policy.certificate.feasible):
        return []
    source = "as the weights describe them" if fitted.weighted else "from the same source"
    for_each = _FOR_EACH.get(rejector.grouped_by or "", "")
    length = rejector.policy.certificate.length
    averaged = words.averaged(
        fitted.clusters, fitted.per, fitted.cluster_column, length and int(length)
    )
    lines = [
        f"Certified: on new rows {source}, {' and '.join(claims)}{for_each}{averaged}, with "
        f"{words.confidence(fitted.target.delta)} confidence"
    ]
    if fitted.clusters:
        lines.append(f"That rests on {fitted.clusters} clusters")
    return lines


def _claims(fitted: RejectorRecord) -> list[str]:
    claims = []
    for name, rate in (fitted.target.miss_rate or {}).items():
        share = words.exact(rate, percent=True)
        claims.append(f"at most {share} of class {name} is accepted and wrong")
    if fitted.target.risk is not None:
        loss = words.loss_words(fitted.loss, fitted.judged_by)
        bound = words.exact(fitted.target.risk, percent=fitted.loss == "zero_one")
        claims.append(f"the {loss} among accepted rows is at most {bound}")
    return claims
