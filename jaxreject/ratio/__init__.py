"""Density ratios from samples, through Menon and Ong's link to class probabilities.

The ratio is r = p / q, with the numerator sample drawn from p and the denominator from q.
"""

from jaxreject.ratio._fit import Estimate, fit
from jaxreject.ratio._from_weight import from_weight
from jaxreject.ratio._kernels import KernelEstimate, kliep, ulsif
from jaxreject.ratio._linear import LinearEstimate, linear_lsif
from jaxreject.ratio._link import bregman, from_probability, ratio_regret, regret, to_probability
from jaxreject.ratio._losses import (
    EXPONENTIAL,
    KLIEP,
    LOGISTIC,
    LSIF,
    SQUARE,
    ProperLoss,
    p_classification,
    power,
)
from jaxreject.ratio._neighbours import NeighbourEstimate, neighbours
from jaxreject.ratio._objective import objective

__all__ = [
    "EXPONENTIAL",
    "KLIEP",
    "LOGISTIC",
    "LSIF",
    "SQUARE",
    "Estimate",
    "KernelEstimate",
    "LinearEstimate",
    "NeighbourEstimate",
    "ProperLoss",
    "bregman",
    "fit",
    "from_probability",
    "from_weight",
    "kliep",
    "linear_lsif",
    "neighbours",
    "objective",
    "p_classification",
    "power",
    "ratio_regret",
    "regret",
    "to_probability",
    "ulsif",
]
