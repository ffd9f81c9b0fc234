"""The papers' statements as runnable checks, on discretised domains."""

from jaxreject.verify._domains import Domain, gaussian_mixture
from jaxreject.verify._run import NAMES, Check, Report, run

__all__ = ["NAMES", "Check", "Domain", "Report", "gaussian_mixture", "run"]
