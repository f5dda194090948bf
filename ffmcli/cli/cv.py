"""ffm cv"""

import click

from ffmcli.cli import console as text
from ffmcli.cli.flags import (
    OUTPUT,
    PATH,
    argument,
    json_option,
    option,
    quiet_option,
    raw_option,
    subcommand,
)
from ffmcli.data.output_kinds import predictions_of
from ffmcli.data.paths import check_paths
from ffmcli.io.outputs import open_output
from ffmcli.options.options import TRAINING, VALIDATION, Options
from ffmcli.scoring.writing import format_predictions
from ffmcli.trainers import cross_validate
from ffmcli.util.arrays import spans


@subcommand(
    "cv",
    (name for name in TRAINING if name != "checkpoint"),
    "ffm cv --folds 5 --metric auc tr.ffm",
    "ffm cv clicks.csv --label clicked --order-by time",
    "ffm cv --auto-stop -t 100 --predictions out-of-fold.txt tr.ffm",
    common="--folds --label --ignore --task --model -k -t --solver --auto-stop --order-by --group "
    "--metric --predictions --json",
)
@argument("data", "TRAIN")
@option(
    "--folds",
    type=click.IntRange(2),
    default=5,
    metavar="N",
    group=VALIDATION,
    help="Number of folds. Default: 5.",
)
@option(
    "--predictions",
    type=PATH,
    metavar="FILE",
    group=OUTPUT,
    help="Write each row's out-of-fold prediction, in input order.",
)
@raw_option
@json_option
@quiet_option
def command(
    data: str,
    folds: int,
    predictions: str | None,
    raw: bool,
    as_json: bool,
    quiet: bool,
    options: Options,
) -> None:
    """Cross-validate.

    Prints each metric's mean and standard deviation over the folds.
    With --order-by or --valid-last, each fold trains on the rows before its own.
    With --auto-stop, each fold stops on a share of its own training rows.
    """
    check_paths(
        [data, *options.input_paths],
        [(predictions, predictions_of(None if raw else 1))],
        init=options.init,
    )
    console = text.Console(quiet, [predictions])
    result = cross_validate(data, folds, options, console, keep_scores=bool(predictions))
    if predictions and result.scores is not None:
        with open_output(predictions) as file:
            for part in spans(len(result.scores), 65536 // result.scores.shape[1]):
                file.write(format_predictions(result.scores[part], result.task, raw))
    summary = result.summary()
    lines = (
        f"{name} = {text.format_metric(figures['mean'])} +/- {text.format_metric(figures['std'])}"
        for name, figures in summary.items()
    )
    console.write(text.as_json(summary) if as_json else "\n".join(lines), console.reports)
