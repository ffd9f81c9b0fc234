"""Labels on only some rows, and how each labelled row stands for those that have none."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxreject._core import checks, ordering, sums
from jaxreject._core.aliases import Selection
from jaxreject._core.clusters import Clusters, totals_by
from jaxreject._core.logs import Values

_LEVEL = 1e-5  # the chance that one test refuses labels that did fall as was said
_TOO_MANY = 6  # standard errors
_SIGNS = "as their outputs, groups, weights or clusters show"


class Labelling(NamedTuple):
    """Without a `chance` for each row, they all had the same."""

    labelled: Values
    chance: Values | None = None

    def at(self, rows: Selection) -> "Labelling":
        return Labelling(self.labelled[rows], None if self.chance is None else self.chance[rows])

    @property
    def may_have_any(self) -> bool:
        return not checks.is_readable(self.labelled) or bool(self.labelled.any())

    @property
    def chances(self) -> Values:
        """Up to a common factor."""
        return np.ones(self.labelled.shape) if self.chance is None else self.chance

    @property
    def inverse(self) -> Values:
        """How many rows each one stands for, up to that factor; 0 if it has no label."""
        xp = checks.namespace(self)
        return xp.where(self.labelled, 1 / xp.where(self.labelled, self.chances, 1), 0)

    def weighing(self, weights: Values | None) -> Values:
        """The weights by which the labelled rows describe them all."""
        return self.inverse if weights is None else weights * self.inverse

    def splits(self, clusters: Clusters) -> Values:
        """Whether the rows of some cluster differ in how much they stand for."""
        xp = checks.namespace(self, clusters.present)
        present = (
            np.ones(self.labelled.shape, bool) if clusters.present is None else clusters.present
        )
        total = totals_by(clusters.member, xp.where(present, self.inverse, 0), clusters.sizes.size)
        mean = (total / xp.maximum(clusters.sizes, 1))[clusters.member]
        return xp.any(present & (abs(self.inverse - mean) > 1e-3 * mean))


def checked(
    labelled: ArrayLike | None,
    chance: ArrayLike | None,
    shape: tuple[int, ...],
    flat: Callable[[str, Values], Values],
    absent: Values | bool = False,
) -> Labelling | None:
    """None if every row was sure to get its label. Wrong traced values make a chance NaN.

    `flat` lays out an array of that `shape` as the rows are, where some may be `absent`.
    """
    if labelled is None:
        if chance is not None:
            raise ValueError("label_chance goes with labelled; give both, for all the rows")
        return None
    marks = flat("labelled", checks.as_floats(labelled))
    xp = checks.namespace(marks, chance, absent)
    is_mask = (marks == 0) | (marks == 1) | absent
    marks = checks.where(is_mask, marks, lambda: "labelled must be true or false for each row")
    if chance is None:
        is_whole = xp is np and bool(marks.all())
        broken = None if xp is np else xp.where(is_mask, 1.0, np.nan)
        return None if is_whole else Labelling(labelled=marks == 1, chance=broken)

    chances = checks.as_floats(chance)
    if not chances.ndim:
        chances = xp.broadcast_to(chances, shape)
    chances = xp.where(absent, 1, flat("label_chance", chances))
    is_chance = is_mask & (chances <= 1) & xp.where(marks == 1, chances > 0, chances >= 0)
    chances = checks.where(is_chance, chances, lambda: _not_a_chance(chances[~is_chance][0]))
    if xp is np and marks.all() and (chances == 1).all():
        return None
    return Labelling(labelled=marks == 1, chance=chances)


def _not_a_chance(wrong: float) -> str:
    return (
        "each row's chance of a label must be from 0 to 1, whether or not it got one, and above 0 "
        f"if it did; but one is {wrong:g}"
    )


def is_refuted(
    labelling: Labelling, columns: Sequence[Values | None], among: Values, clusters: Clusters | None
) -> Values:
    """Whether the labels `among` these rows cannot have fallen by their chances.

    The `columns` have what is known of every row, such as its score and its weight. Labels may
    still be on their way, so fewer than the chances expect are no sign, as long as all rows lack
    them alike.
    """
    rows = _Draws.of_rows(labelling, among & (labelling.chances > 0))
    alike = _rows_a_draw(labelling.labelled, rows.among, clusters)
    signs = [_is_unlike(column, rows, alike) for column in columns if column is not None]
    if clusters is not None:
        # A few large clusters weigh much among rows, and many small ones among clusters.
        sizes = 1.0 * clusters.sizes
        signs.append(_is_unlike(sizes[clusters.member], rows, alike))
        signs.append(_is_unlike(sizes, rows.by_cluster(clusters), alike=1.0))
    xp = checks.namespace(signs)
    return xp.any(xp.stack(signs))


def has_too_many(labelling: Labelling, among: Values, clusters: Clusters | None) -> Values:
    """Labels for their chances, as when the rows without one were left out."""
    xp = checks.namespace(labelling, among)
    labelled = labelling.labelled & among
    chance = xp.where(among, labelling.chances, 0)
    alike = _rows_a_draw(labelled, among, clusters)
    variance = (chance * (1 - chance) * alike).sum() + 1
    largest_draw = xp.where(labelled, alike, 1).max()
    return labelled.sum() > chance.sum() + _TOO_MANY * (xp.sqrt(variance) + largest_draw - 1)


def refusal(labelling: Labelling, whose: str) -> str:
    """For `is_refuted`, with options between backticks."""
    if labelling.chance is None:
        return (
            f"the labels did not fall at random among {whose}, {_SIGNS}; give "
            "`label_chance`, each row's chance of getting a label"
        )
    return (
        f"the labels did not fall by their chances among {whose}, {_SIGNS}; correct "
        "`label_chance`, or leave out the days whose labels are still coming"
    )


TOO_MANY = (
    "far more rows have labels than `label_chance` allows; give the rows without labels too, or "
    "correct the chances"
)


def _rows_a_draw(labelled: Values, among: Values, clusters: Clusters | None) -> Values | float:
    """For each row, how many get their labels by its luck, since clusters may be labelled whole."""
    if clusters is None:
        return 1.0
    xp = checks.namespace(labelled, among)
    rows, labels = (
        totals_by(clusters.member, 1.0 * x, clusters.sizes.size) for x in (among, labelled & among)
    )
    # The share of a labelled row's fellows that have labels too. With none to go by, it is 1.
    fellows = (labels * (rows - 1)).sum()
    together = xp.where(fellows > 0, (labels * (labels - 1)).sum() / xp.maximum(fellows, 1), 1)
    return (1 + xp.maximum(rows - 1, 0) * together)[clusters.member]


class _Draws(NamedTuple):
    """Rows or clusters, and the luck by which they got their labels."""

    among: Values  # those that are tested
    stands_for: Values  # 0 without a label
    variance: Values  # of that, over its mean's square; for a cluster, the most that it can be

    @classmethod
    def of_rows(cls, labelling: Labelling, among: Values) -> "_Draws":
        xp = checks.namespace(labelling, among)
        inverse = xp.where(among, labelling.inverse, 0)
        # The chances are scaled to the number of labels that have come.
        chance = xp.where(among, labelling.chances, 0)
        arrived = xp.maximum((inverse > 0).sum(), 1) / xp.where(among.any(), chance.sum(), 1)
        rate = xp.where(among, xp.minimum(chance * arrived, 1), 1)
        return cls(among=among, stands_for=inverse, variance=1 / rate - 1)

    def by_cluster(self, clusters: Clusters) -> "_Draws":
        """A mean varies no more than its rows do, even if they are labelled all or none."""
        xp = checks.namespace(self)
        count, stands_for, variance = (
            totals_by(clusters.member, 1.0 * values, clusters.sizes.size) for values in self
        )
        rows = xp.maximum(count, 1)
        return _Draws(among=count > 0, stands_for=stands_for / rows, variance=variance / rows)


def _is_unlike(values: Values, draws: _Draws, alike: Values | float) -> Values:
    """Kolmogorov and Smirnov's test of the weighted labelled draws against all of them."""
    xp = checks.namespace(values, draws)
    among, inverse = draws.among, draws.stands_for
    count = xp.maximum(among.sum(), 1)
    weight = inverse / xp.where(inverse.any(), inverse.sum(), 1)
    row_variance = alike * draws.variance / count / count

    values = xp.where(values < np.inf, values, np.inf)
    order = ordering.by(values)
    share = sums.running((among / count)[order])[1:]
    gap = abs(sums.running(weight[order])[1:] - share)
    below = sums.running(row_variance[order])[1:]
    variance = below * (1 - share) ** 2 + (below[-1] - below) * share**2
    ends_tie = values[order] != xp.roll(values[order], -1)

    # One heavy draw is always allowed for, since its part is far from normal.
    allowed = xp.sqrt(2 * math.log(2 / _LEVEL) * variance.max()) + (weight * alike).max()
    return xp.any(ends_tie & (gap > allowed)) & xp.any(inverse > 0)


class Strata(NamedTuple):
    """The labels of decided rows, on the host.

    Accepted and rejected rows are labelled by different people at different times, so each side's
    labelled rows stand for that side, however many have come.
    """

    labelling: Labelling
    accepted: np.ndarray

    def worth(self, counted: np.ndarray | bool) -> np.ndarray | None:
        """Each row's weight, as a share of the most that any `counted` one could have had.

        It is None if a side with such rows has no labels that can stand for all of it.
        """
        inverse, chances = self.labelling.inverse, self.labelling.chances
        weight, most = np.zeros(inverse.size), 0.0
        for side in (self.accepted, ~self.accepted):
            if not (side & counted).any():
                continue
            least = chances[side].min()
            if least == 0 or not inverse[side].any():
                return None
            scale = side.sum() / inverse[side].sum()
            weight[side] = scale * inverse[side]
            most = max(most, scale / least)
        return np.minimum(weight / most, 1) if most else weight

    def worth_within(self, drawn: np.ndarray) -> np.ndarray | None:
        """The same, where labels stand for the `drawn` rows alone and fell at random among them."""
        own = Strata(Labelling(self.labelling.labelled[drawn]), self.accepted[drawn]).worth(True)
        if own is None:
            return None
        worth = np.zeros(drawn.size)
        worth[drawn] = own
        return worth

    def without(self, rows: np.ndarray) -> "Strata":
        """As if these had no label."""
        labelled = self.labelling.labelled & ~rows
        return self._replace(labelling=self.labelling._replace(labelled=labelled))


class Stratified(NamedTuple):
    strata: Strata | None
    fault: str | None = None  # why the accepted rows' labels are of no use
    warnings: Sequence[str] = ()


def stratified(
    labelling: Labelling | None,
    accepted: np.ndarray,
    columns: Sequence[np.ndarray | None],
    clusters: Clusters | None,
) -> Stratified:
    """Without the labels of a side that they cannot stand for. Options are between backticks."""
    if labelling is None:
        return Stratified(strata=None)
    strata, every = Strata(labelling, accepted), np.ones(accepted.size, bool)
    fault = None
    if has_too_many(labelling, every, clusters):
        fault = TOO_MANY
    elif (labelling.chances[accepted] == 0).any():
        fault = "some accepted rows had no chance of a label, so their risk cannot be known"
    elif is_refuted(labelling, columns, accepted, clusters):
        fault = refusal(labelling, "the accepted rows")
    if fault is not None:
        return Stratified(strata=strata.without(every), fault=fault)
    if is_refuted(labelling, columns, ~accepted, clusters):
        warning = f"the figures by class are left out: {refusal(labelling, 'the rejected rows')}"
        return Stratified(strata=strata.without(~accepted), warnings=[warning])
    return Stratified(strata=strata)
