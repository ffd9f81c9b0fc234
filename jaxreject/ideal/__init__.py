"""The ideal distribution Q, which trades expected loss against staying near the data P."""

from jaxreject.ideal._bisect import bisect
from jaxreject.ideal._conversions import (
    cost_from_tau,
    kappa_from_tau,
    matched_tau,
    tau_from_cost,
    tau_from_kappa,
)
from jaxreject.ideal._descend import descend, half_secant
from jaxreject.ideal._divergence import KL, Divergence, alpha_divergence, f_divergence
from jaxreject.ideal._newton import newton
from jaxreject.ideal._objective import objective
from jaxreject.ideal._problem import Solution
from jaxreject.ideal._radius import lam_for_radius
from jaxreject.ideal._ratios import (
    joint_log_ratio,
    joint_normalizer,
    log_ratio,
    marginal_log_ratio,
    marginal_normalizer,
)

__all__ = [
    "KL",
    "Divergence",
    "Solution",
    "alpha_divergence",
    "bisect",
    "cost_from_tau",
    "descend",
    "f_divergence",
    "half_secant",
    "joint_log_ratio",
    "joint_normalizer",
    "kappa_from_tau",
    "lam_for_radius",
    "log_ratio",
    "marginal_log_ratio",
    "marginal_normalizer",
    "matched_tau",
    "newton",
    "objective",
    "tau_from_cost",
    "tau_from_kappa",
]
