"""Training, and predicting on a cluster, for Python."""

import os
from typing import Any

from ffmcli.api.inputs import LABEL_COLUMN, as_data, is_path
from ffmcli.api.model import Model, Path, scoring_options
from ffmcli.api.reporting import Reporter
from ffmcli.core.errors import OptionError
from ffmcli.core.options import Options
from ffmcli.data.paths import check_paths
from ffmcli.data.reader import Frame
from ffmcli.model_io.model_file import load_model
from ffmcli.model_io.naming import encoding_of
from ffmcli.scoring.writing import Output
from ffmcli.training import fit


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
    chosen, reporter = Options.of(**options), Reporter()
    target = None if path is None else os.fspath(path)
    files = [os.fspath(each) for each in (data, valid) if is_path(each)]
    check_paths([*files, *chosen.input_paths], [], {target, chosen.checkpoint})
    old = None
    if init is not None:
        old = init._model if isinstance(init, Model) else load_model(os.fspath(init), verify=True)
    label = chosen.label or (encoding_of(old).label if old and old.encoding else LABEL_COLUMN)
    training, validation = (
        None if each is None else as_data(each, old, fields, targets, columns=(label, ""))
        for each, targets in ((data, labels), (valid, valid_labels))
    )
    if isinstance(training, Frame) and labels is not None:
        chosen = chosen.updated(label=label)
    if training is None:
        raise OptionError("train needs data")
    if cluster is None:
        trained = fit.train(training, validation, chosen, reporter, old)
    elif isinstance(training, str) and isinstance(validation, str | None):
        from ffmcli.cluster.training import train_on

        trained = train_on(cluster, training, validation, chosen, reporter, old)
    else:
        raise OptionError("a cluster's workers read files, so pass a path or a pattern")
    model = Model(trained, reporter.history)
    if target is not None:
        model.save(target)
    return model


def predict_parts(
    data: Path, model: Path, folder: Path, *, cluster: Any, raw: bool = False, **options: Any
) -> dict[str, float]:
    """Do what `ffm predict --cluster` does; return the loss, if the rows have labels."""
    from ffmcli.cluster.predicting import Job, predict_on

    keep, escape = options.pop("keep", ()), options.pop("escape_formulas", False)
    std = options.pop("std", False)
    kept = (keep,) if isinstance(keep, str) else tuple(keep)
    job = Job(os.fspath(model), scoring_options(options), Output(raw, kept, escape, std))
    return predict_on(cluster, os.fspath(data), job, os.fspath(folder), Reporter())
