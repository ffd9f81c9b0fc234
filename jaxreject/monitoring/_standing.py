"""The evidence against a certificate's claims, batch after batch. docs/proofs.md has the proof."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxreject._core import betting
from jaxreject.monitoring import _monitor

LEVEL = 0.01  # the chance that any true claim is ever contradicted
MOST = 100 * math.log(10)  # evidence is shown up to 1e100


class Gains(NamedTuple):
    """What one batch did to one test."""

    sentence: str  # that says so, if it raises the alarm
    by_bet: list[float]  # the logs of the factors


class Standing(NamedTuple):
    """After so many `batches`. The dicts have an entry for each test, by its name."""

    batches: int = 0
    log_wealth: Mapping[str, list[float]] = {}
    contradictions: Mapping[str, str] = {}

    def after(self, gains: Mapping[str, Gains], tests: int) -> "Standing":
        """One more batch, with which new bets start. So many `tests` share the level."""
        batch = self.batches + 1
        # A test that had no rows yet still holds the stakes of the earlier batches.
        idle = np.full(_monitor.STAKES.size, math.log1p(-1 / batch) if batch > 1 else -np.inf)
        log_wealth, contradictions = {}, dict(self.contradictions)
        for name in sorted({*gains, *self.log_wealth}):
            wealth = _monitor.restarted(np.array(self.log_wealth.get(name, idle)), batch, np)
            if name in gains:
                wealth += gains[name].by_bet
                if _monitor.log_evidence(wealth, batch, np) >= betting.log_needed(LEVEL / tests):
                    contradictions.setdefault(name, f"in batch {batch}, {gains[name].sentence}")
            log_wealth[name] = wealth.tolist()
        return Standing(batches=batch, log_wealth=log_wealth, contradictions=contradictions)

    def evidence(self, tests: int) -> float:
        """The strongest against any claim."""
        wealth = np.reshape(list(self.log_wealth.values()), (-1, _monitor.STAKES.size))
        strongest = _monitor.log_evidence(wealth, self.batches, np).max(initial=-MOST)
        return shown(float(strongest), tests)

    def check(self) -> None:
        """As it was read."""
        wealth = np.array(list(self.log_wealth.values()), float)
        if wealth.size != len(wealth) * _monitor.STAKES.size or not np.isfinite(wealth).all():
            raise ValueError("each of its tests needs a finite wealth for each bet")


def shown(log_evidence: float, tests: int) -> float:
    """On the scale on which the alarm is at 1 / LEVEL."""
    return math.exp(np.clip(log_evidence - math.log(tests), -MOST, MOST))
