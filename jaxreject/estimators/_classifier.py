"""The classifier that can abstain: training it, and setting its threshold."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_method_params, check_is_fitted, column_or_1d

from jaxreject import policies
from jaxreject._core import checks, seeding, weighting
from jaxreject._core import clusters as clustering
from jaxreject._core.clusters import ClusterIds
from jaxreject.estimators import _answers, _seen
from jaxreject.estimators._answers import Rows, Score

if TYPE_CHECKING:
    from jaxreject.workflow import Rejector

_COVERAGE = 0.8  # with no target given
_FEW = 100  # rows. With more, a threshold is worth keeping with the model that it was set for


class _Sample(NamedTuple):
    """Labelled rows."""

    X: Rows
    y: np.ndarray
    weights: np.ndarray | None
    ids: np.ndarray | None  # of their clusters

    @property
    def present(self) -> np.ndarray:
        return np.arange(self.y.size) if self.weights is None else np.flatnonzero(self.weights)

    def at(self, positions: np.ndarray) -> "_Sample":
        if positions.size == self.y.size:
            return self
        return _Sample(
            X=_safe_indexing(self.X, positions),
            y=self.y[positions],
            weights=None if self.weights is None else self.weights[positions],
            ids=None if self.ids is None else self.ids[positions],
        )


def _estimator_has(method: str) -> Callable[["SelectiveClassifier"], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class SelectiveClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier, and a policy that says which of its answers to reject.

    For a coverage or a cost, `fit` trains a copy of the estimator on most rows and fits the policy
    on the rest. Under 100 rows the policy is rough in any case, and the copy is then trained on all
    of them. For a risk, `fit` only trains, and `estimators.certify` fits the policy on other rows.
    The results are `estimator_`, `policy_` and `classes_`. `to_rejector` makes the policy savable.

    Args:
        estimator: Any classifier with `predict_proba` or `decision_function`, such as a pipeline.
        coverage: The share of rows to accept. With no target it is 0.8.
        risk: The most error among accepted rows, which `estimators.certify` certifies.
        cost: Of rejecting a row, where an error costs 1.
        delta: The chance that the certificate is wrong.
        rejection_score: A name such as "entropy", or a function of the logits. The default goes by
            the probability of the answer that is given. With another, any answers that are not the
            likeliest class are the first to be rejected.
        calibration_size: The share of the rows that is set aside for a coverage or a cost.
        prefit: Whether the estimator is fitted already, on other rows. No rows are then set aside.
            To be cloned, as in a search, it must be a `sklearn.frozen.FrozenEstimator`.
        max_weight: The most that a row could weigh, which a certificate with weights needs.
        random_state: For setting rows aside, and for the order in which a certificate tests them.

    Examples:
        >>> from sklearn.linear_model import LogisticRegression
        >>> x = np.linspace(-1, 1, 200)[:, None]
        >>> model = SelectiveClassifier(LogisticRegression(), coverage=0.5).fit(x, x[:, 0] > 0)
        >>> print(model.reject([[0.05], [0.95]]))
        [ True False]
    """

    # Under metadata routing the policy asks for these, unless `set_fit_request` says otherwise.
    __metadata_request__fit: ClassVar = {"sample_weight": True, "clusters": True}

    _fitted_rows: _seen.Seen | None = None  # the rows of a fit for a risk
    _steps_before: int | None = None  # in the pipeline that was certified

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        coverage: float | None = None,
        risk: float | None = None,
        cost: float | None = None,
        delta: float = 0.05,
        rejection_score: Score = "least_confidence",
        calibration_size: float = 0.3,
        prefit: bool = False,
        max_weight: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.risk = risk
        self.cost = cost
        self.delta = delta
        self.rejection_score = rejection_score
        self.calibration_size = calibration_size
        self.prefit = prefit
        self.max_weight = max_weight
        self.random_state = random_state

    def fit(
        self,
        X: Rows,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        clusters: ClusterIds = None,
        **fit_params: object,
    ) -> Self:
        """Train the estimator, and fit the policy unless the target is a risk.

        Args:
            X: The rows, in any form that the estimator takes.
            y: Their classes, `[rows]`.
            sample_weight: Not negative, `[rows]`, for both the estimator and the policy.
            clusters: An id for each row, equal for rows that depend on one another. A cluster is
                set aside whole, and cannot be given to `certify` as well.
            **fit_params: For the estimator's own `fit`, such as `groups`. Those with a value for
                each row are split as the rows are.

        Returns:
            This classifier.
        """
        self._forget("policy_", "_steps_before", "_fitted_rows")
        sample = _checked_sample(X, y, sample_weight, clusters)
        self._check_settings()

        if self._is_prefit:
            if fit_params:
                names = ", ".join(fit_params)
                raise ValueError(f"the estimator is fitted already; leave out {names}")
            self._adopt(self.estimator)
            if self.risk is None:
                self._fit_policy(self.estimator, sample.at(sample.present), self._key())
        elif self.risk is None:
            self._train_and_fit_policy(sample, self._routed(sample.weights, fit_params))
        else:
            params = self._routed(sample.weights, fit_params)
            self._adopt(self._trained(sample, params, sample.present))

        if self.risk is not None:
            # With prefit too, since they may have fitted an earlier step or chosen a setting.
            self._fitted_rows = _seen.of(sample.X, sample.ids)
        return self

    def to_rejector(self) -> "Rejector":
        """The fitted policy, to be saved, served and monitored without scikit-learn.

        It reads the estimator's `predict_proba`, or else its `decision_function`, and takes labels
        as `classes_` has them.
        """
        from jaxreject.workflow import Rejector

        self._check_policy()
        if not self._answers_as_rejector:
            raise ValueError(
                "the estimator does not always predict its most probable class, or the first of "
                "equals, as a rejector would; give workflow.fit a log of rows that it was not "
                "trained on, with the columns prediction, label and confidence: the probability of "
                "that prediction"
            )
        kind = "probabilities" if hasattr(self.estimator_, "predict_proba") else "logits"
        return Rejector.from_policy(self.policy_, kind, class_names=self.classes_)

    def predict(self, X: Rows) -> np.ndarray:
        """The estimator's answers, for rejected rows too.

        Args:
            X: The rows.

        Returns:
            A class for each row.
        """
        check_is_fitted(self, "estimator_")
        return np.asarray(self.estimator_.predict(X))

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Rows) -> np.ndarray:
        """The estimator's probabilities.

        Args:
            X: The rows.

        Returns:
            `[rows, classes]`, in the order of `classes_`.
        """
        check_is_fitted(self, "estimator_")
        return np.asarray(self.estimator_.predict_proba(X))

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Rows) -> np.ndarray:
        """The estimator's own.

        Args:
            X: The rows.

        Returns:
            `[rows, classes]`, or `[rows]` for two classes.
        """
        check_is_fitted(self, "estimator_")
        return np.asarray(self.estimator_.decision_function(X))

    def reject(self, X: Rows) -> np.ndarray:
        """Which rows to abstain on. At the end of a pipeline, call `estimators.reject` on that.

        Args:
            X: The rows.

        Returns:
            True or false for each row.
        """
        return self._reject(X, steps_before=0)

    def get_metadata_routing(self) -> MetadataRouter:
        """For scikit-learn: `fit` hands the estimator the metadata that it requests."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if self._is_prefit:
            return router
        fit_to_fit = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=fit_to_fit)

    def _certify(
        self,
        X: Rows,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        clusters: ClusterIds,
        per: Literal["row", "cluster"] | None,
        steps_before: int,
    ) -> None:
        if self.risk is None:
            raise ValueError("certify needs a risk; give the SelectiveClassifier one, and fit it")
        self._forget("policy_", "_steps_before")
        self._check_settings()
        if self._is_prefit:
            self._adopt(self.estimator)
        elif self._fitted_rows is None:
            raise NotFittedError("call fit with this risk first, and then certify on other rows")

        sample = _checked_sample(X, y, sample_weight, clusters)
        sample = sample.at(sample.present)
        if self._fitted_rows is not None:
            if clusters is None and self._fitted_rows.clusters is not None:
                raise ValueError(
                    "fit was given clusters; give these rows' too, or clusters=False if they are "
                    "independent"
                )
            advice = "set rows aside before fitting, as with train_test_split, and certify on those"
            if self._is_prefit:
                advice += "; or if all the steps were fitted on other rows, leave out this fit"
            _seen.check_apart(self._fitted_rows, _seen.of(sample.X, sample.ids), advice)
        self._fit_policy(self.estimator_, sample, self._key(), per)
        self._steps_before = steps_before

    def _reject(self, X: Rows, steps_before: int) -> np.ndarray:
        self._check_policy()
        if self._steps_before not in (None, steps_before):
            raise ValueError(
                f"the certificate is for rows that pass {self._steps_before} earlier step(s) of a "
                f"pipeline, and these passed {steps_before}; give the whole pipeline, and its raw "
                "rows, to both estimators.certify(model, X, y) and estimators.reject(model, X)"
            )
        answers = _answers.of(self.estimator_, X, self.classes_)
        if self.policy_.role is not None:
            return np.array(self.policy_.decide(answers.scores(self._fitted_score)).rejected)

        rejected = np.array(_answers.decided(self.policy_, answers.logits).rejected)
        if answers.is_unlikely.any():
            # The policy scored the likeliest class, which is not the answer in these rows.
            is_doubted = answers.scores(self._fitted_score) >= np.asarray(self.policy_.threshold)
            rejected = np.where(answers.is_unlikely, is_doubted, rejected)
        return rejected

    @property
    def _is_prefit(self) -> bool:
        return self.prefit or isinstance(self.estimator, FrozenEstimator)

    def _check_policy(self) -> None:
        if hasattr(self, "policy_"):
            return
        if self.risk is not None:
            raise NotFittedError(
                "the risk is not certified yet; after fit, call jaxreject.estimators.certify(model,"
                " X, y) with the whole pipeline or search, on rows that nothing was fitted on"
            )
        check_is_fitted(self, "policy_")

    def _check_settings(self) -> None:
        checks.share_setting("calibration_size", self.calibration_size)
        if len(self._target()) > 1:
            raise ValueError("give one of coverage, risk and cost")
        if self.risk is not None:  # before the training, which may be long
            checks.share_setting("risk", self.risk)
        score = self.rejection_score
        if score in ("auto", "learned", "learned_reference"):
            raise ValueError(
                "rejection_score must be one plain score; search over it to choose one"
            )
        if score in policies.score_names() and policies.Policy(score).needs_raw_logits:
            raise ValueError(
                f"{score} needs raw logits, which classifiers do not give; choose another "
                "rejection_score, or use policies.fit"
            )

    def _target(self) -> dict[str, Any]:
        targets = {"coverage": self.coverage, "risk": self.risk, "cost": self.cost}
        given = {name: value for name, value in targets.items() if value is not None}
        return given or {"coverage": _COVERAGE}

    def _key(self) -> jax.Array:
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def _forget(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _adopt(self, estimator: BaseEstimator) -> None:
        check_is_fitted(estimator)
        self.estimator_ = estimator
        self.classes_ = estimator.classes_
        for name in ("n_features_in_", "feature_names_in_"):
            self._forget(name)
            if hasattr(estimator, name):
                setattr(self, name, getattr(estimator, name))

    def _routed(self, weights: np.ndarray | None, fit_params: dict[str, object]) -> dict[str, Any]:
        """The keywords of the estimator's `fit`."""
        weighted = {} if weights is None else {"sample_weight": weights}
        if get_config()["enable_metadata_routing"]:
            return dict(process_routing(self, "fit", **weighted, **fit_params).estimator.fit)
        # Without routing, a pipeline takes its last step's weights under that one's name.
        prefix, last = "", self.estimator
        while isinstance(last, Pipeline):
            prefix, last = f"{prefix}{last.steps[-1][0]}__", last[-1]
        return {prefix + name: value for name, value in weighted.items()} | fit_params

    def _trained(self, sample: _Sample, params: dict[str, Any], rows: np.ndarray) -> BaseEstimator:
        training = sample.at(rows)
        own_params = _check_method_params(sample.X, params, rows)
        return clone(self.estimator).fit(training.X, training.y, **own_params)

    def _train_and_fit_policy(self, sample: _Sample, params: dict[str, Any]) -> None:
        # Trained first, so that the estimator's own errors about the rows come first.
        on_all = None
        if sample.y.size < _FEW:
            on_all = self._trained(sample, params, np.arange(sample.y.size))
        key = self._key()
        is_aside = _set_aside(sample, self.calibration_size, key)
        tested = self._trained(sample, params, sample.present[~is_aside])
        self._adopt(tested if on_all is None else on_all)
        self._fit_policy(tested, sample.at(sample.present[is_aside]), key)

    def _fit_policy(
        self,
        tested: BaseEstimator,
        sample: _Sample,
        key: jax.Array,
        per: Literal["row", "cluster"] | None = None,
    ) -> None:
        answers = _answers.of(tested, sample.X, self.classes_)
        is_wrong = answers.errors(sample.y)
        options = {
            "key": key,
            "delta": self.delta,
            "weights": sample.weights,
            "max_weight": self.max_weight,
            "clusters": sample.ids,
            "per": per,
            **self._target(),
        }
        self._fitted_score = self.rejection_score  # `set_params` must not change what is cut
        self._answers_as_rejector = (answers.place == answers.logits.argmax(-1)).all()
        if not answers.is_unlikely.any():
            # Labels on which the policy errs just where the estimator does, however it breaks ties.
            labels = (answers.logits.argmax(-1) + is_wrong) % answers.logits.shape[-1]
            score = self.rejection_score
            self.policy_ = policies.fit(answers.logits, labels, score=score, **options)
        else:
            log = {"score": answers.scores(self.rejection_score), "correct": ~is_wrong}
            self.policy_ = policies.fit(log, **options)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        tags.input_tags.pairwise = False  # its rows could not be set aside
        tags.classifier_tags.multi_class = getattr(inner.classifier_tags, "multi_class", True)
        tags.classifier_tags.poor_score = getattr(inner.classifier_tags, "poor_score", False)
        return tags


def _checked_sample(
    X: Rows, y: ArrayLike, sample_weight: ArrayLike | None, clusters: ClusterIds
) -> _Sample:
    if y is None:
        raise ValueError("SelectiveClassifier requires y to be passed, but the target y is None")
    labels = column_or_1d(y, warn=True)
    with np.errstate(invalid="ignore"):
        check_classification_targets(labels)
    if not hasattr(X, "__len__") and not hasattr(X, "shape"):
        X = np.asarray(X)
    X, labels = indexable(X, labels)

    weights = None
    if sample_weight is not None:
        weights = np.asarray(sample_weight, np.float64)
        if not weights.any():
            raise ValueError("every sample weight is zero; give at least one row a weight")
        weighting.checked(weights, labels.shape, "sample_weight")

    ids = None
    if clusters is not None and clusters is not False:
        # Text in a list stays as it is, where NumPy would pad each id to the longest.
        is_text = isinstance(clusters, list | tuple) and any(isinstance(x, str) for x in clusters)
        ids = np.asarray(clusters, object if is_text else None)
        clustering.check_shape(ids, labels.shape)
    return _Sample(X=X, y=labels, weights=weights, ids=ids)


def _set_aside(sample: _Sample, share: float, key: jax.Array) -> np.ndarray:
    """Which of the rows that are present fit the policy."""
    present = sample.present
    clusters = clustering.of(sample.ids, sample.y.shape)
    rank = seeding.split(seeding.seed(key), sample.y.size, clusters).rank[present]
    # Each class is split by itself, so that the estimator sees them all.
    stratum = np.zeros(present.size, int)
    if clusters is None:
        stratum = np.unique(sample.y[present], return_inverse=True)[1]

    is_aside = np.zeros(present.size, bool)
    for number in range(stratum.max() + 1):
        is_own = stratum == number
        place = np.unique(rank[is_own], return_inverse=True)[1]
        count = place.max() + 1
        is_aside[is_own] = place < min(math.ceil(share * count), count - 1)
    if not is_aside.any():
        raise ValueError(f"{sample.y.size} samples are too few to set some aside; give more")
    return is_aside
