"""Training, cross-validating, tuning, and predicting on a cluster, for Python."""

import os
from dataclasses import dataclass
from typing import Any

from ffmcli import trainers
from ffmcli.api.inputs import LABEL_COLUMN, as_data, is_path, whole_number
from ffmcli.api.model import Model, Path, scoring_options
from ffmcli.api.reporting import Reporter
from ffmcli.data.paths import check_paths
from ffmcli.data.reader import Data, Frame
from ffmcli.model import model as core
from ffmcli.model_io.model_file import check_mapping, load_model
from ffmcli.model_io.naming import encoding_of
from ffmcli.options.options import Options, plain_value
from ffmcli.options.rules import check_command
from ffmcli.options.spec import Spec
from ffmcli.scoring.writing import Output
from ffmcli.util.errors import OptionError


@dataclass(frozen=True)
class TrainingCall:
    """What a caller gave to train on."""

    data: Data
    valid: Data | None
    options: Options
    old: core.Model | None

    @classmethod
    def of(
        cls,
        data: Any,
        valid: Any,
        labels: tuple[Any, Any],
        fields: Any,
        init: Model | Path | None,
        path: Path | None,
        options: dict[str, Any],
    ) -> "TrainingCall":
        chosen, target = Options.of(**options), None if path is None else os.fspath(path)
        if valid is None and labels[1] is not None:
            raise OptionError("valid_labels= needs valid=")
        files = [os.fspath(each) for each in (data, valid) if is_path(each)]
        check_paths([*files, *chosen.input_paths], [], {target, chosen.checkpoint})
        old = None
        if init is not None:
            old = init._model if isinstance(init, Model) else load_model(os.fspath(init))
            check_mapping(old)
        label = chosen.label or (old and old.encoding and encoding_of(old).label) or LABEL_COLUMN
        training, validation = (
            None if each is None else as_data(each, old, fields, targets, columns=(label, ""))
            for each, targets in zip((data, valid), labels, strict=True)
        )
        if isinstance(training, Frame) and labels[0] is not None:
            chosen = chosen.updated(label=label)
        if training is None:
            raise OptionError("train needs data")
        return cls(training, validation, chosen, old)


def train(
    data: Any,
    path: Path | None = None,
    *,
    labels: Any = None,
    fields: Any = None,
    valid: Any = None,
    valid_labels: Any = None,
    init: Model | Path | None = None,
    cluster: Any = None,
    **options: Any,
) -> Model:
    """Do what `ffm train` does, and save the model to `path` if that is given.

    `data` and `valid` are what `Model.predict` takes. A matrix needs `labels`, and for FFM a
    number in `fields` for each column. A table needs `labels`, or its column's name as `label`.
    `cluster` is a Dask client, an address, or "local:N". `options` are the command's long
    flags, with underscores: `factors=8, auto_stop=True`.
    """
    job = TrainingCall.of(data, valid, (labels, valid_labels), fields, init, path, options)
    reporter = Reporter()
    training, validation, chosen, old = job.data, job.valid, job.options, job.old
    if cluster is None:
        trained = trainers.train(training, validation, chosen, reporter, old)
    elif isinstance(training, str) and isinstance(validation, str | None):
        from ffmcli.cluster.training import train_on

        trained = train_on(cluster, training, validation, chosen, reporter, old)
    else:
        raise OptionError("a cluster's workers read files, so pass a path or a pattern")
    return saved(Model(trained, reporter.history), path)


def saved(model: Model, path: Path | None) -> Model:
    if path is not None:
        model.save(path)
    return model


def cv(
    data: Any,
    *,
    folds: int = 5,
    labels: Any = None,
    fields: Any = None,
    init: Model | Path | None = None,
    return_predictions: bool = False,
    **options: Any,
) -> Any:
    """Do what `ffm cv` does, and return a record of metrics for each fold.

    With `return_predictions`, also return each row's out-of-fold prediction.
    """
    job = TrainingCall.of(data, None, (labels, None), fields, init, None, options)
    if job.options.checkpoint:
        raise OptionError("cv saves no model, so it takes no checkpoint")
    count = whole_number("folds", folds, 2)
    result = trainers.cross_validate(
        job.data, count, job.options, Reporter(), return_predictions, job.old
    )
    records = [{"fold": number, **values} for number, values in enumerate(result.folds, 1)]
    if result.scores is None:
        return records
    values = result.task.predictions(result.scores)
    return records, values if result.task.has_classes else values[:, 0]


@dataclass(frozen=True)
class Tuning:
    """What `tune` found."""

    model: Model
    options: dict[str, Any]  # with which `train` gives that model, from the same data
    trials: list[dict[str, Any]]  # a record for each


def tune(
    data: Any,
    path: Path | None = None,
    *,
    labels: Any = None,
    fields: Any = None,
    valid: Any = None,
    valid_labels: Any = None,
    budget: float | None = None,
    trials: int | None = None,
    solver: str | None = None,
    **options: Any,
) -> Tuning:
    """Do what `ffm tune` does. `budget` is in seconds, and the rest is as for `train`."""
    from ffmcli.training.tuning.search import Search

    job = TrainingCall.of(data, valid, (labels, valid_labels), fields, None, path, options)
    if job.options.checkpoint or job.options.init:
        raise OptionError("tune starts each trial anew, so it takes no init and no checkpoint")
    if budget is not None:
        budget = Spec(float, "", "", low=0, high=1e9, exclusive=True).checked("budget", budget)
    trials = None if trials is None else whole_number("trials", trials, 1)
    search = Search.of(
        trainers.trainer_for(job.options.task), job.options, solver, budget, trials, Reporter()
    )
    search.run(job.data, job.valid, trials)
    best = search.best_options(valid is not None)
    chosen = {name: plain_value(getattr(best, name)) for name in best.given}
    model = saved(Model(search.best_model(valid is not None)), path)
    return Tuning(model, chosen, search.history)


def predict_parts(
    data: Path, model: Path, folder: Path, *, cluster: Any, raw: bool = False, **options: Any
) -> dict[str, float]:
    """Do what `ffm predict --cluster` does; return the loss, if the rows have labels."""
    from ffmcli.cluster.predicting import PredictionJob, predict_on

    check_command("predict", options)
    keep, escape = options.pop("keep", ()), options.pop("escape_formulas", True)
    std = options.pop("std", False)
    kept = (keep,) if isinstance(keep, str) else tuple(keep)
    job = PredictionJob(
        os.fspath(model), scoring_options(options, "clip"), Output(raw, kept, escape, std)
    )
    return predict_on(cluster, os.fspath(data), job, os.fspath(folder), Reporter())
