"""Reading one model's outputs as they were fitted, from a whole file or from one reply."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxreject._core import checks, outputs
from jaxreject._core.chunks import LazyRows, Picked, positions
from jaxreject._core.outputs import Outputs, Place
from jaxreject._core.probabilities import as_logits, with_doubt
from jaxreject.workflow._frontend import COMMANDS
from jaxreject.workflow._inputs import classes, kinds, listings, logs, names
from jaxreject.workflow._inputs.kinds import Judgement, Summary
from jaxreject.workflow._inputs.source import SUM_SLACK, Source
from jaxreject.workflow._inputs.spec import (
    LOG,
    ReadOptions,
    Spec,
    kind_flag,
    listed,
    purpose,
    told_kind,
)

_SUMS = {"probabilities": 1, "percentages": 100}


def logits_of(
    values: np.ndarray, kind: str, *, column_class: int, has_doubt: bool, name: str, place: Place
) -> np.ndarray:
    """Values of this kind as logits. A row that is out of range is refused, or if traced is NaN."""
    if has_doubt:
        values = with_doubt(values, kind)
    try:
        logits, is_wrong = as_logits(values, kind, column_class)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    if checks.is_readable(is_wrong) and np.count_nonzero(is_wrong):
        raise ValueError(f"{place(int(is_wrong.argmax()))}: a value is out of range for {kind}")
    return logits


def _with_blanks_as_zero(values: np.ndarray, kind: str) -> np.ndarray:
    """A blank has probability 0 where the row's other cells leave it none."""
    if kind not in (*_SUMS, "log-probabilities"):
        return values
    is_blank = np.isnan(values)
    if not is_blank.any():
        return values
    if kind in _SUMS:
        shares, zero = values / _SUMS[kind], 0.0
    else:
        shares, zero = np.exp(np.minimum(values, 1)), -np.inf
    total = np.nansum(shares, -1, keepdims=True)
    is_full = (total >= 1 - listings.NOTHING) & (total <= 1 + SUM_SLACK)
    return np.where(is_blank & is_full, zero, values)


class ModelReader:
    """For the input of one name. It holds nothing of any rows, so threads may share it."""

    def __init__(self, spec: Spec, name: str, options: ReadOptions) -> None:
        self.spec = spec
        self.name = name
        self.fitted = spec.expected(name)
        self.told_kind = told_kind(name, options)
        self.told_classes = listed(options.get("classes"))
        self.label_base = options.get("label_base")
        self.is_top_few = name in spec.reading.top_few
        self.owner = classes.Owner(
            name=spec.owner,
            titles=tuple(self.fitted.titles or ()),
            column_class=self.fitted.column_class,
            lone_title=spec.reading.lone_titles.get(name, ""),
            is_paired=self.fitted.columns == 2,
        )

    def in_fitted_order(self, source: Source) -> Source:
        """A model or a stage, which must be of the form that was fitted."""
        if self.fitted.kind == LOG:
            self._check_log(source)
            return source
        if source.log:
            raise ValueError(
                f"{source.name} is a prediction log, but {self.spec.owner} was fitted on "
                f"{self.fitted.kind} for every class; give those, or fit again on the log"
            )
        source = self._widened(self.as_named(source, self.told_classes))
        if not self._is_in_order(source):
            self._check_lone_title(source)
            source = classes.arranged(source, self.told_classes, self.label_base, self.owner)
        self._check_shape(source)
        return self.made_whole(source)

    def made_whole(self, source: Source) -> Source:
        """Rows that list only their top classes must score as they did with all of them."""
        if not source.listing or not self.spec.is_closed(self.name):
            return source
        return listings.with_last_class(source)

    def as_named(self, source: Source, told: classes.Titles) -> Source:
        """With the names that the fit gave to its columns, unless others are `told` now.

        A listing of the top few is cut down to the classes.
        """
        source = listings.as_kind(source, self.told_kind)
        if source.listing and (source.listing.are_tokens or not self.spec.is_closed(self.name)):
            listings.check_not_top_one(source)
        aliases = self.spec.reading.aliases.get(self.name, {})
        is_repeated = tuple(told) == tuple(aliases.values())
        if not told or (is_repeated and set(source.titles or ()) <= aliases.keys()):
            source = classes.renamed(source, aliases)
        wanted = self.told_classes or self.spec.class_names
        if source.listing and self.is_top_few and wanted:
            return listings.over(source, wanted)
        return source

    def _check_log(self, source: Source) -> None:
        role = self.fitted.score_role
        if role and role not in source.roles:
            raise ValueError(
                f"{self.spec.owner} was fitted on a {role}, which {source.name} does not give; "
                f"name it as FILE:{role}=COLUMN"
            )

    def _widened(self, source: Source) -> Source:
        """A batch in which every call failed shows no classes, but one column of NaN."""
        count = self.spec.classes or 0
        if source.width > 1 or count <= 2 or not source.is_real:
            return source
        if not np.isnan(source.whole().astype(float)).all():
            return source
        return dataclasses.replace(
            source,
            shape=(source.rows, count),
            take=lambda picked: np.repeat(source.take(picked), count, -1),
            titles=None,
        )

    def _is_in_order(self, source: Source) -> bool:
        """Whether it has just the fitted titles or none, and there is nothing more to settle."""
        is_plain = source.width > 1 and source.ordered and not source.listing
        return is_plain and not self.told_classes and source.titles in (None, self.owner.titles)

    def _check_lone_title(self, source: Source) -> None:
        """Where nothing names the two classes, only its title says which a column belongs to."""
        if not classes.is_lone(source) or len(self.owner.titles) != 1 or self.told_classes:
            return
        title, fitted_title = source.title, self.owner.titles[0]
        named = {names.class_in(x) or names.folded(x) for x in (title, fitted_title)}
        is_untitled = title == "0"  # pandas titles any single column so
        if len(named) > 1 and named != {"0", "1"} and not is_untitled:
            raise ValueError(
                f"{source.name}: its one column is {title!r}, but {self.spec.owner}'s was "
                f"{fitted_title!r}; rename it if it is the same class, or give a column for each"
            )

    def _check_shape(self, source: Source) -> None:
        if source.classes != self.spec.classes:
            raise ValueError(
                f"{source.name} has {source.classes} classes (shape {source.shape}), but "
                f"{self.spec.owner} was fitted on {self.spec.classes}; outputs are "
                "[rows, classes], even for one row"
            )
        if source.shape == (2,) and self._may_be_one_row(source):
            raise ValueError(
                f"{source.name} may be one row of two classes, or two rows of one column; give it "
                "the shape [1, 2] or [2, 1]"
            )

    def _may_be_one_row(self, pair: Source) -> bool:
        if self.fitted.columns == 1 or len(self.owner.titles) == 1:
            return False
        # Where the file does not record its columns, the values may still rule out one row.
        unit = _SUMS.get(self.fitted.kind or "")
        if self.fitted.columns or unit is None or not pair.is_real:
            return True
        return bool(abs(pair.whole().sum() / unit - 1) <= SUM_SLACK)

    def check_not_a_confidence(self, source: Source, labels: Source | None) -> None:
        """A single column is suspect where there was one for each class."""
        if (self.fitted.columns or 1) > 1 and not self.told_kind:
            logs.check_not_a_confidence(source, labels)

    def judge(self, source: Source, summarise: Callable[[], Summary]) -> Judgement:
        """The kind to read it as. `summarise` takes a pass over its rows, if one is needed."""
        if source.log:
            return Judgement(read_as=LOG, looks_like=LOG)
        fitted, flag = self.fitted.kind, kind_flag(self.name)
        kind = kinds.stated(source, self.told_kind)
        if kind is None:
            if not fitted:  # as for a reference that is first given to `evaluate`
                kind = kinds.find(source, summarise(), flag)
            elif self.fitted.insisted:
                kind = fitted
            else:
                return kinds.confirm(source, summarise(), fitted, self.spec.owner, flag)
        return Judgement(read_as=kind, looks_like=kind)

    def outputs(
        self,
        source: Source,
        kind: str,
        keep: np.ndarray,
        prediction: np.ndarray | None,
        labelled: np.ndarray | None = None,
    ) -> Outputs:
        """On the rows that are marked in `keep`. `prediction` numbers all a log's answers."""
        (kept,) = keep.nonzero()

        def place(row: int) -> str:
            return source.place(kept[row])

        if source.log is None:
            logits = LazyRows(lambda at: self._logits(source, kind, at), kept, source.classes)
            raw = kind == "logits" and source.width > 1
            return outputs.from_logits(source.name, logits, raw=raw, place=place, frontend=COMMANDS)
        log = source.log.at(kept).values
        excused: np.ndarray | bool = False if labelled is None else ~labelled[kept]
        if purpose(self.name) == "stage":  # its call may have failed, or its answer not been kept
            excused = logs.is_ungraded(log) | logs.unanswered(source)[kept]
        return outputs.from_log(
            source.name,
            log,
            prediction=None if prediction is None else prediction[kept],
            excused=excused,
            place=place,
            frontend=COMMANDS,
        )

    def _logits(self, source: Source, kind: str, picked: Picked) -> np.ndarray:
        values = source.take(picked)
        if source.is_table and source.width > 1:
            values = _with_blanks_as_zero(values, kind)
        return logits_of(
            values,
            kind,
            column_class=source.column_class,
            has_doubt=self.spec.has_doubt(self.name, is_listing=source.listing is not None),
            name=source.name,
            place=lambda row: source.place(int(positions(picked)[row])),
        )
