"""A trained model, for Python."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np

from ffmcli.api.candidates import Candidates, prepare_candidates
from ffmcli.api.inputs import as_data, check_is_not_a_line, checked_caps, whole_number
from ffmcli.api.recommender import Recommender
from ffmcli.api.reporting import Reporter
from ffmcli.data.paths import check_replaceable
from ffmcli.data.reader import Data, Lines, Reader
from ffmcli.io.inputs import repeatable
from ffmcli.io.matrices import MatrixSource
from ffmcli.model import model as core
from ffmcli.model_io.facts import facts_of
from ffmcli.model_io.model_file import load_model, model_from_bytes, save_model, write_model
from ffmcli.model_io.naming import class_labels, encoding_of
from ffmcli.options.options import SCORING, Options
from ffmcli.options.rules import check_command, check_for_model, check_offered
from ffmcli.options.spec import Spec
from ffmcli.scoring.evaluating import Evaluation, evaluate
from ffmcli.scoring.predicting import (
    FEWEST_ROWS_JUDGED,
    Scoring,
    deviations,
)
from ffmcli.serving.scorer import RowScorer
from ffmcli.util.arrays import F64
from ffmcli.util.errors import OptionError
from ffmcli.util.workers import usable_cores

Path = str | os.PathLike[str]
Records = list[dict[str, Any]]  # which a data frame takes as they are
MEASURING = "metric", "group", "weights", "weight", "out_of", "negative_rate", "clip"


def scoring_options(given: dict[str, Any], *also: str) -> Options:
    options = Options.of(**given)
    check_offered(options, (*SCORING, *also), "scoring in this way")
    return options


class Model:
    """Comes from `load` or `train`. It never changes, so threads and forks may share it."""

    def __init__(self, trained: core.Model, history: Sequence[dict[str, float]] = ()) -> None:
        self._model, self._server = trained, RowScorer(trained)
        self.history = list(history)  # an entry for each epoch of `train`, as --history writes

    def __repr__(self) -> str:
        settings, features = self._model.settings, len(self._model.vocabulary)
        return f"<ffmcli.Model: {settings.model}, {settings.task}, {features:,} features>"

    def __getstate__(self) -> tuple[bytes, list[dict[str, float]]]:
        """The model file's bytes, which every later release reads."""
        file = io.BytesIO()
        write_model(self._model, file)
        return file.getvalue(), self.history

    def __setstate__(self, state: tuple[bytes, list[dict[str, float]]]) -> None:
        Model.__init__(self, model_from_bytes(state[0]), state[1])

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
        model, chosen = self._model, self._options(options, "clip")
        if return_std:
            model.check_has_deviations("return_std")
        scores, spreads = [np.empty((0, model.settings.outputs))], [np.empty(0)]
        reader = Reader(chosen, Reporter(), model)
        # A small call may be one request of many, so its bad rows are only answered with NaN.
        few = FEWEST_ROWS_JUDGED - 1
        scoring = Scoring(model, chosen, Reporter(), memory=reader.memory, most_all_bad=few)
        for scored in scoring.run(reader.open_to_score(self._data(data, fields, None))):
            scores.append(scored.scores)
            if return_std:
                spreads.append(deviations(model, scored, raw)[:, 0])
        values = self._shaped(np.concatenate(scores), raw)
        return (values, np.concatenate(spreads)) if return_std else values

    def predict_line(self, line: str | bytes, *, raw: bool = False) -> Any:
        """The quick way for one line of libffm text: a float, or a multiclass model's array."""
        return self._server.predict(self._server.line(line), raw)

    def predict_row(self, row: Mapping[Any, Any], *, raw: bool = False) -> Any:
        """The quick way for one row of a table, with None for an empty cell. It needs no extra."""
        return self._server.predict_row(row, raw)

    def candidates(self, data: Any, *, fields: Any = None, **options: Any) -> Candidates:
        """Prepare rows, such as items, to be scored with one context after another."""
        chosen = self._options(options)
        if chosen.on_error == "skip":
            raise OptionError("candidates keep their positions, so they take no on_error='skip'")
        return prepare_candidates(self._server, self._data(data, fields), chosen)

    def evaluate(
        self,
        data: Any,
        *,
        labels: Any = None,
        fields: Any = None,
        exclude: Any = None,
        candidates: Any = None,
        **options: Any,
    ) -> dict[str, float]:
        """What `ffm eval` prints: the task's usual metrics, or those in `metric=`.

        `candidates` is `--from`. It and `exclude` are for metrics of lists, such as "ndcg@10".
        """
        from ffmcli.ranking.list_quality import asks_for_lists, evaluate_lists

        chosen = self._options(options, *MEASURING, "item", "key", "repeats")
        if asks_for_lists(self._model, chosen, {"exclude": exclude, "from": candidates}):
            events = self._data(data, fields, labels)
            items, seen = self._each(fields, candidates, exclude)
            return evaluate_lists(self._model, events, items, seen, chosen, Reporter())
        return self._evaluate(data, None, labels, fields, options).values

    def evaluate_by(
        self, data: Any, by: str | int, *, labels: Any = None, **options: Any
    ) -> list[dict[str, Any]]:
        """What `ffm eval --by` prints: a record with `segment`, `rows` and the metrics for each
        value of a column or field, the largest segment first, or for each range, in order."""
        segments = self._evaluate(data, str(by), labels, None, options).segments
        return [segment.record() for segment in segments]

    def compare(
        self,
        data: Any,
        against: "Model | Path",
        *,
        by: str | int | None = None,
        labels: Any = None,
        fields: Any = None,
        exclude: Any = None,
        candidates: Any = None,
        **options: Any,
    ) -> dict[str, Any]:
        """What `ffm eval --against --json` prints. Its `verdict` on this model, in the first
        metric, is "better", "worse" or "unclear". `metrics` has a record for each metric."""
        from ffmcli.ranking.list_comparing import compare_lists
        from ffmcli.ranking.list_quality import asks_for_lists
        from ffmcli.scoring.comparing import OLD, check_comparable, compare_rows, errors_of

        if not isinstance(against, Model | str | os.PathLike):
            raise OptionError(f"against takes a model or its path, not {type(against).__name__}")
        old = against if isinstance(against, Model) else load(against)
        models = self._model, old._model
        chosen = self._options(options, *MEASURING, "item", "key", "repeats")
        check_comparable(*models)
        with errors_of(OLD):
            check_for_model(chosen, old._model)
        arguments = {"exclude": exclude, "from": candidates, "by": by}
        of_lists = asks_for_lists(self._model, chosen, arguments, is_comparing=True)
        test = self._for_both(old, data, fields, labels, chosen)
        if not of_lists:
            by = None if by is None else str(by)
            return compare_rows(models, test, chosen, Reporter(), by=by).record()
        others = [
            (None, None) if each is None else self._for_both(old, each, fields, None, chosen)
            for each in (candidates, exclude)
        ]
        return compare_lists(
            models, [*zip(test, *others, strict=True)], chosen, Reporter()
        ).record()

    def recommend(
        self,
        contexts: Any = None,
        candidates: Any = None,
        *,
        exclude: Any = None,
        events: Any = None,
        cap: Mapping[Any, int] | None = None,
        top: int = 10,
        min_count: int = 0,
        raw: bool = False,
        fields: Any = None,
        **options: Any,
    ) -> Records:
        """What `ffm recommend` writes: a record with both sides' columns, `rank` and `score` for
        each place in each list. `contexts` is `--for`, and `candidates` is `--from`.
        `cap={"brand": 2}` allows a list two candidates of each brand."""
        from ffmcli.ranking.list_tables import list_records
        from ffmcli.ranking.recommending import recommend

        data = {
            "contexts": contexts,
            "candidates": candidates,
            "exclude": exclude,
            "events": events,
        }
        check_command("recommend", options | data)
        contexts, candidates, exclude, events = self._each(fields, *data.values())
        counts = whole_number("top", top, 1), whole_number("min_count", min_count, 0)
        given, chosen = (contexts, candidates), self._options(options, "key", "repeats")
        result = recommend(
            self._model, given, exclude, *counts, chosen, Reporter(), events, caps=checked_caps(cap)
        )
        return list_records(result, self._model.settings.task, raw)

    def recommender(self, *, repeats: bool | None = None) -> Recommender:
        """Prepare a ranking model's catalogue, to make one visitor's list after another."""
        from ffmcli.serving.recommender import PreparedRecommender

        options = self._options({"repeats": repeats}, "repeats")
        return Recommender(PreparedRecommender(self._model, options, Reporter()))

    def similar(
        self,
        feature: Any,
        candidates: Any = None,
        *,
        top: int = 10,
        min_count: int = 0,
        **options: Any,
    ) -> Records:
        """What `ffm similar` prints: `feature`, `similarity` and `count`, and an item's columns."""
        from ffmcli.ranking.similar_items import similar_items

        counts = whole_number("top", top, 1), whole_number("min_count", min_count, 0)
        check_command("similar", options | {"candidates": candidates})
        (items,), chosen = self._each(None, candidates), self._options(options)
        found = similar_items(self._model, str(feature), items, *counts, chosen, Reporter())
        return [each.record() for each in found]

    def similar_all(
        self, candidates: Any = None, *, top: int = 10, min_count: int = 0, **options: Any
    ) -> Records:
        """What `ffm similar --all` writes: a record for each neighbour of each item, with both
        items' columns, `rank`, and the similarity as `score`."""
        from ffmcli.ranking.list_tables import list_records
        from ffmcli.ranking.similar_items import all_similar_items

        counts = whole_number("top", top, 1), whole_number("min_count", min_count, 0)
        check_command("similar", options | {"candidates": candidates})
        (items,), chosen = self._each(None, candidates), self._options(options)
        lists = all_similar_items(self._model, items, *counts, chosen, Reporter())
        return list_records(lists, self._model.settings.task, raw=True)

    def explain(
        self,
        data: Any,
        *,
        by: str = "feature",
        top: int = 20,
        row: int | None = None,
        class_name: Any = None,
        sample: int | None = None,
        fields: Any = None,
        **options: Any,
    ) -> Records:
        """What `ffm explain` prints, as records with a `name`. With `row`, which counts from 1,
        they are all the parts of that row's score, each with its `contribution`."""
        from ffmcli.explain.explaining import BASELINE, UNITS, Explainer

        explainer = Explainer(
            self._model,
            self._data(data, fields),
            self._options(options),
            Reporter(),
            Spec(str, "", "", choices=UNITS).checked("by", by),
            None if sample is None else whole_number("sample", sample, 1),
            None if row is None else whole_number("row", row, 1),
            None if class_name is None else str(class_name),
        )
        if row is None:
            return [each.record() for each in explainer.ranking(whole_number("top", top, 1))]
        breakdown = explainer.breakdown()
        parts = (part.record() for part in breakdown.parts)
        return [{"name": BASELINE, "contribution": breakdown.baseline}, *parts]

    def vectors(
        self, contexts: Any = None, candidates: Any = None, *, events: Any = None, **options: Any
    ) -> dict[str, Any]:
        """A ranking model's `context_vectors` and `item_vectors`, whose dot products are its
        scores, with `context_names` and `item_names` for their rows."""
        from ffmcli.ranking.vectors import ranking_vectors

        given = tuple(self._each(None, contexts, candidates, events))
        return ranking_vectors(self._model, given, self._options(options, "key"), Reporter())

    def _options(self, given: dict[str, Any], *also: str) -> Options:
        options = scoring_options(given, *also)
        if options.given:
            check_for_model(options, self._model)
        return options

    def _each(self, fields: Any, *data: Any) -> list[Data | None]:
        return [None if each is None else self._data(each, fields) for each in data]

    def _for_both(
        self, other: "Model", data: Any, fields: Any, labels: Any, options: Options
    ) -> tuple[Data, Data]:
        """For this model and the other, even if the caller's data can be read only once."""
        own = self._data(data, fields, labels)
        if isinstance(own, MatrixSource):  # whose fields may be each model's own
            return own, other._data(own.matrix, fields, own.labels)
        if isinstance(own, Lines):
            own = Lines(list(own.content))
        own = repeatable(own, options.tmp_dir)
        return own, own

    def _evaluate(
        self, data: Any, by: str | None, labels: Any, fields: Any, options: dict[str, Any]
    ) -> Evaluation:
        chosen = self._options(options, *MEASURING)
        if not self._model.settings.task.has_row_loss:
            raise OptionError("segments are for metrics of rows, and a ranking model has none")
        reader = Reader(chosen, Reporter(), self._model)
        source = reader.open_to_score(self._data(data, fields, labels))
        return evaluate(self._model, source, chosen, Reporter(), by=by, memory=reader.memory)

    def _data(self, data: Any, fields: Any, labels: Any = None) -> Data:
        model = self._model
        check_is_not_a_line(data)
        label = encoding_of(model).label if model.encoding and labels is not None else ""
        if model.encoding and labels is not None and not label:
            raise OptionError("the model was trained on events alone, so it takes no labels")
        return as_data(data, model, fields, labels, columns=(label, ""))

    def _shaped(self, scores: F64, raw: bool) -> F64:
        values = scores if raw else self._model.settings.task.predictions(scores)
        return values if self._model.settings.classes else values[:, 0]


def load(path: Path, *, mmap: bool = False) -> Model:
    """Read a model file of ours or of libffm's.

    With `mmap`, ours is mapped, so processes share its memory. The file may then be replaced by a
    rename, but never be written to.
    """
    return Model(load_model(os.fspath(path), mapped=mmap))
