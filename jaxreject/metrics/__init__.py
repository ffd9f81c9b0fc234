"""How well a score or a set of decisions rejects.

Every argument holds one number a row and all have one shape; rows on several axes are pooled.
Rows are accepted from the lowest score up, NaN last. Ties are averaged over their orders, so
no result depends on the order of the rows.

With `weights`, every share and mean is of the total weight, and tied rows share theirs evenly. A
row of weight 0 is absent, whatever it holds. In a curve it repeats the point of full coverage.
"""

from jaxreject.metrics._bootstrap import bootstrap
from jaxreject.metrics._detection import failure_auroc
from jaxreject.metrics._intervals import Interval
from jaxreject.metrics._risks import (
    DeferralCurve,
    RiskCoverage,
    augrc,
    aurc,
    deferral_curve,
    excess_aurc,
    rejection_risk,
    risk_coverage,
    selective_risk,
    soft_selective_risk,
)
from jaxreject.metrics._soft import soft_aurc, soft_deferral_risk

__all__ = [
    "DeferralCurve",
    "Interval",
    "RiskCoverage",
    "augrc",
    "aurc",
    "bootstrap",
    "deferral_curve",
    "excess_aurc",
    "failure_auroc",
    "rejection_risk",
    "risk_coverage",
    "selective_risk",
    "soft_aurc",
    "soft_deferral_risk",
    "soft_selective_risk",
]
