"""The words and the spellings of numbers that all the reports share."""

import decimal
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import UnsetType

_LOSSES = {
    "log_loss": "log-loss",
    "brier": "Brier loss",
    "logged": "loss",
    "own": "loss",
    "costs": "cost",
}


def loss_words(loss: str, judged_by: str | None) -> str:
    """What the loss is called. That of 0 or 1 is an error, or without labels a disagreement."""
    if loss not in _LOSSES:
        return "disagreement" if judged_by == "reference" else "error"
    if judged_by == "reference":
        return f"{_LOSSES[loss]} against the reference"
    return _LOSSES[loss]


def mean_loss_words(loss: str) -> str:
    return f"mean {_LOSSES.get(loss, 'loss')}"


def accuracy_words(judged_by: str | None) -> str:
    return "agreement" if judged_by == "reference" else "accuracy"


def about_truth(judged_by: str | None) -> list[str]:
    """A line on what stands in for the labels, if there are none."""
    if judged_by == "reference":
        return ["No labels: the loss is disagreement with the reference, which may itself be wrong"]
    if judged_by is None:
        return ["No labels: the loss is unknown"]
    return []


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters as they are."""
    return text[:1].upper() + text[1:]


def inputs(read: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """A line for each input, on how it was read."""
    lines = []
    for role, found in read.items():
        line = f"read as {found['kind']}"
        if found["name"] != role:
            line = f"{found['name']}, {line}"
        if found["notes"]:
            line += f" ({found['notes']})"
        lines.append(f"{capitalised(role)}: {line}")
    return lines


def counted(rows: int, clusters: int | UnsetType | None) -> str:
    if not clusters:
        return f"{rows} rows"
    if clusters == 1:
        return f"{rows} rows in 1 cluster"
    return f"{rows} rows in {clusters} clusters"


def averaged(
    clusters: int | UnsetType | None,
    per: str | UnsetType | None,
    column: str | UnsetType | None,
    length: int | None,
) -> str:
    """A clause on which average a certificate bounds; empty for independent rows."""
    if not clusters:
        return ""
    if per == "row":
        unit = f"each {column}" if column else "clusters"
        return f", averaged over rows, for {unit} of up to {length} rows"
    return f", averaged so that each {column or 'cluster'} counts equally, however many rows it has"


def four_digits(value: float) -> str:
    """With its trailing zeros, but no bare decimal point."""
    return f"{value:#.4g}".removesuffix(".")


def amount(value: float, percent: bool) -> str:
    return f"{value:.2%}" if percent else four_digits(value)


def with_interval(value: float | None, interval: Sequence[float] | None, percent: bool) -> str:
    """Empty if there is no value."""
    if value is None:
        return ""
    if not interval:
        return amount(value, percent)
    low, high = interval
    return f"{amount(value, percent)} [{amount(low, percent)}, {amount(high, percent)}]"


def exact(bound: float, percent: bool) -> str:
    """In exact decimals, since rounding could promise more than was certified."""
    digits = decimal.Decimal(repr(bound))
    return _exact_percent(digits) if percent else f"{digits:f}"


def confidence(delta: float) -> str:
    with decimal.localcontext(prec=400):  # enough for the smallest float
        return _exact_percent(1 - decimal.Decimal(repr(delta)))


def _exact_percent(share: decimal.Decimal) -> str:
    return f"{(share * 100).normalize():f}%"
