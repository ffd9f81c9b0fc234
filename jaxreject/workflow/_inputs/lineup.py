"""All inputs side by side in one order of rows, and how much each row counts."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxreject._core import checks, clusters, spelling, weighting
from jaxreject._core.groups import MOST_GROUPS, Groups
from jaxreject.workflow._inputs import alignment, classes, logs
from jaxreject.workflow._inputs.source import Source, Sources
from jaxreject.workflow._inputs.spec import is_model


class Lineup(NamedTuple):
    sources: Sources
    anchor: Source  # the one that sets the rows
    classes: Source | None  # the distribution whose classes number the answers, or a stand-in
    covered: dict[str, np.ndarray]  # the rows that an input has, if it need not have them all
    weights: np.ndarray | None
    labelled: np.ndarray | None = None  # if some rows have no label or grade

    def label_chance(self, keep: np.ndarray) -> np.ndarray | None:
        source = self.sources.get("label_chance")
        if source is None:
            return None
        source.check_one_a_row(self.anchor)
        if not source.is_real:
            raise ValueError(f"{source.name} must hold numbers, not {source.dtype}")
        chance = source.whole().ravel().astype(np.float64)
        labelled = True if self.labelled is None else self.labelled
        fits = ~keep | ((chance <= 1) & np.where(labelled, chance > 0, chance >= 0))
        wanted = "from 0 to 1 whether or not the row got a label, and above 0 if it did"
        checks.each_row("the chance of a label", chance, fits, wanted, source.place)
        return chance[keep]

    def keep(self, not_ignored: np.ndarray) -> np.ndarray:
        """Those of these rows that weigh anything."""
        keep = not_ignored if self.weights is None else not_ignored & (self.weights > 0)
        if not keep.any():
            raise ValueError("every row has weight 0 or the ignored label")
        return keep

    def groups(self, keep: np.ndarray) -> Groups | None:
        source = self.sources.get("groups")
        if source is None:
            return None
        source.check_one_a_row(self.anchor)
        groups = spelling.groups_by_text(source.whole().ravel())
        if len(groups.names) > MOST_GROUPS:
            raise ValueError(
                f"{source.name} has {len(groups.names)} groups, past the limit of {MOST_GROUPS}; "
                "is it the right column?"
            )
        return groups.at(keep)

    def clusters(self, kept: np.ndarray) -> clusters.Clusters | None:
        """Those that were given; or else the rows of one id; or else the first of several axes."""
        if "clusters" in self.sources:
            given = self.sources["clusters"]
            return _clusters_by(_given_clusters(given, self.anchor, kept), kept, given.title)
        for name, source in self.sources.items():
            # A stage that holds only some rows was filled with copies of one, which are no cluster.
            is_complete = source.rows == self.anchor.rows and np.all(self.covered.get(name, True))
            if is_complete and source.ids is not None and _repeat(source.ids):
                return _clusters_by(_by_id(source.ids), kept, source.id_title or "id")
        return clusters.of(None, self.anchor.leading, kept)


def _clusters_by(member: np.ndarray, kept: np.ndarray, title: str) -> clusters.Clusters | None:
    found = clusters.of(member, member.shape, kept)
    return None if found is None else found._replace(column=title or None)


def line_up(
    sources: Sources, known: Source | None, align: str | None, partial: bool = False
) -> Lineup:
    """`known` has the classes, if any input does. A `partial` model may hold only some rows."""
    labels = sources.get("labels")
    if known and labels and labels.titles and labels.width > 1:  # one-hot, under a header
        sources = sources | {"labels": classes.arranged(labels, (), None, classes.Owner.of(known))}

    _check_every_chance(sources, align)
    sources = alignment.with_blank_labels(sources, align)
    if partial:
        anchor, sources, covered = alignment.spread(sources, align)
    else:
        anchor, sources = alignment.in_one_order(sources, align)
        covered = {}
    if known:
        known = dataclasses.replace(known, shape=(*anchor.leading, known.width))
    if "features" in sources:
        sources = sources | {"features": _features(sources["features"], anchor)}

    weights = None
    if "weights" in sources:
        weights = _weights(sources["weights"], anchor)
        # A row of weight 0 is absent, so its answers must draw no refusal.
        answering = [name for name, source in sources.items() if name == "labels" or source.log]
        sources = sources | {name: sources[name].filled(weights > 0) for name in answering}
    return Lineup(sources=sources, anchor=anchor, classes=known, covered=covered, weights=weights)


def _check_every_chance(sources: Sources, align: str | None) -> None:
    """Leaving out the rows that have no chance beside them would leave only the labelled ones."""
    chance = sources.get("label_chance")
    if chance is None or chance.ids is None or align == "shared":
        return
    model = max((x for name, x in sources.items() if is_model(name)), key=lambda x: x.rows)
    if chance.rows < model.rows:
        raise ValueError(
            f"{chance.name} has {chance.rows} of the {model.rows} rows of {model.name}; give every "
            "row's chance of a label, whether or not it got one"
        )


def _features(source: Source, anchor: Source) -> Source:
    if source.width > 1 and source.shape == anchor.leading:  # just one for each row
        source = logs.from_column(source, "score")
    if source.rows != anchor.rows or not source.is_real:
        raise ValueError(
            f"{source.name} holds {source.dtype} of shape {source.shape}; features must be "
            f"numbers, [rows, width], for the {anchor.rows} rows of {anchor.name}"
        )
    return source


def _weights(source: Source, anchor: Source) -> np.ndarray:
    source.check_one_a_row(anchor)
    if not source.is_real:
        raise ValueError(f"{source.name} must hold numbers, not {source.dtype}")
    return weighting.on_host(source.whole().ravel(), source.name, source.place)


def _given_clusters(source: Source, anchor: Source, kept: np.ndarray) -> np.ndarray:
    """A number for each row. The source may instead name one for each place on the first axes."""
    if source.shape != anchor.leading[: len(source.shape)]:
        source.check_one_a_row(anchor)
    member = spelling.groups_by_text(source.whole().ravel()).member
    rows_each = anchor.rows // member.size
    places = kept // rows_each
    blank = member[places] < 0
    if blank.any():
        raise ValueError(f"{source.place(places[blank.argmax()])}: the row has no cluster")
    return member.repeat(rows_each)


def _repeat(ids: np.ndarray) -> bool:
    return bool(len(set(ids) - {""}) < np.count_nonzero(ids))


def _by_id(ids: np.ndarray) -> np.ndarray:
    """A number for each row. A blank is no id, so its row stands alone."""
    alone = -1 - np.arange(ids.size)
    return np.where(ids == "", alone, spelling.written(ids)[1])
