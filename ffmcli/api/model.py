"""A trained model, for Python."""

import io
import os
import re
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from ffmcli.api.inputs import as_data
from ffmcli.api.reporting import Reporter
from ffmcli.core import model as core
from ffmcli.core.arrays import F64
from ffmcli.core.errors import DataError, OptionError
from ffmcli.core.options import SCORING, Options
from ffmcli.core.rows import Source
from ffmcli.core.workers import usable_cores
from ffmcli.data.checks import RowValidator
from ffmcli.data.paths import check_replaceable
from ffmcli.data.reader import Reader
from ffmcli.io.text import Dialect, parse_line
from ffmcli.model_io.facts import facts_of
from ffmcli.model_io.model_file import load_model, parse_model, save_model, write_model
from ffmcli.model_io.naming import class_labels, encoding_of
from ffmcli.scoring.predicting import (
    Evaluation,
    Scoring,
    check_has_spread,
    deviations,
    evaluate,
    score_rows,
)

Path = str | os.PathLike[str]


def scoring_options(given: dict[str, Any], *also: str) -> Options:
    options = Options.of(**given)
    for name in set(options.given) - {*SCORING, "clip", *also}:
        raise OptionError(f"{name} is not an option for scoring; the model holds what it needs")
    return options


class Model:
    """Comes from `load` or `train`. It never changes, so threads and forks may share it."""

    def __init__(self, trained: core.Model, history: Sequence[dict[str, float]] = ()) -> None:
        self._model, self._validator = trained, RowValidator.of(trained, needs_labels=False)
        self._dialect = Dialect(names=trained.vocabulary.names is not None, blank_is_row=True)
        self.history = list(history)  # an entry for each epoch of `train`, as --history writes
        # Built now: a lazy member takes a lock, which a fork could inherit while it is held.
        _ = trained.scorer, trained.vocabulary.has_pools, trained.vocabulary.field_map

    def __repr__(self) -> str:
        settings, features = self._model.settings, len(self._model.vocabulary)
        return f"<ffmcli.Model: {settings.model}, {settings.task}, {features:,} features>"

    def __getstate__(self) -> tuple[bytes, list[dict[str, float]]]:
        """The model file's bytes, which every later release reads."""
        file = io.BytesIO()
        write_model(self._model, file)
        return file.getvalue(), self.history

    def __setstate__(self, state: tuple[bytes, list[dict[str, float]]]) -> None:
        Model.__init__(self, parse_model(state[0]), state[1])

    @property
    def classes(self) -> list[int | str]:
        """A multiclass model's classes, in the order of its columns; else empty."""
        return class_labels(self._model)

    def info(self) -> dict[str, Any]:
        """What `ffm info --json` says of the model itself."""
        return facts_of(self._model)

    def save(self, path: Path) -> None:
        """Write the model file, whole or not at all."""
        check_replaceable(os.fspath(path))
        save_model(self._model, os.fspath(path), usable_cores())

    @overload
    def predict(
        self, data: Any, *, return_std: Literal[True], **options: Any
    ) -> tuple[F64, F64]: ...
    @overload
    def predict(self, data: Any, *, return_std: Literal[False] = False, **options: Any) -> F64: ...

    def predict(
        self,
        data: Any,
        *,
        raw: bool = False,
        fields: Any = None,
        return_std: bool = False,
        **options: Any,
    ) -> F64 | tuple[F64, F64]:
        """One value a row; for a multiclass model, one row of probabilities.

        `data` is a path, lines of libffm text, a matrix, a data frame or a list of dicts.
        `options` are those of `ffm predict`, such as `threads=2` or `on_error="skip"`. With
        `return_std`, a model from `solver="mcmc"` also gives each value's standard deviation.
        """
        model, chosen = self._model, scoring_options(options)
        if return_std:
            check_has_spread(model, "return_std")
        scores, spreads = [np.empty((0, model.settings.outputs))], [np.empty(0)]
        for scored in Scoring(model, chosen, Reporter()).run(self._open(data, chosen, fields)):
            scores.append(scored.scores)
            if return_std:
                spreads.append(deviations(model, scored, raw)[:, 0])
        values = self._shaped(np.concatenate(scores), raw)
        return (values, np.concatenate(spreads)) if return_std else values

    def predict_line(self, line: str | bytes, *, raw: bool = False) -> Any:
        """The quick way for one line of libffm text: a float, or a multiclass model's array."""
        rows = parse_line(line, self._dialect)
        scores = score_rows(self._model, rows, self._validator).scores
        if rows.bad is not None:
            raise DataError(rows.format_errors(1)[0])
        if self._model.settings.classes:
            return self._shaped(scores, raw)[0]
        return scores.item() if raw else self._validator.task.prediction(scores.item())

    def evaluate(
        self, data: Any, *, labels: Any = None, fields: Any = None, **options: Any
    ) -> dict[str, float]:
        """What `ffm eval` prints: the task's usual metrics, or those in `metric=`."""
        return self._evaluate(data, None, labels, fields, options).values

    def evaluate_by(
        self, data: Any, by: str | int, *, labels: Any = None, **options: Any
    ) -> list[dict[str, Any]]:
        """What `ffm eval --by` prints: a record with `segment`, `rows` and the metrics for each
        value of a column or field, the largest segment first."""
        segments = self._evaluate(data, str(by), labels, None, options).segments
        return [segment.record() for segment in segments]

    def _evaluate(
        self, data: Any, by: str | None, labels: Any, fields: Any, options: dict[str, Any]
    ) -> Evaluation:
        chosen = scoring_options(options, "metric", "group", "weights", "weight")
        source = self._open(data, chosen, fields, labels)
        return evaluate(self._model, source, chosen, Reporter(), by=by)

    def _open(self, data: Any, options: Options, fields: Any, labels: Any = None) -> Source:
        model = self._model
        if (
            isinstance(data, str)
            and re.search(r"\S:\S+:[-+.\d]", data)
            and not os.path.exists(data)
        ):
            raise DataError(
                "a string is taken for a path; pass a list of lines, or use predict_line"
            )
        label = encoding_of(model).label if model.encoding and labels is not None else ""
        found = as_data(data, model, fields, labels, columns=(label, ""))
        return Reader(options, Reporter(), model).open(found)

    def _shaped(self, scores: F64, raw: bool) -> F64:
        values = scores if raw else self._model.settings.task.predictions(scores)
        return values if self._model.settings.classes else values[:, 0]


def load(path: Path, *, mmap: bool = False) -> Model:
    """Read a model file of ours or of libffm's.

    With `mmap`, ours is mapped, so processes share its memory. The file may then be replaced by a
    rename, but never be written to.
    """
    return Model(load_model(os.fspath(path), mapped=mmap))
