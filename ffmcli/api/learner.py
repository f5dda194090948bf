"""Learning from a stream, for Python."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ffmcli.api.inputs import as_data, check_is_not_a_line
from ffmcli.api.model import Model, Path
from ffmcli.api.reporting import Reporter
from ffmcli.data.checks import BadRowPolicy
from ffmcli.data.moved_fields import FieldCheck
from ffmcli.data.paths import check_replaceable
from ffmcli.options.options import STREAMING, Options
from ffmcli.options.rules import check_offered
from ffmcli.training.online.destination import Destination
from ffmcli.training.online.learner import OnlineLearner
from ffmcli.training.online.run import open_stream
from ffmcli.util.amounts import AMBIGUOUS, split_amount
from ffmcli.util.arrays import F64
from ffmcli.util.errors import FfmError, OptionError
from ffmcli.util.workers import usable_cores

WEIGHT_COLUMN = "\0weights"


def unpickled_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options of a pickle from 0.2.0 or earlier, in today's names and spellings."""
    renamed = {name: value for name, value in options.items() if name != "optimizer"}
    if options.get("optimizer") is not None:
        renamed["solver"] = options["optimizer"]
    for name, unit in (("max_features", "M"), ("forget_after", "min")):
        number, suffix = split_amount(options.get(name))
        if suffix == AMBIGUOUS:
            renamed[name] = f"{number:f}{unit}"
    return renamed


class LearnerLock:
    """A forked child has none of its parent's other threads, so it must not wait for them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.is_learning = self.was_forked_while_learning = False
        LOCKS.add(self)

    def reset_in_child(self) -> None:
        self.lock = threading.Lock()
        self.was_forked_while_learning |= self.is_learning

    @contextlib.contextmanager
    def held(self, learns: bool = False) -> Iterator[None]:
        if self.was_forked_while_learning:
            raise FfmError(
                "this process was forked while the learner was learning, so its copy is half "
                "updated; fork between calls, or give the child learner.model()"
            )
        with self.lock:
            self.is_learning = learns
            try:
                yield
            finally:
                self.is_learning = False


def reset_locks() -> None:
    for lock in LOCKS:
        lock.reset_in_child()


LOCKS: weakref.WeakSet[LearnerLock] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_locks)


class Learner:
    """Does what `ffm learn` does, with rows from the caller. A call's cost follows its rows.

    `init` is a model or its path, and `options` are the command's long flags, with underscores. A
    new multiclass model needs its `classes`, as numbers. Threads may share a learner.
    """

    def __init__(
        self, init: Model | Path | None = None, *, classes: Any = (), **options: Any
    ) -> None:
        given = Options.of(**options, init=None if isinstance(init, Model) else init)
        check_offered(given, STREAMING, "learning from a stream")
        old = init._model if isinstance(init, Model) else None
        self._destinations: dict[str, Destination] = {}  # by real path
        if given.init:
            self._destination(given.init)  # before it is read, so that no write is missed
        classes = tuple(sorted(set(map(float, classes))))
        self._online = OnlineLearner(given, old, classes)
        if classes and not self._online.settings.task.has_classes:
            raise OptionError("classes= needs task='multiclass'")
        self._options, self._lock = self._online.options, LearnerLock()
        self._given = {name: value for name, value in options.items() if name != "join"}

    def __repr__(self) -> str:
        features = len(self._online.vocabulary)
        return f"<ffmcli.Learner: {self._online.progress.rows:,} rows, {features:,} features>"

    def __getstate__(self) -> tuple[Model, dict[str, Any]]:
        """As a model, so that later releases read it. The losses start anew."""
        return self.model(), self._given | {"encoding_from": None}

    def __setstate__(self, state: tuple[Model, dict[str, Any]]) -> None:
        model, options = state
        Learner.__init__(self, model, **unpickled_options(options))

    def learn(
        self,
        data: Any,
        *,
        labels: Any = None,
        weights: Any = None,
        fields: Any = None,
        raw: bool = False,
    ) -> F64:
        """Learn from the rows that have labels, and return each row's prediction from before that.

        `data` is what `Model.predict` takes. A matrix needs `labels`, and for FFM `fields`.
        """
        return self._run(data, labels, weights, fields, raw, True)

    def predict(self, data: Any, *, fields: Any = None, raw: bool = False) -> F64:
        """By the model as it is now. Nothing is learned, even from rows with labels."""
        return self._run(data, None, None, fields, raw, False)

    def _run(
        self, data: Any, labels: Any, weights: Any, fields: Any, raw: bool, learns: bool
    ) -> F64:
        online, listener, options = self._online, Reporter(), self._options
        check_is_not_a_line(data)
        label = online.columns.encoding.label if online.columns else ""
        found = as_data(data, None, fields, labels, weights, (label, WEIGHT_COLUMN))
        if online.columns and weights is not None:
            options = options.updated(weight=WEIGHT_COLUMN)
        policy = BadRowPolicy(options.on_error, listener)
        scores = [np.empty((0, online.settings.outputs))]
        with self._lock.held(learns):
            source = open_stream(found, online, options, listener)
            if self._options.join:  # the encoding has those rows now
                self._options = self._options.without("join")
            field_check = FieldCheck(source.name, policy.skip)
            for job in source.jobs():
                rows = job()
                rows.labels = rows.labels if learns else None
                online.check(rows)
                online.check_fields(rows, field_check)
                online.watch.add(rows, source.name, listener)
                scores.append(online.learn(rows, stops_at_bad_row=not policy.skip))
                policy.admit(rows)
            policy.finish(source)
        values, settings = np.concatenate(scores), online.settings
        values = values if raw else settings.task.predictions(values)
        return values if settings.classes else values[:, 0]

    @property
    def progress(self) -> dict[str, float]:
        """The rows learned from, their progressive loss overall and lately, and the features."""
        record = self._online.report(0).record()
        del record["seconds"]
        return record

    def model(self) -> Model:
        """A copy, which later rows do not change."""
        with self._lock.held():
            return Model(self._online.detached_model())

    def save(self, path: Path) -> None:
        """Write the model file, whole or not at all. A model that has diverged is refused.

        If this learner has read or saved `path`, and something else has written it since, that
        file is kept: the model is saved beside it, and an `FfmError` says where. The same
        happens while the labels are stuck at one value, unlike the earlier ones.
        """
        check_replaceable(os.fspath(path))
        with self._lock.held():
            model, fault = self._online.model(), self._online.stuck_labels.finding()
            self._destination(os.fspath(path)).save(model, usable_cores(), fault)

    def _destination(self, path: str) -> Destination:
        key = os.path.realpath(path)
        destination = self._destinations.setdefault(key, Destination(path))
        destination.path = path  # the working directory may have changed
        return destination
