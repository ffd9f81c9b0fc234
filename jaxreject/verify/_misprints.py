"""The papers' misprints. Each returns the two sides of the corrected form, then of the printed."""

import numpy as np
from jax import Array

from jaxreject import divergences, ideal, losses, rejectors, scores
from jaxreject.verify._case import Sides

# Two equally likely inputs, with posteriors (1, 0) and (1/2, 1/2), and the loss (0, 1) at both.
_REFERENCE = np.array([[0.0, -np.inf], [0.0, 0.0]])
_LOSS = np.array([[0.0, 1.0], [0.0, 1.0]])


def ratio_direction() -> Sides:
    certain = np.array([[0.0, -np.inf], [-np.inf, 0.0]])
    log_ratio = ideal.marginal_log_ratio(certain, _LOSS, 1.0)
    cost = ideal.cost_from_tau(1.0, 1.0, ideal.marginal_normalizer(certain, _LOSS, 1.0))
    chow = rejectors.chow(certain, _LOSS, cost)
    return (rejectors.density_ratio(log_ratio, 1.0), chow), (log_ratio >= 0, chow)


def entropy_sign() -> Sides:
    even = np.zeros((2, 2))
    risk = scores.marginal(even, losses.relative_log_loss(even, even))
    cascade, entropy = scores.marginal(even, losses.log_loss(even)), scores.entropy(even)
    return (risk, cascade - entropy), (risk, cascade + entropy)


def swapped_thresholds() -> Sides:
    example = _REFERENCE, _LOSS, 1.0
    b, joint_b = ideal.marginal_normalizer(*example), ideal.joint_normalizer(*example)
    matched = ideal.matched_tau(1.2, 1.0, b, joint_b)

    def only_joint(joint_tau: Array | float, tau: Array | float) -> tuple[Array, int]:
        by_joint = rejectors.density_ratio(ideal.joint_log_ratio(*example), joint_tau)
        by_marginal = rejectors.density_ratio(ideal.marginal_log_ratio(*example), tau)
        return (by_joint & ~by_marginal).sum(), 0

    return only_joint(matched, 1.2), only_joint(1.2, matched)


def equality_case() -> Sides:
    certain = np.array([[0.0, -np.inf], [-np.inf, 0.0]])
    marginal, joint = (
        f(certain, _LOSS, 1.0) for f in (ideal.marginal_log_ratio, ideal.joint_log_ratio)
    )
    by_marginal, by_joint = (rejectors.density_ratio(x, 1.0) for x in (marginal, joint))
    agree_on_some = (by_marginal == by_joint).all() & (by_joint.sum() == 1)
    return (marginal, joint), (agree_on_some, 0)


def kappa_sign() -> Sides:
    logits = np.array([[3.0, 0.0], [3.0, 0.0]])
    example = _REFERENCE, losses.relative_log_loss(_REFERENCE, logits), 1.0
    by_ratio = rejectors.density_ratio(ideal.marginal_log_ratio(*example), 1.0)
    kappa = ideal.kappa_from_tau(1.0, 1.0, ideal.marginal_normalizer(*example), joint=False)
    kl = divergences.kl(_REFERENCE, logits)
    return (kl >= kappa, by_ratio), (kl >= -kappa, by_ratio)
