"""Testing by betting, for certificates and monitors alike. docs/proofs.md gives the proofs.

The claim under test is that some draws' `gains` have a mean of at most 0. A bet b starts with a
wealth of 1, and each draw multiplies that by 1 + b gain. While the claim holds, no factor has a
mean above 1, so by Ville's inequality the wealth ever reaches 1 / level with probability at most
that level. The same goes for the mean wealth of several bets, which is the evidence.

The bets must be chosen without seeing the draws. `xp` is NumPy, or `jax.numpy` for traced values.
"""

from types import ModuleType
from typing import TypeVar

import numpy as np
from jax import Array

from jaxreject._core.aliases import Values

Amount = TypeVar("Amount", float, np.ndarray, Array)


def bet_staking(stake: Amount, worst_loss: Amount) -> Amount:
    """The bet that loses this share of its wealth to a gain of -`worst_loss`.

    A stake below 1 keeps every factor positive, as the inequality needs.
    """
    return stake / worst_loss


def bet_suiting(draws: Amount, spread: Amount, level: Amount, xp: ModuleType = np) -> Amount:
    """The bet that reaches 1 / `level` on the least mean gain, for gains of this spread."""
    bet: Amount = xp.sqrt(2 * log_needed(level, xp) / draws) / spread
    return bet


def log_factors(bets: Values | float, gains: Values, xp: ModuleType = np) -> Values:
    """What each draw adds to each bet's log wealth: [bets, draws], or [draws] for one bet."""
    factors: Values = xp.log1p(xp.multiply.outer(bets, gains))
    return factors


def log_evidence(
    log_wealth: Values, xp: ModuleType = np, is_placed: Values | None = None
) -> Values:
    """The log of the mean wealth of the bets that are placed. The bets are on the last axis."""
    if is_placed is None:
        is_placed = xp.ones(log_wealth.shape[-1], bool)
    log_total: Values = xp.logaddexp.reduce(xp.where(is_placed, log_wealth, -np.inf), -1)
    log_count: Values = xp.log(is_placed.sum().astype(log_wealth.dtype))
    return log_total - log_count


def log_needed(level: Amount, xp: ModuleType = np) -> Amount:
    """The log evidence that refutes the claim, and does so wrongly with at most this chance."""
    needed: Amount = -xp.log(level)
    return needed


def level(delta: Amount, is_longest_seen: Amount, largest_factor: Amount) -> Amount:
    """What a bet's final wealth is tested at, if one cluster can multiply it by so much.

    A length that was taken from the sample costs one cluster's factor: see docs/proofs.md.
    """
    return delta / (1 + is_longest_seen * (largest_factor - 1))
