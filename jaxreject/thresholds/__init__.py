"""Choosing a threshold. A row is rejected when `score >= threshold`, or its score is NaN.

`score` and `loss` hold one number a row; rows on several axes are pooled.
"""

from jaxreject.thresholds._audit import audit
from jaxreject.thresholds._certificate import Certificate
from jaxreject.thresholds._certify import certify, rows_needed
from jaxreject.thresholds._empirical import for_cost, for_coverage
from jaxreject.thresholds._soft import soft_for_coverage

__all__ = [
    "Certificate",
    "audit",
    "certify",
    "for_cost",
    "for_coverage",
    "rows_needed",
    "soft_for_coverage",
]
