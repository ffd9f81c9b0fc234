"""Looking for a counterexample to an inequality of the user's."""

import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxreject._core import checks
from jaxreject.verify._claim import ROUNDING, Claim, Point, Range, Statement, on_host
from jaxreject.verify._descent import lowest_points
from jaxreject.verify._domains import Domain
from jaxreject.verify._shrinking import shrunk


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Search:
    """The result of `search`. `margin` is the statement's least value on `domain` at `lam`.

    `params` has the value there of each further parameter. The other four fields can be unpacked.
    If it is not `refuted`, they are the closest case that was met. That is no proof: the statement
    may fail on larger domains, at other values of lam, or in a region that was missed.
    """

    refuted: bool
    domain: Domain
    lam: float
    margin: float
    params: dict[str, float]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.refuted, self.domain, self.lam, self.margin))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]


def search(
    statement: Statement,
    *,
    key: Array,
    inputs: int = 4,
    classes: int = 3,
    lams: Range = (0.1, 1000.0),
    params: Mapping[str, Range] | None = None,
) -> Search:
    """Look for a domain and a lam at which a statement that should be at least 0 is negative.

    It descends on the statement's least value from 512 starts at once, in float64. They include
    exact zeros, inputs of weight 0, near-equal distributions, and probabilities down to 1e-26. A
    value counts only if it is below -1e-11, and keeps three digits when the case is nudged and when
    every operation is given other rounding errors. So ties, rounding, overflow and saturated values
    refute nothing. The counterexample is then cut to few inputs and classes, and to round numbers.

    Args:
        statement: A JAX function of a `Domain`, whose logs are normalised, and lam. It gives an
            array that should be at least 0 everywhere. NaN says that it does not apply.
        key: A JAX random key.
        inputs: The most that a domain has.
        classes: The most that it has.
        lams: The least and the greatest lam to try.
        params: The least and the greatest value of each further parameter, by name. The statement
            gets each by keyword.

    Returns:
        The `Search`. Its domain is in float64, so try it under `jax.enable_x64`.

    Examples:
        >>> from jaxreject import divergences
        >>> def conjecture(domain, lam):  # that KL is never above 1
        ...     return 1 - divergences.kl(domain.reference, domain.logits)
        >>> result = search(conjecture, key=jax.random.key(0))
        >>> print(result.refuted, result.domain.logits.shape)
        True (1, 2)
    """
    inputs = checks.count("inputs", inputs)
    classes = checks.count("classes", classes)
    if len(lams) != 2 or not 0 < lams[0] <= lams[1] < math.inf:
        raise ValueError(f"lams must be two positive numbers, the least first, not {lams}")
    ranges = {name: _checked_range(name, ends) for name, ends in (params or {}).items()}
    _check_arguments(statement, list(ranges))
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))

    with jax.enable_x64(True):
        claim = Claim(statement, lams, ranges, rng)
        points, margins = lowest_points(claim, rng, inputs, classes)
        if np.isnan(margins).all():
            raise ValueError(
                "the statement is NaN on every case that was tried; fix it, or change lams"
            )
        failure = _first_failure(claim, points, margins)
        if failure is None:
            # What is far below 0 here is an artefact of rounding, and no close case.
            point = _one_of(points, int(np.argsort(np.abs(margins))[0]))
        else:
            point = shrunk(claim, failure)
        domain, lam = claim.case(point)
        return Search(
            refuted=failure is not None,
            domain=on_host(domain),
            lam=float(lam),
            margin=claim.compiled_margin(point),
            params={name: float(x) for name, x in claim.parameters(point).items()},
        )


def _checked_range(name: str, ends: Range) -> Range:
    if np.shape(ends) != (2,) or not -math.inf < ends[0] <= ends[1] < math.inf:
        raise ValueError(
            f"params[{name!r}] must be two finite numbers, the least first, not {ends}"
        )
    return float(ends[0]), float(ends[1])


def _check_arguments(statement: Statement, names: list[str]) -> None:
    if "lam" in names:
        raise ValueError("lam is searched already; give its range as lams, and not in params")
    try:
        inspect.signature(statement).bind("domain", "lam", **dict.fromkeys(names))
    except TypeError as error:
        wanted = ", ".join(["domain", "lam", *names])
        raise ValueError(f"statement must be a function of ({wanted}): {error}") from None


def _first_failure(claim: Claim, points: Point, margins: np.ndarray) -> Point | None:
    """The first that is confirmed, from the margin nearest to -1 outwards.

    Finite failures say more than infinite ones, and large ones may be only large rounding.
    """
    failing = np.flatnonzero(margins < -ROUNDING)
    orders_of_magnitude = np.abs(np.log(-margins[failing]))
    for index in failing[np.argsort(orders_of_magnitude, kind="stable")]:
        point = _one_of(points, index)
        if claim.fails(point):
            return point
    return None


def _one_of(points: Point, index: int) -> Point:
    return Point(*(leaf[index] for leaf in points))
