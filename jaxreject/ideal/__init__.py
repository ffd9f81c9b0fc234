"""The ideal distribution Q, which trades expected loss against staying near the data P."""

from jaxreject.ideal._closed_forms import (
    joint_log_ratio,
    joint_normalizer,
    log_ratio,
    marginal_log_ratio,
    marginal_normalizer,
)
from jaxreject.ideal._conversions import (
    cost_from_tau,
    kappa_from_tau,
    matched_tau,
    tau_from_cost,
    tau_from_kappa,
)

__all__ = [
    "cost_from_tau",
    "joint_log_ratio",
    "joint_normalizer",
    "kappa_from_tau",
    "log_ratio",
    "marginal_log_ratio",
    "marginal_normalizer",
    "matched_tau",
    "tau_from_cost",
    "tau_from_kappa",
]
