"""scikit-learn estimators (the extra `sklearn`), over the same trainer as the command."""

import numbers
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from ffmcli.api.inputs import LABEL_COLUMN, Columns, as_data, is_frame
from ffmcli.api.learner import Learner, unpickled_options
from ffmcli.api.model import Model, Path
from ffmcli.api.reporting import Reporter
from ffmcli.io.matrices import check_indices
from ffmcli.model.kinds import FFM, FM, ModelKind
from ffmcli.model.tasks import BINARY, MULTICLASS, REGRESSION, Task
from ffmcli.model_io.naming import with_labels
from ffmcli.options.options import STREAMING, Options
from ffmcli.trainers import train
from ffmcli.util.arrays import F64, Array
from ffmcli.util.errors import DataError, OptionError, import_extra
from ffmcli.util.listeners import Listener
from ffmcli.util.workers import usable_cores

import_extra("sklearn", "sklearn")

from sklearn.utils import check_array, check_random_state, validation  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402

if TYPE_CHECKING:  # scikit-learn has no type information

    class BaseEstimator:
        def __getattr__(self, name: str) -> Any: ...
        def __sklearn_tags__(self) -> Any: ...
        def __getstate__(self) -> Any: ...
        def __setstate__(self, state: Any) -> None: ...

    class ClassifierMixin: ...

    class RegressorMixin: ...
else:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

__all__ = ["FFMClassifier", "FFMRegressor", "FMClassifier", "FMRegressor"]

Self = TypeVar("Self", bound="_Estimator")
SAME_AS_OPTIONS = (
    "factors", "epochs", "learning_rate", "l2", "linear_l2", "linear", "norm", "min_count",
    "average", "solver", "draws", "boost",
)  # fmt: skip
FEWEST_FEATURES, FEATURES_AN_ENTRY = 10_000, 4  # in a model for which a batch is small
VALIDATION_FRACTION = 0.1
PICKLE_VERSION = "_ffmcli_pickle_version"
# Names for the columns that join a data frame; no frame has them.
TARGETS, WEIGHTS = "\0y", "\0sample_weight"


def are_floats(frame: Any) -> bool:
    kinds = (
        frame.schema.types if hasattr(frame, "column_names") else getattr(frame, "dtypes", [None])
    )
    return all(str(kind).lower().startswith(("float", "double", "halffloat")) for kind in kinds)


def are_whole_numbers(y: Any) -> bool:
    """Such labels can skip scikit-learn's checks, which take a fifth of a small batch's time."""
    return type(y) is np.ndarray and y.ndim == 1 and y.size > 0 and y.dtype.kind in "biu"


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Bring the state of an estimator that any release pickled up to date."""
    state = {"solver": None, "draws": None, "boost": False} | state
    if state.pop(PICKLE_VERSION, 1) == 1 and state.get("epochs") == 15:
        state["epochs"] = None  # up to 0.2.0, 15 stood for the solver's default
    if state.get("options"):
        state["options"] = unpickled_options(state["options"])
    return state


class _Estimator(BaseEstimator):
    """Parameters named like the command's flags mean the same, and None takes its default.

    `fields` has a number for each column of a matrix; without it, each column is a field. A
    data frame is encoded as a table, but keeps its values if all are floats. `options` holds
    other flags of `ffm train`, such as `{"multi": "genres=|"}`. `model_` is an `ffmcli.Model`.
    """

    _kind: ClassVar[ModelKind]
    model_: Model
    _learner: Learner | None = None  # of `partial_fit`, while its batches are small
    _learner_model: Model | None = None
    _learner_options: dict[str, Any] | None = None

    def __init__(
        self,
        factors: int = 4,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        l2: float | None = None,
        linear_l2: float | None = None,
        linear: bool = True,
        norm: bool | None = None,
        min_count: int | None = None,
        average: bool = False,
        fields: Any = None,
        early_stopping: bool = False,
        validation_fraction: float = VALIDATION_FRACTION,
        patience: int = Options.patience,
        options: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        solver: str | None = None,
        draws: int | None = None,
        boost: bool = False,
    ) -> None:
        self.factors, self.epochs, self.learning_rate = factors, epochs, learning_rate
        self.l2, self.linear_l2, self.linear, self.norm = l2, linear_l2, linear, norm
        self.min_count, self.average, self.fields = min_count, average, fields
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.patience, self.options = patience, options
        self.n_jobs, self.random_state = n_jobs, random_state
        self.solver, self.draws, self.boost = solver, draws, boost

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self) or self._learner is not None

    def __getattr__(self, name: str) -> Any:
        """Small batches leave `model_` to be made when it is next wanted, since it is a copy."""
        if name != "model_" or self._learner is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self.model_ = self._learner_model = self._learner.model()
        return self.model_

    def __getstate__(self) -> dict[str, Any]:
        model = {"model_": self.model_} if self._learner else {}
        state: dict[str, Any] = super().__getstate__() | model | {PICKLE_VERSION: 2}
        return {name: value for name, value in state.items() if not name.startswith("_learner")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrated(state))

    @property
    def _threads(self) -> int:
        jobs = self.n_jobs or 1
        return jobs if jobs > 0 else max(usable_cores() + 1 + jobs, 1)

    def _checked(self, X: Any, first: bool) -> tuple[Any, Any]:
        """X in the form of the first fit, and a matrix's fields."""
        check_indices(X)  # before scikit-learn converts it
        if first:
            self._is_table = is_frame(X) and self.fields is None
        if not self._is_table:
            X = validation.validate_data(self, X, reset=first, accept_sparse="csr")
            if self.fields is None and self._kind.is_field_aware:
                return X, np.arange(X.shape[1])
            return X, self.fields
        if not is_frame(X):
            X = check_array(X, dtype=None, ensure_all_finite=False)
        validation.validate_data(self, X, reset=first, skip_check_array=True)
        if first:
            self._columns = list(getattr(X, "column_names", X.columns))
        if not is_frame(X):
            X = Columns(zip(self._columns, X.T, strict=True))
        return X, None

    def _train(
        self: Self, X: Any, y: Array, weights: Any, task: Task, classes: int, partial: bool
    ) -> Self:
        continues = partial and self.__sklearn_is_fitted__()
        X, fields = self._checked(X, first=not continues)
        validation.check_consistent_length(X, y, weights)
        if weights is not None:
            weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
            if weights.ndim != 1 or not weights.any():
                raise DataError("sample_weight must be one weight a row, and not all zero")
        if partial and self.early_stopping:
            raise OptionError("early_stopping works only with fit, not partial_fit")
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):  # a model that is continued has one
            seed = None if continues else check_random_state(seed).randint(2**31 - 1)
        given = {name: getattr(self, name) for name in SAME_AS_OPTIONS}
        given |= self._stopping_options()
        given |= self.options or {}
        given |= {"model": self._kind, "task": task, "seed": seed, "threads": self._threads}
        if partial and given["boost"]:
            raise OptionError("boost works only with fit, not partial_fit")
        if continues and self._learn_small_batch(X, y, weights, fields, given):
            return self
        old = self.model_._model if continues else None
        self._learner = self._learner_model = None
        if partial and Options.of(**given).solver.takes_steps:  # a sampler needs them all
            given |= {"epochs": 1}
        if self._is_table:
            given |= {"label": TARGETS, "weight": None if weights is None else WEIGHTS}
            if not (old or self.options) and are_floats(X):  # as from a scaler, so like a matrix
                given["raw_numeric"] = f"1-{self.n_features_in_}"
            old = old and with_labels(old, TARGETS, [])
        # A batch's weights count against those of all batches, not only against each other.
        batch = (len(y), len(y)) if weights is None else (weights.sum(), np.count_nonzero(weights))
        sums = np.add(batch, getattr(self, "_weight_sums", 0) if old else 0)
        unit = float(sums[0] / sums[1]) if old else None
        reporter, labels = Reporter(), tuple(map(float, range(classes)))
        data = as_data(X, None, fields, y, weights, (TARGETS, WEIGHTS))
        # One batch says little about the data, so it is not warned of.
        listener = Listener() if partial else reporter
        trained = train(
            data, None, Options.of(**given), listener, old, labels, unit, is_strict=not partial
        )
        self.model_, self.n_iter_ = Model(trained, reporter.history), trained.epochs
        self._weight_sums = sums
        return self

    def _stopping_options(self) -> dict[str, Any]:
        if self.early_stopping:
            fraction = self.validation_fraction
            return {"auto_stop": True, "valid_fraction": fraction, "patience": self.patience}
        if self.validation_fraction != VALIDATION_FRACTION:
            raise OptionError("validation_fraction needs early_stopping=True")
        if self.patience == Options.patience:
            return {}
        if not (self.options or {}).get("auto_stop"):
            raise OptionError("patience needs early_stopping=True")
        return {"patience": self.patience}

    def _learn_small_batch(
        self, X: Any, y: Array, weights: Any, fields: Any, given: dict[str, Any]
    ) -> bool:
        """An epoch of `train` passes over the whole model. Where that would be most of its cost,
        the rows go to a learner, in order. Return whether they did."""
        model, entries = vars(self).get("model_"), getattr(X, "nnz", len(y) * self.n_features_in_)
        if model is not None and model is not self._learner_model:
            self._learner = None
        features = len(
            self._learner._online.vocabulary if self._learner else self.model_._model.vocabulary
        )
        if features < max(FEWEST_FEATURES, FEATURES_AN_ENTRY * entries):
            return False
        if not self._learner or given != self._learner_options:
            old, options = self.model_._model, Options.of(**given)
            if old.settings.draws or old.settings.average or options.average:
                return False
            own = {name: getattr(options, name) for name in options.given if name in STREAMING}
            if self._is_table:  # the encoding has what these say
                own |= dict.fromkeys(("join", "ignore", "weight"))
            self._learner = Learner(Model(with_labels(old, TARGETS, [])), **own)
            self._learner_options = given
            self._learner._online.weight_sums = tuple(getattr(self, "_weight_sums", (0, 0)))
        vars(self).pop("model_", None)
        self._learner_model, online = None, self._learner._online
        self._learner.learn(X, labels=y, weights=weights, fields=fields)
        self.n_iter_ = online.epochs = online.epochs + 1
        self._weight_sums = np.array(online.weight_sums)
        return True

    def _scores(self, X: Any) -> F64:
        validation.check_is_fitted(self)
        X, fields = self._checked(X, first=False)
        if self._learner and "model_" not in vars(self):
            return self._learner.predict(X, fields=fields, raw=True)
        return self.model_.predict(X, raw=True, fields=fields, threads=self._threads)

    def _with_std(self, X: Any) -> tuple[F64, F64]:
        validation.check_is_fitted(self)
        X, fields = self._checked(X, first=False)
        return self.model_.predict(X, return_std=True, fields=fields, threads=self._threads)

    def _targets(self, y: Any) -> Array:
        if y is None:
            raise DataError("this estimator requires y to be passed, but the target y is None")
        name = getattr(y, "name", None)
        self._label = name if isinstance(name, str) else LABEL_COLUMN
        if are_whole_numbers(y):
            return np.asarray(y)
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        return np.asarray(validation.column_or_1d(y, warn=True))

    def save(self, path: Path) -> None:
        """Write a model file for the command. Column j of a matrix is the feature with id j."""
        validation.check_is_fitted(self)
        classes = self.classes_.tolist() if hasattr(self, "classes_") else []
        Model(with_labels(self.model_._model, self._label, classes)).save(path)


class _Classifier(ClassifierMixin, _Estimator):
    def _learn(self: Self, X: Any, y: Any, weights: Any, classes: Any, partial: bool) -> Self:
        y = self._targets(y)
        if not (partial and are_whole_numbers(y)):
            check_classification_targets(y)
        classes = np.unique(y if classes is None else classes)
        if len(classes) < 2:
            raise DataError("y has only one class, and a classifier needs at least two")
        if not np.isin(y, classes).all():
            raise DataError(f"y has labels that are not among the classes, {classes}")
        task, outputs = (BINARY, 0) if len(classes) == 2 else (MULTICLASS, len(classes))
        self._train(X, np.searchsorted(classes, y), weights, task, outputs, partial)
        self.classes_ = classes
        return self

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._learn(X, y, sample_weight, None, partial=False)
        return self

    def partial_fit(
        self: Self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """One more epoch, on these rows. The first call must list all `classes`."""
        known = getattr(self, "classes_", classes)
        if known is None:
            raise OptionError("classes must be passed on the first call to partial_fit")
        if classes is not None and not np.array_equal(np.unique(classes), np.unique(known)):
            raise OptionError(f"classes must stay as in the first call to partial_fit: {known}")
        self._learn(X, y, sample_weight, known, partial=True)
        return self

    def decision_function(self, X: Any) -> F64:
        return self._scores(X)

    def predict_proba(self, X: Any, return_std: bool = False) -> Any:
        """With `return_std`, also each row's standard deviation, which both classes share."""
        if return_std:
            positive, deviations = self._with_std(X)
            return np.column_stack([1 - positive, positive]), deviations
        scores = self._scores(X)
        if scores.ndim == 1:
            return BINARY.predictions(np.column_stack([-scores, scores]))
        return MULTICLASS.predictions(scores)

    def predict(self, X: Any) -> Array:
        scores = self._scores(X)
        best = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[best])


class _Regressor(RegressorMixin, _Estimator):
    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._train(X, self._targets(y).astype(float), sample_weight, REGRESSION, 0, False)

    def partial_fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more epoch, on these rows."""
        return self._train(X, self._targets(y).astype(float), sample_weight, REGRESSION, 0, True)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """With `return_std`, also each prediction's standard deviation, without the noise's."""
        return self._with_std(X) if return_std else self._scores(X)


class FMClassifier(_Classifier):
    __doc__ = f"A factorization machine for two or more classes.\n\n    {_Estimator.__doc__}"
    _kind = FM


class FFMClassifier(_Classifier):
    __doc__ = f"A field-aware machine for two or more classes.\n\n    {_Estimator.__doc__}"
    _kind = FFM


class FMRegressor(_Regressor):
    __doc__ = f"A factorization machine for squared loss.\n\n    {_Estimator.__doc__}"
    _kind = FM


class FFMRegressor(_Regressor):
    __doc__ = f"A field-aware machine for squared loss.\n\n    {_Estimator.__doc__}"
    _kind = FFM
